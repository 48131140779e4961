/* Views. Each shares its argument's storage. */
#ifndef LAZULI_VIEWS_H
#define LAZULI_VIEWS_H

#include "types.h"

LZ_API lz_tensor lz_alias(lz_tensor t);
LZ_API lz_tensor lz_detach(lz_tensor t);
LZ_API lz_tensor lz_as_strided(lz_tensor t, lz_extents shape, lz_extents strides, lz_extent offset);
LZ_API lz_tensor lz_narrow(lz_tensor t, int64_t dim, lz_extent start, lz_extent length);
LZ_API lz_tensor lz_select(lz_tensor t, int64_t dim, lz_extent index);
LZ_API lz_tensor lz_slice(lz_tensor t, int64_t dim, lz_extent start, lz_extent end, int64_t step);
LZ_API lz_tensor lz_permute(lz_tensor t, lz_ints dims);
LZ_API lz_tensor lz_transpose(lz_tensor t, int64_t dim0, int64_t dim1);
LZ_API lz_tensor lz_movedim(lz_tensor t, lz_ints source, lz_ints destination);
LZ_API lz_tensor lz_expand(lz_tensor t, lz_extents shape);
LZ_API lz_tensor lz_squeeze(lz_tensor t, lz_ints dims);
LZ_API lz_tensor lz_unsqueeze(lz_tensor t, int64_t dim);
LZ_API lz_tensor lz_view(lz_tensor t, lz_extents shape);
LZ_API lz_tensor lz_view_dtype(lz_tensor t, lz_dtype dtype); /* the same bytes, as PyTorch's view(dtype) */
LZ_API lz_tensor lz_unflatten(lz_tensor t, int64_t dim, lz_extents sizes);
LZ_API lz_tensor lz_diagonal(lz_tensor t, lz_extent offset, int64_t dim1, int64_t dim2);
LZ_API lz_tensor lz_unfold(lz_tensor t, int64_t dim, lz_extent size, int64_t step);
LZ_API lz_tensor lz_real(lz_tensor t);
LZ_API lz_tensor lz_imag(lz_tensor t);
LZ_API lz_tensor lz_conj(lz_tensor t);

/* The same with integer tensors as positions, as through lz_as_size. But where an index depends on a compiled
 * program's tensors, lz_select_at gives a copy that acts as a view, so that the run need not stop to read it. */
LZ_API lz_tensor lz_narrow_at(lz_tensor t, int64_t dim, lz_tensor start, lz_tensor length);
LZ_API lz_tensor lz_select_at(lz_tensor t, int64_t dim, lz_tensor index);
LZ_API lz_tensor lz_slice_at(lz_tensor t, int64_t dim, lz_tensor start, lz_tensor end, int64_t step);

/* These fill at most `capacity` parts and return how many there are, or -1 on an error. */
LZ_API int64_t lz_split(lz_tensor t, lz_extent size, int64_t dim, lz_tensor *parts, int64_t capacity);
LZ_API int64_t lz_split_with_sizes(lz_tensor t, lz_extents sizes, int64_t dim, lz_tensor *parts, int64_t capacity);
LZ_API int64_t lz_chunk(lz_tensor t, int64_t chunks, int64_t dim, lz_tensor *parts, int64_t capacity);
LZ_API int64_t lz_unbind(lz_tensor t, int64_t dim, lz_tensor *parts, int64_t capacity);

LZ_API lz_tensor lz_as_strided_(lz_tensor t, lz_extents shape, lz_extents strides, lz_extent offset);
LZ_API lz_tensor lz_squeeze_(lz_tensor t, lz_ints dims);
LZ_API lz_tensor lz_unsqueeze_(lz_tensor t, int64_t dim);
LZ_API lz_tensor lz_transpose_(lz_tensor t, int64_t dim0, int64_t dim1);

/* Views where they can be, and copies otherwise. */
LZ_API lz_tensor lz_reshape(lz_tensor t, lz_extents shape);
LZ_API lz_tensor lz_flatten(lz_tensor t, int64_t start_dim, int64_t end_dim);
LZ_API lz_tensor lz_contiguous(lz_tensor t);
LZ_API lz_tensor lz_contiguous_in(lz_tensor t, lz_memory_format format);
LZ_API lz_tensor lz_to(lz_tensor t, lz_dtype dtype);

#endif
