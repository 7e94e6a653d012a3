#include "backend/handle.h"

#include <inttypes.h>
#include <stdlib.h>

static void release_handle(struct object *self)
{
    hipdnnHandle_t handle = (hipdnnHandle_t)self;
    const struct plugin_set *set = handle->set;
    for (size_t index = 0; handle->plugin_handles && index < set->plugins.count; index++) {
        const struct engine_plugin *calls = &set->plugins.items[index].calls;
        if (handle->plugin_handles[index])
            calls->destroy(handle->plugin_handles[index]);
    }
    for (size_t index = 0; handle->heuristic_handles && index < set->heuristics.count; index++)
        if (handle->heuristic_handles[index])
            set->heuristics.items[index].destroy(handle->heuristic_handles[index]);
    free(handle->plugin_handles);
    free(handle->heuristic_handles);
    for (size_t place = 0; handle->failures && place < plugin_count(set); place++)
        free(handle->failures[place]);
    free(handle->failures);
    object_release((struct object *)handle->set);
}

static const struct kind handle_kind = {
    .name = "handle",
    .size = sizeof(struct hipdnnHandle),
    .release = release_handle,
};

bool handle_serves(hipdnnHandle_t handle, const struct loaded_plugin *plugin)
{
    return !plugin->calls.devices || plugin->calls.devices & handle->device->kind;
}

char *plugin_path(const struct plugin_set *set, size_t place)
{
    return place < set->plugins.count ? set->plugins.items[place].path
                                      : set->heuristics.items[place - set->plugins.count].path;
}

hipdnnStatus_t handle_note_failure(hipdnnHandle_t handle, size_t place)
{
    char *none = NULL;
    char *reason = copy_text(last_error());
    if (!reason)
        return OUT_OF_MEMORY;
    if (!atomic_compare_exchange_strong(&handle->failures[place], &none, reason))
        free(reason);
    return HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t create_plugin_handle(hipdnnHandle_t handle, size_t place)
{
    const struct engine_plugin *calls = &handle->set->plugins.items[place].calls;
    plugin_handle made = NULL;
    TRY(CALL_PLUGIN(calls, create, "create a handle", calls->self, handle->device, &made));
    if (!made)
        return fail(HIPDNN_STATUS_PLUGIN_ERROR, "it created a null handle");
    for (size_t index = 0; index < place; index++)
        if (handle->plugin_handles[index] == made)
            return fail(HIPDNN_STATUS_PLUGIN_ERROR, "it created the same handle as %s",
                        handle->set->plugins.items[index].path);
    handle->plugin_handles[place] = made;
    return HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t create_plugin_handles(hipdnnHandle_t handle)
{
    const struct plugin_set *set = handle->set;
    handle->plugin_handles = allocate(set->plugins.count, sizeof *handle->plugin_handles);
    handle->heuristic_handles = allocate(set->heuristics.count, sizeof *handle->heuristic_handles);
    handle->failures = allocate(plugin_count(set), sizeof *handle->failures);
    if (!handle->plugin_handles || !handle->heuristic_handles || !handle->failures)
        return OUT_OF_MEMORY;
    for (size_t index = 0; index < set->plugins.count; index++) {
        const struct loaded_plugin *plugin = &set->plugins.items[index];
        if (handle_serves(handle, plugin) && create_plugin_handle(handle, index))
            TRY(handle_note_failure(handle, index));
    }
    for (size_t index = 0; index < set->heuristics.count; index++) {
        const struct heuristic_plugin *plugin = &set->heuristics.items[index];
        hipdnnHeuristicHandle_t made = NULL;
        if (library_check(&plugin->library, plugin->create(&made), "create a handle"))
            TRY(handle_note_failure(handle, set->plugins.count + index));
        else
            handle->heuristic_handles[index] = made;
    }
    log_message(HIPDNN_SEV_INFO, "created a handle on %s, with %zu engines", handle->device->name,
                set->engines.count);
    return HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t open_device(const char *request, const struct device **device)
{
    char error[ERROR_SIZE];
    *device = device_open(request, error);
    return *device ? HIPDNN_STATUS_SUCCESS : fail(HIPDNN_STATUS_BAD_PARAM, "%s", error);
}

/* With no search of its own, the handle shares the process's plugins. */
static hipdnnStatus_t create_handle(hipdnnHandle_t *result, const char *request,
                                    const struct search_path *search)
{
    const struct device *device;
    TRY(open_device(request, &device));
    hipdnnHandle_t handle = (hipdnnHandle_t)object_create(&handle_kind);
    if (!handle)
        return OUT_OF_MEMORY;
    handle->device = device;
    handle->is_private = search != NULL;
    hipdnnStatus_t status =
        search ? registry_load_private(search, &handle->set) : registry_acquire(&handle->set);
    if (status)
        object_release(&handle->base);
    else if ((status = create_plugin_handles(handle)))
        hipdnnDestroy(handle);
    else
        *result = handle;
    return status;
}

hipdnnStatus_t hipdnnCreate(hipdnnHandle_t *handle)
{
    REQUIRE(handle);
    return create_handle(handle, NULL, NULL);
}

hipdnnStatus_t pyhipdnnCreateOnDevice(hipdnnHandle_t *handle, const char *device)
{
    REQUIRE(handle);
    return create_handle(handle, device, NULL);
}

hipdnnStatus_t pyhipdnnCreateWithPlugins(hipdnnHandle_t *handle, const char *device,
                                         size_t numPaths, const char *const *pluginPaths,
                                         hipdnnPluginLoadingMode_ext_t loadingMode)
{
    REQUIRE(handle);
    struct search_path search;
    hipdnnStatus_t status = search_path_make(numPaths, pluginPaths, loadingMode, &search);
    if (!status)
        status = create_handle(handle, device, &search);
    text_list_free(&search.paths);
    return status;
}

void handle_add_user(hipdnnHandle_t handle)
{
    object_retain(&handle->base);
    if (!handle->is_private)
        registry_add_user();
}

void handle_drop_user(hipdnnHandle_t handle)
{
    bool is_private = handle->is_private;
    object_release(&handle->base);
    if (!is_private)
        registry_drop_user();
}

hipdnnStatus_t hipdnnDestroy(hipdnnHandle_t handle)
{
    REQUIRE(handle);
    handle_drop_user(handle);
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t handle_bind(hipdnnHandle_t handle, int64_t id, hipdnnStatus_t unknown,
                           struct binding *binding)
{
    const struct engine_entry *entry = plugin_set_engine(handle->set, id);
    if (!entry)
        return fail(unknown, "no loaded plugin has engine id %" PRId64, id);
    const struct loaded_plugin *plugin = &handle->set->plugins.items[entry->plugin];
    *binding =
        (struct binding){entry, plugin, &plugin->calls, handle->plugin_handles[entry->plugin]};
    if (!handle_serves(handle, plugin))
        return fail(HIPDNN_STATUS_BAD_PARAM, "%s does not serve %s devices", entry->name,
                    device_kind_name(handle->device->kind));
    if (!binding->handle)
        return fail(unknown, "%s is unusable: %s", entry->name, handle->failures[entry->plugin]);
    return HIPDNN_STATUS_SUCCESS;
}

/* Tells every plugin, even past a failure, so that they all agree after a second call. */
static hipdnnStatus_t forward_stream(hipdnnHandle_t handle, hipStream_t stream)
{
    hipdnnStatus_t status = HIPDNN_STATUS_SUCCESS;
    for (size_t index = 0; index < handle->set->plugins.count; index++) {
        const struct engine_plugin *calls = &handle->set->plugins.items[index].calls;
        plugin_handle target = handle->plugin_handles[index];
        if (target && calls->set_stream &&
            CALL_PLUGIN(calls, set_stream, "take the stream", target, stream))
            status = HIPDNN_STATUS_PLUGIN_ERROR;
    }
    return status;
}

hipdnnStatus_t hipdnnSetStream(hipdnnHandle_t handle, hipStream_t streamId)
{
    REQUIRE(handle);
    hipdnnStatus_t status = forward_stream(handle, streamId);
    if (status)
        forward_stream(handle, handle->stream);
    else
        handle->stream = streamId;
    return status;
}

hipdnnStatus_t hipdnnGetStream(hipdnnHandle_t handle, hipStream_t *streamId)
{
    REQUIRE(handle);
    REQUIRE(streamId);
    *streamId = handle->stream;
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t pyhipdnnGetDevice(hipdnnHandle_t handle, const char **device)
{
    REQUIRE(handle);
    REQUIRE(device);
    *device = handle->device->name;
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t pyhipdnnDescribeDevice(const char *device, char *json, size_t maxSize)
{
    REQUIRE(json);
    const struct device *opened;
    TRY(open_device(device, &opened));
    if ((size_t)device_describe(opened, json, maxSize) >= maxSize)
        return fail(HIPDNN_STATUS_BAD_PARAM_SIZE_INSUFFICIENT,
                    "%zu bytes cannot hold the device's description", maxSize);
    return HIPDNN_STATUS_SUCCESS;
}
