/* For ops that move elements at the call, where a recorded graph would be new each time. */
#include "ops/core/host_memory.h"

#include "ops/core/context.h"
#include "runtime/packed_copies.h"

static bool has_constant_view(const tensor *t) {
    for (int i = 0; i < t->view.rank; i++)
        if (!is_constant(t->view.sizes[i]) || !is_constant(t->view.strides[i])) return false;
    return is_constant(t->view.offset);
}

const void *tensor_host_data(const tensor *t) {
    const storage *s = t->storage;
    bool is_in_memory = s->value == s->memory && s->memory->device == HOST && !t->context->tracing.trace;
    if (!is_in_memory || t->dtype != s->memory->dtype || t->is_conjugated || t->is_negated || !has_constant_view(t))
        return NULL;
    if (shape_is_empty(t->view.rank, t->view.sizes)) return "";
    return (const char *)buffer_of(s)->memory.data + constant_of(t->view.offset) * dtype_bytes(t->dtype);
}

void tensor_hold_data(const tensor *t) {
    original_hold(&buffer_of(t->storage)->memory);
}

void tensor_release_data(const tensor *t) {
    original_release(&buffer_of(t->storage)->memory);
}

node *host_input(lz_context *ctx, lz_dtype dtype, int rank, const extent *shape, void **data) {
    node *input = node_with_memory(ctx, HOST, dtype, rank, shape);
    if (!input) return NULL;
    const device_memory *memory = &traced_of(input)->buffer->memory;
    ctx->counts.bytes_written += (int64_t)memory->bytes;
    *data = memory->data;
    return input;
}
