/* Stable sorting. NaN is larger than any number, and equal to itself. */
#pragma once

#include "onnx/operator.h"

/* The positions along `axis`, as int32, in the order of their keys. */
const node *node_sorting(const node *keys, int axis, bool descending);
/* Undoes node_taken: each element of `x` goes to the place along `axis` that a permutation names. */
const node *node_placed(const node *x, int axis, const node *places);
/* The permutation that undoes another. */
const node *node_inverted(const node *permutation, int axis);

expr keys_equal(expr a, expr b);
/* For an update whose inner variable is `position`: the first one that is `eligible` and has the largest
 * key (OP_MAX) or the least (OP_MIN). An int32, which is -1 if none is eligible. */
expr fold_best(op o, expr position, expr eligible, expr key);
