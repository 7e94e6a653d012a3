/* The functions of PluginApi.h, for engine and heuristic fixtures alike. */
#include <stdlib.h>
#include <string.h>

#include "fixture.h"

struct fixture_record test_plugin_record;

static _Thread_local const char *last_message = "";
static _Atomic hipdnnCallback_t log_callback;

hipdnnPluginStatus_t fixture_fail(const char *message)
{
    hipdnnCallback_t callback = log_callback;
    if (callback)
        callback(HIPDNN_SEV_WARN, message);
    last_message = message;
    return HIPDNN_PLUGIN_STATUS_INTERNAL_ERROR;
}

bool has_fault(const char *name)
{
    const char *fault = fixture->obeys_fault ? getenv("TEST_PLUGIN_FAULT") : NULL;
    return fault && strcmp(fault, name) == 0;
}

void *copy_counted(const void *bytes, size_t size)
{
    void *copy = malloc(size);
    test_plugin_record.live_objects += copy != NULL;
    return copy ? memcpy(copy, bytes, size) : NULL;
}

hipdnnPluginStatus_t free_counted(const void *memory)
{
    test_plugin_record.live_objects -= memory != NULL;
    free((void *)memory);
    return HIPDNN_PLUGIN_STATUS_SUCCESS;
}

hipdnnPluginStatus_t hipdnnPluginGetName(const char **name)
{
    *name = has_fault("null_name") ? NULL : fixture->name;
    return HIPDNN_PLUGIN_STATUS_SUCCESS;
}

hipdnnPluginStatus_t hipdnnPluginGetVersion(const char **version)
{
    *version = "1.0.0";
    return HIPDNN_PLUGIN_STATUS_SUCCESS;
}

hipdnnPluginStatus_t hipdnnPluginGetApiVersion(const char **version)
{
    *version = has_fault("api_version") ? "7.0.0" : fixture->api_version;
    return HIPDNN_PLUGIN_STATUS_SUCCESS;
}

hipdnnPluginStatus_t hipdnnPluginGetType(hipdnnPluginType_t *type)
{
    *type = fixture->engines[0].id ? HIPDNN_PLUGIN_TYPE_ENGINE : HIPDNN_PLUGIN_TYPE_HEURISTIC;
    return HIPDNN_PLUGIN_STATUS_SUCCESS;
}

void hipdnnPluginGetLastErrorString(const char **error_str)
{
    *error_str = last_message;
}

hipdnnPluginStatus_t hipdnnPluginSetLoggingCallback(hipdnnCallback_t callback)
{
    log_callback = callback;
    return HIPDNN_PLUGIN_STATUS_SUCCESS;
}

hipdnnPluginStatus_t hipdnnPluginSetLogLevel(hipdnnSeverity_t level)
{
    test_plugin_record.log_level = level;
    return HIPDNN_PLUGIN_STATUS_SUCCESS;
}

hipdnnPluginStatus_t pyhipdnnPluginGetDevices(uint32_t *devices)
{
    *devices = has_fault("no_devices") ? 0
               : has_fault("hip_only") ? PYHIPDNN_DEVICE_HIP
                                       : PYHIPDNN_DEVICE_ALL;
    return HIPDNN_PLUGIN_STATUS_SUCCESS;
}
