/* einsum: parses the equation, and contracts the operands in pairs, cheapest first. */
#include "ops/products.h"

/* Labels are the ellipsis's axes, right-aligned, and then the letters in ASCII order. */
enum { FIRST_LETTER = LZ_MAX_RANK, LABEL_COUNT = FIRST_LETTER + 52, MAX_EINSUM_OPERANDS = 64 };

typedef struct einsum {
    builder *builder;
    const char *equation, *next;
    lz_dtype dtype;
    int count, component_label;
    labelled terms[MAX_EINSUM_OPERANDS], output;
    int uses[LABEL_COUNT]; /* by the terms that are left, and the output */
    extent sizes[LABEL_COUNT];
} einsum;

static int letter_label(char c) {
    return c >= 'A' && c <= 'Z' ? FIRST_LETTER + c - 'A' : c >= 'a' && c <= 'z' ? FIRST_LETTER + 26 + c - 'a' : -1;
}

static bool skip(einsum *e, const char *token) {
    e->next += strspn(e->next, " ");
    bool is_there = !strncmp(e->next, token, strlen(token));
    if (is_there) e->next += strlen(token);
    return is_there;
}

static bool refuse_character(const einsum *e) {
    return BAD_ARGUMENT(e->builder, "the equation is not valid at position %d", (int)(e->next - e->equation));
}

/* Reads letters and at most one ellipsis, whose place among them goes to `ellipsis`. */
static bool parse_subscripts(einsum *e, labelled *term, int *ellipsis) {
    *ellipsis = NO_AXIS;
    for (term->rank = 0;;) {
        if (skip(e, "...")) {
            if (*ellipsis != NO_AXIS) return refuse_character(e);
            *ellipsis = term->rank;
        } else if (letter_label(*e->next) < 0) {
            return true;
        } else if (check_rank_limit(e->builder, term->rank + 1)) {
            term->labels[term->rank++] = (uint8_t)letter_label(*e->next++);
        } else {
            return false;
        }
    }
}

static void insert_ellipsis(labelled *term, int at, int length) {
    memmove(term->labels + at + length, term->labels + at, (size_t)(term->rank - at));
    for (int i = 0; i < length; i++) term->labels[at + i] = (uint8_t)(FIRST_LETTER - length + i);
    term->rank += length;
}

static bool parse_operand(einsum *e, int index, const tensor *t) {
    labelled *term = &e->terms[index];
    int ellipsis;
    if (index && !skip(e, ",")) return BAD_ARGUMENT(e->builder, "the equation has no subscripts for operand %d", index);
    if (!parse_subscripts(e, term, &ellipsis)) return false;
    if (*e->next && *e->next != ',' && *e->next != '-') return refuse_character(e);
    if (term->rank > t->view.rank || (ellipsis == NO_AXIS && term->rank < t->view.rank))
        return BAD_ARGUMENT(e->builder, "operand %d has %d subscripts for shape %s", index, term->rank,
                            TENSOR_SHAPE_TEXT(t));
    if (ellipsis != NO_AXIS) insert_ellipsis(term, ellipsis, t->view.rank - term->rank);
    for (int i = 0; i < term->rank; i++) {
        extent *size = &e->sizes[term->labels[i]];
        if (!e->uses[term->labels[i]]++) *size = extent_of(1);
        if (!broadcast_size(symbols_of(t), *size, t->view.sizes[i], size))
            return BAD_ARGUMENT(e->builder, "dimension %d of operand %d, of shape %s, does not match an earlier size",
                                i, index, TENSOR_SHAPE_TEXT(t));
    }
    if (!t->is_nested) return true;
    if (e->component_label != NO_AXIS && e->component_label != term->labels[0])
        return BAD_ARGUMENT(e->builder, "nested operands must share the subscript of dimension 0");
    e->component_label = term->labels[0];
    return true;
}

static bool parse_output(einsum *e) {
    labelled *output = &e->output;
    int ellipsis = 0, ellipsis_length = 0;
    for (int label = 0; label < FIRST_LETTER; label++) ellipsis_length += e->uses[label] > 0;
    if (skip(e, ",")) return BAD_ARGUMENT(e->builder, "the equation has more than %d operands", e->count);
    if (skip(e, "->")) {
        if (!parse_subscripts(e, output, &ellipsis)) return false;
    } else {
        for (int label = FIRST_LETTER; label < LABEL_COUNT; label++) {
            if (e->uses[label] != 1) continue;
            if (!check_rank_limit(e->builder, output->rank + 1)) return false;
            output->labels[output->rank++] = (uint8_t)label;
        }
    }
    if (*e->next) return refuse_character(e);
    for (int i = 0; i < output->rank; i++)
        if (!e->uses[output->labels[i]] || labelled_axis(output, output->labels[i]) != i)
            return BAD_ARGUMENT(e->builder, "output subscript %d is repeated, or is in no operand", i);
    if (ellipsis == NO_AXIS) return true;
    if (!check_rank_limit(e->builder, output->rank + ellipsis_length)) return false;
    insert_ellipsis(output, ellipsis, ellipsis_length);
    return true;
}

/* Reads an operand along the diagonals of its repeated labels, and without its broadcast axes. */
static bool read_term(einsum *e, labelled *term, const tensor *t) {
    symbols *s = symbols_of(t);
    tensor v = *t;
    axis_set dropped = 0;
    v.view.rank = 0;
    for (int i = 0, place[LZ_MAX_RANK]; i < term->rank; i++) {
        int first = labelled_axis(term, term->labels[i]);
        extent size = t->view.sizes[i];
        if (!extent_equal(s, size, t->view.sizes[first]) || (first < i && !first && t->is_nested))
            return BAD_ARGUMENT(e->builder, "dimensions %d and %d of %s share a subscript, but have no diagonal", first,
                                i, TENSOR_SHAPE_TEXT(t));
        if (!extent_equal(s, size, e->sizes[term->labels[i]])) {
            if (!check_within_components(t, i)) return false;
            dropped |= axis_bit(i);
        } else if (first < i) {
            v.view.strides[place[first]] = extent_add(s, v.view.strides[place[first]], t->view.strides[i]);
            dropped |= axis_bit(i);
        } else {
            place[i] = v.view.rank++;
            v.view.sizes[place[i]] = size;
            v.view.strides[place[i]] = t->view.strides[i];
        }
    }
    labelled_replace(term, ir_cast(e->builder, tensor_read(&v), e->dtype), dropped);
    return term->value;
}

static void count_uses(einsum *e, const labelled *term, int change) {
    for (int i = 0; i < term->rank; i++) e->uses[term->labels[i]] += change;
}

static void sum_private_labels(einsum *e, labelled *term) {
    builder *b = e->builder;
    axis_set axes = 0;
    for (int i = 0; i < term->rank; i++)
        if (e->uses[term->labels[i]] == 1) axes |= axis_bit(i);
    if (axes) labelled_replace(term, ir_cast(b, ir_reduce(b, OP_SUM, widen(b, term->value), axes), e->dtype), axes);
}

/* Where a label goes in the product of two terms. */
typedef enum label_role { COMPONENT, BATCH, ROWS, COLUMNS, SUMMED, ABSENT } label_role;

static label_role role_of(const einsum *e, const labelled *x, const labelled *y, int label) {
    int in_x = labelled_axis(x, label) != NO_AXIS, in_y = labelled_axis(y, label) != NO_AXIS;
    if (!in_x && !in_y) return ABSENT;
    if (in_x && in_y && e->uses[label] == 2) return SUMMED;
    return label == e->component_label ? COMPONENT : in_x && in_y ? BATCH : in_x ? ROWS : COLUMNS;
}

/* The multiplications plus the elements stored. A product that sums nothing is put off if possible. */
static double pair_cost(const einsum *e, const labelled *x, const labelled *y) {
    double kept = 1, summed = 1;
    bool shares_a_label = false;
    for (int i = 0; i < x->rank + y->rank; i++) {
        int label = i < x->rank ? x->labels[i] : y->labels[i - x->rank];
        if (i >= x->rank && labelled_axis(x, label) != NO_AXIS) {
            shares_a_label = true;
            continue;
        }
        *(role_of(e, x, y, label) == SUMMED ? &summed : &kept) *=
            (double)extent_hint(e->builder->symbols, e->sizes[label]);
    }
    return kept * (summed + 1) * (shares_a_label ? 1 : 0x1p100);
}

static bool contract_cheapest_pair(einsum *e) {
    labelled *x = &e->terms[0], *y = &e->terms[1], result = {0};
    double least = INFINITY;
    for (labelled *p = e->terms; e->count > 2 && p < e->terms + e->count; p++)
        for (labelled *q = p + 1; q < e->terms + e->count; q++) {
            double cost = pair_cost(e, p, q);
            if (cost >= least) continue;
            least = cost;
            x = p;
            y = q;
        }
    for (label_role role = COMPONENT; role < SUMMED; role++)
        for (int i = 0; i < x->rank + y->rank; i++) {
            int label = i < x->rank ? x->labels[i] : y->labels[i - x->rank];
            if (role_of(e, x, y, label) != role || labelled_axis(&result, label) != NO_AXIS) continue;
            if (!check_rank_limit(e->builder, result.rank + 1)) return false;
            result.labels[result.rank++] = (uint8_t)label;
        }
    result.value = ir_cast(e->builder, contract_labelled(e->builder, x, y, &result), e->dtype);
    count_uses(e, x, -1);
    count_uses(e, y, -1);
    count_uses(e, &result, 1);
    *x = result;
    *y = e->terms[--e->count];
    return result.value;
}

static bool evaluate(einsum *e, const lz_tensor *operands) {
    e->dtype = LZ_INFER;
    for (int i = 0; i < e->count; i++) {
        const tensor *t = op_argument(operands[i]);
        e->dtype = promote_dtypes(e->builder, e->dtype, t->dtype);
        if (!parse_operand(e, i, t)) return false;
    }
    if (!parse_output(e)) return false;
    if (e->component_label != NO_AXIS && labelled_axis(&e->output, e->component_label) > 0)
        return BAD_ARGUMENT(e->builder,
                            "the subscript of a nested operand's dimension 0 must come first in the output");
    memset(e->uses, 0, sizeof e->uses);
    count_uses(e, &e->output, 1);
    for (int i = 0; i < e->count; i++) {
        if (!read_term(e, &e->terms[i], op_argument(operands[i]))) return false;
        count_uses(e, &e->terms[i], 1);
    }
    if (e->count == 1 && kind_of(e->dtype) <= KIND_INTEGER && e->terms[0].rank > e->output.rank)
        e->terms[0].value = ir_cast(e->builder, e->terms[0].value, e->dtype = LZ_INT64);
    for (int i = 0; i < e->count; i++) sum_private_labels(e, &e->terms[i]);
    while (e->count > 1)
        if (!contract_cheapest_pair(e)) return false;
    return e->terms[0].value;
}

lz_tensor lz_einsum(const char *equation, const lz_tensor *operands, int64_t count) {
    lz_context *ctx;
    if (!take_list(operands, count, &ctx)) return op_failed(ctx, "einsum");
    builder *b = &recorder_of(ctx)->builder;
    einsum e = {b, equation, equation, .count = (int)smaller(count, MAX_EINSUM_OPERANDS), .component_label = NO_AXIS};
    if (!(equation || BAD_ARGUMENT(b, "there is no equation")) ||
        !(count == e.count || fail(b->failure, LZ_ERROR_LIMIT, "it takes at most %d operands", e.count)) ||
        !evaluate(&e, operands))
        return op_failed(ctx, "einsum");

    /* The result stays in memory as the last product made it. */
    const labelled *last = &e.terms[0];
    axis_order sources, order;
    for (int i = 0; i < last->rank; i++) {
        sources[i] = labelled_axis(last, e.output.labels[i]);
        order[sources[i]] = i;
    }
    node *value = ir_permute(b, last->value, sources);
    bool is_nested = value && shape_component_axis(b->symbols, value->rank, shape_of(value)) != NO_AXIS;
    return op_result(ctx, "einsum", value, &(result_options){order, .is_nested = is_nested});
}
