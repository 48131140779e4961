/* Writing through a view: the storage's next value, as a pure function of its last. */
#include "ops/core/access.h"
#include "ops/core/trace.h"

/* For a view that no injective map is known to describe. */
static node *scattered(builder *b, node *base, const view_info *view, node *value) {
    extent volume = shape_volume(b->symbols, base->rank, shape_of(base));
    extent count = shape_volume(b->symbols, view->rank, view->sizes);
    node *flat = ir_reshape(b, base, 1, &volume);
    node *addresses = ir_reshape(b, ir_strided(b, ir_iota(b, LZ_INT64, 1, &volume, 0), view), 1, &count);
    return ir_scatter(b, OP_SCATTER, flat, addresses, ir_reshape(b, value, 1, &count), 0);
}

static bool is_merge_of(const node *n, const node *base, axis_set joined) {
    return joined ? n->op == OP_MERGE && n->operands[0] == base && attributes_of(n)[0] == joined : n == base;
}

/* The operand of `view`, if that is `base`, merged and seen as these say; otherwise NULL. */
static node *viewed_source(const node *view, const node *base, axis_set joined, const axis_map *map) {
    if (view->op != OP_VIEW) return NULL;
    node *source = view->operands[0];
    axis_map read;
    node_map(view, &read);
    return is_merge_of(source, base, joined) && map_equal(&read, map) ? source : NULL;
}

bool is_read_of(builder *b, const node *n, const node *base, const view_info *view) {
    axis_map map;
    axis_set joined = view_resolve(b->symbols, view, base->rank, shape_of(base), &map);
    if (b->failure->status) return false;
    return is_merge_of(n, base, joined) ? map_is_identity(&map, shape_of(n))
                                        : viewed_source(n, base, joined, &map) != NULL;
}

node *written(builder *b, node *base, const view_info *view, node *value) {
    if (!base || !value) return NULL;
    axis_map map;
    axis_set joined = view_resolve(b->symbols, view, base->rank, shape_of(base), &map);
    node *scattered_into = is_scatter(value) ? viewed_source(value->operands[0], base, joined, &map) : NULL,
         *merged = scattered_into ? scattered_into : ir_merge(b, base, joined);
    if (!merged || b->failure->status) return NULL;
    int order[LZ_MAX_RANK];
    /* A scatter stays behind an update even if its view covers the storage, so that it can be in place. */
    if (!scattered_into && map_covers(b->symbols, &map, shape_of(merged), order)) return ir_permute(b, value, order);
    return map_is_injective(b->symbols, &map) ? ir_update(b, merged, &map, value) : scattered(b, base, view, value);
}

/* A fill need visit a broadcast axis only once. */
static node *without_repeats(builder *b, view_info *view, node *value) {
    for (int i = 0; i < view->rank; i++) {
        if (!extent_is(view->strides[i], 0) || !extent_at_most(b->symbols, 2, view->sizes[i])) continue;
        view->sizes[i] = extent_of(1);
        value = ir_slice(b, value, i, extent_of(0), extent_of(1));
    }
    return value;
}

static node *next_value(const tensor *t, node *value, bool is_fill) {
    builder *b = builder_of(t);
    if (b->symbols->atom_count) flatten_storage_for(t);
    node *base = t->storage->value;
    if (t->dtype == base->dtype && view_is_all_of(&t->view, base)) return value;
    view_info view;
    view_copy(&view, &t->view);
    if (is_fill) {
        value = without_repeats(b, &view, value);
    } else if (view_overlaps_itself(b->symbols, &view)) {
        fail(b->failure, LZ_ERROR_ARGUMENT,
             "more than one element of the target refers to a single memory location; clone it first");
        return NULL;
    }
    return written_as(b, base, &view, value);
}

/* What a transform computes cannot outlive it in a storage from outside. */
static bool may_hold(lz_context *ctx, const storage *s, const node *value) {
    for (int i = 0; i < ctx->level_count; i++)
        if (has_axis(value->traits, i) && s->made_in < ctx->level_epochs[i])
            return fail(&ctx->failure, LZ_ERROR_ARGUMENT,
                        "a %s value cannot be written to a tensor from outside the transformed function; pass that "
                        "tensor as %s",
                        ctx->levels[i].is_vmap ? "batched" : "differentiated",
                        ctx->levels[i].is_vmap ? "a mapped argument" : "an argument");
    return true;
}

/* A write through a detached tensor changes the storage's values, and leaves their derivatives as they were. */
static node *keeping_derivative(const tensor *t, node *value) {
    node *old = t->storage->value;
    if (!value || !(t->detached_levels & old->traits & TRAIT_LEVELS & ~t->context->batched_levels)) return value;
    builder *b = builder_of(t);
    old = ir_reshape(b, old, value->rank, shape_of(value));
    if (kind_of(value->dtype) == KIND_FLOAT) return ir_binary(b, OP_SURROGATE, value, old);
    if (kind_of(value->dtype) != KIND_COMPLEX) return value;
    node *real = ir_binary(b, OP_SURROGATE, ir_unary(b, OP_REAL, value), ir_unary(b, OP_REAL, old));
    node *imag = ir_binary(b, OP_SURROGATE, ir_unary(b, OP_IMAG, value), ir_unary(b, OP_IMAG, old));
    return ir_binary(b, OP_COMPLEX, real, imag);
}

bool tensor_write(const tensor *t, node *value, bool is_fill) {
    lz_context *ctx = t->context;
    if (!value || ctx->failure.status || !may_hold(ctx, t->storage, value)) return false;
    if (shape_is_empty(t->view.rank, t->view.sizes)) return true;
    int device_id = t->storage->value->device;
    if (UNLIKELY(device_id && value->device && value->device != device_id))
        return fail(&ctx->failure, LZ_ERROR_ARGUMENT, "the tensors are on different devices");
    value = apply_signs(t, value);
    if (value) value = keeping_derivative(t, next_value(t, value, is_fill));
    if (!value || ctx->failure.status) return false;
    if (UNLIKELY(ctx->tracing.trace)) note_write_near_copies(ctx->tracing.trace, t->storage);
    return (UNLIKELY(ctx->lookups.count) ? lookups_write : storage_write)(ctx, t->storage, value);
}

bool is_open_to_writes(const tensor *t) {
    lz_context *ctx = t->context;
    if (LIKELY(!ctx->body_levels) || t->storage->made_in >= ctx->level_epochs[31 - __builtin_clz(ctx->body_levels)])
        return true;
    return fail(&ctx->failure, LZ_ERROR_ARGUMENT,
                "the function of a scan, while_loop, cond or checkpoint cannot write to a tensor from outside it; "
                "carry or return the new value");
}

static lz_tensor end_write(lz_tensor handle, const char *name, bool is_written) {
    if (is_written && UNLIKELY(handle.context->innermost_call)) is_written = aliases_finish_write(handle.context);
    return is_written ? op_finish(handle.context, handle) : op_write_failed(handle.context, name);
}

lz_tensor op_write(lz_tensor handle, const char *name, node *value, bool is_fill) {
    const tensor *t = op_argument(handle);
    return end_write(handle, name, t && is_open_to_writes(t) && tensor_write(t, value, is_fill));
}

lz_tensor op_write_through(lz_tensor handle, const char *name, const tensor *part, node *value) {
    return end_write(handle, name, op_argument(handle) && is_open_to_writes(part) && tensor_write(part, value, false));
}
