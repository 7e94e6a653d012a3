/* What the C tests share. The variable TEST_PLUGINS names the folder of the fixture plugins. */
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include <pyhipdnn.h>

#define EXPECT(condition)                                                                          \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            char message[HIPDNN_ERROR_STRING_MAX_LENGTH];                                          \
            hipdnnPeekLastErrorString_ext(message, sizeof message);                                \
            fprintf(stderr, "%s:%d: %s (last error: %s)\n", __FILE__, __LINE__, #condition,        \
                    message);                                                                      \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

enum { POOL_SIZE = 48 };

/* Everything that a scenario has made, however far it got. */
struct pool {
    hipdnnHandle_t handle;
    hipdnnBackendDescriptor_t graph;
    hipdnnBackendDescriptor_t plan;
    hipdnnBackendDescriptor_t pack;
    size_t count;
    hipdnnBackendDescriptor_t all[POOL_SIZE];
};

/* Allocations from number `first_failure` to `last_failure` fail. They count from 1. */
extern _Thread_local long allocation_count, first_failure, last_failure;

/* Points the process at the named fixtures, and the heuristic one. The list ends in NULL. */
hipdnnStatus_t use_fixtures(const char *const *names);

/* Creates a handle, builds a graph from descriptors, and plans it with a knob and executes it. */
hipdnnStatus_t build_and_execute(struct pool *pool);
/* Goes on from there: saves the graph and the plan, loads both, and executes again. */
hipdnnStatus_t save_and_reload(struct pool *pool);

/* Destroys the handle first and the rest oldest first: the least convenient order. */
void empty_pool(struct pool *pool);
