/* The optional entry point for override shapes. */
#include "fixture.h"

static void record(int64_t number)
{
    if (fixture->records && test_plugin_record.override_size < MAX_RECORDED)
        test_plugin_record.overrides[test_plugin_record.override_size++] = number;
}

hipdnnPluginStatus_t hipdnnEnginePluginExecuteOpGraphWithOverrides(
    hipdnnEnginePluginHandle_t handle, hipdnnEnginePluginExecutionContext_t execution_context,
    void *workspace, const hipdnnPluginDeviceBuffer_t *device_buffers, uint32_t num_device_buffers,
    uint32_t num_overrides, const int64_t *override_unique_ids, const uint32_t *override_lengths,
    const int64_t *const *override_shapes, const int64_t *const *override_strides)
{
    hipdnnPluginStatus_t status = hipdnnEnginePluginExecuteOpGraph(
        handle, execution_context, workspace, device_buffers, num_device_buffers);
    for (uint32_t index = 0; index < num_overrides; index++) {
        record(override_unique_ids[index]);
        for (uint32_t axis = 0; axis < override_lengths[index]; axis++)
            record(override_shapes[index][axis]);
        for (uint32_t axis = 0; axis < override_lengths[index]; axis++)
            record(override_strides[index][axis]);
    }
    return status;
}
