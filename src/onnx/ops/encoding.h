/* Between numbers and what nodes of the small types hold. */
#pragma once

#include "onnx/operator.h"

typedef struct rounding {
    bool overflows; /* where a type has a NaN or an infinity, a number out of its range becomes that */
    enum { ROUND_UP, ROUND_DOWN, ROUND_NEAREST } direction; /* for float8_e8m0; the rest round to even */
} rounding;

/* The number that an element of any type stands for; T_F32 for a small float. */
expr ex_decode(expr element, kiln_type type);
/* The element that stands for a number. Integers wrap. */
expr ex_encode(expr number, kiln_type type, rounding r);

/* Between an element and an integer whose low bits are those that it has in memory. */
expr ex_to_bits(expr element, kiln_type type);
expr ex_from_bits(expr bits, kiln_type type);

/* The entry `code` of a static table. */
expr ex_looked_up(const float *entries, int count, expr code);

static inline expr ex_shift_left(expr x, int count) {
    return ex_binary(OP_SHL, x, ex_like(x, count));
}

static inline expr ex_shift_right(expr x, int count) {
    return ex_binary(OP_SHR, x, ex_like(x, count));
}

static inline expr ex_masked(expr x, int mask) {
    return ex_binary(OP_AND, x, ex_like(x, mask));
}
