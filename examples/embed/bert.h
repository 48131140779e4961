/* A BERT sentence encoder with mean pooling, such as all-MiniLM-L6-v2. */
#ifndef EXAMPLES_BERT_H
#define EXAMPLES_BERT_H

#include "common.h"

typedef struct bert_layer {
    affine query, key, value, mix, mix_norm, up, down, down_norm;
} bert_layer;

typedef struct bert {
    int width, heads, layer_count;
    double epsilon;
    lz_tensor words, positions, segments;
    affine embedding_norm;
    bert_layer *layers;
} bert;

/* The weights belong to the current scope. */
bert bert_load(lz_context *ctx, const char *folder);
void bert_free(bert *model);

/* Takes the tokens and their positions, both nested as [sentences, *], and gives unit vectors [sentences, width]. */
lz_function bert_function(bert *model);

#endif
