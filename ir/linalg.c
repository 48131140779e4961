/* The types of OP_LINALG, which follow from its table of methods. */
#include "ir/linalg.h"

#include "ir/rules.h"
#include "ir/shorthand.h"

/* LAPACK counts sizes and workspaces in 32 bits. */
enum { LONGEST_SIDE = 1 << 24, MOST_SPECTRAL_ELEMENTS = 1 << 28 };

#define LISTED(...) \
    { __VA_ARGS__ }
#define COUNTED(...) (int)COUNT_OF(((const char *[]){__VA_ARGS__}))

const method_info method_table[METHOD_COUNT] = {
#define X(NAME, word, operands, results) {word, LISTED operands, LISTED results, COUNTED operands, COUNTED results},
    LINALG_METHODS(X)
#undef X
};

lz_dtype place_dtype(const char *place, lz_dtype of_first_operand) {
    switch (*place) {
    case 'R': return real_dtype(of_first_operand);
    case 'C': return complex_dtype(of_first_operand);
    case 'I': return LZ_INT32;
    case 'L': return LZ_INT64;
    default: return of_first_operand;
    }
}

static extent size_named(symbols *s, char letter, node *const *operands) {
    switch (letter) {
    case 'm': return row_count(operands[0]);
    case 'n': return column_count(operands[0]);
    case 'k': return extent_minimum(s, row_count(operands[0]), column_count(operands[0]));
    case 'r': return column_count(operands[1]);
    default: return extent_of(1);
    }
}

static value_type place_type(symbols *s, const char *place, node *const *operands) {
    value_type type = type_of_node(operands[0]);
    type.dtype = place_dtype(place, type.dtype);
    type.rank -= 2;
    while (*++place) type.shape[type.rank++] = size_named(s, *place, operands);
    return type;
}

value_type linalg_result_type(symbols *s, const node *n, int index) {
    return place_type(s, method_table[method_of(n)].results[index], n->operands);
}

/* As with volume_is_allowed, a saved program needs no guard for a limit. */
static bool is_within(symbols *s, extent size, int64_t limit) {
    return extent_at_most(s, s->avoids_guards ? extent_of(extent_hint(s, size)) : size, limit);
}

const char *check_linalg(symbols *s, const node_parts *p) {
    if (p->attribute_count != 1 || p->attributes[0] < 0 || p->attributes[0] >= METHOD_COUNT)
        return "its method is unknown";
    linalg_method method = (linalg_method)p->attributes[0];
    const method_info *info = &method_table[method];
    if (p->arity != info->arity) return "it has the wrong number of operands";
    for (node *const *x = p->operands; x < p->operands + p->arity; x++) {
        if (!has_type(*x) || (*x)->rank < 2) return "an operand is not a matrix or a batch of them";
        if (is_ragged(s, row_count(*x)) || is_ragged(s, column_count(*x))) return "a matrix cannot be ragged";
        if (shape_component_axis(s, (*x)->rank, shape_of(*x)) >= (*x)->rank - 2)
            return "it cannot work across components";
        if (!is_within(s, row_count(*x), LONGEST_SIDE) || !is_within(s, column_count(*x), LONGEST_SIDE))
            return "a matrix may have at most 2^24 rows and columns";
    }
    const node *a = p->operands[0];
    if (method != METHOD_ROW_ORDER && (kind_of(a->dtype) < KIND_FLOAT || is_half(a->dtype)))
        return "it takes float32, float64, complex64 or complex128";
    for (int k = 0; k < p->arity; k++) {
        value_type type = place_type(s, info->operands[k], p->operands);
        if (!type_fits(s, p->operands[k], &type)) return "an operand's type does not fit its method";
    }
    bool is_spectral = method >= METHOD_EIGH && method != METHOD_LEAST_SQUARES;
    if (is_spectral && !is_within(s, extent_mul(s, row_count(a), column_count(a)), MOST_SPECTRAL_ELEMENTS))
        return "its method takes a matrix of at most 2^28 elements";
    for (int k = 0; k < info->result_count; k++) {
        value_type type = place_type(s, info->results[k], p->operands);
        if (!volume_is_allowed(s, shape_volume(s, type.rank, type.shape))) return "a result is too large";
    }
    return NULL;
}

node *ir_linalg(builder *b, linalg_method method, node *const *operands) {
    return ir_untyped(b, OP_LINALG, operands, method_table[method].arity, &(int64_t){method}, 1);
}

/* Rows past the last pivot are swapped with themselves. */
node *row_order(builder *b, node *pivots, extent rows) {
    if (!pivots) return NULL;
    int last = pivots->rank - 1;
    value_type column = type_of_node(pivots);
    column.shape[last] = rows;
    column.shape[last + 1] = extent_of(1);
    axis_map start;
    map_identity(&start, pivots->rank, shape_of(pivots));
    node *own_rows = with_constant(b, OP_ADD, ir_iota(b, LZ_INT32, column.rank, column.shape, last), 1);
    node *swaps = ir_update(b, own_rows, &start, pivots);
    swaps = ir_broadcast(b, swaps, column.rank + 1, column.shape, first_axes(column.rank));
    return ir_result(b, ir_linalg(b, METHOD_ROW_ORDER, &swaps), 0);
}
