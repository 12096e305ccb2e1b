/* The tight loops that a program is made of. Each works on `n` lanes.
 *
 * A lane holds the C type of its arithmetic: int32_t for a bool, and int64_t for an index. */
#pragma once

#include "ir/scalar.h"

/* The most that a register holds: enough to pay for a step, few enough that the registers stay in cache. */
enum { LANES = 256 };

/* Compiles a function for each of x86's vector widths; the loader picks one. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && __GNUC__ >= 12 &&                    \
    !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#define VECTORISED __attribute__((target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")))
#else
#define VECTORISED
#endif

/* No lane reads what another writes, though a result may take an operand's place. */
#if defined(__clang__)
#define EACH_LANE(i, n) for (int64_t i = 0; i < (n); i++)
#else
#define EACH_LANE(i, n) _Pragma("GCC ivdep") for (int64_t i = 0; i < (n); i++)
#endif

static inline int lane_bytes(arith type) {
    return type == T_INDEX || type == T_I64 || type == T_U64 || type == T_F64 ? 8 : 4;
}

/* ---- Arithmetic ---- */

typedef void lane_loop(void *out, const void *as, const void *bs, const void *cs, int64_t n);

/* For one of SCALAR_OPS, by the type of its operands; null if it does not take that type. */
lane_loop *lanes_apply(op o, arith type);
/* Null if the lanes need no change. */
lane_loop *lanes_cast(arith from, arith to);
/* a ? b : c */
lane_loop *lanes_select(arith type);
/* a[0] in every lane */
lane_loop *lanes_fill(arith type);

/* Of indices: a[0] + b[0] * lane; a + b * c[0]; and divisions that take any divisor under 1 for 1. */
extern lane_loop *const lanes_ramp, *const lanes_add_scaled, *const lanes_floordiv, *const lanes_floormod;
/* a + b, with a and the result in T_F64 and b in T_F32 */
extern lane_loop *const lanes_add_wide;

/* Does OP_CHECKED, and returns whether it faults. */
bool lanes_check(int64_t *out, const int64_t *values, const int64_t *extents, const int32_t *guards,
                 int64_t n);

/* ---- Memory, which need not be aligned. Strides and indices count elements. ---- */

typedef struct element_loops {
    void (*load)(void *lanes, const char *first, int64_t stride, int64_t n);
    void (*save)(const void *lanes, char *first, int64_t stride, int64_t n);
    void (*gather)(void *lanes, const char *elements, const int64_t *at, const int32_t *guards, int64_t n);
    void (*scatter)(const void *lanes, char *elements, const int64_t *at, const int32_t *guards, int64_t n);
    lane_loop *round; /* OP_ROUND */
    int element_bytes, lane_bytes;
} element_loops;

const element_loops *lanes_of_storage(kiln_type storage);
