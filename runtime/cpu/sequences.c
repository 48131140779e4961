/* Describes a loop's small body as a sequence, so that the whole loop becomes one generated function. */
#include "kernels/cpu/sequence.h"
#include "runtime/cpu/cpu.h"

static bool is_fixed_call(const call *c) {
    bool is_fixed = c->kind == CALL_NEST || c->kind == CALL_CHECK;
    for (int i = 0; i < c->pointer_count; i++) is_fixed &= is_constant(c->pointers[i].offset);
    /* A nest with a size of 0 returns from its function. */
    for (int i = 0; i < c->parameter_count; i++)
        is_fixed &= is_constant(c->parameters[i]) && !extent_is(c->parameters[i], 0);
    return is_fixed;
}

static bool suits_a_sequence(const cpu_executable *e) {
    const plan *p = e->plan;
    const tuning *t = p->target.tuning;
    int64_t instructions = 0;
    for (const ready_call *c = e->calls; c < e->calls + e->call_count; c++) {
        if (!is_fixed_call(c->call)) return false;
        if (c->kernel) instructions += p->nests[c->call->nest]->instruction_count;
    }
    return e->is_serial && e->nest_call_count && instructions <= t->most_sequence_instructions &&
           plan_work(p, p->symbols.bindings) <= t->most_sequence_work_a_call * e->call_count;
}

static sequence_memory describe_region(const plan *p, const control_record *loop, const region *r) {
    bool is_carried = r->kind == REGION_INPUT && r->index < loop->argument_counts[CARRIED];
    bool is_small = !r->other_count && is_constant_in(r->bytes, 1, p->target.tuning->largest_local_bytes);
    if (is_carried || r->kind >= REGION_ARENA)
        return (sequence_memory){is_small ? constant_of(r->bytes) : 0, is_carried};
    return (sequence_memory){.moves = r->kind != REGION_SCALARS && moves_by_slices(loop, pointer_of_region(loop, r))};
}

static sequence_call describe_call(arena *a, const plan *p, const call *c) {
    sequence_pointer *pointers = ARENA_NEW(a, sequence_pointer, c->pointer_count);
    int64_t *parameters = ARENA_NEW(a, int64_t, c->parameter_count);
    for (int i = 0; i < c->pointer_count; i++)
        pointers[i] = (sequence_pointer){c->pointers[i].region, constant_of(c->pointers[i].offset)};
    for (int i = 0; i < c->parameter_count; i++) parameters[i] = constant_of(c->parameters[i]);
    return (sequence_call){c->kind == CALL_NEST ? p->nests[c->nest] : NULL, pointers, parameters, c->pointer_count,
                           c->parameter_count};
}

typedef struct description {
    const cpu_executable *body;
    const control_record *loop;
    arena arena;
    sequence sequence;
} description;

_Static_assert(CHECK_LENGTH == 0 && CHECK_BOUND == 1, "a sequence's check has the parameters of a plan's");

static void describe(void *state) {
    description *d = state;
    const plan *p = d->body->plan;
    sequence_memory *memories = ARENA_NEW(&d->arena, sequence_memory, p->region_count);
    sequence_call *calls = ARENA_NEW(&d->arena, sequence_call, d->body->call_count);
    d->sequence = (sequence){memories, calls, p->region_count, d->body->call_count, NO_CONDITION};
    for (int i = 0; i < p->region_count; i++) {
        const region *r = &p->regions[i];
        memories[i] = describe_region(p, d->loop, r);
        if (d->loop->op == OP_WHILE && r->kind == REGION_INPUT && r->index == d->loop->condition)
            d->sequence.condition = i;
    }
    for (int i = 0; i < d->body->call_count; i++) calls[i] = describe_call(&d->arena, p, d->body->calls[i].call);
}

bool ready_sequence(cpu_executable *body, const control_record *loop, failure *f) {
    if (!is_loop(loop->op) || !suits_a_sequence(body)) return true;
    failure problem = {0};
    description d = {body, loop, {&problem}};
    if (attempt(&problem, describe, &d)) body->sequence = sequence_kernel_acquire(&d.sequence, &problem);
    arena_free(&d.arena);
    if (body->sequence) body->kernels[body->kernel_count++] = body->sequence;
    return body->sequence || fail(f, problem.status, "%s", problem.message);
}
