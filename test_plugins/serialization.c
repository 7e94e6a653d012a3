/* The three optional entry points that save and load plans. */
#include "fixture.h"

hipdnnPluginStatus_t
hipdnnEnginePluginSerializeExecutionContext(hipdnnEnginePluginHandle_t handle,
                                            hipdnnEnginePluginExecutionContext_t execution_context,
                                            hipdnnPluginConstData_t *serialized_context)
{
    serialized_context->ptr = copy_counted(execution_context, sizeof *execution_context);
    serialized_context->size = has_fault("empty_payload") ? 0 : sizeof *execution_context;
    return HIPDNN_PLUGIN_STATUS_SUCCESS;
}

hipdnnPluginStatus_t
hipdnnEnginePluginDestroySerializedExecutionContext(hipdnnEnginePluginHandle_t handle,
                                                    hipdnnPluginConstData_t *serialized_context)
{
    return free_counted(serialized_context->ptr);
}

hipdnnPluginStatus_t hipdnnEnginePluginCreateExecutionContextFromSerialized(
    hipdnnEnginePluginHandle_t handle, const hipdnnPluginConstData_t *serialized_context,
    hipdnnEnginePluginExecutionContext_t *execution_context)
{
    const struct HipdnnEnginePluginExecutionContext *saved = serialized_context->ptr;
    if (serialized_context->size != sizeof *saved || !find_engine(saved->engine_id))
        return fixture_fail("this is not one of my plans");
    *execution_context = copy_counted(saved, sizeof *saved);
    return *execution_context ? HIPDNN_PLUGIN_STATUS_SUCCESS : HIPDNN_PLUGIN_STATUS_ALLOC_FAILED;
}
