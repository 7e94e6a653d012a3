/* Loads plugins and admits their engines and policies. A faulty plugin is skipped with its reason;
 * only running out of memory fails the whole load. */
#include "backend/plugin_set.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "bridge/bridge.h"

#define faulty(...) fail(HIPDNN_STATUS_PLUGIN_ERROR, __VA_ARGS__)

/* Far beyond any real plugin: a larger count is garbage, and must not size an allocation. */
enum { MAX_IDS = 1 << 16 };

/* AMD's plugins report no names, so hipDNN knows theirs. */
static const char *const known_engine_names[] = {
    "MIOPEN_ENGINE",    "MIOPEN_ENGINE_DETERMINISTIC",
    "HIPBLASLT_ENGINE", "HIP_MLOPS_ENGINE",
    "ASM_SDPA_ENGINE",  "ROCKE_ENGINE",
};

hipdnnStatus_t plugin_failure(const struct engine_plugin *plugin, plugin_status status,
                              const char *action)
{
    const char *text = NULL;
    plugin->last_error(&text);
    text = text && *text ? text : "it gives no reason";
    if (plugin->checks_buffers && status == HIPDNN_PLUGIN_STATUS_BAD_PARAM)
        return fail(HIPDNN_STATUS_BAD_PARAM, "%s", text);
    return faulty("plugin '%s' failed to %s (%s): %s", plugin->name, action,
                  plugin_status_name(status), text);
}

int compare_ids(const void *left, const void *right)
{
    int64_t first = *(const int64_t *)left;
    int64_t second = *(const int64_t *)right;
    return (first > second) - (first < second);
}

static int compare_engine_names(const void *left, const void *right)
{
    return strcmp(((const struct engine_entry *)left)->name,
                  ((const struct engine_entry *)right)->name);
}

const struct engine_entry *plugin_set_engine(const struct plugin_set *set, int64_t id)
{
    for (size_t index = 0; index < set->engines.count; index++)
        if (set->engines.items[index].id == id)
            return &set->engines.items[index];
    return NULL;
}

const struct policy_entry *plugin_set_policy(const struct plugin_set *set, int64_t id)
{
    for (size_t index = 0; index < set->policies.count; index++)
        if (set->policies.items[index].id == id)
            return &set->policies.items[index];
    return NULL;
}

/* MAJOR.MINOR.PATCH, and then anything that starts with a dot, a minus or a plus. */
static hipdnnStatus_t parse_version(const char *text, struct api_version *version)
{
    uint32_t *parts[] = {&version->major, &version->minor, &version->patch};
    const char *rest = text;
    for (size_t index = 0; index < COUNT_OF(parts); index++) {
        size_t digits = strspn(rest, "0123456789");
        bool is_last = index + 1 == COUNT_OF(parts);
        if (digits < 1 || digits > 9 ||
            (is_last ? !strchr(".-+", rest[digits]) : rest[digits] != '.'))
            return faulty("its API version, '%s', is not MAJOR.MINOR.PATCH", text);
        *parts[index] = (uint32_t)strtoul(rest, NULL, 10);
        rest += digits + 1;
    }
    return HIPDNN_STATUS_SUCCESS;
}

/* Asks for the count, then the ids, and sorts them. The caller frees them even after a failure. */
static hipdnnStatus_t read_ids(hipdnnStatus_t (*list)(void *, int64_t *, uint32_t, uint32_t *),
                               void *plugin, int64_t **ids, uint32_t *count)
{
    uint32_t filled = 0;
    TRY(list(plugin, NULL, 0, count));
    if (*count == 0 || *count > MAX_IDS)
        return faulty("it declares %u ids", *count);
    if (!(*ids = allocate(*count, sizeof **ids)))
        return OUT_OF_MEMORY;
    TRY(list(plugin, *ids, *count, &filled));
    if (filled != *count)
        return faulty("it declares %u ids, and then gives %u", *count, filled);
    qsort(*ids, *count, sizeof **ids, compare_ids);
    for (size_t index = 1; index < *count; index++)
        if ((*ids)[index] == (*ids)[index - 1])
            return faulty("it declares id %" PRId64 " twice", (*ids)[index]);
    return HIPDNN_STATUS_SUCCESS;
}

/* ---- Engine plugins */

static hipdnnStatus_t list_engines(void *plugin, int64_t *ids, uint32_t capacity, uint32_t *count)
{
    const struct engine_plugin *calls = plugin;
    return CALL_PLUGIN(calls, engine_ids, "list its engines", calls->self, ids, capacity, count);
}

static const char *name_of_engine(const struct engine_plugin *calls, int64_t id)
{
    const char *name = calls->engine_name(calls->self, id);
    if (name && *name)
        return name;
    for (size_t index = 0; index < COUNT_OF(known_engine_names); index++)
        if (name_hash(known_engine_names[index]) == id)
            return known_engine_names[index];
    return NULL;
}

static hipdnnStatus_t admit_engine(struct plugin_set *set, size_t place, int64_t id)
{
    const struct loaded_plugin *plugin = &set->plugins.items[place];
    const struct engine_entry *taken = plugin_set_engine(set, id);
    const char *name = name_of_engine(&plugin->calls, id);
    if (taken) {
        set_last_error("its engine %s is dropped, because %s has the same id", taken->name,
                       set->plugins.items[taken->plugin].path);
        return reject(&set->rejections, plugin->path);
    }
    if (name && name_hash(name) != id) {
        set_last_error("its engine %s is dropped, because its id is %" PRId64
                       " and the hash of its name is %" PRId64,
                       name, id, name_hash(name));
        return reject(&set->rejections, plugin->path);
    }
    char *text = name ? copy_text(name) : format_text("0x%016" PRIX64, (uint64_t)id);
    if (text && LIST_PUSH(&set->engines, (struct engine_entry){id, text, place}))
        return HIPDNN_STATUS_SUCCESS;
    free(text);
    return OUT_OF_MEMORY;
}

static hipdnnStatus_t open_plugin(struct loaded_plugin *plugin, const char *path)
{
    char error[ERROR_SIZE];
    if (path[0] == '/' && !has_suffix(path, ".py"))
        TRY(native_open_engines(path, &plugin->calls));
    else if (!bridge_open(path, &plugin->calls, error))
        return faulty("%s", error);
    TRY(parse_version(plugin->calls.api_version, &plugin->api));
    if (plugin->api.major > NEWEST_API_VERSION.major)
        return faulty("it is written for plugin API %s, and this release has %s",
                      plugin->calls.api_version, HIPDNN_ENGINE_API_VERSION);
    TRY(read_ids(list_engines, &plugin->calls, &plugin->ids, &plugin->id_count));
    return (plugin->path = copy_text(path)) ? HIPDNN_STATUS_SUCCESS : OUT_OF_MEMORY;
}

static void close_plugin(struct loaded_plugin *plugin)
{
    if (plugin->calls.unload)
        plugin->calls.unload(plugin->calls.self);
    free(plugin->ids);
    free(plugin->path);
}

static hipdnnStatus_t load_engine_plugin(struct plugin_set *set, const char *path)
{
    struct loaded_plugin plugin = {0};
    hipdnnStatus_t status = open_plugin(&plugin, path);
    if (!status && !LIST_PUSH(&set->plugins, plugin))
        status = OUT_OF_MEMORY;
    if (status) {
        close_plugin(&plugin);
        return status == OUT_OF_MEMORY ? status : reject(&set->rejections, path);
    }
    log_message(HIPDNN_SEV_INFO, "loaded plugin '%s' from %s", plugin.calls.name, path);
    for (size_t index = 0; index < plugin.id_count; index++)
        TRY(admit_engine(set, set->plugins.count - 1, plugin.ids[index]));
    return HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t add_entry_points(struct plugin_set *set, text_list *files)
{
    char error[ERROR_SIZE];
    char *lines = bridge_entry_points(error);
    if (!lines) {
        set_last_error("%s", error);
        return reject(&set->rejections, "the entry points of group hipdnn.providers");
    }
    hipdnnStatus_t status = HIPDNN_STATUS_SUCCESS;
    char *rest;
    for (char *line = strtok_r(lines, "\n", &rest); line && !status;
         line = strtok_r(NULL, "\n", &rest))
        status = text_list_add(files, line);
    free(lines);
    return status;
}

/* ---- Heuristic plugins */

static hipdnnStatus_t list_policies(void *plugin, int64_t *ids, uint32_t capacity, uint32_t *count)
{
    const struct heuristic_plugin *heuristic = plugin;
    return library_check(&heuristic->library, heuristic->policy_ids(ids, capacity, count),
                         "list its policies");
}

static hipdnnStatus_t add_policy(struct plugin_set *set, const char *name, size_t plugin)
{
    struct policy_entry entry = {name_hash(name), name, plugin};
    if (plugin_set_policy(set, entry.id))
        return faulty("its policy %s already exists", name);
    return LIST_PUSH(&set->policies, entry) ? HIPDNN_STATUS_SUCCESS : OUT_OF_MEMORY;
}

static hipdnnStatus_t open_heuristics(struct plugin_set *set, struct heuristic_plugin *plugin,
                                      const char *path, int64_t **ids)
{
    struct api_version api;
    uint32_t count = 0;
    TRY(native_open_heuristics(path, plugin));
    TRY(parse_version(plugin->library.api_version, &api));
    if (api.major != HIPDNN_HEURISTIC_API_VERSION_MAJOR)
        return faulty("it is written for heuristic API %s, and this release has %s",
                      plugin->library.api_version, HIPDNN_HEURISTIC_API_VERSION);
    TRY(read_ids(list_policies, plugin, ids, &count));
    for (size_t index = 0; index < count; index++) {
        const char *name = NULL;
        TRY(library_check(&plugin->library, plugin->policy_name((*ids)[index], &name),
                          "name a policy"));
        if (!name || name_hash(name) != (*ids)[index])
            return faulty("policy id %" PRId64 " is not the hash of its name", (*ids)[index]);
        TRY(add_policy(set, name, set->heuristics.count));
    }
    bool is_kept = (plugin->path = copy_text(path)) && LIST_PUSH(&set->heuristics, *plugin);
    return is_kept ? HIPDNN_STATUS_SUCCESS : OUT_OF_MEMORY;
}

static void close_heuristics(struct heuristic_plugin *plugin)
{
    library_close(&plugin->library);
    free(plugin->path);
}

static hipdnnStatus_t load_heuristic_plugin(struct plugin_set *set, const char *path)
{
    struct heuristic_plugin plugin = {0};
    int64_t *ids = NULL;
    size_t policies_before = set->policies.count;
    hipdnnStatus_t status = open_heuristics(set, &plugin, path, &ids);
    free(ids);
    if (!status)
        return status;
    set->policies.count = policies_before;
    close_heuristics(&plugin);
    return status == OUT_OF_MEMORY ? status : reject(&set->rejections, path);
}

/* ---- The set */

static void release_set(struct object *self)
{
    struct plugin_set *set = (struct plugin_set *)self;
    for (size_t index = 0; index < set->plugins.count; index++)
        close_plugin(&set->plugins.items[index]);
    for (size_t index = 0; index < set->heuristics.count; index++)
        close_heuristics(&set->heuristics.items[index]);
    for (size_t index = 0; index < set->engines.count; index++)
        free(set->engines.items[index].name);
    free(set->plugins.items);
    free(set->heuristics.items);
    free(set->engines.items);
    free(set->policies.items);
    rejections_free(&set->rejections);
}

static const struct kind set_kind = {
    .name = "plugin set",
    .size = sizeof(struct plugin_set),
    .release = release_set,
};

static hipdnnStatus_t fill_set(struct plugin_set *set, const struct search_path *engines,
                               const struct search_path *heuristics, text_list *files)
{
    set->is_absolute = engines->is_absolute;
    set->told_level = log_level();
    TRY(search_engines(engines, files, &set->rejections));
    if (!engines->is_absolute)
        TRY(add_entry_points(set, files));
    for (size_t index = 0; index < files->count; index++)
        TRY(load_engine_plugin(set, files->items[index]));
    if (set->engines.count)
        qsort(set->engines.items, set->engines.count, sizeof *set->engines.items,
              compare_engine_names);
    text_list_free(files);

    TRY(add_policy(set, CONFIG_POLICY, BUILT_IN));
    TRY(add_policy(set, STATIC_ORDERING_POLICY, BUILT_IN));
    TRY(search_heuristics(heuristics, files, &set->rejections));
    for (size_t index = 0; index < files->count; index++)
        TRY(load_heuristic_plugin(set, files->items[index]));
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t plugin_set_load(const struct search_path *engines,
                               const struct search_path *heuristics, struct plugin_set **set)
{
    struct object *made = object_create(&set_kind);
    if (!made)
        return OUT_OF_MEMORY;
    text_list files = {0};
    hipdnnStatus_t status = fill_set((struct plugin_set *)made, engines, heuristics, &files);
    text_list_free(&files);
    if (status)
        object_release(made);
    else
        *set = (struct plugin_set *)made;
    return status;
}

void plugin_set_tell_level(struct plugin_set *set)
{
    hipdnnSeverity_t level = log_level();
    if (atomic_exchange(&set->told_level, level) == level)
        return;
    for (size_t index = 0; index < set->plugins.count; index++) {
        const struct engine_plugin *calls = &set->plugins.items[index].calls;
        if (calls->set_log_level)
            calls->set_log_level(level);
    }
    for (size_t index = 0; index < set->heuristics.count; index++)
        if (set->heuristics.items[index].library.set_log_level)
            set->heuristics.items[index].library.set_log_level(level);
}
