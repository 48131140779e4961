/* Eight threads with contexts of their own, which share one program, the kernels and the compiler.
 * `./dev races` runs this under ThreadSanitizer. */
#include "tests/unit/support/tensors.h"

enum { THREADS = 8, TURNS = 24, WIDTH = 96, MOST_ROWS = 400 };

static lz_program *shared_layer;
static pthread_barrier_t start;

static int layer(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *weight) {
    (void)ctx, (void)count;
    results[0] = lz_amax(lz_relu(lz_add(lz_mm(args[0], *(lz_tensor *)weight), args[1])), LZ_INTS(1), false);
    return 1;
}

static bool all_equal(lz_tensor t, int count, float expected) {
    float found[MOST_ROWS];
    bool is_right = !lz_read(t, found, sizeof *found * (size_t)count);
    for (int i = 0; is_right && i < count; i++) is_right = found[i] == expected;
    return is_right;
}

/* Sizes vary so that threads trace and plan while others run, and some runs are parallel themselves. */
static void *work(void *thread_number) {
    int id = (int)(intptr_t)thread_number;
    pthread_barrier_wait(&start);
    lz_context *ctx = lz_context_create();
    ctx->jit = (jit_mode)(id % 3);
    bool is_right = true;
    for (int turn = 0; turn < TURNS && is_right; turn++) {
        lz_scope scope = lz_scope_begin(ctx);
        int rows = (int[]){1, 7, 64, MOST_ROWS, 33, 90}[(id + turn) % 6];
        lz_tensor args[] = {lz_full(LZ_INTS(rows, WIDTH), lz_int(ctx, id), LZ_FLOAT32), lz_float(ctx, turn)}, y;
        float expected = (float)(2 * WIDTH * id + turn);
        is_right = lz_run(ctx, shared_layer, args, 2, &y, 1) == 1 && all_equal(y, rows, expected) &&
                   all_equal(lz_neg(lz_sort(y, 0, false).values), rows, -expected);
        lz_scope_end(scope);
    }
    if (!is_right) print_error("thread %d: %s\n", id, lz_error(ctx));
    lz_context_destroy(ctx);
    return is_right ? NULL : thread_number;
}

TEST(eight_threads_share_a_program) {
    lz_tensor weight = lz_full(LZ_INTS(WIDTH, WIDTH), lz_int(context, 2), LZ_FLOAT32);
    shared_layer = lz_compile(context, (lz_function){layer, &weight});
    pthread_t threads[THREADS];
    pthread_barrier_init(&start, NULL, THREADS);
    for (intptr_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, work, (void *)(i + 1)), 0);
    for (int i = 0; i < THREADS; i++) {
        void *wrong;
        pthread_join(threads[i], &wrong);
        assert_null(wrong);
    }
    lz_program_destroy(shared_layer);
}

int main(void) {
    const struct CMUnitTest tests[] = {WITH_CONTEXT(eight_threads_share_a_program)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
