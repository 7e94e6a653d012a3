/* The graph descriptor, and the buffer that plugins get from it. */
#include "backend/graph.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/random.h>

#include "backend/uid_map.h"

static void discard_build(struct object *self)
{
    struct graph *graph = (struct graph *)self;
    free(graph->bytes.data);
    graph->bytes = (struct buffer){0};
    value_clear(&graph->tensors);
}

static void graph_changed(struct object *self, const struct attribute *row)
{
    if (row->index != GRAPH_HANDLE) {
        value_clear(&self->values[GRAPH_ID]);
        discard_build(self);
    }
}

static hipdnnStatus_t list_tensor(struct graph *graph, struct uid_map *seen, struct object *tensor)
{
    uintptr_t known = uid_map_get(seen, tensor_uid(tensor));
    if (known == (uintptr_t)tensor)
        return HIPDNN_STATUS_SUCCESS;
    if (known)
        return fail(HIPDNN_STATUS_BAD_PARAM,
                    "tensors '%s' and '%s' are different descriptors with the same uid, %" PRId64,
                    value_text(&((struct object *)known)->values[TENSOR_ATTRIBUTES_NAME]),
                    value_text(&tensor->values[TENSOR_ATTRIBUTES_NAME]), tensor_uid(tensor));
    TRY(uid_map_put(seen, tensor_uid(tensor), (uintptr_t)tensor));
    TRY(value_append(&graph->tensors, tensor));
    struct object *offsets =
        value_object(&tensor->values[TENSOR_ATTRIBUTES_RAGGED_OFFSET_TENSOR_UID]);
    return offsets ? list_tensor(graph, seen, offsets) : HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t list_tensors(struct graph *graph, struct uid_map *seen)
{
    const struct value *nodes = &graph->base.values[GRAPH_NODES];
    for (size_t node = 0; node < nodes->count; node++) {
        const struct object *operation = nodes->objects[node];
        for (size_t field = OPERATION_RECORD; field < operation->kind->value_count; field++) {
            const struct value *value = &operation->values[field];
            for (size_t index = 0; value->objects && index < value->count; index++)
                TRY(list_tensor(graph, seen, value->objects[index]));
        }
    }
    return HIPDNN_STATUS_SUCCESS;
}

static void raise_floor(struct graph *graph, bool is_used, uint32_t minor, const char *feature)
{
    if (is_used && graph->floor.minor < minor) {
        graph->floor.minor = minor;
        graph->floor_feature = feature;
    }
}

/* The oldest plugin API that knows every feature in use. */
static void find_floor(struct graph *graph)
{
    graph->floor = (struct api_version){1, 0, 0};
    graph->floor_feature = "any graph";
    raise_floor(graph, graph->base.values[GRAPH_IS_OVERRIDE_SHAPE_ENABLED].integer, 1,
                "override shapes");
    for (size_t index = 0; index < graph->tensors.count; index++) {
        const struct object *tensor = graph->tensors.objects[index];
        const struct value *values = tensor->values;
        const struct value *multiplier = &values[TENSOR_ATTRIBUTES_RAGGED_OFFSET_MULTIPLIER];
        raise_floor(graph, values[TENSOR_ATTRIBUTES_IS_RUNTIME_PASS_BY_VALUE].integer, 2,
                    "a runtime pass-by-value tensor");
        raise_floor(graph, values[TENSOR_ATTRIBUTES_RAGGED_OFFSET_TENSOR_UID].is_set, 3,
                    "a ragged tensor");
        raise_floor(graph, tensor_alignment(tensor) != DEFAULT_ALIGNMENT, 3,
                    "an alignment other than 16");
        raise_floor(graph, multiplier->is_set && multiplier->integer != 1, 4,
                    "a ragged offset multiplier");
    }
}

static hipdnnStatus_t write_graph(struct graph *graph)
{
    const struct value *operations = &graph->base.values[GRAPH_NODES];
    size_t node_count = operations->count;
    size_t tensor_count = graph->tensors.count;
    struct value(*nodes)[NODE_FIELD_COUNT] = allocate(node_count, sizeof *nodes);
    const struct value **records = allocate(node_count + tensor_count, sizeof *records);
    hipdnnStatus_t status = OUT_OF_MEMORY;
    if (nodes && records) {
        for (size_t index = 0; index < node_count; index++) {
            const struct object *operation = operations->objects[index];
            nodes[index][NODE_NAME] = operation->values[OPERATION_NAME];
            nodes[index][NODE_COMPUTE_DATA_TYPE] = operation->values[OPERATION_COMPUTE_TYPE];
            nodes[index][NODE_ATTRIBUTES] =
                union_value(operation->kind->operation->tag, &operation->values[OPERATION_RECORD]);
            records[index] = nodes[index];
        }
        for (size_t index = 0; index < tensor_count; index++)
            records[node_count + index] = graph->tensors.objects[index]->values;
        struct value root[GRAPH_FIELD_COUNT];
        for (size_t index = 0; index < GRAPH_FIELD_COUNT; index++)
            root[index] = graph->base.values[index];
        root[GRAPH_NODES] = array_value(records, node_count);
        root[GRAPH_TENSORS] = array_value(records + node_count, tensor_count);
        root[GRAPH_MIN_REQUIRED_ENGINE_API_VERSION] = array_value(&graph->floor, 1);
        status = wire_write(&graph_table, root, PYHIPDNN_MAX_GRAPH_BYTES, &graph->bytes);
    }
    free(nodes);
    free(records);
    return status;
}

hipdnnStatus_t graph_build(struct graph *graph)
{
    if (graph->bytes.data)
        return HIPDNN_STATUS_SUCCESS;
    struct uid_map seen = {0};
    hipdnnStatus_t status = list_tensors(graph, &seen);
    uid_map_free(&seen);
    if (!status) {
        find_floor(graph);
        status = write_graph(graph);
    }
    if (status)
        discard_build(&graph->base);
    return status;
}

static hipdnnStatus_t finalize_graph(struct object *self)
{
    if (!self->values[GRAPH_ID].is_set) {
        uint8_t uuid[16];
        if (getentropy(uuid, sizeof uuid) != 0)
            return fail(HIPDNN_STATUS_INTERNAL_ERROR, "no random bytes for the graph's id");
        uuid[6] = (uuid[6] & 0x0F) | 0x40; /* version 4 */
        uuid[8] = (uuid[8] & 0x3F) | 0x80;
        TRY(value_copy(&self->values[GRAPH_ID], uuid, sizeof uuid, 1));
        discard_build(self);
    }
    TRY(graph_build((struct graph *)self));
    log_message(HIPDNN_SEV_INFO, "finalized graph '%s', with %u nodes",
                value_text(&self->values[GRAPH_NAME]), self->values[GRAPH_NODES].count);
    graph_log((struct graph *)self);
    return HIPDNN_STATUS_SUCCESS;
}

static const struct attribute graph_rows[] = {
    {ROW(OPERATIONGRAPH_HANDLE, HANDLE, EXACT, SET | REQUIRED, GRAPH_HANDLE)},
    {ROW(OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, WHOLE, SET_GET | REQUIRED | APPENDS, GRAPH_NODES),
     .limit = PYHIPDNN_MAX_GRAPH_NODES},
    {ROW(OPERATIONGRAPH_COMPUTE_DATA_TYPE_EXT, DATA_TYPE, OPTIONAL, SET_GET,
         GRAPH_COMPUTE_DATA_TYPE),
     .enumeration = &data_type_enumeration},
    {ROW(OPERATIONGRAPH_INTERMEDIATE_DATA_TYPE_EXT, DATA_TYPE, OPTIONAL, SET_GET,
         GRAPH_INTERMEDIATE_DATA_TYPE),
     .enumeration = &data_type_enumeration},
    {ROW(OPERATIONGRAPH_IO_DATA_TYPE_EXT, DATA_TYPE, OPTIONAL, SET_GET, GRAPH_IO_DATA_TYPE),
     .enumeration = &data_type_enumeration},
    {ROW(OPERATIONGRAPH_PREFERRED_ENGINE_ID_EXT, INT64, OPTIONAL, SET_GET,
         GRAPH_PREFERRED_ENGINE_ID)},
    {ROW(OPERATIONGRAPH_NAME_EXT, CHAR, STRING, SET_GET, GRAPH_NAME)},
    {ROW(OPERATIONGRAPH_IS_OVERRIDE_SHAPE_ENABLED_EXT, BOOLEAN, ONE, SET_GET,
         GRAPH_IS_OVERRIDE_SHAPE_ENABLED)},
};

const struct kind graph_kind = {
    .type = HIPDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR,
    .name = "graph",
    ROWS(graph_rows),
    .value_count = GRAPH_VALUE_COUNT,
    .size = sizeof(struct graph),
    .finalize = finalize_graph,
    .changed = graph_changed,
    .release = discard_build,
};
