/* Chooses the tiling for templates/gemm.cu, by an estimate of each one's time. */
#include <math.h>

#include "kernel/schedule.h"

extern const char template_gemm[];

enum { STEP = 64, STEP_BYTES = 2 * STEP, MAX_STAGES = 12 };

typedef struct tile {
    int rows, columns, warps_m, warps_n, warps_k;
} tile;

static const tile tiles[] = {
    {128, 128, 2, 4, 1}, {128, 64, 4, 2, 1}, {64, 128, 2, 4, 1}, {64, 96, 2, 2, 2}, {64, 64, 2, 2, 2},
    {128, 32, 4, 1, 2},  {64, 48, 2, 1, 4},  {64, 32, 2, 1, 4},  {32, 64, 1, 2, 4}, {32, 32, 1, 1, 4},
    {64, 16, 2, 1, 2},   {16, 64, 1, 2, 2},  {32, 16, 1, 1, 4},  {16, 32, 1, 1, 4},
};

typedef struct problem {
    int64_t batch, rows, columns, steps;
    bool steps_known, constant_b;
} problem;

typedef struct tiling {
    tile tile;
    int split, stages;
    bool resident;
    size_t shared_bytes;
    double cycles;
} tiling;

static int threads_of(const tile *t) {
    return 32 * t->warps_m * t->warps_n * t->warps_k;
}

/* False if it does not fit. A block takes under half of a multiprocessor's shared memory, so that the next
 * kernel's can stage its weights beside it. */
static bool fit_stages(tiling *s, const problem *p, const target *t) {
    size_t stage = (size_t)(s->tile.rows + s->tile.columns) * STEP_BYTES;
    size_t sums = (size_t)s->tile.warps_k * (size_t)s->tile.rows * (size_t)(s->tile.columns + 8) * 4;
    size_t budget = MIN(t->shared_bytes, 110 << 10), beside = s->split > 1 ? sums : 0;
    int64_t steps = ceil_div(p->steps, s->split);
    s->stages = sums < budget ? (int)MIN((budget - beside) / stage, MAX_STAGES) : 0;
    s->resident = p->steps_known && steps <= s->stages;
    s->stages = s->resident ? (int)steps : s->stages;
    s->shared_bytes = MAX((size_t)s->stages * stage + beside, sums);
    return s->resident || s->stages >= 3;
}

static double estimate(const tiling *s, const problem *p, const target *t) {
    const tile *x = &s->tile;
    double blocks =
        (double)(p->batch * ceil_div(p->rows, x->rows) * ceil_div(p->columns, x->columns) * s->split);
    /* Clusters cannot use the multiprocessors that are left over in each part of the chip. */
    double waves = ceil(blocks / (s->split > 2 ? t->cores * 0.92 : t->cores));
    double steps = (double)ceil_div(p->steps, s->split), area = x->rows * x->columns;
    double early = p->constant_b && t->overlaps && waves < 2 ? fmin(steps, s->stages) : 0;
    double loading = (x->rows * steps + x->columns * (steps - 0.7 * early)) * STEP_BYTES / 36;
    double fragments = (x->rows * x->warps_n + x->columns * x->warps_m) + (x->rows + x->columns) / 2.0;
    double multiplying = steps * (30 + fmax(area * STEP / 2300, fragments));
    double finishing = area * x->warps_k / 24 + (s->split > 1 ? 500 + area * x->warps_k / 12 : 0);
    return waves * (fmax(loading, multiplying) + 0.25 * fmin(loading, multiplying) + finishing + 300);
}

static tiling choose(const problem *p, const target *t) {
    tiling best = {.cycles = INFINITY};
    for (int i = 0; i < COUNT(tiles); i++)
        for (int split = 1; split <= t->max_cluster && split <= 8 && (split == 1 || 2 * split <= p->steps);
             split *= 2) {
            tiling s = {.tile = tiles[i], .split = split};
            if (!fit_stages(&s, p, t))
                continue;
            s.cycles = estimate(&s, p, t);
            if (s.cycles < best.cycles)
                best = s;
        }
    return best;
}

generated generate_gemm(group *gr, const target *t) {
    graph *g = gr->graph;
    int run = widest_run(&gr->columns, MAX_LANES);
    code numbers = code_create(g);
    roles r = collapse_roles(gr, &numbers);
    expr rows = role_size(r.row), columns = role_size(r.column), batch = role_size(r.batch);
    expr steps = graph_size(ex_ceildivi(role_size(r.inner), STEP)), length = ex_muli(steps, STEP);
    problem job = {batch->lo,
                   typical_size(rows),
                   typical_size(columns),
                   ceil_div(typical_size(role_size(r.inner)), STEP),
                   ex_is_constant(steps),
                   reads_constant(gr, gr->b)};
    tiling s = choose(&job, t);
    const tile *x = &s.tile;
    /* Shorter runs keep all threads busy in a small tile's epilogue. */
    while (run > 4 && x->rows * x->columns / s.split / run < threads_of(x))
        run /= 2;

    printer p = printer_create(gr, t);
    print_operand_hole(&p, "load_a", gr->a, &r, r.row, r.inner, length);
    print_operand_hole(&p, "load_b", gr->b, &r, r.column, r.inner, length);
    print_epilogue_holes(&p, &r, run);
    text settings = {.arena = g->arena};
    text_add(&settings, "#define ROWS %s\n", print_value(&p, rows));
    text_add(&settings, "#define COLUMNS %s\n", print_value(&p, columns));
    text_add(&settings, "#define STEPS %s\n", print_value(&p, steps));
    text_add(&settings,
             "#define BM %d\n#define BN %d\n#define WARPS_M %d\n#define WARPS_N %d\n#define WARPS_K %d\n",
             x->rows, x->columns, x->warps_m, x->warps_n, x->warps_k);
    text_add(
        &settings,
        "#define SPLIT %d\n#define STAGES %d\n#define RESIDENT %d\n#define CONSTANT_B %d\n#define RUN %d\n",
        s.split, s.stages, s.resident, job.constant_b, run);
    generated made = assemble_template(&p, "gemm", text_string(&settings), template_gemm);
    made.kernel.threads = threads_of(x);
    made.kernel.cluster = s.split;
    made.kernel.shared_bytes = s.shared_bytes;
    made.groups =
        ex_muli(ex_mul(batch, ex_mul(ex_ceildivi(rows, x->rows), ex_ceildivi(columns, x->columns))), s.split);
    made.schedule =
        arena_format(g->arena, "%dx%d tiles, split %d, %d stages", x->rows, x->columns, s.split, s.stages);
    return made;
}
