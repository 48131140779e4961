/* Sizes as values. While a program is traced, an extent travels through an op's integer parameters as a token. */
#include <inttypes.h>

#include "ops/arguments.h"
#include "ops/core/trace.h"

/* Below its tag, a token has a polynomial's index and then a check, which ties it to its trace and which no arithmetic
 * on the token is likely to keep. */
enum { CHECK_BITS = 20, INDEX_BITS = 28, FAILED_INDEX = (1 << INDEX_BITS) - 1 };

static int64_t token_for(uint64_t epoch, uint64_t index) {
    uint64_t check = hash_word(hash_word(1, epoch), index) >> (64 - CHECK_BITS);
    return (int64_t)(UINT64_C(0xa5a5) << (INDEX_BITS + CHECK_BITS) | index << CHECK_BITS | check);
}

int64_t size_of_extent(lz_context *ctx, extent e) {
    if (!ctx->tracing.trace || is_constant(e)) return extent_pin(&ctx->symbols, e);
    return token_for(ctx->tracing.epoch, (uint64_t)(e.code - INT64_MIN));
}

extent extent_of_token(lz_context *ctx, int64_t token) {
    uint64_t index = (uint64_t)token >> CHECK_BITS & FAILED_INDEX;
    bool is_live = ctx->tracing.trace && index < (uint64_t)ctx->symbols.polynomial_count &&
                   token == token_for(ctx->tracing.epoch, index) && ctx->symbols.polynomials[index].terms;
    if (is_live && !is_ragged(&ctx->symbols, (extent){INT64_MIN + (int64_t)index}))
        return (extent){INT64_MIN + (int64_t)index};
    if (index == FAILED_INDEX && lz_error_status(ctx))
        fail(&ctx->failure, lz_error_status(ctx), "%.500s", lz_error(ctx));
    else
        fail(&ctx->failure, LZ_ERROR_ARGUMENT,
             "a size from lz_as_size has been changed, or has outlived its trace; compute with lz_size_of");
    return extent_of(0);
}

static node *free_number(builder *b, extent size) {
    node *value = ir_extent(b, 0, NULL, size);
    if (value) value->traits |= TRAIT_PLACEHOLDER;
    return value;
}

lz_tensor number_of_size(lz_context *ctx, int64_t token) {
    return op_result(ctx, "as_size", free_number(&ctx->builder, extent_of_token(ctx, token)),
                     &(result_options){.is_number = true});
}

lz_tensor lz_size_of(lz_tensor t, int64_t dim) {
    static const char name[] = "size_of";
    const tensor *x = op_argument(t);
    if (!x) return op_failed(t.context, name);
    builder *b = builder_of(x);
    int axis;
    if (!x->view.rank) (void)BAD_INDEX(b, "a 0-d tensor has no sizes");
    if (b->failure->status || !take_dim(b, dim, x->view.rank, &axis)) return op_failed(t.context, name);
    extent size = x->view.sizes[axis];
    if (is_ragged(b->symbols, size)) {
        (void)BAD_ARGUMENT(b, "dimension %d of %s is ragged", axis, TENSOR_SHAPE_TEXT(x));
        return op_failed(t.context, name);
    }
    if (is_constant(size) || !t.context->tracing.trace) return lz_int(t.context, extent_pin(b->symbols, size));
    return op_result(t.context, name, free_number(b, size), &(result_options){.is_number = true});
}

/* An integer argument may be large enough for its arithmetic to wrap, which an extent's does not. */
static bool is_made_of_sizes(const tensor *t, extent *value) {
    symbols *s = symbols_of(t);
    bool records_guards = s->records_guards;
    s->records_guards = false;
    bool is_size = t->is_number && t->dtype == LZ_INT64 && tensor_known_extent(t, value);
    s->records_guards = records_guards;
    for (int i = 0; is_size && i < s->atom_count; i++)
        is_size = s->atoms[i].kind != ATOM_INTEGER || !extent_mentions(s, *value, i);
    return is_size;
}

node *floored_sizes(const tensor *x, const tensor *y, bool gives_remainder) {
    symbols *s = symbols_of(x);
    extent a, b;
    if (!x->context->tracing.trace || !is_made_of_sizes(x, &a) || !is_made_of_sizes(y, &b) ||
        (is_constant(a) && is_constant(b)) || !tensor_known_extent(x, &a) || !tensor_known_extent(y, &b) ||
        !extent_at_most(s, 1, b))
        return NULL;
    extent quotient = extent_floor_quotient(s, a, b);
    return free_number(builder_of(x), gives_remainder ? extent_sub(s, a, extent_mul(s, quotient, b)) : quotient);
}

bool varies_between_runs(const tensor *t) {
    if (!t->context->tracing.trace) return false;
    bool varies = t->storage->value->traits & TRAIT_PLACEHOLDER;
    for (int i = 0; i < t->view.rank; i++) varies |= !is_constant(t->view.sizes[i]);
    return varies;
}

bool tensor_demand_extent(const tensor *t, extent *value) {
    builder *b = builder_of(t);
    number known;
    if (tensor_known_extent(t, value)) {
        if (is_constant(*value)) *value = extent_of(bounded(constant_of(*value)));
        return true;
    }
    bool is_measured = varies_between_runs(t) && t->storage->value->op != OP_SCALAR && t->dtype != LZ_UINT64 &&
                       extent_equal(b->symbols, shape_volume(b->symbols, t->view.rank, t->view.sizes), 1);
    if (is_measured)
        return measure_node(t->context, ir_reshape(b, ir_cast(b, tensor_read(t), LZ_INT64), 0, NULL), ATOM_INTEGER,
                            value);
    if (!tensor_demand_number(t, &known)) return false;
    *value = extent_of(bounded(known.integer));
    return true;
}

int64_t lz_as_size(lz_tensor t) {
    const tensor *x = op_argument(t);
    extent size;
    bool is_known = x &&
                    (kind_of(x->dtype) == KIND_INTEGER ||
                     BAD_ARGUMENT(builder_of(x), "a size must be an integer, but is %s", lz_dtype_name(x->dtype))) &&
                    tensor_demand_extent(x, &size);
    int64_t answer = is_known ? size_of_extent(t.context, size) : 0;
    return report(t.context, "as_size") || !is_known ? token_for(0, FAILED_INDEX) : answer;
}

int64_t lz_size_hint(lz_context *ctx, int64_t size) {
    if (!ctx || !is_size_token(size)) return size;
    int64_t hint = extent_hint(&ctx->symbols, extent_of_token(ctx, size));
    return report(ctx, "size_hint") ? -1 : hint;
}
