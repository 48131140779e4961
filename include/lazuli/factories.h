/* Factories. */
#ifndef LAZULI_FACTORIES_H
#define LAZULI_FACTORIES_H

#include "types.h"

LZ_API lz_tensor lz_empty(lz_context *ctx, lz_extents shape, lz_dtype dtype);
LZ_API lz_tensor lz_zeros(lz_context *ctx, lz_extents shape, lz_dtype dtype);
LZ_API lz_tensor lz_ones(lz_context *ctx, lz_extents shape, lz_dtype dtype);
LZ_API lz_tensor lz_full(lz_extents shape, lz_tensor value, lz_dtype dtype);
LZ_API lz_tensor lz_empty_like(lz_tensor t, lz_dtype dtype, lz_memory_format format);
LZ_API lz_tensor lz_zeros_like(lz_tensor t, lz_dtype dtype, lz_memory_format format);
LZ_API lz_tensor lz_ones_like(lz_tensor t, lz_dtype dtype, lz_memory_format format);
LZ_API lz_tensor lz_full_like(lz_tensor t, lz_tensor value, lz_dtype dtype, lz_memory_format format);
LZ_API lz_tensor lz_new_empty(lz_tensor t, lz_extents shape, lz_dtype dtype);
LZ_API lz_tensor lz_new_zeros(lz_tensor t, lz_extents shape, lz_dtype dtype);
LZ_API lz_tensor lz_new_ones(lz_tensor t, lz_extents shape, lz_dtype dtype);
LZ_API lz_tensor lz_new_full(lz_tensor t, lz_extents shape, lz_tensor value, lz_dtype dtype);

/* Python: function; *, dtype=None */
LZ_API lz_tensor lz_empty_strided(lz_context *ctx, lz_extents size, lz_extents stride, lz_dtype dtype);

LZ_API lz_tensor lz_arange(lz_tensor start, lz_tensor end, lz_tensor step, lz_dtype dtype);
LZ_API lz_tensor lz_eye(lz_context *ctx, lz_extent rows, lz_extent columns, lz_dtype dtype);
LZ_API lz_tensor lz_linspace(lz_tensor start, lz_tensor end, lz_extent steps, lz_dtype dtype);
LZ_API lz_tensor lz_logspace(lz_tensor start, lz_tensor end, lz_extent steps, double base, lz_dtype dtype);
LZ_API void lz_manual_seed(lz_context *ctx, uint64_t seed); /* without it, each context and process has its own */
LZ_API lz_tensor lz_rand(lz_context *ctx, lz_extents shape, lz_dtype dtype);
LZ_API lz_tensor lz_randn(lz_context *ctx, lz_extents shape, lz_dtype dtype);
LZ_API lz_tensor lz_rand_like(lz_tensor t, lz_dtype dtype, lz_memory_format format);
LZ_API lz_tensor lz_randn_like(lz_tensor t, lz_dtype dtype, lz_memory_format format);

#endif
