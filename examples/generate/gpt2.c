#include "gpt2.h"

#include <err.h>
#include <stdlib.h>

typedef struct gpt2_layer {
    affine attention_norm, query_key_value, mix, mlp_norm, up, down;
    lz_tensor keys, values;
} gpt2_layer;

typedef struct gpt2 {
    int width, heads, layer_count;
    double epsilon;
    lz_tensor words, positions;
    affine final_norm;
    gpt2_layer layers[];
} gpt2;

static lz_tensor linear(lz_tensor x, affine parameters) {
    return lz_addmm(parameters.bias, x, parameters.weight, 1, 1);
}

static lz_tensor norm(const gpt2 *m, lz_tensor x, affine parameters) {
    return lz_layer_norm(x, LZ_INTS(m->width), parameters.weight, parameters.bias, m->epsilon);
}

static lz_tensor attention(const gpt2 *m, const gpt2_layer *layer, lz_tensor x, window w) {
    lz_tensor parts = lz_unflatten(linear(x, layer->query_key_value), 1, LZ_INTS(3, m->heads, -1));
    parts = lz_permute(parts, LZ_INTS(1, 2, 0, 3)); /* [3, heads, tokens, width / heads] */
    lz_tensor keys = append(layer->keys, lz_select(parts, 0, 1), w);
    lz_tensor values = append(layer->values, lz_select(parts, 0, 2), w);
    lz_tensor mixed = attend(lz_select(parts, 0, 0), keys, values, w);
    return linear(lz_flatten(lz_transpose(mixed, 0, 1), 1, 2), layer->mix);
}

static lz_tensor logits(const void *weights, lz_tensor tokens, window w) {
    const gpt2 *m = weights;
    lz_tensor x = lz_add(lz_embedding(tokens, m->words), lz_narrow_at(m->positions, 0, w.start, w.length));
    for (const gpt2_layer *layer = m->layers; layer < m->layers + m->layer_count; layer++) {
        x = lz_add(x, attention(m, layer, norm(m, x, layer->attention_norm), w));
        x = lz_add(x, linear(lz_gelu_tanh(linear(norm(m, x, layer->mlp_norm), layer->up)), layer->down));
    }
    return lz_linear(norm(m, wanted_rows(x, w), m->final_norm), m->words, LZ_NONE);
}

static gpt2_layer load_layer(checkpoint from, const gpt2 *m, int context, int i) {
    return (gpt2_layer){
        .attention_norm = load_affine(from, "h.%d.ln_1", i),
        .query_key_value = load_affine(from, "h.%d.attn.c_attn", i),
        .mix = load_affine(from, "h.%d.attn.c_proj", i),
        .mlp_norm = load_affine(from, "h.%d.ln_2", i),
        .up = load_affine(from, "h.%d.mlp.c_fc", i),
        .down = load_affine(from, "h.%d.mlp.c_proj", i),
        .keys = new_cache(from.context, m->heads, context, m->width / m->heads, LZ_FLOAT32),
        .values = new_cache(from.context, m->heads, context, m->width / m->heads, LZ_FLOAT32),
    };
}

model gpt2_load(lz_context *ctx, json_t *settings, load_options options) {
    if (options.quantized_type) errx(EXIT_FAILURE, "--quantize is for Llama models, and this is a GPT-2");
    require_setting(settings, "activation_function", "gelu_new");
    int context = context_size(options, setting_count(settings, "n_positions"));
    int layer_count = setting_count(settings, "n_layer");
    checkpoint from = open_checkpoint(ctx, options.path, "transformer.");
    gpt2 *m = allocate(1, sizeof *m + (size_t)layer_count * sizeof *m->layers);
    *m = (gpt2){
        .width = setting_count(settings, "n_embd"),
        .heads = setting_count(settings, "n_head"),
        .layer_count = layer_count,
        .epsilon = setting_real(settings, "layer_norm_epsilon"),
        .words = load_weight(from, "wte"),
        .positions = load_weight(from, "wpe"),
        .final_norm = load_affine(from, "ln_f"),
    };
    for (int i = 0; i < layer_count; i++) m->layers[i] = load_layer(from, m, context, i);
    lz_archive_close(from.archive);
    return (model){context, logits, m};
}
