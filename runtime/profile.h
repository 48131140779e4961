/* The time, operations and bytes of each step that ran. */
#ifndef RUNTIME_PROFILE_H
#define RUNTIME_PROFILE_H

#include "runtime/plan_cache.h"

/* Past this many, steps still count in the totals, but are left out of the trace. */
enum { MAX_PROFILE_EVENTS = 1 << 18 };

typedef struct step_cost {
    int64_t nanoseconds;
    double flops, bytes;
    int64_t runs;
} step_cost;

typedef struct profiled_plan {
    cached_plan *plan; /* retained */
    int64_t runs;
    step_cost *totals; /* see all_step_count */
} profiled_plan;

typedef struct profile_event {
    int plan, step;
    int64_t start;
    step_cost cost;
} profile_event;

/* Start one as {0}. */
typedef struct profile {
    profiled_plan *plans; /* in the order of their first runs */
    profile_event *events;
    int64_t *step_counts; /* for the run under way, as are the bindings: the times, and then the runs */
    plan_bindings bindings;
    int64_t stranded_count;
    const failure *stranding_cause; /* the journal's */
    int plan_count, event_count;
    int plan_capacity, event_capacity, step_capacity;
} profile;

/* Runs a plan as its device would, and adds the run to the profile. */
run_result profile_run(profile *p, executor *e, cached_plan *c, run_arguments *a, index_fault *fault, failure *f);
void profile_clear(profile *p);

void profile_print_table(text *out, const profile *p);
void profile_print_trace(text *out, const profile *p);

/* The picture of the plan that took the longest, with the mean time of each step. */
void profile_print_dot(text *out, const profile *p);

#endif
