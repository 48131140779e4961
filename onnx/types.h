/* ONNX's element types. */
#ifndef ONNX_TYPES_H
#define ONNX_TYPES_H

#include "lazuli.h"

/* A type of fewer bits than its dtype is narrow: it is held widened, and exactly. */
typedef struct element_type {
    const char *name;
    lz_dtype dtype; /* LZ_INFER if Lazuli cannot hold it */
    int bits;
    double least, greatest;            /* of a narrow type */
    int fraction_bits, least_exponent; /* of a narrow float's normal numbers */
    bool has_infinity;
    const char *float8; /* its name in files/float8.h */
} element_type;

enum { ONNX_FLOAT = 1, ONNX_UINT8 = 2, ONNX_INT32 = 6 };

/* Never NULL: an unknown number gives a type that Lazuli cannot hold. */
const element_type *element_type_numbered(int64_t code);
const element_type *element_type_for(lz_dtype dtype);

bool is_narrow(const element_type *type);

#endif
