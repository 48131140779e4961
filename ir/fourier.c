/* The type of OP_FFT, and its adjoint. */
#include "ir/fourier.h"

#include "ir/rules.h"
#include "ir/shorthand.h"

extent real_frequencies(symbols *s, extent length) {
    return extent_add(s, extent_floor_quotient(s, length, extent_of(2)), 1);
}

static lz_dtype result_dtype(fft_kind kind, lz_dtype operand) {
    return kind == FFT_TO_REAL ? real_dtype(operand) : complex_dtype(operand);
}

node *ir_fft(builder *b, node *x, int axis, fft_kind kind, extent length) {
    if (!x) return NULL;
    value_type type = type_of_node(x);
    type.shape[axis] = kind == FFT_OF_REAL ? real_frequencies(b->symbols, length) : length;
    int64_t attributes[] = {axis, kind};
    return ir_make(b, &(node_parts){OP_FFT, result_dtype(kind, x->dtype), x->rank, 1, 2, type.shape, &x, attributes});
}

const char *check_fft(symbols *s, const node_parts *p) {
    const node *x = p->operands[0];
    int64_t axis = p->attributes[0], kind = p->attributes[1];
    if (kind < 0 || kind >= FFT_KIND_COUNT) return "its kind is unknown";
    if (axis < 0 || axis >= x->rank || p->rank != x->rank) return "its axis is not the operand's";
    bool takes_dtype =
        kind == FFT_OF_REAL ? kind_of(x->dtype) == KIND_FLOAT && !is_half(x->dtype) : kind_of(x->dtype) == KIND_COMPLEX;
    if (!takes_dtype || p->dtype != result_dtype((fft_kind)kind, x->dtype)) return "its dtypes do not fit its kind";
    for (int i = 0; i < x->rank; i++)
        if (i != axis && !size_fits(s, shape_of(x)[i], p->shape[i])) return "the shape is wrong";
    extent taken = shape_of(x)[axis], given = p->shape[axis];
    if (is_ragged(s, taken) || is_ragged(s, given) || axis == shape_component_axis(s, x->rank, shape_of(x)))
        return "it cannot run along a ragged axis, or across components";
    extent length = kind == FFT_TO_REAL ? given : taken, frequencies = kind == FFT_TO_REAL ? taken : given;
    if (!extent_at_most(s, 1, length)) return "it needs at least one point";
    if (!extent_equal(s, frequencies, kind >= FFT_OF_REAL ? real_frequencies(s, length) : length))
        return "the number of frequencies is wrong";
    return NULL;
}

/* `spectrum` with `factor` on each frequency that also stands for its mirror image. */
static node *mirrored_scaled(builder *b, node *spectrum, int axis, extent length, double factor) {
    node *twice = with_constant(b, OP_MUL, ir_iota(b, LZ_INT64, 1, &shape_of(spectrum)[axis], 0), 2);
    node *is_alone =
        either(b, with_constant(b, OP_EQ, twice, 0), equals(b, twice, ir_extent(b, 1, shape_of(twice), length)));
    is_alone = ir_broadcast(b, is_alone, spectrum->rank, shape_of(spectrum), axis_bit(axis));
    return ir_where(b, is_alone, spectrum, with_constant(b, OP_MUL, spectrum, factor));
}

node *fft_cotangent(builder *b, const site *s, node *cotangent) {
    int axis = fft_axis(s->node);
    extent length = fft_length(s->node);
    switch (fft_kind_of(s->node)) {
    case FFT_FORWARD: return ir_fft(b, cotangent, axis, FFT_INVERSE, length);
    case FFT_INVERSE: return ir_fft(b, cotangent, axis, FFT_FORWARD, length);
    case FFT_OF_REAL: return ir_fft(b, mirrored_scaled(b, cotangent, axis, length, 0.5), axis, FFT_TO_REAL, length);
    default: return mirrored_scaled(b, ir_fft(b, cotangent, axis, FFT_OF_REAL, length), axis, length, 2);
    }
}
