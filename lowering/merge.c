/* Merges neighbouring stages that have the same loops into one nest, so that values pass in registers.
 * A stage with only a reduction's parallel loops joins it too, as an epilogue. */
#include "lowering/lowering.h"

enum { MOST_MERGED_TERMS = 256, MOST_MERGED_ACCESSES = NEST_MAX_ACCESSES / 2 };

/* Whether two accesses of merged stages touch the same element on every iteration. */
static bool coincide(const term *a, const term *b) {
    if (is_indirect(a) || is_indirect(b) || !same_shape(a->value->node, b->value->node) ||
        memcmp(a->map->starts, b->map->starts, sizeof(extent) * a->map->source_rank))
        return false;
    int moving = 0;
    for (int i = 0; i < a->map->rank; i++) {
        if (a->map->sources[i] == NO_AXIS) continue;
        int j = 0;
        while (j < b->map->rank && b->stage->nest_loops[j] != a->stage->nest_loops[i]) j++;
        if (j == b->map->rank || a->map->sources[i] != b->map->sources[j] ||
            !extent_is(a->map->steps[i], b->map->steps[j]))
            return false;
        moving++;
    }
    for (int j = 0; j < b->map->rank; j++) moving -= b->map->sources[j] != NO_AXIS;
    return !moving;
}

/* Maps the loops of `s` onto those of `first` that are not in `skipped`, if their sizes agree. */
static bool map_loops(stage *s, const stage *first, axis_set skipped) {
    if (s->loop_count != first->loop_count - count_axes(skipped)) return false;
    for (int i = 0, loop = 0; i < first->loop_count; i++) {
        if (has_axis(skipped, i)) continue;
        if (!extent_is(s->sizes[loop], first->sizes[i])) return false;
        s->nest_loops[loop++] = (int8_t)i;
    }
    return true;
}

static bool is_mergeable(const stage *s) {
    return s->kind == STAGE_NEST && (s->combiner == OP_COPY || reduces(s));
}

static bool can_follow(lowering *l, const stage *s, const stage *member) {
    bool member_is_after = reduces(member) || member->is_epilogue;
    for (int i = 0; i < access_count(s); i++)
        for (int j = 0; j < access_count(member); j++) {
            const term *mine = access_at(s, i), *theirs = access_at(member, j);
            bool i_write = mine == s->store, they_write = theirs == member->store;
            if (memory_of(mine) != memory_of(theirs) || !(i_write || they_write)) continue;
            /* Empty maps are disjoint even when they coincide, and those that coincide are forwarded. */
            if (!coincide(mine, theirs) && same_shape(mine->value->node, theirs->value->node) &&
                maps_are_disjoint(l->symbols, mine->map, theirs->map))
                continue;
            if ((i_write && they_write) || !coincide(mine, theirs) ||
                (they_write && member_is_after && !s->is_epilogue))
                return false;
        }
    return true;
}

static bool can_merge(lowering *l, stage *const *members, int count, stage *s, axis_set shared) {
    const stage *first = members[0];
    if (!is_mergeable(first) || !is_mergeable(s)) return false;
    axis_set ordered = 0;
    int terms = s->terms.count, accesses = s->leaf_count + 2;
    for (int i = 0; i < count; i++) {
        ordered |= members[i]->ordered;
        terms += members[i]->terms.count;
        accesses += members[i]->leaf_count + 1;
    }
    if (terms > MOST_MERGED_TERMS || accesses > MOST_MERGED_ACCESSES) return false;
    if (map_loops(s, first, 0)) {
        if (ordered && s->ordered && ordered != s->ordered) return false;
    } else {
        s->is_epilogue = ordered && !s->ordered && map_loops(s, first, ordered);
        if (!s->is_epilogue) return false;
    }
    for (int axis = 0; axis < LZ_MAX_RANK; axis++)
        if (has_axis(shared, axis) && s->nest_loops[s->shared_loops[axis]] != first->shared_loops[axis]) return false;
    for (int i = 0; i < count; i++)
        if (!can_follow(l, s, members[i])) return false;
    return true;
}

bool stages_conflict(const stage *a, const stage *b) {
    for (int i = 0; i < access_count(a); i++)
        for (int j = 0; j < access_count(b); j++) {
            const term *mine = access_at(a, i), *theirs = access_at(b, j);
            if (memory_of(mine) == memory_of(theirs) && (mine == a->store || theirs == b->store)) return true;
        }
    return false;
}

void gather_mergeable(stage **stages, int count) {
    for (int i = 2; i < count; i++) {
        stage *s = stages[i];
        int after = i - 1;
        while (after && !stages_conflict(s, stages[after])) after--;
        if (!is_mergeable(s) || !is_mergeable(stages[after]) || !map_loops(s, stages[after], 0)) continue;
        memmove(stages + after + 2, stages + after + 1, sizeof(stage *) * (i - after - 1));
        stages[after + 1] = s;
    }
}

void merge_nests(lowering *l, stage *const *stages, int count, axis_set shared) {
    for (int first = 0, i = 0; i < count; i++) {
        stage *s = stages[i];
        s->is_epilogue = false;
        s->starts_nest = !i || !can_merge(l, stages + first, i - first, s, shared);
        if (!s->starts_nest) continue;
        first = i;
        s->is_epilogue = false;
        map_loops(s, s, 0);
    }
}

int nest_length(stage *const *stages, int count) {
    int length = 1;
    while (length < count && !stages[length]->starts_nest) length++;
    return length;
}

const stage *forwarding_stage(stage *const *stages, const term *load) {
    for (; *stages != load->stage; stages++)
        if (memory_of((*stages)->store) == memory_of(load) && coincide(load, (*stages)->store)) return *stages;
    return NULL;
}
