/* Connectionist temporal classification: a scan over time that sums all alignments of each target. The states of a
 * target are its labels, with a blank before, between and after them. */
#include "ops/layers/vocabulary.h"

/* The logarithm of 0, kept finite so that its derivatives are. */
#define IMPOSSIBLE (-1e30)

static lz_tensor moved_on(lz_tensor states, int64_t steps) {
    lz_tensor padded = lz_pad(states, LZ_INTS(steps, 0), LZ_PAD_CONSTANT, real_for(states, IMPOSSIBLE));
    return trimmed(padded, -1, 0, steps);
}

/* Its arguments are the logarithms of the states' probabilities, those of their labels now, and which items go on. */
static int advance(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *may_skip) {
    (void)count;
    lz_tensor skipping = lz_where(*(lz_tensor *)may_skip, moved_on(args[0], 2), lz_float(ctx, IMPOSSIBLE));
    lz_tensor arriving = lz_logaddexp(lz_logaddexp(args[0], moved_on(args[0], 1)), skipping);
    results[0] = lz_where(args[2], at_least(lz_add(arriving, args[1]), IMPOSSIBLE), args[0]);
    return 1;
}

/* [item, label], from targets that may lie end to end. What is past a target's length is the blank. */
static lz_tensor padded_targets(lz_tensor targets, lz_tensor lengths, int64_t blank) {
    extent longest = size_along(targets, -1);
    if (lz_dim(targets) == 1 && !demand_size(lz_max_all(lengths), &longest)) return refusal(targets);
    lz_tensor places = counting(targets, longest), is_past = lz_ge(places, lengths);
    if (lz_dim(targets) == 1)
        targets = lz_take(targets, filled_where(lz_add(lz_sub(lz_cumsum(lengths, 0), lengths), places), is_past, 0));
    return have_same_shape(targets, is_past) ? filled_where(lz_to(targets, LZ_INT64), is_past, blank)
                                             : refusal(targets);
}

static lz_tensor labels_of_states(lz_tensor labels, int64_t blank) {
    lz_tensor blanks = lz_full_like(labels, integer_for(labels, blank), LZ_INFER, LZ_CONTIGUOUS_FORMAT);
    lz_tensor pairs = lz_flatten(lz_stack((lz_tensor[]){blanks, labels}, 2, -1), 1, 2);
    return lz_pad(pairs, LZ_INTS(0, 1), LZ_PAD_CONSTANT, integer_for(labels, blank));
}

/* `x` is [time, item, class], and the lengths are columns. */
static lz_tensor alignment_losses(lz_tensor x, lz_tensor labels, lz_tensor durations, lz_tensor lengths,
                                  int64_t blank) {
    lz_tensor states = labels_of_states(labels, blank), zero = integer_for(x, 0), never = real_for(x, IMPOSSIBLE);
    lz_tensor two_before = trimmed(lz_pad(states, LZ_INTS(2, 0), LZ_PAD_CONSTANT, integer_for(x, blank)), 1, 0, 2);
    lz_tensor may_skip = lz_ne(states, two_before), which = positions_along(states, 1);
    lz_tensor emitted = lz_gather(x, 2, lz_expand(states, LZ_INTS(as_size(x, size_along(x, 0)), -1, -1)));
    lz_tensor goes_on = lz_lt(along_axis(counting(x, size_along(x, 0)), 0, 3), durations);
    lz_tensor args[] = {lz_mul(in_dtype_of(lz_gt(which, zero), x), never), emitted, goes_on}, last;
    lz_function body = {advance, &may_skip};
    if (lz_scan(x.context, body, (lz_scan_options){1}, args, COUNT_OF(args), &last, 1) < 0)
        return op_call_failed(x.context);
    lz_tensor end = lz_add(lengths, lengths);
    lz_tensor is_final = lz_logical_or(lz_eq(which, end), lz_eq(lz_add(which, integer_for(x, 1)), end));
    lz_tensor losses = lz_neg(lz_logsumexp(lz_where(is_final, last, never), LZ_INTS(1), false));
    if (!may_be_differentiated(x)) return losses;
    /* PyTorch's derivative has this term too, which a log_softmax before it cancels. */
    lz_tensor totals = lz_sum(lz_where(goes_on, lz_exp(x), zero), LZ_INTS(0, 2), false);
    return with_derivative_of(losses, lz_add(losses, totals));
}

static lz_tensor as_column(lz_tensor lengths, extent greatest) {
    return lz_unsqueeze(raveled(checked_classes(lengths, extent_add(builder_for(lengths)->symbols, greatest, 1))), 1);
}

static lz_tensor ctc(lz_tensor t, lz_tensor targets, lz_tensor durations, lz_tensor lengths, int64_t blank,
                     lz_reduction reduction, bool zeroes_infinity) {
    if (!has_rank(t, "log_probs", 2, 3) || !has_kind(t, ON_FLOAT) || !has_rank(targets, "the targets", 1, 2) ||
        !has_kind(targets, ON_INT))
        return refusal(t);
    if (blank < 0 || extent_at_most(builder_for(t)->symbols, size_along(t, -1), bounded(blank)))
        return REFUSED(t, "the blank %" PRId64 " is no class of shape %s", blank, SHAPE_OF(t));
    lz_tensor x = in_working_dtype(lz_dim(t) == 2 ? lz_unsqueeze(t, 1) : t);
    durations = as_column(durations, size_along(x, 0));
    lengths = as_column(lengths, size_along(targets, -1));
    if (!have_same_shape(durations, lengths) ||
        !have_same_shape(durations, lz_sum(lz_sum(x, LZ_INTS(0), false), LZ_INTS(1), true)))
        return refusal(t);
    if (lz_dim(t) == 2 && lz_dim(targets) == 1) targets = lz_unsqueeze(targets, 0);
    lz_tensor losses = alignment_losses(x, padded_targets(targets, lengths, blank), durations, lengths, blank);
    losses = lz_where(exceeds(losses, IMPOSSIBLE / -2), real_for(t, zeroes_infinity ? 0 : INFINITY), losses);
    if (reduction == LZ_REDUCE_MEAN) losses = lz_div(losses, lz_maximum(raveled(lengths), integer_for(t, 1)));
    return reduced_loss(lz_dim(t) == 2 ? lz_select(losses, 0, 0) : losses, reduction, t, t);
}

lz_tensor lz_ctc_loss(lz_tensor log_probs, lz_tensor targets, lz_tensor input_lengths, lz_tensor target_lengths,
                      int64_t blank, lz_reduction reduction, bool zero_infinity) {
    return COMPOSED("ctc_loss", INPUTS(4, log_probs, targets, input_lengths, target_lengths),
                    ctc(log_probs, targets, input_lengths, target_lengths, blank, reduction, zero_infinity));
}
