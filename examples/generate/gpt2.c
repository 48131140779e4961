#include "gpt2.h"

#include <math.h>
#include <stdlib.h>

static lz_tensor new_cache(lz_context *ctx, const gpt2 *model) {
    lz_tensor cache = lz_zeros(ctx, LZ_INTS(model->heads, model->context, model->width / model->heads), LZ_FLOAT32);
    require(ctx, lz_eval(cache) == LZ_OK);
    return cache;
}

static gpt2_layer load_layer(checkpoint from, const gpt2 *model, int i) {
    return (gpt2_layer){
        .attention_norm = load_affine(from, "h.%d.ln_1", i),
        .query_key_value = load_affine(from, "h.%d.attn.c_attn", i),
        .mix = load_affine(from, "h.%d.attn.c_proj", i),
        .mlp_norm = load_affine(from, "h.%d.ln_2", i),
        .up = load_affine(from, "h.%d.mlp.c_fc", i),
        .down = load_affine(from, "h.%d.mlp.c_proj", i),
        .keys = new_cache(from.context, model),
        .values = new_cache(from.context, model),
    };
}

gpt2 gpt2_load(lz_context *ctx, const char *folder) {
    json_t *settings = read_json(folder, "config.json");
    require_setting(settings, "model_type", "gpt2");
    require_setting(settings, "activation_function", "gelu_new");
    checkpoint from = open_checkpoint(ctx, folder, "transformer.");
    gpt2 model = {
        .width = setting_count(settings, "n_embd"),
        .heads = setting_count(settings, "n_head"),
        .context = setting_count(settings, "n_positions"),
        .layer_count = setting_count(settings, "n_layer"),
        .epsilon = setting_real(settings, "layer_norm_epsilon"),
        .words = load_weight(from, "wte"),
        .positions = load_weight(from, "wpe"),
        .final_norm = load_affine(from, "ln_f"),
    };
    model.visible = lz_tril(lz_ones(ctx, LZ_INTS(model.context, model.context), LZ_BOOL), 0);
    require(ctx, lz_eval(model.visible) == LZ_OK);
    model.layers = allocate((size_t)model.layer_count, sizeof(gpt2_layer));
    for (int i = 0; i < model.layer_count; i++) model.layers[i] = load_layer(from, &model, i);
    lz_archive_close(from.archive);
    json_decref(settings);
    return model;
}

void gpt2_free(gpt2 *model) {
    free(model->layers);
}

/* Where the new tokens go. `start` and `end` change on every run, without tracing or planning again. */
typedef struct window {
    lz_tensor start, length, end;
    lz_tensor mask;
} window;

static lz_tensor linear(lz_tensor x, affine parameters) {
    return lz_addmm(parameters.bias, x, parameters.weight, 1, 1);
}

static lz_tensor norm(const gpt2 *model, lz_tensor x, affine parameters) {
    return lz_layer_norm(x, LZ_INTS(model->width), parameters.weight, parameters.bias, model->epsilon);
}

/* Writes the new rows through a view of the cache, and returns a view of all the rows so far. */
static lz_tensor append(lz_tensor cache, lz_tensor rows, window w) {
    lz_copy_(lz_narrow_at(cache, 1, w.start, w.length), rows);
    return lz_narrow_at(cache, 1, lz_int(cache.context, 0), w.end);
}

static lz_tensor attention(const gpt2 *model, const gpt2_layer *layer, lz_tensor x, window w) {
    lz_tensor parts = lz_unflatten(linear(x, layer->query_key_value), 1, LZ_INTS(3, model->heads, -1));
    parts = lz_permute(parts, LZ_INTS(1, 2, 0, 3)); /* [3, heads, tokens, width / heads] */
    lz_tensor keys = append(layer->keys, lz_select(parts, 0, 1), w);
    lz_tensor values = append(layer->values, lz_select(parts, 0, 2), w);
    lz_tensor mixed = lz_scaled_dot_product_attention(lz_select(parts, 0, 0), keys, values, w.mask, false, NAN);
    return linear(lz_flatten(lz_transpose(mixed, 0, 1), 1, 2), layer->mix);
}

static int step(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *user) {
    const gpt2 *model = user;
    if (count != 3) return -1;
    lz_tensor tokens = args[0];
    window w = {.start = args[1], .length = lz_int(ctx, lz_size(tokens, 0)), .end = args[2]};
    if (lz_size(tokens, 0) > 1) /* one token attends to everything so far */
        w.mask = lz_narrow_at(lz_narrow_at(model->visible, 0, w.start, w.length), 1, lz_int(ctx, 0), w.end);

    lz_tensor x = lz_add(lz_embedding(tokens, model->words), lz_narrow_at(model->positions, 0, w.start, w.length));
    for (const gpt2_layer *layer = model->layers; layer < model->layers + model->layer_count; layer++) {
        x = lz_add(x, attention(model, layer, norm(model, x, layer->attention_norm), w));
        x = lz_add(x, linear(lz_gelu_tanh(linear(norm(model, x, layer->mlp_norm), layer->up)), layer->down));
    }
    lz_tensor logits = lz_linear(norm(model, lz_select(x, 0, -1), model->final_norm), model->words, LZ_NONE);
    results[0] = lz_argmax(logits, 0, false);
    return 1;
}

lz_function gpt2_step(gpt2 *model) {
    return (lz_function){step, model};
}
