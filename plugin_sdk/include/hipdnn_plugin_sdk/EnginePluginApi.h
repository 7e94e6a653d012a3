/* What an engine plugin exports, beside the functions of PluginApi.h. */
#pragma once

#include <hipdnn_plugin_sdk/PluginApi.h>
#include <hipdnn_plugin_sdk/engine_api_version.h>

#ifdef __cplusplus
extern "C" {
#endif

/* With max_engines 0, gives only the count. */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnEnginePluginGetAllEngineIds(
    int64_t *engine_ids, uint32_t max_engines, uint32_t *num_engines);

/* Optional. An engine's id must be the 64-bit FNV-1a hash of the name that it reports. */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnEnginePluginGetEngineName(
    int64_t engine_id, const char **name);

/* Called once for each hipDNN handle. The result must not be NULL. */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnEnginePluginCreate(
    hipdnnEnginePluginHandle_t *handle);

/* Called after the handle's last execution context and engine details are gone. */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnEnginePluginDestroy(
    hipdnnEnginePluginHandle_t handle);

HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnEnginePluginSetStream(
    hipdnnEnginePluginHandle_t handle, hipStream_t stream);

/* Lists the engines that can run a serialized Graph. There is room for all of them. */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnEnginePluginGetApplicableEngineIds(
    hipdnnEnginePluginHandle_t handle, const hipdnnPluginConstData_t *op_graph, int64_t *engine_ids,
    uint32_t max_engines, uint32_t *num_engines);

/* Gives a serialized EngineDetails, which comes back through the next function. */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnEnginePluginGetEngineDetails(
    hipdnnEnginePluginHandle_t handle, int64_t engine_id, const hipdnnPluginConstData_t *op_graph,
    hipdnnPluginConstData_t *engine_details);

HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnEnginePluginDestroyEngineDetails(
    hipdnnEnginePluginHandle_t handle, hipdnnPluginConstData_t *engine_details);

/* The workspace, in bytes, that a plan of this serialized EngineConfig would need. */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnEnginePluginGetWorkspaceSize(
    hipdnnEnginePluginHandle_t handle, const hipdnnPluginConstData_t *engine_config,
    const hipdnnPluginConstData_t *op_graph, size_t *workspace_size);

/* Builds a plan. Both buffers are valid only during the call. */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnEnginePluginCreateExecutionContext(
    hipdnnEnginePluginHandle_t handle, const hipdnnPluginConstData_t *engine_config,
    const hipdnnPluginConstData_t *op_graph,
    hipdnnEnginePluginExecutionContext_t *execution_context);

HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnEnginePluginDestroyExecutionContext(
    hipdnnEnginePluginHandle_t handle, hipdnnEnginePluginExecutionContext_t execution_context);

HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnEnginePluginGetWorkspaceSizeFromExecutionContext(
    hipdnnEnginePluginHandle_t handle, hipdnnEnginePluginExecutionContext_t execution_context,
    size_t *workspace_size);

/* Runs a plan on the stream of this handle, which need not be the one that built it. The buffers
 * are the variant pack as given: a uid may be missing, repeated or unknown. */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnEnginePluginExecuteOpGraph(
    hipdnnEnginePluginHandle_t handle, hipdnnEnginePluginExecutionContext_t execution_context,
    void *workspace, const hipdnnPluginDeviceBuffer_t *device_buffers, uint32_t num_device_buffers);

/* Optional, from API 1.1.0: the same, with other dims and strides for some tensors. */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnEnginePluginExecuteOpGraphWithOverrides(
    hipdnnEnginePluginHandle_t handle, hipdnnEnginePluginExecutionContext_t execution_context,
    void *workspace, const hipdnnPluginDeviceBuffer_t *device_buffers, uint32_t num_device_buffers,
    uint32_t num_overrides, const int64_t *override_unique_ids, const uint32_t *override_lengths,
    const int64_t *const *override_shapes, const int64_t *const *override_strides);

/* Optional, together with the next two. The bytes come back through the next function. */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnEnginePluginSerializeExecutionContext(
    hipdnnEnginePluginHandle_t handle, hipdnnEnginePluginExecutionContext_t execution_context,
    hipdnnPluginConstData_t *serialized_context);

HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnEnginePluginDestroySerializedExecutionContext(
    hipdnnEnginePluginHandle_t handle, hipdnnPluginConstData_t *serialized_context);

/* The plugin judges whether the bytes are sound and fit this device. */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnEnginePluginCreateExecutionContextFromSerialized(
    hipdnnEnginePluginHandle_t handle, const hipdnnPluginConstData_t *serialized_context,
    hipdnnEnginePluginExecutionContext_t *execution_context);

/* The rest are optional additions of this implementation. */

/* The PYHIPDNN_DEVICE_* bits of the devices it serves. A plugin without this is taken to be for
 * HIP: elsewhere it serves only when named by id or loaded with HIPDNN_PLUGIN_LOADING_ABSOLUTE. */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t pyhipdnnPluginGetDevices(uint32_t *devices);

/* Called in place of hipdnnEnginePluginCreate, with a name such as "cpu" or "hip:0". */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t pyhipdnnEnginePluginCreateOnDevice(
    const char *device, hipdnnEnginePluginHandle_t *handle);

/* Why an engine does not apply to a graph. Valid until the calling thread's next call. */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t pyhipdnnEnginePluginGetDeclineReason(
    hipdnnEnginePluginHandle_t handle, int64_t engine_id, const hipdnnPluginConstData_t *op_graph,
    const char **reason);

/* JSON that describes a plan's kernels. Valid as long as the execution context. */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t pyhipdnnEnginePluginGetPlanReport(
    hipdnnEnginePluginHandle_t handle, hipdnnEnginePluginExecutionContext_t execution_context,
    const char **report);

#ifdef __cplusplus
}
#endif
