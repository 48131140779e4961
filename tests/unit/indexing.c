/* What only C can ask of lz_index, lz_index_put_ and lz_nonzero. The Python tests compare the rest with PyTorch. */
#include "support/tensors.h"

TEST(strides_may_be_negative) {
    float data[24];
    for (int i = 0; i < 24; i++) data[i] = (float)i;
    lz_tensor x = lz_lend(context, data + 15, LZ_INTS(2, 3, 4), LZ_INTS(-12, 4, -1), LZ_FLOAT32, NULL, NULL);
    lz_tensor at[] = {INDICES(0, 1), LZ_NONE, INDICES(1, -1)};
    assert_floats(lz_index(x, at, 3), 14, 18, 22, 0, 4, 8);
    assert_ok(lz_check(lz_index_put_(x, at, 3, FLOATS(100, 200, 300), true)));
    assert_ok(lz_end_loan(x));
    assert_floats(lz_index(x, at, 3), 114, 218, 322, 100, 204, 308);
    assert_true(data[18] == 218 && data[0] == 100 && data[1] == 1);
}

TEST(no_index_gives_a_copy) {
    lz_tensor x = RAMP(2, 2), copy = lz_index(x, NULL, 0), row = lz_index(x, (lz_tensor[]){lz_int(context, -1)}, 1);
    assert_ok(lz_check(lz_index_put_(x, NULL, 0, lz_int(context, 5), true)));
    assert_floats(x, 5, 6, 7, 8);
    assert_floats(copy, 0, 1, 2, 3);
    assert_floats(row, 2, 3);
}

TEST(bad_indices_are_refused) {
    lz_tensor x = RAMP(2, 3), i = INDICES(0, 1);
    assert_error(lz_check(lz_index(x, NULL, 1)), LZ_ERROR_ARGUMENT, "list of indices is invalid");
    assert_error(lz_check(lz_index(x, (lz_tensor[]){i, LZ_NONE, i}, 3)), LZ_ERROR_INDEX, "too many indices");
    assert_error(lz_check(lz_index(x, (lz_tensor[]){i, INDICES(0, 1, 2)}, 2)), LZ_ERROR_INDEX, "cannot be broadcast");
    assert_error(lz_check(lz_index(x, (lz_tensor[]){FLOATS(0)}, 1)), LZ_ERROR_INDEX, "not float32");
    assert_error(lz_check(lz_index(RAMP(0, 3), &i, 1)), LZ_ERROR_INDEX, "dimension 0 of size 0");
    assert_int_equal(lz_check(lz_index(LZ_NONE, &i, 1)), LZ_ERROR_ARGUMENT);
    assert_error(lz_check(lz_index_put_(x, &i, 1, i, false)), LZ_ERROR_ARGUMENT, "dtypes must be equal");
    assert_error(lz_sync(context), LZ_ERROR_ARGUMENT, "dtypes must be equal");
    assert_ok(lz_check(lz_index_put_(x, (lz_tensor[]){i, INDICES(0, -4)}, 2, lz_int(context, 9), false)));
    assert_error(lz_sync(context), LZ_ERROR_INDEX, "index -4 is out of range for dimension 1 of size 3");
    assert_floats(x, 0, 1, 2, 3, 4, 5);
}

TEST(a_mask_passes_its_error_on) {
    lz_tensor x = RAMP(3), mask = lz_gt(lz_index_select(x, 0, INDICES(0, 1, 7)), x);
    assert_error(lz_check(lz_index(x, &mask, 1)), LZ_ERROR_INDEX, "index 7");
    assert_floats(lz_to(lz_nonzero(x), LZ_FLOAT32), 1, 2);
}

TEST(reading_each_row_of_a_temporary_computes_it_a_few_times) {
    lz_tensor y = lz_softmax(RAMP(256, 16), 0);
    for (int i = 0; i < 256; i++) {
        double sum;
        assert_ok(lz_item(lz_sum_all(lz_select(y, 0, i)), &sum));
    }
    assert_between(counter("bytes_written"), 1, 4 * 256 * 16 * sizeof(float));
    assert_between(counter("plans"), 1, 8);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        WITH_CONTEXT(strides_may_be_negative),
        WITH_CONTEXT(no_index_gives_a_copy),
        WITH_CONTEXT(bad_indices_are_refused),
        WITH_CONTEXT(a_mask_passes_its_error_on),
        WITH_CONTEXT(reading_each_row_of_a_temporary_computes_it_a_few_times),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
