/* Taking a profile. All of its memory is reserved before a run, since nothing may fail after one has written. */
#include "runtime/profile.h"

#include "support/clock.h"

void profile_clear(profile *p) {
    for (int i = 0; i < p->plan_count; i++) {
        cached_plan_release(p->plans[i].plan);
        memory_free(p->plans[i].totals);
    }
    void *arrays[] = {p->plans, p->events, p->step_nanoseconds};
    plan_bindings_free(&p->bindings);
    for (int i = 0; i < COUNT_OF(arrays); i++) memory_free(arrays[i]);
    *p = (profile){0};
}

static profiled_plan *record_of(profile *p, cached_plan *c) {
    for (int i = p->plan_count; i--;)
        if (p->plans[i].plan == c) return &p->plans[i];
    if (!RESERVE(p->plans, p->plan_capacity, p->plan_count + 1)) return NULL;
    step_cost *totals = memory_zeroed(sizeof *totals * (size_t)(c->plan->step_count + 1));
    if (!totals) return NULL;
    cached_plan_retain(c);
    p->plans[p->plan_count] = (profiled_plan){c, 0, totals};
    return &p->plans[p->plan_count++];
}

static step_cost cost_of(const profile *p, const plan *source, int index) {
    const step *s = &source->steps[index];
    const binding *atoms = p->bindings.atoms;
    return (step_cost){p->step_nanoseconds[index], step_total(source, s, s->flops, atoms),
                       (double)extent_largest(&source->symbols, atoms, s->bytes_read) +
                           (double)extent_largest(&source->symbols, atoms, s->bytes_written)};
}

run_result profile_run(profile *p, executor *e, cached_plan *c, run_arguments *a, index_fault *fault, failure *f) {
    int step_count = c->plan->step_count, events = (int)smaller(p->event_count + step_count, MAX_PROFILE_EVENTS);
    profiled_plan *record = record_of(p, c);
    if (!record || !RESERVE(p->step_nanoseconds, p->step_capacity, step_count) ||
        !RESERVE(p->events, p->event_capacity, events) || !plan_bind(&p->bindings, c->plan, a->atoms, a->atom_count)) {
        fail_memory(f);
        return RUN_FAILED;
    }
    a->step_nanoseconds = p->step_nanoseconds;
    int64_t start = nanoseconds();
    run_result result = e->device->ops->run(c->executable, e->workspace, a, fault, f);
    if (result != RUN_DONE) return result;
    record->runs++;
    for (int i = 0; i < step_count; i++) {
        step_cost cost = cost_of(p, c->plan, i), *total = &record->totals[i];
        *total =
            (step_cost){total->nanoseconds + cost.nanoseconds, total->flops + cost.flops, total->bytes + cost.bytes};
        if (p->event_count < events)
            p->events[p->event_count++] = (profile_event){(int)(record - p->plans), i, start, cost};
        start += cost.nanoseconds;
    }
    return result;
}
