/* Variant packs, and execution. Finalizing a pack does all the work, so that executing allocates
 * nothing and takes no lock. */
#include <inttypes.h>
#include <stdlib.h>

#include "backend/engine.h"

enum {
    PACK_UIDS,
    PACK_POINTERS,
    PACK_WORKSPACE,
    PACK_OVERRIDE_UIDS,
    PACK_OVERRIDE_LENGTHS,
    PACK_OVERRIDE_SHAPES,
    PACK_OVERRIDE_STRIDES,
    PACK_VALUE_COUNT,
};

struct pack {
    struct object base;
    hipdnnPluginDeviceBuffer_t *buffers;
    pyhipdnnOverrides_t overrides;
};

#define bad_pack(format, ...)                                                                      \
    fail(HIPDNN_STATUS_BAD_PARAM, "cannot finalize the variant pack: " format, __VA_ARGS__)

static void release_pack(struct object *self)
{
    struct pack *pack = (struct pack *)self;
    free(pack->buffers);
    free((void *)pack->overrides.lengths);
    free((void *)pack->overrides.shapes);
    free((void *)pack->overrides.strides);
    pack->buffers = NULL;
    pack->overrides = (pyhipdnnOverrides_t){0};
}

static hipdnnStatus_t check_override_uids(const struct value *values, struct uid_map *states)
{
    enum { PRESENT = 1, OVERRIDDEN };
    for (size_t index = 0; index < values[PACK_UIDS].count; index++)
        TRY(uid_map_put(states, int64_at(&values[PACK_UIDS], index), PRESENT));
    for (size_t index = 0; index < values[PACK_OVERRIDE_UIDS].count; index++) {
        int64_t uid = int64_at(&values[PACK_OVERRIDE_UIDS], index);
        uint64_t state = uid_map_get(states, uid);
        if (state != PRESENT)
            return bad_pack("override uid %" PRId64 " is %s", uid,
                            state ? "repeated" : "not among its unique ids");
        TRY(uid_map_put(states, uid, OVERRIDDEN));
    }
    return HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t check_override_lengths(const struct value *values)
{
    const struct value *lengths = &values[PACK_OVERRIDE_LENGTHS];
    if (lengths->count != values[PACK_OVERRIDE_UIDS].count)
        return bad_pack("it has %u override uids and %u override lengths",
                        values[PACK_OVERRIDE_UIDS].count, lengths->count);
    int64_t total = 0;
    for (size_t index = 0; index < lengths->count; index++) {
        int64_t length = int64_at(lengths, index);
        if (length < 1 || length > UINT32_MAX)
            return bad_pack("override length %" PRId64 " is not a rank", length);
        total += length;
    }
    if (total != values[PACK_OVERRIDE_SHAPES].count || total != values[PACK_OVERRIDE_STRIDES].count)
        return bad_pack(
            "the override lengths sum to %" PRId64 ", with %u dims and %u strides given", total,
            values[PACK_OVERRIDE_SHAPES].count, values[PACK_OVERRIDE_STRIDES].count);
    return HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t gather_overrides(struct pack *pack)
{
    const struct value *values = pack->base.values;
    uint32_t count = values[PACK_OVERRIDE_UIDS].count;
    TRY(check_override_lengths(values));
    if (!count)
        return HIPDNN_STATUS_SUCCESS;
    struct uid_map states = {0};
    hipdnnStatus_t status = check_override_uids(values, &states);
    uid_map_free(&states);
    TRY(status);
    uint32_t *lengths = allocate(count, sizeof *lengths);
    const int64_t **shapes = allocate(count, sizeof *shapes);
    const int64_t **strides = allocate(count, sizeof *strides);
    pack->overrides =
        (pyhipdnnOverrides_t){count, values[PACK_OVERRIDE_UIDS].data, lengths, shapes, strides};
    if (!lengths || !shapes || !strides)
        return OUT_OF_MEMORY;
    for (size_t index = 0, start = 0; index < count; start += lengths[index++]) {
        lengths[index] = (uint32_t)int64_at(&values[PACK_OVERRIDE_LENGTHS], index);
        shapes[index] = (const int64_t *)values[PACK_OVERRIDE_SHAPES].data + start;
        strides[index] = (const int64_t *)values[PACK_OVERRIDE_STRIDES].data + start;
    }
    return HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t finalize_pack(struct object *self)
{
    struct pack *pack = (struct pack *)self;
    const struct value *uids = &self->values[PACK_UIDS];
    const struct value *pointers = &self->values[PACK_POINTERS];
    if (uids->count != pointers->count)
        return bad_pack("it has %u unique ids and %u data pointers", uids->count, pointers->count);
    release_pack(self);
    if (!(pack->buffers = allocate(uids->count, sizeof *pack->buffers)))
        return OUT_OF_MEMORY;
    for (size_t index = 0; index < uids->count; index++) {
        pack->buffers[index].uid = int64_at(uids, index);
        pack->buffers[index].ptr = ((void *const *)pointers->data)[index];
    }
    return gather_overrides(pack);
}

static hipdnnStatus_t get_pointers(struct object *self, const struct attribute *row,
                                   struct request request)
{
    REQUIRE_ELEMENTS(request);
    REQUIRE_COUNT(request);
    return attribute_load(row, &self->values[row->index], request);
}

static const struct attribute pack_rows[] = {
    {ROW(VARIANT_PACK_UNIQUE_IDS, INT64, VECTOR, SET_GET | REQUIRED, PACK_UIDS)},
    {ROW(VARIANT_PACK_DATA_POINTERS, VOID_PTR, VECTOR, SET_GET | REQUIRED, PACK_POINTERS),
     .get = get_pointers},
    {ROW(VARIANT_PACK_WORKSPACE, VOID_PTR, EXACT, SET_GET, PACK_WORKSPACE)},
    {ROW(VARIANT_PACK_OVERRIDE_UNIQUE_IDS_EXT, INT64, VECTOR, SET_GET, PACK_OVERRIDE_UIDS)},
    {ROW(VARIANT_PACK_OVERRIDE_LENGTHS_EXT, INT64, VECTOR, SET_GET, PACK_OVERRIDE_LENGTHS)},
    {ROW(VARIANT_PACK_OVERRIDE_SHAPES_EXT, INT64, VECTOR, SET_GET, PACK_OVERRIDE_SHAPES)},
    {ROW(VARIANT_PACK_OVERRIDE_STRIDES_EXT, INT64, VECTOR, SET_GET, PACK_OVERRIDE_STRIDES)},
};

const struct kind pack_kind = {
    .type = HIPDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
    .name = "variant pack",
    ROWS(pack_rows),
    .value_count = PACK_VALUE_COUNT,
    .size = sizeof(struct pack),
    .finalize = finalize_pack,
    .release = release_pack,
};

/* ---- Execution */

static const char *tensor_name(const struct plan *plan, int64_t uid)
{
    const struct graph *graph = plan_graph(plan);
    for (size_t index = 0; graph && index < graph->tensors.count; index++)
        if (tensor_uid(graph->tensors.objects[index]) == uid)
            return value_text(&graph->tensors.objects[index]->values[TENSOR_ATTRIBUTES_NAME]);
    return "";
}

static hipdnnStatus_t check_alignments(const struct plan *plan,
                                       const hipdnnPluginDeviceBuffer_t *buffers, uint32_t count)
{
    for (size_t index = 0; index < count; index++) {
        uintptr_t address = (uintptr_t)buffers[index].ptr;
        if (!(address & plan->alignment_mask))
            continue;
        int64_t uid = buffers[index].uid;
        uint64_t alignment = uid_map_get(&plan->alignments, uid);
        if (alignment && address % alignment)
            return fail(HIPDNN_STATUS_BAD_PARAM,
                        "tensor '%s' (uid %" PRId64 ") is at %p, which breaks its declared "
                        "alignment of %" PRIu64 " bytes; declare the alignment that it really has",
                        tensor_name(plan, uid), uid, buffers[index].ptr, alignment);
    }
    return HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t check_overrides(const struct plan *plan, const pyhipdnnOverrides_t *overrides)
{
    const struct binding *binding = &plan->binding;
    if (!plan->base.values[PLAN_TAKES_OVERRIDES].integer)
        return fail(HIPDNN_STATUS_NOT_SUPPORTED,
                    "override shapes were given, but the plan's graph did not enable them");
    if (!takes_overrides(binding->calls) ||
        is_older(binding->plugin->api, (struct api_version){1, 1, 0}))
        return fail(HIPDNN_STATUS_NOT_SUPPORTED, "%s cannot execute with override shapes",
                    binding->entry->name);
    REQUIRE(overrides->uids);
    REQUIRE(overrides->lengths);
    REQUIRE(overrides->shapes);
    REQUIRE(overrides->strides);
    return HIPDNN_STATUS_SUCCESS;
}

/* Any handle with the same device and plugins can run a plan, on its own stream. */
static hipdnnStatus_t borrow_handle(hipdnnHandle_t handle, const struct plan *plan,
                                    plugin_handle *target)
{
    if (handle->device != plan->handle->device)
        return fail(HIPDNN_STATUS_BAD_PARAM, "the plan was built for %s, and the handle is on %s",
                    plan->handle->device->name, handle->device->name);
    if (handle->set != plan->handle->set ||
        !(*target = handle->plugin_handles[plan->binding.entry->plugin]))
        return fail(HIPDNN_STATUS_BAD_PARAM, "the handle does not share the plan's plugin, %s",
                    plan->binding.plugin->path);
    return HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t run(hipdnnHandle_t handle, const struct plan *plan,
                          const hipdnnPluginDeviceBuffer_t *buffers, uint32_t count,
                          void *workspace, const pyhipdnnOverrides_t *overrides, hipStream_t stream)
{
    const struct engine_plugin *calls = plan->binding.calls;
    plugin_handle target = plan->binding.handle;
    if (handle != plan->handle)
        TRY(borrow_handle(handle, plan, &target));
    if (plan->alignment_mask)
        TRY(check_alignments(plan, buffers, count));
    if (overrides && !overrides->count)
        overrides = NULL;
    if (overrides)
        TRY(check_overrides(plan, overrides));
    if (calls->execute_on_stream)
        return CALL_PLUGIN(calls, execute_on_stream, "execute", target, plan->context, workspace,
                           buffers, count, overrides, stream);
    if (stream != handle->stream)
        TRY(CALL_PLUGIN(calls, set_stream, "take the stream", target, stream));
    hipdnnStatus_t status =
        overrides ? CALL_PLUGIN(calls, execute_overridden, "execute", target, plan->context,
                                workspace, buffers, count, overrides->count, overrides->uids,
                                overrides->lengths, overrides->shapes, overrides->strides)
                  : CALL_PLUGIN(calls, execute, "execute", target, plan->context, workspace,
                                buffers, count);
    if (stream != handle->stream)
        TRY(CALL_PLUGIN(calls, set_stream, "take the stream back", target, handle->stream));
    return status;
}

hipdnnStatus_t hipdnnBackendExecute(hipdnnHandle_t handle, hipdnnBackendDescriptor_t executionPlan,
                                    hipdnnBackendDescriptor_t variantPack)
{
    REQUIRE(handle);
    REQUIRE(executionPlan);
    REQUIRE(variantPack);
    TRY(descriptor_expect(executionPlan, &plan_kind, HIPDNN_STATUS_BAD_PARAM));
    TRY(descriptor_expect(variantPack, &pack_kind, HIPDNN_STATUS_BAD_PARAM));
    const struct pack *pack = (struct pack *)variantPack->object;
    const struct value *values = pack->base.values;
    return run(handle, (struct plan *)executionPlan->object, pack->buffers, values[PACK_UIDS].count,
               (void *)(intptr_t)values[PACK_WORKSPACE].integer, &pack->overrides, handle->stream);
}

hipdnnStatus_t pyhipdnnExecute(hipdnnHandle_t handle, hipdnnBackendDescriptor_t plan,
                               const hipdnnPluginDeviceBuffer_t *buffers, uint32_t bufferCount,
                               void *workspace, const pyhipdnnOverrides_t *overrides,
                               const hipStream_t *stream)
{
    REQUIRE(handle);
    TRY(descriptor_expect(plan, &plan_kind, HIPDNN_STATUS_BAD_PARAM));
    if (bufferCount)
        REQUIRE(buffers);
    return run(handle, (struct plan *)plan->object, buffers, bufferCount, workspace, overrides,
               stream ? *stream : handle->stream);
}
