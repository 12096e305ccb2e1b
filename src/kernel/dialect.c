#include "kernel/dialect.h"

extern const char template_cuda[], template_opencl[];

static const dialect dialects[] = {
    [DIALECT_CUDA] =
        {
            .preamble = template_cuda,
            /* __restrict__ lets a read move above the wait for the last kernel, which only a constant's may.
             */
            .constant_parameter = "const $t *__restrict__ $n",
            .parameter = "$t *$n",
            .slot_setup = "",
            .suffix_64 = "LL",
            .relaxed = {[OP_DIV] = "__fdividef(a, b)",
                        [OP_ERF] = "quick_erf(a)",
                        [OP_TANH] = "quick_tanh(a)",
                        [OP_EXP] = "quick_exp2(a * 1.44269504f)"},
        },
    [DIALECT_OPENCL] =
        {
            .preamble = template_opencl,
            .constant_parameter = "__global u8 *$n_buffer, u64 $n_offset",
            .parameter = "__global u8 *$n_buffer, u64 $n_offset",
            .slot_setup = "    __global $t *$n = (__global $t *)($n_buffer + $n_offset);\n",
            .suffix_64 = "L",
        },
};

const dialect *dialect_of(const target *t) {
    return &dialects[t->dialect];
}
