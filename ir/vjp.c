/* Reverse mode: one backward loop, in which each node adds to its operands' cotangents. */
#include "ir/adjoints.h"
#include "ir/control/transforms.h"
#include "ir/foreign.h"
#include "ir/fourier.h"
#include "ir/linalg.h"
#include "ir/packed.h"
#include "ir/recompute.h"
#include "ir/simplify.h"
#include "ir/writes.h"

static node *contraction_cotangent(builder *b, const site *s, int operand, node *cotangent, double least_copied) {
    contraction c;
    node_contraction(s->node, &c);
    node *other = ir_conjugate(b, s->operands[!operand]);
    cotangent = ir_cast(b, cotangent, other->dtype);
    matmul_precision precision = precision_of(s->node);
    node *n = operand ? ir_contract_at(b, precision, other, c.a, cotangent, c.result, c.b)
                      : ir_contract_at(b, precision, cotangent, c.result, other, c.b, c.a);
    return with_recomputed_factor(b, n, least_copied);
}

/* What a view broadcasts is summed, and a product takes that sum into its own. */
static node *view_cotangent(builder *b, const axis_map *map, node *cotangent, double least_copied) {
    if (cotangent->op == OP_CONTRACT) return cotangent;
    return recomputed_for_sum(b, cotangent, map_broadcast_axes(map), least_copied);
}

static node *update_cotangent(builder *b, const site *s, int operand, node *cotangent) {
    axis_map map;
    node_map(s->node, &map);
    if (operand) return read_region(b, cotangent, &map);
    return ir_update(b, cotangent, &map, derivative_or_zeros(b, NULL, s->operands[1]));
}

/* Of the values that a plain scatter sends to one place, only the last has any effect. */
static node *scatter_cotangent(builder *b, const site *s, int operand, node *cotangent) {
    int axis = (int)attributes_of(s->node)[0];
    node *index = s->operands[1];
    if (s->node->op == OP_SCATTER_ADD) return operand ? ir_gather(b, cotangent, index, axis) : cotangent;
    node *zeros = derivative_or_zeros(b, NULL, s->operands[2]);
    if (!operand) return ir_scatter(b, OP_SCATTER, cotangent, index, zeros, axis);
    node *gathered = ir_gather(b, cotangent, index, axis);
    if (extent_is(shape_of(index)[axis], 1)) return gathered;
    node *turn = ir_iota(b, LZ_INT64, index->rank, shape_of(index), axis);
    node *unwritten = ir_constant(b, LZ_INT64, cotangent->rank, shape_of(cotangent), (number){0});
    node *last_turn = ir_gather(b, ir_scatter(b, OP_SCATTER, unwritten, index, turn, axis), index, axis);
    return ir_where(b, ir_binary(b, OP_EQ, turn, last_turn), gathered, zeros);
}

/* For the ops whose contribution does not depend on what the operand has gathered so far. */
static node *cotangent_of(builder *b, const site *s, int operand, node *cotangent) {
    switch (s->node->op) {
    case OP_SUM: return unreduce(b, s, cotangent);
    case OP_PROD:
    case OP_AMAX:
    case OP_AMIN: return ir_binary(b, OP_MUL, unreduce(b, s, cotangent), reduction_weights(b, s));
    case SCAN_OPS: return scan_cotangent(b, s, cotangent);
    case OP_SCATTER_MUL ... OP_SCATTER_MIN: return combining_scatter_cotangent(b, s, operand, cotangent);
    case OP_FFT: return fft_cotangent(b, s, cotangent);
    case OP_MERGE: return ir_reshape(b, cotangent, s->operands[0]->rank, shape_of(s->operands[0]));
    case OP_QUANTIZED_PRODUCT: return quantized_cotangent(b, s, operand, cotangent);
    case OP_UPDATE: return update_cotangent(b, s, operand, cotangent);
    case OP_SCATTER:
    case OP_SCATTER_ADD: return scatter_cotangent(b, s, operand, cotangent);
    default: return pointwise_cotangent(b, s, operand, cotangent);
    }
}

/* Each read of a few elements may have a merge of its own. That borrows what its operand has gathered so far, and hands
 * it back when its turn comes, so that a loop of such reads adds into one tensor and not into one each. */
static void borrow_sum(builder *b, const tape *t, int entry, node **cotangents, bool only_if_written) {
    const tape_entry *e = &t->entries.items[entry];
    if (e->node->op != OP_MERGE || cotangents[entry] || !cotangents[e->operands[0]]) return;
    node *sum = beneath_reshapes(b->symbols, cotangents[e->operands[0]]);
    if (only_if_written && !is_write(sum)) return;
    cotangents[entry] = ir_reshape(b, sum, e->node->rank, shape_of(e->node));
    cotangents[e->operands[0]] = NULL;
}

static void add_through_gather(builder *b, const tape *t, int entry, const site *s, node **cotangents) {
    int table_entry = t->entries.items[entry].operands[0], axis = (int)attributes_of(s->node)[0];
    const tape_entry *table = &t->entries.items[table_entry];
    node *index = s->operands[1], *cotangent = cotangents[entry];
    borrow_sum(b, t, table->node->op == OP_VIEW ? table->operands[0] : table_entry, cotangents, false);
    if (table->node->op == OP_VIEW) {
        axis_map map;
        node_map(table->node, &map);
        node **sum = &cotangents[table->operands[0]];
        if (add_through_shared_table(b, sum, t->entries.items[table->operands[0]].node, &map, index, axis, cotangent))
            return;
        if (*sum && is_dense(b->symbols, *sum) && is_dense(b->symbols, table->node) &&
            map_is_injective(b->symbols, &map)) {
            node *region = ir_scatter(b, OP_SCATTER_ADD, ir_view(b, *sum, &map), index, cotangent, axis);
            *sum = ir_update(b, *sum, &map, region);
            return;
        }
    }
    node *sums = derivative_or_zeros(b, cotangents[table_entry], table->node);
    cotangents[table_entry] = ir_scatter(b, OP_SCATTER_ADD, sums, index, cotangent, axis);
}

void tape_vjp(builder *b, const tape *t, node *const *primals, node **cotangents) {
    double least_copied = least_recomputed(b->symbols, t);
    for (int i = t->entries.count - 1; i >= 0; i--) {
        const tape_entry *e = &t->entries.items[i];
        if (e->is_inside && is_control(e->node->op)) control_cotangents(b, t, i, primals[i], cotangents);
        if (e->is_inside && is_foreign(e->node->op)) foreign_cotangents(b, t, i, primals[i], cotangents);
        if (e->is_inside && e->node->op == OP_LINALG) linalg_cotangents(b, t, i, primals, cotangents);
        if (!cotangents[i] || !e->is_inside || is_foreign(e->node->op) || is_left_to_another(e->node)) continue;
        site s = site_of(t, primals, i);
        for (int k = 0; k < e->node->arity; k++) {
            const tape_entry *operand = &t->entries.items[e->operands[k]];
            if (!operand->is_inside || !has_derivative(operand->node)) continue;
            node **sum = &cotangents[e->operands[k]];
            if (e->node->op == OP_VIEW) {
                axis_map map;
                node_map(e->node, &map);
                borrow_sum(b, t, e->operands[k], cotangents, true);
                add_through_map(b, sum, operand->node, &map, view_cotangent(b, &map, cotangents[i], least_copied));
            } else if (e->node->op == OP_CONTRACT) {
                derivative_add(b, sum, operand->node, contraction_cotangent(b, &s, k, cotangents[i], least_copied));
            } else if (e->node->op == OP_GATHER) {
                add_through_gather(b, t, i, &s, cotangents);
            } else {
                derivative_add(b, sum, operand->node, cotangent_of(b, &s, k, cotangents[i]));
            }
        }
    }
}
