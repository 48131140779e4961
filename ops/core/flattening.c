/* A graph that has a nested tensor's sizes in it takes a pass over the components to build, to look up and to run. Work
 * on a few of its components should not, or a loop over them would be quadratic. So at the first such use, the storage
 * swaps its input for a flat one of constant size. */
#include "ops/core/access.h"
#include "ops/core/loans.h"

static bool sums_over_components(const symbols *s, extent e) {
    const polynomial *p = is_constant(e) ? NULL : polynomial_of(s, e);
    for (int t = 0; p && t < p->term_count; t++)
        for (int f = 0; f < p->terms[t].degree; f++)
            if (s->atoms[p->terms[t].atoms[f]].kind == ATOM_TOTAL) return true;
    return false;
}

/* Whether the tensor has sizes of its own: constants, or those of other components than the node's. */
static bool is_part_of(const tensor *t, const node *whole) {
    if (t->is_nested) {
        int component = shape_component_axis(symbols_of(t), whole->rank, shape_of(whole));
        return component != NO_AXIS && !extent_is(t->view.sizes[0], shape_of(whole)[component]);
    }
    for (int i = 0; i < t->view.rank; i++)
        if (!is_constant(t->view.sizes[i])) return false;
    return true;
}

void flatten_storage_for(const tensor *t) {
    lz_context *ctx = t->context;
    storage *s = t->storage;
    node *old = s->value;
    if (old != s->memory || ctx->tracing.trace || loan_of(s) || !is_part_of(t, old)) return;
    extent volume = node_volume(ctx, old);
    if (!sums_over_components(&ctx->symbols, volume)) return;
    volume = extent_of(extent_hint(&ctx->symbols, volume));
    node *flat = ir_input(&ctx->builder, old->dtype, 1, &volume);
    if (flat) flat->device = old->device;
    node *as_before = ir_reshape(&ctx->builder, flat, old->rank, shape_of(old));
    /* The copy only keeps the old node alive for the op under way, which may have read it. */
    if (!as_before || !node_copy(ctx, old)) return;
    node_become_input(ctx, flat, old->device, node_take_buffer(ctx, old));
    node_become_copy(old, as_before);
    storage_move_memory(ctx, s, flat);
}
