#include "kernels/library/onednn.h"

#include <dnnl_debug.h>
#include <pthread.h>
#include <stdlib.h>

#include "kernels/library/threads.h"
#include "support/dtype.h"
#include "support/forks.h"
#include "support/numbers.h"

static const int argument_codes[ONEDNN_ROLES] = {
    [ONEDNN_SOURCE] = DNNL_ARG_SRC,
    [ONEDNN_WEIGHTS] = DNNL_ARG_WEIGHTS,
    [ONEDNN_RESULT] = DNNL_ARG_DST,
    [ONEDNN_SCRATCH] = DNNL_ARG_SCRATCHPAD,
    [ONEDNN_BIAS] = DNNL_ARG_ATTR_MULTIPLE_POST_OP(0) | DNNL_ARG_SRC_1,
};

static int argument_code(int role, bool gives_weights) {
    if (gives_weights && role == ONEDNN_WEIGHTS) return DNNL_ARG_DIFF_WEIGHTS;
    return gives_weights && role == ONEDNN_RESULT ? DNNL_ARG_DIFF_DST : argument_codes[role];
}

static dnnl_engine_t cpu_engine;

static void create_cpu_engine(void) {
    if (dnnl_engine_create(&cpu_engine, dnnl_cpu, 0) != dnnl_success) cpu_engine = NULL;
}

dnnl_engine_t onednn_cpu(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_cpu_engine);
    return cpu_engine;
}

bool onednn_check(dnnl_status_t status, const char *doing, failure *f) {
    if (status == dnnl_success) return true;
    if (status == dnnl_out_of_memory) return fail_memory(f);
    return fail(f, LZ_ERROR_DEVICE, "oneDNN could not %s: %s", doing, dnnl_status2str(status));
}

/* Layouts */

typedef struct shape {
    dnnl_data_type_t type;
    int rank;
    dnnl_dims_t sizes, strides;
} shape;

static dnnl_status_t describe(dnnl_memory_desc_t *layout, const shape *s, bool plain) {
    if (plain) return dnnl_memory_desc_create_with_strides(layout, s->rank, s->sizes, s->type, s->strides);
    return dnnl_memory_desc_create_with_tag(layout, s->rank, s->sizes, s->type, dnnl_format_tag_any);
}

static dnnl_data_type_t data_type(lz_dtype dtype) {
    if (dtype == LZ_INT8) return dnnl_s8;
    return dtype == LZ_BFLOAT16  ? dnnl_bf16
           : dtype == LZ_FLOAT16 ? dnnl_f16
           : dtype == LZ_FLOAT32 ? dnnl_f32
                                 : dnnl_f64;
}

static dnnl_data_type_t product_type(const onednn_product *p, onednn_role role) {
    if (role == ONEDNN_SOURCE && p->source_is_unsigned) return dnnl_u8;
    if (role <= ONEDNN_WEIGHTS) return data_type(p->dtype);
    return p->dtype == LZ_INT8 ? dnnl_s32 : data_type(widened(p->dtype));
}

/* oneDNN reads a stride even on an axis of size 1, and gives a stride of 0 to its reference code. So such
 * axes get the strides that a dense tensor would have, and a broadcast axis gets size 1. */
static shape product_shape(const onednn_product *p, onednn_role role) {
    const gemm_shape *g = &p->shape;
    struct matrix {
        int64_t rows, columns, row, column;
    } m = role == ONEDNN_SOURCE    ? (struct matrix){g->m, g->k, g->a_row, g->a_column}
          : role == ONEDNN_WEIGHTS ? (struct matrix){g->k, g->n, g->b_row, g->b_column}
          : role == ONEDNN_RESULT  ? (struct matrix){g->m, g->n, g->c_row, 1}
                                   : (struct matrix){1, g->n, 0, 1};
    if (m.columns == 1) m.column = 1;
    if (m.rows == 1) m.row = m.column == 1 ? m.columns : 1;

    int batch = p->batch_count;
    shape s = {product_type(p, role), batch + 2};
    s.sizes[batch] = m.rows, s.sizes[batch + 1] = m.columns;
    s.strides[batch] = m.row, s.strides[batch + 1] = m.column;
    int64_t span = larger(m.rows * m.row, m.columns * m.column);
    for (int axis = batch - 1; axis >= 0; axis--) {
        int64_t stride = role == ONEDNN_BIAS ? 0 : p->batch[axis].strides[role];
        s.sizes[axis] = stride ? p->batch[axis].size : 1;
        s.strides[axis] = s.sizes[axis] == 1 ? span : stride;
        span = larger(span, s.sizes[axis] * s.strides[axis]);
    }
    return s;
}

static shape convolution_shape(const convolution_spec *c, lz_dtype dtype, onednn_role role) {
    shape s = {dnnl_f32, 4, {c->batch, c->groups * c->inputs, c->source[0], c->source[1]}};
    if (role == ONEDNN_RESULT) s = (shape){dnnl_f32, 4, {c->batch, c->groups * c->outputs, c->result[0], c->result[1]}};
    if (role == ONEDNN_WEIGHTS)
        s = c->groups == 1 ? (shape){dnnl_f32, 4, {c->outputs, c->inputs, c->window[0], c->window[1]}}
                           : (shape){dnnl_f32, 5, {c->groups, c->outputs, c->inputs, c->window[0], c->window[1]}};
    if (role != ONEDNN_RESULT) s.type = data_type(dtype);
    s.strides[s.rank - 1] = 1;
    for (int axis = s.rank - 1; axis > 0; axis--) s.strides[axis - 1] = s.strides[axis] * s.sizes[axis];
    if (role == ONEDNN_SOURCE ? c->source_is_interleaved : role == ONEDNN_RESULT && c->result_is_interleaved) {
        s.strides[1] = 1;
        s.strides[2] *= s.sizes[1];
        s.strides[3] *= s.sizes[1];
    }
    return s;
}

dnnl_status_t onednn_product_layout(dnnl_memory_desc_t *layout, const onednn_product *product, onednn_role role) {
    shape s = product_shape(product, role);
    return describe(layout, &s, true);
}

/* Dot instructions take the terms that fill four bytes at once, so those lie side by side. */
dnnl_status_t onednn_packed_layout(dnnl_memory_desc_t *layout, const onednn_product *product, int64_t strip_columns) {
    static const dnnl_format_tag_t tags[3][3] = {
        {dnnl_BA16a16b4a, dnnl_BA16a32b4a, dnnl_BA16a64b4a},
        {dnnl_BA16a16b2a, dnnl_BA16a32b2a, dnnl_BA16a64b2a},
        {dnnl_BA16a16b, dnnl_BA16a32b, dnnl_BA16a64b},
    };
    shape s = product_shape(product, ONEDNN_WEIGHTS);
    return dnnl_memory_desc_create_with_tag(layout, s.rank, s.sizes, s.type,
                                            tags[dnnl_data_type_size(s.type) / 2][strip_columns / 32]);
}

dnnl_status_t onednn_convolution_layout(dnnl_memory_desc_t *layout, const convolution_spec *spec, lz_dtype dtype,
                                        onednn_role role) {
    shape s = convolution_shape(spec, dtype, role);
    return describe(layout, &s, true);
}

static const dnnl_dim_t *list_in(const_dnnl_memory_desc_t layout, dnnl_query_t what) {
    const dnnl_dims_t *list = NULL;
    return dnnl_memory_desc_query(layout, what, &list) == dnnl_success && list ? *list : NULL;
}

static int number_in(const_dnnl_memory_desc_t layout, dnnl_query_t what) {
    int value = 0;
    dnnl_memory_desc_query(layout, what, &value);
    return value;
}

static int by_falling_stride(const void *a, const void *b) {
    int64_t first = ((const packed_loop *)a)->stride, second = ((const packed_loop *)b)->stride;
    return (first < second) - (first > second);
}

/* Each axis has a loop over its blocks, and the loops within a block are dense. */
static void list_loops(packed_layout *l, const_dnnl_memory_desc_t packed, int rank, int blocks) {
    const dnnl_dim_t *counts = list_in(packed, dnnl_query_inner_blks), *axes = list_in(packed, dnnl_query_inner_idxs);
    const dnnl_dim_t *strides = list_in(packed, dnnl_query_strides);
    int64_t steps[PACKED_MAX_RANK] = {1, 1, 1, 1, 1}, stride = 1;
    for (int i = blocks - 1; i >= 0; i--) {
        l->loops[l->loop_count++] = (packed_loop){(int)axes[i], counts[i], steps[axes[i]], stride};
        steps[axes[i]] *= counts[i];
        stride *= counts[i];
    }
    for (int axis = 0; axis < rank; axis++)
        l->loops[l->loop_count++] =
            (packed_loop){axis, divide_up(l->sizes[axis], steps[axis]), steps[axis], strides[axis]};
    qsort(l->loops, (size_t)l->loop_count, sizeof *l->loops, by_falling_stride);

    /* The innermost loop should be no mere pair of terms. */
    packed_loop *last = &l->loops[l->loop_count - 1], inner = *last;
    if (inner.count < last[-1].count) *last = last[-1], last[-1] = inner;
}

packed_layout onednn_describe_packing(const_dnnl_memory_desc_t plain, const_dnnl_memory_desc_t packed) {
    int rank = number_in(plain, dnnl_query_ndims_s32), blocks = number_in(packed, dnnl_query_inner_nblks_s32);
    if (number_in(packed, dnnl_query_format_kind) != dnnl_blocked || rank < 2 || rank > PACKED_MAX_RANK ||
        rank + blocks > PACKED_MAX_LOOPS)
        return (packed_layout){0};
    size_t element_bytes = dnnl_data_type_size(number_in(plain, dnnl_query_data_type));
    packed_layout l = {element_bytes, (int)element_bytes};
    l.is_widened = dnnl_data_type_size(number_in(packed, dnnl_query_data_type)) > element_bytes;
    for (int axis = 0; axis < rank; axis++) {
        l.sizes[axis] = list_in(plain, dnnl_query_dims)[axis];
        l.plain_strides[axis] = list_in(plain, dnnl_query_strides)[axis];
        l.plain_bytes *= (size_t)l.sizes[axis];
    }
    list_loops(&l, packed, rank, blocks);
    return l.plain_bytes == dnnl_memory_desc_get_size(plain) ? l : (packed_layout){0};
}

/* Primitives */

/* What a primitive is made from. After a failure the later steps do nothing. */
typedef struct draft {
    dnnl_status_t status;
    dnnl_memory_desc_t layouts[ONEDNN_ROLES];
    dnnl_post_ops_t post_ops;
    dnnl_primitive_attr_t attributes;
    dnnl_primitive_desc_t choice;
    bool gives_weights;
} draft;

#define STEP(d, call) ((d)->status = (d)->status == dnnl_success ? (call) : (d)->status)

static draft draft_begin(dnnl_engine_t engine) {
    forks_postpone(); /* until draft_end, for the lock of oneDNN's cache */
    draft d = {engine ? dnnl_success : dnnl_runtime_error};
    STEP(&d, dnnl_primitive_attr_create(&d.attributes));
    STEP(&d, dnnl_primitive_attr_set_scratchpad_mode(d.attributes, dnnl_scratchpad_mode_user));
    STEP(&d, dnnl_primitive_attr_set_fpmath_mode(d.attributes, dnnl_fpmath_mode_strict));
    return d;
}

/* Moves on to the first implementation that neither is nor wraps reference code. */
static dnnl_status_t skip_reference_code(dnnl_primitive_desc_t choice) {
    do {
        const char *name = NULL;
        dnnl_status_t status = dnnl_primitive_desc_query(choice, dnnl_query_impl_info_str, 0, &name);
        if (status != dnnl_success || !strstr(name, "ref")) return status;
    } while (dnnl_primitive_desc_next_impl(choice) == dnnl_success);
    return dnnl_unimplemented;
}

/* Frees the draft, having made its primitive if `p` is not NULL. */
static dnnl_status_t draft_end(draft *d, onednn_primitive *p) {
    if (p) {
        *p = (onednn_primitive){.gives_weights = d->gives_weights};
        const_dnnl_primitive_desc_t kept = NULL;
        STEP(d, dnnl_primitive_create(&p->handle, d->choice));
        STEP(d, dnnl_primitive_get_primitive_desc(p->handle, &kept));
        for (int role = 0; role < ONEDNN_ROLES && d->status == dnnl_success; role++) {
            if (role == ONEDNN_BIAS && !d->post_ops) continue;
            const_dnnl_memory_desc_t layout =
                dnnl_primitive_desc_query_md(kept, dnnl_query_exec_arg_md, argument_code(role, d->gives_weights));
            if (layout && dnnl_memory_desc_get_size(layout)) p->layouts[role] = layout;
        }
        if (d->status != dnnl_success) onednn_destroy(p);
    }
    for (int role = 0; role < ONEDNN_ROLES; role++) dnnl_memory_desc_destroy(d->layouts[role]);
    dnnl_post_ops_destroy(d->post_ops);
    dnnl_primitive_attr_destroy(d->attributes);
    dnnl_primitive_desc_destroy(d->choice);
    forks_allow();
    return d->status;
}

dnnl_status_t onednn_create_product(onednn_primitive *p, dnnl_engine_t engine, const onednn_product *product) {
    draft d = draft_begin(engine);
    for (onednn_role role = ONEDNN_SOURCE; role <= ONEDNN_RESULT; role++) {
        shape s = product_shape(product, role);
        STEP(&d, describe(&d.layouts[role], &s, true));
    }
    if (product->precision != PRECISION_HIGHEST)
        STEP(&d, dnnl_primitive_attr_set_fpmath_mode(d.attributes, product->precision == PRECISION_HIGH
                                                                       ? dnnl_fpmath_mode_tf32
                                                                       : dnnl_fpmath_mode_bf16));
    if (product->adds_bias) {
        STEP(&d, onednn_product_layout(&d.layouts[ONEDNN_BIAS], product, ONEDNN_BIAS));
        STEP(&d, dnnl_post_ops_create(&d.post_ops));
        STEP(&d, dnnl_post_ops_append_binary(d.post_ops, dnnl_binary_add, d.layouts[ONEDNN_BIAS]));
        STEP(&d, dnnl_primitive_attr_set_post_ops(d.attributes, d.post_ops));
    }
    STEP(&d, dnnl_matmul_primitive_desc_create(&d.choice, engine, d.layouts[ONEDNN_SOURCE],
                                               product->packed ? product->packed : d.layouts[ONEDNN_WEIGHTS], NULL,
                                               d.layouts[ONEDNN_RESULT], d.attributes));
    STEP(&d, skip_reference_code(d.choice));
    return draft_end(&d, p);
}

dnnl_status_t onednn_create_reorder(onednn_primitive *p, dnnl_engine_t engine, const_dnnl_memory_desc_t from,
                                    const_dnnl_memory_desc_t to) {
    draft d = draft_begin(engine);
    STEP(&d, dnnl_reorder_primitive_desc_create(&d.choice, from, engine, to, engine, d.attributes));
    STEP(&d, skip_reference_code(d.choice));
    return draft_end(&d, p);
}

bool onednn_convolution_is_in_range(const convolution_spec *s) {
    double source = (double)s->inputs, result = (double)s->outputs, weights = source * result;
    for (int axis = 0; axis < 2; axis++) {
        source *= (double)s->source[axis];
        result *= (double)s->result[axis];
        weights *= (double)s->window[axis];
    }
    double most = INT32_MAX / sizeof(float) / (double)s->groups;
    return s->batch > 0 && s->batch <= INT32_MAX && s->groups > 0 && source > 0 && result > 0 && weights > 0 &&
           source < most && result < most && weights < most;
}

static dnnl_status_t create_convolution(onednn_primitive *p, dnnl_engine_t engine, const convolution_spec *spec,
                                        lz_dtype dtype, onednn_form form, bool gives_weights) {
    draft d = draft_begin(engine);
    d.gives_weights = gives_weights;
    for (onednn_role role = ONEDNN_SOURCE; role <= ONEDNN_RESULT; role++) {
        shape s = convolution_shape(spec, dtype, role);
        /* The kernels for blocks read a source of up to three channels as it lies. */
        if (form == ONEDNN_BLOCKED && (role == ONEDNN_RESULT || (role == ONEDNN_SOURCE && s.sizes[1] > 3)))
            STEP(&d,
                 dnnl_memory_desc_create_with_tag(&d.layouts[role], s.rank, s.sizes, s.type,
                                                  onednn_has(dnnl_cpu_isa_avx512_core) ? dnnl_nChw16c : dnnl_nChw8c));
        else
            STEP(&d, describe(&d.layouts[role], &s,
                              form == ONEDNN_PLAIN || (form == ONEDNN_PLAIN_IMAGES && role != ONEDNN_WEIGHTS)));
    }
    dnnl_dims_t strides = {0}, gaps = {0}, before = {0}, after = {0};
    for (int axis = 0; axis < 2; axis++) {
        int64_t reach = (spec->result[axis] - 1) * spec->stride[axis] + (spec->window[axis] - 1) * spec->dilation[axis];
        strides[axis] = spec->stride[axis];
        gaps[axis] = spec->dilation[axis] - 1;
        before[axis] = spec->padding[axis];
        after[axis] = larger(0, reach + 1 - spec->source[axis] - before[axis]);
    }
    const_dnnl_memory_desc_t source = d.layouts[ONEDNN_SOURCE], weights = d.layouts[ONEDNN_WEIGHTS];
    if (gives_weights)
        STEP(&d, dnnl_convolution_backward_weights_primitive_desc_create(
                     &d.choice, engine, dnnl_convolution_direct, source, weights, NULL, d.layouts[ONEDNN_RESULT],
                     strides, gaps, before, after, NULL, d.attributes));
    else
        STEP(&d, dnnl_convolution_forward_primitive_desc_create(
                     &d.choice, engine, dnnl_forward_inference, dnnl_convolution_direct, source, weights, NULL,
                     d.layouts[ONEDNN_RESULT], strides, gaps, before, after, d.attributes));
    STEP(&d, skip_reference_code(d.choice));
    return draft_end(&d, p);
}

dnnl_status_t onednn_create_convolution(onednn_primitive *p, dnnl_engine_t engine, const convolution_spec *spec,
                                        lz_dtype dtype, onednn_form form) {
    return create_convolution(p, engine, spec, dtype, form, false);
}

dnnl_status_t onednn_create_weight_gradient(onednn_primitive *p, dnnl_engine_t engine, const convolution_spec *spec,
                                            onednn_form form) {
    return create_convolution(p, engine, spec, LZ_FLOAT32, form, true);
}

void onednn_destroy(onednn_primitive *p) {
    if (p->handle) dnnl_primitive_destroy(p->handle);
    *p = (onednn_primitive){0};
}

uint64_t onednn_layout_hash(const_dnnl_memory_desc_t layout) {
    int rank = number_in(layout, dnnl_query_ndims_s32), blocks = number_in(layout, dnnl_query_inner_nblks_s32);
    const dnnl_query_t lists[] = {dnnl_query_dims, dnnl_query_padded_dims, dnnl_query_strides, dnnl_query_inner_blks,
                                  dnnl_query_inner_idxs};
    uint64_t hash = hash_word(0, (uint64_t)number_in(layout, dnnl_query_data_type));
    for (int i = 0; i < COUNT_OF(lists); i++) {
        const dnnl_dim_t *list = list_in(layout, lists[i]);
        if (list) hash = hash_bytes(hash, list, sizeof *list * (size_t)(i < 3 ? rank : blocks));
    }
    return hash;
}

size_t onednn_bytes(const onednn_primitive *p, onednn_role role) {
    return p->layouts[role] ? dnnl_memory_desc_get_size(p->layouts[role]) : 0;
}

/* Running */

int onednn_list_arguments(const onednn_arguments *a, dnnl_exec_arg_t list[ONEDNN_ROLES]) {
    int count = 0;
    for (int role = 0; role < ONEDNN_ROLES; role++)
        if (a->memories[role])
            list[count++] = (dnnl_exec_arg_t){argument_code(role, a->gives_weights), a->memories[role]};
    return count;
}

void onednn_arguments_destroy(onednn_arguments *a) {
    for (int role = 0; role < ONEDNN_ROLES; role++)
        if (a->memories[role]) dnnl_memory_destroy(a->memories[role]);
    *a = (onednn_arguments){0};
}

dnnl_status_t onednn_cpu_arguments(onednn_arguments *a, const onednn_primitive *p) {
    *a = (onednn_arguments){.gives_weights = p->gives_weights};
    dnnl_status_t status = dnnl_success;
    for (int role = 0; role < ONEDNN_ROLES && status == dnnl_success; role++)
        if (p->layouts[role])
            status = dnnl_memory_create(&a->memories[role], p->layouts[role], onednn_cpu(), DNNL_MEMORY_NONE);
    return status;
}

dnnl_status_t onednn_cpu_run(const onednn_primitive *p, dnnl_stream_t stream, const onednn_arguments *a,
                             const void *const pointers[ONEDNN_ROLES]) {
    dnnl_status_t status = dnnl_success;
    for (int role = 0; role < ONEDNN_ROLES && status == dnnl_success; role++)
        if (a->memories[role]) status = dnnl_memory_set_data_handle(a->memories[role], (void *)pointers[role]);
    dnnl_exec_arg_t list[ONEDNN_ROLES];
    if (status == dnnl_success)
        status = dnnl_primitive_execute(p->handle, stream, onednn_list_arguments(a, list), list);
    return status == dnnl_success ? dnnl_stream_wait(stream) : status;
}

dnnl_status_t onednn_cpu_run_once(const onednn_primitive *p, int threads, const void *const pointers[ONEDNN_ROLES]) {
    if (!p->handle) return dnnl_success;
    dnnl_stream_t stream = NULL;
    onednn_arguments arguments = {0};
    int callers_threads = threads_limit(threads);
    dnnl_status_t status = dnnl_stream_create(&stream, onednn_cpu(), dnnl_stream_in_order);
    if (status == dnnl_success) status = onednn_cpu_arguments(&arguments, p);
    if (status == dnnl_success) status = onednn_cpu_run(p, stream, &arguments, pointers);
    onednn_arguments_destroy(&arguments);
    if (stream) dnnl_stream_destroy(stream);
    threads_restore(callers_threads);
    return status;
}
