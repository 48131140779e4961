/* Vectors of floats, loads that widen, and tiles of results. */
#ifndef KERNELS_CPU_TILED_FLOATS_H
#define KERNELS_CPU_TILED_FLOATS_H

#include "kernels/cpu/tiled/tiled.h"
#include "kernels/cpu/vectors.h"
#include "kernels/loop/float_bits.h"
#include "support/memory.h"

#ifdef __aarch64__
#include <arm_neon.h>
#endif

typedef VECTOR_OF(float) floats;
typedef VECTOR_OF(uint32_t) unsigned_words;

enum { MOST_TILE_VECTORS = 24 };

/* A loop that is unrolled whole, once its count is a constant. Clang would take GCC's pragma to mean that it should
 * unroll a template before that. */
#ifdef __clang__
#define EACH(i, count) _Pragma("clang loop unroll(full)") for (int i = 0; i < (count); i++)
#else
#define EACH(i, count) _Pragma("GCC unroll 32") for (int i = 0; i < (count); i++)
#endif

/* Stops the compiler from loading a vector again for each use, and from reordering sums until they spill. */
#if VECTOR_BYTES > 16
#define KEEP_IN_REGISTER(x) __asm__("" : "+v"(x))
#elif defined(__aarch64__)
#define KEEP_IN_REGISTER(x) __asm__("" : "+w"(x))
#else
#define KEEP_IN_REGISTER(x) (void)(x)
#endif

/* Stops it from keeping what it has loaded through `pointer`, where loading that again is cheaper than spilling it. */
#define FORGET_LOADS(pointer) __asm__ volatile("" : "+r"(pointer))

/* Calls `body` with `value` as a constant, which must be from 1 to `most`, and `most` at most 6. */
#define WITH_CONSTANT(value, most, body, ...) \
    switch (value) { \
    case 1: body(1, __VA_ARGS__); break; \
    case 2: body((most) < 2 ? (most) : 2, __VA_ARGS__); break; \
    case 3: body((most) < 3 ? (most) : 3, __VA_ARGS__); break; \
    case 4: body((most) < 4 ? (most) : 4, __VA_ARGS__); break; \
    case 5: body((most) < 5 ? (most) : 5, __VA_ARGS__); break; \
    default: body(most, __VA_ARGS__); \
    }

static inline floats splat(float x) {
    return x - (floats){0};
}

/* Fused wherever the CPU can. */
static inline floats multiply_add(floats x, floats y, floats z) {
#if VECTOR_BYTES == 64
    return (floats)_mm512_fmadd_ps((__m512)x, (__m512)y, (__m512)z);
#elif VECTOR_BYTES == 32
    return (floats)_mm256_fmadd_ps((__m256)x, (__m256)y, (__m256)z);
#elif defined(__aarch64__)
    return (floats)vfmaq_f32((float32x4_t)z, (float32x4_t)x, (float32x4_t)y);
#elif defined(__FP_FAST_FMAF)
    EACH (lane, VECTOR_WORDS) z[lane] = __builtin_fmaf(x[lane], y[lane], z[lane]);
    return z;
#else
    return x * y + z;
#endif
}

static inline floats to_floats(words x) {
    return __builtin_convertvector(x, floats);
}

/* ---- Loads that widen ---- */

TEMPLATE float widened_element(lz_dtype dtype, const char *from) {
    uint32_t bits = 0;
    memcpy(&bits, from, (size_t)dtype_bytes(dtype));
    switch (dtype) {
    case LZ_FLOAT32: return f32_of_bits(bits);
    case LZ_FLOAT16: return f32_of_f16((uint16_t)bits);
    case LZ_BFLOAT16: return f32_of_bf16((uint16_t)bits);
    default: return dtype == LZ_INT8 ? (float)(int8_t)bits : (float)bits;
    }
}

/* int8 or uint8. */
TEMPLATE words load_bytes(lz_dtype dtype, const void *from) {
#if VECTOR_BYTES == 64
    __m128i bytes = _mm_loadu_si128(from);
    return (words)(dtype == LZ_INT8 ? _mm512_cvtepi8_epi32(bytes) : _mm512_cvtepu8_epi32(bytes));
#elif VECTOR_BYTES == 32
    __m128i bytes = _mm_loadl_epi64(from);
    return (words)(dtype == LZ_INT8 ? _mm256_cvtepi8_epi32(bytes) : _mm256_cvtepu8_epi32(bytes));
#elif defined(__aarch64__)
    uint32_t four;
    memcpy(&four, from, sizeof four);
    uint8x8_t bytes = vreinterpret_u8_u32(vdup_n_u32(four));
    int16x8_t halves = dtype == LZ_INT8 ? vmovl_s8(vreinterpret_s8_u8(bytes)) : vreinterpretq_s16_u16(vmovl_u8(bytes));
    return (words)vmovl_s16(vget_low_s16(halves));
#else
    words x = {0};
    EACH (lane, VECTOR_WORDS) x[lane] = dtype == LZ_INT8 ? ((const int8_t *)from)[lane] : ((const uint8_t *)from)[lane];
    return x;
#endif
}

TEMPLATE floats load_widened(lz_dtype dtype, const char *from) {
    if (dtype == LZ_FLOAT32) return (floats)load_words(from);
    if (dtype_bytes(dtype) == 1) return to_floats(load_bytes(dtype, from));
#if VECTOR_BYTES == 64
    if (dtype == LZ_FLOAT16) return (floats)_mm512_cvtph_ps(_mm256_loadu_si256((const void *)from));
    return (floats)((unsigned_words)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const void *)from)) << 16);
#elif VECTOR_BYTES == 32
    if (dtype == LZ_FLOAT16) return (floats)_mm256_cvtph_ps(_mm_loadu_si128((const void *)from));
    /* One shuffle puts each pair of bytes at the top of a word. */
    const words places = (words){0, 1, 2, 3, 4, 5, 6, 7} * 0x02020000 + 0x01008080;
    return (floats)_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)from)),
                                       (__m256i)places);
#elif defined(__aarch64__)
    uint16x4_t halves;
    memcpy(&halves, from, sizeof halves);
    return dtype == LZ_FLOAT16 ? (floats)vcvt_f32_f16(vreinterpret_f16_u16(halves)) : (floats)vshll_n_u16(halves, 16);
#else
    floats x = {0};
    EACH (lane, VECTOR_WORDS) x[lane] = widened_element(dtype, from + lane * dtype_bytes(dtype));
    return x;
#endif
}

/* The first `count` lanes, and zeros after them. */
TEMPLATE floats load_first(lz_dtype dtype, const char *from, int64_t count) {
    if (count >= VECTOR_WORDS) return load_widened(dtype, from);
    char padded[VECTOR_BYTES] = {0};
    if (count > 0) memcpy(padded, from, (size_t)(count * dtype_bytes(dtype)));
    return load_widened(dtype, padded);
}

/* A model that is built as C says which dtypes it has, and no code is made for the others. */
#ifdef WANTED_DTYPES
#define IF_WANTED(dtype) if (WANTED_DTYPES >> (dtype)&1)
#else
#define IF_WANTED(dtype)
#endif

/* Calls `body` with B's dtype as a constant. */
#define FOR_DTYPE(dtype, body, ...) \
    switch (dtype) { \
    case LZ_FLOAT16: IF_WANTED(LZ_FLOAT16) body(LZ_FLOAT16, __VA_ARGS__); break; \
    case LZ_BFLOAT16: IF_WANTED(LZ_BFLOAT16) body(LZ_BFLOAT16, __VA_ARGS__); break; \
    case LZ_INT8: IF_WANTED(LZ_INT8) body(LZ_INT8, __VA_ARGS__); break; \
    case LZ_UINT8: IF_WANTED(LZ_UINT8) body(LZ_UINT8, __VA_ARGS__); break; \
    default: IF_WANTED(LZ_FLOAT32) body(LZ_FLOAT32, __VA_ARGS__); \
    }

/* ---- Tiles ---- */

/* The part of C that a tile covers: so many rows, and the tile's columns from `skipped` up to `end`. `c` is the first
 * of those elements. */
typedef struct tile_place {
    int32_t *c;
    int64_t c_row;
    int rows, skipped, end;
} tile_place;

TEMPLATE bool is_whole(tile_place at, int rows, int vectors) {
    return at.rows == rows && !at.skipped && at.end == vectors * VECTOR_WORDS;
}

static inline tile_place place_in(words *spare, int vectors) {
    return (tile_place){(int32_t *)spare, (int64_t)vectors * VECTOR_WORDS};
}

static inline void copy_part_of_tile(tile_place at, words *spare, int vectors, bool is_store) {
    for (int r = 0; r < at.rows; r++) {
        int32_t *results = at.c + r * at.c_row, *copies = (int32_t *)(spare + r * vectors) + at.skipped;
        memcpy(is_store ? results : copies, is_store ? copies : results,
               sizeof *copies * (size_t)(at.end - at.skipped));
    }
}

/* `sums` is [rows][vectors]. A tile at an edge goes through a spare one, so that the sums can stay in registers. */
TEMPLATE void load_tile(words *sums, tile_place at, int rows, int vectors) {
    words spare[MOST_TILE_VECTORS];
    if (!is_whole(at, rows, vectors)) {
        EACH (i, rows * vectors) spare[i] = (words){0};
        copy_part_of_tile(at, spare, vectors, false);
        at = place_in(spare, vectors);
    }
    EACH (r, rows)
        EACH (v, vectors) sums[r * vectors + v] = load_words(at.c + r * at.c_row + v * VECTOR_WORDS);
}

TEMPLATE void store_tile(const words *sums, tile_place at, int rows, int vectors) {
    words spare[MOST_TILE_VECTORS];
    tile_place to = is_whole(at, rows, vectors) ? at : place_in(spare, vectors);
    EACH (r, rows)
        EACH (v, vectors) store_words(to.c + r * to.c_row + v * VECTOR_WORDS, sums[r * vectors + v]);
    if (!is_whole(at, rows, vectors)) copy_part_of_tile(at, spare, vectors, true);
}

static inline void clear_results(const tiled_product *p) {
    for (int64_t i = 0; i < p->shape.m; i++) memset((float *)p->c + i * p->shape.c_row, 0, sizeof(float) * p->shape.n);
}

/* ---- Prefetching ---- */

/* By integers, since the address may lie past the end of B. */
static inline void prefetch_past(const void *from, int64_t bytes) {
    __builtin_prefetch((const void *)((uintptr_t)from + (uintptr_t)bytes));
}

/* Runs of bytes, `stride` apart, that the next prologue will read. Tiles fetch a share each while they multiply. */
typedef struct upcoming {
    uintptr_t run; /* an integer, since it may lie past the end of B */
    int64_t run_bytes, stride, runs, done_bytes;
} upcoming;

static inline int64_t lines_of(const upcoming *u) {
    return u->runs * divide_up(u->run_bytes, CACHE_LINE);
}

static inline void prefetch_lines(upcoming *u, int64_t lines) {
    for (; lines > 0 && u->runs > 0; lines--) {
        __builtin_prefetch((const void *)(u->run + (uintptr_t)u->done_bytes), 0, 2);
        u->done_bytes += CACHE_LINE;
        if (u->done_bytes < u->run_bytes) continue;
        u->run += (uintptr_t)u->stride;
        u->runs--;
        u->done_bytes = 0;
    }
}

/* ---- few_rows.c ---- */

/* If the product has too few rows to repay a prologue, it computes the first columns, and returns how many. */
int64_t FOR_ISA(multiply_few_rows)(const tiled_product *p);

/* ---- Under a sanitizer, or with no optimization ---- */

/* Each kernel is then made once, with plain loops. Checks in every unrolled copy would take many minutes to compile. */
#if defined(IS_SANITIZED) || !defined(__OPTIMIZE__)
#undef TEMPLATE
#define TEMPLATE static inline
#undef EACH
#define EACH(i, count) for (int i = 0; i < (count); i++)
#endif

#endif
