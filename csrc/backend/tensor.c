/* Tensor descriptors, and the constants that they can hold. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "backend/graph.h"

/* A constant's bytes in the C interface. On the wire the 16-bit types are widened to float. */
static const uint8_t value_sizes[] = {
    [TAG_FLOAT32_VALUE] = 4,  [TAG_FLOAT64_VALUE] = 8, [TAG_FLOAT16_VALUE] = 2,
    [TAG_BFLOAT16_VALUE] = 2, [TAG_INT32_VALUE] = 4,   [TAG_INT64_VALUE] = 8,
    [TAG_BOOL_VALUE] = 1,     [TAG_FLOAT8_VALUE] = 1,
};

static float widen_half(uint16_t bits)
{
    int exponent = bits >> 10 & 31;
    int fraction = bits & 1023;
    float magnitude = exponent == 31 ? (fraction ? NAN : INFINITY)
                      : exponent     ? ldexpf((float)(1024 + fraction), exponent - 25)
                                     : ldexpf((float)fraction, -24);
    return bits & 0x8000 ? -magnitude : magnitude;
}

static uint16_t narrow_to_half(float number)
{
    int sign = signbit(number) ? 0x8000 : 0;
    float magnitude = fabsf(number);
    if (isnan(number) || magnitude >= 65520.0f)
        return (uint16_t)(sign | (isnan(number) ? 0x7E00 : 0x7C00));
    /* Rounding up past the fraction carries into the exponent, as it should. */
    int exponent = magnitude < 0x1p-14f ? -14 : ilogbf(magnitude);
    return (uint16_t)(sign | (((exponent + 14) << 10) + lrintf(ldexpf(magnitude, 10 - exponent))));
}

static uint16_t narrow_to_bfloat16(const struct value *value)
{
    uint32_t bits = (uint32_t)value->integer;
    return (uint16_t)(isnan(value->single) ? bits >> 16 | 0x40
                                           : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

static hipdnnStatus_t set_constant(struct object *self, const struct attribute *row, size_t count,
                                   const void *elements)
{
    int64_t type = self->values[TENSOR_ATTRIBUTES_DATA_TYPE].integer;
    uint8_t tag = constant_tags[type];
    if (!tag)
        return refuse(HIPDNN_STATUS_BAD_PARAM, row, "%s",
                      type ? "a tensor of this data type cannot hold a constant"
                           : "set the tensor's data type first");
    if (count != value_sizes[tag])
        return refuse(HIPDNN_STATUS_BAD_PARAM, row,
                      "one element of this type has %d bytes, not %zu", value_sizes[tag], count);
    struct value value = {.tag = tag, .is_set = true};
    memcpy(&value.integer, elements, count);
    if (tag == TAG_FLOAT16_VALUE)
        value.single = widen_half((uint16_t)value.integer);
    if (tag == TAG_BFLOAT16_VALUE)
        value.integer <<= 16;
    if (tag == TAG_BOOL_VALUE)
        value.integer = value.integer != 0;
    self->values[row->index] = value;
    return HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t get_constant(struct object *self, const struct attribute *row,
                                   struct request request)
{
    const struct value *value = &self->values[row->index];
    if (!value->is_set)
        return fail(HIPDNN_STATUS_BAD_PARAM, "%s: the tensor holds no constant",
                    attribute_name(row->name));
    int64_t bits = value->tag == TAG_FLOAT16_VALUE    ? narrow_to_half(value->single)
                   : value->tag == TAG_BFLOAT16_VALUE ? narrow_to_bfloat16(value)
                                                      : value->integer;
    struct value bytes = array_value(&bits, value_sizes[value->tag]);
    return attribute_load(row, &bytes, request);
}

static hipdnnStatus_t get_is_by_value(struct object *self, const struct attribute *row,
                                      struct request request)
{
    struct value flag = integer_value(tensor_is_by_value(self));
    return attribute_load(row, &flag, request);
}

bool tensor_is_by_value(const struct object *tensor)
{
    return tensor->values[TENSOR_ATTRIBUTES_VALUE].is_set ||
           tensor->values[TENSOR_ATTRIBUTES_IS_RUNTIME_PASS_BY_VALUE].integer;
}

int64_t tensor_alignment(const struct object *tensor)
{
    const struct value *alignment = &tensor->values[TENSOR_ATTRIBUTES_ALIGNMENT];
    return alignment->is_set ? alignment->integer : DEFAULT_ALIGNMENT;
}

hipdnnStatus_t value_note_uids(struct value *value, enum shape shape)
{
    if (shape != SHAPE_TENSORS) {
        value->integer = tensor_uid(value->objects[0]);
        return HIPDNN_STATUS_SUCCESS;
    }
    int64_t *uids = allocate(value->count, sizeof *uids);
    for (size_t index = 0; uids && index < value->count; index++)
        uids[index] = tensor_uid(value->objects[index]);
    value->data = uids;
    return uids ? HIPDNN_STATUS_SUCCESS : OUT_OF_MEMORY;
}

static hipdnnStatus_t finalize_tensor(struct object *self)
{
    const struct value *values = self->values;
    const struct object *offsets =
        value_object(&values[TENSOR_ATTRIBUTES_RAGGED_OFFSET_TENSOR_UID]);
    const char *fault = NULL;
    if (values[TENSOR_ATTRIBUTES_DIMS].count != values[TENSOR_ATTRIBUTES_STRIDES].count)
        fault = "its dimensions and strides differ in number";
    else if (tensor_alignment(self) < 1)
        fault = "its alignment is not positive";
    else if (offsets && offsets->values[TENSOR_ATTRIBUTES_RAGGED_OFFSET_TENSOR_UID].is_set)
        fault = "its ragged offsets are themselves ragged";
    if (fault)
        return fail(HIPDNN_STATUS_BAD_PARAM, "cannot finalize tensor '%s' (uid %" PRId64 "): %s",
                    value_text(&values[TENSOR_ATTRIBUTES_NAME]), tensor_uid(self), fault);
    return HIPDNN_STATUS_SUCCESS;
}

static const struct attribute tensor_rows[] = {
    {ROW(TENSOR_UNIQUE_ID, INT64, ONE, SET_GET, TENSOR_ATTRIBUTES_UID)},
    {ROW(TENSOR_NAME_EXT, CHAR, STRING, SET_GET, TENSOR_ATTRIBUTES_NAME)},
    {ROW(TENSOR_DATA_TYPE, DATA_TYPE, ONE, SET_GET | REQUIRED, TENSOR_ATTRIBUTES_DATA_TYPE),
     .enumeration = &data_type_enumeration},
    {ROW(TENSOR_DIMENSIONS, INT64, VECTOR, SET_GET | REQUIRED, TENSOR_ATTRIBUTES_DIMS)},
    {ROW(TENSOR_STRIDES, INT64, VECTOR, SET_GET | REQUIRED, TENSOR_ATTRIBUTES_STRIDES)},
    {ROW(TENSOR_IS_VIRTUAL, BOOLEAN, ONE, SET_GET, TENSOR_ATTRIBUTES_VIRTUAL)},
    {ROW(TENSOR_VALUE_EXT, CHAR, WHOLE, SET_GET, TENSOR_ATTRIBUTES_VALUE), .set = set_constant,
     .get = get_constant},
    {ROW(TENSOR_IS_BY_VALUE, BOOLEAN, ONE, GET, TENSOR_ATTRIBUTES_VALUE), .get = get_is_by_value},
    {ROW(TENSOR_IS_RUNTIME_PASS_BY_VALUE_EXT, BOOLEAN, ONE, SET_GET,
         TENSOR_ATTRIBUTES_IS_RUNTIME_PASS_BY_VALUE)},
    {ROW(TENSOR_BYTE_ALIGNMENT, INT64, ONE, SET_GET, TENSOR_ATTRIBUTES_ALIGNMENT),
     .fallback = DEFAULT_ALIGNMENT},
    {ROW(TENSOR_RAGGED_OFFSET_DESC, INT64, OPTIONAL, SET_GET,
         TENSOR_ATTRIBUTES_RAGGED_OFFSET_TENSOR_UID)},
    {ROW(TENSOR_RAGGED_OFFSET_DESC, BACKEND_DESCRIPTOR, OPTIONAL, SET_GET,
         TENSOR_ATTRIBUTES_RAGGED_OFFSET_TENSOR_UID),
     .refers_to = HIPDNN_BACKEND_TENSOR_DESCRIPTOR},
    {PYHIPDNN_ATTR_TENSOR_RAGGED_OFFSET_MULTIPLIER, HIPDNN_TYPE_INT64, SHAPE_ONE, SET_GET,
     TENSOR_ATTRIBUTES_RAGGED_OFFSET_MULTIPLIER, .fallback = 1},
};

const struct kind tensor_kind = {
    .type = HIPDNN_BACKEND_TENSOR_DESCRIPTOR,
    .name = "tensor",
    ROWS(tensor_rows),
    .value_count = TENSOR_ATTRIBUTES_FIELD_COUNT,
    .finalize = finalize_tensor,
};
