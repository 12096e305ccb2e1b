#include "onnx/ops/encoding.h"

#include <math.h>

#include "onnx/ops/elementwise.h"

/* A sign, an exponent and a fraction, with subnormals. */
typedef struct format {
    int fraction, bias;
    int largest; /* the code of the largest number. The next is the infinity if there is one, else a NaN */
    int nan;     /* the code that a NaN becomes */
    bool has_infinity;
} format;

static const format formats[] = {
    [KILN_FLOAT16] = {10, 15, 0x7bff, 0x7e00, true},
    [KILN_FLOAT8_E4M3FN] = {3, 7, 0x7e, 0x7f},
    [KILN_FLOAT8_E4M3FNUZ] = {3, 8, 0x7f, 0x80},
    [KILN_FLOAT8_E5M2] = {2, 15, 0x7b, 0x7e, true},
    [KILN_FLOAT8_E5M2FNUZ] = {2, 16, 0x7f, 0x80},
    [KILN_FLOAT6_E2M3] = {3, 1, 0x1f},
    [KILN_FLOAT6_E3M2] = {2, 3, 0x1f},
    [KILN_FLOAT4_E2M1] = {1, 1, 0x7},
};

static int sign_bit(kiln_type type) {
    return 1 << (kiln_type_bits(type) - 1);
}

/* A float32 or float64, taken apart. */
typedef struct wide {
    int fraction, bias;
    expr magnitude;
    expr bits; /* of the magnitude */
    expr negative;
} wide;

static wide wide_of(expr x) {
    bool is_double = x->type == T_F64;
    x = is_double ? x : ex_convert(x, T_F32);
    wide w = {is_double ? 52 : 23, is_double ? 1023 : 127, ex_abs(x)};
    w.bits = ex_bitcast(w.magnitude, is_double ? T_U64 : T_U32);
    w.negative = ex_is_negative(ex_bitcast(x, is_double ? T_I64 : T_I32));
    return w;
}

static expr power_of_two(expr like, int exponent) {
    return ex_like(like, ldexp(1, exponent));
}

/* ---- Floats with a sign and a fraction ---- */

static expr decode_float(expr code, kiln_type type) {
    const format *f = &formats[type];
    int sign = sign_bit(type);
    code = ex_convert(code, T_I32);
    expr rest = ex_masked(code, sign - 1);
    expr normal = ex_bitcast(ex_offset(ex_shift_left(rest, 23 - f->fraction), (127 - f->bias) << 23), T_F32);
    expr subnormal = ex_scale(ex_convert(rest, T_F32), ldexp(1, 1 - f->bias - f->fraction));
    expr x = ex_select(ex_lt(rest, power_of_two(rest, f->fraction)), subnormal, normal);
    if (f->has_infinity)
        x = ex_select(ex_eq(rest, ex_like(rest, f->largest + 1)), ex_like(x, INFINITY), x);
    x = ex_select(ex_eq(rest, code), x, ex_unary(OP_NEG, x));
    if (!f->nan)
        return x;
    expr is_nan = f->nan == sign ? ex_eq(code, ex_like(code, sign))
                                 : ex_lt(ex_like(rest, f->largest + f->has_infinity), rest);
    return ex_select(is_nan, ex_like(x, NAN), x);
}

static expr encode_float(expr x, kiln_type type, bool overflows) {
    const format *f = &formats[type];
    wide w = wide_of(x);
    int sign = sign_bit(type), dropped = w.fraction - f->fraction;
    /* Adding just under a half, and one more to an odd fraction, rounds to even. */
    expr half =
        ex_add(ex_like(w.bits, ldexp(1, dropped - 1) - 1), ex_masked(ex_shift_right(w.bits, dropped), 1));
    expr normal = ex_convert(ex_shift_right(ex_add(w.bits, half), dropped), T_I32);
    normal = ex_offset(normal, -((w.bias - f->bias) << f->fraction));
    expr units = ex_unary(OP_RINT, ex_scale(w.magnitude, ldexp(1, f->bias + f->fraction - 1)));
    expr code =
        ex_select(ex_lt(w.magnitude, power_of_two(units, 1 - f->bias)), ex_convert(units, T_I32), normal);
    code = ex_min(code, ex_like(code, f->largest + (overflows && f->nan)));

    /* Where the code of -0 is the NaN, a zero has no sign. */
    expr negative = f->nan == sign ? ex_and(w.negative, ex_is_positive(code)) : w.negative;
    code = ex_select(ex_is_nan(w.magnitude), ex_like(code, f->nan), code);
    return ex_select(negative, ex_binary(OP_OR, code, ex_like(code, sign)), code);
}

/* ---- float8_e8m0: an exponent alone, with no sign and no zero ---- */

enum { POWER_BIAS = 127, POWER_NAN = 255 };

static expr decode_power(expr code) {
    expr x = ex_bitcast(ex_max(ex_shift_left(code, 23), power_of_two(code, 22)), T_F32);
    return ex_select(ex_eq(code, ex_like(code, POWER_NAN)), ex_like(x, NAN), x);
}

static expr encode_power(expr x, rounding r) {
    wide w = wide_of(x);
    double unit = ldexp(1, w.fraction);
    double carry = r.direction == ROUND_UP ? unit - 1 : r.direction == ROUND_NEAREST ? unit / 2 : 0;
    /* The least power is subnormal in float32, where doubling the bits gives it the look of a normal one. */
    expr bits = w.bits;
    if (w.bias == POWER_BIAS) {
        expr doubled = ex_shift_left(ex_max(bits, ex_like(bits, unit / 2)), 1);
        bits = ex_select(ex_lt(bits, ex_like(bits, unit)), ex_sub(doubled, ex_like(bits, unit)), bits);
    }
    expr code = ex_convert(ex_shift_right(ex_offset(bits, carry), w.fraction), T_I32);
    code = ex_max(ex_offset(code, POWER_BIAS - w.bias), ex_like(code, 0));
    code = ex_min(code, ex_like(code, r.overflows ? POWER_NAN : POWER_NAN - 1));
    expr lost = ex_is_nan(w.magnitude);
    if (r.overflows)
        lost = ex_or(lost, ex_lt(w.magnitude, power_of_two(w.magnitude, -POWER_BIAS)));
    return ex_select(lost, ex_like(code, POWER_NAN), code);
}

/* ---- Any type ---- */

expr ex_decode(expr element, kiln_type type) {
    if (!type_in(type, SMALL_FLOATS))
        return element;
    return type == KILN_FLOAT8_E8M0 ? decode_power(element) : decode_float(element, type);
}

expr ex_encode(expr number, kiln_type type, rounding r) {
    if (type_in(type, SMALL_INTEGERS))
        return ex_wrapped(arith_is_float(number->type) ? ex_unary(OP_RINT, number) : number, type);
    if (!type_in(type, SMALL_FLOATS))
        return ex_cast(number, type);
    return type == KILN_FLOAT8_E8M0 ? encode_power(number, r) : encode_float(number, type, r.overflows);
}

expr ex_to_bits(expr element, kiln_type type) {
    switch (type) {
    case KILN_FLOAT16: return encode_float(element, type, true);
    case KILN_BFLOAT16: return ex_shift_right(ex_bitcast(ex_cast(element, type), T_U32), 16);
    case KILN_FLOAT32: return ex_bitcast(element, T_U32);
    case KILN_FLOAT64: return ex_bitcast(element, T_U64);
    default: return element;
    }
}

expr ex_from_bits(expr bits, kiln_type type) {
    switch (type) {
    case KILN_FLOAT16: return decode_float(ex_cast(bits, KILN_UINT16), type);
    case KILN_BFLOAT16: return ex_bitcast(ex_shift_left(ex_convert(bits, T_U32), 16), T_F32);
    case KILN_FLOAT32:
    case KILN_FLOAT64: return ex_bitcast(bits, arith_of(type));
    default: return type_is_packed(type) ? ex_wrapped(bits, type) : ex_cast(bits, type);
    }
}

expr ex_looked_up(const float *entries, int count, expr code) {
    graph *g = code->graph;
    shape s = {1, {ex_index(g, count)}};
    const node *n = graph_constant(g, KILN_FLOAT32, s, entries, (uintptr_t)entries);
    return node_at(n, &(indices){1, {ex_checked(code, s.at[0])}});
}
