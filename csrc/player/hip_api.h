/* The fields of hipDeviceProp_tR0600 (ROCm 6 and later) that the player reads. A test holds their
 * offsets against hip_runtime_api.h. */
#pragma once

#include <stddef.h>

typedef struct {
    char name[256];
    char unused_0[32];
    size_t memory_bytes;
    size_t shared_bytes;
    char unused_1[4];
    int warp_size;
    char unused_2[8];
    int max_threads;
    char unused_3[64];
    int compute_units;
    char unused_4[224];
    int cache_bytes;
    char unused_5[540];
    char arch[256];
    char unused_6[56];
} hip_properties;
