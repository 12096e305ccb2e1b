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
    size_t bytes = shared_claim(s, (size_t)gemm_memory_of(s, w).bytes, t);
    return s->form == FORM_STREAM ? 1
                                  : MIN(2, fitting_groups(gemm_threads(s), gemm_registers(s, w), bytes, t));
}

/* ---- Time. The numbers are fitted to timings of kernels within whole runs, on a Hopper GPU. ---- */

/* Bytes in a cycle: to a lone multiprocessor, to each when all read, and of an epilogue's tensors. */
static const double lone_rate = 56, shared_rate = 45, epilogue_rate = 25;
/* Cycles: from a stage's release until it is full again, and from the last kernel's end to the first product.
 */
static const double refilling = 1500, starting = 1400;

static double filled_part(const schedule *s, const gemm_work *w, const target *t) {
    return fmin(1, (double)(gemm_tiles(s, w) * s->split) / t->cores);
}

/* What one step keeps a multiprocessor busy for; or if `alone`, how long it takes a block that has it alone.
 */
static double step_cycles(const schedule *s, const gemm_work *w, const target *t, bool alone) {
    double area = s->rows * s->columns, lines = s->rows + s->columns,
           terms = w->planes * (w->planes + 1) / 2.0;
    double awaited =
        s->rows + s->columns * (gemm_is_resident(s, w) ? 0.77 : 1); /* weights have a head start */
    double arriving =
        w->planes * STEP_BYTES * fmax(awaited / lone_rate, lines * filled_part(s, w, t) / shared_rate);
    if (s->form != FORM_MMA) {
        double reading = (gemm_is_swapped(s) ? s->columns : s->rows) + area / 64;
        double busy = fmax(terms * area / 30, (w->planes * lines + terms * reading) * 0.76);
        double draining = w->planes == PLANES && alone && gemm_groups(s) == 1 ? 140 : 0;
        return fmax(busy + draining, fmax(arriving, alone ? 140 + 68.0 / s->depth : 0));
    }
    double reading = w->planes * (s->rows * s->warps_n + s->columns * s->warps_m),
           warps = gemm_threads(s) / 32.0;
    double issuing = w->planes * (s->rows * w->a_cost + s->columns * w->b_cost) / 16 + warps * 4 +
                     reading / 16 + area / 128 * (w->planes > 1 ? 3 * terms : 1);
    double busy = fmax(fmax(terms * area / 13.7, w->planes * lines + reading), issuing);
    return fmax(arriving, alone ? 70 + busy + issuing * (warps < 8 ? 1 : 0.3) : busy);
}

/* Of one tile. A stage is released only once the next has been used. */
static double product_cycles(const schedule *s, const gemm_work *w, const target *t) {
    int64_t count = ceil_div(w->steps, (int64_t)s->split * s->depth);
    double rounds = (double)count, round = s->depth * step_cycles(s, w, t, true),
           ring = MAX(1, s->stages - 1);
    double laps = gemm_is_resident(s, w)   ? 0
                  : s->form == FORM_STREAM ? rounds / ring
                                           : floor((rounds - 2) / ring);
    return fmax(rounds * round, laps * refilling + (rounds - laps * (ring - 1)) * round);
}

static double streamed(const schedule *s, const gemm_work *w, const target *t) {
    int64_t own = ceil_div(gemm_tiles(s, w), t->cores), teams = s->warps_n;
    double area = s->rows * s->columns, product = product_cycles(s, w, t),
           instructions = area * w->epilogue_cost / 128;
    double issuing = fmax(instructions, area * w->epilogue_bytes / epilogue_rate);
    double finishing = 550 + fmax(issuing, 2 * instructions / s->warps_m);
    double in_turn =
        (double)ceil_div(own, teams) * (product + finishing) + (double)((own - 1) % teams) * product;
    double side_by_side = (double)(own - 1) * (fmax(product, issuing) + 0.15 * fmin(product, issuing));
    return starting + 550 + fmax(in_turn, side_by_side + product + finishing);
}

/* How many work groups the busiest multiprocessor gets. */
static double busiest_share(double groups, int cluster, size_t shared_bytes, const target *t) {
    /* The last kernel's stragglers push a nearly full wave onto shared multiprocessors, and clusters cannot
     * use what is left over in each part of the chip. */
    int usable = cluster > 2                                   ? t->cores * 7 / 8
                 : t->overlaps && leaves_room(shared_bytes, t) ? t->cores * 32 / 33
                                                               : t->cores;
    return ceil(groups / (groups > t->cores ? t->cores : usable));
}

static double tile_by_tile(const schedule *s, const gemm_work *w, const target *t) {
    size_t bytes = shared_claim(s, (size_t)gemm_memory_of(s, w).bytes, t);
    double share = busiest_share((double)(gemm_tiles(s, w) * s->split), s->split, bytes, t);
    double area = s->rows * s->columns, sums = area * s->warps_k;
    double finishing = sums / 14 + area / s->split *
                                       fmax(w->epilogue_cost / (gemm_threads(s) < 256 ? 49 : 94),
                                            w->epilogue_bytes / epilogue_rate);
    if (s->split > 1)
        finishing += 600 + 80 * s->split + 0.48 * sums;
    double start = starting + (leaves_room(bytes, t) ? 0 : 100) + (s->form == FORM_MMA ? 200 : 0);
    double alone = start + product_cycles(s, w, t) + finishing;
    double busy = (double)ceil_div(w->steps, s->split) * step_cycles(s, w, t, false) + 0.7 * finishing;
    if (gemm_blocks(s, w, t) < 2)
        return share * alone;
    /* Blocks that can pair up sometimes do. */
    return share < 2 ? alone + 0.3 * busy
                     : fmax(start + share * busy, ceil(share / 2) * alone) + 0.42 * finishing;
}

double gemm_estimate(const schedule *s, const gemm_work *w, const target *t) {
    /* Multiprocessors that it leaves free let the next kernel make ready. */
    return s->form == FORM_STREAM ? streamed(s, w, t)
                                  : tile_by_tile(s, w, t) * (1 + 0.1 * filled_part(s, w, t));
}
