/* Contexts in the child of a fork, where every thread but one has vanished wherever it was. */
#include <stdlib.h>
#include <strings.h>

#include "kernels/cpu/thread_count.h"
#include "ops/core/loans.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static lz_context *contexts;

static bool start_program_lock(pthread_rwlock_t *program_lock) {
    pthread_rwlockattr_t attributes;
    if (pthread_rwlockattr_init(&attributes)) return false;
#ifdef __GLIBC__ /* or a thread that must trace could wait for ever behind warm runs */
    pthread_rwlockattr_setkind_np(&attributes, PTHREAD_RWLOCK_PREFER_WRITER_NONRECURSIVE_NP);
#endif
    bool is_started = !pthread_rwlock_init(program_lock, &attributes);
    pthread_rwlockattr_destroy(&attributes);
    return is_started;
}

static void lock_contexts(void) {
    pthread_mutex_lock(&lock);
}

static void unlock_contexts(void) {
    pthread_mutex_unlock(&lock);
}

/* Only LLVM's and Intel's OpenMP have it. */
extern int kmp_get_blocktime(void) __attribute__((weak)); /* NOLINT(readability-redundant-declaration) */

/* Those runtimes can be told not to start afresh in a child, as scikit-learn tells them. A parallel region would then
 * wait for ever for the parent's threads. */
static bool openmp_keeps_dead_threads(void) {
    const char *setting = kmp_get_blocktime ? getenv("KMP_INIT_AT_FORK") : NULL;
    return setting && *setting && (strchr("0fFnN", *setting) || !strcasecmp(setting, "off"));
}

static void start_child(void) {
    if (openmp_keeps_dead_threads()) threads_forbid();
    for (lz_context *ctx = contexts; ctx; ctx = ctx->next_in_process) {
        if (!ctx->is_seeded) seed_from_system(ctx);
        start_program_lock(&ctx->program_lock);
        if (!ctx->is_held_alone) continue;
        ctx->is_abandoned = !pthread_equal(ctx->holder, pthread_self());
        if (!ctx->is_abandoned) pthread_rwlock_wrlock(&ctx->program_lock);
    }
    unlock_contexts();
}

static void prepare_process(void) {
    threads_find_limit();
    pthread_atfork(lock_contexts, unlock_contexts, start_child);
}

bool context_join_process(lz_context *ctx) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_process);
    if (!start_program_lock(&ctx->program_lock)) return false;
    lock_contexts();
    if ((ctx->next_in_process = contexts)) contexts->link_in_process = &ctx->next_in_process;
    *(ctx->link_in_process = &contexts) = ctx;
    unlock_contexts();
    return true;
}

void context_leave_process(lz_context *ctx) {
    lock_contexts();
    if ((*ctx->link_in_process = ctx->next_in_process)) ctx->next_in_process->link_in_process = ctx->link_in_process;
    unlock_contexts();
    pthread_rwlock_destroy(&ctx->program_lock);
}

/* What the lost calls held stays allocated: only their stack knows of it. */
void lz_reclaim(lz_context *ctx) {
    if (!ctx) return;
    ctx->is_abandoned = ctx->is_held_alone = false;
    tracing_end(ctx);
    ctx->level_count = ctx->composite_depth = 0;
    ctx->batched_levels = ctx->body_levels = 0;
    ctx->innermost_call = NULL;
    ctx->watches = 0;
    loans_drop_snapshots(ctx);
    ctx->composite_name = NULL;
    ctx->deferred_error.status = LZ_OK;
}
