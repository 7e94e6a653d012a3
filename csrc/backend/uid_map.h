/* A hash table from tensor uids to nonzero numbers. A zeroed one is empty. */
#pragma once

#include "backend/support.h"

struct uid_map {
    struct uid_entry {
        int64_t uid;
        uint64_t number;
    } *entries;
    size_t capacity; /* a power of two, at least twice the count */
    size_t count;
};

/* 0 if the uid is absent. */
uint64_t uid_map_get(const struct uid_map *map, int64_t uid);
hipdnnStatus_t uid_map_put(struct uid_map *map, int64_t uid, uint64_t number);
void uid_map_free(struct uid_map *map);
