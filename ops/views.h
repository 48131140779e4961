/* What the view ops share. Each works on a copy of its argument's description, and then hands that out. */
#ifndef OPS_VIEWS_H
#define OPS_VIEWS_H

#include "ops/arguments.h"

/* Copies the description behind `t` to `v`, or returns false. */
static inline bool start_view(lz_tensor t, tensor *v) {
    const tensor *source = op_argument(t);
    if (!source) return false;
    memcpy(v, source, offsetof(tensor, view));
    view_copy(&v->view, &source->view);
    v->is_number = false;
    return true;
}

static inline lz_tensor end_view(lz_tensor t, const char *name, const tensor *v, bool succeeded) {
    return succeeded && !failure_of(v)->status ? op_view(name, v) : op_failed(t.context, name);
}

/* A row-major copy of `t`, seen with another shape of the same volume. */
lz_tensor reshaped_copy(const tensor *t, const char *name, outline shape, bool is_nested);

/* Drops a dimension of `v` at an index, which may count from the end. */
bool select_index(tensor *v, int64_t dim, extent index);

/* lz_select_at for a dense tensor and an index that needs a lookup. */
lz_tensor select_by_lookup(const tensor *t, int axis, const tensor *index);

/* Narrows the nested `v` to `count` components, `step` apart; or to one, as a dense tensor. */
void narrow_components(tensor *v, int64_t first, int64_t count, int64_t step);
void select_component(tensor *v, int64_t component);

/* The components of nested tensors, which the caller has taken as a list, in one. */
lz_tensor join_components(lz_context *ctx, const lz_tensor *parts, int64_t count);

#endif
