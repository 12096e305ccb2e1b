/* What gemm.c, which lists and writes products' kernels, shares with gemm_cost.c, which times them on paper.
 *
 * A schedule for gemm.cu has the template's warps. One for gemm_hopper.cu has `warps_m` groups along the rows
 * or else `warps_n` along the columns. One for gemm_stream.cu has `warps_n` teams of `warps_m` groups. */
#pragma once

#include "kernel/schedule.h"

enum { STEP_BYTES = 2 * STEP_ELEMENTS };

/* A product's typical sizes, and what it costs beside multiplying. */
typedef struct gemm_work {
    int64_t batch, rows, columns, steps;
    bool steps_known;
    int planes, row_values;
    double a_cost, b_cost;                /* instructions for a run of an operand */
    double epilogue_cost, epilogue_bytes; /* for an element of the result */
} gemm_work;

typedef struct gemm_memory {
    int sums_at, row_values_at, barriers_at, bytes;
} gemm_memory;

static inline bool gemm_is_swapped(const schedule *s) {
    return s->form == FORM_WGMMA && s->warps_n > 0;
}

/* Of four warps, that share a tile on wgmma. */
static inline int gemm_groups(const schedule *s) {
    return gemm_is_swapped(s) ? s->warps_n : s->warps_m;
}

static inline int64_t gemm_tiles(const schedule *s, const gemm_work *w) {
    return w->batch * ceil_div(w->rows, s->rows) * ceil_div(w->columns, s->columns);
}

int gemm_threads(const schedule *s);
/* In floats. */
int gemm_sum_pitch(const schedule *s);
gemm_memory gemm_memory_of(const schedule *s, const gemm_work *w);
/* True if all of a block's steps fit in shared memory at once. */
bool gemm_is_resident(const schedule *s, const gemm_work *w);
/* What a thread needs while it multiplies. */
int gemm_registers(const schedule *s, const gemm_work *w);
/* How many blocks a multiprocessor must have registers for. */
int gemm_blocks(const schedule *s, const gemm_work *w, const target *t);
/* In cycles. */
double gemm_estimate(const schedule *s, const gemm_work *w, const target *t);
