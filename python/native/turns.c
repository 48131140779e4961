/* Which thread has the module's one context. The GIL guards all of this, but for `released`. */
#include "turns.h"

#include <pthread.h>

static _Thread_local uint32_t own_number;
static uint32_t thread_count, owner;
static int depth, waiters;

/* A thread that computes in a loop gives up the GIL only while it has the context. So after long work, those who
 * waited for it go first. Doing so after every call would have busy threads switch at every call. */
static bool is_promised;

static struct {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    uint64_t count;
} released = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

/* The tensors that other threads dropped while the library was at work. */
static struct {
    lz_tensor *items;
    size_t count, capacity;
} dropped;

static void await_release(void) {
    uint64_t seen = released.count;
    waiters++;
    PyThreadState *state = PyEval_SaveThread();
    pthread_mutex_lock(&released.lock);
    while (released.count == seen) pthread_cond_wait(&released.changed, &released.lock);
    pthread_mutex_unlock(&released.lock);
    PyEval_RestoreThread(state);
    waiters--;
}

static void announce_release(void) {
    pthread_mutex_lock(&released.lock);
    released.count++;
    pthread_cond_broadcast(&released.changed);
    pthread_mutex_unlock(&released.lock);
}

static void take_turn(void) {
    if (!own_number) own_number = ++thread_count;
    if (is_promised && !keeps_gil()) await_release();
    while (depth) await_release();
    is_promised = false;
    lz_set_caller(context, owner = own_number);
}

void claim_context(void) {
    if (owner != own_number || !owner || is_promised) take_turn();
    depth++;
    if (labels_lines) label_current_line();
}

bool is_inside_call(void) {
    return depth > 1;
}

bool has_context(void) {
    return depth && owner == own_number;
}

void yield_context(void) {
    bool was_long = has_worked_long;
    if (was_long) end_long_call();
    while (dropped.count && !is_working) lz_release(dropped.items[--dropped.count]);
    if (--depth) return;
    if (waiters) {
        is_promised = was_long;
        announce_release();
    }
    settle_loans();
}

/* Unless the library is at work, a thread that has the context and not the GIL is between library calls. */
void release_tensor(lz_tensor t) {
    if (!is_working) {
        lz_release(t);
        return;
    }
    if (dropped.count == dropped.capacity) {
        size_t capacity = 2 * dropped.capacity + 64;
        lz_tensor *items = PyMem_RawRealloc(dropped.items, capacity * sizeof *items);
        if (!items) return; /* it then lasts as long as the context */
        dropped.items = items;
        dropped.capacity = capacity;
    }
    dropped.items[dropped.count++] = t;
}

void turns_start_child(void) {
    pthread_mutex_init(&released.lock, NULL);
    pthread_cond_init(&released.changed, NULL);
    waiters = 0;
    is_promised = false;
    if (!depth || has_context() || is_working) return;
    depth = open_vmaps = 0;
    lz_reclaim(context);
}
