/* GPT-2, with key and value caches that each step writes in place. */
#ifndef EXAMPLES_GPT2_H
#define EXAMPLES_GPT2_H

#include "common.h"

typedef struct gpt2_layer {
    affine attention_norm, query_key_value, mix, mlp_norm, up, down;
    lz_tensor keys, values; /* [heads, context, width / heads] */
} gpt2_layer;

typedef struct gpt2 {
    int width, heads, context, layer_count;
    double epsilon;
    lz_tensor words, positions;
    lz_tensor visible; /* [context, context]: which positions each one attends to */
    affine final_norm;
    gpt2_layer *layers;
} gpt2;

/* The weights and caches belong to the current scope. */
gpt2 gpt2_load(lz_context *ctx, const char *folder);
void gpt2_free(gpt2 *model);

/* Takes new tokens, the position of the first, and the position after the last. Gives the likeliest next token. */
lz_function gpt2_step(gpt2 *model);

#endif
