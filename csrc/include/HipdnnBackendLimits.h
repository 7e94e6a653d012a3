/* Sizes that a client can rely on. */
#pragma once

/* The longest last-error text, with its NUL. */
#define HIPDNN_ERROR_STRING_MAX_LENGTH 2048

/* A larger graph is refused with HIPDNN_STATUS_BAD_PARAM. */
#define PYHIPDNN_MAX_GRAPH_NODES 100000
#define PYHIPDNN_MAX_GRAPH_BYTES 67108864
