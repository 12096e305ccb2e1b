/* Shared by the files that implement model.h. Every failure leaves through arena_fail. */
#pragma once

#include "base/table.h"
#include "onnx/model.h"
#include "onnx/proto.h"

typedef struct reader {
    arena *arena;
    onnx_model *model; /* null for a lone tensor */
    /* Where external data may lie, with links followed: the folder that the model was named in, and the one
     * that its file really is in. Null if there is none. */
    const char *folder, *real_folder;
    table *files; /* external location -> span */
    /* Domain -> kiln_opset_info. The model's serve where the function being read imports none. */
    table opsets, function_opsets;
    bool in_function;
    int depth; /* of subgraphs */
} reader;

typedef LIST(const char *) name_list;

/* model.c */
const char *read_domain(arena *a, proto_field domain);
/* Also lists them in `model`, unless that is null. */
table read_opsets(arena *a, proto_field imports, onnx_model *model);
/* Adds to the model's files. */
span map_model_file(onnx_model *model, const char *path);

/* model_graph.c. `outer_reads` receives the names that a subgraph reads from round it; null for the main
 * graph. */
onnx_graph read_graph(reader *r, span encoded, name_list *outer_reads);
/* In the file's order. */
const onnx_node *read_nodes(reader *r, proto_field encoded);
onnx_attribute read_attribute(reader *r, span encoded, name_list *outer_reads);
void set_captures(arena *a, onnx_node *node, name_list reads);
/* Adds one to the depth, which is limited. */
void enter_subgraph(reader *r);

/* model_function.c */
onnx_graph inline_functions(reader *r, const onnx_graph *graph, proto_field functions);

/* model_order.c. Checks that each name is defined once, and sorts the nodes. */
void order_graph(arena *a, onnx_graph *graph, name_list *outer_reads);

/* model_tensor.c */
onnx_tensor read_tensor(reader *r, span encoded);
onnx_tensor read_sparse_tensor(reader *r, span encoded);
void check_rank(arena *a, const char *name, size_t rank);

/* model_data.c */
onnx_value read_data(reader *r, span encoded, kiln_value_info expected);

/* model_external.c. `entries` are the tensor's external_data. */
const void *read_external_data(reader *r, const onnx_tensor *tensor, proto_field entries);
