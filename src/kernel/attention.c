/* Chooses the tiling for templates/attention.cu. */
#include <math.h>

#include "kernel/schedule.h"

extern const char template_attention[];

typedef struct tiling {
    int tiles, warps_m, warps_k, warp_keys;
} tiling;

static const tiling tilings[] = {
    {2, 4, 1, 64}, {2, 4, 2, 64}, {2, 3, 2, 64}, {2, 3, 4, 32}, {2, 2, 4, 32}, {1, 4, 1, 64},
    {1, 4, 2, 64}, {1, 4, 2, 32}, {1, 2, 4, 64}, {1, 2, 4, 32}, {1, 1, 4, 32}, {1, 1, 8, 32},
    {1, 1, 8, 16}, {1, 4, 1, 16}, {1, 1, 4, 16}, {1, 1, 2, 16},
};

typedef struct problem {
    int64_t batch, rows, keys;
    int head, value; /* rounded up to 16 */
    bool keys_known;
} problem;

static int block_rows(const tiling *s) {
    return 16 * s->tiles * s->warps_m;
}

static int stages_of(const tiling *s, const problem *p) {
    return p->keys_known && p->keys <= (int64_t)s->warps_k * s->warp_keys ? 1 : 2;
}

static size_t shared_bytes(const tiling *s, const problem *p) {
    int staged = block_rows(s) * (2 * p->head + 16) +
                 stages_of(s, p) * s->warps_k * s->warp_keys * (2 * (p->head + p->value) + 32);
    int merged = s->warps_k * block_rows(s) * 4 * (p->value + 8);
    return (size_t)MAX(staged, merged);
}

static double estimate(const tiling *s, const problem *p, const target *t) {
    int warps = s->warps_m * s->warps_k,
        registers = s->tiles * (p->head / 4 + p->value / 2 + s->warp_keys / 2) + 40;
    if (registers > MIN(250, 2048 / warps) || shared_bytes(s, p) > t->shared_bytes)
        return INFINITY;
    double waves = ceil((double)(p->batch * ceil_div(p->rows, block_rows(s))) / t->cores);
    double steps = (double)ceil_div(p->keys, (int64_t)s->warps_k * s->warp_keys),
           lengths = p->head + p->value;
    /* One warp's step: issuing its instructions, and its share of shared memory's bandwidth. */
    double issuing =
        s->warp_keys * (s->tiles * (4.5 + lengths / 32) + lengths / 128) + s->tiles * (p->value / 2.0 + 60);
    double reading = s->warp_keys * lengths / 64, loading = s->warps_k * s->warp_keys * lengths * 2 / 40;
    double step = fmax(fmax(issuing * fmax(1.8, warps / 4.0), reading * warps), loading);
    return waves * (steps * (step + 60) + loading + s->warps_k * block_rows(s) * p->value / 16.0 + 300);
}

static int padded_length(expr role) {
    return (int)ceil_div(role_size(role)->value.i, 16) * 16;
}

/* The positive factor that is all there is to a score, or 0. */
static double plain_scale(expr score) {
    if (score->op == OP_RESULT)
        return 1;
    if (score->count != 2 || !ex_is_constant(score->args[1]))
        return 0;
    double constant = score->args[1]->value.f, scale = 0;
    if (score->op == OP_MUL || score->op == OP_DIV)
        scale = plain_scale(score->args[0]) * (score->op == OP_MUL ? constant : 1 / constant);
    else if (score->op == OP_ADD && constant == 0)
        scale = plain_scale(score->args[0]);
    return scale > 1e-6 && scale < 1e3 ? scale : 0;
}

generated generate_attention(group *gr, const target *t) {
    graph *g = gr->graph;
    int run = widest_run(&gr->columns, MAX_LANES);
    code numbers = code_create(g);
    roles r = collapse_roles(gr, &numbers);
    expr rows = role_size(r.row), keys = role_size(r.key), batch = role_size(r.batch);
    problem job = {.rows = ex_is_constant(rows) ? rows->value.i : 128,
                   .keys = ex_is_constant(keys) ? keys->value.i : 128,
                   .head = padded_length(r.inner),
                   .value = padded_length(r.column),
                   .keys_known = ex_is_constant(keys)};
    /* One class, of all the queries there are, stands for the three sizes. */
    job.batch = ceil_div(typical_size(ex_floordivi(ex_mul(batch, rows), batch->lo)) * batch->lo, job.rows);
    const tiling *s = &tilings[COUNT(tilings) - 1];
    for (int i = 0; i < COUNT(tilings); i++)
        if (estimate(&tilings[i], &job, t) < estimate(s, &job, t))
            s = &tilings[i];
    int threads = 32 * s->warps_m * s->warps_k;
    while (run > 4 && block_rows(s) * job.value / run < threads)
        run /= 2;

    printer p = printer_create(gr, t);
    print_operand_hole(&p, "load_a", gr->a, &r, r.row, r.inner, ex_index(g, job.head));
    print_operand_hole(&p, "load_b", gr->b, &r, r.key, r.inner, ex_index(g, job.head));
    print_operand_hole(&p, "load_v", gr->v, &r, r.key, r.column, ex_index(g, job.value));
    print_epilogue_holes(&p, &r, run);
    text settings = {.arena = g->arena};
    double scale = plain_scale(gr->score);
    if (scale > 0)
        text_add(&settings, "#define SCALE %s\n", print_value(&p, ex_number(g, T_F32, scale)));
    else
        print_score_hole(&p, &r);
    text_add(&settings, "#define ROWS %s\n", print_value(&p, rows));
    text_add(&settings, "#define KEYS %s\n", print_value(&p, keys));
    text_add(
        &settings,
        "#define COLUMNS %d\n#define HEAD %d\n#define VALUE %d\n#define RUN %d\n#define ZERO_IF_MASKED %d\n",
        (int)role_size(r.column)->value.i, job.head, job.value, run, gr->zero_if_masked);
    text_add(
        &settings,
        "#define TILES %d\n#define WARPS_M %d\n#define WARPS_K %d\n#define WARP_KEYS %d\n#define STAGES %d\n",
        s->tiles, s->warps_m, s->warps_k, s->warp_keys, stages_of(s, &job));
    generated made = assemble_template(&p, "attention", text_string(&settings), template_attention);
    made.kernel.threads = threads;
    made.kernel.shared_bytes = shared_bytes(s, &job);
    made.groups = ex_mul(batch, ex_ceildivi(rows, block_rows(s)));
    made.schedule =
        arena_format(g->arena, "%d rows, %d x %d keys a step", block_rows(s), s->warps_k, s->warp_keys);
    return made;
}
