#include "backend/uid_map.h"

#include <stdlib.h>

static struct uid_entry *find(const struct uid_map *map, int64_t uid)
{
    /* The table's address seeds the hash, so no file can hold uids that always collide. */
    uint64_t hash = ((uint64_t)uid ^ (uintptr_t)map->entries) * 0x9E3779B97F4A7C15u;
    hash = (hash ^ hash >> 32) * 0xD6E8FEB86659FD93u;
    for (size_t index = hash >> 32;; index++) {
        struct uid_entry *entry = &map->entries[index & (map->capacity - 1)];
        if (!entry->number || entry->uid == uid)
            return entry;
    }
}

uint64_t uid_map_get(const struct uid_map *map, int64_t uid)
{
    return map->count ? find(map, uid)->number : 0;
}

hipdnnStatus_t uid_map_put(struct uid_map *map, int64_t uid, uint64_t number)
{
    if (2 * map->count >= map->capacity) {
        struct uid_map larger = {.capacity = map->capacity ? 2 * map->capacity : 32,
                                 .count = map->count};
        if (!(larger.entries = allocate(larger.capacity, sizeof *larger.entries)))
            return OUT_OF_MEMORY;
        for (size_t index = 0; index < map->capacity; index++)
            if (map->entries[index].number)
                *find(&larger, map->entries[index].uid) = map->entries[index];
        free(map->entries);
        *map = larger;
    }
    struct uid_entry *entry = find(map, uid);
    map->count += !entry->number;
    *entry = (struct uid_entry){uid, number};
    return HIPDNN_STATUS_SUCCESS;
}

void uid_map_free(struct uid_map *map)
{
    free(map->entries);
    *map = (struct uid_map){0};
}
