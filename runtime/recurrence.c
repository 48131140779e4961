#include "runtime/recurrence.h"

#include <math.h>

#include "support/float_state.h"

/* Or 0 if memory ran out, and a later run is to ask again. */
static int64_t runs_repaying_a_plan(const plan *general, const run_arguments *a) {
    USE_DEFAULT_FLOAT_STATE;
    const tuning *t = general->target.tuning;
    double cost = t->planning_work + t->planning_work_a_node * general->graph.node_count +
                  t->compiling_work_a_nest * general->nest_count;
    plan_bindings bindings = {0};
    int64_t runs = 0;
    if (plan_bind(&bindings, general, a->atoms, a->atom_count))
        runs = larger((int64_t)(cost / fmax(plan_work(general, bindings.atoms), 1)), t->least_settled_runs);
    plan_bindings_free(&bindings);
    return runs;
}

void count_general_run(recurrence *r, const plan *general, const run_arguments *a) {
    if (++r->runs >= general->target.tuning->least_settled_runs && !r->wanted_runs)
        r->wanted_runs = runs_repaying_a_plan(general, a);
}

recurrence *recurrence_of(recent_sizes *recent, const pattern *p, const plan_key *key) {
    uint64_t hash = pattern_hash_sizes(p, key);
    struct recent_size *found = recent->sizes;
    for (struct recent_size *s = recent->sizes; s < recent->sizes + RECENT_SIZES && found->hash != hash; s++)
        if (s->hash == hash || s->last_used < found->last_used) found = s;
    if (found->hash != hash) *found = (struct recent_size){hash};
    found->last_used = ++recent->clock;
    return &found->recurrence;
}
