/* Where an array's elements lie, read without running Python code where its type allows. */
#pragma once

#include <Python.h>
#include <stdbool.h>
#include <stdint.h>

#define MAX_VIEW_RANK 64

/* DLPack's device types. */
enum { MEMORY_CPU = 1, MEMORY_CUDA = 2, MEMORY_ROCM = 10 };
/* Reachable from the host and from a GPU, or of unknown place. */
enum { MEMORY_ANY = 0, MEMORY_CUDA_HOST = 3, MEMORY_ROCM_HOST = 11, MEMORY_CUDA_MANAGED = 13 };

/* An element type is DLPack's lanes << 16 | code << 8 | bits, or one of these. */
enum { ELEMENT_FOREIGN = -1, ELEMENT_BYTES = 0 };

typedef int (*current_stream_function)(int32_t memory, int32_t ordinal, void **stream);

typedef struct {
    char *data;
    int memory;
    int ordinal; /* -1 if unknown */
    int64_t element;
    int64_t element_bits;
    bool is_read_only;
    bool is_negated; /* PyTorch negates lazily, and DLPack cannot say so */
    int rank;
    int64_t dims[MAX_VIEW_RANK];
    int64_t bit_strides[MAX_VIEW_RANK];
    current_stream_function current_stream; /* of the array's framework, or NULL */
} array_view;

/* Call once, before the others. */
int array_view_setup(void);

/* Reads a NumPy array, or an object whose type has DLPack's exchange interface. A NumPy array
 * gets `element` if its dtype equals `dtype`. Returns 1, 0 for any other object, or -1. */
int array_view_read(PyObject *array, PyObject *dtype, int64_t element, array_view *view);

/* Reads the tensor in a DLPack capsule, which stays unconsumed. Returns 0 or -1. */
int array_view_read_capsule(PyObject *capsule, array_view *view);

/* To and from the fields of `hipdnn_frontend.arrays.View`. */
PyObject *array_view_to_tuple(const array_view *view);
int array_view_from_tuple(PyObject *fields, array_view *view);

/* Copies a tuple of at most `limit` integers. Returns their count, or -1. */
int read_integers(PyObject *tuple, int64_t *values, int limit);
