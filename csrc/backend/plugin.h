/* The one form in which the backend sees an engine plugin. The loader fills it from a shared
 * library's symbols, and the bridge from a Python provider. The slots mean what the functions of
 * EnginePluginApi.h mean, and each takes `self` first. */
#pragma once

#include <stdbool.h>

#include <hipdnn_plugin_sdk/EnginePluginApi.h>
#include <pyhipdnn.h>

struct device;

typedef hipdnnPluginStatus_t plugin_status;
typedef hipdnnPluginConstData_t plugin_data;
typedef hipdnnEnginePluginHandle_t plugin_handle;
typedef hipdnnEnginePluginExecutionContext_t plugin_context;

struct engine_plugin {
    void *self;

    /* Owned by self. */
    const char *name;
    const char *version;
    const char *api_version;

    /* PYHIPDNN_DEVICE_* bits, or 0 if it declares none. */
    uint32_t devices;
    /* Place in the default order, lowest first: 0 for what the user added, from 1 for the shipped
     * providers. */
    int rank;

    /* Frees self. Every handle is gone by then. */
    void (*unload)(void *self);
    /* Why the calling thread's last call failed. */
    const char *(*last_error)(void *self);
    plugin_status (*engine_ids)(void *self, int64_t *ids, uint32_t capacity, uint32_t *count);
    /* The device outlives the handle. */
    plugin_status (*create)(void *self, const struct device *device, plugin_handle *handle);
    plugin_status (*destroy)(void *self, plugin_handle handle);
    plugin_status (*set_stream)(void *self, plugin_handle handle, hipStream_t stream);
    plugin_status (*applicable_ids)(void *self, plugin_handle handle, const plugin_data *graph,
                                    int64_t *ids, uint32_t capacity, uint32_t *count);
    plugin_status (*engine_details)(void *self, plugin_handle handle, int64_t id,
                                    const plugin_data *graph, plugin_data *details);
    plugin_status (*destroy_details)(void *self, plugin_handle handle, plugin_data *details);
    plugin_status (*workspace_size)(void *self, plugin_handle handle, const plugin_data *config,
                                    const plugin_data *graph, size_t *size);
    plugin_status (*create_context)(void *self, plugin_handle handle, const plugin_data *config,
                                    const plugin_data *graph, plugin_context *context);
    plugin_status (*destroy_context)(void *self, plugin_handle handle, plugin_context context);
    plugin_status (*context_workspace_size)(void *self, plugin_handle handle,
                                            plugin_context context, size_t *size);
    /* overrides is NULL for a plain execution, and always unless takes_overrides is set. */
    plugin_status (*execute)(void *self, plugin_handle handle, plugin_context context,
                             void *workspace, const hipdnnPluginDeviceBuffer_t *buffers,
                             uint32_t count, const pyhipdnnOverrides_t *overrides);
    bool takes_overrides;
    /* Set if the plugin vets each variant pack itself. Its BAD_PARAM from execute then reaches the
     * caller as HIPDNN_STATUS_BAD_PARAM, not PLUGIN_ERROR, and the backend leaves the alignment
     * check to it, since the plugin can name the tensor even in a plan read from a file. */
    bool checks_buffers;

    /* The slots below may be NULL, the three for serialization only together. */
    /* Replaces execute. Leaving the handle's own stream alone lets threads share the handle. */
    plugin_status (*execute_on_stream)(void *self, plugin_handle handle, plugin_context context,
                                       void *workspace, const hipdnnPluginDeviceBuffer_t *buffers,
                                       uint32_t count, const pyhipdnnOverrides_t *overrides,
                                       hipStream_t stream);
    plugin_status (*set_log_level)(void *self, hipdnnSeverity_t level);
    plugin_status (*engine_name)(void *self, int64_t id, const char **name);
    plugin_status (*serialize_context)(void *self, plugin_handle handle, plugin_context context,
                                       plugin_data *bytes);
    plugin_status (*destroy_serialized)(void *self, plugin_handle handle, plugin_data *bytes);
    plugin_status (*deserialize_context)(void *self, plugin_handle handle, const plugin_data *bytes,
                                         plugin_context *context);
    plugin_status (*decline_reason)(void *self, plugin_handle handle, int64_t id,
                                    const plugin_data *graph, const char **reason);
    plugin_status (*plan_report)(void *self, plugin_handle handle, plugin_context context,
                                 const char **report);
};
