/* Kinds of pooling. */
#pragma once

typedef enum {
    HIPDNN_RESAMPLE_MAXPOOL = 1,
    HIPDNN_RESAMPLE_AVGPOOL_EXCLUDE_PADDING = 2,
    HIPDNN_RESAMPLE_AVGPOOL_INCLUDE_PADDING = 3,
} hipdnnResampleMode_t;
