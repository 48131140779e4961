#include "selftest.h"

#include <lazuli.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { INPUTS = 3, RANK = 4, LEAST_RUNS = 2 };

#define SECONDS_EACH 0.1
#define ROUNDING 1e-4

/* Each check is a function of up to three tensors that are uniform in [-1, 1). */
typedef struct check {
    const char *name;
    lz_tensor (*compute)(lz_context *ctx, const lz_tensor *x);
    double tolerance; /* as a share of the largest result */
    int64_t shapes[INPUTS][RANK];
} check;

#define CHECK(name, expression) \
    static lz_tensor name(lz_context *ctx, const lz_tensor *x) { \
        (void)ctx, (void)x; \
        return expression; \
    }

static lz_tensor indices(lz_tensor uniform, double bound) {
    return lz_to(lz_mul_scalar(lz_abs(uniform), bound - 1), LZ_INT64);
}

static lz_tensor nested(lz_tensor rows) {
    static const int64_t offsets[] = {0, 3, 3, 120, 157, 400, 512};
    return lz_nested_from_offsets(rows, offsets, 6);
}

static lz_tensor stencil_in_place(lz_context *ctx, const lz_tensor *x) {
    (void)ctx;
    lz_tensor grid = lz_clone(x[0], LZ_CONTIGUOUS_FORMAT);
    lz_add_(lz_slice(grid, 0, 1, LZ_UNSET, 2), lz_slice(grid, 0, 0, -1, 2));
    return grid;
}

static lz_tensor random_numbers(lz_context *ctx, const lz_tensor *x) {
    return lz_rand(ctx, LZ_INTS(lz_numel(x[0])), LZ_FLOAT32);
}

static lz_tensor ragged_attention(lz_context *ctx, const lz_tensor *x) {
    (void)ctx;
    lz_tensor scores = lz_bmm(nested(x[0]), lz_transpose(nested(x[1]), 1, 2));
    return lz_nested_values(lz_bmm(lz_softmax(scores, -1), nested(x[2])));
}

CHECK(pointwise, lz_gelu(lz_add(lz_mul(lz_sin(x[0]), lz_exp(x[1])), lz_tanh(x[0]))))
CHECK(transpose, lz_contiguous(lz_transpose(x[0], 0, 1)))
CHECK(float16, lz_mul(lz_to(x[0], LZ_FLOAT16), lz_to(x[1], LZ_FLOAT16)))
CHECK(bfloat16, lz_mul(lz_to(x[0], LZ_BFLOAT16), lz_to(x[1], LZ_BFLOAT16)))
CHECK(integers, lz_remainder(lz_mul(indices(x[0], 4097), indices(x[1], 4097)), lz_int(ctx, 1000)))
CHECK(sum_of_all, lz_sum_all(lz_abs(x[0])))
CHECK(sum_of_columns, lz_sum(x[0], LZ_INTS(0), false))
CHECK(layer_norm, lz_layer_norm(x[0], LZ_INTS(lz_size(x[0], 1)), x[1], x[2], NAN))
CHECK(softmax, lz_softmax(x[0], -1))
CHECK(cumsum, lz_cumsum(x[0], -1))
CHECK(embedding, lz_embedding(indices(x[0], 1025), x[1]))
CHECK(scatter_add, lz_index_add_(lz_clone(x[1], LZ_CONTIGUOUS_FORMAT), 0, indices(x[0], 129), x[2]))
CHECK(sort, lz_sort(x[0], -1, false).indices)
CHECK(matrix_vector, lz_mv(x[0], x[1]))
CHECK(linear, lz_linear(x[0], x[1], x[2]))
CHECK(linear_gelu, lz_gelu(lz_linear(x[0], x[1], x[2])))
CHECK(attention, lz_scaled_dot_product_attention(x[0], x[1], x[2], LZ_NONE, true, NAN))
CHECK(convolution, lz_conv2d(x[0], x[1], x[2], LZ_NO_INTS, LZ_INTS(1), LZ_NO_INTS, 1))

#define ROW(name, ...) \
    { #name, name, __VA_ARGS__ }

static const check checks[] = {
    ROW(pointwise, ROUNDING, {{1 << 21}, {1 << 21}}),
    ROW(transpose, 0, {{1000, 1500}}),
    ROW(stencil_in_place, 0, {{1024, 1000}}),
    ROW(float16, 0, {{1 << 20}, {1 << 20}}),
    ROW(bfloat16, 0, {{1 << 20}, {1 << 20}}),
    ROW(integers, 0, {{1 << 20}, {1 << 20}}),
    ROW(random_numbers, 0, {{1 << 20}}),
    ROW(sum_of_all, ROUNDING, {{1 << 22}}),
    ROW(sum_of_columns, ROUNDING, {{4000, 500}}),
    ROW(layer_norm, ROUNDING, {{2048, 768}, {768}, {768}}),
    ROW(softmax, ROUNDING, {{2048, 1000}}),
    ROW(cumsum, ROUNDING, {{16, 50000}}),
    ROW(embedding, 0, {{4096}, {1025, 384}}),
    ROW(scatter_add, ROUNDING, {{1000}, {129, 512}, {1000, 512}}),
    ROW(sort, 0, {{64, 3000}}),
    ROW(matrix_vector, ROUNDING, {{3072, 768}, {768}}),
    ROW(linear, ROUNDING, {{512, 768}, {768, 768}, {768}}),
    ROW(linear_gelu, ROUNDING, {{500, 384}, {1536, 384}, {1536}}),
    ROW(attention, ROUNDING, {{4, 8, 128, 64}, {4, 8, 128, 64}, {4, 8, 128, 64}}),
    ROW(ragged_attention, ROUNDING, {{512, 64}, {512, 64}, {512, 64}}),
    ROW(convolution, ROUNDING, {{4, 32, 56, 56}, {64, 32, 3, 3}, {64}}),
};

typedef struct outcome {
    float *values; /* NULL after an error */
    int64_t count;
    double seconds;
    bool used_onednn;
} outcome;

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec + 1e-9 * (double)t.tv_nsec;
}

static int trace(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *user) {
    (void)count;
    results[0] = ((const check *)user)->compute(ctx, args);
    return 1;
}

/* The inputs come from the host, so that no check leans on another. */
static int make_inputs(lz_context *ctx, const check *c, const char *device, lz_tensor *inputs) {
    int count = 0;
    lz_set_device(ctx, "cpu");
    lz_manual_seed(ctx, 1);
    for (; count < INPUTS && c->shapes[count][0]; count++) {
        lz_ints shape = {c->shapes[count], 0};
        while (shape.count < RANK && shape.values[shape.count]) shape.count++;
        inputs[count] = lz_to_device(lz_add_scalar(lz_mul_scalar(lz_rand(ctx, shape, LZ_FLOAT32), 2), -1), device);
    }
    lz_set_device(ctx, device);
    return count;
}

static outcome measure(lz_context *ctx, const check *c, const char *device) {
    lz_scope whole = lz_scope_begin(ctx);
    lz_tensor inputs[INPUTS], result = LZ_NONE;
    int count = make_inputs(ctx, c, device, inputs);
    lz_program *program = lz_compile(ctx, (lz_function){trace, (void *)c});
    int64_t onednn_calls = lz_counter(ctx, "onednn_calls");
    outcome o = {.seconds = INFINITY};
    if (program && lz_run(ctx, program, inputs, count, &result, 1) == 1) {
        o.count = lz_numel(result);
        o.values = malloc((size_t)o.count * sizeof *o.values);
        if (o.values && lz_read(lz_to(lz_to_device(result, "cpu"), LZ_FLOAT32), o.values,
                                (size_t)o.count * sizeof *o.values) != LZ_OK) {
            free(o.values);
            o.values = NULL;
        }
    }
    double began = now();
    for (int run = 0; o.values && (run < LEAST_RUNS || now() - began < SECONDS_EACH); run++) {
        lz_scope scope = lz_scope_begin(ctx);
        double start = now();
        lz_run(ctx, program, inputs, count, &result, 1);
        o.seconds = fmin(o.seconds, now() - start);
        lz_scope_end(scope);
    }
    o.used_onednn = lz_counter(ctx, "onednn_calls") > onednn_calls;
    lz_program_destroy(program);
    lz_scope_end(whole);
    return o;
}

static double relative_error(const outcome *got, const outcome *wanted) {
    double error = got->count == wanted->count ? 0 : INFINITY, scale = 0;
    for (int64_t i = 0; i < wanted->count && isfinite(error); i++) {
        double difference = fabs((double)got->values[i] - wanted->values[i]);
        error = isnan(difference) ? INFINITY : fmax(error, difference);
        scale = fmax(scale, fabsf(wanted->values[i]));
    }
    return error > 0 ? error / scale : 0;
}

static bool run_check(lz_context *ctx, const check *c, const char *device) {
    outcome wanted = measure(ctx, c, "cpu"), got = wanted.values ? measure(ctx, c, device) : (outcome){0};
    double error = got.values ? relative_error(&got, &wanted) : INFINITY;
    bool passed = error <= c->tolerance;
    if (got.values)
        printf("%-18s %-6s %9.1e %10.0f %10.0f%s\n", c->name, passed ? "ok" : "WRONG", error, 1e6 * got.seconds,
               1e6 * wanted.seconds, got.used_onednn ? "  oneDNN" : "");
    else
        printf("%-18s FAILED %s\n", c->name, lz_error(ctx));
    (void)fflush(stdout);
    free(wanted.values);
    free(got.values);
    return passed;
}

int selftest(const char *device) {
    lz_context *ctx = lz_context_create();
    if (!ctx || lz_set_device(ctx, device) != LZ_OK) {
        (void)fprintf(stderr, "lazuli: %s\n", ctx ? lz_error(ctx) : "out of memory");
        lz_context_destroy(ctx);
        return 1;
    }
    for (int i = 0; lz_device_name(i); i++)
        if (!strcmp(lz_device_name(i), lz_device(ctx)))
            printf("%s is %s\n\n", lz_device_name(i), lz_device_description(i));
    printf("%-18s %-6s %9s %10s %10s\n", "check", "result", "error", "device us", "cpu us");
    int count = (int)(sizeof checks / sizeof *checks), passed = 0;
    for (int i = 0; i < count; i++) passed += run_check(ctx, &checks[i], device);
    printf("\n%d of %d checks passed\n", passed, count);
    lz_context_destroy(ctx);
    return passed < count;
}
