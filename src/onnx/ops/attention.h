/* Scaled dot-product attention, in the form that the fuser makes one kernel of: a product, maps over the
 * scores, a softmax and a product. Masks are formulas, and are never stored. */
#pragma once

#include "onnx/ops/heads.h"

typedef struct attention {
    const node *values;
    kiln_type type; /* of the result */
    /* The query heads that share a key head have an axis of their own here, after HEAD. That keeps the
     * products' roles apart, and lets them share one pass over the keys. */
    shape grouped;

    /* What masks are written over: [batch, query head, query, key], and a score's place in that. */
    shape shape;
    indices at;
    expr score;
    bool may_be_empty; /* a query may have no key, and then gives zeros */
} attention;

enum { QUERY = TOKEN, KEY = FEATURE, UNBOUNDED = -1 };

/* The arguments are heads. `scale` is null for 1 / sqrt(features). */
attention attention_begin(call *c, const node *queries, const node *keys, const node *values,
                          const float *scale);

/* Each of these changes the score. */
void attention_cap(attention *a, float cap);
void attention_add(attention *a, expr bias);
void attention_allow(attention *a, expr allowed);
/* Allows the keys from `left` before `position` to `right` after it. `position` is an integer or an index. */
void attention_window(attention *a, expr position, int64_t left, int64_t right);

/* The scores so far and their softmax, both of shape `shape`. */
const node *attention_scores(const attention *a);
const node *attention_weights(const attention *a);
/* As heads. */
const node *attention_end(const attention *a);
/* The same with other weights, of shape `grouped`. */
const node *attention_mix(const attention *a, const node *weights);
