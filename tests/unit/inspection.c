/* Saved programs, labels and reports through the C interface, also when memory runs out. */
#include <stdio.h>
#include <unistd.h>

#include "tests/unit/support/tensors.h"

static int scale_rows(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *weight) {
    (void)count;
    LZ_HERE(ctx);
    results[0] = lz_sum(lz_mul(lz_mul(args[0], *(lz_tensor *)weight), args[1]), LZ_INTS(1), false);
    lz_label(ctx, NULL);
    return 1;
}

static lz_tensor rows(lz_context *ctx, int64_t first, int64_t second) {
    return lz_nested_from_offsets(ramp_in(ctx, LZ_INTS(first + second, 2)), (int64_t[]){0, first, first + second}, 2);
}

static lz_program *loaded;

/* Returns whether all went well, in which case `found` has the result. */
static bool save_load_and_report(lz_context *ctx, const char *path, float *found) {
    lz_tensor weight = lz_name(ramp_in(ctx, LZ_INTS(2)), "weight"), result, examples[2];
    lz_program *original = lz_compile(ctx, (lz_function){scale_rows, &weight});
    bool is_saved = !lz_program_save(original, (lz_tensor[]){rows(ctx, 2, 3), lz_float(ctx, 1)}, 2, path);
    lz_program_destroy(original);
    loaded = is_saved ? lz_program_load(ctx, path) : NULL;
    lz_profile_start(ctx);
    return loaded && lz_program_examples(loaded, examples, 2) == 2 &&
           lz_program_dump(loaded, examples, 2, LZ_STAGE_GRAPH) &&
           lz_run(ctx, loaded, (lz_tensor[]){rows(ctx, 3, 1), lz_float(ctx, 2)}, 2, &result, 1) == 1 &&
           lz_sync_log(ctx) && lz_profile_report(ctx, LZ_PROFILE_TABLE) && lz_profile_report(ctx, LZ_PROFILE_TRACE) &&
           lz_profile_report(ctx, LZ_PROFILE_DOT) && !lz_read(result, found, 4 * sizeof *found);
}

TEST(any_allocation_may_fail) {
    char path[] = "/tmp/lazuli-program-XXXXXX";
    assert_int_equal(close(mkstemp(path)), 0);
    setenv("LAZULI_JIT", "never", 1);
    bool has_failed = true;
    for (int64_t allowed = 1; has_failed; allowed++) {
        lz_context *ctx = lz_context_create();
        float found[4];
        int64_t failing = memory_allocation_count() + allowed;
        memory_fail_at(failing);
        bool is_done = save_load_and_report(ctx, path, found);
        memory_fail_at(0);
        has_failed = memory_allocation_count() >= failing;
        if (is_done)
            assert_memory_equal(found, ((float[]){0, 18, 0, 14}), sizeof found);
        else
            assert_error(lz_error_status(ctx), LZ_ERROR_MEMORY, "");
        assert_true(is_done || has_failed);
        lz_context_destroy(ctx); /* which empties the loaded program */
        lz_program_destroy(loaded);
    }
    unlink(path);
}

TEST(labels_nest_and_give_locations) {
    lz_tensor x = FLOATS(1, 2);
    assert_null(lz_label(context, "outer"));
    const char *outer = LZ_HERE(context);
    int line = __LINE__ - 1;
    x = lz_exp(x);
    lz_label(context, outer);
    x = lz_sin(x);
    char wanted[200];
    (void)snprintf(wanted, sizeof wanted, "inspection.c:%d\"\n%%2: float32[2] = sin %%1 @ \"outer\"", line);
    assert_non_null(strstr(lz_dump(context, &x, 1, LZ_STAGE_GRAPH), wanted));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_allocation_may_fail),
        WITH_CONTEXT(labels_nest_and_give_locations),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
