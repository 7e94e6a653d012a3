/* What the player needs of one kind of device. A new kind is one of these and a row in device.c. */
#pragma once

#include "backend/support.h"
#include "player/device.h"

typedef struct {
    const char *symbol;
    uint32_t threads;
    uint32_t shared_bytes;
    void *function; /* from find_function */
} kernel;

#define TENSOR_MAP_MAX_RANK 5

/* A tensor that a copy engine moves a box at a time. Dims go from the innermost out. */
typedef struct {
    void *address;
    uint32_t element_bytes;
    uint32_t swizzle;
    uint32_t rank;
    uint64_t sizes[TENSOR_MAP_MAX_RANK];
    uint64_t stride_bytes[TENSOR_MAP_MAX_RANK];
    uint32_t box[TENSOR_MAP_MAX_RANK];
} boxed_tensor;

/* The kernel parameter that describes one. */
typedef struct {
    _Alignas(128) unsigned char bytes[128];
} tensor_map;

/* What `enter` displaced on this thread. */
typedef struct {
    bool switched;
    intptr_t previous;
} device_scope;

typedef enum {
    RUNTIME_READY,
    RUNTIME_ABSENT, /* no library or no device: the default device is then of another kind */
    RUNTIME_BROKEN  /* there is a device, and this process cannot use it */
} runtime_state;

/* Calls that return bool write the cause of a failure to `error`. */
typedef struct device_runtime {
    /* Called under a lock until it gives READY. `count` is then the number of devices. */
    runtime_state (*start)(int *count, char *error);
    int (*current_ordinal)(void);
    /* Fills in the device whose kind and ordinal are set. */
    bool (*describe)(device *self, char *error);

    /* Whether `result` is 0. If not, says that `action` failed, and what the code means. */
    bool (*succeeded)(int result, const char *action, char *error);

    /* Every call below is made between these two, which make the device current on this thread. */
    bool (*enter)(const device *self, device_scope *scope, char *error);
    void (*leave)(const device_scope *scope);

    /* `image` is 16-byte aligned, is followed by a NUL, and outlives the module. */
    bool (*load_module)(const void *image, size_t size, void **module, char *error);
    bool (*find_function)(const device *self, void *module, kernel *entry, char *error);
    /* `parameters[i]` points to the bytes of parameter i. No extent of `grid` is 0. */
    bool (*launch)(const kernel *entry, const uint32_t grid[3], void **parameters,
                   bool starts_early, void *stream, char *error);
    /* NULL where there is no such copy engine. Touches no device memory. */
    bool (*encode_tensor_map)(const boxed_tensor *tensor, tensor_map *map, char *error);

    /* These give a result for `succeeded`. HIP and CUDA both have them with just these signatures,
     * so `start` fills them from the library. */
    int (*unload_module)(void *module);
    int (*synchronize)(void);
    int (*event_create)(void **event, unsigned flags);
    int (*event_record)(void *event, void *stream);
    int (*event_wait)(void *event);
    int (*event_elapsed)(float *milliseconds, void *start, void *stop);
    int (*event_destroy)(void *event);

    uint32_t max_grid[3];
} device_runtime;

extern device_runtime cpu_runtime, cuda_runtime, hip_runtime;

/* `enter`, after refusing an offline device or a GPU inherited through fork. */
bool device_enter(const device *self, device_scope *scope, char *error);

/* Formats into `error` and returns false. */
bool player_fail(char *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* A function of a library, and the function pointer that is to hold it. */
typedef struct {
    const char *name;
    void *slot;
} library_symbol;

bool resolve_symbols(void *library, const library_symbol *symbols, size_t count, char *error);

/* The file that holds `address`. */
const char *library_path_of(const void *address);

extern const char FORK_MESSAGE[];
