/* Turns a Graph buffer back into descriptors, each of which passes its own finalize checks. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "backend/graph.h"
#include "backend/uid_map.h"

struct loader {
    struct object *graph;
    const struct value *records; /* the buffer's tensors */
    struct uid_map places;       /* uid to 1 + index */
    struct object **tensors;     /* made at first use */
};

static hipdnnStatus_t find_tensor(struct loader *loader, int64_t uid, bool may_be_ragged,
                                  struct object **tensor);

/* Copies every field that has a plain attribute. */
static hipdnnStatus_t adopt_record(struct object *self, const struct value *record, size_t first,
                                   size_t field_count)
{
    for (size_t index = 0; index < self->kind->attribute_count; index++) {
        const struct attribute *row = &self->kind->attributes[index];
        if (row->index - first < field_count && row->type != HIPDNN_TYPE_BACKEND_DESCRIPTOR &&
            !row->get)
            TRY(attribute_adopt(self, row, &record[row->index - first]));
    }
    return HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t fill_tensor(struct loader *loader, struct object *tensor,
                                  const struct value *record)
{
    struct value *values = tensor->values;
    TRY(adopt_record(tensor, record, 0, TENSOR_ATTRIBUTES_FIELD_COUNT));
    const struct value *constant = &record[TENSOR_ATTRIBUTES_VALUE];
    if (constant->tag && !constant->is_set)
        return fail(HIPDNN_STATUS_BAD_PARAM, "its constant is missing or of unknown type %d",
                    constant->tag);
    values[TENSOR_ATTRIBUTES_VALUE] = *constant;
    bool is_virtual = values[TENSOR_ATTRIBUTES_VIRTUAL].integer;
    if (!values[TENSOR_ATTRIBUTES_DATA_TYPE].is_set)
        values[TENSOR_ATTRIBUTES_DATA_TYPE] =
            loader->graph->values[is_virtual ? GRAPH_INTERMEDIATE_DATA_TYPE : GRAPH_IO_DATA_TYPE];
    struct value *ragged = &values[TENSOR_ATTRIBUTES_RAGGED_OFFSET_TENSOR_UID];
    if (ragged->is_set && uid_map_get(&loader->places, ragged->integer)) {
        struct object *offsets;
        TRY(find_tensor(loader, ragged->integer, false, &offsets));
        TRY(value_append(ragged, offsets));
    }
    return object_finalize(tensor);
}

static hipdnnStatus_t find_tensor(struct loader *loader, int64_t uid, bool may_be_ragged,
                                  struct object **tensor)
{
    size_t place = uid_map_get(&loader->places, uid);
    if (!place--)
        return fail(HIPDNN_STATUS_INTERNAL_ERROR, "the graph has no tensor with uid %" PRId64, uid);
    const struct value *record = record_at(loader->records, place);
    /* Refused before going deeper, which also rules out cycles. */
    if (!may_be_ragged && record[TENSOR_ATTRIBUTES_RAGGED_OFFSET_TENSOR_UID].is_set)
        return fail(HIPDNN_STATUS_BAD_PARAM, "its ragged offsets are themselves ragged");
    if (!loader->tensors[place]) {
        if (!(loader->tensors[place] = object_create(&tensor_kind)))
            return OUT_OF_MEMORY;
        hipdnnStatus_t status = fill_tensor(loader, loader->tensors[place], record);
        if (status)
            return fail(status, "tensor '%s' (uid %" PRId64 "): %s",
                        value_text(&record[TENSOR_ATTRIBUTES_NAME]), uid, last_error());
    }
    *tensor = loader->tensors[place];
    return HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t link_tensors(struct loader *loader, struct value *value, enum shape shape,
                                   const struct value *field)
{
    size_t count = shape == SHAPE_TENSORS ? field->count : field->is_set;
    for (size_t index = 0; index < count; index++) {
        struct object *tensor;
        int64_t uid = shape == SHAPE_TENSORS ? int64_at(field, index) : field->integer;
        TRY(find_tensor(loader, uid, true, &tensor));
        TRY(value_append(value, tensor));
    }
    return count ? value_note_uids(value, shape) : HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t fill_operation(struct loader *loader, struct object *operation,
                                     const struct value *node)
{
    const struct kind *kind = operation->kind;
    const struct value *record = node[NODE_ATTRIBUTES].data;
    const struct value head[] = {
        [OPERATION_NAME] = node[NODE_NAME],
        [OPERATION_COMPUTE_TYPE] = node[NODE_COMPUTE_DATA_TYPE],
    };
    TRY(adopt_record(operation, head, 0, COUNT_OF(head)));
    TRY(adopt_record(operation, record, OPERATION_RECORD, kind->value_count - OPERATION_RECORD));
    if (!operation->values[OPERATION_COMPUTE_TYPE].is_set)
        operation->values[OPERATION_COMPUTE_TYPE] = loader->graph->values[GRAPH_COMPUTE_DATA_TYPE];
    for (size_t index = 0; index < kind->attribute_count; index++) {
        const struct attribute *row = &kind->attributes[index];
        if (row->type == HIPDNN_TYPE_BACKEND_DESCRIPTOR)
            TRY(link_tensors(loader, &operation->values[row->index], row->shape,
                             &record[row->index - OPERATION_RECORD]));
    }
    TRY(object_finalize(operation));
    return value_append(&loader->graph->values[GRAPH_NODES], operation);
}

static hipdnnStatus_t load_node(struct loader *loader, const struct value *node)
{
    const struct value *attributes = &node[NODE_ATTRIBUTES];
    if (!attributes->is_set)
        return fail(HIPDNN_STATUS_BAD_PARAM, "its attributes are missing or of unknown type %d",
                    attributes->tag);
    struct object *operation = object_create(&operation_kinds[attributes->tag - 1]);
    hipdnnStatus_t status = operation ? fill_operation(loader, operation, node) : OUT_OF_MEMORY;
    object_release(operation);
    return status;
}

static hipdnnStatus_t fill_graph(struct loader *loader, const struct value *root)
{
    struct api_version stamp = {1, 0, 0};
    if (root[GRAPH_MIN_REQUIRED_ENGINE_API_VERSION].is_set)
        memcpy(&stamp, root[GRAPH_MIN_REQUIRED_ENGINE_API_VERSION].data, sizeof stamp);
    if (is_older(NEWEST_API_VERSION, stamp))
        return fail(HIPDNN_STATUS_NOT_SUPPORTED,
                    "the graph needs engine API %u.%u.%u, and this release has %s", stamp.major,
                    stamp.minor, stamp.patch, HIPDNN_ENGINE_API_VERSION);
    TRY(adopt_record(loader->graph, root, 0, GRAPH_FIELD_COUNT));
    if (root[GRAPH_ID].is_set)
        TRY(value_copy(&loader->graph->values[GRAPH_ID], root[GRAPH_ID].data, root[GRAPH_ID].count,
                       1));
    for (size_t index = 0; index < loader->records->count; index++) {
        int64_t uid = record_at(loader->records, index)[TENSOR_ATTRIBUTES_UID].integer;
        if (uid_map_get(&loader->places, uid))
            return fail(HIPDNN_STATUS_BAD_PARAM, "two tensors have uid %" PRId64, uid);
        TRY(uid_map_put(&loader->places, uid, index + 1));
    }
    for (size_t index = 0; index < root[GRAPH_NODES].count; index++) {
        const struct value *node = record_at(&root[GRAPH_NODES], index);
        hipdnnStatus_t status = load_node(loader, node);
        if (status)
            return fail(status, "node %zu ('%s'): %s", index, value_text(&node[NODE_NAME]),
                        last_error());
    }
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t graph_load(const void *bytes, size_t size, struct object **graph)
{
    if (size > PYHIPDNN_MAX_GRAPH_BYTES)
        return fail(HIPDNN_STATUS_BAD_PARAM, "the graph has %zu bytes, and the limit is %d", size,
                    PYHIPDNN_MAX_GRAPH_BYTES);
    struct document document;
    TRY(wire_read(&graph_table, bytes, size, &document));
    struct loader loader = {.records = &document.root[GRAPH_TENSORS]};
    loader.graph = object_create(&graph_kind);
    loader.tensors = allocate(loader.records->count, sizeof *loader.tensors);
    hipdnnStatus_t status =
        loader.graph && loader.tensors ? fill_graph(&loader, document.root) : OUT_OF_MEMORY;
    for (size_t index = 0; loader.tensors && index < loader.records->count; index++)
        object_release(loader.tensors[index]);
    free(loader.tensors);
    uid_map_free(&loader.places);
    document_free(&document);
    if (status)
        object_release(loader.graph);
    else
        *graph = loader.graph;
    return status;
}
