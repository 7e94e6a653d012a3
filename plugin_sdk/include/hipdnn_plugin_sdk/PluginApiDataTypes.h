/* Types shared by all plugins. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include <HipdnnBackendCallbackTypes.h>
#include <HipdnnStream.h>

#define HIPDNN_PLUGIN_ERROR_STRING_MAX_LENGTH 2048

typedef enum {
    HIPDNN_PLUGIN_STATUS_SUCCESS = 0,
    HIPDNN_PLUGIN_STATUS_BAD_PARAM = 1,
    HIPDNN_PLUGIN_STATUS_INVALID_VALUE = 2,
    HIPDNN_PLUGIN_STATUS_INTERNAL_ERROR = 3,
    HIPDNN_PLUGIN_STATUS_ALLOC_FAILED = 4,
    HIPDNN_PLUGIN_STATUS_NOT_APPLICABLE = 5,
    HIPDNN_PLUGIN_STATUS_NOT_INITIALIZED = 6,
} hipdnnPluginStatus_t;

typedef enum {
    HIPDNN_PLUGIN_TYPE_UNSPECIFIED = 0,
    HIPDNN_PLUGIN_TYPE_ENGINE = 1,
    HIPDNN_PLUGIN_TYPE_HEURISTIC = 2,
} hipdnnPluginType_t;

typedef struct {
    const void *ptr;
    size_t size;
} hipdnnPluginConstData_t;

/* A device address, but a host one for a pass-by-value tensor. */
typedef struct {
    int64_t uid;
    void *ptr;
} hipdnnPluginDeviceBuffer_t;

typedef struct HipdnnEnginePluginHandle *hipdnnEnginePluginHandle_t;
typedef struct HipdnnEnginePluginExecutionContext *hipdnnEnginePluginExecutionContext_t;

/* Kinds of device, as bits. An addition of this implementation. */
enum {
    PYHIPDNN_DEVICE_CPU = 1,
    PYHIPDNN_DEVICE_HIP = 2,
    PYHIPDNN_DEVICE_CUDA = 4,
    PYHIPDNN_DEVICE_ALL = 7,
};
