/* The schedules that tuning chose, in the cache. */
#pragma once

#include "kernel/generate.h"
#include "runtime/engine.h"

typedef struct tuned {
    schedule schedule;
    uint64_t kernel; /* the hash of the name of the kernel that it gave */
} tuned;

/* `key` is the name of the untuned kernel, which follows from its source. Choices are kept apart by device
 * and driver. */
bool tuned_load(const kiln_engine *engine, const char *key, tuned *choice);
kiln_status tuned_store(const kiln_engine *engine, const char *key, const schedule *chosen,
                        const char *kernel_name);
