#include "kernels/library/onednn.h"
#include "kernels/products/product.h"
#include "support/dtype.h"
#include "support/memory.h"
#include "support/numbers.h"

#include <math.h>
#include <omp.h>
#include <stdarg.h>
#include <sys/mman.h>

#include <cmocka.h>

/* Small integers, so that every route's sums are exact. */
static int sample(int64_t i, int64_t j, int salt) {
    return (int)(hash_word((uint64_t)(i * 8191 + j), (uint64_t)salt << 40) % 9) - 4;
}

static int parts_of(lz_dtype dtype) {
    return kind_of(dtype) == KIND_COMPLEX ? 2 : 1;
}

static void put(lz_dtype dtype, void *data, int64_t at, int part, float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    at = at * parts_of(dtype) + part;
    if (dtype == LZ_BFLOAT16)
        ((uint16_t *)data)[at] = (uint16_t)(bits >> 16);
    else if (real_dtype(dtype) == LZ_FLOAT32)
        ((float *)data)[at] = value;
    else
        ((double *)data)[at] = value;
}

static double get(lz_dtype dtype, const void *data, int64_t at, int part) {
    at = at * parts_of(dtype) + part;
    return real_dtype(dtype) == LZ_FLOAT32 ? ((const float *)data)[at] : ((const double *)data)[at];
}

/* Untouched pages cost nothing, which lets strides pass 32 bits. */
typedef struct mapping {
    char *data;
    size_t bytes;
} mapping;

static mapping map_matrix(lz_dtype dtype, int64_t rows, int64_t columns, int64_t row, int64_t column, int salt) {
    mapping m = {.bytes =
                     (size_t)((larger(rows - 1, 0) * row + larger(columns - 1, 0) * column + 2) * dtype_bytes(dtype))};
    m.data = mmap(NULL, m.bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    assert_true(m.data != MAP_FAILED);
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = 0; j < columns; j++)
            for (int part = 0; part < parts_of(dtype); part++)
                put(dtype, m.data, i * row + j * column, part, salt ? (float)sample(i, j, salt + part) : NAN);
    return m;
}

/* Runs `s`, whose n is all the columns, a panel at a time, and counts the wrong elements. */
static int errors_of(const product_kernel *g, gemm_shape s) {
    const product_spec *spec = &g->spec;
    const product_implementation *way = g->offer.implementation;
    lz_dtype dtype = spec->dtype, wide = widened(dtype);
    mapping a = map_matrix(dtype, s.m, s.k, s.a_row, s.a_column, 1),
            b = map_matrix(dtype, s.k, s.n, s.b_row, s.b_column, 3);
    mapping c = map_matrix(wide, s.m, s.n, s.c_row, 1, 0);
    failure f = {0};
    void *w = way->create_worker ? way->create_worker(g, &f) : NULL;
    void *scratch = memory_aligned(g->scratch_bytes), *packed = memory_aligned(g->packed_bytes);
    bool packs = g->packed_bytes;
    int errors = 0;
    int64_t width = spec->columns_vary ? s.n : spec->shape.n;
    for (int64_t first = 0, panel = 0; first < s.n; first += width, panel++) {
        gemm_shape block = s;
        block.n = smaller(width, s.n - first);
        errors += packs && !way->pack(g, w, b.data, packed, panel, scratch);
        const void *factor = packs ? packed : b.data + first * s.b_column * dtype_bytes(dtype);
        errors += !way->run(
            g, w, &(product_operands){block, a.data, factor, c.data + first * dtype_bytes(wide), panel, scratch});
    }
    for (int64_t i = 0; i < s.m; i++) {
        for (int64_t j = (s.n - 1) % 5; j >= 0 && j < s.n; j += 5) {
            int real = 0, imaginary = 0, is_complex = parts_of(dtype) == 2;
            for (int64_t l = 0; l < s.k; l++) {
                real += sample(i, l, 1) * sample(l, j, 3) - (is_complex ? sample(i, l, 2) * sample(l, j, 4) : 0);
                if (is_complex) imaginary += sample(i, l, 1) * sample(l, j, 4) + sample(i, l, 2) * sample(l, j, 3);
            }
            errors += get(wide, c.data, i * s.c_row + j, 0) != real;
            errors += is_complex && get(wide, c.data, i * s.c_row + j, 1) != imaginary;
        }
        for (int64_t j = 0; j < s.n; j++) errors += isnan(get(wide, c.data, i * s.c_row + j, 0)) != 0;
        errors += s.n > 0 && s.c_row > s.n && get(wide, c.data, i * s.c_row + s.n, 0) != 0;
    }
    if (w) way->destroy_worker(w);
    memory_free(scratch), memory_free(packed);
    munmap(a.data, a.bytes), munmap(b.data, b.bytes), munmap(c.data, c.bytes);
    return errors;
}

/* Bit 0 transposes A and bit 1 transposes B. Rows are padded, and an axis of size 1 has a useless stride. */
static gemm_shape shape_of(int64_t m, int64_t k, int64_t n, int layout) {
    gemm_shape s = {m, n, k, k + 3, 1, n + 1, 1, n + 2};
    if (layout & 1) s.a_row = 1, s.a_column = m + 2;
    if (layout & 2) s.b_row = 1, s.b_column = k + 5;
    if (m == 1) s.a_row = s.c_row = 0;
    if (k == 1) s.a_column = s.b_row = 0;
    if (n == 1) s.b_column = 0;
    return s;
}

static const target cpu = {.tuning = &default_tuning, .products = cpu_products};

static bool prepare(product_kernel *g, const product_spec *spec, failure *f) {
    return product_kernel_prepare(g, spec, choose_product(spec, &cpu, AS_CALL), &cpu, f);
}

static product_kernel *create(const product_spec *spec) {
    failure f = {0};
    product_kernel *g = test_malloc(sizeof *g);
    prepare(g, spec, &f);
    assert_string_equal(f.message, "");
    return g;
}

static void destroy(product_kernel *g) {
    product_kernel_release(g);
    test_free(g);
}

static const char *route_of(const product_kernel *g) {
    return g->packed_bytes ? "packed" : g->offer.implementation->name;
}

static const char *check_fixed(lz_dtype dtype, gemm_shape s, bool is_weight) {
    product_spec spec = {dtype, s, .total_n = s.n, .b_is_shared = is_weight, .b_is_constant = is_weight};
    product_kernel *g = create(&spec);
    assert_int_equal(errors_of(g, s), 0);
    const char *route = route_of(g);
    destroy(g);
    return route;
}

static void every_dtype_layout_and_edge(void **state) {
    (void)state;
    const lz_dtype dtypes[] = {LZ_FLOAT32, LZ_FLOAT64, LZ_COMPLEX64, LZ_COMPLEX128, LZ_BFLOAT16};
    const int sizes[] = {0, 1, 5, 67};
    for (int d = 0; d < COUNT_OF(dtypes); d++) {
        product_spec spec = {dtypes[d],           shape_of(8, 8, 8, 0), .total_n = 8,
                             .rows_vary = true,   .columns_vary = true, .depth_varies = true,
                             .strides_vary = true};
        product_kernel *g = create(&spec);
        for (int i = 0; i < 256; i++)
            assert_int_equal(errors_of(g, shape_of(sizes[i & 3], sizes[i >> 2 & 3], sizes[i >> 4 & 3], i >> 6)), 0);
        for (int layout = 0; layout < 4; layout++) assert_int_equal(errors_of(g, shape_of(203, 33, 190, layout)), 0);
        destroy(g);
    }
}

static void routes_go_by_size(void **state) {
    (void)state;
    for (int layout = 0; layout < 4; layout++) {
        assert_string_equal(check_fixed(LZ_FLOAT32, shape_of(37, 32, 37, layout), true), "BLAS");
        assert_string_equal(check_fixed(LZ_FLOAT32, shape_of(70, 130, 129, layout), false), "oneDNN");
        assert_string_equal(check_fixed(LZ_FLOAT32, shape_of(70, 130, 129, layout), true), "packed");
        assert_string_equal(check_fixed(LZ_FLOAT32, shape_of(70, 0, 99, layout), true), "BLAS");
        assert_string_equal(check_fixed(LZ_FLOAT64, shape_of(70, 130, 99, layout), true), "BLAS");
        check_fixed(LZ_FLOAT32, shape_of(1, 700, 900, layout), true);
        check_fixed(LZ_FLOAT32, shape_of(800, 1, 700, layout), layout & 1);
        check_fixed(LZ_BFLOAT16, shape_of(9, 35, 70, layout), layout & 1);
    }
    assert_true(target_multiplies(&cpu, LZ_COMPLEX64));
    assert_false(target_multiplies(&cpu, LZ_INT32) || target_multiplies(&cpu, LZ_FLOAT16));
}

static void any_rows_share_one_packed_copy(void **state) {
    (void)state;
    for (int packs = 0; packs < 2; packs++) {
        gemm_shape whole = shape_of(96, 70, 513, 2);
        product_spec spec = {
            LZ_FLOAT32, whole, .total_n = whole.n, .rows_vary = true, .b_is_shared = packs, .b_is_constant = packs};
        spec.shape.n = 256;
        product_kernel *g = create(&spec);
        assert_string_equal(route_of(g), packs ? "packed" : "oneDNN");
        for (whole.m = 0; whole.m < 220; whole.m += 1 + whole.m / 6) assert_int_equal(errors_of(g, whole), 0);

        spec.rows_vary = false, spec.shape.m = 40, spec.last_m = whole.m = 7;
        product_kernel *fixed = create(&spec);
        assert_int_equal(errors_of(fixed, whole), 0);
        assert_int_equal(fixed->packed_key, g->packed_key);
        assert_int_equal(fixed->packed_bytes, g->packed_bytes);
        spec.shape.b_row = whole.n, spec.shape.b_column = 1;
        product_kernel *transposed = create(&spec);
        assert_int_equal(transposed->packed_key != g->packed_key, packs);
        destroy(g), destroy(fixed), destroy(transposed);
    }
}

static void a_crowded_factor_is_packed_by_each_call(void **state) {
    (void)state;
    gemm_shape whole = shape_of(64, 512, 200, 0);
    whole.b_row = 1024;
    product_spec spec = {LZ_FLOAT32, whole, .total_n = whole.n, .rows_vary = true};
    spec.shape.n = 128;
    product_kernel *g = create(&spec);
    assert_int_equal(g->packed_bytes, 0);
    assert_true(g->scratch_bytes >= sizeof(float) * 512 * 128);
    for (whole.m = 1; whole.m < 100; whole.m += 35) assert_int_equal(errors_of(g, whole), 0);
    destroy(g);
}

static void threads_share_a_product(void **state) {
    (void)state;
    int threads = omp_get_max_threads(), errors = 0;
    product_spec spec = {LZ_FLOAT32, shape_of(64, 100, 128, 2), .total_n = 128};
    product_kernel *g = create(&spec);
#pragma omp parallel for num_threads(2) reduction(+ : errors)
    for (int i = 0; i < 16; i++) errors += errors_of(g, spec.shape);
    assert_int_equal(errors + errors_of(g, spec.shape), 0);
    assert_int_equal(omp_get_max_threads(), threads);
    destroy(g);
}

static void strides_past_32_bits(void **state) {
    (void)state;
    int64_t far = (INT64_C(1) << 31) + 5;
    check_fixed(LZ_FLOAT32, (gemm_shape){2, 70, 130, far, 1, 70, 1, 70}, true);
    check_fixed(LZ_FLOAT32, (gemm_shape){70, 2, 130, 130, 1, 1, far, 2}, true);
    check_fixed(LZ_FLOAT32, (gemm_shape){2, 70, 130, 130, 1, 70, 1, far}, true);
}

static void allocation_failures_are_reported(void **state) {
    (void)state;
    product_spec spec = {LZ_FLOAT32, shape_of(70, 130, 129, 0), .total_n = 129, .b_is_shared = true,
                         .b_is_constant = true};
    failure f = {0};
    memory_fail_at(memory_allocation_count() + 1);
    assert_false(prepare(&(product_kernel){0}, &spec, &f));
    assert_int_equal(f.status, LZ_ERROR_MEMORY);
    product_kernel *g = create(&spec);
    memory_fail_at(memory_allocation_count() + 1);
    assert_null(g->offer.implementation->create_worker(g, &f));
    destroy(g);
}

/* oneDNN is prepared here even on a CPU where it would make no offer, and so where its code saturates. */
static void a_product_of_bytes_is_exact_or_withdrawn(void **state) {
    (void)state;
    enum { ROWS = 9, COLUMNS = 80, MOST_DEPTH = 1101 };
    extern const product_implementation onednn_implementation;
    static int8_t a[ROWS * MOST_DEPTH], b[COLUMNS * MOST_DEPTH];
    static int32_t c[ROWS][COLUMNS];
    for (int i = 0; i < COUNT_OF(a); i++) a[i] = (int8_t)(i / 3 % 50 ? 127 : sample(i, 0, 1) * 31);
    for (int i = 0; i < COUNT_OF(b); i++) b[i] = (int8_t)(i % 61 ? -128 : sample(i, 0, 2) * 31);
    for (int form = 0; form < 12; form++) {
        int64_t depth = (int[]){1, 70, MOST_DEPTH}[form / 4];
        bool is_unsigned = form & 1, packs = form & 2;
        gemm_shape s = {ROWS, COLUMNS, depth, depth, 1, 1, depth, COLUMNS};
        product_kernel g = {{LZ_INT32, s, .total_n = COLUMNS, .widens = true,
                             .narrow_dtypes = {is_unsigned ? LZ_UINT8 : LZ_INT8, LZ_INT8}},
                            {.packs_b = packs, .implementation = &onednn_implementation},
                            &default_tuning};
        failure f = {0};
        if (!onednn_implementation.prepare(&g, &f)) {
            assert_int_equal(f.status, LZ_ERROR_UNSUPPORTED);
            continue;
        }
        void *w = onednn_implementation.create_worker(&g, &f), *scratch = memory_aligned(g.scratch_bytes);
        void *packed = g.packed_bytes ? memory_aligned(g.packed_bytes) : NULL;
        assert_true(!packed || (onednn_implementation.pack(&g, w, b, packed, 0, scratch) &&
                                packed_layout_matches(&g.packed_layout, packed, b)));
        assert_true(onednn_implementation.run(&g, w, &(product_operands){s, a, packed ? packed : b, c, 0, scratch}));
        for (int at = 0; at < ROWS * COLUMNS; at++) {
            int32_t sum = 0;
            for (const int8_t *x = a + at / COLUMNS * depth, *y = b + at % COLUMNS * depth, *end = x + depth; x < end;
                 x++, y++)
                sum += (is_unsigned ? (uint8_t)*x : *x) * *y;
            assert_int_equal(c[at / COLUMNS][at % COLUMNS], sum);
        }
        onednn_implementation.destroy_worker(w);
        memory_free(scratch), memory_free(packed);
        product_kernel_release(&g);
    }
}

/* The copies are made here as oneDNN's manual describes them, so that this holds on a CPU without code for the dtype.
 */
static void every_packed_layout_unpacks(void **state) {
    (void)state;
    enum { DEPTH = 75, COLUMNS = 83 };
    const lz_dtype dtypes[] = {LZ_FLOAT32, LZ_BFLOAT16, LZ_INT8};
    static char plain[DEPTH * COLUMNS * 4], back[sizeof plain], packed[128 * 128 * 4];
    for (int i = 0; i < COUNT_OF(plain); i++) plain[i] = (char)hash_word(1, (uint64_t)i);
    for (int form = 0; form < 18; form++) {
        int64_t strip = 16 << form % 3, bytes = dtype_bytes(dtypes[form / 6]), side_by_side = 4 / bytes;
        bool is_transposed = form / 3 % 2;
        gemm_shape s = {1, COLUMNS, DEPTH, DEPTH, 1, is_transposed ? 1 : COLUMNS, is_transposed ? DEPTH : 1, COLUMNS};
        int64_t padded_depth = round_up(DEPTH, 16 * side_by_side);
        for (int64_t k = 0; k < DEPTH; k++)
            for (int64_t n = 0; n < COLUMNS; n++) {
                int64_t at = n / strip * strip * padded_depth + (k / side_by_side * strip + n % strip) * side_by_side +
                             k % side_by_side;
                memcpy(packed + at * bytes, plain + (k * s.b_row + n * s.b_column) * bytes, (size_t)bytes);
            }
        onednn_product product = {dtypes[form / 6], s};
        dnnl_memory_desc_t from, to;
        assert_int_equal(
            onednn_product_layout(&from, &product, ONEDNN_WEIGHTS) | onednn_packed_layout(&to, &product, strip), 0);
        packed_layout layout = onednn_describe_packing(from, to);
        assert_int_equal(layout.plain_bytes, DEPTH * COLUMNS * bytes);
        packed_layout_unpack(&layout, packed, memset(back, 0, sizeof back));
        assert_memory_equal(back, plain, layout.plain_bytes);
        assert_true(packed_layout_matches(&layout, packed, plain));
        back[layout.plain_bytes - 1]++;
        assert_false(packed_layout_matches(&layout, packed, back));
        dnnl_memory_desc_destroy(from), dnnl_memory_desc_destroy(to);
    }
}

static bool withdraws(product_kernel *k, failure *f) {
    (void)k;
    return (fail)(f, LZ_ERROR_UNSUPPORTED, "on second thoughts, no");
}

static product_offer for_nothing(const product_spec *spec, const target *t) {
    (void)spec, (void)t;
    return (product_offer){"it is free"};
}

static void a_withdrawn_offer_gives_way_to_the_next(void **state) {
    (void)state;
    const product_implementation fickle = {"fickle", .offer = for_nothing, .prepare = withdraws};
    const product_implementation *ways[16] = {&fickle};
    for (int i = 0; cpu_products[i]; i++) ways[i + 1] = cpu_products[i];
    target t = {.tuning = &default_tuning, .products = ways};
    product_spec spec = {LZ_FLOAT64, shape_of(20, 30, 40, 0), .total_n = 40};
    product_offer offer = choose_product(&spec, &t, AS_CALL);
    assert_ptr_equal(offer.implementation, &fickle);
    product_kernel g;
    assert_true(product_kernel_prepare(&g, &spec, offer, &t, &(failure){0}));
    assert_string_equal(route_of(&g), "BLAS");
    assert_int_equal(errors_of(&g, spec.shape), 0);
    product_kernel_release(&g);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_dtype_layout_and_edge),      cmocka_unit_test(a_product_of_bytes_is_exact_or_withdrawn),
        cmocka_unit_test(every_packed_layout_unpacks),      cmocka_unit_test(routes_go_by_size),
        cmocka_unit_test(any_rows_share_one_packed_copy),   cmocka_unit_test(a_crowded_factor_is_packed_by_each_call),
        cmocka_unit_test(threads_share_a_product),          cmocka_unit_test(strides_past_32_bits),
        cmocka_unit_test(allocation_failures_are_reported), cmocka_unit_test(a_withdrawn_offer_gives_way_to_the_next),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
