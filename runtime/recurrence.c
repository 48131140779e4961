#include "runtime/recurrence.h"

/* Work counts operations on one element, of which two cores do about twenty in a nanosecond. */
enum {
    PLAN_WORK = 100000000, /* mostly oneDNN's own code generation */
    NODE_WORK = 300000,
    NEST_WORK = 1000000000, /* the C compiler's */
    MULTIPLY_ADDS_IN_AN_OPERATION = 8,
    LEAST_RUNS = 3,
};

/* In integers, since this runs in the host's floating-point state. */
static int64_t volume_now(const symbols *s, int rank, const extent *sizes) {
    const int64_t most = INT64_C(1) << 40;
    int64_t volume = 1;
    for (int i = 0; i < rank && volume; i++) volume *= smaller(extent_hint(s, sizes[i]), most / volume);
    return volume;
}

static int64_t node_work(const symbols *s, const node *n) {
    if (n->op == OP_CONTRACT) {
        contraction c;
        node_contraction(n, &c);
        return volume_now(s, c.rank, c.sizes) / MULTIPLY_ADDS_IN_AN_OPERATION;
    }
    if (!n->arity || n->op == OP_MERGE) return 0;
    /* A write costs what it moves, which is its last operand, and a reduction what it reads. */
    if (is_write(n) || op_table[n->op].class == CLASS_REDUCE) n = n->operands[n->arity - 1];
    return volume_now(s, n->rank, shape_of(n));
}

int64_t runs_repaying_a_plan(const plan *general, const graph *g) {
    int64_t work = 1, cost = PLAN_WORK + (int64_t)NODE_WORK * g->node_count + (int64_t)NEST_WORK * general->nest_count;
    for (int i = 0; i < g->node_count && work < cost; i++) work += node_work(g->symbols, g->nodes[i]);
    return larger(cost / work, LEAST_RUNS);
}

static struct size_count *count_for(recent_sizes *recent, uint64_t hash) {
    struct size_count *oldest = recent->counts;
    for (struct size_count *c = recent->counts; c < recent->counts + RECENT_SIZES; c++) {
        if (c->hash == hash) return c;
        if (c->last_used < oldest->last_used) oldest = c;
    }
    *oldest = (struct size_count){hash};
    return oldest;
}

bool sizes_have_settled(recent_sizes *recent, const plan *general, const pattern *p, const plan_key *key,
                        const graph *g) {
    struct size_count *c = count_for(recent, pattern_hash_sizes(p, key));
    c->last_used = ++recent->clock;
    if (c->runs++ < LEAST_RUNS) return false;
    if (!c->wanted_runs) c->wanted_runs = runs_repaying_a_plan(general, g);
    return c->runs > c->wanted_runs;
}
