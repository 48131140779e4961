/* Cuts a step into blocks, and addresses every access within one. */
#include "lowering/steps/steps.h"

int64_t typical_in_block(const lowering *l, const blocking *b, extent e) {
    if (is_constant(e)) return constant_of(e);
    int64_t usual = extent_largest(l->symbols, b->bindings, e);
    for (int a = 0; a < b->axis_count; a++)
        if (extent_is(e, l->block_lengths[a])) return usual;
    return larger(usual, l->tuning->least_typical_size);
}

extent block_volume(const lowering *l, const blocking *b, const stage *s, axis_set loops) {
    extent volume = extent_of(1);
    for (int i = 0; i < s->loop_count; i++)
        if (has_axis(loops, i)) volume = extent_mul(l->symbols, volume, block_sizes(b, s)[i]);
    return volume;
}

/* ---- Addresses ---- */

static expr_addresses whole_addresses(const lowering *l, const expr *e) {
    extent strides[LZ_MAX_RANK] = {0};
    if (e->value)
        value_strides(l, e, strides);
    else
        strides[attributes_of(e->node)[0]] = extent_of(1); /* an iota counts along one axis */
    expr_addresses addresses = {0};
    map_addresses(l->symbols, e->map, strides, &addresses.view);
    return addresses;
}

static expr_addresses block_addresses(const lowering *l, const blocking *b, const expr *e) {
    if (is_tile(e)) return tile_addresses(l, b, e);
    symbols *s = l->symbols;
    expr_addresses addresses = {*addresses_of(l->step->whole, e)};
    for (int a = 0; a < b->axis_count; a++) {
        const blocked_axis *axis = &b->axes[a];
        if (!axis->block) continue;
        extent stride = addresses.view.strides[loop_for(e->stage, axis)];
        extent shift = axis->is_component && is_ragged(s, stride) ? extent_prefix(s, axis->size, stride)
                                                                  : extent_mul(s, l->block_starts[a], stride);
        addresses.view.offset = extent_add(s, addresses.view.offset, shift);
    }
    return addresses;
}

static extent block_length(const lowering *l, const blocked_axis *axis, int a) {
    if (!axis->block) return axis->size;
    bool is_even = axis->block == 1 || (is_constant(axis->size) && constant_of(axis->size) % axis->block == 0);
    return is_even ? extent_of(axis->block) : l->block_lengths[a];
}

static stage_block address_stage(lowering *l, const blocking *b, const stage *s, bool is_whole) {
    stage_block block = {.addresses = ARENA_NEW(&l->short_arena, expr_addresses *, expr_count(s))};
    memcpy(block.sizes, s->sizes, sizeof s->sizes);
    for (int a = 0; a < b->axis_count; a++) {
        for (axis_set loops = loops_along(s, b->axes[a].parts); loops; loops &= loops - 1)
            block.sizes[first_axis(loops)] = extent_of(1);
        block.sizes[loop_for(s, &b->axes[a])] = block_length(l, &b->axes[a], a);
    }
    for (int i = 0; i < expr_count(s); i++) {
        const expr *e = expr_at(s, i);
        if (!has_addresses(e)) continue;
        expr_addresses addresses = is_whole ? whole_addresses(l, e) : block_addresses(l, b, e);
        block.addresses[i] = arena_copy(&l->short_arena, &addresses, sizeof addresses);
    }
    return block;
}

static void address_stages(lowering *l, blocking *b, bool is_whole) {
    const cluster *c = l->step->cluster;
    b->stages = ARENA_NEW(&l->short_arena, stage_block, c->stages.count);
    for (int k = 0; k < c->stages.count; k++) b->stages[k] = address_stage(l, b, c->stages.items[k], is_whole);
}

blocking *address_whole_step(lowering *l) {
    blocking *whole = ARENA_NEW(&l->short_arena, blocking, 1);
    address_stages(l, whole, true);
    return whole;
}

/* Atoms that are made after this are the totals of a step's costs, which no estimate asks about. */
static const binding *usual_bindings(lowering *l, const blocking *b) {
    binding *bindings = arena_copy(&l->short_arena, l->symbols->bindings, sizeof *bindings * l->symbols->atom_count);
    for (int a = 0; a < b->axis_count; a++)
        if (b->axes[a].block)
            bindings[extent_atom(l->symbols, l->block_lengths[a])].value =
                smaller(b->axes[a].block, typical(l, b->axes[a].size));
    return bindings;
}

static const blocking *addressed(lowering *l, blocking sized) {
    blocking *b = arena_copy(&l->short_arena, &sized, sizeof sized);
    for (int a = 0; a < b->axis_count; a++) {
        if (!b->axes[a].block || !extent_is(l->block_starts[a], 0)) continue;
        l->block_starts[a] = extent_variable(l->symbols, ATOM_SIZE, 0);
        l->block_lengths[a] = extent_variable(l->symbols, ATOM_SIZE, 0);
    }
    address_stages(l, b, false);
    b->bindings = usual_bindings(l, b);
    return b;
}

/* ---- Choosing ---- */

/* Of a step that has only nests, over all its blocks. */
static double blocking_cost(const lowering *l, const blocking *b) {
    double cost = 0;
    EACH_GROUP(g, l) cost += order_loops(l, b, g).cost + l->tuning->nest_call_cost;
    for (const blocked_axis *axis = b->axes; axis < b->axes + b->axis_count; axis++) {
        int64_t size = typical(l, axis->size);
        if (axis->block) cost *= (double)size / (double)smaller(axis->block, size);
    }
    return cost;
}

/* Where each item is short, vectors do better to lie across items. Only nests can read a tile either way. */
static bool may_transpose_tiles(const lowering *l) {
    const blocking *whole = l->step->whole;
    EACH_GROUP(g, l) {
        if (!is_nest(g)) return false;
    }
    return whole->axis_count && !whole->axes[whole->axis_count - 1].is_component && l->step->cluster->stages.count > 1;
}

static const blocking *best_blocking(lowering *l) {
    if (!l->target->uses_blocks) {
        blocking b = *l->step->whole;
        for (int a = 0; a < b.axis_count; a++) b.axes[a].block = b.axes[a].is_component;
        return addressed(l, b);
    }
    if (!may_transpose_tiles(l)) return addressed(l, size_blocks(l, false));
    const blocking *transposed = addressed(l, size_blocks(l, true));
    const blocking *plain = addressed(l, size_blocks(l, false));
    return blocking_cost(l, plain) > l->tuning->transposed_tiles_gain * blocking_cost(l, transposed) ? transposed
                                                                                                     : plain;
}

void choose_blocks(lowering *l) {
    const cluster *c = l->step->cluster;
    const blocking *b = l->step->blocks = best_blocking(l);
    for (int k = 0; k < c->stages.count; k++) {
        const expr *store = c->stages.items[k]->store;
        if (store && is_tile(store))
            allocation_of(store)->tile_bytes = b->stages[k].addresses[store->position]->tile_bytes;
    }
}
