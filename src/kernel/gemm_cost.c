/* What a product's schedule takes: threads, registers, shared memory and time. */
#include <math.h>

#include "kernel/gemm.h"

int gemm_threads(const schedule *s) {
    if (s->form == FORM_MMA)
        return 32 * s->warps_m * s->warps_n * s->warps_k;
    if (s->form == FORM_STREAM)
        return 128 * (s->warps_m * s->warps_n + 1);
    /* A lone group gets four more warps, to halve its epilogue. */
    return gemm_groups(s) == 1 ? 256 : 128 * gemm_groups(s) + 32;
}

/* The spare floats keep a warp's writes of its sums free of bank conflicts. */
int gemm_sum_pitch(const schedule *s) {
    int unit = gemm_is_swapped(s) ? 4 : 8;
    return (s->columns + unit - 1) / (2 * unit) * 2 * unit + unit;
}

gemm_memory gemm_memory_of(const schedule *s, const gemm_work *w) {
    int stages = s->stages * s->depth * w->planes * (s->rows + s->columns) * STEP_BYTES;
    if (s->form == FORM_STREAM)
        return (gemm_memory){.barriers_at = stages, .bytes = stages + 8 * (1 + 2 * s->stages + s->warps_n)};
    gemm_memory m = {s->split > 1 ? stages : 0};
    m.row_values_at = MAX(stages, m.sums_at + s->warps_k * s->rows * gemm_sum_pitch(s) * 4);
    m.barriers_at = m.row_values_at + (s->rows / s->split * w->row_values + 1) / 2 * 8;
    m.bytes = m.barriers_at + (s->form == FORM_WGMMA ? 8 + 16 * s->stages : s->split > 1 ? 8 : 0);
    return m;
}

bool gemm_is_resident(const schedule *s, const gemm_work *w) {
    return s->form != FORM_STREAM && w->steps_known &&
           ceil_div(w->steps, s->split) <= (int64_t)s->stages * s->depth;
}

int gemm_registers(const schedule *s, const gemm_work *w) {
    int area = s->rows * s->columns;
    if (s->form == FORM_MMA)
        return area / (32 * s->warps_m * s->warps_n) + 30 + 30 * w->planes;
    return area / (128 * gemm_groups(s)) * (w->planes + (w->planes == PLANES)) + 32;
}

int gemm_blocks(const schedule *s, const gemm_work *w, const target *t) {
    bool two = s->form != FORM_STREAM && !s->apart && leaves_room((size_t)gemm_memory_of(s, w).bytes, t) &&
               gemm_registers(s, w) <= register_limit(gemm_threads(s), 2);
    return two ? 2 : 1;
}

/* ---- Time ---- */

double X[64] = {85, 1900, 30, 0.85, 150, 150, 70, 14, 90, 600, 0.32, 0.5, 1800, 100, 0.6, 0.4, 24, 1500, 0.65, 500, 0.15, 70, 19, 1.15, 600, 0.1, 0.55, 0, 0.3};

/* What one step keeps a multiprocessor busy for. */
static double busy_step(const schedule *s, const gemm_work *w, bool alone) {
    double area = s->rows * s->columns, lines = s->rows + s->columns;
    double terms = w->planes * (w->planes + 1) / 2.0, arriving = w->planes * lines * STEP_BYTES / X[0];
    if (s->form != FORM_MMA) {
        double reading = (gemm_is_swapped(s) ? s->columns : s->rows) + area / 64;
        double busy = fmax(terms * area / X[2], (w->planes * lines + terms * reading) * X[3]);
        double draining = w->planes == PLANES && alone && gemm_groups(s) == 1 ? X[4] : 0;
        return fmax(busy + draining, fmax(arriving, alone ? X[5] + X[6] / s->depth : 0));
    }
    double reading = w->planes * (s->rows * s->warps_n + s->columns * s->warps_m), warps = gemm_threads(s) / 32.0;
    double issuing = w->planes * (s->rows * w->a_cost + s->columns * w->b_cost) / 16 + warps * 4 + reading / 16 +
                     area / 128 * (w->planes > 1 ? 3 * terms : 1);
    double busy = fmax(fmax(terms * area / X[22], w->planes * lines + reading), issuing);
    return fmax(arriving, alone ? X[21] + busy + issuing * (warps < 8 ? 1 : 0.3) : busy * X[23]);
}

/* A stage is filled again only once the next has been used, and then takes a while to come. */
static double product_cycles(const schedule *s, const gemm_work *w) {
    int64_t rounds = ceil_div(w->steps, (int64_t)s->split * s->depth), ring = MAX(1, s->stages - 1);
    double round = s->depth * busy_step(s, w, true);
    if (gemm_is_resident(s, w))
        return (double)rounds * round;
    int64_t laps = s->form == FORM_STREAM ? 0 : (rounds - 2) / ring;
    double waiting = s->form == FORM_STREAM ? (double)rounds / (double)ring * (X[1] + round)
                                            : (double)laps * X[1] + (double)(rounds - laps * (ring - 1)) * round;
    return fmax((double)rounds * round, waiting);
}

static double streamed(const schedule *s, const gemm_work *w, int64_t tiles, const target *t) {
    int64_t own = ceil_div(tiles, t->cores), teams = s->warps_n;
    double area = s->rows * s->columns, product = product_cycles(s, w);
    double issuing = fmax(area * w->epilogue_cost / 128, area * w->epilogue_bytes / X[16]);
    double finishing = X[24] + fmax(issuing, area * w->epilogue_cost / 128 / X[18] / s->warps_m);
    double in_turn = (double)ceil_div(own, teams) * (product + finishing) + (double)((own - 1) % teams) * product;
    double side_by_side = (double)(own - 1) * (fmax(product, issuing) + X[20] * fmin(product, issuing));
    return X[17] + X[19] + fmax(in_turn, side_by_side + product + finishing);
}

double gemm_estimate(const schedule *s, const gemm_work *w, const target *t) {
    int64_t tiles = gemm_tiles(s, w);
    if (s->form == FORM_STREAM)
        return streamed(s, w, tiles, t);
    size_t bytes = shared_claim(s, (size_t)gemm_memory_of(s, w).bytes, t);
    double blocks = (double)(tiles * s->split), area = s->rows * s->columns;
    double share = busiest_share(blocks, s->split, bytes, t);
    double finishing = area * s->warps_k / X[7] + area / s->split *
        fmax(w->epilogue_cost / X[8] / (gemm_threads(s) < 256 ? X[26] : 1), w->epilogue_bytes / X[16]);
    if (s->split > 1)
        finishing += X[9] + area * s->warps_k * (gemm_is_swapped(s) ? X[11] : X[10]);
    double starting = X[12] + (leaves_room(bytes, t) ? 0 : X[13]) + (s->form == FORM_MMA ? X[27] : 0);
    /* Multiprocessors that it leaves free let the next kernel make ready. */
    double crowding = 1 + X[25] * fmin(1, blocks / t->cores);
    double alone = product_cycles(s, w) + finishing + starting;
    double busy = (double)ceil_div(w->steps, s->split) * busy_step(s, w, false) + finishing * X[14];
    if (gemm_blocks(s, w, t) < 2)
        return share * alone * crowding;
    if (share < 2)
        return (alone + X[28] * busy) * crowding;
    return (fmax(share * busy + starting, ceil(share / 2) * alone) + finishing * X[15]) * crowding;
}
