/* Whether a convolution flips its filter (CONVOLUTION) or not (CROSS_CORRELATION). */
#pragma once

typedef enum {
    HIPDNN_CONVOLUTION = 0,
    HIPDNN_CROSS_CORRELATION = 1,
} hipdnnConvolutionMode_t;
