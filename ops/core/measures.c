/* Sizes that depend on data. A trace gives each an atom, and notes the node that measures it. The atom needs a current
 * value like any other, so the trace computes that node on the tensors that its placeholders stand for. */
#include "ir/replay.h"
#include "ops/core/trace.h"

/* What a measure is taken to be when the arguments have no values and nothing else is said. */
enum { GUESSED_SIZE = 2 };

/* Whether two nodes have the same value in every run. It may say no when it cannot tell. */
static bool are_same_work(const node *a, const node *b, int *fuel) {
    if (a == b) return true;
    bool is_alike = --*fuel > 0 && a->op == b->op && a->dtype == b->dtype && a->rank == b->rank &&
                    a->arity == b->arity && a->attribute_count == b->attribute_count &&
                    !memcmp(a->ints, b->ints, sizeof *a->ints * (a->rank + a->attribute_count));
    if (!is_alike || a->op == OP_INPUT || a->op == OP_FOREIGN || a->op == OP_FOREIGN_SEVERAL) return false;
    if (a->op == OP_SCALAR)
        return !((a->traits | b->traits) & TRAIT_PLACEHOLDER) && numbers_are_identical(a->value, b->value);
    for (int k = 0; k < a->arity; k++)
        if (!are_same_work(a->operands[k], b->operands[k], fuel)) return false;
    return true;
}

static bool read_node(lz_context *ctx, node *integer, int64_t *value) {
    storage *s = integer ? sync_copy(ctx, integer, REASON_SYNC_POSITION) : NULL;
    if (!s) return false;
    bool is_read = storage_read_size(ctx, s, value);
    storage_release(ctx, s);
    return is_read;
}

static node *value_outside(const trace *t, const node *placeholder) {
    lz_context *ctx = t->owner;
    const traced_storage *entry = t->storages;
    while (entry->placeholder != placeholder) entry++;
    if (!entry->outer)
        fail(&ctx->failure, LZ_ERROR_UNSUPPORTED,
             "the program has a size that depends on data, so only its own context can trace it; run it there first");
    if (entry->outer && !entry->outer->value) error_propagate(ctx, entry->outer->error);
    return ctx->failure.status ? NULL : entry->outer->value;
}

static node *with_outer_values(graph_replay *replay, const node *n, int ordinal) {
    (void)ordinal;
    builder *b = replay->builder;
    lz_context *ctx = (lz_context *)b;
    const trace *t = ctx->tracing.trace;
    extent shape[LZ_MAX_RANK];
    replay_shape(replay, n, shape);
    if (n->op == OP_MARKER) return replayed(replay, n->operands[0]);
    if (n->op == OP_INPUT)
        return ir_reshape(b, n->traits & TRAIT_PLACEHOLDER ? value_outside(t, n) : (node *)n, n->rank, shape);
    if (n != t->seed && n != t->first_counter) return replay_copy(replay, n);
    return ir_scalar(b, LZ_INT64, 0, NULL,
                     (number){.integer = (int64_t)(n == t->seed ? ctx->seed : ctx->random_counter)});
}

/* Computes `integer` for the call that is being traced, which ties the trace to nothing. */
static bool evaluate(lz_context *ctx, node *integer, int64_t *value) {
    symbols *s = &ctx->symbols;
    bool read_components = s->read_components;
    s->records_guards = false;
    arena scratch = {&ctx->failure};
    walk w = {0};
    extent *atom_map = walk_from(ctx, &w, integer) ? empty_atom_map(&scratch, s) : NULL;
    graph_replay replay = {&(graph){s, w.nodes, .node_count = w.count}, &ctx->builder, atom_map,
                           ARENA_NEW(&scratch, node *, w.count), with_outer_values};
    for (int i = 0; atom_map && i < s->atom_count; i++)
        if (!is_derived(s->atoms[i].kind))
            atom_map[i] = s->atoms[i].kind < ATOM_COUNT ? extent_of(s->bindings[i].value) : s->atoms[i].self;
    bool is_done =
        !ctx->failure.status && replay_nodes(&replay, w.count) && read_node(ctx, replayed(&replay, integer), value);
    memory_free(w.nodes);
    memory_free(w.stack);
    arena_free(&scratch);
    s->records_guards = true;
    s->read_components = read_components;
    return is_done;
}

static bool find_value(const trace *t, node *integer, int64_t *value) {
    const trace_options *o = t->options;
    if (!o->guesses) return evaluate(t->owner, integer, value);
    *value = t->measure_count < o->guess_count ? o->guesses[t->measure_count] : GUESSED_SIZE;
    return true;
}

static bool add_measure(trace *t, node *integer, atom_kind kind, extent *size) {
    symbols *s = &t->owner->symbols;
    for (int i = 0; i < t->measure_count; i++) {
        *size = t->measures[i].size;
        if (are_same_work(t->measures[i].integer, integer, &(int){256})) return true;
    }
    int64_t value;
    if (!find_value(t, integer, &value)) return false;
    if (kind == ATOM_SIZE && value < 0) return refuse_negative_count(t->owner);
    if (!RESERVE(t->measures, t->measure_capacity, t->measure_count + 1)) return fail_memory(s->failure);
    *size = extent_variable(s, kind, value);
    if (s->failure->status) return false;
    node_retain(integer);
    t->measures[t->measure_count++] = (traced_measure){integer, *size, s->guard_count, t->accesses.count};
    t->owner->symbol_credit -= 8;
    return true;
}

bool measure_node(lz_context *ctx, node *integer, atom_kind kind, extent *value) {
    if (!integer || ctx->failure.status || !is_readable(ctx, integer->traits)) return false;
    traced *outer_fresh = nodes_begin_nested(ctx);
    int64_t known = 0;
    bool is_done =
        ctx->tracing.trace ? add_measure(ctx->tracing.trace, integer, kind, value) : read_node(ctx, integer, &known);
    if (!ctx->tracing.trace) *value = extent_of(known);
    nodes_end_nested(ctx, outer_fresh);
    return is_done && (kind != ATOM_SIZE || known >= 0 || refuse_negative_count(ctx));
}

bool refuse_negative_count(lz_context *ctx) {
    return fail(&ctx->failure, LZ_ERROR_ARGUMENT, "a size that depends on data is negative");
}
