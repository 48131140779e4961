/* Products by oneDNN. A primitive has one shape, so a few of different heights cover any number of rows. */
#include "kernels/library/onednn.h"
#include "kernels/library/threads.h"
#include "kernels/products/product.h"

enum {
    MAX_HEIGHTS = 7,
    PANEL_KINDS = 2, /* full, and last */
};

/* ---- The packed layout ---- */

/* B is packed in strips of columns, each as wide as a register tile, so that any panel of whole strips is one run of
 * the copy. The width depends on B alone: one copy serves every number of rows and every cut into panels. */
static int64_t strip_columns(const product_spec *spec, const tuning *tuned) {
    if (!onednn_has(dnnl_cpu_isa_avx512_core)) return 16;
    return spec->total_n >= tuned->least_columns_for_wide_strips || spec->total_n % 128 == 0 ? 64 : 32;
}

/* ---- The offer ---- */

/* oneDNN's kernels keep some byte offsets in 32 bits. */
static bool spans_32_bits(int64_t rows, int64_t row, int64_t columns, int64_t column) {
    return ((double)(rows - 1) * (double)row + (double)(columns - 1) * (double)column + 1) * sizeof(float) < INT32_MAX;
}

static int64_t most_rows(const product_spec *spec, const tuning *tuned) {
    return spec->rows_vary ? larger(spec->shape.m, tuned->onednn_nominal_rows) : spec->shape.m;
}

/* Without VNNI, which AMX comes with, its sums of bytes saturate. */
static bool takes_dtypes(const product_spec *spec) {
    if (!spec->widens) return onednn_multiplies(spec->dtype);
    bool has_vnni = onednn_has(dnnl_cpu_isa_avx512_core_vnni) || onednn_has(dnnl_cpu_isa_avx2_vnni);
    return spec->dtype == LZ_INT32 && stored_dtype(spec, 1) == LZ_INT8 && has_vnni;
}

static bool can_run(const product_spec *spec, const tuning *tuned) {
    const gemm_shape *s = &spec->shape;
    int64_t m = most_rows(spec, tuned);
    if (spec->is_convolution || !takes_dtypes(spec) || varies_beyond_rows(spec) || !m || !s->n || !s->k) return false;
    return spans_32_bits(m, s->a_row, s->k, s->a_column) &&
           (spec->b_is_packed || spans_32_bits(s->k, s->b_row, s->n, s->b_column)) &&
           spans_32_bits(m, s->c_row, s->n, 1);
}

/* One row reads B once however it lies, so packing it would gain nothing. */
static bool is_too_thin(const product_spec *spec, const tuning *tuned) {
    const gemm_shape *s = &spec->shape;
    return most_rows(spec, tuned) == 1 || s->n < tuned->onednn_least_columns ||
           s->n * s->k < tuned->onednn_least_factor;
}

/* oneDNN reads a B with adjacent columns where it lies. If its rows are a multiple of half a page apart, they all fall
 * in a few sets of the cache, and a long sum runs at half speed. */
static bool is_crowded(const product_spec *spec, const tuning *tuned) {
    const gemm_shape *s = &spec->shape;
    int64_t bytes = sizeof(float);
    int64_t alignment = smaller(s->b_row & -s->b_row, tuned->fully_crowding_alignment / bytes) * bytes;
    bool is_panel_of_wider_rows = s->b_column == 1 && s->b_row > s->n;
    return spec->dtype == LZ_FLOAT32 && is_panel_of_wider_rows && alignment >= tuned->crowding_alignment &&
           s->k >= tuned->crowded_span_bytes / alignment;
}

static bool repays_packing(const product_spec *spec, const tuning *tuned) {
    return spec->b_is_constant || (is_crowded(spec, tuned) && spec->total_m >= tuned->rows_repaying_a_run_copy);
}

static product_offer offer(const product_spec *spec, const target *t) {
    if (!can_run(spec, t->tuning)) return DECLINED;
    int64_t strip = strip_columns(spec, t->tuning);
    if (spec->b_is_packed)
        return (product_offer){"one factor is held as a packed copy, so it goes to oneDNN with that", .packs_b = true,
                               .panel_granule = strip};
    if (spec->dtype != LZ_BFLOAT16 && is_too_thin(spec, t->tuning)) return DECLINED;
    double cost = t->tuning->onednn_call_cost + multiply_adds(spec);
    if (spec->b_is_shared && repays_packing(spec, t->tuning))
        return (product_offer){"one factor repays a packed copy, so it goes to oneDNN with that", cost, .packs_b = true,
                               .panel_granule = strip};
    return (product_offer){"it is large, so it goes to oneDNN", cost + unpacked_cost(spec, t)};
}

/* ---- Primitives ---- */

/* The primitives for one width of panel, one for each height. */
typedef struct panel_kind {
    int64_t columns;
    onednn_primitive products[MAX_HEIGHTS], pack;
} panel_kind;

typedef struct primitives {
    int height_count, kind_count;
    int64_t heights[MAX_HEIGHTS]; /* ascending */
    panel_kind kinds[PANEL_KINDS];
    size_t panel_bytes; /* of a full panel, packed */
} primitives;

/* If B is not packed whole, each call may pack its own panel, into the start of the scratch. */
static bool packs_each_call(const product_kernel *k) {
    return !k->offer.packs_b && is_crowded(&k->spec, k->tuning) &&
           k->spec.shape.m >= k->tuning->rows_repaying_a_call_copy;
}

static void choose_heights(primitives *p, const product_spec *spec, const tuning *tuned) {
    const gemm_shape *s = &spec->shape;
    int64_t tallest = most_rows(spec, tuned);
    if (spec->rows_vary) {
        /* A transposed A has no more rows than its columns are apart. */
        if (s->k > 1 && s->a_column != 1) tallest = smaller(tallest, s->a_column);
        int64_t end = smaller(tallest, tuned->onednn_nominal_rows + 1);
        for (int64_t height = 1; height < end && p->height_count < MAX_HEIGHTS - 1;
             height = larger(tuned->onednn_height_ratio * height, tuned->onednn_pass_rows))
            p->heights[p->height_count++] = height;
    } else if (spec->last_m > 0 && spec->last_m < s->m) {
        p->heights[p->height_count++] = spec->last_m;
    }
    p->heights[p->height_count++] = tallest;
}

static onednn_product product_of(const product_spec *spec, int64_t columns) {
    onednn_product product = {stored_dtype(spec, 1), spec->shape, .precision = spec->precision,
                              .source_is_unsigned = stored_dtype(spec, 0) == LZ_UINT8};
    product.shape.n = columns;
    return product;
}

static dnnl_status_t create_pack(onednn_primitive *pack, const onednn_product *product, int64_t strip) {
    dnnl_memory_desc_t plain = NULL, packed = NULL;
    dnnl_status_t status = onednn_product_layout(&plain, product, ONEDNN_WEIGHTS);
    if (status == dnnl_success) status = onednn_packed_layout(&packed, product, strip);
    if (status == dnnl_success) status = onednn_create_reorder(pack, onednn_cpu(), plain, packed);
    dnnl_memory_desc_destroy(plain);
    dnnl_memory_desc_destroy(packed);
    return status;
}

static void need_scratchpad(product_kernel *k, const onednn_primitive *p) {
    k->scratch_bytes = (size_t)larger((int64_t)k->scratch_bytes, (int64_t)onednn_bytes(p, ONEDNN_SCRATCH));
}

static dnnl_status_t create_kind(product_kernel *k, int64_t columns) {
    primitives *p = k->state;
    panel_kind *kind = &p->kinds[p->kind_count++];
    onednn_product product = product_of(&k->spec, columns);
    kind->columns = columns;
    dnnl_status_t status = k->offer.packs_b || packs_each_call(k)
                               ? create_pack(&kind->pack, &product, strip_columns(&k->spec, k->tuning))
                               : dnnl_success;
    product.packed = kind->pack.layouts[ONEDNN_RESULT];
    need_scratchpad(k, &kind->pack);
    for (int i = 0; i < p->height_count && status == dnnl_success; i++) {
        product.shape.m = p->heights[i];
        status = onednn_create_product(&kind->products[i], onednn_cpu(), &product);
        need_scratchpad(k, &kind->products[i]);
    }
    return status;
}

static void destroy_primitives(primitives *p) {
    for (panel_kind *kind = p->kinds; kind < p->kinds + p->kind_count; kind++) {
        onednn_destroy(&kind->pack);
        for (int i = 0; i < p->height_count; i++) onednn_destroy(&kind->products[i]);
    }
    *p = (primitives){0};
}

static size_t packed_panel_bytes(const panel_kind *kind) {
    return (size_t)round_up((int64_t)onednn_bytes(&kind->pack, ONEDNN_RESULT), CACHE_LINE);
}

static dnnl_status_t create_primitives(product_kernel *k) {
    primitives *p = k->state;
    int64_t columns = k->spec.shape.n, rest = k->spec.total_n % columns;
    choose_heights(p, &k->spec, k->tuning);
    k->scratch_bytes = 0;
    int threads = threads_limit(1);
    dnnl_status_t status = create_kind(k, columns);
    if (status == dnnl_success && rest) status = create_kind(k, rest);
    threads_restore(threads);
    if (status != dnnl_success) destroy_primitives(p);
    return status;
}

/* Panels that are not whole strips are padded one by one, and give a layout that only their like can read. */
static void describe_packed_copy(product_kernel *k) {
    const primitives *p = k->state;
    const product_spec *spec = &k->spec;
    int64_t strip = strip_columns(spec, k->tuning);
    k->packed_bytes = p->panel_bytes * (size_t)(spec->total_n / spec->shape.n) + packed_panel_bytes(&p->kinds[1]);
    k->packed_key = weight_key(spec);
    if (spec->shape.n % strip && panel_count(spec) > 1) {
        k->packed_key = hash_word(k->packed_key, (uint64_t)spec->shape.n);
        return;
    }
    onednn_product whole = product_of(spec, spec->total_n);
    dnnl_memory_desc_t plain = NULL, packed = NULL;
    if (onednn_product_layout(&plain, &whole, ONEDNN_WEIGHTS) == dnnl_success &&
        onednn_packed_layout(&packed, &whole, strip) == dnnl_success &&
        dnnl_memory_desc_get_size(packed) == k->packed_bytes)
        k->packed_layout = onednn_describe_packing(plain, packed);
    dnnl_memory_desc_destroy(plain);
    dnnl_memory_desc_destroy(packed);
}

static bool has_no_fast_code(dnnl_status_t status) {
    return status == dnnl_unimplemented || status == dnnl_invalid_arguments;
}

static void release(product_kernel *k) {
    destroy_primitives(k->state);
    memory_free(k->state);
}

static bool prepare(product_kernel *k, failure *f) {
    primitives *p = k->state = memory_zeroed(sizeof *p);
    if (!p) return fail_memory(f);
    dnnl_status_t status = create_primitives(k);
    if (has_no_fast_code(status) && k->offer.packs_b) {
        k->offer.packs_b = false;
        status = create_primitives(k);
    }
    if (has_no_fast_code(status)) fail(f, LZ_ERROR_UNSUPPORTED, "oneDNN has no fast code for this product");
    if (!onednn_check(status, "prepare a product", f)) {
        memory_free(p);
        return false;
    }
    p->panel_bytes = packed_panel_bytes(&p->kinds[0]);
    if (packs_each_call(k)) k->scratch_bytes += p->panel_bytes;
    if (k->offer.packs_b) describe_packed_copy(k);
    if (!k->spec.widens || check_byte_product(k, p->heights, p->height_count, f)) return true;
    release(k);
    return false;
}

/* ---- Running ---- */

/* oneDNN's streams and memory objects belong to one thread. */
typedef struct worker {
    dnnl_stream_t stream;
    struct {
        onednn_arguments products[MAX_HEIGHTS], pack;
    } kinds[PANEL_KINDS];
} worker;

static void destroy_worker(void *opaque) {
    worker *w = opaque;
    for (int kind = 0; kind < PANEL_KINDS; kind++) {
        onednn_arguments_destroy(&w->kinds[kind].pack);
        for (int i = 0; i < MAX_HEIGHTS; i++) onednn_arguments_destroy(&w->kinds[kind].products[i]);
    }
    if (w->stream) dnnl_stream_destroy(w->stream);
    memory_free(w);
}

static void *create_worker(const product_kernel *k, failure *f) {
    const primitives *p = k->state;
    worker *w = memory_zeroed(sizeof *w);
    if (!w) return fail_memory(f), NULL;
    dnnl_status_t status = dnnl_stream_create(&w->stream, onednn_cpu(), dnnl_stream_in_order);
    for (int kind = 0; kind < p->kind_count && status == dnnl_success; kind++) {
        status = onednn_cpu_arguments(&w->kinds[kind].pack, &p->kinds[kind].pack);
        for (int i = 0; i < p->height_count && status == dnnl_success; i++)
            status = onednn_cpu_arguments(&w->kinds[kind].products[i], &p->kinds[kind].products[i]);
    }
    if (onednn_check(status, "prepare a product", f)) return w;
    destroy_worker(w);
    return NULL;
}

static bool run_primitive(const worker *w, const onednn_primitive *p, const onednn_arguments *arguments, const void *a,
                          const void *b, void *c, void *scratch) {
    int threads = threads_limit_to_caller();
    dnnl_status_t status = onednn_cpu_run(p, w->stream, arguments, (const void *[ONEDNN_ROLES]){a, b, c, scratch});
    threads_restore(threads);
    return status == dnnl_success;
}

static bool pack(const product_kernel *k, void *opaque, const void *b, void *packed, int64_t panel, void *scratch) {
    const primitives *p = k->state;
    const worker *w = opaque;
    int64_t first = panel * k->spec.shape.n;
    int kind = first + k->spec.shape.n > k->spec.total_n;
    return run_primitive(w, &p->kinds[kind].pack, &w->kinds[kind].pack,
                         (const char *)b + first * k->spec.shape.b_column * dtype_bytes(stored_dtype(&k->spec, 1)),
                         NULL, (char *)packed + (size_t)panel * p->panel_bytes, scratch);
}

/* The height to run when `left` of `m` rows remain, or -1. One that is too tall starts early and computes some
 * rows again, which it may if that is cheaper than another pass over B. */
static int next_height(const primitives *p, const tuning *tuned, int64_t left, int64_t m) {
    int i = p->height_count - 1;
    while (i >= 0 && p->heights[i] > left) i--;
    if ((i >= 0 && p->heights[i] == left) || i + 1 == p->height_count) return i;
    int64_t taller = p->heights[i + 1];
    int64_t affordable = tuned->onednn_pass_rows + taller / tuned->onednn_rows_a_repeated_row;
    return taller <= m && taller - left <= affordable ? i + 1 : i;
}

static bool run(const product_kernel *k, void *opaque, const product_operands *o) {
    const primitives *p = k->state;
    const worker *w = opaque;
    const gemm_shape *s = &o->shape;
    if (s->n == 0) return true;
    int kind = s->n != p->kinds[0].columns;
    if (s->n != p->kinds[kind].columns) return false;
    const char *b = o->b;
    char *scratch = o->scratch;
    if (k->offer.packs_b) {
        b += (size_t)o->panel * p->panel_bytes;
    } else if (p->panel_bytes) { /* it packs each call */
        scratch += p->panel_bytes;
        if (!run_primitive(w, &p->kinds[kind].pack, &w->kinds[kind].pack, b, NULL, o->scratch, scratch)) return false;
        b = o->scratch;
    }
    for (int64_t done = 0; done < s->m;) {
        int i = next_height(p, k->tuning, s->m - done, s->m);
        if (i < 0) return false;
        int64_t row = smaller(done, s->m - p->heights[i]);
        if (!run_primitive(w, &p->kinds[kind].products[i], &w->kinds[kind].products[i],
                           (const char *)o->a + row * s->a_row * dtype_bytes(stored_dtype(&k->spec, 0)), b,
                           (float *)o->c + row * s->c_row, scratch))
            return false;
        done = row + p->heights[i];
    }
    return true;
}

const product_implementation onednn_implementation = {
    .name = "oneDNN",
    .colour = ONEDNN_COLOUR,
    .offer = offer,
    .widens = true,
    .prepare = prepare,
    .release = release,
    .create_worker = create_worker,
    .destroy_worker = destroy_worker,
    .pack = pack,
    .run = run,
    .count_call = onednn_count_call,
};
