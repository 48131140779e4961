#include "kernels/library/onednn.h"

#include <dnnl_debug.h>
#include <pthread.h>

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
    return dtype == LZ_BFLOAT16  ? dnnl_bf16
           : dtype == LZ_FLOAT16 ? dnnl_f16
           : dtype == LZ_FLOAT32 ? dnnl_f32
                                 : dnnl_f64;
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
    shape s = {data_type(role <= ONEDNN_WEIGHTS ? p->dtype : widened(p->dtype)), batch + 2};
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

static shape convolution_shape(const convolution_spec *c, onednn_role role) {
    shape s = {dnnl_f32, 4, {c->batch, c->groups * c->inputs, c->source[0], c->source[1]}};
    if (role == ONEDNN_RESULT) s = (shape){dnnl_f32, 4, {c->batch, c->groups * c->outputs, c->result[0], c->result[1]}};
    if (role == ONEDNN_WEIGHTS)
        s = c->groups == 1 ? (shape){dnnl_f32, 4, {c->outputs, c->inputs, c->window[0], c->window[1]}}
                           : (shape){dnnl_f32, 5, {c->groups, c->outputs, c->inputs, c->window[0], c->window[1]}};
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

dnnl_status_t onednn_convolution_layout(dnnl_memory_desc_t *layout, const convolution_spec *spec, onednn_role role) {
    shape s = convolution_shape(spec, role);
    return describe(layout, &s, true);
}

/* Primitives */

/* What a primitive is made from. After a failure the later steps do nothing. */
typedef struct draft {
    dnnl_status_t status;
    dnnl_memory_desc_t layouts[ONEDNN_ROLES];
    dnnl_post_ops_t post_ops;
    dnnl_primitive_attr_t attributes;
    dnnl_primitive_desc_t choice;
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
        *p = (onednn_primitive){0};
        const_dnnl_primitive_desc_t kept = NULL;
        STEP(d, dnnl_primitive_create(&p->handle, d->choice));
        STEP(d, dnnl_primitive_get_primitive_desc(p->handle, &kept));
        for (int role = 0; role < ONEDNN_ROLES && d->status == dnnl_success; role++) {
            if (role == ONEDNN_BIAS && !d->post_ops) continue;
            const_dnnl_memory_desc_t layout =
                dnnl_primitive_desc_query_md(kept, dnnl_query_exec_arg_md, argument_codes[role]);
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

static draft draft_product(dnnl_engine_t engine, const onednn_product *product, bool plain_weights) {
    draft d = draft_begin(engine);
    for (onednn_role role = ONEDNN_SOURCE; role <= ONEDNN_RESULT; role++) {
        shape s = product_shape(product, role);
        STEP(&d, describe(&d.layouts[role], &s, plain_weights || role != ONEDNN_WEIGHTS));
    }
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
    return d;
}

dnnl_status_t onednn_create_product(onednn_primitive *p, dnnl_engine_t engine, const onednn_product *product) {
    draft d = draft_product(engine, product, true);
    return draft_end(&d, p);
}

dnnl_status_t onednn_packed_layout(dnnl_memory_desc_t *layout, dnnl_engine_t engine, const onednn_product *product) {
    draft d = draft_product(engine, product, false);
    STEP(&d, dnnl_memory_desc_clone(layout, dnnl_primitive_desc_query_md(d.choice, dnnl_query_weights_md, 0)));
    return draft_end(&d, NULL);
}

dnnl_status_t onednn_create_reorder(onednn_primitive *p, dnnl_engine_t engine, const_dnnl_memory_desc_t from,
                                    const_dnnl_memory_desc_t to) {
    draft d = draft_begin(engine);
    STEP(&d, dnnl_reorder_primitive_desc_create(&d.choice, from, engine, to, engine, d.attributes));
    STEP(&d, skip_reference_code(d.choice));
    return draft_end(&d, p);
}

dnnl_status_t onednn_create_convolution(onednn_primitive *p, dnnl_engine_t engine, const convolution_spec *spec,
                                        onednn_form form) {
    bool has_avx512 = (dnnl_get_effective_cpu_isa() & dnnl_cpu_isa_avx512_core) == dnnl_cpu_isa_avx512_core;
    draft d = draft_begin(engine);
    for (onednn_role role = ONEDNN_SOURCE; role <= ONEDNN_RESULT; role++) {
        shape s = convolution_shape(spec, role);
        /* The kernels for blocks read a source of up to three channels as it lies. */
        if (form == ONEDNN_BLOCKED && (role == ONEDNN_RESULT || (role == ONEDNN_SOURCE && s.sizes[1] > 3)))
            STEP(&d, dnnl_memory_desc_create_with_tag(&d.layouts[role], s.rank, s.sizes, s.type,
                                                      has_avx512 ? dnnl_nChw16c : dnnl_nChw8c));
        else
            STEP(&d, describe(&d.layouts[role], &s, form == ONEDNN_PLAIN));
    }
    dnnl_dims_t strides = {0}, gaps = {0}, before = {0}, after = {0};
    for (int axis = 0; axis < 2; axis++) {
        int64_t reach = (spec->result[axis] - 1) * spec->stride[axis] + (spec->window[axis] - 1) * spec->dilation[axis];
        strides[axis] = spec->stride[axis];
        gaps[axis] = spec->dilation[axis] - 1;
        before[axis] = spec->padding[axis];
        after[axis] = larger(0, reach + 1 - spec->source[axis] - before[axis]);
    }
    STEP(&d, dnnl_convolution_forward_primitive_desc_create(&d.choice, engine, dnnl_forward_inference,
                                                            dnnl_convolution_direct, d.layouts[ONEDNN_SOURCE],
                                                            d.layouts[ONEDNN_WEIGHTS], NULL, d.layouts[ONEDNN_RESULT],
                                                            strides, gaps, before, after, d.attributes));
    STEP(&d, skip_reference_code(d.choice));
    return draft_end(&d, p);
}

void onednn_destroy(onednn_primitive *p) {
    if (p->handle) dnnl_primitive_destroy(p->handle);
    *p = (onednn_primitive){0};
}

uint64_t onednn_layout_hash(const_dnnl_memory_desc_t layout) {
    int rank = 0, blocks = 0;
    dnnl_memory_desc_query(layout, dnnl_query_ndims_s32, &rank);
    dnnl_memory_desc_query(layout, dnnl_query_inner_nblks_s32, &blocks);
    const dnnl_query_t lists[] = {dnnl_query_dims, dnnl_query_padded_dims, dnnl_query_strides, dnnl_query_inner_blks,
                                  dnnl_query_inner_idxs};
    uint64_t hash = 0;
    for (int i = 0; i < COUNT_OF(lists); i++) {
        const dnnl_dims_t *list = NULL;
        if (dnnl_memory_desc_query(layout, lists[i], &list) == dnnl_success && list)
            hash = hash_bytes(hash, *list, sizeof(dnnl_dim_t) * (size_t)(i < 3 ? rank : blocks));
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
        if (a->memories[role]) list[count++] = (dnnl_exec_arg_t){argument_codes[role], a->memories[role]};
    return count;
}

void onednn_arguments_destroy(onednn_arguments *a) {
    for (int role = 0; role < ONEDNN_ROLES; role++)
        if (a->memories[role]) dnnl_memory_destroy(a->memories[role]);
    *a = (onednn_arguments){0};
}

dnnl_status_t onednn_host_arguments(onednn_arguments *a, const onednn_primitive *p) {
    *a = (onednn_arguments){0};
    dnnl_status_t status = dnnl_success;
    for (int role = 0; role < ONEDNN_ROLES && status == dnnl_success; role++)
        if (p->layouts[role])
            status = dnnl_memory_create(&a->memories[role], p->layouts[role], onednn_cpu(), DNNL_MEMORY_NONE);
    return status;
}

dnnl_status_t onednn_host_run(const onednn_primitive *p, dnnl_stream_t stream, const onednn_arguments *a,
                              const void *const pointers[ONEDNN_ROLES]) {
    dnnl_status_t status = dnnl_success;
    for (int role = 0; role < ONEDNN_ROLES && status == dnnl_success; role++)
        if (a->memories[role]) status = dnnl_memory_set_data_handle(a->memories[role], (void *)pointers[role]);
    dnnl_exec_arg_t list[ONEDNN_ROLES];
    if (status == dnnl_success)
        status = dnnl_primitive_execute(p->handle, stream, onednn_list_arguments(a, list), list);
    return status == dnnl_success ? dnnl_stream_wait(stream) : status;
}
