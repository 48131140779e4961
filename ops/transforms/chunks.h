#ifndef OPS_TRANSFORMS_CHUNKS_H
#define OPS_TRANSFORMS_CHUNKS_H

#include "ops/tensor.h"

struct invocation;

/* lz_vmap for a call that has begun and has found its batch, of `size` examples. Returns the number of results, or -1.
 */
int vmap_in_chunks(const struct invocation *mapped, lz_function f, lz_vmap_options options, extent size,
                   lz_tensor *results, int capacity);

#endif
