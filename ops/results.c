/* The dtypes and layouts that PyTorch gives to results. */
#include "ops/formulas.h"

/* The narrowest integer dtype that holds both, or LZ_INFER. PyTorch refuses most pairs that have uint16, uint32 or
 * uint64, and for those this is NumPy's rule. */
static lz_dtype common_integer(lz_dtype a, lz_dtype b) {
    const lz_dtype candidates[] = {a, b, LZ_INT16, LZ_INT32, LZ_INT64};
    for (int i = 0; i < COUNT_OF(candidates); i++)
        if (range_contains(candidates[i], a) && range_contains(candidates[i], b)) return candidates[i];
    return LZ_INFER;
}

lz_dtype promote_dtypes(builder *b, lz_dtype x, lz_dtype y) {
    if (x == y || x == LZ_INFER || y == LZ_INFER) return x == LZ_INFER ? y : x;
    lz_dtype low = kind_of(x) < kind_of(y) ? x : y, high = low == x ? y : x;
    if (kind_of(low) >= KIND_FLOAT) {
        lz_dtype real = real_dtype(x) == LZ_FLOAT64 || real_dtype(y) == LZ_FLOAT64 ? LZ_FLOAT64 : LZ_FLOAT32;
        return kind_of(high) == KIND_COMPLEX ? complex_dtype(real) : real;
    }
    if (kind_of(low) != kind_of(high)) return high;
    lz_dtype common = common_integer(x, y);
    if (common != LZ_INFER) return common;
    (void)BAD_ARGUMENT(b, "no dtype holds both %s and %s; convert one of them", lz_dtype_name(x), lz_dtype_name(y));
    return LZ_INT64;
}

/* An operand of lower standing counts only if it is of a wider kind. */
static lz_dtype promote_across_standing(lz_dtype higher, lz_dtype lower) {
    if (higher == LZ_INFER || lower == LZ_INFER) return higher == LZ_INFER ? lower : higher;
    if (kind_of(lower) <= kind_of(higher)) return higher;
    return kind_of(higher) == KIND_FLOAT ? complex_dtype(higher) : lower;
}

lz_dtype result_dtype(const tensor *const *tensors, int count) {
    static const lz_dtype defaults[] = {LZ_BOOL, LZ_INT64, LZ_FLOAT32, LZ_COMPLEX64};
    lz_dtype with_dimensions = LZ_INFER, zero_d = LZ_INFER, numbers = LZ_INFER;
    for (int i = 0; i < count; i++) {
        const tensor *t = tensors[i];
        if (!t) continue;
        lz_dtype *group = t->is_number ? &numbers : t->view.rank ? &with_dimensions : &zero_d;
        *group = promote_dtypes(builder_of(t), *group, t->is_number ? defaults[kind_of(t->dtype)] : t->dtype);
    }
    return promote_across_standing(with_dimensions, promote_across_standing(zero_d, numbers));
}

static bool is_within_range(const tensor *t, lz_dtype dtype) {
    if (range_contains(dtype, t->dtype)) return true;
    if (!t->is_number || t->dtype == LZ_UINT64) return false;
    number known;
    if (tensor_known_number(t, &known)) return known.integer >= 0 && (uint64_t)known.integer <= greatest_integer(dtype);
    extent value;
    symbols *s = symbols_of(t);
    return tensor_known_extent(t, &value) && extent_at_most(s, 0, value) &&
           (dtype == LZ_UINT64 || extent_at_most(s, value, (int64_t)greatest_integer(dtype)));
}

static bool is_wide_unsigned(lz_dtype dtype) {
    return is_unsigned(dtype) && dtype != LZ_UINT8;
}

bool check_unsigned_operands(const tensor *const *tensors, int count, lz_dtype dtype) {
    for (int i = 0; i < count && kind_of(dtype) == KIND_INTEGER; i++) {
        const tensor *t = tensors[i];
        bool is_above_int64 = t && t->is_number && t->dtype == LZ_UINT64;
        if (!t || !(is_wide_unsigned(dtype) || is_above_int64) || is_within_range(t, dtype)) continue;
        if (t->is_number)
            return BAD_ARGUMENT(builder_of(t), "the number is outside the range of %s", lz_dtype_name(dtype));
        return BAD_ARGUMENT(builder_of(t), "a 0-d %s may be outside the range of %s; convert one of them",
                            lz_dtype_name(t->dtype), lz_dtype_name(dtype));
    }
    return true;
}

bool take_dtype(builder *b, lz_dtype *dtype, lz_dtype inferred) {
    if (*dtype == LZ_INFER) *dtype = inferred;
    return lz_dtype_name(*dtype) || BAD_ARGUMENT(b, "%d is not a dtype", (int)*dtype);
}

bool check_kinds(builder *b, lz_dtype dtype, int kinds) {
    return kinds >> kind_of(dtype) & 1 || BAD_ARGUMENT(b, "it is not defined for %s", lz_dtype_name(dtype));
}

bool check_same_dtype(const tensor *x, const tensor *y) {
    return x->dtype == y->dtype ||
           BAD_ARGUMENT(builder_of(x), "the dtypes must be equal, but are %s%s and %s%s", lz_dtype_name(x->dtype),
                        TENSOR_SHAPE_TEXT(x), lz_dtype_name(y->dtype), TENSOR_SHAPE_TEXT(y));
}

bool check_mask(const tensor *mask) {
    return mask->dtype == LZ_BOOL ||
           BAD_ARGUMENT(builder_of(mask), "the mask must be bool, but is %s", lz_dtype_name(mask->dtype));
}

/* Positive if axis `inner` of the result belongs outside axis `outer`, negative if it does not, and 0
 * if no operand says. This is how PyTorch's TensorIterator decides. */
static int compare_axes(const tensor *const *tensors, int count, int rank, int inner, int outer) {
    for (int k = 0; k < count; k++) {
        const tensor *t = tensors[k];
        if (!t || inner < rank - t->view.rank || outer < rank - t->view.rank) continue;
        const symbols *s = symbols_of(t);
        int axes[] = {inner, outer};
        int64_t sizes[2], strides[2];
        for (int i = 0; i < 2; i++) {
            int own = axes[i] - (rank - t->view.rank);
            sizes[i] = extent_hint(s, t->view.sizes[own]);
            strides[i] = extent_hint(s, t->view.strides[own]);
            for (int other = 0; other < count && sizes[i] == 1; other++) {
                int at = tensors[other] ? axes[i] - (rank - tensors[other]->view.rank) : -1;
                if (at >= 0 && extent_hint(s, tensors[other]->view.sizes[at]) != 1) strides[i] = 0;
            }
        }
        if (!strides[0] || !strides[1]) continue;
        if (strides[0] != strides[1]) return strides[0] > strides[1] ? 1 : -1;
        if (sizes[0] > sizes[1]) return 1;
    }
    return 0;
}

/* A symbolic tensor's strides are not asked about, since compare_axes needs no guards to give the same answer. */
static bool is_plainly_contiguous(const tensor *t) {
    symbols *s = symbols_of(t);
    bool records_guards = s->records_guards;
    s->records_guards = records_guards && t->is_nested;
    bool is_contiguous = view_is_contiguous(s, &t->view);
    s->records_guards = records_guards;
    return is_contiguous;
}

static bool strides_descend(const tensor *t) {
    const extent *strides = t->view.strides;
    for (int i = 1; i < t->view.rank; i++)
        if (!is_constant(strides[i - 1]) || !is_constant_in(strides[i], 0, constant_of(strides[i - 1]) - 1))
            return is_plainly_contiguous(t);
    return true;
}

const int *pointwise_order(const tensor *const *tensors, int count, int rank, axis_order order) {
    bool is_row_major = true;
    int first = 0; /* the component axis stays outermost */
    for (int k = 0; k < count; k++) {
        if (!tensors[k]) continue;
        is_row_major = is_row_major && strides_descend(tensors[k]);
        first |= tensors[k]->is_nested;
    }
    if (LIKELY(is_row_major)) return NULL;
    for (int i = 0; i < rank; i++) order[i] = i;
    for (int i = rank - 2; i >= first; i--)
        for (int outer = i, inner = i + 1; inner < rank; inner++) {
            int verdict = compare_axes(tensors, count, rank, order[inner], order[outer]);
            if (verdict < 0) break;
            if (!verdict) continue;
            int moved = order[outer];
            order[outer] = order[inner];
            order[inner] = moved;
            outer = inner;
        }
    return order;
}

static const int *channels_last_order(int rank, axis_order order) {
    for (int i = 0; i < rank; i++) order[i] = i == rank - 1 ? 1 : i ? i + 1 : 0;
    return order;
}

const int *image_order(const tensor *t, axis_order order) {
    int rank = t->view.rank;
    if ((rank != 4 && rank != 5) || t->is_nested || extent_is(t->view.strides[1], 0)) return NULL;
    channels_last_order(rank, order);
    const symbols *s = symbols_of(t);
    int64_t reach = extent_hint(s, t->view.strides[1]);
    for (int i = rank - 1; i >= 0; i--) {
        int64_t size = extent_hint(s, t->view.sizes[order[i]]), stride = extent_hint(s, t->view.strides[order[i]]);
        if (!size || stride < reach || (!i && reach == extent_hint(s, t->view.strides[1]))) return NULL;
        if (__builtin_mul_overflow(stride, size, &reach)) return NULL;
    }
    return order;
}

bool take_format(const tensor *t, lz_memory_format format, axis_order room, const int **order) {
    if (format == LZ_CHANNELS_LAST || format == LZ_CHANNELS_LAST_3D) {
        int rank = format == LZ_CHANNELS_LAST ? 4 : 5;
        *order = channels_last_order(rank, room);
        return check_rank(t, "a tensor with its channels last", rank);
    }
    *order = format == LZ_PRESERVE_FORMAT ? pointwise_order(&t, 1, t->view.rank, room) : NULL;
    return format == LZ_PRESERVE_FORMAT || format == LZ_CONTIGUOUS_FORMAT ||
           BAD_ARGUMENT(builder_of(t), "%d is not a memory format", (int)format);
}

lz_tensor plain_result(lz_context *ctx, const char *name, node *value) {
    if (!value) return op_failed(ctx, name);
    bool is_nested = shape_component_axis(&recorder_of(ctx)->symbols, value->rank, shape_of(value)) != NO_AXIS;
    return op_result(ctx, name, value, &(result_options){.is_nested = is_nested});
}

lz_tensor pointwise_result(const char *name, node *value, const tensor *const *operands, int count, bool is_number) {
    if (!value) return op_failed(operands[0]->context, name);
    axis_order order;
    result_options options = {pointwise_order(operands, count, value->rank, order), .is_number = is_number};
    for (int i = 0; i < count; i++) options.is_nested |= operands[i] && operands[i]->is_nested;
    return op_result(operands[0]->context, name, value, &options);
}

lz_tensor result_like(const tensor *t, const char *name, node *value, const int *order) {
    return op_result(t->context, name, value, &(result_options){order, t, t->is_nested});
}

lz_tensor write_result(lz_tensor target, const char *name, node *value) {
    const tensor *t = value ? op_argument(target) : NULL;
    if (!t) return op_write_failed(target.context, name);
    builder *b = builder_of(t);
    if (kind_of(value->dtype) > kind_of(t->dtype))
        value = NO_NODE(BAD_ARGUMENT(b, "a result of %s cannot be written to a tensor of %s",
                                     lz_dtype_name(value->dtype), lz_dtype_name(t->dtype)));
    else if (check_same_shape(b, tensor_outline(t), node_outline(value)))
        value = expanded(b, ir_cast(b, value, t->dtype), tensor_outline(t));
    else
        value = NULL;
    return value ? op_write(target, name, value, false) : op_write_failed(target.context, name);
}
