#include "runtime/cpu/team.h"

#include <omp.h>
#include <sched.h>
#include <time.h>

#include "kernels/tuning.h"
#include "support/float_state.h"
#include "support/numbers.h"

/* A task cannot end while a thread has a piece that it has not reported. So one that has taken a piece may read the
 * task and the shares' ends, and the leader may write them once all are reported. */
struct team {
    _Alignas(CACHE_LINE) task_share *shares;
    _Atomic bool is_dismissed;
    _Alignas(CACHE_LINE) task current;
    _Alignas(CACHE_LINE) _Atomic int64_t reported; /* pieces that the others have run, in all tasks */
    _Alignas(CACHE_LINE) int64_t awaited;          /* pieces that they have taken */
};

typedef struct idling {
    const char *next, *end; /* to fetch */
    int spins;
} idling;

static idling start_idling(foresight ahead, int thread, int threads) {
    if (!ahead.bytes) return (idling){0};
    const char *start = ahead.start + share_start(ahead.bytes, threads, thread);
    return (idling){start, start + smaller(ahead.bytes / threads, default_tuning.most_idle_prefetch_bytes)};
}

/* After a while it offers its core, in case the thread that it waits for has none, and later it sleeps. */
static void idle(idling *i) {
    if (i->next != i->end) {
        int64_t bytes = smaller(i->end - i->next, default_tuning.idle_prefetch_bytes);
        for (int64_t done = 0; done < bytes; done += CACHE_LINE) __builtin_prefetch(i->next + done, 0, 2);
        i->next += bytes;
    } else if (i->spins == default_tuning.spins_before_sleeping) {
        nanosleep(&(struct timespec){.tv_nsec = default_tuning.idle_sleep}, NULL);
    } else if (i->spins++ >= default_tuning.spins_before_yielding) {
        sched_yield();
    }
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
}

static bool take_piece(task_share *from, int64_t *piece) {
    int64_t left = atomic_load_explicit(&from->left, memory_order_relaxed);
    while (left > 0)
        if (atomic_compare_exchange_weak_explicit(&from->left, &left, left - 1, memory_order_acquire,
                                                  memory_order_relaxed)) {
            *piece = from->end - left;
            return true;
        }
    return false;
}

/* Runs `piece`, which the thread has taken, and then all others that it can get. Returns how many it ran. */
static int64_t work_from(team *t, int thread, int64_t piece) {
    const task work = t->current;
    work.run_piece(&work, thread, piece);
    int64_t done = 1;
    if (thread && work.pieces == work.threads) return done; /* a look at another's share would only delay its report */
    for (int turn = 0; turn < work.threads; turn++)
        for (task_share *from = &t->shares[(thread + turn) % work.threads]; take_piece(from, &piece); done++)
            work.run_piece(&work, thread, piece);
    return done;
}

static void serve(team *t, int thread) {
    USE_DEFAULT_FLOAT_STATE;
    for (idling waiting = {0};;) {
        int64_t piece;
        if (atomic_load_explicit(&t->shares[thread].left, memory_order_relaxed)) {
            __builtin_prefetch(&t->current);
            if (!take_piece(&t->shares[thread], &piece)) continue;
            int64_t done = work_from(t, thread, piece);
            waiting = start_idling(t->shares[thread].next, thread, t->current.threads);
            atomic_fetch_add_explicit(&t->reported, done, memory_order_release);
        } else if (atomic_load_explicit(&t->is_dismissed, memory_order_relaxed)) {
            return;
        } else {
            idle(&waiting);
        }
    }
}

/* The leader keeps the first piece. */
static void hand_out(team *t, task work, foresight next) {
    t->current = work;
    for (int thread = work.threads - 1; thread >= 0; thread--) {
        int64_t start = thread ? share_start(work.pieces, work.threads, thread) : 1;
        int64_t end = share_start(work.pieces, work.threads, thread + 1);
        t->shares[thread].end = end;
        t->shares[thread].next = next;
        atomic_store_explicit(&t->shares[thread].left, end - start, memory_order_release);
    }
}

/* It counts its own pieces apart, so that only the others write the line that it waits on. */
void team_run(team *t, task work, foresight next) {
    hand_out(t, work, next);
    t->awaited += work.pieces - work_from(t, 0, 0);
    idling waiting = start_idling(next, 0, work.threads);
    while (atomic_load_explicit(&t->reported, memory_order_acquire) != t->awaited) idle(&waiting);
}

static void clear_shares(roster members) {
    for (int thread = 0; thread < members.size; thread++) atomic_init(&members.shares[thread].left, 0);
}

void team_gather(roster members, void (*lead)(team *t, void *user), void *user) {
    team t = {members.shares};
    clear_shares(members);
#pragma omp parallel num_threads(members.size)
    if (omp_get_thread_num()) {
        serve(&t, omp_get_thread_num());
    } else {
        lead(&t, user);
        atomic_store_explicit(&t.is_dismissed, true, memory_order_relaxed);
    }
}

void team_run_once(roster members, task work) {
    team t = {members.shares, .is_dismissed = true};
    clear_shares(members);
    hand_out(&t, work, (foresight){0});
#pragma omp parallel num_threads(members.size)
    if (omp_get_thread_num())
        serve(&t, omp_get_thread_num());
    else
        work_from(&t, 0, 0);
}
