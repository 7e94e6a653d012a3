/* The little of NVIDIA's driver API that the player uses. A test holds it against cuda.h. */
#pragma once

#include <stdint.h>

enum {
    CUDA_NOT_INITIALIZED = 3,
    CUDA_DEVICE_MAX_THREADS = 1,
    CUDA_DEVICE_WARP_SIZE = 10,
    CUDA_DEVICE_MULTIPROCESSORS = 16,
    CUDA_DEVICE_L2_BYTES = 38,
    CUDA_DEVICE_MAJOR = 75,
    CUDA_DEVICE_MINOR = 76,
    CUDA_DEVICE_OPT_IN_SHARED_BYTES = 97,
    CUDA_FUNCTION_STATIC_SHARED_BYTES = 1,
    CUDA_FUNCTION_MAX_DYNAMIC_SHARED_BYTES = 8,
    CUDA_PREFER_SHARED = 1,
    CUDA_LAUNCH_PROGRAMMATIC_SERIALIZATION = 6,
    CUDA_MAP_UINT8 = 0,
    CUDA_MAP_UINT16 = 1,
    CUDA_MAP_UINT32 = 2,
    CUDA_MAP_UINT64 = 4,
    CUDA_MAP_NOT_INTERLEAVED = 0,
    CUDA_MAP_PROMOTE_128_BYTES = 2,
    CUDA_MAP_FILL_WITH_ZEROS = 0,
};

typedef struct {
    int id;
    union {
        char bytes[64];
        void *alignment;
        int is_allowed;
    } value;
} cuda_launch_attribute;

typedef struct {
    unsigned grid[3];
    unsigned block[3];
    unsigned shared_bytes;
    void *stream;
    cuda_launch_attribute *attributes;
    unsigned attribute_count;
} cuda_launch_config;
