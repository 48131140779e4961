/* Tiles: values that live within one block, in its thread's scratch. */
#include "lowering/blocks.h"

enum { LARGEST_PADDED_TILE_BYTES = 16 << 20 };

static bool walks_whole_axes(const cluster *c, const term *t) {
    for (int axis = 0; axis < LZ_MAX_RANK; axis++) {
        if (!has_axis(c->shared, axis)) continue;
        int loop = t->stage->shared_loops[axis], source = t->map->sources[loop];
        if (source == NO_AXIS || !extent_is(t->map->steps[loop], 1) || !extent_is(t->map->starts[source], 0) ||
            !extent_is(t->map->sizes[loop], shape_of(t->value->node)[source]))
            return false;
    }
    return true;
}

void find_tiles(lowering *l, const cluster *c) {
    for (int pass = 0; pass < 2; pass++)
        for (int k = 0; k < c->stages.count; k++) {
            const stage *s = c->stages.items[k];
            for (int i = 0; i < addressed_count(s); i++) {
                term *t = addressed(s, i);
                if (t && !pass) address_whole(l, t);
                if (!t || !t->value) continue;
                memory *m = memory_of(t);
                if (!pass)
                    m->is_tile = l->target->blocks_steps && m->input < 0 && m->output < 0 && m->load_count &&
                                 m->is_written && !m->is_shared && !m->is_reshaped;
                if (pass && !walks_whole_axes(c, t)) m->is_tile = false;
            }
        }
}

static bool is_read_from(const cluster *c, int first, const memory *m, const term *except) {
    for (int k = first; k < c->stages.count; k++)
        for (int i = 0; i < c->stages.items[k]->loads.count; i++) {
            const term *load = c->stages.items[k]->loads.items[i];
            if (load != except && memory_of(load) == m) return true;
        }
    return false;
}

void reuse_tiles(const cluster *c) {
    for (int k = 0, first = 0; k < c->stages.count; k++) {
        const stage *s = c->stages.items[k];
        if (s->starts_nest) first = k;
        if (s->kind != STAGE_NEST || s->ordered || s->is_epilogue || !is_tile(s->store)) continue;
        value *result = s->store->value;
        int end = first + nest_length(c->stages.items + first, c->stages.count - first);
        if (result->node != result->memory->node || s->node->op == OP_UPDATE || result->is_updated ||
            !is_read_from(c, end, result->memory, NULL))
            continue;
        for (int i = 0; i < s->loads.count; i++) {
            const term *load = s->loads.items[i];
            memory *m = memory_of(load);
            if (!m->is_tile || m->image.channels != result->memory->image.channels || load->map != s->store->map ||
                load->node->dtype != s->node->dtype || !same_shape(m->node, s->node) ||
                forwarding_stage(c->stages.items + first, load) || is_read_from(c, k, m, load))
                continue;
            m->load_count += result->memory->load_count;
            result->memory = m;
            break;
        }
    }
}

/* Whether `load` touches, in every block, just the bytes that `store` would if they were of one memory. */
static bool has_same_footprint(const cluster *c, const term *load, const term *store) {
    axis_set mine = moving_loops(load), theirs = moving_loops(store);
    if (is_indirect(load) || !extent_is(load->flat->offset, store->flat->offset)) return false;
    for (int turn = 0; turn < LZ_MAX_RANK + load->stage->loop_count; turn++) { /* the shared axes, and then the rest */
        bool is_shared = turn < LZ_MAX_RANK;
        if (is_shared ? !has_axis(c->shared, turn) : !has_axis(mine, turn - LZ_MAX_RANK)) continue;
        int i = is_shared ? load->stage->shared_loops[turn] : turn - LZ_MAX_RANK;
        int j = is_shared ? store->stage->shared_loops[turn] : 0;
        while (!is_shared && j + 1 < store->stage->loop_count &&
               !extent_is(store->flat->strides[j], load->flat->strides[i]))
            j++;
        if (!has_axis(theirs, j) || !extent_is(store->flat->strides[j], load->flat->strides[i]) ||
            !extent_is(store->stage->sizes[j], load->stage->sizes[i]))
            return false;
        mine &= ~axis_bit(i);
        theirs &= ~axis_bit(j);
    }
    return !theirs;
}

static bool is_intermediate(const memory *m) {
    return m->input < 0 && m->output < 0 && !m->is_tile;
}

/* Whether each block has finished with its part of `m`, for good, before the nest that starts at `first`. */
static bool is_spent(const lowering *l, const cluster *c, int first, const memory *m, const term *store) {
    const memory *fresh = memory_of(store);
    if (!is_intermediate(m) || m->last_user != c || m->node->dtype != fresh->node->dtype ||
        !extent_is(shape_volume(l->symbols, m->node->rank, shape_of(m->node)),
                   shape_volume(l->symbols, fresh->node->rank, shape_of(fresh->node))))
        return false;
    for (int k = 0; k < c->stages.count; k++)
        for (int i = 0; i < access_count(c->stages.items[k]); i++) {
            const term *t = access_at(c->stages.items[k], i);
            if (memory_of(t) == m && (k >= first || !has_same_footprint(c, t, store))) return false;
        }
    return true;
}

void reuse_spent_memory(const lowering *l, const cluster *c) {
    for (int k = 0, first = 0; k < c->stages.count; k++) {
        const stage *s = c->stages.items[k];
        if (s->starts_nest) first = k;
        if (!s->store || is_write(s->node) || !is_intermediate(memory_of(s->store)) ||
            memory_of(s->store)->first_writer != c)
            continue;
        memory *fresh = memory_of(s->store);
        for (int j = 0; j < first && !fresh->heir_of; j++)
            for (int i = 0; i < c->stages.items[j]->loads.count && !fresh->heir_of; i++) {
                memory *m = memory_of(c->stages.items[j]->loads.items[i]);
                if (!is_spent(l, c, first, m, s->store)) continue;
                fresh->heir_of = m->heir_of ? m->heir_of : m;
                m->last_user = NULL;
            }
    }
}

/* A padded tile has room for a whole block even along an axis that is now shorter, so that its strides are constants.
 */
static void size_tile(const lowering *l, const cluster *c, const term *t, bool is_padded, extent *sizes) {
    const node *n = memory_of(t)->node;
    memcpy(sizes, shape_of(n), sizeof(extent) * n->rank);
    for (const cluster_axis *axis = c->axes; axis < c->axes + c->axis_count; axis++) {
        for (int part = 0; part < LZ_MAX_RANK; part++)
            if (has_axis(axis->parts, part)) sizes[t->map->sources[t->stage->shared_loops[part]]] = extent_of(1);
        bool is_cut =
            axis->block && (is_padded || axis->is_component || extent_hint(l->symbols, axis->size) >= axis->block);
        sizes[t->map->sources[loop_for(t->stage, axis)]] = is_cut ? extent_of(axis->block) : axis->size;
    }
}

void lay_out_tile(lowering *l, const cluster *c, const term *t, bool across) {
    memory *m = memory_of(t);
    extent sizes[LZ_MAX_RANK], stride = extent_of(1);
    int rank = m->node->rank;
    size_tile(l, c, t, true, sizes);
    if (typical_volume(l, rank, sizes) * dtype_bytes(m->node->dtype) > LARGEST_PADDED_TILE_BYTES)
        size_tile(l, c, t, false, sizes);
    int innermost =
        across && c->axis_count ? t->map->sources[loop_for(t->stage, &c->axes[c->axis_count - 1])] : NO_AXIS;
    if (m->image.channels) {
        extent whole[LZ_MAX_RANK];
        value_strides(l, t, whole);
        for (int j = 0; j < rank; j++)
            innermost = extent_is(whole[j], 1) && is_constant_in(shape_of(m->node)[j], 2, INT64_MAX) ? j : innermost;
    }
    if (!m->tile_strides) m->tile_strides = ARENA_NEW(&l->arena, extent, rank);
    for (int k = rank; k >= 0; k--) {
        int j = k == rank ? innermost : k;
        if (j == NO_AXIS || (k < rank && j == innermost)) continue;
        m->tile_strides[j] = stride;
        stride = extent_mul(l->symbols, stride, sizes[j]);
    }
    m->bytes = extent_mul(l->symbols, stride, dtype_bytes(m->node->dtype));
}
