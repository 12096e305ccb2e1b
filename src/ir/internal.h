/* Shared by the files that build expressions. */
#pragma once

#include "ir/graph.h"

struct expr_notes {
    uint64_t walk; /* the last walk that came here, and what it made of this part */
    expr memo;
    bool bounded[2]; /* lower, upper */
    expr bounds[2];
};

/* The shared copy of `prototype`, not simplified. */
expr ex_intern(graph *g, struct expr prototype);

#define PARTS(...) .count = COUNT(((expr[]){__VA_ARGS__})), .args = ((expr[]){__VA_ARGS__})

/* factor * monomial, where a monomial is one index or an OP_PRODUCT of several, and null stands for 1. */
typedef struct term {
    int64_t factor;
    expr monomial;
} term;

/* False if the index is a sum of several terms. */
bool index_as_term(expr e, term *t);
/* The simplifier's rules for arithmetic and comparisons on T_INDEX. */
expr index_binary(op o, expr a, expr b);
expr index_rebuild_sum(const struct expr *prototype);
/* The greatest number that divides each of the index's terms, its constant aside; 0 for a constant. */
int64_t index_common_factor(expr e);

/* Gives the variables of the node that `load` reads the values of its indices. */
substitution load_substitution(expr load);
/* Gives the variables of `inner` their values at a row-major position. */
void place_inner(substitution *s, const axes *inner, expr position);

/* The row of bytes that holds a tensor of a packed type, and the tensor that such a row holds. */
shape packed_shape(graph *g, kiln_type type, shape s);
const node *packed_elements(const node *bytes, kiln_type type, shape s);

/* Fills in `lo` and `hi` from those of the arguments. */
void bounds_derive(struct expr *e);
/* With each OP_SIZE opened. */
expr bounds_open_sizes(expr e);
