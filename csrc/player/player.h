/* The player: loads an encoded launch list and replays it, with no Python.
 *
 * hipdnn_plugin_sdk/encoding.py writes the format and describes it. `error` has room for ERROR_SIZE
 * bytes.
 */
#pragma once

#include "backend/support.h"
#include "player/device.h"

typedef struct program program;

/* The arguments of one execute, as the plugin ABI gives them. */
typedef struct {
    void *stream;
    void *workspace;
    const hipdnnPluginDeviceBuffer_t *buffers;
    uint32_t buffer_count;
    const pyhipdnnOverrides_t *overrides; /* or NULL */
} execution;

/* Runs in place of the launches of a program that has a recipe. `frame` has the address of each of
 * the program's tensors and then, if there are overrides, each tensor's dims and strides. */
typedef hipdnnPluginStatus_t (*program_delegate)(void *user, const execution *call, byte_span frame,
                                                 char *error);

/* Checks and copies `encoded`, which may be any bytes, and loads its kernels on the device.
 * BAD_PARAM: they are damaged, of another format version, or for another target. */
hipdnnPluginStatus_t program_load(byte_span encoded, const device *on, program **result,
                                  char *error);
/* NULL is allowed. */
void program_destroy(program *self);

/* The results of these four live as long as the program. */
byte_span program_encoded(const program *self);
/* What Python builds the plan from, if Python executes it; otherwise empty. */
byte_span program_recipe(const program *self);
/* JSON that describes the launches. */
const char *program_report(const program *self);
size_t program_workspace_bytes(const program *self);

/* Checks the call (BAD_PARAM, with nothing launched), then launches. Threads may run one program at
 * once. Takes no lock and waits for nothing; it allocates only when threads collide on a program of
 * thousands of tensors. */
hipdnnPluginStatus_t program_execute(program *self, const execution *call,
                                     program_delegate delegate, void *user, char *error);
