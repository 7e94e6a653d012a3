/* How an engine heuristic ranks engines. */
#pragma once

typedef enum {
    HIPDNN_HEUR_MODE_FALLBACK = 0,
} hipdnnBackendHeurMode_t;
