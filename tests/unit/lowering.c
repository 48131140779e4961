/* The passes, on graphs written as IR text, for a fixed imaginary CPU. */
#include "ir/print.h"
#include "kernels/opencl/products.h"
#include "lowering/plan.h"
#include "tests/unit/support/parsed.h"

#include <stdarg.h>

#include <cmocka.h>

static plan *lowered_for(const target *t, const char *source) {
    parsed in;
    plan *p = parse(&in, source, strlen(source))
                  ? lower(&in.graph, t, (lowering_options){.verifies = true}, &in.failure)
                  : NULL;
    discard(&in);
    assert_string_equal(in.failure.message, "");
    return p;
}

static plan *lowered(const char *source) {
    static const target cpu = {true, true, 2, 64, 48 << 10, 1 << 20, &default_tuning, cpu_products};
    return lowered_for(&cpu, source);
}

static int64_t bytes_in(const plan *p, region_kind kind) {
    int64_t bytes = 0;
    for (int i = 0; i < p->region_count; i++)
        if (p->regions[i].kind == kind) bytes += extent_hint(&p->symbols, p->regions[i].bytes);
    return bytes;
}

static int64_t bytes_written(const plan *p) {
    int64_t bytes = 0;
    for (int i = 0; i < p->step_count; i++) bytes += extent_hint(&p->symbols, p->steps[i].bytes_written);
    return bytes;
}

static int calls_of(const plan *p, call_kind kind) {
    int count = 0;
    for (int i = 0; i < p->step_count; i++)
        for (int k = 0; k < p->steps[i].call_count; k++) count += p->steps[i].calls[k].kind == kind;
    return count;
}

static bool has_note(const plan *p, reason why) {
    for (int i = 0; i < p->note_count; i++)
        if (p->notes[i].reason == why) return true;
    return false;
}

static void views_compose_and_equal_nodes_merge(void **state) {
    (void)state;
    plan *p = lowered("lazuli 1\n"
                      "%x: float32[8, 6] = input\n"
                      "%t: float32[6, 8] = view %x[d1, d0]\n"
                      "%row: float32[4] = view %t[2, 1 + 2*d0]\n"
                      "%column: float32[4] = view %x[1 + 2*d0, 2]\n"
                      "%dead: float32[4] = exp %row\n"
                      "%y: float32[4] = sub %row, %column\n"
                      "output %y\n");
    text out = {0};
    graph_print(&out, &p->graph);
    assert_string_equal(out.data, "lazuli 2\n"
                                  "%0: float32[8, 6] = input\n"
                                  "%1: float32[4] = view %0[1 + 2*d0, 2]\n"
                                  "%2: float32[4] = sub %1, %1\n"
                                  "output %2\n");
    text_free(&out);
    plan_destroy(p);
}

static void attention_is_one_step_that_never_holds_the_scores(void **state) {
    (void)state;
    plan *p = lowered("lazuli 1\n"
                      "%q: float32[4, 8192, 64] = input\n"
                      "%k: float32[4, 8192, 64] = input\n"
                      "%v: float32[4, 8192, 64] = input\n"
                      "%s: float32[4, 8192, 8192] = contract %q[d0, d1, d3], %k[d0, d2, d3] -> [d0, d1, d2]\n"
                      "%top: float32[4, 8192] = amax %s axes=[2]\n"
                      "%wide: float32[4, 8192, 8192] = view %top[d0, d1]\n"
                      "%shifted: float32[4, 8192, 8192] = sub %s, %wide\n"
                      "%e: float32[4, 8192, 8192] = exp %shifted\n"
                      "%y: float32[4, 8192, 64] = contract %e[d0, d1, d2], %v[d0, d2, d3] -> [d0, d1, d3]\n"
                      "output %y\n");
    assert_int_equal(p->step_count, 1);
    assert_int_equal(calls_of(p, CALL_PRODUCT), 2);
    assert_int_equal(bytes_in(p, REGION_ARENA), 0);
    assert_true(bytes_in(p, REGION_SCRATCH) < 4 << 20);
    plan_destroy(p);
}

static void a_row_write_is_in_place_after_the_old_values_readers(void **state) {
    (void)state;
    plan *p = lowered("lazuli 1\n"
                      "symbol s0 = 7\n"
                      "%cache: float32[4096, 64] = input\n"
                      "%row: float32[64] = input\n"
                      "%new: float32[4096, 64] = update %cache[s0, d0], %row\n"
                      "%top: float32[] = amax %cache axes=[0, 1]\n"
                      "output %new overwrites %cache\n"
                      "output %top\n");
    assert_int_equal(p->steps[p->step_count - 1].in_place_writes, 1);
    assert_true(bytes_written(p) < 1024);
    plan_destroy(p);
}

static void a_write_that_overlaps_its_source_saves_the_smaller_part(void **state) {
    (void)state;
    plan *p = lowered("lazuli 1\n"
                      "%x: float32[100000] = input\n"
                      "%part: float32[10] = view %x[d0]\n"
                      "%new: float32[100000] = update %x[3 + d0], %part\n"
                      "output %new overwrites %x\n");
    assert_true(has_note(p, REASON_COPY_OVERLAP));
    assert_int_equal(bytes_in(p, REGION_SCRATCH), 40);
    assert_int_equal(bytes_written(p), 40);
    plan_destroy(p);
}

static void pieces_that_cover_their_base_need_no_fill(void **state) {
    (void)state;
    plan *p = lowered("lazuli 1\n"
                      "%a: float32[100, 3] = input\n"
                      "%b: float32[100, 5] = input\n"
                      "%zero: float32[100, 8] = constant 0\n"
                      "%left: float32[100, 8] = update %zero[d0, d1], %a\n"
                      "%both: float32[100, 8] = update %left[d0, 3 + d1], %b\n"
                      "output %both\n");
    assert_int_equal(bytes_written(p), 3200);
    plan_destroy(p);
}

static void checks_run_before_any_input_is_written(void **state) {
    (void)state;
    plan *p = lowered("lazuli 1\n"
                      "%x: float32[64] = input\n"
                      "%new: float32[64] = neg %x\n"
                      "%i: int64[5] = input\n"
                      "%table: float32[9] = input\n"
                      "%safe: int64[5] = check %i bound=9\n"
                      "%y: float32[5] = gather %table, %safe axis=0\n"
                      "output %new overwrites %x\n"
                      "output %y\n");
    assert_int_equal(p->steps[0].calls[0].kind, CALL_CHECK);
    assert_int_equal(bytes_in(p, REGION_ARENA), 0);
    plan_destroy(p);
}

static void a_shared_matrix_meets_all_components_as_one_run_of_rows(void **state) {
    (void)state;
    plan *p = lowered("lazuli 1\n"
                      "symbol n0 = 3\n"
                      "symbol r1[n0] = [40, 0, 77]\n"
                      "%x: float32[n0, r1, 384] = input\n"
                      "%w: float32[512, 384] = input\n"
                      "%h: float32[n0, r1, 512] = contract %x[d0, d1, d3], %w[d2, d3] -> [d0, d1, d2]\n"
                      "%y: float32[n0, r1, 512] = tanh %h\n"
                      "output %y\n");
    assert_int_equal(p->step_count, 1);
    assert_int_equal(p->steps[0].component_axis, NO_AXIS);
    assert_true(p->steps[0].calls[0].product->offer.packs_b && p->steps[0].calls[0].product->spec.rows_vary);
    plan_destroy(p);
}

static void a_sliding_window_is_a_convolution_with_its_padding(void **state) {
    (void)state;
    plan *p = lowered("lazuli 1\n"
                      "%x: float32[2, 8, 30] = input\n"
                      "%w: float32[16, 8, 3] = input\n"
                      "%zero: float32[2, 8, 32] = constant 0\n"
                      "%padded: float32[2, 8, 32] = update %zero[d0, d1, 1 + d2], %x\n"
                      "%windows: float32[2, 15, 8, 3] = view %padded[d0, d2, 2*d1 + d3]\n"
                      "%y: float32[2, 16, 15] = contract %windows[d0, d2, d3, d4], %w[d1, d3, d4] -> [d0, d1, d2]\n"
                      "output %y\n");
    assert_int_equal(p->step_count, 1);
    const convolution_spec *spec = &p->steps[0].calls[0].product->spec.convolution;
    assert_int_equal(calls_of(p, CALL_PRODUCT), 1);
    assert_true(spec->padding[1] == 1 && spec->stride[1] == 2 && spec->source[1] == 30 && spec->outputs == 16);
    plan_destroy(p);
}

static void an_image_between_convolutions_has_its_channels_last(void **state) {
    (void)state;
    plan *p = lowered("lazuli 1\n"
                      "%x: float32[2, 16, 30] = input\n"
                      "%w: float32[16, 16, 3] = input\n"
                      "%first: float32[2, 28, 16, 3] = view %x[d0, d2, d1 + d3]\n"
                      "%y: float32[2, 16, 28] = contract %first[d0, d2, d3, d4], %w[d1, d3, d4] -> [d0, d1, d2]\n"
                      "%t: float32[2, 16, 28] = tanh %y\n"
                      "%second: float32[2, 26, 16, 3] = view %t[d0, d2, d1 + d3]\n"
                      "%z: float32[2, 16, 26] = contract %second[d0, d2, d3, d4], %w[d1, d3, d4] -> [d0, d1, d2]\n"
                      "output %z\n");
    assert_int_equal(p->step_count, 3);
    const convolution_spec *first = &p->steps[0].calls[0].product->spec.convolution,
                           *second = &p->steps[2].calls[0].product->spec.convolution;
    assert_true(!first->source_is_interleaved && first->result_is_interleaved);
    assert_true(second->source_is_interleaved && !second->result_is_interleaved);
    assert_int_equal(p->nests[p->steps[1].calls[0].nest]->loop_count, 1);
    plan_destroy(p);
}

static void the_costliest_nest_prefetches_for_the_others(void **state) {
    (void)state;
    plan *p = lowered("lazuli 1\n"
                      "%x: float32[4096, 512] = input\n"
                      "%most: float32[4096] = amax %x axes=[1]\n"
                      "%spread: float32[4096, 512] = view %most[d0]\n"
                      "%shifted: float32[4096, 512] = sub %x, %spread\n"
                      "%y: float32[4096, 512] = exp %shifted\n"
                      "output %y\n");
    assert_int_equal(p->nest_count, 2);
    assert_true(p->nests[0]->accesses[0].streams && p->nests[0]->prefetch_count == 0);
    assert_int_equal(p->nests[1]->prefetch_count, 1);
    assert_int_equal(p->nests[1]->prefetch_rates[0], PREFETCH_ITERATIONS * sizeof(float));
    plan_destroy(p);
}

static void a_library_that_adds_a_bias_gets_it_and_a_nest_to_fall_back_on(void **state) {
    (void)state;
    static const target gpu = {false, false, 1, 64, 32 << 10, 1 << 20, &default_tuning, opencl_products_with_onednn};
    plan *p = lowered_for(&gpu, "lazuli 1\n"
                                "%x: float32[40, 48] = input\n"
                                "%w: float32[96, 48] = input\n"
                                "%b: float32[96] = input\n"
                                "%h: float32[40, 96] = contract %x[d0, d2], %w[d1, d2] -> [d0, d1]\n"
                                "%rows: float32[40, 96] = view %b[d1]\n"
                                "%y: float32[40, 96] = add %rows, %h\n"
                                "output %y\n");
    const call *c = p->steps[0].calls;
    assert_int_equal(p->step_count, 1);
    assert_true(c->product->bias && c->pointer_count == 4 && c->fallback->pointer_count == 4);
    assert_int_equal(p->regions[c->pointers[3].region].kind, REGION_OUTPUT);
    plan_destroy(p);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(views_compose_and_equal_nodes_merge),
        cmocka_unit_test(attention_is_one_step_that_never_holds_the_scores),
        cmocka_unit_test(a_row_write_is_in_place_after_the_old_values_readers),
        cmocka_unit_test(a_write_that_overlaps_its_source_saves_the_smaller_part),
        cmocka_unit_test(pieces_that_cover_their_base_need_no_fill),
        cmocka_unit_test(checks_run_before_any_input_is_written),
        cmocka_unit_test(a_shared_matrix_meets_all_components_as_one_run_of_rows),
        cmocka_unit_test(a_sliding_window_is_a_convolution_with_its_padding),
        cmocka_unit_test(an_image_between_convolutions_has_its_channels_last),
        cmocka_unit_test(the_costliest_nest_prefetches_for_the_others),
        cmocka_unit_test(a_library_that_adds_a_bias_gets_it_and_a_nest_to_fall_back_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
