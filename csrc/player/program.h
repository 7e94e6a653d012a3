/* A loaded launch list. Every index in it has been checked by the loader. */
#pragma once

#include <stdatomic.h>

#include "player/modules.h"
#include "player/player.h"

#define PROGRAM_MAX_ARGUMENTS 1024
#define PROGRAM_MAX_TENSOR_MAPS 16
/* A frame of more words than this is kept with the program and not on the stack. */
#define PROGRAM_STACK_WORDS 2048

/* The numbers of these two enums are part of the format. */
typedef enum {
    VALUE_CONSTANT = 0,
    VALUE_DIM = 1,
    VALUE_STRIDE = 2,
    VALUE_ADD = 3,
    VALUE_MUL = 4,
    VALUE_FLOORDIV = 5,
    VALUE_MIN = 6,
    VALUE_MAX = 7,
    VALUE_EQ = 8,
    VALUE_LE = 9,
    VALUE_DIVISION_SHIFT = 10,
    VALUE_DIVISION_MULTIPLIER = 11,
    VALUE_OPERATOR_COUNT
} value_operator;

typedef enum {
    ARGUMENT_POINTER = 0,
    ARGUMENT_WORKSPACE = 1,
    ARGUMENT_CONSTANT = 2,
    ARGUMENT_INTEGER = 3,
    ARGUMENT_HOST_SCALAR = 4,
    ARGUMENT_TENSOR_MAP = 5,
    ARGUMENT_KIND_COUNT
} argument_kind;

/* A tensor that the variant pack must supply. */
typedef struct {
    int64_t uid;
    const char *name;
    size_t alignment;
    size_t rank;
    size_t shape; /* where its dims, and then its strides, are in the shapes */
} program_tensor;

typedef struct {
    value_operator operation;
    int64_t left; /* a constant, a place in the shapes, or an earlier value */
    int64_t right;
    int64_t least; /* the range that its uses allow */
    int64_t greatest;
} program_value;

typedef struct {
    size_t condition;
    const char *message;
} program_guard;

typedef struct {
    argument_kind kind;
    uint32_t size;  /* of a host scalar */
    size_t operand; /* a tensor, a workspace offset, an offset into the encoding, or a value */
} program_argument;

/* A tensor map as the encoding holds it. */
typedef struct {
    uint64_t base_kind; /* ARGUMENT_POINTER or ARGUMENT_WORKSPACE */
    uint64_t base;
    uint64_t offset_bytes;
    uint64_t element_bytes;
    uint64_t swizzle;
    uint64_t rank;
    struct {
        uint64_t size;         /* a value */
        uint64_t stride_bytes; /* a value */
        uint64_t box;
    } dims[];
} program_tensor_map;

typedef struct {
    kernel kernel;
    size_t image;
} program_kernel;

typedef struct {
    const kernel *kernel;
    size_t grid[3]; /* values */
    bool starts_early;
    size_t argument_count;
    program_argument *arguments;
} program_launch;

typedef struct {
    byte_span bytes;
    module *module;
} program_image;

struct program {
    const device *device;
    unsigned char *encoded;
    size_t encoded_size;
    byte_span recipe;
    const char *report;
    size_t workspace_bytes;
    size_t workspace_alignment;

    size_t tensor_count;
    program_tensor *tensors;
    /* Open addressing from uid to tensor index + 1. */
    uint32_t *buckets;
    unsigned bucket_bits;
    size_t shape_count;
    int64_t *shapes;
    bool *is_variable; /* for each place in the shapes: whether a value reads it */

    size_t value_count;
    program_value *values;
    int64_t *declared_values;
    size_t guard_count;
    program_guard *guards;
    size_t image_count;
    program_image *images;
    size_t kernel_count;
    program_kernel *kernels;
    size_t launch_count;
    program_launch *launches;

    _Atomic(int64_t *) spare_frame;
};

/* The words that an execute needs: addresses, shapes, values. */
static inline size_t program_frame_words(const program *self)
{
    return self->tensor_count + self->shape_count + self->value_count;
}

/* The bucket that holds `uid`, or the empty one where it would go. */
static inline uint32_t *program_bucket(const program *self, int64_t uid)
{
    size_t mask = ((size_t)1 << self->bucket_bits) - 1;
    size_t place = (size_t)((uint64_t)uid * 0x9E3779B97F4A7C15u >> (64 - self->bucket_bits));
    while (self->buckets[place] && self->tensors[self->buckets[place] - 1].uid != uid)
        place = (place + 1) & mask;
    return &self->buckets[place];
}

/* Computes every value for `shapes`. False if a guard refuses them or a value is out of range. */
bool program_evaluate(const program *self, const int64_t *shapes, int64_t *values, char *error);
