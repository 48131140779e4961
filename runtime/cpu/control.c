/* Loops, branches and checkpoints: runs of a body's plan inside a step of another.
 *
 * A loop binds and places its body once. Each call that is a whole step's only block then has its pointers and
 * parameters worked out beforehand, and between iterations only the pointers into slices move. The loop over a small
 * body is generated code itself, once that has been compiled (sequences.c). */
#include "runtime/cpu/cpu.h"

/* A call with its arguments at hand; or if `call` is NULL, a step that is run in the usual way. */
typedef struct action {
    const loop_kernel *kernel; /* if the call is a nest */
    char **pointers;
    int64_t *parameters;
    const ready_call *call;
    int step;
} action;

typedef struct mover {
    char **pointer;
    int64_t bytes;
} mover;

typedef struct body_run {
    cpu_run run;
    run_arguments arguments;
    const control_record *record;
    device_memory *memories; /* for each pointer of the control call */
    packed_totals totals;    /* of those */
    int64_t *strides;        /* for each pointer: how far it moves in an iteration */
    int64_t *region_strides;
    action *actions;
    mover *movers;
    char **pointers, **sequence_pointers;
    int64_t *parameters;
    int action_count, mover_count;
    int64_t done;                       /* iterations */
    int64_t direct_steps, direct_bytes; /* of one iteration, in the steps that are not run in the usual way */
} body_run;

static int64_t evaluate(const cpu_run *r, extent e) {
    return extent_evaluate(r->symbols, r->bindings, e, 0);
}

/* As an integer, since an empty buffer may be NULL. */
static char *moved(const char *pointer, int64_t bytes) {
    return (char *)((uintptr_t)pointer + (uintptr_t)bytes);
}

static char *pointer_of(const cpu_run *r, address a) {
    return moved(r->regions[a.region].base, evaluate(r, a.offset));
}

/* ---- Setting a body up ---- */

static bool reserve_tables(body_run *b, const call *c, const body_record *body) {
    const cpu_executable *e = b->run.executable;
    size_t total = 0, count = (size_t)c->pointer_count;
    size_t memories = claim(&total, sizeof(device_memory) * count), lists = claim(&total, sizeof(void *) * count);
    size_t strides = claim(&total, sizeof(int64_t) * count);
    size_t scalars = claim(&total, sizeof(number) * body->plan->scalar_count);
    size_t actions = claim(&total, sizeof(action) * e->call_count);
    size_t movers = claim(&total, sizeof(mover) * (e->pointer_count + 2 * count));
    size_t pointers = claim(&total, sizeof(char *) * e->pointer_count);
    size_t parameters = claim(&total, sizeof(int64_t) * e->parameter_count);
    repetition *again = &b->run.repetition;
    size_t region_strides = claim(&total, sizeof(int64_t) * body->plan->region_count);
    size_t sequence_pointers = claim(&total, sizeof(char *) * (body->plan->region_count + 1));
    if (b->record->blocks_part)
        claim(&again->table_bytes, sizeof(int64_t) * (2 * e->pointer_count + e->parameter_count) + CACHE_LINE);
    size_t thread_tables = claim(&total, again->table_bytes * b->run.threads);
    slab *tables = &b->run.workspace->body_tables;
    if (!slab_reserve(tables, total, b->arguments.counts, b->run.failure)) return false;
    b->memories = (device_memory *)(tables->data + memories);
    b->arguments.inputs = (device_memory **)(tables->data + lists);
    b->arguments.outputs = b->arguments.inputs + all_argument_count(b->record);
    b->strides = (int64_t *)(tables->data + strides);
    b->arguments.scalars = (number *)(tables->data + scalars);
    again->strides = b->region_strides = (int64_t *)(tables->data + region_strides);
    again->tables = tables->data + thread_tables;
    b->actions = (action *)(tables->data + actions);
    b->movers = (mover *)(tables->data + movers);
    b->pointers = (char **)(tables->data + pointers);
    b->sequence_pointers = (char **)(tables->data + sequence_pointers);
    b->parameters = (int64_t *)(tables->data + parameters);
    return true;
}

/* A carried value lives where its result will be. What changes between iterations counts as lent, so that no packed
 * copy of it is kept. A captured input of the outer plan keeps its own copies. Any other value is held,
 * so that a copy of it never takes its place. */
static void pass_arguments(body_run *b, const cpu_run *outer, const call *c, int64_t length) {
    const control_record *record = b->record;
    device_memory **list = (device_memory **)b->arguments.inputs;
    int first_result = all_argument_count(record);
    for (int i = 0; i < c->pointer_count; i++) {
        int64_t bytes = evaluate(outer, c->parameters[i]);
        bool is_carried = i < record->argument_counts[CARRIED], is_captured = is_captured_pointer(record, i);
        char *data = pointer_of(outer, c->pointers[is_carried ? first_result + i : i]);
        b->strides[i] = !moves_by_slices(record, i) ? 0 : record->is_reversed ? -bytes : bytes;
        if (b->strides[i] < 0) data = moved(data, (length - 1) * bytes);
        b->memories[i] =
            (device_memory){data, (size_t)bytes, .is_lent = !is_captured, .totals = &b->totals, .holders = 1};
        const region *source = &outer->executable->plan->regions[c->pointers[i].region];
        device_memory *input =
            is_captured && source->kind == REGION_INPUT ? outer->arguments->inputs[source->index] : NULL;
        list[i] = input && !input->is_lent ? input : &b->memories[i];
    }
}

static int64_t stride_of(const body_run *b, int index) {
    const region *r = &b->run.executable->plan->regions[index];
    return r->kind == REGION_INPUT || r->kind == REGION_OUTPUT ? b->strides[pointer_of_region(b->record, r)] : 0;
}

static void add_mover(body_run *b, char **pointer, int64_t bytes) {
    if (bytes) b->movers[b->mover_count++] = (mover){pointer, bytes};
}

static void add_call(body_run *b, const ready_call *c) {
    const call *source = c->call;
    b->actions[b->action_count++] = (action){c->kernel, b->pointers, b->parameters, c};
    for (const address *a = source->pointers; a < source->pointers + source->pointer_count; a++) {
        *b->pointers = pointer_of(&b->run, *a);
        add_mover(b, b->pointers++, stride_of(b, a->region));
    }
    for (int i = 0; i < source->parameter_count; i++) *b->parameters++ = evaluate(&b->run, source->parameters[i]);
}

static bool is_direct(const body_run *b, const step *s, const ready_call *calls) {
    bool needs_the_usual_way = s->axis_count || s->calls->kind == CALL_CONTROL || b->arguments.step_nanoseconds;
    for (int k = 0; k < s->call_count; k++) needs_the_usual_way |= calls[k].pack >= 0;
    return is_loop(b->record->op) && !needs_the_usual_way;
}

static void list_actions(body_run *b, const call *c) {
    const plan *p = b->run.executable->plan;
    for (int index = 0; index < p->step_count; index++) {
        const step *s = &p->steps[index];
        const ready_call *calls = b->run.executable->steps[index].calls;
        if (!is_direct(b, s, calls)) {
            b->actions[b->action_count++] = (action){.step = index};
            continue;
        }
        for (int k = 0; k < s->call_count; k++) add_call(b, &calls[k]);
        b->direct_steps++;
        b->direct_bytes += extent_largest(b->run.symbols, b->run.bindings, s->bytes_written);
    }
    for (int i = 0; i < p->region_count; i++) b->region_strides[i] = stride_of(b, i);
    if (b->direct_steps == p->step_count) return;
    for (int i = 0; i < p->region_count; i++) add_mover(b, &b->run.regions[i].base, b->region_strides[i]);
    for (int i = 0; i < c->pointer_count; i++) add_mover(b, (char **)&b->memories[i].data, b->strides[i]);
}

/* ---- Running it ---- */

__attribute__((noinline)) static bool take_slow_action(cpu_run *r, const action *a) {
    if (a->call) {
        cpu_make_call(r, a->call, a->pointers, a->parameters);
        return !r->outcome;
    }
    const plan *p = r->executable->plan;
    const step *s = &p->steps[a->step];
    if (s->axis_count && !pulse_allows(r->pulse, step_total(p, s, s->work, r->bindings), r->failure))
        r->outcome = RUN_FAILED;
    else
        cpu_run_step_at(r, a->step);
    return !r->outcome;
}

/* Returns how many of them it ran. */
static int64_t iterate(body_run *b, int64_t count, const bool *goes_on) {
    cpu_run *r = &b->run;
    const action *actions = b->actions, *last_action = actions + b->action_count;
    const mover *movers = b->movers, *last_mover = movers + b->mover_count;
    bool may_be_native = r->may_be_native;
    char *scratch = r->call_scratch.base;
    int64_t done = 0;
    for (; done < count && *goes_on; done++) {
        for (const action *a = actions; a < last_action; a++) {
            if (LIKELY(a->kernel))
                loop_kernel_run(a->kernel, may_be_native, a->pointers, a->parameters, scratch);
            else if (!take_slow_action(r, a))
                return done;
        }
        for (const mover *m = movers; m < last_mover; m++) *m->pointer = moved(*m->pointer, m->bytes);
    }
    return done;
}

static int64_t move_on(const body_run *b, int64_t iterations) {
    for (const mover *m = b->movers; m < b->movers + b->mover_count; m++)
        *m->pointer = moved(*m->pointer, iterations * m->bytes);
    return iterations;
}

static int64_t iterate_block_by_block(body_run *b, int64_t count) {
    b->run.repetition.passes = count;
    cpu_run_step_at(&b->run, 0);
    return move_on(b, count);
}

/* It leaves an iteration whose check fails for `iterate` to report. */
static int64_t iterate_in_generated_code(body_run *b, int64_t count) {
    const cpu_run *r = &b->run;
    const plan *p = r->executable->plan;
    const loop_kernel *k = r->executable->sequence;
    bool is_ready = k && r->may_be_native && b->direct_steps == p->step_count;
    native_nest native = is_ready ? atomic_load_explicit(&k->native, memory_order_acquire) : NULL;
    if (!native) return 0;
    int64_t left = count;
    for (int i = 0; i < p->region_count; i++)
        b->sequence_pointers[i] = moved(r->regions[i].base, b->done * b->region_strides[i]);
    b->sequence_pointers[p->region_count] = (char *)&left;
    native(b->sequence_pointers, b->region_strides, k->math);
    r->arguments->counts->kernels++;
    return move_on(b, count - left);
}

typedef struct iterations {
    body_run *body;
    int64_t count; /* wanted, and then done */
    const bool *goes_on;
} iterations;

static void iterate_as_a_team(team *t, void *user) {
    iterations *i = user;
    i->body->run.team = t;
    i->count = iterate(i->body, i->count, i->goes_on);
    i->body->run.team = NULL;
}

static bool keeps_a_team(const cpu_run *r) {
    const plan *p = r->executable->plan;
    bool wakes = false;
    for (const step *s = p->steps; s < p->steps + p->step_count; s++) wakes |= wakes_threads(r, s);
    return wakes && r->executable->steps->team_end == p->step_count;
}

static int64_t run_round(body_run *b, int64_t count, const bool *goes_on) {
    cpu_run *r = &b->run;
    if (b->record->blocks_part) return iterate_block_by_block(b, count);
    int64_t generated = iterate_in_generated_code(b, count);
    iterations rest = {b, count - generated, goes_on};
    if (r->threads > 1 && keeps_a_team(r))
        team_gather((roster){r->threads, r->shares}, iterate_as_a_team, &rest);
    else
        rest.count = iterate(b, rest.count, goes_on);
    r->arguments->counts->kernels += rest.count * b->direct_steps;
    return generated + rest.count;
}

/* Between rounds, the run looks for machine code and for an interruption. */
static void run_rounds(body_run *b, int64_t length) {
    enum { NATIVE_ROUNDS = 8 };
    static const bool always = true;
    cpu_run *r = &b->run;
    const plan *p = r->executable->plan;
    const bool *goes_on = b->record->op == OP_WHILE ? b->memories[b->record->condition].data : &always;
    double work = plan_work(p, r->bindings) + p->target.tuning->iteration_call_work * (r->executable->call_count + 1);
    int64_t round_length = 1 + (int64_t)(WORK_BETWEEN_BEATS / work);
    while (b->done < length && *goes_on && !r->outcome) {
        cpu_round round;
        bool has_far_to_go = length - b->done > b->done;
        if (!cpu_round_begin(r, has_far_to_go, &round)) break;
        /* Machine code is so much faster that its rounds can be longer, and each round wakes the threads. */
        int64_t most = r->may_be_native && r->executable->is_native ? NATIVE_ROUNDS * round_length : round_length;
        int64_t count = run_round(b, smaller(most, length - b->done), goes_on);
        b->done += count;
        cpu_round_end(r, &round, count);
        b->arguments.counts->bytes_written += count * b->direct_bytes;
        if (is_loop(b->record->op)) b->arguments.counts->iterations += count;
        if (!r->outcome && !pulse_allows(r->pulse, (double)count * work, r->failure)) r->outcome = RUN_FAILED;
    }
}

static run_result run_body(const cpu_run *outer, const ready_call *c, int side, int64_t length) {
    const control_record *record = c->call->control;
    const body_record *body = &record->bodies[side];
    cpu_workspace *w = outer->workspace;
    if (!w->inner && !(w->inner = memory_zeroed(sizeof *w))) return fail_memory(outer->failure), RUN_FAILED;
    body_run b = {.arguments = body_arguments(outer->arguments, outer->executable->plan, body), .record = record};
    b.run = cpu_run_of(c->bodies[side], w->inner, &b.arguments, outer->pulse, outer->fault, outer->failure);
    b.run.caller = record;
    if (!reserve_tables(&b, c->call, body)) return RUN_FAILED;
    for (int i = 0; i < body->plan->scalar_count; i++)
        ((number *)b.arguments.scalars)[i] = outer->arguments->scalars[body->scalars[i]];
    pass_arguments(&b, outer, c->call, length);
    if (cpu_run_begin(&b.run)) {
        list_actions(&b, c->call);
        run_rounds(&b, length);
        cpu_run_end(&b.run);
    }
    for (int i = 0; i < c->call->pointer_count; i++) device_memory_changed(&b.memories[i]);
    return b.run.outcome == RUN_UNFIT ? fail_unfit(outer->failure) : (run_result)b.run.outcome;
}

void cpu_run_control(cpu_run *r, const ready_call *c) {
    const call *source = c->call;
    const control_record *record = source->control;
    for (int i = 0; i < record->argument_counts[CARRIED]; i++) {
        size_t bytes = (size_t)evaluate(r, source->parameters[i]);
        if (bytes)
            memcpy(pointer_of(r, source->pointers[all_argument_count(record) + i]), pointer_of(r, source->pointers[i]),
                   bytes);
    }
    int side = record->op == OP_COND && !*pointer_of(r, source->pointers[0]);
    int64_t length = record->op == OP_SCAN ? evaluate(r, record->length) : record->op == OP_WHILE ? INT64_MAX : 1;
    if (length) r->outcome = run_body(r, c, side, length);
}
