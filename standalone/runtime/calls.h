/* The calls that a block makes. */
#include "kernels/cpu/tiled/packed_floats.h"
#include "kernels/cpu/tiled/tiled.h"
#include "kernels/library/packed_layout.h"
#include "kernels/library/sort.h"
#include "kernels/loop/nest.h"
#include "standalone/runtime/plans.h"

/* ---- Nests ---- */

#define X(NAME, name, arity) \
    MATH_ROUTINE(name##_of_floats, float, name##f, arity) MATH_ROUTINE(name##_of_doubles, double, name, arity)
#define rsqrtf(x) (1 / sqrtf(x))
#define rsqrt(x) (1 / sqrt(x))
#define APPLY_1(function, x, y) function(x)
#define APPLY_2(function, x, y) function(x, y)
#define MATH_ROUTINE(routine, T, function, arity) \
    static void routine(void *result, const void *first, const void *second, int count) { \
        for (size_t at = 0; at < count * sizeof(T); at += sizeof(T)) { \
            T x, y; \
            memcpy(&x, (const char *)first + at, sizeof x), memcpy(&y, (const char *)second + at, sizeof y); \
            x = APPLY_##arity(function, x, y); \
            memcpy((char *)result + at, &x, sizeof x); \
        } \
    }
MATH_FUNCTIONS(X)
#undef X

#define X(NAME, name, arity) {name##_of_floats, name##_of_doubles},
static math_routine *const math_of_libm[][2] = {MATH_FUNCTIONS(X)};
#undef X

#define POINTERS(...) ((char *const[]){__VA_ARGS__})
#define INTEGERS(...) ((const int64_t[]){__VA_ARGS__})

static inline void run_nest(const block *b, int index, char *const *pointers, const int64_t *parameters) {
    b->kernels->nests[index](pointers, parameters, math_of_libm);
}

/* ---- Checks ---- */

/* The first that is out of range, or NULL. */
static const int64_t *find_bad_index(const int64_t *indices, int64_t count, int64_t bound) {
    for (int64_t i = 0; i < count; i++)
        if (indices[i] < 0 || indices[i] >= bound) return &indices[i];
    return NULL;
}

static void check_indices(const block *b, const void *indices, int64_t count, int64_t bound, const char *dimension) {
    const int64_t *bad = find_bad_index(indices, count, bound);
    if (bad)
        refuse(b->frame->run, STANDALONE_ERROR_INDEX, "index %" PRId64 " is out of range for %s of size %" PRId64, *bad,
               dimension, bound);
}

static void check_flags(const block *b, const void *flags, int64_t count, int64_t bound, standalone_status status,
                        const char *message) {
    if (find_bad_index(flags, count, bound)) refuse(b->frame->run, status, "%s", message);
}

/* ---- Products ---- */

static void run_tiled_product(const block *b, product_function *kernel, gemm_shape shape, lz_dtype a_dtype,
                              lz_dtype b_dtype, const void *first, const void *second, void *result) {
    kernel(&(tiled_product){.shape = shape,
                            .a_dtype = a_dtype,
                            .b_dtype = b_dtype,
                            .a = first,
                            .b = second,
                            .c = result,
                            .scratch = b->scratch});
}

/* A product by a weight, whose bits do not depend on how its columns are shared out. */
typedef struct wide_product {
    void (*multiply)(const struct wide_product *p, void *scratch);
    const block *b;
    gemm_shape shape;
    int64_t first_column;
    const void *a, *weight, *scales, *offsets;
    float *c;
    packed_format format;
} wide_product;

static void multiply_some_columns(const task *work, int thread, int64_t piece) {
    wide_product p = *(const wide_product *)work->data;
    int64_t strips = divide_up(p.shape.n, WIDEST_FLOAT_STRIP);
    int64_t first = share_start(strips, (int)work->pieces, (int)piece) * WIDEST_FLOAT_STRIP;
    p.shape.n = smaller(p.shape.n, share_start(strips, (int)work->pieces, (int)piece + 1) * WIDEST_FLOAT_STRIP) - first;
    p.first_column += first, p.c += first;
    p.multiply(&p, p.b->scratch + thread * p.b->frame->scratch_stride);
}

static void run_wide_product(wide_product p) {
    double work = (double)p.shape.m * (double)p.shape.n * (double)p.shape.k;
    int64_t threads = threads_for(p.b, 1 + work / (double)default_tuning.serial_work);
    int64_t pieces = smaller(threads, divide_up(p.shape.n, WIDEST_FLOAT_STRIP));
    if (pieces > 1)
        run_pieces(p.b, (task){multiply_some_columns, .data = &p, .pieces = pieces}, (double)threads);
    else
        p.multiply(&p, p.b->scratch);
}

static void multiply_by_packed_floats(const wide_product *p, void *scratch) {
    p->b->kernels->multiply_packed_floats(&(packed_float_product){p->shape, p->first_column, p->a, p->weight, p->c});
}

static void run_packed_product(const block *b, gemm_shape shape, int64_t first_column, const void *first,
                               const void *packed, void *result) {
    run_wide_product((wide_product){multiply_by_packed_floats, b, shape, first_column, first, packed, .c = result});
}

static void multiply_by_quantized(const wide_product *p, void *scratch) {
    p->b->kernels->multiply_quantized(&(tiled_quantized_product){.m = p->shape.m,
                                                                 .n = p->shape.n,
                                                                 .first_column = p->first_column,
                                                                 .a_row = p->shape.a_row,
                                                                 .c_row = p->shape.c_row,
                                                                 .format = p->format,
                                                                 .a = p->a,
                                                                 .words = p->weight,
                                                                 .scales = p->scales,
                                                                 .offsets = p->offsets,
                                                                 .c = p->c,
                                                                 .scratch = scratch});
}

static void run_quantized_product(const block *b, gemm_shape shape, int64_t first_column, packed_format format,
                                  const void *first, const void *integers, const void *scales, const void *offsets,
                                  void *result) {
    shape.k = format.blocks * PACKED_BLOCK;
    run_wide_product((wide_product){multiply_by_quantized, b, shape, first_column, first, integers, scales, offsets,
                                    result, format});
}

/* ---- Convolutions ---- */

typedef struct convolution_job {
    const block *whole;
    convolution_part part;
} convolution_job;

static void run_convolution_part(const task *work, int thread, int64_t index) {
    const convolution_job *job = work->data;
    convolution_part part = job->part;
    part.index = index;
    part.scratch = (float *)(job->whole->scratch + thread * job->whole->frame->scratch_stride);
    job->whole->kernels->convolve_part(&part);
}

static void run_convolution(const block *b, convolution_spec spec, bool by_winograd, double work, const void *source,
                            const void *packed, void *result) {
    int64_t threads = threads_for(b, 1 + work);
    convolution_job job = {b, {spec, cut_convolution(&spec, by_winograd, threads), 0, source, packed, result}};
    run_pieces(b, (task){run_convolution_part, .data = &job, .pieces = job.part.parts.total}, (double)threads);
}

/* For weights that change from run to run. */
static void pack_weights(const packed_layout *layout, void *packed, size_t bytes, const void *weights) {
    packed_layout_pack(layout, memset(packed, 0, bytes), weights);
}

/* For a convolution that `skips_padding`. */
static void mend_padding(convolution_spec s, const void *source, const void *weights, bool weights_are_bfloat16,
                         void *result) {
    mending m = {&s,
                 source,
                 weights,
                 .weights_are_bfloat16 = weights_are_bfloat16,
                 .result = result,
                 .from = strides_of_images(s.groups * s.inputs, s.source, s.source_is_interleaved),
                 .to = strides_of_images(s.groups * s.outputs, s.result, s.result_is_interleaved)};
    for (int64_t image = 0; image < s.batch && visit_border(&m, image);) image++;
}
