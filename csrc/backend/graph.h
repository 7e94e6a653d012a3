/* Tensors, operations and graphs. Their values begin with the records that the wire wants. */
#pragma once

#include "backend/descriptor.h"
#include "backend/plugin.h"
#include "schema.h"

/* ---- Tensors: the values are a TensorAttributes record. */

static inline int64_t tensor_uid(const struct object *tensor)
{
    return tensor->values[TENSOR_ATTRIBUTES_UID].integer;
}

/* Generated: for each data type, the TensorValue member that holds a constant, or 0. */
extern const uint8_t constant_tags[];

enum { DEFAULT_ALIGNMENT = 16 };

bool tensor_is_by_value(const struct object *tensor);
int64_t tensor_alignment(const struct object *tensor);

/* ---- Operations: three values, then the record of the operation's own table. */

enum { OPERATION_NAME, OPERATION_COMPUTE_TYPE, OPERATION_TYPE, OPERATION_RECORD };

/* What finalize checks beyond the required attributes. The numbers are positions of rows. */
struct rule {
    enum {
        RULE_TOGETHER, /* `row` is set if and only if `other` is */
        RULE_PRESENT,
        RULE_ABSENT,
        RULE_RANGE,     /* from low to high; to the first dim of tensor `other` if high < low */
        RULE_DATA_TYPE, /* of a tensor, if it is set: `low` */
    } kind;
    size_t row;
    size_t other;
    int64_t low;
    int64_t high;
    /* If there is a case, the rule holds only while `when_row` has `when_value`. */
    const char *case_name;
    size_t when_row;
    int64_t when_value;
};

struct operation_type {
    uint8_t tag; /* in the NodeAttributes union */
    const struct rule *rules;
    size_t rule_count;
};

/* Generated, in the order of their tags. */
extern const struct kind operation_kinds[];
extern const size_t operation_kind_count;

hipdnnStatus_t operation_finalize(struct object *self);

/* ---- Graphs: a Graph record, whose nodes are the operations, and then the handle. */

enum { GRAPH_HANDLE = GRAPH_FIELD_COUNT, GRAPH_VALUE_COUNT };

struct api_version {
    uint32_t major;
    uint32_t minor;
    uint32_t patch;
};

/* The newest plugin API that the backend speaks. */
#define NEWEST_API_VERSION                                                                         \
    ((struct api_version){HIPDNN_ENGINE_API_VERSION_MAJOR, HIPDNN_ENGINE_API_VERSION_MINOR,        \
                          HIPDNN_ENGINE_API_VERSION_PATCH})

static inline bool is_older(struct api_version left, struct api_version right)
{
    if (left.major != right.major)
        return left.major < right.major;
    return left.minor != right.minor ? left.minor < right.minor : left.patch < right.patch;
}

struct graph {
    struct object base;
    /* What graph_build makes, and any change discards. */
    struct buffer bytes;
    struct value tensors; /* in order of first use */
    struct api_version floor;
    const char *floor_feature;
};

hipdnnStatus_t graph_build(struct graph *graph);

static inline byte_span graph_data(const struct graph *graph)
{
    return (byte_span){graph->bytes.data, graph->bytes.size};
}

static inline hipdnnHandle_t graph_handle(const struct graph *graph)
{
    return (hipdnnHandle_t)value_object(&graph->base.values[GRAPH_HANDLE]);
}

/* Makes an unfinalized graph from a bare Graph buffer. */
hipdnnStatus_t graph_load(const void *bytes, size_t size, struct object **graph);

/* Writes the graph to HIPDNN_LOG_GRAPH_DIR, if that is set. A failure is only logged. */
void graph_log(struct graph *graph);
