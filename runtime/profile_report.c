/* A profile as a table, as a Chrome trace and as a picture. */
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>

#include "ir/print.h"
#include "runtime/profile.h"

enum { MOST_CALLS_NAMED = 6 };

/* Such as "contract by oneDNN, add float32[8, 4] (model.c:12)". */
static void describe_step(text *out, const plan *p, const step *s) {
    const char *label = s->calls->origin->label;
    if (s->calls->kind == CALL_CONTROL) {
        control_print(out, p, s->calls->control);
        label_print(out, label);
        return;
    }
    for (int k = 0; k < s->call_count; k++) {
        const call *c = &s->calls[k];
        if (c->origin->label) label = c->origin->label;
        if (k >= MOST_CALLS_NAMED && k < s->call_count - 1) {
            if (k == MOST_CALLS_NAMED) text_add(out, ", ...");
            continue;
        }
        text_add(out, "%s%s", k ? ", " : "",
                 c->kind == CALL_NEST && c->is_copy ? "copy" : op_table[c->origin->op].name);
        if (c->kind == CALL_PRODUCT) text_add(out, " by %s", call_runner(c));
    }
    text_add(out, " ");
    if (s->call_count) node_print_type(out, &p->symbols, s->calls[s->call_count - 1].origin);
    label_print(out, label);
}

/* One decimal, whatever the host's locale. */
static void add_column(text *out, int width, double value) {
    int64_t tenths = llround(fmin(value, 1e15) * 10);
    text_add(out, "%*" PRId64 ".%d", width - 2, tenths / 10, (int)(tenths % 10));
}

static double per_nanosecond(double amount, const step_cost *cost) {
    return amount / (double)larger(cost->nanoseconds, 1);
}

static int64_t time_of(const profiled_plan *p) {
    int64_t sum = 0;
    for (int i = 0; i < p->plan->plan->step_count; i++) sum += p->totals[i].nanoseconds;
    return sum;
}

/* Where a plan's steps stand in the table. A body's are named such as "2.0", and follow the step that calls it. */
typedef struct rows {
    int plan, first;
    const char *prefix;
    int64_t whole;
} rows;

static void add_rows(text *out, const profiled_plan *record, const plan *source, rows r) {
    for (int k = 0; k < source->step_count; k++) {
        const step *s = &source->steps[k];
        const step_cost *total = &record->totals[r.first + k];
        if (!total->runs) continue;
        char name[64];
        int length = (int)smaller(snprintf(name, sizeof name - 1, "%s%d", r.prefix, k), sizeof name - 2);
        text_add(out, "%4d %4s %7" PRId64, r.plan, name, total->runs);
        add_column(out, 12, (double)total->nanoseconds / 1e3 / (double)total->runs);
        add_column(out, 8, 100 * (double)total->nanoseconds / (double)larger(r.whole, 1));
        add_column(out, 9, per_nanosecond(total->flops, total));
        add_column(out, 9, per_nanosecond(total->bytes, total));
        text_add(out, "  ");
        describe_step(out, source, s);
        text_add(out, "\n");
        const control_record *c = s->calls->kind == CALL_CONTROL ? s->calls->control : NULL;
        memcpy(name + length, ".", 2);
        for (int side = 0; c && side < body_count(c->op); side++)
            add_rows(out, record, c->bodies[side].plan,
                     (rows){r.plan, r.first + first_step_of(source, &c->bodies[side]), name, r.whole});
    }
}

void profile_print_table(text *out, const profile *p) {
    int64_t whole = 0;
    for (int i = 0; i < p->plan_count; i++) whole += time_of(&p->plans[i]);
    text_add(out, "plan step    runs      us/run  share%%  GFLOP/s     GB/s  what\n");
    for (int i = 0; i < p->plan_count; i++)
        add_rows(out, &p->plans[i], p->plans[i].plan->plan, (rows){i, 0, "", whole});
    text_add(out, "total:");
    add_column(out, 23, (double)whole / 1e3);
    text_add(out, " us\n");
    stranded_runs_print(out, p->stranded_count, p->stranding_cause);
}

static int append_json(const char *bytes, size_t count, void *out) {
    text_add_bytes(out, bytes, count);
    return 0;
}

void profile_print_trace(text *out, const profile *p) {
    text name = {0};
    text_add(out, "{\"displayTimeUnit\": \"ns\", \"traceEvents\": [");
    for (int i = 0; i < p->event_count && !out->failed; i++) {
        const profile_event *e = &p->events[i];
        const cached_plan *c = p->plans[e->plan].plan;
        text_clear(&name);
        const plan *owner;
        const step *s = numbered_step(c->plan, e->step, &owner);
        describe_step(&name, owner, s);
        json_t *title = name.failed ? NULL : json_string(name.data);
        if (!title) title = json_sprintf("step %d", e->step); /* a label need not be UTF-8 */
        json_t *event =
            json_pack("{s:o, s:s, s:s, s:i, s:i, s:f, s:f, s:{s:i, s:i, s:f, s:f}}", "name", title, "cat",
                      c->device->name, "ph", "X", "pid", 1, "tid", 1, "ts", (double)(e->start - p->events->start) / 1e3,
                      "dur", (double)e->cost.nanoseconds / 1e3, "args", "plan", e->plan, "step", e->step, "flops",
                      e->cost.flops, "bytes", e->cost.bytes);
        text_add(out, i ? ",\n" : "\n");
        if (name.failed || !event || json_dump_callback(event, append_json, out, JSON_REAL_PRECISION(15)))
            out->failed = true;
        json_decref(event);
    }
    text_add(out, "\n]}\n");
    text_free(&name);
}

void profile_print_dot(text *out, const profile *p) {
    const profiled_plan *longest = NULL;
    for (int i = 0; i < p->plan_count; i++)
        if (p->plans[i].runs && (!longest || time_of(&p->plans[i]) > time_of(longest))) longest = &p->plans[i];
    if (!longest) {
        text_add(out, "digraph plan {}\n");
        return;
    }
    const plan *source = longest->plan->plan;
    int64_t *means = memory_allocate(sizeof *means * (size_t)(all_step_count(source) + 1));
    for (int i = 0; means && i < all_step_count(source); i++)
        means[i] = longest->totals[i].nanoseconds / larger(longest->totals[i].runs, 1);
    plan_print_dot(out, source, means);
    out->failed |= !means;
    memory_free(means);
}
