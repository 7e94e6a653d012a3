/* Setting and getting attributes, by their rows. */
#include <inttypes.h>
#include <string.h>

#include "backend/graph.h"
#include "backend/handle.h"

#define NULL_POINTER HIPDNN_STATUS_BAD_PARAM_NULL_POINTER

static size_t scalar_size(hipdnnBackendAttributeType_t type)
{
    switch (type) {
    case HIPDNN_TYPE_BOOLEAN:
    case HIPDNN_TYPE_CHAR:
        return 1;
    case HIPDNN_TYPE_INT64:
    case HIPDNN_TYPE_DOUBLE:
        return 8;
    case HIPDNN_TYPE_HANDLE:
    case HIPDNN_TYPE_VOID_PTR:
    case HIPDNN_TYPE_BACKEND_DESCRIPTOR:
        return sizeof(void *);
    default:
        return 4;
    }
}

static size_t element_size(hipdnnBackendAttributeType_t type)
{
    bool is_buffer = type == HIPDNN_TYPE_FLATBUFFER_DATA_STRUCT_EXT;
    return is_buffer ? sizeof(hipdnnBackendFlatbufferData_t) : scalar_size(type);
}

static bool is_single(const struct attribute *row)
{
    return row->shape <= SHAPE_EXACT;
}

static hipdnnStatus_t find_row(const struct kind *kind, hipdnnBackendAttributeName_t name,
                               hipdnnBackendAttributeType_t type, int access,
                               const struct attribute **found)
{
    const struct attribute *named = NULL;
    for (size_t index = 0; index < kind->attribute_count; index++) {
        const struct attribute *row = &kind->attributes[index];
        if (row->name != name || !(row->flags & access))
            continue;
        if (row->type == type) {
            *found = row;
            return HIPDNN_STATUS_SUCCESS;
        }
        named = named ? named : row;
    }
    if (named)
        return refuse(HIPDNN_STATUS_BAD_PARAM, named, "the type must be %s, not %s",
                      attribute_type_name(named->type), attribute_type_name(type));
    return fail(HIPDNN_STATUS_NOT_SUPPORTED, "cannot %s %s (%d) on a descriptor of kind '%s'",
                access == SET ? "set" : "get", attribute_name(name), name, kind->name);
}

/* ---- Set */

static hipdnnStatus_t element_object(const struct attribute *row, const void *elements,
                                     size_t index, struct object **object)
{
    void *pointer;
    memcpy(&pointer, (const char *)elements + index * sizeof pointer, sizeof pointer);
    bool wants_tensor = row->refers_to == HIPDNN_BACKEND_TENSOR_DESCRIPTOR;
    if (!pointer)
        return refuse(wants_tensor ? HIPDNN_STATUS_BAD_PARAM : NULL_POINTER, row,
                      "element %zu is null", index);
    if (row->type == HIPDNN_TYPE_HANDLE) {
        *object = &((hipdnnHandle_t)pointer)->base;
        return HIPDNN_STATUS_SUCCESS;
    }
    *object = ((hipdnnBackendDescriptor_t)pointer)->object;
    const struct kind *kind = (*object)->kind;
    if (row->refers_to && kind->type != row->refers_to)
        return refuse(HIPDNN_STATUS_BAD_PARAM, row, "element %zu is of the wrong kind, '%s'", index,
                      kind->name);
    if (!(*object)->is_finalized)
        return refuse(HIPDNN_STATUS_BAD_PARAM_NOT_FINALIZED, row,
                      "element %zu, of kind '%s', is not finalized", index, kind->name);
    if (!row->refers_to && !kind->operation)
        return refuse(HIPDNN_STATUS_NOT_SUPPORTED, row,
                      "element %zu is of kind '%s', not an operation", index, kind->name);
    return HIPDNN_STATUS_SUCCESS;
}

/* A failure leaves the value as it was. */
static hipdnnStatus_t store_objects(struct value *stored, const struct attribute *row, size_t count,
                                    const void *elements)
{
    struct value fresh = {0};
    struct value *value = row->flags & APPENDS ? stored : &fresh;
    uint32_t before = value->count;
    hipdnnStatus_t status = HIPDNN_STATUS_SUCCESS;
    for (size_t index = 0; index < count && !status; index++) {
        struct object *object;
        status = element_object(row, elements, index, &object);
        if (!status)
            status = value_append(value, object);
    }
    if (!status && row->refers_to == HIPDNN_BACKEND_TENSOR_DESCRIPTOR)
        status = value_note_uids(value, row->shape);
    if (status) {
        while (value->count > before)
            object_release(value->objects[--value->count]);
        value_clear(&fresh);
    } else if (value == &fresh) {
        value_clear(stored);
        *stored = fresh;
    }
    return status;
}

static hipdnnStatus_t store_scalar(struct value *value, const struct attribute *row,
                                   const void *element)
{
    int64_t number = 0;
    memcpy(&number, element, scalar_size(row->type));
    if (row->type == HIPDNN_TYPE_BOOLEAN)
        number = number != 0;
    if (row->type == HIPDNN_TYPE_INT32 || row->enumeration)
        number = (int32_t)number;
    if (row->enumeration) {
        size_t wire = 0;
        while (wire < row->enumeration->count && row->enumeration->c_numbers[wire] != number)
            wire++;
        if (number < 0 || wire == row->enumeration->count)
            return refuse(HIPDNN_STATUS_BAD_PARAM, row, "%" PRId64 " is not a %s", number,
                          row->enumeration->name);
        number = (int64_t)wire;
    }
    value_clear(value);
    *value = integer_value(number);
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t attribute_store(struct object *self, const struct attribute *row, size_t count,
                               const void *elements)
{
    struct value *value = &self->values[row->index];
    if (row->type == HIPDNN_TYPE_BACKEND_DESCRIPTOR || row->type == HIPDNN_TYPE_HANDLE)
        return store_objects(value, row, count, elements);
    if (is_single(row))
        TRY(store_scalar(value, row, elements));
    else
        TRY(value_copy(value, elements, count, element_size(row->type)));
    if (row->flags & VARIANT)
        value->tag = (uint8_t)row->type;
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t attribute_adopt(struct object *self, const struct attribute *row,
                               const struct value *field)
{
    struct value *value = &self->values[row->index];
    if (!field->is_set)
        return HIPDNN_STATUS_SUCCESS;
    if (!is_single(row))
        return value_copy(value, field->data, field->count, element_size(row->type));
    const struct enumeration *enumeration = row->enumeration;
    if (enumeration && (uint64_t)field->integer >= enumeration->count)
        return refuse(HIPDNN_STATUS_BAD_PARAM, row, "%" PRId64 " is not a %s", field->integer,
                      enumeration->name);
    if (enumeration && enumeration->c_numbers[field->integer] < 0)
        return HIPDNN_STATUS_SUCCESS;
    *value = integer_value(row->type == HIPDNN_TYPE_BOOLEAN ? field->integer != 0 : field->integer);
    return HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t check_set_count(const struct object *self, const struct attribute *row,
                                      int64_t count)
{
    int64_t least = row->shape >= SHAPE_BYTES ? 0 : 1;
    int64_t most = row->limit ? row->limit : PYHIPDNN_MAX_GRAPH_BYTES / element_size(row->type);
    int64_t present = row->flags & APPENDS ? self->values[row->index].count : 0;
    if (is_single(row) && count != 1)
        return refuse(HIPDNN_STATUS_BAD_PARAM, row, "the count must be 1, not %" PRId64, count);
    if (count < least)
        return refuse(HIPDNN_STATUS_BAD_PARAM, row,
                      "the count must be at least %" PRId64 ", not %" PRId64, least, count);
    if (count > most - present)
        return refuse(HIPDNN_STATUS_BAD_PARAM, row,
                      "%" PRId64 " more elements would pass the limit of %" PRId64, count, most);
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t hipdnnBackendSetAttribute(hipdnnBackendDescriptor_t descriptor,
                                         hipdnnBackendAttributeName_t attributeName,
                                         hipdnnBackendAttributeType_t attributeType,
                                         int64_t elementCount, const void *arrayOfElements)
{
    REQUIRE(descriptor);
    struct object *self = descriptor->object;
    const struct kind *kind = self->kind;
    if (self->is_finalized)
        return fail(HIPDNN_STATUS_NOT_INITIALIZED, "cannot set %s: the %s is already finalized",
                    attribute_name(attributeName), kind->name);
    if (kind == &pack_kind)
        REQUIRE(arrayOfElements);
    const struct attribute *row;
    TRY(find_row(kind, attributeName, attributeType, SET, &row));
    bool count_first = kind->checks_count_first || row->type == HIPDNN_TYPE_HANDLE;
    if (count_first || arrayOfElements)
        TRY(check_set_count(self, row, elementCount));
    if (!count_first || elementCount)
        REQUIRE_ARGUMENT(arrayOfElements, "arrayOfElements");
    TRY((row->set ? row->set : attribute_store)(self, row, (size_t)elementCount, arrayOfElements));
    if (kind->changed)
        kind->changed(self, row);
    return HIPDNN_STATUS_SUCCESS;
}

/* ---- Get */

static hipdnnStatus_t load_objects(const struct value *value, size_t count,
                                   hipdnnBackendDescriptor_t *descriptors)
{
    for (size_t index = 0; index < count; index++) {
        if (descriptor_wrap(value->objects[index], &descriptors[index])) {
            while (index--) {
                hipdnnBackendDestroyDescriptor(descriptors[index]);
                descriptors[index] = NULL;
            }
            return OUT_OF_MEMORY;
        }
    }
    return HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t load_elements(const struct attribute *row, const struct value *value,
                                    size_t count, void *elements)
{
    if (row->type == HIPDNN_TYPE_BACKEND_DESCRIPTOR)
        return load_objects(value, count, elements);
    if (is_single(row)) {
        int64_t number = value->is_set ? value->integer : row->fallback;
        if (row->enumeration)
            number = row->enumeration->c_numbers[number];
        memcpy(elements, &number, scalar_size(row->type));
    } else if (row->shape == SHAPE_STRING) {
        memcpy(elements, value_text(value), count - 1);
        ((char *)elements)[count - 1] = '\0';
    } else {
        memcpy(elements, value->data, count * element_size(row->type));
    }
    return HIPDNN_STATUS_SUCCESS;
}

static int64_t length_of(const struct attribute *row, const struct value *value)
{
    if (row->type == HIPDNN_TYPE_BACKEND_DESCRIPTOR)
        return value->count;
    if (is_single(row))
        return row->shape != SHAPE_OPTIONAL || value->is_set;
    return (int64_t)value->count + (row->shape == SHAPE_STRING);
}

hipdnnStatus_t attribute_load(const struct attribute *row, const struct value *value,
                              struct request request)
{
    int64_t length = length_of(row, value);
    if (row->flags & VARIANT && value->is_set && value->tag != row->type)
        return refuse(HIPDNN_STATUS_BAD_PARAM, row, "the value has type %s, not %s",
                      attribute_type_name(value->tag), attribute_type_name(row->type));
    if (row->shape == SHAPE_EXACT && request.capacity != 1)
        return refuse(HIPDNN_STATUS_BAD_PARAM, row, "the request must be 1, not %" PRId64,
                      request.capacity);
    if (row->shape == SHAPE_EXACT && (!request.elements || !length))
        return refuse(NULL_POINTER, row, "%s is null", length ? "arrayOfElements" : "the value");

    bool is_query = !request.elements || request.capacity == 0;
    /* A caller that cannot see the count would go on to use an untouched descriptor or type. */
    bool must_see_count = row->shape == SHAPE_OPTIONAL && !length &&
                          (row->refers_to || row->type == HIPDNN_TYPE_DATA_TYPE);
    if (!is_query && request.capacity < (row->shape == SHAPE_WHOLE ? length : 0))
        return refuse(HIPDNN_STATUS_BAD_PARAM, row,
                      "the request is %" PRId64 ", and there are %" PRId64 " elements",
                      request.capacity, length);
    if (is_query || must_see_count)
        REQUIRE_COUNT(request);

    int64_t copied = is_query || length < request.capacity ? length : request.capacity;
    if (!is_query && copied)
        TRY(load_elements(row, value, (size_t)copied, request.elements));
    if (request.count)
        *request.count = row->shape == SHAPE_TENSORS ? length : copied;
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t hipdnnBackendGetAttribute(hipdnnBackendDescriptor_t descriptor,
                                         hipdnnBackendAttributeName_t attributeName,
                                         hipdnnBackendAttributeType_t attributeType,
                                         int64_t requestedElementCount, int64_t *elementCount,
                                         void *arrayOfElements)
{
    REQUIRE(descriptor);
    struct object *self = descriptor->object;
    if (!self->is_finalized && self->kind != &graph_kind)
        return fail(self->kind == &heuristic_kind ? HIPDNN_STATUS_BAD_PARAM_NOT_FINALIZED
                                                  : HIPDNN_STATUS_NOT_INITIALIZED,
                    "cannot get %s: the %s is not finalized", attribute_name(attributeName),
                    self->kind->name);
    const struct attribute *row;
    TRY(find_row(self->kind, attributeName, attributeType, GET, &row));
    struct request request = {requestedElementCount, elementCount, arrayOfElements};
    return row->get ? row->get(self, row, request)
                    : attribute_load(row, &self->values[row->index], request);
}
