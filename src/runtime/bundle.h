/* A bundle: one file with a model's compiled kernels and their schedules. docs/tuning.md has its format. */
#pragma once

#include "device/device.h"
#include "runtime/coverage.h"

typedef struct bundle_entry {
    cache_key key;
    binary content;
} bundle_entry;

/* Zero is a bundle that holds nothing. */
typedef struct bundle {
    const char *path, *about; /* for messages; null unless it was read from a file */
    const char *architecture; /* of the device in hand, which is part of every key but that of `about` */
    LIST(bundle_entry) entries;
    int cores; /* that its schedules were chosen for; 0 if it is for another architecture */
    coverage coverage;
} bundle;

/* Its entries are named by one of these and a text. */
typedef enum bundle_part { BUNDLE_SETTING, BUNDLE_SCHEDULE, BUNDLE_KERNEL } bundle_part;

/* The bytes are null if there is no such entry, and else the bundle's. */
binary bundle_find(const bundle *b, bundle_part part, const char *name);

/* These are called inside arena_try on `a`, where the bundle lives. */

/* Copies the content. The first entry of a name stands. */
void bundle_add(arena *a, bundle *b, bundle_part part, const char *name, binary content);
/* Adds the bundle's other fields to its entries, and returns the size of the file. */
size_t bundle_write(arena *a, bundle *b, const char *path);
/* Fails on a file that is not whole, or is of another format. One for another architecture serves nothing. */
bundle bundle_read(arena *a, const char *path, const device *d);
