/* Graph to plan: the passes, in order. */
#include "lowering/lowering.h"
#include "support/float_state.h"

enum { GROWTH_BEFORE_REPLANNING = 16 };

void note(lowering *l, reason why, const node *subject, const node *other) {
    LIST_PUSH(&l->arena, l->notes, (plan_note){why, subject, other});
}

int64_t typical(const lowering *l, extent e) {
    if (is_constant(e)) return constant_of(e);
    for (int a = 0; a < LZ_MAX_RANK; a++)
        if (extent_is(e, l->block_lengths[a])) return extent_hint(l->symbols, e);
    return larger(extent_hint(l->symbols, e), LEAST_TYPICAL_SIZE);
}

double typical_volume(const lowering *l, int rank, const extent *sizes) {
    double volume = 1;
    for (int i = 0; i < rank; i++) volume *= (double)typical(l, sizes[i]);
    return volume;
}

/* The plan's choices suit sizes near today's, so one that outgrows them by far gets a new plan. */
static void guard_growth(lowering *l) {
    for (int i = 0; i < l->graph.node_count; i++) {
        const node *n = l->graph.nodes[i];
        for (int axis = 0; axis < n->rank; axis++) {
            extent size = shape_of(n)[axis];
            int index = extent_atom(l->symbols, size);
            if (index >= 0 && l->symbols->atoms[index].kind == ATOM_SIZE)
                extent_at_most(l->symbols, size, GROWTH_BEFORE_REPLANNING * larger(typical(l, size), 128));
        }
    }
}

static void count_nodes(lowering *l) {
    plan *p = l->plan;
    l->use_counts = ARENA_NEW(&l->arena, int, l->graph.node_count);
    l->ordinals = ARENA_NEW(&l->arena, int, l->graph.node_count);
    int check_count = 0;
    for (int i = 0; i < l->graph.node_count; i++) {
        const node *n = l->graph.nodes[i];
        for (int k = 0; k < n->arity; k++) l->use_counts[n->operands[k]->id] += !k || n->operands[k] != n->operands[0];
        if (n->op == OP_INPUT) l->ordinals[i] = p->input_count++;
        if (n->op == OP_SCALAR) l->ordinals[i] = p->scalar_count++;
        if (can_fail(n)) l->ordinals[i] = check_count++;
    }
    p->overwritten = ARENA_NEW(&p->arena, int, l->graph.output_count);
    for (const graph_output *o = l->graph.outputs; o < l->graph.outputs + l->graph.output_count; o++) {
        l->use_counts[o->value->id]++;
        if (o->overwrites) p->overwritten[p->overwritten_count++] = l->ordinals[o->overwrites->id];
    }
    p->scalar_dtypes = ARENA_NEW(&p->arena, lz_dtype, p->scalar_count);
    for (int i = 0; i < l->graph.node_count; i++)
        if (l->graph.nodes[i]->op == OP_SCALAR) p->scalar_dtypes[l->ordinals[i]] = l->graph.nodes[i]->dtype;
}

typedef struct job {
    lowering lowering;
    const graph *traced;
    const pass_observer *observer;
} job;

static void finish_graph_pass(job *j, const char *name, graph result) {
    j->lowering.graph = result;
    if (j->observer) j->observer->after(j->observer->user, name, &j->lowering.graph);
}

static void run_passes(void *state) {
    job *j = state;
    lowering *l = &j->lowering;
    plan *p = l->plan;
    symbols_copy(l->symbols, j->traced->symbols);
    l->symbols->records_guards = true;
    l->graph = *j->traced;
    l->graph.symbols = l->symbols;

    finish_graph_pass(j, "simplify", simplify(&l->graph, NULL, NULL, &l->arena, &l->arena));
    finish_graph_pass(j, "prepare", prepare(l, &l->graph));
    guard_growth(l);
    count_nodes(l);
    build_stages(l);
    schedule_stages(l);
    choose_layouts(l);
    form_clusters(l);
    build_steps(l);
    assign_regions(l);

    p->graph = l->graph;
    p->nest_count = l->nests.count;
    p->nests = arena_copy(&p->arena, l->nests.items, sizeof(const nest *) * p->nest_count);
    p->note_count = l->notes.count;
    p->notes = arena_copy(&p->arena, l->notes.items, sizeof(plan_note) * p->note_count);
}

plan *lower(const graph *g, const target *t, const pass_observer *observer, failure *f) {
    USE_DEFAULT_FLOAT_STATE;
    plan *p = memory_zeroed(sizeof *p);
    if (!p) {
        fail_memory(f);
        return NULL;
    }
    failure problem = {0};
    p->arena.failure = p->symbols.failure = &problem;
    job j = {
        {.target = t, .plan = p, .symbols = &p->symbols, .arena = {&problem}, .step_arena = {&problem}}, g, observer};
    bool succeeded = attempt(&problem, run_passes, &j);
    arena_discard(&j.lowering.arena);
    arena_free(&j.lowering.step_arena);
    p->arena.failure = p->symbols.failure = NULL;
    if (succeeded) return p;
    plan_destroy(p);
    fail(f, problem.status, "%s", problem.message);
    return NULL;
}

void plan_destroy(plan *p) {
    if (!p) return;
    arena_free(&p->arena);
    symbols_free(&p->symbols);
    memory_free(p);
}
