/* Reductions over whole axes, as the norms, Softmax and the global pools also use them. */
#pragma once

#include "onnx/operator.h"

typedef struct reduction {
    shape shape;   /* the source's, with 1 for each reduced axis */
    indices outer; /* of a result */
    axes inner;
    indices at; /* of the source's element that is being folded */
    expr count; /* of the elements in each result */
} reduction;

reduction reduction_over(const node *x, axis_set set);
/* Folds `body`, which is over `at`, into a node of the type of its arithmetic. */
const node *reduction_fold(const reduction *r, op o, expr body);
/* The mean of `body`, as a map of type `type` after a sum. */
const node *reduction_mean(const reduction *r, kiln_type type, expr body);
/* The logarithm of the sum of the exponentials of a float, at `outer`. */
expr reduction_log_sum_exp(const reduction *r, expr element);
/* The element of a result that stands for the source's element `i`. */
expr reduced_at(const node *result, const indices *i);
