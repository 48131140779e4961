/* Norms. */
#include <float.h>

#include "ops/layers/images.h"
#include "support/float_state.h"

#define DEFAULT_EPS 1e-5

/* A parameter may be left out, or be in the dtype that `x` is computed in. */
static bool suits_parameter(const tensor *x, const tensor *p, outline shape) {
    return !p || (check_same_shape(builder_of(x), tensor_outline(p), shape) &&
                  (p->dtype == widened(x->dtype) || check_same_dtype(x, p)));
}

/* The trailing axes of the input that `list` describes. The other inputs must have that shape. */
static bool take_normalized_axes(const op_inputs *in, lz_ints list, int kinds, axis_set *axes) {
    builder *b = in->builder;
    const tensor *x = in->at[0];
    extents shape;
    if (!b || !check_kinds(b, x->dtype, kinds) || !take_shape(b, list, &shape)) return false;
    int lead = x->view.rank - shape.rank;
    bool fits = shape.rank && lead >= x->is_nested;
    for (int i = 0; fits && i < shape.rank; i++)
        fits = extent_equal(b->symbols, x->view.sizes[lead + i], shape.sizes[i]);
    if (!fits)
        return BAD_ARGUMENT(b, "shape %s does not end in the normalized shape %s", TENSOR_SHAPE_TEXT(x),
                            SHAPE_TEXT(b, shape));
    for (int i = 1; i < 3; i++)
        if (!suits_parameter(x, in->at[i], extents_outline(&shape))) return false;
    *axes = first_axes(x->view.rank) & ~first_axes(lead);
    return true;
}

static node *mean_square(builder *b, node *x, axis_set axes) {
    return mean_over(b, product(b, x, x), axes);
}

/* `x` over the root of `power`, times the weight and plus the bias. */
static node *normalized(const op_inputs *in, node *x, node *power, axis_set axes, double eps) {
    builder *b = in->builder;
    node *scale = ir_unary(b, OP_RSQRT, plus(b, power, real_like(b, power, eps)));
    if (!scale) return NULL;
    node *y = product(b, x, spread(b, scale, x, axes));
    if (in->at[1]) y = product(b, y, read_expanded(in->at[1], x->dtype, node_outline(x)));
    if (in->at[2]) y = plus(b, y, read_expanded(in->at[2], x->dtype, node_outline(x)));
    return ir_cast(b, y, in->at[0]->dtype);
}

lz_tensor lz_layer_norm(lz_tensor t, lz_ints shape, lz_tensor weight, lz_tensor bias, double eps) {
    op_inputs in = INPUTS(1, t, weight, bias);
    axis_set axes;
    if (!take_normalized_axes(&in, shape, ON_FLOAT, &axes)) return op_failed(in.context, "layer_norm");
    builder *b = in.builder;
    node *x = widen(b, tensor_read(in.at[0])), *centred = minus(b, x, spread(b, mean_over(b, x, axes), x, axes));
    node *variance = mean_square(b, centred, axes);
    /* A variance that overflows gives NaN, as in PyTorch, and not zeros that pass for an answer. */
    variance = ir_where(b, with_constant(b, OP_EQ, variance, INFINITY), real_like(b, variance, NAN), variance);
    return result_like(in.at[0], "layer_norm", normalized(&in, centred, variance, axes, isnan(eps) ? DEFAULT_EPS : eps),
                       NULL);
}

lz_tensor lz_rms_norm(lz_tensor t, lz_ints shape, lz_tensor weight, double eps) {
    op_inputs in = INPUTS(1, t, weight);
    axis_set axes;
    if (!take_normalized_axes(&in, shape, ON_INEXACT, &axes)) return op_failed(in.context, "rms_norm");
    const tensor *x = in.at[0];
    if (isnan(eps)) eps = real_dtype(x->dtype) == LZ_FLOAT64 ? DBL_EPSILON : FLT_EPSILON;
    axis_order order;
    node *wide = widen(in.builder, tensor_read(x)), *power = mean_square(in.builder, wide, axes);
    return result_like(x, "rms_norm", normalized(&in, wide, power, axes, eps),
                       pointwise_order(&x, 1, x->view.rank, order));
}

/* ---- Norms that give their statistics ---- */

typedef struct moments {
    lz_tensor mean, variance;
} moments;

/* Over the dimensions from `first` on, and over the batch if `spans_batch`. They keep their rank. */
static moments moments_of(lz_tensor x, int first, bool spans_batch) {
    sizes dims = {spans_batch};
    for (int i = first; i < lz_dim(x); i++) dims.at[dims.rank++] = i;
    lz_tensor mean = lz_mean(x, INTS_OF(dims), true);
    return (moments){mean, lz_mean(lz_square(lz_sub(x, mean)), INTS_OF(dims), true)};
}

/* How many elements each statistic takes in. */
static extent sample_size(lz_tensor t, bool spans_batch) {
    symbols *s = builder_for(t)->symbols;
    extent count = spans_batch ? size_along(t, 0) : extent_of(1);
    for (int i = 2; i < lz_dim(t); i++) count = extent_mul(s, count, size_along(t, i));
    return count;
}

static lz_tensor reciprocal_deviation(lz_tensor variance, double eps) {
    return lz_rsqrt(lz_add_scalar(variance, isnan(eps) ? DEFAULT_EPS : eps));
}

/* Statistics have the dtype of the parameters, which may be wider than the input's. */
static bool set_normalized(lz_normalized *result, const op_inputs *in, lz_tensor output, lz_tensor mean,
                           lz_tensor rstd) {
    lz_dtype dtype = in->at[0]->dtype;
    for (int i = 1; i < COUNT_OF(in->at); i++)
        if (in->at[i]) dtype = in->at[i]->dtype;
    *result = (lz_normalized){output, lz_to(mean, dtype), lz_to(rstd, dtype)};
    return true;
}

static bool normalize_layers(lz_normalized *result, lz_tensor t, lz_ints shape, lz_tensor weight, lz_tensor bias,
                             double eps) {
    lz_tensor output = lz_layer_norm(t, shape, weight, bias, eps);
    if (!op_argument(output)) return false;
    op_inputs in = INPUTS(1, t, weight, bias);
    moments m = moments_of(in_working_dtype(lz_detach(t)), lz_dim(t) - shape.count, false);
    return set_normalized(result, &in, output, m.mean, reciprocal_deviation(m.variance, eps));
}

lz_normalized lz_native_layer_norm(lz_tensor t, lz_ints normalized_shape, lz_tensor weight, lz_tensor bias,
                                   double eps) {
    return COMPOSED_STRUCT("native_layer_norm", lz_normalized, INPUTS(1, t, weight, bias), normalize_layers, t,
                           normalized_shape, weight, bias, eps);
}

/* The inputs after the first have a value for each of its channels. */
static bool check_channel_parameters(const op_inputs *in, int least_rank) {
    builder *b = in->builder;
    const tensor *x = in->at[0];
    if (x->view.rank < least_rank)
        return BAD_ARGUMENT(b, "the input must be at least %d-D, but has shape %s", least_rank, TENSOR_SHAPE_TEXT(x));
    for (int i = 1; i < COUNT_OF(in->at); i++)
        if (!suits_parameter(x, in->at[i], (outline){1, x->view.sizes + 1})) return false;
    return check_kinds(b, x->dtype, ON_FLOAT);
}

static lz_tensor for_channels(lz_tensor vector, lz_tensor t) {
    return along_axis(in_working_dtype(vector), 1, lz_dim(t));
}

static lz_tensor standardized(lz_tensor t, lz_tensor mean, lz_tensor rstd, lz_tensor weight, lz_tensor bias) {
    lz_tensor scale = is_none(weight) ? rstd : lz_mul(rstd, for_channels(weight, t));
    lz_tensor y = lz_mul(lz_sub(in_working_dtype(t), mean), scale);
    return as_image_like(is_none(bias) ? y : lz_add(y, for_channels(bias, t)), t);
}

/* The statistics are repeated for each channel, so that the result is computed in the input's own shape. */
static bool normalize_groups(lz_normalized *result, lz_tensor t, lz_tensor weight, lz_tensor bias, int64_t groups,
                             double eps) {
    op_inputs in = INPUTS(1, t, weight, bias);
    symbols *s = in.builder->symbols;
    if (!check_channel_parameters(&in, 2)) return false;
    if (extent_equal(s, extent_mul(s, size_along(t, 1), sample_size(t, false)), 0))
        return BAD_ARGUMENT(in.builder, "the items of shape %s are empty", SHAPE_OF(t));
    groups = take_fixed_size(in.builder, groups);
    extent channels = size_along(t, 1), members = extent_floor_divide(s, channels, larger(groups, 1));
    if (groups < 1 || !extent_equal(s, extent_mul(s, members, groups), channels))
        return BAD_ARGUMENT(in.builder, "the channels of shape %s do not make %" PRId64 " groups", SHAPE_OF(t), groups);
    moments m = moments_of(lz_unflatten(in_working_dtype(t), 1, LZ_INTS(groups, as_size(t, members))), 2, false);
    lz_tensor both[] = {m.mean, reciprocal_deviation(m.variance, eps)}, repeated[2];
    sizes shape = sizes_of(m.mean);
    shape.at[2] = as_size(t, members);
    for (int i = 0; i < 2; i++) repeated[i] = lz_flatten(lz_expand(both[i], INTS_OF(shape)), 1, 2);
    return set_normalized(result, &in, standardized(t, repeated[0], repeated[1], weight, bias),
                          lz_flatten(both[0], 1, -1), lz_flatten(both[1], 1, -1));
}

lz_normalized lz_native_group_norm(lz_tensor t, lz_tensor weight, lz_tensor bias, int64_t groups, double eps) {
    return COMPOSED_STRUCT("native_group_norm", lz_normalized, INPUTS(1, t, weight, bias), normalize_groups, t, weight,
                           bias, groups, eps);
}

static lz_tensor group_norm(lz_tensor t, int64_t groups, lz_tensor weight, lz_tensor bias, double eps) {
    lz_normalized all;
    return normalize_groups(&all, t, weight, bias, groups, eps) ? all.output : refusal(t);
}

lz_tensor lz_group_norm(lz_tensor t, int64_t num_groups, lz_tensor weight, lz_tensor bias, double eps) {
    return COMPOSED("group_norm", INPUTS(1, t, weight, bias), group_norm(t, num_groups, weight, bias, eps));
}

/* ---- Norms with running statistics ---- */

typedef struct channel_norm {
    lz_tensor weight, bias;
    moments running;
    bool measures, spans_batch;
    double momentum, eps;
} channel_norm;

#define CHANNEL_INPUTS(t, n) INPUTS(1, t, (n).weight, (n).bias, (n).running.mean, (n).running.variance)

static bool update_running(lz_tensor running, lz_tensor latest, double momentum) {
    if (is_none(running)) return true;
    latest = lz_detach(raveled(lz_mean(latest, LZ_INTS(0), false)));
    lz_tensor blend = lz_add(lz_mul_scalar(latest, momentum), lz_mul_scalar(in_working_dtype(running), 1 - momentum));
    return op_argument(lz_copy_(running, blend));
}

static bool normalize_channels(lz_normalized *result, lz_tensor t, const channel_norm *n) {
    USE_DEFAULT_FLOAT_STATE;
    op_inputs in = CHANNEL_INPUTS(t, *n);
    builder *b = in.builder;
    if (!check_channel_parameters(&in, n->spans_batch ? 2 : 3) || !check_within_components(in.at[0], 0)) return false;
    if (is_none(n->running.mean) != is_none(n->running.variance) || (!n->measures && is_none(n->running.mean)))
        return BAD_ARGUMENT(b, "it needs both a running mean and a running variance");
    if (n->eps < 0) return BAD_ARGUMENT(b, "eps must not be negative");
    moments m = n->measures ? moments_of(in_working_dtype(t), 2, n->spans_batch)
                            : (moments){for_channels(lz_detach(n->running.mean), t),
                                        for_channels(lz_detach(n->running.variance), t)};
    lz_tensor rstd = reciprocal_deviation(m.variance, n->eps);
    lz_tensor output = standardized(t, m.mean, rstd, n->weight, n->bias);
    if (!op_argument(output)) return false;
    if (!n->measures)
        return set_normalized(result, &in, output, lz_new_empty(t, LZ_INTS(0), LZ_INFER),
                              lz_new_empty(t, LZ_INTS(0), LZ_INFER));
    if (!is_none(n->running.mean) && !extent_equal(b->symbols, volume_of(t), 0)) {
        lz_tensor count = size_number(t, sample_size(t, n->spans_batch));
        lz_tensor unbiased = lz_mul(m.variance, lz_div(count, lz_add_scalar(count, -1)));
        if (!update_running(n->running.mean, m.mean, n->momentum) ||
            !update_running(n->running.variance, unbiased, n->momentum))
            return false;
    }
    return set_normalized(result, &in, output, lz_detach(raveled(m.mean)), lz_detach(raveled(rstd)));
}

lz_normalized lz_native_batch_norm(lz_tensor t, lz_tensor weight, lz_tensor bias, lz_tensor running_mean,
                                   lz_tensor running_var, bool training, double momentum, double eps) {
    channel_norm n = {weight, bias, {running_mean, running_var}, training, true, momentum, eps};
    return COMPOSED_STRUCT("native_batch_norm", lz_normalized, CHANNEL_INPUTS(t, n), normalize_channels, t, &n);
}

static lz_tensor channel_normalized(lz_tensor t, const channel_norm *n) {
    if (lz_dim(t) == 1 && extent_is(size_along(t, 0), 0)) return lz_clone(t, LZ_PRESERVE_FORMAT);
    if (n->measures && lz_dim(t) >= 2 && extent_equal(builder_for(t)->symbols, sample_size(t, n->spans_batch), 1))
        return REFUSED(t, "shape %s has only one value for each statistic", SHAPE_OF(t));
    lz_normalized all;
    return normalize_channels(&all, t, n) ? all.output : refusal(t);
}

lz_tensor lz_batch_norm(lz_tensor t, lz_tensor running_mean, lz_tensor running_var, lz_tensor weight, lz_tensor bias,
                        bool training, double momentum, double eps) {
    channel_norm n = {weight, bias, {running_mean, running_var}, training, true, momentum, eps};
    return COMPOSED("batch_norm", CHANNEL_INPUTS(t, n), channel_normalized(t, &n));
}

lz_tensor lz_instance_norm(lz_tensor t, lz_tensor running_mean, lz_tensor running_var, lz_tensor weight, lz_tensor bias,
                           bool use_input_stats, double momentum, double eps) {
    channel_norm n = {weight, bias, {running_mean, running_var}, use_input_stats, false, momentum, eps};
    return COMPOSED("instance_norm", CHANNEL_INPUTS(t, n), channel_normalized(t, &n));
}

/* ---- Others ---- */

static lz_tensor over_neighbours(lz_tensor t, int64_t size, double alpha, double beta, double k) {
    if (!has_rank(t, "the input", 3, LZ_MAX_RANK - 1) || !has_kind(t, ON_REAL)) return refusal(t);
    if (size < 1) return REFUSED(t, "the size must be positive, but is %" PRId64, size);
    if (extent_equal(builder_for(t)->symbols, volume_of(t), 0)) return lz_clone(t, LZ_PRESERVE_FORMAT);
    bool is_float = kind_of(lz_dtype_of(t)) == KIND_FLOAT;
    lz_tensor x = is_float ? in_working_dtype(t) : t;
    int64_t margins[2 * LZ_MAX_RANK] = {0};
    int count = 2 * (lz_dim(t) - 1);
    margins[count - 2] = size / 2, margins[count - 1] = (size - 1) / 2;
    lz_tensor squares = lz_pad(lz_square(x), (lz_ints){margins, count}, LZ_PAD_CONSTANT, LZ_NONE);
    lz_tensor totals = lz_sum(lz_unfold(squares, 1, size, 1), LZ_INTS(-1), false);
    lz_tensor means = (is_float ? lz_div : lz_trunc_divide)(totals, integer_for(t, size));
    return lz_to(lz_div(x, lz_pow(lz_add_scalar(lz_mul_scalar(means, alpha), k), real_for(t, beta))), inexact_dtype(t));
}

lz_tensor lz_local_response_norm(lz_tensor t, int64_t size, double alpha, double beta, double k) {
    return COMPOSED("local_response_norm", INPUTS(1, t), over_neighbours(t, size, alpha, beta, k));
}

static lz_tensor unit_vectors(lz_tensor t, double p, int64_t dim, double eps) {
    if (!has_kind(t, ON_INEXACT)) return refusal(t);
    lz_tensor x = in_working_dtype(t), length = lz_vector_norm(x, p, LZ_INTS(dim), true, LZ_INFER);
    return in_dtype_of(lz_div(x, lz_clamp(length, real_for(t, eps), LZ_NONE)), t);
}

lz_tensor lz_normalize(lz_tensor t, double p, int64_t dim, double eps) {
    return COMPOSED("normalize", INPUTS(1, t), unit_vectors(t, p, dim, eps));
}
