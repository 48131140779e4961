#include "ir/packed.h"

#include <float.h>

#include "ir/rules.h"
#include "ir/shorthand.h"

/* The axes of the words and of the scales, counted from the end. */
enum { PANELS = 4, BLOCKS = 3, BITS = 2, LANES = 1, SCALE_PANELS = 3, GROUPS = 2 };

static extent size_from_end(const node *n, int axis) {
    return shape_of(n)[n->rank - axis];
}

packed_weight weight_of(const node *n, node *const *operands) {
    return (packed_weight){operands[1], operands[2], n->arity > 3 ? operands[3] : NULL, attributes_of(n)[0]};
}

packed_format format_of(const packed_weight *w) {
    return (packed_format){.panels = constant_of(size_from_end(w->words, PANELS)),
                           .blocks = constant_of(size_from_end(w->words, BLOCKS)),
                           .groups = constant_of(size_from_end(w->scales, GROUPS)),
                           .bits = (int)constant_of(size_from_end(w->words, BITS)),
                           .scale_dtype = w->scales->dtype,
                           .is_signed = w->is_signed,
                           .has_offsets = w->offsets};
}

/* ---- The type rule ---- */

static bool sizes_fit(symbols *s, const extent *x, const extent *y, int count) {
    for (int i = 0; i < count; i++)
        if (!size_fits(s, x[i], y[i])) return false;
    return true;
}

const char *check_packed_weight(symbols *s, const packed_weight *w) {
    const node *words = w->words, *scales = w->scales;
    if (words->dtype != LZ_INT32 || words->rank < PANELS) return "the words are not int32 [panels, blocks, bits, 16]";
    if (widened(scales->dtype) != LZ_FLOAT32 || scales->rank != words->rank - 1)
        return "the scales are not float32, float16 or bfloat16 [panels, groups, 16]";
    for (int axis = LANES; axis <= PANELS; axis++)
        if (!is_constant_in(size_from_end(words, axis), 1, INT32_MAX)) return "the words' sizes are empty or not fixed";
    if (!is_constant_in(size_from_end(scales, GROUPS), 1, INT32_MAX)) return "the groups are empty or not fixed";

    packed_format f = format_of(w);
    if (!is_packed_width(f.bits)) return "the integers do not have 4, 5, 6 or 8 bits";
    if (!extent_is(size_from_end(words, LANES), PACKED_PANEL) || !extent_is(size_from_end(scales, LANES), PACKED_PANEL))
        return "a panel is not 16 rows";
    if (f.groups != 2 * f.blocks && f.blocks % f.groups) return "a group is neither half a block nor whole blocks";
    if (!sizes_fit(s, shape_of(scales), shape_of(words), batch_rank(w) + 1)) return "the scales do not match the words";
    const node *offsets = w->offsets ? w->offsets : scales;
    bool are_alike = offsets->dtype == scales->dtype && offsets->rank == scales->rank &&
                     sizes_fit(s, shape_of(offsets), shape_of(scales), scales->rank);
    return are_alike ? NULL : "the offsets do not match the scales";
}

const char *check_quantized_product(symbols *s, const node_parts *p) {
    if (p->arity < 3 || p->arity > 4 || p->attribute_count != 1) return "it has the wrong operands or attributes";
    const node *x = p->operands[0];
    packed_weight w = {p->operands[1], p->operands[2], p->arity > 3 ? p->operands[3] : NULL};
    const char *wrong = check_packed_weight(s, &w);
    if (wrong) return wrong;
    if (x->dtype != LZ_FLOAT32 || p->dtype != LZ_FLOAT32) return "it takes and gives float32";
    if (x->rank <= batch_rank(&w) || p->rank != x->rank || x->rank == LZ_MAX_RANK) return "the rank is wrong";
    packed_format f = format_of(&w);
    bool has_batch = sizes_fit(s, shape_of(w.words), p->shape, batch_rank(&w));
    bool has_rows = sizes_fit(s, shape_of(x), p->shape, x->rank - 1);
    if (!extent_is(size_from_end(x, 1), f.blocks * PACKED_BLOCK)) return "the depths differ";
    bool has_columns = extent_is(p->shape[p->rank - 1], f.panels * PACKED_PANEL);
    return has_batch && has_rows && has_columns ? NULL : "the shape is wrong";
}

node *ir_quantized_product(builder *b, node *x, const packed_weight *w) {
    if (!x || !w->words || !w->scales) return NULL;
    extent shape[LZ_MAX_RANK];
    memcpy(shape, shape_of(x), sizeof(extent) * x->rank);
    if (x->rank && w->words->rank >= PANELS)
        shape[x->rank - 1] = extent_mul(b->symbols, size_from_end(w->words, PANELS), PACKED_PANEL);
    return ir_make(b, &(node_parts){OP_QUANTIZED_PRODUCT, LZ_FLOAT32, x->rank, w->offsets ? 4 : 3, 1, shape,
                                    (node *[]){x, w->words, w->scales, w->offsets}, (int64_t[]){w->is_signed}});
}

contraction quantized_contraction(const node *x, const packed_weight *w) {
    int columns = x->rank - 1, depth = x->rank;
    contraction c = {x->rank + 1, first_axes(columns) | axis_bit(depth), axis_bit(columns) | axis_bit(depth),
                     first_axes(depth)};
    memcpy(c.sizes, shape_of(x), sizeof(extent) * columns);
    c.sizes[columns] = extent_of(format_of(w).panels * PACKED_PANEL);
    c.sizes[depth] = shape_of(x)[columns];
    return c;
}

contraction product_contraction(const node *n) {
    contraction c;
    if (n->op == OP_QUANTIZED_PRODUCT) {
        packed_weight w = weight_of(n, n->operands);
        return quantized_contraction(n->operands[0], &w);
    }
    node_contraction(n, &c);
    return c;
}

/* ---- Unpacking ---- */

/* A row's depth as these axes: runs of blocks that share a scale, the blocks of a run, three bits of a quad's number,
 * and the bytes of a quad. Every operand is then a plain view, so all of the unpacking is one loop. */
enum { RUN_AXIS, BLOCK_AXIS, QUAD_AXES, BYTE_AXIS = QUAD_AXES + 3, DEPTH_AXES };

static int quads_apart(int axis) {
    return PACKED_QUADS / 2 >> (axis - QUAD_AXES);
}

typedef struct unpacking {
    builder *b;
    const packed_weight *rows;
    int lead; /* the axes before the depth */
    int64_t blocks_a_run;
    bool has_half_blocks;
    axis_map spread; /* whose depth's axes do not move yet */
} unpacking;

static void step_along(const unpacking *u, axis_map *map, int axis, int source, int64_t step) {
    if (extent_is(map->sizes[u->lead + axis], 1)) return;
    map->sources[u->lead + axis] = (int8_t)(u->lead + source);
    map->steps[u->lead + axis] = extent_of(step);
}

static node *index_times(const unpacking *u, int axis, int factor) {
    node *index = ir_iota(u->b, LZ_INT32, u->spread.rank, u->spread.sizes, u->lead + axis);
    return with_constant(u->b, OP_MUL, index, factor);
}

/* The fields of `width` bits that start at this word of each block. */
static node *fields(const unpacking *u, int first_word, int width) {
    builder *b = u->b;
    axis_map map = u->spread;
    map.source_rank = u->lead + 2;
    map.starts[u->lead + 1] = extent_of(first_word);
    step_along(u, &map, RUN_AXIS, 0, u->blocks_a_run);
    step_along(u, &map, BLOCK_AXIS, 0, 1);
    node *shift = index_times(u, BYTE_AXIS, 8);
    for (int axis = QUAD_AXES; axis < BYTE_AXIS; axis++) {
        int bits_apart = quads_apart(axis) * width;
        if (bits_apart >= 8)
            step_along(u, &map, axis, 1, bits_apart / 8);
        else
            shift = plus(b, shift, index_times(u, axis, bits_apart));
    }
    return with_constant(b, OP_AND, ir_binary(b, OP_SHIFT_RIGHT, ir_view(b, u->rows->words, &map), shift),
                         (1 << width) - 1);
}

static node *for_each_element(const unpacking *u, node *of_groups) {
    axis_map map = u->spread;
    map.source_rank = u->lead + 1;
    step_along(u, &map, RUN_AXIS, 0, u->has_half_blocks ? 2 : 1);
    if (u->has_half_blocks) step_along(u, &map, QUAD_AXES, 0, 1);
    return widen(u->b, ir_view(u->b, of_groups, &map));
}

node *unpacked_rows(builder *b, const packed_weight *rows) {
    if (!rows->words || !rows->scales) return NULL;
    int lead = rows->words->rank - 2, bits = (int)constant_of(size_from_end(rows->words, 1));
    if (lead + DEPTH_AXES > LZ_MAX_RANK) {
        fail(b->failure, LZ_ERROR_LIMIT, "there are too many dimensions to unpack a weight");
        return NULL;
    }
    int64_t blocks = constant_of(size_from_end(rows->words, 2)), groups = constant_of(size_from_end(rows->scales, 1));
    unpacking u = {b, rows, lead, larger(blocks / groups, 1), groups > blocks};
    const int64_t depth_sizes[DEPTH_AXES] = {blocks / u.blocks_a_run, u.blocks_a_run, 2, 2, 2, PACKED_QUAD};
    extent sizes[LZ_MAX_RANK];
    for (int i = 0; i < lead + DEPTH_AXES; i++)
        sizes[i] = i < lead ? shape_of(rows->words)[i] : extent_of(depth_sizes[i - lead]);
    map_broadcast(&u.spread, lead + DEPTH_AXES, sizes, first_axes(lead));
    u.spread.starts[lead] = extent_of(0);

    node *integers = fields(&u, 0, PACKED_LOW_BITS);
    if (bits > PACKED_LOW_BITS) {
        node *high = fields(&u, PACKED_LOW_BITS, bits - PACKED_LOW_BITS);
        integers = either(b, integers, with_constant(b, OP_SHIFT_LEFT, high, PACKED_LOW_BITS));
    }
    if (rows->is_signed) integers = with_constant(b, OP_SUB, integers, 1 << (bits - 1));
    node *values = product(b, ir_cast(b, integers, LZ_FLOAT32), for_each_element(&u, rows->scales));
    if (rows->offsets) values = plus(b, values, for_each_element(&u, rows->offsets));
    return ir_merge(b, values, first_axes(lead + DEPTH_AXES - 1) & ~first_axes(lead));
}

/* As [batch..., rows, depth]. */
static node *unpacked(builder *b, const packed_weight *w) {
    int lanes = batch_rank(w) + 1;
    packed_weight rows = {ir_move_axis(b, w->words, w->words->rank - LANES, lanes),
                          ir_move_axis(b, w->scales, w->scales->rank - LANES, lanes),
                          w->offsets ? ir_move_axis(b, w->offsets, w->offsets->rank - LANES, lanes) : NULL,
                          w->is_signed};
    return ir_merge(b, unpacked_rows(b, &rows), axis_bit(lanes - 1));
}

/* ---- Products ---- */

/* The contraction's axes are the batch, the rows, and then the weight's two. `x` has the one of those that is summed.
 */
static node *contracted(builder *b, node *x, const packed_weight *w, bool sums_depth) {
    if (!x) return NULL;
    axis_set lead = first_axes(x->rank - 1), columns = axis_bit(x->rank - 1), depth = axis_bit(x->rank);
    return ir_contract(b, x, lead | (sums_depth ? depth : columns), unpacked(b, w),
                       first_axes(batch_rank(w)) | columns | depth, lead | (sums_depth ? columns : depth));
}

/* `x` rounded as the kernels round it. */
static node *as_quantized(builder *b, node *x) {
    extent sizes[LZ_MAX_RANK];
    memcpy(sizes, shape_of(x), sizeof(extent) * x->rank);
    sizes[x->rank - 1] = extent_of(constant_of(size_from_end(x, 1)) / PACKED_BLOCK);
    sizes[x->rank] = extent_of(PACKED_BLOCK);
    node *blocks = ir_reshape(b, x, x->rank + 1, sizes);
    node *greatest = ir_reduce(b, OP_AMAX, ir_unary(b, OP_ABS, blocks), axis_bit(x->rank));
    node *factor = ratio(b, ir_constant_like(b, greatest, GREATEST_ACTIVATION), greatest);
    factor = replaced(b, factor, below(b, ir_constant_like(b, factor, FLT_MAX), factor), 0);
    node *scale = with_constant(b, OP_DIV, greatest, GREATEST_ACTIVATION);

    axis_set kept = first_axes(x->rank);
    node *integers = ir_unary(b, OP_ROUND, product(b, blocks, ir_broadcast(b, factor, x->rank + 1, sizes, kept)));
    return ir_merge(b, product(b, integers, ir_broadcast(b, scale, x->rank + 1, sizes, kept)), axis_bit(x->rank - 1));
}

node *composed_quantized_product(builder *b, node *x, const packed_weight *w) {
    return contracted(b, as_quantized(b, x), w, true);
}

/* ---- Transforms ---- */

static node *refuse_derivative(builder *b) {
    fail(b->failure, LZ_ERROR_UNSUPPORTED, "quantized_linear has no derivative by a packed weight");
    return NULL;
}

node *quantized_tangent(builder *b, const site *s, node *const *tangents) {
    for (int k = 1; k < s->node->arity; k++)
        if (tangents[k]) return refuse_derivative(b);
    packed_weight w = weight_of(s->node, s->operands);
    return contracted(b, tangents[0], &w, true);
}

node *quantized_cotangent(builder *b, const site *s, int operand, node *cotangent) {
    packed_weight w = weight_of(s->node, s->operands);
    return operand ? refuse_derivative(b) : contracted(b, cotangent, &w, false);
}

bool shares_its_weight(const node *n, const bool *is_batched) {
    for (int k = 1; k < n->arity; k++)
        if (is_batched[k]) return false;
    packed_weight w = weight_of(n, n->operands);
    return !batch_rank(&w);
}
