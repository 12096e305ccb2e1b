/* The CUDA driver, loaded at run time. */
#pragma once

#include "base/error.h"
#include "device/cuda/abi.h"

#define CUDA_DECLARE_FUNCTION(name, suffix, ...) cuda_result (*(name))(__VA_ARGS__);
typedef struct cuda_functions {
    CUDA_FUNCTIONS(CUDA_DECLARE_FUNCTION)
} cuda_functions;

/* Filled once cuda_driver_load has succeeded. */
extern cuda_functions cuda_driver;

/* Loads and initialises the driver, or says what to install. */
kiln_status cuda_driver_load(void);

/* Records "CUDA cannot ACTION: the driver's words". */
kiln_status cuda_fail(cuda_result result, const char *action);

static inline kiln_status cuda_check(cuda_result result, const char *action) {
    return result == CUDA_OK ? KILN_OK : cuda_fail(result, action);
}
