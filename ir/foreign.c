/* A foreign op's type rule, which its signature gives. */
#include "ir/foreign.h"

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

value_type foreign_result_type(symbols *s, const lz_foreign_op *op, node *const *operands, int index) {
    const foreign_parameter *result = op->places[op->arity + index];
    letters l = bind_letters(s, op, operands);
    value_type type = type_of_node(operands[0]);
    type.dtype = result->dtype;
    type.rank -= op->places[0]->rank;
    for (int i = 0; i < result->rank && type.rank <= LZ_MAX_RANK; i++) type.shape[type.rank++] = size_of(&l, result, i);
    return type;
}

node *ir_foreign(builder *b, const lz_foreign_op *op, node *const *operands) {
    for (int k = 0; k < op->arity; k++)
        if (!operands[k]) return NULL;
    int64_t serial = op->number;
    if (op->result_count > 1) return ir_untyped(b, OP_FOREIGN_SEVERAL, operands, op->arity, &serial, 1);
    value_type type = foreign_result_type(b->symbols, op, operands, 0);
    return ir_make(b, &(node_parts){OP_FOREIGN, type.dtype, type.rank, op->arity, 1, type.shape, operands, &serial});
}

void foreign_results(builder *b, node *n, node **results) {
    for (int k = 0; n && k < foreign_of(n)->result_count; k++) results[k] = has_type(n) ? n : ir_result(b, n, k);
}

/* `batch` has the sizes that come before every core. */
static const char *check_place(letters *l, const foreign_parameter *place, const value_type *type, int batch_rank,
                               const extent *batch) {
    symbols *s = l->symbols;
    if (type->rank > LZ_MAX_RANK || type->rank != batch_rank + place->rank) return "a rank does not fit its signature";
    if (type->dtype != place->dtype) return "a dtype does not fit its signature";
    if (shape_component_axis(s, type->rank, type->shape) >= batch_rank) return "it cannot work across components";
    for (int i = 0; i < type->rank; i++) {
        extent size = i < batch_rank ? batch[i] : size_of(l, place, i - batch_rank);
        if (!size_fits(s, type->shape[i], size) ||
            (i >= batch_rank && is_ragged(s, size) != is_ragged(s, type->shape[i])))
            return "the sizes do not fit its signature";
        if (!extent_at_most(s, 0, size)) return "a size is negative";
    }
    return NULL;
}

const char *check_foreign(symbols *s, const node_parts *p) {
    const lz_foreign_op *op = p->attribute_count == 1 ? foreign_numbered(p->attributes[0]) : NULL;
    if (!op) return "it is not registered";
    if (p->arity != op->arity) return "it has the wrong number of operands";
    if ((op->result_count > 1) != (p->op == OP_FOREIGN_SEVERAL)) return "its signature has another number of results";
    int batch_rank = p->operands[0]->rank - op->places[0]->rank;
    for (int k = 0; k < op->arity; k++) {
        if (!has_type(p->operands[k])) return "an operand is not one value";
        if (batch_rank < 0 || p->operands[k]->rank != batch_rank + op->places[k]->rank)
            return "a rank does not fit its signature";
    }
    bool has_one = op->result_count == 1;
    if (has_one && p->rank != batch_rank + op->places[op->arity]->rank) return "a rank does not fit its signature";
    letters l = bind_letters(s, op, p->operands);
    for (int k = 0; k < op->arity + op->result_count; k++) {
        value_type type = {p->dtype, p->rank};
        if (k < op->arity)
            type = type_of_node(p->operands[k]);
        else if (has_one)
            for (int i = 0; i < p->rank; i++) type.shape[i] = p->shape[i];
        else
            type = foreign_result_type(s, op, p->operands, k - op->arity);
        const char *wrong =
            check_place(&l, op->places[k], &type, batch_rank, has_one ? p->shape : shape_of(p->operands[0]));
        if (wrong) return wrong;
        if (!has_one && !extent_at_most(s, shape_volume(s, type.rank, type.shape), LZ_MAX_ELEMENTS))
            return "a result is too large";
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
