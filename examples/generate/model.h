/* What every language model here offers, and the parts that they share. */
#ifndef EXAMPLES_MODEL_H
#define EXAMPLES_MODEL_H

#include "common.h"

/* Where new tokens go. The numbers change on every run, without tracing or planning again. */
typedef struct window {
    lz_tensor start, length, end;
    lz_tensor positions; /* [tokens] */
    lz_tensor mask;      /* [tokens, end], or LZ_NONE for one token, which attends to everything so far */
    bool wants_every_row;
    int64_t fixed_length; /* the length if it is the same on every run, and otherwise 0 */
} window;

typedef struct model {
    int context; /* positions that the caches hold */
    /* Takes int64 [tokens], writes the caches, and gives float32 [wanted rows, vocabulary]. */
    lz_tensor (*logits)(const void *weights, lz_tensor tokens, window w);
    void *weights; /* one block, whose tensors belong to the scope that loaded it */
} model;

typedef struct load_options {
    const char *path;
    const char *quantized_type; /* for weights that are stored as floats, or NULL */
    int context;                /* 0 for the model's own */
} load_options;

/* The caches' size for a model that was trained on `longest` positions. */
int context_size(load_options options, int longest);

/* [heads, context, width]. Positions take no memory until they are written. */
lz_tensor new_cache(lz_context *ctx, int heads, int context, int width, lz_dtype dtype);

/* Writes [heads, tokens, width] through a view of the cache, and returns a view of all the rows so far. */
lz_tensor append(lz_tensor cache, lz_tensor rows, window w);

/* Causal attention over [heads, tokens, width]. A long window goes in bands, which skip most of what the mask hides. */
lz_tensor attend(lz_tensor queries, lz_tensor keys, lz_tensor values, window w);

/* The rows of `x` whose logits are wanted: all, or the last. */
lz_tensor wanted_rows(lz_tensor x, window w);

#endif
