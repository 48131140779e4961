/* Tiles: values that live within one block, in its thread's scratch. */
#include "lowering/steps/steps.h"

/* ---- Finding them ---- */

static bool lives_in_one_step(const allocation *a) {
    return !is_argument(a) && a->load_count && a->is_written && !a->spans_steps;
}

/* Only then is each block's part of the value a box, which a tile can hold. */
static bool walks_whole_axes(const cluster *c, const expr *access) {
    for (axis_set left = c->shared; left; left &= left - 1) {
        const axis_map *map = access->map;
        int loop = access->stage->shared_loops[first_axis(left)], source = map->sources[loop];
        bool goes_up_from_the_start =
            source != NO_AXIS && extent_is(map->steps[loop], 1) && extent_is(map->starts[source], 0);
        if (!goes_up_from_the_start || !extent_is(map->sizes[loop], shape_of(access->value->node)[source]))
            return false;
    }
    return true;
}

static void mark_tiles(const cluster *c) {
    for (int k = 0; k < c->stages.count; k++) {
        allocation *a = c->stages.items[k]->store ? allocation_of(c->stages.items[k]->store) : NULL;
        if (a) a->is_tile = lives_in_one_step(a) && !a->is_reshaped;
    }
    for (int k = 0; k < c->stages.count; k++)
        for (int i = 0; i < access_count(c->stages.items[k]); i++) {
            const expr *access = access_at(c->stages.items[k], i);
            if (!walks_whole_axes(c, access)) allocation_of(access)->is_tile = false;
        }
}

/* ---- Writing one over another ---- */

static bool is_loaded_from(const cluster *c, int first, const allocation *a, const expr *except) {
    for (int k = first; k < c->stages.count; k++)
        for (int i = 0; i < c->stages.items[k]->loads.count; i++) {
            const expr *load = c->stages.items[k]->loads.items[i];
            if (load != except && allocation_of(load) == a) return true;
        }
    return false;
}

/* Whether the stage writes a whole tile of its own, element by element, for a later group. */
static bool makes_a_plain_tile(const cluster *c, const group *g, const stage *s) {
    const value *result = s->store->value;
    bool is_pointwise = !s->ordered && !s->place.is_epilogue && s->node->op != OP_UPDATE;
    bool has_it_alone = result->node == result->allocation->node && !result->is_updated;
    int after_group = g->stages[0]->position + g->count;
    return is_tile(s->store) && is_pointwise && has_it_alone &&
           is_loaded_from(c, after_group, result->allocation, NULL);
}

/* Whether the loops of its stage are, in order, all the axes of its value but for those of size 1. */
static bool walks_in_order(const expr *e) {
    const node *n = e->value->node;
    const axis_map *map = e->map;
    int loop = 0;
    for (int axis = 0; axis < n->rank; axis++) {
        if (extent_is(shape_of(n)[axis], 1)) continue;
        if (loop == map->rank || map->sources[loop] != axis || !extent_is(map->steps[loop], 1) ||
            !extent_is(map->starts[axis], 0) || !extent_is(map->sizes[loop], shape_of(n)[axis]))
            return false;
        loop++;
    }
    return loop == map->rank && !is_indirect(e);
}

/* Axes of size 1, which a product's result lacks, make no difference to a row-major tile. */
static bool lies_like_result(const expr *load) {
    const expr *store = load->stage->store;
    const allocation *a = allocation_of(load);
    if (load->node->dtype != store->node->dtype || a->image.channels != allocation_of(store)->image.channels)
        return false;
    if (load->map == store->map && same_shape(a->node, store->node)) return true;
    return !a->image.channels && walks_in_order(load) && walks_in_order(store);
}

static bool can_be_overwritten(const cluster *c, const group *g, const expr *load) {
    const stage *s = load->stage;
    const allocation *a = allocation_of(load);
    return a->is_tile && lies_like_result(load) && !forwarding_stage(g, load) &&
           !is_loaded_from(c, s->position, a, load);
}

/* A pointwise stage that is the last to read a tile writes over it, which halves what the cache must hold. */
static void overwrite_a_tile(const cluster *c, const group *g, const stage *s) {
    for (int i = 0; i < s->loads.count; i++) {
        if (!can_be_overwritten(c, g, s->loads.items[i])) continue;
        allocation *a = allocation_of(s->loads.items[i]);
        a->load_count += s->store->value->allocation->load_count;
        s->store->value->allocation = a;
        return;
    }
}

void find_tiles(lowering *l) {
    const cluster *c = l->step->cluster;
    if (!l->target->uses_blocks) return;
    mark_tiles(c);
    EACH_GROUP(g, l) {
        for (int k = 0; is_nest(g) && k < g->count; k++)
            if (makes_a_plain_tile(c, g, g->stages[k])) overwrite_a_tile(c, g, g->stages[k]);
    }
}

/* ---- Laying them out ---- */

/* A padded tile has room for a whole block even on an axis that is now shorter, so that its strides are constants. */
static void size_tile(const lowering *l, const blocking *b, const expr *access, bool is_padded, extent *sizes) {
    const node *n = access->value->node;
    const int8_t *sources = access->map->sources;
    memcpy(sizes, shape_of(n), sizeof(extent) * n->rank);
    for (const blocked_axis *axis = b->axes; axis < b->axes + b->axis_count; axis++) {
        for (axis_set parts = axis->parts; parts; parts &= parts - 1)
            sizes[sources[access->stage->shared_loops[first_axis(parts)]]] = extent_of(1);
        bool fills_a_block = is_padded || axis->is_component || extent_hint(l->symbols, axis->size) >= axis->block;
        sizes[sources[loop_for(access->stage, axis)]] =
            axis->block && fills_a_block ? extent_of(axis->block) : axis->size;
    }
}

/* The value's axis that the tile has innermost, or NO_AXIS if that is its last. */
static int innermost_axis(const lowering *l, const blocking *b, const expr *access) {
    const allocation *a = allocation_of(access);
    if (a->image.channels) {
        extent strides[LZ_MAX_RANK];
        value_strides(l, access, strides);
        for (int j = a->node->rank - 1; j >= 0; j--)
            if (extent_is(strides[j], 1) && is_constant_in(shape_of(a->node)[j], 2, INT64_MAX)) return j;
    }
    return b->transposes_tiles ? access->map->sources[loop_for(access->stage, &b->axes[b->axis_count - 1])] : NO_AXIS;
}

expr_addresses tile_addresses(const lowering *l, const blocking *b, const expr *access) {
    const node *n = access->value->node;
    extent sizes[LZ_MAX_RANK], strides[LZ_MAX_RANK];
    size_tile(l, b, access, true, sizes);
    if (typical_volume(l, n->rank, sizes, ALL_AXES) * dtype_bytes(n->dtype) >
        (double)l->tuning->largest_padded_tile_bytes)
        size_tile(l, b, access, false, sizes);

    int innermost = innermost_axis(l, b, access);
    extent volume = innermost == NO_AXIS ? extent_of(1) : sizes[innermost];
    for (int j = n->rank - 1; j >= 0; j--) {
        strides[j] = j == innermost ? extent_of(1) : volume;
        if (j != innermost) volume = extent_mul(l->symbols, volume, sizes[j]);
    }
    expr_addresses addresses = {.tile_bytes = extent_mul(l->symbols, volume, dtype_bytes(n->dtype))};
    map_addresses(l->symbols, access->map, strides, &addresses.view);
    return addresses;
}
