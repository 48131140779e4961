/* Showing the work that a sync would do, without doing it. */
#include "ir/print.h"
#include "ops/core/program.h"

static bool add_tensor(lz_context *ctx, lz_tensor handle) {
    const tensor *t = op_argument_in(ctx, handle);
    if (!t) return false;
    const storage *s = t->storage;
    bool is_whole = is_pending(s) && (s->memory || view_is_contiguous(&ctx->symbols, &t->view));
    if (is_whole) return sync_add_storage(ctx, s);
    node *value = tensor_read(t);
    return sync_add_output(ctx, value && value->op == OP_INPUT ? node_copy(ctx, value) : value, NULL);
}

typedef struct dump {
    lz_context *context;
    owned_graph copy;
} dump;

static void copy_graph(void *state) {
    dump *d = state;
    lz_context *ctx = d->context;
    const plan_key *key = &ctx->sync.key;
    graph g = sync_graph(ctx);
    key_of_graph(&ctx->sync.key, &g, &ctx->failure);
    owned_graph_start(&d->copy, g.symbols, key->atoms, key->bindings, key->atom_count, &ctx->failure);
    owned_graph_copy(&d->copy, &g);
}

static int device_of_outputs(lz_context *ctx) {
    int device_id = default_device(ctx);
    for (const graph_output *o = ctx->sync.outputs; o < ctx->sync.outputs + ctx->sync.output_count; o++) {
        device_id = device_of(ctx, o->value);
        if (o->value->traits & ctx->batched_levels)
            fail(&ctx->failure, LZ_ERROR_ARGUMENT, "a batched value has no plan until its vmap returns");
        is_readable(ctx, o->value->traits);
        if (device_id != device_of(ctx, ctx->sync.outputs->value))
            fail(&ctx->failure, LZ_ERROR_ARGUMENT, "the tensors are on different devices");
    }
    return device_id;
}

static void print_lowered(lz_context *ctx, const graph *g, int device_id, lz_stage stage) {
    const executor *e = &ctx->devices[device_id]->executor;
    plan *p = ctx->failure.status ? NULL : executor_lower(e, g, NULL, &ctx->failure);
    if (!p) return;
    switch (stage) {
    case LZ_STAGE_OPTIMIZED: graph_print(&ctx->text, &p->graph); break;
    case LZ_STAGE_PLAN: plan_print(&ctx->text, p); break;
    case LZ_STAGE_KERNELS: e->device->ops->print_kernels(e->device, &ctx->text, p); break;
    case LZ_STAGE_EXPLAIN: plan_explain(&ctx->text, p); break;
    case LZ_STAGE_DOT: plan_print_dot(&ctx->text, p, NULL); break;
    default: fail(&ctx->failure, LZ_ERROR_UNSUPPORTED, "there is no stage %d", stage);
    }
    plan_destroy(p);
}

const char *report_text(lz_context *ctx, const char *name) {
    if (ctx->text.failed) fail_memory(&ctx->failure);
    return report(ctx, name) ? NULL : ctx->text.data ? ctx->text.data : "";
}

const char *lz_dump(lz_context *ctx, const lz_tensor *tensors, int count, lz_stage stage) {
    if (!ctx) return NULL;
    if (count < 1 || !tensors) fail(&ctx->failure, LZ_ERROR_ARGUMENT, "there are no tensors");
    for (int i = 0; i < count && !ctx->failure.status; i++) add_tensor(ctx, tensors[i]);
    dump d = {ctx};
    text_clear(&ctx->text);
    if (!ctx->failure.status && attempt(&ctx->failure, copy_graph, &d)) {
        if (stage == LZ_STAGE_GRAPH)
            graph_print(&ctx->text, &d.copy.graph);
        else
            print_lowered(ctx, &d.copy.graph, device_of_outputs(ctx), stage);
    }
    owned_graph_free(&d.copy);
    sync_forget(ctx);
    return report_text(ctx, "dump");
}

const char *lz_program_dump(lz_program *program, const lz_tensor *args, int count, lz_stage stage) {
    lz_context *ctx = program ? program->owner : NULL;
    if (!ctx) return NULL;
    variant *v = trace_alone(program, args, count);
    int device_id = v && v->device ? device_number(ctx, v->device) : default_device(ctx);
    text_clear(&ctx->text);
    if (v && stage == LZ_STAGE_GRAPH)
        graph_print(&ctx->text, &v->body.graph);
    else if (v && device_id)
        print_lowered(ctx, &v->body.graph, device_id, stage);
    if (v) variant_free(ctx, v);
    return report_text(ctx, "program_dump");
}
