/* Knob info, which says what an engine accepts, and knob choices, which set it. */
#include <stdlib.h>
#include <string.h>

#include "backend/engine.h"

enum { MAX_ID_BYTES = 4096, MAX_TEXT_BYTES = 65536 };

enum { CHOICE_ID, CHOICE_VALUE, CHOICE_VALUE_COUNT };

enum {
    INFO_ID,
    INFO_DESCRIPTION,
    INFO_DEFAULT,
    INFO_DEFAULT_TYPE,
    INFO_DEPRECATED,
    INFO_MINIMUM,
    INFO_MAXIMUM,
    INFO_STRIDE,
    INFO_INTEGERS,
    INFO_STRINGS,
    INFO_MAX_LENGTH,
    INFO_VALUE_COUNT,
};

/* The attribute type of each member of the KnobValue union. A variant value's tag is its type. */
static const uint8_t member_types[] = {
    [TAG_INT_VALUE] = HIPDNN_TYPE_INT64,
    [TAG_FLOAT_VALUE] = HIPDNN_TYPE_DOUBLE,
    [TAG_STRING_VALUE] = HIPDNN_TYPE_CHAR,
};

static hipdnnStatus_t adopt_text(struct value *value, const struct value *text)
{
    return value_copy(value, text->data, text->count, 1);
}

static struct value typed(struct value number, hipdnnBackendAttributeType_t type)
{
    number.tag = (uint8_t)type;
    return number;
}

static hipdnnStatus_t adopt_variant(struct value *value, const struct value *knob_value)
{
    if (!knob_value->is_set)
        return HIPDNN_STATUS_SUCCESS;
    const struct value *member = knob_value->data;
    if (knob_value->tag == TAG_STRING_VALUE)
        TRY(adopt_text(value, member));
    else
        *value = *member;
    value->tag = member_types[knob_value->tag];
    return HIPDNN_STATUS_SUCCESS;
}

/* ---- Knob choice */

void knob_choice_describe(const struct object *choice, struct knob_setting *setting)
{
    uint8_t tag = TAG_INT_VALUE;
    while (member_types[tag] != choice->values[CHOICE_VALUE].tag)
        tag++;
    setting->member = choice->values[CHOICE_VALUE];
    setting->record[KNOB_SETTING_KNOB_ID] = choice->values[CHOICE_ID];
    setting->record[KNOB_SETTING_VALUE] = union_value(tag, &setting->member);
}

static hipdnnStatus_t fill_choice(struct object *self, const struct value *record)
{
    TRY(adopt_text(&self->values[CHOICE_ID], &record[KNOB_SETTING_KNOB_ID]));
    TRY(adopt_variant(&self->values[CHOICE_VALUE], &record[KNOB_SETTING_VALUE]));
    return object_finalize(self);
}

hipdnnStatus_t knob_choice_load(const void *bytes, size_t size, struct object **choice)
{
    struct document document;
    TRY(wire_read(&knob_setting_table, bytes, size, &document));
    *choice = object_create(&knob_choice_kind);
    hipdnnStatus_t status = *choice ? fill_choice(*choice, document.root) : OUT_OF_MEMORY;
    document_free(&document);
    if (status)
        object_release(*choice);
    return status;
}

static hipdnnStatus_t set_id(struct object *self, const struct attribute *row, size_t count,
                             const void *elements)
{
    if (count == 0)
        return fail(HIPDNN_STATUS_BAD_PARAM, "%s: a knob's id must not be empty",
                    attribute_name(row->name));
    return attribute_store(self, row, count, elements);
}

static const struct attribute choice_rows[] = {
    {ROW(KNOB_CHOICE_KNOB_TYPE, CHAR, STRING, SET_GET | REQUIRED, CHOICE_ID), .limit = MAX_ID_BYTES,
     .set = set_id},
    {ROW(KNOB_CHOICE_KNOB_VALUE, INT64, ONE, SET_GET | REQUIRED | VARIANT, CHOICE_VALUE)},
    {ROW(KNOB_CHOICE_KNOB_VALUE, DOUBLE, ONE, SET_GET | VARIANT, CHOICE_VALUE)},
    {ROW(KNOB_CHOICE_KNOB_VALUE, CHAR, STRING, SET_GET | VARIANT, CHOICE_VALUE),
     .limit = MAX_TEXT_BYTES},
};

const struct kind knob_choice_kind = {
    .type = HIPDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR,
    .name = "knob choice",
    ROWS(choice_rows),
    .value_count = CHOICE_VALUE_COUNT,
    .finalizes_once = true,
};

/* ---- Knob info */

/* Each of these gives what is wrong with a knob of its kind, or NULL. */

static const char *integer_fault(const struct value *values)
{
    int64_t chosen = values[INFO_DEFAULT].integer;
    int64_t least = values[INFO_MINIMUM].integer;
    int64_t stride = values[INFO_STRIDE].integer;
    bool has_range = values[INFO_MINIMUM].is_set;
    if (has_range && (chosen < least || chosen > values[INFO_MAXIMUM].integer))
        return "its default is outside its range";
    if (values[INFO_STRIDE].is_set && stride < 1)
        return "its stride is not positive";
    if (has_range && stride && ((uint64_t)chosen - (uint64_t)least) % (uint64_t)stride)
        return "its default is not a whole number of strides from its minimum";
    for (size_t index = 0; index < values[INFO_INTEGERS].count; index++)
        if (int64_at(&values[INFO_INTEGERS], index) == chosen)
            return NULL;
    return values[INFO_INTEGERS].count ? "its default is not among its valid values" : NULL;
}

static const char *real_fault(const struct value *values)
{
    double chosen = values[INFO_DEFAULT].real;
    bool is_inside = chosen >= values[INFO_MINIMUM].real && chosen <= values[INFO_MAXIMUM].real;
    return values[INFO_MINIMUM].is_set && !is_inside ? "its default is outside its range" : NULL;
}

static const char *string_fault(const struct value *values)
{
    const struct value *chosen = &values[INFO_DEFAULT];
    if (values[INFO_MAX_LENGTH].is_set && chosen->count > values[INFO_MAX_LENGTH].integer)
        return "its default is longer than its maximum length";
    const char *list = value_text(&values[INFO_STRINGS]);
    for (size_t at = 0; at < values[INFO_STRINGS].count; at += strlen(list + at) + 1)
        if (strcmp(list + at, value_text(chosen)) == 0)
            return NULL;
    return values[INFO_STRINGS].count ? "its default is not among its valid values" : NULL;
}

static const char *info_fault(const struct value *values)
{
    uint8_t type = values[INFO_DEFAULT].tag;
    const struct value *minimum = &values[INFO_MINIMUM];
    if (minimum->is_set != values[INFO_MAXIMUM].is_set)
        return "it has only one end of a range";
    if ((minimum->is_set && (minimum->tag != type || values[INFO_MAXIMUM].tag != type)) ||
        (type != HIPDNN_TYPE_INT64 &&
         (values[INFO_STRIDE].is_set || values[INFO_INTEGERS].count)) ||
        (type != HIPDNN_TYPE_CHAR &&
         (values[INFO_MAX_LENGTH].is_set || values[INFO_STRINGS].count)))
        return "it has a constraint of another kind than its default";
    return type == HIPDNN_TYPE_INT64    ? integer_fault(values)
           : type == HIPDNN_TYPE_DOUBLE ? real_fault(values)
                                        : string_fault(values);
}

static hipdnnStatus_t finalize_info(struct object *self)
{
    const char *fault = info_fault(self->values);
    if (fault)
        return fail(HIPDNN_STATUS_BAD_PARAM, "cannot finalize knob '%s': %s",
                    value_text(&self->values[INFO_ID]), fault);
    self->values[INFO_DEFAULT_TYPE] = integer_value(self->values[INFO_DEFAULT].tag);
    return HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t join_strings(struct value *joined, const struct value *list)
{
    const struct value *strings = list->data;
    size_t size = 0;
    for (size_t index = 0; index < list->count; index++)
        size += (size_t)strings[index].count + 1;
    char *end = allocate(size + 1, 1);
    if (!end)
        return OUT_OF_MEMORY;
    *joined = array_value(end, size);
    for (size_t index = 0; index < list->count; index++)
        end = (char *)mempcpy(end, strings[index].data, strings[index].count) + 1;
    return HIPDNN_STATUS_SUCCESS;
}

/* These numbers cannot be absent, so a range of 0 to 0, or a step or length of 0, means none. */
static hipdnnStatus_t adopt_constraint(struct value *values, const struct value *constraint)
{
    const struct value *record = constraint->data;
    if (!constraint->is_set)
        return HIPDNN_STATUS_SUCCESS;
    if (constraint->tag == TAG_STRING_CONSTRAINT) {
        if (record[STRING_CONSTRAINT_MAX_LENGTH].integer > 0)
            values[INFO_MAX_LENGTH] = record[STRING_CONSTRAINT_MAX_LENGTH];
        return join_strings(&values[INFO_STRINGS], &record[STRING_CONSTRAINT_VALID_VALUES]);
    }
    if (constraint->tag == TAG_FLOAT_CONSTRAINT) {
        if (record[FLOAT_CONSTRAINT_MIN_VALUE].real || record[FLOAT_CONSTRAINT_MAX_VALUE].real) {
            values[INFO_MINIMUM] = typed(record[FLOAT_CONSTRAINT_MIN_VALUE], HIPDNN_TYPE_DOUBLE);
            values[INFO_MAXIMUM] = typed(record[FLOAT_CONSTRAINT_MAX_VALUE], HIPDNN_TYPE_DOUBLE);
        }
        return HIPDNN_STATUS_SUCCESS;
    }
    if (record[INT_CONSTRAINT_MIN_VALUE].integer || record[INT_CONSTRAINT_MAX_VALUE].integer) {
        values[INFO_MINIMUM] = typed(record[INT_CONSTRAINT_MIN_VALUE], HIPDNN_TYPE_INT64);
        values[INFO_MAXIMUM] = typed(record[INT_CONSTRAINT_MAX_VALUE], HIPDNN_TYPE_INT64);
    }
    if (record[INT_CONSTRAINT_STEP].integer > 0)
        values[INFO_STRIDE] = record[INT_CONSTRAINT_STEP];
    const struct value *valid = &record[INT_CONSTRAINT_VALID_VALUES];
    return value_copy(&values[INFO_INTEGERS], valid->data, valid->count, sizeof(int64_t));
}

static hipdnnStatus_t fill_info(struct object *self, const struct value *record)
{
    struct value *values = self->values;
    values[INFO_DEPRECATED] = integer_value(record[KNOB_DEPRECATED].integer != 0);
    TRY(adopt_text(&values[INFO_ID], &record[KNOB_KNOB_ID]));
    TRY(adopt_text(&values[INFO_DESCRIPTION], &record[KNOB_DESCRIPTION]));
    TRY(adopt_variant(&values[INFO_DEFAULT], &record[KNOB_DEFAULT_VALUE]));
    TRY(adopt_constraint(values, &record[KNOB_CONSTRAINT]));
    return object_finalize(self);
}

hipdnnStatus_t knob_info_load(const struct value *record, struct object **info)
{
    *info = NULL;
    if (!record[KNOB_DEFAULT_VALUE].is_set)
        return HIPDNN_STATUS_SUCCESS;
    *info = object_create(&knob_info_kind);
    hipdnnStatus_t status = *info ? fill_info(*info, record) : OUT_OF_MEMORY;
    if (status) {
        object_release(*info);
        *info = NULL;
    }
    /* A knob that contradicts itself has been logged, and does not cost the whole engine. */
    return status == OUT_OF_MEMORY ? status : HIPDNN_STATUS_SUCCESS;
}

static const struct attribute info_rows[] = {
    {ROW(KNOB_INFO_TYPE, CHAR, STRING, SET_GET | REQUIRED, INFO_ID), .limit = MAX_ID_BYTES,
     .set = set_id},
    {ROW(KNOB_INFO_DESCRIPTION, CHAR, STRING, SET_GET, INFO_DESCRIPTION), .limit = MAX_TEXT_BYTES},
    {ROW(KNOB_INFO_DEFAULT_VALUE, INT64, ONE, SET_GET | REQUIRED | VARIANT, INFO_DEFAULT)},
    {ROW(KNOB_INFO_DEFAULT_VALUE, DOUBLE, ONE, SET_GET | VARIANT, INFO_DEFAULT)},
    {ROW(KNOB_INFO_DEFAULT_VALUE, CHAR, STRING, SET_GET | VARIANT, INFO_DEFAULT),
     .limit = MAX_TEXT_BYTES},
    {ROW(KNOB_INFO_DEFAULT_VALUE_TYPE, INT64, ONE, GET, INFO_DEFAULT_TYPE)},
    {ROW(KNOB_INFO_DEPRECATED, BOOLEAN, ONE, SET_GET, INFO_DEPRECATED)},
    {ROW(KNOB_INFO_MINIMUM_VALUE, INT64, OPTIONAL, SET_GET | VARIANT, INFO_MINIMUM)},
    {ROW(KNOB_INFO_MINIMUM_VALUE, DOUBLE, OPTIONAL, SET_GET | VARIANT, INFO_MINIMUM)},
    {ROW(KNOB_INFO_MAXIMUM_VALUE, INT64, OPTIONAL, SET_GET | VARIANT, INFO_MAXIMUM)},
    {ROW(KNOB_INFO_MAXIMUM_VALUE, DOUBLE, OPTIONAL, SET_GET | VARIANT, INFO_MAXIMUM)},
    {ROW(KNOB_INFO_STRIDE, INT64, OPTIONAL, SET_GET, INFO_STRIDE)},
    {ROW(KNOB_INFO_VALID_VALUES_INT, INT64, BYTES, SET_GET, INFO_INTEGERS)},
    {ROW(KNOB_INFO_VALID_VALUES_STRING, CHAR, BYTES, SET_GET, INFO_STRINGS)},
    {ROW(KNOB_INFO_STRING_MAX_LENGTH, INT32, OPTIONAL, SET_GET, INFO_MAX_LENGTH)},
};

const struct kind knob_info_kind = {
    .type = HIPDNN_BACKEND_KNOB_INFO_DESCRIPTOR,
    .name = "knob info",
    ROWS(info_rows),
    .value_count = INFO_VALUE_COUNT,
    .finalizes_once = true,
    .finalize = finalize_info,
};
