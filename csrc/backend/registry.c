/* The process's plugin paths, and the set loaded from them.
 *
 * Loading runs foreign code, and in Python that may destroy unrelated handles as garbage. So two
 * locks: `loading` is held across a load and guards the paths, and `state` is never held while
 * foreign code runs. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "backend/plugin_set.h"

static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local bool is_loading;
static struct search_path engine_search;
static struct search_path heuristic_search;

static pthread_mutex_t state = PTHREAD_MUTEX_INITIALIZER;
static struct plugin_set *current;
static size_t users;
static bool unloads_eagerly;

/* The threads that held the locks do not exist in a forked child. */
static void reset_in_child(void)
{
    pthread_mutex_init(&state, NULL);
    if (!is_loading)
        pthread_mutex_init(&loading, NULL);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, reset_in_child);
}

static hipdnnStatus_t begin_loading(void)
{
    if (is_loading)
        return fail(HIPDNN_STATUS_NOT_SUPPORTED,
                    "a plugin cannot create a handle or set plugin paths while it is being loaded");
    pthread_mutex_lock(&loading);
    is_loading = true;
    return HIPDNN_STATUS_SUCCESS;
}

static void end_loading(void)
{
    is_loading = false;
    pthread_mutex_unlock(&loading);
}

/* Ends a stretch under `state`, replacing the current set. */
static void replace_and_unlock(struct plugin_set *set)
{
    struct plugin_set *old = current;
    current = set;
    pthread_mutex_unlock(&state);
    object_release((struct object *)old);
}

static void unlock_unloading_if_idle(void)
{
    if (users == 0 && unloads_eagerly)
        replace_and_unlock(NULL);
    else
        pthread_mutex_unlock(&state);
}

static struct plugin_set *retain_current(void)
{
    pthread_mutex_lock(&state);
    struct plugin_set *set = current ? (struct plugin_set *)object_retain(&current->base) : NULL;
    pthread_mutex_unlock(&state);
    return set;
}

void registry_add_user(void)
{
    pthread_mutex_lock(&state);
    users++;
    pthread_mutex_unlock(&state);
}

void registry_drop_user(void)
{
    pthread_mutex_lock(&state);
    users--;
    unlock_unloading_if_idle();
}

hipdnnStatus_t registry_acquire(struct plugin_set **set)
{
    TRY(begin_loading());
    registry_add_user();
    hipdnnStatus_t status = HIPDNN_STATUS_SUCCESS;
    struct plugin_set *found = retain_current();
    /* A search that found nothing is tried again: the environment may have been mended. */
    if (!found || !found->plugins.count) {
        object_release((struct object *)found);
        if (!(status = plugin_set_load(&engine_search, &heuristic_search, &found))) {
            pthread_mutex_lock(&state);
            replace_and_unlock((struct plugin_set *)object_retain(&found->base));
        }
    }
    if (status)
        registry_drop_user();
    else
        *set = found;
    end_loading();
    return status;
}

hipdnnStatus_t registry_load_private(const struct search_path *engines, struct plugin_set **set)
{
    TRY(begin_loading());
    hipdnnStatus_t status = plugin_set_load(engines, &heuristic_search, set);
    end_loading();
    return status;
}

static bool is_same_search(const struct search_path *left, const struct search_path *right)
{
    bool is_same =
        left->is_absolute == right->is_absolute && left->paths.count == right->paths.count;
    for (size_t index = 0; is_same && index < left->paths.count; index++)
        is_same = strcmp(left->paths.items[index], right->paths.items[index]) == 0;
    return is_same;
}

/* Swaps `wanted` with `stored` if they differ. */
static hipdnnStatus_t change_search(struct search_path *stored, struct search_path *wanted)
{
    if (!wanted->is_absolute)
        TRY(search_path_add(wanted, stored->paths.count, (const char *const *)stored->paths.items));
    if (is_same_search(stored, wanted))
        return HIPDNN_STATUS_SUCCESS;
    pthread_mutex_lock(&state);
    if (users) {
        pthread_mutex_unlock(&state);
        return fail(HIPDNN_STATUS_NOT_SUPPORTED,
                    "plugin paths cannot change while a handle, engine or plan is alive");
    }
    replace_and_unlock(NULL);
    struct search_path old = *stored;
    *stored = *wanted;
    *wanted = old;
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t search_path_make(size_t count, const char *const *paths,
                                hipdnnPluginLoadingMode_ext_t mode, struct search_path *search)
{
    *search = (struct search_path){.is_absolute = mode == HIPDNN_PLUGIN_LOADING_ABSOLUTE};
    for (size_t index = 0; index < count; index++)
        if (!paths || !paths[index])
            return fail(HIPDNN_STATUS_BAD_PARAM_NULL_POINTER, "plugin path %zu is null", index);
    return search_path_add(search, count, paths);
}

static hipdnnStatus_t set_paths(struct search_path *stored, size_t count, const char *const *paths,
                                hipdnnPluginLoadingMode_ext_t mode)
{
    struct search_path wanted;
    hipdnnStatus_t status = search_path_make(count, paths, mode, &wanted);
    if (!status && !(status = begin_loading())) {
        status = change_search(stored, &wanted);
        end_loading();
    }
    text_list_free(&wanted.paths);
    return status;
}

hipdnnStatus_t hipdnnSetEnginePluginPaths_ext(size_t numPaths, const char *const *pluginPaths,
                                              hipdnnPluginLoadingMode_ext_t loadingMode)
{
    return set_paths(&engine_search, numPaths, pluginPaths, loadingMode);
}

hipdnnStatus_t hipdnnSetHeuristicPluginPaths_ext(size_t numPaths, const char *const *pluginPaths,
                                                 hipdnnPluginLoadingMode_ext_t loadingMode)
{
    return set_paths(&heuristic_search, numPaths, pluginPaths, loadingMode);
}

hipdnnStatus_t hipdnnSetPluginUnloadMode_ext(hipdnnPluginUnloadingMode_ext_t unloadingMode)
{
    if ((unsigned)unloadingMode > HIPDNN_PLUGIN_UNLOAD_EAGER)
        return fail(HIPDNN_STATUS_BAD_PARAM, "unknown plugin unloading mode %d", unloadingMode);
    pthread_mutex_lock(&state);
    unloads_eagerly = unloadingMode == HIPDNN_PLUGIN_UNLOAD_EAGER;
    unlock_unloading_if_idle();
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t hipdnnBackendSetGlobalLogLevel_ext(hipdnnSeverity_t level)
{
    if ((unsigned)level > HIPDNN_SEV_OFF)
        return fail(HIPDNN_STATUS_BAD_PARAM, "unknown log level %d", level);
    store_log_level(level);
    struct plugin_set *set = retain_current();
    if (set)
        plugin_set_tell_level(set);
    object_release((struct object *)set);
    return HIPDNN_STATUS_SUCCESS;
}
