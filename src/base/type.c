#include "base/type.h"

#include "base/error.h"

static const struct {
    const char *name;
    int bits;
} types[] = {
    [KILN_UNDEFINED] = {"undefined", 0}, [KILN_FLOAT32] = {"float32", 32},
    [KILN_UINT8] = {"uint8", 8},         [KILN_INT8] = {"int8", 8},
    [KILN_UINT16] = {"uint16", 16},      [KILN_INT16] = {"int16", 16},
    [KILN_INT32] = {"int32", 32},        [KILN_INT64] = {"int64", 64},
    [KILN_STRING] = {"string", 0},       [KILN_BOOL] = {"bool", 8},
    [KILN_FLOAT16] = {"float16", 16},    [KILN_FLOAT64] = {"float64", 64},
    [KILN_UINT32] = {"uint32", 32},      [KILN_UINT64] = {"uint64", 64},
    [KILN_COMPLEX64] = {"complex64", 0}, [KILN_COMPLEX128] = {"complex128", 0},
    [KILN_BFLOAT16] = {"bfloat16", 16},
};

const char *kiln_type_name(kiln_type type) {
    return (unsigned)type < COUNT(types) ? types[type].name : "an unknown type";
}

int kiln_type_bits(kiln_type type) {
    return (unsigned)type < COUNT(types) ? types[type].bits : 0;
}
