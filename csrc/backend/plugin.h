/* The one form in which the backend sees an engine plugin. The loader fills it from a shared
 * library's symbols, and the bridge from a Python provider. */
#pragma once

#include <hipdnn_plugin_sdk/EnginePluginApi.h>

#include "backend/support.h"

#define POINTER_TO(function) __typeof__(function) *

struct device;

typedef hipdnnPluginStatus_t plugin_status;
typedef hipdnnEnginePluginHandle_t plugin_handle;
typedef hipdnnEnginePluginExecutionContext_t plugin_context;

enum { LAST_RANK = 100 };

struct engine_plugin {
    void *self;

    /* Owned by self. */
    const char *name;
    const char *version;
    const char *api_version;

    /* PYHIPDNN_DEVICE_* bits, or 0 if it declares none. */
    uint32_t devices;
    /* Place in the default order, lowest first: 0 for what the user added, and 1 to LAST_RANK for
     * the shipped providers. */
    int rank;
    /* Set if the plugin vets each variant pack itself. Its BAD_PARAM from execute then reaches the
     * caller as HIPDNN_STATUS_BAD_PARAM, not PLUGIN_ERROR, and the backend leaves the alignment
     * check to it, since the plugin can name the tensor even in a plan read from a file. */
    bool checks_buffers;

    /* Calls with no handle take `self`, since one bridge serves many providers. */
    void (*unload)(void *self); /* every handle is gone by then */
    plugin_status (*engine_ids)(void *self, int64_t *ids, uint32_t capacity, uint32_t *count);
    const char *(*engine_name)(void *self, int64_t id); /* NULL if it gives none */
    plugin_status (*create)(void *self, const struct device *device, plugin_handle *handle);

    POINTER_TO(hipdnnPluginGetLastErrorString) last_error;
    POINTER_TO(hipdnnEnginePluginDestroy) destroy;
    POINTER_TO(hipdnnEnginePluginGetApplicableEngineIds) applicable_ids;
    POINTER_TO(hipdnnEnginePluginGetEngineDetails) engine_details;
    POINTER_TO(hipdnnEnginePluginDestroyEngineDetails) destroy_details;
    POINTER_TO(hipdnnEnginePluginGetWorkspaceSize) workspace_size;
    POINTER_TO(hipdnnEnginePluginCreateExecutionContext) create_context;
    POINTER_TO(hipdnnEnginePluginDestroyExecutionContext) destroy_context;
    POINTER_TO(hipdnnEnginePluginGetWorkspaceSizeFromExecutionContext) context_workspace_size;

    /* A plugin has either this, which lets threads share a handle, or the next two and perhaps the
     * third. `overrides` may be NULL. */
    plugin_status (*execute_on_stream)(plugin_handle handle, plugin_context context,
                                       void *workspace, const hipdnnPluginDeviceBuffer_t *buffers,
                                       uint32_t count, const pyhipdnnOverrides_t *overrides,
                                       hipStream_t stream);
    POINTER_TO(hipdnnEnginePluginSetStream) set_stream;
    POINTER_TO(hipdnnEnginePluginExecuteOpGraph) execute;
    POINTER_TO(hipdnnEnginePluginExecuteOpGraphWithOverrides) execute_overridden;

    /* Any of these may be NULL. */
    POINTER_TO(hipdnnPluginSetLogLevel) set_log_level;
    POINTER_TO(hipdnnEnginePluginSerializeExecutionContext) serialize_context;
    POINTER_TO(hipdnnEnginePluginDestroySerializedExecutionContext) destroy_serialized;
    POINTER_TO(hipdnnEnginePluginCreateExecutionContextFromSerialized) deserialize_context;
    POINTER_TO(pyhipdnnEnginePluginGetDeclineReason) decline_reason;
    POINTER_TO(pyhipdnnEnginePluginGetPlanReport) plan_report;
};

static inline bool takes_overrides(const struct engine_plugin *plugin)
{
    return plugin->execute_on_stream || plugin->execute_overridden;
}
