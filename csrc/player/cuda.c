/* NVIDIA GPUs, through the driver API and the primary context, which PyTorch uses too. */
#include <dlfcn.h>
#include <stdio.h>

#include "player/cuda_api.h"
#include "player/runtime.h"

/* A block gets more shared memory than this only if its function asks. */
#define DEFAULT_SHARED_LIMIT (48 << 10)

static struct {
    int (*init)(unsigned flags);
    int (*error_name)(int result, const char **text);
    int (*error_string)(int result, const char **text);
    int (*device_count)(int *count);
    int (*device_get)(int *handle, int ordinal);
    int (*device_name)(char *name, int size, int handle);
    int (*device_attribute)(int *value, int attribute, int handle);
    int (*device_memory)(size_t *bytes, int handle);
    int (*retain_primary)(void **context, int handle);
    int (*get_current)(void **context);
    int (*set_current)(void *context);
    int (*context_device)(int *handle);
    int (*module_load)(void **module, const void *image);
    int (*module_function)(void **function, void *module, const char *name);
    int (*function_attribute)(int *value, int attribute, void *function);
    int (*function_set_attribute)(void *function, int attribute, int value);
    int (*function_set_cache)(void *function, int preference);
    int (*launch)(const cuda_launch_config *config, void *function, void **parameters,
                  void **extra);
    int (*encode_tensor_map)(void *map, int type, uint32_t rank, void *address,
                             const uint64_t *sizes, const uint64_t *outer_stride_bytes,
                             const uint32_t *box, const uint32_t *element_steps, int interleave,
                             int swizzle, int promotion, int fill);
} driver;

static const library_symbol symbols[] = {
    {"cuInit", &driver.init},
    {"cuGetErrorName", &driver.error_name},
    {"cuGetErrorString", &driver.error_string},
    {"cuDeviceGetCount", &driver.device_count},
    {"cuDeviceGet", &driver.device_get},
    {"cuDeviceGetName", &driver.device_name},
    {"cuDeviceGetAttribute", &driver.device_attribute},
    {"cuDeviceTotalMem_v2", &driver.device_memory},
    {"cuDevicePrimaryCtxRetain", &driver.retain_primary},
    {"cuCtxGetCurrent", &driver.get_current},
    {"cuCtxSetCurrent", &driver.set_current},
    {"cuCtxGetDevice", &driver.context_device},
    {"cuCtxSynchronize", &cuda_runtime.synchronize},
    {"cuModuleLoadData", &driver.module_load},
    {"cuModuleGetFunction", &driver.module_function},
    {"cuModuleUnload", &cuda_runtime.unload_module},
    {"cuFuncGetAttribute", &driver.function_attribute},
    {"cuFuncSetAttribute", &driver.function_set_attribute},
    {"cuFuncSetCacheConfig", &driver.function_set_cache},
    {"cuLaunchKernelEx", &driver.launch},
    {"cuTensorMapEncodeTiled", &driver.encode_tensor_map},
    {"cuEventCreate", &cuda_runtime.event_create},
    {"cuEventRecord", &cuda_runtime.event_record},
    {"cuEventSynchronize", &cuda_runtime.event_wait},
    {"cuEventElapsedTime", &cuda_runtime.event_elapsed},
    {"cuEventDestroy_v2", &cuda_runtime.event_destroy},
};

static const char *library_path;

static bool succeeded(int result, const char *action, char *error)
{
    if (result == 0)
        return true;
    const char *name = NULL;
    const char *text = NULL;
    driver.error_name(result, &name);
    driver.error_string(result, &text);
    return player_fail(error, "%s failed with CUDA error %d, %s: %s", action, result,
                       name ? name : "unknown", text ? text : "no description");
}

static runtime_state start(int *count, char *error)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        player_fail(error, "no NVIDIA driver was found (%s)", dlerror());
        return RUNTIME_ABSENT;
    }
    if (!resolve_symbols(library, symbols, COUNT_OF(symbols), error))
        return RUNTIME_ABSENT;
    library_path = library_path_of(dlsym(library, "cuInit"));
    int result = driver.init(0);
    if (result == CUDA_NOT_INITIALIZED) {
        /* The driver's answer when another library, such as PyTorch, started it before a fork. */
        player_fail(error, "CUDA would not start. The usual cause: %s", FORK_MESSAGE);
        return RUNTIME_BROKEN;
    }
    bool ready = succeeded(result, "starting CUDA", error) &&
                 succeeded(driver.device_count(count), "counting GPUs", error) &&
                 (*count > 0 || player_fail(error, "no NVIDIA GPU is visible"));
    return ready ? RUNTIME_READY : RUNTIME_ABSENT;
}

static int current_ordinal(void)
{
    int current;
    int handle;
    if (driver.context_device(&current) == 0) {
        for (int ordinal = 0; driver.device_get(&handle, ordinal) == 0; ordinal++)
            if (handle == current)
                return ordinal;
    }
    return 0;
}

static bool describe(device *self, char *error)
{
    int handle = 0;
    int major = 0;
    int minor = 0;
    int cache_bytes = 0;
    size_t memory_bytes = 0;
    const struct {
        int attribute;
        int *value;
    } queries[] = {
        {CUDA_DEVICE_MAJOR, &major},
        {CUDA_DEVICE_MINOR, &minor},
        {CUDA_DEVICE_L2_BYTES, &cache_bytes},
        {CUDA_DEVICE_WARP_SIZE, &self->warp_size},
        {CUDA_DEVICE_MULTIPROCESSORS, &self->compute_units},
        {CUDA_DEVICE_OPT_IN_SHARED_BYTES, &self->shared_bytes},
        {CUDA_DEVICE_MAX_THREADS, &self->max_threads},
    };
    int result = driver.device_get(&handle, self->ordinal);
    for (size_t i = 0; result == 0 && i < COUNT_OF(queries); i++)
        result = driver.device_attribute(queries[i].value, queries[i].attribute, handle);
    const char *action = "describing the GPU";
    if (!succeeded(result, action, error) ||
        !succeeded(driver.device_name(self->product, sizeof self->product, handle), action,
                   error) ||
        !succeeded(driver.device_memory(&memory_bytes, handle), action, error)) {
        return false;
    }
    snprintf(self->arch, sizeof self->arch, "sm_%d%d", major, minor);
    self->cache_bytes = cache_bytes;
    self->memory_bytes = memory_bytes;
    self->library = library_path;
    return succeeded(driver.retain_primary(&self->context, handle), "creating a context", error);
}

static bool enter(const device *self, device_scope *scope, char *error)
{
    void *current = NULL;
    int result = driver.get_current(&current);
    *scope = (device_scope){current != self->context, (intptr_t)current};
    if (result == 0 && scope->switched)
        result = driver.set_current(self->context);
    return succeeded(result, "selecting the GPU", error);
}

static void leave(const device_scope *scope)
{
    if (scope->switched)
        driver.set_current((void *)scope->previous);
}

static bool load_module(const void *image, size_t size, void **module, char *error)
{
    (void)size;
    return succeeded(driver.module_load(module, image), "loading a cubin", error);
}

static bool find_function(const device *self, void *module, kernel *entry, char *error)
{
    int fixed_bytes = 0;
    int result = driver.module_function(&entry->function, module, entry->symbol);
    if (result == 0) {
        result = driver.function_attribute(&fixed_bytes, CUDA_FUNCTION_STATIC_SHARED_BYTES,
                                           entry->function);
    }
    if (result == 0 && entry->shared_bytes + (uint32_t)fixed_bytes > DEFAULT_SHARED_LIMIT) {
        /* Plans share the function, so it gets the device's limit and not this launch's need. */
        result =
            driver.function_set_attribute(entry->function, CUDA_FUNCTION_MAX_DYNAMIC_SHARED_BYTES,
                                          self->shared_bytes - fixed_bytes);
        if (result == 0)
            result = driver.function_set_cache(entry->function, CUDA_PREFER_SHARED);
    }
    return succeeded(result, "loading the function", error);
}

static bool launch(const kernel *entry, const uint32_t grid[3], void **parameters,
                   bool starts_early, void *stream, char *error)
{
    cuda_launch_attribute early = {.id = CUDA_LAUNCH_PROGRAMMATIC_SERIALIZATION};
    early.value.is_allowed = 1;
    const cuda_launch_config config = {
        .grid = {grid[0], grid[1], grid[2]},
        .block = {entry->threads, 1, 1},
        .shared_bytes = entry->shared_bytes,
        .stream = stream,
        .attributes = starts_early ? &early : NULL,
        .attribute_count = starts_early,
    };
    return succeeded(driver.launch(&config, entry->function, parameters, NULL), "the launch",
                     error);
}

static bool encode_tensor_map(const boxed_tensor *tensor, tensor_map *map, char *error)
{
    static const int types[9] = {
        [1] = CUDA_MAP_UINT8, [2] = CUDA_MAP_UINT16, [4] = CUDA_MAP_UINT32, [8] = CUDA_MAP_UINT64};
    static const uint32_t steps[TENSOR_MAP_MAX_RANK] = {1, 1, 1, 1, 1};
    int result = driver.encode_tensor_map(
        map, types[tensor->element_bytes], tensor->rank, tensor->address, tensor->sizes,
        tensor->stride_bytes + 1, tensor->box, steps, CUDA_MAP_NOT_INTERLEAVED,
        (int)tensor->swizzle, CUDA_MAP_PROMOTE_128_BYTES, CUDA_MAP_FILL_WITH_ZEROS);
    return succeeded(result, "encoding a tensor map", error);
}

device_runtime cuda_runtime = {
    .start = start,
    .current_ordinal = current_ordinal,
    .describe = describe,
    .succeeded = succeeded,
    .enter = enter,
    .leave = leave,
    .load_module = load_module,
    .find_function = find_function,
    .launch = launch,
    .encode_tensor_map = encode_tensor_map,
    .max_grid = {INT32_MAX, 65535, 65535},
};
