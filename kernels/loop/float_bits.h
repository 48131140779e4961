/* Floats as bits, and the 16-bit formats. Nothing here branches, so loops over these vectorize. */
#ifndef KERNELS_LOOP_FLOAT_BITS_H
#define KERNELS_LOOP_FLOAT_BITS_H

#include "support/numbers.h"

static inline uint32_t bits_of_f32(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

static inline float f32_of_bits(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static inline uint64_t bits_of_f64(double x) {
    uint64_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

static inline double f64_of_bits(uint64_t bits) {
    double x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

static inline float f32_of_bf16(uint16_t x) {
    return f32_of_bits((uint32_t)x << 16);
}

static inline uint16_t bf16_of_f32(float x) {
    uint32_t bits = bits_of_f32(x);
    return (uint16_t)((x != x ? 0x7fc00000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

enum { F16_REBIAS = (127 - 15) << 23 };

static inline float f32_of_f16(uint16_t x) {
    int32_t magnitude = x & 0x7fff;
    uint32_t normal = ((uint32_t)magnitude << 13) + (magnitude >= 0x7c00 ? 2 * F16_REBIAS : F16_REBIAS);
    uint32_t subnormal = bits_of_f32((float)magnitude * 0x1p-24f);
    return f32_of_bits((magnitude < 0x400 ? subnormal : normal) | (uint32_t)(x & 0x8000) << 16);
}

static inline uint16_t f16_of_f32(float x) {
    uint32_t magnitude = bits_of_f32(x) & 0x7fffffff;
    uint32_t normal = (magnitude - F16_REBIAS + 0xfff + (magnitude >> 13 & 1)) >> 13;
    /* Floats next to one half are spaced as float16's subnormals are, so the addition rounds. */
    uint32_t subnormal = bits_of_f32(f32_of_bits(magnitude) + 0.5f) - bits_of_f32(0.5f);
    uint32_t rounded = magnitude < bits_of_f32(0x1p-14f) ? subnormal : normal < 0x7c00 ? normal : 0x7c00;
    return (uint16_t)((x != x ? 0x7e00 : rounded) | (bits_of_f32(x) >> 16 & 0x8000));
}

#endif
