/* Lent and shared memory, from C. */
#include <dlpack/dlpack.h>

#include "support/intervals.h"
#include "tests/unit/support/tensors.h"

static lz_tensor lend_floats(lz_context *ctx, float *data, int64_t count, int flags) {
    return lz_lend_with(ctx, data, LZ_INTS(count), LZ_NO_INTS, LZ_FLOAT32, flags, NULL, NULL);
}

TEST(intervals_find_what_a_search_of_all_finds) {
    enum { COUNT = 300 };
    interval members[COUNT], *set = NULL;
    bool is_member[COUNT] = {0};
    for (uint64_t turn = 0, random = 1; turn < 5000; turn++) {
        random = hash_word(random, turn);
        int i = (int)(random % COUNT);
        uintptr_t begin = random >> 16 & 8191;
        interval range = {begin, begin + (random >> 32 & (turn % 50 ? 31 : 1023))};
        if (is_member[i]) {
            interval_remove(&set, &members[i]);
        } else {
            members[i] = range;
            interval_insert(&set, &members[i]);
        }
        is_member[i] = !is_member[i];
        bool has_overlap = false;
        for (int k = 0; k < COUNT; k++)
            has_overlap |= k != i && is_member[k] && intervals_overlap(&members[k], &members[i]);
        const interval *found = interval_find(set, &members[i], NULL);
        assert_true(found ? intervals_overlap(found, &members[i]) && is_member[found - members] : !has_overlap);
    }
}

TEST(overlapping_loans_see_each_others_writes) {
    float data[] = {1, 2, 3, 4};
    lz_tensor all = lend_floats(context, data, 4, 0);
    lz_add_(all, lz_int(context, 10));
    lz_tensor reversed = lz_lend(context, data + 3, LZ_INTS(2), LZ_INTS(-2), LZ_FLOAT32, NULL, NULL);
    lz_tensor bits = lz_lend(context, data, LZ_INTS(1), LZ_NO_INTS, LZ_INT32, NULL, NULL);
    lz_tensor before = lz_neg(reversed);
    lz_mul_(all, lz_int(context, 2));
    lz_add_(reversed, lz_narrow(all, 0, 0, 2));
    lz_add_(bits, lz_int(context, 1 << 23)); /* one more in the exponent */
    assert_floats(all, 44, 48, 26, 50);
    assert_floats(before, -14, -12);
}

TEST(a_loan_whose_handles_have_gone_keeps_its_values_for_its_readers) {
    float data[] = {1, 2};
    lz_scope scope = lz_scope_begin(context);
    lz_tensor before = lz_scope_return(scope, lz_neg(lend_floats(context, data, 2, 0)));
    lz_zero_(lend_floats(context, data, 2, 0));
    assert_ok(lz_sync(context));
    assert_floats(before, -1, -2);
}

TEST(loans_that_do_not_overlap_stay_lazy) {
    float data[] = {1, 2, 3, 4};
    lz_tensor first = lz_mul_(lend_floats(context, data, 2, 0), lz_int(context, -1));
    lz_add_(lend_floats(context, data + 2, 2, 0), first);
    assert_int_equal(lz_counter(context, "syncs"), 0);
    assert_ok(lz_sync(context));
    assert_true(data[0] == -1 && data[3] == 2);
}

static int bump_and_sum(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *closed_over) {
    (void)count;
    lz_add_(args[0], lz_int(ctx, 1));
    lz_mul_(*(lz_tensor *)closed_over, lz_int(ctx, 2));
    results[0] = lz_sum_all(args[0]);
    return 1;
}

TEST(a_program_sees_loans_that_overlap_in_some_runs) {
    float data[] = {0, 0, 0, 0};
    lz_tensor middle = lend_floats(context, data + 1, 2, 0), sum;
    lz_tensor args[] = {lz_zeros(context, LZ_INTS(2), LZ_FLOAT32), lend_floats(context, data, 2, 0)};
    lz_tensor before = lz_neg(lend_floats(context, data, 4, 0));
    lz_program *program = lz_compile(context, (lz_function){bump_and_sum, &middle});
    const float sums[] = {2, 3, 4, 12};
    for (int run = 0; run < 4; run++) {
        assert_int_equal(lz_run(context, program, &args[run % 2], 1, &sum, 1), 1);
        assert_floats(sum, sums[run]);
    }
    assert_floats(before, 0, 0, 0, 0);
    lz_program_destroy(program);
}

static int scaled_square(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *scale) {
    (void)ctx, (void)count;
    results[0] = lz_mul(lz_square(args[0]), lz_neg(*(lz_tensor *)scale));
    return 1;
}

enum { LARGE = 1 << 20 };

static bool pull_after_a_change(lz_context *ctx) {
    static float data[LARGE], scales[2];
    data[0] = data[1] = 3;
    scales[0] = scales[1] = 4;
    lz_tensor x = lz_narrow(lend_floats(ctx, data, COUNT_OF(data), 0), 0, 0, 2), y, gradient;
    lz_tensor scale = lz_add_(lend_floats(ctx, scales, 2, 0), lz_int(ctx, 1)),
              ones = lz_ones(ctx, LZ_INTS(2), LZ_FLOAT32);
    lz_pullback *pullback = NULL;
    float values[2];
    bool is_done = lz_vjp(ctx, (lz_function){scaled_square, &scale}, &x, 1, &y, 1, &pullback) == 1 && !lz_sync(ctx);
    data[1] = scales[1] = 0;
    is_done = is_done && !lz_pull(pullback, &ones, &gradient) && !lz_read(gradient, values, sizeof values);
    lz_pullback_destroy(pullback);
    assert_true(!is_done || values[1] == -30);
    return is_done;
}

TEST(a_pullback_keeps_the_values_that_it_was_made_from) {
    assert_true(pull_after_a_change(context));
    assert_true(counter("peak_bytes") < LARGE * (int64_t)sizeof(float) / 2);
}

TEST(a_tensor_is_shared_while_its_handle_lives) {
    lz_tensor x = FLOATS(1, 2, 3), before = lz_neg(x);
    lz_scope scope = lz_scope_begin(context);
    float *data;
    bool is_read_only = true;
    assert_ok(lz_check(lz_share(lz_narrow(x, 0, 1, 2), (void **)&data, &is_read_only)));
    data[0] = 5;
    lz_add_(x, x);
    assert_true(data[0] == 10 && !is_read_only);
    lz_scope_end(scope);
    int64_t syncs = lz_counter(context, "syncs");
    lz_mul_(x, lz_int(context, -1));
    assert_int_equal(lz_counter(context, "syncs"), syncs);
    assert_floats(x, -2, -10, -6);
    assert_floats(before, -1, -2, -3);
    assert_error(lz_check(lz_share(lz_int(context, 1), NULL, NULL)), LZ_ERROR_UNSUPPORTED, "is a number");
    lz_share(x, NULL, NULL); /* which the context's end must undo */
}

TEST(a_shared_export_has_the_tensors_strides) {
    lz_tensor x = ramp_in(context, LZ_INTS(2, 3));
    DLManagedTensorVersioned *m = lz_share_dlpack(lz_select(x, 1, 1));
    assert_true(m->dl_tensor.strides[0] == 3 && !m->flags);
    lz_zero_(lz_from_dlpack_with(context, m, LZ_LOAN_READ_ONLY));
    assert_floats(x, 0, 0, 2, 3, 0, 5);
}

static void count_release(void *count) {
    ++*(int *)count;
}

TEST(exports_and_pullbacks_may_outlive_their_context) {
    lz_context *ctx = lz_context_create();
    float data[] = {3, 4};
    int releases = 0;
    lz_tensor lent = lz_lend(ctx, data, LZ_INTS(2), LZ_NO_INTS, LZ_FLOAT32, count_release, &releases), y;
    lz_tensor own = lz_neg(lent);
    DLManagedTensorVersioned *exports[] = {lz_share_dlpack(own), lz_share_dlpack(lz_select(own, 0, 1)),
                                           lz_share_dlpack(lent)};
    assert_ok(lz_check(lz_from_dlpack(ctx, lz_share_dlpack(own))));
    lz_pullback *pullback = NULL;
    assert_int_equal(lz_vjp(ctx, (lz_function){scaled_square, &lent}, &own, 1, &y, 1, &pullback), 1);
    lz_context_destroy(ctx);

    assert_int_equal(lz_pull(pullback, &LZ_NONE, &y), LZ_ERROR_ARGUMENT);
    lz_pullback_destroy(pullback);
    const float firsts[] = {-3, -4, 3};
    for (int i = 0; i < COUNT_OF(exports); i++) {
        assert_true(*(float *)exports[i]->dl_tensor.data == firsts[i] && !releases);
        exports[i]->deleter(exports[i]);
    }
    assert_int_equal(releases, 1);
}

TEST(read_only_loans_are_never_written) {
    static const float constants[] = {1, 2};
    lz_tensor strict = lend_floats(context, (float *)constants, 2, LZ_LOAN_READ_ONLY);
    assert_error(lz_check(lz_mul_(strict, lz_int(context, -1))), LZ_ERROR_ARGUMENT, "read-only");
    assert_int_equal(lz_check_writes(context), LZ_ERROR_ARGUMENT);
    assert_floats(lz_mul_(lend_floats(context, (float *)constants, 2, LZ_LOAN_COPY_ON_WRITE), lz_int(context, -1)), -1,
                  -2);
    assert_floats(strict, 1, 2);
    assert_error(lz_check(lend_floats(context, NULL, 0, 64)), LZ_ERROR_ARGUMENT, "lz_loan_flags");
}

/* Each op either fails or takes effect, on the memory as it was at the call. */
static bool use_shared_memory(lz_context *ctx) {
    enum { SIZE = 2048 };
    static float data[SIZE];
    for (int i = 0; i < SIZE; i++) data[i] = 1;
    lz_tensor x = lend_floats(ctx, data, SIZE, LZ_LOAN_SHARED), tail = lend_floats(ctx, data + 1, 2, LZ_LOAN_SHARED);
    lz_tensor total = lz_add_(lz_zeros(ctx, LZ_INTS(SIZE), LZ_FLOAT32), lz_int(ctx, 100));
    if (lz_check(total)) return false;
    bool added_all = !lz_check(lz_add_(total, x)), added_one = !lz_check(lz_add_(total, lz_select(x, 0, 1)));
    bool doubled = !lz_check(lz_add_(tail, lz_narrow(x, 0, 0, 2)));
    assert_true(data[1] == (doubled ? 2 : 1));
    data[1] = 50;
    double value;
    assert_true(!lz_check_writes(ctx) == (added_all && added_one && doubled));
    if (lz_item(lz_select(total, 0, 1), &value)) return false;
    assert_true(value == 100 + added_all + added_one && data[1] == 50);
    return added_all && added_one && doubled;
}

static int take_turns(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *user) {
    (void)count, (void)user;
    lz_add_(args[0], lz_int(ctx, 1));
    lz_mul_(args[1], lz_int(ctx, 2));
    results[0] = lz_sum_all(lz_mul(args[0], args[1]));
    return lz_check_writes(ctx) ? -1 : 1;
}

static bool transform_overlapping_loans(lz_context *ctx) {
    static float data[3];
    memset(data, 0, sizeof data);
    lz_tensor args[] = {lend_floats(ctx, data, 2, 0), lend_floats(ctx, data + 1, 2, 0)}, products, gradients[2];
    float values[2];
    if (lz_vmap(ctx, (lz_function){take_turns}, (lz_vmap_options){0}, args, 2, &products, 1) != 1 ||
        lz_grad(ctx, (lz_function){take_turns}, args, 2, gradients) || lz_read(gradients[1], values, sizeof values))
        return false;
    assert_true(data[0] == 2 && data[1] == 6 && values[0] == 4 && values[1] == 12);
    return true;
}

TEST(any_allocation_may_fail) {
    bool (*const scenarios[])(lz_context *) = {use_shared_memory, pull_after_a_change, transform_overlapping_loans};
    for (int i = 0; i < COUNT_OF(scenarios); i++)
        for (int64_t nth = 1, has_failed = true; has_failed; nth++) {
            lz_context *ctx = lz_context_create();
            int64_t doomed = memory_allocation_count() + nth;
            memory_fail_at(doomed);
            bool is_done = scenarios[i](ctx);
            has_failed = memory_allocation_count() >= doomed;
            memory_fail_at(0);
            assert_true(is_done || has_failed);
            lz_context_destroy(ctx);
        }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_CONTEXT(intervals_find_what_a_search_of_all_finds),
        WITH_CONTEXT(overlapping_loans_see_each_others_writes),
        WITH_CONTEXT(a_loan_whose_handles_have_gone_keeps_its_values_for_its_readers),
        WITH_CONTEXT(loans_that_do_not_overlap_stay_lazy),
        WITH_CONTEXT(a_program_sees_loans_that_overlap_in_some_runs),
        WITH_CONTEXT(a_pullback_keeps_the_values_that_it_was_made_from),
        WITH_CONTEXT(a_tensor_is_shared_while_its_handle_lives),
        WITH_CONTEXT(a_shared_export_has_the_tensors_strides),
        WITH_CONTEXT(exports_and_pullbacks_may_outlive_their_context),
        WITH_CONTEXT(read_only_loans_are_never_written),
        WITH_CONTEXT(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
