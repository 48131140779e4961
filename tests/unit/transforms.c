/* The transforms as C programs use them. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#undef fail

#include <string.h>

#include "lazuli.h"
#include "support/memory.h"

#define FUNCTION(name) \
    static int name(__attribute__((unused)) lz_context *ctx, __attribute__((unused)) const lz_tensor *args, \
                    __attribute__((unused)) int count, __attribute__((unused)) lz_tensor *results, \
                    __attribute__((unused)) void *user)

#define FLOATS(...) \
    (const float[]) { \
        __VA_ARGS__ \
    }
#define assert_holds(t, ...) assert_floats(t, FLOATS(__VA_ARGS__), sizeof(FLOATS(__VA_ARGS__)))

static void assert_floats(lz_tensor t, const float *expected, size_t bytes) {
    float values[16];
    if (lz_read(t, values, bytes)) assert_string_equal(lz_error(t.context), "");
    for (size_t i = 0; i < bytes / sizeof(float); i++) assert_float_equal(values[i], expected[i], 1e-5);
}

static void assert_refused(lz_context *ctx, int count, const char *message) {
    assert_int_equal(count, -1);
    if (!strstr(lz_error(ctx), message)) assert_string_equal(lz_error(ctx), message);
}

static lz_tensor matrix(lz_context *ctx) {
    return lz_from_data(ctx, FLOATS(1, 2, 3, 4, 5, 6), LZ_INTS(2, 3), LZ_FLOAT32);
}

/* a * b, and b alone. */
FUNCTION(product) {
    results[0] = lz_mul(args[0], args[1]);
    results[1] = args[1];
    return 2;
}

FUNCTION(sum_of_cubes) {
    results[0] = lz_sum_all(lz_mul(args[0], lz_square(args[0])));
    results[1] = lz_argmax(args[0], LZ_UNSET, false);
    return 2;
}

FUNCTION(gradient_of) {
    return lz_grad(ctx, *(lz_function *)user, args, count, results) ? -1 : count;
}

FUNCTION(double_in_place) {
    lz_mul_(args[0], lz_float(ctx, 2));
    return user && lz_check(lz_mm(args[0], args[0])) ? -1 : 0;
}

static void vmap_takes_dimensions_for_each(void **state) {
    lz_context *ctx = *state;
    lz_tensor args[] = {matrix(ctx), lz_from_data(ctx, FLOATS(10, 100), LZ_INTS(2), LZ_FLOAT32)}, results[2];
    lz_vmap_options options = {LZ_INTS(-1, LZ_UNSET), LZ_INTS(0, LZ_UNSET)};
    assert_int_equal(lz_vmap(ctx, (lz_function){product}, options, args, 2, results, 2), 2);
    assert_holds(results[0], 10, 400, 20, 500, 30, 600);
    assert_true(lz_shares_storage(results[1], args[1]) && lz_dim(results[1]) == 1);

    assert_refused(ctx, lz_vmap(ctx, (lz_function){product}, options, args, 2, results, 1), "room for 1");
    assert_refused(ctx, lz_vmap(ctx, (lz_function){0}, options, args, 2, results, 2), "the function is NULL");
    options.out_dims = LZ_INTS(LZ_UNSET);
    assert_refused(ctx, lz_vmap(ctx, (lz_function){product}, options, args, 2, results, 2), "result 0 is batched");
    options.in_dims = LZ_INTS(0, 0, 0);
    assert_refused(ctx, lz_vmap(ctx, (lz_function){product}, options, args, 2, results, 2), "dimensions for 3");
}

static void a_function_that_fails_writes_nothing(void **state) {
    lz_context *ctx = *state;
    lz_tensor x = matrix(ctx);
    assert_refused(ctx, lz_vmap(ctx, (lz_function){double_in_place, ctx}, (lz_vmap_options){0}, &x, 1, NULL, 0), "mm");
    assert_holds(x, 1, 2, 3, 4, 5, 6);
    assert_int_equal(lz_vmap(ctx, (lz_function){double_in_place}, (lz_vmap_options){0}, &x, 1, NULL, 0), 0);
    assert_holds(x, 2, 4, 6, 8, 10, 12);
}

static void none_is_a_zero_derivative(void **state) {
    lz_context *ctx = *state;
    lz_tensor x = matrix(ctx), ones = lz_ones_like(x, LZ_INFER, LZ_PRESERVE_FORMAT), results[2], derivatives[2];
    lz_tensor args[] = {x, x};
    assert_int_equal(
        lz_jvp(ctx, (lz_function){product}, args, (lz_tensor[]){ones, LZ_NONE}, 2, results, derivatives, 2), 2);
    assert_holds(derivatives[0], 1, 2, 3, 4, 5, 6);
    assert_holds(derivatives[1], 0, 0, 0, 0, 0, 0);

    lz_pullback *pullback;
    lz_scope scope = lz_scope_begin(ctx);
    assert_int_equal(lz_vjp(ctx, (lz_function){product}, args, 2, results, 2, &pullback), 2);
    lz_scope_end(scope);
    assert_int_equal(lz_pull(pullback, (lz_tensor[]){LZ_NONE, x}, derivatives), LZ_OK);
    assert_holds(derivatives[0], 0, 0, 0, 0, 0, 0);
    assert_int_equal(lz_pull(pullback, (lz_tensor[]){ones, ones}, derivatives), LZ_OK);
    lz_pullback_destroy(pullback);
    assert_holds(derivatives[1], 2, 3, 4, 5, 6, 7);
}

static void later_results_ride_along(void **state) {
    lz_context *ctx = *state;
    lz_tensor x = matrix(ctx), gradient, results[2];
    assert_int_equal(lz_value_and_grad(ctx, (lz_function){sum_of_cubes}, &x, 1, &gradient, results, 2), 2);
    assert_holds(gradient, 3, 12, 27, 48, 75, 108);
    assert_holds(results[0], 441);
    assert_holds(lz_to(results[1], LZ_FLOAT32), 5);
}

static void jacobians_go_by_result_then_argument(void **state) {
    lz_context *ctx = *state;
    lz_tensor args[] = {lz_select(matrix(ctx), 1, 2), lz_full(LZ_NO_INTS, lz_float(ctx, 7), LZ_FLOAT32)}, blocks[4];
    for (int is_reverse = 0; is_reverse < 2; is_reverse++) {
        __typeof__(&lz_jacfwd) jacobian = is_reverse ? lz_jacrev : lz_jacfwd;
        assert_refused(ctx, jacobian(ctx, (lz_function){product}, args, 2, blocks, 3), "4 Jacobians");
        assert_int_equal(jacobian(ctx, (lz_function){product}, args, 2, blocks, 4), 4);
        assert_holds(blocks[0], 7, 0, 0, 7);
        assert_holds(blocks[1], 3, 6);
        assert_holds(blocks[2], 0, 0);
        assert_holds(blocks[3], 1);
    }
}

static void aux_follows_the_jacobians(void **state) {
    lz_context *ctx = *state;
    lz_tensor x = matrix(ctx), results[2];
    lz_function f = {sum_of_cubes};
    for (int is_reverse = 0; is_reverse < 2; is_reverse++) {
        __typeof__(&lz_jacfwd_with_aux) jacobian = is_reverse ? lz_jacrev_with_aux : lz_jacfwd_with_aux;
        assert_refused(ctx, jacobian(ctx, f, &x, 1, &(int){1}, results, 1), "1 Jacobians and the aux");
        assert_refused(ctx, jacobian(ctx, f, &x, 1, &(int){3}, results, 2), "3 of 2 results");
        assert_int_equal(jacobian(ctx, f, &x, 1, &(int){1}, results, 2), 2);
        assert_holds(results[0], 3, 12, 27, 48, 75, 108);
        assert_holds(lz_to(results[1], LZ_FLOAT32), 5);
    }
}

FUNCTION(hessian_of) {
    return lz_jacfwd(ctx, (lz_function){gradient_of, user}, args, count, results, LZ_MAX_RESULTS);
}

/* The leak checker of the sanitizer build watches this too. */
static void any_allocation_may_fail(void **state) {
    (void)state;
    lz_function f = {sum_of_cubes};
    for (int64_t k = 1, doomed;; k++) {
        lz_context *ctx = lz_context_create();
        lz_tensor x = matrix(ctx), hessians;
        memory_fail_at(doomed = memory_allocation_count() + k);
        int count = lz_vmap(ctx, (lz_function){hessian_of, &f}, (lz_vmap_options){LZ_INTS(1)}, &x, 1, &hessians, 1);
        bool was_reached = memory_allocation_count() >= doomed;
        memory_fail_at(0);
        if (count < 0)
            assert_true(was_reached && lz_error_status(ctx) == LZ_ERROR_MEMORY);
        else
            assert_holds(hessians, 6, 0, 0, 24, 12, 0, 0, 30, 18, 0, 0, 36);
        assert_holds(x, 1, 2, 3, 4, 5, 6);
        lz_context_destroy(ctx);
        if (!was_reached) break;
    }
}

static int create(void **state) {
    return !(*state = lz_context_create());
}

static int destroy(void **state) {
    lz_context_destroy(*state);
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(vmap_takes_dimensions_for_each),
        cmocka_unit_test(a_function_that_fails_writes_nothing),
        cmocka_unit_test(none_is_a_zero_derivative),
        cmocka_unit_test(later_results_ride_along),
        cmocka_unit_test(jacobians_go_by_result_then_argument),
        cmocka_unit_test(aux_follows_the_jacobians),
        cmocka_unit_test(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, create, destroy);
}
