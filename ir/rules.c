#include "ir/rules.h"

#include "ir/control/control.h"
#include "ir/foreign.h"
#include "ir/fourier.h"
#include "ir/linalg.h"
#include "ir/packed.h"
#include "ir/requirements.h"

/* Each rule returns NULL, or what is wrong. */
typedef const char *complaint;

int extent_attribute_count(ir_op op, int attribute_count) {
    return op == OP_VIEW || op == OP_UPDATE ? attribute_count - 1 : op == OP_EXTENT || op == OP_CHECK || op == OP_SCAN;
}

bool size_fits(symbols *s, extent operand, extent size) {
    if (extent_is(operand, size)) return true;
    if (is_ragged(s, operand) &&
        !(is_ragged(s, size) && extent_is(polynomial_of(s, operand)->count, polynomial_of(s, size)->count)))
        return false;
    return extent_equal(s, operand, size);
}

static bool shape_fits(symbols *s, const node *operand, int rank, const extent *shape, int except) {
    if (operand->rank != rank) return false;
    for (int i = 0; i < rank; i++)
        if (i != except && !size_fits(s, shape_of(operand)[i], shape[i])) return false;
    return true;
}

/* Whether the component axis that `e` needs, if any, is among these sizes. */
static bool has_components_for(const symbols *s, extent e, int rank, const extent *shape) {
    if (!is_ragged(s, e)) return true;
    extent count = polynomial_of(s, e)->count;
    int component = shape_component_axis(s, rank, shape);
    if (component != NO_AXIS) return extent_is(shape[component], count);
    for (int i = 0; i < rank; i++)
        if (extent_is(shape[i], count)) return true;
    return false;
}

static complaint check_shape(symbols *s, int rank, const extent *shape) {
    for (int i = 0; i < rank; i++) {
        if (!extent_at_most(s, 0, shape[i])) return "a size is negative";
        if (!has_components_for(s, shape[i], i, shape)) return "a ragged size needs its component axis before it";
    }
    return NULL;
}

static bool is_bitcast(lz_dtype real, lz_dtype bits) {
    return kind_of(real) == KIND_FLOAT && bits == unsigned_dtype(dtype_bytes(real));
}

static complaint check_pointwise(symbols *s, const node_parts *p) {
    for (int i = 0; i < p->arity; i++)
        if (!shape_fits(s, p->operands[i], p->rank, p->shape, NO_AXIS)) return "the shapes differ";
    lz_dtype first = p->operands[0]->dtype, last = p->operands[p->arity - 1]->dtype, expected = last;
    switch (p->op) {
    case OP_CAST: expected = p->dtype; break;
    case OP_BITCAST: expected = is_bitcast(last, p->dtype) || is_bitcast(p->dtype, last) ? p->dtype : LZ_INFER; break;
    case OP_REAL:
    case OP_IMAG:
    case OP_ABS: expected = real_dtype(last); break;
    case OP_COMPLEX: expected = is_half(last) ? LZ_INFER : complex_dtype(last); break;
    case OP_RANDOM: expected = last == LZ_INT64 ? last : LZ_INFER; break;
    case OP_WHERE:
        if (first != LZ_BOOL) return "the condition is not bool";
        first = p->operands[1]->dtype;
        break;
    default: expected = op_table[p->op].class == CLASS_COMPARE ? LZ_BOOL : last;
    }
    return first != last ? "the dtypes differ" : p->dtype != expected ? "it cannot give this dtype" : NULL;
}

static complaint check_reduce(symbols *s, const node_parts *p) {
    const node *x = p->operands[0];
    int64_t axes = p->attributes[0];
    if (axes <= 0 || axes > first_axes(x->rank)) return "its axes are not the operand's";
    if (p->rank != x->rank - count_axes((axis_set)axes)) return "the rank is wrong";
    if (is_half(p->dtype) && (p->op == OP_SUM || p->op == OP_PROD)) return "it needs a 32-bit accumulator";
    for (int i = 0, kept = 0; i < x->rank; i++)
        if (!has_axis((axis_set)axes, i) && !extent_is(shape_of(x)[i], p->shape[kept++])) return "the shape is wrong";
    return check_shape(s, p->rank, p->shape);
}

static complaint check_contract(symbols *s, const node_parts *p) {
    for (int i = 0; i < 3; i++)
        if (p->attributes[i] < 0 || p->attributes[i] > first_axes(LZ_MAX_RANK)) return "it has too many axes";
    axis_set a = (axis_set)p->attributes[0], b = (axis_set)p->attributes[1], result = (axis_set)p->attributes[2];
    const node *x = p->operands[0], *y = p->operands[1];
    int rank = count_axes(a | b | result);
    if (((a & b) | (a & result) | (b & result)) != first_axes(rank)) return "each axis must be used at least twice";
    if (count_axes(a) != x->rank || count_axes(b) != y->rank || count_axes(result) != p->rank)
        return "its axes do not match the ranks";
    if (x->dtype != y->dtype || p->dtype != widened(x->dtype)) return "the dtypes differ";
    if (p->attribute_count > 3 && x->dtype != LZ_FLOAT32) return "only float32 has a precision";
    extent sizes[LZ_MAX_RANK];
    const extent *of_x = shape_of(x), *of_y = shape_of(y), *of_result = p->shape;
    for (int i = 0; i < rank; i++) {
        sizes[i] = has_axis(result, i) ? *of_result++ : common_size(*of_x, *of_y);
        if ((has_axis(a, i) && !size_fits(s, *of_x++, sizes[i])) ||
            (has_axis(b, i) && !size_fits(s, *of_y++, sizes[i])))
            return "the sizes differ";
    }
    for (int i = 0; i < rank; i++)
        if (!has_components_for(s, sizes[i], rank, sizes)) return "a ragged size lacks its component axis";
    return check_shape(s, p->rank, p->shape);
}

static complaint check_map(symbols *s, const node_parts *p, int rank, const extent *sizes) {
    int source_rank = p->operands[0]->rank;
    if (p->attribute_count != rank + source_rank + 1) return "its map has the wrong rank";
    uint64_t sources = (uint64_t)p->attributes[rank + source_rank];
    for (int i = 0; i < rank; i++)
        if (p->attributes[i] && (int)(sources >> 4 * i & 15) >= source_rank) return "its map names a missing axis";
    for (int i = 0; i < rank + source_rank; i++)
        if (!has_components_for(s, (extent){p->attributes[i]}, rank, sizes))
            return "its map is ragged but has no component axis";
    return NULL;
}

static complaint check_merge(symbols *s, const node_parts *p) {
    const node *x = p->operands[0];
    int64_t joined = p->attributes[0];
    if (joined <= 0 || !x->rank || joined > first_axes(x->rank - 1)) return "its axes are not the operand's";
    extent merged[LZ_MAX_RANK];
    if (shape_merge(s, x->rank, shape_of(x), (axis_set)joined, merged) != p->rank) return "the rank is wrong";
    for (int i = 0; i < p->rank; i++)
        if (!size_fits(s, merged[i], p->shape[i])) return "the shape is wrong";
    return check_shape(s, p->rank, p->shape);
}

static bool is_axis(int64_t axis, int rank) {
    return axis >= 0 && axis < rank;
}

static complaint check_indexing(symbols *s, const node_parts *p) {
    const node *x = p->operands[0], *index = p->operands[1];
    int64_t axis = p->attributes[0];
    if (!is_axis(axis, x->rank)) return "its axis is not the operand's";
    if (index->dtype != LZ_INT64) return "the index is not int64";
    if (!shape_fits(s, x, index->rank, shape_of(index), (int)axis)) return "the index has the wrong shape";
    if (axis == shape_component_axis(s, x->rank, shape_of(x))) return "it cannot index across components";
    if (!has_components_for(s, shape_of(x)[axis], index->rank, shape_of(index))) return "the index is not nested";
    if (!shape_fits(s, p->op == OP_GATHER ? index : x, p->rank, p->shape, NO_AXIS)) return "the shape is wrong";
    if (p->op == OP_GATHER) return NULL;
    const node *values = p->operands[2];
    bool fits = values->dtype == p->dtype && shape_fits(s, values, index->rank, shape_of(index), NO_AXIS);
    return fits ? NULL : "the values do not match the index and the target";
}

static complaint check_along_axis(symbols *s, const node_parts *p) {
    const node *x = p->operands[0];
    int64_t axis = p->attributes[0];
    if (!is_axis(axis, x->rank)) return "its axis is not the operand's";
    if (axis == shape_component_axis(s, x->rank, shape_of(x))) return "it cannot run across components";
    if (!shape_fits(s, x, p->rank, p->shape, p->op == OP_ARGSORT ? (int)axis : NO_AXIS)) return "the shape is wrong";
    if (is_scan_op(p->op)) return is_half(p->dtype) ? "it needs a 32-bit accumulator" : NULL;
    if (p->dtype != LZ_INT64) return "it gives int64";
    complaint wrong = check_shape(s, p->rank, p->shape);
    return wrong || extent_at_most(s, p->shape[axis], shape_of(x)[axis]) ? wrong : "it asks for too many indices";
}

static complaint check_marker(symbols *s, const node_parts *p) {
    const node *x = p->operands[0];
    int is_batched = p->attributes[1] != 0;
    if (p->attributes[0] < 0 || p->attributes[0] >= MAX_LEVELS) return "transforms are nested too deeply";
    if (p->rank + is_batched != x->rank ||
        (p->rank && memcmp(p->shape, shape_of(x) + is_batched, sizeof(extent) * p->rank)))
        return "the shape is wrong";
    return check_shape(s, p->rank, p->shape);
}

static complaint check_leaf(symbols *s, const node_parts *p) {
    if (p->op == OP_EXTENT &&
        (p->dtype != LZ_INT64 || !has_components_for(s, (extent){p->attributes[0]}, p->rank, p->shape)))
        return "it is int64, and needs a component axis if it is ragged";
    if (p->op == OP_IOTA && ((p->dtype != LZ_INT32 && p->dtype != LZ_INT64) || !is_axis(p->attributes[0], p->rank)))
        return "it is int32 or int64, along one of its axes";
    if (p->op >= OP_CAPTURED && (p->attributes[0] < 0 || p->attributes[0] >= MAX_MEMBERS))
        return "its index is out of range";
    return check_shape(s, p->rank, p->shape);
}

static complaint check_untyped(symbols *s, const node_parts *p) {
    if (p->rank || p->dtype != LZ_BOOL) return "it has no type";
    if (p->op == OP_FOREIGN_SEVERAL) return check_foreign(s, p);
    if (p->op == OP_LINALG) return check_linalg(s, p);
    if (p->op == OP_TUPLE) return p->attribute_count ? "it has the wrong number of attributes" : check_tuple(p);
    if (p->op != OP_SUBPLAN) return check_control(s, p);
    return p->arity == 1 && p->attribute_count == 1 && p->operands[0]->op == OP_TUPLE ? NULL : "it takes one tuple";
}

static int attribute_count_of(const node_parts *p) {
    switch (p->op) {
    case OP_VIEW:
    case OP_UPDATE: return p->attribute_count;
    case OP_INPUT:
    case OP_SCALAR: return 0;
    case OP_CONSTANT:
    case OP_CHECK:
    case OP_ARGSORT:
    case OP_FFT:
    case OP_MARKER: return 2;
    case OP_CONTRACT: return p->attribute_count == 4 ? 4 : 3;
    default: return !is_pointwise(p->op);
    }
}

static complaint check_parts(symbols *s, const node_parts *p) {
    const op_info *info = &op_table[p->op];
    if (!is_dtype(p->dtype)) return "its dtype is unknown";
    if (UNLIKELY(info->class == CLASS_SEVERAL)) return check_untyped(s, p);
    for (int k = 0; k < p->arity; k++)
        if (UNLIKELY(!has_type(p->operands[k])) && p->op != OP_RESULT) return "an operand is not one value";
    if (p->op == OP_FOREIGN) {
        complaint wrong = check_foreign(s, p);
        return wrong ? wrong : check_shape(s, p->rank, p->shape);
    }
    if (p->op == OP_QUANTIZED_PRODUCT) return check_quantized_product(s, p);
    if (p->arity != info->arity) return "it has the wrong number of operands";
    if (p->attribute_count != attribute_count_of(p)) return "it has the wrong number of attributes";
    if (!(info->kinds >> kind_of(p->arity ? p->operands[0]->dtype : p->dtype) & 1))
        return "it does not take this dtype";
    if (info->class == CLASS_LEAF) return check_leaf(s, p);
    if (is_pointwise(p->op)) return check_pointwise(s, p);
    if (p->op == OP_RESULT || p->op == OP_FFT) {
        complaint wrong = (p->op == OP_FFT ? check_fft : check_result)(s, p);
        return wrong ? wrong : check_shape(s, p->rank, p->shape);
    }
    const node *x = p->operands[0];
    if (p->op != OP_CONTRACT && p->op != OP_ARGSORT && p->dtype != x->dtype) return "it cannot change the dtype";
    switch (p->op) {
    case OP_CONTRACT: return check_contract(s, p);
    case SCAN_OPS:
    case OP_ARGSORT: return check_along_axis(s, p);
    case OP_VIEW: {
        complaint wrong = check_shape(s, p->rank, p->shape);
        return wrong ? wrong : check_map(s, p, p->rank, p->shape);
    }
    case OP_UPDATE:
        if (p->operands[1]->dtype != p->dtype) return "the dtypes differ";
        if (!shape_fits(s, x, p->rank, p->shape, NO_AXIS)) return "the shape is wrong";
        return check_map(s, p, p->operands[1]->rank, shape_of(p->operands[1]));
    case OP_MERGE: return check_merge(s, p);
    case OP_GATHER:
    case SCATTER_OPS: return check_indexing(s, p);
    case OP_CHECK:
        if (p->attributes[1] <= subject_of_requirement(REQUIREMENT_COUNT) || p->attributes[1] >= LZ_MAX_RANK)
            return "its subject is unknown";
        if (!has_components_for(s, (extent){p->attributes[0]}, p->rank, p->shape))
            return "a ragged bound needs a nested index";
        return p->dtype == LZ_INT64 && shape_fits(s, x, p->rank, p->shape, NO_AXIS) ? NULL : "it takes an int64 index";
    case OP_MARKER: return check_marker(s, p);
    default: return check_reduce(s, p);
    }
}

/* Only these can have more elements than an operand. */
static bool may_grow(ir_op op) {
    return op == OP_VIEW || op == OP_CONTRACT || op == OP_QUANTIZED_PRODUCT || op == OP_FOREIGN || op == OP_RESULT ||
           op == OP_FFT || op_table[op].class == CLASS_LEAF || op_table[op].class == CLASS_REDUCE;
}

/* Counts a size of 0 as 1, as strides do. */
static bool is_within_limit(symbols *s, int rank, const extent *shape) {
    extent sizes[LZ_MAX_RANK];
    for (int i = 0; i < rank; i++) sizes[i] = !extent_is(shape[i], 0) ? shape[i] : extent_of(1);
    return volume_is_allowed(s, shape_volume(s, rank, sizes));
}

bool parts_are_valid(builder *b, const node_parts *p) {
    const char *name = op_table[p->op].name;
    if (p->rank < 0 || p->rank > LZ_MAX_RANK)
        return fail(b->failure, LZ_ERROR_LIMIT, "a tensor may have at most %d dimensions", LZ_MAX_RANK);
    complaint wrong = check_parts(b->symbols, p);
    if (LIKELY(!wrong)) {
        if (!may_grow(p->op) || is_within_limit(b->symbols, p->rank, p->shape)) return true;
        return fail(b->failure, LZ_ERROR_LIMIT, "shape %s has more than 2^48 elements",
                    shape_describe(b->symbols, p->rank, p->shape).text);
    }
    if (op_table[p->op].class == CLASS_SEVERAL || p->op == OP_RESULT)
        return fail(b->failure, LZ_ERROR_ARGUMENT, "%s: %s", name, wrong);
    if (p->arity < 1)
        return fail(b->failure, LZ_ERROR_ARGUMENT, "%s of shape %s: %s", name,
                    shape_describe(b->symbols, p->rank, p->shape).text, wrong);
    const node *x = p->operands[0], *y = p->arity > 1 ? p->operands[p->arity - 1] : NULL;
    return fail(b->failure, LZ_ERROR_ARGUMENT, "%s of %s%s%s%s%s: %s", name, lz_dtype_name(x->dtype),
                shape_describe(b->symbols, x->rank, shape_of(x)).text, y ? " and " : "",
                y ? lz_dtype_name(y->dtype) : "", y ? shape_describe(b->symbols, y->rank, shape_of(y)).text : "",
                wrong);
}
