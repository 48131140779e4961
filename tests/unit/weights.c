/* A weight whose packed copy has taken its place, under threads, interruptions and failed allocations. */
#include "runtime/packed_copies.h"
#include "tests/unit/support/tensors.h"

/* The side is whole strips on every CPU, so that a packed copy has no padding. */
enum { SIDE = 224, WEIGHT_BYTES = sizeof(float) * SIDE * SIDE, ROWS = 24, THREADS = 4 };

static float elements[SIDE][SIDE];

/* Each row sums to SIDE. */
static lz_tensor new_weight(void) {
    for (int i = 0; i < SIDE; i++)
        for (int j = 0; j < SIDE; j++) elements[i][j] = (float)(1 + (j % 2 ? 1 : -1) * ((i + j / 2) % 7));
    return lz_from_data(context, elements, LZ_INTS(SIDE, SIDE), LZ_FLOAT32);
}

static void assert_is_intact(lz_tensor weight) {
    static float found[SIDE][SIDE];
    assert_ok(lz_read(weight, found, sizeof found));
    assert_memory_equal(found, elements, sizeof found);
}

static bool is_all(lz_tensor t, double expected) {
    double error;
    return !lz_item(lz_sum_all(lz_abs(lz_sub(t, lz_float(t.context, expected)))), &error) && error == 0;
}

static lz_tensor ones(lz_context *ctx, int rows) {
    return lz_ones(ctx, LZ_INTS(rows, SIDE), LZ_FLOAT32);
}

static bool multiplies(lz_tensor weight, int rows) {
    lz_scope scope = lz_scope_begin(context);
    bool is_right = is_all(lz_linear(ones(context, rows), weight, LZ_NONE), SIDE);
    lz_scope_end(scope);
    return is_right;
}

static void replace(lz_tensor weight) {
    for (int turn = 0; turn < 300 && !counter("replaced_bytes"); turn++) assert_true(multiplies(weight, ROWS));
    assert_int_equal(counter("replaced_bytes"), WEIGHT_BYTES);
}

TEST(a_failed_allocation_loses_nothing) {
    for (int64_t failing = 1, made = 1; failing <= made; failing++) {
        lz_scope scope = lz_scope_begin(context);
        lz_tensor weight = new_weight();
        assert_true(multiplies(weight, ROWS));
        int64_t before = memory_allocation_count();
        memory_fail_at(before + failing);
        bool has_run = multiplies(weight, ROWS) && multiplies(weight, 1);
        memory_fail_at(0);
        made = memory_allocation_count() - before + !has_run;
        assert_true(has_run || lz_error_status(context) == LZ_ERROR_MEMORY);
        replace(weight);
        assert_true(multiplies(weight, 1));

        memory_fail_at(memory_allocation_count() + 1); /* restoring needs none */
        assert_is_intact(weight);
        memory_fail_at(0);
        lz_scope_end(scope);
        assert_int_equal(counter("packed_bytes") | counter("replaced_bytes"), 0);
    }
}

/* ---- Interruption ---- */

static int multiply_and_write(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *user) {
    (void)count, (void)user;
    lz_add_(args[1], lz_int(ctx, 1));
    results[0] = ones(ctx, SIDE);
    for (int i = 0; i < 120; i++) results[0] = lz_cumsum(lz_sign(lz_linear(results[0], args[0], LZ_NONE)), 0);
    return 1;
}

static bool stops_at_the_ninth_step(lz_work_event event, void *steps) {
    return event == LZ_WORK_CONTINUES && ++*(int *)steps != 9;
}

TEST(an_interrupted_run_leaves_its_weights_whole) {
    lz_tensor args[] = {new_weight(), new_weight()}, result;
    replace(args[1]);
    lz_program *program = lz_compile(context, (lz_function){multiply_and_write});
    lz_set_watcher(context, stops_at_the_ninth_step, &(int){0});
    assert_int_equal(lz_run(context, program, args, 2, &result, 1), -1);
    assert_int_equal(lz_error_status(context), LZ_ERROR_INTERRUPTED);
    lz_set_watcher(context, NULL, NULL);
    assert_int_equal(counter("replaced_bytes"), WEIGHT_BYTES);
    assert_is_intact(args[0]);
    assert_is_intact(args[1]);
    replace(args[1]); /* the run holds it no longer */
    lz_program_destroy(program);
}

/* ---- Threads ---- */

static lz_program *product, *row_sums;

static int multiply(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *weight) {
    (void)ctx, (void)count;
    results[0] = lz_linear(args[0], *(lz_tensor *)weight, LZ_NONE);
    return 1;
}

static int sum_rows(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *weight) {
    (void)ctx, (void)count;
    results[0] = lz_sum(lz_mul(*(lz_tensor *)weight, lz_select(args[0], 0, 0)), LZ_INTS(1), false);
    return 1;
}

/* The original is needed at ever longer intervals, so that it goes and comes back several times. */
static void *run_programs(void *thread_number) {
    int id = (int)(intptr_t)thread_number;
    lz_context *ctx = lz_context_create();
    bool is_right = true;
    for (int turn = 1; turn < 400 && is_right; turn++) {
        lz_scope scope = lz_scope_begin(ctx);
        bool needs_original = id == 1 && turn > 4 && !(turn & (turn - 1));
        lz_tensor x = ones(ctx, (int[]){ROWS, 1, 7}[(id + turn) % 3]), y;
        is_right = lz_run(ctx, needs_original ? row_sums : product, &x, 1, &y, 1) == 1 && is_all(y, SIDE);
        lz_scope_end(scope);
    }
    lz_context_destroy(ctx);
    return is_right ? NULL : thread_number;
}

static void run_on_threads(void *(*work)(void *)) {
    pthread_t threads[THREADS];
    for (intptr_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, work, (void *)(i + 1)), 0);
    for (int i = 0; i < THREADS; i++) {
        void *wrong;
        pthread_join(threads[i], &wrong);
        assert_null(wrong);
    }
}

TEST(threads_use_a_shared_weight_both_ways) {
    lz_tensor weight = new_weight();
    product = lz_compile(context, (lz_function){multiply, &weight});
    row_sums = lz_compile(context, (lz_function){sum_rows, &weight});
    run_on_threads(run_programs);
    assert_int_equal(counter("packed_bytes"), WEIGHT_BYTES);
    assert_true(counter("weights_restored") > 0);
    assert_is_intact(weight);
    lz_program_destroy(product);
    lz_program_destroy(row_sums);
}

static device_memory *contested;

/* With no patience, every use of the copy tries to take the original from under the others. */
static void *hold_or_replace(void *thread_number) {
    bool is_right = true;
    for (int turn = 0; turn < 2000; turn++) {
        contested->patience = 0;
        packed_copy_use(contested, contested->packed);
        original_hold(contested);
        is_right &= !memcmp(contested->data, (const void *)elements, WEIGHT_BYTES);
        original_release(contested);
    }
    return is_right ? NULL : thread_number;
}

TEST(an_original_stays_while_it_is_held) {
    lz_tensor weight = new_weight();
    replace(weight);
    contested = &buffer_of(op_argument(weight)->storage)->memory;
    run_on_threads(hold_or_replace);
    assert_true(counter("weights_restored") > 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_CONTEXT(a_failed_allocation_loses_nothing),
        WITH_CONTEXT(an_interrupted_run_leaves_its_weights_whole),
        WITH_CONTEXT(threads_use_a_shared_weight_both_ways),
        WITH_CONTEXT(an_original_stays_while_it_is_held),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
