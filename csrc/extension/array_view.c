#include "array_view.h"

#include <string.h>

/* These four have the layouts of DLPack 1.x, whose header distributions ship too old or not at
 * all. */
typedef struct {
    void *data;
    int32_t device_type, device_id;
    int32_t ndim;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} dlpack_tensor;

typedef struct {
    uint32_t major, minor;
} dlpack_version;

typedef struct {
    dlpack_version version;
    void *manager, *deleter;
    uint64_t flags;
    dlpack_tensor tensor;
} dlpack_versioned_tensor;

typedef struct {
    dlpack_version version;
    void *previous, *allocate, *export_managed, *import_managed;
    int (*describe)(void *array, dlpack_tensor *tensor);
    current_stream_function current_stream;
} dlpack_exchange;

enum { DLPACK_READ_ONLY = 1, DLPACK_PADDED = 4 };

/* What is known of the array types seen last. The GIL guards it. */
typedef struct {
    PyObject *type;
    const dlpack_exchange *exchange; /* NULL if the type has none */
    PyObject *is_negated;            /* its `is_neg` method, or NULL */
} array_type;

#define KNOWN_TYPES 8
static array_type known_types[KNOWN_TYPES];
static unsigned next_known_type;
static PyObject *numpy_array_type, *dtype_name;

int array_view_setup(void)
{
    PyObject *numpy = PyImport_ImportModule("numpy");
    if (!numpy)
        return -1;
    numpy_array_type = PyObject_GetAttrString(numpy, "ndarray");
    Py_DECREF(numpy);
    dtype_name = PyUnicode_InternFromString("dtype");
    return numpy_array_type && dtype_name ? 0 : -1;
}

static PyObject *optional_attribute(PyObject *owner, const char *name)
{
    PyObject *value = PyObject_GetAttrString(owner, name);
    if (!value)
        PyErr_Clear();
    return value;
}

static const array_type *look_up_type(PyObject *type)
{
    for (int i = 0; i < KNOWN_TYPES; i++)
        if (known_types[i].type == type)
            return &known_types[i];

    array_type found = {Py_NewRef(type), NULL, NULL};
    PyObject *capsule = optional_attribute(type, "__dlpack_c_exchange_api__");
    if (capsule && PyCapsule_IsValid(capsule, "dlpack_exchange_api")) {
        const dlpack_exchange *exchange = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
        if (exchange->version.major == 1 && exchange->describe) {
            found.exchange = exchange;
            found.is_negated = optional_attribute(type, "is_neg");
        }
    }
    Py_XDECREF(capsule);

    array_type *entry = &known_types[next_known_type++ % KNOWN_TYPES];
    Py_XDECREF(entry->type);
    Py_XDECREF(entry->is_negated);
    *entry = found;
    return entry;
}

static int check_rank(Py_ssize_t rank, int limit)
{
    if (rank >= 0 && rank <= limit)
        return 0;
    PyErr_Format(PyExc_ValueError, "an array has rank %zd; the limit is %d", rank, limit);
    return -1;
}

static int read_dlpack(const dlpack_tensor *tensor, uint64_t flags, array_view *view)
{
    if (check_rank(tensor->ndim, MAX_VIEW_RANK))
        return -1;
    int64_t bits = flags & DLPACK_PADDED ? 8 : tensor->bits;
    view->data = (char *)((uintptr_t)tensor->data + tensor->byte_offset);
    view->memory = tensor->device_type;
    view->ordinal = tensor->device_id;
    view->element = (int64_t)tensor->lanes << 16 | tensor->code << 8 | tensor->bits;
    view->element_bits = bits * tensor->lanes;
    view->is_read_only = flags & DLPACK_READ_ONLY;
    view->is_negated = false;
    view->current_stream = NULL;
    view->rank = tensor->ndim;
    uint64_t row_major_stride = 1;
    for (int axis = tensor->ndim - 1; axis >= 0; axis--) {
        uint64_t stride = tensor->strides ? (uint64_t)tensor->strides[axis] : row_major_stride;
        view->dims[axis] = tensor->shape[axis];
        view->bit_strides[axis] = (int64_t)(stride * (uint64_t)view->element_bits);
        row_major_stride *= (uint64_t)tensor->shape[axis];
    }
    return 0;
}

static int read_exchanged(PyObject *array, array_type type, array_view *view)
{
    dlpack_tensor tensor;
    if (type.exchange->describe(array, &tensor) || read_dlpack(&tensor, 0, view))
        return -1;
    view->current_stream = type.exchange->current_stream;
    if (type.is_negated) {
        PyObject *answer = PyObject_CallFunctionObjArgs(type.is_negated, array, NULL);
        if (!answer)
            return -1;
        view->is_negated = answer == Py_True;
        Py_DECREF(answer);
    }
    return 1;
}

static int read_numpy(PyObject *array, PyObject *dtype, int64_t element, array_view *view)
{
    /* NumPy cannot spell bfloat16 in a buffer's format, so the dtype is compared instead. */
    PyObject *actual = PyObject_GetAttr(array, dtype_name);
    if (!actual)
        return -1;
    int is_equal = dtype == Py_None ? 0 : PyObject_RichCompareBool(actual, dtype, Py_EQ);
    Py_DECREF(actual);
    Py_buffer buffer;
    if (is_equal < 0 || PyObject_GetBuffer(array, &buffer, PyBUF_STRIDES))
        return -1;
    view->data = buffer.buf;
    view->memory = MEMORY_CPU;
    view->ordinal = 0;
    view->element = is_equal ? element : ELEMENT_FOREIGN;
    view->element_bits = buffer.itemsize * 8;
    view->is_read_only = buffer.readonly;
    view->is_negated = false;
    view->current_stream = NULL;
    view->rank = buffer.ndim;
    int status = check_rank(buffer.ndim, MAX_VIEW_RANK);
    for (int axis = 0; !status && axis < buffer.ndim; axis++) {
        view->dims[axis] = buffer.shape[axis];
        view->bit_strides[axis] = buffer.strides[axis] * 8;
    }
    PyBuffer_Release(&buffer);
    return status ? -1 : 1;
}

int array_view_read(PyObject *array, PyObject *dtype, int64_t element, array_view *view)
{
    PyTypeObject *type = Py_TYPE(array);
    if ((PyObject *)type != numpy_array_type) {
        const array_type *known = look_up_type((PyObject *)type);
        if (known->exchange)
            return read_exchanged(array, *known, view);
        if (!PyType_IsSubtype(type, (PyTypeObject *)numpy_array_type))
            return 0;
    }
    return read_numpy(array, dtype, element, view);
}

int array_view_read_capsule(PyObject *capsule, array_view *view)
{
    if (PyCapsule_IsValid(capsule, "dltensor"))
        return read_dlpack(PyCapsule_GetPointer(capsule, "dltensor"), 0, view);
    if (PyCapsule_IsValid(capsule, "dltensor_versioned")) {
        const dlpack_versioned_tensor *managed =
            PyCapsule_GetPointer(capsule, "dltensor_versioned");
        if (managed->version.major == 1)
            return read_dlpack(&managed->tensor, managed->flags, view);
    }
    PyErr_SetString(PyExc_ValueError, "__dlpack__ did not return a valid DLPack capsule");
    return -1;
}

static PyObject *integers_to_tuple(const int64_t *values, int count)
{
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *item = PyLong_FromLongLong(values[i]);
        if (!item || PyTuple_SetItem(tuple, i, item))
            Py_CLEAR(tuple);
    }
    return tuple;
}

int read_integers(PyObject *tuple, int64_t *values, int limit)
{
    Py_ssize_t count = PyTuple_Size(tuple);
    if (count < 0 || check_rank(count, limit))
        return -1;
    for (Py_ssize_t i = 0; i < count; i++) {
        values[i] = PyLong_AsLongLong(PyTuple_GetItem(tuple, i));
        if (values[i] == -1 && PyErr_Occurred())
            return -1;
    }
    return (int)count;
}

PyObject *array_view_to_tuple(const array_view *view)
{
    return Py_BuildValue("KiiLLNNN", (unsigned long long)(uintptr_t)view->data, view->memory,
                         view->ordinal, (long long)view->element, (long long)view->element_bits,
                         integers_to_tuple(view->dims, view->rank),
                         integers_to_tuple(view->bit_strides, view->rank),
                         PyBool_FromLong(view->is_read_only));
}

int array_view_from_tuple(PyObject *fields, array_view *view)
{
    unsigned long long address;
    long long element, element_bits;
    int is_read_only;
    PyObject *dims, *bit_strides, *owner;
    if (!PyArg_ParseTuple(fields, "KiiLLOOpO", &address, &view->memory, &view->ordinal, &element,
                          &element_bits, &dims, &bit_strides, &is_read_only, &owner))
        return -1;
    view->data = (char *)(uintptr_t)address;
    view->element = element;
    view->element_bits = element_bits;
    view->is_read_only = is_read_only;
    view->is_negated = false;
    view->current_stream = NULL;
    memset(view->bit_strides, 0, sizeof view->bit_strides);
    view->rank = read_integers(dims, view->dims, MAX_VIEW_RANK);
    return view->rank < 0 || read_integers(bit_strides, view->bit_strides, view->rank) < 0 ? -1 : 0;
}
