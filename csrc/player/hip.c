/* AMD GPUs, through the HIP runtime. */
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "player/hip_api.h"
#include "player/runtime.h"

static struct {
    const char *(*error_name)(int result);
    const char *(*error_string)(int result);
    int (*device_count)(int *count);
    int (*get_device)(int *ordinal);
    int (*set_device)(int ordinal);
    int (*properties)(hip_properties *properties, int ordinal);
    int (*module_load)(void **module, const void *image);
    int (*module_function)(void **function, void *module, const char *name);
    int (*launch)(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                  unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                  void *stream, void **parameters, void **extra);
} hip;

static const library_symbol symbols[] = {
    {"hipGetErrorName", &hip.error_name},
    {"hipGetErrorString", &hip.error_string},
    {"hipGetDeviceCount", &hip.device_count},
    {"hipGetDevice", &hip.get_device},
    {"hipSetDevice", &hip.set_device},
    {"hipGetDevicePropertiesR0600", &hip.properties},
    {"hipDeviceSynchronize", &hip_runtime.synchronize},
    {"hipModuleLoadData", &hip.module_load},
    {"hipModuleGetFunction", &hip.module_function},
    {"hipModuleUnload", &hip_runtime.unload_module},
    {"hipModuleLaunchKernel", &hip.launch},
    {"hipEventCreateWithFlags", &hip_runtime.event_create},
    {"hipEventRecord", &hip_runtime.event_record},
    {"hipEventSynchronize", &hip_runtime.event_wait},
    {"hipEventElapsedTime", &hip_runtime.event_elapsed},
    {"hipEventDestroy", &hip_runtime.event_destroy},
};

static const char *library_path;

static bool succeeded(int result, const char *action, char *error)
{
    return result == 0 || player_fail(error, "%s failed with HIP error %d, %s: %s", action, result,
                                      hip.error_name(result), hip.error_string(result));
}

static int copy_path_if_hip(struct dl_phdr_info *object, size_t size, void *path)
{
    (void)size;
    const char *slash = strrchr(object->dlpi_name, '/');
    if (!slash || strncmp(slash, "/libamdhip64", strlen("/libamdhip64")) != 0)
        return 0;
    snprintf(path, PATH_MAX, "%s", object->dlpi_name);
    return 1;
}

static void *open_in(const char *folder)
{
    static const char *const names[] = {"libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6"};
    void *library = NULL;
    for (size_t i = 0; !library && i < COUNT_OF(names); i++) {
        char path[PATH_MAX + 32];
        snprintf(path, sizeof path, "%s%s", folder, names[i]);
        library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    }
    return library;
}

/* A runtime that is already loaded, such as PyTorch's, owns the caller's streams and comes first.
 * Then the order is hip-python's: ROCm's wheels, ROCM_PATH, the system. */
static void *open_runtime(void)
{
    char path[PATH_MAX];
    if (dl_iterate_phdr(copy_path_if_hip, path))
        return dlopen(path, RTLD_NOW | RTLD_LOCAL);
    snprintf(path, sizeof path, "%s/../../_rocm_sdk_core/lib/", library_folder());
    void *library = open_in(path);
    if (!library) {
        const char *root = setting("ROCM_PATH");
        root = root ? root : setting("ROCM_HOME");
        snprintf(path, sizeof path, "%s/lib/", root ? root : "/opt/rocm");
        library = open_in(path);
    }
    return library ? library : open_in("");
}

static runtime_state start(int *count, char *error)
{
    void *library = open_runtime();
    if (!library) {
        player_fail(error, "no HIP runtime (libamdhip64.so) could be loaded; install ROCm 6 or "
                           "later, or set ROCM_PATH");
        return RUNTIME_ABSENT;
    }
    library_path = library_path_of(dlsym(library, "hipGetDeviceCount"));
    bool ready = resolve_symbols(library, symbols, COUNT_OF(symbols), error) &&
                 succeeded(hip.device_count(count), "counting AMD GPUs", error) &&
                 (*count > 0 || player_fail(error, "no AMD GPU is visible"));
    return ready ? RUNTIME_READY : RUNTIME_ABSENT;
}

static int current_ordinal(void)
{
    int ordinal = 0;
    return hip.get_device(&ordinal) == 0 ? ordinal : 0;
}

static bool describe(device *self, char *error)
{
    hip_properties properties = {0};
    if (!succeeded(hip.properties(&properties, self->ordinal), "describing the GPU", error))
        return false;
    /* "gfx942:sramecc+:xnack-": code built without these features runs with any of them. */
    properties.arch[strcspn(properties.arch, ":")] = '\0';
    snprintf(self->arch, sizeof self->arch, "%.31s", properties.arch);
    snprintf(self->product, sizeof self->product, "%.255s", properties.name);
    self->warp_size = properties.warp_size;
    self->compute_units = properties.compute_units;
    self->shared_bytes = (int)properties.shared_bytes;
    self->max_threads = properties.max_threads;
    self->cache_bytes = properties.cache_bytes;
    self->memory_bytes = properties.memory_bytes;
    self->library = library_path;
    return true;
}

static bool enter(const device *self, device_scope *scope, char *error)
{
    int current = 0;
    int result = self->kind_count > 1 ? hip.get_device(&current) : 0;
    *scope = (device_scope){current != self->ordinal, current};
    if (result == 0 && scope->switched)
        result = hip.set_device(self->ordinal);
    return succeeded(result, "selecting the GPU", error);
}

static void leave(const device_scope *scope)
{
    if (scope->switched)
        hip.set_device((int)scope->previous);
}

static bool load_module(const void *image, size_t size, void **module, char *error)
{
    (void)size;
    return succeeded(hip.module_load(module, image), "loading a code object", error);
}

static bool find_function(const device *self, void *module, kernel *entry, char *error)
{
    (void)self;
    int result = hip.module_function(&entry->function, module, entry->symbol);
    return succeeded(result, "loading the function", error);
}

static bool launch(const kernel *entry, const uint32_t grid[3], void **parameters,
                   bool starts_early, void *stream, char *error)
{
    (void)starts_early;
    int result = hip.launch(entry->function, grid[0], grid[1], grid[2], entry->threads, 1, 1,
                            entry->shared_bytes, stream, parameters, NULL);
    return succeeded(result, "the launch", error);
}

device_runtime hip_runtime = {
    .start = start,
    .current_ordinal = current_ordinal,
    .describe = describe,
    .succeeded = succeeded,
    .enter = enter,
    .leave = leave,
    .load_module = load_module,
    .find_function = find_function,
    .launch = launch,
    .max_grid = {INT32_MAX, 65535, 65535},
};
