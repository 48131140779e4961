/* Cuts a cluster into blocks, and addresses every access within one. */
#include "lowering/blocks.h"

void address_whole(lowering *l, term *t) {
    if (!t->flat) t->flat = ARENA_NEW(&l->step_arena, view_info, 1);
    extent strides[LZ_MAX_RANK] = {0};
    if (t->value)
        value_strides(l, t, strides);
    else
        strides[attributes_of(t->node)[0]] = extent_of(1);
    map_addresses(l->symbols, t->map, strides, t->flat);
}

/* Steps share their block atoms. A length's current value is the step's usual one, for cost estimates. */
static void bind_block_atoms(lowering *l, const cluster *c) {
    for (int a = 0; a < c->axis_count; a++) {
        if (!c->axes[a].block) continue;
        if (extent_is(l->block_starts[a], 0)) {
            l->block_starts[a] = extent_variable(l->symbols, ATOM_SIZE, 0);
            l->block_lengths[a] = extent_variable(l->symbols, ATOM_SIZE, 0);
        }
        int length = extent_atom(l->symbols, l->block_lengths[a]);
        l->symbols->bindings[length].value = smaller(c->axes[a].block, typical(l, c->axes[a].size));
    }
}

static extent block_length(const lowering *l, const cluster_axis *axis, int a) {
    if (!axis->block) return axis->size;
    bool is_even = axis->block == 1 || (is_constant(axis->size) && constant_of(axis->size) % axis->block == 0);
    return is_even ? extent_of(axis->block) : l->block_lengths[a];
}

static void address_in_block(lowering *l, const cluster *c, term *t, bool across) {
    symbols *s = l->symbols;
    if (is_tile(t)) {
        lay_out_tile(l, c, t, across);
        map_addresses(s, t->map, memory_of(t)->tile_strides, t->flat);
        return;
    }
    address_whole(l, t);
    for (int a = 0; a < c->axis_count; a++) {
        const cluster_axis *axis = &c->axes[a];
        if (!axis->block) continue;
        extent stride = t->flat->strides[loop_for(t->stage, axis)];
        extent shift = axis->is_component && is_ragged(s, stride) ? extent_prefix(s, axis->size, stride)
                                                                  : extent_mul(s, l->block_starts[a], stride);
        t->flat->offset = extent_add(s, t->flat->offset, shift);
    }
}

static void apply_blocks(lowering *l, const cluster *c, bool across) {
    bind_block_atoms(l, c);
    for (int k = 0; k < c->stages.count; k++) {
        stage *s = c->stages.items[k];
        memcpy(s->block_sizes, s->sizes, sizeof s->sizes);
        for (int a = 0; a < c->axis_count; a++) {
            for (int part = 0; part < LZ_MAX_RANK; part++)
                if (has_axis(c->axes[a].parts, part)) s->block_sizes[s->shared_loops[part]] = extent_of(1);
            s->block_sizes[loop_for(s, &c->axes[a])] = block_length(l, &c->axes[a], a);
        }
        for (int i = 0; i < addressed_count(s); i++)
            if (addressed(s, i)) address_in_block(l, c, addressed(s, i), across);
    }
}

/* Sets the blocks up one way, and returns the cost of its nests over all blocks. */
static double try_layout(lowering *l, cluster *c, bool across) {
    for (int k = 0; k < c->stages.count; k++)
        for (int i = 0; i < addressed_count(c->stages.items[k]); i++)
            if (addressed(c->stages.items[k], i)) address_whole(l, addressed(c->stages.items[k], i));
    size_blocks(l, c, across);
    apply_blocks(l, c, across);
    double cost = 0;
    for (int first = 0, length; first < c->stages.count; first += length) {
        length = nest_length(c->stages.items + first, c->stages.count - first);
        if (c->stages.items[first]->kind == STAGE_NEST)
            cost += choose_loops(l, c->stages.items + first, length).cost + 40;
    }
    for (int a = 0; a < c->axis_count; a++)
        if (c->axes[a].block)
            cost *=
                (double)typical(l, c->axes[a].size) / (double)smaller(c->axes[a].block, typical(l, c->axes[a].size));
    return cost;
}

void choose_blocks(lowering *l, cluster *c) {
    find_tiles(l, c);
    reuse_tiles(c);
    join_axes(l, c);
    if (!l->target->blocks_steps) {
        for (int a = 0; a < c->axis_count; a++) c->axes[a].block = c->axes[a].is_component;
        apply_blocks(l, c, false);
        return;
    }
    reuse_spent_memory(l, c);
    bool may_turn = c->axis_count && !c->axes[c->axis_count - 1].is_component && c->stages.count > 1;
    for (int k = 0; k < c->stages.count; k++) may_turn &= c->stages.items[k]->kind == STAGE_NEST;
    if (!may_turn) {
        size_blocks(l, c, false);
        apply_blocks(l, c, false);
        return;
    }
    double across = try_layout(l, c, true);
    if (try_layout(l, c, false) > 1.1 * across) try_layout(l, c, true);
}
