/* From an ONNX graph to the tensor graph. */
#pragma once

#include "ir/graph.h"
#include "onnx/model.h"

/* Gives in `results` the nodes of the values named in `wanted`, and lowers only what they need. `inputs` are
 * in the order of the source's. Call it inside arena_try on the graph's arena; `source` must outlive the
 * graph. */
void lower_graph(graph *g, const onnx_graph *source, const node *const *inputs, const char *const *wanted,
                 int wanted_count, const node **results);
