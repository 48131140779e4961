/* Registering the user's C functions, recording calls to them, and running the user's rules for them. */
#include "ir/foreign.h"

#include "ops/arguments.h"
#include "ops/core/context.h"

/* Leaves a reference to each result, or a failure. */
static void call_rule(lz_context *ctx, lz_function rule, node *const *arguments, int count, const node_parts *likes,
                      int result_count, node **results) {
    builder *b = &ctx->builder;
    lz_tensor rule_args[2 * (MAX_OPERANDS + MAX_FOREIGN_RESULTS)],
        *given = memory_allocate(sizeof *given * LZ_MAX_RESULTS);
    bool is_well = given || fail_memory(b->failure);
    int device_id = 0; /* a constant, such as the cotangent of a sum, has none and joins the others */
    for (int i = 0; i < count && !device_id; i++) device_id = arguments[i] ? arguments[i]->device : 0;
    for (int i = 0; is_well && i < count; i++)
        is_well = op_argument(rule_args[i] = plain_result(ctx, NULL, storage_claim(ctx, arguments[i], device_id)));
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

    node *held[MAX_OPERANDS + MAX_FOREIGN_RESULTS] = {0};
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

/* Sets `values` to the results, or holds a failure. Returns whether they are nested. */
static bool record_call(lz_context *ctx, const lz_foreign_op *op, const lz_tensor *args, int count, node **values) {
    if (count != op->arity || !args)
        fail(&ctx->failure, LZ_ERROR_ARGUMENT, "it takes %d arguments, not %d", op->arity, args ? count : 0);
    const tensor *tensors[MAX_OPERANDS];
    extents batch;
    if (ctx->failure.status || !take_operands(ctx, op, args, tensors, &batch)) return false;
    node *operands[MAX_OPERANDS];
    bool is_nested = false;
    for (int k = 0; k < count; k++) {
        operands[k] = read_operand(tensors[k], op->places[k], batch);
        is_nested |= tensors[k]->is_nested;
    }
    foreign_results(&ctx->builder, ir_foreign(&ctx->builder, op, operands), values);
    return is_nested;
}

/* Any error is in the first result. */
static int call_foreign(lz_context *ctx, const lz_foreign_op *op, const lz_tensor *args, int count, lz_tensor *results,
                        int capacity) {
    if (ctx && !op) fail(&ctx->failure, LZ_ERROR_ARGUMENT, "the op is NULL");
    if (!ctx || !op) return results[0] = op_failed(ctx, "foreign_call"), -1;
    if (op->result_count > capacity)
        fail(&ctx->failure, LZ_ERROR_ARGUMENT, "it has %d results, but there is room for %d", op->result_count,
             capacity);
    node *values[MAX_FOREIGN_RESULTS] = {0};
    result_options options = {.is_nested = record_call(ctx, op, args, count, values)};
    for (int k = 0; k < op->result_count; k++) node_retain(values[k]);
    int made = 0;
    for (bool is_well = true; is_well && made < op->result_count; made++) {
        bool is_last = made == op->result_count - 1; /* a sync before that one would make the call twice */
        ctx->composite_depth += !is_last;
        is_well = !lz_check(results[made] = op_result(ctx, op->name, values[made], &options));
        ctx->composite_depth -= !is_last;
        if (!is_well) results[0] = results[made];
    }
    for (int k = 0; k < op->result_count; k++) node_release(ctx, values[k]);
    return lz_check(results[0]) ? -1 : made;
}

lz_tensor lz_foreign_call(lz_context *ctx, const lz_foreign_op *op, const lz_tensor *args, int count) {
    lz_tensor result;
    call_foreign(ctx, op, args, count, &result, 1);
    return result;
}

int lz_foreign_call_several(lz_context *ctx, const lz_foreign_op *op, const lz_tensor *args, int count,
                            lz_tensor *results, int capacity) {
    lz_tensor all[MAX_FOREIGN_RESULTS];
    int made = call_foreign(ctx, op, args, count, all, results ? capacity : 0);
    for (int k = 0; k < made; k++) results[k] = all[k];
    return made;
}
