/* Generated code gives the interpreter's bits, for each instruction set that this CPU has, and touches no memory
 * outside what its nest addresses. */
#include <stdarg.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernels/cpu/emit/emit.h"
#include "kernels/cpu/jit/module.h"
#include "tests/unit/support/nest_reference.h"
#include "tests/unit/support/random_nest.h"
#include "tests/unit/support/typical_nests.h"

#include <cmocka.h>

enum { BATCH = 20 };

static int first_seed, seed_count = BATCH;
static const atomic_bool never;

/* One module of the same nests for each instruction set. */
typedef struct modules {
    void *handles[ISA_AVX512 + 1];
    int count;
} modules;

static cpu_machine machine_with(cpu_isa isa) {
    cpu_machine machine = *this_machine();
    machine.divides_slowly = true;
    if (isa == machine.isa) return machine;
    machine.isa = isa;
    machine.vector_bytes = 16 << isa;
    machine.vector_registers = 16;
    return machine;
}

static text source_of(const nest *const *nests, int count, cpu_isa isa) {
    cpu_machine machine = machine_with(isa);
    char **functions = calloc((size_t)count, sizeof *functions);
    for (int i = 0; i < count; i++) {
        text function = {0};
        emit_function(&function, nests[i], &machine);
        assert_false(function.failed);
        functions[i] = function.data;
    }
    text source = {0};
    emit_unit(&source, (const char *const *)functions, count, isa);
    for (int i = 0; i < count; i++) memory_free(functions[i]);
    free((void *)functions);
    return source;
}

static modules compile_for_each_isa(const nest *const *nests, int count) {
    failure f = {0};
    arena a = {.failure = &f};
    modules m = {.count = (int)this_machine()->isa + 1};
    compiler compilers[ISA_AVX512 + 1];
    compilation runs[ISA_AVX512 + 1];
    for (int isa = 0; isa < m.count; isa++) {
        text source = source_of(nests, count, (cpu_isa)isa);
        compilers[isa] = find_compiler(&a, (cpu_isa)isa);
        compilers[isa].timeout_seconds = 600;
        if (!start_compilation(&runs[isa], &compilers[isa], (span){source.data, (size_t)source.length}, &f))
            fail_msg("%s", f.message);
        text_free(&source);
    }
    for (int isa = 0; isa < m.count; isa++) {
        span code = finish_compilation(&runs[isa], &compilers[isa], &never, &f);
        discard_compilation(&runs[isa]);
        if (code.data) m.handles[isa] = load_module(code, &compilers[isa], &f);
        free_file(code);
    }
    if (f.status != LZ_OK) fail_msg("%s", f.message);
    arena_free(&a);
    return m;
}

static void unload_all(const modules *m) {
    for (int isa = 0; isa < m->count; isa++) unload_module(m->handles[isa]);
}

/* Memory between two pages that fault, touching the one or the other. */
typedef struct fenced {
    char *mapping, *data;
    size_t mapped, size;
} fenced;

static fenced fence(size_t size, bool touches_end) {
    size_t page = (size_t)getpagesize(), inside = (size_t)round_up((int64_t)size + 1, (int64_t)page);
    char *mapping = mmap(NULL, inside + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_int_equal(mprotect(mapping + page, inside, PROT_READ | PROT_WRITE), 0);
    return (fenced){mapping, mapping + page + (touches_end ? inside - size : 0), inside + 2 * page, size};
}

static void check(const random_nest *r, native_nest native, bool touches_end, const char *name, int isa) {
    fenced buffers[2][RANDOM_POINTERS];
    char *pointers[2][RANDOM_POINTERS];
    for (int side = 0; side < 2; side++) {
        for (int i = 0; i < r->nest->pointer_count; i++) {
            buffers[side][i] = fence((size_t)(r->extents[i] * dtype_bytes(r->dtypes[i])), touches_end);
            fill_random(r, i, pointers[side][i] = buffers[side][i].data);
        }
    }
    bytecode *code = bytecode_create(r->nest);
    void *scratch = memory_aligned(bytecode_scratch_bytes(code));
    bytecode_run(code, pointers[0], r->parameters, scratch);
    native(pointers[1], r->parameters, machine_math_routines());
    for (int i = 0; i < r->nest->pointer_count; i++) {
        int64_t at = first_difference(r->dtypes[i], pointers[0][i], pointers[1][i], r->extents[i]);
        if (at >= 0)
            fail_msg("%s, seed %d, instruction set %d: element %d of pointer %d differs", name, (int)r->seed, isa,
                     (int)at, i);
        for (int side = 0; side < 2; side++) munmap(buffers[side][i].mapping, buffers[side][i].mapped);
    }
    memory_free(scratch);
    memory_free(code);
}

/* After the first turn, the sizes that are parameters shrink. */
static random_nest with_data(typical_nest t, const nest *n, uint64_t turn) {
    random_nest r = {.seed = turn, .nest = n};
    for (int loop = 0; loop < TYPICAL_LOOPS; loop++) {
        if (turn && has_axis(t.run_time_sizes, loop))
            t.sizes[loop] = 1 + (int64_t)(hash_word(turn, (uint64_t)loop) % (uint64_t)t.sizes[loop]);
        r.parameters[loop] = t.sizes[loop];
    }
    for (int i = 0; i < TYPICAL_POINTERS; i++) r.dtypes[i] = t.dtype, r.extents[i] = typical_extent(&t, i);
    return r;
}

static void typical_nests_match_the_interpreter(void **state) {
    (void)state;
    arena a = {.failure = &(failure){0}};
    const nest **nests = ARENA_NEW(&a, const nest *, typical_nest_count);
    for (int i = 0; i < typical_nest_count; i++) nests[i] = build_typical_nest(&a, &typical_nests[i]);
    modules m = compile_for_each_isa(nests, typical_nest_count);
    for (int i = 0; i < typical_nest_count; i++) {
        for (uint64_t turn = 0; turn < (typical_nests[i].run_time_sizes ? 24U : 2U); turn++) {
            random_nest r = with_data(typical_nests[i], nests[i], turn);
            for (int isa = 0; isa < m.count; isa++)
                check(&r, module_function(m.handles[isa], i), turn % 2, typical_nests[i].name, isa);
        }
    }
    unload_all(&m);
    arena_free(&a);
}

static void random_nests_match_the_interpreter(void **state) {
    (void)state;
    for (int seed = first_seed; seed < first_seed + seed_count; seed += BATCH) {
        arena a = {.failure = &(failure){0}};
        random_nest batch[BATCH];
        const nest *nests[BATCH];
        for (int i = 0; i < BATCH; i++)
            batch[i] = make_random_nest(&a, (uint64_t)seed + (uint64_t)i), nests[i] = batch[i].nest;
        modules m = compile_for_each_isa(nests, BATCH);
        for (int i = 0; i < BATCH; i++)
            for (int turn = 0; turn < 2 * m.count; turn++)
                check(&batch[i], module_function(m.handles[turn / 2], i), turn % 2, "a random nest", turn / 2);
        unload_all(&m);
        arena_free(&a);
    }
}

/* How often `word` appears in the AVX-512 function for a typical nest. */
static int count_in_source(const char *name, const char *word) {
    const typical_nest *t = typical_nests;
    while (strcmp(t->name, name)) t++;
    arena a = {.failure = &(failure){0}};
    text source = {0};
    cpu_machine wide = {ISA_AVX512, .vector_bytes = 64, .vector_registers = 32, .l1_bytes = 32 << 10,
                        .l2_bytes = 1 << 20};
    emit_function(&source, build_typical_nest(&a, t), &wide);
    int count = 0;
    for (const char *at = source.data; (at = strstr(at, word)); at++) count++;
    text_free(&source);
    arena_free(&a);
    return count;
}

static void products_are_blocked_in_registers(void **state) {
    (void)state;
    int multiplications = count_in_source("product", "vfma512_f32(");
    assert_true(multiplications >= 16);
    assert_true(count_in_source("product", " load_f32(") * 4 <= multiplications);
    assert_int_equal(
        count_in_source("batched products", "load_f32(") + count_in_source("batched products", "load_first_f32("), 24);
    assert_int_equal(count_in_source("dense layer", "store_f32("), 1);
}

static void strided_accesses_move_whole_vectors(void **state) {
    (void)state;
    assert_int_equal(count_in_source("transposed load", "load_f32("), 16);
    assert_int_equal(count_in_source("transposed load", "shufflevector"), 64);
    assert_int_equal(count_in_source("to planes", "load_u8("), 3);
    assert_int_equal(count_in_source("every other", "_lanes_"), 0);
}

static void bools_alone_take_byte_lanes(void **state) {
    (void)state;
    assert_int_equal(count_in_source("logic", "LANES(64,"), 1);
    assert_int_equal(count_in_source("run-time transpose", "_flags("), 0);
}

static void scattered_rows_stream(void **state) {
    (void)state;
    assert_int_equal(count_in_source("scattered rows", "while (i2 + 16 <= 75)"), 1);
}

/* Two arguments choose other random nests: the first seed, and how many. */
int main(int argc, char **argv) {
    if (argc > 2) {
        first_seed = (int)strtol(argv[1], NULL, 10);
        seed_count = (int)strtol(argv[2], NULL, 10);
        cmocka_set_test_filter("random_*");
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(typical_nests_match_the_interpreter), cmocka_unit_test(random_nests_match_the_interpreter),
        cmocka_unit_test(products_are_blocked_in_registers),   cmocka_unit_test(strided_accesses_move_whole_vectors),
        cmocka_unit_test(bools_alone_take_byte_lanes),         cmocka_unit_test(scattered_rows_stream),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
