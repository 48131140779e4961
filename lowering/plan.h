/* A plan: what a graph lowers to. It is immutable, and names memory only by region.
 *
 * Steps run in order. A step is a parallel loop over blocks of its axes, and for each block it makes
 * its calls in order. What passes only between the calls of one step lives in that thread's scratch.
 */
#ifndef LOWERING_PLAN_H
#define LOWERING_PLAN_H

#include "ir/control/control.h"
#include "kernels/library/routine.h"
#include "kernels/loop/nest.h"
#include "kernels/products/product.h"

/* ---- Memory ---- */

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
    int other_count; /* of the sizes that may exceed `bytes` in a run; the region has room for the largest */
    const extent *other_bytes;
} region;

static inline int64_t region_bytes(const symbols *s, const binding *atoms, const region *r) {
    int64_t bytes = LIKELY(is_constant(r->bytes)) ? constant_of(r->bytes) : extent_largest(s, atoms, r->bytes);
    for (int i = 0; i < r->other_count; i++) bytes = larger(bytes, extent_largest(s, atoms, r->other_bytes[i]));
    return bytes;
}

/* `offset` is in bytes, and may use the step's block atoms and ragged atoms. */
typedef struct address {
    int region;
    extent offset;
} address;

/* ---- Products ---- */

/* A contraction's axes by what they are to a matrix product. The depth is what it sums over. */
typedef struct product_axes {
    axis_set batch, rows, columns, depth;
} product_axes;

typedef struct product_factor {
    const node *node;
    bool is_copied; /* a call cannot read it through the view that it is, so a nest copies it first */
} product_factor;

/* The record of one contraction or convolution. Only lowering/products writes it. */
typedef struct product_record {
    const node *node;                 /* the contraction; or if it is inlined, the node that gives its result */
    product_offer offer;              /* who multiplies, and whether from a packed copy */
    product_spec spec;                /* the whole product, and for a call, one block of it once that is known */
    extent images[IMAGES_PARAMETERS]; /* of a convolution */
    /* The rest are for calls. */
    product_axes axes;
    product_factor factors[2];
    bool has_pixel_rows;       /* it mixes the channels of an image, which had best have them last */
    const node *bias, *biased; /* its epilogue, if any: `biased` is its result plus the row `bias` */
} product_record;

/* A second factor that is a large input, and whether a packed copy of it was kept when the plan was made. The plan is
 * right either way, but suits only the same state. */
typedef struct weight_state {
    int input;
    size_t offset; /* in bytes */
    uint64_t key;  /* its weight_key */
    bool is_packed;
    bool is_lent; /* the host may change it unseen, so no copy can be kept */
} weight_state;

/* How lowering finds that out. Without `find_state`, nothing is packed or lent. */
typedef struct input_states {
    void (*find_state)(const void *memories, weight_state *w);
    const void *memories;
} input_states;

/* ---- Loops, branches and checkpoints ---- */

typedef struct body_record {
    struct plan *plan;
    const int *scalars; /* for each of its scalars, which one of the outer plan's that is */
    int steps_before;   /* in the bodies of the outer plan's earlier records */
} body_record;

/* A body's inputs are the carried arguments, then the sliced ones and then the captured ones. Its first outputs
 * overwrite the carried inputs. A call's pointers are those arguments and then the results, and its parameters are the
 * bytes of each, or of one slice. It comes before any write to an input of its own plan. */
typedef struct control_record {
    ir_op op;
    extent length;    /* of a scan */
    bool is_reversed; /* likewise */
    int condition;    /* of a while: which carried value. A cond's is its first argument */
    bool blocks_part; /* a scan's body is one step, whose blocks need not wait for each other between iterations */
    int argument_counts[ARGUMENT_KINDS], result_count;
    value_type *result_types;
    body_record bodies[MAX_BODIES];
} control_record;

static inline int all_argument_count(const control_record *c) {
    return c->argument_counts[CARRIED] + c->argument_counts[SLICED] + c->argument_counts[CAPTURED];
}

static inline bool is_captured_pointer(const control_record *c, int pointer) {
    return pointer < all_argument_count(c) && pointer >= all_argument_count(c) - c->argument_counts[CAPTURED];
}

/* Whether a body sees one slice of what this pointer of the call points at. */
static inline bool moves_by_slices(const control_record *c, int pointer) {
    int carried = c->argument_counts[CARRIED];
    if (pointer >= all_argument_count(c)) return c->op == OP_SCAN && pointer >= all_argument_count(c) + carried;
    return pointer >= carried && pointer < carried + c->argument_counts[SLICED];
}

/* ---- Calls ---- */

typedef enum call_kind { CALL_NEST, CALL_PRODUCT, CALL_ROUTINE, CALL_CHECK, CALL_CONTROL } call_kind;

/* The parameters of the calls that are not nests, whose pointers are their operands and then their results. A
 * convolution has none, and kernels/library/routine.h gives a routine's. A call repeats over `repeat_count` further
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
enum { CHECK_LENGTH, CHECK_BOUND, CHECK_PARAMETERS };
enum { MOST_CALL_PARAMETERS = MOST_ROUTINE_SIZES + MOST_PLACES + (1 + MOST_PLACES) * LZ_MAX_RANK };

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
    const node **results;  /* the stored nodes that it computes, in the plan's graph */
    const node *origin;    /* the last of them */
    struct call *fallback; /* a nest that does the same, if the product's implementation may refuse it; or NULL */
    union {
        struct {
            int nest; /* index in the plan's nests */
            bool is_copy;
        };
        struct {
            const product_record *product;
            address whole_b; /* where B starts, if all blocks share it */
        };
        const control_record *control;
        struct {
            const routine_form *routine;
            int check; /* which of the traced graph's nodes that can fail this is, in their order */
        };
    };
} call;

/* A nest's size or stride as an extent of its call. */
static inline extent call_extent(const call *c, nest_int x) {
    return is_fixed(x) ? extent_of(x.value) : c->parameters[x.parameter];
}

/* Which parameter is the size of a further loop. The pointers' strides follow it. */
static inline int repeat_parameter(const call *c, int repeat) {
    return c->parameter_count - (c->repeat_count - repeat) * (1 + c->pointer_count);
}

/* The calls that a routine makes, given its call's pointers and parameters. */
static inline routine_batch batch_of(const call *c, char *const *pointers, const int64_t *parameters, void *scratch) {
    return (routine_batch){c->origin,       pointers, c->pointer_count, parameters, parameters + repeat_parameter(c, 0),
                           c->repeat_count, scratch};
}

/* How many of its pointers, from the first, a call that is not a nest only reads. */
static inline int operand_count(const call *c) {
    if (c->kind == CALL_CONTROL) return all_argument_count(c->control);
    return c->pointer_count - (c->kind == CALL_ROUTINE ? c->routine->result_count : c->kind == CALL_PRODUCT);
}

/* ---- Steps and plans ---- */

/* Within a block, the atom `start` holds its first index on this axis and `length` its size there.
 * Ragged extents take the component that `start` names on the component axis, whose block is 1. */
typedef struct step_axis {
    extent size;
    int64_t block;
    int start, length;
    int64_t granule; /* if not 0, a run may use smaller blocks that are multiples of this */
} step_axis;

typedef struct step {
    int axis_count, call_count;
    int component_axis; /* or NO_AXIS */
    step_axis *axes;
    call *calls;
    extent work;                      /* in lane operations; if ragged, in each component */
    extent nest_work, flops;          /* likewise */
    extent bytes_read, bytes_written; /* in all, outside scratch */
    int in_place_writes;
} step;

typedef struct plan_note {
    reason reason;
    const node *subject, *other; /* `other` may be NULL */
} plan_note;

typedef struct plan {
    target target;
    arena arena;
    symbols symbols; /* starts with the atoms of the graph that was lowered, and holds the guards */
    graph graph;     /* after the graph passes */
    int input_count, scalar_count;
    lz_dtype *scalar_dtypes;
    int overwritten_count, *overwritten; /* the inputs that outputs overwrite */
    int region_count, step_count, nest_count, product_count, note_count;
    region *regions;
    step *steps;
    const nest **nests; /* all different */
    product_record *products;
    plan_note *notes;
    int weight_count;
    weight_state *weights;
    int control_count;
    control_record *controls;
    int body_step_count; /* of all the plans within this one */
} plan;

/* A profile numbers a plan's own steps first, and then those within each of its bodies in the same way. */
static inline int all_step_count(const plan *p) {
    return p->step_count + p->body_step_count;
}

static inline int first_step_of(const plan *outer, const body_record *body) {
    return outer->step_count + body->steps_before;
}

/* What a size is likely to be, for choices of speed. */
static inline int64_t typical_size(const symbols *s, const tuning *t, extent size) {
    return is_constant(size) ? constant_of(size) : larger(extent_hint(s, size), t->least_typical_size);
}

/* ---- lower.c ---- */

typedef struct lowering_options {
    bool verifies; /* the output of every pass; a fault there is LZ_ERROR_FORMAT */
    /* If not NULL, it gets what each pass made: IR text if `is_graph`, and otherwise a listing for people. */
    void (*dump)(void *user, const char *pass, bool is_graph, const text *contents);
    void *user;
    input_states inputs;
} lowering_options;

/* Lowers a graph that has no batched marker and whose symbols were never swept. Every check runs
 * before the first write to an input. The plan holds for all bindings that pass its guards and under
 * which the graph is well formed. Returns NULL on a failure. */
plan *lower(const graph *g, const target *t, lowering_options options, failure *f);
void plan_destroy(plan *p);

/* ---- plan/work.c ---- */

/* The values of all of a plan's atoms in one run. Start one as {0}. */
typedef struct plan_bindings {
    binding *atoms;
    int64_t *tables; /* of the derived ragged atoms */
    int atom_capacity, table_capacity;
} plan_bindings;

/* `given` is for the plan's first `count` atoms. Returns false if memory ran out. */
bool plan_bind(plan_bindings *b, const plan *p, const binding *given, int count);
void plan_bindings_free(plan_bindings *b);

/* The most scratch that a routine's call needs, for any component. */
size_t routine_scratch_bytes(const symbols *s, const binding *atoms, const call *c);

/* Whether the threads of the step share out the columns of a weight in this call, each of which is one run of memory.
 */
bool streams_a_weight(const plan *p, const step *s, const call *c);

/* The step with this number among all_step_count, and the plan that it belongs to. */
const step *numbered_step(const plan *p, int index, const plan **owner);

/* A step's `work` or `flops`, over all its components. */
double step_total(const plan *p, const step *s, extent each, const binding *atoms);
double plan_work(const plan *p, const binding *atoms);

/* ---- plan/print.c and plan/dot.c ---- */

void plan_print(text *out, const plan *p);
void plan_explain(text *out, const plan *p);

/* Such as "step 2 over 4096 in blocks of 64". */
void step_print_heading(text *out, const plan *p, const step *s);

/* What a call does, such as "%7 exp: nest 0 [64, vector 512]". */
void call_print(text *out, const plan *p, const nest *const *nests, const call *c);

/* Such as "scan of 100 steps over 2 carried, 1 sliced and 3 captured". */
void control_print(text *out, const plan *p, const control_record *c);

/* Such as "body" or "if true". */
const char *body_name(const control_record *c, int side);

/* What runs a call, such as "loops" or the name of a product's implementation. */
const char *call_runner(const call *c);

/* A Graphviz picture. `step_nanoseconds` may be NULL; see all_step_count. */
void plan_print_dot(text *out, const plan *p, const int64_t *step_nanoseconds);

#endif
