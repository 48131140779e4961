/* What only C callers see of the ops: messages, statuses, lists of parts, out forms and failed allocations. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <string.h>

#include "lazuli.h"
#include "support/memory.h"

#include <cmocka.h>

static lz_context *ctx;

static int create_context(void **state) {
    (void)state;
    return !(ctx = lz_context_create());
}

static int destroy_context(void **state) {
    (void)state;
    lz_context_destroy(ctx);
    return 0;
}

/* 0, 1, 2 ... as float32. */
static lz_tensor counting(lz_ints shape) {
    static float values[256];
    for (int i = 0; i < COUNT_OF(values); i++) values[i] = (float)i;
    return lz_from_data(ctx, values, shape, LZ_FLOAT32);
}

static lz_tensor nested_rows(int64_t first, int64_t second, int64_t width) {
    return lz_nested_tensor(ctx, (lz_tensor[]){counting(LZ_INTS(first, width)), counting(LZ_INTS(second, width))}, 2);
}

#define assert_values(t, ...) \
    do { \
        float expected[] = {__VA_ARGS__}, got[COUNT_OF(expected)]; \
        assert_int_equal(lz_read((t), got, sizeof got), LZ_OK); \
        assert_memory_equal(got, expected, sizeof got); \
    } while (0)

static void assert_refused(lz_tensor t, lz_status status, const char *message) {
    lz_status got = lz_check(t);
    if (got != status || !strstr(lz_error(ctx), message)) fail_msg("status %d: %s", got, lz_error(ctx));
}

static void errors_name_the_op_the_shapes_and_the_cause(void **state) {
    (void)state;
    lz_tensor x = counting(LZ_INTS(3, 4)), y = counting(LZ_INTS(5, 3));
    assert_refused(lz_add(x, y), LZ_ERROR_ARGUMENT, "add: shapes [3, 4] and [5, 3] cannot be broadcast");
    assert_refused(lz_exp(lz_mm(x, y)), LZ_ERROR_ARGUMENT, "mm: shapes [3, 4] and [5, 3] cannot be multiplied");
    assert_refused(lz_mm(y, lz_to(x, LZ_FLOAT64)), LZ_ERROR_ARGUMENT, "float32[5, 3] and float64[3, 4]");
    assert_refused(lz_sum(x, LZ_INTS(2), false), LZ_ERROR_INDEX, "sum: dimension 2 is out of range");
    assert_refused(lz_select(x, 1, 4), LZ_ERROR_INDEX, "index 4 is out of range for dimension 1 of [3, 4]");
    assert_refused(lz_view(lz_transpose(x, 0, 1), LZ_INTS(12)), LZ_ERROR_ARGUMENT, "use reshape");
    assert_refused(lz_einsum("ij,j?", (lz_tensor[]){y, x}, 2), LZ_ERROR_ARGUMENT, "not valid at position 4");
    assert_refused(lz_add(nested_rows(2, 4, 3), nested_rows(2, 5, 3)), LZ_ERROR_ARGUMENT,
                   "component 1 has shapes [4, 3] and [5, 3]");
}

static void extreme_integers_are_refused_or_clamped(void **state) {
    (void)state;
    lz_tensor x = counting(LZ_INTS(3, 4)), image = counting(LZ_INTS(1, 1, 4, 4)), one = lz_int(ctx, 1);
    const int64_t extremes[] = {INT64_MAX, INT64_MIN + 1};
    for (int i = 0; i < COUNT_OF(extremes); i++) {
        int64_t n = extremes[i];
        lz_tensor refused[] = {
            lz_zeros(ctx, LZ_INTS(n, n), LZ_INFER),
            lz_narrow(x, 0, n, n),
            lz_select(x, n, 0),
            lz_select_at(x, 0, lz_int(ctx, n)),
            lz_as_strided(x, LZ_INTS(9, 9), LZ_INTS(n, n), n),
            lz_expand(x, LZ_INTS(n, n, 3, 4)),
            lz_reshape(x, LZ_INTS(n, n, -1)),
            lz_unfold(x, 0, n, n),
            lz_repeat(x, LZ_INTS(n, n)),
            lz_pad(x, LZ_INTS(n, n), LZ_PAD_CONSTANT, LZ_NONE),
            lz_pad(x, LZ_INTS(n, n), LZ_PAD_REPLICATE, LZ_NONE),
            lz_topk(x, n, 0, true).values,
            lz_arange(one, lz_int(ctx, n), one, LZ_INFER),
            lz_linspace(one, one, n, LZ_INFER),
            lz_conv2d(image, image, LZ_NONE, LZ_INTS(n), LZ_INTS(n), LZ_INTS(n), 1),
            lz_conv2d(image, image, LZ_NONE, LZ_NO_INTS, LZ_NO_INTS, LZ_NO_INTS, n),
            lz_nested_from_offsets(x, (int64_t[]){0, n}, 1),
            lz_nested_from_padded(x, (int64_t[]){n, n, n}, 3),
        };
        for (int k = 0; k < COUNT_OF(refused); k++)
            if (lz_check(refused[k]) == LZ_OK) fail_msg("case %d was accepted", k);
        assert_int_equal(lz_numel(lz_diagonal(x, n, 0, 1)), 0);
    }
    assert_values(lz_slice(x, 0, INT64_MIN + 1, INT64_MAX, INT64_MAX), 0, 1, 2, 3);
    assert_values(lz_sum_all(lz_tril(x, INT64_MAX)), 66);
}

static void missing_arguments_are_errors(void **state) {
    (void)state;
    lz_tensor x = counting(LZ_INTS(2, 2));
    lz_tensor refused[] = {
        lz_exp(LZ_NONE),
        lz_add(LZ_NONE, x),
        lz_where(x, LZ_NONE, x),
        lz_clamp(x, LZ_NONE, LZ_NONE),
        lz_cat(NULL, 2, 0),
        lz_stack((lz_tensor[]){x, LZ_NONE}, 2, 0),
        lz_einsum(NULL, &x, 1),
        lz_permute(x, (lz_ints){NULL, 2}),
        lz_zeros(NULL, LZ_INTS(2), LZ_INFER),
        lz_zeros(ctx, LZ_INTS(2), (lz_dtype)99),
        lz_nested_tensor(ctx, NULL, 1),
        lz_nested_from_offsets(x, NULL, 1),
        lz_sort(LZ_NONE, 0, false).indices,
    };
    for (int k = 0; k < COUNT_OF(refused); k++)
        if (lz_check(refused[k]) == LZ_OK) fail_msg("case %d was accepted", k);
}

static void split_counts_every_part_and_fills_those_that_fit(void **state) {
    (void)state;
    lz_tensor x = counting(LZ_INTS(7)), parts[3] = {0};
    assert_int_equal(lz_split(x, 3, 0, NULL, 0), 3);
    assert_int_equal(lz_split(x, 3, 0, parts, 2), 3);
    assert_null(parts[2].context);
    assert_values(parts[1], 3, 4, 5);
    assert_int_equal(lz_chunk(x, 3, 0, parts, 3), 3);
    assert_values(parts[2], 6);
    assert_int_equal(lz_split_with_sizes(x, LZ_INTS(3, 3), 0, parts, 3), -1);
    assert_non_null(strstr(lz_error(ctx), "must add up to 7"));
}

static void out_resizes_only_an_empty_tensor(void **state) {
    (void)state;
    lz_tensor x = counting(LZ_INTS(2, 2)), out = lz_empty(ctx, LZ_INTS(0), LZ_FLOAT32);
    assert_int_equal(lz_check(lz_out_(out, lz_mm(x, x))), LZ_OK);
    assert_int_equal(lz_dim(out), 2);
    assert_refused(lz_out_(out, lz_sum_all(x)), LZ_ERROR_ARGUMENT, "shapes [2, 2] and [] differ");
    assert_int_equal(lz_sync(ctx), LZ_ERROR_ARGUMENT);
    assert_refused(lz_out_(out, lz_to(x, LZ_FLOAT64)), LZ_ERROR_ARGUMENT, "the dtypes must be equal");
    assert_int_equal(lz_sync(ctx), LZ_ERROR_ARGUMENT);
    assert_values(out, 2, 3, 6, 11);
}

static int sum_of_window(lz_context *context, const lz_tensor *args, int count, lz_tensor *results, void *user) {
    (void)count, (void)user;
    lz_tensor end = lz_add(args[1], lz_int(context, 3));
    lz_tensor positions = lz_arange(args[1], end, lz_int(context, 1), LZ_FLOAT32);
    results[0] = lz_add(lz_sum_all(lz_mul(lz_slice_at(args[0], 0, args[1], end, 1), positions)),
                        lz_mean_all(lz_reshape(lz_narrow_at(args[0], 0, lz_int(context, 0), end), LZ_INTS(-1, 1))));
    return 1;
}

static void positions_stay_run_time_integers(void **state) {
    (void)state;
    lz_program *program = lz_compile(ctx, (lz_function){sum_of_window, NULL});
    lz_tensor x = counting(LZ_INTS(40)), result;
    for (int at = 2; at < 30; at++) {
        assert_int_equal(lz_run(ctx, program, (lz_tensor[]){x, lz_int(ctx, at)}, 2, &result, 1), 1);
        assert_values(result, (float)(3 * (at + 1) * (at + 1) + 2) + (float)(at + 2) / 2);
    }
    assert_int_equal(lz_counter(ctx, "traces"), 1);
    lz_program_destroy(program);
}

static void batches_of_any_lengths_share_plans(void **state) {
    (void)state;
    int64_t plans = 0;
    for (int n = 2; n < 30; n++) {
        if (n == 10) plans = lz_counter(ctx, "plans");
        lz_tensor longest = lz_amax(nested_rows(n, n % 2 ? n : n + 5, 2), LZ_INTS(1, 2), false);
        assert_values(longest, (float)(2 * n - 1), (float)(2 * (n % 2 ? n : n + 5) - 1));
    }
    assert_int_equal(lz_counter(ctx, "plans"), plans);
}

static void components_can_be_sliced_and_joined(void **state) {
    (void)state;
    lz_tensor all = lz_cat((lz_tensor[]){nested_rows(1, 2, 1), nested_rows(3, 0, 1)}, 2, 0);
    assert_int_equal(lz_size(all, 1), LZ_RAGGED);
    assert_int_equal(lz_component_size(all, -2, 1), 3);
    assert_values(lz_nested_values(all), 0, 0, 1, 0, 1, 2);
    assert_values(lz_nested_values(lz_slice(all, 0, 0, LZ_UNSET, 2)), 0, 0, 1, 2);
    assert_values(lz_nested_values(lz_slice(all, 1, -2, LZ_UNSET, 1)), 0, 0, 1, 1, 2);
    assert_int_equal(lz_size(lz_nested_tensor(ctx, NULL, 0), 0), 0);
}

/* Records one op of each family, and returns whether all of them were. */
static bool record_many_ops(void) {
    lz_tensor x = counting(LZ_INTS(4, 4)), image = lz_view(x, LZ_INTS(1, 1, 4, 4)), rows = nested_rows(2, 3, 4);
    lz_tensor index = lz_argmax(x, 1, false), z = lz_complex(x, x), two = lz_int(ctx, 2);
    lz_tensor results[] = {
        lz_softplus(lz_floor_divide(lz_sigmoid(lz_pow(x, two)), lz_clamp(x, two, LZ_NONE))),
        lz_std(lz_logsumexp(lz_cumsum(lz_sort(x, 0, true).values, 1), LZ_INTS(0), true), LZ_NO_INTS, 1, false),
        lz_prod(lz_log2(z), LZ_NO_INTS, false),
        lz_einsum("ij,jj,jk", (lz_tensor[]){x, lz_tensordot(x, x, LZ_INTS(0), LZ_INTS(1)), lz_addmm(x, x, x, 2, 3)}, 3),
        lz_cross_entropy(lz_embedding(index, x), index, lz_select(x, 0, 1), 1, LZ_REDUCE_MEAN, 0.1),
        lz_scaled_dot_product_attention(rows, lz_layer_norm(rows, LZ_INTS(4), LZ_NONE, LZ_NONE, NAN), rows, LZ_NONE,
                                        true, NAN),
        lz_avg_pool2d(lz_conv2d(image, image, LZ_NONE, LZ_NO_INTS, LZ_INTS(2), LZ_NO_INTS, 1), LZ_INTS(2), LZ_NO_INTS,
                      LZ_INTS(1), true, false),
        lz_adaptive_avg_pool2d(lz_pad(image, LZ_INTS(1, -1, 2, 2), LZ_PAD_REFLECT, LZ_NONE), LZ_INTS(3)),
        lz_to_padded_tensor(lz_narrow(lz_cat((lz_tensor[]){rows, lz_slice(rows, 1, 1, 3, 1)}, 2, 0), 0, 1, 2), two),
        lz_stack((lz_tensor[]){lz_linspace(two, two, 4, LZ_INFER), lz_randn(ctx, LZ_INTS(4), LZ_INFER)}, 2, 0),
        lz_index_add_(lz_scatter_(lz_repeat(x, LZ_INTS(1, 2)), 0, lz_unsqueeze(index, 0), two), 1, index, x),
        lz_out_(lz_empty(ctx, LZ_INTS(0), LZ_FLOAT32), lz_reshape(lz_transpose(x, 0, 1), LZ_INTS(-1))),
    };
    for (int k = 0; k < COUNT_OF(results); k++) {
        lz_status status = lz_check(results[k]);
        if (status != LZ_OK && status != LZ_ERROR_MEMORY) fail_msg("case %d: %s", k, lz_error(ctx));
        if (status) return false;
    }
    return true;
}

static void any_allocation_may_fail(void **state) {
    int failures = 0;
    for (bool was_reached = true; was_reached; failures++) {
        destroy_context(state);
        assert_int_equal(create_context(state), 0);
        int64_t doomed = memory_allocation_count() + failures + 1;
        memory_fail_at(doomed);
        bool succeeded = record_many_ops();
        was_reached = memory_allocation_count() >= doomed;
        memory_fail_at(0);
        assert_true(succeeded || was_reached);
    }
    assert_true(failures > 10);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, create_context, destroy_context)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(errors_name_the_op_the_shapes_and_the_cause),
        TEST(extreme_integers_are_refused_or_clamped),
        TEST(missing_arguments_are_errors),
        TEST(split_counts_every_part_and_fills_those_that_fit),
        TEST(out_resizes_only_an_empty_tensor),
        TEST(positions_stay_run_time_integers),
        TEST(batches_of_any_lengths_share_plans),
        TEST(components_can_be_sliced_and_joined),
        TEST(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
