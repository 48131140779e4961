/* A plan: what a graph lowers to. It is immutable, and names memory only by region.
 *
 * Steps run in order. A step is a parallel loop over blocks of its axes, and for each block it makes
 * its calls in order. What passes only between the calls of one step lives in that thread's scratch.
 */
#ifndef LOWERING_PLAN_H
#define LOWERING_PLAN_H

#include "ir/foreign.h"
#include "kernels/library/convolution.h"
#include "kernels/library/gemm.h"
#include "kernels/loop/nest.h"
#include "support/reasons.h"

/* What lowering needs to know of a device. */
typedef struct target {
    bool blocks_steps; /* false: a step has one call, and no axis but a component axis */
    int threads, vector_bytes;
    int64_t l1_bytes, l2_bytes;
    bool has_float64;
    bool (*multiplies)(lz_dtype dtype); /* whether CALL_PRODUCT takes the dtype */
    bool (*convolves)(const convolution_spec *spec);
    reason (*routes)(const gemm_spec *spec); /* where a CALL_PRODUCT goes; NULL means oneDNN */
} target;

typedef enum region_kind {
    REGION_INPUT,   /* input `index`, which an output may overwrite */
    REGION_OUTPUT,  /* output `index` */
    REGION_SCALARS, /* the run's scalars: an array of `number`, or see target.has_float64 */
    REGION_ARENA,   /* memory for the run; values with disjoint lives share a region */
    REGION_SCRATCH, /* the same for each thread; a ragged size means the largest */
} region_kind;

typedef struct region {
    region_kind kind;
    int index;
    extent bytes;
} region;

/* `offset` is in bytes, and may use the step's block atoms and ragged atoms. */
typedef struct address {
    int region;
    extent offset;
} address;

typedef enum call_kind { CALL_NEST, CALL_PRODUCT, CALL_CONVOLUTION, CALL_SORT, CALL_CHECK, CALL_FOREIGN } call_kind;

/* The parameters of the calls that are not nests, whose pointers are their operands and then their
 * result. A foreign call has one for each C parameter. It, a product or a sort repeats over `repeat_count` further
 * loops; for each, the parameters go on with its size and then each pointer's stride in bytes. */
enum {
    PRODUCT_M,
    PRODUCT_N,
    PRODUCT_K,
    PRODUCT_A_ROW,
    PRODUCT_A_COLUMN,
    PRODUCT_B_ROW,
    PRODUCT_B_COLUMN,
    PRODUCT_C_ROW,
    PRODUCT_FIRST_COLUMN,
    PRODUCT_PARAMETERS
};
enum { SORT_LENGTH, SORT_COUNT, SORT_VALUE_STRIDE, SORT_INDEX_STRIDE, SORT_PARAMETERS };
enum { CHECK_LENGTH, CHECK_BOUND, CHECK_PARAMETERS };
enum { MOST_CALL_PARAMETERS = MAX_FOREIGN_PARAMETERS + (MAX_OPERANDS + 2) * LZ_MAX_RANK };

static inline gemm_shape product_shape(const int64_t *p) {
    return (gemm_shape){p[PRODUCT_M],        p[PRODUCT_N],     p[PRODUCT_K],        p[PRODUCT_A_ROW],
                        p[PRODUCT_A_COLUMN], p[PRODUCT_B_ROW], p[PRODUCT_B_COLUMN], p[PRODUCT_C_ROW]};
}

typedef struct call {
    call_kind kind;
    int pointer_count, parameter_count, repeat_count;
    address *pointers;
    extent *parameters;
    int result_count;
    const node **results; /* the stored nodes that it computes, in the plan's graph */
    const node *origin;   /* the last of them */
    reason route;         /* of a product, also one inlined in a nest; else REASON_NONE */
    union {
        struct {
            int nest; /* index in the plan's nests */
            bool is_copy;
        };
        struct {
            gemm_spec product;
            address whole_b; /* where B starts, when `may_pack` */
            bool may_keep_b; /* it is an input that may well be the same on the next run */
        };
        convolution_spec convolution;
        int check; /* which of the traced graph's nodes that can fail this is, in their order */
    };
} call;

/* A nest's size or stride as an extent of its call. */
static inline extent call_extent(const call *c, nest_int x) {
    return is_fixed(x) ? extent_of(x.value) : c->parameters[x.parameter];
}

/* Within a block, the atom `start` holds its first index on this axis and `length` its size there.
 * Ragged extents take the component that `start` names on the component axis, whose block is 1. */
typedef struct step_axis {
    extent size;
    int64_t block;
    int start, length;
} step_axis;

/* A run-time size that is small now may well grow, so choices of speed take it to be at least this. */
enum { LEAST_TYPICAL_SIZE = 32 };

/* Below this many lane operations, a step is not worth a second thread. */
enum { SERIAL_WORK = 300000 };

typedef struct step {
    int axis_count, call_count;
    int component_axis; /* or NO_AXIS */
    step_axis *axes;
    call *calls;
    extent work;                      /* rough vector-lane operations; if ragged, in each component */
    extent flops;                     /* likewise */
    extent bytes_read, bytes_written; /* in all, outside scratch */
    int in_place_writes;
} step;

typedef struct plan_note {
    reason reason;
    const node *subject, *other; /* `other` may be NULL */
} plan_note;

typedef struct plan {
    arena arena;
    symbols symbols; /* starts with the atoms of the graph that was lowered, and holds the guards */
    graph graph;     /* after the graph passes */
    int input_count, scalar_count;
    lz_dtype *scalar_dtypes;
    int overwritten_count, *overwritten; /* the inputs that outputs overwrite */
    int region_count, step_count, nest_count, note_count;
    region *regions;
    step *steps;
    const nest **nests; /* all different */
    plan_note *notes;
} plan;

/* Called with the graph after each pass. */
typedef struct pass_observer {
    void (*after)(void *user, const char *pass, const graph *g);
    void *user;
} pass_observer;

/* Lowers a graph that has no batched marker and whose symbols were never swept. Every check runs
 * before the first write to an input. The plan holds for all bindings that pass its guards and under
 * which the graph is well formed. `observer` may be NULL. Returns NULL on a failure. */
plan *lower(const graph *g, const target *t, const pass_observer *observer, failure *f);
void plan_destroy(plan *p);

void plan_print(text *out, const plan *p);
void plan_explain(text *out, const plan *p);

/* What runs a call, such as "loops" or "oneDNN". */
const char *call_runner(const call *c);

/* A Graphviz picture. `step_nanoseconds` may be NULL. */
void plan_print_dot(text *out, const plan *p, const int64_t *step_nanoseconds);

#endif
