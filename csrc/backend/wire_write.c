/* Writes a FlatBuffer from front to back: a table first, then what it points to, each offset
 * patched once its target is placed. After a failure every step does nothing. */
#include <stdlib.h>
#include <string.h>

#include "backend/wire.h"

enum { REMEMBERED_VTABLES = 256 };

struct writer {
    struct buffer buffer;
    size_t capacity;
    size_t limit;
    const char *root_name;
    hipdnnStatus_t status;
    uint32_t vtables[REMEMBERED_VTABLES]; /* places, by a hash of the contents */
};

static size_t write_table(struct writer *writer, const struct wire_table *table,
                          const struct value *record);

/* Appends `size` zero bytes, placed so that the byte at `lead` among them is aligned. */
static size_t place(struct writer *writer, size_t size, size_t alignment, size_t lead)
{
    if (writer->status)
        return 0;
    size_t at = writer->buffer.size + (-(writer->buffer.size + lead) & (alignment - 1));
    size_t end = at + size;
    if (end > writer->limit) {
        writer->status =
            fail(HIPDNN_STATUS_BAD_PARAM, "the serialized %s would pass the limit of %zu bytes",
                 writer->root_name, writer->limit);
        return 0;
    }
    if (end > writer->capacity) {
        size_t capacity = end + end / 2 + 512;
        uint8_t *data = reallocate(writer->buffer.data, capacity, 1);
        if (!data) {
            writer->status = OUT_OF_MEMORY;
            return 0;
        }
        writer->buffer.data = data;
        writer->capacity = capacity;
    }
    memset(writer->buffer.data + writer->buffer.size, 0, end - writer->buffer.size);
    writer->buffer.size = end;
    return at;
}

static void put(struct writer *writer, size_t at, const void *bytes, size_t size)
{
    if (!writer->status && size)
        memcpy(writer->buffer.data + at, bytes, size);
}

static void put_word(struct writer *writer, size_t at, size_t number)
{
    put(writer, at, &(uint32_t){(uint32_t)number}, 4);
}

static size_t write_string(struct writer *writer, const struct value *value)
{
    size_t at = place(writer, 4 + (size_t)value->count + 1, 4, 0);
    put_word(writer, at, value->count);
    put(writer, at + 4, value->data, value->count);
    return at;
}

static size_t write_vector(struct writer *writer, const struct wire_field *field,
                           const struct value *value)
{
    size_t size = (size_t)value->count * (field->kind == WIRE_VECTOR ? field->size : 4);
    /* Bytes are aligned to 8 as well, since they may hold another buffer. */
    size_t at = place(writer, 4 + size, 8, 4);
    put_word(writer, at, value->count);
    if (field->kind == WIRE_VECTOR) {
        put(writer, at + 4, value->data, size);
        return at;
    }
    for (size_t index = 0; index < value->count && !writer->status; index++) {
        size_t slot = at + 4 + 4 * index;
        size_t target = field->kind == WIRE_TABLES
                            ? write_table(writer, field->table, record_at(value, index))
                            : write_string(writer, (const struct value *)value->data + index);
        put_word(writer, slot, target - slot);
    }
    return at;
}

static size_t write_target(struct writer *writer, const struct wire_field *field,
                           const struct value *value)
{
    if (field->kind == WIRE_STRING)
        return write_string(writer, value);
    if (field->kind != WIRE_UNION)
        return write_vector(writer, field, value);
    const struct wire_member *member = &field->members[value->tag - 1];
    if (member->table)
        return write_table(writer, member->table, value->data);
    size_t at = place(writer, member->size, 8, 0);
    put(writer, at, &value->integer, member->size);
    return at;
}

/* The bytes that a field takes inside its table; 0 if it is left out. */
static size_t inline_size(const struct wire_field *field, const struct value *value)
{
    if (field->kind <= WIRE_SIGNED)
        return value->is_set && (field->is_optional || value->integer != field->fallback)
                   ? field->size
                   : 0;
    if (field->kind == WIRE_STRUCT)
        return value->is_set ? field->size : 0;
    return field->kind == WIRE_UNION && !value->is_set ? 0 : 4;
}

/* Fills a vtable, widest fields first so that none needs padding. Structs are whole words. */
static void lay_out(const struct wire_table *table, const struct value *record, uint16_t *vtable)
{
    size_t end = 4;
    size_t slots = 0;
    for (size_t alignment = 8; alignment; alignment /= 2) {
        for (size_t index = 0; index < table->field_count; index++) {
            const struct wire_field *field = &table->fields[index];
            size_t size = inline_size(field, &record[index]);
            if (size && alignment == 1 && field->kind == WIRE_UNION)
                vtable[2 + field->slot - 1] = (uint16_t)end++;
            if (size && alignment == (field->kind == WIRE_STRUCT ? 4 : size)) {
                vtable[2 + field->slot] = (uint16_t)end;
                end += size;
                slots = field->slot >= slots ? field->slot + 1u : slots;
            }
        }
    }
    vtable[0] = (uint16_t)(4 + 2 * slots);
    vtable[1] = (uint16_t)end;
}

static size_t write_vtable(struct writer *writer, const uint16_t *vtable)
{
    size_t size = vtable[0];
    uint32_t hash = 0;
    for (size_t index = 0; index < size / 2; index++)
        hash = hash * 31 + vtable[index];
    uint32_t *known = &writer->vtables[hash % REMEMBERED_VTABLES];
    if (!*known || *known + size > writer->buffer.size ||
        memcmp(writer->buffer.data + *known, vtable, size) != 0) {
        *known = (uint32_t)place(writer, size, 2, 0);
        put(writer, *known, vtable, size);
    }
    return *known;
}

static size_t write_table(struct writer *writer, const struct wire_table *table,
                          const struct value *record)
{
    uint16_t vtable[2 + WIRE_MAX_SLOTS] = {0};
    lay_out(table, record, vtable);
    size_t vtable_at = write_vtable(writer, vtable);
    size_t at = place(writer, vtable[1], 8, 4);
    put_word(writer, at, at - vtable_at);
    for (size_t index = 0; index < table->field_count; index++) {
        const struct wire_field *field = &table->fields[index];
        const struct value *value = &record[index];
        size_t slot = at + vtable[2 + field->slot];
        if (slot == at)
            continue;
        if (field->kind == WIRE_UNION)
            put(writer, at + vtable[2 + field->slot - 1], &value->tag, 1);
        if (field->kind <= WIRE_SIGNED)
            put(writer, slot, &value->integer, field->size);
        else if (field->kind == WIRE_STRUCT)
            put(writer, slot, value->data, field->size);
        else
            put_word(writer, slot, write_target(writer, field, value) - slot);
    }
    return at;
}

hipdnnStatus_t wire_write(const struct wire_table *table, const struct value *record, size_t limit,
                          struct buffer *result)
{
    struct writer writer = {.limit = limit, .root_name = table->name};
    place(&writer, table->identifier ? 8 : 4, 4, 0);
    if (table->identifier)
        put(&writer, 4, table->identifier, 4);
    put_word(&writer, 0, write_table(&writer, table, record));
    place(&writer, 0, 8, 0);
    if (writer.status)
        free(writer.buffer.data);
    else
        *result = writer.buffer;
    return writer.status;
}
