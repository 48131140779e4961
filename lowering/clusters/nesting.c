/* Which stages can be one nest, so that values pass between them in registers. Those with the same loops can, and one
 * with only a reduction's parallel loops can follow it as an epilogue. */
#include "lowering/clusters/clusters.h"

enum { MOST_MERGED_EXPRS = 256, MOST_MERGED_ACCESSES = NEST_MAX_ACCESSES / 2 };

bool is_mergeable(const stage *s) {
    return s->kind == STAGE_NEST && (s->combiner == OP_COPY || reduces(s));
}

/* Whether the loops of `s` are, in order, these loops of `first`. */
static bool has_loops_of(const stage *s, const stage *first, axis_set loops) {
    if (s->loop_count != count_axes(loops)) return false;
    for (int i = 0; i < first->loop_count; i++)
        if (has_axis(loops, i) && !extent_is(s->sizes[place_in(loops, i)], first->sizes[i])) return false;
    return true;
}

bool have_same_loops(const stage *a, const stage *b) {
    return has_loops_of(a, b, all_loops(b));
}

/* The axis of its node that an access moves along in a loop of the nest, or NO_AXIS. */
static int axis_moved(const expr *e, axis_set own_loops, int loop) {
    return has_axis(own_loops, loop) ? e->map->sources[place_in(own_loops, loop)] : NO_AXIS;
}

bool accesses_coincide(const expr *a, axis_set a_loops, const expr *b, axis_set b_loops) {
    if (is_indirect(a) || is_indirect(b) || !same_shape(a->value->node, b->value->node) ||
        memcmp(a->map->starts, b->map->starts, sizeof(extent) * a->map->source_rank) != 0)
        return false;
    for (int loop = 0; loop <= last_axis(a_loops | b_loops); loop++) {
        int axis = axis_moved(a, a_loops, loop);
        if (axis != axis_moved(b, b_loops, loop)) return false;
        if (axis != NO_AXIS &&
            !extent_is(a->map->steps[place_in(a_loops, loop)], b->map->steps[place_in(b_loops, loop)]))
            return false;
    }
    return true;
}

/* Whether `s` still sees what it should when it runs in the same iterations as `earlier`. */
static bool can_follow(const lowering *l, const stage *s, nest_place place, const stage *earlier,
                       nest_place earlier_place) {
    bool result_comes_too_late = (reduces(earlier) || earlier_place.is_epilogue) && !place.is_epilogue;
    for (int i = 0; i < access_count(s); i++)
        for (int j = 0; j < access_count(earlier); j++) {
            const expr *mine = access_at(s, i), *theirs = access_at(earlier, j);
            if (!accesses_conflict(mine, theirs)) continue;
            if (accesses_coincide(mine, place.loops, theirs, earlier_place.loops)) {
                if (is_store(theirs) && (is_store(mine) || result_comes_too_late)) return false;
            } else if (!same_shape(mine->value->node, theirs->value->node) ||
                       !maps_are_disjoint(l->symbols, mine->map, theirs->map)) {
                return false;
            }
        }
    return true;
}

static bool fit_one_nest(stage *const *stages, int count) {
    int exprs = 0, accesses = 1; /* one to spare */
    for (int i = 0; i < count; i++) {
        exprs += stages[i]->exprs.count;
        accesses += stages[i]->leaf_count + 1;
    }
    return exprs <= MOST_MERGED_EXPRS && accesses <= MOST_MERGED_ACCESSES;
}

/* Finds where `s` lies in a nest that has the loops of `first`, of which these are ordered so far. */
static bool find_place(const stage *s, const stage *first, axis_set ordered, nest_place *place) {
    if (have_same_loops(s, first)) {
        *place = (nest_place){all_loops(first)};
        return !ordered || !s->ordered || ordered == s->ordered;
    }
    *place = (nest_place){all_loops(first) & ~ordered, .is_epilogue = true};
    return ordered && !s->ordered && has_loops_of(s, first, place->loops);
}

static bool agrees_on_shared_axes(const stage *s, nest_place place, const stage *first, axis_set shared) {
    for (; shared; shared &= shared - 1) {
        int axis = first_axis(shared), loop = first->shared_loops[axis];
        if (!has_axis(place.loops, loop) || place_in(place.loops, loop) != s->shared_loops[axis]) return false;
    }
    return true;
}

int count_mergeable(const lowering *l, stage *const *stages, int count, axis_set shared, nest_place *places) {
    const stage *first = stages[0];
    axis_set ordered = first->ordered;
    places[0] = (nest_place){all_loops(first)};
    if (!is_mergeable(first)) return 1;
    for (int next = 1; next < count; next++) {
        const stage *s = stages[next];
        if (!is_mergeable(s) || !fit_one_nest(stages, next + 1)) return next;
        if (!find_place(s, first, ordered, &places[next])) return next;
        if (!agrees_on_shared_axes(s, places[next], first, shared)) return next;
        for (int i = 0; i < next; i++)
            if (!can_follow(l, s, places[next], stages[i], places[i])) return next;
        ordered |= s->ordered;
    }
    return count;
}
