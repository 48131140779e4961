/* What reading and writing through a view share. */
#ifndef OPS_CORE_ACCESS_H
#define OPS_CORE_ACCESS_H

#include "ops/core/context.h"

/* Whether `view` is plainly `value` itself. It may say no when sizes are not constants. */
static inline bool view_is_all_of(const view_info *view, const node *value) {
    if (view->rank != value->rank || !extent_is(view->offset, 0)) return false;
    uint64_t stride = 1;
    for (ptrdiff_t i = view->rank; i--; stride *= (uint64_t)view->sizes[i].code)
        if (!extent_is(view->sizes[i], shape_of(value)[i]) || (uint64_t)view->strides[i].code != stride) return false;
    return true;
}

/* Whether `n` is plainly what `view` addresses in `base`. */
bool is_read_of(builder *b, const node *n, const node *base, const view_info *view);

/* `base` with `value` in the places that `view` addresses. The result may have another shape of the same volume. */
node *written(builder *b, node *base, const view_info *view, node *value);

/* As ir_strided and `written`, for a view that counts elements of another dtype than the storage's. */
node *read_as(builder *b, node *stored, lz_dtype dtype, const view_info *view);
node *written_as(builder *b, node *stored, const view_info *view, node *value);

/* Conjugates and negates as the tensor says. It is its own inverse. */
node *apply_signs(const tensor *t, node *value);

/* Comes before `t` is read or written through its view, and may change the node that its storage holds. */
void flatten_storage_for(const tensor *t);

/* A body is recorded once, however often it will run, so it cannot write to a tensor from outside. */
bool is_open_to_writes(const tensor *t);

/* op_write without the ending. */
bool tensor_write(const tensor *t, node *value, bool is_fill);

/* Ends a write inside a transform. If it was to an argument on shared memory, it reaches that memory now. */
bool aliases_finish_write(lz_context *ctx);

#endif
