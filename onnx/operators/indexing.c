/* Reading and writing by indices, which may count from the end. */
#include "onnx/operators/indexing.h"

#include "onnx/operators/tables.h"

static lz_tensor from_start(onnx_call *c, lz_tensor indices, lz_tensor length) {
    indices = lz_to(indices, LZ_INT64);
    return lz_where(lz_lt(indices, int_number(c, 0)), lz_add(indices, length), indices);
}

static int axis_of_input(onnx_call *c, int64_t otherwise) {
    return axis_within(c, int_attribute(c, "axis", otherwise), value_rank(c, input_value(c, 0)));
}

/* ---- Reading ---- */

lz_tensor gathered_along(lz_tensor x, int axis, lz_tensor indices) {
    lz_tensor all[LZ_MAX_RANK] = {0};
    all[axis] = indices;
    return lz_index(x, all, axis + 1);
}

static const onnx_value *gathered_items(onnx_call *c, const onnx_value *list, const onnx_value *indices) {
    onnx_value *picked = new_list(c, list->dtype, shape_of_list(indices));
    for (int i = 0; i < indices->count; i++)
        picked->items[i] = list->items[axis_within(c, indices->items[i].integer, list->count)];
    return picked;
}

static lz_tensor gather(onnx_call *c) {
    const onnx_value *x = input_value(c, 0), *indices = input_value(c, 1);
    int axis = axis_of_input(c, 0);
    EXPECT(c, kind_of(indices->dtype) == KIND_INTEGER, "indices must be integers");
    if (is_listed(x) && x->rank == 1 && is_known(indices)) return give_value(c, 0, gathered_items(c, x, indices));
    lz_tensor whole = input(c, 0);
    bool is_one_slice = is_listed(indices) && !indices->rank;
    return give_view(c, 0, x, whole,
                     is_one_slice ? lz_select(whole, axis, size_input(c, 1, 0))
                                  : gathered_along(whole, axis, input(c, 1)));
}

static lz_tensor gather_elements(onnx_call *c) {
    lz_tensor x = input(c, 0);
    int axis = axis_of_input(c, 0);
    return lz_gather(x, axis, from_start(c, input(c, 1), lz_size_of(x, axis)));
}

/* Fills a tensor of indices for each leading dimension of `x`, and returns how many. */
static int coordinates_of(onnx_call *c, lz_tensor x, lz_tensor indices, int64_t batch_rank, lz_tensor *coordinates) {
    int64_t depth = fixed_size(c, indices, -1);
    EXPECT(c, batch_rank >= 0 && batch_rank < lz_dim(indices) && depth <= rank_of(c, x) - batch_rank,
           "its indices do not fit its data");
    for (int i = 0; i < batch_rank; i++)
        coordinates[i] = with_trailing_axes(count_up_to(c, lz_size_of(indices, i)), lz_dim(indices) - 2 - i);
    for (int i = 0; i < depth; i++) coordinates[batch_rank + i] = lz_select(indices, -1, i);
    return (int)(batch_rank + depth);
}

static lz_tensor gather_nd(onnx_call *c) {
    lz_tensor x = input(c, 0), coordinates[LZ_MAX_RANK];
    return lz_index(x, coordinates, coordinates_of(c, x, input(c, 1), int_attribute(c, "batch_dims", 0), coordinates));
}

static lz_tensor compress(onnx_call *c) {
    lz_tensor x = input(c, 0), chosen = lz_select(lz_nonzero(input(c, 1)), 1, 0);
    if (!attribute_named(c, "axis")) return lz_index_select(lz_flatten(x, 0, -1), 0, chosen);
    return lz_index_select(x, axis_of_input(c, 0), chosen);
}

static lz_tensor nonzero(onnx_call *c) {
    return lz_transpose(lz_nonzero(input(c, 0)), 0, 1);
}

static lz_tensor reverse_sequence(onnx_call *c) {
    lz_tensor x = input(c, 0), lengths = input(c, 1);
    int time = axis_within(c, int_attribute(c, "time_axis", 0), 2);
    lz_tensor steps = lz_unsqueeze(count_up_to(c, lz_size_of(x, time)), 1 - time);
    lz_tensor last = lz_sub(lz_unsqueeze(lengths, time), int_number(c, 1));
    lz_tensor source = lz_where(lz_le(steps, last), lz_sub(last, steps), steps);
    return lz_take_along_dim(x, with_trailing_axes(source, rank_of(c, x) - 2), time);
}

static lz_tensor one_hot(onnx_call *c) {
    lz_tensor indices = input(c, 0), values = input(c, 2);
    const onnx_value *given = input_value(c, 1), *depth = cast_list(c, given, LZ_INT64);
    if (!depth) depth = as_list(c, tensor_value(c, lz_to(input(c, 1), LZ_INT64)));
    EXPECT(c, depth->count == 1, "its depth must be one number");
    lz_tensor length = number_of_item(c, depth->items[0], LZ_INT64);
    int rank = rank_of(c, indices) + 1, axis = axis_within(c, int_attribute(c, "axis", -1), rank);
    lz_tensor classes = with_trailing_axes(count_up_to(c, length), rank - 1 - axis);
    lz_tensor is_hot = lz_eq(lz_unsqueeze(from_start(c, indices, length), axis), classes);
    return lz_where(is_hot, lz_select(values, 0, 1), lz_select(values, 0, 0));
}

/* ---- Writing ---- */

enum { REPLACES = -1 };

static int scatter_reduction(onnx_call *c) {
    static const int reductions[] = {REPLACES,        LZ_SCATTER_SUM,  LZ_SCATTER_PROD,
                                     LZ_SCATTER_AMAX, LZ_SCATTER_AMIN, LZ_SCATTER_MEAN};
    return reductions[CHOICE(c, "reduction", 0, "none", "add", "mul", "max", "min", "mean")];
}

static lz_tensor scatter_elements(onnx_call *c) {
    lz_tensor x = input(c, 0);
    int axis = axis_of_input(c, 0), reduction = scatter_reduction(c);
    lz_tensor indices = from_start(c, input(c, 1), lz_size_of(x, axis));
    if (reduction != REPLACES) return lz_scatter_reduce(x, axis, indices, input(c, 2), reduction, true);
    return lz_scatter_(lz_clone(x, LZ_CONTIGUOUS_FORMAT), axis, indices, input(c, 2));
}

/* The other reductions take one dimension of indices, so they index a table of row-major positions first. */
static lz_tensor scatter_nd(onnx_call *c) {
    lz_tensor x = input(c, 0), updates = input(c, 2), coordinates[LZ_MAX_RANK];
    int depth = coordinates_of(c, x, input(c, 1), 0, coordinates), reduction = scatter_reduction(c);
    if (reduction == REPLACES || reduction == LZ_SCATTER_SUM)
        return lz_index_put_(lz_clone(x, LZ_CONTIGUOUS_FORMAT), coordinates, depth, updates, reduction != REPLACES);
    lz_tensor flat = lz_flatten(x, 0, -1);
    lz_extents shape = {extents_of_tensor(c, x), lz_dim(x)};
    lz_tensor positions = lz_index(lz_view(count_up_to(c, lz_size_of(flat, 0)), shape), coordinates, depth);
    return lz_view(
        lz_scatter_reduce(flat, 0, lz_flatten(positions, 0, -1), lz_flatten(updates, 0, -1), reduction, true), shape);
}

lz_tensor with_rows_at(onnx_call *c, lz_tensor cache, int axis, lz_tensor positions, lz_tensor update) {
    lz_tensor copy = lz_clone(cache, LZ_CONTIGUOUS_FORMAT);
    lz_tensor indices[] = {lz_unsqueeze(count_up_to(c, lz_size_of(cache, 0)), 1), positions};
    checked(c, lz_index_put_(lz_transpose(copy, 1, axis), indices, 2, lz_transpose(update, 1, axis), false));
    return copy;
}

static lz_tensor tensor_scatter(onnx_call *c) {
    lz_tensor cache = input(c, 0), update = input(c, 1), starts = optional_input(c, 2);
    int axis = axis_of_input(c, -2);
    EXPECT(c, axis, "its axis cannot be the batch");
    lz_tensor positions = lz_unsqueeze(count_up_to(c, lz_size_of(update, axis)), 0);
    if (is_given(starts)) positions = lz_add(positions, lz_unsqueeze(starts, 1));
    if (CHOICE(c, "mode", 0, "linear", "circular")) positions = lz_remainder(positions, lz_size_of(cache, axis));
    return with_rows_at(c, cache, axis, positions, update);
}

/* ---- Ordering ---- */

static lz_tensor top_k(onnx_call *c) {
    lz_extents k = sizes_input(c, 1, NULL);
    lz_extent count = k.count ? k.values[0] : count_attribute(c, "k", 0);
    lz_pair top = lz_topk(input(c, 0), count, axis_of_input(c, -1), int_attribute(c, "largest", 1));
    give_tensor(c, 1, top.indices);
    return top.values;
}

static lz_tensor unique(onnx_call *c) {
    bool has_axis_given = attribute_named(c, "axis");
    int axis = has_axis_given ? axis_of_input(c, 0) : 0;
    lz_tensor x = has_axis_given ? input(c, 0) : lz_flatten(input(c, 0), 0, -1);
    lz_distinct d = lz_unique(x, has_axis_given ? axis : LZ_UNSET);
    lz_tensor places = count_up_to(c, lz_size_of(x, axis));
    lz_tensor first = lz_scatter_reduce(d.counts, 0, d.inverse, places, LZ_SCATTER_AMIN, false);
    if (!int_attribute(c, "sorted", 1)) {
        lz_pair by_place = lz_sort(first, 0, false);
        first = by_place.values;
        d = (lz_distinct){lz_index_select(d.values, axis, by_place.indices),
                          lz_index_select(lz_sort(by_place.indices, 0, false).indices, 0, d.inverse),
                          lz_index_select(d.counts, 0, by_place.indices)};
    }
    give_tensor(c, 1, first);
    give_tensor(c, 2, d.inverse);
    give_tensor(c, 3, d.counts);
    return d.values;
}

/* ---- Counting n-grams ---- */

/* How often each of `grams`, [count, length], occurs in each row of `x`, with its tokens so far apart. */
static lz_tensor occurrences(lz_tensor x, lz_tensor grams, int64_t length, int64_t distance) {
    int64_t span = (length - 1) * distance + 1;
    lz_tensor runs = lz_slice(lz_unfold(x, -1, span, 1), -1, 0, span, distance);
    return lz_sum(lz_all(lz_eq(lz_unsqueeze(runs, -2), grams), LZ_INTS(-1), false), LZ_INTS(-2), false);
}

static lz_tensor tensor_of_ints(onnx_call *c, lz_ints values) {
    return lz_from_data(c->context, values.values, LZ_INTS(values.count), LZ_INT64);
}

static lz_tensor weighted_counts(onnx_call *c, lz_tensor counts) {
    enum { TF, IDF };
    int mode = CHOICE(c, "mode", TF, "TF", "IDF", "TFIDF");
    const attribute *weights = attribute_named(c, "weights");
    counts = lz_to(mode == IDF ? lz_sign(counts) : counts, LZ_FLOAT32);
    if (mode == TF || !weights) return counts;
    return lz_mul(counts, lz_from_data(c->context, weights->reals, LZ_INTS(weights->real_count), LZ_FLOAT32));
}

/* The pool has all the n-grams, by length, and `ngram_counts` says where each length starts. */
static lz_tensor tf_idf_vectorizer(onnx_call *c) {
    lz_ints pool = ints_attribute(c, "pool_int64s"), starts = ints_input(c, 1, "ngram_counts");
    lz_ints columns = ints_input(c, 1, "ngram_indexes");
    lz_tensor x = input(c, 0), all_grams = tensor_of_ints(c, pool), all_columns = tensor_of_ints(c, columns);
    int64_t tokens = fixed_size(c, x, -1), first = 0;
    lz_extent *sizes = extents_of_tensor(c, x), *width = &sizes[lz_dim(x) - 1];
    *width = 0;
    for (int i = 0; i < columns.count; i++) *width = larger(*width, columns.values[i] + 1);
    lz_tensor counts = lz_zeros(c->context, (lz_extents){sizes, lz_dim(x)}, LZ_INT64);
    for (int length = 1; length <= starts.count && length <= int_attribute(c, "max_gram_length", 0); length++) {
        int64_t start = starts.values[length - 1],
                count = ((length < starts.count ? starts.values[length] : pool.count) - start) / length;
        lz_tensor grams =
            checked(c, lz_reshape(lz_narrow(all_grams, 0, start, count * length), LZ_INTS(count, length)));
        int64_t most_skipped = length == 1 ? 0 : int_attribute(c, "max_skip_count", 0);
        bool is_wanted = length >= int_attribute(c, "min_gram_length", 0);
        for (int64_t skipped = 0; is_wanted && skipped <= most_skipped && (length - 1) * (skipped + 1) < tokens;
             skipped++) {
            count_node(c->run);
            checked(c, lz_index_add_(counts, -1, lz_narrow(all_columns, 0, first, count),
                                     occurrences(x, grams, length, skipped + 1)));
        }
        first += count;
    }
    return weighted_counts(c, counts);
}

static const char *tf_idf_lacks(onnx_call *c) {
    return attribute_named(c, "pool_strings") ? "strings" : NULL;
}

const onnx_operator indexing_operators[] = {
    {"Gather", gather},
    {"GatherElements", gather_elements},
    {"GatherND", gather_nd},
    {"Compress", compress},
    {"NonZero", nonzero},
    {"ReverseSequence", reverse_sequence},
    {"OneHot", one_hot},
    {"Scatter", scatter_elements},
    {"ScatterElements", scatter_elements},
    {"ScatterND", scatter_nd},
    {"TensorScatter", tensor_scatter},
    {"TopK", top_k},
    {"Unique", unique},
    {"TfIdfVectorizer", tf_idf_vectorizer, .lacks = tf_idf_lacks},
    {0},
};
