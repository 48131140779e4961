/* Loops and branches through the C interface. tests/python/test_control.py compares far more of them with PyTorch. */
#include "tests/unit/support/tensors.h"

#define CALLBACK(name) \
    static int name(__attribute__((unused)) lz_context *ctx, __attribute__((unused)) const lz_tensor *args, \
                    __attribute__((unused)) int count, lz_tensor *results, __attribute__((unused)) void *user)

CALLBACK(scale_and_add) {
    results[0] = lz_add(lz_mul(args[0], *(lz_tensor *)user), args[1]);
    results[1] = args[0];
    return 2;
}

TEST(a_scan_carries_and_stacks_in_either_direction) {
    lz_tensor two = lz_select(FLOATS(2), 0, 0), args[] = {lz_neg(two), FLOATS(1, 2, 3)}, results[2];
    lz_function f = {scale_and_add, &two};
    assert_int_equal(lz_scan(context, f, (lz_scan_options){1}, args, 2, results, 2), 2);
    assert_floats(results[1], -2, -3, -4);
    assert_floats(results[0], -5);
    assert_int_equal(lz_scan(context, f, (lz_scan_options){1, .is_reversed = true}, args, 2, results, 2), 2);
    assert_floats(results[1], 0, -1, -2);
}

CALLBACK(is_small_sum) {
    results[0] = lz_lt(lz_sum_all(args[0]), lz_sum_all(FLOATS(100)));
    return 1;
}

CALLBACK(doubled) {
    results[0] = lz_add(args[0], args[0]);
    return 1;
}

CALLBACK(negated) {
    results[0] = lz_neg(args[0]);
    return 1;
}

CALLBACK(fails) {
    (void)results;
    return -1;
}

TEST(a_while_loop_and_a_branch_follow_their_data) {
    lz_tensor x = FLOATS(1, 2), grown, chosen;
    assert_int_equal(lz_while_loop(context, (lz_function){is_small_sum}, (lz_function){doubled}, &x, 1, &grown), 1);
    assert_int_equal(lz_cond(FLOATS(0), (lz_function){doubled}, (lz_function){negated}, &grown, 1, &chosen, 1), 1);
    assert_floats(chosen, -64, -128);
    assert_int_equal(counter("iterations"), 6);
}

TEST(mistakes_are_errors_and_leave_the_context_usable) {
    lz_tensor x = FLOATS(1, 2), result;
    lz_function f = {doubled};
    assert_int_equal(lz_scan(context, f, (lz_scan_options){2}, &x, 1, &result, 1), -1);
    assert_error(lz_error_status(context), LZ_ERROR_ARGUMENT, "2 of 1 arguments cannot be carried");
    assert_int_equal(lz_scan(context, f, (lz_scan_options){0}, &x, 1, &result, 0), -1);
    assert_error(lz_error_status(context), LZ_ERROR_ARGUMENT, "room for 0");
    assert_int_equal(lz_checkpoint(context, (lz_function){0}, &x, 1, &result, 1), -1);
    assert_error(lz_error_status(context), LZ_ERROR_ARGUMENT, "the function is NULL");
    assert_int_equal(lz_checkpoint(context, f, NULL, 1, &result, 1), -1);
    assert_int_equal(lz_while_loop(context, (lz_function){is_small_sum}, (lz_function){fails}, &x, 1, &result), -1);
    assert_error(lz_error_status(context), LZ_ERROR_ARGUMENT, "while_loop: the function failed");
    assert_int_equal(lz_cond(LZ_NONE, f, f, &x, 1, &result, 1), -1);
    assert_int_equal(lz_checkpoint(context, f, &x, 1, &result, 1), 1);
    assert_floats(result, 2, 4);
}

static bool stop_when_asked(lz_work_event event, void *user) {
    return event == LZ_WORK_CONTINUES && ++*(int *)user < 5;
}

TEST(an_endless_loop_stops_and_has_written_nothing) {
    lz_tensor stuck = FLOATS(0, 0), other = FLOATS(1), result;
    lz_add_(other, other);
    assert_int_equal(lz_while_loop(context, (lz_function){is_small_sum}, (lz_function){doubled}, &stuck, 1, &result),
                     1);
    lz_copy_(stuck, result);
    int questions = 0;
    lz_set_watcher(context, stop_when_asked, &questions);
    assert_error(lz_sync(context), LZ_ERROR_INTERRUPTED, "interrupted");
    lz_set_watcher(context, NULL, NULL);
    assert_true(counter("iterations") > 0);
    lz_release(result); /* or the next sync would run the loop again */
    lz_copy_(stuck, other);
    assert_floats(stuck, 2, 2);
}

CALLBACK(doubled_for_each_element) {
    lz_scan_options options = {1, .length = lz_as_size(lz_size_of(args[0], 0))};
    return lz_scan(ctx, (lz_function){doubled}, options, args, 1, results, 1);
}

TEST(the_number_of_steps_may_be_a_free_size) {
    lz_program *program = lz_compile(context, (lz_function){doubled_for_each_element});
    for (int n = 2; n < 8; n++) {
        lz_tensor ones = lz_ones(context, LZ_INTS(n), LZ_FLOAT32), result;
        assert_int_equal(lz_run(context, program, &ones, 1, &result, 1), 1);
        assert_floats(lz_sum_all(result), (float)(n << n));
    }
    assert_int_equal(counter("traces"), 2);
    lz_program_destroy(program);
}

CALLBACK(count_in_place) {
    results[0] = lz_clone(args[0], LZ_PRESERVE_FORMAT);
    lz_add_(lz_select_at(results[0], 0, args[1]), lz_int(ctx, 1));
    return 1;
}

TEST(a_body_writes_through_a_position_that_it_is_given) {
    lz_tensor args[] = {FLOATS(0, 0, 0), lz_to(FLOATS(2, 0, 2, -1), LZ_INT64)}, counts;
    assert_int_equal(lz_scan(context, (lz_function){count_in_place}, (lz_scan_options){1}, args, 2, &counts, 1), 1);
    assert_floats(counts, 1, 0, 3);
}

CALLBACK(branching_step) {
    lz_tensor chosen;
    if (lz_cond(args[1], (lz_function){doubled}, (lz_function){negated}, args, 1, &chosen, 1) < 0) return -1;
    return lz_checkpoint(ctx, (lz_function){doubled}, &chosen, 1, results, 1);
}

CALLBACK(sum_after_steps) {
    lz_tensor given[] = {args[0], *(lz_tensor *)user};
    if (lz_scan(ctx, (lz_function){branching_step}, (lz_scan_options){1}, given, 2, results, 1) < 0) return -1;
    results[0] = lz_sum_all(results[0]);
    return 1;
}

TEST(any_allocation_may_fail) {
    bool has_failed = true;
    int nth = 1;
    for (; has_failed; nth++) {
        context = lz_context_create();
        lz_tensor x = FLOATS(1, 2), flags = FLOATS(1, 0, 1), gradient;
        lz_function f = {sum_after_steps, &flags};
        int64_t failing = memory_allocation_count() + nth;
        memory_fail_at(failing);
        bool is_done = !lz_grad(context, f, &x, 1, &gradient) && !lz_eval(gradient);
        memory_fail_at(0);
        has_failed = memory_allocation_count() >= failing;
        if (!is_done) assert_error(lz_error_status(context), LZ_ERROR_MEMORY, "memory");
        if (!is_done) assert_ok(lz_grad(context, f, &x, 1, &gradient));
        assert_floats(gradient, -32, -32);
        lz_context_destroy(context);
    }
    assert_true(nth > 50);
}

int main(void) {
    setenv("LAZULI_JIT", "never", true);
    const struct CMUnitTest tests[] = {
        WITH_CONTEXT(a_scan_carries_and_stacks_in_either_direction),
        WITH_CONTEXT(a_while_loop_and_a_branch_follow_their_data),
        WITH_CONTEXT(mistakes_are_errors_and_leave_the_context_usable),
        WITH_CONTEXT(an_endless_loop_stops_and_has_written_nothing),
        WITH_CONTEXT(the_number_of_steps_may_be_a_free_size),
        WITH_CONTEXT(a_body_writes_through_a_position_that_it_is_given),
        cmocka_unit_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
