/* The plugins that one search found. Handles share a set, which never changes once loaded. */
#pragma once

#include <hipdnn_plugin_sdk/HeuristicsPluginApi.h>

#include "backend/graph.h"

struct loaded_plugin {
    char *path;
    struct engine_plugin calls;
    struct api_version api;
    int64_t *ids; /* all that it declares, ascending */
    uint32_t id_count;
};

struct engine_entry {
    int64_t id;
    char *name;
    size_t plugin;
};

/* The functions of PluginApi.h, which every native plugin has. */
struct library {
    void *handle;
    const char *name;
    const char *version;
    const char *api_version;
    POINTER_TO(hipdnnPluginGetName) get_name;
    POINTER_TO(hipdnnPluginGetVersion) get_version;
    POINTER_TO(hipdnnPluginGetApiVersion) get_api_version;
    POINTER_TO(hipdnnPluginGetType) get_type;
    POINTER_TO(hipdnnPluginGetLastErrorString) get_last_error;
    POINTER_TO(hipdnnPluginSetLoggingCallback) set_logging_callback;
    POINTER_TO(hipdnnPluginSetLogLevel) set_log_level;
};

struct heuristic_plugin {
    struct library library;
    char *path;
    POINTER_TO(hipdnnHeuristicPluginGetAllPolicyIds) policy_ids;
    POINTER_TO(hipdnnHeuristicPluginGetPolicyName) policy_name;
    POINTER_TO(hipdnnHeuristicHandleCreate) create;
    POINTER_TO(hipdnnHeuristicHandleDestroy) destroy;
    POINTER_TO(hipdnnHeuristicHandleSetDeviceProperties) set_device;
    POINTER_TO(hipdnnHeuristicPolicyDescriptorCreate) create_policy;
    POINTER_TO(hipdnnHeuristicPolicyDescriptorDestroy) destroy_policy;
    POINTER_TO(hipdnnHeuristicPolicySetEngineIds) set_engines;
    POINTER_TO(hipdnnHeuristicPolicySetSerializedGraph) set_graph;
    POINTER_TO(hipdnnHeuristicPolicyFinalize) finalize;
    POINTER_TO(hipdnnHeuristicPolicyGetSortedEngineIds) sorted_engines;
};

#define CONFIG_POLICY "SelectionHeuristic::Config"
#define STATIC_ORDERING_POLICY "SelectionHeuristic::StaticOrdering"
#define BUILT_IN SIZE_MAX

struct policy_entry {
    int64_t id;
    const char *name;
    size_t plugin; /* or BUILT_IN */
};

struct rejection {
    char *path;
    char *reason;
};

typedef LIST_OF(char *) text_list;
typedef LIST_OF(struct rejection) rejection_list;

struct search_path {
    text_list paths; /* as given; sorted, without repeats */
    bool is_absolute;
};

struct plugin_set {
    struct object base;
    bool is_absolute;
    _Atomic hipdnnSeverity_t told_level;
    LIST_OF(struct loaded_plugin) plugins; /* by path */
    LIST_OF(struct engine_entry) engines;  /* by name */
    LIST_OF(struct heuristic_plugin) heuristics;
    LIST_OF(struct policy_entry) policies;
    rejection_list rejections;
};

/* ---- search.c */

/* Adds a copy of a text to a sorted list, unless it is there. */
hipdnnStatus_t text_list_add(text_list *list, const char *text);
void text_list_free(text_list *list);
hipdnnStatus_t search_path_add(struct search_path *search, size_t count, const char *const *paths);

/* Lists the canonical paths of the plugin files, sorted. Paths that are no use are rejected. */
hipdnnStatus_t search_engines(const struct search_path *search, text_list *files,
                              rejection_list *rejections);
hipdnnStatus_t search_heuristics(const struct search_path *search, text_list *files,
                                 rejection_list *rejections);
bool has_suffix(const char *path, const char *suffix);

/* Records the last error as the reason. */
hipdnnStatus_t reject(rejection_list *rejections, const char *path);
void rejections_free(rejection_list *rejections);

/* ---- native.c */

hipdnnStatus_t native_open_engines(const char *path, struct engine_plugin *plugin);
hipdnnStatus_t native_open_heuristics(const char *path, struct heuristic_plugin *plugin);
void library_close(struct library *library);
/* PLUGIN_ERROR with the library's message, unless `status` is success. */
hipdnnStatus_t library_check(const struct library *library, plugin_status status,
                             const char *action);

/* ---- plugin_set.c */

hipdnnStatus_t plugin_set_load(const struct search_path *engines,
                               const struct search_path *heuristics, struct plugin_set **set);
/* Tells the plugins the global log level, if it has changed. */
void plugin_set_tell_level(struct plugin_set *set);
const struct engine_entry *plugin_set_engine(const struct plugin_set *set, int64_t id);
const struct policy_entry *plugin_set_policy(const struct plugin_set *set, int64_t id);

/* The backend's status for a plugin's failure, with its message as the last error. */
hipdnnStatus_t plugin_failure(const struct engine_plugin *plugin, plugin_status status,
                              const char *action);

static inline hipdnnStatus_t plugin_check(const struct engine_plugin *plugin, plugin_status status,
                                          const char *action)
{
    return status ? plugin_failure(plugin, status, action) : HIPDNN_STATUS_SUCCESS;
}

#define CALL_PLUGIN(plugin, slot, action, ...)                                                     \
    plugin_check(plugin, (plugin)->slot(__VA_ARGS__), action)

int compare_ids(const void *left, const void *right);
/* Generated from the header. */
const char *plugin_status_name(plugin_status status);

/* ---- registry.c: the process's own set, and the paths that it is loaded from */

/* The caller frees the paths, even after a failure. */
hipdnnStatus_t search_path_make(size_t count, const char *const *paths,
                                hipdnnPluginLoadingMode_ext_t mode, struct search_path *search);
/* Gives a reference to the set, loading it if need be, and counts one user. */
hipdnnStatus_t registry_acquire(struct plugin_set **set);
/* While there are users (handles, engines and plans), the paths cannot change. */
void registry_add_user(void);
void registry_drop_user(void);
/* Loads a set of the caller's own, with the process's heuristic paths. */
hipdnnStatus_t registry_load_private(const struct search_path *engines, struct plugin_set **set);
