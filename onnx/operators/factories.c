/* Constants, ranges and random numbers. Draws follow the context's seed, and not a node's. */
#include "onnx/operators/casts.h"
#include "onnx/operators/tables.h"

static const onnx_value *tensor_attribute(onnx_call *c, const attribute *a) {
    EXPECT(c, a->tensor != NO_VALUE, "%.60s must be a tensor", a->name);
    return c->run->values[a->tensor];
}

static const onnx_value *value_of_data(onnx_call *c, lz_dtype dtype, lz_ints shape, const void *data) {
    if (suits_a_list(dtype, shape)) return list_of_data(c, dtype, shape, data);
    return tensor_value(c, lz_from_data(c->context, data, shape, dtype));
}

static const onnx_value *constant_value(onnx_call *c) {
    const attribute *a;
    if ((a = attribute_named(c, "value_int"))) return value_of_data(c, LZ_INT64, LZ_NO_INTS, &a->integer);
    if ((a = attribute_named(c, "value_float")))
        return value_of_data(c, LZ_FLOAT32, LZ_NO_INTS, &(float){(float)a->real});
    if ((a = attribute_named(c, "value_ints")))
        return value_of_data(c, LZ_INT64, LZ_INTS(a->integers.count), a->integers.values);
    if ((a = attribute_named(c, "value_floats"))) return value_of_data(c, LZ_FLOAT32, LZ_INTS(a->real_count), a->reals);
    return tensor_attribute(c, (a = attribute_named(c, "sparse_value")) ? a : required_attribute(c, "value"));
}

static lz_tensor constant(onnx_call *c) {
    return give_value(c, 0, constant_value(c));
}

static const char *constant_lacks(onnx_call *c) {
    return attribute_named(c, "value_string") || attribute_named(c, "value_strings") ? "strings" : NULL;
}

static lz_tensor constant_of_shape(onnx_call *c) {
    const attribute *a = attribute_named(c, "value");
    const onnx_value *fill = a ? tensor_attribute(c, a) : new_list(c, LZ_FLOAT32, LZ_NO_INTS);
    lz_extents shape = sizes_input(c, 0, NULL);
    if (!is_listed(fill)) return lz_full(shape, lz_reshape(as_tensor(c, fill), LZ_NO_INTS), fill->dtype);
    EXPECT(c, fill->count == 1, "its value must have one element");
    if (!can_be_listed(fill->dtype, shape, MAX_COMPUTED_ITEMS) || kind_of(fill->dtype) == KIND_FLOAT)
        return lz_full(shape, number_of_item(c, fill->items[0], fill->dtype), fill->dtype);
    onnx_value *list = new_list(c, fill->dtype, shape);
    for (int i = 0; i < list->count; i++) list->items[i] = fill->items[0];
    return give_value(c, 0, list);
}

static lz_tensor range_bound(onnx_call *c, int index) {
    const onnx_value *v = input_value(c, index);
    bool is_number = is_listed(v) && v->count == 1;
    return is_number ? number_of_item(c, v->items[0], v->dtype) : lz_reshape(input(c, index), LZ_NO_INTS);
}

/* A size as a float, or 0 or 1, still counts in integers. */
static const onnx_value *whole_bound(onnx_call *c, const onnx_value *v) {
    if (!is_listed(v) || v->count != 1) return NULL;
    item at = v->items[0];
    return (varies(at) ? at.divisor == 1 : at.real == floor(at.real)) ? cast_list(c, v, LZ_INT64) : NULL;
}

static lz_tensor range_of_sizes(onnx_call *c, item start, item limit, int64_t step, lz_dtype dtype) {
    lz_tensor first = number_of_item(c, start, LZ_INT64), span = lz_sub(number_of_item(c, limit, LZ_INT64), first);
    int64_t stride = step < 0 ? -step : step;
    span = lz_add(step < 0 ? lz_neg(span) : span, int_number(c, stride - 1));
    item count = item_of_number(c, lz_maximum(lz_floor_divide(span, int_number(c, stride)), int_number(c, 0)));
    if (dtype == LZ_INT64 && !varies(start) && !varies(count) && count.integer <= 2 * LZ_MAX_RANK) {
        onnx_value *list = new_list(c, dtype, LZ_INTS(count.integer));
        for (int i = 0; i < list->count; i++)
            list->items[i].integer = (int64_t)((uint64_t)start.integer + (uint64_t)(i * step));
        return give_value(c, 0, list);
    }
    lz_tensor steps = count_up_to(c, number_of_item(c, count, LZ_INT64));
    if (step != 1) steps = lz_mul(steps, int_number(c, step));
    return lz_to(varies(start) || start.integer ? lz_add(steps, first) : steps, dtype);
}

static lz_tensor range(onnx_call *c) {
    lz_dtype dtype = input_value(c, 0)->dtype;
    const onnx_value *start = whole_bound(c, input_value(c, 0)), *limit = whole_bound(c, input_value(c, 1));
    const onnx_value *delta = whole_bound(c, input_value(c, 2));
    int64_t step = is_known(delta) ? delta->items[0].integer : 0;
    if (start && limit && step && step >= -INT32_MAX && step <= INT32_MAX)
        return range_of_sizes(c, start->items[0], limit->items[0], step, dtype);
    lz_tensor first = range_bound(c, 0), stride = range_bound(c, 2), shortfall = lz_sub(first, range_bound(c, 1));
    lz_tensor quotient =
        kind_of(dtype) == KIND_FLOAT ? lz_floor(lz_div(shortfall, stride)) : lz_floor_divide(shortfall, stride);
    lz_tensor count = lz_clamp(lz_neg(lz_to(quotient, LZ_INT64)), int_number(c, 0), LZ_NONE);
    const onnx_value *length = as_list(c, tensor_value(c, count));
    lz_tensor steps = lz_to(count_up_to(c, number_of_item(c, length->items[0], LZ_INT64)), widened(dtype));
    return lz_add(lz_mul(steps, stride), first);
}

static lz_dtype result_dtype(onnx_call *c) {
    const onnx_value *like = optional_value(c, 0);
    return type_attribute(c, "dtype", like ? element_type_of(like) : element_type_numbered(ONNX_FLOAT))->dtype;
}

static lz_tensor eye_like(onnx_call *c) {
    lz_tensor x = input(c, 0);
    expect_rank(c, x, 2, "its input");
    lz_tensor rows = lz_unsqueeze(count_up_to(c, lz_size_of(x, 0)), 1), columns = count_up_to(c, lz_size_of(x, 1));
    return lz_to(lz_eq(lz_sub(columns, rows), int_number(c, int_attribute(c, "k", 0))), result_dtype(c));
}

/* ---- Random numbers ---- */

static lz_extents shape_of_draw(onnx_call *c) {
    if (!optional_value(c, 0)) return ints_input(c, 0, required_attribute(c, "shape")->name);
    lz_tensor like = input(c, 0);
    return (lz_extents){extents_of_tensor(c, like), lz_dim(like)};
}

static lz_tensor random_normal(onnx_call *c) {
    lz_tensor standard = lz_randn(c->context, shape_of_draw(c), result_dtype(c));
    return lz_add_scalar(lz_mul_scalar(standard, real_attribute(c, "scale", 1)), real_attribute(c, "mean", 0));
}

static lz_tensor random_uniform(onnx_call *c) {
    double low = real_attribute(c, "low", 0), high = real_attribute(c, "high", 1);
    return lz_add_scalar(lz_mul_scalar(lz_rand(c->context, shape_of_draw(c), result_dtype(c)), high - low), low);
}

static lz_tensor bernoulli(onnx_call *c) {
    return lz_to(lz_bernoulli(input(c, 0), LZ_NONE), result_dtype(c));
}

static lz_tensor multinomial(onnx_call *c) {
    lz_tensor draws = lz_multinomial(lz_softmax(input(c, 0), -1), count_attribute(c, "sample_size", 1), true);
    return lz_to(draws, type_attribute(c, "dtype", element_type_numbered(ONNX_INT32))->dtype);
}

static lz_tensor dropout(onnx_call *c) {
    lz_tensor x = input(c, 0);
    if (is_surely_zero(c, optional_value(c, 2))) {
        give_tensor(c, 1, lz_ones_like(x, LZ_BOOL, LZ_PRESERVE_FORMAT));
        return x;
    }
    lz_tensor ratio = optional_value(c, 1) ? lz_to(input(c, 1), LZ_FLOAT32) : real_number(c, 0.5);
    ratio = lz_mul(ratio, lz_to(input(c, 2), LZ_FLOAT32));
    lz_tensor is_kept = lz_ge(lz_rand_like(x, LZ_FLOAT32, LZ_PRESERVE_FORMAT), ratio);
    give_tensor(c, 1, is_kept);
    return lz_to(lz_div(lz_mul(x, is_kept), lz_sub(real_number(c, 1), ratio)), dtype_of(c, x));
}

const onnx_operator factory_operators[] = {
    {"Constant", constant, .lacks = constant_lacks},
    {"ConstantOfShape", constant_of_shape},
    {"Range", range, .is_widened = true},
    {"EyeLike", eye_like},
    {"RandomNormal", random_normal, .is_never_folded = true},
    {"RandomNormalLike", random_normal, .is_never_folded = true},
    {"RandomUniform", random_uniform, .is_never_folded = true},
    {"RandomUniformLike", random_uniform, .is_never_folded = true},
    {"Bernoulli", bernoulli, .is_never_folded = true},
    {"Multinomial", multinomial, .is_never_folded = true},
    {"Dropout", dropout, .is_never_folded = true},
    {0},
};
