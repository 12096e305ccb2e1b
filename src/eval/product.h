/* A GROUP_PRODUCT, tile by tile: the operands, their product, then the stores. */
#pragma once

#include "eval/multiply.h"
#include "eval/program.h"

typedef struct product product;

/* Called inside arena_try. `library` may be null. */
const product *product_create(const group *gr, const blas *library);
/* Equips the crew. */
kiln_status product_run(const product *p, crew *c, void *const *slots, const int64_t *symbols);
