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

static lz_tensor identity_of(lz_tensor t, lz_scatter_reduction reduce) {
    lz_dtype dtype = lz_dtype_of(t);
    if (reduce != LZ_SCATTER_AMAX && reduce != LZ_SCATTER_AMIN) return integer_for(t, reduce == LZ_SCATTER_PROD);
    if (kind_of(dtype) == KIND_FLOAT) return real_for(t, reduce == LZ_SCATTER_AMAX ? -INFINITY : INFINITY);
    if (dtype == LZ_BOOL) return integer_for(t, reduce == LZ_SCATTER_AMIN);
    return reduce == LZ_SCATTER_AMAX ? integer_for(t, least_integer(dtype))
                                     : lz_uint(t.context, greatest_integer(dtype));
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
    return combined(primitives[reduce], t, axis, index, src);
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
    sizes shape = sizes_of(source);
    lz_tensor places = rank ? lz_expand(along_axis(as_vector_if_scalar(index), axis, rank), INTS_OF(shape)) : index;
    return scatter_reduced(t, axis, places, source, reduce, include_self);
}

lz_tensor lz_index_reduce(lz_tensor t, int64_t dim, lz_tensor index, lz_tensor source, lz_scatter_reduction reduce,
                          bool include_self) {
    return COMPOSED("index_reduce", INPUTS(3, t, index, source),
                    slices_reduced(t, dim, index, source, reduce, include_self));
}
