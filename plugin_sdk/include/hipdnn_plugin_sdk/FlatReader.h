/* The primitives under GraphReader.h. They check nothing: the backend writes every buffer that a
 * plugin is handed, aligned, and verifies what comes from files. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Where a table's field lies, or NULL if it is absent. */
static inline const uint8_t *pyhipdnn_flat_field(const void *table, unsigned slot)
{
    if (!table)
        return NULL;
    const uint8_t *start = (const uint8_t *)table;
    const uint16_t *vtable = (const uint16_t *)(start - *(const int32_t *)table);
    return 4 + 2 * slot < vtable[0] && vtable[2 + slot] ? start + vtable[2 + slot] : NULL;
}

#define PYHIPDNN_FLAT_SCALAR(type, table, slot, fallback)                                          \
    (pyhipdnn_flat_field(table, slot) ? *(const type *)pyhipdnn_flat_field(table, slot)            \
                                      : (type)(fallback))

static inline const uint8_t *pyhipdnn_flat_follow(const uint8_t *offset)
{
    return offset ? offset + *(const uint32_t *)offset : NULL;
}

static inline const uint8_t *pyhipdnn_flat_target(const void *table, unsigned slot)
{
    return pyhipdnn_flat_follow(pyhipdnn_flat_field(table, slot));
}

static inline const char *pyhipdnn_flat_string(const uint8_t *string)
{
    return string ? (const char *)string + 4 : "";
}

static inline uint32_t pyhipdnn_flat_count(const void *table, unsigned slot)
{
    const uint8_t *vector = pyhipdnn_flat_target(table, slot);
    return vector ? *(const uint32_t *)vector : 0;
}

static inline const uint8_t *pyhipdnn_flat_elements(const void *table, unsigned slot)
{
    const uint8_t *vector = pyhipdnn_flat_target(table, slot);
    return vector ? vector + 4 : NULL;
}

/* One of a vector's tables or strings, or NULL past its end. */
static inline const uint8_t *pyhipdnn_flat_item(const void *table, unsigned slot, uint32_t index)
{
    if (index >= pyhipdnn_flat_count(table, slot))
        return NULL;
    return pyhipdnn_flat_follow(pyhipdnn_flat_elements(table, slot) + 4 * (size_t)index);
}

/* The EngineDetails buffer of an engine with no knobs and no notes, ready to hand to the backend.
 * For more, compile the installed schemas with flatc. */
typedef struct {
    uint32_t root;
    uint16_t vtable[4];
    int32_t vtable_distance;
    int64_t engine_id;
} pyhipdnnBareEngineDetails_t;

static inline pyhipdnnBareEngineDetails_t pyhipdnn_bare_engine_details(int64_t engine_id)
{
    pyhipdnnBareEngineDetails_t details = {12, {6, 12, 4, 0}, 8, engine_id};
    return details;
}
