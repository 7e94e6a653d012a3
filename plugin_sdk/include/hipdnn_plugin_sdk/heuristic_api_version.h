/* The version of the heuristic plugin API. A plugin must match its major number. */
#pragma once

#define HIPDNN_HEURISTIC_API_VERSION_MAJOR 0
#define HIPDNN_HEURISTIC_API_VERSION_MINOR 0
#define HIPDNN_HEURISTIC_API_VERSION_PATCH 1
#define HIPDNN_HEURISTIC_API_VERSION "0.0.1"
