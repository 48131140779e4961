/* Taking a profile. All of its memory is reserved before a run, since nothing may fail after one has written. */
#include "runtime/profile.h"

#include "support/clock.h"

void profile_clear(profile *p) {
    for (int i = 0; i < p->plan_count; i++) {
        cached_plan_release(p->plans[i].plan);
        memory_free(p->plans[i].totals);
    }
    void *arrays[] = {p->plans, p->events, p->step_counts};
    plan_bindings_free(&p->bindings);
    for (int i = 0; i < COUNT_OF(arrays); i++) memory_free(arrays[i]);
    *p = (profile){0};
}

static profiled_plan *record_of(profile *p, cached_plan *c) {
    for (int i = p->plan_count; i--;)
        if (p->plans[i].plan == c) return &p->plans[i];
    if (!RESERVE(p->plans, p->plan_capacity, p->plan_count + 1)) return NULL;
    step_cost *totals = memory_zeroed(sizeof *totals * (size_t)(all_step_count(c->plan) + 1));
    if (!totals) return NULL;
    cached_plan_retain(c);
    p->plans[p->plan_count] = (profiled_plan){c, 0, totals};
    return &p->plans[p->plan_count++];
}

/* Of all the step's runs. The bindings are those of its plan. */
static step_cost cost_of(const profile *p, const plan *source, const step *s, int64_t time, int64_t runs) {
    const binding *atoms = p->bindings.atoms;
    double bytes = (double)extent_largest(&source->symbols, atoms, s->bytes_read) +
                   (double)extent_largest(&source->symbols, atoms, s->bytes_written);
    return (step_cost){time, (double)runs * step_total(source, s, s->flops, atoms), (double)runs * bytes, runs};
}

/* Adds the steps of `source`, whose numbers start at `first`. In a trace, all runs of a body's step are one event. */
static void add_steps(profile *p, profiled_plan *record, const plan *source, const run_arguments *a, int first,
                      int64_t start) {
    for (int i = 0; i < source->step_count; i++) {
        const step *s = &source->steps[i];
        if (!a->step_runs[first + i]) continue;
        if (!i || s[-1].calls->kind == CALL_CONTROL) plan_bind(&p->bindings, source, a->atoms, a->atom_count);
        step_cost cost = cost_of(p, source, s, a->step_nanoseconds[first + i], a->step_runs[first + i]);
        step_cost *total = &record->totals[first + i];
        *total = (step_cost){total->nanoseconds + cost.nanoseconds, total->flops + cost.flops,
                             total->bytes + cost.bytes, total->runs + cost.runs};
        if (p->event_count < MAX_PROFILE_EVENTS)
            p->events[p->event_count++] = (profile_event){(int)(record - p->plans), first + i, start, cost};
        const control_record *c = s->calls->kind == CALL_CONTROL ? s->calls->control : NULL;
        for (int side = 0; c && side < body_count(c->op); side++)
            add_steps(p, record, c->bodies[side].plan, a, first + first_step_of(source, &c->bodies[side]), start);
        start += cost.nanoseconds;
    }
}

static bool reserve_bindings(profile *p, const plan *source, const run_arguments *a) {
    bool has_room = plan_bind(&p->bindings, source, a->atoms, a->atom_count);
    for (int i = 0; i < source->control_count; i++)
        for (int side = 0; side < body_count(source->controls[i].op); side++)
            has_room = has_room && reserve_bindings(p, source->controls[i].bodies[side].plan, a);
    return has_room;
}

run_result profile_run(profile *p, executor *e, cached_plan *c, run_arguments *a, index_fault *fault, failure *f) {
    int step_count = all_step_count(c->plan), events = (int)smaller(p->event_count + step_count, MAX_PROFILE_EVENTS);
    profiled_plan *record = record_of(p, c);
    if (!record || !RESERVE(p->step_counts, p->step_capacity, 2 * step_count + 1) ||
        !RESERVE(p->events, p->event_capacity, events) || !reserve_bindings(p, c->plan, a)) {
        fail_memory(f);
        return RUN_FAILED;
    }
    a->step_nanoseconds = memset(p->step_counts, 0, sizeof *p->step_counts * 2 * (size_t)step_count);
    a->step_runs = p->step_counts + step_count;
    int64_t stranded_before = a->stranded->count, start = nanoseconds();
    run_result result = e->device->ops->run(c->executable, e->workspace, a, fault, f);
    if (result != RUN_DONE) return result;
    record->runs++;
    p->stranded_count += a->stranded->count - stranded_before;
    p->stranding_cause = &a->stranded->cause;
    add_steps(p, record, c->plan, a, 0, start);
    return result;
}
