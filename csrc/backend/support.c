#include "backend/support.h"

#include <ctype.h>
#include <dlfcn.h>
#include <errno.h>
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

char *copy_text(const char *text)
{
    return copy_bytes(text, strlen(text));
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

bool list_grow(void *items, size_t count, size_t size)
{
    /* The array is full whenever the count is a power of two. */
    if (count & (count - 1))
        return true;
    void *array;
    memcpy(&array, items, sizeof array);
    if ((array = reallocate(array, count ? 2 * count : 1, size)))
        memcpy(items, &array, sizeof array);
    return array != NULL;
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

static int64_t hash_letters(const char *letters, size_t count)
{
    uint64_t hash = 0xCBF29CE484222325u;
    for (size_t index = 0; index < count; index++)
        hash = (hash ^ (uint8_t)letters[index]) * 0x100000001B3u;
    return (int64_t)hash;
}

int64_t name_hash(const char *name)
{
    return hash_letters(name, strlen(name));
}

bool next_id(const char **list, int64_t *id)
{
    const char *word = *list;
    while (*word == ',' || isspace((unsigned char)*word))
        word++;
    size_t length = strcspn(word, ",");
    if (!length)
        return false;
    *list = word + length;
    while (isspace((unsigned char)word[length - 1]))
        length--;
    bool is_hexadecimal = word[0] == '0' && tolower((unsigned char)word[1]) == 'x';
    char *end;
    errno = 0;
    uint64_t number = strtoull(word, &end, is_hexadecimal ? 16 : 10);
    *id = end == word + length && !errno ? (int64_t)number : hash_letters(word, length);
    return true;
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
