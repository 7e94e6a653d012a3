/* What a plan expects of one array, and whether an array meets it. */
#pragma once

#include "array_view.h"

#define MAX_SLOT_RANK 8

/* The fields of `hipdnn_frontend.launcher.Slot`. */
typedef struct {
    int64_t uid;
    int memory;
    int ordinal;
    int64_t element;
    PyObject *dtype; /* borrowed from the tuple that the slot was read from */
    int rank;
    int64_t dims[MAX_SLOT_RANK];
    int64_t strides[MAX_SLOT_RANK];
    /* The bits that a kernel may touch, from the array's address; the end is exclusive. */
    int64_t first_bit, end_bit;
    int is_output;
    int has_layout; /* false where dims and strides do not describe the array: ragged or packed */
    int is_overridden;
} slot;

int slot_from_tuple(PyObject *fields, slot *self);

/* NULL if the array will do, else one word for what is wrong. Place, size and writability always
 * count; type, dims and strides only if `is_strict`. */
const char *slot_fault(const slot *self, const array_view *view, bool is_strict);
