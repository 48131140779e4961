/* An ONNX model from C, under each failing allocation. tests/python/test_onnx.py has the rest. */
#include "tests/unit/support/tensors.h"

/* g (float[n, 2] x) => (float[n, 20] y) {     with k, an int32[20, 2] of ones, and F (u) => (v) { v = Add(u, u) }
 *     w = Cast <to = 1> (k)    t = Transpose(w)    p = MatMul(x, t)    s = Shape(x)    m = ReduceProd(s)
 *     y = Loop(m, "", p) <body = b (i, c, u) => (c, v) { v = local.F(u) }>
 * } */
static const char model[] =
    "\10\12\72\257\2\12\27\12\1k\22\1w\42\4Cast\52\11\12\2to\30\1\240\1\2\12\23\12\1w\22\1t\42\11Transpose\72\0\12\23"
    "\12\1x\12\1t\22\1p\42\6MatMul\72\0\12\17\12\1x\22\1s\42\5Shape\72\0\12\45\12\1s\22\1m\42\12ReduceProd\52\17\12"
    "\10keepdims\30\0\240\1\2\72\0\12N\12\1m\12\0\12\1p\22\1y\42\4Loop\52\71\12\4body\62\56\12\20\12\1u\22\1v\42\1F"
    "\72\5local\22\1bZ\3\12\1iZ\3\12\1cZ\3\12\1ub\3\12\1cb\3\12\1v\240\1\5\72\0\22\1g\52\63\10\24\10\2\20\6\52\50\1\1"
    "\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1\1B\1kZ\24\12\1x\22\17\12\15\10\1\22"
    "\11\12\3\22\1n\12\2\10\2b\24\12\1y\22\17\12\15\10\1\22\11\12\3\22\1n\12\2\10\24B\4\12\0\20\25B\21\12\15com\56mic"
    "rosoft\20\1B\11\12\5local\20\1\312\1\50\12\1F\42\1u\52\1v\72\20\12\1u\12\1u\22\1v\42\3Add\72\0J\4\12\0\20\25R\5l"
    "ocal";

static bool load_and_run(lz_tensor x, lz_program **program, lz_tensor *y) {
    if (!*program) *program = lz_program_load_bytes(context, model, sizeof model - 1, "model");
    return *program && lz_run(context, *program, &x, 1, y, 1) == 1;
}

/* Returns whether it made that many allocations. */
static bool survive_allocation(int64_t nth) {
    context = lz_context_create();
    lz_tensor x = RAMP(2, 2), y;
    lz_program *program = NULL;
    int64_t failing = memory_allocation_count() + nth;
    memory_fail_at(failing);
    if (!load_and_run(x, &program, &y)) {
        assert_error(lz_error_status(context), LZ_ERROR_MEMORY, "memory");
        assert_true(load_and_run(x, &program, &y));
    }
    memory_fail_at(0);
    bool has_failed = memory_allocation_count() >= failing;
    assert_floats(lz_select(y, 1, 19), 16, 80);
    lz_program_destroy(program);
    lz_context_destroy(context);
    return has_failed;
}

TEST(any_allocation_may_fail) {
    int64_t nth = 1;
    while (survive_allocation(nth)) nth++;
    assert_true(nth > 50);
}

TEST(a_model_names_its_free_sizes_and_may_outlive_its_context) {
    context = lz_context_create();
    lz_program *program = lz_program_load_bytes(context, model, sizeof model - 1, "model");
    lz_dynamic_size size;
    assert_int_equal(lz_program_dynamic_sizes(program, &size, 1), 1);
    assert_string_equal(size.name, "n");
    lz_context_destroy(context);
    lz_program_destroy(program);
}

int main(void) {
    setenv("LAZULI_JIT", "never", 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_allocation_may_fail),
        cmocka_unit_test(a_model_names_its_free_sizes_and_may_outlive_its_context),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
