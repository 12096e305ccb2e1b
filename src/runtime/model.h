/* A loaded model, and the programs compiled from it. */
#pragma once

#include "onnx/model.h"
#include "runtime/program.h"

/* A program, and the calls that it is for. Its symbols are all the inputs' sizes, in order. */
typedef struct variant {
    struct variant *next;
    arena arena;
    const program *program;
    const char **wanted;
    int *ranks; /* of the inputs */
} variant;

struct kiln_model {
    kiln_engine *engine;
    kiln_model_options options;
    onnx_model file;
    kiln_description description;
    device_store store;
    variant *variants; /* the last used first */
    plans plans;
    kiln_model_stats stats;
    arena run_arena; /* reused, so that a run allocates nothing */
};

/* Finds or compiles the program for these inputs, which are in the file's order, and fills in `symbols`,
 * which has room for KILN_MAX_RANK for each input. */
kiln_status model_program(kiln_model *m, const view *inputs, const char *const *wanted, int wanted_count,
                          int64_t *symbols, const program **found);
void model_free_variants(kiln_model *m, int kept);
