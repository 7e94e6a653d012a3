/* Loaded code objects, shared by all the plans of a process that hold the same bytes.
 *
 * Releasing one never calls the GPU runtime, so a plan may be destroyed while its kernels still
 * run, during a stream capture, in a forked child, or at exit. Unused modules are unloaded later,
 * by a load that finds too many of them.
 */
#pragma once

#include "player/runtime.h"

typedef struct module module;

/* These two need the device to be current. */
module *module_acquire(const device *on, const void *image, size_t size, char *error);
bool module_find_function(module *self, kernel *entry, char *error);

/* NULL is allowed. */
void module_release(module *self);
