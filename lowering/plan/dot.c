/* A plan as a picture: a cluster for each step, a box for each call, and shapes on the edges. To keep a
 * whole model readable, a large plan has a box for each step with a line for each call, and only counts its inputs. */
#include <stdio.h>

#include "ir/print.h"
#include "lowering/plan.h"

enum { OPS_A_LINE = 4, MOST_OPS_SHOWN = 16, MOST_DRAWN_INPUTS = 12, MOST_DRAWN_CALLS = 24 };

typedef struct picture {
    text *out;
    const plan *plan;
    const int64_t *step_nanoseconds;
    arena *arena;
    const char *scope; /* starts its boxes' names: "" for the whole plan, and such as "b2_" for a body */
    int first_step;    /* see all_step_count */
    bool is_compact;
    int *makers; /* for each node, the last box that stores it, from 1 */
    int *visits; /* for each node, the last box that met it */
    int *inputs; /* for each input node, which input it is */
    bool *drawn; /* for each input node */
    text *edges;
} picture;

/* Text from users stays text: nothing in it can end the string or start an escape. */
static void add_quoted(text *out, const char *label) {
    for (const unsigned char *c = (const unsigned char *)label; *c; c++)
        text_add(out, *c == '&' ? "&amp;" : *c == '"' || *c == '\\' ? "\\%c" : "%c", *c < ' ' ? ' ' : *c);
}

static const char *colour_of(const call *c) {
    const char *own = c->kind == CALL_PRODUCT ? c->product->offer.implementation->colour : NULL;
    return own ? own : c->kind == CALL_NEST ? "#cfe2f6" : "#e6d8ee";
}

static int maker_of(const picture *p, const node *n) {
    return p->makers[(n->op == OP_RESULT ? n->operands[0] : n)->id];
}

static void add_edge(picture *p, const node *from, int to) {
    if (from->op == OP_INPUT && !p->drawn[from->id]) {
        p->drawn[from->id] = true;
        text_add(p->edges, "  %sinput%d [shape=plaintext, style=\"\", label=\"", p->scope, from->id);
        if (from->label)
            add_quoted(p->edges, from->label);
        else
            text_add(p->edges, "input %d", p->inputs[from->id]);
        text_add(p->edges, "\"];\n");
    }
    text_add(p->edges, "  %s%s%d -> %scall%d [label=\" ", p->scope, from->op == OP_INPUT ? "input" : "call",
             from->op == OP_INPUT ? from->id : maker_of(p, from), p->scope, to);
    node_print_type(p->edges, &p->plan->symbols, from);
    text_add(p->edges, "\"];\n");
}

static bool is_worth_naming(const node *n) {
    return n->arity && has_type(n) && n->op != OP_VIEW && n->op != OP_MERGE && n->op != OP_COPY;
}

/* Walks from a call's results down to what it loads, adding its edges and listing its ops, last first. */
static void describe_call(picture *p, const call *c, int id) {
    LIST(const node *) pending = {0}, ops = {0};
    int folded_inputs = 0;
    for (int k = 0; k < c->result_count; k++) {
        LIST_PUSH(p->arena, pending, c->results[k]);
        p->visits[c->results[k]->id] = id;
    }
    while (pending.count) {
        const node *n = pending.items[--pending.count];
        if (is_worth_naming(n)) LIST_PUSH(p->arena, ops, n);
        for (int k = 0; k < n->arity; k++) {
            const node *x = n->operands[k];
            if (p->visits[x->id] == id) continue;
            p->visits[x->id] = id;
            if (x->op == OP_INPUT && p->plan->input_count > MOST_DRAWN_INPUTS)
                folded_inputs++;
            else if (x->op == OP_INPUT || maker_of(p, x))
                add_edge(p, x, id);
            else
                LIST_PUSH(p->arena, pending, x);
        }
    }
    const char *gap = p->is_compact ? " " : "\\n";
    if (c->kind == CALL_CONTROL)
        control_print(p->out, p->plan, c->control);
    else if (c->kind != CALL_NEST && c->kind != CALL_CHECK)
        text_add(p->out, "%s: ", call_runner(c));
    for (int shown = 0, after = -1; shown < ops.count && shown < MOST_OPS_SHOWN; shown++) {
        const node *next = NULL;
        for (int i = 0; i < ops.count; i++)
            if (ops.items[i]->id > after && (!next || ops.items[i]->id < next->id)) next = ops.items[i];
        if (!next) break;
        text_add(p->out, "%s%s", !shown ? "" : shown % OPS_A_LINE ? " " : gap, op_table[next->op].name);
        after = next->id;
    }
    if (ops.count > MOST_OPS_SHOWN) text_add(p->out, "%sand %d more", gap, ops.count - MOST_OPS_SHOWN);
    if (!ops.count && c->kind != CALL_CONTROL) text_add(p->out, c->is_copy ? "copy" : "fill");
    if (folded_inputs) text_add(p->out, "%s(%d input%s)", gap, folded_inputs, folded_inputs > 1 ? "s" : "");
    if (c->origin->label) {
        text_add(p->out, "%s@ ", gap);
        add_quoted(p->out, c->origin->label);
    }
    for (int k = 0; k < c->result_count; k++) p->makers[c->results[k]->id] = id;
}

static void name_step(picture *p, int index) {
    text_add(p->out, "step %d", index);
    if (!p->step_nanoseconds) return;
    text_add(p->out, ": ");
    static const char *const units[] = {"us", "ms", "s"};
    double time = (double)p->step_nanoseconds[p->first_step + index] / 1e3;
    int unit = 0;
    for (; time >= 999.5 && unit < COUNT_OF(units) - 1; unit++) time /= 1e3;
    text_add_real(p->out, time, 3);
    text_add(p->out, " %s", units[unit]);
}

static void draw_step(picture *p, int index, int *id) {
    const step *s = &p->plan->steps[index];
    const call *chief = s->calls;
    for (const call *c = s->calls; c < s->calls + s->call_count; c++)
        if (c->kind != CALL_NEST) chief = c;
    if (p->is_compact) {
        text_add(p->out, "  %scall%d [fillcolor=\"%s\", label=\"", p->scope, ++*id, colour_of(chief));
        name_step(p, index);
        for (int k = 0; k < s->call_count; k++) {
            text_add(p->out, "\\l    ");
            describe_call(p, &s->calls[k], *id);
        }
        text_add(p->out, "\\l\"];\n");
        return;
    }
    text_add(p->out, "  subgraph cluster%s%d {\n    fillcolor=\"%s60\"; label=\"", p->scope, index, colour_of(chief));
    name_step(p, index);
    text_add(p->out, "\";\n");
    for (const call *c = s->calls; c < s->calls + s->call_count; c++) {
        text_add(p->out, "    %scall%d [fillcolor=\"%s\", label=\"", p->scope, ++*id, colour_of(c));
        describe_call(p, c, *id);
        text_add(p->out, "\"];\n");
    }
    text_add(p->out, "  }\n");
}

static void draw_plan(picture *p);

/* Each body is a frame, with a dashed arrow from the box that calls it. */
static void draw_bodies(const picture *p, const control_record *c, int caller) {
    for (int side = 0; side < body_count(c->op); side++) {
        size_t bytes = strlen(p->scope) + 32;
        char *scope = arena_allocate(p->arena, bytes);
        (void)snprintf(scope, bytes, "%sb%d_%d_", p->scope, caller, side);
        text_add(p->out, "  subgraph cluster%s {\n    style=\"rounded,dashed\"; label=\"%s\";\n", scope,
                 body_name(c, side));
        text_add(p->out, "    %sentry [shape=point];\n", scope);
        draw_plan(&(picture){p->out, c->bodies[side].plan, p->step_nanoseconds, p->arena, scope,
                             p->first_step + first_step_of(p->plan, &c->bodies[side]), .edges = p->edges});
        text_add(p->out, "  }\n  %scall%d -> %sentry [style=dashed];\n", p->scope, caller, scope);
    }
}

static void draw_plan(picture *p) {
    const graph *g = &p->plan->graph;
    p->makers = ARENA_NEW(p->arena, int, g->node_count);
    p->visits = ARENA_NEW(p->arena, int, g->node_count);
    p->inputs = ARENA_NEW(p->arena, int, g->node_count);
    p->drawn = ARENA_NEW(p->arena, bool, g->node_count);
    for (int i = 0, count = 0; i < g->node_count; i++)
        if (g->nodes[i]->op == OP_INPUT) p->inputs[i] = count++;
    int call_count = 0;
    for (int i = 0; i < p->plan->step_count; i++) call_count += p->plan->steps[i].call_count;
    p->is_compact = call_count > MOST_DRAWN_CALLS;
    for (int index = 0, id = 0; index < p->plan->step_count; index++) draw_step(p, index, &id);
    text_add_bytes(p->out, p->edges->data, (size_t)p->edges->length);
    p->out->failed |= p->edges->failed;
    text_clear(p->edges);
    for (int i = 0; i < g->output_count; i++) {
        const node *value = g->outputs[i].value;
        if (!maker_of(p, value)) continue;
        text_add(p->out, "  %soutput%d [shape=plaintext, style=\"\", label=\"output %d%s\"];\n", p->scope, i, i,
                 g->outputs[i].overwrites ? " (in place)" : "");
        text_add(p->out, "  %scall%d -> %soutput%d [label=\" ", p->scope, maker_of(p, value), p->scope, i);
        node_print_type(p->out, &p->plan->symbols, value);
        text_add(p->out, "\"];\n");
    }
    for (const step *s = p->plan->steps; s < p->plan->steps + p->plan->step_count; s++)
        if (s->calls->kind == CALL_CONTROL) draw_bodies(p, s->calls->control, p->makers[s->calls->origin->id]);
}

static void draw(void *state) {
    picture *p = state;
    text_add(p->out, "digraph plan {\n"
                     "  graph [fontname=Helvetica, fontsize=10, style=\"rounded,filled\", color=\"#999999\", "
                     "fillcolor=white, labeljust=l, ranksep=0.25, nodesep=0.3];\n"
                     "  node [fontname=Helvetica, fontsize=11, shape=box, style=\"rounded,filled\", color=\"#666666\", "
                     "height=0.3];\n"
                     "  edge [fontname=Helvetica, fontsize=8, color=\"#666666\", arrowsize=0.6];\n");
    draw_plan(p);
    text_add(p->out, "}\n");
}

void plan_print_dot(text *out, const plan *source, const int64_t *step_nanoseconds) {
    failure f = {0};
    arena scratch = {&f};
    text edges = {0};
    out->failed |= !attempt(&f, draw, &(picture){out, source, step_nanoseconds, &scratch, "", .edges = &edges});
    arena_free(&scratch);
    text_free(&edges);
}
