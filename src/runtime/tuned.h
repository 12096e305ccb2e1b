/* The schedules that tuning chose, in the cache or in a bundle. */
#pragma once

#include "kernel/generate.h"
#include "runtime/store.h"

typedef struct tuned {
    schedule schedule;
    uint32_t kernel[2]; /* the hash of the name of the kernel that it gave */
} tuned;

tuned tuned_choice(const schedule *chosen, const char *kernel_name);

/* `key` is the name of the untuned kernel, which follows from its source. Choices are kept apart by device
 * and driver. A bundle's comes first, since its kernel is the one at hand. */
bool tuned_load(const device_store *s, const char *key, tuned *choice);
kiln_status tuned_store(const kiln_engine *engine, const char *key, const schedule *chosen,
                        const char *kernel_name);
