/* The state that the passes of one lowering share. Any failure escapes, so no pass checks results. */
#ifndef LOWERING_LOWERING_H
#define LOWERING_LOWERING_H

#include "ir/simplify.h"
#include "lowering/plan.h"
#include "support/table.h"

typedef struct stage stage;
typedef struct cluster cluster;

/* Row-major [batch, channels, pixels] that is stored as [batch, pixels, channels]; or zeros. */
typedef struct image_layout {
    int64_t channels, pixels;
} image_layout;

/* A place for elements. Values that are written in place, or only reshaped, share one. */
typedef struct memory {
    const node *node;  /* whose shape and dtype it has */
    int input, output; /* which one it is, or -1 */
    bool is_reshaped;  /* it is also used under another shape */
    bool is_written;
    int first_use, last_use; /* positions in the schedule */
    int load_count;
    image_layout image;

    cluster *first_reader, *first_writer; /* among the clusters so far, which are formed backwards */
    cluster *last_user;
    bool is_shared;         /* between clusters */
    struct memory *heir_of; /* whose region it takes over, block by block */

    bool is_tile; /* it holds one block's part, in each thread's scratch */
    extent bytes;
    extent *tile_strides;

    int id;         /* its place in the lowering's `used` list, from 1; 0 until a call uses it */
    int call_count; /* pointers into it that memory planning has yet to pass */
    int region;
} memory;

/* A node that is stored. */
typedef struct value {
    const node *node;
    struct value *origin; /* itself, or for a merge the value that it renames */
    /* The rest are kept in the origin. */
    memory *memory;
    const node *destination;    /* the input that it, or a later update of it, is to overwrite */
    bool is_output, is_updated; /* a later write is in place on it */
    int unread;                 /* reads by stages that are not yet scheduled */
    LIST(stage *) readers;
    stage *waiter; /* a stage that would overwrite it once the others have read it */
} value;

/* A node as one stage sees it. `map` goes from the stage's loops, and then its indirect indices, to the
 * node's axes. It is a load if `value` is set. */
typedef struct term {
    const node *node;
    stage *stage;
    const axis_map *map;
    struct term *operands[3];
    value *value;
    struct term *next; /* of the same node */
    view_info *flat;   /* for loads, stores and iotas: `map` as addresses within a block */
    int32_t built;     /* the nest builder's element for it, from 1 */
} term;

typedef enum stage_kind {
    STAGE_NEST,
    STAGE_PRODUCT,
    STAGE_CONVOLUTION,
    STAGE_SORT,
    STAGE_FOREIGN,
    STAGE_CHECK
} stage_kind;

/* An index that is read from data, and the size that it must stay below. */
typedef struct indirection {
    term *index;
    extent bound;
} indirection;

/* Loops that compute one value, or part of one. No loop has the constant size 1. */
struct stage {
    stage_kind kind;
    const node *node;
    int loop_count;
    int component_loop; /* or NO_AXIS if nothing in it is ragged */
    axis_set ordered;   /* the loops that reduce, scan, scatter or sort */
    extent sizes[LZ_MAX_RANK];
    ir_op combiner; /* a reduction, OP_CUMSUM, OP_SCATTER or OP_SCATTER_ADD; otherwise OP_COPY */
    term *operands[MAX_OPERANDS];
    term *store; /* NULL for a check */
    const convolution_spec *convolution;
    value *base; /* what an update or scatter starts from, unless that is uniform */
    LIST(term *) terms;
    LIST(term *) loads;
    LIST(indirection) indirections;
    int leaf_count;
    int cost; /* of one iteration, in lane operations */
    bool is_in_place;

    int blockers; /* reads of values that are not yet written */
    bool is_scheduled;

    int8_t shared_loops[LZ_MAX_RANK]; /* its loop for each axis of its cluster */
    extent block_sizes[LZ_MAX_RANK];  /* its loops within one block */
    int8_t nest_loops[LZ_MAX_RANK];   /* for each of its loops, that of the nest that it is merged into */
    bool starts_nest, is_epilogue;
};

typedef struct cluster_axis {
    extent size;
    int64_t block; /* 0: the whole axis */
    bool is_component;
    axis_set parts; /* the shared axes that it joins; the last gives its strides */
} cluster_axis;

/* The stages of one step. They share axes such that different indices touch different elements. */
struct cluster {
    int number; /* higher runs earlier */
    LIST(stage *) stages;
    axis_set shared; /* indices into each stage's `shared_loops` */
    double work;
    int axis_count;
    cluster_axis axes[LZ_MAX_RANK];
};

typedef struct lowering {
    const target *target;
    plan *plan;
    symbols *symbols;
    arena arena;      /* freed when the lowering ends */
    arena step_arena; /* freed after each step */
    graph graph;
    int *use_counts, *ordinals; /* for each node; an ordinal counts inputs, scalars or checks */
    value **values;             /* for each node that is stored */
    table maps, known_nests;
    LIST(stage *) stages; /* in the order of their nodes, and then as scheduled */
    LIST(cluster *) clusters;
    LIST(memory *) used;
    LIST(const nest *) nests;
    LIST(plan_note) notes;
    extent block_starts[LZ_MAX_RANK], block_lengths[LZ_MAX_RANK]; /* atoms, made when first needed */
} lowering;

/* ---- lower.c ---- */

void note(lowering *l, reason why, const node *subject, const node *other);

/* What a size is likely to be. A run-time size that is small now may well grow. */
int64_t typical(const lowering *l, extent e);
double typical_volume(const lowering *l, int rank, const extent *sizes);

/* ---- prepare.c, products.c and windows.c: graph passes ---- */

graph prepare(lowering *l, const graph *g);
node *prepare_reduction(lowering *l, builder *b, ir_op op, node *x, axis_set axes);
/* The whole parts of a constant axis, which a new first axis counts; and what is left, or NULL. */
node *cut_into_parts(builder *b, node *x, int axis, int64_t part);
node *after_parts(builder *b, node *x, int axis, int64_t part);

/* `reader` is the view through which alone the product is used, or NULL. */
node *prepare_product(lowering *l, builder *b, const node *n, node *const *operands, const node *reader);

/* The kinds of axis in a contraction, as sets. */
typedef struct product_axes {
    axis_set batch, rows, columns, summed;
} product_axes;

product_axes product_axes_of(const node *n);

/* Whether a library can read this factor of `n` through the view that it is, with no copy. */
bool factor_is_addressable(lowering *l, const node *n, int factor);

/* The last run of `axes` that is one axis in every view; and that run's size. Size-1 axes are skipped. */
axis_set last_run(symbols *s, axis_set axes, const extent *sizes, const view_info *const *views, int view_count);

typedef struct convolution_match {
    convolution_spec spec;
    node *source, *weights;
} convolution_match;

bool match_convolution(const lowering *l, const node *n, convolution_match *match);

/* A library's vectors hold channels, and need a change of layout. Those of loops lie along a row of the image as it
 * is, which is better where a group has too few channels to fill a vector or to repay that change. */
bool slides_best_in_loops(const lowering *l, const convolution_spec *s);

/* ---- stages.c and storing.c ---- */

void build_stages(lowering *l);

/* A stage that copies a box of `from`, or fills it with the uniform node `fill`. */
stage *box_stage(lowering *l, const node *n, value *to, value *from, const node *fill, const axis_map *box);

double volume_along(const lowering *l, const stage *s, axis_set loops);
extent block_volume(const lowering *l, const stage *s, axis_set loops);
double stage_work(const lowering *l, const stage *s);

/* The size of one matrix of a product's second factor. One that is past the cache needs ROWS_FOR_STREAMING rows
 * in each block, or the product waits for memory. */
double factor_bytes(const lowering *l, const stage *s);
enum { ROWS_FOR_STREAMING = 96 };

/* The share of the L2 cache that data can fill and still stay there while other data goes by. */
#define RESIDENT_SHARE 0.6

static inline double share_of_l2(const lowering *l, double share) {
    return share * (double)l->target->l2_bytes;
}

/* A block should have at least this much of adjacent elements. */
enum { LEAST_RUN_BYTES = 256 };

static inline memory *memory_of(const term *t) {
    return t->value->origin->memory;
}

static inline bool is_indirect(const term *t) {
    return t->map->rank > t->stage->loop_count;
}

/* The loops of its stage along which it moves, other than by indices from data. */
static inline axis_set moving_loops(const term *t) {
    axis_set loops = 0;
    for (int i = 0; i < t->stage->loop_count; i++) loops |= (axis_set)(t->map->sources[i] != NO_AXIS) << i;
    return loops;
}

static inline bool reduces(const stage *s) {
    return op_table[s->combiner].class == CLASS_REDUCE;
}

static inline bool stage_can_fail(const stage *s) {
    return s->kind == STAGE_CHECK || (s->kind == STAGE_FOREIGN && can_fail(s->node));
}

/* A stage's loads and then its store. */
static inline int access_count(const stage *s) {
    return s->loads.count + (s->store != NULL);
}

static inline term *access_at(const stage *s, int i) {
    return i < s->loads.count ? s->loads.items[i] : s->store;
}

static inline bool same_shape(const node *a, const node *b) {
    return a->rank == b->rank && !memcmp(shape_of(a), shape_of(b), sizeof(extent) * a->rank);
}

/* ---- schedule.c and boxes.c ---- */

void schedule_stages(lowering *l);

/* Boxes within a shape, each as a map that only slices. */
typedef struct box_list {
    int count;
    axis_map boxes[2 * LZ_MAX_RANK];
} box_list;

/* Takes what `map` addresses out of the boxes. Returns false, with no change, if that is no box or
 * would leave too many. */
bool boxes_remove(symbols *s, box_list *list, const axis_map *map);

/* ---- layouts.c ---- */

void choose_layouts(lowering *l);

/* The strides of the value that a load or store touches. */
void value_strides(lowering *l, const term *t, extent *strides);

/* ---- clusters.c and merge.c ---- */

void form_clusters(lowering *l);

/* Whether one writes memory that the other uses. */
bool stages_conflict(const stage *a, const stage *b);

/* Moves each stage up to the last one that it must follow, if the two have the same loops. */
void gather_mergeable(stage **stages, int count);

/* Marks where each nest starts among these stages, and how each stage's loops map to its nest's. */
void merge_nests(lowering *l, stage *const *stages, int count, axis_set shared);

/* How many stages, from the first, make one call. */
int nest_length(stage *const *stages, int count);

/* The earlier stage of the same nest whose result `load` takes straight from a register, or NULL. */
const stage *forwarding_stage(stage *const *stages, const term *load);

/* ---- blocks.c ---- */

/* Chooses the cluster's axes, blocks and tiles, and fills in `block_sizes` and every `flat`. */
void choose_blocks(lowering *l, cluster *c);

/* ---- loops.c ---- */

/* The loops of a nest, in their final order. */
typedef struct nest_frame {
    int count, parallel_count, vector_loop;
    extent sizes[NEST_MAX_LOOPS];
    int8_t origins[NEST_MAX_LOOPS]; /* the merged stages' loop that gives each one's strides */
    double cost;                    /* of one call, in vector instructions */
} nest_frame;

nest_frame choose_loops(const lowering *l, stage *const *stages, int count);
extent stride_in(const term *t, int nest_loop);
int lanes_for(const lowering *l, stage *const *stages, int count);

/* ---- overlap.c ---- */

/* Memory that a nest prefetches for the other calls of its step. */
typedef struct guest_list {
    int count, rates[NEST_MAX_GUESTS];
    address starts[NEST_MAX_GUESTS];
} guest_list;

/* Whether the access goes through more memory than is likely to stay in a core's own caches. */
bool streams(const lowering *l, const term *t);

/* The first stage of the nest that has time to take guests, or -1. */
int find_host(const lowering *l, const cluster *c);
guest_list find_guests(lowering *l, const cluster *c, int host);

/* ---- calls.c, nests.c and regions.c ---- */

void build_steps(lowering *l);
call build_nest_call(lowering *l, stage *const *stages, int count, const nest_frame *frame, const guest_list *guests);

/* The address of an element of `m`. Its region is provisional until assign_regions. */
address address_in(lowering *l, memory *m, extent element);
enum { SCALARS_REGION = 0 };

void assign_regions(lowering *l);

#endif
