/* Runs a group on the host, many elements at a time and on all cores. */
#pragma once

#include "base/os.h"
#include "eval/multiply.h"
#include "ir/group.h"

typedef struct routine routine;

/* Translates a GROUP_LOOP, or a GROUP_PRODUCT in T_F32, once for all sizes. The result lives in the arena of
 * the group's graph. Called inside arena_try. */
const routine *routine_create(const group *gr);
/* The same, with products handed to `library` unless that is null. */
const routine *routine_create_with(const group *gr, const blas *library);

/* `slots` holds the address of each of the group's slots, of which those that are only read may be unaligned;
 * `symbols` the value of each of the graph's. Sets `*fault` to 1 on a bad index. Called outside arena_try. */
kiln_status routine_run(const routine *r, pool *p, void *const *slots, const int64_t *symbols,
                        uint32_t *fault);
