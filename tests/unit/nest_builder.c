/* What the builder makes of IR ops: their values in each dtype, and the instructions that it spends. */
#include <math.h>
#include <stdarg.h>

#include "kernels/loop/float_bits.h"
#include "tests/unit/support/random_nest.h"
#include "tests/unit/support/single_op.h"

#include <cmocka.h>

static const nest rows_and_columns = {
    .loop_count = 2, .parallel_count = 1, .sizes = {{1, NO_PARAMETER}, {0, NO_PARAMETER}}};

static element integer(nest_builder *b, lz_dtype dtype, int64_t value) {
    return nest_constant(b, dtype, (number){.integer = value});
}

static int64_t stored_as_int64(arena *a, nest_builder *b, element x, int64_t *operands) {
    int64_t result;
    nest_access access = row_of(LZ_INT64, 0);
    nest_store(b, &access, NO_ELEMENT, nest_apply(b, OP_CAST, LZ_INT64, &x));
    interpret(nest_end(b, a, 3, 0), (char *[]){(char *)&result, (char *)operands, (char *)(operands + 1)});
    arena_free(a);
    return result;
}

/* Bit k of `constants` makes operand k a constant, which the builder may fold. */
static int64_t integer_result(ir_op op, lz_dtype dtype, int64_t *operands, int constants) {
    arena a = {.failure = &(failure){0}};
    nest_builder *b = nest_begin(&a, &rows_and_columns);
    element x[2];
    for (int k = 0; k < 2; k++) {
        nest_access access = row_of(LZ_INT64, k + 1);
        x[k] = constants >> k & 1 ? integer(b, LZ_INT64, operands[k]) : nest_load(b, &access, NO_ELEMENT);
        x[k] = nest_apply(b, OP_CAST, dtype, &x[k]);
    }
    return stored_as_int64(&a, b, nest_apply(b, op, op_table[op].class == CLASS_COMPARE ? LZ_BOOL : dtype, x),
                           operands);
}

static void integers_wrap_and_never_trap(void **state) {
    (void)state;
    static const struct {
        ir_op op;
        lz_dtype dtype;
        int64_t x, y, result;
    } cases[] = {
        {OP_ADD, LZ_INT8, 100, 100, -56},
        {OP_SUB, LZ_UINT8, 1, 2, 255},
        {OP_MUL, LZ_INT16, 300, 300, 24464},
        {OP_NOT, LZ_UINT8, 1, 0, 254},
        {OP_ABS, LZ_INT8, -128, 0, -128},
        {OP_NEG, LZ_INT64, INT64_MIN, 0, INT64_MIN},
        {OP_DIV, LZ_INT32, -7, 2, -3},
        {OP_DIV, LZ_INT32, 7, 0, 0},
        {OP_DIV, LZ_INT64, INT64_MIN, -1, INT64_MIN},
        {OP_DIV, LZ_INT8, -128, -1, -128},
        {OP_REM, LZ_INT64, -7, 2, -1},
        {OP_REM, LZ_INT32, 7, 0, 0},
        {OP_REM, LZ_INT32, INT32_MIN, -1, 0},
        {OP_POW, LZ_INT64, 3, 39, 4052555153018976267},
        {OP_POW, LZ_UINT8, 3, 131, 27},
        {OP_POW, LZ_INT32, -1, -3, -1},
        {OP_POW, LZ_INT32, 2, -1, 0},
        {OP_POW, LZ_INT16, 0, 0, 1},
        {OP_SHIFT_LEFT, LZ_INT8, 1, 7, -128},
        {OP_SHIFT_LEFT, LZ_INT32, 1, 32, 0},
        {OP_SHIFT_LEFT, LZ_INT64, 1, -1, 0},
        {OP_SHIFT_RIGHT, LZ_INT16, -5, 99, -1},
        {OP_SHIFT_RIGHT, LZ_UINT8, 200, 8, 0},
        {OP_SHIFT_RIGHT, LZ_INT64, -8, 1, -4},
        {OP_ADD, LZ_BOOL, 1, 1, 1},
        {OP_MIN, LZ_BOOL, 1, 0, 0},
        {OP_LT, LZ_BOOL, 0, 5, 1},
        {OP_LE, LZ_BOOL, 1, 0, 0},
        {OP_LT, LZ_UINT8, -1, 3, 0},
        {OP_MAX, LZ_INT8, 200, 3, 3},
        {OP_ADD, LZ_FLOAT16, 2048, 1, 2048},
        {OP_ADD, LZ_BFLOAT16, 256, 3, 260},
        {OP_DIV, LZ_FLOAT32, 1, 0, INT64_MIN},
        {OP_DIV, LZ_FLOAT64, -7, 2, -3},
    };
    for (int i = 0; i < COUNT_OF(cases); i++)
        for (int constants = 0; constants < 4; constants++)
            assert_int_equal(
                integer_result(cases[i].op, cases[i].dtype, (int64_t[]){cases[i].x, cases[i].y}, constants),
                cases[i].result);
}

static void floats_truncate_through_int64(void **state) {
    (void)state;
    const float x[] = {-1.9f, 300.5f, 0x1p32f + 512, NAN, -INFINITY};
    int32_t words[COUNT_OF(x)];
    uint8_t bytes[COUNT_OF(x)];
    run_op(OP_CAST, LZ_INT32, words, LZ_FLOAT32, x, NULL, COUNT_OF(x));
    run_op(OP_CAST, LZ_UINT8, bytes, LZ_FLOAT32, x, NULL, COUNT_OF(x));
    assert_memory_equal(words, ((int32_t[]){-1, 300, 512, 0, 0}), sizeof words);
    assert_memory_equal(bytes, ((uint8_t[]){255, 44, 0, 0, 0}), sizeof bytes);
}

static void float16_rounds_to_nearest_even(void **state) {
    (void)state;
    for (uint16_t h = 0; h < 0x7c00; h++) {
        float value = h < 0x400 ? ldexpf(h, -24) : ldexpf((float)(0x400 | (h & 0x3ff)), (h >> 10) - 25);
        float tie = value + ldexpf(1, (int)larger(h >> 10, 1) - 26);
        assert_true(f32_of_f16(h | 0x8000) == -value);
        assert_int_equal(f16_of_f32(nextafterf(tie, 0)), h);
        assert_int_equal(f16_of_f32(-tie), (h + h % 2) | 0x8000);
        assert_int_equal(f16_of_f32(nextafterf(tie, INFINITY)), h + 1);
    }
    assert_true(isnan(f32_of_f16(f16_of_f32(NAN))) && isinf(f32_of_f16(f16_of_f32(1e30f))));
}

static void max_and_min_keep_nan(void **state) {
    (void)state;
    const double x[] = {NAN, 1, 2}, y[] = {1, NAN, 3};
    double result[3];
    for (ir_op op = OP_MAX; op <= OP_MIN; op++) {
        run_op(op, LZ_FLOAT64, result, LZ_FLOAT64, x, y, 3);
        assert_true(isnan(result[0]) && isnan(result[1]) && result[2] == (op == OP_MAX ? 3 : 2));
    }
}

static void empty_reductions_give_the_dtypes_extremes(void **state) {
    (void)state;
    static const struct {
        ir_op op;
        lz_dtype dtype;
        int64_t result;
    } cases[] = {{OP_AMAX, LZ_INT8, -128}, {OP_AMAX, LZ_UINT8, 0}, {OP_AMIN, LZ_INT16, 32767}, {OP_AMAX, LZ_BOOL, 0},
                 {OP_AMIN, LZ_BOOL, 1},    {OP_PROD, LZ_INT32, 1}, {OP_SUM, LZ_INT64, 0}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        arena a = {.failure = &(failure){0}};
        nest_builder *b = nest_begin(&a, &rows_and_columns);
        element x = nest_reduce(b, cases[i].op, integer(b, cases[i].dtype, 5));
        assert_int_equal(stored_as_int64(&a, b, x, (int64_t[2]){0}), cases[i].result);
    }
}

/* Flipping any one bit of the seed or the counter flips each bit of the result half the time. */
static void random_bits_avalanche(void **state) {
    (void)state;
    enum { COUNT = 4096 };
    static uint64_t inputs[2][COUNT], results[2][COUNT];
    for (int flipped = -1; flipped < 128; flipped++) {
        for (int i = 0; i < COUNT; i++) {
            inputs[0][i] = 42, inputs[1][i] = (uint64_t)i;
            if (flipped >= 0) inputs[flipped / 64][i] ^= UINT64_C(1) << flipped % 64;
        }
        run_op(OP_RANDOM, LZ_INT64, results[flipped >= 0], LZ_INT64, inputs[0], inputs[1], COUNT);
        for (int bit = 0; flipped >= 0 && bit < 64; bit++) {
            int changes = 0;
            for (int i = 0; i < COUNT; i++) changes += (int)((results[0][i] ^ results[1][i]) >> bit & 1);
            assert_true(changes > COUNT * 44 / 100 && changes < COUNT * 56 / 100);
        }
    }
}

/* The instructions for op(x, 0) that are neither free nor its load and store. */
static int cost_of(ir_op op, lz_dtype dtype) {
    arena a = {.failure = &(failure){0}};
    nest_builder *b = nest_begin(&a, &rows_and_columns);
    nest_access access = row_of(dtype, 0), unused = row_of(dtype, 1);
    element x[] = {nest_load(b, &access, NO_ELEMENT), integer(b, dtype, 0)}, result = nest_apply(b, op, dtype, x);
    nest_load(b, &unused, NO_ELEMENT);
    assert_int_equal(nest_apply(b, op, dtype, x).real, result.real);
    nest_store(b, &access, NO_ELEMENT, result);
    const nest *n = nest_end(b, &a, 2, 0);
    assert_int_equal(n->access_count, 1);
    int cost = -2;
    for (int i = 0; i < n->instruction_count; i++)
        cost += n->instructions[i].op != NEST_CONSTANT && n->instructions[i].op != NEST_BITCAST;
    arena_free(&a);
    return cost;
}

static void ops_take_few_instructions(void **state) {
    (void)state;
    assert_int_equal(cost_of(OP_ADD, LZ_INT32), 0);
    assert_int_equal(cost_of(OP_ADD, LZ_FLOAT32), 1); /* -0 + 0 is not -0 */
    assert_int_equal(cost_of(OP_ADD, LZ_BFLOAT16), 1);
    assert_int_equal(cost_of(OP_MAX, LZ_FLOAT32), 1);
    assert_int_equal(cost_of(OP_EXP, LZ_FLOAT32), 16);
    assert_int_equal(cost_of(OP_RSQRT, LZ_FLOAT32), 11);
    assert_int_equal(cost_of(OP_ERF, LZ_FLOAT32), 18);
}

static void a_scatter_stays_in_every_loop(void **state) {
    (void)state;
    arena a = {.failure = &(failure){0}};
    nest_builder *b = nest_begin(&a, &rows_and_columns);
    nest_access access = row_of(LZ_INT32, 0);
    element offset = integer(b, LZ_INT64, 0), terms[] = {nest_load(b, &access, offset), integer(b, LZ_INT32, 1)};
    nest_store(b, &access, offset, nest_apply(b, OP_ADD, LZ_INT32, terms));
    const nest *n = nest_end(b, &a, 1, 0);
    for (int i = 0; i < n->instruction_count; i++)
        assert_int_equal(n->instructions[i].loops, n->instructions[i].op == NEST_CONSTANT ? 0 : first_axes(2));
    arena_free(&a);
}

static void identity_is_structure(void **state) {
    (void)state;
    arena a = {.failure = &(failure){0}};
    for (uint64_t seed = 0; seed < 100; seed++) {
        const nest *n = make_random_nest(&a, seed).nest;
        nest twin = *make_random_nest(&a, seed).nest;
        for (int loop = 0; loop < twin.loop_count; loop++) twin.sizes[loop].value += twin.sizes[loop].parameter >= 0;
        assert_true(nest_equal(n, &twin) && nest_hash(n) == nest_hash(&twin));
        twin.accesses[0].offset++;
        assert_false(nest_equal(n, &twin) || nest_hash(n) == nest_hash(&twin));
    }
    arena_free(&a);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(integers_wrap_and_never_trap),
        cmocka_unit_test(floats_truncate_through_int64),
        cmocka_unit_test(float16_rounds_to_nearest_even),
        cmocka_unit_test(max_and_min_keep_nan),
        cmocka_unit_test(empty_reductions_give_the_dtypes_extremes),
        cmocka_unit_test(random_bits_avalanche),
        cmocka_unit_test(ops_take_few_instructions),
        cmocka_unit_test(a_scatter_stays_in_every_loop),
        cmocka_unit_test(identity_is_structure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
