#pragma once

#include "onnx/ops/window.h"

/* Of tensors with the same arithmetic, as one contraction of type `type`. Reads the attribute 'group'. */
const node *convolve(call *c, const node *x, const node *weights, const window *w, kiln_type type);
