/* What every plugin exports. */
#pragma once

#include <hipdnn_plugin_sdk/PluginApiDataTypes.h>

#ifndef HIPDNN_PLUGIN_EXPORT
#define HIPDNN_PLUGIN_EXPORT __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* Every string that a plugin hands out stays its own, and valid while it is loaded. */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnPluginGetName(const char **name);

HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnPluginGetVersion(const char **version);

/* The plugin API that it was written for, as MAJOR.MINOR.PATCH. Optional for an engine plugin,
 * which then counts as 1.0.0. */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnPluginGetApiVersion(const char **version);

HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnPluginGetType(hipdnnPluginType_t *type);

/* Why the calling thread's last call failed. Valid until that thread's next call. */
HIPDNN_PLUGIN_EXPORT void hipdnnPluginGetLastErrorString(const char **error_str);

/* Optional for an engine plugin. The callback may be called from any thread. */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnPluginSetLoggingCallback(hipdnnCallback_t callback);

/* Optional. */
HIPDNN_PLUGIN_EXPORT hipdnnPluginStatus_t hipdnnPluginSetLogLevel(hipdnnSeverity_t level);

#ifdef __cplusplus
}
#endif
