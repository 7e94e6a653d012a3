/* The built-in heuristic policies. They start Python only when a file may hold an answer. */
#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bridge/bridge.h"
#include "player/runtime.h"

#define POLICIES "hipdnn_backend.policies:"

static const char *setting(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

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

static hipdnnPluginStatus_t ask(const char *function, const device *on, bridge_bytes graph,
                                const int64_t *engines, size_t count, bridge_bytes *answer,
                                char *error)
{
    const bridge_bytes arguments[] = {
        {on->name, strlen(on->name)}, graph, {engines, count * sizeof *engines}};
    return bridge_call(function, arguments, COUNT_OF(arguments), answer, error);
}

bool policy_config(const device *on, bridge_bytes graph, int64_t *engines, size_t *count)
{
    if (*count < 2 || !(setting("HIPDNN_HEUR_CONFIG_PATH") || may_have_rankings()))
        return false;
    char error[ERROR_SIZE];
    bridge_bytes order;
    if (ask(POLICIES "configured_order", on, graph, engines, *count, &order, error) !=
        HIPDNN_PLUGIN_STATUS_SUCCESS) {
        log_message(HIPDNN_SEV_WARN, "the Config policy is skipped: %s", error);
        return false;
    }
    bool applies = order.size == *count * sizeof *engines;
    if (applies)
        memcpy(engines, order.data, order.size);
    free((void *)order.data);
    return applies;
}

hipdnnPluginStatus_t policy_store_ranking(const device *on, bridge_bytes graph,
                                          const int64_t *engines, size_t count, bool *written,
                                          char *error)
{
    bridge_bytes answer = {0};
    hipdnnPluginStatus_t status =
        ask(POLICIES "store_ranking", on, graph, engines, count, &answer, error);
    *written = answer.size > 0;
    free((void *)answer.data);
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

/* A name, or an id in decimal or hexadecimal. */
static int64_t parse_engine(const char *text, size_t length)
{
    while (length > 0 && isspace((unsigned char)*text)) {
        text++;
        length--;
    }
    while (length > 0 && isspace((unsigned char)text[length - 1]))
        length--;
    char word[ERROR_SIZE];
    snprintf(word, sizeof word, "%.*s", (int)(length < sizeof word ? length : sizeof word), text);
    char *end;
    errno = 0;
    bool is_hexadecimal = word[0] == '0' && tolower((unsigned char)word[1]) == 'x';
    uint64_t number = strtoull(word, &end, is_hexadecimal ? 16 : 10);
    return end == word || *end || errno ? name_hash(word) : (int64_t)number;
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
    while (*list) {
        size_t length = strcspn(list, ",");
        kept += move_forward(engines, kept, *count, parse_engine(list, length));
        list += length + (list[length] == ',');
    }
    if (kept > 0)
        *count = kept;
    return kept > 0;
}
