/* Log severities and callbacks. A message is valid only during the call. */
#pragma once

#ifndef HIPDNN_CALLBACK_TYPES_DEFINED
#define HIPDNN_CALLBACK_TYPES_DEFINED

typedef enum {
    HIPDNN_SEV_INFO = 0,
    HIPDNN_SEV_WARN = 1,
    HIPDNN_SEV_ERROR = 2,
    HIPDNN_SEV_FATAL = 3,
    HIPDNN_SEV_OFF = 4,
} hipdnnSeverity_t;

typedef void (*hipdnnCallback_t)(hipdnnSeverity_t severity, const char *message);

#endif

/* SYNC calls on the thread that logs, ASYNC on a worker thread. */
typedef enum {
    HIPDNN_LOG_CALLBACK_SYNC = 0,
    HIPDNN_LOG_CALLBACK_ASYNC = 1,
} hipdnnLogCallbackMode_t;

typedef void *hipdnnUserLogCallbackHandle_t;

typedef void (*hipdnnUserLogCallback_t)(hipdnnUserLogCallbackHandle_t userHandle,
                                        hipdnnSeverity_t severity, const char *message);
