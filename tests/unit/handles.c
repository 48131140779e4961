/* Scopes, handles, errors, settings and loans. */
#include "support/tensors.h"

TEST(a_scope_frees_what_was_not_kept) {
    lz_scope scope = lz_scope_begin(context);
    lz_tensor dropped = RAMP(100), kept = lz_keep(lz_keep(RAMP(10)));
    assert_int_equal(counter("live_bytes"), 440);
    lz_scope_end(scope);
    assert_int_equal(counter("live_bytes"), 40);
    RAMP(0); /* takes the dropped handle's slot */
    assert_error(lz_check(dropped), LZ_ERROR_ARGUMENT, "stale");
    lz_release(kept);
    assert_ok(lz_check(kept));
    lz_release(kept);
    assert_error(lz_check(kept), LZ_ERROR_ARGUMENT, "stale");
    assert_int_equal(counter("live_bytes"), 0);
    assert_int_equal(counter("peak_bytes"), 440);
}

TEST(scopes_nest_and_end_once) {
    lz_scope outer = lz_scope_begin(context), inner = lz_scope_begin(context);
    lz_tensor returned = lz_scope_return(inner, lz_neg(FLOATS(1, 2)));
    assert_floats(returned, -1, -2);
    lz_scope unfinished = lz_scope_begin(context);
    lz_tensor inside = FLOATS(3);
    lz_scope_end(inner);
    assert_ok(lz_check(inside));
    lz_scope_end(outer);
    assert_int_equal(lz_dim(returned), -1);
    assert_int_equal(lz_dim(inside), -1);
    lz_tensor later = FLOATS(4);
    lz_scope_end(unfinished);
    assert_floats(later, 4);
}

TEST(a_long_chain_is_freed_without_recursion) {
    composite no_flush = composite_begin(context, "chain");
    lz_tensor x = FLOATS(1);
    for (int i = 0; i < 200000; i++) {
        lz_scope turn = lz_scope_begin(context);
        lz_tensor next = lz_keep(lz_neg(x));
        if (i) lz_release(x);
        lz_scope_end(turn);
        x = next;
    }
    lz_release(x);
    composite_end(no_flush, FLOATS(0));
    assert_int_equal(context->nodes.pending, 0);
    assert_ok(lz_sync(context));
    assert_between(context->nodes.count, 1, 10);
}

TEST(the_first_error_is_passed_on) {
    lz_tensor bad = lz_add(RAMP(2), RAMP(3));
    lz_select(RAMP(2), 5, 0);
    int64_t allocations = memory_allocation_count();
    lz_tensor later = lz_exp(lz_mul(bad, bad));
    assert_int_equal(memory_allocation_count(), allocations);
    assert_error(lz_eval(later), LZ_ERROR_ARGUMENT, "add: ");
    assert_null(lz_device_of(later));
    for (int i = 0; i < 2 * REMEMBERED_ERRORS; i++) lz_size(RAMP(2), 7);
    assert_error(lz_check(later), LZ_ERROR_ARGUMENT, "long ago");
    assert_floats(lz_neg(FLOATS(1)), -1);
}

TEST(a_failed_write_is_reported_once) {
    lz_tensor x = FLOATS(1, 2);
    lz_add_(x, RAMP(3));
    assert_error(lz_sync(context), LZ_ERROR_ARGUMENT, "add_");
    assert_floats(x, 1, 2);
    lz_copy_(lz_expand(x, LZ_INTS(2, 2)), RAMP(2, 2));
    assert_error(lz_check_writes(context), LZ_ERROR_ARGUMENT, "more than one element");
    assert_ok(lz_sync(context));
}

TEST(bad_data_is_refused) {
    float two[2];
    double value;
    lz_context *other = lz_context_create();
    assert_error(lz_check(lz_add(FLOATS(1), ramp_in(other, LZ_INTS(1)))), LZ_ERROR_ARGUMENT, "different contexts");
    lz_context_destroy(other);
    assert_error(lz_check(lz_add(FLOATS(1), LZ_NONE)), LZ_ERROR_ARGUMENT, "LZ_NONE");
    assert_error(lz_check(lz_from_data(context, two, LZ_INTS(-1), LZ_FLOAT32)), LZ_ERROR_ARGUMENT, "negative");
    assert_error(lz_check(lz_from_data(context, NULL, LZ_INTS(1), LZ_FLOAT32)), LZ_ERROR_ARGUMENT, "NULL");
    assert_error(lz_check(lz_from_data(context, two, LZ_INTS(1 << 30, 1 << 30), LZ_INT8)), LZ_ERROR_LIMIT, "2^48");
    assert_error(lz_read(RAMP(3), two, sizeof two), LZ_ERROR_ARGUMENT, "12 bytes, not 8");
    assert_error(lz_item(RAMP(3), &value), LZ_ERROR_ARGUMENT, "[3]");
    assert_error(lz_set_device(context, "abacus"), LZ_ERROR_DEVICE, "abacus");
    assert_string_equal(lz_device(context), "cpu");
    assert_int_equal(counter("nothing"), -1);
}

TEST(items_come_in_every_dtype) {
    double large;
    lz_tensor greatest = lz_full(LZ_NO_INTS, lz_uint(context, UINT64_MAX), LZ_UINT64);
    assert_ok(lz_item(greatest, &large));
    assert_true(large == 0x1p64);
    assert_int_equal(lz_item_int(greatest, &(int64_t){0}), LZ_ERROR_ARGUMENT);
    for (int dtype = 0; dtype < DTYPE_COUNT; dtype++) {
        if (dtype == LZ_BOOL || is_unsigned(dtype)) continue;
        lz_tensor t = lz_select(lz_to(FLOATS(1, -7), dtype), 0, 1);
        double real;
        int64_t integer;
        assert_ok(lz_item(t, &real));
        assert_ok(lz_item_int(t, &integer));
        assert_true(real == -7 && integer == -7);
    }
    int64_t integer;
    assert_ok(lz_item_int(lz_int(context, INT64_MIN), &integer));
    assert_true(integer == INT64_MIN);
    assert_error(lz_item_int(lz_float(context, 1e30), &integer), LZ_ERROR_ARGUMENT, "does not fit");
}

static void reopen_with(const char *name, const char *value) {
    char *old = getenv(name) ? strdup(getenv(name)) : NULL;
    lz_context_destroy(context);
    setenv(name, value, 1);
    context = lz_context_create();
    old ? setenv(name, old, 1) : unsetenv(name);
    free(old);
}

TEST(a_setting_that_means_nothing_is_named) {
    static const char *const cases[][2] = {
        {"LAZULI_JIT", "sometimes"},   {"LAZULI_EAGER", "false"},
        {"LAZULI_MAX_ISA", "avx"},     {"LAZULI_CACHE_BYTES", "lots"},
        {"LAZULI_CACHE_BYTES", "-1"},  {"LAZULI_CACHE_BYTES", "1,5G"},
        {"LAZULI_CACHE_BYTES", "nan"}, {"LAZULI_CC_TIMEOUT", "0"},
        {"LAZULI_CC_TIMEOUT", "5m"},   {"LAZULI_OPENCL_WITHOUT", "float64,subgroup"}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        reopen_with(cases[i][0], cases[i][1]);
        assert_error(lz_sync(context), LZ_ERROR_ARGUMENT, cases[i][0]);
    }
    reopen_with("LAZULI_JIT", "Never");
    assert_ok(lz_sync(context));
}

TEST(a_pretended_machine_must_be_a_possible_one) {
    static const char *const bad[] = {"64",
                                      "threads",
                                      "threads=",
                                      "threads=0",
                                      "threads=-2",
                                      "threads=many",
                                      "threads=2.5",
                                      "threads=100000",
                                      "threads=2 l1_bytes=1K",
                                      "cores=4",
                                      "=4",
                                      "vector_bytes=24",
                                      "l1_bytes=nan",
                                      "l2_bytes=1T",
                                      "threads=4,l3_bytes=8M"};
    for (int i = 0; i < COUNT_OF(bad); i++) {
        reopen_with("LAZULI_TARGET", bad[i]);
        assert_error(lz_sync(context), LZ_ERROR_ARGUMENT, "LAZULI_TARGET");
    }
}

TEST(a_pretended_machine_sets_only_what_it_names) {
    reopen_with("LAZULI_TARGET", "L2_bytes=1.5M, threads=64");
    assert_ok(lz_sync(context));
    pretended_machine m = context->journal.pretended;
    assert_memory_equal(&m, (&(pretended_machine){.threads = 64, .l2_bytes = 3 << 19}), sizeof m);
}

TEST(verifying_is_a_switch) {
    reopen_with("LAZULI_VERIFY", "yes");
    assert_error(lz_sync(context), LZ_ERROR_ARGUMENT, "LAZULI_VERIFY");
    reopen_with("LAZULI_VERIFY", "0");
    assert_false(context->journal.verifies);
    reopen_with("LAZULI_VERIFY", "1");
    assert_true(context->journal.verifies);
}

TEST(settings_come_from_the_environment) {
    reopen_with("LAZULI_DEVICE", "abacus");
    assert_int_not_equal(lz_sync(context), LZ_OK);
    assert_non_null(strstr(lz_error(context), "LAZULI_DEVICE"));
    assert_ok(lz_set_device(context, "cpu"));
    assert_ok(lz_sync(context));

    reopen_with("LAZULI_EAGER", "1");
    lz_tensor x = lz_neg(lz_neg(FLOATS(1, 2)));
    assert_int_equal(counter("syncs"), 2);
    assert_error(lz_check(lz_index_select(x, 0, INDICES(2))), LZ_ERROR_INDEX, "index 2");
    assert_floats(x, 1, 2);
}

static void count_release(void *count) {
    ++*(int *)count;
}

TEST(lent_memory_is_written_in_place) {
    float data[] = {1, 2, 3, 4};
    int releases = 0;
    lz_scope scope = lz_scope_begin(context);
    lz_tensor reversed = lz_lend(context, data + 3, LZ_INTS(4), LZ_INTS(-1), LZ_FLOAT32, count_release, &releases);
    lz_tensor before = lz_neg(reversed);
    lz_mul_(reversed, FLOATS(1, 10, 100, 1000));
    assert_ok(lz_sync(context));
    assert_true(data[0] == 1000 && data[3] == 4);
    assert_floats(before, -4, -3, -2, -1);
    lz_zero_(lz_select(reversed, 0, 0));
    lz_scope_end(scope);
    assert_int_equal(releases, 0);
    assert_ok(lz_sync(context));
    assert_true(data[3] == 0);
    assert_int_equal(releases, 1);
}

TEST(ending_a_loan_moves_to_a_copy) {
    float data[] = {1, 2};
    int releases = 0;
    lz_tensor x = lz_lend(context, data, LZ_INTS(2), LZ_NO_INTS, LZ_FLOAT32, count_release, &releases);
    lz_tensor reader = lz_neg(x);
    assert_ok(lz_end_loan(x));
    assert_int_equal(releases, 1);
    data[0] = 9;
    assert_floats(lz_add_(x, x), 2, 4);
    assert_floats(reader, -1, -2);
    assert_true(data[1] == 2);
    assert_error(lz_check(lz_lend(context, (char *)data + 1, LZ_INTS(1), LZ_NO_INTS, LZ_FLOAT32, NULL, NULL)),
                 LZ_ERROR_ARGUMENT, "aligned");
}

TEST(idle_buffers_are_reused_and_bounded) {
    counters counts = {0};
    failure f = {0};
    buffer_pool pool = {.device = cpu_device(), .counts = &counts};
    buffer *a = buffer_acquire(&pool, 1 << 20, &f), *b = buffer_acquire(&pool, 1 << 20, &f);
    assert_int_not_equal((uintptr_t)a->memory.data % 4096, (uintptr_t)b->memory.data % 4096);
    assert_int_equal((uintptr_t)b->memory.data % CACHE_LINE, 0);
    buffer_release(&pool, a);
    assert_ptr_equal(buffer_acquire(&pool, (1 << 20) - 100, &f), a);
    buffer_release(&pool, a);
    buffer_release(&pool, b);
    for (size_t bytes = 1; bytes < 30 << 20; bytes += bytes / 7 + 1) {
        buffer *c = buffer_acquire(&pool, bytes, &f);
        assert_between(c->capacity, bytes, bytes + bytes / 4 + CACHE_LINE);
        buffer_release(&pool, c);
        assert_between(pool.idle_bytes, 0, pool.peak_bytes + (16 << 20));
    }
    buffer_pool_drain(&pool);
    assert_int_equal(counts.live_bytes, 0);
}

int main(void) {
    setenv("OCL_ICD_VENDORS", "/nonexistent", 1); /* an unknown device's error would load every OpenCL driver */
    const struct CMUnitTest tests[] = {
        WITH_CONTEXT(a_scope_frees_what_was_not_kept),
        WITH_CONTEXT(scopes_nest_and_end_once),
        WITH_CONTEXT(a_long_chain_is_freed_without_recursion),
        WITH_CONTEXT(the_first_error_is_passed_on),
        WITH_CONTEXT(a_failed_write_is_reported_once),
        WITH_CONTEXT(bad_data_is_refused),
        WITH_CONTEXT(items_come_in_every_dtype),
        WITH_CONTEXT(a_setting_that_means_nothing_is_named),
        WITH_CONTEXT(a_pretended_machine_must_be_a_possible_one),
        WITH_CONTEXT(a_pretended_machine_sets_only_what_it_names),
        WITH_CONTEXT(verifying_is_a_switch),
        WITH_CONTEXT(settings_come_from_the_environment),
        WITH_CONTEXT(lent_memory_is_written_in_place),
        WITH_CONTEXT(ending_a_loan_moves_to_a_copy),
        WITH_CONTEXT(idle_buffers_are_reused_and_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
