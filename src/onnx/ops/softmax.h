#pragma once

#include "onnx/operator.h"

/* Over the axes of `set`, in the one form that the fuser knows attention by:
 * m = max(x); e = exp(x - m); s = sum(e); y = e / s. */
const node *node_softmax(const node *x, axis_set set);
const node *node_log_softmax(const node *x, axis_set set);
/* From the node's `axis`. Before opset 13 that axis and all that follow it count as one. */
axis_set softmax_axes(call *c, const node *x, int64_t opset);
