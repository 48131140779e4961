#include "kernels/cpu/jit/build.h"

#include "kernels/cpu/emit/emit.h"
#include "kernels/cpu/jit/module.h"
#include "kernels/tuning.h"

typedef struct preparation {
    build *b;
    int most_units, missing;
    text scratch;
    const char **functions, **keys;
} preparation;

static const char *keep_scratch(preparation *p) {
    if (p->scratch.failed) fail_memory(&p->b->failure);
    const char *kept = arena_copy(&p->b->memory, p->scratch.data, (size_t)p->scratch.length + 1);
    text_clear(&p->scratch);
    return kept;
}

static module *create_module(void) {
    module *m = memory_zeroed(sizeof *m);
    if (m) m->references = 1;
    return m;
}

/* Kernels that were built together tend to be wanted together, so a bundle serves all those that it can. */
static void load_from_cache(preparation *p, int first) {
    build *b = p->b;
    bundle found = read_bundle(&b->cache, p->keys[first]);
    if (!found.file.data) return;
    module *m = create_module();
    if (m) m->handle = load_module(found.code, &b->cc, &(failure){0});
    for (int i = first; m && m->handle && i < b->kernel_count; i++) {
        int index = find_in_bundle(&found, p->keys[i]);
        if (index >= 0) install_code(b->kernels[i], m, index);
    }
    free_file(found.file);
    if (!m)
        fail_memory(&b->failure);
    else
        release_module(m);
}

static void deal_units(preparation *p, int64_t total_bytes) {
    build *b = p->b;
    int64_t worthwhile = 1 + total_bytes / default_tuning.compiler_start_bytes;
    int count = (int)smaller(smaller(p->most_units, MAX_UNITS), smaller(p->missing, worthwhile));
    int64_t bytes[MAX_UNITS] = {0};
    const char **functions[MAX_UNITS];
    for (int i = 0; i < count; i++) {
        unit *u = &b->units[b->unit_count++];
        u->kernels = ARENA_NEW(&b->memory, kernel_entry *, p->missing);
        u->keys = ARENA_NEW(&b->memory, const char *, p->missing);
        u->run = ARENA_NEW(&b->memory, compilation, 1);
        functions[i] = ARENA_NEW(&b->memory, const char *, p->missing);
        if (!(u->code = create_module())) fail_memory(&b->failure);
    }
    for (int k = 0; k < b->kernel_count; k++) {
        if (!p->functions[k]) continue;
        int lightest = 0;
        for (int i = 1; i < count; i++) lightest = bytes[i] < bytes[lightest] ? i : lightest;
        unit *u = &b->units[lightest];
        bytes[lightest] += (int64_t)strlen(p->functions[k]);
        functions[lightest][u->count] = p->functions[k];
        u->keys[u->count] = p->keys[k];
        u->kernels[u->count++] = b->kernels[k];
    }
    for (int i = 0; i < count; i++) {
        emit_unit(&b->units[i].source, functions[i], b->units[i].count, b->cc.isa);
        if (b->units[i].source.failed) fail_memory(&b->failure);
    }
}

static void prepare(void *state) {
    preparation *p = state;
    build *b = p->b;
    b->cc = find_compiler(&b->memory, this_machine()->isa);
    b->cache = find_disk_cache(&b->memory);
    p->functions = ARENA_NEW(&b->memory, const char *, b->kernel_count);
    p->keys = ARENA_NEW(&b->memory, const char *, b->kernel_count);
    for (int i = 0; i < b->kernel_count; i++) {
        if (b->kernels[i]->function)
            text_add(&p->scratch, "%s", b->kernels[i]->function);
        else
            emit_function(&p->scratch, &b->kernels[i]->n, this_machine());
        p->functions[i] = keep_scratch(p);
        text_add(&p->scratch, "%s\n", b->cc.identity);
        emit_unit(&p->scratch, &p->functions[i], 1, b->cc.isa);
        p->keys[i] = keep_scratch(p);
    }
    int64_t total_bytes = 0;
    for (int i = 0; i < b->kernel_count; i++) {
        if (!b->kernels[i]->head.native) load_from_cache(p, i);
        if (b->kernels[i]->head.native) {
            p->functions[i] = NULL;
        } else {
            p->missing++;
            total_bytes += (int64_t)strlen(p->functions[i]);
        }
    }
    if (p->missing) deal_units(p, total_bytes);
}

int prepare_build(build *b, int most_units) {
    preparation p = {.b = b, .most_units = most_units};
    b->memory.failure = &b->failure;
    bool is_prepared = attempt(&b->failure, prepare, &p);
    text_free(&p.scratch);
    return is_prepared ? p.missing : 0;
}

static void finish_unit(build *b, unit *u, const atomic_bool *cancel) {
    span code = finish_compilation(u->run, &b->cc, cancel, &b->failure);
    discard_compilation(u->run);
    if (code.data && !*cancel) u->code->handle = load_module(code, &b->cc, &b->failure);
    bool is_whole = u->code->handle;
    for (int i = 0; is_whole && i < u->count; i++)
        is_whole = install_code(u->kernels[i], u->code, i) ||
                   fail(&b->failure, LZ_ERROR_DEVICE, "the code from the C compiler %s lacks a kernel", b->cc.path);
    if (is_whole) write_bundle(&b->cache, code, u->keys, u->count);
    free_file(code);
}

void run_build(build *b, const atomic_bool *cancel) {
    int started = 0;
    for (; started < b->unit_count; started++) {
        unit *u = &b->units[started];
        if (!start_compilation(u->run, &b->cc, (span){u->source.data, (size_t)u->source.length}, &b->failure)) break;
    }
    for (int i = 0; i < started; i++) finish_unit(b, &b->units[i], cancel);
    if (*cancel) fail(&b->failure, LZ_ERROR_DEVICE, "the process is exiting");
}

void free_build(build *b) {
    for (int i = 0; i < b->unit_count; i++) {
        text_free(&b->units[i].source);
        if (b->units[i].code) release_module(b->units[i].code);
    }
    arena_free(&b->memory);
    memory_free(b);
}
