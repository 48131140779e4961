/* A whole session under each failing allocation, and input past each limit of docs/limits.md. */
#include <stdio.h>
#include <unistd.h>

#include "tests/unit/support/parsed.h"
#include "tests/unit/support/tensors.h"

static char folder[] = "/tmp/lazuli-faults-XXXXXX";

/* Thousands of saves would otherwise each wait for the disk. */
int fsync(int descriptor) {
    (void)descriptor;
    return 0;
}

typedef struct session {
    lz_tensor x, weight, cache, before_write, loaded, from_archive, gradient, from_copy;
    lz_program *program;
} session;

static int squared_product(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *weight) {
    (void)ctx, (void)count;
    lz_tensor same = lz_select_at(lz_unsqueeze(args[0], 0), 0, lz_argmax(lz_sum_all(args[0]), LZ_UNSET, false));
    results[0] = lz_sum_all(lz_square(lz_mm(same, *(lz_tensor *)weight)));
    return 1;
}

static int gradient_of(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *weight) {
    return lz_grad(ctx, (lz_function){squared_product, weight}, args, count, results) ? -1 : 1;
}

/* Each of these returns whether it worked, and may be tried again if not. */
static bool write_a_row(session *s) {
    lz_tensor row = lz_sort(lz_gather(lz_select(s->x, 0, 1), 0, INDICES(0, 2, 1)), 0, true).values;
    return !lz_check(lz_copy_(lz_narrow(s->cache, 0, 2, 3), row)) && !lz_sync(context);
}

static bool dump_every_stage(session *s) {
    lz_tensor y = lz_softmax(lz_mm(s->x, s->weight), 1);
    for (lz_stage stage = LZ_STAGE_GRAPH; stage <= LZ_STAGE_DOT; stage++)
        if (!lz_dump(context, &y, 1, stage)) return false;
    return true;
}

static bool run_a_program(session *s) {
    if (!s->program) s->program = lz_compile(context, (lz_function){gradient_of, &s->weight});
    return s->program && lz_run(context, s->program, &s->x, 1, &s->gradient, 1) == 1;
}

static bool run_a_saved_copy(session *s) {
    if (lz_program_save(s->program, &s->x, 1, "saved.program")) return false;
    lz_program *copy = lz_program_load(context, "saved.program");
    bool has_run = copy && lz_run(context, copy, &s->x, 1, &s->from_copy, 1) == 1;
    lz_program_destroy(copy);
    return has_run;
}

static bool save_both_formats(session *s) {
    lz_tensor sums = lz_sum(lz_nested_from_offsets(s->cache, (int64_t[]){0, 3, 8}, 2), LZ_INTS(1), false);
    return !lz_save_npy(lz_transpose(s->gradient, 0, 1), "saved.npy") &&
           !lz_save_safetensors(context, "saved.safetensors", &(lz_named_tensor){"sums", sums}, 1, NULL, 0);
}

static bool load_both_formats(session *s) {
    if (lz_check(s->loaded = lz_load_npy(context, "saved.npy"))) return false;
    lz_archive *archive = lz_archive_open(context, "saved.safetensors");
    bool is_loaded = archive && !lz_check(s->from_archive = lz_archive_tensor(archive, "sums"));
    lz_archive_close(archive);
    return is_loaded;
}

/* Returns whether the session made that many allocations. */
static bool survive_allocation(int64_t nth) {
    static bool (*const steps[])(session *) = {write_a_row,      dump_every_stage,  run_a_program,
                                               run_a_saved_copy, save_both_formats, load_both_formats};
    context = lz_context_create();
    session s = {RAMP(2, 3), RAMP(3, 2), RAMP(8)};
    s.before_write = lz_neg(s.cache);
    int64_t failing = memory_allocation_count() + nth;
    memory_fail_at(failing);
    for (int i = 0; i < COUNT_OF(steps); i++) {
        if (steps[i](&s)) continue;
        assert_true(memory_allocation_count() >= failing);
        assert_error(lz_error_status(context), LZ_ERROR_MEMORY, "memory");
        lz_check_writes(context);
        assert_floats(s.x, 0, 1, 2, 3, 4, 5);
        assert_floats(s.weight, 0, 1, 2, 3, 4, 5);
        assert_true(steps[i](&s));
    }
    memory_fail_at(0);
    bool has_failed = memory_allocation_count() >= failing;
    assert_floats(s.cache, 0, 1, 5, 4, 3, 5, 6, 7);
    assert_floats(s.before_write, 0, -1, -2, -3, -4, -5, -6, -7);
    assert_floats(s.loaded, 26, 80, 118, 352, 210, 624);
    assert_floats(s.from_copy, 26, 118, 210, 80, 352, 624);
    assert_floats(s.from_archive, 6, 25);
    lz_program_destroy(s.program);
    lz_context_destroy(context);
    return has_failed;
}

TEST(any_allocation_of_a_session_may_fail) {
    assert_int_equal(chdir(mkdtemp(folder)), 0);
    int64_t nth = 1;
    while (survive_allocation(nth)) nth++;
    assert_true(nth > 200);
    assert_int_equal(remove("saved.npy") | remove("saved.safetensors") | remove("saved.program"), 0);
    assert_int_equal(rmdir(folder), 0); /* no temporary file is left */
}

/* Returns whether it made that many allocations. */
static bool survive_allocation_in_packing(int64_t nth) {
    context = lz_context_create();
    lz_quantized parts = {lz_to(RAMP(3, 2), LZ_INT8), FLOATS(1, 2, 3), FLOATS(10)};
    lz_tensor x = FLOATS(127, -127), last = INDICES(2);
    int64_t failing = memory_allocation_count() + nth;
    memory_fail_at(failing);
    lz_tensor both;
    for (int attempt = 0;; attempt++) {
        lz_packed_weight w = lz_pack_weight(parts);
        lz_tensor results[] = {lz_quantized_linear(x, w, LZ_NONE), lz_select(lz_quantized_embedding(last, w), 0, 0)};
        if (!lz_eval(both = lz_cat(results, 2, 0))) break;
        assert_int_equal(attempt, 0);
        assert_error(lz_error_status(context), LZ_ERROR_MEMORY, "memory");
    }
    memory_fail_at(0);
    bool has_failed = memory_allocation_count() >= failing;
    assert_floats(both, -127, -254, -381, 22, 25);
    lz_context_destroy(context);
    return has_failed;
}

TEST(any_allocation_for_a_packed_weight_may_fail) {
    int64_t nth = 1;
    while (survive_allocation_in_packing(nth)) nth++;
    assert_true(nth > 10);
}

TEST(any_allocation_of_a_new_context_may_fail) {
    int failures = 0;
    for (context = NULL; !context; failures++) {
        memory_fail_at(memory_allocation_count() + 1 + failures);
        context = lz_context_create();
    }
    memory_fail_at(0);
    assert_true(failures > 1);
    assert_floats(lz_neg(FLOATS(1)), -1);
    lz_context_destroy(context);
}

/* ---- Limits ---- */

#define assert_past_limit(status, words) \
    do { \
        int64_t heap_before = heap_bytes(); \
        assert_error(status, LZ_ERROR_LIMIT, words); \
        assert_true(heap_bytes() - heap_before < 1 << 20); \
        assert_int_equal(counter("kernels"), 0); \
    } while (0)

TEST(shapes_past_a_limit_are_refused_when_recorded) {
    int64_t ones[LZ_MAX_RANK + 1];
    for (int i = 0; i < COUNT_OF(ones); i++) ones[i] = 1;
    lz_tensor deepest = lz_zeros(context, (lz_ints){ones, LZ_MAX_RANK}, LZ_FLOAT32);
    lz_tensor largest = lz_expand(FLOATS(1), LZ_INTS(LZ_MAX_ELEMENTS)), side = lz_narrow(largest, 0, 0, (1 << 24) + 1);
    assert_ok(lz_check(deepest));
    assert_ok(lz_check(lz_neg(largest)));
    assert_past_limit(lz_check(lz_zeros(context, (lz_ints){ones, LZ_MAX_RANK + 1}, LZ_FLOAT32)), "16");
    assert_past_limit(lz_check(lz_unsqueeze(deepest, 0)), "16");
    assert_past_limit(lz_check(lz_stack(&deepest, 1, 0)), "16");
    assert_past_limit(lz_check(lz_zeros(context, LZ_INTS(LZ_MAX_ELEMENTS + 1), LZ_BOOL)), "2^48");
    assert_past_limit(lz_check(lz_ones(context, LZ_INTS(INT64_C(1) << 32, INT64_C(1) << 32), LZ_BOOL)), "");
    assert_past_limit(lz_check(lz_from_data(context, ones, LZ_INTS(1 << 25, 1 << 25), LZ_BOOL)), "2^48");
    assert_past_limit(lz_check(lz_cat((lz_tensor[]){largest, side}, 2, 0)), "2^48");
    assert_past_limit(lz_check(lz_repeat(largest, LZ_INTS(2))), "2^48");
    lz_tensor factors[65];
    for (int i = 0; i < COUNT_OF(factors); i++) factors[i] = side;
    assert_past_limit(lz_check(lz_einsum("i", factors, COUNT_OF(factors))), "64 operands");
    assert_past_limit(lz_check(lz_outer(side, side)), "2^48");
    assert_past_limit(lz_check(lz_arange(lz_int(context, 0), lz_float(context, 1e30), lz_int(context, 1), LZ_INFER)),
                      "");
}

static int nest_deeper(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *depth) {
    lz_tensor tangent;
    ++*(int *)depth;
    return lz_jvp(ctx, (lz_function){nest_deeper, depth}, args, args, count, results, &tangent, 1);
}

static int claim_too_many(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *user) {
    (void)ctx, (void)count, (void)user;
    for (int i = 0; i < LZ_MAX_RESULTS; i++) results[i] = args[0];
    return LZ_MAX_RESULTS + 1;
}

static lz_status status_of(int count) {
    return count < 0 ? lz_error_status(context) : LZ_OK;
}

TEST(functions_past_a_limit_are_refused) {
    lz_tensor x = FLOATS(1), y;
    int depth = 0;
    assert_past_limit(status_of(nest_deeper(context, &x, 1, &y, &depth)), "24 deep");
    assert_int_equal(depth, MAX_LEVELS + 1);
    lz_program *program = lz_compile(context, (lz_function){claim_too_many});
    assert_past_limit(status_of(lz_run(context, program, &x, 1, &y, 1)), "1024 results");
    assert_past_limit(status_of(lz_run(context, program, &x, INT32_MAX, &y, 1)), "arguments");
    lz_program_destroy(program);
}

TEST(headers_past_a_limit_are_refused_unread) {
    assert_past_limit(lz_check(lz_load_npy_bytes(context, "\x93NUMPY\2\0\1\0\1\0", 12)), "65536");
    assert_null(lz_archive_open_bytes(context, "\1\0\0\1\0\0\0\0{", 9));
    assert_past_limit(lz_error_status(context), "16777216");
}

static void assert_text_past_limit(const char *source, size_t length, const char *words) {
    parsed p;
    assert_false(parse(&p, source, length));
    assert_int_equal(p.failure.status, LZ_ERROR_LIMIT);
    assert_non_null(strstr(p.failure.message, words));
    discard(&p);
}

TEST(text_past_a_limit_is_refused) {
    assert_text_past_limit("", (size_t)MAX_IR_TEXT_BYTES + 1, "1 GiB");
    text source = {0};
    text_add(&source, "lazuli 1\n");
    for (int i = 0; i <= 4096; i++) text_add(&source, "symbol s%d = 1\n", i);
    assert_text_past_limit(source.data, (size_t)source.length, "4096 symbols");
    text_free(&source);
}

static void add_inputs_for_ever(void *builder_of_graph) {
    while (ir_input(builder_of_graph, LZ_BOOL, 0, NULL)) continue;
}

/* The parser builds this way, and text of that many nodes would only be slower. */
TEST(a_built_graph_stops_at_the_limit_on_nodes) {
    parsed p;
    assert_true(parse(&p, "lazuli 1", strlen("lazuli 1")));
    assert_false(attempt(&p.failure, add_inputs_for_ever, &p.builder));
    assert_int_equal(p.failure.status, LZ_ERROR_LIMIT);
    assert_int_equal(p.builder.nodes.count, 1 << 22);
    discard(&p);
}

static int add_for_ever(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *turns) {
    (void)ctx, (void)count, (void)results;
    while (!lz_check(lz_add_(args[0], args[0]))) ++*(int *)turns;
    return -1;
}

TEST(a_trace_stops_at_the_limit_on_nodes) {
    lz_tensor x = FLOATS(1);
    int turns = 0;
    lz_program *program = lz_compile(context, (lz_function){add_for_ever, &turns});
    assert_error(status_of(lz_run(context, program, &x, 1, NULL, 0)), LZ_ERROR_LIMIT, "4194304 nodes");
    assert_between(turns, (1 << 22) - 8, 1 << 22);
    assert_floats(x, 1);
    assert_true(context->nodes.count < 1 << 17); /* and their memory has gone back */
    lz_program_destroy(program);
}

TEST(a_context_stops_at_the_limit_on_devices) {
    static device others[16];
    for (int i = 0; i < COUNT_OF(others); i++) others[i] = *cpu_device();
    for (int i = 1; i < COUNT_OF(others); i++) assert_int_equal(device_number(context, &others[i]), i + 1);
    assert_int_equal(device_number(context, &others[0]), 0);
    assert_past_limit(report(context, "set_device"), "16 devices");
    assert_floats(lz_neg(FLOATS(1)), -1);
}

TEST(a_process_stops_at_the_limit_on_foreign_ops) {
    lz_foreign absolute = {"absolute", "int32(int32)", (void (*)(void))abs};
    for (int i = 0; i < LZ_MAX_FOREIGN_OPS; i++) assert_non_null(lz_foreign_register(context, &absolute));
    assert_null(lz_foreign_register(context, &absolute));
    assert_past_limit(lz_error_status(context), "4096 foreign ops");
    lz_tensor x = lz_to(FLOATS(-3), LZ_INT32);
    assert_floats(lz_to(lz_foreign_call(context, lz_foreign_find("absolute"), &x, 1), LZ_FLOAT32), 3);
}

int main(void) {
    setenv("LAZULI_JIT", "never", 1); /* the compiler's thread would take turns at allocating; jit.c covers it */
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_allocation_of_a_session_may_fail),
        cmocka_unit_test(any_allocation_for_a_packed_weight_may_fail),
        cmocka_unit_test(any_allocation_of_a_new_context_may_fail),
        WITH_CONTEXT(shapes_past_a_limit_are_refused_when_recorded),
        WITH_CONTEXT(functions_past_a_limit_are_refused),
        WITH_CONTEXT(headers_past_a_limit_are_refused_unread),
        cmocka_unit_test(text_past_a_limit_is_refused),
        cmocka_unit_test(a_built_graph_stops_at_the_limit_on_nodes),
        WITH_CONTEXT(a_trace_stops_at_the_limit_on_nodes),
        WITH_CONTEXT(a_context_stops_at_the_limit_on_devices),
        WITH_CONTEXT(a_process_stops_at_the_limit_on_foreign_ops),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
