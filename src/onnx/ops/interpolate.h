/* Reading a tensor between its elements, for Resize, GridSample and their kin. Element k lies at coordinate
 * k. */
#pragma once

#include "onnx/operator.h"

typedef enum filter_kind { FILTER_NEAREST, FILTER_LINEAR, FILTER_CUBIC } filter_kind;

typedef struct filter {
    filter_kind kind;
    double slope; /* of a cubic at a distance of 1 */
} filter;

/* How far to each side it reaches. Neither of these is for FILTER_NEAREST. */
int filter_radius(filter f);
expr filter_weight(filter f, expr distance);

/* What lies beyond the ends of an axis. */
typedef enum edge {
    EDGE_ZERO,
    EDGE_REPEAT,
    EDGE_MIRROR,         /* about the outer side of the last element */
    EDGE_MIRROR_CENTRED, /* about its centre */
} edge;

/* The element at or before a coordinate, as a T_I32 that is far from overflow. */
expr element_floor(expr coordinate);
/* For such an integer: whether the axis has that element, and the index of the nearest one that it has. */
expr element_exists(expr element, expr size);
expr element_index(expr element, expr size);

enum { MOST_NEIGHBOURS = 4 };

/* The elements along one axis that a sample mixes. None if the axis is read at a plain index. */
typedef struct neighbours {
    int count;
    expr index[MOST_NEIGHBOURS]; /* always in range */
    expr counted[MOST_NEIGHBOURS];
    expr weight[MOST_NEIGHBOURS]; /* null for a lone one */
} neighbours;

/* FILTER_NEAREST rounds ties to even. */
neighbours neighbours_of(filter f, edge beyond, expr coordinate, expr size);
/* The weighted elements of `x`, combined by `o`. `around` has an entry for each axis, and stands in for `at`
 * where it is not empty. */
expr interpolate(const node *x, indices at, const neighbours *around, op o);

/* What elements of this type are mixed in. */
arith mixing_arith(kiln_type type);
/* A mixture as an element again: integers are rounded and saturated. */
expr mixed_element(expr mixture, kiln_type type);
