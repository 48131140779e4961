/* Whole float32 and bfloat16 convolutions by oneDNN, and the float32 gradients of their weights, on all threads. Its
 * fast ones want layouts of their own, so the tensors are reordered through scratch, a few images at a time so that the
 * copies stay in cache. */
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

/* The tensor that a call writes. */
static onednn_role written_by(const product_spec *spec) {
    return spec->gives_weights ? ONEDNN_WEIGHTS : ONEDNN_RESULT;
}

static dnnl_status_t create_main(onednn_primitive *p, const product_spec *spec, const convolution_spec *part,
                                 onednn_form form) {
    return spec->gives_weights ? onednn_create_weight_gradient(p, onednn_cpu(), part, form)
                               : onednn_create_convolution(p, onednn_cpu(), part, spec->dtype, form);
}

/* A window of one element is a matrix product, which needs no other layout. When each result is a short sum the
 * reorders take most of the time, and those to and from ONEDNN_BLOCKED are the fastest. */
static onednn_form preferred_form(const product_spec *spec, const tuning *t) {
    const convolution_spec *s = &spec->convolution;
    if (spec->gives_weights)
        return s->source_is_interleaved && s->result_is_interleaved ? ONEDNN_PLAIN_IMAGES : ONEDNN_CHOSEN;
    if (spec->dtype == LZ_BFLOAT16) return ONEDNN_CHOSEN; /* AMX takes no other */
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
static bool is_fast(const product_spec *spec) {
    return create_main(NULL, spec, &spec->convolution, ONEDNN_CHOSEN) == dnnl_success ||
           create_main(NULL, spec, &spec->convolution, ONEDNN_PLAIN) == dnnl_success;
}

static product_offer offer(const product_spec *spec, const target *t) {
    if (!spec->is_convolution || spec->rows_vary || !onednn_multiplies(spec->dtype) ||
        !onednn_convolution_is_in_range(&spec->convolution) || !is_fast(spec))
        return DECLINED;
    return (product_offer){ONEDNN_CONVOLVES, t->tuning->onednn_call_cost + multiply_adds(spec)};
}

static dnnl_status_t create_reorder(convolution *c, const product_spec *spec, const convolution_spec *part,
                                    onednn_role role) {
    dnnl_memory_desc_t plain = NULL;
    const_dnnl_memory_desc_t chosen = c->primitive.layouts[role];
    dnnl_status_t status = onednn_convolution_layout(&plain, part, spec->dtype, role);
    if (status == dnnl_success) c->sub_batch_bytes[role] = dnnl_memory_desc_get_size(plain);
    if (status == dnnl_success && !dnnl_memory_desc_equal(plain, chosen)) {
        status = role == written_by(spec) ? onednn_create_reorder(&c->reorders[role], onednn_cpu(), chosen, plain)
                                          : onednn_create_reorder(&c->reorders[role], onednn_cpu(), plain, chosen);
        c->offsets[role] = c->scratchpad_offset;
        if (role != ONEDNN_WEIGHTS || spec->gives_weights)
            c->scratchpad_offset += (size_t)round_up((int64_t)onednn_bytes(&c->primitive, role), CACHE_LINE);
    }
    dnnl_memory_desc_destroy(plain);
    return status;
}

static void destroy_primitives(convolution *c) {
    onednn_destroy(&c->primitive);
    for (int role = 0; role < TENSORS; role++) onednn_destroy(&c->reorders[role]);
}

static dnnl_status_t create_primitives(convolution *c, const product_spec *whole, onednn_form form, const tuning *t) {
    const convolution_spec *spec = &whole->convolution;
    *c = (convolution){omp_get_max_threads()};
    convolution_spec sub_batch = *spec;
    if (!whole->gives_weights && (!spec->source_is_interleaved || !spec->result_is_interleaved))
        sub_batch.batch = sub_batch_images(spec, t, c->threads);
    c->sub_batch_count = spec->batch / sub_batch.batch;
    dnnl_status_t status = create_main(&c->primitive, whole, &sub_batch, form);
    int64_t scratchpad = (int64_t)onednn_bytes(&c->primitive, ONEDNN_SCRATCH);
    for (int role = 0; role < TENSORS && status == dnnl_success; role++) {
        status = create_reorder(c, whole, &sub_batch, role);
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
    convolution *c = k->state = memory_allocate(sizeof *c);
    if (!c) return fail_memory(f);
    const onednn_form forms[] = {preferred_form(&k->spec, k->tuning), ONEDNN_CHOSEN, ONEDNN_PLAIN};
    dnnl_status_t status = dnnl_unimplemented;
    for (int i = 0; i < COUNT_OF(forms) && status == dnnl_unimplemented; i++)
        status = create_primitives(c, &k->spec, forms[i], k->tuning);
    if (status == dnnl_success && !k->spec.gives_weights) status = describe_packed_copy(k);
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

static dnnl_status_t reorder(const convolution *c, onednn_role role, const void *from, const void *to,
                             void *scratchpad) {
    return onednn_cpu_run_once(&c->reorders[role], c->threads,
                               (const void *[ONEDNN_ROLES]){from, NULL, to, scratchpad});
}

static bool pack(const product_kernel *k, void *worker, const void *weights, void *packed, int64_t panel,
                 void *scratch) {
    (void)worker, (void)panel;
    if (!widens_weights(&k->spec)) return reorder(k->state, ONEDNN_WEIGHTS, weights, packed, scratch) == dnnl_success;
    packed_layout_pack(&k->packed_layout, memset(packed, 0, k->packed_bytes), weights);
    return true;
}

/* Weights that are read have been packed already. */
static dnnl_status_t run_sub_batch(const product_kernel *k, const char *const *given, char *scratch) {
    const convolution *c = k->state;
    onednn_role written = written_by(&k->spec);
    void *scratchpad = c->scratch_bytes ? scratch + c->scratchpad_offset : NULL;
    const void *used[ONEDNN_ROLES] = {[ONEDNN_SCRATCH] = scratchpad};
    dnnl_status_t status = dnnl_success;
    for (onednn_role role = ONEDNN_SOURCE; role <= ONEDNN_RESULT; role++) {
        bool is_reordered = c->reorders[role].handle && (role != ONEDNN_WEIGHTS || role == written);
        used[role] = is_reordered ? scratch + c->offsets[role] : given[role];
        if (is_reordered && role != written && status == dnnl_success)
            status = reorder(c, role, given[role], used[role], scratchpad);
    }
    if (status == dnnl_success) status = onednn_cpu_run_once(&c->primitive, c->threads, used);
    return status == dnnl_success ? reorder(c, written, used[written], given[written], scratchpad) : status;
}

static bool run(const product_kernel *k, void *worker, const product_operands *o) {
    (void)worker;
    const convolution *c = k->state;
    const char *given[TENSORS] = {o->a, o->b, o->b};
    given[written_by(&k->spec)] = o->c;
    for (int64_t sub_batch = 0; sub_batch < c->sub_batch_count; sub_batch++) {
        if (run_sub_batch(k, given, o->scratch) != dnnl_success) return false;
        given[ONEDNN_SOURCE] += c->sub_batch_bytes[ONEDNN_SOURCE];
        given[ONEDNN_RESULT] += c->sub_batch_bytes[ONEDNN_RESULT];
    }
    return mend_border(k, &k->spec.convolution, o);
}

const product_implementation onednn_convolution_implementation = {
    .name = "oneDNN",
    .colour = ONEDNN_COLOUR,
    .offer = offer,
    .gives_weights = true,
    .prepare = prepare,
    .release = release,
    .pack = pack,
    .run = run,
    .count_call = onednn_count_call,
};
