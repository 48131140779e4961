/* Products that are spellings of the others, or of pointwise ops. */
#include "ops/composites/compose.h"

lz_tensor lz_vdot(lz_tensor t, lz_tensor other) {
    return COMPOSED("vdot", INPUTS(2, t, other), lz_dot(lz_conj(t), other));
}

static lz_tensor inner_product(lz_tensor t, lz_tensor other) {
    if (!lz_dim(t) || !lz_dim(other)) return lz_mul(t, other);
    if (!extent_equal(builder_for(t)->symbols, size_along(t, -1), size_along(other, -1)))
        return REFUSED(t, "the last sizes of %s and %s differ", SHAPE_OF(t), SHAPE_OF(other));
    return lz_tensordot(t, other, LZ_INTS(-1), LZ_INTS(-1));
}

lz_tensor lz_inner(lz_tensor t, lz_tensor other) {
    return COMPOSED("inner", INPUTS(2, t, other), inner_product(t, other));
}

static lz_tensor kronecker(lz_tensor t, lz_tensor other) {
    int rank = (int)larger(lz_dim(t), lz_dim(other));
    for (int i = lz_dim(t); i < rank; i++) t = lz_unsqueeze(t, 0);
    for (int i = lz_dim(other); i < rank; i++) other = lz_unsqueeze(other, 0);
    for (int i = 0; i < 2 * rank; i += 2) t = lz_unsqueeze(t, i + 1), other = lz_unsqueeze(other, i);
    lz_tensor blocks = row_major_copy(lz_mul(t, other));
    for (int i = 0; i < rank; i++) blocks = lz_flatten(blocks, i, i + 1);
    return blocks;
}

lz_tensor lz_kron(lz_tensor t, lz_tensor other) {
    return COMPOSED("kron", INPUTS(2, t, other), kronecker(t, other));
}

static lz_tensor widened_if_half(lz_tensor t) {
    return is_half(lz_dtype_of(t)) ? lz_to(t, LZ_FLOAT32) : t;
}

static lz_tensor cross_product(lz_tensor t, lz_tensor other, int64_t dim) {
    symbols *s = builder_for(t)->symbols;
    if (dim == LZ_UNSET)
        for (dim = 0; dim + 1 < lz_dim(t) && !extent_equal(s, size_along(t, (int)dim), 3);) dim++;
    int axis;
    if (!take_axis(t, dim, &axis) || !has_rank(other, "the other tensor", lz_dim(t), lz_dim(t)) ||
        !have_same_dtype(t, other) || !has_kind(t, ON_NUMBER))
        return refusal(t);
    if (!extent_equal(s, size_along(t, axis), 3) || !extent_equal(s, size_along(other, axis), 3))
        return REFUSED(t, "dimension %d of %s and of %s must have size 3", axis, SHAPE_OF(t), SHAPE_OF(other));
    lz_tensor x = widened_if_half(t), y = widened_if_half(other), parts[3];
    for (int i = 0; i < 3; i++) {
        int next = (i + 1) % 3, last = (i + 2) % 3;
        parts[i] = lz_sub(lz_mul(lz_select(x, axis, next), lz_select(y, axis, last)),
                          lz_mul(lz_select(x, axis, last), lz_select(y, axis, next)));
        parts[i] = in_dtype_of(parts[i], t);
    }
    return lz_stack(parts, 3, axis);
}

lz_tensor lz_cross(lz_tensor t, lz_tensor other, int64_t dim) {
    return COMPOSED("cross", INPUTS(2, t, other), cross_product(t, other, dim));
}

static lz_tensor plus_outer(lz_tensor t, lz_tensor vec1, lz_tensor vec2, lz_tensor beta, lz_tensor alpha) {
    if (!has_rank(vec1, "vec1", 1, 1) || !has_rank(vec2, "vec2", 1, 1)) return refusal(t);
    builder *b = builder_for(t);
    lz_dtype dtype = promote_dtypes(b, lz_dtype_of(t), promote_dtypes(b, lz_dtype_of(vec1), lz_dtype_of(vec2)));
    lz_dtype wide = is_half(dtype) ? LZ_FLOAT32 : dtype;
    for (int i = 0; i < 2; i++)
        if (kind_of(lz_dtype_of(i ? alpha : beta)) > larger(kind_of(dtype), KIND_INTEGER))
            return REFUSED(t, "%s cannot scale %s", lz_dtype_name(lz_dtype_of(i ? alpha : beta)), lz_dtype_name(dtype));
    lz_tensor outer = lz_mul(lz_unsqueeze(lz_mul(lz_to(alpha, wide), lz_to(vec1, wide)), 1), lz_to(vec2, wide));
    lz_tensor addend = lz_mul(lz_to(beta, wide), expanded_like(lz_to(t, wide), outer));
    return lz_to(lz_add(lz_masked_fill(addend, lz_logical_not(beta), lz_bool(t.context, false)), outer), dtype);
}

lz_tensor lz_addr(lz_tensor t, lz_tensor vec1, lz_tensor vec2, lz_tensor beta, lz_tensor alpha) {
    return COMPOSED("addr", INPUTS(5, t, vec1, vec2, beta, alpha), plus_outer(t, vec1, vec2, beta, alpha));
}
