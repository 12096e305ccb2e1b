#include "runtime/tuned.h"

#include <stdlib.h>

#include "device/cache.h"

static cache_key key_of(const kiln_engine *engine, const char *key) {
    const device *d = engine->device;
    const char *parts[] = {"schedule", d->api->name, d->info.name, key};
    cache_key whole = {d->driver};
    for (int i = 0; i < COUNT(parts); i++)
        whole = cache_key_add(whole, parts[i]);
    return whole;
}

bool tuned_load(const kiln_engine *engine, const char *key, tuned *choice) {
    binary entry;
    if (!cache_load(engine->services.cache, key_of(engine, key), &entry))
        return false;
    bool whole = entry.size == sizeof *choice;
    if (whole)
        memcpy(choice, entry.bytes, sizeof *choice);
    free(entry.bytes);
    return whole;
}

kiln_status tuned_store(const kiln_engine *engine, const char *key, const schedule *chosen,
                        const char *kernel_name) {
    tuned choice;
    memset(&choice, 0, sizeof choice); /* its padding is written too */
    choice.schedule = *chosen;
    choice.kernel = hash_string(kernel_name);
    return cache_store(engine->services.cache, key_of(engine, key), (binary){&choice, sizeof choice});
}
