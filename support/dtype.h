/* Facts about dtypes. */
#ifndef SUPPORT_DTYPE_H
#define SUPPORT_DTYPE_H

#include "lazuli.h"

enum { DTYPE_COUNT = LZ_COMPLEX128 + 1 };

typedef enum dtype_kind { KIND_BOOL, KIND_INTEGER, KIND_FLOAT, KIND_COMPLEX } dtype_kind;

static inline dtype_kind kind_of(lz_dtype d) {
    return (dtype_kind)((d > LZ_BOOL) + (d > LZ_INT64) + (d > LZ_FLOAT64));
}

static inline int dtype_bytes(lz_dtype d) {
    static const uint8_t bytes[DTYPE_COUNT] = {1, 1, 1, 2, 4, 8, 2, 2, 4, 8, 8, 16};
    return bytes[d];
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

/* One value at the full width of its kind: bools and integers in `integer`, the rest as doubles. */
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
