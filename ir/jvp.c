/* Forward mode: the tangent of a linear op is that op on tangents. */
#include "ir/control/transforms.h"
#include "ir/derivatives.h"
#include "ir/foreign.h"
#include "ir/linalg.h"
#include "ir/packed.h"
#include "ir/shorthand.h"

/* Products keep their operands' dtype, which is what the libraries are fast in. */
static node *contraction_tangent(builder *b, const site *s, int operand, node *tangent) {
    node *operands[] = {s->operands[0], s->operands[1]};
    operands[operand] = ir_cast(b, tangent, operands[operand]->dtype);
    return ir_remake(b, s->node, operands);
}

/* An extreme ignores the tangents of elements that do not attain it, even infinite ones. */
static node *reduction_tangent(builder *b, const site *s, node *tangent) {
    node *weights = reduction_weights(b, s), *terms = ir_binary(b, OP_MUL, tangent, weights);
    node *zero = ir_constant_like(b, weights, 0);
    if (s->node->op != OP_PROD) terms = ir_where(b, ir_binary(b, OP_EQ, weights, zero), zero, terms);
    return ir_reduce(b, OP_SUM, terms, (axis_set)attributes_of(s->node)[0]);
}

static node *linear_tangent(builder *b, const site *s, node *const *tangents) {
    const node *n = s->node;
    node *operands[MAX_OPERANDS];
    for (int k = 0; k < n->arity; k++)
        operands[k] =
            has_derivative(s->operands[k]) ? derivative_or_zeros(b, tangents[k], s->operands[k]) : s->operands[k];
    return ir_make(b, &(node_parts){n->op, widened(n->dtype), n->rank, n->arity, n->attribute_count, shape_of(n),
                                    operands, attributes_of(n)});
}

/* The two terms are joined before they are divided, or a divisor of 0 would give infinity minus infinity. */
static node *quotient_tangent(builder *b, const site *s, node *const *tangents) {
    return pointwise_tangent(b, s, 0, minus(b, tangents[0], product(b, tangents[1], widen(b, s->result))));
}

/* At least one of the operands' tangents is not zero. */
static node *tangent_of(builder *b, const site *s, node *const *tangents) {
    ir_op op = s->node->op;
    switch (op) {
    case OP_WHERE:
    case OP_SUM:
    case OP_CUMSUM:
    case OP_FFT:
    case OP_VIEW:
    case OP_MERGE:
    case OP_UPDATE:
    case OP_GATHER:
    case OP_SCATTER:
    case OP_SCATTER_ADD: return linear_tangent(b, s, tangents);
    case OP_CUMPROD ... OP_CUMMIN: return scan_tangent(b, s, tangents[0]);
    case OP_SCATTER_MUL ... OP_SCATTER_MIN: return combining_scatter_tangent(b, s, tangents);
    case OP_PROD:
    case OP_AMAX:
    case OP_AMIN: return reduction_tangent(b, s, tangents[0]);
    case OP_QUANTIZED_PRODUCT: return quantized_tangent(b, s, tangents);
    default: break;
    }
    if (op == OP_DIV && tangents[0] && tangents[1]) return quotient_tangent(b, s, tangents);
    node *sum = NULL;
    for (int k = 0; k < s->node->arity; k++)
        if (tangents[k])
            derivative_add(b, &sum, s->node,
                           op == OP_CONTRACT ? contraction_tangent(b, s, k, tangents[k])
                                             : pointwise_tangent(b, s, k, tangents[k]));
    return sum;
}

static void add_tangent(builder *b, const tape *t, int entry, node *const *primals, node **tangents) {
    const tape_entry *e = &t->entries.items[entry];
    node *of_operands[MAX_OPERANDS] = {0};
    bool moves = false;
    for (int k = 0; k < e->node->arity; k++) moves |= (of_operands[k] = tangents[e->operands[k]]) != NULL;
    site s = site_of(t, primals, entry);
    if (moves) tangents[entry] = tangent_of(b, &s, of_operands);
}

void tape_jvp(builder *b, const tape *t, node *const *primals, node **tangents) {
    for (int i = 0; i < t->entries.count; i++) {
        const tape_entry *e = &t->entries.items[i];
        if (!e->is_inside || e->node->op == OP_MARKER || is_left_to_another(e->node)) continue;
        if (is_control(e->node->op))
            control_tangents(b, t, i, primals[i], tangents);
        else if (is_foreign(e->node->op))
            foreign_tangents(b, t, i, primals[i], tangents);
        else if (e->node->op == OP_LINALG)
            linalg_tangents(b, t, i, primals, tangents);
        else if (has_derivative(e->node))
            add_tangent(b, t, i, primals, tangents);
    }
    tape_backdate(t, tangents);
}
