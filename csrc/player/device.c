#include <ctype.h>
#include <dlfcn.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "player/runtime.h"

const char FORK_MESSAGE[] =
    "the GPU cannot be used in a process made by fork after its parent used it; start processes "
    "with the 'spawn' method, or set HIPDNN_DEVICE=cpu in the child";

typedef struct {
    device_kind kind;
    const char *name;
    const char *arch_prefix;
    const device_runtime *runtime;
    int count; /* 0 until the runtime has started */
} family;

/* In the order of preference. */
static family families[] = {
    {DEVICE_HIP, "hip", "gfx", &hip_runtime, 0},
    {DEVICE_CUDA, "cuda", "sm_", &cuda_runtime, 0},
    {DEVICE_CPU, "cpu", NULL, &cpu_runtime, 0},
};

typedef struct known_device {
    device device;
    struct known_device *next;
} known_device;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static known_device *known;
static family *default_family;
/* The kinds whose runtime had started before a fork. Written while the child has one thread. */
static unsigned inherited_kinds;

static void before_fork(void)
{
    pthread_mutex_lock(&lock);
}

static void after_fork(void)
{
    pthread_mutex_unlock(&lock);
}

static void after_fork_in_child(void)
{
    for (size_t i = 0; i < COUNT_OF(families); i++)
        if (families[i].count > 0 && families[i].kind != DEVICE_CPU)
            inherited_kinds |= families[i].kind;
    after_fork();
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

bool player_fail(char *error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error, ERROR_SIZE, format, arguments);
    va_end(arguments);
    return false;
}

bool resolve_symbols(void *library, const library_symbol *symbols, size_t count, char *error)
{
    for (size_t i = 0; i < count; i++) {
        void *address = dlsym(library, symbols[i].name);
        if (!address)
            return player_fail(error, "the library is too old: it lacks %s", symbols[i].name);
        memcpy(symbols[i].slot, &address, sizeof address);
    }
    return true;
}

const char *library_path_of(const void *address)
{
    Dl_info info;
    return dladdr(address, &info) ? info.dli_fname : NULL;
}

static family *family_of(device_kind kind)
{
    family *found = families;
    while (found->kind != kind)
        found++;
    return found;
}

static family *family_named(const char *name, size_t length)
{
    for (size_t i = 0; i < COUNT_OF(families); i++)
        if (strlen(families[i].name) == length && !strncmp(families[i].name, name, length))
            return &families[i];
    return NULL;
}

const char *device_kind_name(device_kind kind)
{
    return family_of(kind)->name;
}

unsigned device_kinds_parse(const char *names)
{
    unsigned kinds = 0;
    do {
        size_t length = strcspn(names, ",");
        const family *found = family_named(names, length);
        if (!found)
            return 0;
        kinds |= found->kind;
        names += length;
    } while (*names++ == ',');
    return kinds;
}

static runtime_state start(family *of, char *error)
{
    if (inherited_kinds & of->kind) {
        player_fail(error, "%s", FORK_MESSAGE);
        return RUNTIME_BROKEN;
    }
    if (of->count > 0)
        return RUNTIME_READY;
    int count = 0;
    runtime_state state = of->runtime->start(&count, error);
    of->count = state == RUNTIME_READY ? count : 0;
    return state;
}

/* The one record of the device that `wanted` names. */
static const device *intern(device wanted, char *error)
{
    for (known_device *entry = known; entry; entry = entry->next)
        if (!strcmp(entry->device.name, wanted.name))
            return &entry->device;
    if (!wanted.is_offline && !wanted.runtime->describe(&wanted, error))
        return NULL;
    known_device *entry = allocate(1, sizeof *entry);
    if (!entry) {
        player_fail(error, "out of memory");
        return NULL;
    }
    *entry = (known_device){wanted, known};
    known = entry;
    return &entry->device;
}

/* A negative `ordinal` means the thread's current device. */
static const device *open_present(family *of, long ordinal, char *error)
{
    if (ordinal < 0)
        ordinal = of->runtime->current_ordinal();
    if (ordinal >= of->count) {
        player_fail(error, "there is no device %s:%ld: the process sees %d of that kind", of->name,
                    ordinal, of->count);
        return NULL;
    }
    device wanted = {
        .kind = of->kind, .ordinal = (int)ordinal, .kind_count = of->count, .runtime = of->runtime};
    snprintf(wanted.name, sizeof wanted.name, of->kind == DEVICE_CPU ? "%s" : "%s:%d", of->name,
             wanted.ordinal);
    return intern(wanted, error);
}

static const device *open_default(char *error)
{
    /* The search is made once: looking for a library that is absent reads many folders. The CPU,
     * which is last, always starts. */
    family *of = default_family ? default_family : families;
    runtime_state state;
    while ((state = start(of, error)) == RUNTIME_ABSENT)
        of++;
    if (state == RUNTIME_BROKEN)
        return NULL;
    default_family = of;
    return open_present(of, -1, error);
}

static family *family_of_arch(const char *arch)
{
    size_t length = strlen(arch);
    if (length >= sizeof((device *)0)->arch ||
        strspn(arch, "0123456789abcdefghijklmnopqrstuvwxyz_") != length) {
        return NULL;
    }
    for (size_t i = 0; i < COUNT_OF(families); i++) {
        const char *prefix = families[i].arch_prefix;
        if (prefix && !strncmp(arch, prefix, strlen(prefix)) &&
            isdigit((unsigned char)arch[strlen(prefix)])) {
            return &families[i];
        }
    }
    return NULL;
}

static const device *open_named(const char *request, const char *origin, char *error)
{
    family *of = family_of_arch(request);
    if (of) {
        device wanted = {.kind = of->kind, .is_offline = true, .runtime = of->runtime};
        snprintf(wanted.name, sizeof wanted.name, "%s", request);
        snprintf(wanted.arch, sizeof wanted.arch, "%s", request);
        return intern(wanted, error);
    }
    size_t length = strcspn(request, ":");
    const char *rest = request + length;
    long ordinal = -1;
    if (rest[0] == ':' && isdigit((unsigned char)rest[1])) {
        char *end;
        ordinal = strtol(rest + 1, &end, 10);
        rest = end;
    }
    of = family_named(request, length);
    if (!of || *rest) {
        player_fail(error,
                    "%s '%.100s' is not cpu, hip[:n], cuda[:n], or an architecture such as gfx942",
                    origin, request);
        return NULL;
    }
    char cause[ERROR_SIZE];
    if (start(of, cause) != RUNTIME_READY) {
        player_fail(error, "%s '%.100s' is not available: %.1500s", origin, request, cause);
        return NULL;
    }
    return open_present(of, ordinal, error);
}

const device *device_open(const char *request, char *error)
{
    const char *origin = "device";
    if (!request || !*request) {
        origin = "HIPDNN_DEVICE";
        request = setting(origin);
    }
    pthread_mutex_lock(&lock);
    const device *found = request ? open_named(request, origin, error) : open_default(error);
    pthread_mutex_unlock(&lock);
    return found;
}

/* Copies `text` with the escapes that the inside of a JSON string needs. */
static void escape_json(const char *text, char *escaped, size_t size)
{
    size_t used = 0;
    for (; text && *text && used + sizeof "\\u0000" < size; text++) {
        unsigned char byte = (unsigned char)*text;
        bool is_special = byte < ' ' || byte == '"' || byte == '\\';
        used += (size_t)snprintf(escaped + used, size - used, is_special ? "\\u%04x" : "%c", byte);
    }
    escaped[used] = '\0';
}

int device_describe(const device *self, char *text, size_t size)
{
    char product[sizeof self->product];
    char library[1024];
    escape_json(self->product, product, sizeof product);
    escape_json(self->library, library, sizeof library);
    return snprintf(text, size,
                    "{\"name\": \"%s\", \"kind\": \"%s\", \"arch\": \"%s\", \"product\": \"%s\", "
                    "\"is_offline\": %s, \"warp_size\": %d, \"compute_units\": %d, "
                    "\"shared_bytes\": %d, \"cache_bytes\": %" PRId64 ", \"max_threads\": %d, "
                    "\"memory_bytes\": %" PRIu64 ", \"kind_count\": %d, \"library\": \"%s\"}",
                    self->name, device_kind_name(self->kind), self->arch, product,
                    self->is_offline ? "true" : "false", self->warp_size, self->compute_units,
                    self->shared_bytes, self->cache_bytes, self->max_threads, self->memory_bytes,
                    self->kind_count, library);
}

bool device_enter(const device *self, device_scope *scope, char *error)
{
    if (self->is_offline) {
        return player_fail(error,
                           "device '%s' only builds and serializes plans; load the plan on a "
                           "handle of a real GPU to run it",
                           self->name);
    }
    if (inherited_kinds & self->kind)
        return player_fail(error, "%s", FORK_MESSAGE);
    return self->runtime->enter(self, scope, error);
}

/* Leaves the device after one call of its runtime, and judges that call's result. */
static bool finish(const device *self, const device_scope *scope, int result, const char *action,
                   char *error)
{
    self->runtime->leave(scope);
    return self->runtime->succeeded(result, action, error);
}

bool device_synchronize(const device *self, char *error)
{
    device_scope scope;
    return device_enter(self, &scope, error) &&
           finish(self, &scope, self->runtime->synchronize(), "waiting for the device", error);
}

bool device_event_create(const device *self, void **event, char *error)
{
    device_scope scope;
    return device_enter(self, &scope, error) &&
           finish(self, &scope, self->runtime->event_create(event, 0), "creating an event", error);
}

bool device_event_record(const device *self, void *event, void *stream, char *error)
{
    device_scope scope;
    return device_enter(self, &scope, error) &&
           finish(self, &scope, self->runtime->event_record(event, stream), "recording an event",
                  error);
}

bool device_event_elapsed(const device *self, void *start, void *stop, float *milliseconds,
                          char *error)
{
    device_scope scope;
    if (!device_enter(self, &scope, error))
        return false;
    int result = self->runtime->event_wait(stop);
    if (result == 0)
        result = self->runtime->event_elapsed(milliseconds, start, stop);
    return finish(self, &scope, result, "timing events", error);
}

void device_event_destroy(const device *self, void *event)
{
    device_scope scope;
    char error[ERROR_SIZE];
    if (event && device_enter(self, &scope, error)) {
        self->runtime->event_destroy(event);
        self->runtime->leave(&scope);
    }
}
