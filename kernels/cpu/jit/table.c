#include "kernels/cpu/jit/table.h"

#include "kernels/cpu/jit/module.h"
#include "kernels/cpu/sequence.h"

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

static bool are_alike(const kernel_entry *a, const kernel_entry *b) {
    if (a->hash != b->hash || !a->function != !b->function) return false;
    return a->function ? !strcmp(a->function, b->function) : nest_equal(&a->n, &b->n);
}

/* A reference to the kernel that is like `wanted`. If there is none, `fresh` becomes it, unless that is NULL. */
static kernel_entry *find_or_add(const kernel_entry *wanted, kernel_entry *fresh) {
    pthread_mutex_lock(&kernel_lock);
    kernel_entry **link = &buckets[wanted->hash % BUCKET_COUNT];
    while (*link && !are_alike(*link, wanted)) link = &(*link)->next_in_bucket;
    if (!*link)
        *link = fresh;
    else if ((*link)->references++ == 0)
        remove_idle(*link);
    kernel_entry *found = *link;
    pthread_mutex_unlock(&kernel_lock);
    return found;
}

static kernel_entry *create_entry(const kernel_entry *wanted) {
    const nest *n = &wanted->n;
    size_t function_bytes = wanted->function ? strlen(wanted->function) + 1 : 0;
    size_t access_bytes = sizeof(nest_access) * (size_t)n->access_count;
    size_t instruction_bytes = sizeof(nest_instruction) * (size_t)n->instruction_count;
    kernel_entry *k = memory_allocate(sizeof *k + access_bytes + instruction_bytes + function_bytes);
    if (!k) return NULL;
    *k = (kernel_entry){.head.math = machine_math_routines(), .n = *n, .hash = wanted->hash, .references = 1};
    if (wanted->function) {
        k->function = memcpy(k + 1, wanted->function, function_bytes);
        return k;
    }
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

static loop_kernel *acquire(const kernel_entry *wanted, failure *f) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_for_forks);
    kernel_entry *k = find_or_add(wanted, NULL);
    if (k) return &k->head;
    kernel_entry *fresh = create_entry(wanted);
    if (!fresh) {
        fail_memory(f);
        return NULL;
    }
    k = find_or_add(wanted, fresh);
    if (k != fresh) destroy_entry(fresh);
    return &k->head;
}

loop_kernel *loop_kernel_acquire(const nest *n, failure *f) {
    return acquire(&(kernel_entry){.n = *n, .hash = nest_hash(n)}, f);
}

loop_kernel *sequence_kernel_acquire(const sequence *s, failure *f) {
    text function = {0};
    emit_sequence(&function, s, this_machine());
    kernel_entry wanted = {.function = function.data, .hash = hash_bytes(0, function.data, (size_t)function.length)};
    loop_kernel *k = function.failed ? NULL : acquire(&wanted, f);
    if (function.failed) fail_memory(f);
    text_free(&function);
    return k;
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
