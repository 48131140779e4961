/* The interpreter follows nest.h to the bit. Buffers have their exact size, so ASan sees any stray access. */
#include <stdarg.h>
#include <stdlib.h>

#include "kernels/cpu/interpreter/bytecode.h"
#include "tests/unit/support/nest_reference.h"
#include "tests/unit/support/random_nest.h"
#include "tests/unit/support/typical_nests.h"

#include <cmocka.h>

static int random_nest_count = 1500;

static void check(const random_nest *r) {
    char *pointers[2][RANDOM_POINTERS];
    for (int i = 0; i < r->nest->pointer_count; i++) {
        size_t bytes = (size_t)(r->extents[i] * dtype_bytes(r->dtypes[i]));
        fill_random(r, i, pointers[0][i] = malloc(bytes));
        pointers[1][i] = memcpy(malloc(bytes), pointers[0][i], bytes);
    }
    bytecode *code = bytecode_create(r->nest);
    void *scratch = memset(memory_aligned(bytecode_scratch_bytes(code)), 0xa5, bytecode_scratch_bytes(code));
    bytecode_run(code, pointers[0], r->parameters, scratch);
    reference_run(r->nest, pointers[1], r->parameters);
    for (int i = 0; i < r->nest->pointer_count; i++) {
        int64_t at = first_difference(r->dtypes[i], pointers[0][i], pointers[1][i], r->extents[i]);
        if (at >= 0) fail_msg("nest %d differs at element %d of pointer %d", (int)r->seed, (int)at, i);
        free(pointers[0][i]);
        free(pointers[1][i]);
    }
    memory_free(scratch);
    memory_free(code);
}

static void random_nests_match_the_reference(void **state) {
    (void)state;
    for (int seed = 0; seed < random_nest_count; seed++) {
        arena a = {.failure = &(failure){0}};
        random_nest r = make_random_nest(&a, (uint64_t)seed);
        assert_int_equal(a.failure->status, LZ_OK);
        check(&r);
        arena_free(&a);
    }
}

static void typical_nests_match_the_reference(void **state) {
    (void)state;
    for (int i = 0; i < typical_nest_count; i++) {
        arena a = {.failure = &(failure){0}};
        const typical_nest *t = &typical_nests[i];
        random_nest r = {.seed = (uint64_t)i, .nest = build_typical_nest(&a, t)};
        memcpy(r.parameters, t->sizes, sizeof t->sizes);
        for (int k = 0; k < TYPICAL_POINTERS; k++) r.dtypes[k] = t->dtype, r.extents[k] = typical_extent(t, k);
        check(&r);
        arena_free(&a);
    }
}

static int count_commands(const char *name, command_kind kind) {
    const typical_nest *t = typical_nests;
    while (strcmp(t->name, name)) t++;
    arena a = {.failure = &(failure){0}};
    bytecode *code = bytecode_create(build_typical_nest(&a, t));
    int count = 0;
    for (const command *c = code->phases[PHASE_BEFORE]; c < code->phases[PHASE_CONSTANT]; c++) count += c->kind == kind;
    memory_free(code);
    arena_free(&a);
    return count;
}

static void common_patterns_take_few_commands(void **state) {
    (void)state;
    assert_int_equal(count_commands("gelu", COMMAND_POLYNOMIAL), 2);
    assert_int_equal(count_commands("gelu", COMMAND_AIM), 1);
    assert_int_equal(count_commands("tiny product", COMMAND_LOAD) + count_commands("tiny product", COMMAND_EXPAND), 0);
    assert_int_equal(count_commands("scores", COMMAND_LOAD), 0);
}

static void creation_survives_any_failed_allocation(void **state) {
    (void)state;
    arena a = {.failure = &(failure){0}};
    const nest *n = build_typical_nest(&a, &typical_nests[0]);
    bytecode *code = NULL;
    int failures = 0;
    for (; !code; failures += !code) {
        memory_fail_at(memory_allocation_count() + failures + 1);
        code = bytecode_create(n);
    }
    memory_fail_at(0);
    assert_true(failures >= 2);
    memory_free(code);
    arena_free(&a);
}

/* An argument gives the number of random nests. */
int main(int argc, char **argv) {
    if (argc > 1) random_nest_count = (int)strtol(argv[1], NULL, 10);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_nests_match_the_reference),
        cmocka_unit_test(typical_nests_match_the_reference),
        cmocka_unit_test(common_patterns_take_few_commands),
        cmocka_unit_test(creation_survives_any_failed_allocation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
