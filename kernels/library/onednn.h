/* Descriptors and primitives of oneDNN, for any engine: the CPU's or an OpenCL device's. */
#ifndef KERNELS_LIBRARY_ONEDNN_H
#define KERNELS_LIBRARY_ONEDNN_H

#include <dnnl.h>

#include "kernels/library/onednn_labels.h"
#include "kernels/library/packed_layout.h"
#include "kernels/library/shapes.h"
#include "support/dtype.h"
#include "support/failure.h"
#include "support/precision.h"
#include "support/reasons.h"

static inline void onednn_count_call(counters *counts) {
    counts->onednn_calls++;
}

enum { ONEDNN_MAX_BATCH_AXES = 4 };

/* A primitive's arguments. A reorder has no weights, and only a product may have a bias. */
typedef enum onednn_role {
    ONEDNN_SOURCE,
    ONEDNN_WEIGHTS,
    ONEDNN_RESULT,
    ONEDNN_SCRATCH,
    ONEDNN_BIAS,
    ONEDNN_ROLES
} onednn_role;

/* It is never reference code, keeps full precision unless asked, and takes its scratchpad from the caller, so that
 * many threads may run it. oneDNN's own cache shares the code of equal primitives across the process. */
typedef struct onednn_primitive {
    dnnl_primitive_t handle;
    const_dnnl_memory_desc_t layouts[ONEDNN_ROLES]; /* NULL for a role that it lacks */
    bool gives_weights;                             /* it writes the weights' gradient, and reads the result's */
} onednn_primitive;

/* A loop around a product. A stride of 0 broadcasts a factor. */
typedef struct onednn_batch_axis {
    int64_t size, strides[3];
} onednn_batch_axis;

typedef struct onednn_product {
    lz_dtype dtype;
    gemm_shape shape; /* no size is 0 */
    int batch_count;
    onednn_batch_axis batch[ONEDNN_MAX_BATCH_AXES];
    const_dnnl_memory_desc_t packed; /* if not NULL, B's layout in place of its strides */
    bool adds_bias;                  /* a row of adjacent float32, added as a post-op */
    matmul_precision precision;
    bool source_is_unsigned; /* for LZ_INT8, whose result is int32 */
} onednn_product;

static inline bool onednn_has(dnnl_cpu_isa_t isa) {
    return (dnnl_get_effective_cpu_isa() & isa) == isa;
}

/* Plain AVX-512 only emulates bfloat16, which is slower than float32. */
static inline bool onednn_multiplies(lz_dtype dtype) {
    return dtype == LZ_FLOAT32 || (dtype == LZ_BFLOAT16 && onednn_has(dnnl_cpu_isa_avx512_core_bf16));
}

/* The process's CPU engine, or NULL if oneDNN cannot make one. */
dnnl_engine_t onednn_cpu(void);

/* These return dnnl_unimplemented where oneDNN has nothing but its reference code. */
dnnl_status_t onednn_create_product(onednn_primitive *p, dnnl_engine_t engine, const onednn_product *product);
dnnl_status_t onednn_create_reorder(onednn_primitive *p, dnnl_engine_t engine, const_dnnl_memory_desc_t from,
                                    const_dnnl_memory_desc_t to);

/* A convolution's tensors are row-major, or as oneDNN chooses, or the images have their channels in vector-wide blocks,
 * or the images lie as they are and oneDNN chooses for the weights. */
typedef enum onednn_form { ONEDNN_PLAIN, ONEDNN_CHOSEN, ONEDNN_BLOCKED, ONEDNN_PLAIN_IMAGES } onednn_form;

/* `dtype` is that of the source and the weights. With no `p`, it only asks. */
dnnl_status_t onednn_create_convolution(onednn_primitive *p, dnnl_engine_t engine, const convolution_spec *spec,
                                        lz_dtype dtype, onednn_form form);
dnnl_status_t onednn_create_weight_gradient(onednn_primitive *p, dnnl_engine_t engine, const convolution_spec *spec,
                                            onednn_form form);
void onednn_destroy(onednn_primitive *p);

/* Within one image, oneDNN's kernels keep byte offsets in 32 bits. */
bool onednn_convolution_is_in_range(const convolution_spec *s);

/* Layouts, which the caller destroys: a product's operand as it lies, its B packed into strips of 16, 32 or 64
 * columns that follow each other, and a convolution's row-major tensor. */
dnnl_status_t onednn_product_layout(dnnl_memory_desc_t *layout, const onednn_product *product, onednn_role role);
dnnl_status_t onednn_packed_layout(dnnl_memory_desc_t *layout, const onednn_product *product, int64_t strip_columns);
dnnl_status_t onednn_convolution_layout(dnnl_memory_desc_t *layout, const convolution_spec *spec, lz_dtype dtype,
                                        onednn_role role);

/* How to unpack `packed`, which holds what `plain` does. */
packed_layout onednn_describe_packing(const_dnnl_memory_desc_t plain, const_dnnl_memory_desc_t packed);

uint64_t onednn_layout_hash(const_dnnl_memory_desc_t layout);
size_t onednn_bytes(const onednn_primitive *p, onednn_role role);

/* One thread's memory objects for a primitive, by role. */
typedef struct onednn_arguments {
    dnnl_memory_t memories[ONEDNN_ROLES];
    bool gives_weights;
} onednn_arguments;

int onednn_list_arguments(const onednn_arguments *a, dnnl_exec_arg_t list[ONEDNN_ROLES]); /* returns how many */
void onednn_arguments_destroy(onednn_arguments *a);

/* The same in host memory, where each run names its pointers by role. */
dnnl_status_t onednn_cpu_arguments(onednn_arguments *a, const onednn_primitive *p);
dnnl_status_t onednn_cpu_run(const onednn_primitive *p, dnnl_stream_t stream, const onednn_arguments *a,
                             const void *const pointers[ONEDNN_ROLES]);

/* The same with a stream and arguments of its own, on at most so many threads. With no handle, it does nothing. */
dnnl_status_t onednn_cpu_run_once(const onednn_primitive *p, int threads, const void *const pointers[ONEDNN_ROLES]);

/* Reports a status other than success, and returns whether it was success. */
bool onednn_check(dnnl_status_t status, const char *doing, failure *f);

#endif
