/* The player: any bytes, as the launch list inside a plan. Each input's checksum is mended, so that
 * mutations reach the reader. What loads is executed, with and without overrides, on a device that
 * only reads its parameters. */
#include <string.h>

#include "player/program.h"
#include "scenario.h"

enum { HEADER_BYTES = 24, MAX_TENSORS = 16, MAX_LAUNCHES = 8 };

static volatile uint64_t sink;
static const program_launch *next_launch;

static bool enter(const device *self, device_scope *scope, char *error)
{
    return true;
}

static void leave(const device_scope *scope)
{
}

static bool load_module(const void *image, size_t size, void **module, char *error)
{
    return size > 0 || player_fail(error, "the image is empty");
}

static bool find_function(const device *self, void *module, kernel *entry, char *error)
{
    return strlen(entry->symbol) > 0 || player_fail(error, "the symbol is empty");
}

static int unload_module(void *module)
{
    return 0;
}

static int synchronize(void)
{
    return 0;
}

static bool launch(const kernel *entry, const uint32_t grid[3], void **parameters,
                   bool starts_early, void *stream, char *error)
{
    EXPECT(grid[0] && grid[0] <= INT32_MAX && grid[1] <= 65535 && grid[2] <= 65535);
    for (size_t i = 0; next_launch && i < next_launch->argument_count; i++)
        sink += *(const uint64_t *)parameters[i];
    return true;
}

static bool encode_tensor_map(const boxed_tensor *tensor, tensor_map *map, char *error)
{
    EXPECT(tensor->rank >= 1 && tensor->rank <= TENSOR_MAP_MAX_RANK && tensor->element_bytes <= 8);
    memset(map, 0, sizeof *map);
    return tensor->box[0] > 0 || player_fail(error, "the box is empty");
}

static const device_runtime runtime = {
    .enter = enter,
    .leave = leave,
    .load_module = load_module,
    .find_function = find_function,
    .launch = launch,
    .encode_tensor_map = encode_tensor_map,
    .unload_module = unload_module,
    .synchronize = synchronize,
    .max_grid = {INT32_MAX, 65535, 65535},
};

static const device gpu = {.kind = DEVICE_HIP,
                           .name = "hip:0",
                           .arch = "gfx942",
                           .shared_bytes = 65536,
                           .max_threads = 1024,
                           .runtime = &runtime};

static hipdnnPluginStatus_t delegate(void *user, const execution *call, byte_span frame,
                                     char *error)
{
    for (size_t i = 0; i < frame.size; i++)
        sink += ((const uint8_t *)frame.ptr)[i];
    return HIPDNN_PLUGIN_STATUS_SUCCESS;
}

/* Each launch alone, so that `launch` knows how many parameters to read. */
static void execute_each(program *plan, const execution *call)
{
    char error[ERROR_SIZE];
    program_launch *all = plan->launches;
    size_t count = plan->launch_count;
    for (size_t i = 0; i < count && i < MAX_LAUNCHES; i++) {
        next_launch = plan->launches = all + i;
        plan->launch_count = 1;
        program_execute(plan, call, delegate, NULL, error);
    }
    next_launch = NULL;
    plan->launches = all;
    plan->launch_count = count;
    program_execute(plan, call, delegate, NULL, error);
}

static void execute(program *plan, uint32_t entropy)
{
    static _Alignas(256) char memory[8];
    hipdnnPluginDeviceBuffer_t buffers[MAX_TENSORS];
    uint32_t count = plan->tensor_count < MAX_TENSORS ? (uint32_t)plan->tensor_count : MAX_TENSORS;
    for (uint32_t i = 0; i < count; i++)
        buffers[i] = (hipdnnPluginDeviceBuffer_t){plan->tensors[i].uid, memory};
    execution call = {.workspace = memory, .buffers = buffers, .buffer_count = count};
    execute_each(plan, &call);
    if (count == 0)
        return;
    const program_tensor *tensor = &plan->tensors[entropy % count];
    int64_t sizes[128];
    memcpy(sizes, plan->shapes + tensor->shape, 2 * tensor->rank * sizeof *sizes);
    if (tensor->rank)
        sizes[(entropy >> 4) % (2 * tensor->rank)] =
            (int64_t)((entropy >> 8 & 7ull) << (entropy >> 26));
    const int64_t *dims = sizes;
    const int64_t *strides = sizes + tensor->rank;
    uint32_t rank = (uint32_t)tensor->rank;
    call.overrides = &(pyhipdnnOverrides_t){1, &tensor->uid, &rank, &dims, &strides};
    execute_each(plan, &call);
}

__attribute__((no_sanitize("coverage"))) static uint32_t mend_checksum(uint8_t *bytes, size_t size)
{
    uint32_t crc = ~0u;
    for (size_t i = HEADER_BYTES; i < size; i++) {
        crc ^= bytes[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320u : 0);
    }
    uint64_t word = (uint32_t)~crc;
    if (size >= HEADER_BYTES)
        memcpy(bytes + HEADER_BYTES - sizeof word, &word, sizeof word);
    return ~crc;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    uint8_t *bytes = memcpy(malloc(size), data, size);
    uint32_t entropy = mend_checksum(bytes, size);
    /* For one input in eight, an allocation fails. */
    first_failure = last_failure = entropy % 8 ? 0 : allocation_count + 1 + entropy / 8 % 20;
    char error[ERROR_SIZE] = "";
    program *plan;
    hipdnnPluginStatus_t status = program_load((byte_span){bytes, size}, &gpu, &plan, error);
    free(bytes);
    EXPECT((status == HIPDNN_PLUGIN_STATUS_SUCCESS) == (plan != NULL));
    if (plan) {
        sink += strlen(program_report(plan));
        execute(plan, entropy / 8);
    }
    program_destroy(plan);
    return 0;
}
