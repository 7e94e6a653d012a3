/* The value that pooling sees outside its input. */
#pragma once

typedef enum {
    HIPDNN_PADDING_NOT_SET = 0,
    HIPDNN_PADDING_NEG_INF_PAD = 1,
    HIPDNN_PADDING_ZERO_PAD = 2,
} hipdnnPaddingMode_t;
