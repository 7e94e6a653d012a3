/* Whether plugins stay loaded after the last handle is destroyed. */
#pragma once

typedef enum {
    HIPDNN_PLUGIN_UNLOAD_LAZY = 0,
    HIPDNN_PLUGIN_UNLOAD_EAGER = 1,
} hipdnnPluginUnloadingMode_ext_t;

#define HIPDNN_DEFAULT_PLUGIN_UNLOADING_MODE HIPDNN_PLUGIN_UNLOAD_LAZY
