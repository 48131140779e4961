/* Rearranging and stacking. */
#ifndef LAZULI_SHAPES_H
#define LAZULI_SHAPES_H

#include "types.h"

/* ---- Views ---- */

/* Python: function */
LZ_API lz_tensor lz_view_as_real(lz_tensor t);
LZ_API lz_tensor lz_view_as_complex(lz_tensor t);

LZ_API lz_tensor lz_atleast_1d(lz_tensor t);
LZ_API lz_tensor lz_atleast_2d(lz_tensor t);
LZ_API lz_tensor lz_atleast_3d(lz_tensor t);

/* These give parts as lz_split does: so many nearly equal ones, or those between the indices. */
LZ_API int64_t lz_tensor_split(lz_tensor t, int64_t sections, int64_t dim, lz_tensor *parts, int64_t capacity);
LZ_API int64_t lz_tensor_split_at(lz_tensor t, lz_extents indices, int64_t dim, lz_tensor *parts, int64_t capacity);

typedef enum lz_indexing { LZ_INDEXING_IJ, LZ_INDEXING_XY } lz_indexing;

/* These give one part for each tensor. */
/* Python: function; tensors..., *, indexing=ij */
LZ_API int64_t lz_broadcast_tensors(const lz_tensor *tensors, int64_t count, lz_tensor *parts, int64_t capacity);
LZ_API int64_t lz_meshgrid(const lz_tensor *tensors, int64_t count, lz_indexing indexing, lz_tensor *parts,
                           int64_t capacity);

/* Views where they can be, and otherwise new tensors. */
/* Python: function, method */
LZ_API lz_tensor lz_ravel(lz_tensor t);
LZ_API lz_tensor lz_resolve_conj(lz_tensor t);
LZ_API lz_tensor lz_resolve_neg(lz_tensor t);

/* Python: method; size... */
LZ_API lz_tensor lz_sum_to_size(lz_tensor t, lz_extents size);

/* If the storage is too small, `t` moves to a larger copy of it, and its other views stay behind. */
LZ_API lz_tensor lz_resize_(lz_tensor t, lz_extents size, lz_memory_format memory_format);

/* ---- Copies of one tensor ---- */

/* Python: function, method; dims... */
LZ_API lz_tensor lz_tile(lz_tensor t, lz_extents dims);

/* Python: function, method; dims=None, k=1, diagonal=0, offset=0, dim1=-2, dim2=-1, r=2, with_replacement=False */
LZ_API lz_tensor lz_roll(lz_tensor t, lz_extents shifts, lz_ints dims);
LZ_API lz_tensor lz_rot90(lz_tensor t, int64_t k, lz_ints dims);
LZ_API lz_tensor lz_flipud(lz_tensor t);
LZ_API lz_tensor lz_fliplr(lz_tensor t);
LZ_API lz_tensor lz_diag(lz_tensor t, lz_extent diagonal);
LZ_API lz_tensor lz_diagflat(lz_tensor t, lz_extent offset);
LZ_API lz_tensor lz_diag_embed(lz_tensor t, lz_extent offset, int64_t dim1, int64_t dim2);
LZ_API lz_tensor lz_combinations(lz_tensor t, int64_t r, bool with_replacement);

/* With a tensor as `repeats`, it is a sync point unless `output_size` is given. */
LZ_API lz_tensor lz_repeat_interleave(lz_tensor t, lz_tensor repeats, int64_t dim, lz_extent output_size);

/* ---- Copies with a part replaced ---- */

/* Python: function, method */
LZ_API lz_tensor lz_select_scatter(lz_tensor t, lz_tensor src, int64_t dim, lz_extent index);

/* Python: function, method; dim=0, start=None, end=None, step=1, offset=0, dim1=0, dim2=1, storage_offset=None */
LZ_API lz_tensor lz_slice_scatter(lz_tensor t, lz_tensor src, int64_t dim, lz_extent start, lz_extent end,
                                  int64_t step);
LZ_API lz_tensor lz_diagonal_scatter(lz_tensor t, lz_tensor src, lz_extent offset, int64_t dim1, int64_t dim2);
LZ_API lz_tensor lz_as_strided_scatter(lz_tensor t, lz_tensor src, lz_extents size, lz_extents stride,
                                       lz_extent storage_offset);

/* ---- Several tensors in one ---- */

/* Python: function */
LZ_API lz_tensor lz_hstack(const lz_tensor *tensors, int64_t count);
LZ_API lz_tensor lz_vstack(const lz_tensor *tensors, int64_t count);
LZ_API lz_tensor lz_dstack(const lz_tensor *tensors, int64_t count);
LZ_API lz_tensor lz_column_stack(const lz_tensor *tensors, int64_t count);

/* Python: function; tensors... */
LZ_API lz_tensor lz_block_diag(const lz_tensor *tensors, int64_t count);
LZ_API lz_tensor lz_cartesian_prod(const lz_tensor *tensors, int64_t count);

#endif
