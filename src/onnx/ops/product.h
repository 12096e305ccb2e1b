#pragma once

#include "onnx/operator.h"

/* NumPy's matmul of tensors with the same arithmetic, as one contraction of type `type`. */
const node *matrix_product(call *c, const node *a, const node *b, kiln_type type);
