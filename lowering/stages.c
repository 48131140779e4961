/* Makes a stage for each node that is stored.
 *
 * One backward walk does it. By the time it reaches a node, every stage that wants the node has left a
 * term on it. The node is then either stored, and its terms become loads, or computed again in each of
 * those stages, and its terms pass on to its operands.
 */
#include "lowering/walk.h"

enum { ACCESS_COST = 3, MOST_SIBLINGS = 64 };

static bool maps_equal(const void *a, const void *b) {
    return map_equal(a, b);
}

static const axis_map *intern_map(lowering *l, const axis_map *map) {
    uint64_t hash = hash_bytes(map->rank, map->starts, sizeof(extent) * map->source_rank);
    for (int i = 0; i < map->rank; i++)
        hash = hash_word(hash_word(hash, map->sizes[i].code), (uint64_t)map->steps[i].code * 16 + map->sources[i]);
    void **place = table_place(&l->maps, &l->arena, hash, map, maps_equal);
    if (!*place) *place = arena_copy(&l->arena, map, sizeof *map);
    return *place;
}

const axis_map *composed(lowering *l, const axis_map *outer, const axis_map *inner) {
    axis_map map;
    map_compose(l->symbols, outer, inner, &map);
    return intern_map(l, &map);
}

static const axis_map *spread(lowering *l, const axis_map *loops, int rank, const extent *sizes, axis_set kept) {
    axis_map map;
    map_broadcast(&map, rank, sizes, kept);
    return composed(l, loops, &map);
}

static value *value_of(lowering *l, const node *n) {
    if (l->values[n->id]) return l->values[n->id];
    value *v = l->values[n->id] = ARENA_NEW(&l->arena, value, 1);
    v->node = n;
    v->origin = n->op == OP_MERGE ? value_of(l, n->operands[0])->origin : v;
    return v;
}

static term *new_term(lowering *l, stage *s, const node *n, const axis_map *map) {
    term *t = ARENA_NEW(&l->arena, term, 1);
    t->node = n;
    t->stage = s;
    t->map = map;
    return t;
}

static term *demand(walk *w, stage *s, const node *n, const axis_map *map) {
    for (int i = w->terms[n->id] ? s->terms.count : 0; i--;)
        if (s->terms.items[i]->node == n && s->terms.items[i]->map == map) return s->terms.items[i];
    term *t = new_term(w->l, s, n, map);
    t->next = w->terms[n->id];
    w->terms[n->id] = t;
    s->leaf_count += n->op != OP_CONSTANT;
    LIST_PUSH(&w->l->arena, s->terms, t);
    return t;
}

static void require_stored(walk *w, const node *n, reason why) {
    if (!w->must_store[n->id]) w->must_store[n->id] = why;
}

static void make_load(lowering *l, term *t, value *v) {
    t->value = v;
    LIST_PUSH(&l->arena, t->stage->loads, t);
    LIST_PUSH(&l->arena, v->origin->readers, t->stage);
}

/* A stage over `sizes`. Sets `loops` to the map from its loops to those axes. */
static stage *new_stage(lowering *l, const node *n, int rank, const extent *sizes, axis_set ordered,
                        const axis_map **loops) {
    stage *s = ARENA_NEW(&l->arena, stage, 1);
    *s = (stage){.node = n, .combiner = OP_COPY, .component_loop = NO_AXIS};
    axis_map map = {.source_rank = rank};
    for (int i = 0; i < rank; i++) {
        if (extent_is(sizes[i], 1)) continue;
        s->ordered |= (axis_set)has_axis(ordered, i) << map.rank;
        s->sizes[map.rank] = map.sizes[map.rank] = sizes[i];
        map.steps[map.rank] = extent_of(1);
        map.sources[map.rank++] = (int8_t)i;
    }
    s->loop_count = map.rank;
    *loops = intern_map(l, &map);
    return s;
}

static void set_store(lowering *l, stage *s, value *v, const axis_map *map) {
    s->store = new_term(l, s, v->node, map);
    s->store->value = v;
}

/* `map` with the index on one of its source's axes read from `index` instead. */
static const axis_map *indirected(lowering *l, stage *s, const axis_map *map, int axis, term *index, extent bound) {
    axis_map result = *map;
    int slot = s->loop_count + s->indirections.count;
    if (slot == LZ_MAX_RANK) fail(l->arena.failure, LZ_ERROR_LIMIT, "an indexed tensor has too many dimensions");
    LIST_PUSH(&l->arena, s->indirections, (indirection){index, bound});
    for (int i = 0; i < slot; i++) {
        if (i >= map->rank) result.sizes[i] = extent_of(1);
        if (i < map->rank && map->sources[i] != axis) continue;
        result.sources[i] = NO_AXIS;
        result.steps[i] = extent_of(0);
    }
    result.rank = slot + 1;
    result.sizes[slot] = bound;
    result.steps[slot] = extent_of(!extent_is(bound, 1));
    result.sources[slot] = (int8_t)(!extent_is(bound, 1) ? axis : NO_AXIS);
    result.starts[axis] = extent_of(0);
    return intern_map(l, &result);
}

/* Computes a node where it is wanted. */
static void expand(walk *w, term *t) {
    const node *n = t->node;
    stage *s = t->stage;
    if (!n->arity) return;
    s->leaf_count--;
    if (n->op == OP_VIEW) {
        axis_map map;
        node_map(n, &map);
        t->operands[0] = demand(w, s, n->operands[0], composed(w->l, t->map, &map));
    } else if (n->op == OP_GATHER) {
        int axis = (int)attributes_of(n)[0];
        term *index = t->operands[1] = demand(w, s, n->operands[1], t->map);
        const axis_map *map = indirected(w->l, s, t->map, axis, index, shape_of(n->operands[0])[axis]);
        t->operands[0] = demand(w, s, n->operands[0], map);
    } else {
        for (int k = 0; k < n->arity; k++) t->operands[k] = demand(w, s, n->operands[k], t->map);
    }
}

/* An operand that a library reads from memory, through the view that it is if `is_addressable`. */
static term *demand_in_memory(walk *w, stage *s, const node *n, const axis_map *map, bool is_addressable) {
    if (n->op == OP_VIEW && is_addressable && extent_is(hidden_components(w->l->symbols, n), 0)) {
        axis_map view;
        node_map(n, &view);
        map = composed(w->l, map, &view);
        n = n->operands[0];
    }
    require_stored(w, n, is_addressable ? REASON_STORED_FOR_CALL : REASON_COPY_LAYOUT);
    return demand(w, s, n, map);
}

static term *demand_whole(walk *w, stage *s, node *n) {
    n = beneath_reshapes(w->l->symbols, n);
    return demand_in_memory(w, s, n, intern_map(w->l, &(axis_map){.source_rank = n->rank}), n->op != OP_VIEW);
}

static stage *product_stage(walk *w, const node *n) {
    lowering *l = w->l;
    const axis_map *loops;
    convolution_match match;
    if (match_convolution(l, n, &match)) {
        stage *s = new_stage(l, n, 0, NULL, 0, &loops);
        s->kind = STAGE_CONVOLUTION;
        s->convolution = arena_copy(&l->arena, &match.spec, sizeof match.spec);
        s->operands[0] = demand_whole(w, s, match.source);
        s->operands[1] = demand_whole(w, s, match.weights);
        set_store(l, s, value_of(l, n), intern_map(l, &(axis_map){.source_rank = n->rank}));
        return s;
    }
    contraction c;
    node_contraction(n, &c);
    stage *s = new_stage(l, n, c.rank, c.sizes, ~c.result, &loops);
    s->kind = STAGE_PRODUCT;
    for (int k = 0; k < 2; k++)
        s->operands[k] = demand_in_memory(w, s, n->operands[k], spread(l, loops, c.rank, c.sizes, k ? c.b : c.a),
                                          factor_is_addressable(l, n, k));
    set_store(l, s, value_of(l, n), spread(l, loops, c.rank, c.sizes, c.result));
    return s;
}

/* The scatter into a view that `n` only puts back, and so may do in its stead; otherwise `n`. */
static const node *write_behind(const lowering *l, const node *n) {
    const node *base = n->operands[0], *part = n->operands[1];
    if (n->op != OP_UPDATE || (part->op != OP_SCATTER && part->op != OP_SCATTER_ADD)) return n;
    const node *view = part->operands[0];
    if (l->use_counts[part->id] > 1 || view->op != OP_VIEW || view->operands[0] != base ||
        is_uniform(l->symbols, base) || shape_component_axis(l->symbols, base->rank, shape_of(base)) != NO_AXIS)
        return n;
    axis_map read, written;
    node_map(view, &read);
    node_map(n, &written);
    return map_equal(&read, &written) ? part : n;
}

static stage *writing_stage(walk *w, const node *n) {
    lowering *l = w->l;
    const node *write = write_behind(l, n), *base = n->operands[0], *part = write->operands[write->arity - 1];
    int axis = (int)attributes_of(write)[0];
    const axis_map *place;
    stage *s = new_stage(l, n, part->rank, shape_of(part), write->op == OP_UPDATE ? 0 : axis_bit(axis), &place);
    s->operands[0] = demand(w, s, part, place);
    if (write->op != OP_UPDATE) {
        s->combiner = write->op;
        term *index = demand(w, s, write->operands[1], place);
        place = indirected(l, s, place, axis, index, shape_of(write)[axis]);
    }
    if (n->op == OP_UPDATE) {
        axis_map map;
        node_map(n, &map);
        place = composed(l, place, &map);
    }
    set_store(l, s, value_of(l, n), place);
    if (is_uniform(l->symbols, base)) return s;
    require_stored(w, base, REASON_STORED_FOR_CALL);
    s->base = value_of(l, base)->origin;
    LIST_PUSH(&l->arena, s->base->readers, s);
    return s;
}

/* The stage of a node that takes its operand's elements along some axes. */
static stage *folding_stage(walk *w, const node *n) {
    lowering *l = w->l;
    const node *x = n->operands[0];
    bool is_reduction = op_table[n->op].class == CLASS_REDUCE;
    axis_set axes = is_reduction ? (axis_set)attributes_of(n)[0] : axis_bit((int)attributes_of(n)[0]);
    const axis_map *loops;
    stage *s = new_stage(l, n, x->rank, shape_of(x), axes, &loops);
    if (n->op == OP_ARGSORT) {
        s->kind = STAGE_SORT;
        s->operands[0] = demand_in_memory(w, s, x, loops, true);
    } else {
        s->combiner = n->op;
        s->operands[0] = demand(w, s, x, loops);
    }
    set_store(l, s, value_of(l, n), is_reduction ? spread(l, loops, x->rank, shape_of(x), ~axes) : loops);
    return s;
}

/* Whether the last `core` axes of `n` are, whole and in order, those of what it is a view of. */
static bool keeps_core(const node *n, int core) {
    if (n->op != OP_VIEW) return true;
    axis_map map;
    node_map(n, &map);
    int shift = map.source_rank - map.rank;
    for (int i = map.rank - core; i < map.rank; i++)
        if (i + shift < 0 || !extent_is(map.sizes[i], shape_of(n->operands[0])[i + shift]) ||
            (!extent_is(map.sizes[i], 1) && (map.sources[i] != i + shift || !extent_is(map.steps[i], 1))))
            return false;
    return true;
}

/* Its loops are the batch, and each term is where one call's buffer starts. */
static stage *foreign_stage(walk *w, const node *n) {
    const lz_foreign_op *op = foreign_of(n);
    const axis_map *loops;
    stage *s = new_stage(w->l, n, n->rank - foreign_result(op)->rank, shape_of(n), 0, &loops);
    s->kind = STAGE_FOREIGN;
    axis_map starts = *loops;
    memset(starts.starts, 0, sizeof starts.starts); /* also those of the cores, which the loops lack */
    for (int k = 0; k < n->arity; k++) {
        const node *x = n->operands[k];
        starts.source_rank = x->rank;
        s->operands[k] = demand_in_memory(w, s, x, intern_map(w->l, &starts), keeps_core(x, op->places[k]->rank));
    }
    starts.source_rank = n->rank;
    set_store(w->l, s, value_of(w->l, n), intern_map(w->l, &starts));
    return s;
}

/* A guess from the size of its first buffer. */
static int foreign_cost(const lowering *l, const node *n) {
    const node *x = n->operands[0];
    int core = foreign_of(n)->places[0]->rank;
    double volume = typical_volume(l, core, shape_of(x) + x->rank - core);
    return op_table[OP_FOREIGN].cost + 16 * (volume < 1e6 ? (int)volume : 1000000);
}

static stage *stage_for(walk *w, const node *n) {
    if (n->op == OP_FOREIGN) return foreign_stage(w, n);
    if (n->op == OP_CONTRACT) return product_stage(w, n);
    if (is_write(n)) return writing_stage(w, n);
    if (n->op == OP_CUMSUM || n->op == OP_ARGSORT || op_table[n->op].class == CLASS_REDUCE) return folding_stage(w, n);
    const axis_map *loops;
    stage *s = new_stage(w->l, n, n->rank, shape_of(n), 0, &loops);
    s->operands[0] = demand(w, s, n, loops);
    expand(w, s->operands[0]);
    set_store(w->l, s, value_of(w->l, n), loops);
    return s;
}

static stage *check_stage(walk *w, const node *n) {
    const axis_map *loops;
    stage *s = new_stage(w->l, n, n->rank, shape_of(n), 0, &loops);
    s->kind = STAGE_CHECK;
    require_stored(w, n->operands[0], REASON_STORED_FOR_CALL);
    s->operands[0] = demand(w, s, n->operands[0], loops);
    return s;
}

static extent components_in(const symbols *s, const extent *extents, int count) {
    for (int i = 0; i < count; i++)
        if (is_ragged(s, extents[i])) return polynomial_of(s, extents[i])->count;
    return extent_of(0);
}

/* Works out what follows from a stage's finished terms. */
static void finish_stage(lowering *l, stage *s) {
    extent count = components_in(l->symbols, s->sizes, s->loop_count);
    s->cost = s->kind == STAGE_SORT ? 64 * op_table[OP_ARGSORT].cost : 1;
    if (s->kind == STAGE_FOREIGN) s->cost = foreign_cost(l, s->node);
    for (int i = 0; i < s->terms.count + (s->store != NULL); i++) {
        const term *t = i < s->terms.count ? s->terms.items[i] : s->store;
        if (extent_is(count, 0))
            count = t->value ? components_in(l->symbols, shape_of(t->node), t->node->rank)
                             : components_in(l->symbols, shape_of(t->node) + t->node->rank,
                                             t->node->extent_count - t->node->rank);
        if (extent_is(count, 0)) count = components_in(l->symbols, t->map->steps, t->map->rank);
        if (extent_is(count, 0)) count = components_in(l->symbols, t->map->starts, t->map->source_rank);
        bool is_reused = moving_loops(t) != first_axes(s->loop_count);
        if (!t->value) s->cost += op_table[t->node->op].cost;
        if (t->value && (!is_reused || is_indirect(t))) s->cost += ACCESS_COST * (is_indirect(t) ? 4 : 1);
    }
    if (s->combiner == OP_CUMSUM) s->cost *= 8;
    if (s->store && dtype_bytes(s->store->node->dtype) > 4) s->cost *= dtype_bytes(s->store->node->dtype) / 4;
    if (s->kind == STAGE_CHECK && extent_is(count, 0))
        count = components_in(l->symbols, shape_of(s->node) + s->node->rank, 1);
    for (int loop = s->loop_count - 1; !extent_is(count, 0) && loop >= 0; loop--)
        if (extent_is(s->sizes[loop], count)) s->component_loop = loop;
    if (!extent_is(count, 0) && (s->component_loop == NO_AXIS || has_axis(s->ordered, s->component_loop)))
        fail(l->arena.failure, LZ_ERROR_UNSUPPORTED, "%s cannot work across the components of a nested tensor",
             op_table[s->node->op].name);
}

double volume_along(const lowering *l, const stage *s, axis_set loops) {
    double volume = 1;
    for (int i = 0; i < s->loop_count; i++)
        if (has_axis(loops, i)) volume *= (double)typical(l, s->sizes[i]);
    return volume;
}

extent block_volume(const lowering *l, const stage *s, axis_set loops) {
    extent volume = extent_of(1);
    for (int i = 0; i < s->loop_count; i++)
        if (has_axis(loops, i)) volume = extent_mul(l->symbols, volume, s->block_sizes[i]);
    return volume;
}

double factor_bytes(const lowering *l, const stage *s) {
    product_axes axes = product_axes_of(s->node);
    return volume_along(l, s, axes.columns | axes.summed) * dtype_bytes(s->operands[1]->node->dtype);
}

double stage_work(const lowering *l, const stage *s) {
    if (s->kind == STAGE_CONVOLUTION) return 64 * typical_volume(l, s->node->rank, shape_of(s->node));
    return s->cost * typical_volume(l, s->loop_count, s->sizes);
}

stage *box_stage(lowering *l, const node *n, value *to, value *from, const node *fill, const axis_map *box) {
    const axis_map *loops;
    stage *s = new_stage(l, n, box->rank, box->sizes, 0, &loops);
    const axis_map *map = composed(l, loops, box);
    if (fill && fill->op == OP_VIEW) fill = fill->operands[0];
    s->operands[0] = new_term(l, s, fill ? fill : to->node, map);
    LIST_PUSH(&l->arena, s->terms, s->operands[0]);
    if (!fill) { /* `from` may have another shape, so it is renamed to that of `to` */
        value *renamed = arena_copy(&l->arena, &(value){to->node, from->origin}, sizeof(value));
        s->operands[0]->value = renamed;
        LIST_PUSH(&l->arena, s->loads, s->operands[0]);
    }
    set_store(l, s, to, map);
    finish_stage(l, s);
    return s;
}

static void add_stage(lowering *l, stage *s) {
    LIST_PUSH(&l->arena, l->stages, s);
}

/* A stage that reads the result of an update may as well find there what the update wrote, which then need not be
 * stored apart. A stencil's centre is such a read. */
static void read_part_from_whole(walk *w, const node *n) {
    lowering *l = w->l;
    const node *part = n->operands[1];
    if (!part->arity || part->op == OP_VIEW || shape_component_axis(l->symbols, n->rank, shape_of(n)) != NO_AXIS)
        return;
    axis_map map;
    node_map(n, &map);
    for (term **link = &w->terms[part->id], *t; (t = *link);) {
        const term *sibling = w->terms[n->id];
        for (int tries = 0; sibling && sibling->stage != t->stage; tries++)
            sibling = tries < MOST_SIBLINGS ? sibling->next : NULL;
        if (!sibling || t->stage->kind != STAGE_NEST || t->stage->base == value_of(l, n) || is_indirect(t)) {
            link = &t->next;
            continue;
        }
        *link = t->next;
        t->node = n;
        t->map = composed(l, t->map, &map);
        t->next = w->terms[n->id];
        w->terms[n->id] = t;
    }
}

static void visit(walk *w, const node *n) {
    lowering *l = w->l;
    if (n->op == OP_CHECK && !shape_is_empty(n->rank, shape_of(n))) add_stage(l, check_stage(w, n));
    if (n->op == OP_UPDATE && n->operands[0] != n->operands[1]) read_part_from_whole(w, n);
    term *wanted = w->terms[n->id];
    if (!wanted && !w->must_store[n->id]) return;
    reason why = reason_to_store(w, n);
    for (term *t = wanted; t; t = t->next) /* a stored scalar may be empty or ragged, so nests read the argument */
        if (why && !(n->op == OP_SCALAR && t->stage->kind == STAGE_NEST))
            make_load(l, t, value_of(l, n));
        else
            expand(w, t);
    if (!why) return;
    value_of(l, n);
    if (n->op == OP_MERGE) {
        require_stored(w, n->operands[0], REASON_STORED_FOR_MERGE);
    } else if (n->op != OP_INPUT && !shape_is_empty(n->rank, shape_of(n))) {
        note(l, why, n, NULL);
        w->terms[n->id] = NULL;
        add_stage(l, stage_for(w, n));
    }
}

void build_stages(lowering *l) {
    int count = l->graph.node_count;
    walk w = {l, ARENA_NEW(&l->arena, term *, count), ARENA_NEW(&l->arena, reason, count),
              ARENA_NEW(&l->arena, estimate, count), ARENA_NEW(&l->arena, const node *, count)};
    l->values = ARENA_NEW(&l->arena, value *, count);
    estimate_nodes(&w);
    for (const graph_output *o = l->graph.outputs; o < l->graph.outputs + l->graph.output_count; o++) {
        require_stored(&w, o->value, REASON_STORED_OUTPUT);
        if (o->overwrites) value_of(l, o->overwrites);
    }
    for (int i = count - 1; i >= 0; i--) visit(&w, l->graph.nodes[i]);
    for (int i = 0, j = l->stages.count - 1; i <= j; i++, j--) {
        stage *early = l->stages.items[j];
        l->stages.items[j] = l->stages.items[i];
        l->stages.items[i] = early;
    }
    for (int i = 0; i < l->stages.count; i++) finish_stage(l, l->stages.items[i]);
}
