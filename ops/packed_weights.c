/* Quantized weights in the one layout that products read: support/packed_format.h. */
#include "ir/packed.h"
#include "ops/bit_fields.h"
#include "ops/formulas.h"

static const char pack_name[] = "pack_weight";

/* ---- Packing ---- */

/* The caller's parts as [rows, depth] and [rows, groups]. */
typedef struct matrix {
    lz_tensor integers, scales, offsets;
    int64_t rows, depth, groups;
} matrix;

static bool check_factors(builder *b, const tensor *t, const char *role, lz_tensor handle, const matrix *m) {
    if (!check_kinds(b, t->dtype, ON_REAL)) return false;
    int64_t count = lz_numel(handle);
    bool has_rows = t->view.rank && lz_size(handle, 0) == m->rows;
    return count == 1 || (has_rows && count == m->rows * m->groups) ||
           BAD_ARGUMENT(b, "the %s must be one number, or %" PRId64 " for each of %" PRId64 " rows, not %s", role,
                        m->groups, m->rows, TENSOR_SHAPE_TEXT(t));
}

static bool check_parts(const op_inputs *in, lz_quantized parts, matrix *m) {
    builder *b = in->builder;
    const tensor *integers = in->at[0];
    if (!check_kinds(b, integers->dtype, ON_INT)) return false;
    if (integers->view.rank < 2 || lz_is_nested(parts.integers) || lz_numel(parts.integers) <= 0)
        return BAD_ARGUMENT(b, "the integers must be a matrix that is not empty, not %s", TENSOR_SHAPE_TEXT(integers));
    m->rows = lz_size(parts.integers, 0);
    m->depth = lz_numel(parts.integers) / m->rows;
    m->groups = larger(larger(lz_numel(parts.scales), in->at[2] ? lz_numel(parts.offsets) : 1) / m->rows, 1);
    if (!check_factors(b, in->at[1], "scales", parts.scales, m)) return false;
    if (in->at[2] && !check_factors(b, in->at[2], "offsets", parts.offsets, m)) return false;
    int64_t length = m->depth / m->groups;
    bool has_good_length = length == PACKED_BLOCK / 2 || length % PACKED_BLOCK == 0 || m->groups == 1;
    return (m->depth % m->groups == 0 && has_good_length) ||
           BAD_ARGUMENT(b,
                        "rows of %" PRId64 " cannot have %" PRId64 " groups: a group is 16, a multiple of 32 or a row",
                        m->depth, m->groups);
}

static lz_tensor by_groups(lz_tensor factors, const matrix *m) {
    if (is_none(factors)) return factors;
    lz_ints shape = LZ_INTS(m->rows, m->groups);
    if (op_argument(factors)->is_number) return lz_new_full(m->integers, shape, factors, LZ_FLOAT32);
    factors = lz_to(lz_detach(factors), LZ_FLOAT32);
    return lz_numel(factors) == 1 ? lz_expand(lz_reshape(factors, LZ_NO_INTS), shape) : lz_reshape(factors, shape);
}

static lz_tensor all_fit(lz_tensor factors, lz_dtype dtype) {
    return lz_all(lz_eq(lz_to(lz_to(factors, dtype), LZ_FLOAT32), factors), LZ_NO_INTS, false);
}

/* What the values decide. They are read together, so that it takes one sync. */
enum { LEAST, GREATEST, FITS_FLOAT16, FITS_BFLOAT16, FACT_COUNT };

static bool read_facts(const matrix *m, float facts[FACT_COUNT]) {
    lz_tensor factors = is_none(m->offsets) ? m->scales : lz_cat((lz_tensor[]){m->scales, m->offsets}, 2, 0);
    lz_tensor each[] = {[LEAST] = lz_amin(m->integers, LZ_NO_INTS, false),
                        [GREATEST] = lz_amax(m->integers, LZ_NO_INTS, false),
                        [FITS_FLOAT16] = all_fit(factors, LZ_FLOAT16),
                        [FITS_BFLOAT16] = all_fit(factors, LZ_BFLOAT16)};
    for (int i = 0; i < FACT_COUNT; i++) each[i] = lz_to(each[i], LZ_FLOAT32);
    return lz_read(lz_stack(each, FACT_COUNT, 0), facts, sizeof(float) * FACT_COUNT) == LZ_OK;
}

static bool choose_format(builder *b, const matrix *m, const float *facts, packed_format *f) {
    *f = (packed_format){divide_up(m->rows, PACKED_PANEL), divide_up(m->depth, PACKED_BLOCK), m->groups};
    if (m->groups > 1 && m->depth / m->groups < PACKED_BLOCK) f->groups = 2 * f->blocks;
    f->scale_dtype = facts[FITS_FLOAT16] ? LZ_FLOAT16 : facts[FITS_BFLOAT16] ? LZ_BFLOAT16 : LZ_FLOAT32;
    for (f->bits = PACKED_LOW_BITS; f->bits <= 8; f->bits++) {
        int centre = 1 << (f->bits - 1);
        f->is_signed = facts[LEAST] >= -centre && facts[GREATEST] < centre;
        if (is_packed_width(f->bits) && (f->is_signed || (facts[LEAST] >= 0 && facts[GREATEST] < 2 * centre)))
            return true;
    }
    return BAD_ARGUMENT(b, "the integers run from %.0f to %.0f, which takes more than 8 bits", facts[LEAST],
                        facts[GREATEST]);
}

/* [rows, width] as [panels, 16, padded width], with zeros added. */
static lz_tensor in_panels(lz_tensor t, int64_t panels, int64_t width) {
    int64_t more_rows = panels * PACKED_PANEL - lz_size(t, 0), more_columns = width - lz_size(t, 1);
    if (more_rows || more_columns) t = lz_pad(t, LZ_INTS(0, more_columns, 0, more_rows), LZ_PAD_CONSTANT, LZ_NONE);
    return lz_unflatten(t, 0, LZ_INTS(panels, PACKED_PANEL));
}

static lz_tensor with_rows_last(lz_tensor t) {
    return lz_clone(lz_movedim(t, LZ_INTS(1), LZ_INTS(-1)), LZ_CONTIGUOUS_FORMAT);
}

static lz_tensor in_each_byte(lz_tensor like, uint32_t byte) {
    return lz_int(like.context, (int32_t)(byte * 0x01010101));
}

/* Bits `first` to `first + width` of each byte of [..., 8] quads, with as many quads to a word as fit. */
static lz_tensor plane_of(lz_tensor quads, int first, int width) {
    lz_tensor fields = lz_bitwise_right_shift(quads, lz_int(quads.context, first));
    fields = lz_bitwise_and(fields, in_each_byte(quads, (1U << width) - 1));
    return joined_fields(lz_unflatten(fields, -1, LZ_INTS(width, 8 / width)), width, 8 / width);
}

/* It works on whole quads. Adding the centre to a signed integer is flipping its top bit. */
static lz_tensor packed_words(const matrix *m, const packed_format *f) {
    lz_tensor bytes = in_panels(lz_to(m->integers, LZ_INT8), f->panels, f->blocks * PACKED_BLOCK);
    lz_tensor quads = lz_unflatten(lz_view_dtype(lz_contiguous(bytes), LZ_INT32), -1, LZ_INTS(f->blocks, PACKED_QUADS));
    if (f->is_signed) quads = lz_bitwise_xor(quads, in_each_byte(quads, 1U << (f->bits - 1)));
    lz_tensor planes[] = {plane_of(quads, 0, PACKED_LOW_BITS), LZ_NONE};
    if (f->bits == PACKED_LOW_BITS) return with_rows_last(planes[0]);
    planes[1] = plane_of(quads, PACKED_LOW_BITS, f->bits - PACKED_LOW_BITS);
    return with_rows_last(lz_cat(planes, 2, -1));
}

static lz_tensor packed_factors(lz_tensor factors, const packed_format *f) {
    return is_none(factors) ? factors : with_rows_last(in_panels(lz_to(factors, f->scale_dtype), f->panels, f->groups));
}

static lz_packed_weight failed_weight(lz_tensor error) {
    return (lz_packed_weight){error, lz_alias(error), lz_alias(error)};
}

lz_packed_weight lz_pack_weight(lz_quantized parts) {
    op_inputs in = INPUTS(2, parts.integers, parts.scales, parts.offsets);
    matrix m;
    packed_format f;
    if (!in.builder || !check_parts(&in, parts, &m)) return failed_weight(op_failed(in.context, pack_name));
    composite c = composite_begin(in.context, pack_name);
    /* Computed once, since both the facts and the words are made from them. */
    m.integers = lz_contiguous(lz_reshape(parts.integers, LZ_INTS(m.rows, m.depth)));
    m.scales = by_groups(parts.scales, &m);
    m.offsets = by_groups(parts.offsets, &m);
    float facts[FACT_COUNT];
    if (lz_eval(m.integers) != LZ_OK || !read_facts(&m, facts))
        return failed_weight(composite_end(c, op_call_failed(in.context)));
    if (!choose_format(in.builder, &m, facts, &f))
        return failed_weight(composite_end(c, op_failed(in.context, pack_name)));
    lz_tensor packed[] = {packed_words(&m, &f), packed_factors(m.scales, &f), packed_factors(m.offsets, &f)};
    composite_end_all(c, packed, COUNT_OF(packed));
    return (lz_packed_weight){packed[0], packed[1], packed[2], m.rows, m.depth, f.is_signed};
}

/* ---- Using one ---- */

static bool take_weight(const op_inputs *in, const lz_packed_weight *given, packed_weight *w) {
    builder *b = in->builder;
    *w = (packed_weight){tensor_read(in->at[1]), tensor_read(in->at[2]), in->at[3] ? tensor_read(in->at[3]) : NULL,
                         given->is_signed};
    if (!w->words || !w->scales || (in->at[3] && !w->offsets)) return false;
    const char *wrong =
        batch_rank(w) ? "the words are not [panels, blocks, bits, 16]" : check_packed_weight(b->symbols, w);
    if (wrong) return BAD_ARGUMENT(b, "the weight is not one that pack_weight made: %s", wrong);
    packed_format f = format_of(w);
    bool has_rows = given->rows <= f.panels * PACKED_PANEL && given->rows > (f.panels - 1) * PACKED_PANEL;
    bool has_columns = given->columns <= f.blocks * PACKED_BLOCK && given->columns > (f.blocks - 1) * PACKED_BLOCK;
    return (has_rows && has_columns) ||
           BAD_ARGUMENT(b, "the words %s are not those of a weight of [%" PRId64 ", %" PRId64 "]",
                        TENSOR_SHAPE_TEXT(in->at[1]), given->rows, given->columns);
}

static node *first_columns(builder *b, node *x, int64_t count) {
    return x ? ir_slice(b, x, x->rank - 1, extent_of(0), extent_of(count)) : NULL;
}

static node *padded_to_blocks(builder *b, node *x, int64_t depth) {
    if (!x || depth % PACKED_BLOCK == 0) return x;
    extent sizes[LZ_MAX_RANK], starts[LZ_MAX_RANK] = {0};
    memcpy(sizes, shape_of(x), sizeof(extent) * x->rank);
    sizes[x->rank - 1] = extent_of(round_up(depth, PACKED_BLOCK));
    return placed(b, ir_constant(b, x->dtype, x->rank, sizes, (number){0}), starts, x);
}

static bool check_linear(const op_inputs *in, const lz_packed_weight *weight) {
    builder *b = in->builder;
    const tensor *x = in->at[0], *bias = in->at[4];
    if (!check_kinds(b, x->dtype, ON_FLOAT) || (bias && !check_kinds(b, bias->dtype, ON_FLOAT))) return false;
    if (!check_rank_limit(b, x->view.rank + 1)) return false;
    if (!x->view.rank || !extent_equal(b->symbols, x->view.sizes[x->view.rank - 1], weight->columns))
        return BAD_ARGUMENT(b, "the input %s does not end in the weight's %" PRId64 " columns", TENSOR_SHAPE_TEXT(x),
                            weight->columns);
    return !bias || (bias->view.rank == 1 && extent_equal(b->symbols, bias->view.sizes[0], weight->rows)) ||
           BAD_ARGUMENT(b, "the bias %s is not one for each of the weight's %" PRId64 " rows", TENSOR_SHAPE_TEXT(bias),
                        weight->rows);
}

lz_tensor lz_quantized_linear(lz_tensor input, lz_packed_weight weight, lz_tensor bias) {
    static const char name[] = "quantized_linear";
    op_inputs in = INPUTS(3, input, weight.words, weight.scales, weight.offsets, bias);
    builder *b = in.builder;
    packed_weight w;
    if (!b || !take_weight(&in, &weight, &w) || !check_linear(&in, &weight)) return op_failed(in.context, name);
    node *x = first_columns(b, ir_cast(b, tensor_read(in.at[0]), LZ_FLOAT32), weight.columns);
    node *y = first_columns(b, ir_quantized_product(b, padded_to_blocks(b, x, weight.columns), &w), weight.rows);
    if (y && in.at[4]) y = plus(b, y, read_expanded(in.at[4], LZ_FLOAT32, node_outline(y)));
    return result_like(in.at[0], name, ir_cast(b, y, in.at[0]->dtype), NULL);
}

/* Of one part of a weight, [panels, ..., 16], the rows that `indices` names, as [indices..., ...]. */
static node *rows_at(builder *b, node *part, node *indices) {
    if (!part || !indices) return NULL;
    int lead = indices->rank, rank = lead + part->rank;
    if (!check_rank_limit(b, rank)) return NULL;
    extent sizes[LZ_MAX_RANK];
    memcpy(sizes, shape_of(indices), sizeof(extent) * lead);
    memcpy(sizes + lead, shape_of(part), sizeof(extent) * part->rank);
    node *rows = ir_broadcast(b, part, rank, sizes, first_axes(rank) & ~first_axes(lead));

    sizes[lead] = extent_of(1);
    node *panel = with_constant(b, OP_SHIFT_RIGHT, indices, __builtin_ctz(PACKED_PANEL));
    rows = ir_gather(b, rows, ir_broadcast(b, panel, rank, sizes, first_axes(lead)), lead);
    sizes[rank - 1] = extent_of(1);
    node *lane = with_constant(b, OP_AND, indices, PACKED_PANEL - 1);
    rows = ir_gather(b, rows, ir_broadcast(b, lane, rank, sizes, first_axes(lead)), rank - 1);
    return without_axes(b, rows, axis_bit(lead) | axis_bit(rank - 1));
}

lz_tensor lz_quantized_embedding(lz_tensor indices, lz_packed_weight weight) {
    static const char name[] = "quantized_embedding";
    op_inputs in = INPUTS(3, indices, weight.words, weight.scales, weight.offsets);
    builder *b = in.builder;
    packed_weight w;
    if (!b || !take_weight(&in, &weight, &w) || !check_kinds(b, in.at[0]->dtype, ON_INT))
        return op_failed(in.context, name);
    node *at = ir_check(b, ir_cast(b, tensor_read(in.at[0]), LZ_INT64), extent_of(weight.rows), CHECK_INDEX);
    packed_weight rows = {rows_at(b, w.words, at), rows_at(b, w.scales, at), rows_at(b, w.offsets, at), w.is_signed};
    return result_like(in.at[0], name, first_columns(b, unpacked_rows(b, &rows), weight.columns), NULL);
}
