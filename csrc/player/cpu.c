/* The CPU as a device. Its work is done when the call returns, so there is nothing to wait for. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#include "player/cpu_image.h"
#include "player/cpu_pool.h"

static runtime_state start(int *count, char *error)
{
    (void)error;
    *count = 1;
    return RUNTIME_READY;
}

static int current_ordinal(void)
{
    return 0;
}

static long setting_or(int name, long otherwise)
{
    long value = sysconf(name);
    return value > 0 ? value : otherwise;
}

/* x86-64's feature level is part of the architecture, since a plan's code depends on it. */
static const char *feature_level(void)
{
#if defined(__x86_64__)
    /* Every processor with these has the rest of its level. */
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") ||
        !__builtin_cpu_supports("bmi2")) {
        return "";
    }
    bool has_avx512 = __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq");
    return has_avx512 ? "_v4" : "_v3";
#else
    return "";
#endif
}

static bool describe(device *self, char *error)
{
    struct utsname system;
    if (uname(&system) != 0)
        return player_fail(error, "cannot identify the CPU");
    snprintf(self->arch, sizeof self->arch, "%.24s%s", system.machine, feature_level());
    snprintf(self->product, sizeof self->product, "%.24s CPU", system.machine);
    if (!cpu_pool_size(&self->compute_units, error))
        return false;
    self->warp_size = 1;
    self->max_threads = 1;
    /* Arm systems often report no cache sizes. */
    self->shared_bytes = (int)setting_or(_SC_LEVEL1_DCACHE_SIZE, 32 << 10);
    self->cache_bytes = setting_or(_SC_LEVEL2_CACHE_SIZE, 512 << 10);
    self->memory_bytes = (uint64_t)setting_or(_SC_PHYS_PAGES, 0) * (uint64_t)getpagesize();
    return true;
}

static bool succeeded(int result, const char *action, char *error)
{
    return result == 0 || player_fail(error, "%s failed: %s", action, strerror(result));
}

static bool enter(const device *self, device_scope *scope, char *error)
{
    (void)self;
    (void)error;
    scope->switched = false;
    return true;
}

static void leave(const device_scope *scope)
{
    (void)scope;
}

static bool launch(const kernel *entry, const uint32_t grid[3], void **parameters,
                   bool starts_early, void *stream, char *error)
{
    (void)starts_early;
    (void)stream;
    if (grid[1] != 1 || grid[2] != 1)
        return player_fail(error, "a grid on the host has one dimension");
    cpu_kernel function;
    memcpy(&function, &entry->function, sizeof function);
    return cpu_pool_run(function, parameters, grid[0], error);
}

static int synchronize(void)
{
    return 0;
}

static int event_create(void **event, unsigned flags)
{
    (void)flags;
    *event = allocate(1, sizeof(struct timespec));
    return *event ? 0 : ENOMEM;
}

static int event_record(void *event, void *stream)
{
    (void)stream;
    return clock_gettime(CLOCK_MONOTONIC, event) == 0 ? 0 : errno;
}

static int event_wait(void *event)
{
    (void)event;
    return 0;
}

static int event_elapsed(float *milliseconds, void *start, void *stop)
{
    const struct timespec *first = start;
    const struct timespec *last = stop;
    *milliseconds = (float)((double)(last->tv_sec - first->tv_sec) * 1e3 +
                            (double)(last->tv_nsec - first->tv_nsec) * 1e-6);
    return 0;
}

static int event_destroy(void *event)
{
    free(event);
    return 0;
}

device_runtime cpu_runtime = {
    .start = start,
    .current_ordinal = current_ordinal,
    .describe = describe,
    .succeeded = succeeded,
    .enter = enter,
    .leave = leave,
    .load_module = cpu_image_load,
    .find_function = cpu_image_find,
    .unload_module = cpu_image_unload,
    .launch = launch,
    .synchronize = synchronize,
    .event_create = event_create,
    .event_record = event_record,
    .event_wait = event_wait,
    .event_elapsed = event_elapsed,
    .event_destroy = event_destroy,
    .max_grid = {INT32_MAX, INT32_MAX, INT32_MAX},
};
