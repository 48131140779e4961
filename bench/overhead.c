/* Lazuli's own costs, on tensors too small for their arithmetic to matter. overhead.py runs this and reads its JSON. */
#include <err.h>
#include <inttypes.h>
#include <math.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "lazuli.h"

enum { CHAIN = 200, SIDE = 4, WARM_UP_TURNS = 10, LIVE_VALUES = 8 };

static void require(lz_context *ctx, bool succeeded) {
    if (!succeeded) errx(EXIT_FAILURE, "%s", lz_error(ctx));
}

static lz_tensor input(lz_context *ctx) {
    lz_tensor t = lz_rand(ctx, LZ_INTS(SIDE, SIDE), LZ_FLOAT32);
    require(ctx, lz_eval(t) == LZ_OK);
    return t;
}

/* ---- Recording, syncing and calling ---- */

typedef struct state {
    lz_context *context;
    lz_program *program;
    lz_tensor inputs[2], result;
} state;

static void record(state *s) {
    s->result = s->inputs[0];
    for (int i = 0; i < CHAIN; i++) s->result = lz_add(s->result, s->inputs[1]);
}

static void sync_result(state *s) {
    require(s->context, lz_eval(s->result) == LZ_OK);
}

static void run(state *s) {
    for (int i = 0; i < CHAIN; i++) {
        lz_scope scope = lz_scope_begin(s->context);
        require(s->context, lz_run(s->context, s->program, s->inputs, 2, &s->result, 1) == 1);
        lz_scope_end(scope);
    }
}

/* Callgrind counts only inside the functions of these names, which the warm-up does not call. */
#define MEASURED(name, phase) \
    __attribute__((noinline)) void name(state *s, double *best) { \
        double start = omp_get_wtime(); \
        phase(s); \
        *best = fmin(*best, (omp_get_wtime() - start) * 1e9 / CHAIN); \
    }
MEASURED(measured_record, record)
MEASURED(measured_sync, sync_result)
MEASURED(measured_run, run)

static int add(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *user) {
    (void)ctx, (void)count, (void)user;
    results[0] = lz_add(args[0], args[1]);
    return 1;
}

static void time_calls(lz_context *ctx, long turns) {
    state s = {ctx, lz_compile(ctx, (lz_function){add, NULL}), {input(ctx), input(ctx)}};
    require(ctx, s.program);
    double recording = INFINITY, syncing = INFINITY, running = INFINITY;
    for (long turn = -WARM_UP_TURNS; turn < turns; turn++) {
        lz_scope scope = lz_scope_begin(ctx);
        if (turn < 0) {
            record(&s), sync_result(&s), run(&s);
        } else {
            measured_record(&s, &recording), measured_sync(&s, &syncing), measured_run(&s, &running);
        }
        lz_scope_end(scope);
    }
    printf("{\"record_ns\": %g, \"sync_ns\": %g, \"run_ns\": %g, \"operations\": %ld}\n", recording, syncing, running,
           turns * CHAIN);
    lz_program_destroy(s.program);
}

/* ---- Planning ---- */

static lz_tensor random_op(const lz_tensor *values, int target, unsigned *seed) {
    lz_tensor a = values[target], b = values[rand_r(seed) % LIVE_VALUES];
    switch (rand_r(seed) % 8) {
    case 0: return lz_mm(a, b);
    case 1: return lz_transpose(a, 0, 1);
    case 2: return lz_cumsum(a, 1);
    case 3: return lz_tanh(a);
    case 4: return lz_mul(a, b);
    case 5: return lz_maximum(a, b);
    default: return lz_add(a, b);
    }
}

static long peak_resident_bytes(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss * 1024;
}

/* The graph is random, so that no part of it finds another's plan, and every op leads to the result. */
static int random_graph(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *op_count) {
    (void)ctx, (void)count;
    lz_tensor values[LIVE_VALUES];
    for (int i = 0; i < LIVE_VALUES; i++) values[i] = args[i];
    unsigned seed = 1;
    for (long i = 0; i < *(long *)op_count; i++)
        values[i % LIVE_VALUES] = random_op(values, (int)(i % LIVE_VALUES), &seed);
    results[0] = lz_stack(values, LIVE_VALUES, 0);
    return 1;
}

/* It is a compiled program, since pending work of this size would be synced in parts. */
static void time_planning(lz_context *ctx, long count) {
    lz_tensor values[LIVE_VALUES];
    for (int i = 0; i < LIVE_VALUES; i++) values[i] = input(ctx);
    int64_t plans = lz_counter(ctx, "plans"), spent = lz_counter(ctx, "plan_nanoseconds");
    long resident = peak_resident_bytes();
    lz_program *program = lz_compile(ctx, (lz_function){random_graph, &count});
    require(ctx, program && lz_run(ctx, program, values, LIVE_VALUES, values, 1) == 1);
    lz_program_destroy(program);
    printf("{\"plans\": %" PRId64 ", \"plan_ns\": %" PRId64 ", \"peak_bytes\": %ld}\n",
           lz_counter(ctx, "plans") - plans, lz_counter(ctx, "plan_nanoseconds") - spent,
           peak_resident_bytes() - resident);
}

int main(int argc, char **argv) {
    long count = argc == 3 ? strtol(argv[2], NULL, 10) : 0;
    if (count < 1 || (strcmp(argv[1], "calls") != 0 && strcmp(argv[1], "plan") != 0))
        errx(2, "usage: overhead calls TURNS, or overhead plan OPS");
    lz_context *ctx = lz_context_create();
    if (!ctx) errx(EXIT_FAILURE, "out of memory");
    (strcmp(argv[1], "calls") == 0 ? time_calls : time_planning)(ctx, count);
    lz_context_destroy(ctx);
    return EXIT_SUCCESS;
}
