/* Reading and writing a storage as another dtype: for lz_real and lz_imag, and for lz_view_dtype.
 *
 * An element of the wider dtype is a *whole* of several *pieces*, the lowest first. Pieces are cut out and put
 * together by shifts, which fuse with the work around them. */
#include "ir/shorthand.h"
#include "ops/core/access.h"

enum { REAL_PART = 0, SEVERAL_PIECES = -1 };

static bool is_complex(lz_dtype dtype) {
    return kind_of(dtype) == KIND_COMPLEX;
}

static ir_op op_of_part(int part) {
    return part == REAL_PART ? OP_REAL : OP_IMAG;
}

static extent volume_of(builder *b, const node *x) {
    return shape_volume(b->symbols, x->rank, shape_of(x));
}

/* ---- Views ---- */

/* Piece number `piece` of each of the wholes. */
static view_info view_of_pieces(symbols *s, const view_info *wholes, int count, int piece) {
    view_info pieces;
    view_copy(&pieces, wholes);
    pieces.offset = extent_add(s, extent_mul(s, wholes->offset, count), piece);
    for (int i = 0; i < wholes->rank; i++) pieces.strides[i] = extent_mul(s, wholes->strides[i], count);
    return pieces;
}

/* Which piece a view addresses. If it is only one, `wholes` addresses the elements that they belong to. */
static int view_of_wholes(symbols *s, const view_info *pieces, int count, view_info *wholes) {
    view_copy(wholes, pieces);
    for (int i = 0; i < pieces->rank; i++)
        if (!extent_divide(s, pieces->strides[i], extent_of(count), &wholes->strides[i]) &&
            !extent_is(pieces->sizes[i], 1))
            return SEVERAL_PIECES;
    extent piece;
    wholes->offset = extent_quotient(s, pieces->offset, extent_of(count), &piece);
    return is_constant_in(piece, 0, count - 1) ? (int)constant_of(piece) : SEVERAL_PIECES;
}

/* Whether each row of the view is a run of entire wholes, which `wholes` then addresses. */
static bool covers_wholes(symbols *s, const view_info *pieces, int count, view_info *wholes) {
    view_info firsts;
    view_copy(&firsts, pieces);
    int last = pieces->rank - 1;
    if (last < 0 || !extent_is(pieces->strides[last], 1) ||
        !extent_divide(s, pieces->sizes[last], extent_of(count), &firsts.sizes[last]))
        return false;
    firsts.strides[last] = extent_of(count);
    return view_of_wholes(s, &firsts, count, wholes) == 0;
}

/* All the bytes of `x` as `dtype`, with this shape. */
static node *retyped(builder *b, node *x, lz_dtype dtype, int rank, const extent *shape) {
    view_info all;
    view_contiguous(b->symbols, &all, rank, shape);
    return read_as(b, x, dtype, &all);
}

/* ---- Bits ---- */

static node *bits_of(builder *b, node *x) {
    return x ? ir_bitcast(b, x, unsigned_dtype(dtype_bytes(x->dtype))) : NULL;
}

/* The bits of `x` at the width of `whole`, moved up to the place of a piece. */
static node *as_piece(builder *b, node *x, int piece, lz_dtype whole) {
    if (!x) return NULL;
    node *bits = ir_cast(b, bits_of(b, x), unsigned_dtype(dtype_bytes(whole)));
    return piece ? with_constant(b, OP_SHIFT_LEFT, bits, 8 * dtype_bytes(x->dtype) * piece) : bits;
}

/* Of each element of `x`, the piece that `pieces` numbers. */
static node *cut_out(builder *b, node *x, node *pieces, lz_dtype dtype) {
    node *bits = bits_of(b, x);
    if (!bits) return NULL;
    node *shift = with_constant(b, OP_MUL, ir_cast(b, pieces, bits->dtype), 8 * dtype_bytes(dtype));
    return ir_bitcast(b, ir_cast(b, ir_binary(b, OP_SHIFT_RIGHT, bits, shift), unsigned_dtype(dtype_bytes(dtype))),
                      dtype);
}

/* ---- Reading ---- */

/* A complex value as real numbers, of shape [volume, 2]. */
static node *parts_of_complex(builder *b, node *value) {
    extent shape[] = {volume_of(b, value), extent_of(2)};
    node *twice = ir_broadcast(b, ir_reshape(b, value, 1, shape), 2, shape, axis_bit(0));
    node *is_real = with_constant(b, OP_EQ, ir_iota(b, LZ_INT32, 2, shape, 1), REAL_PART);
    node *real = ir_unary(b, OP_REAL, twice);
    return ir_where(b, is_real, real, ir_unary(b, OP_IMAG, twice));
}

static node *read_from_complex(builder *b, node *stored, lz_dtype dtype, const view_info *view) {
    view_info wholes;
    int part = dtype == real_dtype(stored->dtype) ? view_of_wholes(b->symbols, view, 2, &wholes) : SEVERAL_PIECES;
    if (part == SEVERAL_PIECES) return read_as(b, parts_of_complex(b, stored), dtype, view);
    return ir_unary(b, op_of_part(part), ir_strided(b, stored, &wholes));
}

static node *read_piece(builder *b, node *stored, lz_dtype dtype, const view_info *wholes, int count, int piece) {
    view_info pieces = view_of_pieces(b->symbols, wholes, count, piece);
    return read_as(b, stored, dtype, &pieces);
}

static node *read_complex(builder *b, node *stored, lz_dtype dtype, const view_info *view) {
    node *real = read_piece(b, stored, real_dtype(dtype), view, 2, REAL_PART);
    return ir_binary(b, OP_COMPLEX, real, read_piece(b, stored, real_dtype(dtype), view, 2, !REAL_PART));
}

static node *read_wider(builder *b, node *stored, lz_dtype dtype, const view_info *view) {
    int count = dtype_bytes(dtype) / dtype_bytes(stored->dtype);
    node *bits = NULL;
    for (int piece = 0; piece < count; piece++) {
        node *next = as_piece(b, read_piece(b, stored, stored->dtype, view, count, piece), piece, dtype);
        bits = piece ? either(b, bits, next) : next;
    }
    return ir_bitcast(b, bits, dtype);
}

/* The elements of `x`, taken as flat, at `positions` of any shape. */
static node *taken(builder *b, node *x, node *positions) {
    if (!positions) return NULL;
    int rank = positions->rank ? positions->rank : 1;
    extent volume = volume_of(b, x), shape[LZ_MAX_RANK] = {extent_of(1)};
    memcpy(shape, shape_of(positions), sizeof(extent) * positions->rank);
    node *index = ir_reshape(b, positions, rank, shape);
    shape[rank - 1] = volume;
    node *rows = ir_broadcast(b, ir_reshape(b, x, 1, &volume), rank, shape, axis_bit(rank - 1));
    return ir_reshape(b, ir_gather(b, rows, index, rank - 1), positions->rank, shape_of(positions));
}

static node *read_narrower(builder *b, node *stored, lz_dtype dtype, const view_info *view) {
    int count = dtype_bytes(stored->dtype) / dtype_bytes(dtype);
    view_info wholes;
    int piece = view_of_wholes(b->symbols, view, count, &wholes);
    if (piece != SEVERAL_PIECES) {
        node *pieces = ir_constant(b, LZ_UINT8, view->rank, view->sizes, (number){.integer = piece});
        return cut_out(b, ir_strided(b, stored, &wholes), pieces, dtype);
    }
    extent total = extent_mul(b->symbols, volume_of(b, stored), count);
    node *positions = ir_strided(b, ir_iota(b, LZ_INT64, 1, &total, 0), view);
    node *owners = taken(b, stored, with_constant(b, OP_SHIFT_RIGHT, positions, __builtin_ctz((unsigned)count)));
    return cut_out(b, owners, with_constant(b, OP_AND, positions, count - 1), dtype);
}

node *read_as(builder *b, node *stored, lz_dtype dtype, const view_info *view) {
    if (!stored || stored->dtype == dtype) return ir_strided(b, stored, view);
    if (is_complex(stored->dtype)) return read_from_complex(b, stored, dtype, view);
    if (is_complex(dtype)) return read_complex(b, stored, dtype, view);
    if (dtype_bytes(dtype) < dtype_bytes(stored->dtype)) return read_narrower(b, stored, dtype, view);
    return read_wider(b, stored, dtype, view);
}

/* ---- Writing ---- */

/* For a view that takes wholes apart in no regular way: `pieces`, which is all of the storage, is put together again.
 */
static node *written_in_pieces(builder *b, node *stored, node *pieces, const view_info *view, node *value) {
    extent volume = volume_of(b, stored);
    return retyped(b, written_as(b, pieces, view, value), stored->dtype, 1, &volume);
}

static node *with_part(builder *b, int part, node *value, node *other) {
    return part == REAL_PART ? ir_binary(b, OP_COMPLEX, value, other) : ir_binary(b, OP_COMPLEX, other, value);
}

/* A scatter into one part, as a scatter of whole numbers, which touches no others. Adding -0 changes no number. */
static node *scatter_of_wholes(builder *b, const node *scatter, int part) {
    node *wholes = scatter->operands[0]->operands[0], *index = scatter->operands[1], *values = scatter->operands[2];
    int axis = (int)attributes_of(scatter)[0];
    node *other = scatter->op == OP_SCATTER_ADD ? ir_constant_like(b, values, -0.0)
                                                : ir_unary(b, op_of_part(!part), ir_gather(b, wholes, index, axis));
    return ir_scatter(b, scatter->op, wholes, index, with_part(b, part, values, other), axis);
}

static node *written_to_complex(builder *b, node *stored, const view_info *view, node *value) {
    view_info wholes;
    int part =
        value->dtype == real_dtype(stored->dtype) ? view_of_wholes(b->symbols, view, 2, &wholes) : SEVERAL_PIECES;
    if (part == SEVERAL_PIECES) return written_in_pieces(b, stored, parts_of_complex(b, stored), view, value);
    const node *table = is_scatter(value) ? value->operands[0] : NULL;
    if (table && table->op == op_of_part(part) && is_read_of(b, table->operands[0], stored, &wholes))
        return written(b, stored, &wholes, scatter_of_wholes(b, value, part));
    node *other = ir_unary(b, op_of_part(!part), ir_strided(b, stored, &wholes));
    return written(b, stored, &wholes, with_part(b, part, value, other));
}

static node *written_complex(builder *b, node *stored, const view_info *view, node *value) {
    for (int part = 0; part < 2; part++) {
        view_info parts = view_of_pieces(b->symbols, view, 2, part);
        stored = written_as(b, stored, &parts, ir_unary(b, op_of_part(part), value));
    }
    return stored;
}

static node *written_wider(builder *b, node *stored, const view_info *view, node *value) {
    int count = dtype_bytes(value->dtype) / dtype_bytes(stored->dtype), rank = view->rank;
    if (count == 1) return written(b, stored, view, ir_bitcast(b, value, stored->dtype));
    if (rank == LZ_MAX_RANK) {
        fail(b->failure, LZ_ERROR_LIMIT, "a write as a wider dtype needs room for one more dimension");
        return NULL;
    }
    view_info pieces = view_of_pieces(b->symbols, view, count, 0);
    add_dimension(&pieces, rank, extent_of(count), extent_of(1));
    node *repeated = ir_broadcast(b, value, rank + 1, pieces.sizes, first_axes(rank));
    node *numbers = ir_iota(b, LZ_INT32, rank + 1, pieces.sizes, rank);
    return written(b, stored, &pieces, cut_out(b, repeated, numbers, stored->dtype));
}

static node *written_narrower(builder *b, node *stored, const view_info *view, node *value) {
    int count = dtype_bytes(stored->dtype) / dtype_bytes(value->dtype);
    view_info wholes;
    if (covers_wholes(b->symbols, view, count, &wholes))
        return written(b, stored, &wholes, retyped(b, value, stored->dtype, wholes.rank, wholes.sizes));
    int piece = view_of_wholes(b->symbols, view, count, &wholes);
    if (piece == SEVERAL_PIECES) {
        extent total = extent_mul(b->symbols, volume_of(b, stored), count);
        return written_in_pieces(b, stored, retyped(b, stored, value->dtype, 1, &total), view, value);
    }
    node *ones = ir_constant_like(b, bits_of(b, value), -1);
    node *elsewhere = ir_unary(b, OP_NOT, as_piece(b, ones, piece, stored->dtype));
    node *kept = both(b, bits_of(b, ir_strided(b, stored, &wholes)), elsewhere);
    node *bits = either(b, kept, as_piece(b, value, piece, stored->dtype));
    return written(b, stored, &wholes, ir_bitcast(b, bits, stored->dtype));
}

node *written_as(builder *b, node *stored, const view_info *view, node *value) {
    if (!stored || !value || stored->dtype == value->dtype) return written(b, stored, view, value);
    if (stored->dtype == LZ_BOOL) {
        fail(b->failure, LZ_ERROR_UNSUPPORTED,
             "the storage is bool, which holds only 0 and 1, so it cannot be written as %s",
             lz_dtype_name(value->dtype));
        return NULL;
    }
    if (is_complex(stored->dtype)) return written_to_complex(b, stored, view, value);
    if (is_complex(value->dtype)) return written_complex(b, stored, view, value);
    if (dtype_bytes(value->dtype) < dtype_bytes(stored->dtype)) return written_narrower(b, stored, view, value);
    return written_wider(b, stored, view, value);
}
