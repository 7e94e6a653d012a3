/* The backend's way to Python: providers as plugins, the built-in policies, and plain calls.
 *
 * The process's interpreter is used, or one is started at first need. No call here may be made
 * while holding a lock that another thread could wait for with the GIL held; the Python bindings
 * release the GIL around every backend call. `error` has room for ERROR_SIZE bytes.
 */
#pragma once

#include "backend/plugin.h"
#include "player/player.h"

/* Calls `function` ("package.module:name") with `count` (at most 4) bytes objects. It returns
 * bytes or str, which `result` then holds, followed by an uncounted NUL; the caller frees
 * `result->ptr` with free(). `result` may be NULL. An exception gives its `plugin_status` if it
 * has one, BAD_PARAM for a ValueError, and otherwise INTERNAL_ERROR. NOT_INITIALIZED: there is no
 * Python. */
hipdnnPluginStatus_t bridge_call(const char *function, const byte_span *arguments, size_t count,
                                 byte_span *result, char *error);

/* Whether a call would find an interpreter, and not have to start one. */
bool bridge_has_interpreter(void);

/* Lists the installed entry points of group "hipdnn.providers", one a line, each in the form that
 * bridge_open takes ("python:package.module:attribute"). The caller frees the text. Starts no
 * interpreter if there are none. NULL on failure. */
char *bridge_entry_points(char *error);

/* Opens a .py file, or a line of bridge_entry_points. A file with a manifest is not imported, and
 * no interpreter is started, until it is asked about a graph. */
bool bridge_open(const char *path, struct engine_plugin *plugin, char *error);

/* The built-in policies. Each reorders `engines` in place and may shorten it; false: declined. */
bool policy_config(const device *on, byte_span graph, int64_t *engines, size_t *count);
/* `engines` must come in the plugins' rank order, which this keeps but for upstream's rules. */
bool policy_static_ordering(int64_t *engines, size_t *count);
/* For hipdnnBackendWriteEngineRankingResults_ext. `*written` is false when caching is off. */
hipdnnPluginStatus_t policy_store_ranking(const device *on, byte_span graph, const int64_t *engines,
                                          size_t count, bool *written, char *error);
