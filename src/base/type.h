/* Element types in memory. */
#pragma once

#include <string.h>

#include "kiln/kiln.h"

/* What holds an element inside a graph. For the small types it is a byte, with an integer's value or a
 * float's code. */
static inline kiln_type type_carrier(kiln_type type) {
    return type <= KILN_BFLOAT16 ? type : type == KILN_INT4 || type == KILN_INT2 ? KILN_INT8 : KILN_UINT8;
}

/* Of its carrier. */
static inline size_t type_bytes(kiln_type type) {
    return (size_t)(kiln_type_bits(type) + 7) / 8;
}

/* True if elements share bytes, in files and in the caller's tensors. */
static inline bool type_is_packed(kiln_type type) {
    return kiln_type_bits(type) % 8 != 0;
}

static inline float float_from_bits(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static inline uint32_t float_bits(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

/* These round to the nearest, ties to even. They are free of branches, so that loops over them vectorise. */

static inline float from_f16(uint16_t h) {
    uint32_t sign = (uint32_t)(h & 0x8000) << 16, rest = (uint32_t)(h & 0x7fff) << 13;
    uint32_t finite = float_bits(float_from_bits(rest + (112U << 23)));
    uint32_t subnormal = float_bits(float_from_bits(rest + (113U << 23)) - 0x1p-14F);
    uint32_t magnitude = rest >= 0x7c00U << 13 ? rest | 0x7f800000 : rest < 0x400U << 13 ? subnormal : finite;
    return float_from_bits(sign | magnitude);
}

static inline uint16_t to_f16(float x) {
    uint32_t sign = (float_bits(x) >> 16) & 0x8000, rest = float_bits(x) & 0x7fffffff;
    uint32_t normal = (rest - (112U << 23) + 0xfff + ((rest >> 13) & 1)) >> 13;
    /* Adding a half leaves the value in units of 2^-24 in the low bits, rounded by the adder. */
    uint32_t subnormal = float_bits(float_from_bits(rest) + 0.5F) - float_bits(0.5F);
    uint32_t large = rest > 0x7f800000 ? 0x7e00 : 0x7c00;
    return (uint16_t)(sign | (rest >= 143U << 23 ? large : rest < 113U << 23 ? subnormal : normal));
}

static inline float from_bf16(uint16_t h) {
    return float_from_bits((uint32_t)h << 16);
}

static inline uint16_t to_bf16(float x) {
    uint32_t bits = float_bits(x);
    return (uint16_t)(x != x ? (bits >> 16) | 0x40 : (bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}
