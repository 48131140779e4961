/* Tiles: values that live within one block, in its thread's scratch. */
#include "lowering/blocks.h"

static bool walks_whole_axes(const cluster *c, const term *t) {
    for (int axis = 0; axis < LZ_MAX_RANK; axis++) {
        if (!has_axis(c->shared, axis)) continue;
        int loop = t->stage->shared_loops[axis], source = t->map->sources[loop];
        if (source == NO_AXIS || t->map->steps[loop] != 1 || t->map->starts[source] != 0 ||
            t->map->sizes[loop] != shape_of(t->value->node)[source])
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
            if (!m->is_tile || load->map != s->store->map || load->node->dtype != s->node->dtype ||
                !same_shape(m->node, s->node) || forwarding_stage(c->stages.items + first, load) ||
                is_read_from(c, k, m, load))
                continue;
            m->load_count += result->memory->load_count;
            result->memory = m;
            break;
        }
    }
}

void lay_out_tile(lowering *l, const cluster *c, const term *t, bool across) {
    memory *m = memory_of(t);
    extent sizes[LZ_MAX_RANK], stride = 1;
    int rank = m->node->rank, innermost = NO_AXIS;
    memcpy(sizes, shape_of(m->node), sizeof(extent) * rank);
    for (int a = 0; a < c->axis_count; a++) {
        const cluster_axis *axis = &c->axes[a];
        for (int part = 0; part < LZ_MAX_RANK; part++)
            if (has_axis(axis->parts, part)) sizes[t->map->sources[t->stage->shared_loops[part]]] = 1;
        int source = t->map->sources[loop_for(t->stage, axis)];
        sizes[source] = axis->block ? axis->block : axis->size;
        if (across) innermost = source;
    }
    if (m->image.channels) {
        extent whole[LZ_MAX_RANK];
        value_strides(l, t, whole);
        for (int j = 0; j < rank; j++) innermost = whole[j] == 1 && shape_of(m->node)[j] > 1 ? j : innermost;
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
