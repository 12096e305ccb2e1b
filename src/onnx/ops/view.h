/* Views that other lowerings build on. They check nothing. */
#pragma once

#include "onnx/operator.h"

/* `s` has as many elements as `x`. */
const node *node_reshaped(const node *x, shape s);
const node *node_flattened(const node *x);
/* Axis d of the result is axis order[d] of `x`. */
const node *node_transposed(const node *x, const int *order);
/* Without the axes of `set`, whose sizes are 1. */
const node *node_squeezed(const node *x, axis_set set);
/* With axes of size 1 at the positions of `set` in the result. */
const node *node_unsqueezed(const node *x, axis_set set);
