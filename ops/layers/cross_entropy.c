/* Losses for classes. */
#include "ops/layers/vocabulary.h"
#include "support/float_state.h"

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

/* Unless `takes_logits`, the first input is the logarithms of probabilities. */
static node *cross_entropy(const op_inputs *in, bool takes_logits, int64_t ignored, lz_reduction reduction,
                           double smoothing) {
    USE_DEFAULT_FLOAT_STATE;
    builder *b = in->builder;
    const tensor *logits = in->at[0], *target = in->at[1], *weight = in->at[2];
    int axis = logits->view.rank > 1;
    bool is_soft = takes_logits && kind_of(target->dtype) >= KIND_FLOAT;
    if (!logits->view.rank) return NO_NODE(BAD_ARGUMENT(b, "the logits need a dimension of classes"));
    if (!(smoothing >= 0 && smoothing <= 1)) return NO_NODE(BAD_ARGUMENT(b, "label smoothing must be from 0 to 1"));
    if (!check_reduction(b, reduction) || !check_kinds(b, logits->dtype, ON_FLOAT) ||
        (weight && (!check_same_dtype(logits, weight) ||
                    !check_same_shape(b, tensor_outline(weight), (outline){1, logits->view.sizes + axis}))))
        return NULL;
    node *log_p = widen(b, tensor_read(logits)), *weights = NULL;
    if (takes_logits) log_p = log_softmax_over(b, log_p, axis_bit(axis));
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
                        in.builder ? cross_entropy(&in, true, ignore_index, reduction, label_smoothing) : NULL);
}

lz_tensor lz_nll_loss(lz_tensor t, lz_tensor target, lz_tensor weight, int64_t ignore_index, lz_reduction reduction) {
    op_inputs in = INPUTS(2, t, target, weight);
    return plain_result(in.context, "nll_loss",
                        in.builder ? cross_entropy(&in, false, ignore_index, reduction, 0) : NULL);
}
