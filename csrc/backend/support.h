/* Memory, errors, logging and settings, for all of libhipdnn_backend.so. */
#pragma once

#include <stdlib.h>

#include <pyhipdnn.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define PRINTF_LIKE(index) __attribute__((format(printf, index, (index) + 1)))

#define OUT_OF_MEMORY HIPDNN_STATUS_ALLOC_FAILED

/* Returns from the caller if the call fails. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        hipdnnStatus_t tried = (call);                                                             \
        if (tried != HIPDNN_STATUS_SUCCESS)                                                        \
            return tried;                                                                          \
    } while (0)

/* Returns from the caller, naming the argument, if it is null. */
#define REQUIRE(pointer)                                                                           \
    do {                                                                                           \
        if ((pointer) == NULL)                                                                     \
            return fail(HIPDNN_STATUS_BAD_PARAM_NULL_POINTER, "%s: %s is null", __func__,          \
                        #pointer);                                                                 \
    } while (0)

typedef hipdnnPluginConstData_t byte_span;

/* Every allocation goes through reallocate, so that tests can fail each in turn. These give
 * NULL only on failure, having set the last error. The memory goes back through free. */
void *reallocate(void *memory, size_t count, size_t size);
void *allocate(size_t count, size_t size);        /* zeroed */
void *copy_bytes(const void *bytes, size_t size); /* followed by a NUL */
char *copy_text(const char *text);
char *format_text(const char *format, ...) PRINTF_LIKE(1);

/* Makes room for one more in the array that `items` points to, which only this has ever sized. */
bool list_grow(void *items, size_t count, size_t size);

#define LIST_OF(type)                                                                              \
    struct {                                                                                       \
        type *items;                                                                               \
        size_t count;                                                                              \
    }

/* Appends an item to a LIST_OF, giving false when out of memory. */
#define LIST_PUSH(list, ...)                                                                       \
    (list_grow(&(list)->items, (list)->count, sizeof *(list)->items) &&                            \
     ((list)->items[(list)->count++] = (__VA_ARGS__), true))

#ifdef PYHIPDNN_FAULT_INJECTION
/* The test program's: whether the allocation now asked for should fail. */
bool allocation_should_fail(void);
#endif

/* Sets the calling thread's last error and logs it. An argument may be last_error() itself. */
void set_last_error(const char *format, ...) PRINTF_LIKE(1);
const char *last_error(void);
#define fail(status, ...) (set_last_error(__VA_ARGS__), (hipdnnStatus_t)(status))

void log_message(hipdnnSeverity_t severity, const char *format, ...) PRINTF_LIKE(2);
hipdnnSeverity_t log_level(void);
void store_log_level(hipdnnSeverity_t level);

/* The id of an engine or a heuristic policy: the 64-bit FNV-1a hash of its name. */
int64_t name_hash(const char *name);

/* Reads the next of a list of names and numbers, separated by commas, and moves `list` past it.
 * False at the end. */
bool next_id(const char **list, int64_t *id);

/* An environment variable, or NULL if it is unset or empty. */
static inline const char *setting(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

/* The folder that holds this library. */
const char *library_folder(void);
