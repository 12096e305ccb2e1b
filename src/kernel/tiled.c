/* A product for any device: tiles of both operands pass through shared memory, and each thread keeps a small
 * square of sums in registers. The next tiles are read while the last are multiplied. */
#include "kernel/schedule.h"

enum { DEPTH = 16, MAX_SIDE = 4, MAX_HELD = 16 };

typedef struct tiling {
    int threads_a_side, side; /* a tile's side is their product */
    expr thread;
} tiling;

/* One operand's way into shared memory, where it lies as [DEPTH][pitch]. */
typedef struct operand {
    expr value, across, start; /* `across` is its row or column variable, and `start` the tile's first */
    bool along_inner;
    int width, slot, pitch;
    expr held[MAX_HELD];
} operand;

static tiling choose(const target *t, const roles *r, int zoom) {
    tiling s = {.threads_a_side = t->max_threads >= 256 ? 16 : 8, .side = MAX_SIDE};
    int64_t rows = typical_size(role_size(r->row), zoom), columns = typical_size(role_size(r->column), zoom);
    int64_t batch =
        ex_is_constant(role_size(r->batch)) ? role_size(r->batch)->value.i : role_size(r->batch)->lo;
    for (int tile = s.threads_a_side * s.side; tile > 16; tile /= 2) {
        if (batch * ceil_div(rows, tile) * ceil_div(columns, tile) >= t->cores &&
            MIN(rows, columns) > tile / 2)
            break;
        if (s.side == MAX_SIDE || s.threads_a_side == 8)
            s.side /= 2;
        else
            s.threads_a_side /= 2;
    }
    return s;
}

/* A schedule's `rows` is a tile's side, and `depth` a thread's. */
void list_tiled(group *gr, const target *t, int zoom, candidates *list) {
    code numbers = code_create(gr->graph);
    roles r = collapse_roles(gr, &numbers);
    tiling rule = choose(t, &r, zoom);
    for (int threads = 8; threads <= 16 && threads * threads <= MAX(64, t->max_threads); threads *= 2)
        for (int side = 2; side <= MAX_SIDE; side *= 2)
            PUSH(gr->graph->arena, *list,
                 (candidate){{FORM_PORTABLE, .rows = threads * side, .depth = side},
                             (threads != rule.threads_a_side) + (side != rule.side)});
}

static int run_along(expr value, expr variable, int most) {
    for (int width = most; width > 1 && variable->op == OP_VARIABLE; width /= 2) {
        if (!ex_proves_multiple(ex_extent(variable), width))
            continue;
        expr first =
            ex_muli(ex_variable((int)variable->value.i, ex_floordivi(ex_extent(variable), width)), width);
        lanes reads = lanes_of_place(value, variable, first, width);
        if (lanes_adjoin(&reads))
            return width;
    }
    return 1;
}

static operand prepare(code *c, const tiling *s, expr value, expr across, expr start, expr inner) {
    int tile = s->threads_a_side * s->side, each = tile * DEPTH / (s->threads_a_side * s->threads_a_side);
    int inner_run = run_along(value, inner, MIN(each, 4)),
        across_run = run_along(value, across, MIN(each, 4));
    operand o = {
        value, across, start, inner_run >= across_run, MAX(inner_run, across_run), .pitch = tile + 4};
    o.slot = code_shared(c, arith_storage(value->type), DEPTH * o.pitch);
    for (int i = 0; i < each; i++)
        o.held[i] = code_register(c, ex_like(value, 0));
    return o;
}

static expr shared_at(const operand *o, expr k, expr i) {
    graph *g = k->graph;
    return ex_read(g, o->slot, arith_storage(o->value->type), 1, ex_bool(g, true),
                   ex_add(ex_muli(k, o->pitch), i));
}

/* Reads this thread's part of the tile that starts at `k0` into registers; or with a null `k0`, moves those
 * registers to shared memory. */
static void move_tile(code *c, const tiling *s, const operand *o, expr inner, expr k0) {
    int tile = s->threads_a_side * s->side, threads = s->threads_a_side * s->threads_a_side;
    int runs = (o->along_inner ? DEPTH : tile) / o->width;
    for (int turn = 0; turn < tile * DEPTH / o->width / threads; turn++) {
        expr item = ex_addi(s->thread, (int64_t)turn * threads);
        expr fast = ex_muli(ex_floormodi(item, runs), o->width), slow = ex_floordivi(item, runs);
        expr k = o->along_inner ? fast : slow, i = o->along_inner ? slow : fast;
        lanes l = {.count = o->width}, held = l;
        memcpy(held.at, &o->held[(size_t)turn * (size_t)o->width], (size_t)o->width * sizeof(expr));
        if (!k0) {
            for (int lane = 0; lane < o->width; lane++)
                l.at[lane] =
                    o->along_inner ? shared_at(o, ex_addi(k, lane), i) : shared_at(o, k, ex_addi(i, lane));
            code_store(c, &l, &held);
            continue;
        }
        k = ex_add(k0, k);
        i = ex_add(o->start, i);
        expr inside = ex_and(ex_lt(k, role_size(inner)), ex_lt(i, role_size(o->across)));
        expr value = ex_substitute_one(ex_guarded(inside, o->value), o->along_inner ? o->across : inner,
                                       o->along_inner ? i : k);
        l = lanes_of(value, o->along_inner ? inner : o->across, o->along_inner ? k : i, o->width);
        for (int lane = 0; lane < o->width; lane++)
            code_assign(c, held.at[lane], l.at[lane]);
    }
}

static lanes read_side(code *c, const tiling *s, const operand *o, expr k, expr first) {
    expr i = ex_variable(MAX_VARIABLES - 1, ex_index(c->graph, o->pitch));
    lanes l = lanes_of(shared_at(o, k, i), i, first, s->side);
    for (int lane = 0; lane < l.count; lane++)
        l.at[lane] = code_name(c, l.at[lane]);
    return l;
}

static expr take_result(expr part, void *data) {
    if (part->op == OP_LANE && part->args[0]->op == OP_RESULT)
        return ((const expr *)data)[part->value.i];
    return part->has & HAS_RESULT ? NULL : part;
}

static void store_run(code *c, const group *gr, const roles *r, expr m, expr n, int width, expr *sums) {
    code_if(c, ex_and(ex_lt(m, role_size(r->row)), ex_lt(n, role_size(r->column))));
    expr run = ex_variable(MAX_VARIABLES - 1, graph_size(ex_floordivi(role_size(r->column), width)));
    code_bind(c, r->row, m);
    code_bind(c, run, ex_floordivi(n, width));
    lanes named = {.count = width};
    for (int i = 0; i < width; i++)
        named.at[i] = code_name(c, sums[i]);
    EACH (s, gr->stores) {
        lanes places = lanes_of_place(s->place, r->column, ex_muli(run, width), width);
        lanes values = lanes_of(s->value, r->column, ex_muli(run, width), width);
        for (int i = 0; i < width; i++)
            values.at[i] = ex_rewrite(values.at[i], take_result, named.at);
        code_store(c, &places, &values);
    }
    code_end(c);
}

generated generate_tiled(group *gr, printer *p, const schedule *chosen) {
    graph *g = gr->graph;
    int widest = widest_run(&gr->columns, MAX_SIDE);
    code numbers = code_create(g);
    roles r = collapse_roles(gr, &numbers);
    tiling s = {chosen->rows / chosen->depth, chosen->depth};
    int tile = s.threads_a_side * s.side, width = MIN(widest, s.side);
    shape tiles = {
        3, {role_size(r.batch), ex_ceildivi(role_size(r.row), tile), ex_ceildivi(role_size(r.column), tile)}};
    graph_indices(&tiles);
    expr ids[2];
    code c = code_start(shape_count(g, &tiles), s.threads_a_side * s.threads_a_side, ids);
    c.variables = numbers.variables;
    s.thread = ids[1];
    indices at = shape_unflatten(&tiles, ids[0]);
    code_bind(&c, r.batch, at.at[0]);
    operand a = prepare(&c, &s, gr->a, r.row, ex_muli(at.at[1], tile), r.inner);
    operand b = prepare(&c, &s, gr->b, r.column, ex_muli(at.at[2], tile), r.inner);
    expr own_row = ex_muli(ex_floordivi(s.thread, s.threads_a_side), s.side);
    expr own_column = ex_muli(ex_floormodi(s.thread, s.threads_a_side), s.side);
    expr sums[MAX_SIDE][MAX_SIDE] = {0};
    for (int i = 0; i < s.side * s.side; i++)
        sums[i / s.side][i % s.side] = code_register(&c, ex_like(gr->a, 0));
    code_add(&c, (statement){.kind = S_AWAIT});
    move_tile(&c, &s, &a, r.inner, ex_index(g, 0));
    move_tile(&c, &s, &b, r.inner, ex_index(g, 0));

    expr step = code_loop(&c, ex_index(g, 0), graph_size(ex_ceildivi(role_size(r.inner), DEPTH)), 1, 1);
    move_tile(&c, &s, &a, r.inner, NULL);
    move_tile(&c, &s, &b, r.inner, NULL);
    code_barrier(&c);
    move_tile(&c, &s, &a, r.inner, ex_muli(ex_addi(step, 1), DEPTH));
    move_tile(&c, &s, &b, r.inner, ex_muli(ex_addi(step, 1), DEPTH));
    /* Summing each step apart keeps long products accurate. */
    expr parts[MAX_SIDE][MAX_SIDE] = {0};
    for (int i = 0; i < s.side * s.side; i++)
        parts[i / s.side][i % s.side] = code_register(&c, ex_like(gr->a, 0));
    expr k = code_loop(&c, ex_index(g, 0), ex_index(g, DEPTH), 1, DEPTH);
    lanes left = read_side(&c, &s, &a, k, own_row), right = read_side(&c, &s, &b, k, own_column);
    for (int i = 0; i < s.side; i++)
        for (int j = 0; j < s.side; j++)
            code_assign(&c, parts[i][j], ex_add(parts[i][j], ex_mul(left.at[i], right.at[j])));
    code_end(&c);
    for (int i = 0; i < s.side; i++)
        for (int j = 0; j < s.side; j++)
            code_assign(&c, sums[i][j], ex_add(sums[i][j], parts[i][j]));
    code_barrier(&c);
    code_end(&c);

    for (int i = 0; i < s.side; i++)
        for (int j = 0; j < s.side; j += width)
            store_run(&c, gr, &r, ex_addi(ex_add(a.start, own_row), i),
                      ex_addi(ex_add(b.start, own_column), j), width, &sums[i][j]);
    generated made = finish_kernel(p, "tiled", &c, ids);
    made.summary = arena_format(g->arena, "%dx%d tiles, %dx%d a thread", tile, tile, s.side, s.side);
    return made;
}
