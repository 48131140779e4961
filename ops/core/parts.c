/* Cutting a variant's graph at its measures. Each part but the last computes one measure, and stores what later parts
 * need of the work so far, so that none is done twice. Only the last part writes to anything that was there before. */
#include "ir/tuples.h"
#include "ops/core/trace.h"

typedef struct cutter {
    variant *variant;
    const graph *graph;
    /* The rest are by node. */
    int *parts;    /* the first that could compute it */
    int *places;   /* of an input or a stored node: its storage. Of a scalar: its ordinal. Otherwise NO_STORAGE */
    bool *is_used; /* by the part under way */
    node **copies;
} cutter;

/* Views and leaves cost nothing to make again. */
static bool is_storable(const node *n) {
    bool is_view = n->op == OP_VIEW || n->op == OP_MERGE || n->op == OP_MARKER;
    return n->arity && !is_view && has_type(n) && !(n->traits & TRAIT_BODY);
}

static bool comes_from_earlier(const cutter *c, const node *n, int part) {
    return c->parts[n->id] < part && is_storable(n);
}

/* The graph lists what each measure needs before the next one's nodes. A result stays with the node that gives it. */
static void survey(cutter *c) {
    const variant *v = c->variant;
    for (int i = 0, part = 0, inputs = 0, scalars = 0; i < c->graph->node_count; i++) {
        const node *n = c->graph->nodes[i];
        while (part < v->measure_count && v->measures[part].node < i) part++;
        c->parts[i] = n->op == OP_RESULT ? c->parts[n->operands[0]->id] : part;
        c->places[i] = n->op == OP_INPUT ? v->input_storages[inputs++] : n->op == OP_SCALAR ? scalars++ : NO_STORAGE;
    }
}

static bool is_stored_by(const cutter *c, const node *n, int part) {
    return c->parts[n->id] == part && is_storable(n) && c->places[n->id] != NO_STORAGE;
}

/* Marks what the marked nodes need, and gives a storage to each value of an earlier part among them. */
static void mark_operands(cutter *c, int part) {
    for (int i = c->graph->node_count; i--;) {
        const node *n = c->graph->nodes[i];
        if (!(c->is_used[i] |= is_stored_by(c, n, part))) continue;
        if (!comes_from_earlier(c, n, part))
            for (int k = 0; k < n->arity; k++) c->is_used[n->operands[k]->id] = true;
        else if (c->places[i] == NO_STORAGE)
            c->places[i] = c->variant->storage_count++;
    }
}

static void copy_nodes(cutter *c, graph_builder *g, int index) {
    variant_part *part = &c->variant->parts[index];
    LIST(int) inputs = {0};
    LIST(variant_scalar) scalars = {0};
    for (int i = 0; i < c->graph->node_count; i++) {
        const node *n = c->graph->nodes[i];
        if (!c->is_used[i]) continue;
        node *operands[MAX_OPERANDS];
        for (int k = 0; k < n->arity; k++) operands[k] = c->copies[n->operands[k]->id];
        g->label = n->label;
        if (n->op == OP_INPUT || comes_from_earlier(c, n, index)) {
            c->copies[i] = ir_input(&g->base, n->dtype, n->rank, shape_of(n));
            LIST_PUSH(g->arena, inputs, c->places[i]);
        } else if (n->op == OP_MARKER) { /* the measure was taken inside a transform */
            c->copies[i] = operands[0];
        } else {
            (c->copies[i] = ir_remake(&g->base, n, operands))->sequence = n->sequence;
            if (n->op == OP_SCALAR) LIST_PUSH(g->arena, scalars, c->variant->scalars[c->places[i]]);
        }
    }
    part->input_storages = inputs.items, part->input_count = inputs.count;
    part->scalars = scalars.items, part->scalar_count = scalars.count;
}

static void make_last_part(cutter *c, graph_builder *g, int index) {
    const graph_output *first = c->graph->outputs, *end = first + c->graph->output_count;
    for (const graph_output *o = first; o < end; o++) {
        c->is_used[o->value->id] = true;
        if (o->overwrites) c->is_used[o->overwrites->id] = true;
    }
    mark_operands(c, index);
    copy_nodes(c, g, index);
    for (const graph_output *o = first; o < end; o++)
        LIST_PUSH(g->arena, g->outputs,
                  (graph_output){c->copies[o->value->id], o->overwrites ? c->copies[o->overwrites->id] : NULL});
    c->variant->parts[index].output_storages = c->variant->output_storages;
}

/* A measure that is an input is read where it is. */
static void make_measuring_part(cutter *c, graph_builder *g, int index) {
    variant *v = c->variant;
    const node *measured = c->graph->nodes[v->measures[index].node];
    bool is_at_hand = measured->op == OP_INPUT;
    c->is_used[measured->id] = !is_at_hand;
    mark_operands(c, index);
    copy_nodes(c, g, index);
    LIST(int) outputs = {0};
    for (int i = 0; i < c->graph->node_count; i++) {
        if (!is_stored_by(c, c->graph->nodes[i], index)) continue;
        LIST_PUSH(g->arena, g->outputs, (graph_output){c->copies[i]});
        LIST_PUSH(g->arena, outputs, c->places[i]);
    }
    if (is_at_hand || is_stored_by(c, measured, index)) {
        v->measures[index].storage = c->places[measured->id];
    } else {
        LIST_PUSH(g->arena, g->outputs, (graph_output){c->copies[measured->id]});
        LIST_PUSH(g->arena, outputs, v->measures[index].storage = v->storage_count++);
    }
    v->parts[index].output_storages = outputs.items;
}

static void cut_at_measures(variant *v, arena *scratch) {
    int count = v->body.graph.node_count;
    cutter c = {v,
                &v->body.graph,
                ARENA_NEW(scratch, int, count),
                ARENA_NEW(scratch, int, count),
                ARENA_NEW(scratch, bool, count),
                ARENA_NEW(scratch, node *, count)};
    survey(&c);
    for (int index = v->measure_count; index >= 0; index--) {
        graph_builder g;
        graph_builder_start(&g, &v->body.arena, &v->body.symbols);
        memset(c.is_used, 0, (size_t)count);
        (index == v->measure_count ? make_last_part : make_measuring_part)(&c, &g, index);
        v->parts[index].graph = graph_builder_graph(&g);
    }
}

void variant_make_parts(variant *v, arena *scratch) {
    v->parts = ARENA_NEW(&v->body.arena, variant_part, v->measure_count + 1);
    v->part_count = v->measure_count + 1;
    if (v->measure_count)
        cut_at_measures(v, scratch);
    else
        *v->parts = (variant_part){v->body.graph, v->input_storages, v->output_storages,
                                   v->scalars,    v->input_count,    v->scalar_count};
    for (int i = 0; i < v->part_count; i++) key_of_graph(&v->parts[i].key, &v->parts[i].graph, scratch->failure);
}
