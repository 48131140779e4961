/* The graph pass that depends on the device: it gives reductions enough parallel work, and leaves
 * only those contractions that a library will run. */
#include "lowering/lowering.h"

enum {
    LEAST_SPLIT_VOLUME = 1 << 16, /* a shorter reduction is not worth a second thread */
    LEAST_PARTIAL_VOLUME = 256,   /* that of each partial result, to repay storing it */
    PARTS_PER_THREAD = 16,
    OUTPUTS_PER_THREAD = 1024,
};

/* Reduces `first` and then the rest of `axes`. */
static node *in_two_levels(builder *b, ir_op op, node *x, axis_set axes, axis_set first) {
    axis_set rest = 0;
    for (int i = 0, kept = 0; i < x->rank; i++)
        if (!has_axis(first, i)) rest |= (axis_set)has_axis(axes, i) << kept++;
    return ir_reduce(b, op, ir_reduce(b, op, x, first), rest);
}

/* Cuts `axis` into equal parts, which reduce side by side, and a remainder. */
static node *in_parts(builder *b, ir_op op, node *x, axis_set axes, int axis, int64_t part) {
    int64_t size = shape_of(x)[axis], covered = size / part * part;
    axis_map map;
    map_identity(&map, x->rank, shape_of(x));
    for (int i = map.rank++; i > 0; i--) {
        map.sizes[i] = map.sizes[i - 1];
        map.steps[i] = map.steps[i - 1];
        map.sources[i] = map.sources[i - 1];
    }
    map.sizes[0] = size / part;
    map.steps[0] = map.sizes[axis + 1] = part;
    map.sources[0] = (int8_t)axis;
    node *most = ir_reduce(b, op, ir_reduce(b, op, ir_view(b, x, &map), axes << 1), axis_bit(0));
    if (covered == size) return most;
    ir_op combine = op == OP_SUM ? OP_ADD : op == OP_PROD ? OP_MUL : op == OP_AMAX ? OP_MAX : OP_MIN;
    return ir_binary(b, combine, most, ir_reduce(b, op, ir_slice(b, x, axis, covered, size - covered), axes));
}

node *prepare_reduction(lowering *l, builder *b, ir_op op, node *x, axis_set axes) {
    int component = shape_component_axis(l->symbols, x->rank, shape_of(x));
    if (component != NO_AXIS) /* each block of a ragged step sees one component */
        return in_two_levels(b, op, x, axes, axes & ~axis_bit(component));
    double outputs = 1, volume = 1;
    int outermost = NO_AXIS, longest = NO_AXIS;
    bool keeps_last_axis = false;
    for (int i = 0; i < x->rank; i++) {
        int64_t size = typical(l, shape_of(x)[i]);
        if (size <= 1) continue;
        keeps_last_axis = !has_axis(axes, i);
        *(keeps_last_axis ? &outputs : &volume) *= (double)size;
        if (keeps_last_axis) continue;
        if (outermost == NO_AXIS) outermost = i;
        if (longest == NO_AXIS || size > typical(l, shape_of(x)[longest])) longest = i;
    }
    /* Threads that split a row of outputs would each read memory in short runs. */
    int threads = l->target->threads;
    double enough_outputs = threads * (keeps_last_axis ? OUTPUTS_PER_THREAD : PARTS_PER_THREAD / 4);
    if (!l->target->blocks_steps || threads == 1 || outputs >= enough_outputs || volume < LEAST_PARTIAL_VOLUME ||
        outputs * volume < LEAST_SPLIT_VOLUME)
        return ir_reduce(b, op, x, axes);

    int64_t outer_size = typical(l, shape_of(x)[outermost]);
    if (outer_size >= 4 * threads && volume / (double)outer_size >= LEAST_PARTIAL_VOLUME)
        return in_two_levels(b, op, x, axes, axes & ~axis_bit(outermost));
    int axis = outer_size >= PARTS_PER_THREAD * threads ? outermost : longest;
    extent size = shape_of(x)[axis];
    if (!is_constant(size) || x->rank == LZ_MAX_RANK) return ir_reduce(b, op, x, axes);
    int64_t parts = keeps_last_axis ? threads : PARTS_PER_THREAD * threads;
    int64_t part = size >= 64 * parts ? size / parts / 64 * 64 : size / parts;
    return part > 1 ? in_parts(b, op, x, axes, axis, part) : ir_reduce(b, op, x, axes);
}

typedef struct preparation {
    lowering *l;
    const node **last_readers;
    int *reader_counts;
} preparation;

static node *prepare_node(builder *b, const node *n, node *const *operands, void *user) {
    const preparation *p = user;
    if (n->op == OP_CONTRACT) {
        const node *reader = p->last_readers[n->id];
        return prepare_product(p->l, b, n, operands,
                               p->reader_counts[n->id] == 1 && reader->op == OP_VIEW ? reader : NULL);
    }
    if (op_table[n->op].class == CLASS_REDUCE)
        return prepare_reduction(p->l, b, n->op, operands[0], (axis_set)attributes_of(n)[0]);
    return ir_remake(b, n, operands);
}

graph prepare(lowering *l, const graph *g) {
    preparation p = {l, ARENA_NEW(&l->arena, const node *, g->node_count), ARENA_NEW(&l->arena, int, g->node_count)};
    for (int i = 0; i < g->node_count; i++)
        for (int k = 0; k < g->nodes[i]->arity; k++) {
            p.last_readers[g->nodes[i]->operands[k]->id] = g->nodes[i];
            p.reader_counts[g->nodes[i]->operands[k]->id]++;
        }
    return simplify(g, prepare_node, &p, &l->arena, &l->plan->arena);
}
