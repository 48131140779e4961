#include "kernels/opencl/programs.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "kernels/cache/cache.h"
#include "kernels/loop/spelling.h"
#include "kernels/opencl/source.h"
#include "support/settings.h"

enum { MAX_IDLE_DEVICE_KERNELS = 128 };

device_kernel *kernel_acquire(kernel_store *store, const char *source, failure *f) {
    size_t length = strlen(source);
    uint64_t hash = hash_bytes(0, source, length);
    device_kernel **link = &store->first;
    while (*link && ((*link)->hash != hash || strcmp((*link)->source, source) != 0)) link = &(*link)->next;
    device_kernel *k = *link;
    if (k) {
        *link = k->next;
    } else {
        if (!(k = memory_zeroed(sizeof *k + length + 1))) return fail_memory(f), NULL;
        k->hash = hash;
        memcpy(k->source, source, length);
    }
    k->references++;
    k->next = store->first;
    return store->first = k;
}

void kernel_release(device_kernel *k) {
    if (k) k->references--;
}

static void evict_idle(kernel_store *store) {
    int idle = 0;
    for (device_kernel **link = &store->first, *k; (k = *link);) {
        if (k->references || (k->handle && ++idle <= MAX_IDLE_DEVICE_KERNELS)) {
            link = &k->next;
            continue;
        }
        *link = k->next;
        if (k->handle) cl.ReleaseKernel(k->handle);
        memory_free(k);
    }
}

typedef struct batch {
    kernel_store *store;
    const hardware *hardware;
    counters *counts;
    arena arena;
    disk_cache cache;
    int count;
    device_kernel **kernels;
    const char **keys;
    text source;
    cl_program program;
} batch;

static const char *options_for(const hardware *h) {
    return h->rounds_division ? "-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt" : "-cl-std=CL1.2 -w";
}

/* A kernel keeps its program alive. */
static cl_int take_kernel(device_kernel *k, cl_program program, int index) {
    char name[32];
    (void)snprintf(name, sizeof name, "kernel%d", index);
    cl_int status;
    k->handle = cl.CreateKernel(program, name, &status);
    return status;
}

/* Takes every wanted kernel that the bundle has. A binary that the driver refuses is only a miss. */
static void load_bundle(batch *b, const bundle *found) {
    const hardware *h = b->hardware;
    const unsigned char *code = (const unsigned char *)found->code.data;
    cl_program program = cl.CreateProgramWithBinary(h->context, 1, &h->id, &found->code.size, &code, NULL, NULL);
    if (!program) return;
    bool is_built = cl.BuildProgram(program, 1, &h->id, options_for(h), NULL, NULL) == CL_SUCCESS;
    for (int i = 0; i < b->count && is_built; i++) {
        int index = b->kernels[i]->handle ? -1 : find_in_bundle(found, b->keys[i]);
        if (index >= 0) take_kernel(b->kernels[i], program, index);
    }
    cl.ReleaseProgram(program);
}

static void load_cached(batch *b) {
    for (int i = 0; i < b->count; i++) {
        if (b->kernels[i]->handle) continue;
        bundle found = read_bundle(&b->cache, b->keys[i]);
        if (found.file.size) load_bundle(b, &found);
        free_file(found.file);
    }
    int missing = 0;
    for (int i = 0; i < b->count; i++) {
        b->kernels[missing] = b->kernels[i];
        b->keys[missing] = b->keys[i];
        missing += !b->kernels[i]->handle;
    }
    b->count = missing;
}

static void save(batch *b) {
    size_t size = 0;
    if (!b->cache.folder || cl.GetProgramInfo(b->program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL) || !size)
        return;
    char *code = arena_allocate(&b->arena, size);
    if (cl.GetProgramInfo(b->program, CL_PROGRAM_BINARIES, sizeof code, &code, NULL) == CL_SUCCESS)
        write_bundle(&b->cache, (span){code, size}, b->keys, b->count);
}

/* For other compilers and for people: LAZULI_OPENCL_DUMP names a folder that gets each program's source. */
static void dump(batch *b) {
    const char *folder = setting("LAZULI_OPENCL_DUMP");
    if (!folder) return;
    span source = {b->source.data, (size_t)b->source.length};
    const char *path = spell(&b->arena, "%s/%016" PRIx64 ".cl", folder, hash_bytes(0, source.data, source.size));
    if (!write_new_file(AT_FDCWD, path, source) && errno != EEXIST)
        fail(b->arena.failure, LZ_ERROR_FILE, "LAZULI_OPENCL_DUMP: cannot write %s: %m", path);
}

static void compile(batch *b) {
    const hardware *h = b->hardware;
    failure *f = b->arena.failure;
    const char **sources = ARENA_NEW(&b->arena, const char *, b->count);
    for (int i = 0; i < b->count; i++) sources[i] = b->kernels[i]->source;
    program_source(&b->source, sources, b->count, &h->traits);
    if (b->source.failed) fail_memory(f);
    dump(b);

    cl_int status;
    b->program = cl.CreateProgramWithSource(h->context, 1, (const char *[]){b->source.data}, NULL, &status);
    opencl_check(status, "read a program", f);
    b->counts->compiles += b->count;
    status = cl.BuildProgram(b->program, 1, &h->id, options_for(h), NULL, NULL);
    if (status == CL_BUILD_PROGRAM_FAILURE) {
        size_t size = 0;
        cl.GetProgramBuildInfo(b->program, h->id, CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
        char *log = arena_allocate(&b->arena, size + 1);
        cl.GetProgramBuildInfo(b->program, h->id, CL_PROGRAM_BUILD_LOG, size, log, NULL);
        fail(f, LZ_ERROR_DEVICE, "OpenCL could not build a program: %s", log);
    }
    opencl_check(status, "build a program", f);
    for (int i = 0; i < b->count; i++) opencl_check(take_kernel(b->kernels[i], b->program, i), "make a kernel", f);
    save(b);
}

static void build_batch(void *state) {
    batch *b = state;
    b->cache = find_disk_cache(&b->arena);
    b->kernels = ARENA_NEW(&b->arena, device_kernel *, b->count);
    b->keys = ARENA_NEW(&b->arena, const char *, b->count);
    program_source(&b->source, NULL, 0, &b->hardware->traits);
    if (b->source.failed) fail_memory(b->arena.failure);
    int index = b->count;
    for (device_kernel *k = b->store->first; k; k = k->next) {
        if (k->handle) continue;
        b->kernels[--index] = k;
        b->keys[index] = spell(&b->arena, "lazuli " LAZULI_VERSION "\n%s\n%s\n%s%s", b->hardware->description,
                               options_for(b->hardware), b->source.data, k->source);
    }
    text_clear(&b->source);
    load_cached(b);
    if (b->count) compile(b);
}

bool kernels_build(kernel_store *store, const hardware *h, counters *counts, failure *f) {
    evict_idle(store);
    batch b = {store, h, counts, {f}};
    for (const device_kernel *k = store->first; k; k = k->next) b.count += !k->handle;
    bool is_built = !b.count || attempt(f, build_batch, &b);
    if (b.program) cl.ReleaseProgram(b.program);
    text_free(&b.source);
    arena_free(&b.arena);
    return is_built;
}
