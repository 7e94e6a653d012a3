/* The FlatBuffers reader: any bytes, as each table that arrives from outside. What is accepted must
 * be written, read and written again to the same bytes. */
#include <string.h>

#include "backend/engine.h"
#include "scenario.h"

static void rewrite_graph(const uint8_t *bytes, size_t size, bool is_ours)
{
    hipdnnBackendDescriptor_t descriptor;
    if (hipdnnBackendCreateAndDeserializeGraph_ext(&descriptor, bytes, size)) {
        EXPECT(!is_ours);
        return;
    }
    struct graph *graph = (struct graph *)descriptor->object;
    EXPECT(!graph_build(graph));
    if (is_ours)
        EXPECT(graph->bytes.size == size && memcmp(graph->bytes.data, bytes, size) == 0);
    else
        rewrite_graph(graph->bytes.data, graph->bytes.size, true);
    for (size_t index = 0; is_ours && index < graph->tensors.count; index++) {
        struct HipdnnBackendDescriptor tensor = {graph->tensors.objects[index]};
        char constant[8];
        if (tensor.object->values[TENSOR_ATTRIBUTES_VALUE].is_set)
            EXPECT(!hipdnnBackendGetAttribute(&tensor, HIPDNN_ATTR_TENSOR_VALUE_EXT,
                                              HIPDNN_TYPE_CHAR, sizeof constant, NULL, constant));
    }
    hipdnnBackendDestroyDescriptor(descriptor);
}

static void read_details(const uint8_t *bytes, size_t size)
{
    struct document document;
    if (wire_read(&engine_details_table, bytes, size, &document))
        return;
    const struct value *knobs = &document.root[ENGINE_DETAILS_KNOBS];
    for (size_t index = 0; index < knobs->count; index++) {
        struct object *info;
        struct buffer written;
        struct document again;
        EXPECT(!knob_info_load(record_at(knobs, index), &info));
        EXPECT(!wire_write(&knob_table, record_at(knobs, index), WIRE_MAX_BYTES, &written));
        EXPECT(!wire_read(&knob_table, written.data, written.size, &again));
        document_free(&again);
        free(written.data);
        object_release(info);
    }
    document_free(&document);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct object *choice;
    rewrite_graph(bytes, size, false);
    read_details(bytes, size);
    if (!knob_choice_load(bytes, size, &choice))
        object_release(choice);
    return 0;
}
