/* Compiled programs. */
#include "support/tensors.h"

#include "ops/core/program.h"

#define FUNCTION(name) \
    static int name(__attribute__((unused)) lz_context *ctx, __attribute__((unused)) const lz_tensor *args, \
                    __attribute__((unused)) int count, __attribute__((unused)) lz_tensor *results, \
                    __attribute__((unused)) void *user)

static lz_program *program;
static lz_tensor returned[4];

static void compile(lz_callback f, void *user) {
    lz_program_destroy(program);
    program = lz_compile(context, (lz_function){f, user});
}

static lz_status try_run(const lz_tensor *args, int count) {
    return lz_run(context, program, args, count, returned, COUNT_OF(returned)) < 0 ? lz_error_status(context) : LZ_OK;
}

#define TRY_RUN(...) try_run(LIST_OF(lz_tensor, __VA_ARGS__))
#define RUN(...) first_result(TRY_RUN(__VA_ARGS__), __LINE__)

static lz_tensor first_result(lz_status status, int line) {
    check_ok(status, __FILE__, line);
    return returned[0];
}

FUNCTION(multiply) {
    results[0] = lz_mul(args[0], user ? *(lz_tensor *)user : args[1]);
    return 1;
}

FUNCTION(unsqueeze_in_place) {
    lz_unsqueeze_(args[0], 0);
    return 0;
}

TEST(a_captured_tensor_that_changes_shape_is_traced_again) {
    lz_tensor captured = lz_zeros(context, LZ_INTS(0), LZ_FLOAT32), two = FLOATS(2);
    compile(multiply, &captured);
    assert_int_equal(lz_numel(RUN(two)), 0);
    lz_out_(captured, FLOATS(1, 2, 3, 4));
    assert_floats(RUN(two), 2, 4, 6, 8);
    lz_as_strided_(captured, LZ_INTS(2, 2), LZ_INTS(1, 2), 0);
    assert_floats(RUN(two), 2, 6, 4, 8);

    lz_transpose_(lz_narrow(captured, 0, 0, 1), 0, 1); /* another handle of that storage */
    assert_floats(RUN(two), 2, 6, 4, 8);
    assert_int_equal(counter("traces"), 3);

    lz_program *other = lz_compile(context, (lz_function){unsqueeze_in_place});
    assert_int_equal(lz_run(context, other, &captured, 1, NULL, 0), 0);
    assert_int_equal(lz_dim(RUN(two)), 3);
    lz_program_destroy(other);
}

FUNCTION(note_tracing) {
    *(bool *)user = lz_is_tracing(ctx);
    return 0;
}

TEST(a_function_can_tell_that_it_is_traced) {
    bool is_tracing = false;
    compile(note_tracing, &is_tracing);
    assert_int_equal(try_run(NULL, 0), LZ_OK);
    assert_true(is_tracing);
    assert_false(lz_is_tracing(context) || lz_is_tracing(NULL));
}

TEST(only_new_types_are_traced) {
    compile(multiply, NULL);
    assert_floats(RUN(FLOATS(1, 2), lz_float(context, 3)), 3, 6);
    assert_floats(RUN(lz_neg(FLOATS(3, 4)), lz_float(context, 0.5)), -1.5f, -2);
    assert_int_equal(counter("traces"), 1);
    assert_floats(RUN(FLOATS(1, 2), lz_int(context, -4)), -4, -8);
    assert_floats(RUN(FLOATS(1, 2), lz_int(context, INT64_MIN)), -0x1p63f, -0x1p64f);
    assert_floats(RUN(lz_slice(RAMP(4), 0, 1, 4, 2), lz_float(context, 2)), 2, 6);
    assert_floats(RUN(FLOATS(5, 6), lz_float(context, 1)), 5, 6);
    assert_int_equal(counter("traces"), 3);
}

/* Writes a row of a cache, and sums the rows up to it. */
FUNCTION(append) {
    lz_copy_(lz_select_at(args[0], 0, args[2]), args[1]);
    results[0] = lz_narrow_at(args[0], 0, lz_int(ctx, 0), lz_add(args[2], lz_int(ctx, 1)));
    results[1] = lz_sum(results[0], LZ_INTS(0), false);
    return 2;
}

TEST(a_warm_run_on_a_new_position_allocates_nothing) {
    context->jit = JIT_ALWAYS;
    compile(append, NULL);
    lz_tensor cache = RAMP(40, 2), row = FLOATS(1, 2);
    int64_t allocations = 0;
    for (int at = 0; at < 39; at++) {
        if (at == 8) allocations = memory_allocation_count();
        lz_scope scope = lz_scope_begin(context);
        assert_int_equal(lz_size(RUN(cache, row, lz_int(context, at)), 0), at + 1);
        assert_true(lz_shares_storage(returned[0], cache));
        assert_floats(returned[1], (float)(at + 1), (float)(2 * at + 2));
        lz_scope_end(scope);
    }
    assert_int_equal(memory_allocation_count(), allocations);
    assert_between(counter("traces"), 1, 3);
    assert_int_not_equal(TRY_RUN(cache, row, lz_int(context, 40)), LZ_OK);
    assert_non_null(strstr(lz_error(context), "[40, 2]"));
    assert_ok(lz_sync(context));
}

TEST(a_pending_reader_keeps_what_a_run_overwrites) {
    compile(append, NULL);
    lz_tensor cache = RAMP(4096, 2), earlier = lz_neg(cache);
    for (int at = 2; at < 5; at++) RUN(cache, FLOATS(-1, -1), lz_int(context, at));
    assert_between(counter("bytes_written"), 1, 200);
    assert_int_equal(counter("traces"), 1);
    assert_floats(returned[1], -1, 1);
    assert_floats(lz_select(earlier, 0, 3), -6, -7);
}

FUNCTION(increment_then_multiply) {
    lz_add_(args[0], lz_int(ctx, 1));
    return multiply(ctx, args, count, results, user);
}

TEST(aliasing_chooses_the_variant) {
    compile(increment_then_multiply, NULL);
    lz_tensor x = FLOATS(1, 2, 3);
    assert_floats(RUN(FLOATS(1, 2, 3), x), 2, 6, 12);
    assert_floats(RUN(x, x), 4, 9, 16);
    assert_floats(RUN(lz_narrow(x, 0, 0, 2), lz_narrow(x, 0, 1, 2)), 12, 16);

    lz_tensor captured = FLOATS(1, 2), other = FLOATS(1, 2);
    compile(increment_then_multiply, &captured);
    assert_floats(RUN(captured), 4, 9);
    assert_floats(RUN(other), 4, 9);
    assert_floats(RUN(captured), 9, 16);
    assert_floats(RUN(other), 9, 16);
    assert_int_equal(counter("traces"), 5);
}

TEST(captured_tensors_are_read_on_each_run) {
    lz_scope scope = lz_scope_begin(context);
    lz_tensor weight = lz_keep(lz_neg(FLOATS(1, 2)));
    lz_scope_end(scope);
    compile(multiply, &weight);
    lz_tensor x = FLOATS(10, 10);
    assert_floats(RUN(x), -10, -20);
    lz_tensor reader = lz_neg(weight);
    lz_copy_(weight, FLOATS(3, 4));
    assert_floats(RUN(x), 30, 40);
    lz_release(weight);
    assert_floats(RUN(x), 30, 40);
    assert_floats(reader, 1, 2);
    assert_int_equal(counter("traces"), 1);
}

FUNCTION(accumulate) {
    lz_tensor constant = lz_from_data(ctx, (float[]){1, 2}, LZ_INTS(2), LZ_FLOAT32);
    lz_add_(*(lz_tensor *)user, constant);
    results[0] = constant;
    results[1] = lz_select(constant, 0, 1);
    results[2] = *(lz_tensor *)user;
    lz_unsqueeze_(args[0], 0);
    return 3;
}

TEST(a_run_has_the_effects_of_a_call) {
    lz_tensor total = FLOATS(0, 0);
    compile(accumulate, &total);
    for (int i = 0; i < 3; i++) {
        lz_tensor x = RAMP(3);
        assert_floats(RUN(x), 1, 2);
        assert_int_equal(lz_dim(x), 2);
        assert_true(lz_shares_storage(returned[2], total));
        lz_zero_(returned[1]);
        assert_floats(returned[0], 1, 0);
    }
    assert_floats(total, 3, 6);
    assert_int_equal(counter("traces"), 1);
}

FUNCTION(draw) {
    if (user) lz_manual_seed(ctx, 5);
    results[0] = lz_sub(lz_rand(ctx, LZ_INTS(1), LZ_FLOAT32), lz_rand(ctx, LZ_INTS(1), LZ_FLOAT32));
    return 1;
}

TEST(random_counters_advance_as_they_do_outside) {
    double expected[3];
    lz_manual_seed(context, 5);
    for (int i = 0; i < 3; i++) {
        draw(context, NULL, 0, returned, NULL);
        assert_ok(lz_item(returned[0], &expected[i]));
    }
    compile(draw, NULL);
    for (int i = 0; i < 6; i++) {
        if (i % 3 == 0) lz_manual_seed(context, 5);
        assert_floats(RUN(lz_int(context, 0)), (float)expected[i % 3]);
    }
    compile(draw, "reseed");
    for (int i = 0; i < 2; i++) assert_floats(RUN(lz_int(context, 0)), (float)expected[0]);
    draw(context, NULL, 0, returned, NULL);
    assert_floats(returned[0], (float)expected[1]);
}

FUNCTION(scale_by_item) {
    double value;
    if (lz_item(args[1], &value)) return -1;
    results[0] = lz_mul_scalar(args[0], value);
    return 1;
}

static int variant_count(void) {
    int count = 0;
    for (const variant *v = program->variants; v; v = v->next) count++;
    return count;
}

TEST(reading_a_number_pins_it) {
    compile(scale_by_item, NULL);
    lz_tensor x = FLOATS(2);
    for (int i = 0; i < 4; i++) assert_floats(RUN(x, lz_float(context, i % 2)), (float)(i % 2 * 2));
    assert_int_equal(counter("traces"), 2);
    for (int i = 0; i < 3 * MAX_VARIANTS; i++) assert_floats(RUN(x, lz_int(context, i)), (float)(2 * i));
    assert_int_equal(variant_count(), MAX_VARIANTS);
    assert_int_equal(counter("plans"), 1);
    assert_error(TRY_RUN(x, x), LZ_ERROR_ARGUMENT, "while it is traced");
}

TEST(slices_of_one_tensor_stop_tracing) {
    compile(increment_then_multiply, &(lz_tensor[]){FLOATS(1, 2)});
    lz_tensor rows = RAMP(100, 2);
    for (int i = 0; i < 100; i++) assert_floats(RUN(lz_select(rows, 0, i)), (float)(2 * i + 1), (float)(4 * i + 4));
    assert_floats(lz_select(rows, 0, 50), 101, 102);
    assert_int_equal(counter("traces"), EXACT_VARIANTS + 1);
}

TEST(a_size_that_has_varied_is_free) {
    compile(multiply, NULL);
    for (int size = 20; size < 30; size++)
        assert_floats(lz_select(RUN(RAMP(size), RAMP(size)), 0, -1), (float)((size - 1) * (size - 1)));
    assert_int_equal(counter("plans"), 2);
    assert_int_equal(counter("traces"), 2);
}

FUNCTION(scale_by_length) {
    results[0] = lz_mul_scalar(args[0], (double)lz_size(args[0], 0));
    return 1;
}

TEST(variants_that_pin_their_sizes_come_to_share_a_general_plan) {
    compile(scale_by_length, NULL);
    for (int size = 20; size < 40; size++) assert_floats(lz_select(RUN(RAMP(size)), 0, -1), (float)((size - 1) * size));
    assert_int_equal(counter("traces"), 20);
    assert_int_equal(counter("plans"), EXACT_VARIANTS + 1);
}

/* The first min(n, 4) // 2 elements. With `user`, it does C's arithmetic on the token. */
FUNCTION(leading_part) {
    lz_tensor length = lz_floor_divide(lz_minimum(lz_size_of(args[0], 0), lz_int(ctx, 4)), lz_int(ctx, 2));
    results[0] = lz_slice(args[0], 0, 0, lz_as_size(length) + (user != NULL), 1);
    return 1;
}

TEST(ops_take_sizes_as_values) {
    compile(leading_part, NULL);
    for (int size = 2; size < 20; size++) assert_int_equal(lz_size(RUN(RAMP(size)), 0), size < 4 ? 1 : 2);
    assert_int_equal(counter("traces"), 2);
    assert_int_equal(lz_as_size(lz_sum_all(lz_to(RAMP(4), LZ_INT32))), 6);
    assert_error(lz_check(lz_zeros(context, LZ_INTS(lz_as_size(RAMP(1))), LZ_FLOAT32)), LZ_ERROR_ARGUMENT,
                 "must be an integer");
}

TEST(arithmetic_on_a_token_is_refused) {
    compile(leading_part, "");
    assert_floats(RUN(RAMP(8)), 0, 1, 2);
    assert_error(TRY_RUN(RAMP(9)), LZ_ERROR_ARGUMENT, "compute with lz_size_of");
}

FUNCTION(square_matrix) {
    results[0] = lz_mm(args[0], args[0]);
    return 1;
}

TEST(a_later_variant_that_runs_often_gets_its_own_plan) {
    compile(square_matrix, NULL);
    lz_tensor squares[EXACT_VARIANTS + 2];
    for (int i = 0; i < COUNT_OF(squares); i++) squares[i] = lz_ones(context, LZ_INTS(400 + i, 400 + i), LZ_FLOAT32);
    for (int i = 0; i < COUNT_OF(squares); i++) RUN(squares[i]);
    int64_t plans = counter("plans");
    for (int turn = 0; turn < 40; turn++) RUN(squares[EXACT_VARIANTS]);
    assert_int_equal(counter("plans"), plans + 1);
    assert_floats(lz_select(lz_select(returned[0], 0, -1), 0, -1), 400 + EXACT_VARIANTS);
}

FUNCTION(pool) {
    results[0] = lz_neg(args[0]);
    results[1] = lz_sum(results[0], LZ_INTS(1), false);
    if (user) results[1] = lz_mul_scalar(results[1], (double)lz_component_size(args[0], 0, 1));
    return 2;
}

static lz_tensor split_ramp(lz_context *ctx, const int64_t *offsets, int count) {
    return lz_nested_from_offsets(ramp_in(ctx, LZ_INTS(offsets[count - 1], 1)), offsets, count - 1);
}

#define SPLIT_RAMP(...) split_ramp(context, LIST_OF(int64_t, __VA_ARGS__))

TEST(any_lengths_and_counts_fit) {
    compile(pool, NULL);
    RUN(SPLIT_RAMP(0, 2, 5));
    assert_floats(returned[1], -1, -9);
    lz_tensor batch = SPLIT_RAMP(0, 3, 3, 4, 7), negated = RUN(batch);
    assert_floats(returned[1], -3, 0, -3, -15);
    assert_floats(lz_select(lz_sub(batch, negated), 0, 3), 8, 10, 12);
    assert_int_equal(counter("traces"), 1);
    RUN(lz_narrow(batch, 0, 2, 2));
    assert_floats(returned[1], -3, -15);
    RUN(lz_narrow(SPLIT_RAMP(0, 1, 3, 4, 6), 0, 1, 3));
    assert_floats(returned[1], -3, -3, -9);
    assert_int_equal(counter("traces"), 2);

    compile(pool, "reads a length");
    RUN(SPLIT_RAMP(0, 2, 5));
    RUN(SPLIT_RAMP(0, 3, 5));
    assert_floats(returned[1], -9, -21);
}

FUNCTION(scatter_and_leak) {
    *(lz_tensor *)user = lz_keep(lz_neg(args[0]));
    lz_add_(args[0], args[0]);
    lz_scatter_(args[0], 0, args[1], args[2]);
    return 0;
}

TEST(a_failed_run_changes_nothing) {
    lz_tensor x = FLOATS(1, 2), leaked;
    compile(scatter_and_leak, &leaked);
    assert_error(TRY_RUN(x, INDICES(2), FLOATS(7)), LZ_ERROR_INDEX, "index 2");
    assert_error(TRY_RUN(x, FLOATS(1), FLOATS(7)), LZ_ERROR_ARGUMENT, "scatter_");
    assert_error(lz_check(leaked), LZ_ERROR_ARGUMENT, "escaped");
    assert_floats(x, 1, 2);
    RUN(x, INDICES(1), FLOATS(7));
    assert_floats(x, 2, 7);
    compile(multiply, NULL);
    assert_int_equal(lz_run(context, program, (lz_tensor[]){x, x}, 2, NULL, 0), -1);
    assert_error(lz_error_status(context), LZ_ERROR_ARGUMENT, "room for 0");
}

FUNCTION(square_by_program) {
    return lz_run(ctx, user, (lz_tensor[]){args[0], args[0]}, 2, results, 1);
}

FUNCTION(descend) {
    lz_tensor gradient;
    if (lz_grad(ctx, (lz_function){square_by_program, user}, args, 1, &gradient)) return -1;
    lz_sub_(args[0], lz_mul(gradient, args[1]));
    return 0;
}

TEST(programs_nest_with_transforms_and_each_other) {
    lz_program *inner = lz_compile(context, (lz_function){multiply});
    compile(descend, inner);
    lz_tensor x = lz_select(FLOATS(16), 0, 0);
    for (int i = 0; i < 3; i++) RUN(x, lz_float(context, 0.25));
    assert_floats(x, 2);
    assert_int_equal(counter("traces"), 1);
    lz_program_destroy(inner);
}

TEST(a_failed_allocation_in_a_run_changes_nothing) {
    for (int64_t nth = 1;; nth++) {
        lz_context_destroy(context);
        context = lz_context_create();
        context->jit = JIT_NEVER;
        lz_tensor weight = lz_neg(FLOATS(1, 2)), x = FLOATS(3, 4);
        compile(increment_then_multiply, &weight);
        int64_t failing = memory_allocation_count() + nth;
        memory_fail_at(failing);
        lz_status status = TRY_RUN(x);
        memory_fail_at(0);
        bool has_failed = memory_allocation_count() >= failing;
        assert_true(status == LZ_OK || (has_failed && status == LZ_ERROR_MEMORY));
        assert_floats(status ? RUN(x) : returned[0], -4, -10);
        assert_floats(x, 4, 5);
        if (!has_failed) break;
    }
}

enum { THREADS = 8 };

/* Returns NULL if every answer was right. */
static void *run_in_own_context(void *seed) {
    lz_context *ctx = lz_context_create();
    bool is_right = true;
    for (int turn = 0; turn < 200; turn++) {
        lz_scope scope = lz_scope_begin(ctx);
        int rows = 1 + ((int)(intptr_t)seed + turn) % 6;
        lz_tensor x = ramp_in(ctx, LZ_INTS(rows, 2)), reader = turn % 3 ? LZ_NONE : lz_sum_all(x), y;
        float found[12];
        double sum = 0;
        is_right &= lz_run(ctx, program, &x, 1, &y, 1) == 1 && !lz_read(y, found, sizeof(float) * 2 * (size_t)rows);
        for (int i = 0; is_right && i < 2 * rows; i++) is_right = found[i] == (float)(-(i + 1) * (i % 2 + 1));
        is_right &= is_none(reader) || (!lz_item(reader, &sum) && sum == rows * (2 * rows - 1));
        lz_scope_end(scope);
    }
    lz_context_destroy(ctx);
    return is_right ? NULL : seed;
}

TEST(threads_share_a_program) {
    lz_tensor weight = lz_neg(FLOATS(1, 2));
    compile(increment_then_multiply, &weight);
    pthread_t threads[THREADS];
    for (intptr_t i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, run_in_own_context, (void *)(i + 1));
    for (int i = 0; i < THREADS; i++) {
        void *wrong;
        pthread_join(threads[i], &wrong);
        assert_null(wrong);
    }
    assert_true(variant_count() <= 2);
    assert_non_null(program->general_variants);
}

TEST(other_contexts_bring_their_own_lengths) {
    compile(pool, NULL);
    lz_context *home = context;
    context = lz_context_create();
    RUN(SPLIT_RAMP(0, 2, 5));
    assert_floats(lz_select(RUN(SPLIT_RAMP(0, 1, 4, 6)), 0, 2), -4, -5);
    assert_int_equal(counter("traces"), 1);
    lz_context_destroy(home);
    assert_error(TRY_RUN(FLOATS(1)), LZ_ERROR_ARGUMENT, "destroyed");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_CONTEXT(only_new_types_are_traced),
        WITH_CONTEXT(a_function_can_tell_that_it_is_traced),
        WITH_CONTEXT(a_warm_run_on_a_new_position_allocates_nothing),
        WITH_CONTEXT(a_pending_reader_keeps_what_a_run_overwrites),
        WITH_CONTEXT(aliasing_chooses_the_variant),
        WITH_CONTEXT(captured_tensors_are_read_on_each_run),
        WITH_CONTEXT(a_captured_tensor_that_changes_shape_is_traced_again),
        WITH_CONTEXT(a_run_has_the_effects_of_a_call),
        WITH_CONTEXT(random_counters_advance_as_they_do_outside),
        WITH_CONTEXT(reading_a_number_pins_it),
        WITH_CONTEXT(slices_of_one_tensor_stop_tracing),
        WITH_CONTEXT(a_size_that_has_varied_is_free),
        WITH_CONTEXT(variants_that_pin_their_sizes_come_to_share_a_general_plan),
        WITH_CONTEXT(ops_take_sizes_as_values),
        WITH_CONTEXT(arithmetic_on_a_token_is_refused),
        WITH_CONTEXT(a_later_variant_that_runs_often_gets_its_own_plan),
        WITH_CONTEXT(any_lengths_and_counts_fit),
        WITH_CONTEXT(a_failed_run_changes_nothing),
        WITH_CONTEXT(programs_nest_with_transforms_and_each_other),
        WITH_CONTEXT(a_failed_allocation_in_a_run_changes_nothing),
        WITH_CONTEXT(threads_share_a_program),
        WITH_CONTEXT(other_contexts_bring_their_own_lengths),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    lz_program_destroy(program);
    return failures;
}
