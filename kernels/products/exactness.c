/* Tries a library's product of bytes where it would go wrong if it ever did. Some code saturates its sums of pairs at
 * 16 bits, and some passes the int32 sums through float32; which code runs depends on the CPU and on the shape. */
#include "kernels/products/product.h"

typedef struct trial {
    const product_kernel *kernel;
    void *worker;
    int8_t *a, *b;
    int32_t *c;
    void *packed, *scratch;
} trial;

static size_t span(int64_t rows, int64_t row, int64_t columns, int64_t column) {
    return (size_t)((rows - 1) * row + (columns - 1) * column + 1);
}

/* The first term is odd and the others are even, so a sum past 2^24 is no float32. */
static void fill(int8_t *data, int64_t count, int64_t stride, int64_t depth, int64_t depth_stride, int extreme) {
    for (int64_t i = 0; i < count; i++)
        for (int64_t term = 0; term < depth; term++)
            data[i * stride + term * depth_stride] = (int8_t)(term ? extreme : extreme | 1);
}

static bool panel_is_exact(const trial *t, int64_t rows, int64_t panel, int a_extreme) {
    const product_kernel *k = t->kernel;
    const product_implementation *way = k->offer.implementation;
    gemm_shape s = k->spec.shape;
    int8_t *b = t->b + panel * s.n * s.b_column;
    s.m = rows;
    s.n = smaller(s.n, k->spec.total_n - panel * s.n);
    fill(t->a, s.m, s.a_row, s.k, s.a_column, a_extreme);
    fill(b, s.n, s.b_column, s.k, s.b_row, INT8_MIN);
    if (k->packed_bytes && !way->pack(k, t->worker, t->b, t->packed, panel, t->scratch)) return false;
    if (!way->run(k, t->worker, &(product_operands){s, t->a, k->packed_bytes ? t->packed : b, t->c, panel, t->scratch}))
        return false;
    uint32_t expected = (uint32_t)((s.k - 1) * a_extreme * INT8_MIN + (int64_t)(a_extreme | 1) * (INT8_MIN | 1));
    for (int64_t i = 0; i < s.m; i++)
        for (int64_t j = 0; j < s.n; j++)
            if ((uint32_t)t->c[i * s.c_row + j] != expected) return false;
    return true;
}

static bool is_exact(const trial *t, const int64_t *heights, int height_count) {
    const product_spec *spec = &t->kernel->spec;
    bool is_signed = stored_dtype(spec, 0) == LZ_INT8, has_narrow_panel = spec->total_n % spec->shape.n;
    for (const int64_t *rows = heights; rows < heights + height_count; rows++)
        for (int last = 0; last <= has_narrow_panel; last++) {
            int64_t panel = last ? panel_count(spec) - 1 : 0;
            if (!panel_is_exact(t, *rows, panel, is_signed ? INT8_MAX : UINT8_MAX)) return false;
            if (is_signed && !panel_is_exact(t, *rows, panel, INT8_MIN)) return false;
        }
    return true;
}

bool check_byte_product(const product_kernel *k, const int64_t *heights, int height_count, failure *f) {
    const product_implementation *way = k->offer.implementation;
    const gemm_shape *s = &k->spec.shape;
    int64_t rows = heights[height_count - 1];
    trial t = {k,
               way->create_worker(k, f),
               memory_aligned(span(rows, s->a_row, s->k, s->a_column)),
               memory_aligned(span(s->k, s->b_row, k->spec.total_n, s->b_column)),
               memory_aligned(sizeof(int32_t) * span(rows, s->c_row, s->n, 1)),
               memory_aligned(k->packed_bytes),
               memory_aligned(k->scratch_bytes)};
    bool has_memory = t.worker && t.a && t.b && t.c && t.packed && t.scratch;
    bool passes = has_memory && is_exact(&t, heights, height_count);
    if (t.worker) way->destroy_worker(t.worker);
    void *blocks[] = {t.a, t.b, t.c, t.packed, t.scratch};
    for (int i = 0; i < COUNT_OF(blocks); i++) memory_free(blocks[i]);
    if (!has_memory) return fail_memory(f);
    return passes || fail(f, LZ_ERROR_UNSUPPORTED, "%s's sums of bytes are not exact here", way->name);
}
