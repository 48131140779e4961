/* Exact dot products of a block of 32 signed bytes with a strip of unsigned ones, two vectors wide.
 *
 * VNNI and NEON's dot products multiply a quad and add it to 32 bits in one instruction. NEON's take only signed bytes,
 * so there weights of eight bits are centred first. Other CPUs multiply pairs into 16 bits, where the
 * sums of a whole block are kept. They may wrap on the way, since the true sum fits: each starts from minus the
 * weights' centre times the activations, so it is a sum of at most sixteen products of 127 and 16. Eight bits would not
 * fit, and would saturate AVX2's multiply-add, so they go as two planes of four. */
#ifndef KERNELS_CPU_TILED_BYTE_DOTS_H
#define KERNELS_CPU_TILED_BYTE_DOTS_H

#include "kernels/cpu/tiled/floats.h"

#ifdef __ARM_FEATURE_DOTPROD
#define HAS_SIGNED_DOTS 1
#else
#define HAS_SIGNED_DOTS 0
#endif

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__) || HAS_SIGNED_DOTS
#define HAS_VNNI 1
#else
#define HAS_VNNI 0
#endif

enum {
    TILE_VECTORS = 2,
    STRIP = TILE_VECTORS * VECTOR_WORDS,
    TILE_ROWS = VECTOR_BYTES == 64 ? 6 : 4,
    BYTE_PLANES = HAS_VNNI ? 1 : 2,
    LOW_NIBBLES = 0x0f0f0f0f,
    TOP_BIT = 0x80,
    TOP_BITS = (int32_t)0x80808080,
};

typedef VECTOR_OF(int16_t) pairs;
typedef VECTOR_OF(uint16_t) unsigned_pairs;

/* Assembly, since the intrinsic needs a compiler flag. A model's C cannot ask for that, and tells the assembler. */
#ifdef ALLOW_DOTS
#define DOT_PRODUCT ALLOW_DOTS "sdot"
#else
#define DOT_PRODUCT "sdot"
#endif
#define DOT_WITH_LANE(lane) \
    __asm__(DOT_PRODUCT " %0.4s, %1.16b, %2.4b[" #lane "]" : "+w"(sums) : "w"(weights), "w"(four))

/* `sums` plus the products of unsigned `weights` and one of the signed `quads`: by quads with VNNI, else by pairs. */
static inline words add_products(words sums, words weights, const int32_t *quads, int q) {
    __attribute__((unused)) words activations = (words){0} + quads[q];
#if HAS_SIGNED_DOTS
    words four = load_words(quads + q / 4 * 4);
    switch (q % 4) {
    case 0: DOT_WITH_LANE(0); break;
    case 1: DOT_WITH_LANE(1); break;
    case 2: DOT_WITH_LANE(2); break;
    default: DOT_WITH_LANE(3);
    }
    return sums;
#elif HAS_VNNI && VECTOR_BYTES == 64
    return (words)_mm512_dpbusd_epi32((__m512i)sums, (__m512i)weights, (__m512i)activations);
#elif HAS_VNNI
    return (words)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)weights, (__m256i)activations);
#else
#if VECTOR_BYTES == 64
    unsigned_pairs products = (unsigned_pairs)_mm512_maddubs_epi16((__m512i)weights, (__m512i)activations);
#elif VECTOR_BYTES == 32
    unsigned_pairs products = (unsigned_pairs)_mm256_maddubs_epi16((__m256i)weights, (__m256i)activations);
#elif defined(__aarch64__)
    int8x16_t w = (int8x16_t)weights, a = (int8x16_t)activations;
    unsigned_pairs products = (unsigned_pairs)vpaddq_s16(vmull_s8(vget_low_s8(w), vget_low_s8(a)), vmull_high_s8(w, a));
#else
    unsigned_pairs w = (unsigned_pairs)weights, a = (unsigned_pairs)activations;
    unsigned_pairs products =
        (w & 0xff) * (unsigned_pairs)((pairs)(a << 8) >> 8) + (w >> 8) * (unsigned_pairs)((pairs)a >> 8);
#endif
    return (words)((unsigned_pairs)sums + products);
#endif
}

/* What add_products left, as one sum in each word, times `factor`. */
TEMPLATE words finished(words sums, int16_t factor) {
#if HAS_VNNI
    return sums * factor;
#elif VECTOR_BYTES == 64
    return (words)_mm512_madd_epi16((__m512i)sums, _mm512_set1_epi16(factor));
#elif VECTOR_BYTES == 32
    return (words)_mm256_madd_epi16((__m256i)sums, _mm256_set1_epi16(factor));
#elif defined(__aarch64__)
    return (words)vpaddlq_s16((int16x8_t)sums) * factor;
#else
    return (((words)((unsigned_words)sums << 16) >> 16) + (sums >> 16)) * factor;
#endif
}

TEMPLATE int planes_of(int bits) {
    return bits == 8 ? BYTE_PLANES : 1;
}

/* Whether add_products is given each weight less 128. */
TEMPLATE bool is_centred_first(int bits) {
    return HAS_SIGNED_DOTS && bits == 8;
}

/* What add_products starts from, so that weights of `bits` bits count from their centre. The sums are those of the
 * activations in the first and the second pair of each quad. */
static inline int32_t centring_start(int bits, int32_t first_pairs, int32_t second_pairs) {
    int32_t centre = 1 << (bits / planes_of(bits) - 1);
    if (HAS_VNNI) return is_centred_first(bits) ? 0 : -centre * (first_pairs + second_pairs);
    return (int32_t)((uint16_t)(-centre * first_pairs) | (uint32_t)(-centre * second_pairs) << 16);
}

/* A block of one row of activations. What comes in twos is for each half, or else the first is for the whole. */
typedef struct activation_block {
    int32_t quads[PACKED_QUADS];
    int32_t starts[2];
    float scaled_sums[2], scale;
} activation_block;

/* A block of a strip, with a byte for each weight or each of its planes. */
typedef struct weight_block {
    words quads[BYTE_PLANES][PACKED_QUADS][TILE_VECTORS];
} weight_block;

/* Where a block's weights come from: a prologue's work, or each vector's words in a packed weight. */
typedef struct weight_source {
    int bits;
    bool is_packed;
    const weight_block *unpacked;
    const int32_t *packed[TILE_VECTORS];
} weight_source;

TEMPLATE words quad_of(const weight_source *w, int plane, int q, int v) {
    if (!w->is_packed) return w->unpacked->quads[plane][q][v];
    unsigned_words low = (unsigned_words)load_words(w->packed[v] + q / 2 * PACKED_PANEL) >> q % 2 * 4 & LOW_NIBBLES;
    int width = w->bits - PACKED_LOW_BITS;
    if (!width || plane < planes_of(w->bits) - 1) return (words)low;

    unsigned_words high = (unsigned_words)load_words(w->packed[v] + (PACKED_LOW_BITS + q * width / 8) * PACKED_PANEL);
    int from = q * width % 8, to = plane ? 0 : PACKED_LOW_BITS;
    high = (from < to ? high << (to - from) : high >> (from - to)) & ((1U << width) - 1) * 0x01010101 << to;
    return (words)(plane ? high : high | low);
}

/* One pass of dot products: over one of a block's `parts`, and over both vectors or else both planes of one. */
typedef struct dot_pass {
    int rows, part, parts;
    int first_vector, vectors;
} dot_pass;

TEMPLATE dot_pass pass_of(int bits, int index, int rows, int parts) {
    int planes = planes_of(bits);
    return (dot_pass){rows, index / planes, parts, index % planes, TILE_VECTORS / planes};
}

TEMPLATE int pass_count(int bits, int parts) {
    return parts * planes_of(bits);
}

/* The centred sums, as [rows][vectors]. */
TEMPLATE void run_dot_pass(words *dots, const activation_block *a, const weight_source *w, dot_pass p) {
    const bool has_planes = planes_of(w->bits) > 1;
    const int quads = PACKED_QUADS / p.parts;
    words sums[TILE_ROWS][2];
    EACH (r, p.rows)
        EACH (i, 2) sums[r][i] = (words){0} + (has_planes && !i ? 0 : a[r].starts[p.part]);
    EACH (step, quads) {
        int q = p.part * quads + step;
        words weights[2];
        EACH (i, 2) {
            weights[i] = has_planes ? quad_of(w, i, q, p.first_vector) : quad_of(w, 0, q, i);
            if (is_centred_first(w->bits)) weights[i] ^= TOP_BITS;
            KEEP_IN_REGISTER(weights[i]);
        }
        EACH (r, p.rows)
            EACH (i, 2) {
                sums[r][i] = add_products(sums[r][i], weights[i], a[r].quads, q);
                KEEP_IN_REGISTER(sums[r][i]);
            }
    }
    EACH (r, p.rows) {
        if (has_planes)
            dots[r] = finished(sums[r][0], 1) + finished(sums[r][1], 1 << PACKED_LOW_BITS);
        else
            EACH (v, 2) dots[2 * r + v] = finished(sums[r][v], 1);
    }
}

#endif
