/* Stockham's transform of a length whose prime factors are small, on vectors of complex numbers. The numbers of a
 * vector belong to different transforms, so every pass is plain vector arithmetic. */
#ifndef KERNELS_CPU_ACROSS_BUTTERFLIES_H
#define KERNELS_CPU_ACROSS_BUTTERFLIES_H

#include <math.h>

#include "kernels/cpu/across/reals.h"

enum { LANES = VECTOR_REALS / 2, LARGEST_RADIX = 61 };

typedef struct point {
    real re, im;
} point;

#if VECTOR_BYTES * 8 / REAL_BITS == 16
#define EACH_PAIR(f) f(0), f(2), f(4), f(6), f(8), f(10), f(12), f(14)
#elif VECTOR_BYTES * 8 / REAL_BITS == 8
#define EACH_PAIR(f) f(0), f(2), f(4), f(6)
#elif VECTOR_BYTES * 8 / REAL_BITS == 4
#define EACH_PAIR(f) f(0), f(2)
#else
#define EACH_PAIR(f) f(0)
#endif
#define SWAPPED(i) (i) + 1, (i)
#define REAL_PARTS(i) (i), (i)
#define IMAGINARY_PARTS(i) (i) + 1, (i) + 1
#define SIGNS(i) -1, 1
#define SHUFFLED(v, pattern) __builtin_shufflevector(v, v, EACH_PAIR(pattern))

static inline reals conjugated(reals v) {
    return v * -(reals){EACH_PAIR(SIGNS)};
}

/* v times i, times `factor`. */
static inline reals turned(reals v, real factor) {
    return SHUFFLED(v, SWAPPED) * ((reals){EACH_PAIR(SIGNS)} * factor);
}

static inline reals times(reals v, point w) {
    return v * w.re + turned(v, w.im);
}

static inline reals times_each(reals v, reals w) {
    return v * SHUFFLED(w, REAL_PARTS) + turned(v, 1) * SHUFFLED(w, IMAGINARY_PARTS);
}

typedef struct stockham {
    int64_t length;
    real sign;    /* of the exponent */
    point *roots; /* of unity, `length` of them */
} stockham;

/* ---- Transforms of a few vectors, in place ---- */

TEMPLATE void butterfly4(reals *a, ptrdiff_t step, real sign) {
    reals even_sum = a[0] + a[2 * step], even_difference = a[0] - a[2 * step];
    reals odd_sum = a[step] + a[3 * step], odd_difference = turned(a[step] - a[3 * step], sign);
    a[0] = even_sum + odd_sum, a[2 * step] = even_sum - odd_sum;
    a[step] = even_difference + odd_difference, a[3 * step] = even_difference - odd_difference;
}

TEMPLATE void butterfly8(reals *a, real sign) {
    const real half_root = (real)M_SQRT1_2;
    butterfly4(a, 2, sign);
    butterfly4(a + 1, 2, sign);
    reals even[] = {a[0], a[2], a[4], a[6]};
    reals odd[] = {a[1], (a[3] + turned(a[3], sign)) * half_root, turned(a[5], sign),
                   (turned(a[7], sign) - a[7]) * half_root};
    UNROLLED for (int j = 0; j < 4; j++) a[j] = even[j] + odd[j], a[j + 4] = even[j] - odd[j];
}

/* Inputs and outputs pair up around the middle, which halves the multiplications. */
TEMPLATE void odd_butterfly(reals *a, int radix, const point *roots) {
    reals sums[LARGEST_RADIX / 2 + 1], differences[LARGEST_RADIX / 2 + 1], first = a[0];
#pragma GCC unroll 3
    for (int i = 1; i <= radix / 2; i++) {
        a[0] += sums[i] = a[i] + a[radix - i];
        differences[i] = turned(a[i] - a[radix - i], 1);
    }
#pragma GCC unroll 3
    for (int j = 1; j <= radix / 2; j++) {
        reals even = first, odd = {0};
#pragma GCC unroll 3
        for (int i = 1, power = j; i <= radix / 2; i++, power += power + j < radix ? j : j - radix)
            even += sums[i] * roots[power].re, odd += differences[i] * roots[power].im;
        a[j] = even + odd, a[radix - j] = even - odd;
    }
}

/* ---- Passes ---- */

/* Splits each of `done` interleaved transforms into `radix` shorter ones. */
TEMPLATE void pass(const stockham *s, int radix, int64_t done, const reals *restrict from, reals *restrict to) {
    int64_t part = s->length / radix;
    real sign = s->sign;
    point roots[LARGEST_RADIX];
    for (int j = 0; radix % 2 && j < radix; j++) roots[j] = s->roots[j * part];
    for (int64_t start = 0; start < part; start += done)
        for (int64_t q = 0; q < done; q++) {
            reals a[LARGEST_RADIX], *out = to + start * radix + q;
#pragma GCC unroll 8
            for (int i = 0; i < radix; i++) a[i] = from[start + q + i * part];
            if (radix == 2) {
                reals difference = a[0] - a[1];
                a[0] += a[1], a[1] = difference;
            }
            if (radix == 4) butterfly4(a, 1, sign);
            if (radix == 8) butterfly8(a, sign);
            if (radix % 2) odd_butterfly(a, radix, roots);
#pragma GCC unroll 8
            for (int j = 0; j < radix; j++) out[j * done] = j && start ? times(a[j], s->roots[j * start]) : a[j];
        }
}

/* The radix of the next pass over this length, or 0 if its prime factors are all too large. */
static int radix_for(int64_t length) {
    if (length % 2 == 0) return length % 8 == 0 && length % 32 != 16 ? 8 : length % 4 == 0 ? 4 : 2;
    for (int radix = 3; radix <= LARGEST_RADIX; radix += 2)
        if (length % radix == 0) return radix;
    return 0;
}

/* Both buffers are written. Returns the one that has the result. */
static reals *run_stockham(const stockham *s, reals *from, reals *to) {
    for (int64_t done = 1; done < s->length;) {
        int radix = radix_for(s->length / done);
        switch (radix) {
        case 2: pass(s, 2, done, from, to); break;
        case 3: pass(s, 3, done, from, to); break;
        case 4: pass(s, 4, done, from, to); break;
        case 5: pass(s, 5, done, from, to); break;
        case 7: pass(s, 7, done, from, to); break;
        case 8: pass(s, 8, done, from, to); break;
        default: pass(s, radix | 1, done, from, to);
        }
        reals *written = to;
        to = from, from = written, done *= radix;
    }
    return from;
}

#endif
