/* Compiled kernels on disk, a file each. Any thread, and any number of processes, may use one folder at once.
 * A null folder is a cache that keeps nothing. */
#pragma once

#include "base/error.h"

/* What a compiler made. `bytes` comes from malloc, and is the holder's to free. */
typedef struct binary {
    void *bytes;
    size_t size;
} binary;

typedef struct cache_key {
    uint64_t low, high;
} cache_key;

/* Adds `part` to a key, which starts as zero. A key must hold all that the binary depends on: the source, the
 * compiler's version and flags, and the device. */
cache_key cache_key_add(cache_key key, const char *part);

/* False if the entry is absent, damaged or of another format. */
bool cache_load(const char *folder, cache_key key, binary *loaded);
/* Creates the folder if need be. A failure costs only a later compilation, so callers log it and go on. */
kiln_status cache_store(const char *folder, cache_key key, binary stored);
