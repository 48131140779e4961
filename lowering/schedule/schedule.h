/* The order of the stages, and the memory that their values live in. */
#ifndef LOWERING_SCHEDULE_SCHEDULE_H
#define LOWERING_SCHEDULE_SCHEDULE_H

#include "lowering/stages/stages.h"

/* Row-major [batch, channels, pixels] that is stored as [batch, pixels, channels]; or zeros. */
typedef struct image_layout {
    int64_t channels;
    extent pixels;
} image_layout;

enum { NOT_AN_ARGUMENT = -1 };

/* Room for elements. Values that are written in place, or only reshaped, share one. */
struct allocation {
    /* schedule */
    const node *node; /* whose shape and dtype it has */
    int number;
    int input, output; /* which one it is, or NOT_AN_ARGUMENT */

    /* layouts */
    image_layout image;

    /* clusters */
    int load_count;
    bool is_written;
    bool is_reshaped; /* it is also used under another shape */
    bool spans_steps;
    cluster *first_reader, *first_writer, *last_user;
    double stored_after_last_use; /* the bytes that later stages store */

    /* tiles */
    bool is_tile; /* it holds one block's part, in each thread's scratch */

    /* reuse */
    allocation *reuses; /* whose region it takes over, block by block */
    bool is_reused;

    /* blocks */
    extent tile_bytes;

    /* calls */
    int provisional_region; /* 0 if no call points into it */

    /* regions */
    int region;
    int first_call, last_call; /* its life, counting the calls of all steps */
};

static inline allocation *allocation_of(const expr *e) {
    return e->value->root->allocation;
}

static inline bool is_input(const allocation *a) {
    return a->input != NOT_AN_ARGUMENT;
}

static inline bool is_argument(const allocation *a) {
    return is_input(a) || a->output != NOT_AN_ARGUMENT;
}

static inline bool is_there_from_the_start(const node *n) {
    return n->op == OP_INPUT || shape_is_empty(n->rank, shape_of(n));
}

/* Whether the two are of one allocation, and one of them writes it. */
static inline bool accesses_conflict(const expr *a, const expr *b) {
    return allocation_of(a) == allocation_of(b) && (is_store(a) || is_store(b));
}

/* ---- order.c ---- */

void schedule_stages(lowering *l);

/* Whether their order matters. */
bool stages_conflict(const stage *a, const stage *b);

/* ---- boxes.c ---- */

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

/* The strides of the value that an access touches. */
void value_strides(const lowering *l, const expr *access, extent *strides);

/* Whether the access can work on its allocation's image layout. */
bool suits_image(const lowering *l, const expr *access);

/* ---- inspect.c ---- */

void print_schedule(text *out, const lowering *l);
void verify_schedule(const lowering *l);
void print_layouts(text *out, const lowering *l);
void verify_layouts(const lowering *l);

/* Such as "input0" or "a3". */
void print_allocation(text *out, const allocation *a);

/* That running all the stages in this order gives each load the value that it names, and ends with the outputs. */
void verify_order(const lowering *l, stage *const *stages);

#endif
