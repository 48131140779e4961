/* Matrix products, and the addmm family. */
#include "ops/products.h"

int labelled_axis(const labelled *x, int label) {
    for (int i = 0; i < x->rank; i++)
        if (x->labels[i] == label) return i;
    return NO_AXIS;
}

void labelled_replace(labelled *x, node *value, axis_set axes) {
    int rank = 0;
    for (int i = 0; i < x->rank; i++)
        if (!has_axis(axes, i)) x->labels[rank++] = x->labels[i];
    x->rank = rank;
    x->value = value;
}

/* `x` with its axes in the order in which `all` lists them. */
static node *arranged(builder *b, const labelled *x, const labelled *all, axis_set *axes) {
    axis_order order;
    *axes = 0;
    for (int i = 0, placed_count = 0; i < all->rank; i++) {
        int axis = labelled_axis(x, all->labels[i]);
        if (axis == NO_AXIS) continue;
        order[placed_count++] = axis;
        *axes |= axis_bit(i);
    }
    return ir_permute(b, x->value, order);
}

node *contract_labelled(builder *b, const labelled *x, const labelled *y, const labelled *result) {
    labelled all = *result;
    for (int i = 0; i < x->rank; i++) {
        if (labelled_axis(result, x->labels[i]) != NO_AXIS) continue;
        if (!check_rank_limit(b, all.rank + 1)) return NULL;
        all.labels[all.rank++] = x->labels[i];
    }
    axis_set x_axes, y_axes;
    node *left = arranged(b, x, &all, &x_axes), *right = arranged(b, y, &all, &y_axes);
    return ir_contract_at(b, b->precision, left, x_axes, right, y_axes, first_axes(result->rank));
}

static bool refuse_factors(builder *b, const node *x, const node *y, extent of_x, extent of_y) {
    return refuse_sizes(b, "cannot be multiplied", node_outline(x), node_outline(y), of_x, of_y);
}

/* Batch axes are labelled by their place in the result. */
enum { ROW = LZ_MAX_RANK, COLUMN, INNER };

static labelled label_matrix(node *x, int batch_rank, int first, int second) {
    labelled m = {x, x->rank, {INNER}};
    if (x->rank == 1) return m;
    for (int i = 0; i < x->rank - 2; i++) m.labels[i] = (uint8_t)(batch_rank - (x->rank - 2) + i);
    m.labels[x->rank - 2] = (uint8_t)first;
    m.labels[x->rank - 1] = (uint8_t)second;
    return m;
}

static bool has_ragged_axis(builder *b, const node *x) {
    return shape_component_axis(b->symbols, x->rank, shape_of(x)) != NO_AXIS;
}

/* A broadcast batch axis is left out of its operand, so that the operand is never expanded. */
static node *batched_product(builder *b, node *x, node *y, bool is_transposed, bool sums_batch) {
    if (!x || !y) return NULL;
    if (!x->rank || !y->rank) return NO_NODE(refuse_factors(b, x, y, extent_of(0), extent_of(0)));
    symbols *s = b->symbols;
    int batch_rank = (int)larger(larger(x->rank, y->rank) - 2, 0);
    labelled sides[] = {label_matrix(x, batch_rank, ROW, INNER),
                        label_matrix(y, batch_rank, is_transposed ? COLUMN : INNER, is_transposed ? INNER : COLUMN)};
    labelled result = {0};
    axis_set broadcast[2] = {0, 0};
    for (int label = 0; label < batch_rank; label++) {
        if (!sums_batch) result.labels[result.rank++] = (uint8_t)label;
        int axes[] = {labelled_axis(&sides[0], label), labelled_axis(&sides[1], label)};
        if (axes[0] == NO_AXIS || axes[1] == NO_AXIS) continue;
        extent sizes[] = {shape_of(x)[axes[0]], shape_of(y)[axes[1]]}, size;
        if (!broadcast_size(s, sizes[0], sizes[1], &size)) return NO_NODE(refuse_factors(b, x, y, sizes[0], sizes[1]));
        for (int i = 0; i < 2; i++) {
            if (extent_is(sizes[i], size) || (!extent_is(sizes[i], 1) && extent_equal(s, sizes[i], size))) continue;
            if (!label && has_ragged_axis(b, sides[i].value))
                return NO_NODE(refuse_factors(b, x, y, extent_of(0), extent_of(0)));
            broadcast[i] |= axis_bit(axes[i]);
        }
    }
    extent of_x = shape_of(x)[x->rank - 1], of_y = shape_of(y)[labelled_axis(&sides[1], INNER)];
    if (!extent_equal(s, of_x, of_y)) return NO_NODE(refuse_factors(b, x, y, of_x, of_y));
    if (x->rank > 1) result.labels[result.rank++] = ROW;
    if (y->rank > 1) result.labels[result.rank++] = COLUMN;
    for (int i = 0; i < 2; i++)
        labelled_replace(&sides[i], without_axes(b, sides[i].value, broadcast[i]), broadcast[i]);
    return contract_labelled(b, &sides[0], &sides[1], &result);
}

node *matrix_product(builder *b, node *x, node *y, bool is_transposed) {
    return batched_product(b, x, y, is_transposed, false);
}

typedef struct product_form {
    int left_rank, right_rank; /* 0 for any */
    bool sums_batch;
} product_form;

static const product_form MV = {2, 1}, MM = {2, 2}, BMM = {3, 3}, SUMMED_BMM = {3, 3, true};

/* A nested tensor's dimension 0 must be the result's. */
static bool check_component_axes(const tensor *x, const tensor *y) {
    bool fits = (!x->is_nested || (x->view.rank >= larger(y->view.rank, 2) && (x->view.rank > 2 || !y->is_nested))) &&
                (!y->is_nested || y->view.rank >= larger(x->view.rank, 3));
    return fits || BAD_ARGUMENT(builder_of(x), "shapes %s and %s cannot be multiplied component by component",
                                TENSOR_SHAPE_TEXT(x), TENSOR_SHAPE_TEXT(y));
}

static node *checked_product(const tensor *x, const tensor *y, product_form form, bool is_transposed) {
    builder *b = builder_of(x);
    if (form.left_rank &&
        (!check_rank(x, "the first factor", form.left_rank) || !check_rank(y, "the second factor", form.right_rank)))
        return NULL;
    if (!check_same_dtype(x, y) || !check_kinds(b, x->dtype, ON_NUMBER) || !check_component_axes(x, y)) return NULL;
    if (form.left_rank == 3 && !extent_equal(b->symbols, x->view.sizes[0], y->view.sizes[0]))
        return NO_NODE(refuse_sizes(b, "have different batch sizes", tensor_outline(x), tensor_outline(y), extent_of(0),
                                    extent_of(0)));
    return batched_product(b, tensor_read(x), tensor_read(y), is_transposed, form.sums_batch);
}

static lz_tensor product_result(const tensor *x, const tensor *y, const char *name, node *value) {
    return result_like(y->is_nested ? y : x, name, ir_cast(builder_of(x), value, x->dtype), NULL);
}

static lz_tensor multiply(lz_tensor a, lz_tensor b, const char *name, product_form form) {
    op_inputs in = INPUTS(2, a, b);
    if (!in.builder) return op_failed(in.context, name);
    return product_result(in.at[0], in.at[1], name, checked_product(in.at[0], in.at[1], form, false));
}

lz_tensor lz_dot(lz_tensor a, lz_tensor b) {
    return multiply(a, b, "dot", (product_form){1, 1});
}

lz_tensor lz_mv(lz_tensor a, lz_tensor b) {
    return multiply(a, b, "mv", MV);
}

lz_tensor lz_mm(lz_tensor a, lz_tensor b) {
    return multiply(a, b, "mm", MM);
}

lz_tensor lz_bmm(lz_tensor a, lz_tensor b) {
    return multiply(a, b, "bmm", BMM);
}

lz_tensor lz_matmul(lz_tensor a, lz_tensor b) {
    return multiply(a, b, "matmul", (product_form){0});
}

lz_tensor lz_outer(lz_tensor a, lz_tensor b) {
    op_inputs in = INPUTS(2, a, b);
    if (!in.builder || !check_rank(in.at[0], "the first factor", 1) || !check_rank(in.at[1], "the second factor", 1))
        return op_failed(in.context, "outer");
    composite c = composite_begin(in.context, "outer");
    return composite_end(c, lz_mul(lz_unsqueeze(a, 1), b));
}

/* `addend` at the dtype and shape of a product. */
static node *read_addend(const tensor *addend, const tensor *factor, const node *like) {
    if (!like || !check_same_dtype(addend, factor) ||
        !check_expands(builder_of(addend), tensor_outline(addend), node_outline(like)))
        return NULL;
    return read_expanded(addend, like->dtype, node_outline(like));
}

lz_tensor lz_linear(lz_tensor input, lz_tensor weight, lz_tensor bias) {
    op_inputs in = INPUTS(2, input, weight, bias);
    const tensor *x = in.at[0], *w = in.at[1];
    if (!in.builder || (w->view.rank != 1 && !check_rank(w, "the weight", 2))) return op_failed(in.context, "linear");
    node *value = checked_product(x, w, (product_form){0}, true);
    if (in.at[2]) value = plus(in.builder, value, read_addend(in.at[2], x, value));
    return product_result(x, w, "linear", value);
}

lz_tensor lz_tensordot(lz_tensor left, lz_tensor right, lz_ints left_dims, lz_ints right_dims) {
    op_inputs in = INPUTS(2, left, right);
    builder *b = in.builder;
    const tensor *x = in.at[0], *y = in.at[1];
    axis_set x_summed, y_summed;
    if (!b || !check_same_dtype(x, y) || !check_kinds(b, x->dtype, ON_NUMBER) ||
        !take_dims(b, left_dims, x->view.rank, &x_summed) || !take_dims(b, right_dims, y->view.rank, &y_summed) ||
        (has_axis(x_summed, 0) && !check_within_components(x, 0)) || !check_within_components(y, 0) ||
        !((left_dims.count == right_dims.count && count_axes(x_summed) + count_axes(y_summed) == 2 * left_dims.count) ||
          BAD_ARGUMENT(b, "it needs as many dimensions of %s as of %s", TENSOR_SHAPE_TEXT(x), TENSOR_SHAPE_TEXT(y))) ||
        !check_rank_limit(b, x->view.rank + y->view.rank - left_dims.count))
        return op_failed(in.context, "tensordot");

    labelled sides[] = {{tensor_read(x), x->view.rank}, {tensor_read(y), y->view.rank}}, result = {0};
    for (int k = 0; k < 2; k++)
        for (int i = 0; i < sides[k].rank; i++) {
            sides[k].labels[i] = (uint8_t)(k * LZ_MAX_RANK + i);
            if (!has_axis(k ? y_summed : x_summed, i)) result.labels[result.rank++] = sides[k].labels[i];
        }
    for (int i = 0, in_x, in_y; i < left_dims.count && sides[0].value && sides[1].value; i++) {
        take_dim(b, left_dims.values[i], x->view.rank, &in_x);
        take_dim(b, right_dims.values[i], y->view.rank, &in_y);
        sides[1].labels[in_y] = (uint8_t)in_x;
        extents shapes[2];
        extent size;
        if (!broadcast_size(b->symbols, x->view.sizes[in_x], y->view.sizes[in_y], &size)) {
            refuse_factors(b, sides[0].value, sides[1].value, x->view.sizes[in_x], y->view.sizes[in_y]);
            return op_failed(in.context, "tensordot");
        }
        for (int k = 0; k < 2; k++) {
            shapes[k].rank = sides[k].rank;
            memcpy(shapes[k].sizes, shape_of(sides[k].value), sizeof(extent) * sides[k].rank);
            shapes[k].sizes[k ? in_y : in_x] = size;
            if (!is_ragged(b->symbols, size)) sides[k].value = expanded(b, sides[k].value, extents_outline(&shapes[k]));
        }
    }
    return product_result(x, y, "tensordot", contract_labelled(b, &sides[0], &sides[1], &result));
}

/* ---- beta * t + alpha * (a @ b) ---- */

typedef struct coefficient {
    const tensor *given; /* or NULL, and then `value` is a double */
    bool is_known;
    number value; /* as a complex number */
} coefficient;

static coefficient plain_coefficient(double value) {
    return (coefficient){NULL, true, {.real = value}};
}

static coefficient given_coefficient(const tensor *t) {
    coefficient c = {t};
    c.is_known = t && tensor_known_number(t, &c.value);
    if (c.is_known) c.value = number_for(c.value, t->dtype, LZ_COMPLEX128);
    return c;
}

static bool coefficient_is(coefficient c, double value) {
    return c.is_known && c.value.real == value && c.value.imag == 0;
}

static node *scaled(builder *b, node *x, coefficient c) {
    if (!x || coefficient_is(c, 1)) return x;
    return product(b, x, c.given ? read_fill(c.given, x->dtype, node_outline(x)) : real_like(b, x, c.value.real));
}

/* At the accumulator's dtype. */
static node *scaled_sum(const op_inputs *in, product_form form, coefficient beta, coefficient alpha) {
    builder *b = in->builder;
    node *factors = b ? checked_product(in->at[1], in->at[2], form, false) : NULL;
    node *addend = factors ? read_addend(in->at[0], in->at[1], factors) : NULL;
    if (!addend) return NULL;
    if (coefficient_is(beta, 0))
        return coefficient_is(alpha, 0) ? ir_constant_like(b, factors, 0) : scaled(b, factors, alpha);
    addend = scaled(b, addend, beta);
    return coefficient_is(alpha, 0) ? addend : plus(b, scaled(b, factors, alpha), addend);
}

static lz_tensor sum_result(const op_inputs *in, const char *name, product_form form, node *value) {
    if (!value) return op_failed(in->context, name);
    if (form.sums_batch) return plain_result(in->context, name, ir_cast(in->builder, value, in->at[0]->dtype));
    return product_result(in->at[1], in->at[2], name, value);
}

#define ADD_PRODUCT(name, form) \
    lz_tensor lz_##name(lz_tensor t, lz_tensor a, lz_tensor b, double beta, double alpha) { \
        op_inputs in = INPUTS(3, t, a, b); \
        return sum_result(&in, #name, form, scaled_sum(&in, form, plain_coefficient(beta), plain_coefficient(alpha))); \
    } \
    lz_tensor lz_##name##_(lz_tensor t, lz_tensor a, lz_tensor b, double beta, double alpha) { \
        op_inputs in = INPUTS(3, t, a, b); \
        node *value = scaled_sum(&in, form, plain_coefficient(beta), plain_coefficient(alpha)); \
        return value ? write_result(t, #name "_", value) : op_write_failed(in.context, #name "_"); \
    } \
    lz_tensor lz_##name##_scaled(lz_tensor t, lz_tensor a, lz_tensor b, lz_tensor beta, lz_tensor alpha) { \
        op_inputs in = INPUTS(5, t, a, b, beta, alpha); \
        return sum_result(&in, #name, form, \
                          scaled_sum(&in, form, given_coefficient(in.at[3]), given_coefficient(in.at[4]))); \
    }

ADD_PRODUCT(addmm, MM)
ADD_PRODUCT(addmv, MV)
ADD_PRODUCT(addbmm, SUMMED_BMM)
ADD_PRODUCT(baddbmm, BMM)

lz_tensor lz_addmm_activation(lz_tensor t, lz_tensor a, lz_tensor b, double beta, double alpha, bool use_gelu) {
    op_inputs in = INPUTS(3, t, a, b);
    node *value = scaled_sum(&in, MM, plain_coefficient(beta), plain_coefficient(alpha));
    if (value && !check_kinds(in.builder, in.at[0]->dtype, use_gelu ? ON_FLOAT : ON_REAL)) value = NULL;
    return sum_result(&in, "addmm_activation", MM, value ? (use_gelu ? gelu_of : relu_of)(in.builder, value) : NULL);
}
