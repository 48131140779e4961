/* The dump and verifier of the products pass. */
#include <inttypes.h>

#include "lowering/products/rewrite.h"

static void print_record(text *out, const product_record *p) {
    const product_spec *spec = &p->spec;
    text_add(out, "# %%%d: %s by %s, batch %" PRId64 ", rows %" PRId64 ", columns %" PRId64 ", depth %" PRId64,
             p->node->id, spec->is_convolution ? "convolution" : "product", p->offer.implementation->name, spec->batch,
             spec->shape.m, spec->shape.n, spec->shape.k);
    for (const product_factor *f = p->factors; f < p->factors + 2 && f->node; f++)
        text_add(out, "%s %%%d%s", f == p->factors ? ", of" : " and", f->node->id, f->is_copied ? " (copied)" : "");
    if (p->bias) text_add(out, ", plus the bias %%%d", p->bias->id);
    text_add(out, "\n");
}

/* The records are comments, so that the dump is still IR text. */
void print_products(text *out, const lowering *l) {
    print_graph(out, l);
    for (int i = 0; i < l->plan->product_count; i++) print_record(out, &l->plan->products[i]);
}

static void verify_call_form(const lowering *l, const product_record *p) {
    contraction c = product_contraction(p->node);
    for (int i = 0; i < c.rank; i++) require(l, !extent_is(c.sizes[i], 1), p->node, "a call has an axis of size 1");
    require(l, p->axes.batch == first_axes(count_axes(p->axes.batch)), p->node, "a call's batch is not first");
    require(l, p->axes.depth && c.result == first_axes(count_axes(c.result)), p->node, "a call's depth is not last");
    require(l, p->spec.widens || target_multiplies(l->target, p->spec.dtype), p->node,
            "no call takes the factors' dtype");
}

void verify_products(const lowering *l) {
    verify_graph(l);
    for (int i = 0; i < l->graph.node_count; i++) {
        const node *n = l->graph.nodes[i];
        const product_record *p = l->product_of[i];
        if (!is_product(n)) {
            require(l, !p || p->biased == n, n, "a node that is no product has a record");
            continue;
        }
        require(l, p && p->node == n, n, "a contraction has no record");
        require(l, !p->offer.implementation->inlines, n, "a contraction that was to be inlined is left");
        if (!p->spec.is_convolution) verify_call_form(l, p);
    }
}
