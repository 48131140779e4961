/* Scaled dot product attention. */
#include "ir/writes.h"
#include "ops/layers/vocabulary.h"
#include "ops/products.h"
#include "support/float_state.h"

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

static node *masked_scores(builder *b, node *scores, const tensor *mask, extent causal_from) {
    if (!scores || (!mask && extent_is(causal_from, NOT_CAUSAL))) return scores;
    outline shape = node_outline(scores);
    if (mask && !check_expands(b, tensor_outline(mask), shape)) return NULL;
    if (mask && mask->dtype != LZ_BOOL) return plus(b, scores, read_expanded(mask, scores->dtype, shape));
    node *is_visible = mask ? read_expanded(mask, LZ_BOOL, shape) : triangle_mask(b, shape, causal_from, false);
    return ir_where(b, is_visible, scores, ir_constant_like(b, scores, -INFINITY));
}

typedef struct weighting {
    double scale, dropout;
} weighting;

static node *attend(builder *b, node *q, node *k, node *v, const tensor *mask, extent causal_from, weighting how) {
    USE_DEFAULT_FLOAT_STATE;
    node *scores = matrix_product(b, q, k, true);
    if (!scores) return NULL;
    double scale = how.scale;
    extent width = shape_of(q)[q->rank - 1];
    if (isnan(scale) && is_constant(width)) scale = 1 / sqrt((double)larger(constant_of(width), 1));
    node *factor = isnan(scale) ? ir_unary(b, OP_RSQRT, extent_like(b, scores, width)) : real_like(b, scores, scale);
    axis_set keys = axis_bit(scores->rank - 1);
    scores = masked_scores(b, product(b, scores, factor), mask, causal_from);

    /* Dividing afterwards touches only the result. A row with nothing visible has a total of 0, and gives 0. */
    node *weights = ir_unary(b, OP_EXP, minus(b, scores, spread(b, finite_maximum(b, scores, keys), scores, keys)));
    node *total = ir_reduce(b, OP_SUM, weights, keys);
    node *inverse = with_unit_axes(b, reciprocal(b, replaced(b, total, with_constant(b, OP_EQ, total, 0), 1)), keys);
    if (how.dropout != 0) weights = product(b, weights, dropout_factors(b, weights, how.dropout));
    node *mixed = matrix_product(b, weights, widen(b, v), false);
    return mixed ? ir_cast(b, product(b, mixed, expanded(b, inverse, node_outline(mixed))), q->dtype) : NULL;
}

static extent row_count(const node *x) {
    return shape_of(x)[x->rank - 2];
}

static node *rows_of(builder *b, node *x, extent start, extent end) {
    symbols *s = b->symbols;
    return ir_slice(b, x, x->rank - 2, start, extent_sub(s, end, start));
}

/* Each band of queries meets only the keys up to its last, which leaves out most of what would be masked. A free length
 * has every band, so that it needs no guard, and a short one leaves the later bands empty. Dropout has none,
 * so that its draws do not depend on whether the length is free. */
static node *attend_causally(builder *b, node *q, node *k, node *v, weighting how) {
    if (!q || !k || !v) return NULL;
    symbols *s = b->symbols;
    extent length = row_count(q);
    if (how.dropout != 0 || is_constant_in(length, 0, 2 * LEAST_BAND - 1) || !is_dense(s, q) || !is_dense(s, k) ||
        !extent_is(row_count(k), row_count(v)))
        return attend(b, q, k, v, NULL, extent_of(0), how);
    int64_t granule = (int64_t)CAUSAL_BANDS * LEAST_BAND;
    extent band =
        extent_mul(s, extent_floor_quotient(s, extent_add(s, length, granule - 1), extent_of(granule)), LEAST_BAND);
    node *all = NULL;
    extent start = extent_of(0);
    for (int i = 1; !extent_is(start, length); i++) {
        extent reach = extent_mul(s, band, i), end = i == CAUSAL_BANDS ? length : extent_minimum(s, reach, length);
        extent seen = extent_minimum(s, end, row_count(k));
        node *part = attend(b, rows_of(b, q, start, end), rows_of(b, k, extent_of(0), seen),
                            rows_of(b, v, extent_of(0), seen), NULL, start, how);
        if (!part) return NULL;
        extent shape[LZ_MAX_RANK], starts[LZ_MAX_RANK] = {0};
        for (int axis = 0; axis < part->rank; axis++)
            shape[axis] = axis == part->rank - 2 ? length : shape_of(part)[axis];
        starts[part->rank - 2] = start;
        all = placed(b, all ? all : ir_constant(b, part->dtype, part->rank, shape, (number){0}), starts, part);
        if (!all) return NULL;
        start = end;
    }
    return all;
}

static lz_tensor attention(lz_tensor query, lz_tensor key, lz_tensor value, lz_tensor mask, bool is_causal,
                           weighting how) {
    static const char name[] = "scaled_dot_product_attention";
    op_inputs in = INPUTS(3, query, key, value, mask);
    if (!check_attention(&in, is_causal)) return op_failed(in.context, name);
    builder *b = in.builder;
    const tensor *q = in.at[0];
    node *queries = tensor_read(q), *keys = tensor_read(in.at[1]), *values = tensor_read(in.at[2]);
    node *mixed = is_causal ? attend_causally(b, queries, keys, values, how)
                            : attend(b, queries, keys, values, in.at[3], extent_of(NOT_CAUSAL), how);

    /* Heads stay interleaved if the query's are, so that joining them again is a view. */
    axis_order room;
    const int *order = q->view.rank == 4 && mixed && mixed->rank == 4 ? pointwise_order(&q, 1, 4, room) : NULL;
    const tensor *like = in.at[1]->is_nested ? in.at[1] : in.at[2]->is_nested ? in.at[2] : q;
    return result_like(like, name, mixed, order && order[0] == 0 && order[3] == 3 ? order : NULL);
}

/* ---- Grouped queries ---- */

enum { HEADS = -3 };

static extent heads_of(const tensor *t) {
    return t->view.sizes[t->view.rank + HEADS];
}

static bool check_groups(const op_inputs *in) {
    builder *b = in->builder;
    for (int i = 0; i < 3; i++) {
        const tensor *t = in->at[i];
        if (t->view.rank < 3 + t->is_nested || is_ragged(b->symbols, heads_of(t)))
            return BAD_ARGUMENT(b, "shape %s has no dimension of heads", TENSOR_SHAPE_TEXT(t));
        int64_t heads = extent_pin(b->symbols, heads_of(t)), query_heads = extent_pin(b->symbols, heads_of(in->at[0]));
        if (heads != query_heads && (!heads || query_heads % heads))
            return BAD_ARGUMENT(b, "%" PRId64 " heads of keys or values do not divide %" PRId64 " of queries", heads,
                                query_heads);
    }
    const tensor *mask = in->at[3];
    return !mask || mask->view.rank < 3 || extent_equal(b->symbols, heads_of(mask), 1) ||
           extent_equal(b->symbols, heads_of(mask), heads_of(in->at[0])) ||
           BAD_ARGUMENT(b, "a mask of shape %s has neither one head nor the query's", TENSOR_SHAPE_TEXT(mask));
}

/* The heads of `t` in `groups` runs. A mask may have one head, or none. */
static lz_tensor in_groups(lz_tensor t, int64_t groups) {
    if (is_none(t) || lz_dim(t) < -HEADS) return t;
    return lz_size(t, HEADS) == 1 ? lz_unsqueeze(t, HEADS) : lz_unflatten(t, HEADS, LZ_INTS(groups, -1));
}

/* Each head of `t` as many times in a row as makes `count` heads. */
static lz_tensor with_heads(lz_tensor t, int64_t count) {
    int64_t heads = lz_size(t, HEADS), widened[LZ_MAX_RANK + 1];
    if (heads == 1 || heads == count) return t;
    int rank = lz_dim(t) + 1;
    for (int i = 0; i < rank; i++) widened[i] = i == rank + HEADS ? count / heads : -1;
    return lz_flatten(lz_expand(lz_unsqueeze(t, HEADS), (lz_ints){widened, rank}), HEADS - 1, HEADS);
}

/* A group is one more batch dimension, over which its key and value are broadcast and so never copied. */
static lz_tensor grouped_attention(lz_tensor query, lz_tensor key, lz_tensor value, lz_tensor mask, bool is_causal,
                                   weighting how) {
    op_inputs in = INPUTS(3, query, key, value, mask);
    if (!check_attention(&in, is_causal) || !check_groups(&in)) return op_failed(in.context, "grouped_query_attention");
    lz_scope scope = lz_scope_begin(in.context);
    int64_t heads = lz_size(query, HEADS), key_heads = lz_size(key, HEADS), value_heads = lz_size(value, HEADS);
    if (key_heads != value_heads || key_heads == heads || !heads) {
        key = with_heads(key, heads);
        value = with_heads(value, heads);
        return lz_scope_return(scope, attention(query, key, value, mask, is_causal, how));
    }
    lz_tensor mixed = attention(in_groups(query, key_heads), lz_unsqueeze(key, HEADS), lz_unsqueeze(value, HEADS),
                                in_groups(mask, key_heads), is_causal, how);
    return lz_scope_return(scope, lz_flatten(mixed, HEADS - 1, HEADS));
}

lz_tensor lz_attention_with_dropout(lz_tensor query, lz_tensor key, lz_tensor value, lz_tensor mask, double dropout_p,
                                    bool is_causal, double scale, bool enable_gqa) {
    return (enable_gqa ? grouped_attention : attention)(query, key, value, mask, is_causal,
                                                        (weighting){scale, dropout_p});
}

lz_tensor lz_scaled_dot_product_attention(lz_tensor query, lz_tensor key, lz_tensor value, lz_tensor mask,
                                          bool is_causal, double scale) {
    return attention(query, key, value, mask, is_causal, (weighting){scale});
}

lz_tensor lz_grouped_query_attention(lz_tensor query, lz_tensor key, lz_tensor value, lz_tensor mask, bool is_causal,
                                     double scale) {
    return grouped_attention(query, key, value, mask, is_causal, (weighting){scale});
}
