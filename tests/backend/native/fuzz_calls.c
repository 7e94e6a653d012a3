/* Random sequences of C calls, with allocations failing on the way. Arrays are exactly as long as
 * their counts say, and pointers are live or null; all else may be wrong. Finalized descriptors of
 * every kind are at hand from the start, so that short inputs reach deep. */
#include <string.h>

#include "backend/descriptor.h"
#include "scenario.h"

enum { SLOTS = 8, MAX_COUNT = 8 };

struct input {
    const uint8_t *bytes;
    size_t size;
};

static struct pool ready;
static hipdnnBackendDescriptor_t slots[SLOTS];

static unsigned next(struct input *input, size_t choices)
{
    if (!input->size)
        return 0;
    input->size--;
    return *input->bytes++ % choices;
}

static hipdnnBackendDescriptor_t any_descriptor(struct input *input)
{
    unsigned place = next(input, SLOTS + ready.count);
    return place < SLOTS ? slots[place] : ready.all[place - SLOTS];
}

static void put(struct input *input, hipdnnBackendDescriptor_t descriptor)
{
    unsigned place = next(input, SLOTS);
    hipdnnBackendDestroyDescriptor(slots[place]);
    slots[place] = descriptor;
}

static size_t size_of(hipdnnBackendAttributeType_t type)
{
    if (type == HIPDNN_TYPE_BOOLEAN || type == HIPDNN_TYPE_CHAR)
        return 1;
    if (type == HIPDNN_TYPE_FLATBUFFER_DATA_STRUCT_EXT)
        return sizeof(hipdnnBackendFlatbufferData_t);
    bool is_wide = type == HIPDNN_TYPE_INT64 || type == HIPDNN_TYPE_DOUBLE ||
                   type == HIPDNN_TYPE_HANDLE || type == HIPDNN_TYPE_VOID_PTR ||
                   type == HIPDNN_TYPE_BACKEND_DESCRIPTOR;
    return is_wide ? 8 : 4;
}

static void fill(struct input *input, hipdnnBackendAttributeType_t type, void *element)
{
    static const int64_t extremes[] = {INT64_MIN, INT64_MAX, UINT32_MAX, 0x7FF8000000000000};
    if (type == HIPDNN_TYPE_HANDLE) {
        *(hipdnnHandle_t *)element = next(input, 8) < 7 ? ready.handle : NULL;
    } else if (type == HIPDNN_TYPE_BACKEND_DESCRIPTOR) {
        *(hipdnnBackendDescriptor_t *)element = any_descriptor(input);
    } else if (type == HIPDNN_TYPE_FLATBUFFER_DATA_STRUCT_EXT) {
        *(hipdnnBackendFlatbufferData_t *)element =
            (hipdnnBackendFlatbufferData_t){input->bytes, input->size};
    } else {
        int64_t number = (int8_t)next(input, 256);
        number = number >= 124 ? extremes[number - 124] : number;
        memcpy(element, &number, size_of(type));
    }
}

static void set_or_get(struct input *input, bool is_set)
{
    hipdnnBackendDescriptor_t descriptor = any_descriptor(input);
    const struct kind *kind = descriptor ? descriptor->object->kind : &tensor_kind;
    const struct attribute *row = &kind->attributes[next(input, kind->attribute_count)];
    unsigned quirk = next(input, 32);
    hipdnnBackendAttributeType_t type = quirk == 1 ? next(input, 32) : row->type;
    int64_t count = quirk == 2 ? -1 : quirk < 12 ? (int)next(input, MAX_COUNT + 1) : 1;
    size_t length = count < 0 ? 0 : (size_t)count;
    char *elements = quirk == 3 ? NULL : malloc(length * size_of(type));
    for (size_t index = 0; elements && index < length; index++)
        fill(input, type, elements + index * size_of(type));
    if (is_set) {
        hipdnnBackendSetAttribute(descriptor, row->name, type, count, elements);
    } else {
        int64_t given = 0;
        bool gives_new =
            type == HIPDNN_TYPE_BACKEND_DESCRIPTOR && row->name != HIPDNN_ATTR_ENGINEHEUR_RESULTS;
        hipdnnStatus_t status = hipdnnBackendGetAttribute(
            descriptor, row->name, type, count, quirk == 4 && !gives_new ? NULL : &given, elements);
        for (int64_t index = 0; gives_new && !status && elements && index < given && index < count;
             index++)
            put(input, ((hipdnnBackendDescriptor_t *)elements)[index]);
    }
    free(elements);
}

static void save_and_load(struct input *input)
{
    uint8_t bytes[8192];
    size_t size;
    hipdnnBackendDescriptor_t made;
    hipdnnBackendDescriptor_t graph = any_descriptor(input);
    if (hipdnnBackendGetSerializedBinaryGraphAndPlan_ext(graph, any_descriptor(input), sizeof bytes,
                                                         &size, bytes))
        return;
    if (!hipdnnBackendCreateAndDeserializeGraph_ext(&made, bytes, size))
        put(input, made);
    if (!hipdnnBackendCreateAndDeserializeExecutionPlan_ext(ready.handle, &made, bytes, size))
        put(input, made);
}

static void call(struct input *input)
{
    hipdnnBackendDescriptor_t made;
    char reason[64];
    switch (next(input, 12)) {
    case 0:
        if (!hipdnnBackendCreateDescriptor(next(input, 40), &made))
            put(input, made);
        break;
    case 1:
        put(input, NULL);
        break;
    case 2:
    case 3:
        hipdnnBackendFinalize(any_descriptor(input));
        break;
    case 4:
        made = any_descriptor(input);
        hipdnnBackendExecute(ready.handle, made, any_descriptor(input));
        break;
    case 5:
        save_and_load(input);
        break;
    case 6:
        made = any_descriptor(input);
        pyhipdnnGetDeclineReason(made, -(int64_t)next(input, 32), reason, sizeof reason);
        break;
    case 7:
        first_failure = last_failure = allocation_count + 1 + next(input, 64);
        break;
    case 8:
        set_or_get(input, false);
        break;
    default:
        set_or_get(input, true);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    if (!ready.handle) {
        EXPECT(!use_fixtures((const char *const[]){"good", "knob_constraint_validation",
                                                   "second_override", "execute_fails", NULL}));
        EXPECT(!build_and_execute(&ready));
    }
    for (struct input input = {bytes, size}; input.size;)
        call(&input);
    first_failure = last_failure = 0;
    for (size_t place = 0; place < SLOTS; place++) {
        hipdnnBackendDestroyDescriptor(slots[place]);
        slots[place] = NULL;
    }
    return 0;
}
