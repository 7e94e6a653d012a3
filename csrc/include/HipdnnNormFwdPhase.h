/* Whether a normalization also writes the statistics that its backward pass needs. */
#pragma once

typedef enum {
    HIPDNN_NORM_FWD_INFERENCE = 1,
    HIPDNN_NORM_FWD_TRAINING = 2,
} hipdnnNormFwdPhase_t;

/* Names that other hipDNN releases use. */
#define HIPDNN_NORM_FWD_PHASE_INFERENCE HIPDNN_NORM_FWD_INFERENCE
#define HIPDNN_NORM_FWD_PHASE_TRAINING HIPDNN_NORM_FWD_TRAINING
