/* A whole float32 convolution by oneDNN, on all threads. */
#ifndef KERNELS_LIBRARY_CONVOLUTION_H
#define KERNELS_LIBRARY_CONVOLUTION_H

#include "support/failure.h"

/* All three tensors are row-major: the source is [batch, groups * inputs, source...], the weights
 * [groups, outputs, inputs, window...] and the result [batch, groups * outputs, result...]. A 1-D
 * convolution has a height of 1. A dilation of 1 means adjacent. An interleaved source or result has its
 * channels last instead. */
typedef struct convolution_spec {
    int64_t batch, groups, inputs, outputs;
    int64_t source[2], window[2], result[2], stride[2], dilation[2], padding[2];
    bool source_is_interleaved, result_is_interleaved;
    bool may_keep_weights; /* they are an input that may well be the same on the next run */
} convolution_spec;

/* Immutable once made, so many threads may run it. */
typedef struct convolution convolution;

/* Whether oneDNN has more than its reference code for this. */
bool convolution_is_fast(const convolution_spec *spec);

convolution *convolution_create(const convolution_spec *spec, failure *f);
void convolution_destroy(convolution *c);

/* The weights are read from a packed copy of this size, unless it is 0. Equal keys mean equal copies. */
size_t convolution_packed_bytes(const convolution *c);
uint64_t convolution_packed_key(const convolution *c);

/* `scratch` is aligned to a cache line. */
size_t convolution_scratch_bytes(const convolution *c);
bool convolution_pack(const convolution *c, const void *weights, void *packed, void *scratch, failure *f);
bool convolution_run(const convolution *c, const void *source, const void *weights, void *result, void *scratch,
                     failure *f);

#endif
