/* Models of Llama's architecture. llama.c is the model, and llama_loading.c reads it. */
#ifndef EXAMPLES_LLAMA_H
#define EXAMPLES_LLAMA_H

#include "model.h"

typedef struct matrix {
    int64_t row_count;
    bool is_quantized;
    lz_packed_weight packed; /* if it is */
    lz_tensor floats;        /* if not */
    lz_tensor bias;          /* or LZ_NONE */
} matrix;

typedef struct llama_layer {
    lz_tensor attention_norm, mlp_norm;
    matrix query, key, value, mix, gate, up, down;
    lz_tensor keys, values; /* float16 caches */
} llama_layer;

typedef struct llama {
    int width, heads, key_heads, head_width, layer_count;
    double epsilon;
    lz_tensor frequencies;   /* [head_width / 2]: the angle that each pair turns by from one position to the next */
    bool pairs_are_adjacent; /* as in GGUF; transformers pairs each element with the one half a head later */
    matrix words, output;
    lz_tensor final_norm;
    llama_layer layers[];
} llama;

lz_tensor llama_logits(const void *weights, lz_tensor tokens, window w);

/* `settings` is the file's metadata, or the folder's config.json. */
model llama_from_gguf(lz_context *ctx, lz_archive *file, json_t *settings, load_options options);
model llama_from_folder(lz_context *ctx, json_t *settings, load_options options);

#endif
