/* Whether plugin paths add to the default folder or replace it. */
#pragma once

typedef enum {
    HIPDNN_PLUGIN_LOADING_ADDITIVE = 0,
    HIPDNN_PLUGIN_LOADING_ABSOLUTE = 1,
} hipdnnPluginLoadingMode_ext_t;

#define HIPDNN_DEFAULT_PLUGIN_LOADING_MODE HIPDNN_PLUGIN_LOADING_ADDITIVE
