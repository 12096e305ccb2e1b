/* What one step of a plan stores, on the host: for checking that another schedule gives the same. */
#pragma once

#include "runtime/program.h"

/* Zero is empty. */
typedef struct results {
    char *bytes; /* of each slot that is written, in turn */
    size_t size;
} results;

/* Runs the plan up to that step and through it. Its buffers are spoiled first, so that what it leaves out
 * shows. */
kiln_status results_take(results *r, kiln_engine *engine, const plan *p, int step_number);
/* True if they differ by no more than the order of sums and the rounding of operands explains. */
bool results_agree(const results *expected, const results *got, const plan *p, int step_number);
void results_free(results *r);
