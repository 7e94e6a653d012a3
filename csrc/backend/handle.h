/* A handle: a device, a stream, and one handle of each plugin. */
#pragma once

#include "backend/plugin_set.h"
#include "player/device.h"

/* The caller holds one reference, and each graph and plan made with it another. */
struct hipdnnHandle {
    struct object base;
    const struct device *device;
    hipStream_t stream;
    struct plugin_set *set;
    bool is_private; /* its set is not the process's */
    /* Parallel to the set's lists; NULL where this handle cannot use the plugin. */
    plugin_handle *plugin_handles;
    hipdnnHeuristicHandle_t *heuristic_handles;
    /* The first failure of each engine plugin and then each heuristic one, or NULL. */
    char *_Atomic *failures;
};

/* An engine, as one handle reaches it. */
struct binding {
    const struct engine_entry *entry;
    const struct loaded_plugin *plugin;
    const struct engine_plugin *calls;
    plugin_handle handle;
};

/* `unknown` is the status for an id that no loaded plugin has. */
hipdnnStatus_t handle_bind(hipdnnHandle_t handle, int64_t id, hipdnnStatus_t unknown,
                           struct binding *binding);

bool handle_serves(hipdnnHandle_t handle, const struct loaded_plugin *plugin);

static inline size_t plugin_count(const struct plugin_set *set)
{
    return set->plugins.count + set->heuristics.count;
}

/* `place` counts the engine plugins and then the heuristic ones. */
char *plugin_path(const struct plugin_set *set, size_t place);
/* Keeps the last error as that plugin's failure, unless it has one already. */
hipdnnStatus_t handle_note_failure(hipdnnHandle_t handle, size_t place);

/* An engine or a plan keeps the process's plugin paths from changing, as its handle does. */
void handle_add_user(hipdnnHandle_t handle);
void handle_drop_user(hipdnnHandle_t handle);
