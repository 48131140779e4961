/* Cuts a cluster's shared axes into blocks, and lays out the tiles that live within one block. */
#include "lowering/lowering.h"

enum {
    STREAMING_BLOCK_BYTES = 1 << 17, /* with nothing to keep in cache, a block need only repay its calls */
    LEAST_RUN_BYTES = 256,           /* of adjacent elements */
    LEAST_REUSE = 32,                /* iterations that share an operand, for register blocking */
    LEAST_PRODUCT_ROWS = 32,
    MOST_PRODUCT_ROWS = 256,
    PANEL_GRANULE = 64,
    MOST_VECTOR_COLUMNS = 4096, /* one row reuses nothing, and streams best in long runs */
};

/* What a cluster's members would like of one of its axes. */
typedef struct wish {
    int64_t least, granule;
    bool is_fixed; /* its block is `least`, whatever the others are */
} wish;

static int last_part(const cluster_axis *axis) {
    return 31 - __builtin_clz(axis->parts);
}

static int loop_for(const stage *s, const cluster_axis *axis) {
    return s->shared_loops[last_part(axis)];
}

static int addressed_count(const stage *s) {
    return s->terms.count + (s->store != NULL);
}

/* The term if it has addresses, as loads, stores and iotas do; else NULL. */
static term *addressed(const stage *s, int i) {
    term *t = i < s->terms.count ? s->terms.items[i] : s->store;
    return t->value || t->node->op == OP_IOTA ? t : NULL;
}

static bool is_tile(const term *t) {
    return t->value && memory_of(t)->is_tile;
}

static void address_whole(lowering *l, term *t) {
    if (!t->flat) t->flat = ARENA_NEW(&l->step_arena, view_info, 1);
    if (t->value) {
        row_major_addresses(l, t, t->flat);
        return;
    }
    extent strides[LZ_MAX_RANK] = {0};
    strides[attributes_of(t->node)[0]] = 1;
    map_addresses(l->symbols, t->map, strides, t->flat);
}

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

static void find_tiles(lowering *l, const cluster *c) {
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

/* A pointwise stage that is the last to read a tile writes over it, which halves what the cache must hold. */
static void reuse_tiles(const cluster *c) {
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

static int product_role(const stage *s, int loop) {
    product_axes axes = product_axes_of(s->node);
    return has_axis(axes.rows, loop) + 2 * has_axis(axes.columns, loop);
}

/* Whether anything ragged would be left once the component axis were joined to `inner`. */
static bool stays_ragged(const lowering *l, const stage *s, const cluster_axis *outer, const cluster_axis *inner) {
    axis_set joined = axis_bit(loop_for(s, outer));
    for (int part = 0; part < LZ_MAX_RANK; part++)
        if (has_axis(inner->parts, part)) joined |= axis_bit(s->shared_loops[part]);
    for (int i = 0; i < s->loop_count; i++)
        if (!has_axis(joined, i) && is_ragged(l->symbols, s->sizes[i])) return true;
    for (int i = 0; i < s->indirections.count; i++)
        if (is_ragged(l->symbols, s->indirections.items[i].bound)) return true;
    if (s->kind == STAGE_CHECK && is_ragged(l->symbols, attributes_of(s->node)[0])) return true;
    for (int i = 0; i < addressed_count(s); i++) {
        const term *t = addressed(s, i);
        if (!t) {
            const node *n = s->terms.items[i]->node;
            if (n->op == OP_EXTENT && is_ragged(l->symbols, attributes_of(n)[0])) return true;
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
                t->flat->strides[outer_loop] != extent_mul(l->symbols, t->flat->strides[inner_loop], inner->size))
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

/* Joins the shared axes that every access steps through evenly. That is also how the rows of a nested
 * tensor's components become one run. */
static void join_axes(lowering *l, cluster *c) {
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
}

/* The elements that an access touches for one index of the cluster's axes. */
static double slice_volume(const lowering *l, const cluster *c, const term *t) {
    axis_set shared_loops = 0;
    for (int part = 0; part < LZ_MAX_RANK; part++)
        if (has_axis(c->shared, part)) shared_loops |= axis_bit(t->stage->shared_loops[part]);
    double volume = 1;
    bool moves = !shared_loops || is_indirect(t);
    for (int i = 0; i < t->stage->loop_count; i++) {
        if (t->map->sources[i] == NO_AXIS && !is_indirect(t)) continue;
        if (has_axis(shared_loops, i))
            moves = true;
        else
            volume *= (double)typical(l, t->stage->sizes[i]);
    }
    return moves ? volume : 0;
}

/* Bytes for one index of the cluster's axes: the most that one call touches, or that its tiles do. */
static double slice_footprint(const lowering *l, const cluster *c, bool tiles_only) {
    double most = 1;
    for (int first = 0, length; first < c->stages.count; first += length) {
        stage *const *stages = c->stages.items + first;
        length = nest_length(stages, c->stages.count - first);
        double bytes = 0;
        for (int k = 0; k < length; k++)
            for (int i = 0; i < access_count(stages[k]); i++) {
                const term *t = access_at(stages[k], i);
                if ((tiles_only && !is_tile(t)) || (t != stages[k]->store && forwarding_stage(stages, t))) continue;
                if (i && memory_of(t) == memory_of(access_at(stages[k], i - 1))) continue;
                bytes += slice_volume(l, c, t) * dtype_bytes(t->node->dtype);
            }
        if (bytes > most) most = bytes;
    }
    return most;
}

static void wish_for_nest(const lowering *l, const cluster *c, const stage *s, int loop, wish *w) {
    if (16 * stage_work(l, s) < c->work) return;
    for (int i = 0; i < access_count(s); i++) {
        const term *t = access_at(s, i);
        int bytes = dtype_bytes(t->node->dtype);
        extent stride = t->flat->strides[loop];
        axis_set moving = 0;
        for (int other = 0; other < s->loop_count; other++) moving |= (axis_set)(t->flat->strides[other] != 0) << other;
        if (s->ordered && !(moving & s->ordered)) continue; /* it is outside the inner loops */
        if ((stride == 1 || stride == -1) && volume_along(l, s, ~moving) < 16) {
            /* A reduction down columns reads a short run from each of many rows. */
            w->least = larger(w->least, (s->ordered && !is_tile(t) ? 8 : 1) * LEAST_RUN_BYTES / bytes);
            w->granule = larger(w->granule, larger(CACHE_LINE / bytes, l->target->vector_bytes / 4));
        } else if (s->ordered && !stride) {
            w->least = larger(w->least, LEAST_REUSE);
            w->granule = larger(w->granule, 16);
        }
    }
}

/* A panel of columns keeps its part of the second factor in cache while the rows go by. */
static void wish_for_product(const lowering *l, const stage *s, int loop, wish *w) {
    product_axes axes = product_axes_of(s->node);
    if (has_axis(axes.rows, loop) && !(axes.rows >> loop >> 1)) {
        bool streams = !axes.batch && factor_bytes(l, s) > (double)l->target->l2_bytes;
        w->least = larger(w->least, streams ? ROWS_FOR_STREAMING : LEAST_PRODUCT_ROWS);
        w->granule = larger(w->granule, 16);
    } else if (has_axis(axes.columns, loop) && !(axes.columns >> loop >> 1)) {
        double column_bytes = volume_along(l, s, axes.summed) * dtype_bytes(s->node->dtype);
        int64_t columns = (int64_t)((double)l->target->l2_bytes * 0.6 / column_bytes) / PANEL_GRANULE * PANEL_GRANULE;
        columns = axes.rows ? larger(columns, 2 * PANEL_GRANULE) : MOST_VECTOR_COLUMNS;
        *w = (wish){w->is_fixed ? smaller(w->least, columns) : columns, PANEL_GRANULE, true};
    }
}

static int64_t block_count(const lowering *l, const cluster *c) {
    int64_t count = 1;
    for (int a = 0; a < c->axis_count; a++)
        count = smaller(count * divide_up(typical(l, c->axes[a].size), c->axes[a].block), INT32_MAX);
    return count;
}

/* A block near `wanted` that cuts `size` evenly if one does, so that its nests have constant sizes. */
static int64_t even_block(int64_t size, int64_t wanted, int64_t granule) {
    if (4 * size <= 5 * wanted) return size;
    int64_t nearest = larger(wanted / granule, 1) * granule;
    for (int64_t turn = 0; turn < 128; turn++) {
        int64_t block = nearest + (turn % 2 ? turn + 1 : -turn) / 2 * granule;
        if (3 * block >= 2 * wanted && 2 * block <= 3 * wanted && block > 0 && size % block == 0) return block;
    }
    return smaller(round_up(divide_up(size, divide_up(size, wanted)), granule), size);
}

/* The busiest thread's work as a multiple of an equal share, if one axis had this block. */
static double imbalance(const lowering *l, cluster *c, cluster_axis *axis, int64_t block) {
    int64_t old = axis->block;
    axis->block = block;
    double busiest = (double)divide_up(block_count(l, c), l->target->threads), share = 1.0 / l->target->threads;
    for (int a = 0; a < c->axis_count; a++) {
        int64_t size = typical(l, c->axes[a].size);
        share *= (double)size / (double)smaller(c->axes[a].block, size);
    }
    axis->block = old;
    return busiest / share;
}

/* Changes blocks, outermost first, until the threads get nearly equal shares. */
static void balance(const lowering *l, cluster *c, const wish *wishes) {
    int threads = l->target->threads;
    for (int a = 0; a < c->axis_count; a++) {
        cluster_axis *axis = &c->axes[a];
        double best = imbalance(l, c, axis, axis->block);
        if (best < 1.06 || block_count(l, c) >= 8 * threads) return;
        if (axis->is_component) continue;
        int64_t size = typical(l, axis->size), own = round_up(divide_up(size, axis->block), threads),
                wished = axis->block;
        for (int64_t granule = wishes[a].granule; granule >= smaller(wishes[a].granule, 8) && best >= 1.06;
             granule /= 2)
            for (int64_t count = own; count >= larger(own - threads, threads); count -= threads) {
                int64_t block = round_up(divide_up(size, count), granule);
                if (!is_constant(axis->size)) block = INT64_C(1) << (63 - __builtin_clzll((uint64_t)block));
                double candidate = imbalance(l, c, axis, block);
                if (candidate > best - 0.04 || 2 * block > 3 * wished) continue;
                best = candidate;
                axis->block = block;
            }
    }
}

/* With `across`, the last axis gets enough items to fill vectors. */
static void size_blocks(const lowering *l, cluster *c, bool across) {
    wish wishes[LZ_MAX_RANK];
    bool has_product = false, streams_factor = false;
    int panel_axis = NO_AXIS;
    for (int a = 0; a < c->axis_count; a++) {
        wishes[a] = (wish){1, 1};
        for (int k = 0; k < c->stages.count; k++) {
            const stage *s = c->stages.items[k];
            if (s->kind == STAGE_NEST && !wishes[a].is_fixed)
                wish_for_nest(l, c, s, loop_for(s, &c->axes[a]), &wishes[a]);
            if (s->kind != STAGE_PRODUCT) continue;
            wish_for_product(l, s, loop_for(s, &c->axes[a]), &wishes[a]);
            has_product = true;
            streams_factor |= factor_bytes(l, s) > (double)l->target->l1_bytes;
        }
        if (wishes[a].is_fixed) panel_axis = a;
        if (across && a == c->axis_count - 1) wishes[a] = (wish){l->target->vector_bytes, l->target->vector_bytes / 4};
    }
    bool keeps_tiles = nest_length(c->stages.items, c->stages.count) < c->stages.count;
    double budget = streams_factor ? 1.2 * (double)l->target->l2_bytes
                    : has_product  ? 2.0 * (double)l->target->l1_bytes
                    : keeps_tiles  ? 0.6 * (double)l->target->l1_bytes
                                   : STREAMING_BLOCK_BYTES;
    double items = budget / (panel_axis != NO_AXIS ? 8 : slice_footprint(l, c, streams_factor));
    for (int a = 0; a < c->axis_count; a++) {
        cluster_axis *axis = &c->axes[a];
        axis->block = axis->is_component ? 1 : smaller(wishes[a].least, typical(l, axis->size));
        if (!is_constant(axis->size) && !axis->is_component) axis->block = wishes[a].least;
        items /= (double)axis->block;
    }
    for (int a = c->axis_count - 1; a >= 0; a--) {
        cluster_axis *axis = &c->axes[a];
        if (axis->is_component) continue;
        int64_t least = axis->block, size = typical(l, axis->size);
        double wanted = wishes[a].is_fixed || items < 1 ? (double)least : (double)least * items;
        if (streams_factor && !wishes[a].is_fixed && wanted > MOST_PRODUCT_ROWS) wanted = MOST_PRODUCT_ROWS;
        if (is_constant(axis->size))
            axis->block = even_block(size, (int64_t)wanted, wishes[a].granule);
        else /* a power of two, so that kernels do not depend on the sizes of the moment */
            axis->block = larger(least, INT64_C(1) << (63 - __builtin_clzll((uint64_t)(wanted * 1.4))));
        items =
            axis->block < size && !wishes[a].is_fixed ? 1 : items * (double)least / (double)smaller(axis->block, size);
        if (streams_factor && !wishes[a].is_fixed && axis->block >= LEAST_PRODUCT_ROWS) items = 1;
    }
    if (c->work >= SERIAL_WORK) balance(l, c, wishes);
    for (int a = 0; a < c->axis_count; a++)
        if (is_constant(c->axes[a].size) && c->axes[a].block >= c->axes[a].size) c->axes[a].block = 0;
    if (panel_axis == NO_AXIS || !streams_factor) return;
    cluster_axis panel = c->axes[panel_axis]; /* outermost but for batches, so that a thread stays on its panel */
    for (; panel_axis && !c->axes[panel_axis - 1].is_component; panel_axis--) {
        const stage *s = c->stages.items[0];
        if (s->kind != STAGE_PRODUCT || product_role(s, loop_for(s, &c->axes[panel_axis - 1])) != 1) break;
        c->axes[panel_axis] = c->axes[panel_axis - 1];
    }
    c->axes[panel_axis] = panel;
}

/* Steps share their block atoms. A length's current value is the step's usual one, for cost estimates. */
static void bind_block_atoms(lowering *l, const cluster *c) {
    for (int a = 0; a < c->axis_count; a++) {
        if (!c->axes[a].block) continue;
        if (!l->block_starts[a]) {
            l->block_starts[a] = extent_variable(l->symbols, ATOM_SIZE, 0);
            l->block_lengths[a] = extent_variable(l->symbols, ATOM_SIZE, 0);
        }
        int length = extent_atom(l->symbols, l->block_lengths[a]);
        l->symbols->bindings[length].value = smaller(c->axes[a].block, typical(l, c->axes[a].size));
    }
}

static extent block_length(const lowering *l, const cluster_axis *axis, int a) {
    if (!axis->block) return axis->size;
    bool is_even = axis->block == 1 || (is_constant(axis->size) && axis->size % axis->block == 0);
    return is_even ? axis->block : l->block_lengths[a];
}

/* A tile has its value's axes in order, or with `across` has the last cluster axis innermost. */
static void lay_out_tile(lowering *l, const cluster *c, const term *t, bool across) {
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
    if (!m->tile_strides) m->tile_strides = ARENA_NEW(&l->arena, extent, rank);
    for (int k = rank; k >= 0; k--) {
        int j = k == rank ? innermost : k;
        if (j == NO_AXIS || (k < rank && j == innermost)) continue;
        m->tile_strides[j] = stride;
        stride = extent_mul(l->symbols, stride, sizes[j]);
    }
    m->bytes = extent_mul(l->symbols, stride, dtype_bytes(m->node->dtype));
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
                if (has_axis(c->axes[a].parts, part)) s->block_sizes[s->shared_loops[part]] = 1;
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
