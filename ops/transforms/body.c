#include "ops/transforms/body.h"

#include "ir/contractions.h"
#include "ir/shorthand.h"

bool recording_begin(recording *r, lz_context *ctx, const char *name, ir_op op, const lz_tensor *args, int count) {
    *r = (recording){build_scope_begin(ctx, name), lz_scope_begin(ctx), {op, &r->work.arena}};
    if (count < 0 || (count && !args)) return REFUSE(&r->work, LZ_ERROR_ARGUMENT, "the list of arguments is invalid");
    if (count > LZ_MAX_RESULTS)
        return REFUSE(&r->work, LZ_ERROR_LIMIT, "it takes at most %d tensors; close over the others", LZ_MAX_RESULTS);
    return (r->handles = ARENA_NEW(&r->work.arena, lz_tensor, LZ_MAX_RESULTS)) || build_scope_failed(&r->work);
}

/* ---- Stand-ins ---- */

typedef struct addition {
    recording *recording;
    const tensor *tensor;
    int place; /* a kind of argument, or a side */
} addition;

/* A loop's values are row-major, since that is how they pass from one step to the next. */
static void add_stand_in(void *state) {
    const addition *a = state;
    recording *r = a->recording;
    stand_in s = {a->place, build_scope_hold(&r->work, tensor_read(a->tensor)), .layout = layout_of(a->tensor)};
    for (int i = 0; is_loop(r->control.op) && i < LZ_MAX_RANK; i++) s.layout.order[i] = i;
    s.layout.is_number &= s.kind == CAPTURED;
    LIST_PUSH(&r->work.arena, r->stand_ins, s);
    LIST_PUSH(&r->work.arena, r->control.arguments[s.kind], s.argument);
}

bool recording_add(recording *r, argument_kind kind, lz_tensor t) {
    const tensor *x = op_argument_in(r->work.context, t);
    return x ? build_scope_run(&r->work, add_stand_in, &(addition){r, x, kind}) : build_scope_failed(&r->work);
}

static void make_markers(void *state) {
    recording *r = state;
    for (stand_in *s = r->stand_ins.items; s && s < r->stand_ins.items + r->stand_ins.count; s++)
        s->marker = build_scope_hold(
            &r->work, ir_marker(build_scope_builder(&r->work), s->argument, r->level, s->kind == SLICED));
}

bool recording_open(recording *r) {
    lz_context *ctx = r->work.context;
    r->level = level_open(ctx, (level){.is_body = true, .repeats = is_loop(r->control.op) && !r->draws_alike});
    if (r->level < 0) return build_scope_failed(&r->work);
    r->is_open = true;
    r->first_sequence = ctx->nodes.made + 1;
    if (!build_scope_run(&r->work, make_markers, r)) return false;
    for (stand_in *s = r->stand_ins.items; s && s < r->stand_ins.items + r->stand_ins.count; s++)
        if (lz_check(s->handle = layout_result(&r->work, &s->layout, s->marker))) return false;
    return true;
}

/* ---- Calling ---- */

/* Only a carried value is the body's own. A write to another argument could not reach the caller's tensor. */
int recording_call(recording *r, lz_function f, const lz_tensor *args, int count) {
    build_scope *w = &r->work;
    lz_tensor *given = ARENA_NEW(&w->arena, lz_tensor, count);
    const node **before = ARENA_NEW(&w->arena, const node *, count);
    const stand_in *shown = args || !count ? NULL : r->stand_ins.items + r->hidden_count;
    if (!f.call) fail(w->arena.failure, LZ_ERROR_ARGUMENT, "the function is NULL");
    for (int i = 0; i < count && !w->arena.failure->status; i++) {
        const tensor *t = op_argument(args ? args[i] : shown[i].handle);
        if (!t) break;
        before[i] = !args && shown[i].kind != CARRIED ? storage_value(t) : NULL;
        if (lz_check(given[i] = op_view(w->name, t))) return -1;
    }
    int returned = w->arena.failure->status ? -1 : call_function(w->context, f, given, count, r->handles);
    for (int i = 0; i < count && returned >= 0; i++) {
        const tensor *t = before[i] ? op_argument(shown[i].handle) : NULL;
        if (before[i] && (!t || storage_value(t) != before[i]))
            returned =
                -!fail(w->arena.failure, LZ_ERROR_ARGUMENT, "the function writes to argument %d; clone it first", i);
    }
    if (returned < 0) build_scope_failed(w);
    return returned;
}

static void add_value(void *state) {
    const addition *a = state;
    recording *r = a->recording;
    node *value = build_scope_hold(&r->work, tensor_read(a->tensor));
    LIST_PUSH(&r->work.arena, r->control.outputs[a->place], value);
    if (!a->place) LIST_PUSH(&r->work.arena, r->are_nested, a->tensor->is_nested);
}

bool recording_output(recording *r, int side, const lz_tensor *handles, int count) {
    for (int i = 0; i < count; i++) {
        const tensor *t = op_argument_in(r->work.context, handles[i]);
        if (!t) return build_scope_failed(&r->work);
        if (!build_scope_run(&r->work, add_value, &(addition){r, t, side})) return false;
    }
    return true;
}

/* ---- Closing the body ---- */

typedef struct closure {
    tape tape;
    recording *recording;
    node **values; /* by entry: what stands for it in the body, once that is known */
    node *step;    /* the parameter that counts a loop's steps, once random numbers have needed it */
} closure;

static bool was_made_inside(const tape *t, const node *n) {
    if (n->op == OP_MARKER || !n->arity) return n->op == OP_TUPLE;
    return n->traits >> t->level & 1 || n->sequence >= ((const closure *)t)->recording->first_sequence;
}

/* A loop leaves outside what does not depend on it, unless that can fail. */
static bool belongs_inside(const closure *c, const tape_entry *e, const bool *is_in_body) {
    if (e->node->traits >> c->tape.level & 1) return true;
    if (!e->is_inside) return false;
    bool is_bound = !is_loop(c->recording->control.op) || is_unsafe(e->node);
    for (int k = 0; k < scope_arity(e->node); k++) is_bound |= is_in_body[e->operands[k]];
    return is_bound;
}

static node *value_inside(closure *c, int entry);

static node *copied_inside(closure *c, int entry) {
    const tape_entry *e = &c->tape.entries.items[entry];
    lz_context *ctx = c->recording->work.context;
    node *operands[MAX_OPERANDS];
    for (int k = 0; k < e->node->arity; k++)
        operands[k] = k < scope_arity(e->node) ? value_inside(c, e->operands[k]) : e->node->operands[k];
    node *copy = ir_remake(&ctx->builder, e->node, operands);
    copy->label = e->node->label;
    return copy;
}

/* A broadcast is captured before it is made, so that its derivative is summed over the steps at its own size. */
static node *value_inside(closure *c, int entry) {
    if (c->values[entry]) return c->values[entry];
    const tape_entry *e = &c->tape.entries.items[entry];
    recording *r = c->recording;
    node *n = e->node;
    bool is_constant_leaf = !n->arity && n->op != OP_INPUT && !(n->traits & TRAIT_PLACEHOLDER);
    if (is_constant_leaf && n->op == OP_SCALAR && r->work.context->tracing.trace) /* it can never change */
        return c->values[entry] = ir_constant(build_scope_builder(&r->work), n->dtype, n->rank, shape_of(n), n->value);
    if (is_constant_leaf) return c->values[entry] = n;
    const symbols *s = &r->work.context->symbols;
    bool is_broadcast =
        n->op == OP_VIEW && e->is_inside && typical_elements(s, n) > typical_elements(s, n->operands[0]);
    bool is_copied = n->op == OP_TUPLE || is_broadcast;
    return c->values[entry] = is_copied ? copied_inside(c, entry)
                                        : append_argument(build_scope_builder(&r->work), &r->control, CAPTURED, n);
}

static node *step_counter(closure *c) {
    builder *b = build_scope_builder(&c->recording->work);
    control *loop = &c->recording->control;
    if (!c->step) c->step = append_argument(b, loop, CARRIED, ir_constant(b, LZ_INT64, 0, NULL, (number){0}));
    return c->step;
}

static void name_stand_ins(closure *c) {
    recording *r = c->recording;
    int counts[ARGUMENT_KINDS] = {0};
    for (const stand_in *s = r->stand_ins.items; s && s < r->stand_ins.items + r->stand_ins.count; s++) {
        int index = counts[s->kind]++, entry = tape_find(&c->tape, s->marker);
        if (entry != NO_ENTRY)
            c->values[entry] = ir_parameter(build_scope_builder(&r->work), &r->control, s->kind, index);
    }
}

/* Returns how many carried values it has added after the function's own. */
static int close_bodies(recording *r) {
    control *open = &r->control;
    closure c = {{&r->work.arena, r->level, was_made_inside}, r};
    int carried = carried_count(open), count = result_count(open), *outputs[MAX_BODIES];
    for (int side = 0; side < body_count(open->op); side++) {
        outputs[side] = ARENA_NEW(open->arena, int, count);
        for (int k = 0; k < count; k++) outputs[side][k] = tape_add(&c.tape, open->outputs[side].items[k]);
    }
    c.values = tape_values(&c.tape, open->arena);
    name_stand_ins(&c);
    bool *is_in_body = ARENA_NEW(open->arena, bool, c.tape.entries.count);
    for (int i = 0; i < c.tape.entries.count; i++) {
        const tape_entry *e = &c.tape.entries.items[i];
        is_in_body[i] = belongs_inside(&c, e, is_in_body);
        if (is_in_body[i] && !c.values[i])
            c.values[i] = e->node->op == OP_MARKER ? step_counter(&c) : copied_inside(&c, i);
    }
    int added = carried_count(open) - carried;
    if (added) open->outputs[0].items[carried] = with_constant(build_scope_builder(&r->work), OP_ADD, c.step, 1);
    for (int side = 0; side < body_count(open->op); side++)
        for (int k = 0; k < count; k++)
            open->outputs[side].items[k < carried ? k : k + added] = value_inside(&c, outputs[side][k]);
    return added;
}

typedef struct finishing {
    recording *recording;
    int count;
    node **results;
} finishing;

static void make_control(void *state) {
    finishing *f = state;
    recording *r = f->recording;
    builder *b = build_scope_builder(&r->work);
    int carried = carried_count(&r->control), added = close_bodies(r);
    if (r->control.op == OP_SCAN) lift_products(b, &r->control);
    node *made = ir_control(b, &r->control);
    f->results = ARENA_NEW(&r->work.arena, node *, f->count);
    for (int k = 0; k < f->count; k++)
        f->results[k] = build_scope_hold(&r->work, ir_result(b, made, k < carried ? k : k + added));
}

static void close_level(recording *r) {
    if (r->is_open) level_close(r->work.context);
    r->is_open = false;
}

bool recording_finish(recording *r, int count) {
    finishing f = {r, count};
    if (!build_scope_run(&r->work, make_control, &f)) return false;
    close_level(r);
    r->work.context->composite_depth++; /* no sync may come between the results, or it would run the body for each */
    bool is_well = true;
    for (int k = 0; k < count && is_well; k++)
        is_well = !lz_check(r->handles[k] = op_result(r->work.context, r->work.name, f.results[k],
                                                      &(result_options){.is_nested = r->are_nested.items[k]}));
    r->work.context->composite_depth--;
    return is_well;
}

int recording_end(recording *r, bool is_well, lz_tensor *results, int count) {
    lz_context *ctx = r->work.context;
    close_level(r);
    int handed = is_well ? count : 0;
    for (int i = 0; i < handed; i++) lz_keep(r->handles[i]);
    lz_scope_end(r->scope);
    for (int i = 0; i < r->work.held.count; i++) node_release(ctx, r->work.held.items[i]);
    r->work.held.count = 0;
    for (int i = 0; i < handed; i++) {
        const tensor *t = op_argument(r->handles[i]);
        results[i] = t ? op_view(r->work.name, t) : op_failed(ctx, r->work.name);
    }
    for (int i = 0; i < handed; i++) is_well &= !lz_check(results[i] = op_finish(ctx, results[i]));
    for (int i = 0; i < handed; i++) lz_release(r->handles[i]);
    build_scope_end(&r->work);
    return is_well ? count : -1;
}
