#include "kernels/library/sort.h"
#include "support/dtype.h"
#include "support/memory.h"
#include "support/numbers.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

typedef struct entry {
    long double value;
    int64_t index;
} entry;

static long double value_of(lz_dtype dtype, uint64_t bits) {
    union {
        uint64_t bits;
        float single;
        double twice;
    } u = {dtype == LZ_BFLOAT16 ? (bits & 0xffff) << 16 : bits};
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    switch (dtype) {
    case LZ_UINT16: return (uint16_t)bits;
    case LZ_UINT32: return (uint32_t)bits;
    case LZ_UINT64: return bits;
    case LZ_INT8: return (int8_t)bits;
    case LZ_INT16: return (int16_t)bits;
    case LZ_INT32: return (int32_t)bits;
    case LZ_INT64: return (int64_t)bits;
    case LZ_FLOAT16:
        return (bits & 0x8000 ? -1 : 1) * (exponent == 31 ? (fraction ? NAN : INFINITY)
                                           : exponent     ? ldexp(1024 + fraction, exponent - 25)
                                                          : ldexp(fraction, -24));
    case LZ_BFLOAT16:
    case LZ_FLOAT32: return u.single;
    case LZ_FLOAT64: return u.twice;
    default: return (uint8_t)bits;
    }
}

static int compare(const void *left, const void *right, void *descending) {
    const entry *a = left, *b = right;
    int order = isnan(a->value) || isnan(b->value) ? !!isnan(a->value) - !!isnan(b->value)
                                                   : (a->value > b->value) - (a->value < b->value);
    return order ? (*(bool *)descending ? -order : order) : (a->index > b->index) - (a->index < b->index);
}

/* Any bits; zeros, infinities and NaNs with their neighbours; values that differ only in low bits; and a ramp. */
static uint64_t sample(lz_dtype dtype, int pattern, int64_t i) {
    uint64_t random = hash_word(hash_word((uint64_t)i, 77), (uint64_t)dtype);
    uint64_t sign = UINT64_C(1) << (8 * dtype_bytes(dtype) - 1);
    int fraction_bits = dtype == LZ_FLOAT16 ? 10 : dtype == LZ_BFLOAT16 ? 7 : dtype == LZ_FLOAT32 ? 23 : 52;
    uint64_t infinity = (sign - 1) >> fraction_bits << fraction_bits;
    uint64_t edges[] = {0, 1, infinity - 1, infinity, infinity + 1, sign - 1};
    if (dtype == LZ_BOOL) return random & 1;
    if (pattern == 1) return edges[random % 6] | (random >> 20 & 1 ? sign : 0);
    return pattern == 0 ? random : pattern == 2 ? sign / 2 + (random >> 8 & 0x300000fff) : (uint64_t)i;
}

static void check(sort_row row, int pattern) {
    int bytes = dtype_bytes(row.dtype);
    char *values = memory_allocate((size_t)(row.length * row.value_stride * bytes));
    entry *entries = memory_allocate((size_t)row.length * sizeof *entries);
    for (int64_t i = 0; i < row.length; i++) {
        uint64_t bits = sample(row.dtype, pattern, i);
        memcpy(values + i * row.value_stride * bytes, &bits, (size_t)bytes);
        entries[i] = (entry){value_of(row.dtype, bits), i};
    }
    qsort_r(entries, (size_t)row.length, sizeof *entries, compare, &row.descending);
    int64_t *indices = memory_allocate((size_t)(row.count * row.index_stride) * sizeof *indices);
    void *scratch = memory_aligned(sort_scratch_bytes(row.length));
    sort_run(&row, values, indices, scratch);
    for (int64_t i = 0; i < row.count; i++) assert_int_equal(indices[i * row.index_stride], entries[i].index);
    memory_free(values), memory_free(entries), memory_free(indices), memory_free(scratch);
}

static void agrees_with_a_stable_comparison_sort(void **state) {
    (void)state;
    const int64_t sizes[][2] = {{0, 0},   {1, 1},   {7, 7},     {9, 0},    {33, 1},      {33, 33},
                                {96, 96}, {97, 97}, {300, 100}, {1001, 5}, {2500, 2500}, {2500, 700}};
    for (lz_dtype dtype = 0; is_dtype(dtype); dtype++)
        for (int size = 0; kind_of(dtype) != KIND_COMPLEX && size < COUNT_OF(sizes); size++)
            for (int i = 0; i < 8; i++)
                check((sort_row){dtype, i & 1, sizes[size][0], sizes[size][1], 1 + (i + size) % 3 / 2, 1 + i % 3},
                      i / 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(agrees_with_a_stable_comparison_sort)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
