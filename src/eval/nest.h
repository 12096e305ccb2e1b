/* A nest of loops with stores inside, and the choice of the loop whose turns become lanes. */
#pragma once

#include "ir/group.h"

enum { ROLES = 3 };

/* The stores are made at each point of the roles, outermost first; `inner` is as in a GROUP_LOOP. A run may
 * cover any span of each role's points in row-major order. */
typedef struct nest {
    graph *graph;
    axes roles[ROLES], inner;
    store *stores;
    int store_count;
    expr lane;   /* one of the axes, or null if there are none */
    double cost; /* of a point, to compare nests that do the same work */
} nest;

/* A part of a product, in scratch memory: its own slot, and two variables that no loop sets. */
enum { PANEL_SLOT = INT32_MAX, PANEL_PITCH = MAX_VARIABLES - 2, PANEL_ORIGIN = MAX_VARIABLES - 1 };

/* The panel's element for the point of `outer` and `inner`. */
expr panel_element(graph *g, const axes *outer, const axes *inner);

/* What `index` grows by when `variable` grows by 1, or null if that depends on `variable`. */
expr index_stride(expr index, expr variable);

/* Joins neighbouring axes that are only used as one, which rewrites the stores; then picks the lane. That is
 * the last axis of `preferred`, one of the nest's own lists, unless that is null or a poor choice. */
void nest_plan(nest *n, const axes *preferred);
