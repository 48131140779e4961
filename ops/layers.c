/* Norms, attention and cross entropy. */
#include <float.h>

#include "ops/products.h"
#include "support/float_state.h"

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
    for (int i = 1; i < 3; i++) {
        const tensor *p = in->at[i];
        if (p && (!check_same_shape(b, tensor_outline(p), extents_outline(&shape)) ||
                  (p->dtype != widened(x->dtype) && !check_same_dtype(x, p))))
            return false;
    }
    *axes = first_axes(x->view.rank) & ~first_axes(lead);
    return true;
}

/* `x` over its root mean square, times the weight and plus the bias. */
static node *normalized(const op_inputs *in, node *x, axis_set axes, double eps) {
    builder *b = in->builder;
    node *power = mean_over(b, squared_magnitude(b, x), axes);
    node *scale = ir_unary(b, OP_RSQRT, plus(b, power, real_like(b, power, eps)));
    if (!scale) return NULL;
    node *y = product(b, x, spread(b, ir_cast(b, scale, x->dtype), x, axes));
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
    return result_like(in.at[0], "layer_norm", normalized(&in, centred, axes, isnan(eps) ? 1e-5 : eps), NULL);
}

lz_tensor lz_rms_norm(lz_tensor t, lz_ints shape, lz_tensor weight, double eps) {
    op_inputs in = INPUTS(1, t, weight);
    axis_set axes;
    if (!take_normalized_axes(&in, shape, ON_INEXACT, &axes)) return op_failed(in.context, "rms_norm");
    const tensor *x = in.at[0];
    if (isnan(eps)) eps = real_dtype(x->dtype) == LZ_FLOAT64 ? DBL_EPSILON : FLT_EPSILON;
    axis_order order;
    return result_like(x, "rms_norm", normalized(&in, widen(in.builder, tensor_read(x)), axes, eps),
                       pointwise_order(&x, 1, x->view.rank, order));
}

/* ---- Attention ---- */

static bool check_attention(const op_inputs *in, bool is_causal) {
    builder *b = in->builder;
    const tensor *query = in->at[0], *mask = in->at[3];
    if (!b || !check_kinds(b, query->dtype, ON_FLOAT)) return false;
    int64_t rank = larger(query->view.rank, larger(in->at[1]->view.rank, in->at[2]->view.rank));
    for (int i = 0; i < 3; i++) {
        const tensor *t = in->at[i];
        if (!check_same_dtype(query, t)) return false;
        if (t->view.rank < (t->is_nested ? larger(rank, 3) : 2))
            return BAD_ARGUMENT(b, "shape %s has too few dimensions", TENSOR_SHAPE_TEXT(t));
    }
    if (mask && is_causal) return BAD_ARGUMENT(b, "it takes a mask or is causal, but not both");
    return !mask || mask->dtype == LZ_BOOL || mask->dtype == LZ_FLOAT32 || check_same_dtype(query, mask);
}

/* `causal_from` is the position of the first query if attention is causal, and otherwise NOT_CAUSAL. */
enum { NOT_CAUSAL = -1, CAUSAL_BANDS = 4, LEAST_BAND = 64 };

static node *masked_scores(builder *b, node *scores, const tensor *mask, int64_t causal_from) {
    if (!scores || (!mask && causal_from == NOT_CAUSAL)) return scores;
    outline shape = node_outline(scores);
    if (mask && !check_expands(b, tensor_outline(mask), shape)) return NULL;
    if (mask && mask->dtype != LZ_BOOL) return plus(b, scores, read_expanded(mask, scores->dtype, shape));
    node *is_visible = mask ? read_expanded(mask, LZ_BOOL, shape) : triangle_mask(b, shape, causal_from, false);
    return ir_where(b, is_visible, scores, ir_constant_like(b, scores, -INFINITY));
}

static node *attend(builder *b, node *q, node *k, node *v, const tensor *mask, int64_t causal_from, double scale) {
    USE_DEFAULT_FLOAT_STATE;
    node *scores = matrix_product(b, q, k, true);
    if (!scores) return NULL;
    extent width = shape_of(q)[q->rank - 1];
    if (isnan(scale) && is_constant(width)) scale = 1 / sqrt((double)larger(constant_of(width), 1));
    node *factor = isnan(scale) ? ir_unary(b, OP_RSQRT, extent_like(b, scores, width)) : real_like(b, scores, scale);
    axis_set keys = axis_bit(scores->rank - 1);
    scores = masked_scores(b, product(b, scores, factor), mask, causal_from);

    /* Dividing afterwards touches only the result. A row with nothing visible has a total of 0, and gives 0. */
    node *weights = ir_unary(b, OP_EXP, minus(b, scores, spread(b, finite_maximum(b, scores, keys), scores, keys)));
    node *total = ir_reduce(b, OP_SUM, weights, keys);
    node *inverse = with_unit_axes(b, reciprocal(b, replaced(b, total, with_constant(b, OP_EQ, total, 0), 1)), keys);
    node *mixed = matrix_product(b, weights, widen(b, v), false);
    return mixed ? ir_cast(b, product(b, mixed, expanded(b, inverse, node_outline(mixed))), q->dtype) : NULL;
}

static extent row_count(const node *x) {
    return shape_of(x)[x->rank - 2];
}

static node *rows_of(builder *b, node *x, int64_t start, int64_t end) {
    return ir_slice(b, x, x->rank - 2, extent_of(start), extent_of(smaller(end, constant_of(row_count(x))) - start));
}

/* Each band of queries meets only the keys up to its last, which leaves out most of what would be masked. */
static node *attend_causally(builder *b, node *q, node *k, node *v, double scale) {
    if (!q || !k || !v) return NULL;
    if (!is_constant_in(row_count(q), 2 * LEAST_BAND, INT64_MAX) || !is_constant(row_count(k)) ||
        !extent_is(row_count(k), row_count(v)))
        return attend(b, q, k, v, NULL, 0, scale);
    int64_t length = constant_of(row_count(q)), band = round_up(divide_up(length, CAUSAL_BANDS), LEAST_BAND);
    node *all = NULL;
    for (int64_t start = 0, end = band; start < length; start = end, end += band) {
        node *part =
            attend(b, rows_of(b, q, start, end), rows_of(b, k, 0, end), rows_of(b, v, 0, end), NULL, start, scale);
        if (!part) return NULL;
        axis_map place;
        map_identity(&place, part->rank, shape_of(part));
        place.starts[part->rank - 2] = extent_of(start);
        if (!all) {
            extent shape[LZ_MAX_RANK];
            for (int i = 0; i < part->rank; i++) shape[i] = i == part->rank - 2 ? row_count(q) : shape_of(part)[i];
            all = ir_constant(b, part->dtype, part->rank, shape, (number){0});
        }
        if (!(all = ir_update(b, all, &place, part))) return NULL;
    }
    return all;
}

lz_tensor lz_scaled_dot_product_attention(lz_tensor query, lz_tensor key, lz_tensor value, lz_tensor mask,
                                          bool is_causal, double scale) {
    static const char name[] = "scaled_dot_product_attention";
    op_inputs in = INPUTS(3, query, key, value, mask);
    if (!check_attention(&in, is_causal)) return op_failed(in.context, name);
    builder *b = in.builder;
    const tensor *q = in.at[0];
    node *queries = tensor_read(q), *keys = tensor_read(in.at[1]), *values = tensor_read(in.at[2]);
    node *mixed = is_causal ? attend_causally(b, queries, keys, values, scale)
                            : attend(b, queries, keys, values, in.at[3], NOT_CAUSAL, scale);

    /* Heads stay interleaved if the query's are, so that joining them again is a view. */
    axis_order room;
    const int *order = q->view.rank == 4 && mixed && mixed->rank == 4 ? pointwise_order(&q, 1, 4, room) : NULL;
    const tensor *like = in.at[1]->is_nested ? in.at[1] : in.at[2]->is_nested ? in.at[2] : q;
    return result_like(like, name, mixed, order && order[0] == 0 && order[3] == 3 ? order : NULL);
}

/* ---- Cross entropy ---- */

typedef struct losses {
    node *each;
    node *shares; /* what each counts for in a mean */
} losses;

/* `log_p` has been multiplied by the classes' weights. */
static losses probability_losses(builder *b, node *log_p, axis_set classes, const tensor *target, double smoothing) {
    if (!check_kinds(b, target->dtype, ON_FLOAT) || !check_same_shape(b, node_outline(log_p), tensor_outline(target)))
        return (losses){0};
    node *p = read_expanded(target, log_p->dtype, node_outline(log_p));
    if (smoothing > 0)
        p = plus(b, product(b, p, real_like(b, p, 1 - smoothing)),
                 ratio(b, real_like(b, p, smoothing), extent_like(b, p, reduced_count(b, p, classes))));
    node *each = ir_unary(b, OP_NEG, ir_reduce(b, OP_SUM, product(b, log_p, p), classes));
    return (losses){each, ir_constant_like(b, each, 1)};
}

static losses class_losses(builder *b, node *log_p, node *weights, int axis, const tensor *target, int64_t ignored,
                           double smoothing) {
    axis_set classes = axis_bit(axis);
    extent class_count = shape_of(log_p)[axis];
    node *totals = ir_reduce(b, OP_SUM, log_p, classes), *labels = tensor_read(target);
    if (!totals) return (losses){0};
    if (!totals->rank && target->view.rank == 1 && extent_is(target->view.sizes[0], 1))
        labels = without_axes(b, labels, 1);
    if (!labels ||
        !(target->dtype == LZ_INT64 || target->dtype == LZ_UINT8 ||
          BAD_ARGUMENT(b, "class indices must be int64, but are %s", lz_dtype_name(target->dtype))) ||
        !check_same_shape(b, node_outline(totals), node_outline(labels)) ||
        !(!extent_is(class_count, 0) || shape_is_empty(labels->rank, shape_of(labels)) ||
          BAD_INDEX(b, "there are no classes")))
        return (losses){0};
    labels = expanded(b, ir_cast(b, labels, LZ_INT64), node_outline(totals));
    node *is_ignored = equals(b, labels, integer_like(b, labels, ignored));
    node *index = with_unit_axes(b, ir_check(b, replaced(b, labels, is_ignored, 0), class_count, CHECK_INDEX), classes);
    node *picked = without_axes(b, ir_gather(b, log_p, index, axis), classes);
    if (smoothing > 0)
        picked =
            plus(b, product(b, picked, real_like(b, picked, 1 - smoothing)),
                 product(b, totals, ratio(b, real_like(b, totals, smoothing), extent_like(b, totals, class_count))));
    node *shares =
        weights ? without_axes(b, ir_gather(b, weights, index, axis), classes) : ir_constant_like(b, picked, 1);
    return (losses){replaced(b, ir_unary(b, OP_NEG, picked), is_ignored, 0), replaced(b, shares, is_ignored, 0)};
}

static node *cross_entropy(const op_inputs *in, int64_t ignored, lz_reduction reduction, double smoothing) {
    USE_DEFAULT_FLOAT_STATE;
    builder *b = in->builder;
    const tensor *logits = in->at[0], *target = in->at[1], *weight = in->at[2];
    int axis = logits->view.rank > 1;
    bool is_soft = kind_of(target->dtype) >= KIND_FLOAT;
    if (!logits->view.rank) return NO_NODE(BAD_ARGUMENT(b, "the logits need a dimension of classes"));
    if (!(smoothing >= 0 && smoothing <= 1)) return NO_NODE(BAD_ARGUMENT(b, "label smoothing must be from 0 to 1"));
    if ((unsigned)reduction > LZ_REDUCE_NONE) return NO_NODE(BAD_ARGUMENT(b, "%d is not a reduction", (int)reduction));
    if (!check_kinds(b, logits->dtype, ON_FLOAT) ||
        (weight && (!check_same_dtype(logits, weight) ||
                    !check_same_shape(b, tensor_outline(weight), (outline){1, logits->view.sizes + axis}))))
        return NULL;
    node *log_p = log_softmax_over(b, widen(b, tensor_read(logits)), axis_bit(axis)), *weights = NULL;
    if (weight) {
        weights = widen(b, tensor_read(weight));
        if (!is_soft) weights = ir_unary(b, OP_STOP_GRADIENT, weights); /* as in PyTorch */
        weights = spread(b, weights, log_p, ~axis_bit(axis));
        log_p = product(b, log_p, weights);
    }
    if (!log_p) return NULL;
    losses l = is_soft ? probability_losses(b, log_p, axis_bit(axis), target, smoothing)
                       : class_losses(b, log_p, weights, axis, target, ignored, smoothing);
    node *loss = l.each;
    if (loss && reduction != LZ_REDUCE_NONE) {
        axis_set all = first_axes(loss->rank);
        loss = ir_reduce(b, OP_SUM, loss, all);
        if (reduction == LZ_REDUCE_MEAN) loss = ratio(b, loss, ir_reduce(b, OP_SUM, l.shares, all));
    }
    return ir_cast(b, loss, logits->dtype);
}

lz_tensor lz_cross_entropy(lz_tensor logits, lz_tensor target, lz_tensor weight, int64_t ignore_index,
                           lz_reduction reduction, double label_smoothing) {
    op_inputs in = INPUTS(2, logits, target, weight);
    return plain_result(in.context, "cross_entropy",
                        in.builder ? cross_entropy(&in, ignore_index, reduction, label_smoothing) : NULL);
}
