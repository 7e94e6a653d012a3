/* The devices a handle can belong to. GPU runtimes are found with dlopen at first need.
 *
 * Every call is safe from any thread. One that fails returns false or NULL and writes the cause
 * to `error`, which has room for ERROR_SIZE bytes.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <hipdnn_plugin_sdk/PluginApiDataTypes.h>

#define ERROR_SIZE 2048

/* Bits, so that a plugin's devices are a mask. */
typedef enum {
    DEVICE_CPU = PYHIPDNN_DEVICE_CPU,
    DEVICE_HIP = PYHIPDNN_DEVICE_HIP,
    DEVICE_CUDA = PYHIPDNN_DEVICE_CUDA
} device_kind;

typedef struct device {
    device_kind kind;
    int ordinal;
    /* Named by architecture alone: plans build and serialize, and nothing runs. The limits below
     * are then 0, and Python's table of targets has them. */
    bool is_offline;
    char name[32];     /* what device_open takes: "cpu", "hip:0", "cuda:1", "gfx942" */
    char arch[32];     /* "gfx942", "sm_90", "x86_64" */
    char product[256]; /* "NVIDIA H100 80GB HBM3" */
    int warp_size;
    int compute_units;
    int shared_bytes;
    int max_threads;
    int64_t cache_bytes;
    uint64_t memory_bytes;
    int kind_count;      /* how many devices of this kind the process sees */
    const char *library; /* the path of the GPU runtime in use, or NULL */

    /* The player's own. */
    const struct device_runtime *runtime;
    void *context;
} device;

/* `request` is "cpu", "hip[:n]", "cuda[:n]", or an architecture ("gfx942", "sm_90") for an offline
 * device. NULL or "" means HIPDNN_DEVICE, else the current AMD GPU, else the current NVIDIA GPU,
 * else the CPU. The result lives as long as the process, and one device has one address. */
const device *device_open(const char *request, char *error);

/* "cpu", "hip" or "cuda". */
const char *device_kind_name(device_kind kind);

/* The mask for a comma-separated list of kind names; 0 if it holds anything else. */
unsigned device_kinds_parse(const char *names);

/* Writes the public fields as one JSON object, as snprintf would. */
int device_describe(const device *self, char *text, size_t size);

bool device_synchronize(const device *self, char *error);

/* Events work on the CPU too, where recording reads the clock. */
bool device_event_create(const device *self, void **event, char *error);
bool device_event_record(const device *self, void *event, void *stream, char *error);
/* Waits for `stop`. */
bool device_event_elapsed(const device *self, void *start, void *stop, float *milliseconds,
                          char *error);
/* NULL is allowed. */
void device_event_destroy(const device *self, void *event);
