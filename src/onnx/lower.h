/* From an ONNX graph to the tensor graph. */
#pragma once

#include "ir/trace.h"
#include "onnx/model.h"

/* Two uint64: one that differs in every run and process, and the number of runs so far. */
enum { ENTROPY_WORDS = 2 };

/* True if a graph's recipe takes entropy, as a last input after the graph's own. */
bool lower_needs_entropy(arena *a, const onnx_graph *source);

/* The recipe for the values named in `wanted`, which lowers only what they need. It points into `a`, `source`
 * and `wanted`. Both are called inside arena_try on `a`. */
const recipe *lower_recipe(arena *a, const onnx_graph *source, const char *const *wanted, int wanted_count);
