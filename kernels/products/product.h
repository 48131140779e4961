/* The ways to run a matrix product or a convolution, and how one of them is chosen.
 *
 * Lowering describes a product in a product_spec and asks each of the target's implementations for an offer. The
 * cheapest offer wins. It asks first about the whole product, which settles whether that is inlined as loops or becomes
 * a call. For a call it asks again once fusion has fixed the blocks, and that answer is the one that runs.
 * By then the factors may have been swapped, and the depth shared out between threads.
 *
 * To add an implementation for the CPU, write NAME.c in this folder, define NAME_implementation in it, and add NAME to
 * the list in meson.build. blas.c is the shortest example. */
#ifndef KERNELS_PRODUCTS_PRODUCT_H
#define KERNELS_PRODUCTS_PRODUCT_H

#include "kernels/library/packed_layout.h"
#include "kernels/library/shapes.h"
#include "kernels/target.h"
#include "support/dtype.h"
#include "support/memory.h"
#include "support/numbers.h"
#include "support/packed_format.h"
#include "support/precision.h"
#include "support/reasons.h"

/* ---- Offers ---- */

/* C = A B, whole or in one block. A size or stride that is said to vary has only a typical value here. The others are
 * those of every call, except that the last block has fewer rows, and the last panel fewer columns. */
typedef struct product_spec {
    lz_dtype dtype; /* of A and B; C has widened(dtype) */
    gemm_shape shape;
    int64_t batch;            /* how many such products there are, each with a B of its own */
    int64_t total_m, total_n; /* over all blocks. Blocks take shape.n columns each, a panel, and then the rest */
    int64_t last_m;           /* the rows of the last block, if known and fewer than shape.m; else 0 */
    bool rows_vary;           /* m may be anything, even more than shape.m */
    bool columns_vary, depth_varies, strides_vary;
    bool b_is_shared;   /* all blocks read one B, which is ready before they start, so it can be packed */
    bool b_is_constant; /* B is an input that may well be the same on the next run, so a packed copy can be kept */
    bool b_is_packed;   /* one is kept, with the weight_key of this spec, and B itself may be gone */
    bool b_is_lent;     /* it is the host's memory, so none is kept after all */
    matmul_precision precision;

    bool is_convolution;          /* then B is the weights, and of `shape` only m, n and k mean anything */
    convolution_spec convolution; /* if the rows vary, so may its batch, source and result */
    bool gives_weights; /* it is the gradient of that convolution's weights, and B is the gradient of its result */
    bool skips_padding; /* which must then add nothing, even where it meets a weight that is not finite */
    bool weights_are_bfloat16; /* of a convolution, even if its `dtype`, which is the source's, is float32 */

    /* If it widens, A and B lie in memory as these dtypes, and `dtype` is what they are multiplied as: float32 from
     * float16, bfloat16 or bytes, or int32 from bytes. */
    bool widens;
    lz_dtype narrow_dtypes[2];

    bool is_quantized; /* then B is a packed weight, A is float32 with adjacent depths, and B's strides mean nothing */
    packed_format packed;
} product_spec;

static inline lz_dtype stored_dtype(const product_spec *spec, int factor) {
    return spec->widens ? spec->narrow_dtypes[factor] : spec->dtype;
}

static inline double b_element_bytes(const product_spec *spec) {
    return spec->is_quantized ? spec->packed.bits / 8.0 : dtype_bytes(stored_dtype(spec, 1));
}

static inline bool varies_beyond_rows(const product_spec *spec) {
    return spec->columns_vary || spec->depth_varies || spec->strides_vary;
}

static inline double multiply_adds(const product_spec *spec) {
    return (double)spec->shape.m * (double)spec->shape.n * (double)spec->shape.k;
}

/* Names the packed copy of all of B that serves any number of rows. */
static inline uint64_t weight_key(const product_spec *spec) {
    const int64_t facts[] = {stored_dtype(spec, 1), spec->shape.k, spec->total_n, spec->shape.b_row,
                             spec->shape.b_column};
    return hash_bytes(0, facts, sizeof facts);
}

/* What it costs, beyond the arithmetic, to read B as it lies rather than from a packed copy. */
static inline double unpacked_cost(const product_spec *spec, const target *t) {
    return t->tuning->unpacked_factor_cost * (double)spec->shape.n * (double)spec->shape.k;
}

typedef struct product_offer {
    /* Why this way suits the product, for explanations: "it is large, so it goes to oneDNN". NULL declines. */
    const char *explanation;
    double cost;           /* of one call, in multiply-adds at the best speed */
    bool packs_b;          /* it reads a packed copy, which needs `b_is_shared` */
    bool blocks_itself;    /* it blocks for the caches by itself, so it wants large blocks */
    int64_t panel_granule; /* if it packs B: panels that are multiples of this share one packed copy */
    const struct product_implementation *implementation; /* from choose_product, or NULL if all declined */
} product_offer;

#define DECLINED ((product_offer){0})

/* The cost of an offer that is right but slow. Lowering widens the factors rather than count on it. */
#define LAST_RESORT 1e300

/* ---- Running ---- */

/* An offer that was taken, made ready. It is immutable then, so many threads may run it. */
typedef struct product_kernel {
    product_spec spec;
    product_offer offer;
    const tuning *tuning;
    /* The rest start as zeros, and are for `prepare` to set. */
    void *state;
    size_t scratch_bytes;        /* what each call needs in `scratch` */
    size_t packed_bytes;         /* of B's packed copy, or 0 if B is read as it lies */
    uint64_t packed_key;         /* kernels with equal keys can share a packed copy of one B */
    packed_layout packed_layout; /* if it is known, the copy can take B's place */
} product_kernel;

/* The parameters of a convolution's call. Its source and result each have a height and a width. */
enum { IMAGES_BATCH, IMAGES_SOURCE, IMAGES_RESULT = IMAGES_SOURCE + 2, IMAGES_PARAMETERS = IMAGES_RESULT + 2 };

/* One call. A convolution's is the whole of it, and may use every thread. Any other is one block, and must keep to the
 * calling thread. */
typedef struct product_operands {
    gemm_shape shape; /* this call's own */
    const void *a;
    const void *b; /* the block's part of B, or all of the packed copy if there is one */
    void *c;       /* to be overwritten, with zeros if k is 0 */
    int64_t panel; /* which block of columns this is */
    void *scratch; /* the thread's own, aligned to a cache line; its contents do not last between calls */
    /* If it is quantized, `b` is all of the weight's words, and the block starts at this column. */
    const void *scales, *offsets;
    int64_t first_column;
    const int64_t *images; /* the parameters of a convolution whose rows vary */
} product_operands;

/* Only `name`, `offer` and, on the CPU, `run` are needed. */
typedef struct product_implementation {
    const char *name;   /* as dumps and profiles show it */
    const char *colour; /* of its boxes in pictures */
    product_offer (*offer)(const product_spec *spec, const target *t);

    bool inlines;    /* the product becomes a sum of products, in a nest with its neighbours; there is no call */
    bool adds_bias;  /* it can add a row to its result, which saves a step */
    bool may_refuse; /* it may yet refuse at run time, so the plan has a nest that does the same */

    /* Without these it is not asked about a product that `widens`, `is_quantized` or `gives_weights`. */
    bool widens, takes_quantized, gives_weights;

    /* Does all that can fail. LZ_ERROR_UNSUPPORTED withdraws the offer, and the next cheapest is taken. */
    bool (*prepare)(product_kernel *k, failure *f);
    void (*release)(product_kernel *k);

    /* What one thread keeps between calls, made before a run. Give both or neither. Mere memory is `scratch_bytes`. */
    void *(*create_worker)(const product_kernel *k, failure *f);
    void (*destroy_worker)(void *worker);

    /* Packs one panel; `b` and `packed` are the whole of each. These two return false only if a library fails. */
    bool (*pack)(const product_kernel *k, void *worker, const void *b, void *packed, int64_t panel, void *scratch);
    bool (*run)(const product_kernel *k, void *worker, const product_operands *operands);

    void (*count_call)(counters *counts);
} product_implementation;

/* ---- choose.c ---- */

extern const product_implementation *const cpu_products[];

typedef enum product_form { AS_CALL, AS_LOOPS } product_form;

/* The cheapest offer to run it in this form, or DECLINED. Of equal ones, the first in the target's list wins. */
product_offer choose_product(const product_spec *spec, const target *t, product_form form);

/* Whether a call can multiply factors of this dtype at a good speed, and some call takes blocks of any shape. */
bool target_multiplies(const target *t, lz_dtype dtype);

bool product_kernel_prepare(product_kernel *k, const product_spec *spec, product_offer offer, const target *t,
                            failure *f);
void product_kernel_release(product_kernel *k);

/* Whether one kernel serves both. */
bool products_are_alike(const product_spec *a, const product_spec *b);

/* ---- exactness.c ---- */

/* For the end of `prepare`: runs a product of bytes with these ascending numbers of rows, at the extremes of their
 * range. A wrong sum is LZ_ERROR_UNSUPPORTED. */
bool check_byte_product(const product_kernel *k, const int64_t *heights, int height_count, failure *f);

/* ---- padding.c ---- */

/* For the end of a convolution's `run`, with the call's own sizes. If it `skips_padding`, this sums again the results
 * that the padding has made NaN. It returns false if memory runs out. */
bool mend_border(const product_kernel *k, const convolution_spec *s, const product_operands *o);

static inline int64_t panel_count(const product_spec *spec) {
    return spec->is_convolution ? 1 : divide_up(spec->total_n, spec->shape.n);
}

#endif
