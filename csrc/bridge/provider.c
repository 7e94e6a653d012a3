/* A Python provider as an engine plugin. Questions about graphs go to hipdnn_plugin_sdk.host, and
 * the plans that come back run in the player. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <hipdnn_plugin_sdk/engine_api_version.h>

#include "bridge/bridge.h"
#include "player/runtime.h"

#define HOST "hipdnn_plugin_sdk.host:"
#define ENTRY_POINT_PREFIX "python:"
#define MANIFEST_MARK "# hipdnn-manifest:"
/* How far into a file its manifest may start. */
#define MANIFEST_WINDOW 4096
#define MAX_ENGINES 256
#define SUCCESS HIPDNN_PLUGIN_STATUS_SUCCESS

typedef struct {
    char *path;
    char *name;
    char *manifest; /* cut up into the texts below */
    uint32_t engine_count;
    const char *engine_names[MAX_ENGINES];
} provider;

struct HipdnnEnginePluginHandle {
    const device *device;
};

struct HipdnnEnginePluginExecutionContext {
    program *program;
    int64_t python_plan; /* its number in the host, or 0 for a launch list */
};

static _Thread_local char message[ERROR_SIZE];

static plugin_status out_of_memory(void)
{
    player_fail(message, "out of memory");
    return HIPDNN_PLUGIN_STATUS_ALLOC_FAILED;
}

static bridge_bytes text_bytes(const char *text)
{
    return (bridge_bytes){text, strlen(text)};
}

static bridge_bytes data_bytes(const plugin_data *data)
{
    return (bridge_bytes){data->ptr, data->size};
}

/* Calls function(provider path, device name, subject, detail). */
static plugin_status ask(const provider *self, plugin_handle handle, const char *function,
                         bridge_bytes subject, bridge_bytes detail, bridge_bytes *answer)
{
    const bridge_bytes arguments[] = {text_bytes(self->path), text_bytes(handle->device->name),
                                      subject, detail};
    return bridge_call(function, arguments, COUNT_OF(arguments), answer, message);
}

static void unload(void *opaque)
{
    provider *self = opaque;
    free(self->path);
    free(self->name);
    free(self->manifest);
    free(self);
}

static const char *last_message(void *self)
{
    (void)self;
    return message;
}

static plugin_status engine_ids(void *opaque, int64_t *ids, uint32_t capacity, uint32_t *count)
{
    const provider *self = opaque;
    *count = ids && capacity && capacity < self->engine_count ? capacity : self->engine_count;
    for (uint32_t i = 0; ids && i < capacity && i < *count; i++)
        ids[i] = name_hash(self->engine_names[i]);
    return SUCCESS;
}

static plugin_status engine_name(void *opaque, int64_t id, const char **name)
{
    const provider *self = opaque;
    for (uint32_t i = 0; i < self->engine_count; i++) {
        if (name_hash(self->engine_names[i]) == id) {
            *name = self->engine_names[i];
            return SUCCESS;
        }
    }
    player_fail(message, "no engine of this provider has that id");
    return HIPDNN_PLUGIN_STATUS_INVALID_VALUE;
}

static plugin_status create(void *self, const device *on, plugin_handle *handle)
{
    (void)self;
    *handle = allocate(1, sizeof **handle);
    if (!*handle)
        return out_of_memory();
    (*handle)->device = on;
    return SUCCESS;
}

static plugin_status destroy(void *self, plugin_handle handle)
{
    (void)self;
    free(handle);
    return SUCCESS;
}

/* Each execute is given its stream. */
static plugin_status set_stream(void *self, plugin_handle handle, hipStream_t stream)
{
    (void)self;
    (void)handle;
    (void)stream;
    return SUCCESS;
}

static plugin_status applicable_ids(void *self, plugin_handle handle, const plugin_data *graph,
                                    int64_t *ids, uint32_t capacity, uint32_t *count)
{
    bridge_bytes answer;
    plugin_status status =
        ask(self, handle, HOST "applicable_engines", data_bytes(graph), text_bytes(""), &answer);
    if (status == SUCCESS) {
        *count = (uint32_t)(answer.size / sizeof *ids);
        memcpy(ids, answer.data, (*count < capacity ? *count : capacity) * sizeof *ids);
        free((void *)answer.data);
    }
    return status;
}

static plugin_status decline_reason(void *self, plugin_handle handle, int64_t id,
                                    const plugin_data *graph, const char **reason)
{
    bridge_bytes answer;
    plugin_status status = ask(self, handle, HOST "decline_reason", data_bytes(graph),
                               (bridge_bytes){&id, sizeof id}, &answer);
    if (status == SUCCESS) {
        snprintf(message, sizeof message, "%s", (const char *)answer.data);
        free((void *)answer.data);
        *reason = message;
    }
    return status;
}

static plugin_status engine_details(void *self, plugin_handle handle, int64_t id,
                                    const plugin_data *graph, plugin_data *details)
{
    bridge_bytes answer = {0};
    plugin_status status = ask(self, handle, HOST "engine_details", data_bytes(graph),
                               (bridge_bytes){&id, sizeof id}, &answer);
    *details = (plugin_data){answer.data, answer.size};
    return status;
}

static plugin_status destroy_details(void *self, plugin_handle handle, plugin_data *details)
{
    (void)self;
    (void)handle;
    free((void *)details->ptr);
    *details = (plugin_data){NULL, 0};
    return SUCCESS;
}

static plugin_status workspace_size(void *self, plugin_handle handle, const plugin_data *config,
                                    const plugin_data *graph, size_t *size)
{
    bridge_bytes answer;
    plugin_status status =
        ask(self, handle, HOST "workspace_bytes", data_bytes(graph), data_bytes(config), &answer);
    if (status == SUCCESS) {
        memcpy(size, answer.data, sizeof *size);
        free((void *)answer.data);
    }
    return status;
}

/* Once the interpreter has gone the call fails, and the plan has gone with it. */
static void release_python_plan(int64_t number)
{
    char ignored[ERROR_SIZE];
    if (number)
        bridge_call(HOST "release_plan", &(bridge_bytes){&number, sizeof number}, 1, NULL, ignored);
}

static plugin_status destroy_context(void *self, plugin_handle handle, plugin_context context)
{
    (void)self;
    (void)handle;
    release_python_plan(context->python_plan);
    program_destroy(context->program);
    free(context);
    return SUCCESS;
}

static plugin_status load_context(const device *on, bridge_bytes encoded, int64_t python_plan,
                                  plugin_context *context)
{
    plugin_context made = allocate(1, sizeof *made);
    plugin_status status =
        made ? program_load(encoded, on, &made->program, message) : out_of_memory();
    if (status != SUCCESS) {
        free(made);
        release_python_plan(python_plan);
        return status;
    }
    made->python_plan = python_plan;
    *context = made;
    return SUCCESS;
}

/* The host answers with the number of a Python plan, then the encoded program. */
static plugin_status build(void *self, plugin_handle handle, const char *function,
                           bridge_bytes subject, bridge_bytes detail, plugin_context *context)
{
    bridge_bytes answer;
    plugin_status status = ask(self, handle, function, subject, detail, &answer);
    if (status != SUCCESS)
        return status;
    const int64_t *words = answer.data;
    bridge_bytes encoded = {words + 1, answer.size - sizeof *words};
    status = load_context(handle->device, encoded, words[0], context);
    free((void *)answer.data);
    return status;
}

static plugin_status create_context(void *self, plugin_handle handle, const plugin_data *config,
                                    const plugin_data *graph, plugin_context *context)
{
    return build(self, handle, HOST "build_plan", data_bytes(graph), data_bytes(config), context);
}

static plugin_status deserialize_context(void *self, plugin_handle handle, const plugin_data *bytes,
                                         plugin_context *context)
{
    plugin_context saved;
    plugin_status status = load_context(handle->device, data_bytes(bytes), 0, &saved);
    if (status != SUCCESS)
        return status;
    bridge_bytes recipe = program_recipe(saved->program);
    if (recipe.size == 0) {
        *context = saved;
        return SUCCESS;
    }
    size_t room = program_workspace_bytes(saved->program);
    status = build(self, handle, HOST "rebuild_plan", recipe, (bridge_bytes){&room, sizeof room},
                   context);
    destroy_context(self, handle, saved);
    return status;
}

static plugin_status serialize_context(void *self, plugin_handle handle, plugin_context context,
                                       plugin_data *bytes)
{
    (void)self;
    (void)handle;
    bridge_bytes encoded = program_encoded(context->program);
    *bytes = (plugin_data){encoded.data, encoded.size};
    return SUCCESS;
}

/* The bytes are the program's own. */
static plugin_status destroy_serialized(void *self, plugin_handle handle, plugin_data *bytes)
{
    (void)self;
    (void)handle;
    *bytes = (plugin_data){NULL, 0};
    return SUCCESS;
}

static plugin_status context_workspace_size(void *self, plugin_handle handle,
                                            plugin_context context, size_t *size)
{
    (void)self;
    (void)handle;
    *size = program_workspace_bytes(context->program);
    return SUCCESS;
}

static plugin_status plan_report(void *self, plugin_handle handle, plugin_context context,
                                 const char **report)
{
    (void)self;
    (void)handle;
    *report = program_report(context->program);
    return SUCCESS;
}

static plugin_status execute_in_python(void *opaque, const execution *call, byte_span frame,
                                       char *error)
{
    plugin_context context = opaque;
    const int64_t head[] = {context->python_plan, (intptr_t)call->workspace,
                            (intptr_t)call->stream};
    const bridge_bytes arguments[] = {{head, sizeof head}, frame};
    return bridge_call(HOST "execute_plan", arguments, COUNT_OF(arguments), NULL, error);
}

static plugin_status execute(void *self, plugin_handle handle, plugin_context context,
                             void *workspace, const hipdnnPluginDeviceBuffer_t *buffers,
                             uint32_t count, const pyhipdnnOverrides_t *overrides,
                             hipStream_t stream)
{
    (void)self;
    const execution call = {stream, workspace, buffers, count, overrides};
    return program_execute(context->program, handle->device, &call, execute_in_python, context,
                           message);
}

/* Copies the rest of the manifest's line, if the file has one. */
static bool read_manifest(provider *self, char *error)
{
    FILE *file = fopen(self->path, "re");
    if (!file)
        return player_fail(error, "cannot read it: %s", strerror(errno));
    char start[2 * MANIFEST_WINDOW] = "\n";
    start[1 + fread(start + 1, 1, sizeof start - 2, file)] = '\0';
    fclose(file);
    /* A byte-order mark may come before the first line. */
    if (!strncmp(start + 1, "\xEF\xBB\xBF", 3))
        start[3] = '\n';
    const char *line = strstr(start, "\n" MANIFEST_MARK);
    if (!line || line - start > MANIFEST_WINDOW)
        return true;
    line += strlen("\n" MANIFEST_MARK);
    self->manifest = copy_bytes(line, strcspn(line, "\r\n"));
    return self->manifest || player_fail(error, "out of memory");
}

static bool parse_engines(provider *self, char *names, char *error)
{
    char *rest;
    for (char *name = strtok_r(names, ",", &rest); name; name = strtok_r(NULL, ",", &rest)) {
        if (self->engine_count == MAX_ENGINES)
            return player_fail(error, "it has more than %d engines", MAX_ENGINES);
        self->engine_names[self->engine_count++] = name;
    }
    return true;
}

/* "engines=A,B devices=hip,cuda rank=1 version=1.2": only the engines are required. */
static bool parse_manifest(provider *self, struct engine_plugin *plugin, char *error)
{
    char *rest;
    for (char *key = strtok_r(self->manifest, " \t", &rest); key;
         key = strtok_r(NULL, " \t", &rest)) {
        char *value = key + strcspn(key, "=");
        if (*value)
            *value++ = '\0';
        bool is_valid = *value != '\0';
        if (!strcmp(key, "engines")) {
            if (!parse_engines(self, value, error))
                return false;
        } else if (!strcmp(key, "devices")) {
            plugin->devices = device_kinds_parse(value);
            is_valid = plugin->devices != 0;
        } else if (!strcmp(key, "rank")) {
            char *end;
            long rank = strtol(value, &end, 10);
            is_valid = is_valid && !*end && rank >= 0 && rank <= BRIDGE_RANK_LAST_RESORT;
            plugin->rank = (int)rank;
        } else if (!strcmp(key, "version")) {
            plugin->version = value;
        } else {
            is_valid = false;
        }
        if (!is_valid)
            return player_fail(error, "its manifest has a bad entry, '%.100s=%.100s'", key, value);
    }
    return self->engine_count > 0 || player_fail(error, "its manifest names no engines");
}

static bool describe(provider *self, const char *path, struct engine_plugin *plugin, char *error)
{
    bool is_file = strncmp(path, ENTRY_POINT_PREFIX, strlen(ENTRY_POINT_PREFIX)) != 0;
    const char *slash = strrchr(path, '/');
    const char *name = !is_file ? path + strlen(ENTRY_POINT_PREFIX) : slash ? slash + 1 : path;
    const char *suffix = is_file ? strrchr(name, '.') : NULL;
    self->path = copy_bytes(path, strlen(path));
    self->name = copy_bytes(name, suffix ? (size_t)(suffix - name) : strlen(name));
    if (!self->path || !self->name)
        return player_fail(error, "out of memory");
    plugin->name = self->name;
    if (is_file && !read_manifest(self, error))
        return false;
    if (!self->manifest) {
        bridge_bytes argument = text_bytes(path);
        bridge_bytes answer;
        if (bridge_call(HOST "describe_provider", &argument, 1, &answer, error) != SUCCESS)
            return false;
        self->manifest = (char *)answer.data;
    }
    return parse_manifest(self, plugin, error);
}

bool bridge_open(const char *path, struct engine_plugin *plugin, char *error)
{
    provider *self = allocate(1, sizeof *self);
    if (!self)
        return player_fail(error, "out of memory");
    struct engine_plugin opened = {
        .self = self,
        .version = PYHIPDNN_VERSION,
        .api_version = HIPDNN_ENGINE_API_VERSION,
        .devices = PYHIPDNN_DEVICE_ALL,
        .unload = unload,
        .last_error = last_message,
        .engine_ids = engine_ids,
        .create = create,
        .destroy = destroy,
        .set_stream = set_stream,
        .applicable_ids = applicable_ids,
        .engine_details = engine_details,
        .destroy_details = destroy_details,
        .workspace_size = workspace_size,
        .create_context = create_context,
        .destroy_context = destroy_context,
        .context_workspace_size = context_workspace_size,
        .execute_on_stream = execute,
        .takes_overrides = true,
        .checks_buffers = true,
        .engine_name = engine_name,
        .serialize_context = serialize_context,
        .destroy_serialized = destroy_serialized,
        .deserialize_context = deserialize_context,
        .decline_reason = decline_reason,
        .plan_report = plan_report,
    };
    if (!describe(self, path, &opened, error)) {
        unload(self);
        return false;
    }
    *plugin = opened;
    return true;
}
