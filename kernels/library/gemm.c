/* Chooses between BLAS and oneDNN by size, and covers any number of rows with a few fixed primitives. */
#include "kernels/library/gemm.h"

#include "kernels/library/blas.h"
#include "kernels/library/onednn.h"
#include "kernels/library/threads.h"
#include "support/dtype.h"
#include "support/memory.h"
#include "support/numbers.h"

enum {
    ONEDNN_VOLUME = 1 << 19, /* from this m n k, oneDNN's speed repays its microsecond a call */
    ONEDNN_ELEMENTS =
        1 << 14,         /* below this k n, B is read fastest where it lies; from it, packing pays even for two rows */
    NARROW_COLUMNS = 16, /* below this, BLAS wastes fewer lanes */
    NOMINAL_ROWS = 64,   /* the product for which B's packed layout is chosen */
    PASS_ROWS = 4,       /* another pass over B costs about as much as this many rows */
    ROWS_REPAYING_A_COPY = 64,
    MAX_HEIGHTS = 5,
    PANEL_KINDS = 2, /* full, and last */
};

/* The primitives for one width of block, one for each height. */
typedef struct panel_kind {
    int64_t columns;
    onednn_primitive products[MAX_HEIGHTS], pack;
} panel_kind;

struct gemm {
    gemm_spec spec;
    reason route;
    bool packs_each_call; /* into the start of the scratch */
    int height_count, kind_count;
    int64_t heights[MAX_HEIGHTS]; /* ascending */
    panel_kind kinds[PANEL_KINDS];
    size_t panel_bytes, packed_bytes, scratch_bytes;
};

struct gemm_worker {
    const gemm *gemm;
    dnnl_stream_t stream;
    struct {
        onednn_arguments products[MAX_HEIGHTS], pack;
    } kinds[PANEL_KINDS];
};

static bool has_bfloat16_hardware(void) {
    return (dnnl_get_effective_cpu_isa() & dnnl_cpu_isa_avx512_core_bf16) == dnnl_cpu_isa_avx512_core_bf16;
}

static bool is_blas_dtype(lz_dtype dtype) {
    return kind_of(dtype) >= KIND_FLOAT && !is_half(dtype);
}

bool gemm_supports(lz_dtype dtype) {
    return is_blas_dtype(dtype) || (dtype == LZ_BFLOAT16 && has_bfloat16_hardware());
}

/* oneDNN's kernels keep some byte offsets in 32 bits. */
static bool spans_32_bits(int64_t rows, int64_t row, int64_t columns, int64_t column) {
    return ((double)(rows - 1) * (double)row + (double)(columns - 1) * (double)column + 1) * sizeof(float) < INT32_MAX;
}

reason gemm_preferred_route(const gemm_spec *spec) {
    const gemm_shape *s = &spec->shape;
    if (widened(spec->dtype) != LZ_FLOAT32) return REASON_PRODUCT_BLAS_DTYPE;
    int64_t m = spec->rows_vary ? larger(s->m, NOMINAL_ROWS) : s->m;
    if (spec->varies || m == 0 || s->n == 0 || s->k == 0 || !spans_32_bits(m, s->a_row, s->k, s->a_column) ||
        !spans_32_bits(s->k, s->b_row, s->n, s->b_column) || !spans_32_bits(m, s->c_row, s->n, 1))
        return REASON_PRODUCT_BLAS_SHAPE;
    if (spec->dtype == LZ_BFLOAT16) return spec->may_pack ? REASON_PRODUCT_PACKED : REASON_PRODUCT_ONEDNN;

    /* One row reads B once however it lies, so a packed copy would only take memory. */
    if (m == 1 || s->n < NARROW_COLUMNS || s->n * s->k < ONEDNN_ELEMENTS) return REASON_PRODUCT_BLAS_SHAPE;
    if (spec->may_pack) return REASON_PRODUCT_PACKED;
    return s->m * s->n * s->k >= ONEDNN_VOLUME ? REASON_PRODUCT_ONEDNN : REASON_PRODUCT_BLAS_SHAPE;
}

static void choose_heights(gemm *g) {
    const gemm_shape *s = &g->spec.shape;
    int64_t tallest = s->m;
    if (g->spec.rows_vary) {
        /* A transposed A has no more rows than its columns are apart. */
        bool is_transposed = s->k > 1 && s->a_column != 1;
        tallest = is_transposed ? smaller(larger(s->m, NOMINAL_ROWS), s->a_column) : larger(s->m, NOMINAL_ROWS);
        for (int64_t height = 1; height < tallest && height <= NOMINAL_ROWS; height *= 4)
            g->heights[g->height_count++] = height;
    } else if (g->spec.last_m > 0 && g->spec.last_m < s->m) {
        g->heights[g->height_count++] = g->spec.last_m;
    }
    g->heights[g->height_count++] = tallest;
}

/* The layout depends on B alone, so that products of any height share one packed copy. */
static dnnl_status_t create_pack(onednn_primitive *pack, const onednn_product *product) {
    int64_t n = product->shape.n, k = product->shape.k;
    onednn_product nominal = {product->dtype, {NOMINAL_ROWS, n, k, k, 1, n, 1, n}};
    dnnl_memory_desc_t plain = NULL, packed = NULL;
    dnnl_status_t status = onednn_product_layout(&plain, product, ONEDNN_WEIGHTS);
    if (status == dnnl_success) status = onednn_packed_layout(&packed, onednn_cpu(), &nominal);
    if (status == dnnl_success) status = onednn_create_reorder(pack, onednn_cpu(), plain, packed);
    dnnl_memory_desc_destroy(plain);
    dnnl_memory_desc_destroy(packed);
    return status;
}

static dnnl_status_t create_kind(gemm *g, int64_t columns) {
    panel_kind *kind = &g->kinds[g->kind_count++];
    onednn_product product = {g->spec.dtype, g->spec.shape};
    kind->columns = product.shape.n = columns;
    dnnl_status_t status =
        g->route == REASON_PRODUCT_PACKED || g->packs_each_call ? create_pack(&kind->pack, &product) : dnnl_success;
    product.packed = kind->pack.layouts[ONEDNN_RESULT];
    size_t scratch = onednn_bytes(&kind->pack, ONEDNN_SCRATCH);
    for (int i = 0; i < g->height_count && status == dnnl_success; i++) {
        product.shape.m = g->heights[i];
        status = onednn_create_product(&kind->products[i], onednn_cpu(), &product);
        scratch = (size_t)larger((int64_t)scratch, (int64_t)onednn_bytes(&kind->products[i], ONEDNN_SCRATCH));
    }
    if (scratch > g->scratch_bytes) g->scratch_bytes = scratch;
    return status;
}

static void destroy_primitives(gemm *g) {
    for (int k = 0; k < g->kind_count; k++) {
        onednn_destroy(&g->kinds[k].pack);
        for (int i = 0; i < g->height_count; i++) onednn_destroy(&g->kinds[k].products[i]);
    }
    *g = (gemm){g->spec, g->route};
}

static size_t packed_panel_bytes(const panel_kind *kind) {
    return (size_t)round_up((int64_t)onednn_bytes(&kind->pack, ONEDNN_RESULT), CACHE_LINE);
}

static dnnl_status_t create_primitives(gemm *g) {
    int64_t columns = g->spec.shape.n, rest = g->spec.total_n % columns;
    choose_heights(g);
    g->packs_each_call =
        g->route == REASON_PRODUCT_ONEDNN && gemm_is_crowded(&g->spec) && g->spec.shape.m >= ROWS_REPAYING_A_COPY;
    int threads = threads_limit(1);
    dnnl_status_t status = create_kind(g, columns);
    if (status == dnnl_success && rest) status = create_kind(g, rest);
    threads_restore(threads);
    g->panel_bytes = packed_panel_bytes(&g->kinds[0]);
    if (g->packs_each_call)
        g->scratch_bytes += g->panel_bytes;
    else
        g->packed_bytes = g->panel_bytes * (size_t)(g->spec.total_n / columns) + packed_panel_bytes(&g->kinds[1]);
    if (status != dnnl_success) destroy_primitives(g);
    return status;
}

static bool uses_onednn(const gemm *g) {
    return g->route == REASON_PRODUCT_PACKED || g->route == REASON_PRODUCT_ONEDNN;
}

gemm *gemm_create(const gemm_spec *spec, failure *f) {
    if (!is_blas_dtype(spec->dtype) && spec->dtype != LZ_BFLOAT16) {
        fail(f, LZ_ERROR_UNSUPPORTED, "no library multiplies matrices of this dtype");
        return NULL;
    }
    if (!blas_open(f)) return NULL;
    gemm *g = memory_zeroed(sizeof *g);
    if (!g) return fail_memory(f), NULL;
    g->spec = *spec;
    if (spec->total_n <= 0) g->spec.total_n = spec->shape.n;
    g->spec.shape.n = smaller(spec->shape.n, g->spec.total_n);

    /* What oneDNN has no fast code for goes down one route at a time. */
    for (g->route = gemm_preferred_route(&g->spec); uses_onednn(g);) {
        dnnl_status_t status = create_primitives(g);
        if (status == dnnl_success) return g;
        if (status != dnnl_unimplemented && status != dnnl_invalid_arguments) {
            onednn_check(status, "prepare a product", f);
            memory_free(g);
            return NULL;
        }
        g->route = g->route == REASON_PRODUCT_PACKED ? REASON_PRODUCT_ONEDNN : REASON_PRODUCT_BLAS_SHAPE;
    }
    if (spec->varies || spec->rows_vary || blas_needs_scratch(spec->dtype, &spec->shape))
        g->scratch_bytes = BLAS_SCRATCH_BYTES;
    return g;
}

void gemm_destroy(gemm *g) {
    if (g) destroy_primitives(g);
    memory_free(g);
}

reason gemm_route(const gemm *g) {
    return g->route;
}

size_t gemm_packed_bytes(const gemm *g) {
    return g->packed_bytes;
}

uint64_t gemm_packed_key(const gemm *g) {
    const gemm_shape *s = &g->spec.shape;
    int64_t identity[] = {g->spec.dtype, s->k, s->n, g->spec.total_n, s->b_row, s->b_column};
    return hash_bytes(0, identity, sizeof identity);
}

size_t gemm_scratch_bytes(const gemm *g) {
    return g->scratch_bytes;
}

gemm_worker *gemm_worker_create(const gemm *g, failure *f) {
    gemm_worker *w = memory_zeroed(sizeof *w);
    if (!w) return fail_memory(f), NULL;
    w->gemm = g;
    if (!uses_onednn(g)) return w;
    dnnl_status_t status = dnnl_stream_create(&w->stream, onednn_cpu(), dnnl_stream_in_order);
    for (int k = 0; k < g->kind_count && status == dnnl_success; k++) {
        status = onednn_host_arguments(&w->kinds[k].pack, &g->kinds[k].pack);
        for (int i = 0; i < g->height_count && status == dnnl_success; i++)
            status = onednn_host_arguments(&w->kinds[k].products[i], &g->kinds[k].products[i]);
    }
    if (onednn_check(status, "prepare a product", f)) return w;
    gemm_worker_destroy(w);
    return NULL;
}

void gemm_worker_destroy(gemm_worker *w) {
    if (!w) return;
    for (int k = 0; k < PANEL_KINDS; k++) {
        onednn_arguments_destroy(&w->kinds[k].pack);
        for (int i = 0; i < MAX_HEIGHTS; i++) onednn_arguments_destroy(&w->kinds[k].products[i]);
    }
    if (w->stream) dnnl_stream_destroy(w->stream);
    memory_free(w);
}

static bool run_primitive(gemm_worker *w, const onednn_primitive *p, const onednn_arguments *arguments, const void *a,
                          const void *b, void *c, void *scratch) {
    int threads = threads_limit_to_caller();
    dnnl_status_t status = onednn_host_run(p, w->stream, arguments, (const void *[ONEDNN_ROLES]){a, b, c, scratch});
    threads_restore(threads);
    return status == dnnl_success;
}

bool gemm_pack(gemm_worker *w, const void *b, void *packed, int64_t panel, void *scratch) {
    const gemm *g = w->gemm;
    int64_t first = panel * g->spec.shape.n;
    int k = first + g->spec.shape.n > g->spec.total_n;
    return run_primitive(w, &g->kinds[k].pack, &w->kinds[k].pack,
                         (const char *)b + first * g->spec.shape.b_column * dtype_bytes(g->spec.dtype), NULL,
                         (char *)packed + (size_t)panel * g->panel_bytes, scratch);
}

/* The height to run when `left` of `m` rows remain, or -1. One that is too tall starts early and computes some
 * rows again, which it may if that is cheaper than another pass over B. */
static int next_height(const gemm *g, int64_t left, int64_t m) {
    int i = g->height_count - 1;
    while (i >= 0 && g->heights[i] > left) i--;
    if ((i >= 0 && g->heights[i] == left) || i + 1 == g->height_count) return i;
    int64_t taller = g->heights[i + 1];
    return taller <= m && taller - left <= PASS_ROWS + taller / 8 ? i + 1 : i;
}

bool gemm_run(gemm_worker *w, const gemm_shape *shape, const void *a, const void *b, int64_t panel, void *c,
              void *scratch) {
    const gemm *g = w->gemm;
    lz_dtype dtype = g->spec.dtype;
    if (!uses_onednn(g)) {
        blas_multiply(dtype, shape, a, b, c, scratch);
        return true;
    }
    if (shape->n == 0) return true;
    int k = shape->n != g->kinds[0].columns;
    if (shape->n != g->kinds[k].columns) return false;
    b = (const char *)b + (g->route == REASON_PRODUCT_PACKED ? (size_t)panel * g->panel_bytes : 0);
    if (g->packs_each_call) {
        void *copy = scratch;
        scratch = (char *)scratch + g->panel_bytes;
        if (!run_primitive(w, &g->kinds[k].pack, &w->kinds[k].pack, b, NULL, copy, scratch)) return false;
        b = copy;
    }
    for (int64_t done = 0; done < shape->m;) {
        int i = next_height(g, shape->m - done, shape->m);
        if (i < 0) return false;
        int64_t row = smaller(done, shape->m - g->heights[i]);
        if (!run_primitive(w, &g->kinds[k].products[i], &w->kinds[k].products[i],
                           (const char *)a + row * shape->a_row * dtype_bytes(dtype), b,
                           (float *)c + row * shape->c_row, scratch))
            return false;
        done = row + g->heights[i];
    }
    return true;
}
