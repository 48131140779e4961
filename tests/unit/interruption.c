/* Stopping long work, and keeping failures to the work and the caller that they belong to. */
#include <signal.h>
#include <stdio.h>

#include "support/tensors.h"

enum { SIDE = 256, TURNS = 120 };

/* AddressSanitizer would otherwise end the process on an allocation that is meant to fail. */
const char *__asan_default_options(void);
const char *__asan_default_options(void) {
    return "allocator_may_return_null=1";
}

typedef struct listener {
    int polls, stops_at, begins, ends, stops;
    bool resumes;
} listener;

static bool listen_to_work(lz_work_event event, void *user) {
    listener *l = user;
    l->begins += event == LZ_WORK_BEGINS;
    l->ends += event == LZ_WORK_ENDS;
    l->stops += event == LZ_WORK_STOPPED;
    if (event != LZ_WORK_CONTINUES) return l->resumes;
    return ++l->polls != l->stops_at;
}

/* Each turn rotates the rows and adds 1 to one element, in place. */
static int rotate(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *user) {
    (void)count, (void)results, (void)user;
    for (int i = 0; i < TURNS; i++) {
        lz_add_(lz_select(lz_select(args[0], 0, 0), 0, 0), lz_int(ctx, 1));
        lz_copy_(args[0], lz_mm(args[1], args[0]));
    }
    return 0;
}

static void make_operands(lz_tensor *args) {
    static float shift[SIDE][SIDE];
    for (int i = 0; i < SIDE; i++) shift[i][(i + 1) % SIDE] = 1;
    args[0] = lz_zeros(context, LZ_INTS(SIDE, SIDE), LZ_FLOAT32);
    args[1] = lz_from_data(context, shift, LZ_INTS(SIDE, SIDE), LZ_FLOAT32);
    assert_ok(lz_eval(args[0]));
}

TEST(a_stopped_run_takes_back_its_writes) {
    lz_tensor args[2];
    make_operands(args);
    lz_program *program = lz_compile(context, (lz_function){rotate});
    listener l;
    lz_set_watcher(context, listen_to_work, &l);
    for (int at = 1; at < 40; at += 9) {
        l = (listener){.stops_at = at};
        int64_t kernels = counter("kernels");
        assert_int_equal(lz_run(context, program, args, 2, NULL, 0), -1);
        assert_error(lz_error_status(context), LZ_ERROR_INTERRUPTED, "interrupted");
        assert_int_equal(counter("kernels") - kernels, at - 1);
        assert_true(l.stops == 1 && l.begins == l.ends);
        assert_floats(lz_sum_all(args[0]), 0);
    }
    l = (listener){.stops_at = 20, .resumes = true};
    assert_int_equal(lz_run(context, program, args, 2, NULL, 0), 0);
    assert_int_equal(l.stops, 1);
    assert_floats(lz_sum_all(args[0]), TURNS);
    lz_program_destroy(program);
}

TEST(a_stopped_sync_leaves_its_work_until_it_is_asked_for) {
    lz_tensor args[2];
    make_operands(args);
    rotate(context, args, 2, NULL, NULL);
    listener l = {.stops_at = 10};
    lz_set_watcher(context, listen_to_work, &l);
    assert_error(lz_sync(context), LZ_ERROR_INTERRUPTED, "interrupted");
    int64_t kernels = counter("kernels");
    assert_floats(lz_neg(FLOATS(1)), -1);
    assert_int_equal(counter("kernels") - kernels, 1);
    assert_ok(lz_sync(context));
    assert_true(counter("kernels") - kernels > TURNS);
    assert_floats(lz_sum_all(args[0]), TURNS);
}

static void interrupt_context(int signal_number) {
    (void)signal_number;
    lz_interrupt(context); /* NOLINT(bugprone-signal-handler,cert-sig30-c): it only sets an atomic flag */
}

TEST(a_signal_handler_stops_one_sync) {
    signal(SIGUSR1, interrupt_context);
    const lz_foreign_op *send =
        lz_foreign_register(context, &(lz_foreign){"raise", "int32(int32)", (void (*)(void))raise});
    lz_tensor which = lz_to(INDICES(SIGUSR1), LZ_INT32);
    lz_tensor result = lz_add_scalar(lz_foreign_call(context, send, &which, 1), 2.5);
    assert_error(lz_eval(result), LZ_ERROR_INTERRUPTED, "interrupted");
    assert_false(lz_clear_interrupt(context));
    signal(SIGUSR1, SIG_IGN);
    assert_floats(result, 2.5f);

    lz_interrupt(context);
    assert_error(lz_eval(lz_neg(result)), LZ_ERROR_INTERRUPTED, "interrupted");
    lz_interrupt(context);
    assert_true(lz_clear_interrupt(context));
    assert_floats(lz_neg(result), -2.5f);
}

TEST(short_work_does_not_call_the_watcher) {
    context->jit = JIT_NEVER;
    lz_tensor x = FLOATS(1, 2);
    assert_floats(lz_neg(x), -1, -2);
    listener l = {0};
    lz_set_watcher(context, listen_to_work, &l);
    assert_floats(lz_neg(x), -1, -2);
    assert_int_equal(l.begins + l.polls + l.ends, 0);
    lz_set_watcher(context, NULL, NULL);
}

static int write_both(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *user) {
    (void)ctx, (void)count, (void)results, (void)user;
    lz_add_(args[0], args[0]);
    lz_scatter_(args[1], 0, args[2], args[0]);
    return 0;
}

TEST(a_failed_run_writes_nothing_even_when_old_values_have_readers) {
    lz_tensor args[] = {FLOATS(1), FLOATS(2), INDICES(7)}, reader = lz_neg(args[0]);
    lz_program *program = lz_compile(context, (lz_function){write_both});
    assert_int_equal(lz_run(context, program, args, 3, NULL, 0), -1);
    assert_error(lz_error_status(context), LZ_ERROR_INDEX, "index 7");
    assert_floats(lz_cat((lz_tensor[]){args[0], args[1], reader}, 3, 0), 1, 2, -1);
    assert_ok(lz_sync(context));
    lz_program_destroy(program);
}

TEST(a_failed_write_to_lent_memory_is_reported_to_its_caller) {
    float lent[] = {1, 2};
    lz_tensor x = lz_lend(context, lent, LZ_INTS(2), LZ_NO_INTS, LZ_FLOAT32, NULL, NULL);
    for (uint32_t reader = 0; reader < 2; reader++) {
        lz_scatter_(x, 0, INDICES(2), FLOATS(9));
        lz_set_caller(context, reader);
        if (reader) assert_floats(lz_neg(FLOATS(1)), -1);
        lz_set_caller(context, 0);
        assert_error(lz_eval(lz_neg(FLOATS(1))), LZ_ERROR_INDEX, "index 2");
        assert_floats(x, 1, 2);
    }
    assert_ok(lz_end_loan(x));
}

TEST(work_that_failed_on_lent_memory_never_sees_its_later_contents) {
    int64_t lent[] = {5};
    lz_tensor index = lz_lend(context, lent, LZ_INTS(1), LZ_NO_INTS, LZ_INT64, NULL, NULL);
    lz_tensor picked = lz_keep(lz_index_select(FLOATS(1, 2), 0, index));
    lz_tensor huge = lz_keep(lz_add(lz_ones(context, LZ_INTS(INT64_C(1) << 45), LZ_INT64), index));
    assert_floats(lz_neg(FLOATS(1)), -1);
    lent[0] = 0;
    assert_error(lz_eval(picked), LZ_ERROR_INDEX, "index 5");
    assert_error(lz_eval(lz_select(huge, 0, 0)), LZ_ERROR_MEMORY, "memory");
    assert_ok(lz_sync(context));
}

TEST(unique_labels_take_no_memory_once_their_nodes_have_gone) {
    lz_label(context, "outer");
    lz_tensor x = FLOATS(1), early = LZ_NONE;
    int64_t bytes = 0;
    const char *outer = lz_label(context, NULL);
    for (int i = 0; i < 60000; i++) {
        char name[32];
        snprintf(name, sizeof name, "request %d", i);
        lz_label(context, name);
        if (i == 2000) early = lz_neg(x);
        if (i == 10000) bytes = heap_bytes();
    }
    assert_between(heap_bytes(), 1, bytes + (64 << 10));
    assert_string_equal(outer, "outer");
    assert_non_null(strstr(lz_dump(context, &early, 1, LZ_STAGE_GRAPH), "\"request 2000\""));
}

TEST(each_context_has_its_own_seed) {
    lz_context *first = lz_context_create(), *second = lz_context_create();
    assert_int_not_equal(lz_initial_seed(first), lz_initial_seed(second));
    lz_context_destroy(first);
    lz_context_destroy(second);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_CONTEXT(a_stopped_run_takes_back_its_writes),
        WITH_CONTEXT(a_stopped_sync_leaves_its_work_until_it_is_asked_for),
        WITH_CONTEXT(a_signal_handler_stops_one_sync),
        WITH_CONTEXT(short_work_does_not_call_the_watcher),
        WITH_CONTEXT(a_failed_run_writes_nothing_even_when_old_values_have_readers),
        WITH_CONTEXT(a_failed_write_to_lent_memory_is_reported_to_its_caller),
        WITH_CONTEXT(work_that_failed_on_lent_memory_never_sees_its_later_contents),
        WITH_CONTEXT(unique_labels_take_no_memory_once_their_nodes_have_gone),
        cmocka_unit_test(each_context_has_its_own_seed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
