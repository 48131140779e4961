/* Compiled programs: their lives, and the choice between running a variant and tracing one. */
#include "ops/core/program.h"

lz_program *lz_compile(lz_context *ctx, lz_function f) {
    if (!ctx) return NULL;
    lz_program *program = f.call ? memory_zeroed(sizeof *program) : NULL;
    if (!program) {
        f.call ? fail_memory(&ctx->failure) : fail(&ctx->failure, LZ_ERROR_ARGUMENT, "the function is NULL");
        report(ctx, "compile");
        return NULL;
    }
    *program = (lz_program){ctx, f, ctx->programs};
    return ctx->programs = program;
}

bool lz_is_tracing(const lz_context *ctx) {
    return ctx && ctx->tracing.trace;
}

void outdate_traces_of(const tensor *t) {
    if (t->storage->references == 1) return; /* a variant would hold another */
    lz_tensor handle = handle_of(slot_of(t));
    for (const lz_program *program = t->context->programs; program; program = program->next)
        for (variant *v = program->variants; v; v = v->next)
            for (int i = 0; i < v->captured_handle_count; i++)
                if (!memcmp(&v->captured_handles[i], &handle, sizeof handle)) v->is_outdated = true;
}

static void free_variants(lz_context *owner, variant **list) {
    for (variant *v; (v = *list);) {
        *list = v->next;
        variant_free(owner, v);
    }
}

static void empty_program(lz_program *program) {
    free_variants(program->owner, &program->variants);
    free_variants(program->owner, &program->general_variants);
    if (program->release) program->release(program->function.user);
}

void lz_program_destroy(lz_program *program) {
    lz_context *owner = program ? program->owner : NULL;
    if (owner) {
        lz_program **link = &owner->programs;
        while (*link != program) link = &(*link)->next;
        *link = program->next;
        empty_program(program);
        tidy_if_needed(owner);
    }
    memory_free(program);
}

void programs_free(lz_context *ctx) {
    for (lz_program *program = ctx->programs; program; program = program->next) {
        empty_program(program);
        program->owner = NULL;
    }
    run_state_free(ctx->run);
}

void run_state_free(run_state *r) {
    if (!r) return;
    key_free(&r->signature);
    void *arrays[] = {r->arguments,     r->forms,    r->storages, r->variables, r->tables, r->bindings,
                      r->plan_bindings, r->atom_map, r->memory,   r->scalars,   r->nodes,  r};
    for (int i = 0; i < COUNT_OF(arrays); i++) memory_free(arrays[i]);
}

bool take_failure_from(lz_context *ctx, lz_context *owner) {
    if (ctx == owner) return false;
    fail(&ctx->failure, owner->failure.status, "%s", owner->failure.message);
    owner->failure.status = LZ_OK;
    owner->propagated_error = LZ_NONE;
    return false;
}

int call_function(lz_context *ctx, lz_function f, const lz_tensor *args, int count, lz_tensor *results) {
    uint32_t errors_before = ctx->error_serial;
    int returned = f.call(ctx, args, count, results, f.user);
    if (returned > LZ_MAX_RESULTS)
        fail(&ctx->failure, LZ_ERROR_LIMIT, "a function may have at most %d results", LZ_MAX_RESULTS);
    else if (returned < 0 && ctx->error_serial != errors_before)
        fail(&ctx->failure, lz_error_status(ctx), "%.500s", lz_error(ctx));
    else if (returned < 0)
        fail(&ctx->failure, LZ_ERROR_ARGUMENT, "the function failed");
    for (int i = 0; i < returned && !ctx->failure.status; i++) op_argument_in(ctx, results[i]);
    return ctx->failure.status ? -1 : returned;
}

static bool results_fit(lz_context *ctx, int count, int capacity) {
    return count <= capacity || fail(&ctx->failure, LZ_ERROR_ARGUMENT,
                                     "the function has %d results, but there is room for %d", count, capacity);
}

/* Inside a transform or another trace, the function's ops simply become part of that. */
static int record_inline(lz_context *ctx, const lz_program *program, const lz_tensor *args, int count,
                         lz_tensor *results, int capacity) {
    lz_tensor *all = memory_allocate(sizeof *all * LZ_MAX_RESULTS);
    int returned = all ? call_function(ctx, program->function, args, count, all) : -1;
    if (!all) fail_memory(&ctx->failure);
    if (returned > 0 && results_fit(ctx, returned, capacity)) memcpy(results, all, sizeof *all * (size_t)returned);
    memory_free(all);
    if (returned >= 0 && !ctx->failure.status) {
        lz_tensor error = op_finish(ctx, LZ_NONE); /* a loaded program is one op, which ends here */
        if (!is_none(error)) error_propagate(ctx, error);
    }
    return returned;
}

bool check_arguments(lz_context *ctx, const lz_tensor *args, int count) {
    if (count < 0 || (count && !args)) return fail(&ctx->failure, LZ_ERROR_ARGUMENT, "the arguments are not a list");
    return count <= MAX_ARGUMENTS ||
           fail(&ctx->failure, LZ_ERROR_LIMIT, "a program may have at most %d arguments", MAX_ARGUMENTS);
}

variant *trace_alone(lz_program *program, const lz_tensor *args, int count) {
    lz_context *ctx = program->owner;
    if (ctx->tracing.trace || ctx->level_count)
        fail(&ctx->failure, LZ_ERROR_ARGUMENT, "this cannot be done inside a traced function");
    if (ctx->failure.status || !check_arguments(ctx, args, count) || !describe_call(ctx, args, count, false))
        return NULL;
    variant *v = trace_variant(ctx, program, &(trace_options){0});
    if (!v || describe_call(ctx, args, count, false)) return v; /* the function was free to release their handles */
    variant_free(ctx, v);
    return NULL;
}

/* The first that fits, from `v` on. */
static variant *find_variant(lz_context *ctx, const lz_program *program, variant *v) {
    while (v && !ctx->failure.status && !variant_fits(ctx, program, v)) v = v->next;
    return ctx->failure.status ? NULL : v;
}

/* Sizes that have varied are left free, unless they have settled or the function is known to pin them. */
static variant *trace_call(lz_context *ctx, lz_program *program, bool has_settled) {
    failure *f = &program->owner->failure;
    arena scratch = {f};
    trace_options options = {has_settled ? NULL : choose_free_sizes(&scratch, ctx->run, program)};
    bool is_exact_due = options.classes && program->exact_traces_due;
    if (is_exact_due) options.classes = NULL;
    variant *v = trace_variant(ctx, program, &options);
    arena_free(&scratch);
    if (v) program->exact_traces_due -= is_exact_due;
    if (!v && options.classes && f->status == LZ_ERROR_LIMIT) { /* such as a product of too many atoms */
        f->status = LZ_OK;
        program->owner->propagated_error = LZ_NONE;
        return trace_variant(ctx, program, &(trace_options){0});
    }
    if (!v || !v->open_word_count) return v;
    program->pinning_streak = v->pins_free_sizes ? (int)smaller(2 * program->pinning_streak + 1, MAX_VARIANTS) : 0;
    program->exact_traces_due = program->pinning_streak;
    return v;
}

static variant *add_variant(lz_context *ctx, lz_program *program, bool has_settled) {
    variant *v = trace_call(ctx, program, has_settled);
    if (!v) {
        take_failure_from(ctx, program->owner);
        return NULL;
    }
    bool is_early = program->trace_count < EXACT_VARIANTS;
    v->is_exact = is_early || has_settled || (v->open_word_count && !v->pins_free_sizes);
    program->trace_count += is_early;
    variant **past_limit = v->open_word_count ? &program->general_variants : &program->variants;
    v->next = *past_limit;
    *past_limit = v;
    for (int i = 0; *past_limit && i < MAX_VARIANTS; i++) past_limit = &(*past_limit)->next;
    free_variants(program->owner, past_limit);
    return v;
}

typedef struct run_request {
    lz_program *program;
    const lz_tensor *args;
    lz_tensor *results;
    int capacity, returned;
} run_request;

static inline outcome run_variant(lz_context *ctx, run_request *q, variant *v, bool is_exclusive) {
    if (ctx->failure.status || !results_fit(ctx, q->returned = v->returned_count, q->capacity)) return FAILED;
    return variant_run(ctx, q->program, v, is_exclusive, q->results);
}

/* For a call that no variant with fixed sizes serves. */
__attribute__((noinline)) static outcome run_in_general(lz_context *ctx, run_request *q, bool is_exclusive) {
    lz_program *program = q->program;
    bool has_settled = false;
    for (variant *v = program->general_variants; (v = find_variant(ctx, program, v)); v = v->next) {
        if ((has_settled = sizes_have_settled(runs_on_sizes(v, ctx->run->bindings)))) break;
        outcome o = run_variant(ctx, q, v, is_exclusive);
        if (o != NEEDS_OTHER_VARIANT) return o;
    }
    if (ctx->failure.status) return FAILED;
    if (!is_exclusive) return NEEDS_EXCLUSION;
    variant *v = add_variant(ctx, program, has_settled);
    /* The function was free to release the arguments' handles. */
    if (!v || !describe_call(ctx, q->args, ctx->run->argument_count, ctx->run->frees_offsets)) return FAILED;
    if (!variant_fits(ctx, program, v))
        fail(&ctx->failure, LZ_ERROR_ARGUMENT, "the arguments changed while the function was traced");
    outcome o = run_variant(ctx, q, v, is_exclusive);
    return o == NEEDS_OTHER_VARIANT ? NEEDS_PLAIN_CALL : o; /* two plans may round a measure's inputs differently */
}

static outcome run_locked(lz_context *ctx, run_request *q, bool is_exclusive) {
    for (variant *v = q->program->variants; (v = find_variant(ctx, q->program, v)); v = v->next) {
        outcome o = run_variant(ctx, q, v, is_exclusive);
        if (LIKELY(o != NEEDS_OTHER_VARIANT)) return o;
    }
    return run_in_general(ctx, q, is_exclusive);
}

static int run_program(lz_context *ctx, lz_program *program, const lz_tensor *args, int count, lz_tensor *results,
                       int capacity) {
    /* A loop over the slices of one tensor would otherwise trace each. */
    bool frees_offsets = program->trace_count == EXACT_VARIANTS;
    if (!error_raise_deferred(ctx) || !settings_are_good(ctx) || !describe_call(ctx, args, count, frees_offsets))
        return -1;
    lz_context *owner = program->owner;
    if (UNLIKELY(owner->is_abandoned))
        return fail(&ctx->failure, LZ_ERROR_ARGUMENT,
                    "another thread was using the program's context when the process forked");
    pthread_rwlock_t *lock = &owner->program_lock;
    run_request request = {program, args, results, capacity, .returned = -1};
    outcome o = NEEDS_EXCLUSION;
    for (bool is_exclusive = false; o == NEEDS_EXCLUSION; is_exclusive = true) {
        if (is_exclusive ? pthread_rwlock_wrlock(lock) : pthread_rwlock_rdlock(lock))
            return fail(&ctx->failure, LZ_ERROR_ARGUMENT, "the program's own context is tracing on this thread");
        if (is_exclusive) owner->holder = pthread_self(), owner->is_held_alone = true;
        o = run_locked(ctx, &request, is_exclusive);
        if (is_exclusive) owner->is_held_alone = false;
        pthread_rwlock_unlock(lock);
    }
    return o == NEEDS_PLAIN_CALL ? record_inline(ctx, program, args, count, results, capacity) : request.returned;
}

static int run_to_the_end(lz_context *ctx, lz_program *program, const lz_tensor *args, int count, lz_tensor *results,
                          int capacity) {
    for (;;) {
        int returned = run_program(ctx, program, args, count, results, capacity);
        if (LIKELY(ctx->failure.status != LZ_ERROR_INTERRUPTED) || !interruption_passes(ctx)) return returned;
    }
}

int lz_run(lz_context *ctx, lz_program *program, const lz_tensor *args, int count, lz_tensor *results, int capacity) {
    if (!ctx) return -1;
    failure *f = &ctx->failure;
    int returned = -1;
    if (!program || !program->owner)
        fail(f, LZ_ERROR_ARGUMENT, program ? "the program's context has been destroyed" : "the program is NULL");
    else if (capacity < 0 || (capacity && !results))
        fail(f, LZ_ERROR_ARGUMENT, "the results are not a list");
    else if (check_arguments(ctx, args, count))
        returned = ctx->tracing.trace || ctx->level_count
                       ? record_inline(ctx, program, args, count, results, capacity)
                       : run_to_the_end(ctx, program, args, count, results, capacity);
    return report(ctx, "run") ? -1 : returned;
}
