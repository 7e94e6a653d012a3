/* Marks the symbols that libhipdnn_backend.so exports. */
#pragma once

#ifndef HIPDNN_BACKEND_EXPORT
#define HIPDNN_BACKEND_EXPORT __attribute__((visibility("default")))
#define HIPDNN_BACKEND_DEPRECATED_EXPORT HIPDNN_BACKEND_EXPORT __attribute__((deprecated))
#endif
