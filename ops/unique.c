/* The distinct elements or slices of a tensor, as compositions of sorting and nonzero. */
#include "ops/arguments.h"

static int64_t length_of(lz_tensor t) {
    return lz_as_size(lz_size_of(t, 0));
}

/* Whether each item along dimension 0 differs from the one before it, as the first does. */
static lz_tensor differs_from_previous(lz_tensor t) {
    lz_tensor places = lz_arange(lz_int(t.context, 0), lz_size_of(t, 0), lz_int(t.context, 1), LZ_INT64);
    lz_tensor previous =
        lz_index_select(t, 0, lz_clamp(lz_sub(places, lz_int(t.context, 1)), lz_int(t.context, 0), LZ_NONE));
    lz_tensor is_first = lz_eq(places, lz_int(t.context, 0));
    return lz_logical_or(lz_ne(t, previous), lz_dim(t) == 2 ? lz_unsqueeze(is_first, 1) : is_first);
}

/* Numbers the runs from 0. */
static lz_tensor run_numbers(lz_tensor starts_run) {
    return lz_sub(lz_cumsum(starts_run, 0), lz_int(starts_run.context, 1));
}

/* Moves what `sorted` has for each sorted item back to where that item came from. */
static lz_tensor unsorted(lz_tensor sorted, lz_tensor order) {
    return lz_scatter_(lz_zeros_like(sorted, LZ_INFER, LZ_CONTIGUOUS_FORMAT), 0, order, sorted);
}

/* Each element's place among the distinct ones of its column. */
static lz_tensor column_ranks(lz_tensor matrix) {
    lz_pair sorted = lz_sort(matrix, 0, false);
    return unsorted(run_numbers(differs_from_previous(sorted.values)), sorted.indices);
}

/* A key for each row, in their lexicographic order. Each round makes one column of two neighbours' ranks. */
static lz_tensor row_keys(lz_tensor rows) {
    for (int64_t width = lz_size(rows, 1); width > 1; width = (width + 1) / 2) {
        lz_tensor ranks = lz_pad(column_ranks(rows), LZ_INTS(0, width % 2), LZ_PAD_CONSTANT, LZ_NONE);
        lz_tensor major = lz_mul(lz_slice(ranks, 1, 0, LZ_UNSET, 2), lz_size_of(rows, 0));
        rows = lz_add(major, lz_slice(ranks, 1, 1, LZ_UNSET, 2));
    }
    return lz_select(rows, 1, 0);
}

static lz_tensor as_rows(lz_tensor items) {
    return lz_dim(items) == 1 ? lz_unsqueeze(items, 1) : lz_flatten(items, 1, -1);
}

/* For the items along dimension 0. */
static lz_distinct distinct_items(lz_tensor items, bool sorts) {
    lz_tensor order = LZ_NONE;
    if (sorts) {
        order = lz_sort(row_keys(as_rows(items)), 0, false).indices;
        items = lz_index_select(items, 0, order);
    }
    lz_tensor starts_run = lz_any(differs_from_previous(as_rows(items)), LZ_INTS(1), false);
    lz_tensor starts = lz_select(lz_nonzero(starts_run), 1, 0), runs = run_numbers(starts_run);
    lz_tensor counts = lz_new_zeros(starts, LZ_INTS(length_of(starts)), LZ_INT64);
    lz_scatter_add_(counts, 0, runs, lz_ones_like(runs, LZ_INFER, LZ_CONTIGUOUS_FORMAT));
    return (lz_distinct){lz_index_select(items, 0, starts), sorts ? unsorted(runs, order) : runs, counts};
}

static lz_tensor shaped_like(lz_tensor t, lz_tensor like) {
    int64_t sizes[LZ_MAX_RANK];
    for (int i = 0; i < lz_dim(like); i++) sizes[i] = lz_as_size(lz_size_of(like, i));
    return lz_reshape(t, (lz_ints){sizes, lz_dim(like)});
}

static bool check_items(const tensor *t, int64_t dim, bool sorts) {
    builder *b = builder_of(t);
    int axis;
    if (!check_within_components(t, 0) || !check_kinds(b, t->dtype, sorts ? ON_ORDERED : ON_ANY)) return false;
    if (dim == LZ_UNSET) return true;
    if (!t->view.rank) return BAD_INDEX(b, "a 0-d tensor has no dimensions");
    if (!take_dim(b, dim, t->view.rank, &axis)) return false;
    for (int i = 0; i < t->view.rank; i++)
        if (i != axis && !extent_at_most(b->symbols, 1, t->view.sizes[i]))
            return BAD_ARGUMENT(b, "the slices of %s along dimension %d are empty", TENSOR_SHAPE_TEXT(t), axis);
    return true;
}

static lz_distinct distinct(lz_tensor t, const char *name, int64_t dim, bool sorts) {
    const tensor *x = op_argument(t);
    if (!x || !check_items(x, dim, sorts)) {
        lz_tensor error = op_failed(t.context, name);
        return (lz_distinct){error, error, error};
    }
    composite c = composite_begin(t.context, name);
    lz_distinct d =
        distinct_items(dim == LZ_UNSET ? lz_flatten(t, 0, -1) : lz_movedim(t, LZ_INTS(dim), LZ_INTS(0)), sorts);
    d.inverse = lz_keep(dim == LZ_UNSET ? shaped_like(d.inverse, t) : d.inverse);
    lz_keep(d.counts);
    lz_distinct kept = d;
    d.values = composite_end(c, dim == LZ_UNSET ? d.values : lz_movedim(d.values, LZ_INTS(0), LZ_INTS(dim)));
    d.inverse = lz_alias(kept.inverse);
    d.counts = lz_alias(kept.counts);
    lz_release(kept.inverse);
    lz_release(kept.counts);
    return d;
}

lz_distinct lz_unique(lz_tensor t, int64_t dim) {
    return distinct(t, "unique", dim, true);
}

lz_distinct lz_unique_consecutive(lz_tensor t, int64_t dim) {
    return distinct(t, "unique_consecutive", dim, false);
}
