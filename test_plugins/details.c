/* Engine details, written with the backend's own FlatBuffers writer. */
#include <stdlib.h>
#include <string.h>

#include <hipdnn_plugin_sdk/BehaviorNote.h>

#include "fixture.h"
#include "schema.h"

/* The two things that the writer needs from its host. */
void *reallocate(void *memory, size_t count, size_t size)
{
    return realloc(memory, count * size);
}

void set_last_error(const char *format, ...)
{
    fixture_fail(format);
}

struct knob_records {
    struct value knob[KNOB_FIELD_COUNT];
    struct value chosen;
    struct value constraint[INT_CONSTRAINT_FIELD_COUNT];
    struct value texts[COUNT_OF(((struct fixture_knob *)0)->valid_texts)];
};

static struct value text_value(const char *text)
{
    return array_value(text, strlen(text));
}

static struct value number_value(const struct fixture_knob *knob, double number)
{
    return knob->is_real ? (struct value){.real = number, .is_set = true}
                         : integer_value((int64_t)number);
}

/* Gives the constraint's tag. */
static uint8_t describe_constraint(const struct fixture_knob *knob, struct knob_records *records)
{
    struct value *constraint = records->constraint;
    size_t count = 0;
    if (knob->text) {
        for (; knob->valid_texts[count]; count++)
            records->texts[count] = text_value(knob->valid_texts[count]);
        constraint[STRING_CONSTRAINT_MAX_LENGTH] = integer_value(knob->max_length);
        constraint[STRING_CONSTRAINT_VALID_VALUES] = array_value(records->texts, count);
        return TAG_STRING_CONSTRAINT;
    }
    /* Both numeric constraints begin with the range. */
    constraint[INT_CONSTRAINT_MIN_VALUE] = number_value(knob, knob->minimum);
    constraint[INT_CONSTRAINT_MAX_VALUE] = number_value(knob, knob->maximum);
    while (knob->valid_numbers[count])
        count++;
    constraint[INT_CONSTRAINT_STEP] = integer_value(knob->step);
    constraint[INT_CONSTRAINT_VALID_VALUES] = array_value(knob->valid_numbers, count);
    return knob->is_real ? TAG_FLOAT_CONSTRAINT : TAG_INT_CONSTRAINT;
}

static void describe_knob(const struct fixture_knob *knob, struct knob_records *records)
{
    uint8_t tag = knob->text ? TAG_STRING_VALUE : knob->is_real ? TAG_FLOAT_VALUE : TAG_INT_VALUE;
    records->chosen = knob->text ? text_value(knob->text) : number_value(knob, knob->number);
    records->knob[KNOB_KNOB_ID] = text_value(knob->id);
    records->knob[KNOB_DESCRIPTION] = text_value("A knob that changes nothing");
    records->knob[KNOB_DEFAULT_VALUE] = union_value(tag, &records->chosen);
    records->knob[KNOB_DEPRECATED] = integer_value(knob->is_deprecated);
    if (!knob->is_unconstrained)
        records->knob[KNOB_CONSTRAINT] =
            union_value(describe_constraint(knob, records), records->constraint);
}

hipdnnPluginStatus_t hipdnnEnginePluginGetEngineDetails(hipdnnEnginePluginHandle_t handle,
                                                        int64_t engine_id,
                                                        const hipdnnPluginConstData_t *op_graph,
                                                        hipdnnPluginConstData_t *engine_details)
{
    if (has_fault("empty_details"))
        return HIPDNN_PLUGIN_STATUS_SUCCESS;
    const struct fixture_engine *engine = find_engine(engine_id);
    struct knob_records records[COUNT_OF(engine->knobs)] = {0};
    const struct value *knobs[COUNT_OF(engine->knobs)];
    size_t count = 0;
    for (; engine->knobs[count]; count++) {
        describe_knob(engine->knobs[count], &records[count]);
        knobs[count] = records[count].knob;
    }
    int32_t notes[] = {HIPDNN_BEHAVIOR_NOTE_SUPPORTS_GRAPH_CAPTURE,
                       has_fault("negative_note") ? -1 : 1000};
    const struct value details[] = {
        [ENGINE_DETAILS_ENGINE_ID] = integer_value(engine_id),
        [ENGINE_DETAILS_KNOBS] = array_value(knobs, count),
        [ENGINE_DETAILS_BEHAVIOR_NOTES] = array_value(notes, fixture->obeys_fault ? 2 : 0),
        [ENGINE_DETAILS_NAME] = text_value("NOT_THE_ENGINE_NAME"),
    };
    struct buffer bytes;
    if (wire_write(&engine_details_table, details, WIRE_MAX_BYTES, &bytes))
        return HIPDNN_PLUGIN_STATUS_ALLOC_FAILED;
    size_t size = has_fault("cut_details") ? bytes.size / 2 : bytes.size;
    *engine_details = (hipdnnPluginConstData_t){copy_counted(bytes.data, size), size};
    free(bytes.data);
    return HIPDNN_PLUGIN_STATUS_SUCCESS;
}

hipdnnPluginStatus_t hipdnnEnginePluginDestroyEngineDetails(hipdnnEnginePluginHandle_t handle,
                                                            hipdnnPluginConstData_t *engine_details)
{
    return free_counted(engine_details->ptr);
}
