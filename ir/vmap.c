/* vmap: each rule is the same primitive with one more axis in front, so nothing loops over the batch. */
#include "ir/control/transforms.h"
#include "ir/foreign.h"
#include "ir/linalg.h"
#include "ir/packed.h"

static void require_room(builder *b, int rank) {
    if (rank >= LZ_MAX_RANK)
        fail(b->failure, LZ_ERROR_LIMIT, "with its batch dimensions, a value would have more than %d", LZ_MAX_RANK);
}

static void batch_shape(builder *b, const node *n, extent size, extent *shape) {
    require_room(b, n->rank);
    shape[0] = size;
    memcpy(shape + 1, shape_of(n), sizeof(extent) * n->rank);
}

node *vmap_repeat(builder *b, node *x, extent size) {
    extent shape[LZ_MAX_RANK];
    batch_shape(b, x, size, shape);
    return ir_broadcast(b, x, x->rank + 1, shape, first_axes(x->rank) << 1);
}

static axis_map batch_map(builder *b, const node *n, extent size) {
    axis_map map;
    node_map(n, &map);
    require_room(b, map.rank);
    axis_map batched = {map.rank + 1, map.source_rank + 1, .sizes = {size}, .steps = {extent_of(1)}};
    for (int i = 0; i < map.rank; i++) {
        batched.sizes[i + 1] = map.sizes[i];
        batched.steps[i + 1] = map.steps[i];
        batched.sources[i + 1] = (int8_t)(map.sources[i] == NO_AXIS ? NO_AXIS : map.sources[i] + 1);
    }
    memcpy(batched.starts + 1, map.starts, sizeof(extent) * map.source_rank);
    return batched;
}

/* An operand that is not batched stays as it is, so the batch becomes rows of one larger product. */
static node *batch_contraction(builder *b, const node *n, node *const *operands, const bool *is_batched) {
    contraction c;
    node_contraction(n, &c);
    require_room(b, c.rank);
    return ir_contract_at(b, precision_of(n), operands[0], c.a << 1 | is_batched[0], operands[1],
                          c.b << 1 | is_batched[1], c.result << 1 | 1);
}

static node *batch_node(builder *b, const node *n, node **operands, const bool *is_batched, extent size) {
    if (n->op == OP_MARKER) return ir_slice(b, operands[0], 0, extent_of(0), size);
    if (n->op == OP_CONTRACT) return batch_contraction(b, n, operands, is_batched);
    bool has_more_rows = n->op == OP_QUANTIZED_PRODUCT && shares_its_weight(n, is_batched);
    for (int k = 0; k < n->arity && !has_more_rows; k++)
        if (!is_batched[k]) operands[k] = vmap_repeat(b, operands[k], size);
    if (n->op == OP_VIEW || n->op == OP_UPDATE) {
        axis_map map = batch_map(b, n, size);
        return n->op == OP_VIEW ? ir_view(b, operands[0], &map) : ir_update(b, operands[0], &map, operands[1]);
    }

    int64_t attributes[2] = {0};
    memcpy(attributes, attributes_of(n), sizeof(int64_t) * n->attribute_count);
    switch (n->op) {
    case OP_SUM:
    case OP_PROD:
    case OP_AMAX:
    case OP_AMIN:
    case OP_MERGE: attributes[0] <<= 1; break;
    case SCAN_OPS:
    case OP_GATHER:
    case SCATTER_OPS:
    case OP_FFT:
    case OP_ARGSORT: attributes[0]++; break;
    case OP_CAPTURED:
    case OP_CARRIED:
    case OP_SLICED:
    case OP_CHECK:
    case OP_QUANTIZED_PRODUCT: break;
    default:
        if (!is_pointwise(n->op)) fail(b->failure, LZ_ERROR_UNSUPPORTED, "%s has no vmap rule", op_table[n->op].name);
    }
    extent shape[LZ_MAX_RANK];
    batch_shape(b, n, size, shape);
    return ir_make(
        b, &(node_parts){n->op, n->dtype, n->rank + 1, n->arity, n->attribute_count, shape, operands, attributes});
}

static bool has_ragged_extent(const symbols *s, const tape *t) {
    for (const tape_entry *e = t->entries.items; e < t->entries.items + t->entries.count; e++)
        for (int i = 0; i < e->node->extent_count; i++)
            if (is_ragged(s, extent_in(e->node, i))) return true;
    return false;
}

static node *batch_entry(builder *b, const tape *t, int entry, node *const *values, extent size) {
    const tape_entry *e = &t->entries.items[entry];
    node *operands[MAX_OPERANDS] = {0};
    bool is_batched[MAX_OPERANDS] = {0};
    tape_operands(t, entry, values, operands);
    for (int k = 0; k < e->node->arity; k++) is_batched[k] = t->entries.items[e->operands[k]].is_inside;
    return batch_node(b, e->node, operands, is_batched, size);
}

node **tape_vmap(builder *b, const tape *t, extent *batch_size) {
    /* A symbolic size in front could be taken for the component axis. */
    if (t->entries.count && !is_constant(*batch_size) && has_ragged_extent(b->symbols, t))
        *batch_size = extent_of(extent_pin(b->symbols, *batch_size));
    node **values = tape_values(t, t->arena);
    for (int i = 0; i < t->entries.count; i++) {
        const tape_entry *e = &t->entries.items[i];
        if (!e->is_inside)
            values[i] = e->node;
        else if (is_control(e->node->op))
            control_batched(b, t, i, values, batch_size);
        else if (is_foreign(e->node->op))
            foreign_batched(b, t, i, values, *batch_size);
        else if (e->node->op == OP_LINALG)
            linalg_batched(b, t, i, values, *batch_size);
        else if (!is_left_to_another(e->node))
            values[i] = batch_entry(b, t, i, values, *batch_size);
    }
    return values;
}
