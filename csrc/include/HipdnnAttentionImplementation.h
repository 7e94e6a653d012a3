/* A hint on how to run attention. */
#pragma once

typedef enum {
    HIPDNN_ATTENTION_IMPLEMENTATION_AUTO_EXT = 0,
    HIPDNN_ATTENTION_IMPLEMENTATION_COMPOSITE_EXT = 1,
    HIPDNN_ATTENTION_IMPLEMENTATION_UNIFIED_EXT = 2,
} hipdnnAttentionImplementation_t;
