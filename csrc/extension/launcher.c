/* hipdnn_frontend._launcher: checks arrays against a plan and executes it with the GIL released.
 *
 * Only the path on which nothing is wrong is here. The rest is left to methods that the subclass
 * in hipdnn_frontend/launcher.py defines, whose names start with an underscore.
 */
#include "slot.h"

#include <pyhipdnn.h>
#include <string.h>

typedef struct {
    PyObject base;
    PyObject *handle; /* a list of one address, which becomes 0 when the handle is destroyed */
    hipdnnBackendDescriptor_t plan;
    /* `count` slots, inputs first, and then one for the workspace. */
    slot *slots;
    Py_ssize_t count, input_count;
    PyObject *slot_tuples;
    PyObject *positions; /* a dict from whatever names a tensor to its slot's position */
    pyhipdnnOverrides_t overrides;
} launcher;

/* Most plans have few tensors, and those need no allocation. */
#define INLINE_COUNT 16

/* The state of one execution. */
typedef struct {
    bool is_strict;
    bool is_tentative; /* stop, with no error, at the first array that needs Python code */
    hipdnnPluginDeviceBuffer_t *buffers;
    uint32_t count;
    void *workspace;
    PyObject *owners; /* a list of what keeps described memory alive, or NULL */
    current_stream_function current_stream;
    hipdnnPluginDeviceBuffer_t inline_buffers[INLINE_COUNT];
} call;

enum { FAILED = -1, BOUND = 0, DEFERRED = 1 };

static PyObject *complete_name, *results_name;

static int call_begin(call *state, Py_ssize_t capacity, bool is_strict, bool is_tentative)
{
    state->is_strict = is_strict;
    state->is_tentative = is_tentative;
    state->count = 0;
    state->workspace = NULL;
    state->owners = NULL;
    state->current_stream = NULL;
    state->buffers = capacity <= INLINE_COUNT ? state->inline_buffers
                                              : PyMem_Calloc(capacity, sizeof *state->buffers);
    if (!state->buffers)
        PyErr_NoMemory();
    return state->buffers ? BOUND : FAILED;
}

static void call_end(call *state)
{
    if (state->buffers != state->inline_buffers)
        PyMem_Free(state->buffers);
    Py_XDECREF(state->owners);
}

static int read_address(PyObject *integer, void **address)
{
    size_t value = PyLong_AsSize_t(integer);
    if (value == (size_t)-1 && PyErr_Occurred()) {
        if (PyErr_ExceptionMatches(PyExc_OverflowError))
            PyErr_Format(PyExc_ValueError, "%R is not an address", integer);
        return FAILED;
    }
    *address = (void *)value;
    return BOUND;
}

static int refuse(launcher *self, Py_ssize_t position, PyObject *value, const char *fault)
{
    PyObject *error =
        PyObject_CallMethod((PyObject *)self, "_refusal", "nOs", position, value, fault);
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return FAILED;
}

/* Asks Python for a view of `value`, or for a bare address, which nothing can be checked of. */
static PyObject *describe_in_python(launcher *self, call *state, Py_ssize_t position,
                                    PyObject *value)
{
    if (!state->owners && !(state->owners = PyList_New(0)))
        return NULL;
    PyObject *described = PyObject_CallMethod((PyObject *)self, "_describe", "nOO", position, value,
                                              state->is_strict ? Py_True : Py_False);
    int status = described ? PyList_Append(state->owners, described) : -1;
    Py_XDECREF(described);
    return status ? NULL : described;
}

/* Finds the address of `value` for a slot. A negative position is a uid that the plan lacks. */
static int resolve(launcher *self, call *state, Py_ssize_t position, PyObject *value,
                   void **address)
{
    if (!state->is_strict && PyLong_CheckExact(value))
        return read_address(value, address);
    const slot *wanted = position < 0 ? NULL : &self->slots[position];
    array_view view;
    int found = wanted ? array_view_read(value, wanted->dtype, wanted->element, &view) : 0;
    if (found < 0)
        return FAILED;
    if (!found) {
        if (state->is_tentative)
            return DEFERRED;
        PyObject *described = describe_in_python(self, state, position, value);
        if (described && PyLong_Check(described))
            return read_address(described, address);
        if (!described || array_view_from_tuple(described, &view))
            return FAILED;
    }
    const char *fault = wanted ? slot_fault(wanted, &view, state->is_strict) : NULL;
    if (fault)
        return state->is_tentative ? DEFERRED : refuse(self, position, value, fault);
    if (view.memory != MEMORY_CPU && view.current_stream)
        state->current_stream = view.current_stream;
    *address = view.data;
    return BOUND;
}

static int bind(launcher *self, call *state, Py_ssize_t position, int64_t uid, PyObject *value)
{
    hipdnnPluginDeviceBuffer_t *buffer = &state->buffers[state->count++];
    buffer->uid = uid;
    return resolve(self, state, position, value, &buffer->ptr);
}

static int bind_workspace(launcher *self, call *state, PyObject *workspace)
{
    state->is_strict = false;
    return workspace == Py_None ? BOUND
                                : resolve(self, state, self->count, workspace, &state->workspace);
}

/* `stream` is NULL for the handle's own. */
static hipdnnStatus_t run(launcher *self, const call *state, hipdnnHandle_t handle,
                          const hipStream_t *stream)
{
    const pyhipdnnOverrides_t *overrides = self->overrides.count ? &self->overrides : NULL;
    PyThreadState *thread = PyEval_SaveThread();
    hipdnnStatus_t status = pyhipdnnExecute(handle, self->plan, state->buffers, state->count,
                                            state->workspace, overrides, stream);
    PyEval_RestoreThread(thread);
    return status;
}

/* Runs on `stream`; if that is None, on the stream of the arrays' framework, else the handle's. */
static int run_or_raise(launcher *self, const call *state, PyObject *stream)
{
    const slot *workspace = &self->slots[self->count];
    PyObject *address = PyList_GetItem(self->handle, 0);
    void *handle = NULL, *chosen = NULL;
    if (!address || read_address(address, &handle))
        return FAILED;
    if (stream != Py_None) {
        if (read_address(stream, &chosen))
            return FAILED;
    } else if (state->current_stream) {
        if (state->current_stream(workspace->memory, workspace->ordinal, &chosen))
            return FAILED;
    }
    hipStream_t typed = chosen;
    bool is_chosen = stream != Py_None || state->current_stream;
    hipdnnStatus_t status = run(self, state, handle, is_chosen ? &typed : NULL);
    if (status == HIPDNN_STATUS_SUCCESS)
        return BOUND;
    Py_XDECREF(PyObject_CallMethod((PyObject *)self, "_raise_status", "i", (int)status));
    return FAILED;
}

/* `arrays` is a tuple with an entry for each slot. */
static int launch_tuple(launcher *self, PyObject *arrays, PyObject *workspace, PyObject *stream,
                        bool is_tentative)
{
    call state;
    if (call_begin(&state, self->count, true, is_tentative))
        return FAILED;
    int status = BOUND;
    for (Py_ssize_t i = 0; status == BOUND && i < self->count; i++)
        status = bind(self, &state, i, self->slots[i].uid, PyTuple_GetItem(arrays, i));
    if (status == BOUND)
        status = bind_workspace(self, &state, workspace);
    if (status == BOUND)
        status = run_or_raise(self, &state, stream);
    call_end(&state);
    return status;
}

static bool has_plan(const launcher *self)
{
    if (!self->slots)
        PyErr_SetString(PyExc_RuntimeError, "the launcher has no plan");
    return self->slots != NULL;
}

static bool has_three_arguments(Py_ssize_t count)
{
    if (count != 3)
        PyErr_Format(PyExc_TypeError, "expected 3 arguments, got %zd", count);
    return count == 3;
}

static PyObject *launcher_launch(launcher *self, PyObject *const *arguments, Py_ssize_t count)
{
    if (!has_plan(self) || !has_three_arguments(count))
        return NULL;
    PyObject *arrays = PySequence_Tuple(arguments[0]);
    if (!arrays)
        return NULL;
    int status = FAILED;
    if (PyTuple_Size(arrays) == self->count)
        status = launch_tuple(self, arrays, arguments[1], arguments[2], false);
    else
        PyErr_Format(PyExc_TypeError,
                     "the graph takes %zd arrays, inputs and then outputs; got %zd", self->count,
                     PyTuple_Size(arrays));
    Py_DECREF(arrays);
    return status ? NULL : Py_NewRef(Py_None);
}

/* The position that `key` names, or -1 with or without an error. */
static Py_ssize_t known_position(launcher *self, PyObject *key)
{
    /* These equal integers, and would be taken for uids. */
    if (PyBool_Check(key) || PyFloat_CheckExact(key))
        return -1;
    PyObject *found = PyDict_GetItemWithError(self->positions, key);
    Py_ssize_t position = found ? PyLong_AsSsize_t(found) : -1;
    return position < self->count ? position : -1;
}

static int bind_entry(launcher *self, call *state, PyObject *key, PyObject *value)
{
    Py_ssize_t position = known_position(self, key);
    if (position >= 0)
        return bind(self, state, position, self->slots[position].uid, value);
    PyObject *uid =
        PyErr_Occurred() ? NULL : PyObject_CallMethod((PyObject *)self, "_uid", "(O)", key);
    if (!uid)
        return FAILED;
    position = known_position(self, uid);
    int64_t number = PyLong_AsLongLong(uid);
    Py_DECREF(uid);
    return PyErr_Occurred() ? FAILED : bind(self, state, position, number, value);
}

static PyObject *launcher_execute(launcher *self, PyObject *const *arguments, Py_ssize_t count)
{
    void *handle;
    if (!has_plan(self) || !has_three_arguments(count) || read_address(arguments[0], &handle))
        return NULL;
    PyObject *pack = arguments[1];
    if (!PyDict_Check(pack))
        return PyErr_Format(PyExc_TypeError, "a variant pack is a dict, not %R", Py_TYPE(pack));
    call state;
    Py_ssize_t size = PyDict_Size(pack), cursor = 0;
    if (call_begin(&state, size, false, false))
        return NULL;
    int status = BOUND;
    PyObject *key, *value;
    while (status == BOUND && state.count < size && PyDict_Next(pack, &cursor, &key, &value)) {
        /* Binding may run Python code, which may change the dict. */
        Py_INCREF(key);
        Py_INCREF(value);
        status = bind_entry(self, &state, key, value);
        Py_DECREF(key);
        Py_DECREF(value);
    }
    if (status == BOUND)
        status = bind_workspace(self, &state, arguments[2]);
    PyObject *result = status ? NULL : PyLong_FromLong(run(self, &state, handle, NULL));
    call_end(&state);
    return result;
}

/* Puts the entries of a dict into the empty places of `arrays`. */
static int place_named(launcher *self, PyObject *named, PyObject *arrays)
{
    Py_ssize_t cursor = 0;
    PyObject *key, *value;
    while (PyDict_Next(named, &cursor, &key, &value)) {
        Py_ssize_t position = known_position(self, key);
        if (position < 0 || PyTuple_GetItem(arrays, position))
            return PyErr_Occurred() ? FAILED : DEFERRED;
        PyTuple_SetItem(arrays, position, Py_NewRef(value));
    }
    return BOUND;
}

/* Fills a new tuple from the arguments of a call, with None for the outputs that they leave out.
 * Defers unless they name each input, and nothing twice. */
static int place(launcher *self, PyObject *positional, PyObject *named, PyObject *arrays,
                 bool *is_whole)
{
    Py_ssize_t count = PyTuple_Size(positional);
    int status = count > self->count ? DEFERRED : BOUND;
    if (count == 1 && PyDict_Check(PyTuple_GetItem(positional, 0)))
        status = place_named(self, PyTuple_GetItem(positional, 0), arrays);
    else
        for (Py_ssize_t i = 0; status == BOUND && i < count; i++)
            PyTuple_SetItem(arrays, i, Py_NewRef(PyTuple_GetItem(positional, i)));
    if (status == BOUND && named)
        status = place_named(self, named, arrays);
    for (Py_ssize_t i = 0; status == BOUND && i < self->count; i++) {
        if (!PyTuple_GetItem(arrays, i)) {
            status = i < self->input_count ? DEFERRED : BOUND;
            *is_whole = false;
            PyTuple_SetItem(arrays, i, Py_NewRef(Py_None));
        }
    }
    return status;
}

/* Launches at once if there is nothing to allocate or to copy, and otherwise has Python do so. */
static PyObject *call_placed(launcher *self, PyObject *arrays, bool is_whole)
{
    bool needs_workspace = self->slots[self->count].end_bit;
    int status = is_whole && !needs_workspace ? launch_tuple(self, arrays, Py_None, Py_None, true)
                                              : DEFERRED;
    if (status == FAILED)
        return NULL;
    if (status == BOUND && self->count == self->input_count + 1)
        return Py_NewRef(PyTuple_GetItem(arrays, self->input_count));
    PyObject *method = status == BOUND ? results_name : complete_name;
    return PyObject_CallMethodObjArgs((PyObject *)self, method, arrays, NULL);
}

static PyObject *launcher_call(launcher *self, PyObject *positional, PyObject *named)
{
    PyObject *arrays = has_plan(self) ? PyTuple_New(self->count) : NULL;
    if (!arrays)
        return NULL;
    bool is_whole = true;
    int status = place(self, positional, named, arrays, &is_whole);
    PyObject *result = status == BOUND ? call_placed(self, arrays, is_whole) : NULL;
    Py_DECREF(arrays);
    if (status != DEFERRED)
        return result;
    return PyObject_CallMethod((PyObject *)self, "_call", "OO", positional,
                               named ? named : Py_None);
}

/* One block holds the four arrays; `uids` is its start. */
static int collect_overrides(launcher *self)
{
    size_t capacity = self->count;
    int64_t *uids = PyMem_Calloc(capacity + 1, 4 * sizeof(int64_t));
    if (!uids)
        return FAILED;
    const int64_t **shapes = (const int64_t **)(uids + capacity);
    const int64_t **strides = shapes + capacity;
    uint32_t *lengths = (uint32_t *)(strides + capacity);
    uint32_t count = 0;
    for (const slot *each = self->slots; each < self->slots + self->count; each++) {
        if (each->is_overridden) {
            uids[count] = each->uid;
            lengths[count] = (uint32_t)each->rank;
            shapes[count] = each->dims;
            strides[count++] = each->strides;
        }
    }
    self->overrides = (pyhipdnnOverrides_t){count, uids, lengths, shapes, strides};
    return BOUND;
}

static int launcher_init(launcher *self, PyObject *arguments, PyObject *Py_UNUSED(named))
{
    unsigned long long plan;
    PyObject *handle, *tuples, *positions;
    Py_ssize_t input_count;
    if (!PyArg_ParseTuple(arguments, "O!KO!nO!", &PyList_Type, &handle, &plan, &PyTuple_Type,
                          &tuples, &input_count, &PyDict_Type, &positions))
        return -1;
    Py_ssize_t count = PyTuple_Size(tuples) - 1;
    if (self->slot_tuples || input_count < 0 || input_count > count) {
        PyErr_SetString(PyExc_ValueError, "a launcher is set up once, with a slot for each input");
        return -1;
    }
    self->handle = Py_NewRef(handle);
    self->plan = (hipdnnBackendDescriptor_t)(uintptr_t)plan;
    self->count = count;
    self->input_count = input_count;
    self->slot_tuples = Py_NewRef(tuples);
    self->positions = Py_NewRef(positions);
    self->slots = PyMem_Calloc(count + 1, sizeof(slot));
    int status = self->slots ? BOUND : FAILED;
    for (Py_ssize_t i = 0; status == BOUND && i <= count; i++)
        status = slot_from_tuple(PyTuple_GetItem(tuples, i), &self->slots[i]);
    if (status == BOUND && collect_overrides(self) == BOUND)
        return 0;
    if (!PyErr_Occurred())
        PyErr_NoMemory();
    PyMem_Free(self->slots);
    self->slots = NULL;
    return -1;
}

static void launcher_dealloc(launcher *self)
{
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    PyMem_Free(self->slots);
    PyMem_Free((void *)self->overrides.uids);
    Py_XDECREF(self->handle);
    Py_XDECREF(self->slot_tuples);
    Py_XDECREF(self->positions);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

static PyObject *module_view(PyObject *Py_UNUSED(module), PyObject *array)
{
    array_view view;
    int found = array_view_read(array, Py_None, ELEMENT_FOREIGN, &view);
    if (found < 0)
        return NULL;
    return found ? array_view_to_tuple(&view) : Py_NewRef(Py_None);
}

static PyObject *module_view_capsule(PyObject *Py_UNUSED(module), PyObject *capsule)
{
    array_view view;
    return array_view_read_capsule(capsule, &view) ? NULL : array_view_to_tuple(&view);
}

static PyObject *module_identities(PyObject *Py_UNUSED(module), PyObject *items)
{
    Py_ssize_t count = PyTuple_Size(items);
    if (count < 0)
        return NULL;
    PyObject *result = PyBytes_FromStringAndSize(NULL, count * (Py_ssize_t)sizeof items);
    if (!result)
        return NULL;
    char *next = PyBytes_AsString(result);
    for (Py_ssize_t position = 0; position < count; position++, next += sizeof items) {
        PyObject *item = PyTuple_GetItem(items, position);
        memcpy(next, &item, sizeof item);
    }
    return result;
}

#define FAST_METHOD(function) (PyCFunction)(void (*)(void))(function), METH_FASTCALL

/* hipdnn_frontend/_launcher.pyi documents these. */
static PyMethodDef launcher_methods[] = {
    {"_execute", FAST_METHOD(launcher_execute), NULL},
    {"_launch", FAST_METHOD(launcher_launch), NULL},
    {0},
};

static PyMethodDef module_functions[] = {
    {"view", module_view, METH_O, NULL},
    {"identities", module_identities, METH_O, NULL},
    {"view_capsule", module_view_capsule, METH_O, NULL},
    {0},
};

static PyType_Slot launcher_slots[] = {
    {Py_tp_new, PyType_GenericNew},    {Py_tp_init, launcher_init},
    {Py_tp_dealloc, launcher_dealloc}, {Py_tp_call, launcher_call},
    {Py_tp_methods, launcher_methods}, {0},
};

static PyType_Spec launcher_spec = {
    .name = "hipdnn_frontend._launcher.LauncherBase",
    .basicsize = sizeof(launcher),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .slots = launcher_slots,
};

static PyModuleDef module_definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "hipdnn_frontend._launcher",
    .m_size = -1,
    .m_methods = module_functions,
};

PyMODINIT_FUNC PyInit__launcher(void)
{
    complete_name = PyUnicode_InternFromString("_complete");
    results_name = PyUnicode_InternFromString("_results");
    if (!complete_name || !results_name || array_view_setup())
        return NULL;
    PyObject *module = PyModule_Create(&module_definition);
    PyObject *type = module ? PyType_FromSpec(&launcher_spec) : NULL;
    if (!type || PyModule_AddObjectRef(module, "LauncherBase", type))
        Py_CLEAR(module);
    Py_XDECREF(type);
    return module;
}
