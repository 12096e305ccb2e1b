/* Expressions: sizes, indices and element values are all of this one kind.
 *
 * They are immutable, simplified as they are built, and shared: equal expressions are the same pointer. They
 * live in their graph's arena, and a misuse (such as operands of different types) leaves by arena_fail. */
#pragma once

#include "base/arena.h"
#include "ir/scalar.h"

typedef struct graph graph;
typedef struct node node;
typedef const struct expr *expr;

/* Variables are numbered by role. A fold binds all the inner ones. */
enum {
    MAX_AXES = KILN_MAX_RANK,
    FIRST_INNER = MAX_AXES,
    VARIABLE_STEP = 2 * MAX_AXES,
    FIRST_LOCAL, /* from here on, a pass's or a kernel's own */
    MAX_VARIABLES = 64,
};
#define INNER_VARIABLES ((((uint64_t)1 << MAX_AXES) - 1) << FIRST_INNER)

/* What an expression holds anywhere inside it. */
enum {
    HAS_SYMBOL = 1 << 0,
    HAS_LOAD = 1 << 1,
    HAS_DATA =
        1 << 2, /* a value that only a run can tell: a load of what is not constant, a result, a read */
    HAS_FOLD = 1 << 3,
    HAS_CHECK = 1 << 4,
    HAS_RESULT = 1 << 5,
    HAS_STATE = 1 << 6, /* a register, shared memory or a shuffle: its value depends on when it is computed */
};

struct expr {
    graph *graph;
    op op;
    arith type;
    kiln_type storage; /* OP_ROUND, OP_READ */
    int width;         /* OP_READ */
    scalar value;
    const node *node;       /* OP_LOAD */
    const int64_t *factors; /* OP_SUM */
    int count;
    const expr *args;

    /* Derived from the above. */
    unsigned has;
    uint64_t variables; /* a bit for each variable that its value depends on */
    uint64_t mentions;  /* those, and the ones that its folds bind */
    int64_t lo, hi;     /* bounds of a T_INDEX; INT64_MIN and INT64_MAX stand for none */
    int cost;           /* about the instructions it takes, were nothing shared */
    int depth;
    uint64_t hash; /* of its content: the same in every graph and process */

    struct expr_notes *notes; /* scratch for walks and proofs */
};

/* ---- Leaves ---- */

expr ex_constant(graph *g, arith type, scalar value);
/* `value`, converted to `type`. */
expr ex_number(graph *g, arith type, double value);
/* The same, of the type of `like`. */
expr ex_like(expr like, double value);
expr ex_index(graph *g, int64_t value);
expr ex_bool(graph *g, bool value);
/* The constant 0 if the extent is 1. The extent is one that graph_size gave. */
expr ex_variable(int number, expr extent);

static inline bool ex_is_constant(expr e) {
    return e->op == OP_CONSTANT;
}

/* True if `e` is that constant; also for bools and floats. */
static inline bool ex_is(expr e, int64_t value) {
    return ex_is_constant(e) && (arith_is_float(e->type) ? e->value.f == (double)value : e->value.i == value);
}

/* True if `e` follows from the call's sizes alone. */
static inline bool ex_is_uniform(expr e) {
    return !e->mentions && !(e->has & ~(unsigned)HAS_SYMBOL);
}

static inline uint64_t ex_bit(expr variable) {
    return (uint64_t)1 << variable->value.i;
}

static inline expr ex_extent(expr variable) {
    return variable->args[0];
}

/* ---- Operations. Operands have one type; an index is an operand like any other. ---- */

expr ex_unary(op o, expr a);
expr ex_binary(op o, expr a, expr b);
expr ex_select(expr condition, expr a, expr b);
expr ex_add(expr a, expr b);
expr ex_sub(expr a, expr b);
expr ex_mul(expr a, expr b);
/* Of floats, or of integers and then truncated. For indices see ex_floordiv. */
expr ex_div(expr a, expr b);
expr ex_min(expr a, expr b);
expr ex_max(expr a, expr b);
expr ex_lt(expr a, expr b);
expr ex_le(expr a, expr b);
expr ex_eq(expr a, expr b);
expr ex_and(expr a, expr b);
expr ex_or(expr a, expr b);
expr ex_not(expr a);

/* `body` combined by `o` (OP_ADD, OP_MUL, OP_MIN or OP_MAX) over all the inner variables of its node. */
expr ex_fold(op o, expr body);

/* To another arithmetic type. Floats truncate to integers and saturate, with NaN as 0; integers wrap. */
expr ex_convert(expr a, arith type);
/* To the value that an element of type `storage` would hold; for a small type, that its carrier would. */
expr ex_cast(expr a, kiln_type storage);
/* The same bits, as another type of the same width. */
expr ex_bitcast(expr a, arith type);

/* ---- Indices ---- */

expr ex_addi(expr a, int64_t b);
expr ex_muli(expr a, int64_t b);
/* These round down, and `b` must be positive. */
expr ex_floordiv(expr a, expr b);
expr ex_floormod(expr a, expr b);
expr ex_floordivi(expr a, int64_t b);
expr ex_floormodi(expr a, int64_t b);
expr ex_ceildivi(expr a, int64_t b);
/* 0 <= a < extent */
expr ex_within(expr a, expr extent);
/* An integer that comes from data, as an index. One outside [0, extent) reads as 0 and faults the run. */
expr ex_checked(expr a, expr extent);

/* What holds for every value of the variables and symbols. False means "not proved". */
bool ex_proves_nonnegative(expr a);
bool ex_proves_multiple(expr a, int64_t b);
/* A uniform bound on the magnitude of an index and of its partial sums, or null if there is none. */
expr ex_magnitude(expr a);

/* INT64_MIN and INT64_MAX stand for all beyond them. */
int64_t saturating_add(int64_t a, int64_t b);
int64_t saturating_mul(int64_t a, int64_t b);

/* ---- Walking ---- */

/* The expression that `prototype` describes, with its fields from `op` to `args`, simplified. */
expr ex_make(graph *g, struct expr prototype);
/* `e` with other arguments. */
expr ex_rebuild(expr e, const expr *args);

/* Replaces each part for which `replace` gives an expression, outermost first, and rebuilds the rest.
 * `replace` may be asked about a part more than once. */
expr ex_rewrite(expr e, expr (*replace)(expr part, void *data), void *data);
/* Calls `change` on each part, innermost first, with the changes inside it made, and keeps what it returns.
 */
expr ex_transform(expr e, expr (*change)(expr part, void *data), void *data);
expr ex_replace(expr e, expr old_part, expr new_part);

/* By variable number; null leaves a variable alone. All are replaced at once. */
typedef struct substitution {
    expr values[MAX_VARIABLES];
} substitution;
expr ex_substitute(expr e, const substitution *s);
expr ex_substitute_one(expr e, expr variable, expr value);

typedef LIST(expr) exprs;
/* Adds each part of `e` whose operation is `o`, and that `found` lacks, after the parts inside it. */
void ex_collect(expr e, op o, exprs *found);

/* `e` where `guard` holds, and 0 elsewhere, where it reads nothing and raises no fault. */
expr ex_guarded(expr guard, expr e);
/* As ex_guarded, with another value elsewhere. Each side reads only when it is taken. */
expr ex_either(expr condition, expr a, expr b);

/* The value of `e` for these symbols and variables (null: all 0). What depends on data counts as 0. This is
 * the one function here that may be called outside arena_try. */
scalar ex_evaluate(expr e, const int64_t *symbols, const int64_t *variables);
