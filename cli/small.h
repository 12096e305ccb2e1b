/* The element types that NumPy and C lack: ONNX's narrow floats, and its integers of 2 and 4 bits. */
#pragma once

#include "array.h"

bool type_is_small(kiln_type type);
/* What holds each of a type's values in a NumPy file. */
kiln_type type_for_numpy(kiln_type type);

double small_at(const array *a, size_t index);
/* The element must be all zeros so far. False if the type has no such value. */
bool small_put(array *a, size_t index, double value);
