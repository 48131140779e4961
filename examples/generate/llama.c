#include "llama.h"

static lz_tensor rows_at(lz_tensor indices, const matrix *weight) {
    if (weight->is_quantized) return lz_quantized_embedding(indices, weight->packed);
    return lz_to(lz_index_select(weight->floats, 0, indices), LZ_FLOAT32);
}

static lz_tensor linear(lz_tensor x, const matrix *weight) {
    if (weight->is_quantized) return lz_quantized_linear(x, weight->packed, weight->bias);
    return lz_linear(x, lz_to(weight->floats, LZ_FLOAT32), weight->bias);
}

static lz_tensor norm(const llama *m, lz_tensor x, lz_tensor weight) {
    return lz_rms_norm(x, LZ_INTS(m->width), weight, m->epsilon);
}

/* Where each token's rotations take the first and the second element of a pair, as [tokens, 2, head_width / 2]. */
typedef struct rotation {
    lz_tensor of_first, of_second;
} rotation;

static rotation rotation_at(const llama *m, lz_tensor positions) {
    lz_tensor angles = lz_mul(lz_unsqueeze(positions, 1), m->frequencies), cos = lz_cos(angles), sin = lz_sin(angles);
    return (rotation){lz_stack((lz_tensor[]){cos, sin}, 2, 1), lz_stack((lz_tensor[]){lz_neg(sin), cos}, 2, 1)};
}

/* The result has all the first elements before the second ones. Queries and keys only need to agree on an order. */
static lz_tensor rotated(const llama *m, lz_tensor heads, rotation r) {
    lz_tensor pairs = m->pairs_are_adjacent ? lz_transpose(lz_unflatten(heads, 2, LZ_INTS(-1, 2)), 2, 3)
                                            : lz_unflatten(heads, 2, LZ_INTS(2, -1));
    lz_tensor first = lz_narrow(pairs, 2, 0, 1), second = lz_narrow(pairs, 2, 1, 1);
    return lz_flatten(lz_add(lz_mul(first, r.of_first), lz_mul(second, r.of_second)), 2, 3);
}

/* [heads, tokens, head_width] */
static lz_tensor heads_of(const llama *m, lz_tensor x, const matrix *weight) {
    return lz_transpose(lz_unflatten(linear(x, weight), 1, LZ_INTS(-1, m->head_width)), 0, 1);
}

static lz_tensor attention(const llama *m, const llama_layer *layer, lz_tensor x, window w, rotation r) {
    lz_tensor queries = rotated(m, heads_of(m, x, &layer->query), r);
    lz_tensor keys = lz_to(append(layer->keys, rotated(m, heads_of(m, x, &layer->key), r), w), LZ_FLOAT32);
    lz_tensor values = lz_to(append(layer->values, heads_of(m, x, &layer->value), w), LZ_FLOAT32);
    return linear(lz_flatten(lz_transpose(attend(queries, keys, values, w), 0, 1), 1, 2), &layer->mix);
}

static lz_tensor mlp(const llama_layer *layer, lz_tensor x) {
    return linear(lz_mul(lz_silu(linear(x, &layer->gate)), linear(x, &layer->up)), &layer->down);
}

lz_tensor llama_logits(const void *weights, lz_tensor tokens, window w) {
    const llama *m = weights;
    rotation r = rotation_at(m, w.positions);
    lz_tensor x = rows_at(tokens, &m->words);
    for (const llama_layer *layer = m->layers, *last = layer + m->layer_count - 1; layer <= last; layer++) {
        x = lz_add(x, attention(m, layer, norm(m, x, layer->attention_norm), w, r));
        if (layer == last) x = wanted_rows(x, w);
        x = lz_add(x, mlp(layer, norm(m, x, layer->mlp_norm)));
    }
    return linear(norm(m, x, m->final_norm), &m->output);
}
