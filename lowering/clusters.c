/* Fuses stages into clusters, each of which becomes a step.
 *
 * The walk goes backwards, and a stage tries to join the first cluster that must follow it. The axes
 * that all the members share only ever shrink, and a join is refused when too little would be left.
 */
#include "lowering/lowering.h"

#define SLICE_SHARE 0.5 /* of the L2 cache, for what one stage touches at one index of the shared axes */

enum {
    MOST_STAGES = 64,
    CACHED_FACTOR_BYTES = 1 << 16, /* a factor this small stays in cache from one block to the next */
    LEAST_ROWS_PER_THREAD = 24,    /* to repay reading all of a larger one */
};

/* The one loop that moves along this axis of an access, or NO_AXIS. */
static int sole_loop(const term *t, int axis) {
    int found = NO_AXIS;
    for (int i = 0; i < t->map->rank; i++) {
        if (t->map->sources[i] != axis) continue;
        if (found != NO_AXIS || i >= t->stage->loop_count) return NO_AXIS;
        found = i;
    }
    return found;
}

/* The loop of `mine` that visits the same slices as the loop `theirs_loop` of `theirs`, or NO_AXIS. */
static int matching_loop(const term *mine, const term *theirs, int theirs_loop) {
    int axis = theirs->map->sources[theirs_loop];
    if (axis == NO_AXIS || sole_loop(theirs, axis) != theirs_loop ||
        !same_shape(mine->value->node, theirs->value->node))
        return NO_AXIS;
    int loop = sole_loop(mine, axis);
    if (loop == NO_AXIS || has_axis(mine->stage->ordered, loop)) return NO_AXIS;
    bool is_same = extent_is(mine->map->sizes[loop], theirs->map->sizes[theirs_loop]) &&
                   extent_is(mine->map->steps[loop], theirs->map->steps[theirs_loop]) &&
                   extent_is(mine->map->starts[axis], theirs->map->starts[axis]);
    return is_same ? loop : NO_AXIS;
}

/* Finds the loops of `s` for the cluster's axes, and returns the axes that have one. Accesses that
 * conflict must all agree. With `by_reads` there is no conflict, and any common input will do. */
static axis_set match_axes(const cluster *c, stage *s, bool by_reads) {
    axis_set matched = 0, refused = 0;
    for (int m = 0; m < c->stages.count; m++) {
        const stage *member = c->stages.items[m];
        for (int i = 0; i < access_count(s); i++)
            for (int j = 0; j < access_count(member); j++) {
                const term *mine = access_at(s, i), *theirs = access_at(member, j);
                if (memory_of(mine) != memory_of(theirs) || !(by_reads || mine == s->store || theirs == member->store))
                    continue;
                for (int axis = 0; axis < LZ_MAX_RANK; axis++) {
                    if (!has_axis(c->shared, axis)) continue;
                    int loop = matching_loop(mine, theirs, member->shared_loops[axis]);
                    if (loop != NO_AXIS && !has_axis(matched, axis)) {
                        matched |= axis_bit(axis);
                        s->shared_loops[axis] = (int8_t)loop;
                    } else if (!by_reads && (loop == NO_AXIS || s->shared_loops[axis] != loop)) {
                        refused |= axis_bit(axis);
                    }
                }
            }
    }
    axis_set loops = 0;
    for (int axis = 0; axis < LZ_MAX_RANK; axis++) {
        if (!has_axis(matched & ~refused, axis)) continue;
        if (has_axis(loops, s->shared_loops[axis])) refused |= axis_bit(axis);
        loops |= axis_bit(s->shared_loops[axis]);
    }
    return matched & ~refused;
}

static axis_set loops_of(const stage *s, axis_set shared) {
    axis_set loops = 0;
    for (int axis = 0; axis < LZ_MAX_RANK; axis++)
        if (has_axis(shared, axis)) loops |= axis_bit(s->shared_loops[axis]);
    return loops;
}

/* The bytes of a stage's result for one index of the shared axes. */
static double slice_bytes(const lowering *l, const stage *s, axis_set shared) {
    axis_set loops = ~loops_of(s, shared) & (reduces(s) || s->kind == STAGE_PRODUCT ? ~s->ordered : ~0U);
    return volume_along(l, s, loops) * dtype_bytes(s->store->node->dtype);
}

static bool leaves_ragged_loop(const lowering *l, const stage *s, axis_set shared) {
    for (int i = 0; i < s->loop_count; i++)
        if (is_ragged(l->symbols, s->sizes[i]) && !has_axis(loops_of(s, shared), i)) return true;
    return false;
}

static bool suits_product(const lowering *l, const stage *s, axis_set shared, bool has_loose_ragged_loop) {
    product_axes axes = product_axes_of(s->node);
    axis_set loops = loops_of(s, shared);
    if (axes.batch & ~loops) return false;
    if (factor_bytes(l, s) <= CACHED_FACTOR_BYTES) return true;
    /* Rows of different components can share a block only if nothing else in the step is ragged. */
    if (has_loose_ragged_loop && !axes.batch) return false;
    if (axes.rows && !(axes.rows & loops) && !axes.batch) return false;
    int64_t least_rows = factor_bytes(l, s) > (double)l->target->l2_bytes ? ROWS_FOR_STREAMING : LEAST_ROWS_PER_THREAD;
    return (axes.columns & loops) ||
           volume_along(l, s, axes.rows | axes.batch) >= (double)least_rows * l->target->threads;
}

/* The pieces that threads could take. Each needs a few cache lines of the result's last axis. */
static double count_pieces(const lowering *l, const stage *s, axis_set loops) {
    double pieces = 1;
    for (int i = 0; i < s->loop_count; i++) {
        int64_t size = has_axis(loops, i) ? typical(l, s->sizes[i]) : 1;
        bool is_last = s->store->map->sources[i] == s->store->node->rank - 1 && s->store->node->rank > 1;
        pieces *= (double)(is_last ? larger(size * dtype_bytes(s->store->node->dtype) / LEAST_RUN_BYTES, 1) : size);
    }
    return pieces;
}

static bool keeps_threads_busy(const lowering *l, double items) {
    int threads = l->target->threads;
    return items >= 4 * threads || (int)items % threads == 0;
}

/* A small stage that reads only inputs gains nothing from a step, and brings no other stage with it. */
static bool is_minor_leaf(const lowering *l, const cluster *c, const stage *s) {
    for (int i = 0; i < s->loads.count; i++)
        if (memory_of(s->loads.items[i])->input < 0) return false;
    return 64 * stage_work(l, s) < c->work && stage_work(l, s) < SERIAL_WORK / 8.0;
}

/* Why `stages`, the first of which is new, should not be a cluster that shares only `shared`. */
static reason objection(lowering *l, const cluster *c, stage *const *stages, int count, axis_set shared) {
    const stage *s = stages[0];
    int component = NO_AXIS;
    bool has_loose_ragged_loop = false;
    for (int i = 0; i < count; i++) {
        if (stages[i]->component_loop == NO_AXIS) continue;
        int axis = 0;
        while (axis < LZ_MAX_RANK &&
               !(has_axis(shared, axis) && stages[i]->shared_loops[axis] == stages[i]->component_loop))
            axis++;
        if (axis == LZ_MAX_RANK || (component != NO_AXIS && component != axis)) return REASON_UNFUSED_AXES;
        component = axis;
        has_loose_ragged_loop |= leaves_ragged_loop(l, stages[i], shared);
    }
    if (!l->target->blocks_steps) {
        merge_nests(l, stages, count, shared);
        return nest_length(stages, count) == count ? REASON_NONE : REASON_UNFUSED_AXES;
    }
    if (c->work + stage_work(l, s) < SERIAL_WORK) return REASON_NONE;
    if (!shared) return REASON_UNFUSED_AXES;
    if (shared != c->shared && is_minor_leaf(l, c, s)) return REASON_UNFUSED_AXES;
    double items = volume_along(l, s, loops_of(s, shared));
    bool loses_items = shared != c->shared || loops_of(s, shared) != (first_axes(s->loop_count) & ~s->ordered);
    if (loses_items && !keeps_threads_busy(l, count_pieces(l, s, loops_of(s, shared))))
        return REASON_UNFUSED_PARALLELISM;
    for (int i = 0; i < count; i++) {
        double bytes = slice_bytes(l, stages[i], shared), room = share_of_l2(l, SLICE_SHARE);
        if (bytes > room && (i ? shared != c->shared : items < 64)) return REASON_UNFUSED_CACHE;
        if (stages[i]->kind == STAGE_PRODUCT && !suits_product(l, stages[i], shared, has_loose_ragged_loop))
            return REASON_UNFUSED_PRODUCT;
    }
    return REASON_NONE;
}

static bool works_on_blocks(const stage *s) {
    if (s->kind == STAGE_FOREIGN && !foreign_of(s->node)->host.is_thread_safe) return false;
    return s->kind != STAGE_CONVOLUTION && !stage_can_fail(s);
}

static void add_member(lowering *l, cluster *c, stage *s) {
    LIST_PUSH(&l->arena, c->stages, s);
    memmove(c->stages.items + 1, c->stages.items, sizeof(stage *) * (c->stages.count - 1));
    c->stages.items[0] = s;
    c->work += stage_work(l, s);
    for (int i = 0; i < access_count(s); i++) {
        const term *t = access_at(s, i);
        memory *m = memory_of(t);
        cluster **first = t == s->store ? &m->first_writer : &m->first_reader;
        if (!*first || (*first)->number < c->number) *first = c;
        m->is_shared |= m->last_user && m->last_user != c;
        if (!m->last_user || m->last_user->number > c->number) m->last_user = c;
        m->is_reshaped |= !same_shape(t->value->node, m->node);
        m->is_written |= t == s->store;
        m->load_count += t != s->store;
    }
}

static reason try_to_join(lowering *l, cluster *c, stage *s, bool by_reads) {
    if (!works_on_blocks(s) || !works_on_blocks(c->stages.items[0])) return REASON_UNFUSED_WHOLE_CALL;
    if (c->stages.count == MOST_STAGES) return REASON_UNFUSED_LARGE_STEP;
    axis_set shared = match_axes(c, s, by_reads);
    if (by_reads && (shared != c->shared || loops_of(s, shared) != (first_axes(s->loop_count) & ~s->ordered)) &&
        c->work + stage_work(l, s) >= SERIAL_WORK)
        return REASON_UNFUSED_AXES;
    stage *stages[MOST_STAGES] = {s};
    memcpy(stages + 1, c->stages.items, sizeof(stage *) * c->stages.count);
    reason why = objection(l, c, stages, c->stages.count + 1, shared);
    if (why) return why;
    c->shared = shared;
    add_member(l, c, s);
    return REASON_NONE;
}

static cluster *earlier(cluster *a, cluster *b) {
    return !a || (b && b->number > a->number) ? b : a;
}

/* The first cluster that touches memory in a way that must come after `s`. */
static cluster *first_follower(const stage *s) {
    cluster *first = s->store ? memory_of(s->store)->first_reader : NULL;
    for (int i = 0; i < access_count(s); i++) first = earlier(first, memory_of(access_at(s, i))->first_writer);
    return first;
}

/* The first member that must follow `s`. */
static const stage *dependent_in(const cluster *c, const stage *s) {
    for (int k = 0; k < c->stages.count; k++)
        if (stages_conflict(s, c->stages.items[k])) return c->stages.items[k];
    return c->stages.items[0];
}

static void place(lowering *l, stage *s) {
    cluster *follower = first_follower(s), *front = l->clusters.count ? l->clusters.items[l->clusters.count - 1] : NULL;
    if (follower) {
        reason why = try_to_join(l, follower, s, false);
        if (!why) return;
        if (s->kind != STAGE_CHECK) note(l, why, s->node, dependent_in(follower, s)->node);
    }
    /* A small stage that joined any step at hand would only get in the way of its own operands. */
    if (front && !follower && !try_to_join(l, front, s, true)) return;
    cluster *c = ARENA_NEW(&l->arena, cluster, 1);
    c->number = l->clusters.count;
    c->shared = first_axes(s->loop_count) & ~s->ordered;
    for (int i = 0; i < s->loop_count; i++) s->shared_loops[i] = (int8_t)i;
    add_member(l, c, s);
    LIST_PUSH(&l->arena, l->clusters, c);
}

void form_clusters(lowering *l) {
    for (int i = l->stages.count - 1; i >= 0; i--) place(l, l->stages.items[i]);
}
