/* A foreign op's type rule, which its signature gives, and its rules under the transforms. */
#include "ir/foreign.h"

#include "ir/derivatives.h"
#include "ir/rules.h"

/* What each letter of a signature stands for in one node. */
typedef struct letters {
    symbols *symbols;
    const lz_foreign_op *op;
    extent values[SIZE_LETTERS];
} letters;

static const extent *core_of(const node *operand, const foreign_parameter *p) {
    return shape_of(operand) + operand->rank - p->rank;
}

static letters bind_letters(symbols *s, const lz_foreign_op *op, node *const *operands) {
    letters l = {s, op};
    for (int k = 0; k < op->arity; k++)
        for (int i = 0; i < op->places[k]->rank; i++) {
            int letter = extent_atom(&op->symbols, op->places[k]->sizes[i]);
            if (letter >= 0) l.values[letter] = common_size(core_of(operands[k], op->places[k])[i], l.values[letter]);
        }
    return l;
}

static extent size_of(letters *l, const foreign_parameter *p, int axis) {
    return extent_import(l->symbols, &l->op->symbols, p->sizes[axis], l->values);
}

node *ir_foreign(builder *b, const lz_foreign_op *op, node *const *operands) {
    for (int k = 0; k < op->arity; k++)
        if (!operands[k]) return NULL;
    const foreign_parameter *result = foreign_result(op);
    int batch = operands[0]->rank - op->places[0]->rank;
    letters l = bind_letters(b->symbols, op, operands);
    extent shape[2 * LZ_MAX_RANK];
    memcpy(shape, shape_of(operands[0]), sizeof(extent) * batch);
    for (int i = 0; i < result->rank; i++) shape[batch + i] = size_of(&l, result, i);
    return ir_make(b, &(node_parts){OP_FOREIGN, result->dtype, batch + result->rank, op->arity, 1, shape, operands,
                                    &(int64_t){op->number}});
}

const char *check_foreign(symbols *s, const node_parts *p) {
    const lz_foreign_op *op = p->attribute_count == 1 ? foreign_numbered(p->attributes[0]) : NULL;
    if (!op) return "it is not registered";
    if (p->arity != op->arity) return "it has the wrong number of operands";
    int batch = p->rank - foreign_result(op)->rank;
    for (int k = 0; k < op->arity; k++)
        if (batch < 0 || p->operands[k]->rank != batch + op->places[k]->rank)
            return "a rank does not fit its signature";
    letters l = bind_letters(s, op, p->operands);
    for (int k = 0; k <= op->arity; k++) {
        const foreign_parameter *place = op->places[k];
        const extent *shape = k < op->arity ? shape_of(p->operands[k]) : p->shape;
        if ((k < op->arity ? p->operands[k]->dtype : p->dtype) != place->dtype)
            return "a dtype does not fit its signature";
        if (shape_component_axis(s, batch + place->rank, shape) >= batch) return "it cannot work across components";
        for (int i = 0; i < batch + place->rank; i++) {
            extent size = i < batch ? p->shape[i] : size_of(&l, place, i - batch);
            if (!size_fits(s, shape[i], size) || (i >= batch && is_ragged(s, size) != is_ragged(s, shape[i])))
                return "the sizes do not fit its signature";
        }
    }
    for (const foreign_parameter *q = op->parameters; q < op->parameters + op->parameter_count; q++)
        if (q->passing == PASS_SIZE && q->dtype == LZ_INT32 &&
            !(extent_at_most(s, INT32_MIN, size_of(&l, q, 0)) && extent_at_most(s, size_of(&l, q, 0), INT32_MAX)))
            return "a size does not fit in an int32";
    return NULL;
}

void foreign_sizes(symbols *s, const node *n, extent *values) {
    letters l = bind_letters(s, foreign_of(n), n->operands);
    for (int i = 0; i < l.op->parameter_count; i++)
        values[i] = l.op->parameters[i].passing == PASS_SIZE ? size_of(&l, &l.op->parameters[i], 0) : extent_of(0);
}

/* ---- Transforms ---- */

/* Calls a derivative rule on the operands, the result and `extras`. It gives something like the result,
 * or with `per_operand` something like each operand. */
static void differentiate(builder *b, const site *s, lz_function rule, node *const *extras, int extra_count,
                          bool per_operand, node **results) {
    const lz_foreign_op *op = foreign_of(s->node);
    node *arguments[2 * MAX_OPERANDS + 1];
    node_parts likes[MAX_OPERANDS];
    for (int k = 0; k < op->arity; k++) {
        const node *like = per_operand ? s->operands[k] : s->result;
        likes[k] = (node_parts){.dtype = widened(like->dtype), .rank = like->rank, .shape = shape_of(like)};
        if (!extra_count) likes[k].dtype = widened(s->result->dtype);
        arguments[k] = s->operands[k];
    }
    arguments[op->arity] = s->result;
    for (int i = 0; i < extra_count; i++) arguments[op->arity + 1 + i] = extras[i];
    op->run_rule(b, op, rule, arguments, op->arity + 1 + extra_count, likes, per_operand ? op->arity : 1, results);
}

static void find_partials(builder *b, const site *s, const char *other_rule, node **partials) {
    const lz_foreign_op *op = foreign_of(s->node);
    if (!op->host.partials.call)
        fail(b->failure, LZ_ERROR_UNSUPPORTED, "the foreign op %s has no %s rule", op->name, other_rule);
    differentiate(b, s, op->host.partials, NULL, 0, true, partials);
}

node *foreign_tangent(builder *b, const site *s, node *const *tangents) {
    const lz_foreign_op *op = foreign_of(s->node);
    node *each[MAX_OPERANDS], *sum = NULL;
    if (op->host.jvp.call) {
        for (int k = 0; k < op->arity; k++) each[k] = derivative_value(b, tangents[k], s->operands[k]);
        differentiate(b, s, op->host.jvp, each, op->arity, false, &sum);
        return sum;
    }
    find_partials(b, s, "jvp", each);
    for (int k = 0; k < op->arity; k++)
        if (tangents[k])
            derivative_add(b, &sum, s->node, ir_binary(b, OP_MUL, ir_cast(b, tangents[k], each[k]->dtype), each[k]));
    return sum;
}

void foreign_cotangents(builder *b, const site *s, node *cotangent, node **cotangents) {
    const lz_foreign_op *op = foreign_of(s->node);
    if (op->host.vjp.call) {
        differentiate(b, s, op->host.vjp, (node *[]){derivative_value(b, cotangent, s->result)}, 1, true, cotangents);
        return;
    }
    find_partials(b, s, "vjp", cotangents);
    for (int k = 0; k < op->arity; k++) cotangents[k] = ir_binary(b, OP_MUL, cotangent, ir_conjugate(b, cotangents[k]));
}

node *foreign_batched(builder *b, const node_parts *batched) {
    const lz_foreign_op *op = foreign_numbered(batched->attributes[0]);
    if (!op->host.vmap.call) return ir_make(b, batched);
    node *result;
    op->run_rule(b, op, op->host.vmap, batched->operands, op->arity, batched, 1, &result);
    return result;
}
