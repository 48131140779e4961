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

/* What was dropped while the library was at work. */
typedef struct leftover {
    lz_tensor tensor;
    void (*destroy)(void *object); /* if it is not a tensor */
    void *object;
} leftover;

static struct {
    leftover *items;
    size_t count, capacity;
} leftovers;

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

static void drop(leftover l) {
    l.destroy ? l.destroy(l.object) : lz_release(l.tensor);
}

void yield_context(void) {
    bool was_long = has_worked_long;
    if (was_long) end_long_call();
    while (leftovers.count && !is_working) drop(leftovers.items[--leftovers.count]);
    if (--depth) return;
    if (waiters) {
        is_promised = was_long;
        announce_release();
    }
    settle_loans();
}

/* Without memory for the list, it lasts as long as the context. */
static void drop_later(leftover l) {
    if (leftovers.count == leftovers.capacity) {
        size_t capacity = 2 * leftovers.capacity + 64;
        leftover *items = PyMem_RawRealloc(leftovers.items, capacity * sizeof *items);
        if (!items) return;
        leftovers.items = items;
        leftovers.capacity = capacity;
    }
    leftovers.items[leftovers.count++] = l;
}

/* Unless the library is at work, a thread that has the context and not the GIL is between library calls. */
void release_tensor(lz_tensor t) {
    is_working ? drop_later((leftover){t}) : lz_release(t);
}

void destroy_when_idle(void (*destroy)(void *object), void *object) {
    is_working ? drop_later((leftover){LZ_NONE, destroy, object}) : destroy(object);
    settle_loans();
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
