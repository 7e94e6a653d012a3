/* One FlatBuffers reader and one writer for every table. The tables are generated, in schema.h.
 *
 * Both work on records: arrays of values, one for each field of a table, in the table's order. */
#pragma once

#include "backend/support.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "values are copied as they lie");

/* A field of a record, and equally an attribute of a descriptor. */
struct value {
    /* A scalar, or the struct in a union. Narrow integers are widened. */
    union {
        int64_t integer;
        double real;
        float single;
    };
    /* The bytes of a string, a vector or a struct, which may be unaligned; the record in a union;
     * an array of values for strings; an array of records for tables. */
    const void *data;
    /* The descriptors that an attribute refers to. The codec ignores them. */
    struct object **objects;
    uint32_t count;
    uint8_t tag;
    bool is_set;
};

enum wire_kind {
    WIRE_UNSIGNED, /* floats too: only their bits are moved */
    WIRE_SIGNED,
    WIRE_STRUCT,
    WIRE_STRING,
    WIRE_VECTOR,
    WIRE_STRINGS,
    WIRE_TABLES,
    WIRE_UNION,
};

/* A table, or if that is NULL a struct of one scalar. */
struct wire_member {
    const struct wire_table *table;
    uint8_t size;
};

struct wire_field {
    const char *name;
    enum wire_kind kind;
    uint8_t slot; /* a union's tag is in the slot before */
    uint8_t size; /* of a scalar, a struct, or a vector's element */
    bool is_optional;
    int64_t fallback;
    uint32_t limit; /* the most tables in a vector; 0 for any number */
    const struct wire_table *table;
    const struct wire_member *members; /* tag 1 first */
    uint8_t member_count;
};

enum { WIRE_MAX_SLOTS = 64 };

struct wire_table {
    const char *name;
    const char *identifier; /* NULL, or the four letters that a root of this type carries */
    const struct wire_field *fields;
    size_t field_count;
};

/* A decoded buffer. Its strings and vectors point into the bytes that it was read from. */
struct document {
    struct value *root;
    struct chunk *chunks;
};

/* Verifies as it reads, so the bytes may be anything; BAD_PARAM names the fault. A scalar that is
 * not optional is always set. A union of an unknown member keeps its tag and is not set. */
hipdnnStatus_t wire_read(const struct wire_table *table, const void *bytes, size_t size,
                         struct document *document);
void document_free(struct document *document);

bool wire_has_identifier(const struct wire_table *table, const void *bytes, size_t size);

/* Owned bytes, which go back through free. */
struct buffer {
    uint8_t *data;
    size_t size;
};

#define WIRE_MAX_BYTES ((size_t)INT32_MAX)

/* BAD_PARAM if the result would pass `limit` bytes. An unset string or vector is written empty, so
 * that a plugin need not test for null. */
hipdnnStatus_t wire_write(const struct wire_table *table, const struct value *record, size_t limit,
                          struct buffer *result);

static inline struct value integer_value(int64_t integer)
{
    return (struct value){.integer = integer, .is_set = true};
}

static inline struct value array_value(const void *data, size_t count)
{
    return (struct value){.data = data, .count = (uint32_t)count, .is_set = true};
}

static inline struct value union_value(uint8_t tag, const struct value *record)
{
    return (struct value){.data = record, .tag = tag, .is_set = true};
}

static inline const struct value *record_at(const struct value *tables, size_t index)
{
    return ((const struct value *const *)tables->data)[index];
}

static inline int64_t int64_at(const struct value *vector, size_t index)
{
    int64_t element;
    __builtin_memcpy(&element, (const char *)vector->data + index * sizeof element, sizeof element);
    return element;
}
