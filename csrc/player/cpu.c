/* The CPU as a device. Its work is done when the call returns, so there is nothing to wait for. */
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/utsname.h>
#include <time.h>
#include <unistd.h>

#include "player/runtime.h"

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

static bool describe(device *self, char *error)
{
    struct utsname system;
    if (uname(&system) != 0)
        return player_fail(error, "cannot identify the CPU");
    snprintf(self->arch, sizeof self->arch, "%.31s", system.machine);
    snprintf(self->product, sizeof self->product, "%s CPU", self->arch);
    cpu_set_t allowed;
    self->compute_units = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                              ? CPU_COUNT(&allowed)
                              : (int)setting_or(_SC_NPROCESSORS_ONLN, 1);
    self->warp_size = 1;
    self->max_threads = 1;
    /* Arm systems often report no cache sizes. */
    self->shared_bytes = (int)setting_or(_SC_LEVEL1_DCACHE_SIZE, 32 << 10);
    self->cache_bytes = setting_or(_SC_LEVEL2_CACHE_SIZE, 512 << 10);
    self->memory_bytes = (uint64_t)setting_or(_SC_PHYS_PAGES, 0) * (uint64_t)getpagesize();
    return true;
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

static bool synchronize(char *error)
{
    (void)error;
    return true;
}

static bool event_create(void **event, char *error)
{
    *event = allocate(1, sizeof(struct timespec));
    return *event || player_fail(error, "out of memory");
}

static bool event_record(void *event, void *stream, char *error)
{
    (void)stream;
    return clock_gettime(CLOCK_MONOTONIC, event) == 0 ||
           player_fail(error, "cannot read the clock");
}

static bool event_elapsed(void *start, void *stop, float *milliseconds, char *error)
{
    (void)error;
    const struct timespec *first = start;
    const struct timespec *last = stop;
    *milliseconds = (float)((double)(last->tv_sec - first->tv_sec) * 1e3 +
                            (double)(last->tv_nsec - first->tv_nsec) * 1e-6);
    return true;
}

const device_runtime cpu_runtime = {
    .start = start,
    .current_ordinal = current_ordinal,
    .describe = describe,
    .enter = enter,
    .leave = leave,
    .synchronize = synchronize,
    .event_create = event_create,
    .event_record = event_record,
    .event_elapsed = event_elapsed,
    .event_destroy = free,
    .max_grid = {INT32_MAX, INT32_MAX, INT32_MAX},
};
