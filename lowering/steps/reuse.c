/* A value that outlives its step takes the place of one that each block has finished reading, which is then still in
 * cache. The regions pass cannot do that, since to it every value of a step lives as long as the step. */
#include "lowering/steps/steps.h"

/* The store's loop, among `candidates`, that has this size and stride; or NO_AXIS. */
static int loop_like(const blocking *whole, const expr *store, axis_set candidates, extent size, extent stride) {
    for (int j = 0; j < store->stage->loop_count; j++)
        if (has_axis(candidates, j) && extent_is(stride_along(whole, store, j), stride) &&
            extent_is(store->stage->sizes[j], size))
            return j;
    return NO_AXIS;
}

/* Whether `access` touches, in every block, just the bytes that `store` would if they were of one allocation. Their
 * loops must pair off, and on a shared axis with each other. */
static bool has_same_footprint(const lowering *l, const expr *access, const expr *store) {
    const blocking *whole = l->step->whole;
    const stage *s = access->stage;
    if (is_indirect(access) || !extent_is(addresses_of(whole, access)->offset, addresses_of(whole, store)->offset))
        return false;
    axis_set mine = moving_loops(access), theirs = moving_loops(store);
    for (axis_set shared = l->step->cluster->shared; shared; shared &= shared - 1) {
        int i = s->shared_loops[first_axis(shared)], j = store->stage->shared_loops[first_axis(shared)];
        if (loop_like(whole, store, theirs & axis_bit(j), s->sizes[i], stride_along(whole, access, i)) == NO_AXIS)
            return false;
        mine &= ~axis_bit(i);
        theirs &= ~axis_bit(j);
    }
    for (; mine; mine &= mine - 1) {
        int i = first_axis(mine), j = loop_like(whole, store, theirs, s->sizes[i], stride_along(whole, access, i));
        if (j == NO_AXIS) return false;
        theirs &= ~axis_bit(j);
    }
    return !theirs;
}

static bool is_in_arena(const allocation *a) {
    return !is_argument(a) && !a->is_tile;
}

static bool have_same_size(const lowering *l, const node *a, const node *b) {
    return a->dtype == b->dtype &&
           extent_is(shape_volume(l->symbols, a->rank, shape_of(a)), shape_volume(l->symbols, b->rank, shape_of(b)));
}

/* Whether each block has finished with its part of `a`, for good, before the group `g` makes the store. */
static bool is_free_for(const lowering *l, const allocation *a, const group *g, const expr *store) {
    const cluster *c = l->step->cluster;
    bool ends_here = is_in_arena(a) && a->last_user == c && !a->is_reused;
    if (!ends_here || !have_same_size(l, a->node, allocation_of(store)->node)) return false;
    for (int k = 0; k < c->stages.count; k++)
        for (int i = 0; i < access_count(c->stages.items[k]); i++) {
            const expr *access = access_at(c->stages.items[k], i);
            if (allocation_of(access) != a) continue;
            if (k >= g->stages[0]->position || !has_same_footprint(l, access, store)) return false;
        }
    return true;
}

static allocation *find_free_allocation(const lowering *l, const group *g, const expr *store) {
    for (stage *const *s = l->step->cluster->stages.items; s < g->stages; s++)
        for (int i = 0; i < (*s)->loads.count; i++)
            if (is_free_for(l, allocation_of((*s)->loads.items[i]), g, store))
                return allocation_of((*s)->loads.items[i]);
    return NULL;
}

static bool starts_an_allocation(const lowering *l, const stage *s) {
    const allocation *a = s->store ? allocation_of(s->store) : NULL;
    return a && !is_write(s->node) && is_in_arena(a) && a->first_writer == l->step->cluster && !a->reuses;
}

void reuse_allocations(lowering *l) {
    EACH_GROUP(g, l) {
        for (int k = 0; l->target->uses_blocks && k < g->count; k++) {
            const stage *s = g->stages[k];
            allocation *old = starts_an_allocation(l, s) ? find_free_allocation(l, g, s->store) : NULL;
            if (!old) continue;
            allocation_of(s->store)->reuses = old->reuses ? old->reuses : old;
            old->is_reused = true;
        }
    }
}
