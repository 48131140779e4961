/* What a float32 product does with its leave to round the factors to bfloat16. */
#include "lowering/products/rewrite.h"

static bool is_widened_bfloat16(const node *n) {
    while (n->op == OP_VIEW || n->op == OP_MERGE) n = n->operands[0];
    return n->op == OP_CAST && n->operands[0]->dtype == LZ_BFLOAT16;
}

/* What was widened is read as it was. */
static node *as_bfloat16(builder *b, node *n) {
    if (!is_widened_bfloat16(n)) return ir_cast(b, n, LZ_BFLOAT16);
    if (n->op == OP_CAST) return n->operands[0];
    node *source = as_bfloat16(b, n->operands[0]);
    if (n->op == OP_MERGE) return ir_merge(b, source, (axis_set)attributes_of(n)[0]);
    axis_map map;
    node_map(n, &map);
    return ir_view(b, source, &map);
}

/* Rounding is a pass over each factor, which the other's rows or columns must repay. But if the larger factor was
 * bfloat16 to begin with, it saves the pass that would widen that. */
static bool gains_from_bfloat16(const lowering *l, const factors *f) {
    product_axes axes = classify_axes(&f->c);
    double rows = volume_of(l, &f->c, axes.rows), columns = volume_of(l, &f->c, axes.columns);
    bool x_is_ready = is_widened_bfloat16(f->x), y_is_ready = is_widened_bfloat16(f->y);
    bool x_repays = columns >= l->tuning->least_rows_for_rounding,
         y_repays = rows >= l->tuning->least_rows_for_rounding;
    return y_is_ready || (x_is_ready && rows >= columns) || (y_repays && (x_repays || x_is_ready));
}

factors at_permitted_precision(const product_rewrite *r, factors f) {
    if (r->precision == PRECISION_MEDIUM && r->l->target->has_bfloat16 && gains_from_bfloat16(r->l, &f)) {
        f.x = as_bfloat16(r->builder, f.x);
        f.y = as_bfloat16(r->builder, f.y);
    }
    return f;
}
