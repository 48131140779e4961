/* Merges a cluster's neighbouring stages into groups, each of which makes one call. */
#include "lowering/steps/steps.h"

/* Moves each stage up to the last one that it must follow, if the two have the same loops. */
static void gather_mergeable(stage **stages, int count) {
    for (int i = 2; i < count; i++) {
        stage *s = stages[i];
        int after = i - 1;
        while (after && !stages_conflict(s, stages[after])) after--;
        if (!is_mergeable(s) || !is_mergeable(stages[after]) || !have_same_loops(s, stages[after])) continue;
        memmove(stages + after + 2, stages + after + 1, sizeof(stage *) * (i - after - 1));
        stages[after + 1] = s;
    }
}

void merge_stages(lowering *l) {
    step_draft *d = l->step;
    stage **stages = d->cluster->stages.items;
    int count = d->cluster->stages.count;
    if (l->target->uses_blocks) gather_mergeable(stages, count);
    nest_place places[MOST_CLUSTER_STAGES];
    d->groups = ARENA_NEW(&l->short_arena, group, count);
    for (int first = 0; first < count; first += d->groups[d->group_count++].count) {
        d->groups[d->group_count].stages = stages + first;
        d->groups[d->group_count].count =
            count_mergeable(l, stages + first, count - first, d->cluster->shared, places + first);
    }
    for (int k = 0; k < count; k++) {
        stages[k]->position = k;
        stages[k]->place = places[k];
    }
}

const stage *forwarding_stage(const group *g, const expr *load) {
    for (stage *const *s = g->stages; *s != load->stage; s++)
        if (allocation_of((*s)->store) == allocation_of(load) &&
            accesses_coincide(load, load->stage->place.loops, (*s)->store, (*s)->place.loops))
            return *s;
    return NULL;
}
