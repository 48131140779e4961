/* Making and destroying contexts, and their settings: devices, the random state and counters. */
#include "ops/core/loans.h"

#include <sys/random.h>
#include <unistd.h>

#include "ops/core/recovery.h"
#include "support/clock.h"
#include "support/settings.h"

const char *lz_version(void) {
    return LAZULI_VERSION;
}

int device_number(lz_context *ctx, device *d) {
    for (int i = HOST; i <= ctx->device_count; i++)
        if (ctx->devices[i]->executor.device == d) return i;
    if (ctx->device_count == MAX_DEVICES)
        return fail(&ctx->failure, LZ_ERROR_LIMIT, "a context may use at most %d devices", MAX_DEVICES);
    device_state *state = memory_zeroed(sizeof *state);
    if (!state) return fail_memory(&ctx->failure);
    state->executor = (executor){.device = d, .counts = &ctx->counts, .journal = &ctx->journal, .watch = &ctx->watch};
    state->pool.device = d;
    state->pool.counts = &ctx->counts;
    ctx->devices[++ctx->device_count] = state;
    return ctx->device_count;
}

static void read_environment(lz_context *ctx) {
    const char *device_name = setting("LAZULI_DEVICE");
    settings given = read_settings();
    ctx->journal.verifies = given.verifies;
    ctx->journal.pretended = given.target;
    ctx->bad_setting = given.problem;
    ctx->jit = given.jit;
    ctx->is_eager = given.is_eager;
    ctx->flush_at = ctx->is_eager ? -1 : NODE_BUDGET;
    if (device_name && lz_set_device(ctx, device_name) != LZ_OK)
        fail(&ctx->bad_device, lz_error_status(ctx), "LAZULI_DEVICE cannot be used: %s", ctx->failure.message);
    const char *folder = setting("LAZULI_DUMP");
    if (folder && (ctx->journal.dump_folder = memory_allocate(strlen(folder) + 1)))
        memcpy(ctx->journal.dump_folder, folder, strlen(folder) + 1);
    else if (folder)
        fail_memory(&ctx->bad_device);
    if (!settings_are_good(ctx)) error_take(ctx, NULL);
}

bool settings_are_good(lz_context *ctx) {
    const failure *bad = ctx->bad_setting.status ? &ctx->bad_setting : &ctx->bad_device;
    return LIKELY(!bad->status) || fail(&ctx->failure, bad->status, "%s", bad->message);
}

lz_context *lz_context_create(void) {
    lz_context *ctx = memory_zeroed(sizeof *ctx);
    if (!ctx || !context_join_process(ctx)) {
        memory_free(ctx);
        return NULL;
    }
    ctx->symbols.failure = &ctx->failure;
    ctx->sync_roots.next = ctx->sync_roots.previous = &ctx->sync_roots;
    ctx->journal.label = &ctx->label;
    nodes_start(ctx);
    seed_from_system(ctx);
    if ((ctx->device = device_number(ctx, cpu_device()))) read_environment(ctx);
    if (ctx->device && ctx->bad_device.status != LZ_ERROR_MEMORY) return ctx;
    lz_context_destroy(ctx);
    return NULL;
}

static void return_loans(lz_context *ctx) {
    for (buffer *b; (b = ctx->returned_loans);) {
        ctx->returned_loans = b->next_in_class;
        buffer_release(&ctx->devices[HOST]->pool, b);
    }
}

static bool has_lent_writes(const lz_context *ctx) {
    for (const storage *s = ctx->sync_roots.next; s != &ctx->sync_roots; s = s->next)
        if (is_lent(s)) return true;
    return false;
}

void dependent_add(lz_context *ctx, dependent *d) {
    if ((d->next = ctx->dependents)) d->next->link = &d->next;
    d->link = &ctx->dependents;
    ctx->dependents = d;
}

bool dependent_remove(dependent *d) {
    if (!d->link) return false;
    if ((*d->link = d->next)) d->next->link = d->link;
    d->link = NULL;
    return true;
}

void lz_context_destroy(lz_context *ctx) {
    if (!ctx) return;
    for (int i = HOST; i <= ctx->device_count; i++) ctx->devices[i]->executor.watch = NULL; /* the writes must land */
    if (has_lent_writes(ctx)) sync_storages(ctx, NULL, 0, REASON_SYNC_LOAN);
    for (dependent *d; (d = ctx->dependents);) {
        dependent_remove(d);
        d->detach(d);
    }
    faults_prune(ctx, true);
    journal_free(&ctx->journal);
    programs_free(ctx);
    handles_free(ctx);
    storages_free(ctx);
    nodes_free(ctx);
    return_loans(ctx);
    for (int i = HOST; i <= ctx->device_count; i++) {
        plan_cache_clear(&ctx->devices[i]->cache);
        buffer_pool_drain(&ctx->devices[i]->pool);
        executor_free(&ctx->devices[i]->executor);
        memory_free(ctx->devices[i]);
    }
    sync_free(&ctx->sync);
    loans_free(ctx);
    symbols_free(&ctx->symbols);
    text_free(&ctx->text);
    labels_free(ctx);
    context_leave_process(ctx);
    memory_free(ctx);
}

/* The next sweep waits for work in proportion to this one's. */
static void sweep_symbols(lz_context *ctx) {
    symbols *s = &ctx->symbols;
    for (int i = 0; i < ctx->nodes.count; i++) {
        const traced *t = ctx->nodes.all[i];
        for (int k = 0; t->references && k < t->node.extent_count; k++) symbols_mark(s, extent_in(&t->node, k));
    }
    for (int i = 0; i < ctx->slot_count; i++) {
        const tensor *t = &ctx->slots[i]->tensor;
        if (!t->storage) continue;
        symbols_mark(s, t->view.offset);
        for (int k = 0; k < t->view.rank; k++) {
            symbols_mark(s, t->view.sizes[k]);
            symbols_mark(s, t->view.strides[k]);
        }
    }
    symbols_sweep(s);
    ctx->symbol_credit = 64 + (ctx->nodes.count + ctx->slot_count) / 8;
}

void context_tidy(lz_context *ctx) {
    if (ctx->composite_depth || ctx->level_count || ctx->tracing.trace || ctx->failure.status) return;
    if (ctx->symbol_credit < 0) sweep_symbols(ctx);
    return_loans(ctx);
}

lz_status lz_set_device(lz_context *ctx, const char *name) {
    if (ctx && ctx->tracing.trace) fail(&ctx->failure, LZ_ERROR_UNSUPPORTED, "a compiled program runs on one device");
    device *d = ctx && !ctx->tracing.trace ? device_find(name ? name : "", &ctx->failure) : NULL;
    int device_id = d ? device_number(ctx, d) : 0;
    if (device_id) {
        ctx->device = device_id;
        ctx->bad_device.status = LZ_OK;
    }
    return report(ctx, "set_device");
}

const char *lz_device(lz_context *ctx) {
    return ctx ? ctx->devices[default_device(ctx)]->executor.device->name : NULL;
}

lz_status lz_set_float32_matmul_precision(lz_context *ctx, const char *precision) {
    const char *name = precision ? precision : "";
    matmul_precision named = PRECISION_HIGHEST;
    while (named < PRECISION_COUNT && strcmp(name, precision_name(named)) != 0) named++;
    if (ctx && ctx->tracing.trace)
        fail(&ctx->failure, LZ_ERROR_UNSUPPORTED, "a compiled program takes its precision from its caller");
    else if (ctx && named == PRECISION_COUNT)
        fail(&ctx->failure, LZ_ERROR_ARGUMENT,
             "the precision must be \"highest\", \"high\" or \"medium\", not \"%.40s\"", name);
    else if (ctx)
        ctx->builder.precision = named;
    return report(ctx, "set_float32_matmul_precision");
}

const char *lz_get_float32_matmul_precision(lz_context *ctx) {
    return ctx ? precision_name(ctx->builder.precision) : NULL;
}

lz_dtype precise_dtype(lz_context *ctx, const node *x, lz_dtype dtype) {
    device *d = ctx->devices[x ? device_of(ctx, x) : default_device(ctx)]->executor.device;
    if (real_dtype(dtype) != LZ_FLOAT64 || d->ops->describe(d).has_float64) return dtype;
    return dtype == LZ_FLOAT64 ? LZ_FLOAT32 : LZ_COMPLEX64;
}

void lz_manual_seed(lz_context *ctx, uint64_t seed) {
    if (ctx && ctx->tracing.trace) {
        trace_reseed(ctx, seed);
    } else if (ctx) {
        ctx->is_seeded = true;
        ctx->seed = seed;
        ctx->random_counter = 0;
    }
}

void seed_from_system(lz_context *ctx) {
    ctx->random_counter = 0;
    if (getrandom(&ctx->seed, sizeof ctx->seed, GRND_NONBLOCK) != sizeof ctx->seed)
        ctx->seed = hash_word(hash_word((uintptr_t)ctx, (uint64_t)getpid()), (uint64_t)nanoseconds());
    ctx->seed >>= 1; /* so that it also fits a signed integer */
}

uint64_t lz_initial_seed(lz_context *ctx) {
    return ctx ? ctx->seed : 0;
}

lz_status lz_swap_generator(lz_context *ctx, lz_generator *generator) {
    if (ctx && !generator) {
        fail(&ctx->failure, LZ_ERROR_ARGUMENT, "the generator is NULL");
    } else if (ctx && ctx->tracing.trace) {
        fail(&ctx->failure, LZ_ERROR_UNSUPPORTED, "a compiled function draws only from the context's generator");
    } else if (ctx) {
        lz_generator own = {ctx->seed, ctx->random_counter};
        ctx->seed = generator->seed;
        ctx->random_counter = generator->counter;
        *generator = own;
    }
    return report(ctx, "swap_generator");
}

static bool take_own_counters(lz_context *ctx, extent count, node **seed, node **first) {
    *seed = ir_scalar(&ctx->builder, LZ_INT64, 0, NULL, (number){.integer = (int64_t)ctx->seed});
    *first = ir_scalar(&ctx->builder, LZ_INT64, 0, NULL, (number){.integer = (int64_t)ctx->random_counter});
    if (!*seed || !*first) return false;
    ctx->random_counter += (uint64_t)extent_hint(&ctx->symbols, count);
    return true;
}

/* Each step of a loop draws with a seed of its own, made from a counter that no draw has. A loop's marker that stands
 * for none of its arguments is the number of the step. */
bool take_random_counters(lz_context *ctx, extent count, node **seed, node **first) {
    builder *b = &ctx->builder;
    if (!(ctx->tracing.trace ? trace_random_counters : take_own_counters)(ctx, count, seed, first)) return false;
    for (int i = 0; i < ctx->level_count; i++) {
        if (!ctx->levels[i].repeats) continue;
        node *number_of_step = ir_marker(b, ir_constant(b, LZ_INT64, 0, NULL, (number){0}), i, false);
        *seed = ir_binary(b, OP_RANDOM, *seed, ir_unary(b, OP_NOT, number_of_step));
    }
    return *seed;
}

static const struct {
    const char *name;
    size_t offset;
} counter_table[] = {
#define X(name) {#name, offsetof(counters, name)},
    COUNTERS(X)
#undef X
};

const char *lz_counter_name(int index) {
    return index >= 0 && index < COUNT_OF(counter_table) ? counter_table[index].name : NULL;
}

int64_t lz_counter(lz_context *ctx, const char *name) {
    if (ctx) buffer_pool_count_packed(&ctx->devices[HOST]->pool);
    for (int i = 0; ctx && name && i < COUNT_OF(counter_table); i++)
        if (!strcmp(name, counter_table[i].name)) return *(int64_t *)((char *)&ctx->counts + counter_table[i].offset);
    return -1;
}
