/* The threads that run host kernels. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Each thread's scratch memory. hipdnn_providers/cpu/function.py has the same number. */
#define CPU_SCRATCH_BYTES (8 << 20)

/* One task of a launch. `scratch` is aligned to a page and holds nothing of use on entry. */
typedef void (*cpu_kernel)(void **parameters, int64_t task, void *scratch);

/* Settles how many threads run a launch, the calling one included. It starts none. */
bool cpu_pool_size(int *count, char *error);

/* Runs tasks 0 to `task_count` - 1 in any order, and returns when all are done. */
bool cpu_pool_run(cpu_kernel function, void **parameters, int64_t task_count, char *error);
