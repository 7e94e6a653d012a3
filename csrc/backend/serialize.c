/* The entry points that turn graphs and plans into bytes or JSON, and back. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "backend/engine.h"
#include "bridge/bridge.h"

enum part {
    GRAPH_PART = SERIALIZED_GRAPH_AND_PLAN_GRAPH_BLOB,
    PLAN_PART = SERIALIZED_GRAPH_AND_PLAN_PLAN_BLOB,
};

static hipdnnStatus_t give_bytes(const void *bytes, size_t size, size_t capacity,
                                 size_t *reported_size, void *buffer)
{
    *reported_size = size;
    if (buffer && capacity < size)
        return fail(HIPDNN_STATUS_BAD_PARAM_SIZE_INSUFFICIENT,
                    "the buffer has %zu bytes, and %zu are needed", capacity, size);
    if (buffer)
        memcpy(buffer, bytes, size);
    return HIPDNN_STATUS_SUCCESS;
}

static bool is_container(const void *bytes, size_t size)
{
    return wire_has_identifier(&serialized_graph_and_plan_table, bytes, size);
}

static hipdnnStatus_t find_part(const void *bytes, size_t size, enum part part, byte_span *found)
{
    struct document document;
    TRY(wire_read(&serialized_graph_and_plan_table, bytes, size, &document));
    *found = (byte_span){document.root[part].data, document.root[part].count};
    document_free(&document);
    return HIPDNN_STATUS_SUCCESS;
}

/* Narrows a container to one of its parts, and leaves bare bytes as they are. */
static hipdnnStatus_t unwrap(byte_span *bytes, enum part part)
{
    if (!is_container(bytes->ptr, bytes->size))
        return HIPDNN_STATUS_SUCCESS;
    TRY(find_part(bytes->ptr, bytes->size, part, bytes));
    if (!bytes->size)
        return fail(HIPDNN_STATUS_BAD_PARAM, "the container holds no %s",
                    part == GRAPH_PART ? "graph" : "plan");
    return HIPDNN_STATUS_SUCCESS;
}

/* Bare graphs and plans have no identifier, so bytes of another form fail as if damaged. Replaces
 * a loader's failure when the bytes are known to be something else. */
static hipdnnStatus_t name_other_form(hipdnnStatus_t status, byte_span bytes, enum part wanted)
{
    if (status != HIPDNN_STATUS_BAD_PARAM && status != HIPDNN_STATUS_NOT_SUPPORTED)
        return status;
    /* A binary root offset is small, so it has a zero byte. */
    if (bytes.size >= 4 && *(const char *)bytes.ptr == '{' && !memchr(bytes.ptr, 0, 4))
        return fail(HIPDNN_STATUS_BAD_PARAM,
                    "the bytes are JSON; use hipdnnBackendCreateAndDeserializeJsonGraph_ext");
    if (wanted == GRAPH_PART || bytes.size > PYHIPDNN_MAX_GRAPH_BYTES)
        return status;
    char cause[ERROR_SIZE];
    snprintf(cause, sizeof cause, "%s", last_error());
    struct document document;
    bool is_graph = false;
    if (!wire_read(&graph_table, bytes.ptr, bytes.size, &document)) {
        is_graph = document.root[GRAPH_NODES].count > 0;
        document_free(&document);
    }
    return is_graph ? fail(HIPDNN_STATUS_BAD_PARAM, "the bytes are a graph, and hold no plan")
                    : fail(status, "%s", cause);
}

static hipdnnStatus_t built_graph(hipdnnBackendDescriptor_t descriptor, byte_span *bytes)
{
    TRY(descriptor_expect(descriptor, &graph_kind, 0));
    TRY(graph_build((struct graph *)descriptor->object));
    *bytes = graph_data((struct graph *)descriptor->object);
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t hipdnnBackendGetSerializedBinaryGraph_ext(hipdnnBackendDescriptor_t descriptor,
                                                         size_t requestedByteSize,
                                                         size_t *graphByteSize,
                                                         uint8_t *serializedGraph)
{
    REQUIRE(graphByteSize);
    byte_span bytes;
    TRY(built_graph(descriptor, &bytes));
    return give_bytes(bytes.ptr, bytes.size, requestedByteSize, graphByteSize, serializedGraph);
}

hipdnnStatus_t hipdnnBackendCreateAndDeserializeGraph_ext(hipdnnBackendDescriptor_t *descriptor,
                                                          const uint8_t *serializedGraph,
                                                          size_t graphByteSize)
{
    REQUIRE(descriptor);
    REQUIRE(serializedGraph);
    byte_span bytes = {serializedGraph, graphByteSize};
    struct object *graph;
    TRY(unwrap(&bytes, GRAPH_PART));
    TRY(name_other_form(graph_load(bytes.ptr, bytes.size, &graph), bytes, GRAPH_PART));
    return descriptor_adopt(graph, descriptor);
}

hipdnnStatus_t hipdnnBackendGetSerializedExecutionPlan_ext(hipdnnBackendDescriptor_t descriptor,
                                                           size_t requestedByteSize,
                                                           size_t *planByteSize,
                                                           uint8_t *serializedPlan)
{
    REQUIRE(planByteSize);
    TRY(descriptor_expect(descriptor, &plan_kind, HIPDNN_STATUS_NOT_INITIALIZED));
    struct buffer bytes;
    TRY(plan_save((struct plan *)descriptor->object, &bytes));
    hipdnnStatus_t status =
        give_bytes(bytes.data, bytes.size, requestedByteSize, planByteSize, serializedPlan);
    free(bytes.data);
    return status;
}

hipdnnStatus_t hipdnnBackendCreateAndDeserializeExecutionPlan_ext(
    hipdnnHandle_t handle, hipdnnBackendDescriptor_t *descriptor, const uint8_t *serializedPlan,
    size_t planByteSize)
{
    REQUIRE(handle);
    REQUIRE(descriptor);
    REQUIRE(serializedPlan);
    byte_span bytes = {serializedPlan, planByteSize};
    struct object *plan;
    TRY(unwrap(&bytes, PLAN_PART));
    TRY(name_other_form(plan_load(handle, bytes.ptr, bytes.size, &plan), bytes, PLAN_PART));
    return descriptor_adopt(plan, descriptor);
}

hipdnnStatus_t hipdnnBackendGetSerializedBinaryGraphAndPlan_ext(
    hipdnnBackendDescriptor_t graphDescriptor, hipdnnBackendDescriptor_t executionPlanDescriptor,
    size_t requestedByteSize, size_t *blobByteSize, uint8_t *serializedBlob)
{
    REQUIRE(blobByteSize);
    byte_span graph;
    struct buffer plan = {0};
    struct buffer container = {0};
    TRY(built_graph(graphDescriptor, &graph));
    if (executionPlanDescriptor) {
        TRY(descriptor_expect(executionPlanDescriptor, &plan_kind, HIPDNN_STATUS_NOT_INITIALIZED));
        TRY(plan_save((struct plan *)executionPlanDescriptor->object, &plan));
    }
    const struct value record[] = {
        [GRAPH_PART] = array_value(graph.ptr, graph.size),
        [PLAN_PART] = array_value(plan.data, plan.size),
    };
    hipdnnStatus_t status =
        wire_write(&serialized_graph_and_plan_table, record, WIRE_MAX_BYTES, &container);
    if (!status)
        status = give_bytes(container.data, container.size, requestedByteSize, blobByteSize,
                            serializedBlob);
    free(plan.data);
    free(container.data);
    return status;
}

hipdnnStatus_t hipdnnBackendGetSerializedBinaryContents_ext(const uint8_t *serializedBlob,
                                                            size_t blobByteSize, int *contentFlags)
{
    REQUIRE(serializedBlob);
    REQUIRE(contentFlags);
    byte_span plan = {0};
    if (blobByteSize == 0)
        return fail(HIPDNN_STATUS_BAD_PARAM, "the serialized bytes are empty");
    if (is_container(serializedBlob, blobByteSize))
        TRY(find_part(serializedBlob, blobByteSize, PLAN_PART, &plan));
    *contentFlags = HIPDNN_SERIALIZED_CONTENT_GRAPH |
                    (plan.size ? HIPDNN_SERIALIZED_CONTENT_EXECUTION_PLAN : 0);
    return HIPDNN_STATUS_SUCCESS;
}

/* ---- JSON, which Python reads and writes */

#define TO_JSON "hipdnn_backend.formats.json_form:wire_to_json"
#define FROM_JSON "hipdnn_backend.formats.json_form:json_to_wire"

static hipdnnStatus_t transcode(const char *function, byte_span input, byte_span *output)
{
    char error[ERROR_SIZE];
    switch (bridge_call(function, &input, 1, output, error)) {
    case HIPDNN_PLUGIN_STATUS_SUCCESS:
        return HIPDNN_STATUS_SUCCESS;
    case HIPDNN_PLUGIN_STATUS_BAD_PARAM:
        return fail(HIPDNN_STATUS_BAD_PARAM, "%s", error);
    case HIPDNN_PLUGIN_STATUS_NOT_APPLICABLE: /* a graph of a later release */
        return fail(HIPDNN_STATUS_NOT_SUPPORTED, "%s", error);
    case HIPDNN_PLUGIN_STATUS_ALLOC_FAILED:
        return fail(OUT_OF_MEMORY, "%s", error);
    default:
        return fail(HIPDNN_STATUS_INTERNAL_ERROR, "%s", error);
    }
}

hipdnnStatus_t hipdnnBackendGetSerializedJsonGraph_ext(hipdnnBackendDescriptor_t descriptor,
                                                       size_t requestedByteSize,
                                                       size_t *graphByteSize,
                                                       char *serializedJsonGraph)
{
    REQUIRE(graphByteSize);
    byte_span bytes;
    byte_span json;
    TRY(built_graph(descriptor, &bytes));
    TRY(transcode(TO_JSON, bytes, &json));
    hipdnnStatus_t status =
        give_bytes(json.ptr, json.size + 1, requestedByteSize, graphByteSize, serializedJsonGraph);
    free((void *)json.ptr);
    return status;
}

hipdnnStatus_t hipdnnBackendCreateAndDeserializeJsonGraph_ext(hipdnnBackendDescriptor_t *descriptor,
                                                              const char *jsonGraph,
                                                              size_t jsonByteSize)
{
    REQUIRE(descriptor);
    REQUIRE(jsonGraph);
    if (jsonByteSize == 0)
        return fail(HIPDNN_STATUS_BAD_PARAM, "the JSON text is empty");
    /* Every letter of UTF-16 text may end in a zero byte; it is known by its byte-order mark. */
    bool is_wide = (unsigned char)jsonGraph[0] >= 0xFE;
    bool counts_nul = jsonGraph[jsonByteSize - 1] == '\0' && (!is_wide || jsonByteSize % 2);
    byte_span bytes;
    TRY(transcode(FROM_JSON, (byte_span){jsonGraph, jsonByteSize - counts_nul}, &bytes));
    struct object *graph;
    hipdnnStatus_t status = graph_load(bytes.ptr, bytes.size, &graph);
    free((void *)bytes.ptr);
    if (status)
        return status == HIPDNN_STATUS_INTERNAL_ERROR ? HIPDNN_STATUS_BAD_PARAM : status;
    return descriptor_adopt(graph, descriptor);
}

static bool write_file(char *path, byte_span text)
{
    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(path, 0777); /* a failure shows when the file is opened */
        *slash = '/';
    }
    FILE *file = fopen(path, "we");
    if (!file)
        return false;
    bool is_written = fwrite(text.ptr, 1, text.size, file) == text.size;
    return fclose(file) == 0 && is_written;
}

void graph_log(struct graph *graph)
{
    const char *folder = setting("HIPDNN_LOG_GRAPH_DIR");
    byte_span json;
    if (!folder || transcode(TO_JSON, graph_data(graph), &json))
        return;
    const uint8_t *id = graph->base.values[GRAPH_ID].data;
    char uuid[37];
    char *end = uuid;
    for (size_t index = 0; index < 16; index++) {
        bool starts_group = index == 4 || index == 6 || index == 8 || index == 10;
        end += sprintf(end, "%s%02x", starts_group ? "-" : "", id[index]);
    }
    char *path = format_text("%s/graph_%s.json", folder, uuid);
    if (path && !write_file(path, json))
        log_message(HIPDNN_SEV_WARN, "cannot write %s: %s", path, strerror(errno));
    free(path);
    free((void *)json.ptr);
}
