/* For operators that are defined as others in a row, so that those are lowered in one place only. */
#pragma once

#include "onnx/operator.h"

#define MICROSOFT "com.microsoft"

/* One node of the default domain, at the newest opset. */
typedef struct part {
    const char *op;
    const node *inputs[3];            /* null ones at the end are left out */
    const onnx_attribute *attributes; /* those that the operator does not have are ignored */
    int attribute_count;
} part;

#define ATTRIBUTES(...)                                                                                      \
    .attributes = (onnx_attribute[]){__VA_ARGS__}, .attribute_count = COUNT(((onnx_attribute[]){__VA_ARGS__}))
#define ATTRIBUTES_OF(c)                                                                                     \
    .attributes = (c)->source->attributes, .attribute_count = (c)->source->attribute_count
#define INT_ATTRIBUTE(name, value)                                                                           \
    {                                                                                                        \
        name, ONNX_INTS, 1, .ints = (int64_t[]) {                                                            \
            value                                                                                            \
        }                                                                                                    \
    }
#define FLOAT_ATTRIBUTE(name, value)                                                                         \
    {                                                                                                        \
        name, ONNX_FLOATS, 1, .floats = (float[]) {                                                          \
            value                                                                                            \
        }                                                                                                    \
    }
#define STRING_ATTRIBUTE(name, value)                                                                        \
    {                                                                                                        \
        name, ONNX_STRINGS, 1, .strings = (const char *[]) {                                                 \
            value                                                                                            \
        }                                                                                                    \
    }

/* Its first output. */
const node *call_part(call *c, part p);
/* What an elementwise operator of one input makes of the value `x`. */
expr call_formula(call *c, part p, expr x);
/* a + b, or `a` if `b` is null. `b` must stretch to the shape of `a`. */
const node *call_plus(call *c, const node *a, const node *b);

/* Fails unless `n` is null or has that shape. */
void call_check_shape(call *c, const node *n, shape s, const char *what);
/* Fails if the node uses a feature of its operator that Kiln lacks. */
void call_refuse(call *c, bool used, const char *what);
