/* Registering the user's C functions, recording calls to them, and running the user's rules for them. */
#include "ir/foreign.h"

#include "ops/arguments.h"
#include "ops/core/context.h"

/* Leaves a reference to each result, or a failure. */
static void call_rule(lz_context *ctx, lz_function rule, node *const *arguments, int count, const node_parts *likes,
                      int result_count, node **results) {
    builder *b = &ctx->builder;
    lz_tensor rule_args[2 * MAX_OPERANDS + 1], *given = memory_allocate(sizeof *given * LZ_MAX_RESULTS);
    bool is_well = given || fail_memory(b->failure);
    for (int i = 0; is_well && i < count; i++)
        is_well = op_argument(rule_args[i] = plain_result(ctx, NULL, arguments[i]));
    int given_count = is_well ? call_function(ctx, rule, rule_args, count, given) : -1;
    if (given_count >= 0 && given_count != result_count)
        fail(b->failure, LZ_ERROR_ARGUMENT, "it gave %d results, not %d", given_count, result_count);
    for (int i = 0; i < given_count && !b->failure->status; i++) {
        const tensor *t = op_argument(given[i]);
        if (check_expands(b, tensor_outline(t), (outline){likes[i].rank, likes[i].shape}))
            node_retain(results[i] = tensor_read_as(t, likes[i].dtype, likes[i].rank, likes[i].shape));
    }
    memory_free(given);
}

/* A transform is in the middle of building, while a rule makes public calls, each of which ends an op. So the
 * transform's fresh nodes and its escape are set aside until the rule returns. */
static void run_rule(builder *b, const lz_foreign_op *op, lz_function rule, node *const *arguments, int count,
                     const node_parts *likes, int result_count, node **results) {
    lz_context *ctx = builder_context(b);
    traced *fresh = nodes_begin_nested(ctx);
    jmp_buf *escape = ctx->failure.escape;
    ctx->failure.escape = NULL;
    ctx->composite_depth++;
    lz_scope scope = lz_scope_begin(ctx);

    node *held[MAX_OPERANDS] = {0};
    call_rule(ctx, rule, arguments, count, likes, result_count, held);
    nodes_drop_fresh(ctx);
    lz_scope_end(scope);
    ctx->composite_depth--;
    nodes_end_nested(ctx, fresh);
    for (int i = 0; i < result_count; i++) {
        results[i] = node_copy(ctx, held[i]);
        node_release(ctx, held[i]);
    }

    ctx->failure.escape = escape;
    if (!ctx->failure.status) return;
    failure cause = ctx->failure;
    ctx->failure.status = LZ_OK;
    fail(&ctx->failure, cause.status, "a rule of the foreign op %s: %.400s", op->name, cause.message);
}

const lz_foreign_op *lz_foreign_register(lz_context *ctx, const lz_foreign *description) {
    if (ctx && !description) fail(&ctx->failure, LZ_ERROR_ARGUMENT, "the description is NULL");
    const lz_foreign_op *op = ctx && description ? foreign_register(description, run_rule, &ctx->failure) : NULL;
    report(ctx, "foreign_register");
    return op;
}

const lz_foreign_op *lz_foreign_find(const char *name) {
    return name ? foreign_named(name, strlen(name)) : NULL;
}

/* Sets `batch` to what the dimensions before the operands' cores broadcast to. */
static bool take_operands(lz_context *ctx, const lz_foreign_op *op, const lz_tensor *args, const tensor **tensors,
                          extents *batch) {
    builder *b = &ctx->builder;
    tensor leading[MAX_OPERANDS];
    const tensor *batches[MAX_OPERANDS];
    for (int k = 0; k < op->arity; k++) {
        const foreign_parameter *p = op->places[k];
        const tensor *t = tensors[k] = op_argument_in(ctx, args[k]);
        if (!t) return false;
        if (kind_of(t->dtype) > kind_of(p->dtype))
            return BAD_ARGUMENT(b, "argument %d is %s, which cannot be passed as %s", k, lz_dtype_name(t->dtype),
                                lz_dtype_name(p->dtype));
        if (t->view.rank < p->rank + t->is_nested)
            return BAD_ARGUMENT(b, "argument %d needs %d dimensions%s, but its shape is %s", k, p->rank,
                                t->is_nested ? " in each component" : "", TENSOR_SHAPE_TEXT(t));
        leading[k] = *t;
        leading[k].view.rank -= p->rank;
        batches[k] = &leading[k];
    }
    return broadcast_shape(b, batches, op->arity, batch);
}

static node *read_operand(const tensor *t, const foreign_parameter *p, extents shape) {
    builder *b = builder_of(t);
    if (!check_rank_limit(b, shape.rank + p->rank)) return NULL;
    for (int i = t->view.rank - p->rank; i < t->view.rank; i++) shape.sizes[shape.rank++] = t->view.sizes[i];
    node *value = tensor_read_as(t, p->dtype, t->view.rank, t->view.sizes); /* so that a number is stored only once */
    return ir_broadcast(b, value, shape.rank, shape.sizes, first_axes(t->view.rank) << (shape.rank - t->view.rank));
}

lz_tensor lz_foreign_call(lz_context *ctx, const lz_foreign_op *op, const lz_tensor *args, int count) {
    if (ctx && !op) fail(&ctx->failure, LZ_ERROR_ARGUMENT, "the op is NULL");
    if (!ctx || !op) return op_failed(ctx, "foreign_call");
    if (count != op->arity || !args)
        fail(&ctx->failure, LZ_ERROR_ARGUMENT, "it takes %d arguments, not %d", op->arity, args ? count : 0);
    const tensor *tensors[MAX_OPERANDS];
    extents batch;
    if (ctx->failure.status || !take_operands(ctx, op, args, tensors, &batch)) return op_failed(ctx, op->name);
    node *operands[MAX_OPERANDS];
    bool is_nested = false;
    for (int k = 0; k < count; k++) {
        operands[k] = read_operand(tensors[k], op->places[k], batch);
        is_nested |= tensors[k]->is_nested;
    }
    return op_result(ctx, op->name, ir_foreign(&ctx->builder, op, operands), &(result_options){.is_nested = is_nested});
}
