/* Positions that come from tensors. */
#pragma once

#include "onnx/operator.h"

/* `index` as a position along an axis of `x`. A negative one counts from the end. */
expr position_along(call *c, const node *x, int axis, expr index);
/* Fails unless `picks` has the rank of `x`, and is no larger along any axis but that one. */
void require_picks_fit(call *c, const node *picks, const node *x, int axis);
/* Fails unless int32 can hold the positions along an axis of this size. */
void require_countable(expr size);

/* `x` with its elements along `axis` taken from where `positions`, of the same rank, says. */
const node *node_taken(const node *x, int axis, const node *positions);
/* The slices of `x` along `axis` that a list of positions names. */
const node *node_slices(const node *x, int axis, const node *positions);
