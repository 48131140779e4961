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

/* A search through what `root` would inline, if it were computed as late as the node `until`. */
typedef struct search {
    const walk *w;
    const node *root;
    int until, visits_left;
} search;

static bool is_in_an_input(const node *n) {
    while (only_renames(n)) n = n->operands[0];
    return n->op == OP_INPUT;
}

static double bytes_held_beneath(search *s, const node *n) {
    const walk *w = s->w;
    double bytes = 0;
    for (int k = 0; k < n->arity && s->visits_left > 0; k++) {
        const node *x = n->operands[k];
        if (w->visited_for[x->id] == s->root->id || is_in_an_input(x)) continue;
        w->visited_for[x->id] = s->root->id;
        s->visits_left--;
        if (!is_long_wait(w, (int)larger(w->needed_until[x->id], s->root->id), s->until)) continue;
        bool is_loaded = w->must_store[x->id] || is_likely_loaded(w, x);
        bytes += is_loaded ? node_bytes_hint(w->l, x) : bytes_held_beneath(s, x);
    }
    return bytes;
}

double bytes_held_by_inlining(const walk *w, const node *n) {
    search s = {w, n, .visits_left = MOST_EXPRS};
    for (const expr *e = w->exprs[n->id]; e; e = e->next) s.until = (int)larger(s.until, e->stage->node->id);
    if (n->op == OP_CHECK || !is_long_wait(w, n->id, s.until)) return 0;
    double held = bytes_held_beneath(&s, n), own = node_bytes_hint(w->l, n);
    return held >= w->l->tuning->least_held_ratio * own ? held - own : 0;
}
