#include "kernels/cpu/jit/table.h"

#include "kernels/cpu/jit/module.h"

enum { BUCKET_COUNT = 4096 };

pthread_mutex_t kernel_lock = PTHREAD_MUTEX_INITIALIZER;
unsigned process_generation = 1;

static kernel_entry *buckets[BUCKET_COUNT];

/* Kernels with code and no references are kept for a while, since plans come and go. */
static kernel_entry *oldest_idle, *newest_idle;
static int idle_count;

static void lock_for_fork(void) {
    pause_loading();
    pthread_mutex_lock(&kernel_lock);
}

static void unlock_after_fork(void) {
    pthread_mutex_unlock(&kernel_lock);
    resume_loading();
}

static void start_generation(void) {
    process_generation++;
    unlock_after_fork();
}

static void prepare_for_forks(void) {
    pthread_atfork(lock_for_fork, unlock_after_fork, start_generation);
}

static void add_idle(kernel_entry *k) {
    k->older_idle = newest_idle;
    k->newer_idle = NULL;
    *(newest_idle ? &newest_idle->newer_idle : &oldest_idle) = k;
    newest_idle = k;
    idle_count++;
}

static void remove_idle(kernel_entry *k) {
    *(k->older_idle ? &k->older_idle->newer_idle : &oldest_idle) = k->newer_idle;
    *(k->newer_idle ? &k->newer_idle->older_idle : &newest_idle) = k->older_idle;
    idle_count--;
}

/* A reference to the kernel for `n`. If there is none, `fresh` becomes it, unless that is NULL. */
static kernel_entry *find_or_add(const nest *n, uint64_t hash, kernel_entry *fresh) {
    pthread_mutex_lock(&kernel_lock);
    kernel_entry **link = &buckets[hash % BUCKET_COUNT];
    while (*link && !((*link)->hash == hash && nest_equal(&(*link)->n, n))) link = &(*link)->next_in_bucket;
    if (!*link)
        *link = fresh;
    else if ((*link)->references++ == 0)
        remove_idle(*link);
    kernel_entry *found = *link;
    pthread_mutex_unlock(&kernel_lock);
    return found;
}

static kernel_entry *create_entry(const nest *n, uint64_t hash) {
    size_t access_bytes = sizeof(nest_access) * (size_t)n->access_count;
    size_t instruction_bytes = sizeof(nest_instruction) * (size_t)n->instruction_count;
    kernel_entry *k = memory_allocate(sizeof *k + access_bytes + instruction_bytes);
    if (!k) return NULL;
    *k = (kernel_entry){.head.math = machine_math_routines(), .n = *n, .hash = hash, .references = 1};
    k->n.accesses = (nest_access *)(k + 1);
    k->n.instructions = (nest_instruction *)(k->n.accesses + n->access_count);
    if (access_bytes) memcpy(k->n.accesses, n->accesses, access_bytes);
    if (instruction_bytes) memcpy(k->n.instructions, n->instructions, instruction_bytes);
    if ((k->head.code = bytecode_create(n))) return k;
    memory_free(k);
    return NULL;
}

static void destroy_entry(kernel_entry *k) {
    if (k->code) release_module(k->code);
    memory_free(k->head.code);
    memory_free(k);
}

loop_kernel *loop_kernel_acquire(const nest *n, failure *f) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_for_forks);
    uint64_t hash = nest_hash(n);
    kernel_entry *k = find_or_add(n, hash, NULL);
    if (k) return &k->head;
    kernel_entry *fresh = create_entry(n, hash);
    if (!fresh) {
        fail_memory(f);
        return NULL;
    }
    k = find_or_add(n, hash, fresh);
    if (k != fresh) destroy_entry(fresh);
    return &k->head;
}

void loop_kernel_release(loop_kernel *kernel) {
    if (!kernel) return;
    kernel_entry *k = (kernel_entry *)kernel;
    pthread_mutex_lock(&kernel_lock);
    kernel_entry *unwanted = --k->references == 0 ? k : NULL;
    if (unwanted && k->code) {
        add_idle(k);
        unwanted = idle_count > MAX_IDLE_KERNELS ? oldest_idle : NULL;
        if (unwanted) remove_idle(unwanted);
    }
    if (unwanted) {
        kernel_entry **link = &buckets[unwanted->hash % BUCKET_COUNT];
        while (*link != unwanted) link = &(*link)->next_in_bucket;
        *link = unwanted->next_in_bucket;
    }
    pthread_mutex_unlock(&kernel_lock);
    if (unwanted) destroy_entry(unwanted);
}

bool install_code(kernel_entry *k, module *m, int index) {
    native_nest function = module_function(m->handle, index);
    if (!function) return false;
    pthread_mutex_lock(&kernel_lock);
    if (!k->code) {
        k->code = m;
        m->references++;
        atomic_store_explicit(&k->head.native, function, memory_order_release);
    }
    pthread_mutex_unlock(&kernel_lock);
    return true;
}

void release_module(module *m) {
    pthread_mutex_lock(&kernel_lock);
    bool is_last = --m->references == 0;
    pthread_mutex_unlock(&kernel_lock);
    if (!is_last) return;
    if (m->handle) unload_module(m->handle);
    memory_free(m);
}
