/* What a handle can tell about its plugins, engines and policies. */
#include <inttypes.h>
#include <string.h>

#include "backend/handle.h"

/* A text, and where the caller wants it. */
struct text_slot {
    const char *text;
    char *buffer;
    size_t *size;
};

/* Copies the texts if every buffer is given, and otherwise only reports their sizes. */
static hipdnnStatus_t give_texts(const struct text_slot *slots, size_t count)
{
    bool is_query = false;
    for (size_t index = 0; index < count; index++) {
        if (!slots[index].size)
            return fail(HIPDNN_STATUS_BAD_PARAM_NULL_POINTER, "a length pointer is null");
        is_query = is_query || !slots[index].buffer;
    }
    for (size_t index = 0; !is_query && index < count; index++)
        if (*slots[index].size <= strlen(slots[index].text))
            return fail(HIPDNN_STATUS_BAD_PARAM, "a buffer of %zu bytes cannot hold '%s'",
                        *slots[index].size, slots[index].text);
    for (size_t index = 0; index < count; index++)
        if (is_query)
            *slots[index].size = strlen(slots[index].text) + 1;
        else
            strcpy(slots[index].buffer, slots[index].text);
    return HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t check_index(size_t index, size_t count, const char *things)
{
    if (index >= count)
        return fail(HIPDNN_STATUS_BAD_PARAM, "index %zu is past the %zu %s", index, count, things);
    return HIPDNN_STATUS_SUCCESS;
}

/* A plugin whose handle could not be created is left out. One for other devices is not, so that
 * asking for its engine can say why it does not serve. */
static bool is_listed(hipdnnHandle_t handle, const struct engine_entry *engine)
{
    return handle->plugin_handles[engine->plugin] ||
           !handle_serves(handle, &handle->set->plugins.items[engine->plugin]);
}

/* Counts the listed engines, and finds the one at `wanted`. */
static size_t walk_engines(hipdnnHandle_t handle, size_t wanted, const struct engine_entry **found)
{
    size_t count = 0;
    for (size_t index = 0; index < handle->set->engines.count; index++)
        if (is_listed(handle, &handle->set->engines.items[index]) && count++ == wanted)
            *found = &handle->set->engines.items[index];
    return count;
}

hipdnnStatus_t hipdnnGetLoadedEnginePluginPaths_ext(hipdnnHandle_t handle, size_t *numPluginPaths,
                                                    char **pluginPaths, size_t *maxStringLen)
{
    REQUIRE(handle);
    REQUIRE(numPluginPaths);
    REQUIRE(maxStringLen);
    const struct loaded_plugin *plugins = handle->set->plugins.items;
    size_t count = handle->set->plugins.count;
    size_t longest = 0;
    for (size_t index = 0; index < count; index++)
        if (strlen(plugins[index].path) >= longest)
            longest = strlen(plugins[index].path) + 1;
    if (!pluginPaths) {
        *numPluginPaths = count;
        *maxStringLen = longest;
        return HIPDNN_STATUS_SUCCESS;
    }
    bool fits = *numPluginPaths >= count && *maxStringLen >= longest;
    for (size_t index = 0; fits && index < count; index++)
        fits = pluginPaths[index] != NULL;
    if (!fits)
        return fail(HIPDNN_STATUS_BAD_PARAM, "the plugin paths need %zu buffers of %zu bytes",
                    count, longest);
    for (size_t index = 0; index < count; index++)
        strcpy(pluginPaths[index], plugins[index].path);
    *numPluginPaths = count;
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t hipdnnGetEngineCount_ext(hipdnnHandle_t handle, size_t *numEngines)
{
    REQUIRE(handle);
    REQUIRE(numEngines);
    const struct engine_entry *unused;
    *numEngines = walk_engines(handle, 0, &unused);
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t hipdnnGetEngineInfo_ext(hipdnnHandle_t handle, size_t engineIndex, int64_t *engineId,
                                       char *engineName, size_t *engineNameLen, char *pluginName,
                                       size_t *pluginNameLen, char *version, size_t *versionLen,
                                       char *type, size_t *typeLen)
{
    REQUIRE(handle);
    const struct engine_entry *engine = NULL;
    TRY(check_index(engineIndex, walk_engines(handle, engineIndex, &engine), "engines"));
    const struct engine_plugin *plugin = &handle->set->plugins.items[engine->plugin].calls;
    const struct text_slot slots[] = {
        {engine->name, engineName, engineNameLen},
        {plugin->name, pluginName, pluginNameLen},
        {plugin->version, version, versionLen},
        {"HIPDNN_PLUGIN_TYPE_ENGINE", type, typeLen},
    };
    TRY(give_texts(slots, COUNT_OF(slots)));
    if (engineId)
        *engineId = engine->id;
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t hipdnnGetEngineNameById_ext(hipdnnHandle_t handle, int64_t engineId,
                                           char *engineName, size_t *engineNameLen)
{
    REQUIRE(handle);
    REQUIRE(engineNameLen);
    const struct engine_entry *engine = plugin_set_engine(handle->set, engineId);
    if (!engine || !is_listed(handle, engine))
        return fail(HIPDNN_STATUS_NOT_SUPPORTED, "no loaded engine has id %" PRId64, engineId);
    return give_texts(&(struct text_slot){engine->name, engineName, engineNameLen}, 1);
}

hipdnnStatus_t hipdnnGetEngineIdByName_ext(hipdnnHandle_t handle, const char *engineName,
                                           int64_t *engineId)
{
    REQUIRE(handle);
    REQUIRE(engineName);
    REQUIRE(engineId);
    for (size_t index = 0; index < handle->set->engines.count; index++) {
        const struct engine_entry *engine = &handle->set->engines.items[index];
        if (strcmp(engine->name, engineName) == 0 && is_listed(handle, engine)) {
            *engineId = engine->id;
            return HIPDNN_STATUS_SUCCESS;
        }
    }
    return fail(HIPDNN_STATUS_NOT_SUPPORTED, "no loaded engine is named '%s'", engineName);
}

hipdnnStatus_t hipdnnGetHeuristicPolicyCount_ext(hipdnnHandle_t handle, size_t *numPolicies)
{
    REQUIRE(handle);
    REQUIRE(numPolicies);
    *numPolicies = handle->set->policies.count;
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t hipdnnGetHeuristicPolicyInfo_ext(hipdnnHandle_t handle, size_t policyIndex,
                                                int64_t *policyId, char *policyName,
                                                size_t *policyNameLen, char *pluginName,
                                                size_t *pluginNameLen, char *pluginVersion,
                                                size_t *pluginVersionLen, char *apiVersion,
                                                size_t *apiVersionLen)
{
    static const struct library built_in = {
        .name = "pyhipdnn",
        .version = PYHIPDNN_VERSION,
        .api_version = HIPDNN_HEURISTIC_API_VERSION,
    };
    REQUIRE(handle);
    const struct plugin_set *set = handle->set;
    TRY(check_index(policyIndex, set->policies.count, "policies"));
    const struct policy_entry *policy = &set->policies.items[policyIndex];
    const struct library *library =
        policy->plugin == BUILT_IN ? &built_in : &set->heuristics.items[policy->plugin].library;
    const struct text_slot slots[] = {
        {policy->name, policyName, policyNameLen},
        {library->name, pluginName, pluginNameLen},
        {library->version, pluginVersion, pluginVersionLen},
        {library->api_version, apiVersion, apiVersionLen},
    };
    TRY(give_texts(slots, COUNT_OF(slots)));
    if (policyId)
        *policyId = policy->id;
    return HIPDNN_STATUS_SUCCESS;
}

/* Counts the set's rejections and then the handle's failures, and finds the one at `wanted`. */
static size_t walk_rejections(hipdnnHandle_t handle, size_t wanted, struct rejection *found)
{
    const struct plugin_set *set = handle->set;
    size_t count = set->rejections.count;
    if (wanted < count)
        *found = set->rejections.items[wanted];
    for (size_t place = 0; place < plugin_count(set); place++)
        if (handle->failures[place] && count++ == wanted)
            *found = (struct rejection){plugin_path(set, place), handle->failures[place]};
    return count;
}

hipdnnStatus_t pyhipdnnGetRejectedPluginCount(hipdnnHandle_t handle, size_t *count)
{
    REQUIRE(handle);
    REQUIRE(count);
    struct rejection unused;
    *count = walk_rejections(handle, 0, &unused);
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t pyhipdnnGetRejectedPlugin(hipdnnHandle_t handle, size_t index, const char **path,
                                         const char **reason)
{
    REQUIRE(handle);
    REQUIRE(path);
    REQUIRE(reason);
    struct rejection found = {0};
    TRY(check_index(index, walk_rejections(handle, index, &found), "rejected plugins"));
    *path = found.path;
    *reason = found.reason;
    return HIPDNN_STATUS_SUCCESS;
}
