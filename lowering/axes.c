/* Joins and orders a cluster's shared axes. */
#include "lowering/blocks.h"

/* Whether anything ragged would be left once the component axis were joined to `inner`. */
static bool stays_ragged(const lowering *l, const stage *s, const cluster_axis *outer, const cluster_axis *inner) {
    axis_set joined = axis_bit(loop_for(s, outer));
    for (int part = 0; part < LZ_MAX_RANK; part++)
        if (has_axis(inner->parts, part)) joined |= axis_bit(s->shared_loops[part]);
    for (int i = 0; i < s->loop_count; i++)
        if (!has_axis(joined, i) && is_ragged(l->symbols, s->sizes[i])) return true;
    for (int i = 0; i < s->indirections.count; i++)
        if (is_ragged(l->symbols, s->indirections.items[i].bound)) return true;
    if (s->kind == STAGE_CHECK && is_ragged(l->symbols, extent_attribute(s->node, 0))) return true;
    for (int i = 0; i < addressed_count(s); i++) {
        const term *t = addressed(s, i);
        if (!t) {
            const node *n = s->terms.items[i]->node;
            if (n->op == OP_EXTENT && is_ragged(l->symbols, extent_attribute(n, 0))) return true;
            continue;
        }
        for (int j = 0; is_tile(t) && j < t->value->node->rank; j++) {
            bool is_joined = false;
            for (int loop = 0; loop < s->loop_count; loop++)
                is_joined |= has_axis(joined, loop) && t->map->sources[loop] == j;
            if (!is_joined && is_ragged(l->symbols, shape_of(t->value->node)[j])) return true;
        }
        if (is_tile(t)) continue;
        if (is_ragged(l->symbols, t->flat->offset) || is_ragged(l->symbols, t->flat->strides[loop_for(s, inner)]))
            return true;
        for (int loop = 0; loop < t->flat->rank; loop++)
            if (!has_axis(joined, loop) && is_ragged(l->symbols, t->flat->strides[loop])) return true;
    }
    return false;
}

static bool can_join(lowering *l, const cluster *c, const cluster_axis *outer, const cluster_axis *inner) {
    if (inner->is_component) return false;
    for (int k = 0; k < c->stages.count; k++) {
        const stage *s = c->stages.items[k];
        int outer_loop = loop_for(s, outer), inner_loop = loop_for(s, inner);
        if (s->kind == STAGE_PRODUCT && product_role(s, outer_loop) != product_role(s, inner_loop)) return false;
        if (outer->is_component && stays_ragged(l, s, outer, inner)) return false;
        for (int i = 0; i < addressed_count(s); i++) {
            const term *t = addressed(s, i);
            if (t && !is_tile(t) &&
                !extent_is(t->flat->strides[outer_loop],
                           extent_mul(l->symbols, t->flat->strides[inner_loop], inner->size)))
                return false;
        }
    }
    return true;
}

static bool is_batch_axis(const cluster *c, const cluster_axis *axis) {
    for (int k = 0; k < c->stages.count; k++) {
        const stage *s = c->stages.items[k];
        if (s->kind == STAGE_PRODUCT && !product_role(s, loop_for(s, axis))) return true;
    }
    return false;
}

/* Blocks grow along the last axis first, so that is the one along which the last stage stores. */
static void put_channels_last(cluster *c) {
    const stage *s = c->stages.items[c->stages.count - 1];
    for (int a = 0; s->kind == STAGE_NEST && memory_of(s->store)->image.channels && a + 1 < c->axis_count; a++) {
        cluster_axis axis = c->axes[a];
        if (!extent_is(s->store->flat->strides[loop_for(s, &axis)], 1)) continue;
        c->axes[a] = c->axes[a + 1];
        c->axes[a + 1] = axis;
    }
}

void join_axes(lowering *l, cluster *c) {
    cluster_axis reversed[LZ_MAX_RANK];
    int count = 0;
    for (int part = LZ_MAX_RANK - 1; part >= 0; part--) {
        if (!has_axis(c->shared, part)) continue;
        const stage *first = c->stages.items[0];
        cluster_axis axis = {first->sizes[first->shared_loops[part]], .parts = axis_bit(part)};
        for (int k = 0; k < c->stages.count; k++)
            axis.is_component |= c->stages.items[k]->shared_loops[part] == c->stages.items[k]->component_loop;
        cluster_axis *inner = count ? &reversed[count - 1] : NULL;
        if (!inner || !can_join(l, c, &axis, inner)) {
            reversed[count++] = axis;
            continue;
        }
        inner->size = axis.is_component ? extent_total(l->symbols, axis.size, inner->size)
                                        : extent_mul(l->symbols, axis.size, inner->size);
        inner->parts |= axis.parts;
    }
    /* A product's batch axes go outermost, so that consecutive blocks meet the same factors. */
    c->axis_count = 0;
    for (int batches = 1; batches >= 0; batches--)
        for (int a = count - 1; a >= 0; a--)
            if (is_batch_axis(c, &reversed[a]) == batches) c->axes[c->axis_count++] = reversed[a];
    put_channels_last(c);
}
