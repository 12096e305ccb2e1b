/* Prefix folds, and picking out marked elements by them. */
#pragma once

#include "onnx/operator.h"

/* Each element folded with all before it along `axis`, in the type of its arithmetic. `o` is one that
 * graph_reduce takes, or OP_LOG for the logarithm of a sum of exponentials. */
const node *node_prefix(const node *x, int axis, op o);
/* The element before `i` along `axis`, or `otherwise` at the start. */
expr element_before(const node *x, int axis, const indices *i, expr otherwise);

/* For each element, how many along the last axis are not zero, up to and with it; int32. */
const node *node_tally(const node *marks);
/* The largest total of a tally's rows, as a size. It is read back, and the tally kept. */
expr call_largest_total(call *c, const node *tally);
/* The positions that a tally counted, in rows of `length`, which end in -1 where they have room. */
const node *node_tallied(const node *tally, expr length);
/* The row-major positions of the elements that are not zero, as a list of int32. Reads their count back. */
const node *call_marked_positions(call *c, const node *marks);
