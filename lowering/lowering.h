/* What all passes share. lower.c lists them, and each phase's folder has a header for what its passes make.
 * Any failure escapes to lower(), so no pass checks results. */
#ifndef LOWERING_LOWERING_H
#define LOWERING_LOWERING_H

#include "ir/contractions.h"
#include "lowering/plan.h"
#include "support/table.h"

typedef struct value value;
typedef struct stage stage;
typedef struct allocation allocation;
typedef struct cluster cluster;
typedef struct step_draft step_draft;

typedef LIST(stage *) stage_list;

/* Here and in the phases' structs, a field is valid from the end of the pass that its heading names. */
typedef struct lowering {
    const target *target;
    const tuning *tuning; /* the target's */
    plan *plan;
    symbols *symbols;        /* the plan's. A question about extents leaves a guard there */
    arena arena;             /* freed when the lowering ends */
    arena short_arena;       /* freed after each pass, or for those that run on one cluster, after the last of them */
    arena *inspection_arena; /* the same one, for verifiers, which may change nothing else */
    lowering_options options;
    bool is_body;
    LIST(plan_note) notes; /* for explanations; no pass reads them */
    input_states inputs;

    /* order, simplify, reductions and products each replace it */
    graph graph;

    /* order */
    LIST(int) traced_checks; /* for each node that can fail, in order, which one it is in the traced graph */

    /* lift; from the start in a body */
    bool checks_hold_numbers; /* each node that can fail has its place in the traced graph as its `value` */

    /* products */
    product_record **product_of; /* for each node, its record if it is a contraction */

    /* uses */
    int *use_counts; /* for each node, its consumers and the outputs that it is */
    int *ordinals;   /* for each node, which input, scalar or check it is */

    /* stages */
    value **values;    /* for each node that is stored */
    table maps;        /* so that equal maps are one object */
    stage_list stages; /* in the order of their nodes, until schedule puts them in running order */

    /* schedule */
    int allocation_count;

    /* clusters */
    LIST(cluster *) clusters; /* in running order */

    /* merge to calls, which run on one cluster at a time */
    step_draft *step;
    /* The atoms for where a block starts and how long it is, on each axis. All steps share them. */
    extent block_starts[LZ_MAX_RANK], block_lengths[LZ_MAX_RANK];

    /* calls */
    LIST(allocation *) addressed; /* by provisional region, less one */
    LIST(const nest *) nests;
    table known_nests, nest_families;
} lowering;

static inline void note(lowering *l, reason why, const node *subject, const node *other) {
    LIST_PUSH(&l->arena, l->notes, (plan_note){why, subject, other});
}

/* What a size is likely to be, for choices of speed. */
static inline int64_t typical(const lowering *l, extent size) {
    return typical_size(l->symbols, l->tuning, size);
}

static inline double typical_volume(const lowering *l, int rank, const extent *sizes, axis_set axes) {
    double volume = 1;
    for (int i = 0; i < rank; i++)
        if (has_axis(axes, i)) volume *= (double)typical(l, sizes[i]);
    return volume;
}

#define ALL_AXES (~(axis_set)0)

static inline double node_volume_hint(const lowering *l, const node *n) {
    return typical_volume(l, n->rank, shape_of(n), ALL_AXES);
}

static inline double node_bytes_hint(const lowering *l, const node *n) {
    return node_volume_hint(l, n) * dtype_bytes(n->dtype);
}

static inline bool same_shape(const node *a, const node *b) {
    return a->rank == b->rank && !memcmp(shape_of(a), shape_of(b), sizeof(extent) * a->rank);
}

static inline bool is_nested_shape(const lowering *l, int rank, const extent *sizes) {
    return shape_component_axis(l->symbols, rank, sizes) != NO_AXIS;
}

static inline int first_axis(axis_set axes) {
    return axes ? __builtin_ctz(axes) : NO_AXIS;
}

static inline int last_axis(axis_set axes) {
    return axes ? 31 - __builtin_clz(axes) : NO_AXIS;
}

#define LIST_REVERSE(list) \
    for (int i_ = 0, j_ = (list).count - 1; i_ < j_; i_++, j_--) { \
        __typeof__(*(list).items) item_ = (list).items[i_]; \
        (list).items[i_] = (list).items[j_]; \
        (list).items[j_] = item_; \
    }

/* For verifiers: fails the lowering, with the node's number, unless the condition holds. */
void require(const lowering *l, bool condition, const node *subject, const char *complaint);

#endif
