/* A model's inputs, from --input and --shape. */
#pragma once

#include "array.h"
#include "options.h"

/* Gives an array for each of the model's inputs, in their order. An optional one that is left out is
 * nothing; others are random if `invent` is set, and else an error. The library checks types and shapes when
 * it runs. */
bool inputs_gather(kiln_engine *engine, const kiln_description *model, const options *o, bool invent,
                   array_list *result);
