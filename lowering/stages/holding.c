/* What inlining costs in memory. A node that is inlined is computed when its consumer is, so all that it reads must
 * wait until then. If every turn of `total += u` were inlined in the last, every turn's u would wait.
 *
 * A wait is measured by the bytes that other stages store meanwhile. */
#include <limits.h>

#include "lowering/stages/walk.h"

static bool only_renames(const node *n) {
    return n->op == OP_VIEW || n->op == OP_MERGE;
}

void start_holding(walk *w) {
    const graph *g = &w->l->graph;
    w->needed_until = ARENA_NEW(&w->l->short_arena, int, g->node_count);
    w->stored_later = ARENA_NEW(&w->l->short_arena, double, g->node_count);
    w->visited_for = ARENA_NEW(&w->l->short_arena, int, g->node_count);
    for (int i = 0; i < g->node_count; i++)
        for (int k = 0; k < g->nodes[i]->arity; k++) w->needed_until[g->nodes[i]->operands[k]->id] = i;
    for (int i = 0; i < g->output_count; i++) w->needed_until[g->outputs[i].value->id] = INT_MAX;
}

void note_visit(walk *w, const node *n, const stage *s) {
    if (n->id) w->stored_later[n->id - 1] = w->stored_later[n->id] + (s ? stored_bytes(w->l, s) : 0);
}

/* `from` is no earlier than the node at hand. */
static bool is_long_wait(const walk *w, int from, int until) {
    return from < until && w->stored_later[from] - w->stored_later[until - 1] > w->l->tuning->idle_bytes;
}

static bool is_in_an_input(const node *n) {
    while (only_renames(n)) n = n->operands[0];
    return n->op == OP_INPUT;
}

/* Searches what `root` would inline, if it were computed as late as the node `until`. The search is bounded, so it goes
 * breadth first: a long chain of earlier turns must not hide what each of them reads. */
static double bytes_held_beneath(const walk *w, const node *root, int until) {
    const node *inlined[MOST_EXPRS] = {root};
    double bytes = 0;
    for (int next = 0, count = 1; next < count; next++)
        for (int k = 0; k < inlined[next]->arity; k++) {
            const node *x = inlined[next]->operands[k];
            if (w->visited_for[x->id] == root->id || is_in_an_input(x)) continue;
            w->visited_for[x->id] = root->id;
            if (!is_long_wait(w, (int)larger(w->needed_until[x->id], root->id), until)) continue;
            if (w->must_store[x->id] || is_likely_loaded(w, x))
                bytes += node_bytes_hint(w->l, x);
            else if (count < MOST_EXPRS)
                inlined[count++] = x;
        }
    return bytes;
}

double bytes_held_by_inlining(const walk *w, const node *n) {
    int until = 0;
    for (const expr *e = w->exprs[n->id]; e; e = e->next) until = (int)larger(until, e->stage->node->id);
    if (n->op == OP_CHECK || !is_long_wait(w, n->id, until)) return 0;
    double held = bytes_held_beneath(w, n, until), own = node_bytes_hint(w->l, n);
    return held >= w->l->tuning->least_held_ratio * own ? held - own : 0;
}
