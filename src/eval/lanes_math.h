/* The float32 functions that models spend their time in, without branches or calls, so that loops over them
 * vectorise. Each is within 3 units in the last place. The polynomials are weighted least-squares fits. */
#pragma once

#include <math.h>

#include "base/error.h"
#include "base/type.h"

/* The coefficients start with the constant. */
static inline float polynomial(float x, const float *coefficients, int count) {
    float total = coefficients[count - 1];
#pragma GCC unroll 8
    for (int i = count - 2; i >= 0; i--)
        total = total * x + coefficients[i];
    return total;
}

static inline float power_of_two(int32_t n) {
    return float_from_bits((uint32_t)(n + 127) << 23);
}

static inline float lane_exp(float x) {
    static const float tail[] = {0.5F, 0.166665167F, 0.0416662693F, 0.00836916082F, 0.00139462214F};
    /* Masked scores are common and underflow is slow, so what must come to 0 is not computed. */
    float tame = x < -104 ? 0 : x > 89 ? 89 : x;
    /* Adding this rounds to an integer, and leaves it in the low bits. */
    float shifted = tame * 1.44269504F + 0x1.8p23F, whole = shifted - 0x1.8p23F;
    int32_t n = (int32_t)(float_bits(shifted) - float_bits(0x1.8p23F));
    /* The logarithm of 2 in two parts, of which the first multiplies exactly. */
    float r = tame - whole * 0.693359375F + whole * 2.12194440e-4F;
    float near_one = 1 + (r + r * r * polynomial(r, tail, COUNT(tail)));
    float result = near_one * power_of_two(n >> 1) * power_of_two(n - (n >> 1));
    return x < -104 ? 0 : result;
}

static inline float lane_tanh(float x) {
    static const float tail[] = {-0.333332837F, 0.133314639F, -0.0537413992F, 0.0206441302F, -0.0057102195F};
    float a = fabsf(x), small = a + a * (a * a) * polynomial(a * a, tail, COUNT(tail));
    float large = 1 - 2 / (lane_exp(a > 10 ? 20 : 2 * a) + 1);
    return copysignf(a < 0.625F ? small : large, x);
}

static inline float lane_erf(float x) {
    static const float tail[] = {0.128379166F,   -0.37612626F,     0.112835974F,   -0.0268543288F,
                                 0.00518931216F, -0.000801885501F, 7.88249745e-05F};
    /* Of 1 - erf(1 + t). */
    static const float logarithm[] = {-1.84960556F,  -2.63896632F,    -0.843126774F,  -0.0414619446F,
                                      0.0098166056F, -0.00176506746F, 0.000167904422F};
    float a = fabsf(x), small = a + a * polynomial(a * a, tail, COUNT(tail));
    float large = 1 - lane_exp(polynomial(a > 4 ? 3 : a - 1, logarithm, COUNT(logarithm)));
    return copysignf(a < 1 ? small : large, x);
}
