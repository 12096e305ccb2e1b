/* The input shapes that a bundle was made for, and the program that serves each.
 *
 * Fusion weighs a call's sizes without guarding them, so two calls that one program could serve may yet give
 * different kernels. A call is therefore traced with the very sizes that the bundle's program was traced
 * with. Here a call is the symbols that its inputs put in a frame. */
#pragma once

#include "base/arena.h"

enum { FIXED = -1, REFUSED = -1 };

typedef struct covered_symbol {
    int64_t value; /* if it is FIXED */
    int64_t range; /* that it follows, or FIXED */
} covered_symbol;

typedef struct size_range {
    int64_t least, step, count;
} size_range;

/* The ranges span a grid, whose points are numbered with the last range changing fastest. */
typedef struct span {
    int64_t end;    /* of its points, which begin where the last span ends */
    int64_t traced; /* the point that their program was traced at, or REFUSED if the model takes none */
} span;

typedef struct coverage {
    LIST(covered_symbol) symbols;
    LIST(size_range) ranges;
    LIST(span) spans;
} coverage;

/* False if it points outside itself. */
bool coverage_is_sound(const coverage *c);
/* Saturates. */
int64_t coverage_points(const coverage *c);
void coverage_symbols(const coverage *c, int64_t point, int64_t *symbols);
/* REFUSED if the call is not on the grid. */
int64_t coverage_point(const coverage *c, const int64_t *symbols, int count);
/* The point that the call's program was traced at, or REFUSED. */
int64_t coverage_find(const coverage *c, const int64_t *symbols, int count);
