/* The CPU as a device. */
#include <omp.h>

#include "kernels/cpu/machine.h"
#include "kernels/products/product.h"
#include "runtime/cpu/cpu.h"

static target describe(device *d) {
    (void)d;
    const cpu_machine *m = this_machine();
    target t = {.uses_blocks = true,
                .threads = omp_get_max_threads(),
                .vector_bytes = m->vector_bytes,
                .l1_bytes = m->l1_bytes,
                .l2_bytes = m->l2_bytes,
                .has_float64 = true,
                .tuning = &default_tuning,
                .products = cpu_products};
    t.has_bfloat16 = target_multiplies(&t, LZ_BFLOAT16);
    return t;
}

static size_t largest_allocation(device *d) {
    (void)d;
    return SIZE_MAX / 2;
}

void *cpu_allocate(device *d, size_t bytes, failure *f) {
    (void)d;
    char *data = pages_allocate(bytes);
    if (!data) fail(f, LZ_ERROR_MEMORY, "out of memory: %zu bytes were needed", bytes);
    return data;
}

static void release(device *d, void *data) {
    (void)d;
    pages_free(data);
}

static bool upload(device *d, void *data, size_t offset, const void *from, size_t bytes, failure *f) {
    (void)d, (void)f;
    if (bytes) memcpy((char *)data + offset, from, bytes);
    return true;
}

static bool download(device *d, void *data, size_t offset, void *to, size_t bytes, failure *f) {
    (void)d, (void)f;
    if (bytes) memcpy(to, (char *)data + offset, bytes);
    return true;
}

void slab_free(slab *s, counters *counts) {
    counts->live_bytes -= (int64_t)s->bytes;
    pages_free(s->data);
    *s = (slab){0};
}

static workspace *workspace_create(device *d, failure *f) {
    (void)d;
    cpu_workspace *w = memory_zeroed(sizeof *w);
    if (!w) fail_memory(f);
    return (workspace *)w;
}

static void workspace_destroy(workspace *opaque, counters *counts) {
    cpu_workspace *w = (cpu_workspace *)opaque;
    if (!w) return;
    slab_free(&w->tables, counts);
    slab_free(&w->values, counts);
    slab_free(&w->packs, counts);
    slab_free(&w->body_tables, counts);
    workspace_destroy((workspace *)w->inner, counts);
    memory_free(w);
}

typedef struct nest_list {
    const nest **nests;
    int count, capacity;
} nest_list;

/* The plan's own come first, so that they keep their numbers. */
static bool list_nests(nest_list *list, const plan *p) {
    if (!RESERVE(list->nests, list->capacity, list->count + p->nest_count)) return false;
    for (int i = 0; i < p->nest_count; i++) list->nests[list->count++] = p->nests[i];
    for (int i = 0; i < p->control_count; i++)
        for (int side = 0; side < body_count(p->controls[i].op); side++)
            if (!list_nests(list, p->controls[i].bodies[side].plan)) return false;
    return true;
}

static void print_kernels(device *d, text *out, const plan *p) {
    (void)d;
    nest_list list = {0};
    out->failed |= !list_nests(&list, p);
    nests_print_c(out, list.nests, list.count);
    memory_free((void *)list.nests);
}

/* A child of a process whose GNU OpenMP threads are alive would hang in its first parallel region. */
static void stop_threads(void) {
    if (!omp_in_parallel()) omp_pause_resource_all(omp_pause_soft);
}

static void prepare_for_forks(void) {
    pthread_atfork(stop_threads, NULL, NULL);
}

device *cpu_device(void) {
    static const device_ops ops = {
        .describe = describe,
        .largest_allocation = largest_allocation,
        .allocate = cpu_allocate,
        .release = release,
        .upload = upload,
        .download = download,
        .workspace_create = workspace_create,
        .workspace_destroy = workspace_destroy,
        .prepare = cpu_prepare,
        .executable_destroy = cpu_executable_destroy,
        .run = cpu_run_plan,
        .print_kernels = print_kernels,
    };
    static device cpu = {"cpu", "the host processor", &ops};
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, prepare_for_forks);
    return &cpu;
}
