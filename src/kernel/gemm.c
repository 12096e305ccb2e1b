/* Lists the tilings of the two product templates with an estimate of each one's time, and fills in a
 * template.
 *
 * In a schedule for gemm.cu the warps are the template's. In one for gemm_hopper.cu there are `warps_m`
 * groups along the rows or else `warps_n` along the columns. The estimates' numbers are cycles of an H100. */
#include <math.h>

#include "kernel/schedule.h"

extern const char template_product[], template_gemm[], template_gemm_hopper[];

enum { STEP_BYTES = 2 * STEP_ELEMENTS };
enum { MOST_MMA_STAGES = 12, MOST_WGMMA_STAGES = 24, MOST_SPLIT = 8 };

typedef struct problem {
    const target *target;
    roles roles;
    expr step_count;
    int64_t batch, rows, columns, steps;
    bool constant_b;
    int planes, terms; /* of an operand, and the products of planes that one product takes */
    exprs row_values;
    int summed_stores;
    double a_cost, b_cost,
        epilogue_cost; /* instructions for a run of an operand, and for an element of the result */
} problem;

static problem problem_of(group *gr, const target *t) {
    code numbers = code_create(gr->graph);
    problem p = {t, collapse_roles(gr, &numbers)};
    const int step = STEP_ELEMENTS;
    p.step_count = graph_size(ex_ceildivi(role_size(p.roles.inner), step));
    p.batch = role_size(p.roles.batch)->lo;
    p.rows = typical_size(role_size(p.roles.row));
    p.columns = typical_size(role_size(p.roles.column));
    p.steps = ceil_div(typical_size(role_size(p.roles.inner)), step);
    p.row_values = take_row_values(gr);
    p.summed_stores = count_summed_stores(gr);
    p.constant_b = reads_constant(gr, gr->b);
    p.planes = (int)role_size(p.roles.plane)->lo;
    p.terms = p.planes * (p.planes + 1) / 2;
    return p;
}

/* ---- What follows from a schedule ---- */

static bool is_swapped(const schedule *s) {
    return s->form == FORM_WGMMA && s->warps_n > 0;
}

static int threads_of(const schedule *s) {
    int groups = s->warps_m + s->warps_n;
    /* A lone group gets four more warps, to halve its epilogue. */
    return s->form == FORM_MMA ? 32 * s->warps_m * s->warps_n * s->warps_k
           : groups == 1       ? 256
                               : 128 * groups + 32;
}

static int sums_a_thread(const schedule *s) {
    return s->rows * s->columns /
           (s->form == FORM_MMA ? 32 * s->warps_m * s->warps_n : 128 * (s->warps_m + s->warps_n));
}

/* In floats. The spare ones keep a warp's writes of its sums free of bank conflicts. */
static int sum_pitch(const schedule *s) {
    int unit = is_swapped(s) ? 4 : 8;
    return (s->columns + unit - 1) / (2 * unit) * 2 * unit + unit;
}

typedef struct memory {
    int sums_at, row_values_at, barriers_at, bytes;
} memory;

static memory memory_of(const schedule *s, const problem *p) {
    int stages = s->stages * s->depth * p->planes * (s->rows + s->columns) * STEP_BYTES,
        sums = s->warps_k * s->rows * sum_pitch(s) * 4;
    memory m = {s->split > 1 ? stages : 0};
    m.row_values_at = MAX(stages, m.sums_at + sums);
    m.barriers_at = m.row_values_at + (s->rows / s->split * p->row_values.count + 1) / 2 * 8;
    m.bytes = m.barriers_at + (s->form == FORM_WGMMA ? 8 + 16 * s->stages : s->split > 1 ? 8 : 0);
    return m;
}

static bool is_resident(const schedule *s, const problem *p) {
    return ex_is_constant(p->step_count) && ceil_div(p->steps, s->split) <= (int64_t)s->stages * s->depth;
}

static int registers_of(const schedule *s, const problem *p) {
    if (s->form == FORM_MMA)
        return sums_a_thread(s) + 30 + 30 * p->planes;
    return sums_a_thread(s) * (p->planes + (p->planes == PLANES)) + 32;
}

static bool two_fit(const schedule *s, const problem *p) {
    return leaves_room((size_t)memory_of(s, p).bytes, p->target) &&
           registers_of(s, p) <= register_limit(threads_of(s), 2);
}

/* ---- Estimates ---- */

/* What one step keeps a multiprocessor busy for, and how long it takes a block that has it alone. */
static double step_cycles(const schedule *s, const problem *p, bool alone) {
    double area = s->rows * s->columns, lines = s->rows + s->columns;
    double arriving = p->planes * lines * STEP_BYTES / 85,
           waiting = is_resident(s, p) || !alone ? 0 : 1000.0 / (s->stages - 1) / s->depth;
    if (s->form == FORM_WGMMA) {
        double wide = is_swapped(s) ? s->columns : s->rows, reading = wide + area / 64;
        double busy = fmax(p->terms * area / 30, (p->planes * lines + p->terms * reading) * 0.85);
        double draining = p->planes == PLANES && alone && threads_of(s) == 256 ? 150 : 0;
        return fmax(busy + draining, fmax(fmax(arriving, waiting), alone ? 60 + 50.0 / s->depth : 0));
    }
    double reading = p->planes * (s->rows * s->warps_n + s->columns * s->warps_m),
           warps = threads_of(s) / 32.0;
    double issuing = p->planes * (s->rows * p->a_cost + s->columns * p->b_cost) / 16 + warps * 4 +
                     reading / 16 + area / 128 * (p->planes > 1 ? 3 * p->terms : 1);
    double busy = fmax(fmax(p->terms * area / 19, p->planes * lines + reading), issuing);
    return fmax(fmax(arriving, waiting), alone ? 70 + busy + issuing * (warps < 8 ? 1 : 0.3) : busy * 1.15);
}

static double estimate(const schedule *s, const problem *p) {
    double blocks =
        (double)(p->batch * ceil_div(p->rows, s->rows) * ceil_div(p->columns, s->columns) * s->split);
    size_t bytes = (size_t)memory_of(s, p).bytes;
    double share = busiest_share(blocks, s->split, bytes, p->target), area = s->rows * s->columns;
    double steps = (double)ceil_div(p->steps, s->split);
    double finishing =
        area * s->warps_k / 14 + area / s->split * p->epilogue_cost / (threads_of(s) < 256 ? 50 : 90);
    if (s->split > 1)
        finishing += 600 + area * s->warps_k * (is_swapped(s) ? 0.5 : 0.32);
    double starting = 900 + (leaves_room(bytes, p->target) ? 0 : 500);
    double alone = steps * step_cycles(s, p, true) + finishing + starting;
    if (share < 2 || !two_fit(s, p))
        return share * alone;
    double busy = steps * step_cycles(s, p, false) + finishing * 0.6;
    return fmax(share * busy + starting, ceil(share / 2) * alone) + finishing * 0.4;
}

/* ---- Listing ---- */

/* With as many stages as leave room for a neighbour, and with as many as fit at all. */
static void add_stagings(const problem *p, schedule s, candidates *list) {
    int64_t rounds =
        ex_is_constant(p->step_count) ? ceil_div(p->steps, (int64_t)s.split * s.depth) : INT32_MAX;
    bool listed_large = false;
    for (s.stages = (int)MIN(rounds, s.form == FORM_MMA ? MOST_MMA_STAGES : MOST_WGMMA_STAGES);
         s.stages >= MIN(rounds, p->planes > 1 ? 2 : 3); s.stages--) {
        size_t bytes = (size_t)memory_of(&s, p).bytes;
        bool small = leaves_room(bytes, p->target);
        if (bytes > p->target->shared_bytes || (listed_large && !small))
            continue;
        PUSH(p->step_count->graph->arena, *list, (candidate){s, estimate(&s, p)});
        if (small)
            return;
        listed_large = true;
    }
}

/* A tile is worth trying only if a smaller one could not cover the same with as many. */
static bool is_snug(int tile, int smaller, expr size) {
    return !ex_is_constant(size) || smaller == 0 ||
           ceil_div(size->value.i, smaller) > ceil_div(size->value.i, tile);
}

static void add_splits(const problem *p, schedule s, candidates *list) {
    int64_t tiles = p->batch * ceil_div(p->rows, s.rows) * ceil_div(p->columns, s.columns);
    if (p->summed_stores && s.columns % SUMMED_COLUMNS)
        return;
    for (s.split = 1; s.split <= MIN(p->target->max_cluster, MOST_SPLIT); s.split *= 2) {
        if (s.split > 1 && (!ex_is_constant(p->step_count) || p->steps < 4 * (int64_t)s.split ||
                            tiles * s.split > 2 * (int64_t)p->target->cores))
            return;
        /* Short steps go several to a barrier. */
        int most = s.form == FORM_MMA || !ex_is_constant(p->step_count)
                       ? 1
                       : MAX(1, 256 / p->planes / (s.rows + s.columns));
        for (s.depth = MIN(most, 3); s.depth > 1 && p->steps % ((int64_t)s.split * s.depth); s.depth--) {
        }
        add_stagings(p, s, list);
    }
}

static void list_mma(const problem *p, candidates *list) {
    static const int tiles[][5] = {
        {128, 128, 2, 4, 1}, {128, 96, 4, 2, 1}, {128, 64, 4, 2, 1}, {64, 128, 2, 4, 1}, {96, 64, 2, 2, 2},
        {64, 96, 2, 2, 2},   {64, 64, 2, 2, 2},  {64, 64, 2, 2, 1},  {128, 32, 4, 1, 2}, {128, 32, 8, 1, 1},
        {128, 16, 8, 1, 1},  {64, 48, 2, 1, 4},  {64, 32, 2, 1, 4},  {64, 32, 4, 2, 1},  {32, 96, 1, 2, 4},
        {32, 64, 1, 2, 4},   {32, 64, 2, 4, 1},  {32, 48, 2, 1, 4},  {48, 32, 1, 2, 4},  {32, 32, 1, 1, 4},
        {32, 32, 1, 2, 4},   {32, 32, 2, 2, 1},  {64, 16, 2, 1, 4},  {16, 64, 1, 2, 4},  {16, 64, 1, 4, 1},
        {32, 16, 2, 1, 4},   {32, 16, 1, 1, 4},  {16, 32, 1, 1, 4},  {16, 32, 1, 2, 4},  {16, 16, 1, 1, 4},
    };
    for (int i = 0; i < COUNT(tiles); i++)
        add_splits(p, (schedule){FORM_MMA, tiles[i][0], tiles[i][1], tiles[i][2], tiles[i][3], tiles[i][4]},
                   list);
}

static void list_wgmma(const problem *p, candidates *list) {
    static const int wides[][2] = {{64, 1}, {128, 1}, {128, 2}, {192, 3}, {256, 2}}; /* and their groups */
    for (int swap = 0; swap < 2; swap++) {
        expr wide_size = role_size(swap ? p->roles.column : p->roles.row),
             narrow_size = role_size(swap ? p->roles.row : p->roles.column);
        for (int i = 0; i < COUNT(wides); i++)
            for (int narrow = 8; narrow <= 256; narrow += 8) {
                int wide = wides[i][0], groups = wides[i][1];
                schedule s = {FORM_WGMMA,        swap ? narrow : wide, swap ? wide : narrow,
                              swap ? 0 : groups, swap ? groups : 0,    1};
                /* Rows of a result should fill whole sectors of memory. */
                bool even = ex_is_constant(narrow_size) && swap ? is_snug(narrow, narrow - 8, narrow_size)
                            : narrow <= 64                      ? is_snug(narrow, narrow - 8, narrow_size) &&
                                                 (narrow % 16 == 0 || narrow <= 24)
                                           : narrow % 32 == 0 && is_snug(narrow, narrow - 32, narrow_size);
                if (even && is_snug(wide, wide - 64, wide_size) && sums_a_thread(&s) <= 128 &&
                    registers_of(&s, p) <= MIN(224, register_limit(threads_of(&s), 1)) &&
                    (!swap || narrow % 64))
                    add_splits(p, s, list);
            }
    }
}

void list_gemms(group *gr, const target *t, candidates *list) {
    problem p = problem_of(gr, t);
    const roles *r = &p.roles;
    p.a_cost = operand_cost(gr, gr->a, r->inner);
    p.b_cost = operand_cost(gr, gr->b, r->inner);
    p.epilogue_cost = 4 + 3 * gr->stores.count + (gr->relaxed ? 9 : 24) * group_count_costly(gr);
    list_mma(&p, list);
    if (t->has_wgmma && has_boxes(gr, gr->a, r->row, r->inner) && has_boxes(gr, gr->b, r->column, r->inner))
        list_wgmma(&p, list);
}

/* ---- Generating ---- */

static void print_operands(printer *p, const problem *job, const schedule *s, text *settings) {
    const group *gr = p->group;
    const roles *r = &job->roles;
    if (s->form == FORM_MMA) {
        expr length = ex_muli(job->step_count, STEP_ELEMENTS);
        print_operand_hole(p, "load_a", gr->a, r, r->row, r->inner, length);
        print_operand_hole(p, "load_b", gr->b, r, r->column, r->inner, length);
        define(settings, "WARPS_M", "%d", s->warps_m);
        define(settings, "WARPS_N", "%d", s->warps_n);
        return;
    }
    int groups = s->warps_m + s->warps_n;
    print_box_hole(p, "load_a", gr->a, r, r->row, r->inner, s->rows);
    print_box_hole(p, "load_b", gr->b, r, r->column, r->inner, s->columns);
    print_wgmma(p, is_swapped(s) ? s->rows : s->columns, false);
    define(settings, "SWAP", "%d", is_swapped(s));
    define(settings, "GROUPS", "%d", groups);
    define(settings, "TILES", "%d", (is_swapped(s) ? s->columns : s->rows) / 64 / groups);
    define(settings, "DEPTH", "%d", s->depth);
}

generated generate_gemm(group *gr, printer *p, const schedule *s) {
    int run = widest_run(&gr->columns, MAX_LANES);
    problem job = problem_of(gr, p->target);
    const roles *r = &job.roles;
    expr rows = role_size(r->row), columns = role_size(r->column);
    /* Shorter runs keep all threads busy in a small tile's epilogue. */
    while (run > 4 && s->rows * s->columns / s->split / run < threads_of(s))
        run /= 2;
    text settings = {.arena = gr->graph->arena};
    print_operands(p, &job, s, &settings);
    print_row_hole(p, r, job.row_values);
    print_epilogue_holes(p, r, run);
    print_totals_hole(p, r);
    if (job.planes > 1)
        print_product_hole(p, r);
    memory m = memory_of(s, &job);
    define(&settings, "ROWS", "%s", print_value(p, rows));
    define(&settings, "COLUMNS", "%s", print_value(p, columns));
    define(&settings, "STEPS", "%s", print_value(p, job.step_count));
    const setting numbers[] = {
        {"BM", s->rows},
        {"BN", s->columns},
        {"WARPS_K", s->warps_k},
        {"SPLIT", s->split},
        {"STAGES", s->stages},
        {"RESIDENT", is_resident(s, &job)},
        {"CONSTANT_B", job.constant_b},
        {"RUN", run},
        {"THREADS", threads_of(s)},
        {"BLOCKS", two_fit(s, &job) ? 2 : 1},
        {"PITCH", 4 * sum_pitch(s)},
        {"SUMS_AT", m.sums_at},
        {"ROW_VALUES", job.row_values.count},
        {"ROW_VALUES_AT", m.row_values_at},
        {"TOTALS", job.summed_stores},
        {"SUMMED_RUNS", SUMMED_COLUMNS / run},
        {"BARRIERS_AT", m.barriers_at},
        {0},
    };
    define_numbers(&settings, numbers);
    bool mma = s->form == FORM_MMA;
    generated made =
        assemble_template(p, "gemm", &settings, template_product, mma ? template_gemm : template_gemm_hopper);
    made.kernel.threads = threads_of(s);
    made.kernel.cluster = s->split;
    made.kernel.shared_bytes = (size_t)m.bytes;
    made.groups = ex_muli(
        ex_mul(role_size(r->batch), ex_mul(ex_ceildivi(rows, s->rows), ex_ceildivi(columns, s->columns))),
        s->split);
    made.summary =
        arena_format(gr->graph->arena, "%s %dx%d by %dx%dx%d, split %d, %dx%d stages", mma ? "mma" : "wgmma",
                     s->rows, s->columns, s->warps_m, s->warps_n, s->warps_k, s->split, s->stages, s->depth);
    return made;
}
