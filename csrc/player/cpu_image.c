#include "player/cpu_image.h"

#include <errno.h>
#include <math.h>
#include <string.h>
#include <sys/mman.h>

#define MAGIC "HDNNCPU1"

typedef void (*any_function)(void);

typedef struct {
    char name[24];
    any_function address;
} image_import;

typedef struct {
    char magic[8];
    char symbol[32];
    uint64_t size;
    uint64_t entry;
    uint64_t import_count;
    image_import imports[];
} image_header;

/* clang-format off */
#define IMPORT(name) {#name, (any_function)name}
#define BOTH_WIDTHS(name) IMPORT(name), IMPORT(name##f)
/* clang-format on */

/* All that a kernel may call. */
static const image_import importable[] = {
    BOTH_WIDTHS(ceil), BOTH_WIDTHS(cos),  BOTH_WIDTHS(floor), BOTH_WIDTHS(fmod),
    BOTH_WIDTHS(pow),  BOTH_WIDTHS(rint), BOTH_WIDTHS(sin),   BOTH_WIDTHS(tan),
    IMPORT(erf),       IMPORT(exp),       IMPORT(expm1),      IMPORT(log),
    IMPORT(log1p),     IMPORT(tanh),      IMPORT(memcpy),     IMPORT(memset),
};

static bool is_well_formed(const image_header *header, size_t size)
{
    return size >= sizeof *header && !memcmp(header->magic, MAGIC, sizeof header->magic) &&
           header->size == size && header->entry < size &&
           header->import_count <= (size - sizeof *header) / sizeof(image_import);
}

static bool resolve(image_import *wanted, char *error)
{
    for (size_t i = 0; i < COUNT_OF(importable); i++) {
        if (!strncmp(wanted->name, importable[i].name, sizeof wanted->name)) {
            wanted->address = importable[i].address;
            return true;
        }
    }
    return player_fail(error, "it calls '%.24s', which host kernels cannot", wanted->name);
}

bool cpu_image_load(const void *image, size_t size, void **module, char *error)
{
    if (!is_well_formed(image, size))
        return player_fail(error, "its code is not a host kernel image");
    image_header *mapped =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED)
        return player_fail(error, "cannot map %zu bytes of code: %s", size, strerror(errno));
    memcpy(mapped, image, size);
    bool is_ready = true;
    for (size_t i = 0; is_ready && i < mapped->import_count; i++)
        is_ready = resolve(&mapped->imports[i], error);
    if (is_ready && mprotect(mapped, size, PROT_READ | PROT_EXEC) != 0)
        is_ready = player_fail(error, "the system forbids running new code: %s", strerror(errno));
    if (!is_ready) {
        munmap(mapped, size);
        return false;
    }
    __builtin___clear_cache((char *)mapped, (char *)mapped + size);
    *module = mapped;
    return true;
}

bool cpu_image_find(const device *self, void *module, kernel *entry, char *error)
{
    (void)self;
    const image_header *header = module;
    if (strncmp(header->symbol, entry->symbol, sizeof header->symbol) != 0)
        return player_fail(error, "its image holds '%.32s' instead", header->symbol);
    entry->function = (char *)module + header->entry;
    return true;
}

int cpu_image_unload(void *module)
{
    return munmap(module, ((const image_header *)module)->size) == 0 ? 0 : errno;
}
