#include "slot.h"

int slot_from_tuple(PyObject *fields, slot *self)
{
    long long uid, element, first_bit, end_bit;
    PyObject *dims, *strides;
    if (!PyArg_ParseTuple(fields, "LiiLOOOLLppp", &uid, &self->memory, &self->ordinal, &element,
                          &self->dtype, &dims, &strides, &first_bit, &end_bit, &self->is_output,
                          &self->has_layout, &self->is_overridden))
        return -1;
    self->uid = uid;
    self->element = element;
    self->first_bit = first_bit;
    self->end_bit = end_bit;
    self->rank = read_integers(dims, self->dims, MAX_SLOT_RANK);
    return self->rank < 0 || read_integers(strides, self->strides, self->rank) < 0 ? -1 : 0;
}

static bool is_reachable(const slot *self, const array_view *view)
{
    switch (view->memory) {
    case MEMORY_ANY:
    case MEMORY_CUDA_HOST:
    case MEMORY_ROCM_HOST:
    case MEMORY_CUDA_MANAGED:
        return true;
    case MEMORY_CPU:
        return self->memory == MEMORY_CPU;
    /* Libraries built for ROCm often call their memory CUDA's, so the two are not told apart. */
    case MEMORY_CUDA:
    case MEMORY_ROCM:
        return self->memory != MEMORY_CPU && (view->ordinal < 0 || view->ordinal == self->ordinal);
    default:
        return false;
    }
}

/* Dims of size 1 say nothing about where elements lie, so they are passed over on both sides. */
static const char *layout_fault(const slot *self, const array_view *view)
{
    const char *fault = NULL;
    for (int ours = 0, theirs = 0;; ours++, theirs++) {
        while (ours < self->rank && self->dims[ours] == 1)
            ours++;
        while (theirs < view->rank && view->dims[theirs] == 1)
            theirs++;
        if (ours == self->rank || theirs == view->rank)
            return ours == self->rank && theirs == view->rank ? fault : "dims";
        if (self->dims[ours] != view->dims[theirs])
            return "dims";
        if (self->strides[ours] * view->element_bits != view->bit_strides[theirs])
            fault = "strides";
    }
}

static bool covers(const slot *self, const array_view *view)
{
    int64_t first = 0, end = view->element_bits;
    for (int axis = 0; axis < view->rank; axis++) {
        if (view->dims[axis] < 1)
            return self->first_bit == self->end_bit;
        int64_t reach = (view->dims[axis] - 1) * view->bit_strides[axis];
        if (reach < 0)
            first += reach;
        else
            end += reach;
    }
    return first <= self->first_bit && end >= self->end_bit;
}

const char *slot_fault(const slot *self, const array_view *view, bool is_strict)
{
    if (!is_reachable(self, view))
        return "device";
    if (is_strict && view->element != ELEMENT_BYTES) {
        if (view->element != self->element)
            return "type";
        const char *fault = self->has_layout ? layout_fault(self, view) : NULL;
        if (fault)
            return fault;
    }
    if (!covers(self, view))
        return "size";
    if (self->is_output && view->is_read_only)
        return "read-only";
    return view->is_negated ? "negated" : NULL;
}
