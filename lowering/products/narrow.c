/* Factors in few bits: those that a call can widen for itself, and those that a prologue computes a panel at a time. */
#include "lowering/products/rewrite.h"

/* ---- Beneath a widening cast ---- */

static bool is_byte(lz_dtype dtype) {
    return dtype == LZ_INT8 || dtype == LZ_UINT8;
}

static bool widens_exactly(lz_dtype from, lz_dtype to) {
    return to == LZ_FLOAT32 ? is_half(from) || is_byte(from) : to == LZ_INT32 && is_byte(from);
}

static node *beneath_cast(node *x) {
    return x->op == OP_CAST && widens_exactly(x->operands[0]->dtype, x->dtype) ? x->operands[0] : x;
}

/* The same through a view, which moves beneath the cast. */
static node *before_widening(builder *b, node *x) {
    bool is_plain_view = x->op == OP_VIEW && extent_is(hidden_components(b->symbols, x), 0);
    if (!is_plain_view || beneath_cast(x->operands[0]) == x->operands[0]) return beneath_cast(x);
    axis_map map;
    node_map(x, &map);
    return ir_view(b, beneath_cast(x->operands[0]), &map);
}

/* A float product widens only its second factor, since it reads the first many times. */
factors narrowed_factors(builder *b, const factors *f) {
    lz_dtype dtype = f->y->dtype;
    factors narrow = {f->c, f->x, before_widening(b, f->y), .widens = true};
    if (widened(dtype) == LZ_FLOAT32 && narrow.y->dtype != LZ_FLOAT32) {
        narrow.x = ir_cast(b, f->x, LZ_FLOAT32);
        return narrow;
    }
    if (dtype != LZ_INT32 && !is_byte(dtype)) return *f;
    narrow.x = before_widening(b, f->x);
    return is_byte(narrow.x->dtype) && is_byte(narrow.y->dtype) ? narrow : *f;
}

factors factors_beneath_casts(const node *n) {
    factors f = {.x = n->operands[0], .y = beneath_cast(n->operands[1])};
    node_contraction(n, &f.c);
    if (n->dtype == LZ_INT32) f.x = beneath_cast(f.x);
    f.widens = f.y != n->operands[1];
    return f;
}

/* ---- Beneath a merge ---- */

/* Whether `view` only reorders the axes of its operand. If so, `sources` gets the operand's axis for each of its own.
 */
static bool only_permutes(const node *view, int *sources) {
    axis_map map;
    node_map(view, &map);
    axis_set seen = 0;
    for (int i = 0; i < map.rank; i++) {
        sources[i] = map.sources[i];
        if (sources[i] == NO_AXIS || has_axis(seen, sources[i]) || !extent_is(map.steps[i], 1)) return false;
        if (!extent_is(map.sizes[i], shape_of(view->operands[0])[sources[i]])) return false;
        seen |= axis_bit(sources[i]);
    }
    return map.rank == map.source_rank;
}

/* The axes of a merge's operand that become this axis of the merge. */
static axis_set merged_into(const node *merge, int axis) {
    axis_set axes = 0;
    for (int i = 0, at = 0; i < merge->operands[0]->rank; i++) {
        if (at == axis) axes |= axis_bit(i);
        at += !has_axis((axis_set)attributes_of(merge)[0], i);
    }
    return axes;
}

static node *reshaped_to(builder *b, node *x, const contraction *c, axis_set axes) {
    extent sizes[LZ_MAX_RANK];
    for (int i = 0, count = 0; i < c->rank; i++)
        if (has_axis(axes, i)) sizes[count++] = c->sizes[i];
    return ir_reshape(b, x, count_axes(axes), sizes);
}

/* A merge is stored whole, so a weight that is dequantized block by block and then flattened would be. With the
 * contraction's axes split instead, what computes the weight can share a step with the product. */
node *along_unmerged_axes(product_rewrite *r, const factors *f) {
    const lowering *l = r->l;
    const contraction *c = &f->c;
    int sources[LZ_MAX_RANK];
    for (int i = 0; i < f->y->rank; i++) sources[i] = i;
    const node *merge = f->y->op == OP_VIEW && only_permutes(f->y, sources) ? f->y->operands[0] : f->y;
    if (merge->op != OP_MERGE || is_nested_shape(l, c->rank, c->sizes)) return NULL;
    node *computed = merge->operands[0];
    bool is_large = node_volume_hint(l, merge) * dtype_bytes(merge->dtype) > l->tuning->cached_factor_bytes;
    bool fits = c->rank + computed->rank - merge->rank <= LZ_MAX_RANK;
    if (!is_pointwise(computed->op) || computed->op == OP_COPY || !is_large || !fits) return NULL;

    contraction split = {0};
    int order[LZ_MAX_RANK], placed = 0;
    for (int i = 0; i < c->rank; i++) {
        int first = split.rank;
        if (!has_axis(c->b, i)) split.sizes[split.rank++] = c->sizes[i];
        axis_set parts = has_axis(c->b, i) ? merged_into(merge, sources[place_in(c->b, i)]) : 0;
        for (; parts; parts &= parts - 1) {
            order[placed++] = first_axis(parts);
            split.sizes[split.rank++] = shape_of(computed)[first_axis(parts)];
        }
        axis_set made = first_axes(split.rank) & ~first_axes(first);
        split.a |= has_axis(c->a, i) ? made : 0;
        split.b |= has_axis(c->b, i) ? made : 0;
        split.result |= has_axis(c->result, i) ? made : 0;
    }
    builder *b = r->builder;
    factors unmerged = {split, reshaped_to(b, f->x, &split, split.a), ir_permute(b, computed, order),
                        .has_prologue = true};
    return reshaped_to(b, rewrite_matrix_product(r, unmerged, NULL), c, c->result);
}
