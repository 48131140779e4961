/* Recording a model: each node's operator is called in turn, inside whatever trace or transform is open. */
#include <inttypes.h>

#include "onnx/call.h"
#include "ops/tensor.h"
#include "support/float_state.h"

/* One item beside a tensor is a number, so that a power of 2 or a divisor that is not 0 is seen to be one. */
static lz_tensor operand_beside(onnx_call *c, const onnx_value *v, const onnx_value *other) {
    bool is_number = is_listed(v) && v->count == 1 && other->form == VALUE_TENSOR && v->rank <= value_rank(c, other);
    return is_number ? number_of_item(c, v->items[0], v->dtype) : as_tensor(c, v);
}

static lz_tensor apply_binary(onnx_call *c, const onnx_operator *op) {
    const onnx_value *total = input_value(c, 0);
    for (int i = 1; i < c->node->input_count; i++) {
        const onnx_value *next = input_value(c, i), *pair[] = {total, next};
        const onnx_value *list = compute_list(c, op->rule, pair, 2);
        total =
            list ? list : tensor_value(c, op->binary(operand_beside(c, total, next), operand_beside(c, next, total)));
    }
    return give_value(c, 0, total);
}

static lz_tensor apply_operator(onnx_call *c, const onnx_operator *op) {
    if (op->binary) return apply_binary(c, op);
    if (op->view) {
        lz_tensor x = input(c, 0);
        return give_view(c, 0, input_value(c, 0), x, op->view(c, x));
    }
    const onnx_value *operands[] = {optional_value(c, 0), optional_value(c, 1), optional_value(c, 2)};
    const onnx_value *list = compute_list(c, op->rule, operands, c->node->input_count);
    if (list) return give_value(c, 0, list);
    lz_tensor result = op->unary ? op->unary(input(c, 0)) : op->apply(c);
    return op->is_widened && is_given(result) ? lz_to(result, input_value(c, 0)->dtype) : result;
}

void count_node(onnx_run *r) {
    if (++r->node_count > MAX_ONNX_NODES)
        fail(r->failure, LZ_ERROR_LIMIT, "a model may have at most %d nodes, with its loops unrolled", MAX_ONNX_NODES);
}

void run_node(onnx_run *r, const onnx_node *n) {
    onnx_call c = {r->context, r, n};
    count_node(r);
    lz_label(r->context, n->name);
    for (int i = 0; i < n->outputs.count; i++) give_value(&c, i, NULL);
    lz_tensor result = apply_operator(&c, n->op);
    if (is_given(result)) give_tensor(&c, 0, result);
    const onnx_value *first = n->op->follows && wants_output(&c, 0) ? r->values[n->outputs.ids[0]] : NULL;
    if (!first || first->form != VALUE_TENSOR || r->is_loading) return;
    onnx_value *followed = tensor_value(&c, first->tensor);
    n->op->follows(&c, followed);
    give_value(&c, 0, followed);
}

void run_graph(onnx_run *r, const onnx_graph *g) {
    for (int i = 0; i < g->nodes.count; i++) run_node(r, g->nodes.items[i]);
}

/* ---- The model as a function ---- */

typedef struct recording {
    onnx_run run;
    const lz_tensor *args;
    lz_tensor *results;
    int count;
} recording;

/* A number serves as any input of one element. */
static const onnx_value *value_of_number(onnx_call *c, lz_tensor t, const argument_type *type) {
    int64_t ones[LZ_MAX_RANK];
    lz_ints shape = {ones, type->rank == ANY_RANK ? 0 : type->rank};
    for (int i = 0; i < shape.count; i++) ones[i] = 1;
    return tensor_value(c, lz_full(shape, t, type->dtype));
}

static const onnx_value *value_of_argument(onnx_call *c, int index, lz_tensor t) {
    const argument_type *type = &c->run->model->argument_types[index];
    const char *name = c->run->model->head.argument_names[index];
    bool is_number = op_argument(checked(c, t))->is_number && kind_of(lz_dtype_of(t)) <= kind_of(type->dtype);
    const onnx_value *v = is_number ? value_of_number(c, t, type) : tensor_value(c, t);
    EXPECT(c, !lz_is_nested(t), "argument %.100s cannot be nested", name);
    EXPECT(c, v->dtype == type->dtype, "argument %.100s must be %s, not %s", name, lz_dtype_name(type->dtype),
           lz_dtype_name(v->dtype));
    if (type->rank == ANY_RANK) return v;
    EXPECT(c, lz_dim(v->tensor) == type->rank, "argument %.100s must have %d dimensions, not %d", name, type->rank,
           lz_dim(v->tensor));
    for (int i = 0; i < type->rank; i++)
        EXPECT(c, type->sizes[i] == ANY_SIZE || has_size(c, v->tensor, i, type->sizes[i]),
               "dimension %d of argument %.100s must be %" PRId64 ", not %" PRId64, i, name, type->sizes[i],
               lz_size_hint(c->context, size_along(v->tensor, i)));
    return v;
}

/* The results are copies, so that a write to one reaches no weight, argument or other result. */
static void record_graph(void *state) {
    recording *rec = state;
    onnx_run *r = &rec->run;
    onnx_call c = {r->context, r};
    const onnx_model *m = r->model;
    const onnx_graph *g = m->graph;
    EXPECT(&c, rec->count == g->inputs.count, "the model takes %d arguments, but was given %d", g->inputs.count,
           rec->count);
    r->values = arena_copy(r->arena, m->constants, sizeof *m->constants * (size_t)(m->value_count + 1));
    for (int i = 0; i < rec->count; i++) r->values[g->inputs.ids[i]] = value_of_argument(&c, i, rec->args[i]);
    run_graph(r, g);
    for (int i = 0; i < g->outputs.count; i++) {
        const onnx_value *v = r->values[g->outputs.ids[i]];
        EXPECT(&c, v && v->form != VALUE_SEQUENCE, "result %.100s is no tensor", m->head.result_names[i]);
        rec->results[i] = checked(&c, lz_clone(as_tensor(&c, v), LZ_CONTIGUOUS_FORMAT));
    }
}

int record_model(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *model) {
    USE_DEFAULT_FLOAT_STATE;
    failure cause = {0};
    arena scratch = {&cause};
    recording rec = {{ctx, model, &cause, &scratch}, args, results, count};
    const char *outer = lz_label(ctx, NULL);
    char *outer_copy = outer ? arena_copy(&scratch, outer, strlen(outer) + 1) : NULL; /* many labels will follow it */
    bool is_recorded = attempt(&cause, record_graph, &rec);
    lz_label(ctx, outer_copy);
    arena_free(&scratch);
    if (!is_recorded) fail(&recorder_of(ctx)->failure, cause.status, "%s", cause.message);
    return is_recorded ? rec.run.model->head.result_count : -1;
}
