/* The engine and engine config descriptors. */
#include "backend/engine.h"

#include <stdlib.h>
#include <string.h>

enum {
    ENGINE_GRAPH,
    ENGINE_ID,
    ENGINE_KNOBS,
    ENGINE_KNOB_BUFFERS,
    ENGINE_NOTES,
    ENGINE_NAME,
    ENGINE_VALUE_COUNT,
};

enum { CONFIG_ENGINE, CONFIG_KNOBS, CONFIG_WORKSPACE_SIZE, CONFIG_VALUE_COUNT };

enum { MAX_KNOB_CHOICES = 1024 };

struct graph *engine_graph(const struct engine *engine)
{
    return (struct graph *)value_object(&engine->base.values[ENGINE_GRAPH]);
}

struct engine *config_engine(const struct config *config)
{
    return (struct engine *)value_object(&config->base.values[CONFIG_ENGINE]);
}

hipdnnStatus_t store_workspace_size(struct value *value, size_t size, const struct binding *binding)
{
    if (size > INT64_MAX)
        return fail(HIPDNN_STATUS_INTERNAL_ERROR,
                    "%s asks for an impossible workspace of %zu bytes", binding->entry->name, size);
    *value = integer_value((int64_t)size);
    return HIPDNN_STATUS_SUCCESS;
}

/* ---- Engine */

static void forget_details(struct object *self)
{
    struct value *buffers = &self->values[ENGINE_KNOB_BUFFERS];
    for (size_t index = 0; index < buffers->count; index++)
        free((void *)((const hipdnnBackendFlatbufferData_t *)buffers->data)[index].ptr);
    value_clear(buffers);
    value_clear(&self->values[ENGINE_KNOBS]);
}

/* Each knob is kept twice: as a descriptor, and as a buffer of its own. */
static hipdnnStatus_t store_knobs(struct object *self, const struct value *knobs)
{
    hipdnnBackendFlatbufferData_t *buffers = allocate(knobs->count, sizeof *buffers);
    if (!buffers)
        return OUT_OF_MEMORY;
    self->values[ENGINE_KNOB_BUFFERS] = array_value(buffers, knobs->count);
    for (size_t index = 0; index < knobs->count; index++) {
        struct buffer bytes;
        TRY(wire_write(&knob_table, record_at(knobs, index), WIRE_MAX_BYTES, &bytes));
        buffers[index] = (hipdnnBackendFlatbufferData_t){bytes.data, bytes.size};
        struct object *info;
        TRY(knob_info_load(record_at(knobs, index), &info));
        hipdnnStatus_t status = info ? value_append(&self->values[ENGINE_KNOBS], info) : 0;
        object_release(info);
        TRY(status);
    }
    return HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t store_details(struct object *self, const struct value *details)
{
    const struct value *notes = &details[ENGINE_DETAILS_BEHAVIOR_NOTES];
    TRY(value_copy(&self->values[ENGINE_NOTES], notes->data, notes->count, sizeof(int32_t)));
    const int32_t *numbers = self->values[ENGINE_NOTES].data;
    for (size_t index = 0; index < notes->count; index++)
        if (numbers[index] < 0)
            return fail(HIPDNN_STATUS_BAD_PARAM, "behaviour note %d is negative", numbers[index]);
    return store_knobs(self, &details[ENGINE_DETAILS_KNOBS]);
}

static hipdnnStatus_t read_details(struct object *self, byte_span details)
{
    if (!details.ptr || !details.size)
        return fail(HIPDNN_STATUS_PLUGIN_ERROR, "they are empty");
    struct document document;
    hipdnnStatus_t status = wire_read(&engine_details_table, details.ptr, details.size, &document);
    if (status)
        return status == OUT_OF_MEMORY ? status : HIPDNN_STATUS_PLUGIN_ERROR;
    status = store_details(self, document.root);
    document_free(&document);
    return status;
}

static hipdnnStatus_t finalize_engine(struct object *self)
{
    struct engine *engine = (struct engine *)self;
    struct graph *graph = engine_graph(engine);
    struct binding *binding = &engine->binding;
    int64_t id = self->values[ENGINE_ID].integer;
    TRY(handle_bind(graph_handle(graph), id, HIPDNN_STATUS_BAD_PARAM, binding));
    if (!engine->is_known_to_apply)
        TRY(require_offer(graph, binding));
    const char *name = binding->entry->name;
    TRY(value_copy(&self->values[ENGINE_NAME], name, strlen(name), 1));

    const struct engine_plugin *calls = binding->calls;
    byte_span bytes = graph_data(graph);
    byte_span details = {0};
    TRY(CALL_PLUGIN(calls, engine_details, "describe an engine", binding->handle, id, &bytes,
                    &details));
    hipdnnStatus_t status = read_details(self, details);
    if (details.ptr)
        calls->destroy_details(binding->handle, &details);
    if (status) {
        forget_details(self);
        return fail(status, "the details of %s: %s", name, last_error());
    }
    handle_add_user(graph_handle(graph));
    return HIPDNN_STATUS_SUCCESS;
}

static void release_engine(struct object *self)
{
    forget_details(self);
    if (self->is_finalized)
        handle_drop_user(graph_handle(engine_graph((struct engine *)self)));
}

static hipdnnStatus_t get_knob_buffers(struct object *self, const struct attribute *row,
                                       struct request request)
{
    if (request.capacity == 0 && !request.count)
        return HIPDNN_STATUS_SUCCESS;
    if (request.capacity != 0)
        REQUIRE_ELEMENTS(request);
    return attribute_load(row, &self->values[row->index], request);
}

static const struct attribute engine_rows[] = {
    {ROW(ENGINE_OPERATION_GRAPH, BACKEND_DESCRIPTOR, EXACT, SET_GET | REQUIRED, ENGINE_GRAPH),
     .refers_to = HIPDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR},
    {ROW(ENGINE_GLOBAL_INDEX, INT64, EXACT, SET_GET | REQUIRED, ENGINE_ID)},
    {ROW(ENGINE_KNOB_INFO, BACKEND_DESCRIPTOR, WHOLE, GET, ENGINE_KNOBS)},
    {ROW(KNOB_INFO_SERIALIZED_VALUE, FLATBUFFER_DATA_STRUCT_EXT, VECTOR, GET, ENGINE_KNOB_BUFFERS),
     .get = get_knob_buffers},
    {ROW(ENGINE_BEHAVIOR_NOTE, BEHAVIOR_NOTE, WHOLE, GET, ENGINE_NOTES)},
    {ROW(ENGINE_NAME_EXT, CHAR, STRING, GET, ENGINE_NAME)},
};

const struct kind engine_kind = {
    .type = HIPDNN_BACKEND_ENGINE_DESCRIPTOR,
    .name = "engine",
    ROWS(engine_rows),
    .value_count = ENGINE_VALUE_COUNT,
    .size = sizeof(struct engine),
    .finalizes_once = true,
    .checks_count_first = true,
    .finalize = finalize_engine,
    .release = release_engine,
};

/* ---- Engine config */

hipdnnStatus_t config_take_offer(struct object *config, struct graph *graph, int64_t id)
{
    struct object *engine = object_create(&engine_kind);
    if (!engine)
        return OUT_OF_MEMORY;
    ((struct engine *)engine)->is_known_to_apply = true;
    engine->values[ENGINE_ID] = integer_value(id);
    struct value held = {0};
    hipdnnStatus_t status = value_append(&engine->values[ENGINE_GRAPH], &graph->base);
    if (!status && !(status = object_finalize(engine)) && !(status = value_append(&held, engine))) {
        value_clear(&config->values[CONFIG_ENGINE]);
        config->values[CONFIG_ENGINE] = held;
    }
    object_release(engine);
    return status;
}

static hipdnnStatus_t set_serialized_choices(struct object *self, const struct attribute *row,
                                             size_t count, const void *elements)
{
    const hipdnnBackendFlatbufferData_t *buffers = elements;
    for (size_t index = 0; index < count; index++) {
        REQUIRE(buffers[index].ptr);
        struct object *choice;
        TRY(knob_choice_load(buffers[index].ptr, buffers[index].size, &choice));
        hipdnnStatus_t status = value_append(&self->values[row->index], choice);
        object_release(choice);
        TRY(status);
    }
    return HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t write_config(struct config *config)
{
    const struct value *choices = &config->base.values[CONFIG_KNOBS];
    struct knob_setting *settings = allocate(choices->count, sizeof *settings);
    const struct value **records = allocate(choices->count, sizeof *records);
    hipdnnStatus_t status = OUT_OF_MEMORY;
    if (settings && records) {
        for (size_t index = 0; index < choices->count; index++) {
            knob_choice_describe(choices->objects[index], &settings[index]);
            records[index] = settings[index].record;
        }
        const struct value root[] = {
            [ENGINE_CONFIG_ENGINE_ID] = integer_value(config_engine(config)->binding.entry->id),
            [ENGINE_CONFIG_KNOBS] = array_value(records, choices->count),
        };
        status = wire_write(&engine_config_table, root, WIRE_MAX_BYTES, &config->bytes);
    }
    free(settings);
    free(records);
    return status;
}

static void release_config(struct object *self)
{
    struct config *config = (struct config *)self;
    free(config->bytes.data);
    config->bytes = (struct buffer){0};
}

static hipdnnStatus_t finalize_config(struct object *self)
{
    struct config *config = (struct config *)self;
    const struct binding *binding = &config_engine(config)->binding;
    release_config(self);
    TRY(write_config(config));
    byte_span settings = {config->bytes.data, config->bytes.size};
    byte_span graph = graph_data(engine_graph(config_engine(config)));
    size_t size = 0;
    TRY(CALL_PLUGIN(binding->calls, workspace_size, "size the workspace", binding->handle,
                    &settings, &graph, &size));
    return store_workspace_size(&self->values[CONFIG_WORKSPACE_SIZE], size, binding);
}

static const struct attribute config_rows[] = {
    {ROW(ENGINECFG_ENGINE, BACKEND_DESCRIPTOR, EXACT, SET_GET | REQUIRED, CONFIG_ENGINE),
     .refers_to = HIPDNN_BACKEND_ENGINE_DESCRIPTOR},
    {ROW(ENGINECFG_KNOB_CHOICES, BACKEND_DESCRIPTOR, VECTOR, SET | APPENDS, CONFIG_KNOBS),
     .refers_to = HIPDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, .limit = MAX_KNOB_CHOICES},
    {ROW(KNOB_CHOICE_SERIALIZED_VALUE, FLATBUFFER_DATA_STRUCT_EXT, VECTOR, SET, CONFIG_KNOBS),
     .set = set_serialized_choices},
    {ROW(ENGINECFG_WORKSPACE_SIZE, INT64, EXACT, GET, CONFIG_WORKSPACE_SIZE)},
};

const struct kind config_kind = {
    .type = HIPDNN_BACKEND_ENGINECFG_DESCRIPTOR,
    .name = "engine config",
    ROWS(config_rows),
    .value_count = CONFIG_VALUE_COUNT,
    .size = sizeof(struct config),
    .finalizes_once = true,
    .checks_count_first = true,
    .finalize = finalize_config,
    .release = release_config,
};

hipdnnStatus_t pyhipdnnGetConfigEngine(hipdnnBackendDescriptor_t config,
                                       hipdnnBackendDescriptor_t *engine)
{
    TRY(descriptor_expect(config, &config_kind, 0));
    REQUIRE(engine);
    struct object *found = value_object(&config->object->values[CONFIG_ENGINE]);
    return found ? descriptor_wrap(found, engine)
                 : fail(HIPDNN_STATUS_BAD_PARAM, "the engine config has no engine");
}
