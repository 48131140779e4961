#include "onnx/types.h"

#include "support/dtype.h"
#include "support/failure.h"

static const element_type types[] = {
    {"an unknown type", LZ_INFER},
    {"float32", LZ_FLOAT32, 32},
    {"uint8", LZ_UINT8, 8},
    {"int8", LZ_INT8, 8},
    {"uint16", LZ_UINT16, 16},
    {"int16", LZ_INT16, 16},
    {"int32", LZ_INT32, 32},
    {"int64", LZ_INT64, 64},
    {"string", LZ_INFER},
    {"bool", LZ_BOOL, 8},
    {"float16", LZ_FLOAT16, 16},
    {"float64", LZ_FLOAT64, 64},
    {"uint32", LZ_UINT32, 32},
    {"uint64", LZ_UINT64, 64},
    {"complex64", LZ_COMPLEX64, 64},
    {"complex128", LZ_COMPLEX128, 128},
    {"bfloat16", LZ_BFLOAT16, 16},
    {"float8e4m3fn", LZ_BFLOAT16, 8, -448, 448, 3, -6, .float8 = "F8_E4M3"},
    {"float8e4m3fnuz", LZ_BFLOAT16, 8, -240, 240, 3, -7, .float8 = "F8_E4M3FNUZ"},
    {"float8e5m2", LZ_BFLOAT16, 8, -57344, 57344, 2, -14, .has_infinity = true, .float8 = "F8_E5M2"},
    {"float8e5m2fnuz", LZ_BFLOAT16, 8, -57344, 57344, 2, -15, .float8 = "F8_E5M2FNUZ"},
    {"uint4", LZ_UINT8, 4, 0, 15},
    {"int4", LZ_INT8, 4, -8, 7},
    {"float4e2m1", LZ_INFER},
    {"float8e8m0", LZ_INFER},
    {"uint2", LZ_UINT8, 2, 0, 3},
    {"int2", LZ_INT8, 2, -2, 1},
};

const element_type *element_type_numbered(int64_t code) {
    return &types[code > 0 && code < COUNT_OF(types) ? code : 0];
}

const element_type *element_type_for(lz_dtype dtype) {
    for (int i = 0; i < COUNT_OF(types); i++)
        if (types[i].dtype == dtype) return &types[i];
    return types;
}

bool is_narrow(const element_type *type) {
    return type->dtype != LZ_INFER && type->bits < 8 * dtype_bytes(type->dtype);
}
