/* The pass that decides each contraction and convolution, rewrites it to suit, and writes its record. */
#include "lowering/products/rewrite.h"

/* For each node, its consumer if it has just one. */
static const node **find_sole_consumers(arena *a, const graph *g) {
    const node **consumers = ARENA_NEW(a, const node *, g->node_count);
    bool *is_used = ARENA_NEW(a, bool, g->node_count);
    for (node **n = g->nodes; n < g->nodes + g->node_count; n++)
        for (int k = 0; k < (*n)->arity; k++) {
            int operand = (*n)->operands[k]->id;
            consumers[operand] = is_used[operand] ? NULL : *n;
            is_used[operand] = true;
        }
    return consumers;
}

/* ---- Deciding ---- */

/* The last axis of the result, as `view` reads it if that is not NULL, that belongs to one factor alone. */
static int last_own_axis(const contraction *c, const node *n, const node *view) {
    int axes[LZ_MAX_RANK];
    for (int i = 0, count = 0; i < c->rank; i++)
        if (has_axis(c->result, i)) axes[count++] = i;
    axis_map map;
    if (view)
        node_map(view, &map);
    else
        map_identity(&map, n->rank, shape_of(n));
    for (int i = map.rank - 1; i >= 0; i--)
        if (map.sources[i] != NO_AXIS && has_axis(c->a ^ c->b, axes[map.sources[i]])) return axes[map.sources[i]];
    return view ? last_own_axis(c, n, NULL) : NO_AXIS;
}

/* The factor with the result's last axis gives the columns, so that the result needs no transposing. */
static factors with_columns_second(factors f, const node *n, const node *consumer) {
    int last = last_own_axis(&f.c, n, consumer && consumer->op == OP_VIEW ? consumer : NULL);
    return last != NO_AXIS && has_axis(f.c.a, last) ? swapped_factors(&f) : f;
}

/* Loops win a tie. */
static product_offer cheaper(product_offer loops, product_offer called) {
    return called.implementation && (!loops.implementation || called.cost < loops.cost) ? called : loops;
}

/* The cheapest of all offers. A call may be given wide copies of the factors, so it is asked about those. */
static product_offer best_offer(const lowering *l, const product_spec *spec) {
    product_spec wide = *spec;
    wide.dtype = widened(spec->dtype);
    return cheaper(choose_product(spec, l->target, AS_LOOPS), choose_product(&wide, l->target, AS_CALL));
}

static node *record(product_rewrite *r, node *result, product_record p) {
    p.node = result;
    LIST_PUSH(&r->l->short_arena, r->records, p);
    return result;
}

/* A call that multiplies 16-bit floats as they are is the fastest. Failing that, one that widens narrow factors for
 * itself saves storing wide ones. */
static product_offer offer_to_widen(product_rewrite *r, const factors *given, const factors *narrow) {
    const lowering *l = r->l;
    if (!narrow->widens || (is_half(given->y->dtype) && target_multiplies(l->target, given->y->dtype))) return DECLINED;
    product_spec spec = describe_product(l, narrow);
    spec.b_is_packed = spec.dtype == LZ_INT32 && finds_weight_packed(r, narrow, &spec);
    return choose_product(&spec, l->target, AS_CALL);
}

/* Loops would fuse with what computes a narrow factor, so to them only one that lies in memory is narrow. */
static product_offer offer_of_loops_to_widen(const lowering *l, const factors *given, const factors *narrow) {
    const node *source = narrow->y->op == OP_VIEW ? narrow->y->operands[0] : narrow->y;
    product_spec spec = describe_product(l, is_pointwise(source->op) ? given : narrow);
    return choose_product(&spec, l->target, AS_LOOPS);
}

node *rewrite_matrix_product(product_rewrite *r, factors f, const node *n) {
    const lowering *l = r->l;
    if (n) f = with_columns_second(f, n, r->sole_consumers[n->id]);
    node *unmerged = along_unmerged_axes(r, &f);
    if (unmerged) return unmerged;
    f = at_permitted_precision(r, f);

    product_record p = {.spec = describe_product(l, &f)};
    factors narrow = narrowed_factors(r->builder, &f);
    product_offer widening = offer_to_widen(r, &f, &narrow);
    p.spec.b_is_packed = !widening.implementation && finds_weight_packed(r, &f, &p.spec);
    p.offer =
        widening.implementation ? cheaper(offer_of_loops_to_widen(l, &f, &narrow), widening) : best_offer(l, &p.spec);
    if (p.offer.implementation->inlines) return record(r, as_loops(r, f, &p.spec), p);
    if (!widening.implementation) return as_calls(r, f, p.offer);
    return ir_cast(r->builder, as_calls(r, narrow, p.offer), widened(f.y->dtype));
}

static node *rewrite_quantized_product(product_rewrite *r, node *x, packed_weight w) {
    node *called = as_quantized_call(r, x, &w);
    if (called) return called;
    node *composed = composed_quantized_product(r->builder, x, &w);
    if (composed->op != OP_CONTRACT) return composed;
    factors f = {.x = composed->operands[0], .y = composed->operands[1]};
    node_contraction(composed, &f.c);
    return rewrite_matrix_product(r, f, NULL);
}

/* Among convolutions that have the channels last, one whose window is a pixel keeps them so: they are its columns. */
static node *rewrite_contraction(product_rewrite *r, factors f, const node *n) {
    factors swapped = swapped_factors(&f);
    bool is_image_first = r->has_convolved && mixes_channels(r->l, &f);
    if (!is_image_first && !(r->has_convolved && mixes_channels(r->l, &swapped)))
        return rewrite_matrix_product(r, f, n);
    r->has_pixel_rows = true;
    node *result = rewrite_matrix_product(r, is_image_first ? f : swapped, NULL);
    r->has_pixel_rows = false;
    return result;
}

/* A convolution that nothing takes as one is a contraction like any other. */
static node *rewrite(builder *b, const node *n, node *const *operands, void *user) {
    product_rewrite *r = user;
    r->builder = b;
    r->precision = n->op == OP_CONTRACT ? precision_of(n) : PRECISION_HIGHEST;
    if (n->op == OP_QUANTIZED_PRODUCT) return rewrite_quantized_product(r, operands[0], weight_of(n, operands));
    if (n->op != OP_CONTRACT) {
        node *same = ir_remake(b, n, operands);
        if (n->op == OP_INPUT) LIST_PUSH(&r->l->short_arena, r->inputs, same);
        return same;
    }
    factors f = {.x = operands[0], .y = operands[1]};
    node_contraction(n, &f.c);
    product_record p = {0};
    node *convolution = as_convolution_if_any(r, &f, &p);
    if (!convolution) return rewrite_contraction(r, f, n);
    r->has_convolved |= !p.offer.implementation->inlines;
    record(r, (node *)p.node, p);
    return convolution;
}

/* ---- Completing the records ---- */

/* Whether `n` is an input's row, repeated for every row of a product that has these columns. */
static bool is_bias(const lowering *l, const node *n, axis_set columns) {
    if (n->op != OP_VIEW || n->operands[0]->op != OP_INPUT || columns != axis_bit(n->rank - 1)) return false;
    contraction same = {n->rank};
    memcpy(same.sizes, shape_of(n), sizeof(extent) * n->rank);
    view_info view = factor_addresses(l, n, &same, first_axes(n->rank));
    for (int i = 0; i < n->rank; i++)
        if (!extent_is(view.strides[i], has_axis(columns, i))) return false;
    return !is_nested_shape(l, n->operands[0]->rank, shape_of(n->operands[0]));
}

static bool is_output(const graph *g, const node *n) {
    for (int i = 0; i < g->output_count; i++)
        if (g->outputs[i].value == n) return true;
    return false;
}

static void find_epilogue(const lowering *l, product_record *p, const node *consumer) {
    if (!p->offer.implementation->adds_bias || !consumer || consumer->op != OP_ADD) return;
    const node *other = consumer->operands[consumer->operands[0] == p->node];
    if (!is_bias(l, other, p->axes.columns) || is_output(&l->graph, p->node)) return;
    p->bias = other;
    p->biased = consumer;
    l->product_of[consumer->id] = p;
}

static void describe_call(const lowering *l, product_record *p, const node *consumer) {
    factors f = {.x = p->node->operands[0], .y = p->node->operands[1]};
    node_contraction(p->node, &f.c);
    if (p->spec.widens) f = factors_beneath_casts(p->node);
    p->axes = classify_axes(&f.c);
    p->spec = describe_product(l, &f);
    p->spec.precision = p->spec.widens ? PRECISION_HIGHEST : precision_of(p->node);
    for (int k = 0; k < 2; k++) p->factors[k] = (product_factor){k ? f.y : f.x, !factor_is_addressable(l, &f, k)};
    find_epilogue(l, p, consumer);
}

/* A convolution reads whole tensors, so any view that is more than a change of shape is a copy. */
static void describe_convolution(const lowering *l, product_record *p) {
    for (product_factor *f = p->factors; f < p->factors + 2; f++) {
        f->node = beneath_reshapes(l->symbols, kept_node(&l->graph, f->node));
        f->is_copied = f->node->op == OP_VIEW;
    }
}

void choose_products(lowering *l) {
    plan *out = l->plan;
    product_rewrite r = {l, .sole_consumers = find_sole_consumers(&l->short_arena, &l->graph)};
    l->graph = simplify(&l->graph, rewrite, &r, &l->short_arena, &out->arena);

    out->weights = r.weights.items;
    out->weight_count = r.weights.count;

    const node **consumers = find_sole_consumers(&l->short_arena, &l->graph);
    l->product_of = ARENA_NEW(&l->arena, product_record *, l->graph.node_count);
    out->products = ARENA_NEW(&out->arena, product_record, r.records.count);
    for (int i = 0; i < r.records.count; i++) {
        const node *n = kept_node(&l->graph, r.records.items[i].node);
        bool inlines = r.records.items[i].offer.implementation->inlines;
        if (!n || (!inlines && (!is_product(n) || l->product_of[n->id]))) continue; /* folded, or merged */
        product_record *p = &out->products[out->product_count++];
        *p = r.records.items[i];
        p->node = n;
        if (inlines) {
            *p = (product_record){n, p->offer, p->spec};
            continue;
        }
        l->product_of[n->id] = p;
        if (p->spec.is_convolution)
            describe_convolution(l, p);
        else if (n->op == OP_QUANTIZED_PRODUCT)
            describe_quantized_call(l, p);
        else
            describe_call(l, p, consumers[n->id]);
    }
}
