/* Facts about dtypes. Their order in the enum means nothing. */
#ifndef SUPPORT_DTYPE_H
#define SUPPORT_DTYPE_H

#include "lazuli/types.h"

enum { DTYPE_COUNT = LZ_UINT64 + 1 };

typedef enum dtype_kind { KIND_BOOL, KIND_INTEGER, KIND_FLOAT, KIND_COMPLEX } dtype_kind;

/* X(NAME, name, kind, bytes) */
#define DTYPES(X) \
    X(BOOL, "bool", BOOL, 1) \
    X(UINT8, "uint8", INTEGER, 1) \
    X(UINT16, "uint16", INTEGER, 2) \
    X(UINT32, "uint32", INTEGER, 4) \
    X(UINT64, "uint64", INTEGER, 8) \
    X(INT8, "int8", INTEGER, 1) \
    X(INT16, "int16", INTEGER, 2) \
    X(INT32, "int32", INTEGER, 4) \
    X(INT64, "int64", INTEGER, 8) \
    X(FLOAT16, "float16", FLOAT, 2) \
    X(BFLOAT16, "bfloat16", FLOAT, 2) \
    X(FLOAT32, "float32", FLOAT, 4) \
    X(FLOAT64, "float64", FLOAT, 8) \
    X(COMPLEX64, "complex64", COMPLEX, 8) \
    X(COMPLEX128, "complex128", COMPLEX, 16)

static inline bool is_dtype(lz_dtype d) {
    return (unsigned)d < DTYPE_COUNT;
}

/* LZ_INFER counts as the least kind. */
static inline dtype_kind kind_of(lz_dtype d) {
#define X(NAME, name, kind, bytes) [1 + LZ_##NAME] = KIND_##kind,
    static const uint8_t kinds[1 + DTYPE_COUNT] = { DTYPES(X) };
#undef X
    return (dtype_kind)kinds[1 + d];
}

static inline int dtype_bytes(lz_dtype d) {
#define X(NAME, name, kind, bytes) [LZ_##NAME] = (bytes),
    static const uint8_t sizes[DTYPE_COUNT] = { DTYPES(X) };
#undef X
    return sizes[d];
}

static inline bool is_unsigned(lz_dtype d) {
    return d == LZ_UINT8 || d == LZ_UINT16 || d == LZ_UINT32 || d == LZ_UINT64;
}

static inline lz_dtype unsigned_dtype(int bytes) {
    return bytes == 1 ? LZ_UINT8 : bytes == 2 ? LZ_UINT16 : bytes == 4 ? LZ_UINT32 : LZ_UINT64;
}

/* The range of bool or of an integer dtype. */
static inline uint64_t greatest_integer(lz_dtype d) {
    return d == LZ_BOOL ? 1 : UINT64_MAX >> (64 - 8 * dtype_bytes(d) + !is_unsigned(d));
}

static inline int64_t least_integer(lz_dtype d) {
    return d == LZ_BOOL || is_unsigned(d) ? 0 : ~(int64_t)greatest_integer(d);
}

static inline bool range_contains(lz_dtype outer, lz_dtype inner) {
    return least_integer(outer) <= least_integer(inner) && greatest_integer(inner) <= greatest_integer(outer);
}

static inline bool is_half(lz_dtype d) {
    return d == LZ_FLOAT16 || d == LZ_BFLOAT16;
}

/* The dtype in which composite ops and sums work. */
static inline lz_dtype widened(lz_dtype d) {
    return is_half(d) ? LZ_FLOAT32 : d;
}

static inline lz_dtype real_dtype(lz_dtype d) {
    return d == LZ_COMPLEX64 ? LZ_FLOAT32 : d == LZ_COMPLEX128 ? LZ_FLOAT64 : d;
}

static inline lz_dtype complex_dtype(lz_dtype d) {
    return real_dtype(d) == LZ_FLOAT64 ? LZ_COMPLEX128 : LZ_COMPLEX64;
}

/* One value at the full width of its kind: bools and integers in `integer`, a uint64 as its bits, and the rest as
 * doubles. */
typedef struct number {
    union {
        int64_t integer;
        double real;
    };
    double imag;
} number;

/* Bit for bit, so that NaN equals itself and the zeros differ. */
static inline bool numbers_are_identical(number a, number b) {
    return a.integer == b.integer && (number){.real = a.imag}.integer == (number){.real = b.imag}.integer;
}

/* The dtype whose elements are laid out as a `number` of this kind is. */
static inline lz_dtype number_dtype(dtype_kind kind) {
    return kind == KIND_COMPLEX ? LZ_COMPLEX128 : kind == KIND_FLOAT ? LZ_FLOAT64 : LZ_INT64;
}

#endif
