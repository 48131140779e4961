/* Makes a stage for each node that is stored.
 *
 * One backward walk does it. By the time it reaches a node, every stage that wants the node has left an
 * expr on it. The node is then either stored, and its exprs become loads, or computed again in each of
 * those stages, and its exprs pass on to its operands.
 */
#include "ir/packed.h"
#include "ir/writes.h"
#include "lowering/stages/walk.h"

enum { MOST_SIBLINGS = 64 }; /* bounds a search, so that lowering stays linear */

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

/* `outer` of `inner`. */
static const axis_map *composed(lowering *l, const axis_map *outer, const axis_map *inner) {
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
    v->root = n->op == OP_MERGE ? value_of(l, n->operands[0])->root : v;
    return v;
}

static expr *new_expr(lowering *l, stage *s, const node *n, const axis_map *map) {
    expr *e = ARENA_NEW(&l->arena, expr, 1);
    e->node = n;
    e->stage = s;
    e->map = map;
    e->position = s->exprs.count;
    return e;
}

static expr *demand(walk *w, stage *s, const node *n, const axis_map *map) {
    for (int i = w->exprs[n->id] ? s->exprs.count : 0; i--;)
        if (s->exprs.items[i]->node == n && s->exprs.items[i]->map == map) return s->exprs.items[i];
    expr *e = new_expr(w->l, s, n, map);
    e->next = w->exprs[n->id];
    w->exprs[n->id] = e;
    w->needed_until[n->id] = (int)larger(w->needed_until[n->id], s->node->id);
    s->leaf_count += n->op != OP_CONSTANT;
    LIST_PUSH(&w->l->arena, s->exprs, e);
    return e;
}

static void require_stored(walk *w, const node *n, reason why) {
    if (!w->must_store[n->id]) w->must_store[n->id] = why;
}

static void make_load(lowering *l, expr *e, value *v) {
    e->value = v;
    LIST_PUSH(&l->arena, e->stage->loads, e);
    LIST_PUSH(&l->arena, v->root->consumers, e->stage);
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
    s->store = new_expr(l, s, v->node, map);
    s->store->value = v;
}

/* `map` with the index on one of its source's axes read from `index` instead. */
static const axis_map *indirected(lowering *l, stage *s, const axis_map *map, int axis, expr *index, extent bound) {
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
static void expand(walk *w, expr *e) {
    const node *n = e->node;
    stage *s = e->stage;
    if (!n->arity) return;
    s->leaf_count--;
    if (n->op == OP_VIEW) {
        axis_map map;
        node_map(n, &map);
        e->operands[0] = demand(w, s, n->operands[0], composed(w->l, e->map, &map));
    } else if (n->op == OP_GATHER) {
        int axis = (int)attributes_of(n)[0];
        expr *index = e->operands[1] = demand(w, s, n->operands[1], e->map);
        const axis_map *map = indirected(w->l, s, e->map, axis, index, shape_of(n->operands[0])[axis]);
        e->operands[0] = demand(w, s, n->operands[0], map);
    } else {
        for (int k = 0; k < n->arity; k++) e->operands[k] = demand(w, s, n->operands[k], e->map);
    }
}

/* An operand that a call reads from memory, through the view that it is if `is_addressable`. */
static expr *demand_in_memory(walk *w, stage *s, const node *n, const axis_map *map, bool is_addressable) {
    if (n->op == OP_VIEW && is_addressable && extent_is(hidden_components(w->l->symbols, n), 0)) {
        axis_map view;
        node_map(n, &view);
        map = composed(w->l, map, &view);
        n = n->operands[0];
    }
    require_stored(w, n, is_addressable ? REASON_STORED_FOR_CALL : REASON_COPY_LAYOUT);
    return demand(w, s, n, map);
}

/* The map of an access that stays at the start of `n`. */
static const axis_map *start_of(lowering *l, const node *n) {
    return intern_map(l, &(axis_map){.source_rank = n->rank});
}

static stage *convolution_stage(walk *w, product_record *p) {
    const axis_map *loops;
    stage *s = new_stage(w->l, p->node, 0, NULL, 0, &loops);
    s->kind = STAGE_CONVOLUTION;
    s->product = p;
    for (int k = 0; k < 2; k++)
        s->operands[k] =
            demand_in_memory(w, s, p->factors[k].node, start_of(w->l, p->factors[k].node), !p->factors[k].is_copied);
    set_store(w->l, s, value_of(w->l, p->node), start_of(w->l, p->node));
    return s;
}

/* Its operands are the factors, and then the bias if it has one. A packed weight is its parts, each of them whole. */
static stage *product_stage(walk *w, product_record *p) {
    lowering *l = w->l;
    const node *result = p->bias ? p->biased : p->node;
    const axis_map *loops;
    contraction c = product_contraction(p->node);
    stage *s = new_stage(l, result, c.rank, c.sizes, p->axes.depth, &loops);
    s->kind = STAGE_PRODUCT;
    s->product = p;
    for (int k = 0; k < (p->spec.is_quantized ? 1 : 2); k++)
        s->operands[k] = demand_in_memory(w, s, p->factors[k].node, spread(l, loops, c.rank, c.sizes, k ? c.b : c.a),
                                          !p->factors[k].is_copied);
    for (int k = 1; p->spec.is_quantized && k < p->node->arity; k++) {
        const node *part = beneath_reshapes(l->symbols, p->node->operands[k]);
        axis_map stays;
        map_broadcast(&stays, s->loop_count, s->sizes, 0);
        s->operands[k] =
            demand_in_memory(w, s, part, composed(l, intern_map(l, &stays), start_of(l, part)), part->op != OP_VIEW);
    }
    const axis_map *results = spread(l, loops, c.rank, c.sizes, c.result);
    if (p->bias) s->operands[2] = demand_in_memory(w, s, p->bias, results, true);
    set_store(l, s, value_of(l, result), results);
    return s;
}

/* Whether the update only puts back a scatter into a view, and so may do that scatter in its stead. */
static bool scatters_itself(const lowering *l, const node *n) {
    const node *scatter = scatter_behind(l->symbols, n);
    return scatter && l->use_counts[scatter->id] == 1 && !is_uniform(l->symbols, n->operands[0]);
}

static stage *writing_stage(walk *w, const node *n) {
    lowering *l = w->l;
    const node *write = scatters_itself(l, n) ? n->operands[1] : n;
    const node *base = n->operands[0], *part = write->operands[write->arity - 1];
    int axis = (int)attributes_of(write)[0];
    const axis_map *place;
    stage *s = new_stage(l, n, part->rank, shape_of(part), write->op == OP_UPDATE ? 0 : axis_bit(axis), &place);
    s->operands[0] = demand(w, s, part, place);
    if (write->op != OP_UPDATE) {
        s->combiner = write->op;
        expr *index = demand(w, s, write->operands[1], place);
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
    s->base = value_of(l, base)->root;
    LIST_PUSH(&l->arena, s->base->consumers, s);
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
    s->combiner = n->op;
    s->operands[0] = demand(w, s, x, loops);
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

/* A call needs room even for a result that nothing reads, and that the graph therefore lacks. */
static value *result_value(walk *w, const node *n, int index, const value_type *type) {
    for (int i = 0; i < w->results[n->id].count; i++)
        if (result_index(w->results[n->id].items[i]) == index) return value_of(w->l, w->results[n->id].items[i]);
    node *unread = arena_allocate(&w->l->arena, sizeof(node) + sizeof(extent) * type->rank);
    *unread =
        (node){OP_RESULT, (int8_t)type->dtype, (uint8_t)type->rank, .extent_count = (uint8_t)type->rank, .id = n->id};
    memcpy(unread->ints, type->shape, sizeof(extent) * type->rank);
    value *v = ARENA_NEW(&w->l->arena, value, 1);
    *v = (value){unread, v};
    return v;
}

static void add_store(lowering *l, stage *s, value *v, const axis_map *map) {
    expr *first = s->store;
    set_store(l, s, v, map);
    if (!first) return;
    LIST_PUSH(&l->arena, s->further_stores, s->store);
    s->store = first;
}

static value *routine_result(walk *w, const node *n, int index) {
    value_type type;
    return find_result_type(w->l->symbols, n, index, &type) ? result_value(w, n, index, &type) : value_of(w->l, n);
}

/* Where one call's part of `n` starts. The loops lack the axes of a core. */
static const axis_map *start_of_core(lowering *l, const axis_map *loops, const node *n) {
    axis_map starts = *loops;
    memset(starts.starts, 0, sizeof starts.starts);
    starts.source_rank = n->rank;
    return intern_map(l, &starts);
}

/* Its loops are the batch, and the axis that it works along if it has one. */
static stage *routine_stage(walk *w, const node *n) {
    lowering *l = w->l;
    routine_form *form = ARENA_NEW(&l->plan->arena, routine_form, 1);
    routine_of(n)->describe(l->symbols, l->tuning, n, form);
    form->routine = routine_of(n);
    bool has_axis_of_its_own = form->axis != NO_AXIS;
    const node *model = has_type(n) && !has_axis_of_its_own ? n : n->operands[0];
    int rank = n->operands[0]->rank - form->core_ranks[0];
    const axis_map *loops;
    stage *s = new_stage(l, n, rank, shape_of(model), has_axis_of_its_own ? axis_bit(form->axis) : 0, &loops);
    s->kind = STAGE_ROUTINE;
    s->routine = form;
    for (int k = 0; k < n->arity; k++) {
        const node *x = n->operands[k];
        s->operands[k] = demand_in_memory(w, s, x, start_of_core(l, loops, x), keeps_core(x, form->core_ranks[k]));
    }
    for (int k = 0; k < form->result_count; k++) {
        value *v = routine_result(w, n, k);
        add_store(l, s, v, start_of_core(l, loops, v->node));
    }
    return s;
}

static stage *control_stage(walk *w, const node *n) {
    lowering *l = w->l;
    const axis_map *loops;
    stage *s = new_stage(l, n, 0, NULL, 0, &loops);
    s->kind = STAGE_CONTROL;
    s->control = &l->plan->controls[attributes_of(n)[0]];
    node_list arguments = members_of(&l->short_arena, n->operands[0]);
    s->arguments = ARENA_NEW(&l->arena, expr *, arguments.count);
    for (int i = 0; i < arguments.count; i++) {
        const node *x = beneath_reshapes(l->symbols, arguments.items[i]);
        require_stored(w, x, REASON_STORED_FOR_CALL);
        s->arguments[i] = demand(w, s, x, start_of(l, x));
    }
    for (int k = 0; k < s->control->result_count; k++) {
        value *v = result_value(w, n, k, &s->control->result_types[k]);
        add_store(l, s, v, start_of(l, v->node));
    }
    return s;
}

static stage *stage_for(walk *w, const node *n) {
    product_record *p = w->l->product_of[n->id];
    if (routine_of(n)) return routine_stage(w, n);
    if (p) return p->spec.is_convolution ? convolution_stage(w, p) : product_stage(w, p);
    if (is_write(n)) return writing_stage(w, n);
    if (is_scan_op(n->op) || op_table[n->op].class == CLASS_REDUCE) return folding_stage(w, n);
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

/* The count atom of the components that an expr works through, or 0. */
static extent components_of(const symbols *y, const expr *e) {
    const node *n = e->node;
    extent count = e->value ? components_in(y, shape_of(n), n->rank)
                            : components_in(y, shape_of(n) + n->rank, n->extent_count - n->rank);
    if (extent_is(count, 0)) count = components_in(y, e->map->steps, e->map->rank);
    return extent_is(count, 0) ? components_in(y, e->map->starts, e->map->source_rank) : count;
}

static int find_component_loop(const lowering *l, const stage *s) {
    if (s->kind == STAGE_CONTROL) return NO_AXIS;
    extent count = components_in(l->symbols, s->sizes, s->loop_count);
    for (int i = 0; i < expr_count(s) && extent_is(count, 0); i++) count = components_of(l->symbols, expr_at(s, i));
    if (s->kind == STAGE_CHECK && extent_is(count, 0))
        count = components_in(l->symbols, (extent[]){extent_attribute(s->node, 0)}, 1);
    if (extent_is(count, 0)) return NO_AXIS;
    int loop = 0;
    while (loop < s->loop_count && !extent_is(s->sizes[loop], count)) loop++;
    if (!has_axis(parallel_loops(s), loop))
        fail(l->arena.failure, LZ_ERROR_UNSUPPORTED, "%s cannot work across the components of a nested tensor",
             op_table[s->node->op].name);
    return loop;
}

/* Works out what follows once a stage has all its exprs. */
static void finish_stage(const lowering *l, stage *s) {
    for (int k = 0; k < store_count(s); k++) store_at(s, k)->position = s->exprs.count + k;
    s->component_loop = find_component_loop(l, s);
    s->iteration_work = estimate_iteration_work(l, s);
}

stage *box_stage(lowering *l, const node *n, value *to, value *from, const node *fill, const axis_map *box) {
    const axis_map *loops;
    stage *s = new_stage(l, n, box->rank, box->sizes, 0, &loops);
    const axis_map *map = composed(l, loops, box);
    if (fill && fill->op == OP_VIEW) fill = fill->operands[0];
    s->operands[0] = new_expr(l, s, fill ? fill : to->node, map);
    LIST_PUSH(&l->arena, s->exprs, s->operands[0]);
    if (!fill) { /* `from` may have another shape, so it is renamed to that of `to` */
        value *renamed = arena_copy(&l->arena, &(value){to->node, from->root}, sizeof(value));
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
    for (expr **link = &w->exprs[part->id], *e; (e = *link);) {
        const expr *sibling = w->exprs[n->id];
        for (int tries = 0; sibling && sibling->stage != e->stage; tries++)
            sibling = tries < MOST_SIBLINGS ? sibling->next : NULL;
        if (!sibling || e->stage->kind != STAGE_NEST || e->stage->base == value_of(l, n) || is_indirect(e)) {
            link = &e->next;
            continue;
        }
        *link = e->next;
        e->node = n;
        e->map = composed(l, e->map, &map);
        e->next = w->exprs[n->id];
        w->exprs[n->id] = e;
    }
}

/* All the nodes together may hold a little memory for the sake of being inlined. */
static reason store_or_hold(walk *w, const node *n) {
    double held = bytes_held_by_inlining(w, n);
    if (held && w->idle_bytes + held > w->l->tuning->idle_bytes) return REASON_STORED_TO_FREE;
    w->idle_bytes += held;
    return REASON_NONE;
}

/* Returns the node's stage, if it gets one. */
static stage *store_or_expand(walk *w, const node *n) {
    lowering *l = w->l;
    expr *wanted = w->exprs[n->id];
    if (!wanted && !w->must_store[n->id]) return NULL;
    reason why = reason_to_store(w, n);
    if (!why) why = store_or_hold(w, n);
    for (expr *e = wanted; e; e = e->next) /* a stored scalar may be empty or ragged, so nests read the argument */
        if (why && !(n->op == OP_SCALAR && e->stage->kind == STAGE_NEST))
            make_load(l, e, value_of(l, n));
        else
            expand(w, e);
    if (!why) return NULL;
    value_of(l, n);
    if (n->op == OP_MERGE) require_stored(w, n->operands[0], REASON_STORED_FOR_MERGE);
    if (n->op == OP_RESULT) LIST_PUSH(&l->short_arena, w->results[n->operands[0]->id], (node *)n);
    if (n->op == OP_MERGE || n->op == OP_RESULT || n->op == OP_INPUT || shape_is_empty(n->rank, shape_of(n)))
        return NULL;
    note(l, why, n, NULL);
    w->exprs[n->id] = NULL;
    return stage_for(w, n);
}

static stage *stage_for_several(walk *w, const node *n) {
    if (n->op == OP_SUBPLAN) return control_stage(w, n);
    return w->results[n->id].count ? routine_stage(w, n) : NULL;
}

/* Stages are listed backwards, so a check comes before the stage that stores the same node. */
static void visit(walk *w, const node *n) {
    stage *check = n->op == OP_CHECK && !shape_is_empty(n->rank, shape_of(n)) ? check_stage(w, n) : NULL;
    if (n->op == OP_UPDATE && n->operands[0] != n->operands[1]) read_part_from_whole(w, n);
    stage *own = has_type(n) ? store_or_expand(w, n) : stage_for_several(w, n);
    note_visit(w, n, own);
    if (own) add_stage(w->l, own);
    if (check) add_stage(w->l, check);
}

void build_stages(lowering *l) {
    int count = l->graph.node_count;
    walk w = {l, ARENA_NEW(&l->short_arena, expr *, count), ARENA_NEW(&l->short_arena, reason, count),
              ARENA_NEW(&l->short_arena, estimate, count), ARENA_NEW(&l->short_arena, const node *, count)};
    w.results = ARENA_NEW(&l->short_arena, node_list, count);
    l->values = ARENA_NEW(&l->arena, value *, count);
    estimate_nodes(&w);
    start_holding(&w);
    for (const graph_output *o = l->graph.outputs; o < l->graph.outputs + l->graph.output_count; o++) {
        require_stored(&w, o->value, REASON_STORED_OUTPUT);
        if (o->overwrites) value_of(l, o->overwrites);
    }
    for (int i = count - 1; i >= 0; i--) visit(&w, l->graph.nodes[i]);
    LIST_REVERSE(l->stages);
    for (int i = 0; i < l->stages.count; i++) finish_stage(l, l->stages.items[i]);
}
