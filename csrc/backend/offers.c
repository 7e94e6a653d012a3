/* Asks plugins which engines apply to a graph, and why the others do not. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "backend/engine.h"

enum { REASON_SIZE = HIPDNN_ERROR_STRING_MAX_LENGTH };

/* Whether the plugin's API is new enough to be asked. `reason` may be NULL. */
static bool knows_features(const struct loaded_plugin *plugin, const struct graph *graph,
                           char *reason)
{
    size_t size = reason ? REASON_SIZE : 0;
    if (is_older(plugin->api, graph->floor)) {
        snprintf(reason, size, "its plugin has API %s, and %s needs %u.%u.%u",
                 plugin->calls.api_version, graph->floor_feature, graph->floor.major,
                 graph->floor.minor, graph->floor.patch);
        return false;
    }
    if (graph->base.values[GRAPH_IS_OVERRIDE_SHAPE_ENABLED].integer &&
        !takes_overrides(&plugin->calls)) {
        snprintf(reason, size, "its plugin cannot execute with override shapes");
        return false;
    }
    return true;
}

/* A plugin that declares no devices is taken to be for HIP, and would be handed addresses that it
 * cannot use elsewhere. */
static bool serves_unasked(hipdnnHandle_t handle, const struct loaded_plugin *plugin)
{
    return plugin->calls.devices || handle->device->kind == DEVICE_HIP || handle->set->is_absolute;
}

/* Writes the plugin's offers, ascending. `ids` has room for all that it declares. */
static hipdnnStatus_t ask(struct graph *graph, size_t place, int64_t *ids, size_t *count)
{
    hipdnnHandle_t handle = graph_handle(graph);
    const struct loaded_plugin *plugin = &handle->set->plugins.items[place];
    byte_span bytes = graph_data(graph);
    uint32_t offered = 0;
    *count = 0;
    plugin_set_tell_level(handle->set);
    TRY(CALL_PLUGIN(&plugin->calls, applicable_ids, "judge the graph",
                    handle->plugin_handles[place], &bytes, ids, plugin->id_count, &offered));
    if (offered > plugin->id_count)
        return fail(HIPDNN_STATUS_PLUGIN_ERROR, "plugin '%s' offers %u engines, and has only %u",
                    plugin->calls.name, offered, plugin->id_count);
    qsort(ids, offered, sizeof *ids, compare_ids);
    for (size_t index = 0; index < offered; index++)
        if ((index && ids[index] == ids[index - 1]) ||
            !bsearch(&ids[index], plugin->ids, plugin->id_count, sizeof *ids, compare_ids))
            return fail(HIPDNN_STATUS_PLUGIN_ERROR,
                        "plugin '%s' offers engine id %" PRId64 " twice, or never declared it",
                        plugin->calls.name, ids[index]);
    /* Engines that were dropped at load do not count. */
    for (size_t index = 0; index < offered; index++) {
        const struct engine_entry *entry = plugin_set_engine(handle->set, ids[index]);
        if (entry && entry->plugin == place)
            ids[(*count)++] = ids[index];
    }
    return HIPDNN_STATUS_SUCCESS;
}

/* Appends a plugin's offers to `ids`, if it is one to ask. Its failure is only noted. */
static hipdnnStatus_t add_offers(struct graph *graph, size_t place, int64_t *ids, size_t *count)
{
    hipdnnHandle_t handle = graph_handle(graph);
    const struct loaded_plugin *plugin = &handle->set->plugins.items[place];
    if (!handle->plugin_handles[place] || !serves_unasked(handle, plugin) ||
        !knows_features(plugin, graph, NULL))
        return HIPDNN_STATUS_SUCCESS;
    size_t offered;
    if (ask(graph, place, ids + *count, &offered))
        return handle_note_failure(handle, place);
    *count += offered;
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t list_offers(struct graph *graph, bool stops_at_first, int64_t **ids, size_t *count)
{
    const struct plugin_set *set = graph_handle(graph)->set;
    size_t capacity = 0;
    for (size_t place = 0; place < set->plugins.count; place++)
        capacity += set->plugins.items[place].id_count;
    *count = 0;
    if (!(*ids = allocate(capacity, sizeof **ids)))
        return OUT_OF_MEMORY;
    for (int rank = 0; rank <= LAST_RANK; rank++)
        for (size_t place = 0; place < set->plugins.count; place++)
            if (set->plugins.items[place].calls.rank == rank && !(stops_at_first && *count))
                TRY(add_offers(graph, place, *ids, count));
    return HIPDNN_STATUS_SUCCESS;
}

/* Writes why an engine does not apply, or an empty text if it does. */
static hipdnnStatus_t judge(struct graph *graph, const struct binding *binding, char *reason)
{
    reason[0] = '\0';
    if (!knows_features(binding->plugin, graph, reason))
        return HIPDNN_STATUS_SUCCESS;
    int64_t *ids = allocate(binding->plugin->id_count, sizeof *ids);
    size_t count = 0;
    hipdnnStatus_t status = ids ? ask(graph, binding->entry->plugin, ids, &count) : OUT_OF_MEMORY;
    bool applies = !status && bsearch(&binding->entry->id, ids, count, sizeof *ids, compare_ids);
    free(ids);
    if (status || applies)
        return status;
    const struct engine_plugin *calls = binding->calls;
    byte_span bytes = graph_data(graph);
    const char *text = NULL;
    if (calls->decline_reason &&
        calls->decline_reason(binding->handle, binding->entry->id, &bytes, &text))
        text = NULL;
    snprintf(reason, REASON_SIZE, "%s", text && *text ? text : "it declines, and gives no reason");
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t require_offer(struct graph *graph, const struct binding *binding)
{
    char reason[REASON_SIZE];
    TRY(judge(graph, binding, reason));
    if (*reason)
        return fail(HIPDNN_STATUS_BAD_PARAM, "%s does not apply to this graph: %s",
                    binding->entry->name, reason);
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t pyhipdnnGetDeclineReason(hipdnnBackendDescriptor_t graph, int64_t engineId,
                                        char *reason, size_t maxSize)
{
    TRY(descriptor_expect(graph, &graph_kind, HIPDNN_STATUS_BAD_PARAM_NOT_FINALIZED));
    REQUIRE(reason);
    struct graph *asked = (struct graph *)graph->object;
    hipdnnHandle_t handle = graph_handle(asked);
    struct binding binding = {0};
    char text[REASON_SIZE] = "its plugin declares no devices, so it is taken to be for HIP; name "
                             "the engine to use it here";
    hipdnnStatus_t status = handle_bind(handle, engineId, HIPDNN_STATUS_BAD_PARAM, &binding);
    if (!status && serves_unasked(handle, binding.plugin))
        status = judge(asked, &binding, text);
    if (!binding.entry || status == OUT_OF_MEMORY)
        return status;
    if (!handle_serves(handle, binding.plugin))
        snprintf(reason, maxSize, "it does not serve %s devices",
                 device_kind_name(handle->device->kind));
    else
        snprintf(reason, maxSize, "%s", status ? last_error() : text);
    return HIPDNN_STATUS_SUCCESS;
}
