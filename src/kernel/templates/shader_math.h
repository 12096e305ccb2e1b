// The costly operations, to a few units in the last place and right at the edges: a driver's own need only be
// good for graphics. The text comes once for each float type that a kernel needs, whose width is REAL_BITS.
#if REAL_BITS == 32
#define real f32
#define OWN(name) name##_f32
#define EITHER(for_f32, for_f64) for_f32
f32 OWN(power_of_two)(i32 n) {
    return BITCAST_f32(u32(n + 127) << 23);
}
bool has_sign(f32 x) {
    return i32(BITCAST_u32(x)) < 0;
}
#else
#define real f64
#define OWN(name) name##_f64
#define EITHER(for_f32, for_f64) for_f64
f64 OWN(power_of_two)(i32 n) {
    return BITCAST_f64(u64(0u, u32(n + 1023) << 20));
}
bool has_sign(f64 x) {
    return is_negative(BITCAST_u64(x));
}
#endif
#define ENDLESS real(BITCAST_f32(INFINITY_BITS))
#define NOT_A_NUMBER real(BITCAST_f32(0x7fc00000u))
#define LN2 EITHER(0.69314718055994531, 0.69314718055994531lf)
#define LOG2_E EITHER(1.4426950408889634, 1.4426950408889634lf)
#define HALF_PI EITHER(1.5707963267948966, 1.5707963267948966lf)

real with_sign(real size, real of) {
    return has_sign(of) ? -size : size;
}
// In two steps, so that n may be out of one exponent's range.
real scaled(real x, i32 n) {
    precise real y = x * OWN(power_of_two)(n >> 1) * OWN(power_of_two)(n - (n >> 1));
    return y;
}

// For |x| under 1/2.
real small_expm1(real x) {
    real sum = 1.0;
    for (int n = EITHER(8, 15); n > 1; n--)
        sum = 1.0 + sum * x * (real(1.0) / real(n));
    return sum * x;
}

// The sum of t^n / (2n + 1), for |t| under 1/25.
real odd_series(real t) {
    real sum = 0.0;
    for (int n = EITHER(4, 11); n >= 0; n--)
        sum = sum * t + real(1.0) / real(2 * n + 1);
    return sum;
}

real OWN(EXP)(real x) {
    real bounded = clamp(x, real(EITHER(-104.0, -746.0)), real(EITHER(89.0, 710.0))),
         n = rint(bounded * LOG2_E);
    precise real rest = bounded - n * EITHER(0.69287109375, 0.6931471801362932lf) -
                        n * EITHER(0.00027608680994530943, 4.236521365809284e-10lf);
    return is_nan(x) ? x : scaled(EITHER(exp2(rest * LOG2_E), 1.0 + small_expm1(rest)), i32(n));
}

real OWN(EXPM1)(real x) {
    return fabs(x) < 0.5 ? small_expm1(x) : OWN(EXP)(x) - 1.0;
}

real OWN(LOG)(real x) {
    i32 n;
    real m = frexp(x, n);
    n -= i32(m < 0.70710678);
    m = m < 0.70710678 ? 2.0 * m : m;
    real s = (m - 1.0) / (m + 1.0), y = real(n) * LN2 + 2.0 * s * odd_series(s * s);
    return x == 0.0 ? -ENDLESS : x < 0.0 ? NOT_A_NUMBER : is_finite(x) ? y : x;
}

// The quotient makes up for what adding 1 rounded away.
real OWN(LOG1P)(real x) {
    precise real sum = 1.0 + x, taken = sum - 1.0;
    return taken == 0.0 ? x : taken == x ? OWN(LOG)(sum) : OWN(LOG)(sum) * (x / taken);
}

real OWN(POW)(real x, real y) {
    bool whole = floor(y) == y, odd = whole && floor(0.5 * y) != 0.5 * y;
    real size = OWN(EXP)(y * OWN(LOG)(fabs(x)));
    if (whole && fabs(y) <= 32.0) { // exact where the true power is
        real square = fabs(x);
        size = 1.0;
        for (int bit = 1; bit <= 32; bit *= 2, square *= square)
            size = (i32(fabs(y)) & bit) != 0 ? size * square : size;
        size = y < 0.0 ? OWN(DIV)(1.0, size) : size;
    }
    if (x == 1.0 || (x == -1.0 && !is_finite(y) && !is_nan(y)))
        return 1.0;
    return x < 0.0 && is_finite(x) && !whole ? NOT_A_NUMBER : odd ? with_sign(size, x) : size;
}

// Long division, which is exact.
real OWN(FMOD)(real a, real b) {
    if (!is_finite(a) || is_nan(b) || b == 0.0)
        return NOT_A_NUMBER;
    precise real rest = fabs(a);
    while (rest >= fabs(b)) {
        i32 n, unused;
        real top = frexp(rest, n), part = frexp(fabs(b), unused);
        rest -= scaled(part, part > top ? n - 1 : n);
        if (part == 0.0 || top == 0.0)
            return 0.0; // too small for this device
    }
    return with_sign(rest, a);
}

real OWN(TANH)(real x) {
    real e = OWN(EXPM1)(2.0 * min(fabs(x), real(20.0)));
    return is_nan(x) ? x : with_sign(fabs(x) >= EITHER(9.1, 19.1) ? 1.0 : min(e / (e + 2.0), real(1.0)), x);
}

real OWN(COSH)(real x) {
    precise real root = OWN(EXP)(0.5 * fabs(x)), part = 0.5 * root * root;
    return fabs(x) > 20.0 ? part : part + 0.25 / part;
}

real OWN(SINH)(real x) {
    real e = OWN(EXPM1)(fabs(x));
    return with_sign(fabs(x) > 20.0 ? OWN(COSH)(x) : 0.5 * (e + e / (e + 1.0)), x);
}

real OWN(ASINH)(real x) {
    real a = fabs(x);
    return with_sign(a > 1e9 ? OWN(LOG)(a) + LN2 : OWN(LOG1P)(a + a * a / (1.0 + sqrt(1.0 + a * a))), x);
}

real OWN(ACOSH)(real x) {
    precise real t = x - 1.0;
    return x < 1.0 ? NOT_A_NUMBER : x > 1e9 ? OWN(LOG)(x) + LN2 : OWN(LOG1P)(t + sqrt(t * (t + 2.0)));
}

real OWN(ATANH)(real x) {
    real a = fabs(x);
    return a > 1.0 ? NOT_A_NUMBER : with_sign(0.5 * OWN(LOG1P)(2.0 * a / (1.0 - a)), x);
}

// The angle is halved twice.
real OWN(ATAN)(real x) {
    real t = fabs(x) > 1.0 ? 1.0 / fabs(x) : fabs(x);
    t = t / (1.0 + sqrt(1.0 + t * t));
    t = t / (1.0 + sqrt(1.0 + t * t));
    real angle = 4.0 * t * odd_series(-t * t);
    return with_sign(fabs(x) > 1.0 ? HALF_PI - angle : angle, x);
}

real OWN(ASIN)(real x) {
    precise real square = (1.0 - x) * (1.0 + x);
    return OWN(ATAN)(x / OWN(SQRT)(square));
}

real OWN(ACOS)(real x) {
    return 2.0 * OWN(ATAN)(OWN(SQRT)((1.0 - x) / (1.0 + x)));
}

#if REAL_BITS == 32
// Both polynomials are fitted for the least greatest error: of erf(x) / x, and of the logarithm of erfc.
f32 ERF_f32(f32 x) {
    f32 s = x * x, t = min(fabs(x), 4.0);
    f32 small = 1.12837915 +
                s * (-0.376125233 +
                     s * (0.112821406 + s * (-0.0267788998 + s * (0.00501194831 + s * -0.000609028022))));
    f32 power = -0.000677993563 +
                t * (-1.62511999 +
                     t * (-0.922491605 +
                          t * (-0.14687301 + t * (0.0304690947 + t * (-0.0039585337 + t * 0.000235359202)))));
    return t < 0.9 || is_nan(x) ? x * small : with_sign(1.0 - exp2(power), x);
}

// What is left of x >= 0 beyond the nearest number of quarter turns. The bits of 1 / (2 pi) that matter at
// its exponent multiply its mantissa, which is exact however large it is.
f32 reduced(f32 x, out i32 quarters) {
    const u32 turns[8] = {0u,          0x28be60dbu, 0x9391054au, 0x7f09d5f4u,
                          0x7d4d3770u, 0x36d8a566u, 0x4f10e410u, 0x7f9458eau};
    u32 bits = BITCAST_u32(x), mantissa = (bits & 0x7fffffu) | 0x800000u,
        first = max(bits >> 23 & 0xffu, 118u) - 118u;
    u32 window[3];
    for (u32 i = 0u; i < 3u; i++)
        window[i] = shifted_up(u64(turns[first / 32u + i + 1u], turns[first / 32u + i]), first % 32u).y;
    u64 part = ADD_u64(MUL_u64(u64(window[1], window[0]), u64(mantissa, 0u)),
                       u64(high_product(window[2], mantissa), 0u));
    u32 nearest = x < 0.78 ? 0u : (part.y + 0x20000000u) >> 30;
    quarters = i32(nearest);
    return x < 0.78 ? x : f32_of_i64(u64(part.x, part.y - (nearest << 30))) * 3.40612158e-19;
}
#else
// A series whose terms are all positive.
f64 ERF_f64(f64 x) {
    f64 t = min(fabs(x), 6.0lf), term = t, sum = t;
    for (int n = 1; term > 1e-17lf * sum; n++) {
        term *= 2.0 * t * t / f64(2 * n + 1);
        sum += term;
    }
    return is_nan(x)
               ? x
               : with_sign(t == 6.0 ? 1.0 : min(1.1283791670955126lf * EXP_f64(-t * t) * sum, 1.0lf), x);
}

// With pi / 2 in three parts. Past 2^23 the products are exact only where the device fuses them.
f64 reduced(f64 x, out i32 quarters) {
    precise f64 n = rint(x / HALF_PI);
    precise f64 rest =
        fma(-n, 5.170182981794105e-19lf, fma(-n, 9.920935791635221e-10lf, fma(-n, 1.570796325802803lf, x)));
    quarters = i32(n - 4.0 * floor(0.25 * n));
    return rest;
}
#endif

// The sine of |x| and so many more quarter turns.
real sine(real x, i32 more) {
    i32 quarters;
    real t = reduced(fabs(x), quarters), odd = 1.0, even = 1.0;
    for (int n = EITHER(10, 18); n > 0; n -= 2) {
        odd = 1.0 - odd * t * t * (real(1.0) / real(n * (n + 1)));
        even = 1.0 - even * t * t * (real(1.0) / real(n * (n - 1)));
    }
    real size = ((quarters + more) & 1) == 0 ? odd * t : even;
    return !is_finite(x) ? NOT_A_NUMBER : ((quarters + more) & 2) == 0 ? size : -size;
}

real OWN(SIN)(real x) {
    return with_sign(sine(x, 0), x);
}
real OWN(COS)(real x) {
    return sine(x, 1);
}
real OWN(TAN)(real x) {
    return OWN(SIN)(x) / OWN(COS)(x);
}

#undef real
#undef OWN
#undef EITHER
#undef REAL_BITS
