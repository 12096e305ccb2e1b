/* Hashing, and a hash table in an arena. */
#pragma once

#include "base/arena.h"

uint64_t hash_bytes(const void *bytes, size_t size, uint64_t seed);
uint64_t hash_string(const char *string);
uint64_t hash_mix(uint64_t hash, uint64_t value);

/* From pointers (compared by address) or strings (by content) to pointers. One table takes one kind of key.
 * Keys are not copied. A missing key reads as null. */
typedef struct table {
    arena *arena;
    struct table_entry *entries;
    size_t count, capacity;
} table;

void *table_get(const table *t, const void *key);
void table_set(table *t, const void *key, const void *value);
void *table_get_named(const table *t, const char *key);
void table_set_named(table *t, const char *key, const void *value);
