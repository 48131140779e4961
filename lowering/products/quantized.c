/* Products with packed weights. To the passes that follow, one is a product like any other, whose second factor stays
 * whole. */
#include "lowering/products/rewrite.h"

static product_spec describe_quantized(const lowering *l, const contraction *c, const packed_weight *w) {
    product_spec spec = describe_sizes(l, c, LZ_FLOAT32);
    spec.is_quantized = true;
    spec.packed = format_of(w);
    return spec;
}

static node *without_unit_axes(builder *b, node *x) {
    extent sizes[LZ_MAX_RANK];
    int rank = 0;
    for (int i = 0; i < x->rank; i++)
        if (!extent_is(shape_of(x)[i], 1)) sizes[rank++] = shape_of(x)[i];
    return ir_reshape(b, x, rank, sizes);
}

node *as_quantized_call(product_rewrite *r, node *x, const packed_weight *w) {
    if (batch_rank(w)) return NULL;
    contraction c = quantized_contraction(x, w);
    product_spec spec = describe_quantized(r->l, &c, w);
    product_offer offer = choose_product(&spec, r->l->target, AS_CALL);
    if (!offer.implementation) return NULL;
    node *result = ir_quantized_product(r->builder, without_unit_axes(r->builder, x), w);
    LIST_PUSH(&r->l->short_arena, r->records, (product_record){result, offer});
    return ir_reshape(r->builder, result, x->rank, c.sizes);
}

void describe_quantized_call(const lowering *l, product_record *p) {
    packed_weight w = weight_of(p->node, p->node->operands);
    factors f = {quantized_contraction(p->node->operands[0], &w), p->node->operands[0], w.words};
    p->axes = classify_axes(&f.c);
    p->spec = describe_quantized(l, &f.c, &w);
    bool has_adjacent_depths = extent_is(factor_addresses(l, f.x, &f.c, f.c.a).strides[f.c.rank - 1], 1);
    p->factors[0] = (product_factor){f.x, !has_adjacent_depths || !factor_is_addressable(l, &f, 0)};
    p->factors[1] = (product_factor){w.words, w.words->op == OP_VIEW};
}
