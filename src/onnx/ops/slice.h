/* Cutting and joining, for other lowerings. Both check the sizes. */
#pragma once

#include "onnx/operator.h"

/* A part of `x` for each of `sizes`, which must add up to the axis. */
const node **call_split(call *c, const node *x, int axis, integers sizes);
/* There is at least one part, all are of one type, and the first has that axis. */
const node *call_joined(call *c, const node *const *parts, int count, int axis);
