/* Scatters that combine the values which meet in one place. */
#include "ops/composites/compose.h"
#include "ops/indexing.h"

/* `t` with `values` combined into it by a scatter primitive. */
static lz_tensor combined(ir_op op, lz_tensor t, int axis, lz_tensor index, lz_tensor values) {
    return scatter_with(lz_clone(t, LZ_PRESERVE_FORMAT), NULL, op, axis, index, values);
}

static lz_tensor summed(lz_tensor t, int axis, lz_tensor index, lz_tensor values) {
    return combined(OP_SCATTER_ADD, t, axis, index, values);
}

/* The elements that attain an extreme share its derivative. */
static lz_tensor extreme_model(lz_tensor result, lz_tensor t, int axis, lz_tensor index, lz_tensor src) {
    lz_tensor zero = integer_for(t, 0), own_wins = lz_eq(t, result), wins = lz_eq(src, lz_gather(result, axis, index));
    lz_tensor sum = summed(lz_where(own_wins, t, zero), axis, index, lz_where(wins, src, zero));
    return lz_div(sum, summed(in_dtype_of(own_wins, t), axis, index, in_dtype_of(wins, t)));
}

/* A function that has the derivatives of a product: that of the factors which are not zero, through their logarithms,
 * times a lone zero factor as itself. */
static lz_tensor product_model(lz_tensor t, int axis, lz_tensor index, lz_tensor src) {
    lz_tensor zero = integer_for(t, 0), one = integer_for(t, 1), factors[] = {t, src}, is_zero[2], others[2],
              changes[2];
    for (int i = 0; i < 2; i++) {
        is_zero[i] = lz_eq(factors[i], zero);
        others[i] = lz_where(is_zero[i], one, factors[i]);
        changes[i] = lz_log(lz_div(others[i], lz_detach(others[i])));
    }
    lz_tensor rest = combined(OP_SCATTER_MUL, lz_detach(others[0]), axis, index, lz_detach(others[1]));
    lz_tensor zeros = summed(lz_to(is_zero[0], LZ_INT64), axis, index, lz_to(is_zero[1], LZ_INT64));
    lz_tensor lone = summed(lz_where(is_zero[0], t, zero), axis, index, lz_where(is_zero[1], src, zero));
    lone = lz_where(lz_eq(zeros, zero), one, lz_where(lz_eq(zeros, one), lone, zero));
    return lz_mul(lz_mul(lz_detach(rest), lz_exp(summed(changes[0], axis, index, changes[1]))), lone);
}

static lz_tensor identity_of(lz_tensor t, lz_scatter_reduction reduce) {
    lz_dtype dtype = lz_dtype_of(t);
    if (reduce != LZ_SCATTER_AMAX && reduce != LZ_SCATTER_AMIN) return integer_for(t, reduce == LZ_SCATTER_PROD);
    if (kind_of(dtype) == KIND_FLOAT) return real_for(t, reduce == LZ_SCATTER_AMAX ? -INFINITY : INFINITY);
    if (dtype == LZ_BOOL) return integer_for(t, reduce == LZ_SCATTER_AMIN);
    return reduce == LZ_SCATTER_AMAX ? integer_for(t, least_integer(dtype))
                                     : lz_uint(t.context, greatest_integer(dtype));
}

/* The corner of `src` that the index reaches. */
static lz_tensor reached_by(lz_tensor src, lz_tensor index) {
    for (int i = 0; i < lz_dim(index); i++) src = lz_narrow(src, i, 0, as_size(src, size_along(index, i)));
    return src;
}

static lz_tensor reduced_into(lz_tensor t, int axis, lz_tensor index, lz_tensor src, lz_scatter_reduction reduce,
                              bool include_self) {
    static const ir_op primitives[] = {
        [LZ_SCATTER_PROD] = OP_SCATTER_MUL, [LZ_SCATTER_AMAX] = OP_SCATTER_MAX, [LZ_SCATTER_AMIN] = OP_SCATTER_MIN};
    if (!include_self) t = combined(OP_SCATTER, t, axis, index, identity_of(t, reduce));
    if (reduce == LZ_SCATTER_SUM) return summed(t, axis, index, src);
    if (reduce == LZ_SCATTER_MEAN) {
        lz_tensor one = integer_for(t, 1),
                  counts = lz_full_like(t, integer_for(t, include_self), LZ_INT64, LZ_PRESERVE_FORMAT);
        counts = lz_maximum(summed(counts, axis, index, one), one);
        return (kind_of(lz_dtype_of(t)) == KIND_INTEGER ? lz_floor_divide : lz_div)(summed(t, axis, index, src),
                                                                                    counts);
    }
    lz_tensor result = combined(primitives[reduce], lz_detach(t), axis, index, lz_detach(src));
    if (!may_be_differentiated(t) && !may_be_differentiated(src)) return result;
    src = reached_by(as_vector_if_scalar(src), index = as_vector_if_scalar(index));
    if (reduce != LZ_SCATTER_PROD) return with_derivative_of(result, extreme_model(result, t, axis, index, src));
    lz_tensor model = product_model(t, axis, index, src);
    return kind_of(lz_dtype_of(t)) == KIND_COMPLEX ? model : with_derivative_of(result, model);
}

static lz_tensor scatter_reduced(lz_tensor t, int64_t dim, lz_tensor index, lz_tensor src, lz_scatter_reduction reduce,
                                 bool include_self) {
    int axis;
    if ((unsigned)reduce > LZ_SCATTER_AMIN) return REFUSED(t, "%d is not a reduction", (int)reduce);
    int kinds = reduce >= LZ_SCATTER_AMAX ? ON_ORDERED : reduce == LZ_SCATTER_MEAN ? ON_NUMBER : ON_ANY;
    if (lz_dim(index) > 0 && op_argument(src)->is_number) src = expanded_like(in_dtype_of(src, t), index);
    if (!take_axis(t, dim, &axis) || !has_kind(t, kinds) ||
        (!op_argument(src) || (!op_argument(src)->is_number && !have_same_dtype(t, src))))
        return refusal(t);
    if (extent_equal(builder_for(t)->symbols, volume_of(index), 0)) return lz_clone(t, LZ_PRESERVE_FORMAT);
    lz_dtype wide = is_half(lz_dtype_of(t)) ? LZ_FLOAT32 : lz_dtype_of(t);
    return in_dtype_of(reduced_into(lz_to(t, wide), axis, index, lz_to(src, wide), reduce, include_self), t);
}

lz_tensor lz_scatter_reduce(lz_tensor t, int64_t dim, lz_tensor index, lz_tensor src, lz_scatter_reduction reduce,
                            bool include_self) {
    return COMPOSED("scatter_reduce", INPUTS(3, t, index, src),
                    scatter_reduced(t, dim, index, src, reduce, include_self));
}

static lz_tensor slices_reduced(lz_tensor t, int64_t dim, lz_tensor index, lz_tensor source,
                                lz_scatter_reduction reduce, bool include_self) {
    int axis, rank = lz_dim(source);
    if (!take_axis(t, dim, &axis) || !has_rank(index, "the index", 0, 1) ||
        !have_same_shape(lz_index_select(t, axis, index), source))
        return refusal(t);
    lz_tensor places = rank ? expanded_like(along_axis(as_vector_if_scalar(index), axis, rank), source) : index;
    return scatter_reduced(t, axis, places, source, reduce, include_self);
}

lz_tensor lz_index_reduce(lz_tensor t, int64_t dim, lz_tensor index, lz_tensor source, lz_scatter_reduction reduce,
                          bool include_self) {
    return COMPOSED("index_reduce", INPUTS(3, t, index, source),
                    slices_reduced(t, dim, index, source, reduce, include_self));
}
