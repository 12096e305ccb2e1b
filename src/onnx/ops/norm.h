/* Normalising over whole axes, as all the norms do it. */
#pragma once

#include "onnx/operator.h"

typedef enum centring { ABOUT_MEAN, ABOUT_ZERO } centring;

/* Both keep the rank of their source, and have the type of its arithmetic. */
typedef struct statistics {
    const node *mean;    /* null about zero */
    const node *inverse; /* 1 / sqrt(the mean squared deviation + epsilon) */
} statistics;

statistics statistics_over(const node *x, axis_set set, centring about, double epsilon);
/* (x - mean) * inverse, at `i`. */
expr normalised_at(const node *x, const statistics *st, const indices *i);
/* That, times `scale` and plus `bias`, which broadcast to `x`, may be null, and are of any float type. */
const node *node_normalised(call *c, const node *x, const statistics *st, const node *scale, const node *bias,
                            kiln_type type);
/* Over each of `groups` runs of the channels, which are axis `channel_axis`, and over all other axes but the
 * first. `scale` and `bias` list a value for each channel. */
const node *node_group_normalised(call *c, const node *x, int channel_axis, expr groups, double epsilon,
                                  const node *scale, const node *bias);
