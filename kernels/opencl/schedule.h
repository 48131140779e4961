/* How a nest is spread over a GPU. A nest keeps its meaning there, but sums in an order of the schedule's own.
 *
 * A work-group has up to three dimensions, each a run of adjacent iterations of one loop: its *lanes*. The first is
 * the loop along which memory is contiguous. Groups cover the parallel loops. Lanes of ordered loops share a
 * reduction and fold their results, and a long one is also cut into *parts*, which a second kernel folds. A nest that
 * is a matrix product is *tiled* instead. */
#ifndef KERNELS_OPENCL_SCHEDULE_H
#define KERNELS_OPENCL_SCHEDULE_H

#include "kernels/loop/nest.h"
#include "support/memory.h"

struct tuning;

enum { SUBGROUP = 16, GROUP_DIMENSIONS = 3 };

/* All that generated code depends on. */
typedef struct device_traits {
    bool has_float64, has_subgroups;
    int cpu_vector_bytes; /* 0 on a GPU, whose work-items are the lanes of its vectors */
    int group_size;       /* a power of two */
    int64_t local_bytes;
} device_traits;

/* A group computes a tile of the result from tiles of the factors in local memory. Each work-item has `item_rows`
 * vectors of `width` adjacent columns. Several loops may make up the rows, the columns or the depth. */
typedef struct tiling {
    axis_set rows, columns;
    int row_count, column_count, depth, item_rows, width;
    bool is_for_cpu;
    bool loads_along_depth[2]; /* for the factors with rows, and those with columns */
} tiling;

typedef struct schedule {
    int group[GROUP_DIMENSIONS];
    int group_loops[GROUP_DIMENSIONS]; /* or NO_LOOP */
    int parts, split_loop;
    bool pins_subgroup; /* its size is SUBGROUP, rather than one that the compiler picks and may spill at */
    bool folds_by_subgroup;
    bool cascades; /* each lane's float sums restart every CASCADE_STEPS, into totals of their own type */
    bool is_tiled;
    tiling tiles;
} schedule;

/* `parameters` are typical values, and `copies` is how many such nests are likely to share a launch. */
schedule schedule_nest(const nest *n, const int64_t *parameters, int64_t copies, const device_traits *device,
                       const struct tuning *t);

/* The number of groups for these parameters, not counting parts. */
int64_t schedule_groups(const schedule *s, const nest *n, const int64_t *parameters);

/* Whether 32 bits can count the iterations. */
bool has_narrow_loops(const nest *n, const int64_t *parameters);

/* What one group of the first kernel leaves for the second. */
size_t partial_bytes(const schedule *s, const nest *n);

static inline axis_set ordered_loops(const nest *n) {
    return first_axes(n->loop_count) & ~first_axes(n->parallel_count);
}

/* The product of these loops' lanes. */
static inline int lanes_of(const schedule *s, axis_set loops) {
    int lanes = 1;
    for (int d = 0; d < GROUP_DIMENSIONS; d++)
        if (s->group_loops[d] != NO_LOOP && has_axis(loops, s->group_loops[d])) lanes *= s->group[d];
    return lanes;
}

static inline bool runs_in_order(const nest *n, const nest_instruction *x) {
    return x->loops & ordered_loops(n) && !x->is_after;
}

/* The operand of a tiled DOT that has the rows (side 0) or the columns (side 1). */
static inline int factor_of(const nest *n, const tiling *t, const nest_instruction *dot, int side) {
    bool is_swapped =
        n->instructions[dot->operands[0]].loops & t->columns || n->instructions[dot->operands[1]].loops & t->rows;
    return dot->operands[side ^ is_swapped];
}

#endif
