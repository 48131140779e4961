#include "bert.h"

#include <math.h>
#include <stdlib.h>

static bert_layer load_layer(checkpoint from, int i) {
    return (bert_layer){
        .query = load_affine(from, "encoder.layer.%d.attention.self.query", i),
        .key = load_affine(from, "encoder.layer.%d.attention.self.key", i),
        .value = load_affine(from, "encoder.layer.%d.attention.self.value", i),
        .mix = load_affine(from, "encoder.layer.%d.attention.output.dense", i),
        .mix_norm = load_affine(from, "encoder.layer.%d.attention.output.LayerNorm", i),
        .up = load_affine(from, "encoder.layer.%d.intermediate.dense", i),
        .down = load_affine(from, "encoder.layer.%d.output.dense", i),
        .down_norm = load_affine(from, "encoder.layer.%d.output.LayerNorm", i),
    };
}

bert bert_load(lz_context *ctx, const char *folder) {
    json_t *settings = read_json(folder, "config.json");
    require_setting(settings, "model_type", "bert");
    require_setting(settings, "hidden_act", "gelu");
    checkpoint from = open_checkpoint(ctx, folder, "bert.");
    bert model = {
        .width = setting_count(settings, "hidden_size"),
        .heads = setting_count(settings, "num_attention_heads"),
        .layer_count = setting_count(settings, "num_hidden_layers"),
        .epsilon = setting_real(settings, "layer_norm_eps"),
        .words = load_weight(from, "embeddings.word_embeddings"),
        .positions = load_weight(from, "embeddings.position_embeddings"),
        .segments = load_weight(from, "embeddings.token_type_embeddings"),
        .embedding_norm = load_affine(from, "embeddings.LayerNorm"),
    };
    model.layers = allocate((size_t)model.layer_count, sizeof(bert_layer));
    for (int i = 0; i < model.layer_count; i++) model.layers[i] = load_layer(from, i);
    lz_archive_close(from.archive);
    json_decref(settings);
    return model;
}

void bert_free(bert *model) {
    free(model->layers);
}

static lz_tensor linear(lz_tensor x, affine parameters) {
    return lz_linear(x, parameters.weight, parameters.bias);
}

static lz_tensor norm(const bert *model, lz_tensor x, affine parameters) {
    return lz_layer_norm(x, LZ_INTS(model->width), parameters.weight, parameters.bias, model->epsilon);
}

/* [sentences, *, width] to [sentences, heads, *, width / heads] */
static lz_tensor heads(const bert *model, lz_tensor x) {
    return lz_transpose(lz_unflatten(x, -1, LZ_INTS(model->heads, model->width / model->heads)), 1, 2);
}

/* Each sentence has its own length, so there is no padding to mask. */
static lz_tensor attention(const bert *model, const bert_layer *layer, lz_tensor x) {
    lz_tensor query = heads(model, linear(x, layer->query));
    lz_tensor key = heads(model, linear(x, layer->key));
    lz_tensor value = heads(model, linear(x, layer->value));
    lz_tensor mixed = lz_scaled_dot_product_attention(query, key, value, LZ_NONE, false, NAN);
    return linear(lz_flatten(lz_transpose(mixed, 1, 2), -2, -1), layer->mix);
}

static int forward(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *user) {
    const bert *model = user;
    if (count != 2) return -1;
    lz_tensor x = lz_add(lz_embedding(args[0], model->words), lz_select(model->segments, 0, 0));
    x = norm(model, lz_add(x, lz_embedding(args[1], model->positions)), model->embedding_norm);

    for (const bert_layer *layer = model->layers; layer < model->layers + model->layer_count; layer++) {
        x = norm(model, lz_add(x, attention(model, layer, x)), layer->mix_norm);
        x = norm(model, lz_add(x, linear(lz_gelu(linear(x, layer->up)), layer->down)), layer->down_norm);
    }

    lz_tensor pooled = lz_mean(x, LZ_INTS(1), false);
    lz_tensor length = lz_sqrt(lz_sum(lz_square(pooled), LZ_INTS(-1), true));
    results[0] = lz_div(pooled, lz_maximum(length, lz_float(ctx, 1e-12)));
    return 1;
}

lz_function bert_function(bert *model) {
    return (lz_function){forward, model};
}
