#include "backend/support.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local char error_text[HIPDNN_ERROR_STRING_MAX_LENGTH];
static char folder[PATH_MAX];

void *reallocate(void *memory, size_t count, size_t size)
{
    size_t bytes;
    bool refused = __builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX;
#ifdef PYHIPDNN_FAULT_INJECTION
    refused = refused || allocation_should_fail();
#endif
    void *result = refused ? NULL : realloc(memory, bytes ? bytes : 1);
    /* Not through set_last_error: logging may allocate. */
    if (!result)
        snprintf(error_text, sizeof error_text, "out of memory for %zu elements of %zu bytes",
                 count, size);
    return result;
}

void *allocate(size_t count, size_t size)
{
    void *memory = reallocate(NULL, count, size);
    return memory ? memset(memory, 0, count * size) : NULL;
}

void *copy_bytes(const void *bytes, size_t size)
{
    char *copy = reallocate(NULL, size == SIZE_MAX ? size : size + 1, 1);
    if (!copy)
        return NULL;
    if (size)
        memcpy(copy, bytes, size);
    copy[size] = '\0';
    return copy;
}

char *format_text(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = allocate(size, 1);
    if (text) {
        va_start(arguments, format);
        vsnprintf(text, size, format, arguments);
        va_end(arguments);
    }
    return text;
}

void set_last_error(const char *format, ...)
{
    char text[sizeof error_text];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    /* Logged first, because a log callback may itself make a call that fails. */
    log_message(HIPDNN_SEV_ERROR, "%s", text);
    strcpy(error_text, text);
}

const char *last_error(void)
{
    return error_text;
}

void hipdnnPeekLastErrorString_ext(char *message, size_t maxSize)
{
    if (message && maxSize)
        snprintf(message, maxSize < sizeof error_text ? maxSize : sizeof error_text, "%s",
                 error_text);
}

void hipdnnGetLastErrorString(char *message, size_t maxSize)
{
    hipdnnPeekLastErrorString_ext(message, maxSize);
    if (message && maxSize)
        error_text[0] = '\0';
}

int64_t name_hash(const char *name)
{
    uint64_t hash = 0xCBF29CE484222325u;
    for (; *name; name++)
        hash = (hash ^ (uint8_t)*name) * 0x100000001B3u;
    return (int64_t)hash;
}

/* At load, because the library may have been named relative to a working directory that changes. */
__attribute__((constructor)) static void find_library_folder(void)
{
    Dl_info library;
    if (dladdr(folder, &library) && realpath(library.dli_fname, folder))
        *strrchr(folder, '/') = '\0';
    else
        folder[0] = '\0';
}

const char *library_folder(void)
{
    return folder;
}

const char *hipdnnVersionString_ext(void)
{
    return PYHIPDNN_VERSION ".0";
}

hipdnnStatus_t hipdnnGetVersion_ext(const char **version)
{
    REQUIRE(version);
    *version = hipdnnVersionString_ext();
    return HIPDNN_STATUS_SUCCESS;
}
