#include "runtime/execution.h"

#include "kernels/cpu/thread_count.h"
#include "runtime/journal.h"

extent *empty_atom_map(arena *a, const symbols *from) {
    extent *map = ARENA_NEW(a, extent, from->atom_count);
    for (int i = 0; map && i < from->atom_count; i++) map[i] = UNMAPPED;
    return map;
}

void owned_graph_start(owned_graph *to, const symbols *from, const int *atoms, const binding *values, int count,
                       failure *f) {
    *to = (owned_graph){.arena = {.failure = f}, .symbols = {.failure = f}};
    to->atom_map = empty_atom_map(&to->arena, from);
    for (int i = 0; i < count; i++) {
        const atom *a = &from->atoms[atoms[i]];
        to->atom_map[atoms[i]] =
            a->kind == ATOM_RAGGED
                ? extent_ragged_variable(&to->symbols, to->atom_map[extent_atom(from, a->count)], values[i].values)
                : extent_variable(&to->symbols, a->kind, values[i].value);
    }
}

void owned_graph_copy(owned_graph *to, const graph *from) {
    graph_builder b;
    graph_builder_start(&b, &to->arena, &to->symbols);
    for (int i = 0; i < from->node_count; i++) {
        const node *n = from->nodes[i];
        node *operands[MAX_OPERANDS];
        for (int k = 0; k < n->arity; k++) operands[k] = b.nodes.items[n->operands[k]->id];
        b.label = n->label;
        node *copy = ir_import(&b.base, n, operands, from->symbols, to->atom_map);
        if (copy) copy->sequence = n->sequence;
    }
    for (const graph_output *o = from->outputs; o && o < from->outputs + from->output_count; o++) {
        node *overwrites = o->overwrites ? b.nodes.items[o->overwrites->id] : NULL;
        LIST_PUSH(&to->arena, b.outputs, (graph_output){b.nodes.items[o->value->id], overwrites});
    }
    to->graph = graph_builder_graph(&b);
}

void owned_graph_free(owned_graph *g) {
    symbols_free(&g->symbols);
    arena_free(&g->arena);
}

static target target_of(const executor *e) {
    target t = e->device->ops->describe(e->device);
    const pretended_machine *m = &e->journal->pretended;
    if (!t.uses_blocks) return t;
    if (m->threads) t.threads = (int)m->threads;
    if (m->vector_bytes) t.vector_bytes = (int)m->vector_bytes;
    if (m->l1_bytes) t.l1_bytes = m->l1_bytes;
    if (m->l2_bytes) t.l2_bytes = m->l2_bytes;
    if (m->bfloat16) t.has_bfloat16 = true;
    return t;
}

plan *executor_lower(const executor *e, const graph *g, device_memory *const *inputs, failure *f) {
    USE_THREADS(e->journal->chosen_threads);
    target t = target_of(e);
    lowering_options options = {e->journal->verifies, .inputs = {inputs ? find_weight_state : NULL, inputs}};
    watch_begin(e->watch);
    plan *p = e->journal->dump_folder ? lower_and_dump(e, g, &t, options, f) : lower(g, &t, options, f);
    watch_end(e->watch);
    return p;
}

run_result executor_run(executor *e, cached_plan *p, run_arguments *a, reason why, index_fault *fault, failure *f) {
    journal *j = e->journal;
    if (UNLIKELY(p->chosen_threads != j->chosen_threads)) return RUN_UNFIT; /* blocks and sums are cut for a count */
    if (!e->workspace && !(e->workspace = e->device->ops->workspace_create(e->device, f))) return RUN_FAILED;
    a->counts = e->counts;
    a->watch = e->watch;
    a->stranded = &j->stranded;
    USE_THREADS(j->chosen_threads);
    run_result result = UNLIKELY(j->is_profiling) ? profile_run(&j->profile, e, p, a, fault, f)
                                                  : e->device->ops->run(p->executable, e->workspace, a, fault, f);
    watch_end(e->watch);
    if (result != RUN_UNFIT) journal_note_run(j, p, why);
    return result;
}

run_result fail_unfit(failure *f) {
    fail(f, LZ_ERROR_LIMIT, "a new plan does not fit the sizes that it was made for");
    return RUN_FAILED;
}

void executor_free(executor *e) {
    if (e->workspace) e->device->ops->workspace_destroy(e->workspace, e->counts);
    e->workspace = NULL;
}
