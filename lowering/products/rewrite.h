/* What the parts of the products pass share. */
#ifndef LOWERING_PRODUCTS_REWRITE_H
#define LOWERING_PRODUCTS_REWRITE_H

#include "lowering/graph/graph.h"
#include "lowering/products/products.h"

/* A contraction that has yet to be made. `x` has the axes `c.a`, and `y` the axes `c.b` and so the columns. */
typedef struct factors {
    contraction c;
    node *x, *y;
} factors;

static inline factors swapped_factors(const factors *f) {
    factors swapped = {f->c, f->y, f->x};
    swapped.c.a = f->c.b;
    swapped.c.b = f->c.a;
    return swapped;
}

/* The pass under way. Until it ends, a record's nodes are those that `builder` made. */
typedef struct product_rewrite {
    lowering *l;
    builder *builder;
    const node **sole_consumers; /* in the graph that is being rewritten */
    LIST(product_record) records;
} product_rewrite;

/* ---- axes.c ---- */

product_axes classify_axes(const contraction *c);

static inline double volume_of(const lowering *l, const contraction *c, axis_set axes) {
    return typical_volume(l, c->rank, c->sizes, axes);
}

/* A factor's strides along the contraction's axes, if what it views were stored in row-major order. */
view_info factor_addresses(const lowering *l, const node *factor, const contraction *c, axis_set axes);

/* The last run of `axes` that is one axis in both views, which may be the same. Axes of size 1 are skipped. */
axis_set last_run(const lowering *l, axis_set axes, const extent *sizes, const view_info *first,
                  const view_info *second);

/* The whole product, as implementations are asked about it. */
product_spec describe_product(const lowering *l, const factors *f);

/* ---- inline.c ---- */

node *as_sum_of_products(const product_rewrite *r, const factors *f);

/* The same, after one copy of the second factor if that lets its columns be a loop's vector. */
node *as_loops(const product_rewrite *r, factors f, const product_spec *spec);

/* ---- call_form.c ---- */

/* The product by contractions whose axes are batch, rows, columns and depth, in that order and with none of size 1.
 * Each gets a record with this offer. */
node *as_calls(product_rewrite *r, factors f, product_offer offer);

/* Whether a call can read this factor of such a contraction through the view that it is, with no copy. */
bool factor_is_addressable(const lowering *l, const node *n, int factor);

/* ---- windows.c ---- */

/* Whether the contraction slides a window over one of its factors. If so, it fills in the record's spec and factors. */
bool match_convolution(const lowering *l, const factors *f, product_record *record);

#endif
