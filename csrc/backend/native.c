/* Opens plugins that are shared libraries, resolving their symbols from tables. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "backend/plugin_set.h"
#include "player/device.h"

struct native {
    struct library library;
    POINTER_TO(hipdnnEnginePluginGetAllEngineIds) engine_ids;
    POINTER_TO(hipdnnEnginePluginGetEngineName) engine_name;
    POINTER_TO(hipdnnEnginePluginCreate) create;
    POINTER_TO(hipdnnEnginePluginDestroy) destroy;
    POINTER_TO(hipdnnEnginePluginSetStream) set_stream;
    POINTER_TO(hipdnnEnginePluginGetApplicableEngineIds) applicable_ids;
    POINTER_TO(hipdnnEnginePluginGetEngineDetails) engine_details;
    POINTER_TO(hipdnnEnginePluginDestroyEngineDetails) destroy_details;
    POINTER_TO(hipdnnEnginePluginGetWorkspaceSize) workspace_size;
    POINTER_TO(hipdnnEnginePluginCreateExecutionContext) create_context;
    POINTER_TO(hipdnnEnginePluginDestroyExecutionContext) destroy_context;
    POINTER_TO(hipdnnEnginePluginGetWorkspaceSizeFromExecutionContext) context_workspace_size;
    POINTER_TO(hipdnnEnginePluginExecuteOpGraph) execute;
    POINTER_TO(hipdnnEnginePluginExecuteOpGraphWithOverrides) execute_overridden;
    POINTER_TO(hipdnnEnginePluginSerializeExecutionContext) serialize_context;
    POINTER_TO(hipdnnEnginePluginDestroySerializedExecutionContext) destroy_serialized;
    POINTER_TO(hipdnnEnginePluginCreateExecutionContextFromSerialized) deserialize_context;
    POINTER_TO(pyhipdnnPluginGetDevices) devices;
    POINTER_TO(pyhipdnnEnginePluginCreateOnDevice) create_on_device;
    POINTER_TO(pyhipdnnEnginePluginGetDeclineReason) decline_reason;
    POINTER_TO(pyhipdnnEnginePluginGetPlanReport) plan_report;
};

struct symbol {
    const char *name;
    size_t offset;
    bool is_required;
};

#define COMMON(name, member, is_required) {#name, offsetof(struct library, member), is_required}
#define ENGINE(name, member, is_required) {#name, offsetof(struct native, member), is_required}
#define HEURISTIC(name, member) {#name, offsetof(struct heuristic_plugin, member), true}

static const struct symbol common_symbols[] = {
    COMMON(hipdnnPluginGetName, get_name, true),
    COMMON(hipdnnPluginGetVersion, get_version, true),
    COMMON(hipdnnPluginGetType, get_type, true),
    COMMON(hipdnnPluginGetLastErrorString, get_last_error, true),
    COMMON(hipdnnPluginGetApiVersion, get_api_version, false),
    COMMON(hipdnnPluginSetLoggingCallback, set_logging_callback, false),
    COMMON(hipdnnPluginSetLogLevel, set_log_level, false),
};

static const struct symbol engine_symbols[] = {
    ENGINE(hipdnnEnginePluginGetAllEngineIds, engine_ids, true),
    ENGINE(hipdnnEnginePluginCreate, create, true),
    ENGINE(hipdnnEnginePluginDestroy, destroy, true),
    ENGINE(hipdnnEnginePluginSetStream, set_stream, true),
    ENGINE(hipdnnEnginePluginGetApplicableEngineIds, applicable_ids, true),
    ENGINE(hipdnnEnginePluginGetEngineDetails, engine_details, true),
    ENGINE(hipdnnEnginePluginDestroyEngineDetails, destroy_details, true),
    ENGINE(hipdnnEnginePluginGetWorkspaceSize, workspace_size, true),
    ENGINE(hipdnnEnginePluginCreateExecutionContext, create_context, true),
    ENGINE(hipdnnEnginePluginDestroyExecutionContext, destroy_context, true),
    ENGINE(hipdnnEnginePluginGetWorkspaceSizeFromExecutionContext, context_workspace_size, true),
    ENGINE(hipdnnEnginePluginExecuteOpGraph, execute, true),
    ENGINE(hipdnnEnginePluginGetEngineName, engine_name, false),
    ENGINE(hipdnnEnginePluginExecuteOpGraphWithOverrides, execute_overridden, false),
    ENGINE(hipdnnEnginePluginSerializeExecutionContext, serialize_context, false),
    ENGINE(hipdnnEnginePluginDestroySerializedExecutionContext, destroy_serialized, false),
    ENGINE(hipdnnEnginePluginCreateExecutionContextFromSerialized, deserialize_context, false),
    ENGINE(pyhipdnnPluginGetDevices, devices, false),
    ENGINE(pyhipdnnEnginePluginCreateOnDevice, create_on_device, false),
    ENGINE(pyhipdnnEnginePluginGetDeclineReason, decline_reason, false),
    ENGINE(pyhipdnnEnginePluginGetPlanReport, plan_report, false),
};

static const struct symbol heuristic_symbols[] = {
    HEURISTIC(hipdnnPluginGetApiVersion, library.get_api_version),
    HEURISTIC(hipdnnPluginSetLoggingCallback, library.set_logging_callback),
    HEURISTIC(hipdnnHeuristicPluginGetAllPolicyIds, policy_ids),
    HEURISTIC(hipdnnHeuristicPluginGetPolicyName, policy_name),
    HEURISTIC(hipdnnHeuristicHandleCreate, create),
    HEURISTIC(hipdnnHeuristicHandleDestroy, destroy),
    HEURISTIC(hipdnnHeuristicHandleSetDeviceProperties, set_device),
    HEURISTIC(hipdnnHeuristicPolicyDescriptorCreate, create_policy),
    HEURISTIC(hipdnnHeuristicPolicyDescriptorDestroy, destroy_policy),
    HEURISTIC(hipdnnHeuristicPolicySetEngineIds, set_engines),
    HEURISTIC(hipdnnHeuristicPolicySetSerializedGraph, set_graph),
    HEURISTIC(hipdnnHeuristicPolicyFinalize, finalize),
    HEURISTIC(hipdnnHeuristicPolicyGetSortedEngineIds, sorted_engines),
};

/* Fills the struct that `library` begins. */
static hipdnnStatus_t resolve(struct library *library, const struct symbol *symbols, size_t count)
{
    for (size_t index = 0; index < count; index++) {
        void *address = dlsym(library->handle, symbols[index].name);
        if (!address && symbols[index].is_required)
            return fail(HIPDNN_STATUS_PLUGIN_ERROR, "it does not export %s", symbols[index].name);
        memcpy((char *)library + symbols[index].offset, &address, sizeof address);
    }
    return HIPDNN_STATUS_SUCCESS;
}

static const char *library_error(void *self)
{
    const char *text = NULL;
    ((struct library *)self)->get_last_error(&text);
    return text;
}

hipdnnStatus_t library_check(const struct library *library, plugin_status status,
                             const char *action)
{
    struct engine_plugin view = {
        .self = (void *)library,
        .name = library->name ? library->name : "",
        .last_error = library_error,
    };
    return plugin_check(&view, status, action);
}

static hipdnnStatus_t library_open(struct library *library, const char *path,
                                   hipdnnPluginType_t wanted, const struct symbol *symbols,
                                   size_t count)
{
    if (!(library->handle = dlopen(path, RTLD_NOW | RTLD_LOCAL)))
        return fail(HIPDNN_STATUS_PLUGIN_ERROR, "%s", dlerror());
    TRY(resolve(library, common_symbols, COUNT_OF(common_symbols)));
    hipdnnPluginType_t type = HIPDNN_PLUGIN_TYPE_UNSPECIFIED;
    TRY(library_check(library, library->get_type(&type), "give its type"));
    if (type != wanted)
        return fail(HIPDNN_STATUS_PLUGIN_ERROR, "its type is %d, and %s plugins have type %d", type,
                    wanted == HIPDNN_PLUGIN_TYPE_ENGINE ? "engine" : "heuristic", wanted);
    TRY(resolve(library, symbols, count));
    /* A plugin that cannot log still serves. */
    if (library->set_logging_callback)
        library->set_logging_callback(hipdnnLoggingCallback_ext);
    if (library->set_log_level)
        library->set_log_level(log_level());
    TRY(library_check(library, library->get_name(&library->name), "give its name"));
    TRY(library_check(library, library->get_version(&library->version), "give its version"));
    library->api_version = K_ENGINE_PLUGIN_API_VERSION_BASELINE;
    if (library->get_api_version)
        TRY(library_check(library, library->get_api_version(&library->api_version),
                          "give its API version"));
    if (!library->name || !library->version || !library->api_version)
        return fail(HIPDNN_STATUS_PLUGIN_ERROR, "its name, version or API version is null");
    return HIPDNN_STATUS_SUCCESS;
}

void library_close(struct library *library)
{
    if (library->handle)
        dlclose(library->handle);
}

hipdnnStatus_t native_open_heuristics(const char *path, struct heuristic_plugin *plugin)
{
    return library_open(&plugin->library, path, HIPDNN_PLUGIN_TYPE_HEURISTIC, heuristic_symbols,
                        COUNT_OF(heuristic_symbols));
}

/* ---- The vtable of a native engine plugin: most slots only drop `self`. */

#define UNWRAP(...) __VA_ARGS__
#define FORWARD(slot, parameters, arguments)                                                       \
    static plugin_status slot(void *self, UNWRAP parameters)                                       \
    {                                                                                              \
        return ((struct native *)self)->slot arguments;                                            \
    }

FORWARD(engine_ids, (int64_t *ids, uint32_t capacity, uint32_t *count), (ids, capacity, count))
FORWARD(engine_name, (int64_t id, const char **name), (id, name))
FORWARD(destroy, (plugin_handle handle), (handle))
FORWARD(set_stream, (plugin_handle handle, hipStream_t stream), (handle, stream))
FORWARD(applicable_ids,
        (plugin_handle handle, const plugin_data *graph, int64_t *ids, uint32_t capacity,
         uint32_t *count),
        (handle, graph, ids, capacity, count))
FORWARD(engine_details,
        (plugin_handle handle, int64_t id, const plugin_data *graph, plugin_data *details),
        (handle, id, graph, details))
FORWARD(destroy_details, (plugin_handle handle, plugin_data *details), (handle, details))
FORWARD(workspace_size,
        (plugin_handle handle, const plugin_data *config, const plugin_data *graph, size_t *size),
        (handle, config, graph, size))
FORWARD(create_context,
        (plugin_handle handle, const plugin_data *config, const plugin_data *graph,
         plugin_context *context),
        (handle, config, graph, context))
FORWARD(destroy_context, (plugin_handle handle, plugin_context context), (handle, context))
FORWARD(context_workspace_size, (plugin_handle handle, plugin_context context, size_t *size),
        (handle, context, size))
FORWARD(serialize_context, (plugin_handle handle, plugin_context context, plugin_data *bytes),
        (handle, context, bytes))
FORWARD(destroy_serialized, (plugin_handle handle, plugin_data *bytes), (handle, bytes))
FORWARD(deserialize_context,
        (plugin_handle handle, const plugin_data *bytes, plugin_context *context),
        (handle, bytes, context))
FORWARD(decline_reason,
        (plugin_handle handle, int64_t id, const plugin_data *graph, const char **reason),
        (handle, id, graph, reason))
FORWARD(plan_report, (plugin_handle handle, plugin_context context, const char **report),
        (handle, context, report))

static plugin_status create(void *self, const struct device *device, plugin_handle *handle)
{
    struct native *native = self;
    return native->create_on_device ? native->create_on_device(device->name, handle)
                                    : native->create(handle);
}

static plugin_status execute(void *self, plugin_handle handle, plugin_context context,
                             void *workspace, const hipdnnPluginDeviceBuffer_t *buffers,
                             uint32_t count, const pyhipdnnOverrides_t *overrides)
{
    struct native *native = self;
    if (!overrides)
        return native->execute(handle, context, workspace, buffers, count);
    return native->execute_overridden(handle, context, workspace, buffers, count, overrides->count,
                                      overrides->uids, overrides->lengths, overrides->shapes,
                                      overrides->strides);
}

static plugin_status set_log_level(void *self, hipdnnSeverity_t level)
{
    return ((struct library *)self)->set_log_level(level);
}

static void unload(void *self)
{
    library_close(self);
    free(self);
}

hipdnnStatus_t native_open_engines(const char *path, struct engine_plugin *plugin)
{
    struct native *native = allocate(1, sizeof *native);
    if (!native)
        return OUT_OF_MEMORY;
    struct library *library = &native->library;
    uint32_t devices = 0;
    hipdnnStatus_t status = library_open(library, path, HIPDNN_PLUGIN_TYPE_ENGINE, engine_symbols,
                                         COUNT_OF(engine_symbols));
    if (!status && native->devices)
        status = library_check(library, native->devices(&devices), "list its devices");
    if (status) {
        unload(native);
        return status;
    }
    bool serializes =
        native->serialize_context && native->destroy_serialized && native->deserialize_context;
    *plugin = (struct engine_plugin){
        .self = native,
        .name = library->name,
        .version = library->version,
        .api_version = library->api_version,
        .devices = devices,
        .unload = unload,
        .last_error = library_error,
        .engine_ids = engine_ids,
        .create = create,
        .destroy = destroy,
        .set_stream = set_stream,
        .applicable_ids = applicable_ids,
        .engine_details = engine_details,
        .destroy_details = destroy_details,
        .workspace_size = workspace_size,
        .create_context = create_context,
        .destroy_context = destroy_context,
        .context_workspace_size = context_workspace_size,
        .execute = execute,
        .takes_overrides = native->execute_overridden != NULL,
        .set_log_level = library->set_log_level ? set_log_level : NULL,
        .engine_name = native->engine_name ? engine_name : NULL,
        .serialize_context = serializes ? serialize_context : NULL,
        .destroy_serialized = serializes ? destroy_serialized : NULL,
        .deserialize_context = serializes ? deserialize_context : NULL,
        .decline_reason = native->decline_reason ? decline_reason : NULL,
        .plan_report = native->plan_report ? plan_report : NULL,
    };
    return HIPDNN_STATUS_SUCCESS;
}
