/* A plan shares each step between threads as if it ran once. A loop's body runs again and again on the same data, which
 * changes what is worth sharing. So some bodies are lowered a second time, with another `serial_work`. */
#include "lowering/control/control.h"

static double work_of(const plan *p) {
    return plan_work(p, p->symbols.bindings);
}

static bool is_captured(const plan *p, const control_record *loop, address a) {
    const region *r = &p->regions[a.region];
    return r->kind == REGION_INPUT && is_captured_pointer(loop, r->index);
}

/* Blocks of one step never touch an element that another writes. So if a scan's body is one step, each block can go
 * through all the iterations by itself, as each row of a batch can. */
static bool blocks_can_part(const plan *p, const control_record *loop) {
    const step *s = p->steps;
    if (loop->op != OP_SCAN || p->step_count != 1 || !p->target.uses_blocks || s->component_axis != NO_AXIS)
        return false;
    for (const call *c = s->calls; c < s->calls + s->call_count; c++) {
        if (c->kind == CALL_NEST) continue;
        if (c->kind != CALL_PRODUCT || c->product->spec.is_convolution) return false;
        if (c->product->offer.packs_b && !is_captured(p, loop, c->whole_b)) return false;
    }
    return true;
}

static bool is_worth_parting(const lowering *l, const plan *p, const control_record *loop) {
    double work = work_of(p);
    return blocks_can_part(p, loop) && !p->steps->axis_count && work >= l->tuning->least_parted_iteration_work &&
           work * (double)typical(l, loop->length) >= l->tuning->least_parted_loop_work;
}

/* Whether data would move between the cores' caches in every iteration, for too little work. */
static bool is_better_on_one_thread(const lowering *l, const plan *p) {
    double bytes[2] = {0}; /* of the steps on one thread, and of those on several */
    for (const step *s = p->steps; s < p->steps + p->step_count; s++) {
        bool is_shared = s->axis_count && step_total(p, s, s->work, p->symbols.bindings) >= l->tuning->serial_work;
        bytes[is_shared] +=
            (double)extent_hint(&p->symbols, s->bytes_read) + (double)extent_hint(&p->symbols, s->bytes_written);
    }
    const tuning *t = l->tuning;
    bool is_much = bytes[false] >= t->crossing_bytes_share * bytes[true];
    return bytes[true] > 0 && bytes[false] > 0 &&
           work_of(p) < (is_much ? t->most_unshared_iteration_work : t->least_shared_iteration_work);
}

static plan *with_serial_work(lowering *l, const graph *body, double serial_work) {
    tuning *changed = arena_copy(&l->plan->arena, l->tuning, sizeof *changed);
    changed->streaming_block_bytes = l->tuning->repeated_block_bytes;
    changed->serial_work = serial_work;
    return lower_body(l, body, changed);
}

void plan_loop_body(lowering *l, const graph *body, control_record *loop) {
    plan **kept = &loop->bodies[0].plan, *other = NULL;
    const plan *first = *kept = with_serial_work(l, body, l->tuning->serial_work);
    bool has_choice = l->target->threads > 1 && !first->control_count, is_better = false;
    if (has_choice && is_worth_parting(l, first, loop)) {
        other = with_serial_work(l, body, work_of(first) / (2.0 * l->target->threads));
        is_better = blocks_can_part(other, loop) && other->steps->axis_count;
    } else if (has_choice && is_better_on_one_thread(l, first)) {
        other = with_serial_work(l, body, 2 * l->tuning->most_unshared_iteration_work);
        is_better = true;
    }
    plan_destroy(is_better ? *kept : other);
    if (is_better) *kept = other;
    loop->blocks_part = blocks_can_part(*kept, loop) && (*kept)->steps->axis_count;
}
