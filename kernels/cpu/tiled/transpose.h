/* Turning a square of words over. */
#ifndef KERNELS_CPU_TILED_TRANSPOSE_H
#define KERNELS_CPU_TILED_TRANSPOSE_H

#include "kernels/cpu/tiled/floats.h"

#if VECTOR_BYTES == 64
#define SIXTEEN(f) f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7), f(8), f(9), f(10), f(11), f(12), f(13), f(14), f(15)
#define LANES(f) SIXTEEN(f)
#elif VECTOR_BYTES == 32
#define LANES(f) f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7)
#else
#define LANES(f) f(0), f(1), f(2), f(3)
#endif

/* Lane i of the result is lane `source(i)` of x followed by y. */
#ifdef __clang__
#define SHUFFLED(x, y, source) __builtin_shufflevector(x, y, LANES(source))
#else
#define SHUFFLED(x, y, source) __builtin_shuffle(x, y, (words){LANES(source)})
#endif

/* Two rounds of these turn each square of four over, and are cheap since they keep within 128 bits. */
#define ZIP_LOW(i) ((i) / 4 * 4 + (i) % 4 / 2 + (i) % 2 * VECTOR_WORDS)
#define ZIP_HIGH(i) (ZIP_LOW(i) + 2)

/* Rounds of these move whole squares of four to their places. */
#define EVEN_FOURS(i) ((i) / 4 * 8 + (i) % 4)
#define ODD_FOURS(i) (EVEN_FOURS(i) + 4)

TEMPLATE void transpose(words square[VECTOR_WORDS]) {
    enum { FOURS = VECTOR_WORDS / 4 };
    words turned[VECTOR_WORDS];
    EACH (round, 2) {
        EACH (i, VECTOR_WORDS / 2) {
            int first = i / 2 * 4 + i % 2;
            turned[2 * i] = SHUFFLED(square[first], square[first + 2], ZIP_LOW);
            turned[2 * i + 1] = SHUFFLED(square[first], square[first + 2], ZIP_HIGH);
        }
        EACH (i, VECTOR_WORDS) square[i] = turned[i];
    }
    EACH (round, FOURS / 2) {
        EACH (i, VECTOR_WORDS / 2) {
            int first = i / 4 * 8 + i % 4;
            turned[i] = SHUFFLED(square[first], square[first + 4], EVEN_FOURS);
            turned[i + VECTOR_WORDS / 2] = SHUFFLED(square[first], square[first + 4], ODD_FOURS);
        }
        EACH (i, VECTOR_WORDS) square[i] = turned[i];
    }
}

#endif
