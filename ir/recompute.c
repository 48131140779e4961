#include "ir/recompute.h"

#include "ir/contractions.h"
#include "ir/shorthand.h"

enum {
    MOST_STORED = 1 << 22,        /* elements of all wide products together, since storing them is the quicker way */
    LEAST_COPIED = 1 << 18,       /* elements of one of them, once there are more than that */
    LEAST_GROWTH = 5,             /* of a wide product over its two factors together */
    LEAST_CONSUMER_SHRINKAGE = 2, /* of a consumer's other factor and result together, from what is copied for it */
    LONGEST_SUM = 256,            /* which bounds the cost of making each element again */
    MOST_NODES = 128,
};

/* A node's axes in a new order, with unused entries 0 so that two orders compare as bytes. */
typedef struct axis_order {
    int axes[LZ_MAX_RANK];
} axis_order;

typedef struct copier {
    builder *builder;
    double volume; /* of the value to copy */
    bool is_futile;
    int count;
    struct visit {
        const node *original;
        axis_order order;
        node *copy;
    } visits[MOST_NODES];
} copier;

static bool is_wide_product(const symbols *s, const node *n) {
    if (n->op != OP_CONTRACT || kind_of(n->dtype) != KIND_FLOAT) return false;
    contraction c;
    node_contraction(n, &c);
    double terms = 1, factors = typical_elements(s, n->operands[0]) + typical_elements(s, n->operands[1]);
    for (int i = 0; i < c.rank; i++)
        if (!has_axis(c.result, i)) terms *= (double)extent_hint(s, c.sizes[i]);
    return terms <= LONGEST_SUM && typical_elements(s, n) >= LEAST_GROWTH * factors;
}

double least_recomputed(const symbols *s, const tape *t) {
    double total = 0;
    for (const tape_entry *e = t->entries.items; e < t->entries.items + t->entries.count; e++)
        if (is_wide_product(s, e->node)) total += typical_elements(s, e->node);
    return total < MOST_STORED ? MOST_STORED : LEAST_COPIED;
}

/* Equal nodes are merged, but scalars never are. So a factor times a scalar 1 makes a product of its own. */
static node *copy_product(builder *b, const node *n, const axis_order *order) {
    contraction c;
    node_contraction(n, &c);
    int result_axes[LZ_MAX_RANK], axes[LZ_MAX_RANK], kept = 0, placed = n->rank;
    for (int i = 0; i < c.rank; i++) {
        if (has_axis(c.result, i))
            result_axes[kept++] = i;
        else
            axes[placed++] = i;
    }
    for (int i = 0; i < n->rank; i++) axes[i] = result_axes[order->axes[i]];

    /* The factor with the rows is the one that a block needs only its own part of. */
    node *factors[] = {n->operands[0], n->operands[1]};
    int rows = 0;
    while (rows < n->rank - 1 && (has_axis(c.a & c.b, axes[rows]) || extent_is(c.sizes[axes[rows]], 1))) rows++;
    node **marked = &factors[!has_axis(c.a, axes[rows])], *x = *marked;
    *marked = product(b, x, ir_scalar(b, x->dtype, x->rank, shape_of(x), (number){.real = 1}));
    return ir_contract_in_order(b, &c, factors[0], factors[1], axes);
}

static node *copy_in_order(copier *c, node *n, const axis_order *order);

/* The view's source is copied with its axes in the order in which the view now meets them. */
static node *copy_view(copier *c, const node *n, const axis_order *order) {
    axis_map own, permutation, map, back, moved;
    node_map(n, &own);
    map_permutation(&permutation, n->rank, shape_of(n), order->axes);
    map_compose(c->builder->symbols, &permutation, &own, &map);

    axis_order source_order = {0};
    axis_set placed = 0;
    for (int i = 0; i < map.rank + map.source_rank; i++) {
        int axis = i < map.rank ? map.sources[i] : i - map.rank;
        if (axis == NO_AXIS || has_axis(placed, axis)) continue;
        source_order.axes[count_axes(placed)] = axis;
        placed |= axis_bit(axis);
    }
    node *source = copy_in_order(c, n->operands[0], &source_order);
    if (!source) return NULL;
    int inverse[LZ_MAX_RANK];
    for (int i = 0; i < source->rank; i++) inverse[source_order.axes[i]] = i;
    map_permutation(&back, source->rank, shape_of(source), inverse);
    map_compose(c->builder->symbols, &map, &back, &moved);
    return ir_view(c->builder, source, &moved);
}

/* A copy may differ from the original in its last bits, so it need not equal a maximum that was taken of that. */
static bool needs_the_same_bits(const node *n) {
    if (op_table[n->op].class != CLASS_COMPARE) return false;
    for (int k = 0; k < n->arity; k++)
        if (n->operands[k]->op == OP_CONSTANT || n->operands[k]->op == OP_SCALAR) return false;
    return true;
}

static node *copy_pointwise(copier *c, const node *n, const axis_order *order) {
    node *operands[MAX_OPERANDS] = {0};
    bool has_copy = false;
    for (int k = 0; k < n->arity; k++) has_copy |= (operands[k] = copy_in_order(c, n->operands[k], order)) != NULL;
    if (!has_copy) return NULL;
    c->is_futile |= needs_the_same_bits(n);
    for (int k = 0; k < n->arity; k++)
        if (!operands[k]) operands[k] = ir_permute(c->builder, n->operands[k], order->axes);
    extent shape[LZ_MAX_RANK];
    for (int i = 0; i < n->rank; i++) shape[i] = shape_of(n)[order->axes[i]];
    return ir_make(c->builder, &(node_parts){n->op, n->dtype, n->rank, n->arity, .shape = shape, .operands = operands});
}

/* A copy of `n` with its axes in `order`, or NULL if it is not made from a wide product element by element. */
static node *copy_in_order(copier *c, node *n, const axis_order *order) {
    builder *b = c->builder;
    if (2 * typical_elements(b->symbols, n) <= c->volume || (!n->arity && n->op != OP_INPUT)) return NULL;
    for (const struct visit *v = c->visits; v < c->visits + c->count; v++)
        if (v->original == n && !memcmp(&v->order, order, sizeof *order)) return v->copy;
    c->is_futile |= c->count == MOST_NODES;
    if (c->is_futile) return NULL;
    struct visit *v = &c->visits[c->count++];
    *v = (struct visit){n, *order};
    if (n->op == OP_VIEW)
        v->copy = copy_view(c, n, order);
    else if (is_pointwise(n->op))
        v->copy = copy_pointwise(c, n, order);
    else if (is_wide_product(b->symbols, n))
        v->copy = copy_product(b, n, order);
    else /* something as large is stored in any case, unless it is only a mask */
        c->is_futile |= n->dtype != LZ_BOOL;
    return v->copy;
}

/* The summed axes go last, so that a block of the others is a tile of whole rows. */
node *recomputed_for_sum(builder *b, node *x, axis_set axes, double least) {
    double volume = typical_elements(b->symbols, x);
    int component = shape_component_axis(b->symbols, x->rank, shape_of(x));
    if (volume < least || !axes || (component != NO_AXIS && has_axis(axes, component))) return x;
    axis_order order = {0};
    int back[LZ_MAX_RANK];
    order_by_groups((axis_set[]){~axes, axes}, 2, x->rank, order.axes);
    for (int i = 0; i < x->rank; i++) back[order.axes[i]] = i;
    copier c = {b, volume};
    node *copy = copy_in_order(&c, x, &order);
    return copy && !c.is_futile ? ir_permute(b, copy, back) : x;
}

/* The contraction `c` with the axes that `large` alone has as its rows, and stored flat. That keeps it out of its
 * consumer's step, whose blocks need not be blocks of those rows. */
static node *in_a_step_of_its_own(builder *b, const contraction *c, node *const *factors, axis_set large) {
    axis_set batch = c->a & c->b & c->result;
    axis_set groups[] = {batch, c->result & large & ~batch, c->result & ~large, ~c->result};
    int order[LZ_MAX_RANK], back[LZ_MAX_RANK];
    order_by_groups(groups, COUNT_OF(groups), c->rank, order);
    node *n = ir_contract_in_order(b, c, factors[0], factors[1], order);
    for (int i = 0; i < n->rank; i++) back[place_in(c->result, order[i])] = i;
    node *flat = n->rank ? ir_merge(b, n, first_axes(n->rank - 1)) : n;
    return ir_permute(b, ir_reshape(b, flat, n->rank, shape_of(n)), back);
}

node *with_recomputed_factor(builder *b, node *n, double least) {
    node *factors[] = {n->operands[0], n->operands[1]};
    int large = typical_elements(b->symbols, factors[1]) > typical_elements(b->symbols, factors[0]);
    node *x = factors[large];
    double rest = typical_elements(b->symbols, factors[!large]) + typical_elements(b->symbols, n);
    if (typical_elements(b->symbols, x) < LEAST_CONSUMER_SHRINKAGE * rest) return n;
    contraction c;
    node_contraction(n, &c);
    factors[large] = recomputed_for_sum(b, x, places_in(large ? c.b : c.a, ~c.result), least);
    return factors[large] == x ? n : in_a_step_of_its_own(b, &c, factors, large ? c.b : c.a);
}
