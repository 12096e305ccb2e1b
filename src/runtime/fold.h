/* Computes constants on the host. */
#pragma once

#include "base/os.h"
#include "ir/graph.h"

/* Writes a constant node's elements, in row-major order. */
kiln_status fold_constant(const node *n, pool *p, void *elements);
