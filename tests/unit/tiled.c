/* The tiled products against plain loops. Each operand ends at a page that cannot be read. */
#include "kernels/cpu/tiled/tiled.h"
#include "kernels/loop/float_bits.h"
#include "support/memory.h"

#include <math.h>
#include <stdarg.h>
#include <sys/mman.h>

#include <cmocka.h>

enum { UNTOUCHED = 0x5a };

static _Alignas(CACHE_LINE) char scratch[TILED_SCRATCH_BYTES];

static int64_t draw(int64_t count) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (int64_t)(state >> 33) % count;
}

/* Mostly small, and sometimes past the kernels' own blocks. */
static int64_t draw_size(int64_t most) {
    return draw(4) ? draw(smaller(most, 40)) : draw(most);
}

typedef struct fenced {
    char *data, *mapping;
    size_t mapped;
} fenced;

static fenced fenced_bytes(int64_t bytes) {
    size_t usable = (size_t)round_up(bytes, PAGE);
    char *mapping = mmap(NULL, usable + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_int_equal(mprotect(mapping + usable, PAGE, PROT_NONE), 0);
    memset(mapping, UNTOUCHED, usable);
    return (fenced){mapping + usable - bytes, mapping, usable + PAGE};
}

static void release_all(const fenced *memory, int count) {
    for (int i = 0; i < count; i++) munmap(memory[i].mapping, memory[i].mapped);
}

static void put(lz_dtype dtype, char *data, int64_t index, float value) {
    if (dtype == LZ_FLOAT32) ((float *)data)[index] = value;
    if (is_half(dtype)) ((uint16_t *)data)[index] = dtype == LZ_FLOAT16 ? f16_of_f32(value) : bf16_of_f32(value);
    if (dtype_bytes(dtype) == 1) data[index] = (char)(int)value;
}

/* ---- Plain matrices. Their elements are small whole numbers, so that floats sum exactly too. ---- */

typedef struct matrix {
    fenced memory;
    int64_t row, column;
    int *values; /* row-major */
} matrix;

typedef enum filling { RANDOM, LEAST, GREATEST } filling;

static matrix draw_matrix(lz_dtype dtype, int64_t rows, int64_t columns, filling how) {
    bool is_transposed = draw(2);
    int64_t stride = (is_transposed ? rows : columns) + draw(3);
    matrix x = {.row = is_transposed ? 1 : stride, .column = is_transposed ? stride : 1};
    int64_t span = rows && columns ? (rows - 1) * x.row + (columns - 1) * x.column + 1 : 0;
    int least = dtype == LZ_UINT8 ? 0 : dtype == LZ_INT8 ? INT8_MIN : -8, count = dtype_bytes(dtype) == 1 ? 256 : 17;
    x.memory = fenced_bytes(span * dtype_bytes(dtype));
    x.values = test_malloc(sizeof(int) * (size_t)(rows * columns + 1));
    for (int64_t i = 0; i < rows * columns; i++) {
        x.values[i] = least + (int)(how == RANDOM ? draw(count) : how == LEAST ? 0 : count - 1);
        put(dtype, x.memory.data, i / columns * x.row + i % columns * x.column, (float)x.values[i]);
    }
    return x;
}

static void check_product(lz_dtype a_dtype, lz_dtype b_dtype, gemm_shape s, filling of_a, filling of_b) {
    matrix a = draw_matrix(a_dtype, s.m, s.k, of_a), b = draw_matrix(b_dtype, s.k, s.n, of_b);
    s = (gemm_shape){s.m, s.n, s.k, a.row, a.column, b.row, b.column, s.n + draw(3)};
    fenced c = fenced_bytes(s.m * s.c_row * (int64_t)sizeof(float));
    const tiled_kernels *kernels = machine_tiled_kernels();
    bool is_float = a_dtype == LZ_FLOAT32;
    (is_float ? kernels->multiply_floats : kernels->multiply_bytes)(
        &(tiled_product){s, a_dtype, b_dtype, a.memory.data, b.memory.data, c.data, scratch});
    for (int64_t i = 0; i < s.m; i++)
        for (int64_t j = 0; j < s.c_row; j++) {
            int64_t sum = 0, at = i * s.c_row + j;
            for (int64_t k = 0; j < s.n && k < s.k; k++) sum += (int64_t)a.values[i * s.k + k] * b.values[k * s.n + j];
            uint32_t expected = j >= s.n ? UNTOUCHED * 0x01010101 : is_float ? bits_of_f32((float)sum) : (uint32_t)sum;
            assert_int_equal(((uint32_t *)c.data)[at], expected);
        }
    release_all((fenced[]){a.memory, b.memory, c}, 3);
    test_free(a.values);
    test_free(b.values);
}

static gemm_shape draw_shape(void) {
    return (gemm_shape){draw(3) ? draw_size(220) : draw(8), draw_size(150), draw(2) ? draw_size(900) : draw(200)};
}

static void floats_meet_every_dtype_and_layout(void **state) {
    (void)state;
    static const lz_dtype dtypes[] = {LZ_FLOAT32, LZ_FLOAT16, LZ_BFLOAT16, LZ_INT8, LZ_UINT8};
    for (int i = 0; i < 1000; i++) check_product(LZ_FLOAT32, dtypes[i % 5], draw_shape(), RANDOM, RANDOM);
}

static lz_dtype byte_dtype(int choice) {
    return choice % 2 ? LZ_INT8 : LZ_UINT8;
}

static void bytes_meet_every_sign_and_layout(void **state) {
    (void)state;
    for (int i = 0; i < 600; i++) check_product(byte_dtype(i), byte_dtype(i / 2), draw_shape(), RANDOM, RANDOM);
}

/* The longest sums wrap. */
static void bytes_are_exact_at_their_extremes(void **state) {
    (void)state;
    for (int i = 0; i < 32; i++)
        check_product(byte_dtype(i), byte_dtype(i / 2), (gemm_shape){5, 33, i < 16 ? 1000 : 40000},
                      i / 4 % 2 ? LEAST : GREATEST, i / 8 % 2 ? LEAST : GREATEST);
}

/* ---- Packed weights ---- */

typedef struct weight {
    packed_format format;
    fenced words, scales, offsets;
    double *values; /* [columns][depth] */
} weight;

static void store_integer(const weight *w, int64_t column, int64_t k, int stored) {
    const packed_format *f = &w->format;
    int quad = (int)(k % PACKED_BLOCK / PACKED_QUAD), width = f->bits - PACKED_LOW_BITS;
    int64_t first_word = (column / PACKED_PANEL * f->blocks + k / PACKED_BLOCK) * f->bits;
    uint8_t *bytes = (uint8_t *)w->words.data + (first_word * PACKED_PANEL + column % PACKED_PANEL) * 4 + k % 4;
    bytes[quad / 2 * PACKED_PANEL * 4] |= (stored & 15) << quad % 2 * 4;
    if (width) bytes[(PACKED_LOW_BITS + quad * width / 8) * PACKED_PANEL * 4] |= stored >> 4 << quad * width % 8;
}

/* Scales are 1 or 2, and offsets small whole numbers. */
static weight draw_weight(packed_format f, filling how) {
    int64_t columns = f.panels * PACKED_PANEL, depth = f.blocks * PACKED_BLOCK, length = depth / f.groups;
    int64_t word_bytes = columns * depth * f.bits / 8, scale_bytes = columns * f.groups * dtype_bytes(f.scale_dtype);
    weight w = {f, fenced_bytes(word_bytes), fenced_bytes(scale_bytes), fenced_bytes(scale_bytes),
                test_malloc(sizeof(double) * (size_t)(columns * depth))};
    memset(w.words.data, 0, (size_t)word_bytes);
    for (int64_t j = 0; j < columns; j++)
        for (int64_t g = 0; g < f.groups; g++) {
            int64_t at = (j / PACKED_PANEL * f.groups + g) * PACKED_PANEL + j % PACKED_PANEL;
            float scale = (float)(1 + draw(2)), offset = f.has_offsets ? (float)(draw(9) - 4) : 0;
            put(f.scale_dtype, w.scales.data, at, scale);
            put(f.scale_dtype, w.offsets.data, at, offset);
            for (int64_t k = g * length; k < (g + 1) * length; k++) {
                int stored = how == RANDOM ? (int)draw(1 << f.bits) : how == LEAST ? 0 : (1 << f.bits) - 1;
                store_integer(&w, j, k, stored);
                w.values[j * depth + k] = (double)(stored - (f.is_signed << (f.bits - 1))) * scale + offset;
            }
        }
    return w;
}

static void release_weight(weight w) {
    release_all((fenced[]){w.words, w.scales, w.offsets}, 3);
    test_free(w.values);
}

static void multiply(const weight *w, const float *a, int64_t m, int64_t first_column, int64_t n, float *c) {
    machine_tiled_kernels()->multiply_quantized(&(tiled_quantized_product){
        m, n, first_column, w->format.blocks * PACKED_BLOCK, n, w->format, a, (const int32_t *)w->words.data,
        w->scales.data, w->format.has_offsets ? w->offsets.data : NULL, c, scratch});
}

static packed_format draw_format(int64_t most_blocks) {
    static const int widths[] = {4, 5, 6, 8};
    static const lz_dtype dtypes[] = {LZ_FLOAT32, LZ_FLOAT16, LZ_BFLOAT16};
    int64_t blocks = 1 + draw(most_blocks), groups[] = {2 * blocks, blocks, blocks % 2 ? blocks : blocks / 2, 1};
    return (packed_format){1 + draw(5), blocks, groups[draw(4)], widths[draw(4)], dtypes[draw(3)], draw(2), draw(2)};
}

/* Each block of activations has whole numbers that reach 127, so that quantizing keeps them, and all sums are exact. */
static void check_quantized(packed_format f, int64_t m, filling of_a, filling of_b) {
    weight w = draw_weight(f, of_b);
    int64_t depth = f.blocks * PACKED_BLOCK, first = draw(2) ? 0 : draw(f.panels * PACKED_PANEL);
    int64_t n = f.panels * PACKED_PANEL - first - (draw(2) ? 0 : draw(f.panels * PACKED_PANEL - first));
    fenced a = fenced_bytes(m * depth * (int64_t)sizeof(float)), c = fenced_bytes(m * n * (int64_t)sizeof(float));
    float *x = (float *)a.data;
    for (int64_t i = 0; i < m * depth; i++)
        x[i] = of_a == LEAST ? -127 : of_a == GREATEST || i % PACKED_BLOCK == 5 ? 127 : (float)(draw(15) - 7);
    multiply(&w, x, m, first, n, (float *)c.data);
    for (int64_t i = 0; i < m * n; i++) {
        double sum = 0;
        for (int64_t k = 0; k < depth; k++) sum += x[i / n * depth + k] * w.values[(first + i % n) * depth + k];
        assert_true(((float *)c.data)[i] == sum);
    }
    release_all((fenced[]){a, c}, 2);
    release_weight(w);
}

static void packed_weights_of_every_format(void **state) {
    (void)state;
    for (int i = 0; i < 400; i++) check_quantized(draw_format(i % 4 ? 6 : 70), draw_size(150), RANDOM, RANDOM);
    check_quantized((packed_format){1, 2400, 1, 4, LZ_FLOAT32, true}, 2, RANDOM, RANDOM);
}

static void packed_weights_are_exact_at_their_extremes(void **state) {
    (void)state;
    for (int i = 0; i < 600; i++)
        check_quantized(draw_format(4), 1 + draw(5), i % 2 ? LEAST : GREATEST, i / 2 % 2 ? LEAST : GREATEST);
}

static void a_row_has_the_same_bits_alone_and_among_others(void **state) {
    (void)state;
    enum { ROWS = 7, MOST_BLOCKS = 50, COLUMNS = PACKED_PANEL };
    static float x[ROWS * MOST_BLOCKS * PACKED_BLOCK];
    for (int i = 0; i < COUNT_OF(x); i++) x[i] = (float)(draw(2001) - 1000) / 777;
    for (int i = 0; i < 60; i++) {
        weight w = draw_weight(draw_format(MOST_BLOCKS), RANDOM);
        float together[ROWS][COLUMNS], alone[ROWS][COLUMNS];
        multiply(&w, x, ROWS, 0, COLUMNS, together[0]);
        for (int r = 0; r < ROWS; r++) multiply(&w, x + r * w.format.blocks * PACKED_BLOCK, 1, 0, COLUMNS, alone[r]);
        assert_memory_equal(together, alone, sizeof alone);
        release_weight(w);
    }
}

static void only_a_row_that_is_not_finite_gives_nan(void **state) {
    (void)state;
    const float firsts[] = {0, 1e-40f, 1e30f, INFINITY, -INFINITY, NAN};
    float x[COUNT_OF(firsts)][PACKED_BLOCK] = {0}, c[COUNT_OF(firsts)][PACKED_PANEL];
    for (int r = 0; r < COUNT_OF(firsts); r++) x[r][0] = firsts[r];
    weight w = draw_weight((packed_format){1, 1, 1, 4, LZ_FLOAT32, true}, RANDOM);
    multiply(&w, x[0], COUNT_OF(firsts), 0, PACKED_PANEL, c[0]);
    for (int r = 0; r < COUNT_OF(firsts); r++)
        for (int j = 0; j < PACKED_PANEL; j++) assert_true(isfinite(firsts[r]) ? isfinite(c[r][j]) : isnan(c[r][j]));
    release_weight(w);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(floats_meet_every_dtype_and_layout),
        cmocka_unit_test(bytes_meet_every_sign_and_layout),
        cmocka_unit_test(bytes_are_exact_at_their_extremes),
        cmocka_unit_test(packed_weights_of_every_format),
        cmocka_unit_test(packed_weights_are_exact_at_their_extremes),
        cmocka_unit_test(a_row_has_the_same_bits_alone_and_among_others),
        cmocka_unit_test(only_a_row_that_is_not_finite_gives_nan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
