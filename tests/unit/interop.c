/* DLPack and foreign ops, from C. */
#include <dlpack/dlpack.h>
#include <math.h>

#include "ir/parse.h"
#include "ir/print.h"
#include "tests/unit/support/tensors.h"

static int deletions;

static void count_deletion(DLManagedTensorVersioned *m) {
    (void)m;
    deletions++;
}

static DLManagedTensorVersioned three_floats(float *data) {
    static int64_t shape[] = {3};
    deletions = 0;
    return (DLManagedTensorVersioned){{1, 0},
                                      .deleter = count_deletion,
                                      .dl_tensor = {data, {kDLCPU}, 1, {kDLFloat, 32, 1}, shape, NULL, sizeof(float)}};
}

TEST(an_import_is_lent_unless_it_is_read_only) {
    for (int is_read_only = 0; is_read_only < 2; is_read_only++) {
        float data[] = {0, 1, 2, 3};
        DLManagedTensorVersioned m = three_floats(data);
        m.flags = is_read_only ? DLPACK_FLAG_BITMASK_READ_ONLY : 0;
        lz_scope scope = lz_scope_begin(context);
        assert_floats(lz_mul_(lz_from_dlpack(context, &m), lz_int(context, 2)), 2, 4, 6);
        assert_true(data[3] == (is_read_only ? 3 : 6));
        assert_int_equal(deletions, is_read_only);
        lz_scope_end(scope);
        assert_ok(lz_sync(context));
        assert_int_equal(deletions, 1);
    }
}

TEST(a_refused_import_is_deleted_once) {
    float data[4] = {0};
    DLManagedTensorVersioned m[] = {three_floats(data), three_floats(data), three_floats(data), three_floats(NULL)};
    m[0].version.major = 2;
    m[1].dl_tensor.device.device_type = kDLCUDA;
    m[2].dl_tensor.dtype.lanes = 4;
    assert_error(lz_check(lz_from_dlpack(context, &m[0])), LZ_ERROR_UNSUPPORTED, "version is 2");
    assert_error(lz_check(lz_from_dlpack(context, &m[1])), LZ_ERROR_UNSUPPORTED, "not on the CPU");
    assert_error(lz_check(lz_from_dlpack(context, &m[2])), LZ_ERROR_UNSUPPORTED, "4 lanes");
    assert_error(lz_check(lz_from_dlpack(context, &m[3])), LZ_ERROR_ARGUMENT, "from_dlpack: the data is NULL");
    assert_int_equal(deletions, 4);
}

TEST(an_export_outlives_its_context) {
    lz_context *other = lz_context_create();
    DLManagedTensorVersioned *m = lz_to_dlpack(lz_transpose(ramp_in(other, LZ_INTS(2, 3)), 0, 1));
    lz_context_destroy(other);
    assert_non_null(m);
    assert_int_equal(m->dl_tensor.strides[0], 2);
    assert_floats(lz_from_dlpack(context, m), 0, 3, 1, 4, 2, 5);
}

static int32_t differences(const float *x, float *y, int64_t n, float limit) {
    for (int64_t i = 0; i < n; i++)
        if ((y[i] = x[i + 1] - x[i]) > limit) return -3;
    return 0;
}

static const lz_foreign_op *register_differences(void) {
    return lz_foreign_register(context, &(lz_foreign){"differences",
                                                      "int32(float32[n], out float32[n - 1], int64 n - 1, float32)",
                                                      (void (*)(void))differences, true});
}

TEST(a_failed_kernel_poisons_only_what_depends_on_it) {
    const lz_foreign_op *op = register_differences();
    lz_tensor x = lz_view(FLOATS(1, 2, 4, 0, 3, 9), LZ_INTS(2, 3)), other = FLOATS(1);
    assert_floats(lz_foreign_call(context, op, LIST_OF(lz_tensor, x, lz_float(context, 6))), 1, 2, 3, 6);
    lz_copy_(lz_narrow(x, 1, 0, 2), lz_foreign_call(context, op, LIST_OF(lz_tensor, x, lz_float(context, 5))));
    lz_add_(other, other);
    assert_error(lz_sync(context), LZ_ERROR_FOREIGN, "differences failed with status -3");
    assert_floats(x, 1, 2, 4, 0, 3, 9);
    assert_floats(other, 2);
    context->is_eager = true, context->flush_at = -1; /* the failure is then the call's own result */
    lz_tensor failed = lz_foreign_call(context, op, LIST_OF(lz_tensor, x, lz_float(context, 5)));
    assert_error(lz_check(lz_neg(failed)), LZ_ERROR_FOREIGN, "differences failed with status -3");
    assert_error(lz_check(lz_foreign_call(context, op, &x, 1)), LZ_ERROR_ARGUMENT, "takes 2 arguments, not 1");
}

TEST(bad_signatures_name_their_cause) {
    static const char *const cases[][2] = {
        {"double(double)", "column 1 of the signature: there is no dtype `double`"},
        {"float32()", "expected a dtype"},
        {"float32(float32) x", "nothing may follow"},
        {"float32(float16)", "only be passed in a buffer"},
        {"void(float32)", "needs an `out` buffer"},
        {"void(out float32[3])", "needs an operand"},
        {"float32(float32[n], out float32[n])", "an int32 status"},
        {"void(float32[n], out float32[m])", "no operand has the size `m`"},
        {"void(float32[2*n], out float32[n])", "no operand has the size `n`"},
        {"void(bool, out bool[], out bool[], out bool[], out bool[], out bool[], out bool[], out bool[], out bool[], "
         "out bool[])",
         "at most 8 buffers"},
        {"float32(float32[n], float32 n)", "int32 or int64"},
        {"bool(bool, bool, bool, bool, bool, bool, bool, bool, bool)", "at most 8 operands"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        assert_null(lz_foreign_register(context, &(lz_foreign){"bad", cases[i][0], (void (*)(void))fabsf}));
        assert_error(lz_error_status(context), LZ_ERROR_ARGUMENT, cases[i][1]);
    }
    assert_null(lz_foreign_register(context, &(lz_foreign){"a b", "float32(float32)", (void (*)(void))fabsf}));
    assert_null(lz_foreign_find("bad"));
}

/* `expected` is part of the error, or NULL if the text is to print back unchanged. */
static void check_text(const char *type, const char *name, const char *expected) {
    text source = {0}, printed = {0};
    text_add(
        &source,
        "lazuli 2\n%%0: float32[4] = input\n%%1: float32[] = input\n%%2: %s = foreign %%0, %%1 name=%s\noutput %%2\n",
        type, name);
    failure f = {0};
    arena a = {&f};
    symbols s = {.failure = &f};
    graph_builder b;
    graph_builder_start(&b, &a, &s);
    assert_int_equal(graph_parse(&b, "test", source.data, (size_t)source.length), !expected);
    graph g = graph_builder_graph(&b);
    if (!expected) graph_print(&printed, &g);
    assert_non_null(expected ? strstr(f.message, expected) : strstr(printed.data, source.data));
    text_free(&source);
    text_free(&printed);
    symbols_free(&s);
    arena_free(&a);
}

TEST(text_names_registrations_and_is_held_to_their_signatures) {
    const lz_foreign_op *latest = register_differences();
    assert_ptr_equal(lz_foreign_find("differences"), latest);
    check_text("float32[3]", "differences", NULL);
    check_text("float32[2]", "differences", "the sizes do not fit its signature");
    check_text("float64[3]", "differences", "a dtype does not fit its signature");
    check_text("float32[]", "differences", "a rank does not fit its signature");
    check_text("float32[3]", "system", "the foreign op `system` is not registered");
}

static int own_result(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *user) {
    (void)ctx, (void)user;
    results[0] = lz_mul_scalar(args[count - 1], 1);
    return 1;
}

static int sum_of_op(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *op) {
    results[0] = lz_sum_all(lz_foreign_call(ctx, op, args, count));
    return 1;
}

static bool differentiate_and_export(lz_context *ctx) {
    const lz_foreign_op *op =
        lz_foreign_register(ctx, &(lz_foreign){"exp", "float32(float32)", (void (*)(void))expf, true, {own_result}});
    lz_tensor x = lz_zeros(ctx, LZ_INTS(2), LZ_FLOAT32), gradient;
    if (!op || lz_grad(ctx, (lz_function){sum_of_op, (void *)op}, &x, 1, &gradient)) return false;
    DLManagedTensorVersioned *m = lz_to_dlpack(gradient);
    if (m) m->flags |= DLPACK_FLAG_BITMASK_READ_ONLY;
    double sum;
    if (!m || lz_item(lz_sum_all(lz_from_dlpack(ctx, m)), &sum)) return false;
    assert_true(sum == 2);
    return true;
}

TEST(any_allocation_may_fail) {
    for (int64_t nth = 1, has_failed = true; has_failed; nth++) {
        lz_context *ctx = lz_context_create();
        int64_t doomed = memory_allocation_count() + nth;
        memory_fail_at(doomed);
        bool is_done = differentiate_and_export(ctx);
        has_failed = memory_allocation_count() >= doomed;
        memory_fail_at(0);
        assert_true(is_done || (has_failed && lz_error_status(ctx) == LZ_ERROR_MEMORY));
        assert_true(differentiate_and_export(ctx));
        lz_context_destroy(ctx);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_CONTEXT(an_import_is_lent_unless_it_is_read_only),
        WITH_CONTEXT(a_refused_import_is_deleted_once),
        WITH_CONTEXT(an_export_outlives_its_context),
        WITH_CONTEXT(a_failed_kernel_poisons_only_what_depends_on_it),
        WITH_CONTEXT(bad_signatures_name_their_cause),
        WITH_CONTEXT(text_names_registrations_and_is_held_to_their_signatures),
        WITH_CONTEXT(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
