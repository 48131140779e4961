#include "ops/transforms/linearize.h"

static void replay(void *state) {
    lz_pullback *p = state;
    invocation *c = &p->call;
    build_scope *w = &c->work;
    p->inputs = ARENA_NEW(&w->arena, int, c->count);
    p->outputs = ARENA_NEW(&w->arena, int, c->result_count);
    for (int i = 0; i < c->count; i++) p->inputs[i] = tape_add(&c->tape, build_scope_hold(w, c->arguments[i].marker));
    for (int i = 0; i < c->result_count; i++)
        p->outputs[i] = tape_add(&c->tape, build_scope_hold(w, tensor_read(&c->results[i].description)));
    p->primals = tape_replay(build_scope_builder(w), &c->tape);
    for (int i = 0; i < c->tape.entries.count; i++) p->traits |= build_scope_hold(w, p->primals[i])->traits;
    p->epoch = current_epoch(w->context);
    for (argument *a = c->arguments; a < c->arguments + c->count; a++)
        if (a->written != NO_ENTRY) a->update = p->primals[a->written];
}

static bool record(lz_pullback *p, lz_function f, int capacity) {
    invocation *c = &p->call;
    if (!call_open(c, (level){0})) return false;
    for (int i = 0; i < c->count; i++) {
        const tensor *t = op_argument(c->arguments[i].outer);
        if (kind_of(t->dtype) < KIND_FLOAT)
            return REFUSE(&c->work, LZ_ERROR_ARGUMENT,
                          "argument %d is %s, but only floating-point and complex tensors have derivatives", i,
                          lz_dtype_name(t->dtype));
        if (!call_mark(c, i, t)) return false;
    }
    if (!call_invoke(c, f, capacity) || !build_scope_run(&c->work, replay, p)) return false;
    call_close(c);
    for (int i = 0; i < c->result_count; i++) {
        tensor t = c->results[i].description;
        int viewed = viewed_argument(c, &t);
        bool is_view = viewed >= 0 && view_outside(&c->arguments[viewed], &c->arguments[viewed].source, &t);
        node *value = is_view ? NULL : p->primals[c->results[i].storage];
        if ((is_view || result_is_inside(c, i)) && !call_replace_result(c, i, t, value)) return false;
    }
    return true;
}

int linearize(lz_pullback *p, lz_context *ctx, const char *name, lz_function f, const lz_tensor *args, int count,
              lz_tensor *results, int capacity) {
    bool is_well = call_begin(&p->call, ctx, name, f, args, count) && record(p, f, capacity);
    return call_leave(&p->call, is_well, results);
}

node *hold_derivative(build_scope *w, node *derivative, const node *value) {
    node *n = derivative_value(build_scope_builder(w), derivative, value);
    if (!n->device) { /* it is made of constants alone */
        n = ir_unary(build_scope_builder(w), OP_COPY, n);
        n->device = value->device;
    }
    return build_scope_hold(w, n);
}

node **propagate(build_scope *w, const lz_pullback *p, node *const *seeds, bool is_reverse) {
    builder *b = build_scope_builder(w);
    tape own = p->call.tape, *t = &own;
    own.arena = &w->arena; /* for the rules' scratch, since a pullback may serve many times */
    traits_are_in_reach(w->context, p->traits, p->epoch);
    node **derivatives = tape_values(t, &w->arena);
    const int *entries = is_reverse ? p->outputs : p->inputs;
    for (int i = 0; i < (is_reverse ? p->call.result_count : p->call.count); i++)
        derivative_add(b, &derivatives[entries[i]], value_at(p, entries[i]), seeds[i]);
    (is_reverse ? tape_vjp : tape_jvp)(b, t, p->primals, derivatives);
    return derivatives;
}
