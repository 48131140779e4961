/* Orders and joins a nest's loops, and picks its vector loop by estimating each candidate's cost. */
#include <math.h>
#include <stdlib.h>

#include "lowering/steps/steps.h"

/* A group under some blocking, with all that has strides: its loads from memory, its stores and its iotas. */
typedef struct nest_view {
    const lowering *l;
    const blocking *blocks;
    const group *group;
    int lanes, count;
    const expr *strided[4 * NEST_MAX_ACCESSES];
} nest_view;

/* An int64 that is not the result is taken to be an index, which stays scalar. */
int lanes_for(const lowering *l, const group *g) {
    int widest = sizeof(float);
    for (int k = 0; k < g->count; k++)
        for (int i = 0; i < g->stages[k]->exprs.count; i++) {
            const expr *e = g->stages[k]->exprs.items[i];
            if (e->node->dtype != LZ_INT64 || e == g->stages[k]->operands[0])
                widest = (int)larger(widest, dtype_bytes(real_dtype(e->node->dtype)));
        }
    return (int)larger(l->target->vector_bytes / widest, 1);
}

static void collect_strided(nest_view *v) {
    for (int k = 0; k < v->group->count; k++)
        for (int i = 0; i < expr_count(v->group->stages[k]); i++) {
            const expr *e = expr_at(v->group->stages[k], i);
            bool is_in_register = e->value && !is_store(e) && forwarding_stage(v->group, e);
            if (has_addresses(e) && !is_in_register) v->strided[v->count++] = e;
        }
}

static extent stride_of(const nest_view *v, const expr *e, const loop_order *o, int loop) {
    return stride_in_nest(v->blocks, e, o->origins[loop]);
}

static int64_t distance(const nest_view *v, extent stride) {
    return llabs(typical_in_block(v->l, v->blocks, stride));
}

static double length_of(const nest_view *v, const loop_order *o, int loop) {
    return (double)typical_in_block(v->l, v->blocks, o->sizes[loop]);
}

/* ---- Ordering and joining ---- */

static void move_loop(loop_order *o, int from, int to) {
    extent size = o->sizes[from];
    int8_t origin = o->origins[from];
    for (int way = to > from ? 1 : -1; from != to; from += way) {
        o->sizes[from] = o->sizes[from + way];
        o->origins[from] = o->origins[from + way];
    }
    o->sizes[to] = size;
    o->origins[to] = origin;
}

/* How far a loop's accesses jump. Stores decide, and loads only break their ties. */
static double jump_of(const nest_view *v, const loop_order *o, int loop) {
    const double store_weight = 1e6;
    double jump = 0;
    for (const expr *const *e = v->strided; e < v->strided + v->count; e++)
        if ((*e)->value) jump += (double)distance(v, stride_of(v, *e, o, loop)) * (is_store(*e) ? store_weight : 1);
    return jump;
}

/* From the longest jumps to the shortest. */
static void sort_loops(const nest_view *v, loop_order *o, int first, int end) {
    for (int k = first + 1; k < end; k++) {
        double jump = jump_of(v, o, k);
        int at = k;
        while (at > first && jump_of(v, o, at - 1) < jump) at--;
        move_loop(o, k, at);
    }
}

static bool continues_outer_loop(const nest_view *v, const loop_order *o, int loop) {
    for (const expr *const *e = v->strided; e < v->strided + v->count; e++)
        if (!extent_is(stride_of(v, *e, o, loop - 1),
                       extent_mul(v->l->symbols, stride_of(v, *e, o, loop), o->sizes[loop])))
            return false;
    return true;
}

static void join_loops(const nest_view *v, loop_order *o) {
    for (int k = o->count - 1; k > 0; k--) {
        if (k == o->parallel_count || !continues_outer_loop(v, o, k)) continue;
        o->sizes[k] = extent_mul(v->l->symbols, o->sizes[k - 1], o->sizes[k]);
        o->parallel_count -= k < o->parallel_count;
        move_loop(o, k - 1, --o->count);
    }
}

/* ---- Costs ---- */

/* Whether some index that `e` takes from data changes along the loop. */
static bool index_varies(const expr *e, int nest_loop) {
    const stage *s = e->stage;
    for (int i = s->loop_count; i < e->map->rank; i++) {
        if (e->map->sources[i] == NO_AXIS) continue;
        const expr *index = s->indirections.items[i - s->loop_count].index;
        while (!index->value && (index->node->op == OP_VIEW || index->node->op == OP_CHECK)) index = index->operands[0];
        if (is_indirect(index)) return true;
        if (has_axis(s->place.loops, nest_loop) && has_axis(moving_loops(index), place_in(s->place.loops, nest_loop)))
            return true;
    }
    return false;
}

/* What one vector of an access costs. */
static double access_cost(const nest_view *v, const loop_order *o, const expr *access, int vector) {
    const tuning *t = v->l->tuning;
    double lane_by_lane = v->lanes * (is_store(access) ? t->lane_store_cost : t->lane_load_cost);
    if (index_varies(access, o->origins[vector])) return lane_by_lane;
    extent stride = stride_of(v, access, o, vector);
    int64_t gap = distance(v, stride);
    if (extent_is(stride, 1)) return 1;
    if (!gap) return t->broadcast_load_cost;
    if (gap <= t->longest_shuffled_stride) return t->shuffled_access_cost * (double)gap;
    for (int k = 0; k < o->count; k++)
        if (extent_is(stride_of(v, access, o, k), 1))
            return t->transposed_access_cost * v->lanes / fmin(length_of(v, o, k), v->lanes);
    /* A scatter comes back to the same cache lines, but not if its lanes evict each other's. */
    bool crowds = gap * dtype_bytes(access->node->dtype) % t->crowding_alignment == 0;
    return crowds && is_store(access) && is_indirect(access) ? t->crowded_store_slowdown * lane_by_lane : lane_by_lane;
}

/* How many iterations share one execution of an access: by hoisting it out of the ordered loops, or by keeping it in a
 * register across parallel ones. */
static double sharing(const nest_view *v, const loop_order *o, const expr *access, int vector) {
    if (is_indirect(access)) return 1;
    double ordered = 1, parallel = 1;
    bool can_be_hoisted = true;
    for (int k = 0; k < o->count; k++) {
        bool moves = !extent_is(stride_of(v, access, o, k), 0), is_parallel = k < o->parallel_count;
        if (moves && !is_parallel) can_be_hoisted = false;
        if (!moves && k != vector) *(is_parallel ? &parallel : &ordered) *= length_of(v, o, k);
    }
    return (can_be_hoisted ? ordered : 1) * fmin(parallel, v->l->tuning->register_sharing);
}

/* The instructions in the innermost loop and in the epilogue, and the reductions between them. */
typedef struct body_cost {
    double inner, epilogue, reductions;
} body_cost;

static body_cost cost_of_body(const nest_view *v, const loop_order *o, int vector) {
    body_cost cost = {.inner = 1};
    for (int k = 0; k < v->group->count; k++) {
        const stage *s = v->group->stages[k];
        cost.reductions += reduces(s);
        for (int i = 0; i < s->exprs.count; i++)
            if (!s->exprs.items[i]->value)
                *(s->place.is_epilogue ? &cost.epilogue : &cost.inner) += op_table[s->exprs.items[i]->node->op].cost;
    }
    for (const expr *const *e = v->strided; e < v->strided + v->count; e++)
        if ((*e)->value)
            cost.inner += (vector == NO_LOOP ? 1 : access_cost(v, o, *e, vector)) / sharing(v, o, *e, vector);
    return cost;
}

static double cost_with(const nest_view *v, const loop_order *o, int vector) {
    const tuning *t = v->l->tuning;
    body_cost body = cost_of_body(v, o, vector);
    double iterations = 1, results = 1;
    for (int k = 0; k < o->count; k++) {
        iterations *= length_of(v, o, k);
        if (k < o->parallel_count) results = iterations;
    }
    if (vector == NO_LOOP) return iterations * body.inner + results * body.epilogue;
    double length = length_of(v, o, vector),
           vectors_an_element = (ceil(length / v->lanes) + t->loop_tail_cost) / length;
    bool folds_lanes = vector >= o->parallel_count;
    double each_result = folds_lanes ? t->lane_fold_cost * body.reductions + body.epilogue / v->lanes
                                     : vectors_an_element * body.epilogue;
    return iterations * vectors_an_element * body.inner + results * each_result;
}

/* ---- Choosing ---- */

static loop_order initial_order(const blocking *b, const group *g) {
    const stage *first = g->stages[0];
    const extent *sizes = block_sizes(b, first);
    axis_set ordered = 0;
    for (int k = 0; k < g->count; k++) ordered |= g->stages[k]->ordered;
    loop_order o = {.vector_loop = NO_LOOP};
    for (int are_ordered = 0; are_ordered < 2; are_ordered++) {
        o.parallel_count = o.count;
        for (int i = 0; i < first->loop_count; i++) {
            if (has_axis(ordered, i) != are_ordered || (!are_ordered && extent_is(sizes[i], 1))) continue;
            o.sizes[o.count] = sizes[i];
            o.origins[o.count++] = (int8_t)i;
        }
    }
    return o;
}

/* The ordered loops of a scan or a scatter cannot be vectors, so such a nest may be best with none. In any other, some
 * vector loop is always at least as good. */
static void choose_vector_loop(const nest_view *v, loop_order *o) {
    const stage *first = v->group->stages[0];
    int best = NO_LOOP, candidates = first->combiner == OP_COPY || reduces(first) ? o->count : o->parallel_count;
    o->cost = candidates < o->count || !candidates ? cost_with(v, o, NO_LOOP) : INFINITY;
    for (int k = candidates - 1; k >= 0; k--) {
        double cost = cost_with(v, o, k);
        if (cost >= o->cost) continue;
        o->cost = cost;
        best = k;
    }
    if (best == NO_LOOP) return;
    o->vector_loop = best < o->parallel_count ? o->parallel_count - 1 : o->count - 1;
    move_loop(o, best, o->vector_loop);
}

loop_order order_loops(const lowering *l, const blocking *b, const group *g) {
    nest_view v = {l, b, g, lanes_for(l, g)};
    collect_strided(&v);
    loop_order o = initial_order(b, g);
    sort_loops(&v, &o, 0, o.parallel_count);
    sort_loops(&v, &o, o.parallel_count, o.count);
    join_loops(&v, &o);
    choose_vector_loop(&v, &o);
    return o;
}

/* A product has loops too, in case it needs a nest to fall back on. */
void choose_loops(lowering *l) {
    EACH_GROUP(g, l) {
        if (is_nest(g) || g->stages[0]->kind == STAGE_PRODUCT) g->loops = order_loops(l, l->step->blocks, g);
    }
}
