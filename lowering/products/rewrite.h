/* What the parts of the products pass share. */
#ifndef LOWERING_PRODUCTS_REWRITE_H
#define LOWERING_PRODUCTS_REWRITE_H

#include "ir/packed.h"
#include "lowering/graph/graph.h"
#include "lowering/products/products.h"

/* A contraction that has yet to be made. `x` has the axes `c.a`, and `y` the axes `c.b` and so the columns. */
typedef struct factors {
    contraction c;
    node *x, *y;
    bool widens;       /* they are narrower than the product's dtype, and the call is to widen them */
    bool has_prologue; /* `y` is to be computed a panel at a time, so threads must share out the columns */
} factors;

static inline factors swapped_factors(const factors *f) {
    factors swapped = {f->c, f->y, f->x};
    swapped.c.a = f->c.b;
    swapped.c.b = f->c.a;
    return swapped;
}

static inline bool is_product(const node *n) {
    return n->op == OP_CONTRACT || n->op == OP_QUANTIZED_PRODUCT;
}

/* The pass under way. Until it ends, a record's nodes are those that `builder` made. */
typedef struct product_rewrite {
    lowering *l;
    builder *builder;
    const node **sole_consumers; /* in the graph that is being rewritten */
    LIST(product_record) records;
    LIST(const node *) inputs;
    LIST(weight_state) weights;
    matmul_precision precision; /* of the contraction in hand */
    bool has_pixel_rows;        /* likewise; see product_record */
    bool has_convolved;         /* an earlier one is a convolution by a call */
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

/* The whole product, as implementations are asked about it. The first leaves out how B lies in memory. */
product_spec describe_sizes(const lowering *l, const contraction *c, lz_dtype dtype);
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
bool factor_is_addressable(const lowering *l, const factors *f, int factor);

/* ---- narrow.c ---- */

/* The dtype in which narrow factors are multiplied. */
static inline lz_dtype wide_dtype(const factors *f) {
    return kind_of(f->x->dtype) == KIND_FLOAT ? LZ_FLOAT32 : LZ_INT32;
}

/* The factors as they are before they are widened, with `widens` set; or as they were, if neither is narrow. */
factors narrowed_factors(builder *b, const factors *f);

/* The same for a contraction that as_calls made from such factors. */
factors factors_beneath_casts(const node *n);

/* The contraction along the axes that its second factor has before they are merged; or NULL if it has no such need. */
node *along_unmerged_axes(product_rewrite *r, const factors *f);

/* ---- quantized.c ---- */

/* An OP_QUANTIZED_PRODUCT as a call, with no axis of size 1; or NULL if no implementation takes it. */
node *as_quantized_call(product_rewrite *r, node *x, const packed_weight *w);
void describe_quantized_call(const lowering *l, product_record *p);

/* ---- choose.c ---- */

/* Decides a matrix product. `n` is its node in the graph that is being rewritten, or NULL if it has none. */
node *rewrite_matrix_product(product_rewrite *r, factors f, const node *n);

/* ---- windows.c ---- */

/* If the contraction slides a window over one of its factors, and something runs it as a convolution, this fills in the
 * record and returns the result. Otherwise it returns NULL. */
node *as_convolution_if_any(product_rewrite *r, const factors *given, product_record *p);

/* Whether it is a convolution of `x` whose window is one pixel, and whose channels fill vectors. */
bool mixes_channels(const lowering *l, const factors *f);

/* ---- precision.c ---- */

/* The factors in bfloat16, if the product permits that and gains by it. */
factors at_permitted_precision(const product_rewrite *r, factors f);

/* ---- weights.c ---- */

static inline bool is_unwritten_input(const expr *e) {
    return is_input(allocation_of(e)) && !allocation_of(e)->is_written;
}

/* Whether a packed copy of the second factor is kept. The answer becomes one of the plan's weights. */
bool finds_weight_packed(product_rewrite *r, const factors *f, const product_spec *spec);

bool is_lent_weight(const lowering *l, const expr *access);

#endif
