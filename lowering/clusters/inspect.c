/* The dump and verifier of the clusters pass. */
#include "lowering/clusters/clusters.h"

void print_clusters(text *out, const lowering *l) {
    for (int index = 0; index < l->clusters.count; index++) {
        const cluster *c = l->clusters.items[index];
        text_add(out, "step %d\n", index);
        for (int k = 0; k < c->stages.count; k++) {
            const stage *s = c->stages.items[k];
            text_add(out, "    ");
            print_stage_name(out, s);
            for (int axis = 0, shown = 0; axis < LZ_MAX_RANK; axis++)
                if (has_axis(c->shared, axis))
                    text_add(out, "%s d%d", shown++ ? "," : " shares", s->shared_loops[axis]);
            text_add(out, "\n");
        }
    }
}

/* Two blocks must never touch one element if either writes it. So both accesses move along a shared axis in the same
 * way, and on an axis of their value that no other loop moves along. */
static void verify_independence(const lowering *l, const cluster *c, const expr *a, const expr *b) {
    for (int axis = 0; axis < LZ_MAX_RANK; axis++) {
        if (!has_axis(c->shared, axis)) continue;
        int i = a->stage->shared_loops[axis], j = b->stage->shared_loops[axis], source = a->map->sources[i];
        bool agree = source != NO_AXIS && source == b->map->sources[j] &&
                     extent_is(a->map->steps[i], b->map->steps[j]) &&
                     extent_is(a->map->starts[source], b->map->starts[source]);
        for (int other = 0; other < b->map->rank; other++) agree &= other == j || b->map->sources[other] != source;
        require(l, agree, b->node, "two blocks of a step could race on it");
    }
}

static void verify_member(const lowering *l, const cluster *c, int k) {
    const stage *s = c->stages.items[k], *first = c->stages.items[0];
    axis_set loops = loops_along(s, c->shared);
    require(l, count_axes(loops) == count_axes(c->shared) && !(loops & ~parallel_loops(s)), s->node,
            "it lacks a parallel loop for a shared axis");
    require(l, s->component_loop == NO_AXIS || has_axis(loops, s->component_loop), s->node,
            "its components are not a shared axis");
    for (int axis = 0; axis < LZ_MAX_RANK; axis++)
        if (has_axis(c->shared, axis))
            require(l, extent_is(s->sizes[s->shared_loops[axis]], first->sizes[first->shared_loops[axis]]), s->node,
                    "a shared axis has another size in it");
    for (int j = 0; j < store_count(s); j++)
        for (int other = 0; other < c->stages.count; other++)
            for (int i = 0; other != k && i < access_count(c->stages.items[other]); i++)
                if (accesses_conflict(store_at(s, j), access_at(c->stages.items[other], i)))
                    verify_independence(l, c, store_at(s, j), access_at(c->stages.items[other], i));
}

void verify_clusters(const lowering *l) {
    stage_list order = {0};
    for (int index = 0; index < l->clusters.count; index++) {
        const cluster *c = l->clusters.items[index];
        for (int k = 0; k < c->stages.count; k++) {
            verify_member(l, c, k);
            LIST_PUSH(l->inspection_arena, order, c->stages.items[k]);
        }
    }
    require(l, order.count == l->stages.count, NULL, "a stage is not in exactly one cluster");
    verify_order(l, order.items);
}
