#include "support/dtype.h"

const char *lz_dtype_name(lz_dtype dtype) {
#define X(NAME, name, kind, bytes) [LZ_##NAME] = (name),
    static const char *const names[DTYPE_COUNT] = { DTYPES(X) };
#undef X
    return is_dtype(dtype) ? names[dtype] : NULL;
}

size_t lz_dtype_size(lz_dtype dtype) {
    return is_dtype(dtype) ? (size_t)dtype_bytes(dtype) : 0;
}
