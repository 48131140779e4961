/* The second factors that are large inputs. If one is held as a packed copy, a product reads that, whatever it would
 * choose otherwise; so the plan records what it found. */
#include "lowering/products/rewrite.h"

static bool is_large_weight(const lowering *l, const product_spec *spec) {
    double bytes = (double)spec->total_n * (double)spec->shape.k * dtype_bytes(spec->dtype);
    return !varies_beyond_rows(spec) && bytes >= (double)l->tuning->least_weight_bytes;
}

bool finds_weight_packed(product_rewrite *r, const factors *f, const product_spec *spec) {
    lowering *l = r->l;
    const node *source = f->y->op == OP_VIEW ? f->y->operands[0] : f->y;
    if (source->op != OP_INPUT || !l->inputs.find_state || spec->batch != 1 || !is_large_weight(l, spec)) return false;
    extent start = factor_addresses(l, f->y, &f->c, f->c.b).offset;
    if (!is_constant(start)) return false;
    weight_state w = {0, (size_t)(constant_of(start) * dtype_bytes(source->dtype)), weight_key(spec)};
    while (r->inputs.items[w.input] != source) w.input++;
    l->inputs.find_state(l->inputs.memories, &w);
    LIST_PUSH(&l->plan->arena, r->weights, w);
    return w.is_packed;
}

bool is_lent_weight(const lowering *l, const expr *access) {
    const node *source = access->value->root->node;
    for (int i = 0; source->op == OP_INPUT && i < l->plan->weight_count; i++)
        if (l->plan->weights[i].input == l->ordinals[source->id]) return l->plan->weights[i].is_lent;
    return false;
}

/* It asks as the call will, once it is known that every block shares the factor. */
int64_t weight_strip(const lowering *l, const expr *access) {
    const stage *s = access->stage;
    if (s->kind != STAGE_PRODUCT || access != s->operands[1] || !is_unwritten_input(access)) return 0;
    product_spec spec = s->product->spec;
    spec.b_is_shared = spec.b_is_constant = true;
    spec.b_is_lent = is_lent_weight(l, access);
    spec.b_is_packed = s->product->offer.packs_b;
    return is_large_weight(l, &spec) ? choose_product(&spec, l->target, AS_CALL).panel_granule : 0;
}
