/* Copies that join, repeat, mirror, mask or pad their arguments. */
#include "ops/formulas.h"
#include "ops/packing.h"
#include "ops/views.h"

typedef struct join {
    const lz_tensor *parts;
    int64_t count;
    bool stacks;
    int axis;
    lz_dtype dtype;
    const tensor *model; /* the part whose sizes the result spells its own with */
    extents shape;
} join;

/* For old programs' sake, torch.cat takes a tensor of shape [0] beside any shape. */
static bool is_skipped(const join *j, const tensor *t) {
    return !j->stacks && t->view.rank == 1 && extent_is(t->view.sizes[0], 0) && t != j->model;
}

static extent length_along(const join *j, const tensor *t) {
    return j->stacks ? extent_of(1) : t->view.sizes[j->axis];
}

static bool measure_join(builder *b, join *j, int64_t dim) {
    j->dtype = LZ_INFER;
    for (int64_t k = 0; k < j->count; k++) {
        const tensor *t = op_argument(j->parts[k]);
        j->dtype = promote_dtypes(builder_of(t), j->dtype, t->dtype);
        if (!j->stacks && !t->view.rank) return BAD_ARGUMENT(b, "part %" PRId64 " is 0-d", k);
        if (!is_skipped(j, t) && (!j->model || (t->is_nested && !j->model->is_nested))) j->model = t;
    }
    bool is_all_skipped = !j->model;
    if (is_all_skipped) j->model = op_argument(j->parts[0]);
    const view_info *model = &j->model->view;
    j->shape.rank = model->rank + j->stacks;
    if (!check_rank_limit(b, j->shape.rank) || !take_dim(b, is_all_skipped ? 0 : dim, j->shape.rank, &j->axis) ||
        !check_within_components(j->model, j->axis))
        return false;
    extent length = extent_of(0);
    for (int64_t k = 0; k < j->count; k++) {
        const tensor *t = op_argument(j->parts[k]);
        if (is_skipped(j, t)) continue;
        for (int i = 0; i < model->rank || i < t->view.rank; i++) {
            bool is_comparable = t->view.rank == model->rank;
            extent own = is_comparable ? t->view.sizes[i] : extent_of(0),
                   wanted = is_comparable ? model->sizes[i] : extent_of(1);
            if ((j->stacks || i != j->axis || !is_comparable) && !extent_equal(b->symbols, own, wanted))
                return refuse_sizes(b, "cannot be joined", tensor_outline(j->model), tensor_outline(t), wanted, own);
        }
        length = extent_add(b->symbols, length, length_along(j, t));
    }
    for (int i = 0; i < model->rank; i++) j->shape.sizes[i + (j->stacks && i >= j->axis)] = model->sizes[i];
    j->shape.sizes[j->axis] = length;
    return true;
}

/* `count` parts from `first` on, which are packed if there are several. */
static node *read_parts(builder *b, const join *j, int64_t first, int64_t count) {
    extents shape = j->shape;
    extent *length = &shape.sizes[j->axis];
    *length = extent_of(0);
    for (int64_t k = first; k < first + count; k++) {
        const tensor *t = op_argument(j->parts[k]);
        if (!is_skipped(j, t)) *length = extent_add(b->symbols, *length, length_along(j, t));
    }
    if (count > 1) return packed_parts(j->parts + first, count, extents_outline(&shape), j->axis, j->stacks);
    node *part = ir_cast(b, tensor_read(op_argument(j->parts[first])), j->dtype);
    return expanded(b, with_unit_axes(b, part, j->stacks ? axis_bit(j->axis) : 0), extents_outline(&shape));
}

static node *joined(builder *b, const join *j) {
    node *whole = ir_constant(b, j->dtype, j->shape.rank, j->shape.sizes, (number){0});
    extent starts[LZ_MAX_RANK] = {0};
    bool may_pack = true;
    for (int i = 0; i < j->shape.rank; i++) may_pack &= is_constant(j->shape.sizes[i]);
    for (int64_t k = 0, count; whole && k < j->count; k += count) {
        count = may_pack ? larger(count_packable(j->parts + k, j->count - k, j->dtype), 1) : 1;
        if (count == 1 && is_skipped(j, op_argument(j->parts[k]))) continue;
        node *part = read_parts(b, j, k, count);
        whole = placed(b, whole, starts, part);
        if (part) starts[j->axis] = extent_add(b->symbols, starts[j->axis], shape_of(part)[j->axis]);
    }
    return whole;
}

/* Channels stay last if they are in every part. As in PyTorch, a stack is a cat whose joined dimension is then split.
 */
static const int *join_order(const join *j, axis_order order) {
    axis_order of_parts = {0};
    int rank = j->model->view.rank, count = 0;
    for (int64_t k = 0; k < j->count; k++)
        if (j->axis == rank || !image_order(op_argument(j->parts[k]), of_parts)) return NULL;
    for (int i = 0; i < rank; i++) {
        if (j->stacks && of_parts[i] == j->axis) order[count++] = j->axis;
        order[count++] = of_parts[i] + (j->stacks && of_parts[i] >= j->axis);
    }
    return order;
}

static lz_tensor join_parts(join j, const char *name, int64_t dim) {
    lz_context *ctx;
    if (!take_list(j.parts, j.count, &ctx)) return op_failed(ctx, name);
    const tensor *first = op_argument(j.parts[0]);
    if (first->is_nested && !j.stacks && (dim == 0 || dim == -first->view.rank))
        return join_components(ctx, j.parts, j.count);
    builder *b = &recorder_of(ctx)->builder;
    if (!measure_join(b, &j, dim)) return op_failed(ctx, name);
    axis_order order;
    return result_like(j.model, name, joined(b, &j), join_order(&j, order));
}

lz_tensor lz_cat(const lz_tensor *parts, int64_t count, int64_t dim) {
    return join_parts((join){parts, count, .stacks = false}, "cat", dim);
}

lz_tensor lz_stack(const lz_tensor *parts, int64_t count, int64_t dim) {
    return join_parts((join){parts, count, .stacks = true}, "stack", dim);
}

/* Puts a broadcast axis before each repeated one, and merges the pairs. */
static node *repeated(const tensor *t, lz_ints list) {
    builder *b = builder_of(t);
    extents repeats;
    if (!take_shape(b, list, &repeats)) return NULL;
    int lead = repeats.rank - t->view.rank, rank = 0;
    if (lead < 0)
        return NO_NODE(BAD_ARGUMENT(b, "%d counts are too few for shape %s", repeats.rank, TENSOR_SHAPE_TEXT(t)));
    if ((lead || (repeats.rank && !extent_is(repeats.sizes[0], 1))) && !check_within_components(t, 0)) return NULL;
    extent sizes[2 * LZ_MAX_RANK];
    axis_set kept = 0, joined = 0;
    for (int i = 0; i < repeats.rank; i++) {
        extent size = i < lead ? extent_of(1) : t->view.sizes[i - lead];
        if (!extent_is(size, 1) && !extent_is(repeats.sizes[i], 1)) {
            joined |= axis_bit(rank);
            sizes[rank++] = repeats.sizes[i];
        }
        if (i >= lead) kept |= axis_bit(rank);
        sizes[rank++] = extent_is(size, 1) ? repeats.sizes[i] : size;
    }
    return check_rank_limit(b, rank) ? ir_merge(b, ir_broadcast(b, tensor_read(t), rank, sizes, kept), joined) : NULL;
}

lz_tensor lz_repeat(lz_tensor handle, lz_ints repeats) {
    const tensor *t = op_argument(handle);
    return t ? result_like(t, "repeat", repeated(t, repeats), NULL) : op_failed(handle.context, "repeat");
}

lz_tensor lz_flip(lz_tensor handle, lz_ints dims) {
    const tensor *t = op_argument(handle);
    axis_set axes;
    if (!t || !take_dims(builder_of(t), dims, t->view.rank, &axes) ||
        (has_axis(axes, 0) && !check_within_components(t, 0)))
        return op_failed(handle.context, "flip");
    axis_order order;
    return result_like(t, "flip", ir_flip(builder_of(t), tensor_read(t), axes),
                       pointwise_order(&t, 1, t->view.rank, order));
}

static lz_tensor triangle(lz_tensor handle, const char *name, int64_t diagonal, bool is_upper) {
    const tensor *t = op_argument(handle);
    if (!t || (t->view.rank < 2 + t->is_nested &&
               !BAD_ARGUMENT(builder_of(t), "shape %s holds no matrix", TENSOR_SHAPE_TEXT(t))))
        return op_failed(handle.context, name);
    builder *b = builder_of(t);
    node *x = tensor_read(t), *is_kept = triangle_mask(b, tensor_outline(t), take_size(b, diagonal), is_upper);
    return result_like(t, name, ir_where(b, is_kept, x, ir_constant_like(b, x, 0)), NULL);
}

lz_tensor lz_tril(lz_tensor t, int64_t diagonal) {
    return triangle(t, "tril", diagonal, false);
}

lz_tensor lz_triu(lz_tensor t, int64_t diagonal) {
    return triangle(t, "triu", diagonal, true);
}

/* ---- Padding ---- */

/* What an amount of padding adds to one side, and what it takes off if it is negative. */
typedef struct margin {
    extent added, removed;
} margin;

static margin take_margin(builder *b, int64_t amount) {
    extent size = take_size(b, amount);
    if (extent_at_most(b->symbols, 0, size)) return (margin){.added = size};
    return (margin){.removed = extent_sub(b->symbols, 0, size)};
}

static extent both_added(builder *b, const margin *pair) {
    return extent_add(b->symbols, pair[0].added, pair[1].added);
}

static node *cropped(builder *b, node *x, int axis, const margin *pair) {
    if (!x) return NULL;
    symbols *s = b->symbols;
    extent size = extent_sub(s, shape_of(x)[axis], extent_add(s, pair[0].removed, pair[1].removed));
    if (!extent_at_most(s, 0, size))
        return NO_NODE(BAD_ARGUMENT(b, "the padding removes more than dimension %d of %s has", axis,
                                    SHAPE_TEXT(b, node_outline(x))));
    return ir_slice(b, x, axis, pair[0].removed, size);
}

/* The `width` elements that go before or after `x` along `axis`. */
static node *border(builder *b, node *x, int axis, lz_pad_mode mode, extent width, bool is_after) {
    symbols *s = b->symbols;
    extent size = shape_of(x)[axis], last = extent_sub(s, size, 1);
    extent needed = mode == LZ_PAD_REPLICATE ? extent_of(1) : extent_add(s, width, mode == LZ_PAD_REFLECT);
    if (!extent_at_most(s, needed, size))
        return NO_NODE(BAD_ARGUMENT(b, "dimension %d of %s is too short for a padding of %" PRId64, axis,
                                    SHAPE_TEXT(b, node_outline(x)), extent_hint(s, width)));
    if (mode == LZ_PAD_CIRCULAR)
        return ir_slice(b, x, axis, is_after ? extent_of(0) : extent_sub(s, size, width), width);
    if (mode == LZ_PAD_REFLECT)
        return ir_flip(b, ir_slice(b, x, axis, is_after ? extent_sub(s, last, width) : extent_of(1), width),
                       axis_bit(axis));
    extents shape = {x->rank};
    for (int i = 0; i < x->rank; i++) shape.sizes[i] = i == axis ? width : shape_of(x)[i];
    return expanded(b, ir_slice(b, x, axis, is_after ? last : extent_of(0), extent_of(1)), extents_outline(&shape));
}

/* Copies `x` once, and then grows it in place by one axis at a time. Only circular padding crops first. */
static node *with_borders(builder *b, node *x, lz_ints pad, lz_pad_mode mode) {
    margin amounts[LZ_MAX_RANK][2] = {0};
    extent starts[LZ_MAX_RANK], filled[LZ_MAX_RANK], sizes[LZ_MAX_RANK];
    int rank = x->rank, first = rank - pad.count / 2;
    for (int k = 0; k < pad.count; k++) amounts[rank - 1 - k / 2][k % 2] = take_margin(b, pad.values[k]);
    for (int axis = first; mode == LZ_PAD_CIRCULAR && axis < rank; axis++) x = cropped(b, x, axis, amounts[axis]);
    if (!x) return NULL;
    for (int i = 0; i < rank; i++) {
        starts[i] = amounts[i][0].added;
        filled[i] = shape_of(x)[i];
        sizes[i] = extent_add(b->symbols, filled[i], both_added(b, amounts[i]));
    }
    node *whole = placed(b, ir_constant(b, x->dtype, rank, sizes, (number){0}), starts, x);
    for (int axis = rank - 1; axis >= first; axis--) {
        extent before = starts[axis];
        for (int side = 0; side < 2; side++) {
            if (extent_at_most(b->symbols, amounts[axis][side].added, 0)) continue;
            node *inside = whole;
            starts[axis] = before;
            for (int i = first; inside && i <= axis; i++) inside = ir_slice(b, inside, i, starts[i], filled[i]);
            if (!inside) return NULL;
            starts[axis] = side ? extent_add(b->symbols, before, filled[axis]) : extent_of(0);
            whole = placed(b, whole, starts, border(b, inside, axis, mode, amounts[axis][side].added, side));
        }
        starts[axis] = extent_of(0);
    }
    for (int axis = first; mode != LZ_PAD_CIRCULAR && axis < rank; axis++)
        whole = cropped(b, whole, axis, amounts[axis]);
    return whole;
}

static node *padded(const tensor *t, lz_ints pad, lz_pad_mode mode, const tensor *value) {
    builder *b = builder_of(t);
    number known = {0};
    if (!check_ints(b, pad, 2 * LZ_MAX_RANK)) return NULL;
    if (pad.count % 2 || pad.count / 2 > t->view.rank - t->is_nested)
        return NO_NODE(
            BAD_ARGUMENT(b, "%d amounts are not pairs for the last dimensions of %s", pad.count, TENSOR_SHAPE_TEXT(t)));
    if ((unsigned)mode > LZ_PAD_CIRCULAR) return NO_NODE(BAD_ARGUMENT(b, "%d is not a padding mode", (int)mode));
    if (mode != LZ_PAD_CONSTANT && value && (!tensor_known_number(value, &known) || known.integer))
        return NO_NODE(BAD_ARGUMENT(b, "only constant padding takes a value"));
    node *x = tensor_read(t);
    if (x && mode != LZ_PAD_CONSTANT) return with_borders(b, x, pad, mode);
    extents shape = {t->view.rank};
    extent starts[LZ_MAX_RANK] = {0};
    memcpy(shape.sizes, t->view.sizes, sizeof(extent) * shape.rank);
    for (int k = 0, axis = shape.rank - 1; k < pad.count; k += 2, axis--) {
        margin pair[] = {take_margin(b, pad.values[k]), take_margin(b, pad.values[k + 1])};
        if (!(x = cropped(b, x, axis, pair))) return NULL;
        shape.sizes[axis] = extent_add(b->symbols, shape_of(x)[axis], both_added(b, pair));
        starts[axis] = pair[0].added;
    }
    if (!x) return NULL;
    node *background = value ? read_fill(value, t->dtype, extents_outline(&shape))
                             : ir_constant(b, t->dtype, shape.rank, shape.sizes, (number){0});
    return placed(b, background, starts, x);
}

lz_tensor lz_pad(lz_tensor t, lz_ints pad, lz_pad_mode mode, lz_tensor value) {
    op_inputs in = INPUTS(1, t, value);
    if (!in.builder) return op_failed(in.context, "pad");
    axis_order order;
    return result_like(in.at[0], "pad", padded(in.at[0], pad, mode, in.at[1]),
                       mode == LZ_PAD_CIRCULAR ? NULL : image_order(in.at[0], order));
}
