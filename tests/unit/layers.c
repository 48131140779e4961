/* The layers' settings that only C can give. */
#include "support/tensors.h"

static lz_tensor image(void) {
    return lz_view(FLOATS(1, 2, 3, 4, 5, 6, 7, 8), LZ_INTS(1, 2, 4));
}

TEST(one_entry_serves_both_dimensions_of_an_image) {
    assert_floats(lz_max_pool2d(image(), LZ_INTS(2), LZ_NO_INTS, LZ_NO_INTS, LZ_NO_INTS, false), 6, 8);
    assert_floats(lz_avg_pool2d(image(), LZ_INTS(2), LZ_NO_INTS, LZ_NO_INTS, false, true), 3.5f, 5.5f);
    assert_floats(lz_adaptive_avg_pool2d(image(), LZ_INTS(1)), 4.5f);
}

TEST(padding_may_differ_between_the_two_ends) {
    lz_tensor row = lz_view(FLOATS(1, 2, 3), LZ_INTS(1, 1, 3)), pair = lz_view(FLOATS(10, 1), LZ_INTS(1, 1, 2));
    lz_ints one = LZ_INTS(1), two = LZ_INTS(2), before = LZ_INTS(1, 0);
    assert_floats(lz_convolution(row, pair, LZ_NONE, one, before, one, false, LZ_NO_INTS, 1), 1, 12, 23);
    assert_floats(lz_convolution(row, pair, LZ_NONE, two, before, one, true, LZ_NO_INTS, 1), 1, 20, 2, 30, 3);
    assert_floats(lz_conv1d(row, pair, LZ_NONE, one, LZ_INTS(LZ_SAME_PADDING), one, 1), 12, 23, 30);
    assert_floats(lz_max_pool(row, two, one, LZ_INTS(0, 1), one, false), 2, 3, 3);
    assert_floats(lz_avg_pool(row, two, one, before, one, false, false, LZ_UNSET), 1, 1.5f, 2.5f);
    assert_floats(lz_avg_pool(row, two, one, before, two, false, false, LZ_UNSET), 2, 2);
}

TEST(bad_settings_are_refused) {
    assert_error(lz_check(lz_max_pool(image(), LZ_NO_INTS, LZ_NO_INTS, LZ_NO_INTS, LZ_NO_INTS, false)),
                 LZ_ERROR_ARGUMENT, "spatial dimensions");
    assert_error(lz_check(lz_interpolate(image(), LZ_NO_INTS, NULL, LZ_INTERPOLATE_LINEAR, false, false, false)),
                 LZ_ERROR_ARGUMENT, "a size or a scale factor");
    assert_error(lz_check(lz_interpolate(image(), LZ_INTS(3), NULL, (lz_interpolation)9, false, false, false)),
                 LZ_ERROR_ARGUMENT, "mode");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_CONTEXT(one_entry_serves_both_dimensions_of_an_image),
        WITH_CONTEXT(padding_may_differ_between_the_two_ends),
        WITH_CONTEXT(bad_settings_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
