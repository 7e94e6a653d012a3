/* How a grouped matmul routes tokens to experts. */
#pragma once

typedef enum {
    HIPDNN_MOE_GROUPED_MATMUL_MODE_NONE = 0,
    HIPDNN_MOE_GROUPED_MATMUL_MODE_GATHER = 1,
    HIPDNN_MOE_GROUPED_MATMUL_MODE_SCATTER = 2,
} hipdnnMoeGroupedMatmulMode_t;
