/* One element of type HIPDNN_TYPE_FLATBUFFER_DATA_STRUCT_EXT. */
#pragma once

#include <stddef.h>

/* Copied by a set. After a get, the bytes live as long as the descriptor. */
typedef struct {
    const void *ptr;
    size_t size;
} hipdnnBackendFlatbufferData_t;
