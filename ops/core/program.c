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
    variant *v = trace_variant(ctx, program);
    if (!v || describe_call(ctx, args, count, false)) return v; /* the function was free to release their handles */
    variant_free(ctx, v);
    return NULL;
}

static variant *find_variant(lz_context *ctx, const lz_program *program) {
    variant *v = program->variants;
    while (v && !ctx->failure.status && !variant_fits(ctx, program, v)) v = v->next;
    return ctx->failure.status ? NULL : v;
}

static variant *add_variant(lz_context *ctx, lz_program *program) {
    variant *v = trace_variant(ctx, program);
    if (!v) {
        take_failure_from(ctx, program->owner);
        return NULL;
    }
    v->is_exact = program->trace_count < EXACT_VARIANTS;
    program->trace_count += v->is_exact;
    v->next = program->variants;
    program->variants = v;
    variant **past_limit = &program->variants;
    for (int i = 0; *past_limit && i < MAX_VARIANTS; i++) past_limit = &(*past_limit)->next;
    free_variants(program->owner, past_limit);
    return v;
}

static outcome run_locked(lz_context *ctx, lz_program *program, const lz_tensor *args, bool is_exclusive,
                          lz_tensor *results, int capacity, int *returned) {
    variant *v = find_variant(ctx, program);
    if (!v && !ctx->failure.status) {
        if (!is_exclusive) return NEEDS_EXCLUSION;
        /* The function was free to release the arguments' handles. */
        if (!(v = add_variant(ctx, program)) ||
            !describe_call(ctx, args, ctx->run->argument_count, ctx->run->frees_offsets))
            return FAILED;
        if (!variant_fits(ctx, program, v))
            fail(&ctx->failure, LZ_ERROR_ARGUMENT, "the arguments changed while the function was traced");
    }
    if (ctx->failure.status || !results_fit(ctx, *returned = v->returned_count, capacity)) return FAILED;
    return variant_run(ctx, program, v, is_exclusive, results);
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
    int returned = -1;
    outcome o = NEEDS_EXCLUSION;
    for (bool is_exclusive = false; o == NEEDS_EXCLUSION; is_exclusive = true) {
        if (is_exclusive ? pthread_rwlock_wrlock(lock) : pthread_rwlock_rdlock(lock))
            return fail(&ctx->failure, LZ_ERROR_ARGUMENT, "the program's own context is tracing on this thread");
        if (is_exclusive) owner->holder = pthread_self(), owner->is_held_alone = true;
        o = run_locked(ctx, program, args, is_exclusive, results, capacity, &returned);
        if (is_exclusive) owner->is_held_alone = false;
        pthread_rwlock_unlock(lock);
    }
    return o == NEEDS_PLAIN_CALL ? record_inline(ctx, program, args, count, results, capacity) : returned;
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
