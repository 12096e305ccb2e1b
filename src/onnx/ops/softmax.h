#pragma once

#include "onnx/operator.h"

/* Over the axes of `set`, in the one form that the fuser knows attention by:
 * m = max(x); e = exp(x - m); s = sum(e); y = e / s. */
const node *node_softmax(const node *x, axis_set set);
