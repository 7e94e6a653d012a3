/* The execution plan: a plugin's execution context, built from a config or read from bytes. */
#include <inttypes.h>
#include <stdlib.h>

#include "backend/engine.h"

/* Version 1 lacks the alignments. */
enum { PLAN_FORMAT_VERSION = 2 };

struct graph *plan_graph(const struct plan *plan)
{
    struct config *config = (struct config *)value_object(&plan->base.values[PLAN_CONFIG]);
    return config ? engine_graph(config_engine(config)) : NULL;
}

static void release_plan(struct object *self)
{
    struct plan *plan = (struct plan *)self;
    const struct engine_plugin *calls = plan->binding.calls;
    uid_map_free(&plan->alignments);
    plan->alignment_mask = 0;
    if (plan->handle) {
        calls->destroy_context(plan->binding.handle, plan->context);
        handle_drop_user(plan->handle);
        plan->handle = NULL;
    }
}

static hipdnnStatus_t index_alignments(struct plan *plan)
{
    const struct value *values = plan->base.values;
    for (size_t index = 0; index < values[PLAN_ALIGNMENTS].count; index++) {
        int64_t alignment = int64_at(&values[PLAN_ALIGNMENTS], index);
        if (alignment <= 1)
            continue;
        TRY(uid_map_put(&plan->alignments, int64_at(&values[PLAN_UIDS], index),
                        (uint64_t)alignment));
        plan->alignment_mask |=
            alignment & (alignment - 1) ? UINTPTR_MAX : (uintptr_t)alignment - 1;
    }
    return HIPDNN_STATUS_SUCCESS;
}

/* Takes over the context that the plugin has just made. */
static hipdnnStatus_t complete_plan(struct plan *plan, hipdnnHandle_t handle,
                                    size_t least_workspace)
{
    const struct binding *binding = &plan->binding;
    handle_add_user(handle);
    plan->handle = handle;
    plan->base.values[PLAN_ENGINE_ID] = integer_value(binding->entry->id);
    size_t size = 0;
    TRY(CALL_PLUGIN(binding->calls, context_workspace_size, "size the workspace", binding->handle,
                    plan->context, &size));
    TRY(store_workspace_size(&plan->base.values[PLAN_WORKSPACE_SIZE],
                             size > least_workspace ? size : least_workspace, binding));
    return binding->calls->checks_buffers ? HIPDNN_STATUS_SUCCESS : index_alignments(plan);
}

static hipdnnStatus_t record_tensors(struct value *values, const struct graph *graph)
{
    size_t count = graph->tensors.count;
    int64_t *uids = allocate(count, sizeof *uids);
    int64_t *alignments = allocate(count, sizeof *alignments);
    value_clear(&values[PLAN_UIDS]);
    value_clear(&values[PLAN_ALIGNMENTS]);
    values[PLAN_UIDS] = array_value(uids, count);
    values[PLAN_ALIGNMENTS] = array_value(alignments, count);
    if (!uids || !alignments)
        return OUT_OF_MEMORY;
    for (size_t index = 0; index < count; index++) {
        const struct object *tensor = graph->tensors.objects[index];
        uids[index] = tensor_uid(tensor);
        /* A host scalar lies wherever its owner's variable does. */
        alignments[index] = tensor_is_by_value(tensor) ? 1 : tensor_alignment(tensor);
    }
    return HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t finalize_plan(struct object *self)
{
    struct plan *plan = (struct plan *)self;
    const struct config *config = (struct config *)value_object(&self->values[PLAN_CONFIG]);
    const struct graph *graph = plan_graph(plan);
    TRY(record_tensors(self->values, graph));
    self->values[PLAN_TAKES_OVERRIDES] = graph->base.values[GRAPH_IS_OVERRIDE_SHAPE_ENABLED];
    plan->binding = config_engine(config)->binding;
    byte_span settings = {config->bytes.data, config->bytes.size};
    byte_span bytes = graph_data(graph);
    TRY(CALL_PLUGIN(plan->binding.calls, create_context, "build a plan", plan->binding.handle,
                    &settings, &bytes, &plan->context));
    hipdnnStatus_t status = complete_plan(plan, graph_handle(graph), 0);
    if (status)
        release_plan(self);
    else
        log_message(HIPDNN_SEV_INFO, "built a plan for graph '%s' on %s",
                    value_text(&graph->base.values[GRAPH_NAME]), plan->binding.entry->name);
    return status;
}

static const struct attribute plan_rows[] = {
    {ROW(EXECUTION_PLAN_HANDLE, HANDLE, EXACT, SET, PLAN_HANDLE)},
    {ROW(EXECUTION_PLAN_ENGINE_CONFIG, BACKEND_DESCRIPTOR, EXACT, SET_GET | REQUIRED, PLAN_CONFIG),
     .refers_to = HIPDNN_BACKEND_ENGINECFG_DESCRIPTOR},
    {ROW(EXECUTION_PLAN_WORKSPACE_SIZE, INT64, EXACT, GET, PLAN_WORKSPACE_SIZE)},
    {ROW(EXECUTION_PLAN_TENSOR_UIDS_EXT, INT64, WHOLE, GET, PLAN_UIDS)},
    {ROW(EXECUTION_PLAN_ENGINE_GLOBAL_INDEX_EXT, INT64, ONE, GET, PLAN_ENGINE_ID)},
    {ROW(EXECUTION_PLAN_IS_OVERRIDE_SHAPE_ENABLED_EXT, BOOLEAN, ONE, GET, PLAN_TAKES_OVERRIDES)},
};

const struct kind plan_kind = {
    .type = HIPDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
    .name = "execution plan",
    ROWS(plan_rows),
    .value_count = PLAN_VALUE_COUNT,
    .size = sizeof(struct plan),
    .finalizes_once = true,
    .checks_count_first = true,
    .finalize = finalize_plan,
    .release = release_plan,
};

hipdnnStatus_t pyhipdnnGetPlanReport(hipdnnBackendDescriptor_t plan, const char **report)
{
    TRY(descriptor_expect(plan, &plan_kind, HIPDNN_STATUS_NOT_INITIALIZED));
    REQUIRE(report);
    const struct plan *self = (struct plan *)plan->object;
    const char *text = NULL;
    if (self->binding.calls->plan_report)
        TRY(CALL_PLUGIN(self->binding.calls, plan_report, "describe a plan", self->binding.handle,
                        self->context, &text));
    if (!text)
        return fail(HIPDNN_STATUS_NOT_SUPPORTED, "%s does not describe its plans",
                    self->binding.entry->name);
    *report = text;
    return HIPDNN_STATUS_SUCCESS;
}

/* ---- Plans as bytes */

static hipdnnStatus_t require_serialization(const struct binding *binding)
{
    const struct engine_plugin *calls = binding->calls;
    if (!calls->serialize_context || !calls->destroy_serialized || !calls->deserialize_context)
        return fail(HIPDNN_STATUS_NOT_SUPPORTED, "%s cannot save or load its plans",
                    binding->entry->name);
    return HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t write_plan(const struct plan *plan, byte_span payload, struct buffer *bytes)
{
    const struct value *values = plan->base.values;
    if (!payload.ptr || !payload.size || payload.size > WIRE_MAX_BYTES)
        return fail(HIPDNN_STATUS_PLUGIN_ERROR, "%s serialized its plan as %zu bytes",
                    plan->binding.entry->name, payload.ptr ? payload.size : 0);
    const struct value record[] = {
        [SERIALIZED_EXECUTION_PLAN_VERSION] =
            integer_value(values[PLAN_ALIGNMENTS].is_set ? PLAN_FORMAT_VERSION : 1),
        [SERIALIZED_EXECUTION_PLAN_ENGINE_ID] = values[PLAN_ENGINE_ID],
        [SERIALIZED_EXECUTION_PLAN_WORKSPACE_SIZE] = values[PLAN_WORKSPACE_SIZE],
        [SERIALIZED_EXECUTION_PLAN_TENSOR_UIDS] = values[PLAN_UIDS],
        [SERIALIZED_EXECUTION_PLAN_PLUGIN_PAYLOAD] = array_value(payload.ptr, payload.size),
        [SERIALIZED_EXECUTION_PLAN_IS_OVERRIDE_SHAPE_ENABLED] = values[PLAN_TAKES_OVERRIDES],
        [SERIALIZED_EXECUTION_PLAN_TENSOR_ALIGNMENTS] = values[PLAN_ALIGNMENTS],
    };
    return wire_write(&serialized_execution_plan_table, record, WIRE_MAX_BYTES, bytes);
}

hipdnnStatus_t plan_save(const struct plan *plan, struct buffer *bytes)
{
    const struct binding *binding = &plan->binding;
    const struct engine_plugin *calls = binding->calls;
    byte_span payload = {0};
    TRY(require_serialization(binding));
    plugin_status answer = calls->serialize_context(binding->handle, plan->context, &payload);
    /* An engine may be able to save only some of its plans. */
    if (plugin_check(calls, answer, "serialize a plan"))
        return answer == HIPDNN_PLUGIN_STATUS_NOT_APPLICABLE ? HIPDNN_STATUS_NOT_SUPPORTED
                                                             : HIPDNN_STATUS_PLUGIN_ERROR;
    hipdnnStatus_t status = write_plan(plan, payload, bytes);
    if (payload.ptr)
        calls->destroy_serialized(binding->handle, &payload);
    return status;
}

static hipdnnStatus_t check_plan_record(const struct value *record)
{
    int64_t version = record[SERIALIZED_EXECUTION_PLAN_VERSION].integer;
    uint32_t uid_count = record[SERIALIZED_EXECUTION_PLAN_TENSOR_UIDS].count;
    if (version < 1 || version > PLAN_FORMAT_VERSION)
        return fail(HIPDNN_STATUS_NOT_SUPPORTED,
                    "the plan has format version %" PRId64 ", and this release reads 1 to %d",
                    version, PLAN_FORMAT_VERSION);
    const char *fault = NULL;
    if (!record[SERIALIZED_EXECUTION_PLAN_PLUGIN_PAYLOAD].count)
        fault = "has no payload";
    else if (!uid_count)
        fault = "lists no tensors";
    else if (record[SERIALIZED_EXECUTION_PLAN_WORKSPACE_SIZE].integer < 0)
        fault = "has a negative workspace size";
    else if (version > 1 && record[SERIALIZED_EXECUTION_PLAN_TENSOR_ALIGNMENTS].count != uid_count)
        fault = "does not have one alignment for each tensor";
    return fault ? fail(HIPDNN_STATUS_BAD_PARAM, "the plan %s", fault) : HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t fill_plan(struct plan *plan, hipdnnHandle_t handle,
                                const struct value *record)
{
    struct value *values = plan->base.values;
    const struct value *uids = &record[SERIALIZED_EXECUTION_PLAN_TENSOR_UIDS];
    const struct value *payload = &record[SERIALIZED_EXECUTION_PLAN_PLUGIN_PAYLOAD];
    TRY(check_plan_record(record));
    TRY(value_copy(&values[PLAN_UIDS], uids->data, uids->count, sizeof(int64_t)));
    if (record[SERIALIZED_EXECUTION_PLAN_VERSION].integer > 1)
        TRY(value_copy(&values[PLAN_ALIGNMENTS],
                       record[SERIALIZED_EXECUTION_PLAN_TENSOR_ALIGNMENTS].data, uids->count,
                       sizeof(int64_t)));
    values[PLAN_TAKES_OVERRIDES] =
        integer_value(record[SERIALIZED_EXECUTION_PLAN_IS_OVERRIDE_SHAPE_ENABLED].integer != 0);
    TRY(handle_bind(handle, record[SERIALIZED_EXECUTION_PLAN_ENGINE_ID].integer,
                    HIPDNN_STATUS_INTERNAL_ERROR, &plan->binding));
    TRY(require_serialization(&plan->binding));

    /* Copied, because the plugin may count on alignment and the caller's bytes have none. */
    void *aligned = copy_bytes(payload->data, payload->count);
    if (!aligned)
        return OUT_OF_MEMORY;
    byte_span bytes = {aligned, payload->count};
    hipdnnStatus_t status = CALL_PLUGIN(plan->binding.calls, deserialize_context, "load a plan",
                                        plan->binding.handle, &bytes, &plan->context);
    free(aligned);
    TRY(status);
    /* The stored size is outside the payload's checksum, so the plugin's own may raise it. */
    TRY(complete_plan(plan, handle,
                      (size_t)record[SERIALIZED_EXECUTION_PLAN_WORKSPACE_SIZE].integer));
    plan->base.is_finalized = true;
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t plan_load(hipdnnHandle_t handle, const void *bytes, size_t size,
                         struct object **plan)
{
    struct document document;
    TRY(wire_read(&serialized_execution_plan_table, bytes, size, &document));
    struct object *made = object_create(&plan_kind);
    hipdnnStatus_t status =
        made ? fill_plan((struct plan *)made, handle, document.root) : OUT_OF_MEMORY;
    document_free(&document);
    if (status)
        object_release(made);
    else
        *plan = made;
    return status;
}
