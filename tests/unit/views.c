/* Extents and the view algebra, against brute force. */
#include "views/view.h"

#include <stdarg.h>

#include <cmocka.h>

static uint64_t seed = 1;

static int draw(int bound) {
    seed = hash_word(seed, 0x1234567);
    return (int)(seed >> 33) % bound;
}

/* The flat addresses of a constant view, in row-major order. */
static int addresses(const view_info *view, int64_t *out) {
    int count = 1;
    out[0] = constant_of(view->offset);
    for (int i = view->rank - 1; i >= 0; i--) {
        for (int k = count; k < count * constant_of(view->sizes[i]); k++)
            out[k] = out[k - count] + constant_of(view->strides[i]);
        count *= (int)constant_of(view->sizes[i]);
    }
    return count;
}

static view_info random_view(int64_t volume) {
    for (;;) {
        view_info view = {draw(4), extent_of(draw((int)volume))};
        int64_t last = constant_of(view.offset);
        for (int i = 0; i < view.rank; i++) {
            view.sizes[i] = extent_of(1 + draw(4));
            view.strides[i] = extent_of((int64_t[]){0, 1, 1, 2, 3, 4, 5, 8, 20}[draw(9)]);
            last += (constant_of(view.sizes[i]) - 1) * constant_of(view.strides[i]);
        }
        if (last < volume) return view;
    }
}

static void a_resolved_view_addresses_the_same_elements(void **state) {
    (void)state;
    failure f = {0};
    symbols s = {.failure = &f};
    const extent shape[] = {extent_of(3), extent_of(1), extent_of(5), extent_of(4)};
    int unmerged = 0;
    for (int trial = 0; trial < 5000; trial++) {
        view_info view = random_view(60), again;
        axis_map map;
        extent merged[4], strides[4];
        axis_set joined = view_resolve(&s, &view, 4, shape, &map);
        unmerged += !joined;
        shape_strides(&s, shape_merge(&s, 4, shape, joined, merged), merged, strides);
        assert_true(map_in_bounds(&s, &map, merged));
        map_addresses(&s, &map, strides, &again);
        int64_t expected[64], got[64];
        int count = addresses(&view, expected);
        assert_int_equal(addresses(&again, got), count);
        assert_memory_equal(got, expected, sizeof *got * count);
    }
    assert_true(unmerged > 1000 && unmerged < 4500);
    symbols_free(&s);
}

static void overlap_is_exact_and_disjointness_is_safe(void **state) {
    (void)state;
    failure f = {0};
    symbols s = {.failure = &f};
    int disjoint = 0;
    for (int trial = 0; trial < 5000; trial++) {
        view_info a = random_view(60), b = random_view(60);
        int64_t of_a[64], of_b[64];
        int a_count = addresses(&a, of_a), b_count = addresses(&b, of_b);
        bool repeats = false, meets = false;
        for (int i = 0; i < a_count; i++) {
            for (int j = 0; j < i; j++) repeats |= of_a[i] == of_a[j];
            for (int j = 0; j < b_count; j++) meets |= of_a[i] == of_b[j];
        }
        assert_int_equal(view_overlaps_itself(&s, &a), repeats);
        axis_map a_map, b_map;
        view_resolve(&s, &a, 1, (extent[]){extent_of(60)}, &a_map);
        view_resolve(&s, &b, 1, (extent[]){extent_of(60)}, &b_map);
        if (!maps_are_disjoint(&s, &a_map, &b_map)) continue;
        assert_false(meets);
        disjoint++;
    }
    assert_true(disjoint > 1000);
    symbols_free(&s);
}

static void a_run_time_position_stays_on_its_axis_under_guards(void **state) {
    (void)state;
    failure f = {0};
    symbols s = {.failure = &f, .records_guards = true};
    extent position = extent_variable(&s, ATOM_INTEGER, 5);
    view_info row = {2, extent_mul(&s, position, 64), {extent_of(12), extent_of(64)}, {extent_of(6400), extent_of(1)}};
    axis_map map;
    assert_int_equal(view_resolve(&s, &row, 3, (extent[]){{12}, {100}, {64}}, &map), 0);
    assert_true(extent_is(map.starts[1], position));
    assert_true(symbols_guards_hold(&s, (binding[]){{99}}));
    assert_false(symbols_guards_hold(&s, (binding[]){{100}}));
    assert_false(symbols_guards_hold(&s, (binding[]){{-1}}));
    symbols_free(&s);
}

static void ragged_sizes_match_by_content_and_sum_by_component(void **state) {
    (void)state;
    failure f = {0};
    symbols s = {.failure = &f};
    extent lengths = extent_ragged(&s, (int64_t[]){2, 0, 5}, 3), count = extent_count(&s, 3), quotient;
    assert_true(extent_is(lengths, extent_ragged(&s, (int64_t[]){2, 0, 5}, 3)));
    assert_int_equal(extent_hint(&s, shape_volume(&s, 3, (extent[]){count, lengths, lengths})), 29);
    extent padded = extent_add(&s, lengths, 1), area = extent_mul(&s, padded, padded);
    assert_int_equal(extent_at(&s, extent_prefix(&s, count, area), 2), 10);
    assert_true(extent_divide(&s, area, padded, &quotient) && extent_is(quotient, padded));
    assert_false(extent_divide(&s, area, lengths, &quotient));
    symbols_mark(&s, lengths);
    symbols_sweep(&s);
    assert_int_equal(s.atom_count, 2);
    assert_int_equal(extent_at(&s, lengths, 2), 5);
    symbols_free(&s);
}

static void a_size_that_overflows_is_a_failure(void **state) {
    (void)state;
    failure f = {0};
    symbols s = {.failure = &f};
    shape_volume(&s, 2, (extent[]){extent_of(INT64_C(1) << 40), extent_of(INT64_C(1) << 40)});
    assert_int_equal(f.status, LZ_ERROR_LIMIT);
    symbols_free(&s);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_resolved_view_addresses_the_same_elements),
        cmocka_unit_test(overlap_is_exact_and_disjointness_is_safe),
        cmocka_unit_test(a_run_time_position_stays_on_its_axis_under_guards),
        cmocka_unit_test(ragged_sizes_match_by_content_and_sum_by_component),
        cmocka_unit_test(a_size_that_overflows_is_a_failure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
