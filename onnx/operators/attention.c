/* Attention and rotary embeddings. */
#include "onnx/operators/attention.h"

#include "onnx/operators/indexing.h"
#include "onnx/operators/tables.h"

lz_tensor split_heads(lz_tensor x, int64_t heads) {
    return lz_transpose(lz_unflatten(x, -1, LZ_INTS(heads, -1)), 1, 2);
}

static lz_tensor joined_heads(lz_tensor x) {
    return lz_flatten(lz_transpose(x, 1, 2), 2, 3);
}

void hide_unless(attention *a, lz_tensor is_visible) {
    a->is_visible = is_given(a->is_visible) ? lz_logical_and(a->is_visible, is_visible) : is_visible;
}

void limit_window(onnx_call *c, attention *a, lz_tensor first, int64_t before, int64_t after) {
    lz_tensor own = lz_add(lz_unsqueeze(count_up_to(c, lz_size_of(a->query, 2)), 1), first);
    lz_tensor keys = count_up_to(c, lz_size_of(a->key, 2));
    if (before >= 0) hide_unless(a, lz_ge(keys, lz_sub(own, int_number(c, smaller(before, INT32_MAX)))));
    if (after >= 0) hide_unless(a, lz_le(keys, lz_add(own, int_number(c, smaller(after, INT32_MAX)))));
}

lz_tensor join_past(onnx_call *c, attention *a, lz_tensor past_key, lz_tensor past_value) {
    if (!is_given(past_key)) return int_number(c, 0);
    a->key = lz_cat((lz_tensor[]){past_key, a->key}, 2, 2);
    a->value = lz_cat((lz_tensor[]){checked(c, past_value), a->value}, 2, 2);
    return lz_size_of(past_key, 2);
}

/* ---- Spelled out, for what the whole op does not offer ---- */

typedef enum score_stage { CAPPED_SCORES, MASKED_SCORES, PROBABILITIES } score_stage;

static lz_tensor for_each_query_head(onnx_call *c, const attention *a, lz_tensor x) {
    int64_t repeats = fixed_size(c, a->query, 1) / larger(fixed_size(c, x, 1), 1);
    return at_least_float32(c, repeats == 1 ? x : lz_repeat_interleave(x, int_number(c, repeats), 1, LZ_UNSET));
}

static lz_tensor scores_of(onnx_call *c, attention a, score_stage stage) {
    double scale = a.scale != 0 ? a.scale : 1 / sqrt((double)fixed_size(c, a.query, 3));
    lz_tensor keys = lz_transpose(for_each_query_head(c, &a, a.key), 2, 3);
    lz_tensor scores = lz_mul_scalar(lz_matmul(at_least_float32(c, a.query), keys), scale);
    if (a.softcap > 0) scores = lz_mul_scalar(lz_tanh(lz_mul_scalar(scores, 1 / a.softcap)), a.softcap);
    if (stage == CAPPED_SCORES) return scores;
    if (a.is_causal) limit_window(c, &a, int_number(c, 0), -1, 0);
    scores = plus_optional(scores, a.bias);
    if (is_given(a.is_visible)) scores = lz_where(a.is_visible, scores, real_number(c, -INFINITY));
    if (stage == MASKED_SCORES) return scores;
    lz_tensor total = lz_logsumexp(scores, LZ_INTS(-1), true);
    if (is_given(a.sinks)) total = lz_logaddexp(total, with_trailing_axes(a.sinks, 2));
    return lz_exp(lz_sub(scores, lz_where(lz_isneginf(total), int_number(c, 0), total)));
}

static lz_tensor attended_by_head(onnx_call *c, attention a) {
    lz_dtype dtype = dtype_of(c, a.query);
    if (a.softcap > 0 || is_given(a.sinks))
        return lz_to(lz_matmul(scores_of(c, a, PROBABILITIES), for_each_query_head(c, &a, a.value)), dtype);
    bool has_mask = is_given(a.bias) || is_given(a.is_visible);
    if (a.is_causal && has_mask) limit_window(c, &a, int_number(c, 0), -1, 0);
    lz_tensor mask = is_given(a.bias) ? lz_to(a.bias, widened(dtype)) : a.is_visible;
    if (is_given(a.bias) && is_given(a.is_visible)) mask = lz_where(a.is_visible, mask, real_number(c, -INFINITY));
    return lz_grouped_query_attention(a.query, a.key, lz_to(a.value, dtype), mask, a.is_causal && !has_mask,
                                      a.scale != 0 ? a.scale : NAN);
}

lz_tensor attended(onnx_call *c, attention a) {
    return joined_heads(attended_by_head(c, a));
}

/* ---- The operators of the default domain ---- */

/* Keys past the end of a short mask are hidden. */
static void apply_mask(onnx_call *c, attention *a, lz_tensor mask) {
    bool is_bool = dtype_of(c, mask) == LZ_BOOL;
    lz_extent missing = lz_as_size(lz_sub(lz_size_of(a->key, 2), lz_size_of(mask, -1)));
    if (missing)
        mask = lz_pad(mask, LZ_INTS(0, missing), LZ_PAD_CONSTANT, is_bool ? LZ_NONE : real_number(c, -INFINITY));
    *(is_bool ? &a->is_visible : &a->bias) = mask;
}

static lz_tensor heads_of_input(onnx_call *c, int index, const char *count) {
    lz_tensor x = input(c, index);
    return rank_of(c, x) == 3 ? split_heads(x, count_attribute(c, count, 0)) : x;
}

static lz_tensor standard_attention(onnx_call *c) {
    enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_COUNTS };
    attention a = {heads_of_input(c, QUERY, "q_num_heads"), heads_of_input(c, KEY, "kv_num_heads"),
                   heads_of_input(c, VALUE, "kv_num_heads"), .scale = real_attribute(c, "scale", 0),
                   .softcap = real_attribute(c, "softcap", 0)};
    lz_tensor first = join_past(c, &a, optional_input(c, PAST_KEY), optional_input(c, PAST_VALUE));
    if (optional_value(c, MASK)) apply_mask(c, &a, input(c, MASK));
    if (optional_value(c, KEY_COUNTS)) {
        lz_tensor counts = with_trailing_axes(input(c, KEY_COUNTS), 3);
        hide_unless(&a, lz_lt(count_up_to(c, lz_size_of(a.key, 2)), counts));
        first = lz_sub(counts, lz_size_of(a.query, 2));
    }
    bool is_causal = int_attribute(c, "is_causal", 0);
    a.is_causal = is_causal && !optional_value(c, PAST_KEY) && !optional_value(c, KEY_COUNTS);
    int64_t after = is_causal && !a.is_causal ? 0 : int_attribute(c, "right_window_size", -1);
    limit_window(c, &a, first, int_attribute(c, "left_window_size", -1), after);
    give_tensor(c, 1, a.key);
    give_tensor(c, 2, a.value);
    if (wants_output(c, 3)) {
        int64_t mode = int_attribute(c, "qk_matmul_output_mode", 0);
        lz_tensor scores = scores_of(c, a, mode == 3 ? PROBABILITIES : mode == 2 ? MASKED_SCORES : CAPPED_SCORES);
        give_tensor(c, 3, lz_to(scores, dtype_of(c, a.query)));
    }
    return value_rank(c, input_value(c, QUERY)) == 3 ? attended(c, a) : attended_by_head(c, a);
}

/* The heads stay side by side in memory, as the input's usually are. */
lz_tensor rotated(onnx_call *c, lz_tensor x, lz_tensor cosines, lz_tensor sines, bool is_interleaved) {
    int64_t pairs = fixed_size(c, cosines, -1), width = fixed_size(c, x, 3), side = is_interleaved ? -1 : -2;
    lz_tensor rows = at_least_float32(c, lz_transpose(x, 1, 2));
    lz_tensor halves =
        lz_unflatten(lz_narrow(rows, 3, 0, 2 * pairs), 3, is_interleaved ? LZ_INTS(pairs, 2) : LZ_INTS(2, pairs));
    lz_tensor signs = lz_arange(int_number(c, -1), int_number(c, 2), int_number(c, 2), dtype_of(c, rows));
    cosines = lz_unsqueeze(lz_unsqueeze(cosines, -2), side);
    sines = lz_mul(lz_unsqueeze(lz_unsqueeze(sines, -2), side), with_trailing_axes(signs, !is_interleaved));
    lz_tensor turned = lz_flatten(lz_add(lz_mul(halves, cosines), lz_mul(lz_flip(halves, LZ_INTS(side)), sines)), 3, 4);
    if (2 * pairs < width)
        turned = lz_cat((lz_tensor[]){turned, lz_narrow(rows, 3, 2 * pairs, width - 2 * pairs)}, 2, 3);
    return lz_transpose(lz_to(turned, lz_dtype_of(x)), 1, 2);
}

static lz_tensor rotated_input(onnx_call *c, int64_t heads, lz_tensor cosines, lz_tensor sines, lz_tensor positions) {
    if (is_given(positions))
        cosines = gathered_along(cosines, 0, positions), sines = gathered_along(sines, 0, positions);
    int64_t pairs = int_attribute(c, "rotary_embedding_dim", 0) / 2;
    if (pairs > 0) cosines = lz_narrow(cosines, -1, 0, pairs), sines = lz_narrow(sines, -1, 0, pairs);
    lz_tensor x = input(c, 0);
    bool is_joined = rank_of(c, x) == 3;
    lz_tensor y = rotated(c, is_joined ? split_heads(x, heads) : x, cosines, sines, int_attribute(c, "interleaved", 0));
    return is_joined ? joined_heads(y) : y;
}

static lz_tensor rotary_embedding(onnx_call *c) {
    return rotated_input(c, int_attribute(c, "num_heads", 0), input(c, 1), input(c, 2), optional_input(c, 3));
}

/* A single position is that of the first token. Without a count of heads, all of each is turned. */
static lz_tensor fused_rotary_embedding(onnx_call *c) {
    lz_tensor x = input(c, 0), positions = input(c, 1), cosines = input(c, 2);
    if (rank_of(c, positions) < 2) positions = lz_unsqueeze(lz_add(count_up_to(c, lz_size_of(x, -2)), positions), 0);
    int64_t heads = int_attribute(c, "num_heads", 0);
    if (!heads) heads = fixed_size(c, x, -1) / larger(2 * fixed_size(c, cosines, -1), 1);
    return rotated_input(c, heads, cosines, input(c, 3), positions);
}

const onnx_operator attention_operators[] = {
    {"Attention", standard_attention},
    {"RotaryEmbedding", rotary_embedding},
    {MICROSOFT("RotaryEmbedding"), fused_rotary_embedding},
    {0},
};
