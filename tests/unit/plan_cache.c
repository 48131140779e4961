/* When a sync plans again, and when it does not. */
#include "support/tensors.h"

static float sum_of_range(int64_t start, int64_t count) {
    return (float)(2 * count * start + count * (count - 1)) / 2;
}

/* The sums of two ranges of a ramp. */
static void check_ranges(lz_tensor ramp, int64_t start, int64_t count, int64_t other_start, int64_t other_count) {
    lz_scope scope = lz_scope_begin(context);
    lz_tensor first = lz_sum_all(lz_narrow(ramp, 0, start, count));
    assert_floats(lz_sub(first, lz_sum_all(lz_narrow(ramp, 0, other_start, other_count))),
                  sum_of_range(start, count) - sum_of_range(other_start, other_count));
    lz_scope_end(scope);
}

TEST(a_changing_scalar_and_offset_stop_planning_and_compiling) {
    context->jit = JIT_ALWAYS;
    lz_tensor cache = RAMP(50, 2), row = FLOATS(1, 2);
    int64_t compiles = 0, allocations = 0;
    for (int turn = 0; turn < 50; turn++) {
        if (turn == 3) compiles = counter("compiles"), allocations = memory_allocation_count();
        lz_scope scope = lz_scope_begin(context);
        lz_copy_(lz_select(cache, 0, turn), lz_mul_scalar(row, turn + 0.5));
        assert_ok(lz_sync(context));
        lz_scope_end(scope);
    }
    assert_int_equal(counter("plans"), 2);
    assert_int_equal(counter("plan_hits"), 48);
    assert_int_equal(counter("compiles"), compiles);
    assert_int_equal(memory_allocation_count(), allocations);
    assert_floats(lz_narrow(cache, 0, 48, 2), 48.5f, 97, 49.5f, 99);
}

TEST(a_size_stays_exact_until_its_third_value) {
    lz_tensor x = RAMP(100);
    check_ranges(x, 0, 20, 50, 4);
    check_ranges(x, 0, 21, 50, 4);
    assert_int_equal(counter("plans"), 2);
    for (int count = 22; count < 30; count++) check_ranges(x, 0, count, 50, 4);
    assert_int_equal(counter("plans"), 3);
    check_ranges(x, 0, 1, 50, 4);
    assert_int_equal(counter("plans"), 4);
}

/* A product of squares of ones, which a few dozen runs make worth a plan. */
static void check_product(lz_tensor ones, int64_t start, int64_t side) {
    static float values[400 * 400];
    lz_scope scope = lz_scope_begin(context);
    lz_tensor columns = lz_narrow(ones, 1, 0, side);
    lz_tensor product = lz_mm(lz_narrow(columns, 0, start, side), lz_narrow(columns, 0, 0, side));
    assert_ok(lz_read(product, values, sizeof(float) * (size_t)(side * side)));
    assert_true(values[0] == (float)side && values[side * side - 1] == (float)side);
    lz_scope_end(scope);
}

TEST(sizes_that_keep_coming_back_get_their_own_plan) {
    lz_tensor ones = lz_ones(context, LZ_INTS(500, 500), LZ_FLOAT32);
    assert_ok(lz_eval(ones));
    for (int turn = 0; turn < 4; turn++) check_product(ones, 1 + turn, 380 + turn);
    int64_t plans = counter("plans");
    for (int turn = 0; turn < 20 * (RECENT_SIZES + 1); turn++) check_product(ones, 1, 360 + turn % (RECENT_SIZES + 1));
    assert_int_equal(counter("plans"), plans);

    for (int turn = 0; turn < 40; turn++) check_product(ones, 1, 400);
    assert_int_equal(counter("plans"), plans + 1);
    assert_true(plan_cache_find(&context->devices[HOST]->cache, &context->sync.key, NULL)->miss.was_too_general);
    for (int turn = 0; turn < 40; turn++) check_product(ones, 1 + turn, 400);
    assert_int_equal(counter("plans"), plans + 2);
    assert_int_equal(plan_cache_find(&context->devices[HOST]->cache, &context->sync.key, NULL)->pattern.generality,
                     ANY_STARTS);
}

TEST(extents_that_varied_together_may_part) {
    lz_tensor x = RAMP(100);
    for (int start = 0; start < 5; start++) check_ranges(x, start, 3, start, 4);
    assert_int_equal(counter("plans"), 2);
    for (int start = 0; start < 5; start++) check_ranges(x, start, 3, 9 - start, 4);
    assert_int_equal(counter("plans"), 3);
}

TEST(guards_keep_a_plan_from_overlaps_that_it_did_not_see) {
    static const int shifts[][2] = {{0, 8}, {1, 12}, {2, 9}, {3, 4}, {5, 3}, {6, 6}, {9, 1}};
    for (int i = 0; i < COUNT_OF(shifts); i++) {
        lz_tensor x = RAMP(16), to = lz_narrow(x, 0, shifts[i][1], 4);
        lz_copy_(to, lz_neg(lz_narrow(x, 0, shifts[i][0], 4)));
        float from = (float)shifts[i][0];
        assert_floats(to, -from, -from - 1, -from - 2, -from - 3);
    }
}

TEST(merged_sizes_follow_their_factors) {
    for (int rows = 2; rows < 12; rows++) {
        int columns = 2 + rows * 7 % 5;
        lz_tensor flat = lz_view(lz_neg(RAMP(rows, columns)), LZ_INTS(-1));
        assert_floats(lz_dot(flat, lz_ones_like(flat, LZ_INFER, LZ_PRESERVE_FORMAT)), -sum_of_range(0, rows * columns));
    }
    assert_between(counter("plans"), 3, 5);
}

TEST(the_key_has_edges_and_aliasing) {
    lz_tensor a = FLOATS(5), b = FLOATS(3);
    assert_floats(lz_mul(lz_sub(a, b), a), 10);
    assert_floats(lz_mul(lz_sub(a, b), b), 6);
    assert_floats(lz_mul(lz_sub(a, a), a), 0);
    assert_floats(lz_mul(lz_sub(b, a), b), -6);
    assert_int_equal(counter("plans"), 3);
}

TEST(a_miss_remembers_its_first_difference) {
    assert_ok(lz_eval(lz_neg(RAMP(5))));
    assert_ok(lz_eval(lz_neg(RAMP(7))));
    plan_miss miss = plan_cache_find(&context->devices[HOST]->cache, &context->sync.key, NULL)->miss;
    assert_true(miss.node == 0 && miss.was == 5 && miss.now == 7);
}

static void run_distinct_graph(lz_tensor x, int bits) {
    lz_scope scope = lz_scope_begin(context);
    for (int i = 0; i < 10; i++) x = bits >> i & 1 ? lz_neg(x) : lz_abs(x);
    assert_ok(lz_eval(x));
    lz_scope_end(scope);
}

TEST(the_least_recently_used_plan_goes_first) {
    context->jit = JIT_NEVER;
    lz_tensor x = FLOATS(1);
    for (int i = 1; i < MAX_CACHED_PLANS + 20; i++) {
        run_distinct_graph(x, 0);
        run_distinct_graph(x, i);
    }
    assert_int_equal(context->devices[HOST]->cache.count, MAX_CACHED_PLANS);
    assert_int_equal(counter("plans"), MAX_CACHED_PLANS + 20);
    run_distinct_graph(x, 1);
    assert_int_equal(counter("plans"), MAX_CACHED_PLANS + 21);
}

TEST(ever_changing_shapes_hold_memory_flat) {
    int64_t plans = 0, early_bytes = 0;
    for (int turn = 0; turn < 100000; turn++) {
        if (turn == 10000) plans = counter("plans"), early_bytes = heap_bytes();
        lz_scope scope = lz_scope_begin(context);
        int rows = 2 + turn % 61, columns = 2 + turn % 67;
        assert_floats(lz_sum_all(lz_ones(context, LZ_INTS(rows, columns), LZ_FLOAT32)), (float)(rows * columns));
        lz_scope_end(scope);
    }
    assert_int_equal(counter("plans"), plans);
    assert_between(plans, 3, 20);
    assert_between(heap_bytes(), 1, early_bytes + (1 << 18));
    assert_between(context->nodes.count + context->slot_count, 1, 50);
}

TEST(ever_changing_ragged_batches_hold_memory_flat) {
    lz_tensor rows = RAMP(4000, 1), held = lz_neg(lz_nested_from_offsets(rows, (int64_t[]){0, 1, 3}, 2));
    for (int turn = 0; turn < 3000; turn++) {
        lz_scope scope = lz_scope_begin(context);
        int64_t offsets[] = {0, 3, 3 + turn, 7 + turn, 9 + turn};
        lz_tensor sums = lz_sum(lz_neg(lz_nested_from_offsets(rows, offsets, 3 + turn % 2)), LZ_INTS(1), false);
        assert_floats(lz_select(sums, 0, 2), -sum_of_range(3 + turn, 4));
        lz_scope_end(scope);
    }
    assert_between(counter("plans"), 1, 12);
    assert_between(context->symbols.atom_capacity, 1, 600);
    assert_floats(lz_sum(held, LZ_INTS(1), false), 0, -3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_CONTEXT(a_changing_scalar_and_offset_stop_planning_and_compiling),
        WITH_CONTEXT(a_size_stays_exact_until_its_third_value),
        WITH_CONTEXT(sizes_that_keep_coming_back_get_their_own_plan),
        WITH_CONTEXT(extents_that_varied_together_may_part),
        WITH_CONTEXT(guards_keep_a_plan_from_overlaps_that_it_did_not_see),
        WITH_CONTEXT(merged_sizes_follow_their_factors),
        WITH_CONTEXT(the_key_has_edges_and_aliasing),
        WITH_CONTEXT(a_miss_remembers_its_first_difference),
        WITH_CONTEXT(the_least_recently_used_plan_goes_first),
        WITH_CONTEXT(ever_changing_shapes_hold_memory_flat),
        WITH_CONTEXT(ever_changing_ragged_batches_hold_memory_flat),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
