/* The tensor graph: nodes whose elements are expressions of their indices, and the guards they rest on. */
#pragma once

#include "base/table.h"
#include "ir/expr.h"

/* Sizes, or an index for each of them. */
typedef struct shape {
    int rank;
    expr at[MAX_AXES];
} shape;
typedef shape indices;

/* Loop variables, outermost first. Those of extent 1 are left out. */
typedef shape axes;

typedef enum node_kind {
    NODE_INPUT,
    NODE_CONSTANT,
    NODE_MAP,      /* each element is `body` at its indices */
    NODE_REDUCE,   /* `body` is a fold over `inner` */
    NODE_CONTRACT, /* the same, of a sum of products, whose two factors the fuser may hand to matrix units */
    NODE_UPDATE,   /* starts as `body`, if there is one; then `update` writes into it */

    /* What a model's values may be besides tensors. No expression reads these. */
    NODE_SEQUENCE,
    NODE_NOTHING, /* an optional value that is absent */
} node_kind;

typedef struct store {
    expr place; /* the load or read that would find the element; where its guard is false, none is written */
    expr value;
    bool summed; /* in a product: each block of SUMMED_COLUMNS shares a place, which gets the values' sum */
} store;

enum { MAX_WRITES = 4 };

/* Writes at computed places, in steps: scatters, sorting passes, recurrent layers.
 *
 * At each step and each point of `rows`, the folds in the values run over `inner`, and then the writes are
 * made; one whose place uses inner variables is made at each point of `inner`. Expressions may load the node
 * itself, and see what earlier steps wrote. They must not load what the same step writes, except that a lone
 * write may load its own place. If two writes of one step meet, either may win. */
typedef struct update {
    expr step;       /* from graph_step; null for a single step */
    bool rows_apart; /* no row touches an element that another row writes, so rows need not keep in step */
    indices rows;    /* from graph_indices */
    axes inner;      /* from graph_inner */
    int write_count;
    store writes[MAX_WRITES]; /* places come from node_load, perhaps under ex_guarded */
} update;

struct node {
    graph *graph;
    int id; /* greater than that of any node it reads */
    node_kind kind;
    kiln_type type;
    shape shape;
    expr body; /* over graph_indices(&shape) */
    axes inner;
    const void *data; /* NODE_CONSTANT: dense and row-major, perhaps unaligned */
    int input;        /* NODE_INPUT: its position */
    bool constant;    /* the same in every run */
    bool transparent; /* a view or a simple formula: readers take its body, and it is never stored */
    uint64_t hash;    /* of its definition: equal in two graphs of one model only if the values are */
    const update *update;
    const node *const *items; /* NODE_SEQUENCE */
    int item_count;
    bool from_data;     /* it depends on more than constants and sizes */
    const char *origin; /* the source node that made it */

    /* These two change as a run goes on. */
    bool held;         /* an earlier stage has stored it, and it is the input numbered `input` */
    const expr *known; /* its elements, which have been read back */
};

/* A symbol stands for a size that differs from call to call, and has the value of the call being compiled as
 * its hint. Where algebra cannot decide something the hint does, and a guard records the decision: what is
 * compiled from the graph serves every call for which all the guards hold. */
struct graph {
    arena *arena;
    LIST(int64_t) hints; /* by symbol */
    exprs guards;        /* each may rely on those before it */
    const char *origin;  /* given to new nodes */

    int node_count;
    table nodes, guarded;
    struct interned *interned;
    uint64_t walks;
    int nesting;
};

graph *graph_create(arena *a);
#define graph_fail(g, ...) arena_fail((g)->arena, __VA_ARGS__)

/* ---- Symbols and guards ---- */

#define MAX_SYMBOL_VALUE INT32_MAX

/* The next symbol, in [lo, hi]. Whoever runs the program checks that range: it is guarded here. */
expr graph_symbol(graph *g, int64_t hint, int64_t lo, int64_t hi);
/* The value of a uniform index in the call being compiled. Records nothing, so only for choices that are
 * right whatever the value. */
int64_t graph_hint(expr e);
/* Whether a uniform condition holds; guarded. */
bool graph_decide(expr condition);
/* Whether e >= least, for a requirement that later guards will imply. Guarded only where it fails, so that
 * the guards of a refused call describe only calls that are refused. */
bool graph_reaches(expr e, int least);
/* The value of a uniform index; guarded, so each other value compiles anew. */
int64_t graph_fix(expr e);
/* A uniform index in the form that a dimension takes: 0, or a product that is at least 1. Fails if negative.
 */
expr graph_size(expr e);
/* Whether two sizes are equal; guarded. */
bool graph_same(expr a, expr b);
bool graph_guards_hold(const graph *g, const int64_t *symbols);

/* ---- Shapes ---- */

void shape_add(shape *s, expr size);
expr shape_count(graph *g, const shape *s);
bool shape_is_empty(const shape *s);
/* The position of `i` in row-major order, and back. */
expr shape_flatten(graph *g, const shape *s, const indices *i);
indices shape_unflatten(const shape *s, expr position);
/* Such as "2x3", by the hints; for messages. */
const char *shape_text(graph *g, const shape *s);

/* The variables of a node of this shape. Passes each size through graph_size, in place. */
indices graph_indices(shape *s);
/* Adds an inner variable to `inner`, and returns it. */
expr graph_inner(axes *inner, expr extent);

shape axes_extents(const axes *a);
expr axes_count(graph *g, const axes *a);
uint64_t axes_bits(const axes *a);

/* ---- Fields of bits ---- */

/* Takes the low `from` bits of each element along `axis` as one stream, lowest bit first and with zeros past
 * its end, and cuts that into fields of `to` bits. Gives the one at `i`, as an unsigned integer. */
expr regrouped_at(const node *n, int axis, int from, int to, indices i);
/* How many fields of `to` bits it takes to hold `count` of `from` bits. */
expr regrouped_count(expr count, int from, int to);
/* The low bits of an integer, as the carrier of a type of at most 8 bits holds them. */
expr ex_wrapped(expr a, kiln_type type);

/* ---- Nodes. Asking for one that exists gives that one. ---- */

/* These two take the elements as a caller holds them. For a packed type they give a map over the bytes. */
const node *graph_input(graph *g, int position, kiln_type type, shape s);
/* The node that holds the bytes of `n` as a caller sees them: `n` itself, unless its elements are packed. */
const node *graph_output(const node *n);
/* `data` must outlive the graph. `identity` differs between constants of one model whose values differ. */
const node *graph_constant(graph *g, kiln_type type, shape s, const void *data, uint64_t identity);
/* `body` is of arith_of(type). Integers wrap to the type; floats are rounded only if the node is stored. */
const node *graph_map(kiln_type type, shape s, expr body);
/* `o` is OP_ADD, OP_MUL, OP_MIN or OP_MAX. */
const node *graph_reduce(kiln_type type, shape s, axes inner, op o, expr body);
const node *graph_contract(kiln_type type, shape s, axes inner, expr a, expr b);
/* A new node with the elements of `n`, that is neither shared nor taken for a view or a constant. */
const node *graph_copy(const node *n, kiln_type type);
/* A tensor of rank 0 or 1 from uniform values, such as a shape. */
const node *graph_list(graph *g, kiln_type type, int rank, const expr *values, int count);

/* The variable that counts an update's steps. */
expr graph_step(expr count);
/* A node that starts as `base`, or with undefined elements if that is null. It may be loaded only by its
 * update until graph_update_end. */
node *graph_update_begin(graph *g, kiln_type type, shape s, const node *base);
const node *graph_update_end(node *n, update u);

/* `items` are copied, and are tensors of `type`. */
const node *graph_sequence(graph *g, kiln_type type, const node *const *items, int count);
const node *graph_nothing(graph *g);

static inline bool node_is_tensor(const node *n) {
    return n->kind < NODE_SEQUENCE;
}

/* Adds the loads in a node's definition, those of itself aside. */
void node_collect_loads(const node *n, exprs *loads);

/* The element at `i`, which must be in range unless under ex_guarded. Views are seen through. */
expr node_at(const node *n, const indices *i);
/* The load that names that element of `n` itself. */
expr node_load(const node *n, const indices *i);
indices load_indices(expr load);
/* The body of the node that `load` reads, at its indices and under its guard. Its inner variables become
 * those of `inner`, which must count as many elements; null for a map. */
expr load_expand(expr load, const axes *inner);

/* The element at a row-major position as a uniform expression. If it depends on data, gives null and sets
 * `unknown` to the node to read back, whose `known` elements will bring the answer nearer. */
expr node_element(const node *n, int64_t position, const node **unknown);
