/* Descriptors are tables: one set, get and finalize path reads the rows of each kind. */
#pragma once

#include <stdatomic.h>

#include "backend/wire.h"

/* How counts work. A count query is a get with a null array or a request of 0. */
enum shape {
    SHAPE_ONE,      /* reports the fallback when unset */
    SHAPE_OPTIONAL, /* reports count 0 when unset */
    SHAPE_EXACT,    /* one element and no count query */
    SHAPE_VECTOR,   /* a get truncates */
    SHAPE_WHOLE,    /* a get must have room for all */
    SHAPE_TENSORS,  /* a get truncates, but reports the full length */
    SHAPE_BYTES,    /* a vector that may be set empty */
    SHAPE_STRING,   /* bytes, with a NUL added by a get */
};

enum {
    SET = 1,
    GET = 2,
    SET_GET = SET | GET,
    REQUIRED = 4,
    APPENDS = 8,
    /* One of several rows that share a name and a value. A get must use the type last set. */
    VARIANT = 16,
};

/* An enum's number in C for each number on the wire, or -1. Values hold the wire's. */
struct enumeration {
    const char *name;
    const int *c_numbers;
    const char *const *names;
    size_t count;
};

struct object;
struct attribute;

/* The arguments of a get. */
struct request {
    int64_t capacity;
    int64_t *count;
    void *elements;
};

/* A failure whose message starts with the attribute's name. */
#define refuse(status, row, format, ...)                                                           \
    fail(status, "%s: " format, attribute_name((row)->name), __VA_ARGS__)

/* These return from a function that has a `row`, naming the public argument that is null. */
#define REQUIRE_ARGUMENT(pointer, argument)                                                        \
    do {                                                                                           \
        if ((pointer) == NULL)                                                                     \
            return refuse(HIPDNN_STATUS_BAD_PARAM_NULL_POINTER, row, "%s is null", argument);      \
    } while (0)
#define REQUIRE_COUNT(request) REQUIRE_ARGUMENT((request).count, "elementCount")
#define REQUIRE_ELEMENTS(request) REQUIRE_ARGUMENT((request).elements, "arrayOfElements")

struct attribute {
    hipdnnBackendAttributeName_t name;
    hipdnnBackendAttributeType_t type;
    enum shape shape;
    int flags;
    size_t index; /* into the object's values */
    int64_t fallback;
    uint32_t limit;                          /* the most elements; 0 for the general limit */
    hipdnnBackendDescriptorType_t refers_to; /* 0 for any operation */
    const struct enumeration *enumeration;
    /* These replace attribute_store and attribute_load. A set has passed the checks on its count
     * and array. */
    hipdnnStatus_t (*set)(struct object *self, const struct attribute *row, size_t count,
                          const void *elements);
    hipdnnStatus_t (*get)(struct object *self, const struct attribute *row, struct request request);
};

#define ROW(name_, type_, shape_, flags_, index_)                                                  \
    .name = HIPDNN_ATTR_##name_, .type = HIPDNN_TYPE_##type_, .shape = SHAPE_##shape_,             \
    .flags = (flags_), .index = (index_)
#define ROWS(array) .attributes = (array), .attribute_count = COUNT_OF(array)

struct kind {
    hipdnnBackendDescriptorType_t type;
    const char *name;
    const struct attribute *attributes;
    size_t attribute_count;
    size_t value_count;
    size_t size; /* of a struct that begins with an object; 0 for a bare object */
    bool finalizes_once;
    bool checks_count_first;
    /* Runs once the required attributes are known to be set. After a failure it may run again. */
    hipdnnStatus_t (*finalize)(struct object *self);
    /* Runs after each successful set. */
    void (*changed)(struct object *self, const struct attribute *row);
    /* Runs before the values are freed. */
    void (*release)(struct object *self);
    const struct operation_type *operation; /* NULL unless it is an operation */
};

/* What descriptors refer to. It never changes once finalized, so threads may share it. */
struct object {
    const struct kind *kind;
    atomic_size_t references;
    bool is_finalized;
    /* Each owns its data, and a reference to each of its objects. */
    struct value *values;
};

struct HipdnnBackendDescriptor {
    struct object *object;
};

extern const struct kind config_kind, engine_kind, graph_kind, heuristic_kind, knob_choice_kind,
    knob_info_kind, pack_kind, plan_kind, profiling_kind, tensor_kind;

/* NULL when out of memory. */
struct object *object_create(const struct kind *kind);
struct object *object_retain(struct object *self);
/* NULL is allowed. */
void object_release(struct object *self);
hipdnnStatus_t object_finalize(struct object *self);

/* Makes a descriptor that holds its own reference. */
hipdnnStatus_t descriptor_wrap(struct object *object, hipdnnBackendDescriptor_t *descriptor);
/* The same, but the descriptor takes over the caller's reference, even if this fails. */
hipdnnStatus_t descriptor_adopt(struct object *object, hipdnnBackendDescriptor_t *descriptor);
/* BAD_PARAM for another kind; `unfinalized` is the status to give for that state, 0 to allow it. */
hipdnnStatus_t descriptor_expect(hipdnnBackendDescriptor_t descriptor, const struct kind *kind,
                                 hipdnnStatus_t unfinalized);

hipdnnStatus_t attribute_store(struct object *self, const struct attribute *row, size_t count,
                               const void *elements);
hipdnnStatus_t attribute_load(const struct attribute *row, const struct value *value,
                              struct request request);
/* Sets an attribute that refers to no descriptor from a field of a decoded record. */
hipdnnStatus_t attribute_adopt(struct object *self, const struct attribute *row,
                               const struct value *field);

void value_clear(struct value *value);
/* Replaces a value with a copy of an array, followed by a NUL. */
hipdnnStatus_t value_copy(struct value *value, const void *elements, size_t count, size_t size);
hipdnnStatus_t value_append(struct value *value, struct object *object);
/* Fills in the uids of the tensors that a value refers to, as the wire wants them. */
hipdnnStatus_t value_note_uids(struct value *value, enum shape shape);

static inline const char *value_text(const struct value *value)
{
    return value->data ? value->data : "";
}

static inline struct object *value_object(const struct value *value)
{
    return value->objects ? value->objects[0] : NULL;
}

/* Enumerators' names, generated from the headers. */
const char *attribute_name(hipdnnBackendAttributeName_t name);
const char *attribute_type_name(hipdnnBackendAttributeType_t type);
