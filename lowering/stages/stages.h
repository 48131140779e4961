/* Stages. A node that is stored in memory is a value, and the loops that compute it are its stage. Every other node is
 * computed again inside each stage that uses it. */
#ifndef LOWERING_STAGES_STAGES_H
#define LOWERING_STAGES_STAGES_H

#include "lowering/lowering.h"

struct value {
    /* stages */
    const node *node;
    value *root; /* itself, or for a merge the value whose elements it renames. The rest are kept there */
    stage_list consumers;

    /* schedule */
    allocation *allocation; /* tiles may yet change it */
    bool is_updated;        /* a later write is in place on it */
};

/* A node as one stage sees it. `map` goes from the stage's loops, and then its indirect indices, to the node's axes.
 * With a `value` it is an access: a load, or the stage's store. */
typedef struct expr {
    const node *node;
    stage *stage;
    int position; /* in the stage's list; the store comes after the last */
    const axis_map *map;
    struct expr *operands[3];
    value *value;
    struct expr *next; /* of the same node; only while stages are built */
} expr;

typedef enum stage_kind {
    STAGE_NEST,
    STAGE_PRODUCT,
    STAGE_CONVOLUTION, /* it has no loops, since it works on whole tensors */
    STAGE_ROUTINE,
    STAGE_CONTROL, /* nor has this */
    STAGE_CHECK
} stage_kind;

/* An index that is read from data, and the size that it must stay below. */
typedef struct indirection {
    expr *index;
    extent bound;
} indirection;

/* Which of a nest's loops a stage's are, in order. An epilogue has only the parallel loops of the nest's reductions,
 * and runs after them. */
typedef struct nest_place {
    axis_set loops;
    bool is_epilogue;
} nest_place;

/* Loops that compute one value, or part of one. No loop has the constant size 1. */
struct stage {
    /* stages */
    stage_kind kind;
    const node *node;
    int loop_count;
    int component_loop; /* or NO_AXIS if nothing in it is ragged */
    axis_set ordered;   /* the loops that reduce, scan, scatter or sort */
    extent sizes[LZ_MAX_RANK];
    ir_op combiner; /* a reduction, OP_CUMSUM, OP_SCATTER or OP_SCATTER_ADD; otherwise OP_COPY */
    expr *operands[MAX_OPERANDS];
    expr *store;                 /* NULL for a check */
    LIST(expr *) further_stores; /* of a node with several results, after the first */
    const routine_form *routine;
    const control_record *control;
    expr **arguments;        /* of a control stage, which has no `operands` */
    product_record *product; /* its record, if it is a product or a convolution */
    value *base;             /* what an update or scatter starts from, unless that is uniform */
    LIST(expr *) exprs;
    LIST(expr *) loads;
    LIST(indirection) indirections;
    int leaf_count;
    int iteration_work; /* in lane operations */

    /* schedule */
    int turn; /* its place in the lowering's list of stages */
    bool is_in_place;

    /* clusters */
    int8_t shared_loops[LZ_MAX_RANK]; /* its loop for each shared axis of its cluster */
    bool follows_heavy_product;       /* it reads the result of one that is worth several threads */

    /* merge */
    int position; /* in its cluster */
    nest_place place;
};

/* ---- build.c ---- */

void build_stages(lowering *l);

/* A stage that copies a box of `from`, or fills it with the uniform node `fill`. */
stage *box_stage(lowering *l, const node *n, value *to, value *from, const node *fill, const axis_map *box);

/* ---- work.c: the one estimate of work, for choices here and in the plan ---- */

int estimate_iteration_work(const lowering *l, const stage *s);

/* Its iterations are these loops: its own, or for a convolution those that the call hides. */
typedef struct iteration_space {
    int rank;
    extent sizes[LZ_MAX_RANK];
} iteration_space;

iteration_space iterations_of(const stage *s);
double stage_work(const lowering *l, const stage *s);

/* The bytes that it stores, which for a write are only those of its part. */
double stored_bytes(const lowering *l, const stage *s);

/* ---- inspect.c ---- */

void print_stages(text *out, const lowering *l);
void verify_stages(const lowering *l);

/* Such as "%7 sum", and "[256, ordered 64]". */
void print_stage_name(text *out, const stage *s);
void print_stage_loops(text *out, const lowering *l, const stage *s, const extent *sizes);

/* ---- Questions ---- */

static inline double volume_along(const lowering *l, const stage *s, axis_set loops) {
    return typical_volume(l, s->loop_count, s->sizes, loops);
}

static inline axis_set all_loops(const stage *s) {
    return first_axes(s->loop_count);
}

static inline axis_set parallel_loops(const stage *s) {
    return all_loops(s) & ~s->ordered;
}

static inline bool reduces(const stage *s) {
    return op_table[s->combiner].class == CLASS_REDUCE;
}

/* The access to a convolution's result, or to the gradient of that. */
static inline expr *convolution_results(const stage *s) {
    return s->product->spec.gives_weights ? s->operands[1] : s->store;
}

/* Any body counts, since it can be interrupted. */
static inline bool stage_can_fail(const stage *s) {
    return s->kind == STAGE_CHECK || s->kind == STAGE_CONTROL || (s->kind == STAGE_ROUTINE && can_fail(s->node));
}

static inline int store_count(const stage *s) {
    return (s->store != NULL) + s->further_stores.count;
}

static inline expr *store_at(const stage *s, int i) {
    return i ? s->further_stores.items[i - 1] : s->store;
}

/* A stage's loads and then its stores. */
static inline int access_count(const stage *s) {
    return s->loads.count + store_count(s);
}

static inline expr *access_at(const stage *s, int i) {
    return i < s->loads.count ? s->loads.items[i] : store_at(s, i - s->loads.count);
}

/* Its exprs and then its stores, by position. */
static inline int expr_count(const stage *s) {
    return s->exprs.count + store_count(s);
}

static inline expr *expr_at(const stage *s, int i) {
    return i < s->exprs.count ? s->exprs.items[i] : store_at(s, i - s->exprs.count);
}

static inline bool is_store(const expr *e) {
    return e == e->stage->store || e->position > e->stage->exprs.count;
}

static inline bool is_indirect(const expr *e) {
    return e->map->rank > e->stage->loop_count;
}

/* The loops of its stage along which it moves, other than by indices from data. */
static inline axis_set moving_loops(const expr *e) {
    axis_set loops = 0;
    for (int i = 0; i < e->stage->loop_count; i++) loops |= (axis_set)(e->map->sources[i] != NO_AXIS) << i;
    return loops;
}

#endif
