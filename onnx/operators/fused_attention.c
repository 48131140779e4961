/* The forms of attention that ONNX Runtime's optimizer and model builder write. */
#include "onnx/operators/attention.h"
#include "onnx/operators/indexing.h"
#include "onnx/operators/quantization.h"
#include "onnx/operators/tables.h"

/* A mask is the count of each example's keys; those counts and then the first keys; or 1 for each key that counts. */
static void add_padding_mask(onnx_call *c, attention *a, lz_tensor mask) {
    if (!is_given(mask)) return;
    lz_tensor counts;
    if (rank_of(c, mask) == 1) {
        lz_tensor keys = count_up_to(c, lz_size_of(a->key, 2)), batch = lz_size_of(a->query, 0);
        lz_extent examples = lz_as_size(batch);
        counts = lz_lt(keys, with_trailing_axes(lz_narrow(mask, 0, 0, examples), 3));
        if (!holds(c, lz_eq(lz_size_of(mask, 0), batch)))
            counts = lz_logical_and(counts, lz_ge(keys, with_trailing_axes(lz_narrow(mask, 0, examples, examples), 3)));
    } else {
        EXPECT(c, lz_dim(mask) <= 3, "its mask must have at most 3 dimensions");
        counts = lz_unsqueeze(lz_gt(lz_dim(mask) == 2 ? lz_unsqueeze(mask, 1) : mask, int_number(c, 0)), 1);
    }
    lz_tensor filter = lz_full(LZ_NO_INTS, real_number(c, real_attribute(c, "mask_filter_value", -10000)), LZ_FLOAT32);
    a->bias = plus_optional(lz_where(counts, int_number(c, 0), filter), a->bias);
}

static lz_tensor attended_after_past(onnx_call *c, attention *a, lz_tensor past_key, lz_tensor past_value,
                                     lz_tensor mask) {
    lz_tensor first = join_past(c, a, past_key, past_value);
    add_padding_mask(c, a, mask);
    a->scale = real_attribute(c, "scale", 0);
    bool is_causal = int_attribute(c, "unidirectional", 0);
    a->is_causal = is_causal && !is_given(past_key);
    if (is_causal && !a->is_causal) limit_window(c, a, first, -1, 0);
    return attended(c, *a);
}

/* ---- With its own projection ---- */

/* The past and the present are the keys and the values, stacked. */
static lz_tensor attend_projected(onnx_call *c, lz_tensor all, lz_tensor mask, lz_tensor past, lz_tensor bias) {
    int64_t heads = count_attribute(c, "num_heads", 0), third = fixed_size(c, all, -1) / 3;
    lz_ints widths = ints_input(c, c->node->input_count, "qkv_hidden_sizes");
    EXPECT(c, !widths.count || widths.count == 3, "qkv_hidden_sizes needs three sizes");
    lz_tensor parts[3];
    if (lz_split_with_sizes(all, widths.count ? widths : LZ_INTS(third, third, third), -1, parts, 3) < 0)
        pass_error_on(c);
    attention a = {split_heads(parts[0], heads), split_heads(parts[1], heads), split_heads(parts[2], heads), bias};
    lz_tensor y = is_given(past) ? attended_after_past(c, &a, lz_select(past, 0, 0), lz_select(past, 0, 1), mask)
                                 : attended_after_past(c, &a, LZ_NONE, LZ_NONE, mask);
    if (wants_output(c, 1)) give_tensor(c, 1, lz_stack((lz_tensor[]){a.key, a.value}, 2, 0));
    return y;
}

static lz_tensor projected_attention(onnx_call *c) {
    lz_tensor all = plus_optional(lz_matmul(input(c, 0), input(c, 1)), optional_input(c, 2));
    return attend_projected(c, all, optional_input(c, 3), optional_input(c, 4), optional_input(c, 5));
}

static const char *projected_attention_lacks(onnx_call *c) {
    return int_attribute(c, "do_rotary", 0)                   ? "do_rotary"
           : int_attribute(c, "past_present_share_buffer", 0) ? "a shared buffer"
                                                              : NULL;
}

static lz_tensor quantized_attention(onnx_call *c) {
    enum { INPUT, WEIGHT, BIAS, INPUT_SCALE, WEIGHT_SCALE, MASK, INPUT_ZERO_POINT, WEIGHT_ZERO_POINT, PAST };
    integer_weight w = integer_weight_of(c, input(c, WEIGHT), optional_input(c, WEIGHT_ZERO_POINT));
    lz_tensor sums = integer_product(c, input(c, INPUT), optional_input(c, INPUT_ZERO_POINT), w);
    lz_tensor all = lz_add(lz_mul(sums, lz_mul(input(c, INPUT_SCALE), input(c, WEIGHT_SCALE))), input(c, BIAS));
    return attend_projected(c, all, optional_input(c, MASK), optional_input(c, PAST), LZ_NONE);
}

/* ---- MultiHeadAttention ---- */

/* One that has heads already has had its bias. `*start` is its place in the bias of all three. */
static lz_tensor biased_heads(onnx_call *c, int index, int64_t *start) {
    lz_tensor x = input(c, index), bias = optional_input(c, 3);
    if (rank_of(c, x) != 3) return x;
    int64_t width = fixed_size(c, x, 2);
    if (is_given(bias)) x = lz_add(x, lz_narrow(bias, 0, *start, width));
    *start += width;
    return split_heads(x, count_attribute(c, "num_heads", 0));
}

static lz_tensor multi_head_attention(onnx_call *c) {
    int64_t start = 0;
    attention a = {.bias = optional_input(c, 5)};
    a.query = biased_heads(c, 0, &start);
    a.key = biased_heads(c, 1, &start);
    a.value = biased_heads(c, 2, &start);
    lz_tensor y = attended_after_past(c, &a, optional_input(c, 6), optional_input(c, 7), optional_input(c, 4));
    give_tensor(c, 1, a.key);
    give_tensor(c, 2, a.value);
    return y;
}

static const char *multi_head_attention_lacks(onnx_call *c) {
    if (!names_input(c, 2)) return "packed inputs";
    return names_input(c, 8) || names_input(c, 9) ? "a shared buffer"
           : wants_output(c, 3)                   ? "its scores as an output"
                                                  : NULL;
}

/* ---- GroupQueryAttention ---- */

enum {
    QUERY,
    KEY,
    VALUE,
    PAST_KEY,
    PAST_VALUE,
    LAST_KEYS,
    TOTAL_LENGTH,
    COSINES,
    SINES,
    POSITIONS,
    SCORE_BIAS,
    SINKS,
    MORE
};

static attention grouped_heads(onnx_call *c) {
    int64_t heads = count_attribute(c, "num_heads", 0), groups = count_attribute(c, "kv_num_heads", 0);
    if (optional_value(c, KEY))
        return (attention){split_heads(input(c, QUERY), heads), split_heads(input(c, KEY), groups),
                           split_heads(input(c, VALUE), groups)};
    lz_tensor all = split_heads(input(c, QUERY), heads + 2 * groups);
    return (attention){lz_narrow(all, 1, 0, heads), lz_narrow(all, 1, heads, groups),
                       lz_narrow(all, 1, heads + groups, groups)};
}

/* The past is either just what came before, or a buffer with room for what comes now. */
static lz_tensor updated_cache(onnx_call *c, int index, lz_tensor total, lz_tensor positions, lz_tensor update) {
    lz_tensor past = optional_value(c, index) ? input(c, index) : lz_narrow(update, 2, 0, 0);
    lz_tensor growth = lz_maximum(lz_sub(total, lz_size_of(past, 2)), int_number(c, 0));
    return with_rows_at(c, lz_pad(past, LZ_INTS(0, 0, 0, lz_as_size(growth)), LZ_PAD_CONSTANT, LZ_NONE), 2, positions,
                        update);
}

/* Each example has a length of its own. In a first call the shorter ones are padded at their ends. */
static lz_tensor group_query_attention(onnx_call *c) {
    attention a = grouped_heads(c);
    const onnx_value *total_list = as_list(c, input_value(c, TOTAL_LENGTH));
    EXPECT(c, total_list->count == 1 && kind_of(total_list->dtype) == KIND_INTEGER,
           "its total length must be one integer");
    lz_tensor total = number_of_item(c, total_list->items[0], LZ_INT64), length = lz_size_of(a.query, 2);
    lz_tensor counts = lz_add(lz_reshape(lz_to(input(c, LAST_KEYS), LZ_INT64), LZ_INTS(-1, 1)), int_number(c, 1));
    lz_tensor first = lz_relu(lz_sub(counts, length)), positions = lz_add(first, count_up_to(c, length));
    if (int_attribute(c, "do_rotary", 0)) {
        lz_tensor at = optional_value(c, POSITIONS) ? input(c, POSITIONS) : positions;
        lz_tensor cosines = gathered_along(input(c, COSINES), 0, at), sines = gathered_along(input(c, SINES), 0, at);
        a.query = rotated(c, a.query, cosines, sines, int_attribute(c, "rotary_interleaved", 0));
        a.key = rotated(c, a.key, cosines, sines, int_attribute(c, "rotary_interleaved", 0));
    }
    lz_tensor keys = updated_cache(c, PAST_KEY, total, positions, a.key),
              values = updated_cache(c, PAST_VALUE, total, positions, a.value);
    give_tensor(c, 1, keys);
    give_tensor(c, 2, values);
    a.key = lz_narrow(keys, 2, 0, lz_as_size(total));
    a.value = lz_narrow(values, 2, 0, lz_as_size(total));
    int64_t window = int_attribute(c, "local_window_size", -1);
    limit_window(c, &a, with_trailing_axes(first, 2), window > 0 ? window - 1 : -1, 0);
    hide_unless(&a, lz_lt(count_up_to(c, total), with_trailing_axes(counts, 2)));
    a.bias = optional_input(c, SCORE_BIAS);
    a.sinks = optional_input(c, SINKS);
    if (!is_given(a.sinks) && int_attribute(c, "smooth_softmax", 0) == 1)
        a.sinks = lz_zeros(c->context, LZ_INTS(1), LZ_FLOAT32);
    a.scale = real_attribute(c, "scale", 0);
    a.softcap = real_attribute(c, "softcap", 0);
    return attended(c, a);
}

static const char *group_query_attention_lacks(onnx_call *c) {
    for (int i = MORE; i < c->node->input_count; i++)
        if (names_input(c, i)) return "a quantized cache or norms";
    if (!int_attribute(c, "causal", 1) || int_attribute(c, "sliding_window_cache", 0))
        return "no causality or a sliding cache";
    return wants_output(c, 3) ? "its scores as an output" : NULL;
}

const onnx_operator fused_attention_operators[] = {
    {MICROSOFT("Attention"), projected_attention, .lacks = projected_attention_lacks},
    {MICROSOFT("QAttention"), quantized_attention, .lacks = projected_attention_lacks},
    {MICROSOFT("MultiHeadAttention"), multi_head_attention, .lacks = multi_head_attention_lacks},
    {MICROSOFT("GroupQueryAttention"), group_query_attention, .lacks = group_query_attention_lacks},
    {0},
};
