/* A contraction seen as a matrix product. */
#include <math.h>

#include "lowering/products/rewrite.h"

product_axes classify_axes(const contraction *c) {
    return (product_axes){.batch = c->a & c->b & c->result,
                          .rows = c->result & ~c->b,
                          .columns = c->result & ~c->a,
                          .depth = first_axes(c->rank) & ~c->result};
}

view_info factor_addresses(const lowering *l, const node *factor, const contraction *c, axis_set axes) {
    const node *source = factor->op == OP_VIEW ? factor->operands[0] : factor;
    axis_map spread, own, both;
    map_broadcast(&spread, c->rank, c->sizes, axes);
    if (factor->op == OP_VIEW)
        node_map(factor, &own);
    else
        map_identity(&own, factor->rank, shape_of(factor));
    map_compose(l->symbols, &spread, &own, &both);
    extent strides[LZ_MAX_RANK];
    view_info view;
    shape_strides(l->symbols, source->rank, shape_of(source), strides);
    map_addresses(l->symbols, &both, strides, &view);
    return view;
}

static bool continues(const lowering *l, const view_info *view, const extent *sizes, int outer, int inner) {
    return extent_is(view->strides[outer], extent_mul(l->symbols, view->strides[inner], sizes[inner]));
}

axis_set last_run(const lowering *l, axis_set axes, const extent *sizes, const view_info *first,
                  const view_info *second) {
    axis_set run = 0;
    for (int i = LZ_MAX_RANK - 1; i >= 0; i--) {
        if (!has_axis(axes, i) || extent_is(sizes[i], 1)) continue;
        int inner = first_axis(run);
        if (run && !(continues(l, first, sizes, i, inner) && continues(l, second, sizes, i, inner))) break;
        run |= axis_bit(i);
    }
    return run;
}

static int64_t count_along(const lowering *l, const contraction *c, axis_set axes) {
    return (int64_t)fmin(volume_of(l, c, axes), (double)LZ_MAX_ELEMENTS);
}

static bool varies_along(const contraction *c, axis_set axes) {
    for (int i = 0; i < c->rank; i++)
        if (has_axis(axes, i) && !is_constant(c->sizes[i])) return true;
    return false;
}

static int64_t typical_stride(const lowering *l, const view_info *view, axis_set axes) {
    return axes ? typical(l, view->strides[last_axis(axes)]) : 0;
}

/* A is taken to be dense, since it is copied if it is not. */
product_spec describe_sizes(const lowering *l, const contraction *c, lz_dtype dtype) {
    product_axes axes = classify_axes(c);
    int64_t m = count_along(l, c, axes.rows), n = count_along(l, c, axes.columns), k = count_along(l, c, axes.depth);
    return (product_spec){.dtype = dtype,
                          .shape = {m, n, k, .a_row = k, .a_column = 1, .c_row = n},
                          .batch = count_along(l, c, axes.batch),
                          .total_m = m,
                          .total_n = n,
                          .rows_vary = varies_along(c, axes.rows),
                          .columns_vary = varies_along(c, axes.columns),
                          .depth_varies = varies_along(c, axes.depth)};
}

product_spec describe_product(const lowering *l, const factors *f) {
    const contraction *c = &f->c;
    product_axes axes = classify_axes(c);
    product_spec spec = describe_sizes(l, c, f->widens ? wide_dtype(f) : f->y->dtype);
    view_info b = factor_addresses(l, f->y, c, c->b);
    spec.shape.b_row = typical_stride(l, &b, axes.depth);
    spec.shape.b_column = typical_stride(l, &b, last_run(l, axes.columns, c->sizes, &b, &b));
    spec.widens = f->widens;
    spec.narrow_dtypes[0] = f->x->dtype;
    spec.narrow_dtypes[1] = f->y->dtype;
    return spec;
}
