/* Takes stock of the final graph: who uses each node, and what a run must be given. */
#include "lowering/graph/graph.h"

/* Lists of components keep one plan whatever their lengths. */
static bool grows_with_arguments(const symbols *s, extent size) {
    if (is_constant(size) || is_ragged(s, size)) return false;
    int index = extent_atom(s, size);
    return index < 0 || s->atoms[index].kind == ATOM_SIZE || s->atoms[index].kind == ATOM_INTEGER;
}

/* The plan's choices suit sizes near today's, so one that outgrows them by far fails a guard and gets a new plan.
 * A target that can make none allows a growth of 0. */
static void guard_growth(const lowering *l, const node *n) {
    for (int axis = 0; axis < n->rank && l->tuning->growth_before_replanning; axis++) {
        extent size = shape_of(n)[axis];
        if (!grows_with_arguments(l->symbols, size)) continue;
        int64_t planned_for = larger(typical(l, size), l->tuning->least_outgrown_size);
        extent_at_most(l->symbols, size, l->tuning->growth_before_replanning * planned_for);
    }
}

void count_uses(lowering *l) {
    plan *p = l->plan;
    const graph *g = &l->graph;
    l->use_counts = ARENA_NEW(&l->arena, int, g->node_count);
    l->ordinals = ARENA_NEW(&l->arena, int, g->node_count);
    for (int i = 0, check_count = 0; i < g->node_count; i++) {
        const node *n = g->nodes[i];
        guard_growth(l, n);
        for (int k = 0; k < n->arity; k++) l->use_counts[n->operands[k]->id] += !k || n->operands[k] != n->operands[0];
        if (n->op == OP_INPUT) l->ordinals[i] = p->input_count++;
        if (n->op == OP_SCALAR) l->ordinals[i] = p->scalar_count++;
        if (can_fail(n))
            l->ordinals[i] = l->checks_hold_numbers ? (int)n->value.integer : l->traced_checks.items[check_count++];
    }
    p->overwritten = ARENA_NEW(&p->arena, int, g->output_count);
    for (const graph_output *o = g->outputs; o < g->outputs + g->output_count; o++) {
        l->use_counts[o->value->id]++;
        if (o->overwrites) p->overwritten[p->overwritten_count++] = l->ordinals[o->overwrites->id];
    }
    p->scalar_dtypes = ARENA_NEW(&p->arena, lz_dtype, p->scalar_count);
    for (int i = 0; i < g->node_count; i++)
        if (g->nodes[i]->op == OP_SCALAR) p->scalar_dtypes[l->ordinals[i]] = g->nodes[i]->dtype;
}
