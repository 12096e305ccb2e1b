/* What the devices that run shaders share. */
#pragma once

#include "device/device.h"

enum { MAX_SHADER_SIZES = 63 };

/* All but the limits on slots and sizes, and the optional features. */
target shader_target(dialect_id dialect, const kiln_device_info *info, size_t largest_binding);
/* Fails if long loops end early, as they do in silence on Mesa's older software drivers. */
kiln_status probe_loops(device *d);

/* A shader reads whole units, even at a tensor's end. */
static inline size_t shader_buffer_bytes(size_t bytes) {
    return (bytes + 15) / 16 * 16;
}

static inline bool dispatches_share_slots(const dispatch *a, const dispatch *b) {
    return a->kernel == b->kernel && a->bindings == b->bindings;
}

/* ---- Pacing ---- */

/* Cuts dispatches into pieces and batches. A launch has only so many work groups, and a desktop's watchdog
 * resets the GPU when one submission takes about two seconds. */
typedef struct pacer {
    const dispatch *next, *end;
    double budget; /* the effort of one batch */
    uint32_t done; /* work groups of `next` */
    double spent;
} pacer;

typedef struct piece {
    const dispatch *dispatch;
    uint32_t groups;
    bool starts_dispatch, starts_batch;
    int parameter_count;
    int32_t parameters[1 + MAX_SHADER_SIZES];
} piece;

pacer pacer_create(const device *d, const dispatch *dispatches, int count);
/* False after the last. */
bool pacer_next(pacer *p, piece *next);
