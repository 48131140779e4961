/* Checks of handles, dimensions and shapes. */
#include "ops/arguments.h"

#include "ir/rules.h"

op_inputs take_inputs(int required, const lz_tensor *handles, int count) {
    op_inputs in = {0};
    for (int i = 0; i < count && !in.context; i++) in.context = handles[i].context;
    if (!in.context) return in;
    for (int i = 0; i < count; i++)
        if ((i < required || !is_none(handles[i])) && !(in.at[i] = op_argument_in(in.context, handles[i]))) return in;
    in.builder = &recorder_of(in.context)->builder;
    return in;
}

bool take_list(const lz_tensor *handles, int64_t count, lz_context **ctx) {
    *ctx = NULL;
    for (int64_t i = 0; handles && i < count && !*ctx; i++) *ctx = handles[i].context;
    for (int64_t i = 0; *ctx && i < count; i++)
        if (!op_argument_in(*ctx, handles[i])) return false;
    return *ctx;
}

bool check_ints(builder *b, lz_ints list, int limit) {
    if (list.count < 0 || (list.count && !list.values)) return BAD_ARGUMENT(b, "a list of integers is invalid");
    return list.count <= limit ||
           fail(b->failure, LZ_ERROR_LIMIT, "a list has %d entries, and at most %d are allowed", list.count, limit);
}

bool check_rank_limit(builder *b, int rank) {
    if (rank <= LZ_MAX_RANK) return true;
    fail(b->failure, LZ_ERROR_LIMIT, "it needs %d dimensions, and a tensor may have at most %d", rank, LZ_MAX_RANK);
    return false;
}

bool take_dim(builder *b, int64_t dim, int rank, int *axis) {
    int count = rank ? rank : 1;
    *axis = 0;
    if (dim < -count || dim >= count)
        return BAD_INDEX(b, "dimension %" PRId64 " is out of range: expected %d to %d", dim, -count, count - 1);
    *axis = (int)(dim < 0 ? dim + count : dim);
    return true;
}

bool take_dims(builder *b, lz_ints dims, int rank, axis_set *axes) {
    *axes = 0;
    if (!check_ints(b, dims, LZ_MAX_RANK)) return false;
    for (int i = 0, axis; i < dims.count; i++) {
        if (!take_dim(b, dims.values[i], rank, &axis)) return false;
        if (has_axis(*axes, axis)) return BAD_ARGUMENT(b, "dimension %d is repeated", axis);
        *axes |= axis_bit(axis);
    }
    *axes &= first_axes(rank);
    return true;
}

bool check_within_components(const tensor *t, int axis) {
    return !t->is_nested || axis ||
           BAD_ARGUMENT(builder_of(t),
                        "dimension 0 of the nested tensor %s counts its components, and must stay as it is",
                        TENSOR_SHAPE_TEXT(t));
}

bool take_shape(builder *b, lz_ints list, extents *shape) {
    if (!check_rank_limit(b, list.count) || !check_ints(b, list, LZ_MAX_RANK)) return false;
    shape->rank = list.count;
    int64_t volume = 1;
    for (int i = 0; i < list.count; i++) {
        shape->sizes[i] = take_size(b, list.values[i]);
        int64_t size = extent_hint(b->symbols, shape->sizes[i]);
        if (!extent_at_most(b->symbols, 0, shape->sizes[i]))
            return BAD_ARGUMENT(b, "the size of dimension %d is negative: %" PRId64, i, size);
        if (__builtin_mul_overflow(volume, larger(size, 1), &volume) || volume > LZ_MAX_ELEMENTS)
            return fail(b->failure, LZ_ERROR_LIMIT, "the shape has more than 2^48 elements");
    }
    return !b->failure->status;
}

bool check_rank(const tensor *t, const char *role, int rank) {
    return t->view.rank == rank ||
           BAD_ARGUMENT(builder_of(t), "%s must be %d-D, but has shape %s", role, rank, TENSOR_SHAPE_TEXT(t));
}

static shape_name component_shape(const symbols *s, outline shape, extent count, int64_t component) {
    extent sizes[LZ_MAX_RANK];
    int skipped = shape.rank && extent_is(shape.sizes[0], count);
    for (int i = skipped; i < shape.rank; i++) {
        extent size = shape.sizes[i];
        bool is_foreign = is_ragged(s, size) && component >= extent_components(s, s->bindings, size);
        sizes[i] = is_foreign ? size : extent_of(extent_evaluate(s, s->bindings, size, component));
    }
    return shape_describe(s, shape.rank - skipped, sizes + skipped);
}

bool refuse_sizes(builder *b, const char *cause, outline x, outline y, extent of_x, extent of_y) {
    const symbols *s = b->symbols;
    extent ragged = is_ragged(s, of_x) ? of_x : of_y;
    int64_t count = is_ragged(s, ragged) ? extent_components(s, s->bindings, ragged) : 0;
    if (is_ragged(s, of_y)) count = smaller(count, extent_components(s, s->bindings, of_y));
    for (int64_t c = 0; c < count; c++) {
        if (extent_evaluate(s, s->bindings, of_x, c) == extent_evaluate(s, s->bindings, of_y, c)) continue;
        extent components = polynomial_of(s, ragged)->count;
        return BAD_ARGUMENT(b, "component %" PRId64 " has shapes %s and %s, which %s", c,
                            component_shape(s, x, components, c).text, component_shape(s, y, components, c).text,
                            cause);
    }
    return BAD_ARGUMENT(b, "shapes %s and %s %s", SHAPE_TEXT(b, x), SHAPE_TEXT(b, y), cause);
}

bool check_same_shape(builder *b, outline x, outline y) {
    if (x.rank != y.rank) return refuse_sizes(b, "differ", x, y, extent_of(0), extent_of(0));
    for (int i = 0; i < x.rank; i++)
        if (!extent_equal(b->symbols, x.sizes[i], y.sizes[i]))
            return refuse_sizes(b, "differ", x, y, x.sizes[i], y.sizes[i]);
    return true;
}

static bool has_ragged_size(const symbols *s, outline shape) {
    return shape_component_axis(s, shape.rank, shape.sizes) != NO_AXIS;
}

bool check_expands(builder *b, outline from, outline to) {
    static const char cause[] = "do not match: the first must broadcast to the second";
    symbols *s = b->symbols;
    int lead = to.rank - from.rank;
    if (lead < 0 || (has_ragged_size(s, from) && (lead || !extent_is(from.sizes[0], to.sizes[0])) &&
                     (lead || !has_ragged_size(s, to) || !extent_equal(s, from.sizes[0], to.sizes[0]))))
        return refuse_sizes(b, cause, from, to, extent_of(0), extent_of(0));
    for (int i = 0; i < from.rank; i++) {
        extent size = from.sizes[i], wanted = to.sizes[lead + i];
        if (!extent_is(size, 1) && !extent_equal(s, size, wanted) && !extent_equal(s, size, 1))
            return refuse_sizes(b, cause, from, to, size, wanted);
    }
    return true;
}

bool broadcast_size(symbols *s, extent x, extent y, extent *result) {
    if (extent_is(x, y) || extent_is(x, 1) || extent_is(y, 1))
        *result = extent_is(x, 1) ? y : x;
    else if (extent_equal(s, x, y))
        *result = is_ragged(s, y) && !is_ragged(s, x) ? y : common_size(x, y);
    else if (extent_equal(s, x, 1))
        *result = y;
    else if (extent_equal(s, y, 1))
        *result = x;
    else
        return false;
    return true;
}

bool broadcast_shape(builder *b, const tensor *const *tensors, int count, extents *shape) {
    static const char cause[] = "cannot be broadcast together";
    int rank = 0;
    for (int k = 0; k < count; k++)
        if (tensors[k] && tensors[k]->view.rank > rank) rank = tensors[k]->view.rank;
    extent *sizes = shape->sizes;
    for (int i = 0; i < rank; i++) sizes[i] = extent_of(1);
    shape->rank = rank;
    const tensor *nested = NULL;
    for (int k = 0, seen = 0; k < count; k++) {
        const tensor *t = tensors[k];
        if (!t) continue;
        extent *own = sizes + rank - t->view.rank;
        for (int i = 0; i < t->view.rank; i++)
            if (!broadcast_size(b->symbols, own[i], t->view.sizes[i], &own[i])) {
                outline earlier = k == 1 ? tensor_outline(tensors[0]) : (outline){seen, sizes + rank - seen};
                return refuse_sizes(b, cause, earlier, tensor_outline(t), own[i], t->view.sizes[i]);
            }
        if (t->view.rank > seen) seen = t->view.rank;
        if (t->is_nested) nested = t;
    }
    for (int k = 0; nested && k < count; k++) {
        const tensor *t = tensors[k];
        if (t && t->is_nested && (t->view.rank != rank || !extent_equal(b->symbols, t->view.sizes[0], sizes[0])))
            return BAD_ARGUMENT(b, "the components of the nested tensor %s cannot be broadcast to %s",
                                TENSOR_SHAPE_TEXT(t), SHAPE_TEXT(b, *shape));
    }
    if (nested) sizes[0] = nested->view.sizes[0];
    return true;
}
