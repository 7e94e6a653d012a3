/* A test double of libamdhip64.so. Device memory is host memory, and work is done when the call
 * returns. It refuses what the real runtime would: foreign handles and addresses, launches past the
 * limits, a kernel of another device, and waiting or allocating during a stream capture.
 *
 * HIP_DOUBLE_ARCH, _DEVICES, _WARP_SIZE, _COMPUTE_UNITS and _SHARED_BYTES describe the GPU.
 * HIP_DOUBLE_LOG names a file that gets a line for each launch, with the first
 * HIP_DOUBLE_LOG_POINTERS parameters.
 */
#define _GNU_SOURCE
#include <elf.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "player/hip_api.h"

enum {
    SUCCESS = 0,
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    INVALID_CONFIGURATION = 9,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    INVALID_IMAGE = 200,
    INVALID_HANDLE = 400,
    NOT_FOUND = 500,
    LAUNCH_FAILURE = 719,
    CAPTURE_UNSUPPORTED = 900,
};

#define MEMORY_BYTES ((size_t)16 << 30)
#define MAX_THREADS 1024
#define ATTRIBUTE_CAN_WAIT_FOR_VALUE 10013

typedef enum { MEMORY, STREAM, EVENT, MODULE, FUNCTION, KIND_COUNT } kind;

/* Every handle and allocation is the `content` of one of these. */
typedef struct object {
    struct object *next;
    kind kind;
    int device;
    size_t size;
    struct object *module;    /* of a function */
    struct object *functions; /* of a module; they are chained by `next` */
    _Alignas(256) char content[];
} object;

typedef struct {
    const char *symbol;
    const char *image;
    size_t image_size;
    unsigned grid[3];
    unsigned block[3];
    unsigned shared_bytes;
    int device;
    void *stream;
    void **parameters;
} launch_record;

/* These are for tests to read and set. The callback returns nonzero to fail the launch. */
int (*hipDoubleOnLaunch)(const launch_record *launch);
bool hipDoubleIsCapturing;
atomic_long hipDoubleLive[KIND_COUNT];
atomic_long hipDoubleLaunches;
atomic_long hipDoubleWaits;
_Atomic unsigned *hipDoubleAwaitedWord;
unsigned hipDoubleAwaitedValue;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static object *objects;
static _Thread_local int current_device;

static long setting(const char *name, long otherwise)
{
    const char *text = getenv(name);
    return text ? atol(text) : otherwise;
}

static unsigned shared_limit;
static const char *log_path;

__attribute__((constructor)) static void read_settings(void)
{
    shared_limit = (unsigned)setting("HIP_DOUBLE_SHARED_BYTES", 65536);
    log_path = getenv("HIP_DOUBLE_LOG");
}

static object *object_of(const void *content)
{
    return (object *)((char *)content - offsetof(object, content));
}

static int create(void **content, kind wanted, size_t size, object **list)
{
    object *made;
    if (size > MEMORY_BYTES || posix_memalign((void **)&made, 256, sizeof *made + size + 1))
        return OUT_OF_MEMORY;
    pthread_mutex_lock(&lock);
    *made = (object){.next = *list, .kind = wanted, .device = current_device, .size = size};
    *list = made;
    pthread_mutex_unlock(&lock);
    hipDoubleLive[wanted]++;
    /* Fresh device memory holds rubbish. This pattern is NaN in every float type. */
    memset(made->content, wanted == MEMORY ? 0xFF : 0, size + 1);
    *content = made->content;
    return SUCCESS;
}

static object **find(const void *content, kind wanted)
{
    object **link = &objects;
    while (*link && ((*link)->content != content || (*link)->kind != wanted))
        link = &(*link)->next;
    return link;
}

static bool exists(const void *content, kind wanted)
{
    pthread_mutex_lock(&lock);
    bool found = *find(content, wanted);
    pthread_mutex_unlock(&lock);
    return found;
}

static int destroy(void *content, kind wanted)
{
    pthread_mutex_lock(&lock);
    object **link = find(content, wanted);
    object *found = *link;
    if (found)
        *link = found->next;
    pthread_mutex_unlock(&lock);
    if (!found)
        return INVALID_HANDLE;
    while (found->functions) {
        object *function = found->functions;
        found->functions = function->next;
        hipDoubleLive[FUNCTION]--;
        free(function);
    }
    hipDoubleLive[wanted]--;
    free(found);
    return SUCCESS;
}

/* False for null, and for a range that starts in an allocation and runs past its end. */
static bool is_valid_range(const char *start, size_t size)
{
    bool is_valid = start != NULL;
    pthread_mutex_lock(&lock);
    for (object *at = objects; at; at = at->next)
        if (at->kind == MEMORY && start >= at->content && start < at->content + at->size)
            is_valid = size <= (size_t)(at->content + at->size - start);
    pthread_mutex_unlock(&lock);
    return is_valid;
}

static bool is_stream(void *stream)
{
    return !stream || exists(stream, STREAM);
}

static int wait_for_work(void)
{
    if (hipDoubleIsCapturing)
        return CAPTURE_UNSUPPORTED;
    hipDoubleWaits++;
    while (hipDoubleAwaitedWord && *hipDoubleAwaitedWord < hipDoubleAwaitedValue)
        nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
    hipDoubleAwaitedWord = NULL;
    return SUCCESS;
}

const char *hipGetErrorName(int error)
{
    return error == NOT_FOUND        ? "hipErrorNotFound"
           : error == INVALID_IMAGE  ? "hipErrorInvalidImage"
           : error == NO_DEVICE      ? "hipErrorNoDevice"
           : error == LAUNCH_FAILURE ? "hipErrorLaunchFailure"
                                     : "hipError";
}

const char *hipGetErrorString(int error)
{
    return error ? "refused by the double" : "no error";
}

int hipGetDeviceCount(int *count)
{
    *count = (int)setting("HIP_DOUBLE_DEVICES", 1);
    return *count ? SUCCESS : NO_DEVICE;
}

int hipGetDevice(int *device)
{
    *device = current_device;
    return SUCCESS;
}

int hipSetDevice(int device)
{
    if (device < 0 || device >= setting("HIP_DOUBLE_DEVICES", 1))
        return INVALID_DEVICE;
    current_device = device;
    return SUCCESS;
}

int hipGetDevicePropertiesR0600(hip_properties *properties, int device)
{
    const char *arch = getenv("HIP_DOUBLE_ARCH");
    *properties = (hip_properties){
        .memory_bytes = MEMORY_BYTES,
        .shared_bytes = shared_limit,
        .warp_size = (int)setting("HIP_DOUBLE_WARP_SIZE", 64),
        .max_threads = MAX_THREADS,
        .compute_units = (int)setting("HIP_DOUBLE_COMPUTE_UNITS", 304),
        .cache_bytes = 4 << 20,
    };
    snprintf(properties->name, sizeof properties->name, "HIP \"double\" %d", device);
    snprintf(properties->arch, sizeof properties->arch, "%s:sramecc+:xnack-",
             arch ? arch : "gfx942");
    return SUCCESS;
}

int hipDeviceGetAttribute(int *value, int attribute, int device)
{
    (void)device;
    *value = 1;
    return attribute == ATTRIBUTE_CAN_WAIT_FOR_VALUE ? SUCCESS : INVALID_VALUE;
}

int hipMalloc(void **address, size_t size)
{
    return hipDoubleIsCapturing ? CAPTURE_UNSUPPORTED : create(address, MEMORY, size, &objects);
}

int hipExtMallocWithFlags(void **address, size_t size, unsigned flags)
{
    return flags == 2 && size == 8 ? hipMalloc(address, size) : INVALID_VALUE;
}

int hipFree(void *address)
{
    return hipDoubleIsCapturing ? CAPTURE_UNSUPPORTED : destroy(address, MEMORY);
}

int hipMemcpyAsync(void *to, const void *from, size_t size, int direction, void *stream)
{
    (void)direction;
    if (!is_stream(stream) || !is_valid_range(to, size) || !is_valid_range(from, size))
        return INVALID_VALUE;
    memmove(to, from, size);
    return SUCCESS;
}

int hipMemcpy(void *to, const void *from, size_t size, int direction)
{
    int status = wait_for_work();
    return status ? status : hipMemcpyAsync(to, from, size, direction, NULL);
}

int hipMemsetAsync(void *to, int byte, size_t size, void *stream)
{
    if (!is_stream(stream) || !is_valid_range(to, size))
        return INVALID_VALUE;
    memset(to, byte, size);
    return SUCCESS;
}

int hipStreamCreateWithFlags(void **stream, unsigned flags)
{
    (void)flags;
    return create(stream, STREAM, 0, &objects);
}

int hipStreamDestroy(void *stream)
{
    return destroy(stream, STREAM);
}

int hipStreamSynchronize(void *stream)
{
    return is_stream(stream) ? wait_for_work() : INVALID_HANDLE;
}

int hipDeviceSynchronize(void)
{
    return wait_for_work();
}

/* Later launches still run at once; only waiting is held up. */
int hipStreamWaitValue32(void *stream, void *word, unsigned value, unsigned flags, unsigned mask)
{
    if (!is_stream(stream) || !exists(word, MEMORY) || flags != 0 || mask != 0xFFFFFFFF)
        return INVALID_VALUE;
    hipDoubleAwaitedValue = value;
    hipDoubleAwaitedWord = word;
    return SUCCESS;
}

int hipEventCreate(void **event)
{
    return create(event, EVENT, sizeof(double), &objects);
}

int hipEventCreateWithFlags(void **event, unsigned flags)
{
    return flags ? INVALID_VALUE : hipEventCreate(event);
}

int hipEventDestroy(void *event)
{
    return destroy(event, EVENT);
}

int hipEventRecord(double *event, void *stream)
{
    if (!exists(event, EVENT) || !is_stream(stream))
        return INVALID_HANDLE;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    *event = (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
    return SUCCESS;
}

int hipEventSynchronize(void *event)
{
    return exists(event, EVENT) ? wait_for_work() : INVALID_HANDLE;
}

int hipEventElapsedTime(float *milliseconds, double *start, double *stop)
{
    if (!exists(start, EVENT) || !exists(stop, EVENT) || *start == 0 || *stop == 0)
        return INVALID_HANDLE;
    *milliseconds = (float)(*stop - *start);
    return SUCCESS;
}

/* An AMD code object, or the text that `fake_image` makes. 0 for anything else. */
static size_t image_size(const void *image)
{
    if (!strncmp(image, "{\"fake\"", 7))
        return strlen(image);
    if (strncmp(image, ELFMAG, SELFMAG))
        return 0;
    Elf64_Ehdr header;
    memcpy(&header, image, sizeof header);
    return header.e_machine == EM_AMDGPU ? header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr) : 0;
}

int hipModuleLoadData(void **module, const void *image)
{
    size_t size = image_size(image);
    int status = hipDoubleIsCapturing ? CAPTURE_UNSUPPORTED
                 : size               ? create(module, MODULE, size, &objects)
                                      : INVALID_IMAGE;
    if (status == SUCCESS)
        memcpy(*module, image, size);
    return status;
}

int hipModuleUnload(void *module)
{
    return hipDoubleIsCapturing ? CAPTURE_UNSUPPORTED : destroy(module, MODULE);
}

int hipModuleGetFunction(void **function, void *module, const char *symbol)
{
    if (!exists(module, MODULE))
        return INVALID_HANDLE;
    object *owner = object_of(module);
    char descriptor[1024];
    snprintf(descriptor, sizeof descriptor, "%s.kd", symbol);
    if (!memmem(module, owner->size, descriptor, strlen(descriptor)))
        return NOT_FOUND;
    pthread_mutex_lock(&lock);
    object *known = owner->functions;
    while (known && !(known->module && !strcmp(known->content, symbol)))
        known = known->next;
    pthread_mutex_unlock(&lock);
    if (known) {
        *function = known->content;
        return SUCCESS;
    }
    int status = create(function, FUNCTION, strlen(symbol), &owner->functions);
    if (status == SUCCESS) {
        pthread_mutex_lock(&lock);
        strcpy(*function, symbol);
        object_of(*function)->module = owner;
        pthread_mutex_unlock(&lock);
    }
    return status;
}

static void log_launch(const launch_record *launch)
{
    FILE *file = fopen(log_path, "a");
    if (!file)
        return;
    fprintf(file, "%s grid=%u,%u,%u threads=%u", launch->symbol, launch->grid[0], launch->grid[1],
            launch->grid[2], launch->block[0]);
    for (long i = 0; i < setting("HIP_DOUBLE_LOG_POINTERS", 0); i++)
        fprintf(file, " %s",
                exists(*(void **)launch->parameters[i], MEMORY) ? "allocation" : "other");
    fputc('\n', file);
    fclose(file);
}

int hipModuleLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                          unsigned block_x, unsigned block_y, unsigned block_z,
                          unsigned shared_bytes, void *stream, void **parameters, void **extra)
{
    if (!function || extra || !is_stream(stream))
        return INVALID_HANDLE;
    const object *module = object_of(function)->module;
    if (module->device != current_device)
        return INVALID_DEVICE;
    unsigned long threads = (unsigned long)block_x * block_y * block_z;
    if (!grid_x || !grid_y || !grid_z || !threads || threads > MAX_THREADS ||
        (unsigned long)grid_x * block_x > 0xFFFFFFFF || shared_bytes > shared_limit)
        return INVALID_CONFIGURATION;
    const launch_record launch = {function,
                                  module->content,
                                  module->size,
                                  {grid_x, grid_y, grid_z},
                                  {block_x, block_y, block_z},
                                  shared_bytes,
                                  current_device,
                                  stream,
                                  parameters};
    hipDoubleLaunches++;
    if (log_path)
        log_launch(&launch);
    return hipDoubleOnLaunch && hipDoubleOnLaunch(&launch) ? LAUNCH_FAILURE : SUCCESS;
}
