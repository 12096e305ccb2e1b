#include "small.h"

#include <math.h>

/* The floats with a sign, by their bits of fraction, their bias and their largest number. */
static const struct {
    int fraction, bias;
    double largest;
} floats[] = {
    [KILN_FLOAT8_E4M3FN] = {3, 7, 448},  [KILN_FLOAT8_E4M3FNUZ] = {3, 8, 240},
    [KILN_FLOAT8_E5M2] = {2, 15, 57344}, [KILN_FLOAT8_E5M2FNUZ] = {2, 16, 57344},
    [KILN_FLOAT6_E2M3] = {3, 1, 7.5},    [KILN_FLOAT6_E3M2] = {2, 3, 28},
    [KILN_FLOAT4_E2M1] = {1, 1, 6},
};

bool type_is_small(kiln_type type) {
    return type > KILN_BFLOAT16 && kiln_type_bits(type);
}

kiln_type type_for_numpy(kiln_type type) {
    if (type == KILN_INT4 || type == KILN_INT2)
        return KILN_INT8;
    if (type == KILN_UINT4 || type == KILN_UINT2)
        return KILN_UINT8;
    return type == KILN_BFLOAT16 || type_is_small(type) ? KILN_FLOAT32 : type;
}

static double value_of(kiln_type type, int code) {
    int sign = 1 << (kiln_type_bits(type) - 1);
    if (type_for_numpy(type) != KILN_FLOAT32)
        return type_for_numpy(type) == KILN_INT8 ? (code ^ sign) - sign : code;
    if (type == KILN_FLOAT8_E8M0)
        return code == 255 ? NAN : ldexp(1, code - 127);
    if (code == sign && (type == KILN_FLOAT8_E4M3FNUZ || type == KILN_FLOAT8_E5M2FNUZ))
        return NAN;
    int one = 1 << floats[type].fraction, exponent = (code & ~sign) / one, fraction = code % one;
    double magnitude = ldexp(exponent ? one + fraction : 2 * fraction, exponent - floats[type].bias) / one;
    if (magnitude > floats[type].largest)
        magnitude = fraction ? NAN : INFINITY;
    return code & sign ? -magnitude : magnitude;
}

double small_at(const array *a, size_t index) {
    const uint8_t *bytes = a->data;
    size_t bits = (size_t)kiln_type_bits(a->type);
    int code = 0;
    for (size_t bit = 0, at = index * bits; bit < bits; bit++, at++)
        code |= (bytes[at / 8] >> at % 8 & 1) << bit;
    return value_of(a->type, code);
}

/* -1 if there is none. A zero keeps its sign where the type has both. */
static int code_of(kiln_type type, double value) {
    int found = -1;
    for (int code = 0; code < 1 << kiln_type_bits(type); code++) {
        double held = value_of(type, code);
        if (held != value && !(isnan(held) && isnan(value)))
            continue;
        if (!signbit(held) == !signbit(value))
            return code;
        found = code;
    }
    return found;
}

bool small_put(array *a, size_t index, double value) {
    uint8_t *bytes = a->data;
    size_t bits = (size_t)kiln_type_bits(a->type);
    int code = code_of(a->type, value);
    for (size_t bit = 0, at = index * bits; code >= 0 && bit < bits; bit++, at++)
        bytes[at / 8] |= (uint8_t)((code >> bit & 1) << at % 8);
    return code >= 0;
}
