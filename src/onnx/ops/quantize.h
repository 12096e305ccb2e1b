/* Linear quantisation: a code stands for (code - zero) * scale. */
#pragma once

#include "onnx/ops/encoding.h"

enum { BYTE_INTEGERS = 1 << KILN_INT8 | 1 << KILN_UINT8 };

/* The scale and the zero point broadcast to the codes. Where the zero point is null it is 0. */
typedef struct quantized {
    const node *codes, *scale, *zero;
} quantized;

/* A zero point for codes of `type`. Null if it is omitted. */
const node *call_zero_point(call *c, int index, kiln_type type);
/* A view of the one element of `n` with rank 0; null if `n` is. */
const node *call_single(call *c, const node *n, const char *what);
/* A view with the shape `s` of parameters that each serve `block` neighbours along `axis`. */
const node *call_blocked(call *c, const node *n, shape s, int axis, int64_t block);

/* code - zero, at the element `i` of the codes. */
expr centered_at(call *c, const quantized *q, const indices *i);
const node *node_dequantized(call *c, quantized q, kiln_type type);
/* The code for a number that has been divided by the scale. The zero point is as for a tensor of shape `s`.
 */
expr ex_quantized(call *c, expr steps, const node *zero, const shape *s, kiln_type type);
/* The division is made in `precision`. */
const node *node_quantized(call *c, const node *x, const node *scale, const node *zero, kiln_type type,
                           kiln_type precision);
/* As uint8, over the range of `x` and 0. */
quantized node_quantized_dynamically(call *c, const node *x);
