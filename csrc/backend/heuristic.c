/* The engine heuristic: gathers the offers, and lets the first policy that applies order them. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "backend/engine.h"
#include "bridge/bridge.h"

enum {
    HEURISTIC_GRAPH,
    HEURISTIC_MODE,
    HEURISTIC_FIND_FIRST,
    HEURISTIC_POLICIES,
    HEURISTIC_POLICIES_USED,
    HEURISTIC_RESULTS,
    HEURISTIC_VALUE_COUNT,
};

/* ---- Policies from plugins */

static hipdnnStatus_t tell_device(const struct heuristic_plugin *plugin,
                                  hipdnnHeuristicHandle_t handle, const struct device *device)
{
    const struct value record[] = {
        [DEVICE_PROPERTIES_DEVICE_ID] = integer_value(device->ordinal),
        [DEVICE_PROPERTIES_MULTI_PROCESSOR_COUNT] = integer_value(device->compute_units),
        [DEVICE_PROPERTIES_TOTAL_GLOBAL_MEM] = integer_value((int64_t)device->memory_bytes),
        [DEVICE_PROPERTIES_ARCHITECTURE_NAME] = array_value(device->arch, strlen(device->arch)),
    };
    struct buffer bytes;
    TRY(wire_write(&device_properties_table, record, WIRE_MAX_BYTES, &bytes));
    plugin_status status = plugin->set_device(handle, &(byte_span){bytes.data, bytes.size});
    free(bytes.data);
    return library_check(&plugin->library, status, "take the device's properties");
}

static bool contains(const int64_t *ids, size_t count, int64_t id)
{
    for (size_t index = 0; index < count; index++)
        if (ids[index] == id)
            return true;
    return false;
}

/* `sorted` has room for all the candidates. Its count stays 0 if the policy declines. */
static hipdnnStatus_t consult(const struct heuristic_plugin *plugin,
                              hipdnnHeuristicPolicyDescriptor_t policy, const struct graph *graph,
                              const int64_t *ids, size_t count, int64_t *sorted,
                              size_t *sorted_count, int32_t *applied)
{
    const struct library *library = &plugin->library;
    byte_span bytes = graph_data(graph);
    TRY(library_check(library, plugin->set_engines(policy, ids, count), "take the candidates"));
    TRY(library_check(library, plugin->set_graph(policy, &bytes), "take the graph"));
    TRY(library_check(library, plugin->finalize(policy, applied), "rank the engines"));
    if (*applied != 1)
        return HIPDNN_STATUS_SUCCESS;
    TRY(library_check(library, plugin->sorted_engines(policy, NULL, sorted_count), "count them"));
    if (*sorted_count && *sorted_count <= count)
        TRY(library_check(library, plugin->sorted_engines(policy, sorted, sorted_count),
                          "give its ranking"));
    bool is_subset = *sorted_count <= count;
    for (size_t index = 0; is_subset && index < *sorted_count; index++)
        is_subset = contains(ids, count, sorted[index]) && !contains(sorted, index, sorted[index]);
    if (!is_subset)
        return fail(HIPDNN_STATUS_PLUGIN_ERROR,
                    "plugin '%s' ranks engines that are not candidates, or one twice",
                    library->name);
    return HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t run_plugin_policy(const struct policy_entry *entry, struct graph *graph,
                                        int64_t *ids, size_t *count, bool *has_decided)
{
    hipdnnHandle_t handle = graph_handle(graph);
    const struct heuristic_plugin *plugin = &handle->set->heuristics.items[entry->plugin];
    hipdnnHeuristicHandle_t plugin_handle = handle->heuristic_handles[entry->plugin];
    if (!plugin_handle)
        return HIPDNN_STATUS_SUCCESS;
    hipdnnHeuristicPolicyDescriptor_t policy = NULL;
    TRY(library_check(&plugin->library, plugin->create_policy(plugin_handle, entry->id, &policy),
                      "start a ranking"));
    int64_t *sorted = allocate(*count, sizeof *sorted);
    size_t sorted_count = 0;
    int32_t applied = 0;
    hipdnnStatus_t status =
        sorted ? tell_device(plugin, plugin_handle, handle->device) : OUT_OF_MEMORY;
    if (!status)
        status = consult(plugin, policy, graph, ids, *count, sorted, &sorted_count, &applied);
    if ((*has_decided = !status && applied == 1)) {
        memcpy(ids, sorted, sorted_count * sizeof *ids);
        *count = sorted_count;
    }
    free(sorted);
    plugin->destroy_policy(policy);
    return status;
}

/* ---- The order of policies */

static hipdnnStatus_t parse_policies(const char *list, struct value *order)
{
    int64_t *ids = allocate(strlen(list), sizeof *ids);
    if (!ids)
        return OUT_OF_MEMORY;
    size_t count = 0;
    while (next_id(&list, &ids[count]))
        count++;
    *order = array_value(ids, count);
    return HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t choose_policies(struct value *values)
{
    struct value *used = &values[HEURISTIC_POLICIES_USED];
    const struct value *given = &values[HEURISTIC_POLICIES];
    const char *text = setting("HIPDNN_HEUR_POLICY_ORDER");
    value_clear(used);
    if (text)
        TRY(parse_policies(text, used));
    if (used->count)
        return HIPDNN_STATUS_SUCCESS;
    if (given->count)
        return value_copy(used, given->data, given->count, sizeof(int64_t));
    const int64_t defaults[] = {name_hash(CONFIG_POLICY), name_hash(STATIC_ORDERING_POLICY)};
    return value_copy(used, defaults, COUNT_OF(defaults), sizeof *defaults);
}

static hipdnnStatus_t rank(struct graph *graph, const struct value *order, int64_t *ids,
                           size_t *count)
{
    hipdnnHandle_t handle = graph_handle(graph);
    bool has_decided = false;
    for (size_t index = 0; index < order->count && !has_decided; index++) {
        const struct policy_entry *policy = plugin_set_policy(handle->set, int64_at(order, index));
        if (!policy) {
            log_message(HIPDNN_SEV_WARN, "no heuristic policy has id %" PRId64,
                        int64_at(order, index));
        } else if (policy->plugin != BUILT_IN) {
            hipdnnStatus_t status = run_plugin_policy(policy, graph, ids, count, &has_decided);
            if (status == OUT_OF_MEMORY)
                return status;
            if (status)
                TRY(handle_note_failure(handle, handle->set->plugins.count + policy->plugin));
        } else if (strcmp(policy->name, CONFIG_POLICY) == 0) {
            has_decided = policy_config(handle->device, graph_data(graph), ids, count);
        } else {
            has_decided = policy_static_ordering(ids, count);
        }
    }
    if (!has_decided)
        return fail(HIPDNN_STATUS_INTERNAL_ERROR,
                    "%zu engines apply, but none of the %u heuristic policies ranks them; see "
                    "HIPDNN_HEUR_POLICY_ORDER and HIPDNN_HEUR_FALLBACK_ENGINE_ORDER",
                    *count, order->count);
    return HIPDNN_STATUS_SUCCESS;
}

/* ---- The descriptor */

static struct graph *heuristic_graph(const struct object *self)
{
    return (struct graph *)value_object(&self->values[HEURISTIC_GRAPH]);
}

static hipdnnStatus_t finalize_heuristic(struct object *self)
{
    struct value *values = self->values;
    struct graph *graph = heuristic_graph(self);
    TRY(choose_policies(values));
    int64_t *ids;
    size_t count;
    hipdnnStatus_t status = list_offers(graph, values[HEURISTIC_FIND_FIRST].integer, &ids, &count);
    if (!status && count)
        status = rank(graph, &values[HEURISTIC_POLICIES_USED], ids, &count);
    if (status)
        free(ids);
    else
        values[HEURISTIC_RESULTS] = array_value(ids, count);
    return status;
}

static hipdnnStatus_t set_mode(struct object *self, const struct attribute *row, size_t count,
                               const void *elements)
{
    hipdnnBackendHeurMode_t mode;
    memcpy(&mode, elements, sizeof mode);
    if (mode != HIPDNN_HEUR_MODE_FALLBACK)
        return fail(HIPDNN_STATUS_NOT_SUPPORTED,
                    "heuristic mode %d is not supported; use HIPDNN_HEUR_MODE_FALLBACK", mode);
    return attribute_store(self, row, count, elements);
}

static hipdnnStatus_t get_policies(struct object *self, const struct attribute *row,
                                   struct request request)
{
    REQUIRE_COUNT(request);
    return attribute_load(row, &self->values[row->index], request);
}

/* An engine whose plugin fails to describe it is passed over, and the next takes its place. */
static hipdnnStatus_t fill_configs(struct object *self, hipdnnBackendDescriptor_t *configs,
                                   size_t wanted, int64_t *count)
{
    const struct value *ids = &self->values[HEURISTIC_RESULTS];
    struct graph *graph = heuristic_graph(self);
    hipdnnHandle_t handle = graph_handle(graph);
    hipdnnStatus_t status = HIPDNN_STATUS_SUCCESS;
    size_t filled = 0;
    for (size_t index = 0; index < ids->count && filled < wanted; index++) {
        int64_t id = int64_at(ids, index);
        status = config_take_offer(configs[filled]->object, graph, id);
        if (status == OUT_OF_MEMORY)
            return status;
        if (status)
            TRY(handle_note_failure(handle, plugin_set_engine(handle->set, id)->plugin));
        filled += !status;
    }
    *count = (int64_t)filled;
    return filled ? HIPDNN_STATUS_SUCCESS : status;
}

static hipdnnStatus_t get_results(struct object *self, const struct attribute *row,
                                  struct request request)
{
    int64_t available = self->values[row->index].count;
    REQUIRE_COUNT(request);
    if (request.capacity < 0)
        return fail(HIPDNN_STATUS_BAD_PARAM, "%s: the request is negative",
                    attribute_name(row->name));
    if (request.capacity == 0) {
        *request.count = available;
        return HIPDNN_STATUS_SUCCESS;
    }
    REQUIRE_ELEMENTS(request);
    hipdnnBackendDescriptor_t *configs = request.elements;
    size_t wanted = (size_t)(request.capacity < available ? request.capacity : available);
    for (size_t index = 0; index < wanted; index++) {
        TRY(descriptor_expect(configs[index], &config_kind, 0));
        if (configs[index]->object->is_finalized)
            return fail(HIPDNN_STATUS_NOT_INITIALIZED, "%s: config %zu is already finalized",
                        attribute_name(row->name), index);
    }
    return fill_configs(self, configs, wanted, request.count);
}

static const struct attribute heuristic_rows[] = {
    {ROW(ENGINEHEUR_OPERATION_GRAPH, BACKEND_DESCRIPTOR, EXACT, SET_GET | REQUIRED,
         HEURISTIC_GRAPH),
     .refers_to = HIPDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR},
    {ROW(ENGINEHEUR_MODE, HEUR_MODE, EXACT, SET_GET | REQUIRED, HEURISTIC_MODE), .set = set_mode},
    {ROW(ENGINEHEUR_FIND_FIRST_EXT, BOOLEAN, ONE, SET_GET, HEURISTIC_FIND_FIRST)},
    {ROW(ENGINEHEUR_POLICY_ORDER_EXT, INT64, BYTES, SET, HEURISTIC_POLICIES)},
    {ROW(ENGINEHEUR_POLICY_ORDER_EXT, INT64, VECTOR, GET, HEURISTIC_POLICIES_USED),
     .get = get_policies},
    {ROW(ENGINEHEUR_RESULTS, BACKEND_DESCRIPTOR, VECTOR, GET, HEURISTIC_RESULTS),
     .get = get_results},
};

const struct kind heuristic_kind = {
    .type = HIPDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
    .name = "engine heuristic",
    ROWS(heuristic_rows),
    .value_count = HEURISTIC_VALUE_COUNT,
    .finalizes_once = true,
    .checks_count_first = true,
    .finalize = finalize_heuristic,
};

hipdnnStatus_t hipdnnBackendWriteEngineRankingResults_ext(
    hipdnnHandle_t handle, hipdnnBackendDescriptor_t graphDescriptor,
    const int64_t *engineIdsInRankOrder, size_t engineIdCount,
    hipdnnAutotuneCacheWriteOutcome_ext_t *outcome)
{
    REQUIRE(handle);
    TRY(descriptor_expect(graphDescriptor, &graph_kind, 0));
    const struct graph *graph = (struct graph *)graphDescriptor->object;
    bool is_keyable = graph->base.is_finalized && engineIdsInRankOrder && engineIdCount;
    bool is_written = false;
    char error[ERROR_SIZE];
    if (is_keyable && policy_store_ranking(handle->device, graph_data(graph), engineIdsInRankOrder,
                                           engineIdCount, &is_written, error))
        return fail(HIPDNN_STATUS_INTERNAL_ERROR, "cannot store the ranking: %s", error);
    if (outcome)
        *outcome = is_written   ? HIPDNN_AUTOTUNE_CACHE_WRITE_WRITTEN
                   : is_keyable ? HIPDNN_AUTOTUNE_CACHE_WRITE_DECLINED_DISABLED
                                : HIPDNN_AUTOTUNE_CACHE_WRITE_DECLINED_UNKEYABLE_OR_UNFINALIZED;
    return HIPDNN_STATUS_SUCCESS;
}
