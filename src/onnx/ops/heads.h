/* Tensors of attention heads, whose axes are [batch, head, token, feature]. */
#pragma once

#include "onnx/operator.h"

enum { BATCH, HEAD, TOKEN, FEATURE, HEAD_RANK };

/* An attribute that counts heads. */
expr call_head_count(call *c, const char *name);
/* From [batch, token, head * feature]. */
const node *heads_split(call *c, const node *x, expr count, const char *what);
const node *heads_merged(const node *x);
/* Between [batch, token, head, feature] and heads, either way. */
const node *heads_swapped(const node *x);
/* `length` entries along `axis`, which must lie within it. For any tensor. */
const node *node_range(const node *x, int axis, expr start, expr length);
/* The tokens of `past`, which may be null, and then those of `x`. */
const node *heads_appended(call *c, const node *past, const node *x, const char *what);

/* A rotary position embedding. */
typedef struct rotation {
    const node *cosines, *sines; /* [position, pair], or without positions [batch, token, pair] */
    const node *positions;       /* [batch, token], or null */
    expr width;                  /* the leading features that turn */
    bool interleaved;            /* a pair is two neighbours, not one feature of each half */
} rotation;

const node *heads_rotated(call *c, const node *x, const rotation *r);
/* [batch, token] positions for `x` that count up from `first`, which may use the batch's variable. */
const node *heads_positions(const node *x, expr first);
