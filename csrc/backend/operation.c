/* Finalizing an operation: its generated rules, all read by one function. */
#include <inttypes.h>

#include "backend/graph.h"

#define broken(format, ...)                                                                        \
    fail(HIPDNN_STATUS_BAD_PARAM, "cannot finalize the %s '%s': %s%s" format, self->kind->name,    \
         value_text(&self->values[OPERATION_NAME]), rule->case_name ? rule->case_name : "",        \
         rule->case_name ? ": " : "", __VA_ARGS__)

static const struct value *value_at(const struct object *self, size_t row)
{
    return &self->values[self->kind->attributes[row].index];
}

static const char *name_at(const struct object *self, size_t row)
{
    return attribute_name(self->kind->attributes[row].name);
}

static hipdnnStatus_t check_rule(const struct object *self, const struct rule *rule)
{
    const struct value *value = value_at(self, rule->row);
    const char *name = name_at(self, rule->row);
    switch (rule->kind) {
    case RULE_TOGETHER:
        if (value->is_set != value_at(self, rule->other)->is_set)
            return broken("set both %s and %s, or neither", name, name_at(self, rule->other));
        break;
    case RULE_PRESENT:
    case RULE_ABSENT:
        if (value->is_set != (rule->kind == RULE_PRESENT))
            return broken("%s must %sbe set", name, value->is_set ? "not " : "");
        break;
    case RULE_RANGE: {
        int64_t high = rule->high;
        if (high < rule->low)
            high = int64_at(
                &value_object(value_at(self, rule->other))->values[TENSOR_ATTRIBUTES_DIMS], 0);
        if (value->integer < rule->low || value->integer > high)
            return broken("%s is %" PRId64 ", and must be from %" PRId64 " to %" PRId64, name,
                          value->integer, rule->low, high);
        break;
    }
    case RULE_DATA_TYPE:
        if (value->is_set &&
            value_object(value)->values[TENSOR_ATTRIBUTES_DATA_TYPE].integer != rule->low)
            return broken("%s must have data type %s", name,
                          data_type_enumeration.names[rule->low]);
        break;
    }
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t operation_finalize(struct object *self)
{
    const struct operation_type *type = self->kind->operation;
    for (size_t index = 0; index < type->rule_count; index++) {
        const struct rule *rule = &type->rules[index];
        if (!rule->case_name || value_at(self, rule->when_row)->integer == rule->when_value)
            TRY(check_rule(self, rule));
    }
    return HIPDNN_STATUS_SUCCESS;
}
