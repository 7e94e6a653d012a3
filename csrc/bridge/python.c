/* Finds or starts an interpreter, and calls hipdnn_backend.bridge.dispatch in it.
 *
 * Everything comes through dlsym, so that the library neither links to libpython nor depends on its
 * version. An interpreter started here is never finalized.
 */
#include <dlfcn.h>
#include <locale.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "bridge/bridge.h"
#include "bridge/locate.h"
#include "player/runtime.h"

#define MAX_ARGUMENTS 4
/* hipdnn_backend.bridge.INTERRUPTED, in place of a status. */
#define INTERRUPTED 255

typedef struct python_object object;

static struct {
    int (*is_initialized)(void);
    int (*ensure_gil)(void);
    void (*release_gil)(int state);
    int (*holds_gil)(void);
    object *(*import)(const char *name);
    object *(*attribute)(object *owner, const char *name);
    object *(*call)(object *function, ...);
    object *(*new_bytes)(const char *data, ptrdiff_t size);
    int (*read_bytes)(object *bytes, char **data, ptrdiff_t *size);
    object *(*repr)(object *value);
    const char *(*read_text)(object *text, ptrdiff_t *size);
    void (*release)(object *value);
    void (*fetch_error)(object **type, object **value, object **traceback);
    void (*normalize_error)(object **type, object **value, object **traceback);
    void (*restore_error)(object *type, object *value, object *traceback);
    void *(*save_thread)(void);
    void (*interrupt)(void);
    void (*before_fork)(void);
    void (*after_fork_in_parent)(void);
    void (*after_fork_in_child)(void);
} python;

static const library_symbol symbols[] = {
    {"Py_IsInitialized", &python.is_initialized},
    {"PyGILState_Ensure", &python.ensure_gil},
    {"PyGILState_Release", &python.release_gil},
    {"PyGILState_Check", &python.holds_gil},
    {"PyImport_ImportModule", &python.import},
    {"PyObject_GetAttrString", &python.attribute},
    {"PyObject_CallFunctionObjArgs", &python.call},
    {"PyBytes_FromStringAndSize", &python.new_bytes},
    {"PyBytes_AsStringAndSize", &python.read_bytes},
    {"PyObject_Repr", &python.repr},
    {"PyUnicode_AsUTF8AndSize", &python.read_text},
    {"Py_DecRef", &python.release},
    {"PyErr_Fetch", &python.fetch_error},
    {"PyErr_NormalizeException", &python.normalize_error},
    {"PyErr_Restore", &python.restore_error},
    {"PyEval_SaveThread", &python.save_thread},
    {"PyErr_SetInterrupt", &python.interrupt},
    {"PyOS_BeforeFork", &python.before_fork},
    {"PyOS_AfterFork_Parent", &python.after_fork_in_parent},
    {"PyOS_AfterFork_Child", &python.after_fork_in_child},
};

/* Undoes what Python would otherwise do to a C program: take its SIGINT when some module imports
 * `signal`, and lose buffered output at exit. */
static const char GUEST_MANNERS[] =
    "import signal, sys\n"
    "if signal.getsignal(signal.SIGINT) is signal.default_int_handler:\n"
    "    signal.signal(signal.SIGINT, signal.SIG_DFL)\n"
    "if sys.stdout:\n"
    "    sys.stdout.reconfigure(line_buffering=True)\n";

static pthread_mutex_t start_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool is_connected;
static bool is_guest; /* whether the interpreter was started here */
static _Atomic(object *) dispatch;

/* A C program's fork would otherwise copy a GIL that another thread holds, or a half-started
 * interpreter. Python's own fork holds the GIL, and does the rest itself. */
static _Thread_local bool took_gil_for_fork;
static _Thread_local int gil_before_fork;

static void before_fork(void)
{
    pthread_mutex_lock(&start_lock);
    took_gil_for_fork = is_guest && !python.holds_gil();
    if (took_gil_for_fork) {
        pthread_mutex_unlock(&start_lock);
        gil_before_fork = python.ensure_gil();
        python.before_fork();
    }
}

static void after_fork_in_parent(void)
{
    if (took_gil_for_fork) {
        python.after_fork_in_parent();
        python.release_gil(gil_before_fork);
    } else {
        pthread_mutex_unlock(&start_lock);
    }
}

static void after_fork_in_child(void)
{
    /* Its holder, if any, is gone. */
    pthread_mutex_init(&start_lock, NULL);
    if (took_gil_for_fork) {
        python.after_fork_in_child();
        /* This thread's state is now the interpreter's main one, and must stay. */
        python.save_thread();
    }
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

static bool initialize(void *library, const char *executable, char *error)
{
    int *utf8_mode;
    wchar_t *(*decode)(const char *text, size_t *size);
    void (*set_program_name)(const wchar_t *name);
    void (*start)(int install_signal_handlers);
    int (*run)(const char *source, void *flags);
    const library_symbol needed[] = {
        {"Py_UTF8Mode", &utf8_mode},
        {"Py_DecodeLocale", &decode},
        {"Py_SetProgramName", &set_program_name},
        {"Py_InitializeEx", &start},
        {"PyRun_SimpleStringFlags", &run},
    };
    if (!resolve_symbols(library, needed, COUNT_OF(needed), error))
        return false;
    /* With UTF-8 mode on, decoding does not depend on the C program's locale. */
    *utf8_mode = 1;
    wchar_t *program = decode(executable, NULL);
    char *locale = copy_text(setlocale(LC_CTYPE, NULL));
    if (!program || !locale) {
        free(locale);
        return player_fail(error, "out of memory");
    }
    set_program_name(program);
    start(0);
    setlocale(LC_CTYPE, locale);
    free(locale);
    run(GUEST_MANNERS, NULL);
    python.save_thread();
    is_guest = true;
    return true;
}

static bool start_interpreter(char *error)
{
    python_location found;
    if (!locate_python(&found, error))
        return false;
    /* Global, because extension modules look for the interpreter's symbols there. */
    void *library = dlopen(found.library, RTLD_NOW | RTLD_GLOBAL);
    if (!library) {
        return player_fail(error,
                           "cannot load the shared library of %.500s (%s); on Debian it is in the "
                           "package libpython3.X, and on conda-forge in libpython. "
                           "HIPDNN_PYTHON names another interpreter",
                           found.executable, dlerror());
    }
    return resolve_symbols(library, symbols, COUNT_OF(symbols), error) &&
           initialize(library, found.executable, error);
}

bool bridge_has_interpreter(void)
{
    int (*is_initialized)(void);
    char error[ERROR_SIZE];
    const library_symbol symbol = {"Py_IsInitialized", &is_initialized};
    return resolve_symbols(RTLD_DEFAULT, &symbol, 1, error) && is_initialized();
}

static bool reach_interpreter(char *error)
{
    if (!atomic_load(&is_connected)) {
        pthread_mutex_lock(&start_lock);
        if (!atomic_load(&is_connected)) {
            /* A process that has Python's symbols starts and stops the interpreter itself. */
            bool has_python = dlsym(RTLD_DEFAULT, "Py_IsInitialized") != NULL;
            atomic_store(&is_connected, has_python ? resolve_symbols(RTLD_DEFAULT, symbols,
                                                                     COUNT_OF(symbols), error)
                                                   : start_interpreter(error));
        }
        pthread_mutex_unlock(&start_lock);
    }
    return atomic_load(&is_connected) &&
           (python.is_initialized() ||
            player_fail(error, "this process's Python interpreter is not running"));
}

static hipdnnPluginStatus_t report_exception(char *error)
{
    object *type;
    object *value;
    object *traceback;
    python.fetch_error(&type, &value, &traceback);
    python.normalize_error(&type, &value, &traceback);
    object *text = value ? python.repr(value) : NULL;
    const char *message = text ? python.read_text(text, NULL) : NULL;
    player_fail(error,
                "cannot call the Python package hipdnn_backend: %.1500s. HIPDNN_PYTHON names the "
                "interpreter that a C program uses",
                message ? message : "unknown error");
    python.release(text);
    python.release(type);
    python.release(value);
    python.release(traceback);
    return HIPDNN_PLUGIN_STATUS_NOT_INITIALIZED;
}

/* Threads may race here, since importing releases the GIL. They all find the same function. */
static object *find_dispatch(void)
{
    if (!atomic_load(&dispatch)) {
        object *bridge = python.import("hipdnn_backend.bridge");
        if (!bridge)
            return NULL;
        object *found = python.attribute(bridge, "dispatch");
        python.release(bridge);
        atomic_store(&dispatch, found);
    }
    return atomic_load(&dispatch);
}

static object *call_dispatch(const char *function, const byte_span *arguments, size_t count)
{
    object *callee = find_dispatch();
    /* The first null ends the argument list. */
    object *given[1 + MAX_ARGUMENTS] = {NULL};
    given[0] = callee ? python.new_bytes(function, (ptrdiff_t)strlen(function)) : NULL;
    for (size_t i = 0; i < count && given[i]; i++)
        given[i + 1] = python.new_bytes(arguments[i].ptr, (ptrdiff_t)arguments[i].size);
    object *reply =
        given[count] ? python.call(callee, given[0], given[1], given[2], given[3], given[4], NULL)
                     : NULL;
    for (size_t i = 0; i <= count; i++)
        python.release(given[i]);
    return reply;
}

/* A reply is a status byte, then the result or the message. */
static hipdnnPluginStatus_t read_reply(object *reply, byte_span *result, char *error)
{
    char *data;
    ptrdiff_t size;
    if (!reply || python.read_bytes(reply, &data, &size) != 0)
        return report_exception(error);
    unsigned char status = (unsigned char)data[0];
    if (status == INTERRUPTED) {
        python.interrupt();
        status = HIPDNN_PLUGIN_STATUS_INTERNAL_ERROR;
    }
    if (status != HIPDNN_PLUGIN_STATUS_SUCCESS) {
        player_fail(error, "%s", data + 1);
    } else if (result) {
        *result = (byte_span){copy_bytes(data + 1, (size_t)size - 1), (size_t)size - 1};
        if (!result->ptr) {
            player_fail(error, "out of memory");
            status = HIPDNN_PLUGIN_STATUS_ALLOC_FAILED;
        }
    }
    return (hipdnnPluginStatus_t)status;
}

hipdnnPluginStatus_t bridge_call(const char *function, const byte_span *arguments, size_t count,
                                 byte_span *result, char *error)
{
    if (!reach_interpreter(error))
        return HIPDNN_PLUGIN_STATUS_NOT_INITIALIZED;
    int gil_state = python.ensure_gil();
    /* A destructor may bring us here while an exception is on its way up. */
    object *pending[3];
    python.fetch_error(&pending[0], &pending[1], &pending[2]);
    object *reply = call_dispatch(function, arguments, count);
    hipdnnPluginStatus_t status = read_reply(reply, result, error);
    python.release(reply);
    python.restore_error(pending[0], pending[1], pending[2]);
    python.release_gil(gil_state);
    return status;
}
