/* Builds nodes, and reads their elements. */
#include "ir/internal.h"

enum {
    MAX_VIEW_COST = 200,   /* a chain of views whose index grows past this is stored after all */
    MAX_FORMULA_COST = 16, /* for a node that reads nothing */
    MAX_UNROLLED = 512,    /* loads that node_element follows */
};

graph *graph_create(arena *a) {
    graph *g = NEW(a, graph, 1);
    *g = (graph){.arena = a, .nodes.arena = a, .guarded.arena = a, .origin = ""};
    return g;
}

static bool same_axes(const shape *a, const shape *b) {
    return a->rank == b->rank && !memcmp(a->at, b->at, (size_t)a->rank * sizeof(expr));
}

static const node *add_node(graph *g, node n, uint64_t identity) {
    if (!kiln_type_bits(n.type))
        graph_fail(g, KILN_ERROR_UNSUPPORTED, "tensors of %s are not supported", kiln_type_name(n.type));
    graph_indices(&n.shape);
    if (graph_hint(shape_count(g, &n.shape)) > (int64_t)1 << 56)
        graph_fail(g, KILN_ERROR_UNSUPPORTED, "a tensor of %s is too large", shape_text(g, &n.shape));
    n.hash = hash_mix(identity, (uint64_t)n.kind << 8 | n.type);
    for (int d = 0; d < n.shape.rank + n.inner.rank; d++) {
        expr size = d < n.shape.rank ? n.shape.at[d] : n.inner.at[d - n.shape.rank];
        n.hash = hash_mix(n.hash, size->hash);
        n.constant = n.constant && !(size->has & HAS_SYMBOL);
    }
    const void *key = (const void *)(uintptr_t)(n.hash | 1); /* NOLINT(performance-no-int-to-ptr) */
    const node *known = table_get(&g->nodes, key);
    if (known && known->hash == n.hash && known->body == n.body && same_axes(&known->shape, &n.shape))
        return known;
    n.graph = g;
    n.id = g->node_count++;
    n.origin = g->origin;
    const node *added = COPY(g->arena, node, &n, 1);
    table_set(&g->nodes, key, added);
    return added;
}

const node *graph_input(graph *g, int position, kiln_type type, shape s) {
    return add_node(g, (node){.kind = NODE_INPUT, .type = type, .shape = s, .input = position},
                    (uint64_t)position);
}

const node *graph_constant(graph *g, kiln_type type, shape s, const void *data, uint64_t identity) {
    size_t size = type_bytes(type), bytes = (size_t)graph_fix(shape_count(g, &s)) * size;
    /* If the elements are all one value, kernels take it as a literal. */
    if (size && (bytes == 0 || !memcmp(data, (const char *)data + size, bytes - size)))
        return graph_map(type, s,
                         ex_constant(g, arith_of(type), bytes ? scalar_read(type, data, 0) : (scalar){0}));
    return add_node(
        g, (node){.kind = NODE_CONSTANT, .type = type, .shape = s, .data = data, .constant = true}, identity);
}

static bool is_view(kiln_type type, expr body) {
    if (body->op != OP_LOAD || body->node->type != type || !ex_is(body->args[0], 1))
        return false;
    for (int i = 1; i < body->count; i++)
        if (body->args[i]->has & (HAS_LOAD | HAS_CHECK))
            return false;
    return body->cost <= MAX_VIEW_COST;
}

static const node *add_computed(node n) {
    graph *g = n.body->graph;
    if (n.body->type != arith_of(n.type))
        graph_fail(g, KILN_ERROR_MODEL, "its operands do not give %s", kiln_type_name(n.type));
    n.constant = !(n.body->has & (HAS_DATA | HAS_SYMBOL));
    return add_node(g, n, n.body->hash);
}

const node *graph_map(kiln_type type, shape s, expr body) {
    graph_indices(&s);
    if (shape_is_empty(&s))
        body = ex_number(body->graph, arith_of(type), 0);
    if (!arith_is_float(body->type) && body->type == arith_of(type))
        body = ex_cast(body, type);
    bool formula = !(body->has & (HAS_LOAD | HAS_CHECK)) && body->cost <= MAX_FORMULA_COST;
    return add_computed((node){.kind = NODE_MAP,
                               .type = type,
                               .shape = s,
                               .body = body,
                               .transparent = formula || is_view(type, body)});
}

static const node *add_fold(node_kind kind, kiln_type type, shape s, axes inner, op o, expr body) {
    graph *g = body->graph;
    shape extents = axes_extents(&inner);
    graph_indices(&s);
    if (shape_is_empty(&extents)) {
        scalar identity = scalar_identity(o, body->type);
        /* The ends of a narrow integer type are not those of its arithmetic. */
        if (body->type == T_I32 && kiln_type_bits(type) < 32 && (o == OP_MIN || o == OP_MAX)) {
            bool is_signed = type == KILN_INT8 || type == KILN_INT16;
            int64_t most = ((int64_t)1 << (kiln_type_bits(type) - is_signed)) - 1;
            identity.i = o == OP_MIN ? most : is_signed ? -most - 1 : 0;
        }
        return graph_map(type, s, ex_constant(g, body->type, identity));
    }
    if (inner.rank == 0 || shape_is_empty(&s))
        return graph_map(type, s, body);
    ex_binary(o, body, body); /* fails on a type that the operation does not take */
    expr fold = ex_make(g, (struct expr){.op = OP_FOLD, .type = body->type, .value.i = o, PARTS(body)});
    if (!arith_is_float(fold->type))
        fold = ex_cast(fold, type);
    return add_computed((node){.kind = kind, .type = type, .shape = s, .inner = inner, .body = fold});
}

const node *graph_reduce(kiln_type type, shape s, axes inner, op o, expr body) {
    return add_fold(NODE_REDUCE, type, s, inner, o, body);
}

const node *graph_contract(kiln_type type, shape s, axes inner, expr a, expr b) {
    return add_fold(NODE_CONTRACT, type, s, inner, OP_ADD, ex_mul(a, b));
}

const node *graph_copy(const node *n, kiln_type type) {
    node copy = {.kind = NODE_MAP, .type = type, .shape = n->shape};
    indices i = graph_indices(&copy.shape);
    copy.body = node_at(n, &i);
    return add_node(n->graph, copy, hash_mix(n->hash, (uint64_t)n->graph->node_count));
}

const node *graph_list(graph *g, kiln_type type, int rank, const expr *values, int count) {
    shape s = {rank, {ex_index(g, count)}};
    void *data = arena_alloc(g->arena, (size_t)count, type_bytes(type));
    expr body = ex_number(g, arith_of(type), 0), position = ex_variable(0, s.at[0]);
    bool literal = true;
    for (int i = 0; i < count; i++) {
        literal = literal && ex_is_constant(values[i]);
        if (literal)
            scalar_write(type, data, i, ex_cast(values[i], type)->value);
    }
    if (literal)
        return graph_constant(g, type, s, data, hash_bytes(data, (size_t)count * type_bytes(type), 0));
    for (int i = count - 1; i >= 0; i--) {
        expr value = ex_cast(values[i], type);
        body = i == count - 1 ? value : ex_select(ex_eq(position, ex_index(g, i)), value, body);
    }
    return graph_map(type, s, body);
}

/* ---- Elements ---- */

expr node_load(const node *n, const indices *i) {
    graph *g = n->graph;
    if (i->rank != n->shape.rank)
        graph_fail(g, KILN_ERROR_MODEL, "a tensor of rank %d stands where one of rank %d must", n->shape.rank,
                   i->rank);
    expr args[1 + MAX_AXES] = {ex_bool(g, true)};
    memcpy(args + 1, i->at, (size_t)i->rank * sizeof(expr));
    return ex_make(
        g, (struct expr){
               .op = OP_LOAD, .type = arith_of(n->type), .node = n, .count = 1 + i->rank, .args = args});
}

expr node_at(const node *n, const indices *i) {
    expr load = node_load(n, i);
    return n->transparent && load->op == OP_LOAD ? load_expand(load, NULL) : load;
}

indices load_indices(expr load) {
    indices i = {.rank = load->count - 1};
    memcpy(i.at, load->args + 1, (size_t)i.rank * sizeof(expr));
    return i;
}

static substitution at_indices(expr load) {
    substitution s = {0};
    memcpy(s.values, load->args + 1, (size_t)(load->count - 1) * sizeof(expr));
    return s;
}

static void place_inner(substitution *s, const axes *inner, expr position) {
    shape extents = axes_extents(inner);
    indices i = shape_unflatten(&extents, position);
    for (int d = 0; d < inner->rank; d++)
        s->values[inner->at[d]->value.i] = i.at[d];
}

expr load_expand(expr load, const axes *inner) {
    substitution s = at_indices(load);
    if (inner) {
        shape extents = axes_extents(inner);
        place_inner(&s, &load->node->inner, shape_flatten(load->graph, &extents, inner));
    }
    return ex_guarded(load->args[0], ex_substitute(load->node->body, &s));
}

typedef struct unrolling {
    const node *node; /* whose fold is being unrolled */
    int *budget;
} unrolling;

static expr unroll_part(expr part, void *data) {
    const unrolling *u = data;
    if (!(part->has & (HAS_LOAD | HAS_FOLD)) || *u->budget <= 0)
        return part;
    if (part->op == OP_FOLD) {
        expr count = axes_count(part->graph, &u->node->inner), total = NULL;
        for (int64_t k = 0; ex_is_constant(count) && k < count->value.i && (!total || ex_is_uniform(total));
             k++) {
            substitution s = {0};
            place_inner(&s, &u->node->inner, ex_index(part->graph, k));
            expr next = ex_rewrite(ex_substitute(part->args[0], &s), unroll_part, data);
            total = total ? ex_binary((op)part->value.i, total, next) : next;
            if (--*u->budget <= 0)
                return part;
        }
        return total && ex_is_uniform(total) ? total : part;
    }
    if (part->op != OP_LOAD)
        return NULL;
    expr args[1 + MAX_AXES];
    for (int i = 0; i < part->count; i++)
        args[i] = ex_rewrite(part->args[i], unroll_part, data);
    expr load = ex_rebuild(part, args);
    if (load->op != OP_LOAD || !load->node->body)
        return load;
    --*u->budget;
    substitution s = at_indices(load);
    expr body =
        ex_rewrite(ex_substitute(load->node->body, &s), unroll_part, &(unrolling){load->node, u->budget});
    return ex_is_uniform(body) ? ex_select(args[0], body, ex_like(body, 0)) : load;
}

expr node_element(const node *n, int64_t position) {
    indices i = shape_unflatten(&n->shape, ex_index(n->graph, position));
    int budget = MAX_UNROLLED;
    expr value = ex_rewrite(node_load(n, &i), unroll_part, &(unrolling){n, &budget});
    return ex_is_uniform(value) ? value : NULL;
}
