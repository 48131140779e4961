/* OP_LINALG under the transforms.
 *
 * A factorisation has one rule, for its tangents. Those are linear in the operand's tangent, so reverse mode takes the
 * vjp of that rule. The results of a factorisation that has a choice of phase move as PyTorch's do. */
#include "ir/derivatives.h"
#include "ir/linalg.h"
#include "ir/shorthand.h"

/* ---- Matrices ---- */

static node *matmul(builder *b, node *x, node *y) {
    int rank = x->rank - 2;
    axis_set batch = first_axes(rank), rows = axis_bit(rank), depth = rows << 1, columns = rows << 2;
    return ir_contract(b, x, batch | rows | depth, y, batch | depth | columns, batch | rows | columns);
}

static node *transposed(builder *b, node *x) {
    return ir_move_axis(b, x, x->rank - 1, x->rank - 2);
}

static node *adjoint(builder *b, node *x) {
    return ir_conjugate(b, transposed(b, x));
}

static node *plus_adjoint(builder *b, node *x) {
    return plus(b, x, adjoint(b, x));
}

static node *real_part(builder *b, node *x) {
    return ir_cast(b, x, real_dtype(x->dtype));
}

/* Whether `row op column`, at each place of `x`. */
static node *places(builder *b, const node *x, ir_op op) {
    node *rows = ir_iota(b, LZ_INT32, x->rank, shape_of(x), x->rank - 2);
    return ir_binary(b, op, rows, ir_iota(b, LZ_INT32, x->rank, shape_of(x), x->rank - 1));
}

static node *zero_where(builder *b, node *x, ir_op op) {
    return replaced(b, x, places(b, x, op), 0);
}

static node *lower(builder *b, node *x) {
    return zero_where(b, x, OP_LT);
}

static node *strictly_lower(builder *b, node *x) {
    return zero_where(b, x, OP_LE);
}

static node *upper(builder *b, node *x) {
    return ir_where(b, places(b, x, OP_LE), x, ir_constant_like(b, x, 0));
}

static node *column_sums(builder *b, node *x) {
    return ir_reduce(b, OP_SUM, x, axis_bit(x->rank - 2));
}

static node *diagonal(builder *b, node *x) {
    return column_sums(b, zero_where(b, x, OP_NE));
}

/* The imaginary part of the diagonal, times i. */
static node *diagonal_phase(builder *b, node *x) {
    return zero_where(b, minus(b, x, ir_cast(b, real_part(b, x), x->dtype)), OP_NE);
}

/* Matrices like `like` in which each row is `vector`. */
static node *in_each_row(builder *b, node *vector, const node *like) {
    axis_set kept = first_axes(like->rank) & ~axis_bit(like->rank - 2);
    return ir_broadcast(b, ir_cast(b, vector, like->dtype), like->rank, shape_of(like), kept);
}

static node *columns_scaled(builder *b, node *x, node *factors) {
    return product(b, x, in_each_row(b, factors, x));
}

/* x[i, j] / (values[j] - values[i]) off the diagonal, and 0 on it. */
static node *over_gaps(builder *b, node *x, node *values) {
    node *across = in_each_row(b, values, x), *gaps = minus(b, across, transposed(b, across));
    return ratio(b, zero_where(b, x, OP_EQ), replaced(b, gaps, places(b, x, OP_EQ), 1));
}

static axis_map block_of(const node *x, extent top, extent left, extent rows, extent columns) {
    axis_map map;
    map_identity(&map, x->rank, shape_of(x));
    map.starts[x->rank - 2] = top, map.sizes[x->rank - 2] = rows;
    map.starts[x->rank - 1] = left, map.sizes[x->rank - 1] = columns;
    return map;
}

static node *corner(builder *b, node *x, extent rows, extent columns) {
    axis_map map = block_of(x, extent_of(0), extent_of(0), rows, columns);
    return ir_view(b, x, &map);
}

static node *with_block(builder *b, node *x, extent top, extent left, node *block) {
    axis_map map = block_of(x, top, left, row_count(block), column_count(block));
    return ir_update(b, x, &map, block);
}

/* `x` in the corner of zeros that have the shape of `like`. */
static node *padded_like(builder *b, node *x, const node *like) {
    return with_block(b, ir_constant_like(b, like, 0), extent_of(0), extent_of(0), x);
}

static node *solved(builder *b, linalg_method method, node *a, node *right_side) {
    return ir_result(b, ir_linalg(b, method, (node *[]){a, right_side}), 0);
}

/* x times the inverse of the upper triangle of `u`. */
static node *over_upper(builder *b, node *x, node *u) {
    return transposed(b, solved(b, METHOD_SOLVE_LOWER, transposed(b, u), transposed(b, x)));
}

/* ---- Tangents ---- */

/* A node with the values that its operands and results took. */
typedef struct factored {
    linalg_method method;
    node *const *operands;
    node *results[MOST_LINALG_RESULTS];
} factored;

static factored with_results(builder *b, node *n) {
    factored f = {method_of(n), n->operands};
    for (int k = 0; k < method_table[f.method].result_count; k++) f.results[k] = ir_result(b, n, k);
    return f;
}

static node *part_read_by(builder *b, linalg_method method, node *a) {
    return method == METHOD_SOLVE ? a : method == METHOD_SOLVE_LOWER ? lower(b, a) : upper(b, a);
}

static node *solution_tangent(builder *b, const factored *f, node *const *of_operands) {
    node *change = derivative_or_zeros(b, of_operands[1], f->operands[1]);
    if (of_operands[0]) change = minus(b, change, matmul(b, part_read_by(b, f->method, of_operands[0]), f->results[0]));
    return solved(b, f->method, f->operands[0], change);
}

static node *hermitian_part(builder *b, node *x) {
    return with_constant(b, OP_MUL, plus_adjoint(b, x), 0.5);
}

static node *cholesky_tangent(builder *b, node *l, node *da) {
    node *half = solved(b, METHOD_SOLVE_LOWER, l, hermitian_part(b, da));
    node *inner = lower(b, solved(b, METHOD_SOLVE_LOWER, l, adjoint(b, half)));
    return matmul(b, l, ir_where(b, places(b, inner, OP_EQ), with_constant(b, OP_MUL, inner, 0.5), inner));
}

/* First for the square corner, and then for what lies to its right or below it. */
static node *lu_tangent(builder *b, node *lu, node *pivots, node *da) {
    extent m = row_count(lu), n = column_count(lu), k = shape_of(pivots)[pivots->rank - 1], zero = extent_of(0);
    node *order = ir_broadcast(b, row_order(b, pivots, m), lu->rank, shape_of(lu), first_axes(lu->rank - 1));
    da = ir_gather(b, da, order, lu->rank - 2);
    node *square = corner(b, lu, k, k), *l = replaced(b, lower(b, square), places(b, square, OP_EQ), 1);
    node *inner = over_upper(b, solved(b, METHOD_SOLVE_LOWER, l, corner(b, da, k, k)), square);
    node *dl = matmul(b, l, strictly_lower(b, inner)), *du = matmul(b, upper(b, inner), upper(b, square));
    node *tangent = padded_like(b, plus(b, dl, du), lu);
    if (!extent_is(n, k)) {
        axis_map right = block_of(lu, zero, k, k, extent_sub(b->symbols, n, k));
        node *rest = minus(b, ir_view(b, da, &right), matmul(b, dl, ir_view(b, lu, &right)));
        tangent = ir_update(b, tangent, &right, solved(b, METHOD_SOLVE_LOWER, l, rest));
    }
    if (!extent_is(m, k)) {
        axis_map beneath = block_of(lu, k, zero, extent_sub(b->symbols, m, k), k);
        node *rest = minus(b, ir_view(b, da, &beneath), matmul(b, ir_view(b, lu, &beneath), du));
        tangent = ir_update(b, tangent, &beneath, over_upper(b, rest, square));
    }
    return tangent;
}

static void qr_tangents(builder *b, node *q, node *r, node *da, node **tangents) {
    extent k = row_count(r);
    node *scaled = over_upper(b, corner(b, da, row_count(q), k), corner(b, r, k, k));
    node *inner = matmul(b, adjoint(b, q), scaled), *beneath = strictly_lower(b, inner);
    node *turn = plus(b, minus(b, beneath, adjoint(b, beneath)), diagonal_phase(b, inner));
    tangents[0] = plus(b, scaled, matmul(b, q, minus(b, turn, inner)));
    tangents[1] = upper(b, minus(b, matmul(b, adjoint(b, q), da), matmul(b, turn, r)));
}

static void eigh_tangents(builder *b, node *values, node *vectors, node *da, node **tangents) {
    node *moved = matmul(b, hermitian_part(b, da), vectors);
    tangents[0] = real_part(b, column_sums(b, product(b, ir_conjugate(b, vectors), moved)));
    tangents[1] = matmul(b, vectors, over_gaps(b, matmul(b, adjoint(b, vectors), moved), values));
}

/* The vectors keep their length of 1. */
static void eig_tangents(builder *b, node *values, node *vectors, node *da, node **tangents) {
    node *inner = solved(b, METHOD_SOLVE, vectors, matmul(b, ir_cast(b, da, vectors->dtype), vectors));
    node *turned = matmul(b, vectors, over_gaps(b, inner, values));
    node *stretch = real_part(b, column_sums(b, product(b, ir_conjugate(b, vectors), turned)));
    tangents[0] = diagonal(b, inner);
    tangents[1] = minus(b, turned, columns_scaled(b, vectors, stretch));
}

/* For U, given dA V and U^H dA V. The same serves V, with every matrix's adjoint. */
static node *singular_vectors_tangent(builder *b, node *u, node *s, node *moved, node *inner) {
    node *turn = over_gaps(b, plus_adjoint(b, columns_scaled(b, inner, s)), product(b, s, s));
    if (kind_of(u->dtype) == KIND_COMPLEX)
        turn = plus(b, turn, columns_scaled(b, diagonal_phase(b, inner), reciprocal(b, plus(b, s, s))));
    node *within = matmul(b, u, turn);
    if (extent_equal(b->symbols, row_count(u), column_count(u))) return within;
    return plus(b, within, columns_scaled(b, minus(b, moved, matmul(b, u, inner)), reciprocal(b, s)));
}

/* The vectors that only complete a basis do not move. */
static void svd_tangents(builder *b, node *const *results, node *da, node **tangents) {
    node *s = results[0];
    extent k = shape_of(s)[s->rank - 1];
    node *u = corner(b, results[1], row_count(da), k), *v = adjoint(b, corner(b, results[2], k, column_count(da)));
    node *moved = matmul(b, da, v), *inner = matmul(b, adjoint(b, u), moved);
    node *dv = singular_vectors_tangent(b, v, s, matmul(b, adjoint(b, da), u), adjoint(b, inner));
    tangents[0] = real_part(b, column_sums(b, product(b, ir_conjugate(b, u), moved)));
    tangents[1] = padded_like(b, singular_vectors_tangent(b, u, s, moved, inner), results[1]);
    tangents[2] = padded_like(b, adjoint(b, dv), results[2]);
}

/* The upper right block of the exponential of [[a, da], [0, a]]. Scaling `da` to a size of 1 keeps it from deciding
 * how often that is squared. */
static node *exponential_tangent(builder *b, node *a, node *da) {
    extent n = row_count(a), zero = extent_of(0);
    axis_set batch = first_axes(a->rank - 2);
    node *size =
        ir_reduce(b, OP_AMAX, ir_unary(b, OP_ABS, ir_unary(b, OP_STOP_GRADIENT, da)), first_axes(a->rank) & ~batch);
    size = replaced(b, size, with_constant(b, OP_EQ, size, 0), 1);
    size = ir_broadcast(b, ir_cast(b, size, a->dtype), a->rank, shape_of(a), batch);
    value_type doubled = type_of_node(a);
    doubled.shape[a->rank - 2] = doubled.shape[a->rank - 1] = extent_mul(b->symbols, n, 2);
    node *blocks = ir_constant(b, a->dtype, a->rank, doubled.shape, (number){0});
    blocks = with_block(b, with_block(b, with_block(b, blocks, zero, zero, a), n, n, a), zero, n, ratio(b, da, size));
    axis_map upper_right = block_of(blocks, zero, n, n, n);
    return product(b, ir_view(b, ir_result(b, ir_linalg(b, METHOD_EXPONENTIAL, &blocks), 0), &upper_right), size);
}

/* Values alone move as they would beside their vectors. */
static factored with_vectors(builder *b, const factored *f) {
    static const linalg_method fuller[METHOD_COUNT] = {
        [METHOD_EIGVALSH] = METHOD_EIGH, [METHOD_EIGVALS] = METHOD_EIG, [METHOD_SVDVALS] = METHOD_SVD};
    return fuller[f->method] ? with_results(b, ir_linalg(b, fuller[f->method], f->operands)) : *f;
}

static void find_tangents(builder *b, const factored *given, node *const *of_operands, node **tangents) {
    factored f = with_vectors(b, given);
    node **results = f.results, *da = of_operands[0];
    switch (f.method) {
    case METHOD_SOLVE ... METHOD_SOLVE_UPPER: tangents[0] = solution_tangent(b, &f, of_operands); break;
    case METHOD_CHOLESKY: tangents[0] = cholesky_tangent(b, results[0], da); break;
    case METHOD_LU: tangents[0] = lu_tangent(b, results[0], results[1], da); break;
    case METHOD_QR: qr_tangents(b, results[0], results[1], da, tangents); break;
    case METHOD_EIGH: eigh_tangents(b, results[0], results[1], da, tangents); break;
    case METHOD_EIG: eig_tangents(b, results[0], results[1], da, tangents); break;
    case METHOD_SVD:
    case METHOD_SVD_FULL: svd_tangents(b, results, da, tangents); break;
    case METHOD_EXPONENTIAL: tangents[0] = exponential_tangent(b, f.operands[0], da); break;
    default:
        fail(b->failure, LZ_ERROR_UNSUPPORTED, "the factorisation `%s` has no derivative", method_table[f.method].word);
    }
}

/* The tape's own results are used where it has them, since they may have been computed already. */
static factored factored_at(builder *b, const tape *t, int entry, node *const *primals) {
    factored f = with_results(b, primals[entry]);
    EACH_RESULT(r, t, entry) f.results[result_at(t, r)] = primals[r] ? primals[r] : f.results[result_at(t, r)];
    return f;
}

void linalg_tangents(builder *b, const tape *t, int entry, node *const *primals, node **tangents) {
    node *of_operands[MAX_OPERANDS] = {0}, *of_results[MOST_LINALG_RESULTS] = {0};
    tape_operands(t, entry, tangents, of_operands);
    if (!of_operands[0] && !of_operands[1]) return;
    factored f = factored_at(b, t, entry, primals);
    find_tangents(b, &f, of_operands, of_results);
    EACH_RESULT(r, t, entry) derivative_add(b, &tangents[r], t->entries.items[r].node, of_results[result_at(t, r)]);
}

/* ---- Cotangents ---- */

static void solution_cotangents(builder *b, const factored *f, node *cotangent, node **of_operands) {
    linalg_method flipped = f->method == METHOD_SOLVE         ? METHOD_SOLVE
                            : f->method == METHOD_SOLVE_LOWER ? METHOD_SOLVE_UPPER
                                                              : METHOD_SOLVE_LOWER;
    of_operands[1] = solved(b, flipped, adjoint(b, f->operands[0]), cotangent);
    node *outer = matmul(b, of_operands[1], adjoint(b, f->results[0]));
    of_operands[0] = part_read_by(b, f->method, ir_unary(b, OP_NEG, outer));
}

/* Runs the rule for tangents on a marker, of a level that nothing else here depends on, and then backwards. */
static node *transposed_rule(builder *b, arena *a, const factored *f, node *const *of_results) {
    tape rule = {a, __builtin_ctz(~f->operands[0]->traits)};
    node *marker = ir_marker(b, ir_constant_like(b, f->operands[0], 0), rule.level, false);
    node *tangents[MOST_LINALG_RESULTS] = {0};
    find_tangents(b, f, &marker, tangents);
    int source = tape_add(&rule, marker);
    for (int k = 0; k < MOST_LINALG_RESULTS; k++)
        if (of_results[k]) tape_add(&rule, tangents[k]);
    node **cotangents = tape_values(&rule, a);
    for (int k = 0; k < MOST_LINALG_RESULTS; k++)
        if (of_results[k]) derivative_add(b, &cotangents[tape_find(&rule, tangents[k])], tangents[k], of_results[k]);
    tape_vjp(b, &rule, tape_replay(b, &rule), cotangents);
    return cotangents[source];
}

void linalg_cotangents(builder *b, const tape *t, int entry, node *const *primals, node **cotangents) {
    node *of_results[MOST_LINALG_RESULTS] = {0}, *of_operands[MOST_LINALG_OPERANDS] = {0};
    EACH_RESULT(r, t, entry) derivative_add(b, &of_results[result_at(t, r)], t->entries.items[r].node, cotangents[r]);
    if (!of_results[0] && !of_results[1] && !of_results[2]) return;
    factored f = factored_at(b, t, entry, primals);
    if (is_solve(f.method))
        solution_cotangents(b, &f, of_results[0], of_operands);
    else if (f.method == METHOD_EXPONENTIAL)
        of_operands[0] = exponential_tangent(b, adjoint(b, f.operands[0]), of_results[0]);
    else
        of_operands[0] = transposed_rule(b, t->arena, &f, of_results);
    const tape_entry *e = &t->entries.items[entry];
    for (int k = 0; k < e->node->arity; k++) {
        const tape_entry *operand = &t->entries.items[e->operands[k]];
        if (operand->is_inside) derivative_add(b, &cotangents[e->operands[k]], operand->node, of_operands[k]);
    }
}

/* ---- vmap ---- */

/* Examples that share their matrix become further columns of one right side, so that it is factored once. */
static factored solved_together(builder *b, linalg_method method, node *a, node *right_sides, extent size) {
    int columns = right_sides->rank - 2;
    node *side_by_side = ir_move_axis(b, right_sides, 0, columns);
    factored f = with_results(b, ir_linalg(b, method, (node *[]){a, ir_merge(b, side_by_side, axis_bit(columns))}));
    f.results[0] = ir_move_axis(b, ir_reshape(b, f.results[0], side_by_side->rank, shape_of(side_by_side)), columns, 0);
    if (f.results[1]) f.results[1] = vmap_repeat(b, f.results[1], size);
    return f;
}

void linalg_batched(builder *b, const tape *t, int entry, node **values, extent size) {
    const tape_entry *e = &t->entries.items[entry];
    linalg_method method = method_of(e->node);
    node *operands[MAX_OPERANDS];
    tape_operands(t, entry, values, operands);
    bool shares_matrix = is_solve(method) && !t->entries.items[e->operands[0]].is_inside;
    for (int k = 0; k < e->node->arity && !shares_matrix; k++)
        if (!t->entries.items[e->operands[k]].is_inside) operands[k] = vmap_repeat(b, operands[k], size);
    factored f = shares_matrix ? solved_together(b, method, operands[0], operands[1], size)
                               : with_results(b, ir_linalg(b, method, operands));
    EACH_RESULT(r, t, entry) values[r] = f.results[result_at(t, r)];
}
