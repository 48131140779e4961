/* The process around the library: its forks, signal handlers, locale and floating-point state. */
#include <dlfcn.h>
#include <fenv.h>
#include <locale.h>
#include <math.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ir/parse.h"
#include "ir/print.h"
#include "tests/unit/support/tensors.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

static char folder[] = "/tmp/lazuli-host-XXXXXX";

/* ---- Everything that the library says about some awkward numbers ---- */

static void record(text *out, lz_tensor t) {
    unsigned char bytes[256];
    size_t count = (size_t)lz_numel(t) * lz_dtype_size(lz_dtype_of(t));
    assert_true(count <= sizeof bytes);
    for (lz_stage stage = LZ_STAGE_GRAPH; stage <= LZ_STAGE_KERNELS; stage++)
        text_add(out, "%s", lz_dump(context, &t, 1, stage));
    assert_ok(lz_read(t, bytes, count));
    for (size_t i = 0; i < count; i++) text_add(out, "%02x", bytes[i]);
    text_add(out, "\n");
}

static void record_item(text *out, lz_tensor t) {
    union {
        double real;
        unsigned long long bits;
    } value;
    assert_ok(lz_item(t, &value.real));
    text_add(out, "item %llx\n", value.bits);
}

static void record_parsed(text *out, const char *source) {
    failure f = {0};
    arena a = {&f};
    symbols s = {.failure = &f};
    graph_builder b;
    graph_builder_start(&b, &a, &s);
    assert_true(graph_parse(&b, "text", source, strlen(source)));
    graph g = graph_builder_graph(&b);
    graph_print(out, &g);
    arena_free(&a);
    symbols_free(&s);
}

static text transcript(jit_mode jit) {
    text out = {0};
    context = lz_context_create();
    context->jit = jit;
    lz_manual_seed(context, 0);
    lz_tensor x = FLOATS(0.1f, 1e-40f, -3.3f, 7, 0, 1e30f), rows = lz_view(x, LZ_INTS(2, 3));
    lz_tensor wide = lz_to(rows, LZ_FLOAT64), odd = lz_int(context, (INT64_C(1) << 53) + 1);
    record(&out, lz_div(lz_add(lz_gelu_tanh(x), lz_log10(x)), lz_mul_scalar(x, 0.3)));
    record(&out, lz_mul(x, x));
    if (jit == JIT_NEVER) {
        record(&out, lz_to(lz_silu(x), LZ_FLOAT16));
        record(&out, lz_log2(wide));
        record(&out, lz_add(wide, odd));
        record(&out, lz_pow(x, lz_float(context, NAN)));
        record(&out, lz_full(LZ_INTS(2), lz_float(context, 1e-310), LZ_BOOL));
        record(&out, lz_arange(lz_float(context, 0), lz_float(context, 0.9), lz_float(context, 0.3), LZ_FLOAT64));
        record(&out, lz_arange(lz_float(context, 1), lz_float(context, 1.3), lz_float(context, 0.1), LZ_FLOAT64));
        record(&out, lz_logspace(lz_float(context, 0.1), lz_float(context, 0.7), 4, 1.1, LZ_INFER));
        record(&out, lz_var(wide, LZ_INTS(1), 0.1, false));
        record(&out, lz_rms_norm(wide, LZ_INTS(3), LZ_NONE, NAN));
        record(&out, lz_scaled_dot_product_attention(wide, wide, wide, LZ_NONE, true, NAN));
        record(&out, lz_cross_entropy(wide, INDICES(0, 2), LZ_NONE, -100, LZ_REDUCE_MEAN, 0.1));
        record(&out, lz_cross_entropy(wide, wide, LZ_NONE, -100, LZ_REDUCE_MEAN, 0.1));
        record(&out, lz_randn(context, LZ_INTS(4), LZ_FLOAT32));
        record(&out, lz_sum(lz_mm(lz_mul_scalar(RAMP(32, 64), 0.1), lz_sin(RAMP(64, 64))), LZ_INTS(1), false));
        record_item(&out, lz_select(x, 0, 1));
        record_item(&out, odd);
        assert_int_not_equal(lz_item_int(lz_float(context, NAN), &(int64_t){0}), LZ_OK);
        assert_int_not_equal(lz_check(lz_full(LZ_INTS(1), lz_float(context, NAN), LZ_INT8)), LZ_OK);
        assert_int_not_equal(lz_check(lz_arange(odd, odd, lz_float(context, 0), LZ_INFER)), LZ_OK);
        record_parsed(&out, "lazuli 1\n%0: complex128[] = constant (0.1, -2.7e-310)\n%1: float32[] = scalar 0.3\n");
    }
    lz_context_destroy(context);
    return out;
}

static void assert_transcript_is(const text *expected, jit_mode jit) {
    text found = transcript(jit);
    int at = 0;
    while (found.data[at] && found.data[at] == expected->data[at]) at++;
    int start = (int)larger(at - 200, 0);
    if (found.data[at] != expected->data[at])
        print_error("%.300s\n---- should be ----\n%.300s\n", found.data + start, expected->data + start);
    assert_int_equal(found.data[at], expected->data[at]);
    text_free(&found);
}

/* ---- Tests ---- */

static unsigned vector_controls(unsigned added) {
#ifdef __x86_64__
    _mm_setcsr(_mm_getcsr() | added);
    return _mm_getcsr() & ~_MM_EXCEPT_MASK;
#else
    return added;
#endif
}

TEST(the_floating_point_state_neither_matters_nor_changes) {
    enum { FLUSHES_SUBNORMALS = 0x8040, TRAPS = FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW };
    static const int modes[] = {FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO};
    for (jit_mode jit = JIT_ALWAYS; jit <= JIT_NEVER; jit++) {
        text expected = transcript(jit);
        for (int i = 0; i < COUNT_OF(modes); i++) {
            feclearexcept(FE_ALL_EXCEPT);
            fesetround(modes[i]);
            if (i) feenableexcept(TRAPS);
            unsigned controls = vector_controls(FLUSHES_SUBNORMALS);
            assert_transcript_is(&expected, jit);
            assert_int_equal(fegetround(), modes[i]);
            assert_int_equal(vector_controls(0), controls);
            assert_int_equal(fetestexcept(TRAPS), 0);
            fesetenv(FE_DFL_ENV);
        }
        text_free(&expected);
    }
}

/* Systems need not have a locale with a decimal comma, so this defines one. */
static void use_a_decimal_comma(void) {
    FILE *file = fopen("numbers", "w");
    fputs("LC_NUMERIC\ndecimal_point \"<U002C>\"\nthousands_sep \"<U002E>\"\ngrouping 3\nEND LC_NUMERIC\n", file);
    fclose(file);
    file = fopen("letters", "w");
    fputs("<code_set_name> ANSI_X3.4-1968\n<escape_char> /\nCHARMAP\n<U0000>..<U007F> /x00\nEND CHARMAP\n", file);
    fclose(file);
    /* NOLINTNEXTLINE(cert-env33-c): the command is fixed */
    assert_true(WIFEXITED(system("localedef --quiet --force -f ./letters -i ./numbers ./comma")));
    setenv("LOCPATH", folder, 1);
    assert_non_null(setlocale(LC_NUMERIC, "comma"));
}

TEST(the_locale_neither_matters_nor_changes) {
    text expected = transcript(JIT_NEVER);
    use_a_decimal_comma();
    assert_transcript_is(&expected, JIT_NEVER);
    char half[8];
    snprintf(half, sizeof half, "%.1f", 0.5);
    assert_string_equal(half, "0,5");
    setlocale(LC_NUMERIC, "C");
    text_free(&expected);
}

/* Uses OpenMP threads, oneDNN, OpenBLAS and the C compiler. */
static bool computes_in_parallel(lz_context *ctx, lz_tensor (*op)(lz_tensor)) {
    ctx->jit = JIT_ALWAYS;
    bool is_right = true;
    for (lz_dtype dtype = LZ_FLOAT32; dtype <= LZ_FLOAT64; dtype++) {
        int64_t parallel_kernels = lz_counter(ctx, "parallel_kernels");
        lz_tensor ones = lz_ones(ctx, LZ_INTS(512, 512), dtype);
        double largest = 0;
        is_right &= !lz_eval(ones) && !lz_item(lz_amax(op(lz_mm(ones, ones)), LZ_NO_INTS, false), &largest) &&
                    largest == 512 && lz_counter(ctx, "parallel_kernels") > parallel_kernels;
    }
    return is_right;
}

TEST(signal_handlers_and_the_mask_stay_as_they_were) {
    struct sigaction before[NSIG] = {0}, after = {0};
    sigset_t mask_before, mask_after;
    for (int s = 1; s < NSIG; s++) sigaction(s, NULL, &before[s]);
    sigprocmask(SIG_SETMASK, NULL, &mask_before);
    context = lz_context_create();
    assert_true(computes_in_parallel(context, lz_abs));
    assert_ok(lz_save_npy(FLOATS(1), "one.npy"));
    sigprocmask(SIG_SETMASK, NULL, &mask_after);
    for (int s = 1; s < NSIG; s++) {
        if (!sigaction(s, NULL, &after))
            assert_true(after.sa_handler == before[s].sa_handler && after.sa_flags == before[s].sa_flags);
        assert_int_equal(sigismember(&mask_before, s), sigismember(&mask_after, s));
    }
    lz_context_destroy(context);
}

TEST(a_forked_child_uses_old_and_new_contexts) {
    if (getenv("EXPECTS_GNU_OPENMP")) assert_null(dlsym(RTLD_DEFAULT, "__kmpc_fork_call"));
    assert_true(computes_in_parallel(context, lz_abs));
    lz_tensor pending = lz_sum_all(RAMP(5));
    pid_t child = fork();
    if (!child) {
        alarm(120);
        double sum = 0;
        _exit(lz_item(pending, &sum) || sum != 10 || !computes_in_parallel(context, lz_abs) ||
              !computes_in_parallel(lz_context_create(), lz_relu));
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_floats(pending, 10);
    assert_true(computes_in_parallel(context, lz_relu));
}

/* A thread that stays inside a program, in its function or in a foreign op, until it is let go. */
static sem_t is_inside, may_leave;
static lz_program *shared_program;

static int32_t linger(int32_t stays) {
    if (stays) sem_post(&is_inside), sem_wait(&may_leave);
    return 7;
}

static int call_linger(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *lingers_in_trace) {
    linger(*(bool *)lingers_in_trace);
    results[0] = lz_foreign_call(ctx, lz_foreign_find("linger"), args, count);
    return 1;
}

static bool runs_shared_program(int64_t length, int stays) {
    lz_context *ctx = lz_context_create();
    lz_tensor argument = lz_full(LZ_INTS(length), lz_int(ctx, stays), LZ_INT32), result;
    int64_t sum = 0;
    bool is_right = lz_run(ctx, shared_program, &argument, 1, &result, 1) == 1 &&
                    !lz_item_int(lz_sum_all(result), &sum) && sum == 7 * length;
    lz_context_destroy(ctx);
    return is_right;
}

static void *run_on_thread(void *lingers_in_trace) {
    return runs_shared_program(1, !*(bool *)lingers_in_trace) ? NULL : lingers_in_trace;
}

TEST(a_fork_while_another_thread_is_inside_a_program) {
    lz_foreign_register(context, &(lz_foreign){"linger", "int32(int32)", (void (*)(void))linger});
    for (int turn = 0; turn < 2; turn++) {
        bool lingers_in_trace = turn;
        shared_program = lz_compile(context, (lz_function){call_linger, &lingers_in_trace});
        if (!lingers_in_trace) assert_true(runs_shared_program(1, 0));
        sem_init(&is_inside, 0, 0), sem_init(&may_leave, 0, 0);
        pthread_t thread;
        pthread_create(&thread, NULL, run_on_thread, &lingers_in_trace);
        sem_wait(&is_inside);
        pid_t child = fork();
        if (!child) {
            alarm(60);
            if (lingers_in_trace && runs_shared_program(2, 0)) _exit(2);
            if (lingers_in_trace) lz_reclaim(context);
            lingers_in_trace = false;
            _exit(!runs_shared_program(2, 0));
        }
        int status;
        void *failed;
        assert_int_equal(waitpid(child, &status, 0), child);
        sem_post(&may_leave);
        pthread_join(thread, &failed);
        assert_int_equal(status, 0);
        assert_null(failed);
        lz_program_destroy(shared_program);
    }
}

static int enter_folder(void **state) {
    (void)state;
    return !mkdtemp(folder) || chdir(folder) || setenv("LAZULI_CACHE", folder, 1) || setenv("FOLDER", folder, 1);
}

static int remove_folder(void **state) {
    (void)state;
    /* NOLINTNEXTLINE(cert-env33-c): the command is fixed */
    return system("rm -r \"$FOLDER\"");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(signal_handlers_and_the_mask_stay_as_they_were),
        WITH_CONTEXT(a_forked_child_uses_old_and_new_contexts),
        WITH_CONTEXT(a_fork_while_another_thread_is_inside_a_program),
        cmocka_unit_test(the_locale_neither_matters_nor_changes),
        cmocka_unit_test(the_floating_point_state_neither_matters_nor_changes),
    };
    return cmocka_run_group_tests(tests, enter_folder, remove_folder);
}
