/* Who builds what, and when. A build claims its kernels, so that no two work on the same one. Requests that do
 * not wait go to one thread, which lives only while it has work. */
#include <dlfcn.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>

#include "kernels/cpu/jit/build.h"
#include "kernels/cpu/thread_count.h"

enum { MAX_QUEUED_BUILDS = 256, EXIT_PATIENCE_MILLISECONDS = 2000 };

/* This belongs to kernel_lock. A forked child starts it afresh. */
static struct {
    unsigned generation;
    build *first, *last;
    int queued, running;
    bool has_worker;
    failure latest_failure;
} work;

static atomic_bool is_exiting;

static void lock_work(void) {
    pthread_mutex_lock(&kernel_lock);
    if (work.generation == process_generation) return;
    work.generation = process_generation;
    work.running = 0;
    work.has_worker = false;
}

static void unlock_work(void) {
    pthread_mutex_unlock(&kernel_lock);
}

/* Builds take tens of milliseconds, and unlike a condition variable this leaves nothing for a fork to break. */
static void wait_briefly(void) {
    unlock_work();
    nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
    lock_work();
}

/* Has the running builds stop their compilers and remove their files. */
static void stop_builds(void) {
    lock_work();
    is_exiting = true;
    for (int i = 0; (work.running || work.has_worker) && i < EXIT_PATIENCE_MILLISECONDS; i++) wait_briefly();
    unlock_work();
}

/* dlclose holds a lock that a build may be waiting for, so it could not wait for that build to stop. The library
 * therefore stays loaded from its first build until the process exits. */
static void prepare_for_exit(void) {
    Dl_info library;
    if (dladdr(&work, &library)) (void)dlopen(library.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
    (void)atexit(stop_builds);
}

static void run_unless_exiting(build *b) {
    lock_work();
    work.running++;
    unlock_work();
    if (is_exiting)
        fail(&b->failure, LZ_ERROR_DEVICE, "the process is exiting");
    else
        run_build(b, &is_exiting);
    lock_work();
    work.running--;
    unlock_work();
}

static bool is_claimed(const kernel_entry *k) {
    return k->claim == process_generation;
}

/* It has those of the kernels that it could claim. Returns NULL if memory ran out. */
static build *start_build(loop_kernel *const *kernels, int count, bool waits) {
    build *b = memory_zeroed(sizeof *b + sizeof(kernel_entry *) * (size_t)count);
    if (!b) return NULL;
    lock_work();
    for (int i = 0; i < count && (waits || work.queued < MAX_QUEUED_BUILDS); i++) {
        kernel_entry *k = (kernel_entry *)kernels[i];
        if (k->code || is_claimed(k) || (k->has_failed && !waits)) continue;
        k->claim = process_generation;
        k->references++;
        b->kernels[b->kernel_count++] = k;
    }
    unlock_work();
    return b;
}

static void end_build(build *b) {
    bool has_failed = b->failure.status != LZ_OK && b->failure.status != LZ_ERROR_MEMORY;
    lock_work();
    if (has_failed) work.latest_failure = b->failure;
    for (int i = 0; i < b->kernel_count; i++) {
        b->kernels[i]->claim = 0;
        b->kernels[i]->has_failed = has_failed;
    }
    unlock_work();
    for (int i = 0; i < b->kernel_count; i++) loop_kernel_release(&b->kernels[i]->head);
    free_build(b);
}

static bool is_wanted(const build *b) {
    for (int i = 0; i < b->kernel_count; i++)
        if (b->kernels[i]->references > 1) return true;
    return false;
}

static void *work_through_queue(void *unused) {
    lock_work();
    while (work.first) {
        build *b = work.first;
        work.first = b->next;
        work.queued--;
        bool is_worth_running = is_wanted(b);
        unlock_work();
        if (is_worth_running) run_unless_exiting(b);
        end_build(b);
        lock_work();
    }
    work.has_worker = false;
    unlock_work();
    return unused;
}

/* The host's signals must go to the host's threads. */
static bool start_worker(void) {
    sigset_t all, before;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool has_started = pthread_create(&thread, NULL, work_through_queue, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (has_started) pthread_detach(thread);
    return has_started;
}

static bool enqueue(build *b) {
    lock_work();
    work.has_worker = work.has_worker || start_worker();
    bool is_queued = work.has_worker;
    if (is_queued) {
        *(work.first ? &work.last->next : &work.first) = b;
        work.last = b;
        work.queued++;
    }
    unlock_work();
    return is_queued;
}

static bool builds_any_of(const build *b, loop_kernel *const *kernels, int count) {
    for (int i = 0; i < b->kernel_count; i++)
        for (int k = 0; k < count; k++)
            if (&b->kernels[i]->head == kernels[k]) return true;
    return false;
}

/* What was asked for last is the likeliest to run again, so its builds go to the front. */
static void hasten(loop_kernel *const *kernels, int count) {
    build *wanted = NULL, **wanted_end = &wanted, *others = NULL, **others_end = &others;
    lock_work();
    for (build *b = work.first; b; b = b->next) {
        build ***end = builds_any_of(b, kernels, count) ? &wanted_end : &others_end;
        **end = b;
        *end = &b->next;
    }
    *others_end = NULL;
    *wanted_end = others;
    for (work.first = work.last = wanted; work.last && work.last->next;) work.last = work.last->next;
    unlock_work();
}

static int usable_cores(void) {
    cpu_set_t cores;
    int count = sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
    return default_thread_limit ? (int)smaller(count, default_thread_limit) : count;
}

/* Builds those of the kernels that nobody else is building. */
static void request(loop_kernel *const *kernels, int count, bool waits, counters *counts, failure *outcome) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    build *b = start_build(kernels, count, waits);
    if (!b) {
        fail_memory(outcome);
        return;
    }
    int missing = b->kernel_count ? prepare_build(b, usable_cores()) : 0;
    if (missing) {
        pthread_once(&once, prepare_for_exit);
        if (counts) counts->compiles += missing;
        if (waits)
            run_unless_exiting(b);
        else if (enqueue(b))
            return;
    }
    *outcome = b->failure;
    end_build(b);
}

static bool are_native(loop_kernel *const *kernels, int count) {
    for (int i = 0; i < count; i++)
        if (!kernels[i]->native) return false;
    return true;
}

bool loop_kernels_compile(loop_kernel *const *kernels, int count, bool waits, counters *counts, failure *f) {
    while (!are_native(kernels, count)) {
        failure outcome = {0};
        request(kernels, count, waits, counts, &outcome);
        hasten(kernels, count);
        if (!waits) break;
        if (outcome.status != LZ_OK) return fail(f, outcome.status, "%s", outcome.message);
        lock_work();
        for (int i = 0; i < count; i++)
            while (is_claimed((kernel_entry *)kernels[i])) wait_briefly();
        unlock_work();
    }
    return true;
}

void loop_kernels_fetch(loop_kernel *const *kernels, int count) {
    build *b = start_build(kernels, count, false);
    if (!b) return;
    if (b->kernel_count) prepare_build(b, 1);
    b->failure.status = LZ_OK; /* it is for the build that follows to fail */
    end_build(b);
}

bool loop_kernels_have_failed(loop_kernel *const *kernels, int count, failure *cause) {
    bool has_failed = false;
    for (int i = 0; i < count && !has_failed; i++)
        has_failed = ((const kernel_entry *)kernels[i])->has_failed && !kernels[i]->native;
    if (!has_failed || cause->status) return has_failed;
    lock_work();
    fail(cause, work.latest_failure.status, "%s", work.latest_failure.message);
    unlock_work();
    return true;
}

void loop_kernels_await(loop_kernel *const *kernels, int count, int milliseconds) {
    hasten(kernels, count);
    lock_work();
    for (int i = 0; i < count; i++)
        for (; milliseconds > 0 && is_claimed((kernel_entry *)kernels[i]); milliseconds--) wait_briefly();
    unlock_work();
}
