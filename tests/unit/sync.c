/* What sync points compute, move and keep. */
#include "support/tensors.h"

TEST(a_chain_of_views_copies_nothing) {
    lz_tensor x = RAMP(4, 6);
    lz_tensor chain = lz_select(lz_transpose(lz_narrow(lz_view(x, LZ_INTS(2, 2, 6)), 2, 1, 3), 0, 2), 1, 1);
    assert_ok(lz_eval(lz_keep(chain)));
    assert_int_equal(counter("kernels"), 0);
    assert_floats(lz_neg(chain), -7, -19, -8, -20, -9, -21);
    assert_int_equal(counter("kernels"), 1);
    assert_int_equal(counter("copies"), 0);
    assert_int_equal(counter("bytes_written"), 6 * sizeof(float));
}

TEST(bias_gelu_residual_and_layer_norm_are_one_kernel) {
    lz_tensor x = RAMP(64, 96), residual = RAMP(64, 96), bias = RAMP(96), gain = RAMP(96), shift = RAMP(96);
    assert_ok(lz_eval(lz_layer_norm(lz_add(lz_gelu(lz_add(x, bias)), residual), LZ_INTS(96), gain, shift, 1e-5)));
    assert_int_equal(counter("kernels"), 1);
    assert_int_equal(counter("bytes_written"), 64 * 96 * sizeof(float));
}

TEST(writing_a_row_moves_only_that_row) {
    enum { ROW = 4 * sizeof(float) };
    lz_tensor cache = RAMP(4096, 4);
    lz_copy_(lz_select(cache, 0, 9), FLOATS(1, 2, 3, 4));
    assert_ok(lz_sync(context));
    assert_int_equal(counter("bytes_written"), ROW);

    lz_tensor earlier = lz_neg(cache);
    for (int row = 1; row <= 3; row++) {
        lz_fill_(lz_select(cache, 0, row), lz_int(context, -row));
        assert_ok(lz_sync(context));
        assert_int_equal(counter("bytes_written"), ROW + row * 2 * ROW); /* the row, and what it replaced */
    }
    assert_int_equal(counter("in_place_writes"), 4);
    assert_floats(lz_narrow(lz_select(cache, 1, 0), 0, 0, 5), 0, -1, -2, -3, 16);
    assert_floats(lz_narrow(lz_select(earlier, 1, 0), 0, 0, 5), 0, -4, -8, -12, -16);
}

TEST(a_scatter_saves_only_what_it_hits) {
    lz_tensor x = RAMP(4096), earlier = lz_neg(x);
    lz_scatter_add_(x, 0, INDICES(2, 2, 1), FLOATS(10, 20, 30));
    lz_zero_(lz_narrow(lz_view(x, LZ_INTS(1024, 4)), 0, 1, 1));
    assert_ok(lz_sync(context));
    assert_between(counter("bytes_written"), 1, 200);
    assert_floats(lz_narrow(x, 0, 0, 5), 0, 31, 32, 3, 0);
    assert_floats(lz_narrow(earlier, 0, 0, 5), 0, -1, -2, -3, -4);
}

TEST(an_indexed_write_saves_only_what_it_hits) {
    lz_tensor x = RAMP(4, 3, 64, 8), earlier = lz_neg(x);
    lz_tensor views[] = {x, lz_permute(x, LZ_INTS(0, 3, 2, 1)), lz_slice(x, 2, 1, LZ_UNSET, 2)};
    for (int i = 0; i < COUNT_OF(views); i++) {
        lz_tensor at[] = {INDICES(0, -1), LZ_NONE, INDICES(i, 5)};
        assert_ok(lz_check(lz_index_put_(views[i], at, 3, lz_float(context, 1), true)));
    }
    assert_ok(lz_sync(context));
    assert_between(counter("bytes_written"), 1, 6000); /* of 24,576 */
    lz_tensor at[] = {lz_int(context, 0), lz_int(context, 1), INDICES(0, 1, 2, 5), lz_int(context, 0)};
    assert_floats(lz_index(x, at, 4), 513, 521, 528, 553);
    assert_floats(lz_index(earlier, at, 4), -512, -520, -528, -552);
    assert_floats(lz_sum_all(lz_abs(lz_add(earlier, RAMP(4, 3, 64, 8)))), 0);
}

TEST(a_large_write_leaves_the_old_buffer_to_its_reader) {
    lz_tensor x = FLOATS(1, 2), earlier = lz_neg(x), twin = lz_clone(x, LZ_PRESERVE_FORMAT);
    lz_mul_(x, x);
    assert_ok(lz_sync(context));
    assert_int_equal(counter("bytes_written"), 8);
    assert_floats(x, 1, 4);
    assert_floats(earlier, -1, -2);
    assert_floats(twin, 1, 2);
}

TEST(only_kept_and_asked_tensors_are_computed) {
    lz_tensor x = RAMP(100), kept = lz_keep(lz_neg(x));
    lz_exp(x);
    assert_ok(lz_sync(context));
    assert_int_equal(counter("bytes_written"), 400);
    float values[100];
    assert_ok(lz_read(kept, values, sizeof values));
    assert_true(values[99] == -99);
    assert_int_equal(counter("syncs"), 1);
}

TEST(a_loop_inside_one_scope_does_not_grow_its_graph) {
    lz_tensor x = FLOATS(0, 0), cache = lz_zeros(context, LZ_INTS(1000, 2), LZ_FLOAT32);
    int64_t plans = 0, written = 0;
    for (int i = 0; i < 40; i++) {
        if (i == 10) plans = counter("plans"), written = counter("bytes_written");
        x = lz_add_scalar(x, 1);
        lz_copy_(lz_select(cache, 0, i), x);
        assert_floats(lz_sum_all(cache), (float)((i + 1) * (i + 2)));
    }
    assert_int_equal(counter("plans"), plans);
    assert_between(counter("bytes_written") - written, 1, 30 * 100);
}

TEST(fills_go_through_overlapping_views) {
    lz_tensor x = RAMP(8);
    lz_fill_(lz_as_strided(x, LZ_INTS(2, 3), LZ_INTS(2, 1), 1), lz_int(context, -1));
    lz_fill_(lz_expand(lz_narrow(x, 0, 7, 1), LZ_INTS(5, 3)), lz_int(context, -2));
    lz_zero_(lz_narrow(x, 0, 2, 0));
    assert_floats(x, 0, -1, -1, -1, -1, -1, 6, -2);
    lz_copy_(lz_as_strided(x, LZ_INTS(3, 2), LZ_INTS(2, 3), 0), RAMP(3, 2));
    assert_floats(x, 0, -1, 2, 1, 4, 3, 6, 5);
}

TEST(writes_go_through_parts_and_conjugates) {
    lz_tensor z = lz_complex(FLOATS(1, 2), FLOATS(3, 4));
    lz_copy_(lz_imag(lz_conj(z)), FLOATS(5, 6));
    lz_add_(lz_real(lz_select(z, 0, 1)), lz_int(context, 10));
    lz_tensor parts = lz_as_strided(lz_real(z), LZ_INTS(4), LZ_INTS(1), 0);
    assert_floats(parts, 1, -5, 12, -6);
    lz_zero_(lz_narrow(parts, 0, 1, 2));
    lz_copy_(lz_conj(z), lz_clone(z, LZ_PRESERVE_FORMAT));
    assert_floats(parts, 1, 0, 0, 6);
}

TEST(a_bad_index_spoils_only_what_depends_on_it) {
    lz_tensor x = FLOATS(1, 2, 3), y = FLOATS(5, 6);
    lz_add_(x, x);
    lz_scatter_(x, 0, INDICES(0), FLOATS(7));
    lz_tensor between = lz_keep(lz_neg(x));
    lz_scatter_(x, 0, INDICES(1, 3), FLOATS(8, 9));
    lz_tensor spoiled = lz_neg(x), second = lz_keep(lz_index_select(y, 0, INDICES(-1)));
    lz_add_(y, y);
    assert_error(lz_sync(context), LZ_ERROR_INDEX, "is out of range");
    assert_ok(lz_sync(context));
    assert_floats(x, 7, 4, 6);
    assert_floats(y, 10, 12);
    assert_floats(between, -7, -4, -6);
    assert_error(lz_check(spoiled), LZ_ERROR_INDEX, "index 3");
    assert_error(lz_eval(second), LZ_ERROR_INDEX, "index -1");
}

static int read_in_the_middle(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *seen) {
    (void)ctx, (void)count;
    lz_tensor square = lz_keep(lz_mul(args[0], args[0]));
    lz_status status = lz_item(lz_sum_all(square), seen);
    results[0] = lz_sum_all(square);
    return status ? -1 : 1;
}

static int leak_argument(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *leaked) {
    (void)ctx, (void)count;
    if (!is_none(*(lz_tensor *)leaked)) return lz_check(*(lz_tensor *)leaked) ? -1 : 0;
    results[0] = *(lz_tensor *)leaked = lz_keep(lz_neg(args[0]));
    return 1;
}

TEST(a_sync_inside_a_transform_keeps_the_graph) {
    double seen;
    lz_tensor x = FLOATS(1, 2), result, leaked = LZ_NONE;
    assert_ok(lz_grad(context, (lz_function){read_in_the_middle, &seen}, &x, 1, &result));
    assert_true(seen == 5);
    assert_floats(result, 2, 4);
    lz_vmap(context, (lz_function){read_in_the_middle, &seen}, (lz_vmap_options){0}, &x, 1, &result, 1);
    assert_error(lz_error_status(context), LZ_ERROR_ARGUMENT, "batched");
    assert_int_equal(lz_vmap(context, (lz_function){leak_argument, &leaked}, (lz_vmap_options){0}, &x, 1, &result, 1),
                     1);
    assert_floats(result, -1, -2);
    assert_int_equal(lz_vmap(context, (lz_function){leak_argument, &leaked}, (lz_vmap_options){0}, &x, 1, &result, 1),
                     -1);
    assert_error(lz_error_status(context), LZ_ERROR_ARGUMENT, "escaped");
}

TEST(a_million_ops_with_no_sync_hold_memory_flat) {
    lz_tensor total = lz_zeros(context, LZ_INTS(2), LZ_FLOAT32), one = FLOATS(1, -1);
    assert_ok(lz_eval(total));
    int64_t early_bytes = 0;
    for (int i = 0; i < 1000000; i++) {
        if (i == 100000) early_bytes = heap_bytes();
        lz_add_(total, one);
    }
    assert_between(heap_bytes(), 1, early_bytes + (1 << 20));
    assert_between(context->nodes.count, 1, 2 * NODE_BUDGET);
    assert_between(counter("plans"), 1, 4);
    assert_floats(total, 1e6f, -1e6f);
}

TEST(the_budget_reaches_tensors_that_only_a_scope_holds) {
    lz_tensor x = FLOATS(0);
    for (int i = 0; i < 3 * NODE_BUDGET; i++) {
        lz_scope turn = lz_scope_begin(context);
        x = lz_scope_return(turn, lz_add_scalar(x, 1));
    }
    assert_between(counter("syncs"), 3, 7);
    assert_floats(x, 3 * NODE_BUDGET);
}

TEST(pending_work_does_not_hoard_its_inputs) {
    enum { PIECE = BYTE_BUDGET / 8 };
    void *zeros = calloc(1, PIECE);
    lz_tensor total = FLOATS(1);
    for (int i = 0; i < 12; i++) {
        lz_scope turn = lz_scope_begin(context);
        lz_add_(total, lz_select(lz_from_data(context, zeros, LZ_INTS(PIECE / 4), LZ_FLOAT32), 0, i));
        lz_scope_end(turn);
    }
    free(zeros);
    assert_between(counter("peak_bytes"), 1, BYTE_BUDGET + 3 * PIECE);
    assert_floats(total, 1);
}

TEST(a_failed_allocation_loses_nothing) {
    for (int64_t nth = 1;; nth++) {
        lz_context_destroy(context);
        context = lz_context_create();
        context->jit = JIT_NEVER;
        lz_tensor x = RAMP(16), earlier = lz_neg(x), kept = lz_keep(lz_sum_all(x));
        lz_scatter_(x, 0, INDICES(1), FLOATS(9));
        int64_t failing = memory_allocation_count() + nth;
        memory_fail_at(failing);
        lz_status status = lz_sync(context);
        memory_fail_at(0);
        bool has_failed = memory_allocation_count() >= failing;
        assert_true(status == LZ_OK || (has_failed && status == LZ_ERROR_MEMORY));
        assert_floats(lz_narrow(x, 0, 0, 3), 0, 9, 2);
        assert_floats(lz_narrow(earlier, 0, 0, 3), 0, -1, -2);
        assert_floats(kept, 120);
        if (!has_failed) break;
    }
}

TEST(a_dump_runs_nothing) {
    lz_tensor y = lz_exp(RAMP(3));
    assert_non_null(strstr(lz_dump(context, &y, 1, LZ_STAGE_GRAPH), "exp"));
    for (lz_stage stage = LZ_STAGE_OPTIMIZED; stage <= LZ_STAGE_DOT; stage++)
        assert_non_null(lz_dump(context, &y, 1, stage));
    assert_int_equal(counter("kernels"), 0);
    assert_null(lz_dump(context, &y, 1, 99));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_CONTEXT(a_chain_of_views_copies_nothing),
        WITH_CONTEXT(bias_gelu_residual_and_layer_norm_are_one_kernel),
        WITH_CONTEXT(writing_a_row_moves_only_that_row),
        WITH_CONTEXT(a_scatter_saves_only_what_it_hits),
        WITH_CONTEXT(an_indexed_write_saves_only_what_it_hits),
        WITH_CONTEXT(a_large_write_leaves_the_old_buffer_to_its_reader),
        WITH_CONTEXT(only_kept_and_asked_tensors_are_computed),
        WITH_CONTEXT(a_loop_inside_one_scope_does_not_grow_its_graph),
        WITH_CONTEXT(fills_go_through_overlapping_views),
        WITH_CONTEXT(writes_go_through_parts_and_conjugates),
        WITH_CONTEXT(a_bad_index_spoils_only_what_depends_on_it),
        WITH_CONTEXT(a_sync_inside_a_transform_keeps_the_graph),
        WITH_CONTEXT(a_million_ops_with_no_sync_hold_memory_flat),
        WITH_CONTEXT(the_budget_reaches_tensors_that_only_a_scope_holds),
        WITH_CONTEXT(pending_work_does_not_hoard_its_inputs),
        WITH_CONTEXT(a_failed_allocation_loses_nothing),
        WITH_CONTEXT(a_dump_runs_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
