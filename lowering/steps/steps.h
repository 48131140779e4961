/* The passes that turn one cluster into a step of the plan. */
#ifndef LOWERING_STEPS_STEPS_H
#define LOWERING_STEPS_STEPS_H

#include "lowering/clusters/clusters.h"

/* ---- Blocks ---- */

typedef struct blocked_axis {
    extent size;
    int64_t block; /* 0: the whole axis */
    bool is_component;
    axis_set parts;  /* the cluster's shared axes that it joins; the last gives its strides */
    int64_t granule; /* as a step_axis's */
} blocked_axis;

/* Where an access or an iota is, in elements, over its stage's loops and indirect indices. */
typedef struct expr_addresses {
    view_info view;
    extent tile_bytes; /* if it is of a tile */
} expr_addresses;

typedef struct stage_block {
    extent sizes[LZ_MAX_RANK];  /* its loops within one block */
    expr_addresses **addresses; /* by position; NULL for an expr that has none */
} stage_block;

/* One way to cut a step into blocks. It is a value: several can be made and compared. */
typedef struct blocking {
    int axis_count;
    blocked_axis axes[LZ_MAX_RANK];
    bool transposes_tiles;   /* they have the step's last axis innermost, so that vectors can lie along it */
    stage_block *stages;     /* by position */
    const binding *bindings; /* the plan's atoms, with the usual lengths of these blocks */
} blocking;

/* What a step's stages need of the blocks along one axis. */
typedef struct axis_demand {
    int64_t least, granule;
    bool is_panel;        /* it cuts a product's columns, and its block is `least` whatever the others are */
    int64_t strip;        /* if not 0, a packed weight needs its block to be a multiple of this */
    bool shares_a_stream; /* its few rows wait for one factor, which each part of them would read again */
} axis_demand;

/* ---- Groups ---- */

/* A nest's loops in their final order, the parallel ones first. */
typedef struct loop_order {
    int count, parallel_count, vector_loop;
    extent sizes[NEST_MAX_LOOPS];
    int8_t origins[NEST_MAX_LOOPS]; /* the loop of the group's first stage that gives each one's strides */
    double cost;                    /* of one call, in vector instructions */
} loop_order;

/* Memory that a nest fetches early, for another call of its step. */
typedef struct prefetch {
    allocation *allocation;
    extent start; /* in elements */
    int rate;     /* in bytes for every PREFETCH_ITERATIONS */
} prefetch;

/* Consecutive stages that make one call. Only nests have more than one. */
typedef struct group {
    /* merge */
    stage *const *stages;
    int count;

    /* loops */
    loop_order loops;

    /* prefetch */
    int prefetch_count;
    prefetch prefetches[NEST_MAX_PREFETCHES];
} group;

struct step_draft {
    int index;
    cluster *cluster;

    /* merge */
    int group_count;
    group *groups;

    /* axes */
    const blocking *whole; /* the step's axes, as one block, with tiles addressed as if they were whole */

    /* blocks */
    const blocking *blocks;
};

#define EACH_GROUP(g, l) for (group *g = (l)->step->groups; g < (l)->step->groups + (l)->step->group_count; g++)

/* ---- Questions ---- */

static inline bool is_nest(const group *g) {
    return g->stages[0]->kind == STAGE_NEST;
}

static inline bool is_tile(const expr *e) {
    return e->value && allocation_of(e)->is_tile;
}

static inline bool has_addresses(const expr *e) {
    return e->value || e->node->op == OP_IOTA;
}

static inline int loop_for(const stage *s, const blocked_axis *axis) {
    return s->shared_loops[31 - __builtin_clz(axis->parts)];
}

static inline const extent *block_sizes(const blocking *b, const stage *s) {
    return b->stages[s->position].sizes;
}

static inline const view_info *addresses_of(const blocking *b, const expr *e) {
    return &b->stages[e->stage->position].addresses[e->position]->view;
}

/* Along a loop of its own stage. */
static inline extent stride_along(const blocking *b, const expr *e, int loop) {
    return addresses_of(b, e)->strides[loop];
}

/* Along the last of these loops, or 1 if there is none. */
static inline extent innermost_stride(const blocking *b, const expr *e, axis_set loops) {
    return loops ? stride_along(b, e, last_axis(loops)) : extent_of(1);
}

/* Along a loop of its group's first stage. */
static inline extent stride_in_nest(const blocking *b, const expr *e, int loop) {
    axis_set own = e->stage->place.loops;
    return has_axis(own, loop) ? stride_along(b, e, place_in(own, loop)) : extent_of(0);
}

/* ---- merge.c ---- */

void merge_stages(lowering *l);

/* The earlier stage of the group whose result `load` takes straight from a register, or NULL. */
const stage *forwarding_stage(const group *g, const expr *load);

/* ---- tiles.c, axes.c and reuse.c ---- */

void find_tiles(lowering *l);
void join_axes(lowering *l);
void reuse_allocations(lowering *l);

/* The addresses of an access to a tile. */
expr_addresses tile_addresses(const lowering *l, const blocking *b, const expr *access);

/* ---- blocks.c and block_sizes.c ---- */

void choose_blocks(lowering *l);

/* The step with no axes, and so with every stage whole. */
blocking *address_whole_step(lowering *l);

/* The whole step's axes with a block size for each, and perhaps in another order. It has no addresses yet. */
blocking size_blocks(const lowering *l, bool transposes_tiles);

/* As `typical`, for an extent that may hold the lengths of these blocks. */
int64_t typical_in_block(const lowering *l, const blocking *b, extent e);
extent block_volume(const lowering *l, const blocking *b, const stage *s, axis_set loops);

/* ---- loops.c ---- */

void choose_loops(lowering *l);
loop_order order_loops(const lowering *l, const blocking *b, const group *g);
int lanes_for(const lowering *l, const group *g);

/* ---- prefetch.c ---- */

void plan_prefetches(lowering *l);

/* Whether the access goes through more memory than is likely to stay in a core's own caches. */
bool streams(const lowering *l, const expr *access);

/* ---- calls.c, nests.c and families.c ---- */

void make_calls(lowering *l);
call nest_call(lowering *l, const group *g);

/* The nest's index in the plan, which keeps one copy of each. */
int add_nest(lowering *l, const nest *n);
int find_nest(const lowering *l, const nest *n);
enum { NO_NEST = -1 };

nest *copy_nest(arena *a, const nest *n);

/* What a call gives its nest. */
typedef struct nest_arguments {
    int pointer_count, parameter_count;
    address pointers[NEST_MAX_ACCESSES];
    extent parameters[NEST_MAX_PARAMETERS];
} nest_arguments;

/* As add_nest, but it may add a more general nest instead, and then extends the arguments to suit. */
int add_to_family(lowering *l, const nest *n, nest_arguments *arguments);

/* The address of an element. Its region is provisional until the regions pass. */
address address_in(lowering *l, allocation *a, extent element);
enum { SCALARS_REGION = 0 };

/* Makes a call that is not a nest. Its pointers are its stage's operands and then its stores. */
typedef struct call_maker {
    lowering *l;
    const stage *stage;
    int pointer_count, parameter_count, repeat_count;
    const expr *accesses[MOST_PLACES];
    extent parameters[MOST_CALL_PARAMETERS];
} call_maker;

call_maker start_call(lowering *l, const stage *s, int parameter_count);
void repeat_over(call_maker *m, axis_set loops);
call finish_call(call_maker *m, call_kind kind);

/* ---- control.c ---- */

call control_call(lowering *l, const stage *s);
extent control_work(const lowering *l, const control_record *record);

/* ---- print.c and verify.c: each covers the step under way ---- */

void print_merged(text *out, const lowering *l);
void print_tiles(text *out, const lowering *l);
void print_axes(text *out, const lowering *l);
void print_reuse(text *out, const lowering *l);
void print_blocks(text *out, const lowering *l);
void print_loops(text *out, const lowering *l);
void print_prefetches(text *out, const lowering *l);
void print_calls(text *out, const lowering *l);

void verify_merged(const lowering *l);
void verify_tiles(const lowering *l);
void verify_axes(const lowering *l);
void verify_reuse(const lowering *l);
void verify_blocks(const lowering *l);
void verify_loops(const lowering *l);
void verify_prefetches(const lowering *l);
void verify_calls(const lowering *l);

#endif
