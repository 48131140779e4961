/* OP_FFT: a discrete Fourier transform along one axis, with no scaling. Its attributes are the axis and the kind. */
#ifndef IR_FOURIER_H
#define IR_FOURIER_H

#include "ir/derivatives.h"

typedef enum fft_kind {
    FFT_FORWARD,
    FFT_INVERSE,
    FFT_OF_REAL, /* forward; of n real numbers it gives the first n / 2 + 1 frequencies */
    FFT_TO_REAL, /* inverse, from those. It ignores the imaginary parts that a real signal cannot have */
    FFT_KIND_COUNT
} fft_kind;

static inline const char *fft_word(int64_t kind) {
    static const char *const words[FFT_KIND_COUNT] = {"forward", "inverse", "of_real", "to_real"};
    return words[kind];
}

static inline int fft_axis(const node *n) {
    return (int)attributes_of(n)[0];
}

static inline fft_kind fft_kind_of(const node *n) {
    return (fft_kind)attributes_of(n)[1];
}

/* The number of points of the signal, and how many frequencies a real one has. */
static inline extent fft_length(const node *n) {
    return shape_of(fft_kind_of(n) == FFT_TO_REAL ? n : n->operands[0])[fft_axis(n)];
}

extent real_frequencies(symbols *s, extent length);

node *ir_fft(builder *b, node *x, int axis, fft_kind kind, extent length);

/* The type rule: NULL, or what is wrong. */
const char *check_fft(symbols *s, const node_parts *p);

node *fft_cotangent(builder *b, const site *s, node *cotangent);

#endif
