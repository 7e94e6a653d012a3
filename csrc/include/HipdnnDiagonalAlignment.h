/* The corner of the score matrix that an attention band's diagonal passes through. */
#pragma once

typedef enum {
    HIPDNN_DIAGONAL_ALIGNMENT_TOP_LEFT_EXT = 0,
    HIPDNN_DIAGONAL_ALIGNMENT_BOTTOM_RIGHT_EXT = 1,
} hipdnnDiagonalAlignment_t;
