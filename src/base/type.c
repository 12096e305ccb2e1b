#include "base/type.h"

#include "base/error.h"

static const struct {
    const char *name;
    int bits;
} types[] = {
    [KILN_UNDEFINED] = {"undefined", 0},
    [KILN_FLOAT32] = {"float32", 32},
    [KILN_UINT8] = {"uint8", 8},
    [KILN_INT8] = {"int8", 8},
    [KILN_UINT16] = {"uint16", 16},
    [KILN_INT16] = {"int16", 16},
    [KILN_INT32] = {"int32", 32},
    [KILN_INT64] = {"int64", 64},
    [KILN_STRING] = {"string", 0},
    [KILN_BOOL] = {"bool", 8},
    [KILN_FLOAT16] = {"float16", 16},
    [KILN_FLOAT64] = {"float64", 64},
    [KILN_UINT32] = {"uint32", 32},
    [KILN_UINT64] = {"uint64", 64},
    [KILN_COMPLEX64] = {"complex64", 0},
    [KILN_COMPLEX128] = {"complex128", 0},
    [KILN_BFLOAT16] = {"bfloat16", 16},
    [KILN_FLOAT8_E4M3FN] = {"float8_e4m3fn", 8},
    [KILN_FLOAT8_E4M3FNUZ] = {"float8_e4m3fnuz", 8},
    [KILN_FLOAT8_E5M2] = {"float8_e5m2", 8},
    [KILN_FLOAT8_E5M2FNUZ] = {"float8_e5m2fnuz", 8},
    [KILN_UINT4] = {"uint4", 4},
    [KILN_INT4] = {"int4", 4},
    [KILN_FLOAT4_E2M1] = {"float4_e2m1", 4},
    [KILN_FLOAT8_E8M0] = {"float8_e8m0", 8},
    [KILN_UINT2] = {"uint2", 2},
    [KILN_INT2] = {"int2", 2},
    [KILN_FLOAT6_E2M3] = {"float6_e2m3", 6},
    [KILN_FLOAT6_E3M2] = {"float6_e3m2", 6},
};

const char *kiln_type_name(kiln_type type) {
    return (unsigned)type < COUNT(types) ? types[type].name : "an unknown type";
}

int kiln_type_bits(kiln_type type) {
    return (unsigned)type < COUNT(types) ? types[type].bits : 0;
}
