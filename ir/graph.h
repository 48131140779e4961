/* Nodes and graphs. The IR is pure: a node is an N-dimensional value with no layout. */
#ifndef IR_GRAPH_H
#define IR_GRAPH_H

#include "ir/ops.h"
#include "views/view.h"

enum { MAX_OPERANDS = 8, MAX_ATTRIBUTES = 2 * LZ_MAX_RANK + 1, MAX_GRAPH_NODES = 1 << 22 };

/* A node's traits are the union of its operands'. The low bits are for the tracer's transform levels. */
enum {
    MAX_LEVELS = 24,
    TRAIT_LEVELS = (1 << MAX_LEVELS) - 1,
    TRAIT_FALLIBLE = 1 << MAX_LEVELS,    /* depends on a check that has not run */
    TRAIT_PLACEHOLDER = 2 << MAX_LEVELS, /* depends on an input of the program being traced */
    TRAIT_BODY = 8 << MAX_LEVELS,        /* depends on a parameter, and so has a value only while its body runs */
};

typedef struct node {
    uint8_t op;   /* an ir_op */
    int8_t dtype; /* an lz_dtype */
    uint8_t rank, arity;
    uint8_t attribute_count; /* these follow the shape in `ints` */
    uint8_t extent_count;    /* how many of `ints`, from the first, are extents; the rest are plain */
    uint8_t device;          /* the tracer's number for it; 0 suits any device */
    uint32_t traits;
    int32_t id; /* its index in the graph that lists it */
    struct node **operands;
    const char *label; /* a name or source location for dumps, or NULL; no part of a plan's key */
    int64_t sequence;  /* greater in a node that was traced later, or 0; likewise only a hint */
    number value;      /* of an OP_SCALAR, by its dtype's kind */
    int64_t ints[];
} node;

static inline const extent *shape_of(const node *n) {
    return (const extent *)n->ints;
}

static inline const int64_t *attributes_of(const node *n) {
    return n->ints + n->rank;
}

/* Word `index` of `ints`, which is one of the first `extent_count`. */
static inline extent extent_in(const node *n, int index) {
    return (extent){n->ints[index]};
}

static inline extent extent_attribute(const node *n, int index) {
    return extent_in(n, n->rank + index);
}

/* Of two spellings of one size, the one that says more. */
static inline extent common_size(extent a, extent b) {
    return is_constant(a) && !is_constant(b) ? b : a;
}

/* The map of an OP_VIEW or an OP_UPDATE. Its attributes are the steps, the starts, and one word with
 * four bits for each axis's source. */
void node_map(const node *n, axis_map *map);

/* Writes those attributes, and returns how many there are. */
int map_attributes(const axis_map *map, int64_t *attributes);

/* The value of an OP_CONSTANT. */
number node_constant(const node *n);

/* What an OP_CHECK's error speaks of: an index into the dimension with this number, or one of these. */
enum { CHECK_DIVISOR = -2, CHECK_INDEX = -1 };

static inline int check_subject(const node *n) {
    return (int)attributes_of(n)[1];
}

static inline bool is_scatter(const node *n) {
    return is_scatter_op(n->op);
}

static inline bool is_write(const node *n) {
    return n->op == OP_UPDATE || is_scatter(n);
}

/* A contraction sums a * b over one list of axes. Each operand and the result has a subset of them,
 * in order, and every axis belongs to at least two of the three. */
typedef struct contraction {
    int rank;
    axis_set a, b, result;
    extent sizes[LZ_MAX_RANK];
} contraction;

void node_contraction(const node *n, contraction *c);

/* An output is written in row-major order: over the memory of input `overwrites`, which has its
 * dtype and volume, or to new memory if that is NULL. */
typedef struct graph_output {
    node *value, *overwrites;
} graph_output;

/* `nodes` is in operand-first order, with nodes[i]->id == i. A run's inputs and scalars are given in
 * the order in which their nodes stand. A graph owns nothing. */
typedef struct graph {
    symbols *symbols;
    node **nodes;
    graph_output *outputs;
    int node_count, output_count;
} graph;

#endif
