/* Keeps one copy of each expression, and works out what follows from its parts. */
#include "ir/internal.h"

enum { MAX_DEPTH = 1000, MAX_COST = 1 << 24, COSTLY = 20 };

struct interned {
    expr *slots;
    size_t count, capacity;
};

static uint64_t hash_of(const struct expr *e) {
    uint64_t hash =
        (uint64_t)e->op | (uint64_t)e->type << 8 | (uint64_t)e->storage << 16 | (uint64_t)e->width << 32;
    hash = hash_mix(hash, e->node ? e->node->hash : (uint64_t)e->value.i);
    for (int i = 0; i < e->count; i++)
        hash = hash_mix(hash + (e->factors ? (uint64_t)e->factors[i] : 0), e->args[i]->hash);
    return hash;
}

static bool same(expr a, expr b) {
    if (a->hash != b->hash || a->op != b->op || a->type != b->type || a->storage != b->storage ||
        a->width != b->width || a->value.i != b->value.i || a->node != b->node || a->count != b->count)
        return false;
    for (int i = 0; i < a->count; i++)
        if (a->args[i] != b->args[i] || (a->factors && a->factors[i] != b->factors[i]))
            return false;
    return true;
}

static expr *find(const struct interned *set, expr e) {
    for (size_t i = e->hash;; i++) {
        expr *at = &set->slots[i & (set->capacity - 1)];
        if (!*at || same(*at, e))
            return at;
    }
}

static void make_room(graph *g) {
    struct interned *old = g->interned;
    if (old && 2 * old->count < old->capacity)
        return;
    struct interned *set = NEW(g->arena, struct interned, 1);
    set->capacity = old ? 4 * old->capacity : 1024;
    set->slots = NEW(g->arena, expr, set->capacity);
    for (size_t i = 0; old && i < old->capacity; i++)
        if (old->slots[i])
            *find(set, old->slots[i]) = old->slots[i];
    set->count = old ? old->count : 0;
    g->interned = set;
}

static unsigned own_flags(expr e) {
    switch (e->op) {
    case OP_SYMBOL: return HAS_SYMBOL;
    case OP_CHECKED: return HAS_CHECK;
    case OP_LOAD: return HAS_LOAD | (e->node->constant ? 0 : HAS_DATA);
    case OP_FOLD: return HAS_FOLD;
    case OP_RESULT: return HAS_RESULT | HAS_DATA;
    case OP_READ: return HAS_LOAD | HAS_DATA | (e->value.i < 0 ? HAS_STATE : 0);
    case OP_NAMED: return HAS_DATA;
    case OP_REGISTER:
    case OP_SHUFFLE: return HAS_STATE | HAS_DATA;
    default: return 0;
    }
}

static void derive(struct expr *e) {
    e->has = own_flags(e);
    e->variables = e->mentions = e->op == OP_VARIABLE ? ex_bit(e) : 0;
    e->cost = e->count == 0 || e->op == OP_VARIABLE                           ? 0
              : (int)e->op >= FIRST_COSTLY_OP && (int)e->op < SCALAR_OP_COUNT ? COSTLY
                                                                              : 1;
    e->depth = 0;
    for (int i = 0; i < e->count; i++) {
        expr arg = e->args[i];
        e->has |= arg->has;
        e->variables |= arg->variables;
        e->mentions |= arg->mentions;
        e->cost = MIN(MAX_COST, e->cost + (e->op == OP_VARIABLE ? 0 : arg->cost));
        e->depth = MAX(e->depth, arg->depth + 1);
    }
    if (e->op == OP_FOLD)
        e->variables &= ~INNER_VARIABLES;
    if (e->depth > MAX_DEPTH)
        graph_fail(e->graph, KILN_ERROR_UNSUPPORTED, "an expression is nested more than %d deep", MAX_DEPTH);
    if (e->type == T_INDEX)
        bounds_derive(e);
}

expr ex_intern(graph *g, struct expr prototype) {
    prototype.graph = g;
    prototype.hash = hash_of(&prototype);
    make_room(g);
    expr *at = find(g->interned, &prototype);
    if (*at)
        return *at;
    derive(&prototype);
    bool known = prototype.type == T_INDEX && prototype.lo == prototype.hi && prototype.lo != INT64_MAX &&
                 prototype.lo != INT64_MIN && !(prototype.has & HAS_CHECK);
    if (known && prototype.op != OP_CONSTANT && prototype.op != OP_VARIABLE)
        return ex_index(g, prototype.lo);
    prototype.args = COPY(g->arena, expr, prototype.args, prototype.count);
    if (prototype.factors)
        prototype.factors = COPY(g->arena, int64_t, prototype.factors, prototype.count);
    prototype.notes = NEW(g->arena, struct expr_notes, 1);
    *at = COPY(g->arena, struct expr, &prototype, 1);
    g->interned->count++;
    return *at;
}
