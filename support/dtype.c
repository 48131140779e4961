#include "support/dtype.h"

static bool is_dtype(lz_dtype dtype) {
    return dtype >= LZ_BOOL && dtype <= LZ_COMPLEX128;
}

const char *lz_dtype_name(lz_dtype dtype) {
    static const char *const names[DTYPE_COUNT] = {"bool",    "uint8",   "int8",      "int16",
                                                   "int32",   "int64",   "float16",   "bfloat16",
                                                   "float32", "float64", "complex64", "complex128"};
    return is_dtype(dtype) ? names[dtype] : NULL;
}

size_t lz_dtype_size(lz_dtype dtype) {
    return is_dtype(dtype) ? (size_t)dtype_bytes(dtype) : 0;
}
