/* Fuses stages into clusters, each of which becomes a step.
 *
 * The walk goes backwards, and a stage tries to join the first cluster that must follow it. The axes
 * that all the members share only ever shrink, and a join is refused when too little would be left.
 */
#include "lowering/products/products.h"

/* A cluster as it would be with one more stage. Nothing outside it changes until it is accepted. */
typedef struct proposal {
    const cluster *cluster;
    stage newcomer; /* a copy, with the `shared_loops` that it would have */
    axis_set shared;
    int count;
    stage *stages[MOST_CLUSTER_STAGES]; /* the newcomer first */
} proposal;

typedef struct fuser {
    lowering *l;
    double stored_later; /* the bytes that the stages so far store */
    double idle_bytes;   /* in all, that stages were allowed to hold by running late */
} fuser;

/* ---- Matching axes ---- */

/* The one loop that moves along this axis of an access, or NO_AXIS. */
static int sole_loop(const expr *e, int axis) {
    int found = NO_AXIS;
    for (int i = 0; i < e->map->rank; i++) {
        if (e->map->sources[i] != axis) continue;
        if (found != NO_AXIS || i >= e->stage->loop_count) return NO_AXIS;
        found = i;
    }
    return found;
}

/* The loop of `mine` that visits the same slices as the loop `theirs_loop` of `theirs`, or NO_AXIS. */
static int matching_loop(const expr *mine, const expr *theirs, int theirs_loop) {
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

/* Takes the newcomer's loops from a pair of accesses, for the axes that have none yet. Returns the axes on which
 * this pair disagrees. */
static axis_set match_pair(proposal *p, const expr *mine, const expr *theirs) {
    axis_set disagreed = 0;
    for (axis_set left = p->cluster->shared; left; left &= left - 1) {
        int axis = first_axis(left), loop = matching_loop(mine, theirs, theirs->stage->shared_loops[axis]);
        if (loop != NO_AXIS && !has_axis(p->shared, axis)) {
            p->shared |= axis_bit(axis);
            p->newcomer.shared_loops[axis] = (int8_t)loop;
        } else if (loop == NO_AXIS || p->newcomer.shared_loops[axis] != loop) {
            disagreed |= axis_bit(axis);
        }
    }
    return disagreed;
}

/* Accesses that conflict must all agree on an axis. A sibling has no conflict, so any common input will do. */
static void match_axes(proposal *p, bool is_sibling) {
    const stage *s = &p->newcomer;
    axis_set refused = 0, loops = 0;
    for (int m = 1; m < p->count; m++)
        for (int i = 0; i < access_count(s); i++)
            for (int j = 0; j < access_count(p->stages[m]); j++) {
                const expr *mine = access_at(s, i), *theirs = access_at(p->stages[m], j);
                if (is_sibling && allocation_of(mine) == allocation_of(theirs)) match_pair(p, mine, theirs);
                if (!is_sibling && accesses_conflict(mine, theirs)) refused |= match_pair(p, mine, theirs);
            }
    for (axis_set left = p->shared & ~refused; left; left &= left - 1) { /* a loop serves only one axis */
        int axis = first_axis(left);
        if (has_axis(loops, s->shared_loops[axis])) refused |= axis_bit(axis);
        loops |= axis_bit(s->shared_loops[axis]);
    }
    p->shared &= ~refused;
}

static void propose(proposal *p, const cluster *c, const stage *s, bool is_sibling) {
    p->cluster = c;
    p->newcomer = *s;
    p->shared = 0;
    p->count = 1 + c->stages.count;
    p->stages[0] = &p->newcomer;
    memcpy(p->stages + 1, c->stages.items, sizeof(stage *) * c->stages.count);
    match_axes(p, is_sibling);
}

/* ---- Judging a proposal ---- */

static bool narrows_the_cluster(const proposal *p) {
    return p->shared != p->cluster->shared;
}

/* Whether the cluster or the newcomer would have less to share out between threads than it has alone. */
static bool loses_parallelism(const proposal *p) {
    return narrows_the_cluster(p) || loops_along(&p->newcomer, p->shared) != parallel_loops(&p->newcomer);
}

/* A stage that could be a heavy product's epilogue keeps its axes for that. */
static bool is_serial(const lowering *l, const proposal *p) {
    const stage *s = &p->newcomer;
    if (s->follows_heavy_product && !reduces(s) && !p->shared && parallel_loops(s)) return false;
    return p->cluster->work + stage_work(l, &p->newcomer) < l->tuning->serial_work;
}

/* A ragged step runs one component at a time, so every ragged stage must have that as the same shared axis. */
static bool shares_component_axis(const proposal *p) {
    axis_set candidates = p->shared;
    for (int i = 0; i < p->count; i++) {
        const stage *s = p->stages[i];
        if (s->component_loop == NO_AXIS) continue;
        for (int axis = 0; axis < LZ_MAX_RANK; axis++)
            if (has_axis(candidates, axis) && s->shared_loops[axis] != s->component_loop) candidates &= ~axis_bit(axis);
        if (!candidates) return false;
    }
    return true;
}

static bool leaves_a_ragged_loop(const lowering *l, const proposal *p) {
    for (int k = 0; k < p->count; k++) {
        const stage *s = p->stages[k];
        axis_set shared_loops = loops_along(s, p->shared);
        for (int i = 0; i < s->loop_count; i++)
            if (is_ragged(l->symbols, s->sizes[i]) && !has_axis(shared_loops, i)) return true;
    }
    return false;
}

/* A small stage that reads only inputs and numbers gains nothing from a step, and brings no other stage with it. */
static bool is_minor_producer(const lowering *l, const proposal *p) {
    const stage *s = &p->newcomer;
    for (int i = 0; i < s->loads.count; i++)
        if (!is_input(allocation_of(s->loads.items[i])) && moving_loops(s->loads.items[i])) return false;
    const tuning *t = l->tuning;
    return stage_work(l, s) < t->minor_producer_share * p->cluster->work &&
           stage_work(l, s) < t->minor_producer_serial_share * t->serial_work;
}

/* The pieces that threads could take. Each needs a few cache lines of the result's last axis. */
static double count_pieces(const lowering *l, const stage *s, axis_set loops) {
    const node *result = s->store->node;
    double pieces = 1;
    for (int i = 0; i < s->loop_count; i++) {
        int64_t size = has_axis(loops, i) ? typical(l, s->sizes[i]) : 1;
        bool is_last = s->store->map->sources[i] == result->rank - 1 && result->rank > 1;
        pieces *= (double)(is_last ? larger(size * dtype_bytes(result->dtype) / l->tuning->least_run_bytes, 1) : size);
    }
    return pieces;
}

static bool keeps_threads_busy(const lowering *l, const proposal *p) {
    int threads = l->target->threads;
    double pieces = count_pieces(l, &p->newcomer, loops_along(&p->newcomer, p->shared));
    return pieces >= (double)(l->tuning->pieces_a_thread * threads) || (int)pieces % threads == 0;
}

/* Whether a stage's result for one index of the shared axes is too large to stay in cache. */
static bool slice_overflows(const lowering *l, const stage *s, axis_set shared) {
    axis_set result_loops = reduces(s) || s->kind == STAGE_PRODUCT ? parallel_loops(s) : all_loops(s);
    double bytes = volume_along(l, s, result_loops & ~loops_along(s, shared)) * dtype_bytes(s->store->node->dtype);
    return bytes > share_of_l2(l->target, l->tuning->slice_share);
}

/* The members' slices grow only if the cluster narrows. */
static reason objection_of_a_stage(const lowering *l, const proposal *p) {
    bool has_few_slices = volume_along(l, &p->newcomer, loops_along(&p->newcomer, p->shared)) < l->tuning->few_slices;
    bool has_ragged_loop = leaves_a_ragged_loop(l, p);
    for (int i = 0; i < p->count; i++) {
        const stage *s = p->stages[i];
        bool minds_its_slice = s == &p->newcomer ? has_few_slices : narrows_the_cluster(p);
        if (minds_its_slice && slice_overflows(l, s, p->shared)) return REASON_UNFUSED_CACHE;
        if (s->kind == STAGE_PRODUCT &&
            !product_suits_step(l, s, loops_along(s, p->shared), has_ragged_loop, p->stages, p->count))
            return REASON_UNFUSED_PRODUCT;
    }
    return REASON_NONE;
}

/* Writes to different rows of one array share only its columns. Nothing passes between them, and threads that split
 * each row fetch each other's cache lines. */
static bool only_splits_rows(const lowering *l, const proposal *p) {
    bool splits_rows = false;
    for (int k = 0; k < p->count; k++) {
        const stage *s = p->stages[k];
        if (s->kind != STAGE_NEST || s->combiner != OP_COPY) return false;
        for (int i = 0; i < s->loads.count; i++)
            if (k && allocation_of(s->loads.items[i]) == allocation_of(p->newcomer.store)) return false;
        axis_set shared = loops_along(s, p->shared);
        splits_rows |= shared == axis_bit(s->loop_count - 1) && volume_along(l, s, ~shared) >= l->tuning->little_reuse;
    }
    return splits_rows;
}

static bool is_one_nest(const lowering *l, const proposal *p) {
    nest_place places[MOST_CLUSTER_STAGES];
    return count_mergeable(l, p->stages, p->count, p->shared, places) == p->count;
}

/* Why the proposal should not be accepted, or REASON_NONE. */
static reason objection(const lowering *l, const proposal *p) {
    if (!shares_component_axis(p)) return REASON_UNFUSED_AXES;
    if (!l->target->uses_blocks) return is_one_nest(l, p) ? REASON_NONE : REASON_UNFUSED_AXES;
    if (is_serial(l, p)) return REASON_NONE;
    if (!p->shared || (narrows_the_cluster(p) && is_minor_producer(l, p))) return REASON_UNFUSED_AXES;
    if (loses_parallelism(p) && (!keeps_threads_busy(l, p) || only_splits_rows(l, p)))
        return REASON_UNFUSED_PARALLELISM;
    return objection_of_a_stage(l, p);
}

/* ---- Forming clusters ---- */

static bool works_on_blocks(const stage *s) {
    if (s->routine && !s->routine->is_thread_safe) return false;
    return s->kind != STAGE_CONVOLUTION && !stage_can_fail(s);
}

static cluster *earlier(cluster *a, cluster *b) {
    return !a || (b && b->number > a->number) ? b : a;
}

static void note_access(cluster *c, const expr *access) {
    allocation *a = allocation_of(access);
    cluster **first = is_store(access) ? &a->first_writer : &a->first_reader;
    *first = earlier(*first, c);
    a->spans_steps |= a->last_user && a->last_user != c;
    if (!a->last_user || a->last_user->number > c->number) {
        a->last_user = c;
        a->stored_after_last_use = c->stored_later + c->stored_bytes;
    }
    a->is_reshaped |= !same_shape(access->value->node, a->node);
    a->is_written |= is_store(access);
    a->load_count += !is_store(access);
}

static void add_member(lowering *l, cluster *c, stage *s) {
    LIST_PUSH(&l->arena, c->stages, s);
    memmove(c->stages.items + 1, c->stages.items, sizeof(stage *) * (c->stages.count - 1));
    c->stages.items[0] = s;
    c->work += stage_work(l, s);
    for (int i = 0; i < access_count(s); i++) note_access(c, access_at(s, i));
    c->stored_bytes += stored_bytes(l, s);
}

/* Returns why it did not, or REASON_NONE. A sibling only saves a step, which is not worth any parallelism. */
static reason try_to_join(lowering *l, cluster *c, stage *s, bool is_sibling) {
    if (!works_on_blocks(s) || !works_on_blocks(c->stages.items[0])) return REASON_UNFUSED_WHOLE_CALL;
    if (c->stages.count == MOST_CLUSTER_STAGES) return REASON_UNFUSED_LARGE_STEP;
    proposal p;
    propose(&p, c, s, is_sibling);
    reason why = is_sibling && loses_parallelism(&p) && !is_serial(l, &p) ? REASON_UNFUSED_AXES : objection(l, &p);
    if (why) return why;
    c->shared = p.shared;
    memcpy(s->shared_loops, p.newcomer.shared_loops, sizeof s->shared_loops);
    add_member(l, c, s);
    return REASON_NONE;
}

/* All the stages together may hold a little memory for the sake of joining a follower. */
static reason try_to_delay(fuser *f, cluster *follower, stage *s) {
    double held = bytes_held_by_delay(f->l, s, follower, f->stored_later);
    if (held && f->idle_bytes + held > f->l->tuning->idle_bytes) return REASON_UNFUSED_MEMORY;
    reason why = try_to_join(f->l, follower, s, false);
    if (!why) f->idle_bytes += held;
    return why;
}

static void start_cluster(const fuser *f, stage *s) {
    lowering *l = f->l;
    cluster *c = ARENA_NEW(&l->arena, cluster, 1);
    *c = (cluster){l->clusters.count, .shared = parallel_loops(s), .stored_later = f->stored_later};
    for (int i = 0; i < s->loop_count; i++) s->shared_loops[i] = (int8_t)i;
    add_member(l, c, s);
    LIST_PUSH(&l->arena, l->clusters, c);
}

/* The first cluster that touches memory in a way that must come after `s`. */
static cluster *first_follower(const stage *s) {
    cluster *first = NULL;
    for (int k = 0; k < store_count(s); k++) first = earlier(first, allocation_of(store_at(s, k))->first_reader);
    for (int i = 0; i < access_count(s); i++) first = earlier(first, allocation_of(access_at(s, i))->first_writer);
    return first;
}

/* The first member that must follow `s`. */
static const stage *dependent_in(const cluster *c, const stage *s) {
    for (int k = 0; k < c->stages.count; k++)
        if (stages_conflict(s, c->stages.items[k])) return c->stages.items[k];
    return c->stages.items[0];
}

/* Only a stage that nothing must follow joins the cluster at hand, as a sibling. Any other would get in the way of its
 * own producers there. */
static bool has_joined(fuser *f, stage *s) {
    lowering *l = f->l;
    cluster *follower = first_follower(s);
    if (!follower) return l->clusters.count && !try_to_join(l, l->clusters.items[l->clusters.count - 1], s, true);
    reason why = try_to_delay(f, follower, s);
    if (why && s->kind != STAGE_CHECK) note(l, why, s->node, dependent_in(follower, s)->node);
    return !why;
}

static void mark_followers_of_heavy_products(const lowering *l) {
    for (int i = 0; i < l->stages.count; i++) {
        const stage *s = l->stages.items[i];
        if (s->kind != STAGE_PRODUCT || stage_work(l, s) < l->tuning->serial_work) continue;
        const stage_list *consumers = &s->store->value->root->consumers;
        for (int k = 0; k < consumers->count; k++) consumers->items[k]->follows_heavy_product = true;
    }
}

void form_clusters(lowering *l) {
    fuser f = {l};
    mark_followers_of_heavy_products(l);
    for (int i = l->stages.count - 1; i >= 0; i--) {
        stage *s = l->stages.items[i];
        if (!has_joined(&f, s)) start_cluster(&f, s);
        f.stored_later += stored_bytes(l, s);
    }
    LIST_REVERSE(l->clusters);
}
