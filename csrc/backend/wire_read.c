/* Verifies and decodes a FlatBuffer in one pass. No table of ours contains itself, so the
 * recursion is as shallow as the schema. */
#include <stdlib.h>
#include <string.h>

#include "backend/wire.h"

enum {
    FIRST_CHUNK_BYTES = 4096,
    LARGEST_CHUNK_BYTES = 1 << 20,
    /* Offsets may share one target, so a small buffer could describe a huge document. An honest
     * one grows at most 26-fold: a bare attention node of 56 bytes becomes 44 values. */
    MAX_EXPANSION = 32,
};

struct chunk {
    struct chunk *next;
    size_t used;
    size_t capacity;
    _Alignas(struct value) uint8_t bytes[];
};

struct reader {
    const uint8_t *bytes;
    size_t size;
    size_t budget;
    struct document *document;
    /* Where the reader is, for messages. */
    const char *table;
    const char *field;
};

static hipdnnStatus_t read_table(struct reader *reader, const struct wire_table *table, size_t at,
                                 struct value **record);

static hipdnnStatus_t invalid(const struct reader *reader, const char *fault)
{
    return fail(HIPDNN_STATUS_BAD_PARAM, "the %zu bytes are damaged or cut short: at %s%s%s, %s",
                reader->size, reader->table, reader->field ? "." : "",
                reader->field ? reader->field : "", fault);
}

static hipdnnStatus_t spend(struct reader *reader, size_t bytes)
{
    if (bytes > reader->budget)
        return invalid(reader, "the same parts are referred to too often");
    reader->budget -= bytes;
    return HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t reserve(struct reader *reader, size_t bytes, void **memory)
{
    TRY(spend(reader, bytes));
    struct chunk *chunk = reader->document->chunks;
    if (!chunk || chunk->capacity - chunk->used < bytes) {
        size_t capacity = chunk ? 2 * chunk->capacity : FIRST_CHUNK_BYTES;
        capacity = capacity > LARGEST_CHUNK_BYTES ? LARGEST_CHUNK_BYTES : capacity;
        capacity = capacity < bytes ? bytes : capacity;
        if (!(chunk = allocate(1, sizeof *chunk + capacity)))
            return OUT_OF_MEMORY;
        chunk->next = reader->document->chunks;
        chunk->capacity = capacity;
        reader->document->chunks = chunk;
    }
    *memory = chunk->bytes + chunk->used;
    chunk->used += bytes;
    return HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t check_span(const struct reader *reader, size_t at, size_t size)
{
    if (at > reader->size || size > reader->size - at)
        return invalid(reader, "an offset or a length points outside them");
    return HIPDNN_STATUS_SUCCESS;
}

/* Reads an unsigned number of 1 to 8 bytes. */
static hipdnnStatus_t load(const struct reader *reader, size_t at, size_t size, size_t *number)
{
    TRY(check_span(reader, at, size));
    *number = 0;
    memcpy(number, reader->bytes + at, size);
    return HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t follow(const struct reader *reader, size_t at, size_t *target)
{
    TRY(load(reader, at, 4, target));
    if (*target == 0)
        return invalid(reader, "an offset is zero");
    *target += at;
    return HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t read_vector(struct reader *reader, size_t at, size_t element_size,
                                  struct value *value)
{
    size_t count;
    TRY(load(reader, at, 4, &count));
    TRY(check_span(reader, at + 4, count * element_size));
    *value = array_value(reader->bytes + at + 4, count);
    return spend(reader, count * element_size);
}

static hipdnnStatus_t read_string(struct reader *reader, size_t at, struct value *value)
{
    size_t last;
    TRY(read_vector(reader, at, 1, value));
    TRY(load(reader, at + 4 + value->count, 1, &last));
    return last ? invalid(reader, "a string does not end in NUL") : HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t read_offsets(struct reader *reader, const struct wire_field *field, size_t at,
                                   struct value *value)
{
    TRY(read_vector(reader, at, 4, value));
    if (field->limit && value->count > field->limit)
        return fail(HIPDNN_STATUS_BAD_PARAM, "%s has %u %s, and the limit is %u", reader->table,
                    value->count, field->name, field->limit);
    bool are_strings = field->kind == WIRE_STRINGS;
    void *items;
    TRY(reserve(reader, value->count * (are_strings ? sizeof *value : sizeof value), &items));
    value->data = items;
    for (size_t index = 0; index < value->count; index++) {
        size_t target;
        TRY(follow(reader, at + 4 + 4 * index, &target));
        if (are_strings)
            TRY(read_string(reader, target, (struct value *)items + index));
        else
            TRY(read_table(reader, field->table, target, (struct value **)items + index));
    }
    return HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t read_member(struct reader *reader, const struct wire_field *field, size_t at,
                                  struct value *value)
{
    if (value->tag == 0 || value->tag > field->member_count)
        return HIPDNN_STATUS_SUCCESS;
    const struct wire_member *member = &field->members[value->tag - 1];
    struct value *record = NULL;
    size_t bits = 0;
    if (member->table)
        TRY(read_table(reader, member->table, at, &record));
    else
        TRY(load(reader, at, member->size, &bits));
    *value = union_value(value->tag, record);
    value->integer = (int64_t)bits;
    return HIPDNN_STATUS_SUCCESS;
}

static hipdnnStatus_t read_field(struct reader *reader, const struct wire_field *field, size_t at,
                                 struct value *value)
{
    if (field->kind == WIRE_UNSIGNED || field->kind == WIRE_SIGNED) {
        size_t bits;
        TRY(load(reader, at, field->size, &bits));
        size_t sign = field->kind == WIRE_SIGNED ? (size_t)1 << (8 * field->size - 1) : 0;
        *value = integer_value((int64_t)((bits ^ sign) - sign));
        return HIPDNN_STATUS_SUCCESS;
    }
    if (field->kind == WIRE_STRUCT) {
        TRY(check_span(reader, at, field->size));
        *value = array_value(reader->bytes + at, field->size);
        return HIPDNN_STATUS_SUCCESS;
    }
    TRY(follow(reader, at, &at));
    switch (field->kind) {
    case WIRE_STRING:
        return read_string(reader, at, value);
    case WIRE_VECTOR:
        return read_vector(reader, at, field->size, value);
    case WIRE_UNION:
        return read_member(reader, field, at, value);
    default:
        return read_offsets(reader, field, at, value);
    }
}

/* A field's place in its table, or 0 if it is absent. The vtable has been checked. */
static size_t field_offset(const uint8_t *vtable, size_t vtable_size, size_t slot)
{
    uint16_t offset = 0;
    if (4 + 2 * slot + 2 <= vtable_size)
        memcpy(&offset, vtable + 4 + 2 * slot, 2);
    return offset;
}

static hipdnnStatus_t read_table(struct reader *reader, const struct wire_table *table, size_t at,
                                 struct value **record)
{
    reader->table = table->name;
    reader->field = NULL;
    size_t distance;
    size_t vtable_size;
    TRY(load(reader, at, 4, &distance));
    size_t vtable_at = at - (size_t)(int64_t)(int32_t)distance;
    TRY(load(reader, vtable_at, 2, &vtable_size));
    TRY(check_span(reader, vtable_at, vtable_size));
    if (vtable_size < 4 || vtable_size % 2)
        return invalid(reader, "a vtable has an impossible size");
    const uint8_t *vtable = reader->bytes + vtable_at;

    void *memory;
    TRY(reserve(reader, table->field_count * sizeof **record, &memory));
    *record = memory;
    for (size_t index = 0; index < table->field_count; index++) {
        const struct wire_field *field = &table->fields[index];
        struct value *value = &(*record)[index];
        reader->table = table->name;
        reader->field = field->name;
        size_t offset;
        if (field->kind == WIRE_UNION &&
            (offset = field_offset(vtable, vtable_size, field->slot - 1u))) {
            size_t tag;
            TRY(load(reader, at + offset, 1, &tag));
            value->tag = (uint8_t)tag;
        }
        if ((offset = field_offset(vtable, vtable_size, field->slot)))
            TRY(read_field(reader, field, at + offset, value));
        else if (field->kind <= WIRE_SIGNED && !field->is_optional)
            *value = integer_value(field->fallback);
    }
    return HIPDNN_STATUS_SUCCESS;
}

hipdnnStatus_t wire_read(const struct wire_table *table, const void *bytes, size_t size,
                         struct document *document)
{
    *document = (struct document){0};
    if (size == 0 || size > WIRE_MAX_BYTES)
        return fail(HIPDNN_STATUS_BAD_PARAM, "a serialized %s cannot have %zu bytes", table->name,
                    size);
    struct reader reader = {
        .bytes = bytes,
        .size = size,
        .budget = MAX_EXPANSION * size + LARGEST_CHUNK_BYTES,
        .document = document,
        .table = table->name,
    };
    size_t root;
    hipdnnStatus_t status = follow(&reader, 0, &root);
    if (!status)
        status = read_table(&reader, table, root, &document->root);
    if (status)
        document_free(document);
    return status;
}

void document_free(struct document *document)
{
    while (document->chunks) {
        struct chunk *next = document->chunks->next;
        free(document->chunks);
        document->chunks = next;
    }
    document->root = NULL;
}

bool wire_has_identifier(const struct wire_table *table, const void *bytes, size_t size)
{
    return size >= 8 && memcmp((const char *)bytes + 4, table->identifier, 4) == 0;
}
