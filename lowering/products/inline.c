/* A contraction as a sum of products, which nests fuse like any other reduction. */
#include "kernels/products/loops.h"
#include "lowering/products/rewrite.h"

node *as_sum_of_products(const product_rewrite *r, const factors *f) {
    builder *b = r->builder;
    const contraction *c = &f->c;
    lz_dtype dtype = f->widens ? wide_dtype(f) : widened(f->x->dtype);
    node *x = ir_broadcast(b, ir_cast(b, f->x, dtype), c->rank, c->sizes, c->a);
    node *y = ir_broadcast(b, ir_cast(b, f->y, dtype), c->rank, c->sizes, c->b);
    return reduce_for_target(r->l, b, OP_SUM, ir_binary(b, OP_MUL, x, y), classify_axes(c).depth);
}

/* Whether a loop can take its vectors straight from the second factor's columns. */
static bool has_adjacent_columns(const lowering *l, const factors *f) {
    axis_set columns = classify_axes(&f->c).columns;
    view_info view = factor_addresses(l, f->y, &f->c, f->c.b);
    axis_set run = last_run(l, columns, f->c.sizes, &view, &view);
    if (!run) return true;
    return extent_is(view.strides[last_axis(run)], 1) && volume_of(l, &f->c, run) == volume_of(l, &f->c, columns) &&
           !is_half(f->y->dtype);
}

/* The second factor, widened, and read from a copy that has its columns last. */
static node *with_columns_last(builder *b, const factors *f) {
    const contraction *c = &f->c;
    axis_set columns = classify_axes(c).columns;
    int order[LZ_MAX_RANK], back[LZ_MAX_RANK], count = 0;
    for (int are_columns = 0; are_columns < 2; are_columns++)
        for (int i = 0; i < c->rank; i++)
            if (has_axis(c->b, i) && has_axis(columns, i) == are_columns) order[count++] = place_in(c->b, i);
    for (int k = 0; k < count; k++) back[order[k]] = k;
    return ir_permute(b, lasting_copy(b, ir_cast(b, ir_permute(b, f->y, order), widened(f->y->dtype))), back);
}

node *as_loops(const product_rewrite *r, factors f, const product_spec *spec) {
    const lowering *l = r->l;
    bool repays_a_copy = loops_keep_b_cached(spec, l->target) &&
                         (double)spec->shape.m >= l->tuning->least_rows_for_copy &&
                         (double)spec->shape.k > l->tuning->longest_fused_sum;
    if (repays_a_copy && !has_adjacent_columns(l, &f)) f.y = with_columns_last(r->builder, &f);
    return as_sum_of_products(r, &f);
}
