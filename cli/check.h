/* The two kinds of case that `kiln check` takes. A difference is a failure, whose cause describes it. */
#pragma once

#include "options.h"

#define CASE_MODEL "model.onnx"

/* Compares with the stored outputs of a folder in ONNX's test-data layout. */
bool check_folder(kiln_engine *engine, const char *folder, const options *o);
/* Compares with the reference device, and hands back the largest relative L2 error of an output. */
bool check_model(kiln_engine *engine, const char *path, const options *o, double *error);
