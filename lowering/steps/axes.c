/* Makes a step's axes from its cluster's shared ones, by joining those that every access steps through evenly. That is
 * also how the rows of a nested tensor's components become one run. */
#include "lowering/products/products.h"

/* ---- Joining the component axis ---- */

static bool tile_stays_ragged(const lowering *l, const expr *access, axis_set joined_loops) {
    axis_set joined_axes = 0;
    for (int loop = 0; loop < access->stage->loop_count; loop++)
        if (has_axis(joined_loops & moving_loops(access), loop)) joined_axes |= axis_bit(access->map->sources[loop]);
    const node *n = access->value->node;
    for (int j = 0; j < n->rank; j++)
        if (!has_axis(joined_axes, j) && is_ragged(l->symbols, shape_of(n)[j])) return true;
    return false;
}

/* `dropped_loops` are those whose strides a join would do without. */
static bool expr_stays_ragged(const lowering *l, const blocking *whole, const expr *e, axis_set joined_loops,
                              axis_set dropped_loops) {
    if (!has_addresses(e)) return e->node->op == OP_EXTENT && is_ragged(l->symbols, extent_attribute(e->node, 0));
    if (is_tile(e)) return tile_stays_ragged(l, e, joined_loops);
    const view_info *view = addresses_of(whole, e);
    for (int loop = 0; loop < view->rank; loop++)
        if (!has_axis(dropped_loops, loop) && is_ragged(l->symbols, view->strides[loop])) return true;
    return is_ragged(l->symbols, view->offset);
}

/* Whether anything ragged would be left once the component axis `outer` were joined to `inner`. */
static bool stays_ragged(const lowering *l, const blocking *whole, const stage *s, const blocked_axis *outer,
                         const blocked_axis *inner) {
    axis_set joined = loops_along(s, outer->parts | inner->parts), dropped = joined & ~axis_bit(loop_for(s, inner));
    for (int i = 0; i < s->loop_count; i++)
        if (!has_axis(joined, i) && is_ragged(l->symbols, s->sizes[i])) return true;
    for (int i = 0; i < s->indirections.count; i++)
        if (is_ragged(l->symbols, s->indirections.items[i].bound)) return true;
    for (int i = 0; i < expr_count(s); i++)
        if (expr_stays_ragged(l, whole, expr_at(s, i), joined, dropped)) return true;
    return s->kind == STAGE_CHECK && is_ragged(l->symbols, extent_attribute(s->node, 0));
}

/* ---- Joining ---- */

/* A tile is laid out after the join, and so always agrees. */
static bool steps_evenly(const lowering *l, const blocking *whole, const stage *s, const blocked_axis *outer,
                         const blocked_axis *inner) {
    for (int i = 0; i < expr_count(s); i++) {
        const expr *e = expr_at(s, i);
        if (!has_addresses(e) || is_tile(e)) continue;
        extent span = extent_mul(l->symbols, stride_along(whole, e, loop_for(s, inner)), inner->size);
        if (!extent_is(stride_along(whole, e, loop_for(s, outer)), span)) return false;
    }
    return true;
}

static bool can_join(const lowering *l, const blocking *whole, const blocked_axis *outer, const blocked_axis *inner) {
    const cluster *c = l->step->cluster;
    if (inner->is_component) return false;
    for (int k = 0; k < c->stages.count; k++) {
        const stage *s = c->stages.items[k];
        if (s->kind == STAGE_PRODUCT && role_of(s, loop_for(s, outer)) != role_of(s, loop_for(s, inner))) return false;
        if (outer->is_component && stays_ragged(l, whole, s, outer, inner)) return false;
        if (!steps_evenly(l, whole, s, outer, inner)) return false;
    }
    return true;
}

static blocked_axis shared_axis(const cluster *c, int part) {
    const stage *first = c->stages.items[0];
    blocked_axis axis = {first->sizes[first->shared_loops[part]], .parts = axis_bit(part)};
    for (int k = 0; k < c->stages.count; k++)
        axis.is_component |= c->stages.items[k]->shared_loops[part] == c->stages.items[k]->component_loop;
    return axis;
}

/* Lists the joined axes from the innermost, and returns how many there are. */
static int list_joined_axes(const lowering *l, const blocking *whole, blocked_axis *axes) {
    const cluster *c = l->step->cluster;
    int count = 0;
    for (int part = LZ_MAX_RANK - 1; part >= 0; part--) {
        if (!has_axis(c->shared, part)) continue;
        blocked_axis axis = shared_axis(c, part), *inner = count ? &axes[count - 1] : NULL;
        if (!inner || !can_join(l, whole, &axis, inner)) {
            axes[count++] = axis;
            continue;
        }
        inner->size = axis.is_component ? extent_total(l->symbols, axis.size, inner->size)
                                        : extent_mul(l->symbols, axis.size, inner->size);
        inner->parts |= axis.parts;
    }
    return count;
}

/* ---- Ordering ---- */

static bool is_batch_axis(const cluster *c, const blocked_axis *axis) {
    for (int k = 0; k < c->stages.count; k++) {
        const stage *s = c->stages.items[k];
        if (s->kind == STAGE_PRODUCT && role_of(s, loop_for(s, axis)) == ROLE_BATCH) return true;
    }
    return false;
}

/* Blocks grow along the last axis first, so that is the one along which the last stage stores. */
static void put_channels_last(const cluster *c, blocking *whole) {
    const stage *s = c->stages.items[c->stages.count - 1];
    if (s->kind != STAGE_NEST || !allocation_of(s->store)->image.channels) return;
    for (int a = 0; a + 1 < whole->axis_count; a++) {
        blocked_axis axis = whole->axes[a];
        if (!extent_is(stride_along(whole, s->store, loop_for(s, &axis)), 1)) continue;
        whole->axes[a] = whole->axes[a + 1];
        whole->axes[a + 1] = axis;
    }
}

void join_axes(lowering *l) {
    const cluster *c = l->step->cluster;
    blocking *whole = address_whole_step(l);
    blocked_axis reversed[LZ_MAX_RANK];
    int count = list_joined_axes(l, whole, reversed);
    /* A product's batch axes go outermost, so that consecutive blocks meet the same factors. */
    for (int are_batches = 1; are_batches >= 0; are_batches--)
        for (int a = count - 1; a >= 0; a--)
            if (is_batch_axis(c, &reversed[a]) == are_batches) whole->axes[whole->axis_count++] = reversed[a];
    put_channels_last(c, whole);
    l->step->whole = whole;
}
