/* The built-in heuristic policies. They start Python only when a file may hold an answer. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bridge/bridge.h"
#include "player/runtime.h"

#define POLICIES "hipdnn_backend.policies:"

/* Looks where hipdnn_backend/cache.py keeps them. */
static bool may_have_rankings(void)
{
    const char *root = setting("HIPDNN_CACHE_DIR");
    const char *home = setting("HOME");
    if (root ? root[0] == '~' : !home)
        return bridge_has_interpreter();
    char folder[PATH_MAX];
    snprintf(folder, sizeof folder, root ? "%s/rankings" : "%s/.cache/hipdnn/rankings",
             root ? root : home);
    return access(folder, F_OK) == 0;
}

static hipdnnPluginStatus_t ask(const char *function, const device *on, byte_span graph,
                                const int64_t *engines, size_t count, byte_span *answer,
                                char *error)
{
    const byte_span arguments[] = {
        {on->name, strlen(on->name)}, graph, {engines, count * sizeof *engines}};
    return bridge_call(function, arguments, COUNT_OF(arguments), answer, error);
}

bool policy_config(const device *on, byte_span graph, int64_t *engines, size_t *count)
{
    if (*count < 2 || !(setting("HIPDNN_HEUR_CONFIG_PATH") || may_have_rankings()))
        return false;
    char error[ERROR_SIZE];
    byte_span order;
    if (ask(POLICIES "configured_order", on, graph, engines, *count, &order, error) !=
        HIPDNN_PLUGIN_STATUS_SUCCESS) {
        log_message(HIPDNN_SEV_WARN, "the Config policy is skipped: %s", error);
        return false;
    }
    bool applies = order.size == *count * sizeof *engines;
    if (applies)
        memcpy(engines, order.ptr, order.size);
    free((void *)order.ptr);
    return applies;
}

hipdnnPluginStatus_t policy_store_ranking(const device *on, byte_span graph, const int64_t *engines,
                                          size_t count, bool *written, char *error)
{
    byte_span answer = {0};
    hipdnnPluginStatus_t status =
        ask(POLICIES "store_ranking", on, graph, engines, count, &answer, error);
    *written = answer.size > 0;
    free((void *)answer.ptr);
    return status;
}

/* Moves `id`, if it is in engines[from..count), to engines[from]. The others keep their order. */
static bool move_forward(int64_t *engines, size_t from, size_t count, int64_t id)
{
    for (size_t i = from; i < count; i++) {
        if (engines[i] == id) {
            memmove(engines + from + 1, engines + from, (i - from) * sizeof *engines);
            engines[from] = id;
            return true;
        }
    }
    return false;
}

static void move_to_end(int64_t *engines, size_t count, int64_t id)
{
    for (size_t i = 0; i + 1 < count; i++) {
        if (engines[i] == id) {
            engines[i] = engines[i + 1];
            engines[i + 1] = id;
        }
    }
}

bool policy_static_ordering(int64_t *engines, size_t *count)
{
    const char *list = setting("HIPDNN_HEUR_FALLBACK_ENGINE_ORDER");
    if (!list) {
        move_forward(engines, 0, *count, name_hash("MIOPEN_ENGINE"));
        move_to_end(engines, *count, name_hash("MIOPEN_ENGINE_DETERMINISTIC"));
        move_to_end(engines, *count, name_hash("REFERENCE_ENGINE"));
        return true;
    }
    size_t kept = 0;
    for (int64_t id; next_id(&list, &id);)
        kept += move_forward(engines, kept, *count, id);
    if (kept > 0)
        *count = kept;
    return kept > 0;
}
