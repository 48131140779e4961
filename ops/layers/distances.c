/* Distances and similarities between vectors, and the losses that are made of them. */
#include "ops/layers/vocabulary.h"

/* Raising a length to `eps` leaves its derivative as it was. */
static lz_tensor direction_of(lz_tensor x, int64_t dim, double eps) {
    lz_tensor length = lz_vector_norm(x, 2, LZ_INTS(dim), true, LZ_INFER);
    return lz_div(x, with_derivative_of(at_least(length, eps), length));
}

static lz_tensor cosine(lz_tensor x1, lz_tensor x2, int64_t dim, double eps) {
    lz_tensor model = lz_add(x1, x2), both[] = {x1, x2};
    if (!has_kind(model, ON_FLOAT)) return refusal(x1);
    for (int i = 0; i < 2; i++)
        both[i] = direction_of(expanded_like(in_working_dtype(in_dtype_of(both[i], model)), model), dim, eps);
    return in_dtype_of(lz_sum(lz_mul(both[0], both[1]), LZ_INTS(dim), false), model);
}

lz_tensor lz_cosine_similarity(lz_tensor x1, lz_tensor x2, int64_t dim, double eps) {
    return COMPOSED("cosine_similarity", INPUTS(2, x1, x2), cosine(x1, x2, dim, eps));
}

static lz_tensor distance(lz_tensor x1, lz_tensor x2, double p, double eps, bool keepdim) {
    return lz_vector_norm(lz_add_scalar(lz_sub(widened_if_half(x1), widened_if_half(x2)), eps), p, LZ_INTS(-1), keepdim,
                          LZ_INFER);
}

lz_tensor lz_pairwise_distance(lz_tensor x1, lz_tensor x2, double p, double eps, bool keepdim) {
    return COMPOSED("pairwise_distance", INPUTS(2, x1, x2),
                    reduced_loss(distance(x1, x2, p, eps, keepdim), LZ_REDUCE_NONE, x1, x2));
}

static lz_tensor distances_between_rows(lz_tensor t, double p) {
    if (!has_rank(t, "the input", 2, 2) || !has_kind(t, ON_FLOAT)) return refusal(t);
    if (!isgreaterequal(p, 0)) return REFUSED(t, "p must not be negative");
    int64_t count = as_size(t, size_along(t, 0));
    lz_tensor pairs = lz_to_device(lz_triu_indices(t.context, count, count, 1, LZ_INT64), lz_device_of(t));
    lz_tensor x = in_working_dtype(t);
    lz_tensor gaps =
        lz_sub(lz_index_select(x, 0, lz_select(pairs, 0, 0)), lz_index_select(x, 0, lz_select(pairs, 0, 1)));
    return in_dtype_of(lz_vector_norm(gaps, extent_is(size_along(t, 1), 0) ? 1 : p, LZ_INTS(1), false, LZ_INFER), t);
}

lz_tensor lz_pdist(lz_tensor t, double p) {
    return COMPOSED("pdist", INPUTS(1, t), distances_between_rows(t, p));
}

static lz_tensor dot_along_rows(lz_tensor x, lz_tensor y) {
    return lz_sum(lz_mul(x, y), LZ_INTS(-1), false);
}

static lz_tensor cosine_margins(lz_tensor x1, lz_tensor x2, lz_tensor y, double margin) {
    int rank = lz_dim(y) + 1;
    if (!has_rank(y, "the target", 0, 1) || !has_rank(x1, "input1", rank, rank) || !has_rank(x2, "input2", rank, rank))
        return refusal(x1);
    lz_tensor squares =
        lz_mul(lz_add_scalar(dot_along_rows(x1, x1), 1e-12), lz_add_scalar(dot_along_rows(x2, x2), 1e-12));
    lz_tensor similarity = lz_div(dot_along_rows(x1, x2), lz_sqrt(squares));
    lz_tensor apart = filled_where(at_least(lz_add_scalar(similarity, -margin), 0), lz_ne(y, integer_for(y, -1)), 0);
    return lz_where(lz_eq(y, integer_for(y, 1)), scaled_and_shifted(similarity, -1, 1), apart);
}

lz_tensor lz_cosine_embedding_loss(lz_tensor input1, lz_tensor input2, lz_tensor target, double margin,
                                   lz_reduction reduction) {
    return COMPOSED("cosine_embedding_loss", INPUTS(3, input1, input2, target),
                    reduced_loss(cosine_margins(widened_if_half(input1), widened_if_half(input2), target, margin),
                                 reduction, input1, input2));
}

static lz_tensor triplet_margins(lz_tensor anchor, lz_tensor positive, lz_tensor negative, double margin, double p,
                                 double eps, bool swaps) {
    int rank = lz_dim(anchor);
    if (!isgreater(margin, 0)) return REFUSED(anchor, "the margin must be positive");
    if (!has_rank(positive, "the positive", rank, rank) || !has_rank(negative, "the negative", rank, rank))
        return refusal(anchor);
    lz_tensor far = distance(anchor, negative, p, eps, false);
    if (swaps) far = lz_minimum(far, distance(positive, negative, p, eps, false));
    return at_least(lz_sub(lz_add_scalar(distance(anchor, positive, p, eps, false), margin), far), 0);
}

lz_tensor lz_triplet_margin_loss(lz_tensor anchor, lz_tensor positive, lz_tensor negative, double margin, double p,
                                 double eps, bool swap, lz_reduction reduction) {
    return COMPOSED(
        "triplet_margin_loss", INPUTS(3, anchor, positive, negative),
        reduced_loss(triplet_margins(anchor, positive, negative, margin, p, eps, swap), reduction, anchor, positive));
}

static lz_tensor bilinear_form(lz_tensor x1, lz_tensor x2, lz_tensor weight, lz_tensor bias) {
    if (!has_rank(weight, "the weight", 3, 3) || !has_rank(x1, "input1", 1, LZ_MAX_RANK - 1) ||
        !have_same_dtype(x1, weight) || !have_same_dtype(x2, weight) ||
        (!is_none(bias) && !have_same_dtype(bias, weight)))
        return refusal(x1);
    lz_tensor mixed = lz_tensordot(widened_if_half(x2), widened_if_half(weight), LZ_INTS(-1), LZ_INTS(2));
    lz_tensor first = lz_unsqueeze(widened_if_half(x1), -2);
    if (!have_same_shape(lz_sum(first, LZ_INTS(-2), false), lz_sum(mixed, LZ_INTS(-2), false))) return refusal(x1);
    lz_tensor y = dot_along_rows(mixed, first);
    return in_dtype_of(is_none(bias) ? y : lz_add(y, expanded_like(bias, y)), weight);
}

lz_tensor lz_bilinear(lz_tensor input1, lz_tensor input2, lz_tensor weight, lz_tensor bias) {
    return COMPOSED("bilinear", INPUTS(3, input1, input2, weight, bias), bilinear_form(input1, input2, weight, bias));
}
