/* Error bounds of the float functions, against the C library in a wider type. */
#include <complex.h>
#include <float.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>

#include "kernels/loop/float_bits.h"
#include "tests/unit/support/nest_reference.h"
#include "tests/unit/support/single_op.h"

#include <cmocka.h>

enum { BATCH = 1 << 14 };

static uint64_t float_stride = 16411;

static double rsqrt_exactly(double x) {
    return 1 / sqrt(x);
}

static const struct {
    ir_op op;
    double (*exact)(double);
    double bound; /* in units in the last place */
    bool saturates;
} functions[] = {
    {OP_EXP, exp, 2},         {OP_EXPM1, expm1, 2},     {OP_LOG, log, 1.5},
    {OP_LOG1P, log1p, 2},     {OP_SIN, sin, 2.5, true}, {OP_COS, cos, 2.5, true},
    {OP_ERF, erf, 3.1, true}, {OP_TANH, tanh, 4, true}, {OP_RSQRT, rsqrt_exactly, 1.5},
    {OP_TAN, tan, 3.5},       {OP_ASIN, asin, 3},       {OP_ACOS, acos, 2},
    {OP_ATAN, atan, 2},       {OP_SINH, sinh, 3},       {OP_COSH, cosh, 3.5},
    {OP_EXP2, exp2, 2},       {OP_LOG2, log2, 3},       {OP_LOG10, log10, 3},
};

/* NaNs, infinities and zeros must be exact. */
static double ulp_error(float got, double exact) {
    if (isnan(exact) || isinf((float)exact) || exact == 0)
        return first_difference(LZ_FLOAT32, &got, &(float){(float)exact}, 1) < 0 ? 0 : INFINITY;
    if (isnan(got) || signbit(got) != signbit((float)exact)) return INFINITY;
    uint64_t binade = bits_of_f64(fabs(exact) < FLT_MIN ? FLT_MIN : exact) & UINT64_C(0x7ff) << 52;
    return fabs(got - exact) / (f64_of_bits(binade) * FLT_EPSILON);
}

static double check_batch(int f, const float *x, int count) {
    static float y[BATCH];
    double worst = 0;
    run_op(functions[f].op, LZ_FLOAT32, y, LZ_FLOAT32, x, x, count);
    for (int i = 0; i < count; i++) {
        double error = ulp_error(y[i], functions[f].exact(x[i]));
        if (error > functions[f].bound || (functions[f].saturates && fabsf(y[i]) > 1))
            fail_msg("%s(%a) = %a is off by %.2f ulp", op_table[functions[f].op].name, x[i], y[i], error);
        if (error > worst) worst = error;
    }
    return worst;
}

static void float32_functions_keep_their_bounds(void **state) {
    (void)state;
    static const float edges[] = {0,         -0.0f,    1,       -1,       INFINITY,     -INFINITY,     NAN,
                                  FLT_MAX,   -FLT_MAX, FLT_MIN, -FLT_MIN, FLT_TRUE_MIN, -FLT_TRUE_MIN, 88.72283f,
                                  88.72284f, -103.9f};
    static float x[BATCH];
    for (int f = 0; f < COUNT_OF(functions); f++) {
        double worst = check_batch(f, edges, COUNT_OF(edges));
        for (uint64_t bits = 0; bits <= UINT32_MAX;) {
            int count = 0;
            for (; count < BATCH && bits <= UINT32_MAX; bits += float_stride) x[count++] = f32_of_bits((uint32_t)bits);
            worst = fmax(worst, check_batch(f, x, count));
        }
        print_message("%s: %.2f ulp\n", op_table[functions[f].op].name, worst);
    }
}

static long double rsqrtl_exactly(long double x) {
    return 1 / sqrtl(x);
}

static const struct {
    ir_op op;
    long double (*exact)(long double);
    double bound;
} wide_functions[] = {
    {OP_EXP, expl, 2},     {OP_EXPM1, expm1l, 2.5}, {OP_LOG, logl, 2},       {OP_EXP2, exp2l, 2},
    {OP_LOG2, log2l, 3.5}, {OP_LOG10, log10l, 3.5}, {OP_LOG1P, log1pl, 2.5}, {OP_SIN, sinl, 3},
    {OP_COS, cosl, 3},     {OP_TAN, tanl, 3.5},     {OP_ASIN, asinl, 3},     {OP_ACOS, acosl, 2},
    {OP_ATAN, atanl, 2.5}, {OP_ERF, erfl, 3},       {OP_TANH, tanhl, 3},     {OP_RSQRT, rsqrtl_exactly, 1.5},
    {OP_SINH, sinhl, 3},   {OP_COSH, coshl, 3.5},
};

static double wide_ulp_error(double got, long double exact) {
    if (isnan(exact) || isinf((double)exact) || exact == 0)
        return first_difference(LZ_FLOAT64, &got, &(double){(double)exact}, 1) < 0 ? 0 : INFINITY;
    if (isnan(got) || !signbit(got) != !signbit(exact)) return INFINITY;
    return (double)(fabsl(got - exact) / ldexpl(DBL_EPSILON, ilogbl(fmaxl(fabsl(exact), DBL_MIN))));
}

/* Any bits, moderate numbers, those near 1, and those near multiples of a right angle. */
static double wide_argument(uint64_t i) {
    uint64_t bits = hash_word(hash_word(11, i), 1);
    double fraction = (double)(int64_t)bits * 0x1p-63;
    switch (i % 8) {
    case 0: return f64_of_bits(bits);
    case 1: return 1 + ldexp(fraction, -(int)(bits % 53));
    case 2: return M_PI_2 * round(ldexp(fraction, (int)(bits % 32)));
    case 3: return 760 * fraction;
    default: return ldexp(fraction, (int)(bits % 7) - 2);
    }
}

static void float64_functions_keep_their_bounds(void **state) {
    (void)state;
    static const double edges[] = {0,       -0.0,     1,       -1,       INFINITY,     -INFINITY,     NAN,
                                   DBL_MAX, -DBL_MAX, DBL_MIN, -DBL_MIN, DBL_TRUE_MIN, -DBL_TRUE_MIN, 709.78,
                                   709.79,  -745.1,   -745.2};
    static double x[BATCH], y[BATCH];
    for (int f = 0; f < COUNT_OF(wide_functions); f++) {
        double worst = 0;
        for (uint64_t first = 0; first < (UINT32_MAX >> 3) / float_stride; first += BATCH) {
            for (int i = 0; i < BATCH; i++) x[i] = i < COUNT_OF(edges) ? edges[i] : wide_argument(first + (uint64_t)i);
            run_op(wide_functions[f].op, LZ_FLOAT64, y, LZ_FLOAT64, x, x, BATCH);
            for (int i = 0; i < BATCH; i++) {
                double error = wide_ulp_error(y[i], wide_functions[f].exact(x[i]));
                if (error > wide_functions[f].bound)
                    fail_msg("%s(%a) = %a is off by %.2f ulp", op_table[wide_functions[f].op].name, x[i], y[i], error);
                worst = fmax(worst, error);
            }
        }
        print_message("%s: %.2f ulp\n", op_table[wide_functions[f].op].name, worst);
    }
}

static void familiar_wide_values_are_exact(void **state) {
    (void)state;
    static const struct {
        ir_op op;
        double x, y;
    } cases[] = {{OP_EXP, 0, 1},          {OP_EXP, 1, M_E},           {OP_LOG, 1, 0},
                 {OP_LOG, M_E, 1},        {OP_LOG, 2, M_LN2},         {OP_COS, 0, 1},
                 {OP_COS, M_PI, -1},      {OP_SIN, M_PI_2, 1},        {OP_ERF, 6, 1},
                 {OP_ERF, -INFINITY, -1}, {OP_TANH, INFINITY, 1},     {OP_EXPM1, -50, -1},
                 {OP_ACOS, 0, M_PI_2},    {OP_ACOS, -1, M_PI},        {OP_ASIN, 1, M_PI_2},
                 {OP_ATAN, 1, M_PI_4},    {OP_ATAN, INFINITY, M_PI_2}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        double y;
        run_op(cases[i].op, LZ_FLOAT64, &y, LZ_FLOAT64, &cases[i].x, NULL, 1);
        if (y != cases[i].y) fail_msg("%s(%g) = %a", op_table[cases[i].op].name, cases[i].x, y);
    }
}

static void check_exact(ir_op op, lz_dtype dtype, double x, double expected) {
    union {
        float f32;
        double f64;
    } in = {.f64 = x}, out;
    if (dtype == LZ_FLOAT32) in.f32 = (float)x;
    run_op(op, dtype, &out, dtype, &in, NULL, 1);
    if ((dtype == LZ_FLOAT32 ? out.f32 : out.f64) != expected) fail_msg("%s(%a) is inexact", op_table[op].name, x);
}

static void exact_powers_are_exact(void **state) {
    (void)state;
    for (lz_dtype dtype = LZ_FLOAT32; dtype <= LZ_FLOAT64; dtype++) {
        for (int n = -149; n < 128; n++) {
            check_exact(OP_EXP2, dtype, n, ldexp(1, n));
            check_exact(OP_LOG2, dtype, ldexp(1, n), n);
        }
        for (int n = 0; n <= 38; n++) check_exact(OP_LOG10, dtype, pow(10, n), n);
    }
}

static void familiar_values_are_exact(void **state) {
    (void)state;
    static const struct {
        ir_op op;
        float x, y;
    } cases[] = {{OP_EXP, 0, 1},
                 {OP_LOG, 1, 0},
                 {OP_COS, 0, 1},
                 {OP_RSQRT, 1, 1},
                 {OP_RSQRT, 4, 0.5f},
                 {OP_ERF, 4, 1},
                 {OP_TANH, -10, -1},
                 {OP_ERF, -INFINITY, -1},
                 {OP_TANH, INFINITY, 1},
                 {OP_EXP, -1e9f, 0},
                 {OP_EXPM1, -50, -1},
                 {OP_ACOS, 1, 0},
                 {OP_COSH, 0, 1},
                 {OP_ACOS, 0, (float)M_PI_2},
                 {OP_ACOS, -1, (float)M_PI},
                 {OP_ASIN, 1, (float)M_PI_2},
                 {OP_ATAN, 1, (float)M_PI_4},
                 {OP_ATAN, -INFINITY, (float)-M_PI_2},
                 {OP_TAN, (float)M_PI_4, 1}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        float y;
        run_op(cases[i].op, LZ_FLOAT32, &y, LZ_FLOAT32, &cases[i].x, NULL, 1);
        if (y != cases[i].y) fail_msg("%s(%g) = %a", op_table[cases[i].op].name, cases[i].x, y);
    }
}

enum { SAMPLES = 999 };

/* Moderate, huge and tiny numbers, mixed so that most vectors hold some of each. */
static double sample(int i, int largest_exponent) {
    uint64_t bits = hash_word(hash_word(7, (uint64_t)i), 1);
    int exponent = bits % 5 ? (int)(bits % 7) - 3 : (int)(bits % (2 * (uint64_t)largest_exponent)) - largest_exponent;
    return ldexp((double)(int32_t)(bits >> 32) * 0x1p-30, exponent);
}

static void routines_do_not_depend_on_position(void **state) {
    (void)state;
    static double wide[4][SAMPLES];
    static float narrow[4][SAMPLES];
    for (int i = 0; i < 2 * SAMPLES; i++) {
        wide[i % 2][i / 2] = sample(i, 1023);
        narrow[i % 2][i / 2] = (float)sample(i, 127);
    }
    for (int f = 0; f < MATH_COUNT; f++) {
        const math_routine *routines = (*machine_math_routines())[f];
        routines[0](narrow[2], narrow[0], narrow[1], SAMPLES);
        routines[1](wide[2], wide[0], wide[1], SAMPLES);
        for (int i = 0; i < SAMPLES; i++) {
            routines[0](&narrow[3][i], &narrow[0][i], &narrow[1][i], 1);
            routines[1](&wide[3][i], &wide[0][i], &wide[1][i], 1);
        }
        assert_int_equal(first_difference(LZ_FLOAT32, narrow[2], narrow[3], SAMPLES), -1);
        assert_int_equal(first_difference(LZ_FLOAT64, wide[2], wide[3], SAMPLES), -1);
    }
}

static void remainders_are_exact(void **state) {
    (void)state;
    static const double edges[] = {0, -0.0, 1, -3, 0.1, 0.3, 0x1p24, 0x1p53, FLT_MAX, FLT_TRUE_MIN, INFINITY, NAN};
    static double wide[4][SAMPLES];
    static float narrow[4][SAMPLES];
    for (int i = 0, count = COUNT_OF(edges); i < SAMPLES; i++) {
        double y = i < count * count ? edges[i % count] : sample(2 * i, 127);
        /* Near a multiple of the divisor, the rounded quotient may be one too large. */
        double x = i < count * count ? edges[i / count] : i % 2 ? y * i : sample(2 * i + 1, 127);
        wide[0][i] = x, wide[1][i] = y, wide[2][i] = fmod(x, y);
        narrow[0][i] = (float)x, narrow[1][i] = (float)y, narrow[2][i] = fmodf((float)x, (float)y);
    }
    run_op(OP_REM, LZ_FLOAT32, narrow[3], LZ_FLOAT32, narrow[0], narrow[1], SAMPLES);
    run_op(OP_REM, LZ_FLOAT64, wide[3], LZ_FLOAT64, wide[0], wide[1], SAMPLES);
    assert_int_equal(first_difference(LZ_FLOAT32, narrow[2], narrow[3], SAMPLES), -1);
    assert_int_equal(first_difference(LZ_FLOAT64, wide[2], wide[3], SAMPLES), -1);
}

static void routines_hold_near_overflow(void **state) {
    (void)state;
    float y;
    run_op(OP_REM, LZ_FLOAT32, &y, LZ_FLOAT32, &(float){3e38f}, &(float){7e-20f}, 1);
    assert_true(y == fmodf(3e38f, 7e-20f));
    run_op(OP_SINH, LZ_FLOAT32, &y, LZ_FLOAT32, &(float){-89.25f}, NULL, 1);
    assert_true(ulp_error(y, sinh(-89.25)) <= 2);
}

static double complex cexpm1_exactly(double complex z) {
    return 2 * cexp(z / 2) * csinh(z / 2);
}

static double complex clog1p_exactly(double complex z) {
    return cabs(z) < 1e-4 ? z - z * z / 2 + z * z * z / 3 : clog(__builtin_complex(1 + creal(z), cimag(z)));
}

static double complex cinverse_root(double complex z) {
    return 1 / csqrt(z);
}

static void check_complex(ir_op op, float complex x, float complex y, double complex exact, double tolerance) {
    float complex got;
    run_op(op, LZ_COMPLEX64, &got, LZ_COMPLEX64, &x, &y, 1);
    if (cabs(exact) < FLT_MAX && !(cabs(got - exact) <= tolerance * cabs(exact) + FLT_MIN))
        fail_msg("%s(%g%+gi) = %g%+gi, not %g%+gi", op_table[op].name, crealf(x), cimagf(x), crealf(got), cimagf(got),
                 creal(exact), cimag(exact));
}

static void complex_functions_match_the_c_library(void **state) {
    (void)state;
    static const struct {
        ir_op op;
        double complex (*exact)(double complex);
    } cases[] = {{OP_SQRT, csqrt}, {OP_RSQRT, cinverse_root},  {OP_EXP, cexp},   {OP_EXPM1, cexpm1_exactly},
                 {OP_LOG, clog},   {OP_LOG1P, clog1p_exactly}, {OP_SIN, csin},   {OP_COS, ccos},
                 {OP_TAN, ctan},   {OP_ASIN, casin},           {OP_ACOS, cacos}, {OP_ATAN, catan},
                 {OP_SINH, csinh}, {OP_COSH, ccosh},           {OP_TANH, ctanh}};
    static const float parts[] = {0, -0.0f, 1, -1, 0.3f, -0.999f, 2, -2.5f, 30, -89, 1e-20f, -1e25f, 1e38f};
    for (int i = 0; i < COUNT_OF(parts) * COUNT_OF(parts); i++) {
        float complex z = __builtin_complex(parts[i / COUNT_OF(parts)], parts[i % COUNT_OF(parts)]);
        float complex w = __builtin_complex((float)sample(2 * i, 120), (float)sample(2 * i + 1, 120));
        for (int f = 0; f < COUNT_OF(cases); f++) check_complex(cases[f].op, z, z, cases[f].exact(z), 1e-6);
        check_complex(OP_DIV, z, w, (double complex)z / (double complex)w, 1e-6);
        if (cabsf(z) < 4 && cabsf(z) > 0.1 && cabsf(w) < 8) check_complex(OP_POW, z, w, cpow(z, w), 1e-5);
    }
}

/* An argument gives the stride through the floats; 1 is exhaustive. */
int main(int argc, char **argv) {
    if (argc > 1) float_stride = (uint64_t)larger(strtol(argv[1], NULL, 10), 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(float32_functions_keep_their_bounds),
        cmocka_unit_test(exact_powers_are_exact),
        cmocka_unit_test(familiar_values_are_exact),
        cmocka_unit_test(float64_functions_keep_their_bounds),
        cmocka_unit_test(familiar_wide_values_are_exact),
        cmocka_unit_test(routines_do_not_depend_on_position),
        cmocka_unit_test(routines_hold_near_overflow),
        cmocka_unit_test(remainders_are_exact),
        cmocka_unit_test(complex_functions_match_the_c_library),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
