/* Host code objects, in the format that hipdnn_providers/cpu/image.py describes. */
#pragma once

#include "player/runtime.h"

bool cpu_image_load(const void *image, size_t size, void **module, char *error);
bool cpu_image_find(const device *self, void *module, kernel *entry, char *error);
int cpu_image_unload(void *module);
