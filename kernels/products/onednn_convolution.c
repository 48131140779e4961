/* Whole float32 and bfloat16 convolutions by oneDNN, on all threads. Its fast ones want layouts of their own, so the
 * tensors are reordered through scratch, a few images at a time so that the copies stay in cache. */
#include "kernels/library/onednn.h"
#include "kernels/library/threads.h"
#include "kernels/products/product.h"

enum {
    TENSORS = ONEDNN_RESULT + 1,
    PACKED_CHANNELS = 16, /* side by side, in ONEDNN_BLOCKED */
};

typedef struct convolution {
    int threads; /* for which the primitives and their scratchpads were made */
    int64_t sub_batch_count;
    size_t sub_batch_bytes[TENSORS]; /* of the row-major tensors */
    onednn_primitive primitive;
    onednn_primitive reorders[TENSORS]; /* no handle where the tensor serves as it lies */
    size_t offsets[TENSORS], scratchpad_offset, scratch_bytes;
} convolution;

static bool is_in_range(const convolution_spec *s) {
    double source = (double)s->inputs, result = (double)s->outputs, weights = source * result;
    for (int axis = 0; axis < 2; axis++) {
        source *= (double)s->source[axis];
        result *= (double)s->result[axis];
        weights *= (double)s->window[axis];
    }
    /* Within one image, oneDNN's kernels keep byte offsets in 32 bits. */
    double most = INT32_MAX / sizeof(float) / (double)s->groups;
    return s->batch > 0 && s->batch <= INT32_MAX && s->groups > 0 && source > 0 && result > 0 && weights > 0 &&
           source < most && result < most && weights < most;
}

/* A window of one element is a matrix product, which needs no other layout. When each result is a short sum the
 * reorders take most of the time, and those to and from ONEDNN_BLOCKED are the fastest. */
static onednn_form preferred_form(const convolution_spec *s, lz_dtype dtype, const tuning *t) {
    if (dtype == LZ_BFLOAT16) return ONEDNN_CHOSEN; /* AMX takes no other */
    int64_t window = s->window[0] * s->window[1];
    if (window == 1) return ONEDNN_PLAIN;
    bool fills_vectors =
        s->groups * s->outputs >= PACKED_CHANNELS && !s->source_is_interleaved && !s->result_is_interleaved;
    return fills_vectors && s->inputs * window <= t->short_convolution_sum ? ONEDNN_BLOCKED : ONEDNN_CHOSEN;
}

/* A divisor of the batch. Each sub-batch reads all the weights, so it is no smaller than they are. */
static int64_t sub_batch_images(const convolution_spec *s, const tuning *t, int threads) {
    int64_t image = s->groups * (s->inputs * s->source[0] * s->source[1] + s->outputs * s->result[0] * s->result[1]);
    int64_t weights = s->groups * s->outputs * s->inputs * s->window[0] * s->window[1];
    int64_t wanted =
        divide_up(larger(threads * t->convolution_bytes_a_thread / (int64_t)sizeof(float), weights), image);
    for (int64_t images = wanted; images < s->batch && images <= t->sub_batch_slack * wanted; images++)
        if (s->batch % images == 0) return images;
    return s->batch;
}

/* Whether oneDNN has more than its reference code. */
static bool is_fast(const convolution_spec *spec, lz_dtype dtype) {
    return onednn_create_convolution(NULL, onednn_cpu(), spec, dtype, ONEDNN_CHOSEN) == dnnl_success ||
           onednn_create_convolution(NULL, onednn_cpu(), spec, dtype, ONEDNN_PLAIN) == dnnl_success;
}

static product_offer offer(const product_spec *spec, const target *t) {
    const convolution_spec *c = &spec->convolution;
    if (!spec->is_convolution || spec->rows_vary || !onednn_multiplies(spec->dtype) || !is_in_range(c) ||
        !is_fast(c, spec->dtype))
        return DECLINED;
    return (product_offer){ONEDNN_CONVOLVES, t->tuning->onednn_call_cost + multiply_adds(spec)};
}

static dnnl_status_t create_reorder(convolution *c, const convolution_spec *spec, lz_dtype dtype, onednn_role role) {
    dnnl_memory_desc_t plain = NULL;
    const_dnnl_memory_desc_t chosen = c->primitive.layouts[role];
    dnnl_status_t status = onednn_convolution_layout(&plain, spec, dtype, role);
    if (status == dnnl_success) c->sub_batch_bytes[role] = dnnl_memory_desc_get_size(plain);
    if (status == dnnl_success && !dnnl_memory_desc_equal(plain, chosen)) {
        status = role == ONEDNN_RESULT ? onednn_create_reorder(&c->reorders[role], onednn_cpu(), chosen, plain)
                                       : onednn_create_reorder(&c->reorders[role], onednn_cpu(), plain, chosen);
        c->offsets[role] = c->scratchpad_offset;
        if (role != ONEDNN_WEIGHTS)
            c->scratchpad_offset += (size_t)round_up((int64_t)onednn_bytes(&c->primitive, role), CACHE_LINE);
    }
    dnnl_memory_desc_destroy(plain);
    return status;
}

static void destroy_primitives(convolution *c) {
    onednn_destroy(&c->primitive);
    for (int role = 0; role < TENSORS; role++) onednn_destroy(&c->reorders[role]);
}

static dnnl_status_t create_primitives(convolution *c, const convolution_spec *spec, lz_dtype dtype, onednn_form form,
                                       const tuning *t) {
    *c = (convolution){omp_get_max_threads()};
    convolution_spec sub_batch = *spec;
    if (!spec->source_is_interleaved || !spec->result_is_interleaved)
        sub_batch.batch = sub_batch_images(spec, t, c->threads);
    c->sub_batch_count = spec->batch / sub_batch.batch;
    dnnl_status_t status = onednn_create_convolution(&c->primitive, onednn_cpu(), &sub_batch, dtype, form);
    int64_t scratchpad = (int64_t)onednn_bytes(&c->primitive, ONEDNN_SCRATCH);
    for (int role = 0; role < TENSORS && status == dnnl_success; role++) {
        status = create_reorder(c, &sub_batch, dtype, role);
        scratchpad = larger(scratchpad, (int64_t)onednn_bytes(&c->reorders[role], ONEDNN_SCRATCH));
    }
    c->scratch_bytes = c->scratchpad_offset + (size_t)scratchpad;
    if (status != dnnl_success) destroy_primitives(c);
    return status;
}

/* On a CPU without bfloat16, such weights are widened as they are packed, and so only once. oneDNN has no fast code for
 * that there. */
static bool widens_weights(const product_spec *spec) {
    return spec->weights_are_bfloat16 && spec->dtype == LZ_FLOAT32;
}

static dnnl_status_t describe_packed_copy(product_kernel *k) {
    const convolution *c = k->state;
    bool widens = widens_weights(&k->spec);
    if (!widens && !c->reorders[ONEDNN_WEIGHTS].handle) return dnnl_success;
    const_dnnl_memory_desc_t packed = c->primitive.layouts[ONEDNN_WEIGHTS];
    dnnl_memory_desc_t plain = NULL;
    dnnl_status_t status =
        onednn_convolution_layout(&plain, &k->spec.convolution, widens ? LZ_BFLOAT16 : k->spec.dtype, ONEDNN_WEIGHTS);
    if (status != dnnl_success) return status;
    k->packed_bytes = dnnl_memory_desc_get_size(packed);
    k->packed_key = hash_word(onednn_layout_hash(packed), widens);
    k->packed_layout = onednn_describe_packing(plain, packed);
    dnnl_memory_desc_destroy(plain);
    return widens && !k->packed_layout.plain_bytes ? dnnl_unimplemented : dnnl_success;
}

static bool prepare(product_kernel *k, failure *f) {
    const convolution_spec *spec = &k->spec.convolution;
    convolution *c = k->state = memory_allocate(sizeof *c);
    if (!c) return fail_memory(f);
    const onednn_form forms[] = {preferred_form(spec, k->spec.dtype, k->tuning), ONEDNN_CHOSEN, ONEDNN_PLAIN};
    dnnl_status_t status = dnnl_unimplemented;
    for (int i = 0; i < COUNT_OF(forms) && status == dnnl_unimplemented; i++)
        status = create_primitives(c, spec, k->spec.dtype, forms[i], k->tuning);
    if (status == dnnl_success) status = describe_packed_copy(k);
    if (!onednn_check(status, "prepare a convolution", f)) {
        destroy_primitives(c);
        memory_free(c);
        return false;
    }
    k->scratch_bytes = c->scratch_bytes;
    return true;
}

static void release(product_kernel *k) {
    destroy_primitives(k->state);
    memory_free(k->state);
}

static dnnl_status_t run_once(const onednn_primitive *p, dnnl_stream_t stream, const void *source, const void *weights,
                              const void *result, void *scratchpad) {
    if (!p->handle) return dnnl_success;
    onednn_arguments arguments;
    dnnl_status_t status = onednn_cpu_arguments(&arguments, p);
    if (status == dnnl_success)
        status =
            onednn_cpu_run(p, stream, &arguments, (const void *[ONEDNN_ROLES]){source, weights, result, scratchpad});
    onednn_arguments_destroy(&arguments);
    return status;
}

static dnnl_status_t run_sub_batches(const convolution *c, dnnl_stream_t stream, const char *source,
                                     const void *weights, const char *result, char *scratch) {
    void *scratchpad = c->scratch_bytes ? scratch + c->scratchpad_offset : NULL;
    dnnl_status_t status = dnnl_success;
    for (int64_t sub_batch = 0; sub_batch < c->sub_batch_count && status == dnnl_success; sub_batch++) {
        const void *given[TENSORS] = {source, weights, result}, *used[TENSORS];
        for (int role = 0; role < TENSORS; role++)
            used[role] = role != ONEDNN_WEIGHTS && c->reorders[role].handle ? scratch + c->offsets[role] : given[role];
        status = run_once(&c->reorders[ONEDNN_SOURCE], stream, source, NULL, used[ONEDNN_SOURCE], scratchpad);
        if (status == dnnl_success) status = run_once(&c->primitive, stream, used[0], used[1], used[2], scratchpad);
        if (status == dnnl_success)
            status = run_once(&c->reorders[ONEDNN_RESULT], stream, used[ONEDNN_RESULT], NULL, result, scratchpad);
        source += c->sub_batch_bytes[ONEDNN_SOURCE];
        result += c->sub_batch_bytes[ONEDNN_RESULT];
    }
    return status;
}

/* A stream of one call's own, and the caller's thread count to put back. */
typedef struct own_stream {
    dnnl_stream_t handle;
    int threads;
} own_stream;

static dnnl_status_t own_stream_begin(own_stream *s, const convolution *c) {
    *s = (own_stream){.threads = threads_limit(c->threads)};
    return dnnl_stream_create(&s->handle, onednn_cpu(), dnnl_stream_in_order);
}

static void own_stream_end(const own_stream *s) {
    if (s->handle) dnnl_stream_destroy(s->handle);
    threads_restore(s->threads);
}

static bool pack(const product_kernel *k, void *worker, const void *weights, void *packed, int64_t panel,
                 void *scratch) {
    (void)worker, (void)panel;
    if (widens_weights(&k->spec)) {
        packed_layout_pack(&k->packed_layout, memset(packed, 0, k->packed_bytes), weights);
        return true;
    }
    const convolution *c = k->state;
    own_stream s;
    dnnl_status_t status = own_stream_begin(&s, c);
    if (status == dnnl_success)
        status = run_once(&c->reorders[ONEDNN_WEIGHTS], s.handle, weights, NULL, packed, scratch);
    own_stream_end(&s);
    return status == dnnl_success;
}

static bool run(const product_kernel *k, void *worker, const product_operands *o) {
    (void)worker;
    own_stream s;
    dnnl_status_t status = own_stream_begin(&s, k->state);
    if (status == dnnl_success) status = run_sub_batches(k->state, s.handle, o->a, o->b, o->c, o->scratch);
    own_stream_end(&s);
    return status == dnnl_success;
}

const product_implementation onednn_convolution_implementation = {
    .name = "oneDNN",
    .colour = ONEDNN_COLOUR,
    .offer = offer,
    .prepare = prepare,
    .release = release,
    .pack = pack,
    .run = run,
    .count_call = onednn_count_call,
};
