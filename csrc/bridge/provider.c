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
    const provider *provider;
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

static byte_span text_bytes(const char *text)
{
    return (byte_span){text, strlen(text)};
}

/* Calls function(provider path, device name, subject, detail). */
static plugin_status ask(plugin_handle handle, const char *function, byte_span subject,
                         byte_span detail, byte_span *answer)
{
    const byte_span arguments[] = {text_bytes(handle->provider->path),
                                   text_bytes(handle->device->name), subject, detail};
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

static void last_message(const char **text)
{
    *text = message;
}

static plugin_status engine_ids(void *opaque, int64_t *ids, uint32_t capacity, uint32_t *count)
{
    const provider *self = opaque;
    *count = ids && capacity && capacity < self->engine_count ? capacity : self->engine_count;
    for (uint32_t i = 0; ids && i < capacity && i < *count; i++)
        ids[i] = name_hash(self->engine_names[i]);
    return SUCCESS;
}

static const char *engine_name(void *opaque, int64_t id)
{
    const provider *self = opaque;
    for (uint32_t i = 0; i < self->engine_count; i++)
        if (name_hash(self->engine_names[i]) == id)
            return self->engine_names[i];
    return NULL;
}

static plugin_status create(void *self, const device *on, plugin_handle *handle)
{
    *handle = allocate(1, sizeof **handle);
    if (!*handle)
        return out_of_memory();
    (*handle)->provider = self;
    (*handle)->device = on;
    return SUCCESS;
}

static plugin_status destroy(plugin_handle handle)
{
    free(handle);
    return SUCCESS;
}

static plugin_status applicable_ids(plugin_handle handle, const byte_span *graph, int64_t *ids,
                                    uint32_t capacity, uint32_t *count)
{
    byte_span answer;
    plugin_status status = ask(handle, HOST "applicable_engines", *graph, text_bytes(""), &answer);
    if (status == SUCCESS) {
        *count = (uint32_t)(answer.size / sizeof *ids);
        memcpy(ids, answer.ptr, (*count < capacity ? *count : capacity) * sizeof *ids);
        free((void *)answer.ptr);
    }
    return status;
}

static plugin_status decline_reason(plugin_handle handle, int64_t id, const byte_span *graph,
                                    const char **reason)
{
    byte_span answer;
    plugin_status status =
        ask(handle, HOST "decline_reason", *graph, (byte_span){&id, sizeof id}, &answer);
    if (status == SUCCESS) {
        snprintf(message, sizeof message, "%s", (const char *)answer.ptr);
        free((void *)answer.ptr);
        *reason = message;
    }
    return status;
}

static plugin_status engine_details(plugin_handle handle, int64_t id, const byte_span *graph,
                                    byte_span *details)
{
    return ask(handle, HOST "engine_details", *graph, (byte_span){&id, sizeof id}, details);
}

static plugin_status destroy_details(plugin_handle handle, byte_span *details)
{
    (void)handle;
    free((void *)details->ptr);
    *details = (byte_span){NULL, 0};
    return SUCCESS;
}

static plugin_status workspace_size(plugin_handle handle, const byte_span *config,
                                    const byte_span *graph, size_t *size)
{
    byte_span answer;
    plugin_status status = ask(handle, HOST "workspace_bytes", *graph, *config, &answer);
    if (status == SUCCESS) {
        memcpy(size, answer.ptr, sizeof *size);
        free((void *)answer.ptr);
    }
    return status;
}

/* Once the interpreter has gone the call fails, and the plan has gone with it. */
static void release_python_plan(int64_t number)
{
    char ignored[ERROR_SIZE];
    if (number)
        bridge_call(HOST "release_plan", &(byte_span){&number, sizeof number}, 1, NULL, ignored);
}

static plugin_status destroy_context(plugin_handle handle, plugin_context context)
{
    (void)handle;
    release_python_plan(context->python_plan);
    program_destroy(context->program);
    free(context);
    return SUCCESS;
}

static plugin_status load_context(const device *on, byte_span encoded, int64_t python_plan,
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
static plugin_status build(plugin_handle handle, const char *function, byte_span subject,
                           byte_span detail, plugin_context *context)
{
    byte_span answer;
    plugin_status status = ask(handle, function, subject, detail, &answer);
    if (status != SUCCESS)
        return status;
    const int64_t *words = answer.ptr;
    byte_span encoded = {words + 1, answer.size - sizeof *words};
    status = load_context(handle->device, encoded, words[0], context);
    free((void *)answer.ptr);
    return status;
}

static plugin_status create_context(plugin_handle handle, const byte_span *config,
                                    const byte_span *graph, plugin_context *context)
{
    return build(handle, HOST "build_plan", *graph, *config, context);
}

static plugin_status deserialize_context(plugin_handle handle, const byte_span *bytes,
                                         plugin_context *context)
{
    plugin_context saved;
    plugin_status status = load_context(handle->device, *bytes, 0, &saved);
    if (status != SUCCESS)
        return status;
    byte_span recipe = program_recipe(saved->program);
    if (recipe.size == 0) {
        *context = saved;
        return SUCCESS;
    }
    size_t room = program_workspace_bytes(saved->program);
    status = build(handle, HOST "rebuild_plan", recipe, (byte_span){&room, sizeof room}, context);
    destroy_context(handle, saved);
    return status;
}

static plugin_status serialize_context(plugin_handle handle, plugin_context context,
                                       byte_span *bytes)
{
    (void)handle;
    *bytes = program_encoded(context->program);
    return SUCCESS;
}

/* The bytes are the program's own. */
static plugin_status destroy_serialized(plugin_handle handle, byte_span *bytes)
{
    (void)handle;
    *bytes = (byte_span){NULL, 0};
    return SUCCESS;
}

static plugin_status context_workspace_size(plugin_handle handle, plugin_context context,
                                            size_t *size)
{
    (void)handle;
    *size = program_workspace_bytes(context->program);
    return SUCCESS;
}

static plugin_status plan_report(plugin_handle handle, plugin_context context, const char **report)
{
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
    const byte_span arguments[] = {{head, sizeof head}, frame};
    return bridge_call(HOST "execute_plan", arguments, COUNT_OF(arguments), NULL, error);
}

static plugin_status execute(plugin_handle handle, plugin_context context, void *workspace,
                             const hipdnnPluginDeviceBuffer_t *buffers, uint32_t count,
                             const pyhipdnnOverrides_t *overrides, hipStream_t stream)
{
    (void)handle;
    const execution call = {stream, workspace, buffers, count, overrides};
    return program_execute(context->program, &call, execute_in_python, context, message);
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
            is_valid = is_valid && !*end && rank >= 0 && rank <= LAST_RANK;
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
    self->path = copy_text(path);
    self->name = copy_bytes(name, suffix ? (size_t)(suffix - name) : strlen(name));
    if (!self->path || !self->name)
        return player_fail(error, "out of memory");
    plugin->name = self->name;
    if (is_file && !read_manifest(self, error))
        return false;
    if (!self->manifest) {
        byte_span argument = text_bytes(path);
        byte_span answer;
        if (bridge_call(HOST "describe_provider", &argument, 1, &answer, error) != SUCCESS)
            return false;
        self->manifest = (char *)answer.ptr;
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
        .applicable_ids = applicable_ids,
        .engine_details = engine_details,
        .destroy_details = destroy_details,
        .workspace_size = workspace_size,
        .create_context = create_context,
        .destroy_context = destroy_context,
        .context_workspace_size = context_workspace_size,
        .execute_on_stream = execute,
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
