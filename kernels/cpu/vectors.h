/* Vectors, for the files that are compiled once for each instruction set. */
#ifndef KERNELS_CPU_VECTORS_H
#define KERNELS_CPU_VECTORS_H

#include <stdint.h>
#include <string.h>

#define PASTE(a, b) a##_##b
#define JOIN(a, b) PASTE(a, b)
#define FOR_ISA(name) JOIN(name, ISA_NAME)

/* For bodies that are specialized by their constant arguments. */
#define TEMPLATE static inline __attribute__((always_inline))
#define SIMD _Pragma("omp simd")
#define UNROLLED _Pragma("GCC unroll 16")

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif

#ifdef __AVX2__
#include <immintrin.h>
#endif

#define VECTOR_OF(type) __attribute__((vector_size(VECTOR_BYTES))) type
typedef VECTOR_OF(int32_t) words;

enum { VECTOR_WORDS = VECTOR_BYTES / 4 };

static inline words load_words(const void *from) {
    words v;
    memcpy(&v, from, sizeof v);
    return v;
}

static inline void store_words(void *to, words v) {
    memcpy(to, &v, sizeof v);
}

static inline words repeated(const void *from, int bytes) {
    int64_t wide = 0;
    int32_t narrow = 0;
    memcpy(bytes == 8 ? (void *)&wide : &narrow, from, (size_t)bytes);
    return bytes == 8 ? (words)((VECTOR_OF(int64_t)){0} + wide) : (words){0} + narrow;
}

/* A vector's first few words. Loads give zero for the others, and neither loads nor stores touch them. */
#if VECTOR_BYTES == 64
typedef __mmask16 prefix;

static inline prefix prefix_of(int count) {
    return (prefix)((1U << count) - 1);
}

static inline words load_prefix(const void *from, prefix p) {
    return (words)_mm512_maskz_loadu_epi32(p, from);
}

static inline void store_prefix(void *to, prefix p, words v) {
    _mm512_mask_storeu_epi32(to, p, (__m512i)v);
}
#elif VECTOR_BYTES == 32
typedef words prefix;

static inline prefix prefix_of(int count) {
    return (words){0, 1, 2, 3, 4, 5, 6, 7} < count;
}

static inline words load_prefix(const void *from, prefix p) {
    return (words)_mm256_maskload_epi32(from, (__m256i)p);
}

static inline void store_prefix(void *to, prefix p, words v) {
    _mm256_maskstore_epi32(to, (__m256i)p, (__m256i)v);
}
#else
typedef int prefix;

static inline prefix prefix_of(int count) {
    return count;
}

static inline words load_prefix(const void *from, prefix p) {
    if (p == VECTOR_WORDS) return load_words(from);
    words v = {0};
    memcpy(&v, from, 4 * (size_t)p);
    return v;
}

static inline void store_prefix(void *to, prefix p, words v) {
    if (p == VECTOR_WORDS)
        store_words(to, v);
    else
        memcpy(to, &v, 4 * (size_t)p);
}
#endif

#endif
