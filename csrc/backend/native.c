/* Opens plugins that are shared libraries, resolving their symbols from tables. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "backend/plugin_set.h"
#include "player/device.h"

struct native {
    struct library library;
    struct engine_plugin calls;
    POINTER_TO(hipdnnEnginePluginGetAllEngineIds) engine_ids;
    POINTER_TO(hipdnnEnginePluginGetEngineName) engine_name;
    POINTER_TO(hipdnnEnginePluginCreate) create;
    POINTER_TO(pyhipdnnEnginePluginCreateOnDevice) create_on_device;
    POINTER_TO(pyhipdnnPluginGetDevices) devices;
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
    ENGINE(hipdnnEnginePluginDestroy, calls.destroy, true),
    ENGINE(hipdnnEnginePluginSetStream, calls.set_stream, true),
    ENGINE(hipdnnEnginePluginGetApplicableEngineIds, calls.applicable_ids, true),
    ENGINE(hipdnnEnginePluginGetEngineDetails, calls.engine_details, true),
    ENGINE(hipdnnEnginePluginDestroyEngineDetails, calls.destroy_details, true),
    ENGINE(hipdnnEnginePluginGetWorkspaceSize, calls.workspace_size, true),
    ENGINE(hipdnnEnginePluginCreateExecutionContext, calls.create_context, true),
    ENGINE(hipdnnEnginePluginDestroyExecutionContext, calls.destroy_context, true),
    ENGINE(hipdnnEnginePluginGetWorkspaceSizeFromExecutionContext, calls.context_workspace_size,
           true),
    ENGINE(hipdnnEnginePluginExecuteOpGraph, calls.execute, true),
    ENGINE(hipdnnEnginePluginGetEngineName, engine_name, false),
    ENGINE(hipdnnEnginePluginExecuteOpGraphWithOverrides, calls.execute_overridden, false),
    ENGINE(hipdnnEnginePluginSerializeExecutionContext, calls.serialize_context, false),
    ENGINE(hipdnnEnginePluginDestroySerializedExecutionContext, calls.destroy_serialized, false),
    ENGINE(hipdnnEnginePluginCreateExecutionContextFromSerialized, calls.deserialize_context,
           false),
    ENGINE(pyhipdnnPluginGetDevices, devices, false),
    ENGINE(pyhipdnnEnginePluginCreateOnDevice, create_on_device, false),
    ENGINE(pyhipdnnEnginePluginGetDeclineReason, calls.decline_reason, false),
    ENGINE(pyhipdnnEnginePluginGetPlanReport, calls.plan_report, false),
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

hipdnnStatus_t library_check(const struct library *library, plugin_status status,
                             const char *action)
{
    struct engine_plugin view = {
        .name = library->name ? library->name : "",
        .last_error = library->get_last_error,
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

/* ---- The slots of an engine plugin that take `self` */

static plugin_status engine_ids(void *self, int64_t *ids, uint32_t capacity, uint32_t *count)
{
    return ((struct native *)self)->engine_ids(ids, capacity, count);
}

static const char *engine_name(void *self, int64_t id)
{
    struct native *native = self;
    const char *name = NULL;
    return native->engine_name && !native->engine_name(id, &name) ? name : NULL;
}

static plugin_status create(void *self, const struct device *device, plugin_handle *handle)
{
    struct native *native = self;
    return native->create_on_device ? native->create_on_device(device->name, handle)
                                    : native->create(handle);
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
    hipdnnStatus_t status = library_open(library, path, HIPDNN_PLUGIN_TYPE_ENGINE, engine_symbols,
                                         COUNT_OF(engine_symbols));
    if (!status && native->devices)
        status =
            library_check(library, native->devices(&native->calls.devices), "list its devices");
    if (status) {
        unload(native);
        return status;
    }
    *plugin = native->calls;
    plugin->self = native;
    plugin->name = library->name;
    plugin->version = library->version;
    plugin->api_version = library->api_version;
    plugin->last_error = library->get_last_error;
    plugin->set_log_level = library->set_log_level;
    plugin->unload = unload;
    plugin->engine_ids = engine_ids;
    plugin->engine_name = engine_name;
    plugin->create = create;
    return HIPDNN_STATUS_SUCCESS;
}
