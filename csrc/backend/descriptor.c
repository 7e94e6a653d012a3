/* The life of objects and their values. */
#include "backend/descriptor.h"

#include <stdlib.h>
#include <string.h>

#include "backend/graph.h"

static const struct kind *const core_kinds[] = {
    &config_kind,    &engine_kind, &graph_kind, &heuristic_kind, &knob_choice_kind,
    &knob_info_kind, &pack_kind,   &plan_kind,  &profiling_kind, &tensor_kind,
};

struct object *object_create(const struct kind *kind)
{
    size_t size = kind->size ? kind->size : sizeof(struct object);
    struct object *self = allocate(1, size + kind->value_count * sizeof(struct value));
    if (self) {
        self->kind = kind;
        atomic_init(&self->references, 1);
        self->values = (struct value *)((char *)self + size);
    }
    return self;
}

struct object *object_retain(struct object *self)
{
    atomic_fetch_add_explicit(&self->references, 1, memory_order_relaxed);
    return self;
}

void object_release(struct object *self)
{
    if (!self || atomic_fetch_sub_explicit(&self->references, 1, memory_order_acq_rel) != 1)
        return;
    if (self->kind->release)
        self->kind->release(self);
    for (size_t index = 0; index < self->kind->value_count; index++)
        value_clear(&self->values[index]);
    free(self);
}

hipdnnStatus_t object_finalize(struct object *self)
{
    const struct kind *kind = self->kind;
    if (self->is_finalized && kind->finalizes_once)
        return fail(HIPDNN_STATUS_BAD_PARAM, "the %s is already finalized", kind->name);
    if (self->is_finalized)
        return HIPDNN_STATUS_SUCCESS;
    for (size_t index = 0; index < kind->attribute_count; index++) {
        const struct attribute *row = &kind->attributes[index];
        const struct value *value = &self->values[row->index];
        bool is_empty = !value->is_set ||
                        (row->shape >= SHAPE_VECTOR && !value->count && !(row->flags & VARIANT));
        if (row->flags & REQUIRED && is_empty)
            return fail(HIPDNN_STATUS_BAD_PARAM, "cannot finalize the %s: %s is not set",
                        kind->name, attribute_name(row->name));
    }
    if (kind->finalize)
        TRY(kind->finalize(self));
    self->is_finalized = true;
    return HIPDNN_STATUS_SUCCESS;
}

void value_clear(struct value *value)
{
    for (size_t index = 0; value->objects && index < value->count; index++)
        object_release(value->objects[index]);
    free(value->objects);
    free((void *)value->data);
    *value = (struct value){0};
}

hipdnnStatus_t value_copy(struct value *value, const void *elements, size_t count, size_t size)
{
    void *copy = copy_bytes(elements, count * size);
    if (!copy)
        return OUT_OF_MEMORY;
    value_clear(value);
    *value = array_value(copy, count);
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t value_append(struct value *value, struct object *object)
{
    if (!list_grow(&value->objects, value->count, sizeof object))
        return OUT_OF_MEMORY;
    value->objects[value->count++] = object_retain(object);
    value->is_set = true;
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t descriptor_wrap(struct object *object, hipdnnBackendDescriptor_t *descriptor)
{
    hipdnnBackendDescriptor_t made = allocate(1, sizeof *made);
    if (!made)
        return OUT_OF_MEMORY;
    made->object = object_retain(object);
    *descriptor = made;
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t descriptor_adopt(struct object *object, hipdnnBackendDescriptor_t *descriptor)
{
    hipdnnStatus_t status = descriptor_wrap(object, descriptor);
    object_release(object);
    return status;
}

hipdnnStatus_t descriptor_expect(hipdnnBackendDescriptor_t descriptor, const struct kind *kind,
                                 hipdnnStatus_t unfinalized)
{
    if (!descriptor)
        return fail(HIPDNN_STATUS_BAD_PARAM_NULL_POINTER, "the %s descriptor is null", kind->name);
    if (descriptor->object->kind != kind)
        return fail(HIPDNN_STATUS_BAD_PARAM, "expected a descriptor of kind '%s', got '%s'",
                    kind->name, descriptor->object->kind->name);
    if (unfinalized && !descriptor->object->is_finalized)
        return fail(unfinalized, "the %s is not finalized", kind->name);
    return HIPDNN_STATUS_SUCCESS;
}

static const struct kind *find_kind(hipdnnBackendDescriptorType_t type)
{
    for (size_t index = 0; index < COUNT_OF(core_kinds); index++)
        if (core_kinds[index]->type == type)
            return core_kinds[index];
    for (size_t index = 0; index < operation_kind_count; index++)
        if (operation_kinds[index].type == type)
            return &operation_kinds[index];
    return NULL;
}

hipdnnStatus_t hipdnnBackendCreateDescriptor(hipdnnBackendDescriptorType_t descriptorType,
                                             hipdnnBackendDescriptor_t *descriptor)
{
    REQUIRE(descriptor);
    const struct kind *kind = find_kind(descriptorType);
    if (!kind)
        return fail(HIPDNN_STATUS_NOT_SUPPORTED, "descriptors of type %d are not supported",
                    descriptorType);
    struct object *object = object_create(kind);
    return object ? descriptor_adopt(object, descriptor) : OUT_OF_MEMORY;
}

hipdnnStatus_t hipdnnBackendDestroyDescriptor(hipdnnBackendDescriptor_t descriptor)
{
    REQUIRE(descriptor);
    object_release(descriptor->object);
    free(descriptor);
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t hipdnnBackendFinalize(hipdnnBackendDescriptor_t descriptor)
{
    REQUIRE(descriptor);
    return object_finalize(descriptor->object);
}
