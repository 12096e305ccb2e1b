/* What operators that work element by element share. */
#pragma once

#include "onnx/operator.h"

/* The table's `formula`, or else its `op`, over the elements of all the inputs, broadcast together. The
 * caller has checked the inputs' types. A formula that gives a bool makes a tensor of bools; any other, one
 * of `type`. */
const node *map_inputs(call *c, kiln_type type);
/* The same for inputs of one type, which is the result's. */
const node *lower_elementwise(call *c);

/* Of floats. Common constant exponents avoid the general function. */
expr ex_power(expr base, expr exponent);

static inline expr ex_is_nan(expr x) {
    return ex_not(ex_eq(x, x));
}

static inline expr ex_is_negative(expr x) {
    return ex_lt(x, ex_like(x, 0));
}

static inline expr ex_is_positive(expr x) {
    return ex_lt(ex_like(x, 0), x);
}

static inline expr ex_abs(expr x) {
    return arith_is_float(x->type) ? ex_unary(OP_ABS, x)
                                   : ex_select(ex_is_negative(x), ex_unary(OP_NEG, x), x);
}

static inline expr ex_reciprocal(expr x) {
    return ex_div(ex_like(x, 1), x);
}

static inline expr ex_scale(expr x, double factor) {
    return factor == 1 ? x : ex_mul(x, ex_like(x, factor));
}

static inline expr ex_offset(expr x, double term) {
    return ex_add(x, ex_like(x, term));
}

/* NaN stays NaN. */
static inline expr ex_clamp(expr x, expr least, expr most) {
    return ex_min(ex_max(x, least), most);
}

/* For formulas that have no meaning in integers. */
static inline expr ex_as_real(expr x) {
    return arith_is_float(x->type) ? x : ex_convert(x, T_F64);
}
