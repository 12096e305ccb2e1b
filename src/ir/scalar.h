/* Scalar types and operations: the one definition that the simplifier, the evaluator and the printer share.
 */
#pragma once

#include "base/type.h"

/* What arithmetic is done in. Narrower elements are widened when read and rounded when written. */
typedef enum arith {
    T_BOOL,
    T_INDEX, /* a size or position: never wraps, so it obeys algebra */
    T_I32,
    T_U32,
    T_I64,
    T_U64,
    T_F32,
    T_F64,
} arith;

/* Every integer and bool is held in `i`, extended as its type says; both floats are held in `f`. */
typedef union scalar {
    int64_t i;
    double f;
} scalar;

static inline bool arith_is_float(arith type) {
    return type >= T_F32;
}

arith arith_of(kiln_type type);
/* The element type that holds `type` exactly. */
kiln_type arith_storage(arith type);

/* X(name, operands, formula), grouped by the types they take. A formula is C over the operands a and b, with
 * type-generic maths functions; the printer writes it out as it stands. */

#define NUMBER_OPS(X)                                                                                        \
    X(ADD, 2, a + b)                                                                                         \
    X(SUB, 2, a - b)                                                                                         \
    X(MUL, 2, (a * b))                                                                                       \
    X(NEG, 1, -a)                                                                                            \
    X(MIN, 2, ((a < b) | (a != a)) ? a : b)                                                                  \
    X(MAX, 2, ((a > b) | (a != a)) ? a : b)

/* These give a bool. */
#define COMPARE_OPS(X)                                                                                       \
    X(LT, 2, a < b)                                                                                          \
    X(LE, 2, a <= b)                                                                                         \
    X(EQ, 2, a == b)

/* Division truncates, and gives 0 where the hardware would trap. Shift counts must be under the width. */
#define INTEGER_OPS(X)                                                                                       \
    X(QUOT, 2, b == 0 ? 0 : (b < 1 && b + 1 == 0) ? 0 - a : a / b)                                           \
    X(REM, 2, b == 0 || (b < 1 && b + 1 == 0) ? 0 : a % b)                                                   \
    X(SHL, 2, a << b)                                                                                        \
    X(SHR, 2, a >> b)

/* For integers and bools. */
#define BIT_OPS(X)                                                                                           \
    X(AND, 2, (a & b))                                                                                       \
    X(OR, 2, a | b)                                                                                          \
    X(XOR, 2, a ^ b)

#define FLOAT_OPS(X)                                                                                         \
    X(DIV, 2, a / b)                                                                                         \
    X(ABS, 1, fabs(a))                                                                                       \
    X(FLOOR, 1, floor(a))                                                                                    \
    X(CEIL, 1, ceil(a))                                                                                      \
    X(RINT, 1, rint(a))                                                                                      \
    X(SQRT, 1, sqrt(a))

/* Each costs many instructions, so the fuser avoids computing one twice. */
#define COSTLY_OPS(X)                                                                                        \
    X(FMOD, 2, fmod(a, b))                                                                                   \
    X(POW, 2, pow(a, b))                                                                                     \
    X(EXP, 1, exp(a))                                                                                        \
    X(EXPM1, 1, expm1(a))                                                                                    \
    X(LOG, 1, log(a))                                                                                        \
    X(LOG1P, 1, log1p(a))                                                                                    \
    X(ERF, 1, erf(a))                                                                                        \
    X(SIN, 1, sin(a))                                                                                        \
    X(COS, 1, cos(a))                                                                                        \
    X(TAN, 1, tan(a))                                                                                        \
    X(ASIN, 1, asin(a))                                                                                      \
    X(ACOS, 1, acos(a))                                                                                      \
    X(ATAN, 1, atan(a))                                                                                      \
    X(SINH, 1, sinh(a))                                                                                      \
    X(COSH, 1, cosh(a))                                                                                      \
    X(TANH, 1, tanh(a))                                                                                      \
    X(ASINH, 1, asinh(a))                                                                                    \
    X(ACOSH, 1, acosh(a))                                                                                    \
    X(ATANH, 1, atanh(a))

#define SCALAR_OPS(X) NUMBER_OPS(X) COMPARE_OPS(X) INTEGER_OPS(X) BIT_OPS(X) FLOAT_OPS(X) COSTLY_OPS(X)

typedef enum op {
#define X(name, operands, formula) OP_##name,
    SCALAR_OPS(X)
#undef X
        OP_SELECT, /* (condition, a, b); both sides may be computed */
    OP_CAST,    /* (a) to the expression's type. A float must fit an integer type: ex_convert sees to that */
    OP_ROUND,   /* (a) as it would be after a trip through `storage`: rounded or wrapped */
    OP_BITCAST, /* the bits of (a), between a float and the unsigned integer of its width */
    OP_CONSTANT,

    /* Indices */
    OP_SYMBOL,   /* the size numbered `value.i`, which differs from call to call */
    OP_VARIABLE, /* (extent): the loop variable numbered `value.i`, in [0, extent) */
    OP_SIZE,     /* (a), known to be at least 1, and kept whole so that strides stay simple products */
    OP_EXCESS,   /* (a) less its lower bound; met only inside proofs */
    OP_SUM,      /* value.i + the sum of factors[i] * args[i] */
    OP_PRODUCT,  /* of its args */
    OP_FLOORDIV, /* (a, b), with b > 0 */
    OP_FLOORMOD, /* (a, b), with b > 0 */
    OP_CHECKED,  /* (a, extent, guard): a if it is in [0, extent); else 0, and a fault if the guard holds */

    /* Tensors */
    OP_LOAD,   /* (guard, indices...) of `node`; 0 without a read if the guard is false */
    OP_FOLD,   /* (a) combined by the operation `value.i` over the inner variables of its node or group */
    OP_RESULT, /* of the product that a group is built round */

    /* Kernels */
    OP_READ,     /* (guard, index): `width` elements of type `storage` from slot `value.i` */
    OP_LANE,     /* (read): element `value.i` of a wide read */
    OP_NAMED,    /* a value that the kernel has declared, numbered `value.i` */
    OP_REGISTER, /* the same, but it may be assigned to */
    OP_SHUFFLE,  /* (a) in the thread whose number differs from this one's by the bits `value.i` */
} op;

enum { SCALAR_OP_COUNT = OP_SELECT, FIRST_COSTLY_OP = OP_FMOD };

static inline bool op_compares(op o) {
    return o == OP_LT || o == OP_LE || o == OP_EQ;
}

int op_operands(op o);
const char *op_formula(op o);
bool op_accepts(op o, arith type);

/* `o` is one of SCALAR_OPS, and accepts `type`, which is its operands'. */
scalar scalar_apply(op o, arith type, scalar a, scalar b);
scalar scalar_cast(arith from, arith to, scalar a);
scalar scalar_bitcast(arith from, arith to, scalar a);
/* The value is of arith_of(storage). Elements need not be aligned. */
scalar scalar_read(kiln_type storage, const void *elements, int64_t index);
void scalar_write(kiln_type storage, void *elements, int64_t index, scalar a);
/* The value that a fold by `o` (ADD, MUL, MIN or MAX) starts from. */
scalar scalar_identity(op o, arith type);

static inline int64_t floor_div(int64_t a, int64_t b) {
    return a / b - (a % b < 0);
}

static inline int64_t ceil_div(int64_t a, int64_t b) {
    return a / b + (a % b > 0);
}

/* X(element type, C type in memory, C type of its arithmetic, widening, narrowing) */
#define STORAGE_TYPES(X)                                                                                     \
    X(KILN_BOOL, uint8_t, int32_t, 0 !=, (uint8_t))                                                          \
    X(KILN_INT8, int8_t, int32_t, (int32_t), (int8_t))                                                       \
    X(KILN_UINT8, uint8_t, int32_t, (int32_t), (uint8_t))                                                    \
    X(KILN_INT16, int16_t, int32_t, (int32_t), (int16_t))                                                    \
    X(KILN_UINT16, uint16_t, int32_t, (int32_t), (uint16_t))                                                 \
    X(KILN_INT32, int32_t, int32_t, (int32_t), (int32_t))                                                    \
    X(KILN_UINT32, uint32_t, uint32_t, (uint32_t), (uint32_t))                                               \
    X(KILN_INT64, int64_t, int64_t, (int64_t), (int64_t))                                                    \
    X(KILN_UINT64, uint64_t, uint64_t, (uint64_t), (uint64_t))                                               \
    X(KILN_FLOAT16, uint16_t, float, from_f16, to_f16)                                                       \
    X(KILN_BFLOAT16, uint16_t, float, from_bf16, to_bf16)                                                    \
    X(KILN_FLOAT32, float, float, (float), (float))                                                          \
    X(KILN_FLOAT64, double, double, (double), (double))
