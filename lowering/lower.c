/* Graph to plan: every pass, in order. docs/architecture.md follows a small program through them. */
#include <stdio.h>

#include "lowering/clusters/clusters.h"
#include "lowering/control/control.h"
#include "lowering/graph/graph.h"
#include "lowering/products/products.h"
#include "lowering/regions/regions.h"
#include "lowering/steps/steps.h"
#include "support/float_state.h"

typedef struct pass {
    const char *name;
    void (*run)(lowering *l);
    void (*print)(text *out, const lowering *l);
    void (*verify)(const lowering *l);
    bool (*applies)(const lowering *l); /* NULL if it always does */
} pass;

/* Each pass takes what the one before it left. Its comment says what that is and what it becomes. */
/* clang-format off */
static const pass graph_passes[] = {
    /* The traced graph, depth first -> the same, or in the order of tracing if that needs far less memory. */
    {"order",      order_nodes,        print_graph,      verify_node_order},
    /* -> one with views composed, equal nodes merged and dead ones dropped. */
    {"simplify",   simplify_graph,     print_graph,      verify_graph},
    /* -> one with its loops' invariants outside them, and its small branches as selections. */
    {"lift",       lift_invariants,    print_graph,      verify_graph,    has_control},
    /* -> one in which each loop, branch and checkpoint calls plans, which all these passes make of its bodies. */
    {"outline",    outline_bodies,     print_outlined,   verify_outlined, has_control},
    /* -> one with tiny reductions unrolled, and long reductions and scatters cut into parts for threads. */
    {"reductions", rewrite_reductions, print_graph,      verify_graph},
    /* -> one whose contractions are inlined or in a call's form, and a record of who multiplies each. */
    {"products",   choose_products,    print_products,   verify_products},
};

static const pass program_passes[] = {
    /* The final graph -> each node's consumers counted, and inputs, scalars and checks numbered. */
    {"uses",       count_uses,         print_uses,       verify_uses},
    /* The graph -> a stage for each node that is stored: loops around an expression of the others. */
    {"stages",     build_stages,       print_stages,     verify_stages},
    /* Stages -> the same in running order, with an allocation for each value, shared by writes in place. */
    {"schedule",   schedule_stages,    print_schedule,   verify_schedule},
    /* Row-major allocations -> those around a convolution with their channels last. */
    {"layouts",    choose_layouts,     print_layouts,    verify_layouts},
    /* Ordered stages -> clusters of stages that share axes. Each will be a step. */
    {"clusters",   form_clusters,      print_clusters,   verify_clusters},
};

/* These run on one cluster after another, so that their working memory is that of one step. */
static const pass step_passes[] = {
    /* A cluster's stages -> groups that each make one call. In a group, values pass in registers. */
    {"merge",      merge_stages,       print_merged,     verify_merged},
    /* Allocations -> those that only this step uses marked as tiles, which hold one block's part. */
    {"tiles",      find_tiles,         print_tiles,      verify_tiles},
    /* Shared axes -> the step's axes, with those joined that all accesses step through evenly. */
    {"axes",       join_axes,          print_axes,       verify_axes},
    /* Allocations that outlive the step -> each in the place of one that its block has finished reading. */
    {"reuse",      reuse_allocations,  print_reuse,      verify_reuse},
    /* Whole axes -> a block size for each, and the addresses of every access within a block. */
    {"blocks",     choose_blocks,      print_blocks,     verify_blocks},
    /* Groups of stages -> their loops ordered and joined, with one chosen for vectors. */
    {"loops",      choose_loops,       print_loops,      verify_loops},
    /* Groups -> the costliest with a list of what it prefetches for the others. */
    {"prefetch",   plan_prefetches,    print_prefetches, verify_prefetches},
    /* Groups -> the plan's step: its calls, their nests' instructions, and its costs. */
    {"calls",      make_calls,         print_calls,      verify_calls},
};

static const pass memory_passes[] = {
    /* Calls that point into allocations -> calls that point into regions, shared where lives are disjoint. */
    {"regions",    assign_regions,     print_regions,    verify_regions},
};
/* clang-format on */

typedef struct job {
    lowering lowering;
    const graph *traced;
    const char *verified_pass; /* while its verifier runs */
    text listing, step_listings[COUNT_OF(step_passes)];
} job;

void require(const lowering *l, bool condition, const node *subject, const char *complaint) {
    if (!condition) fail(l->arena.failure, LZ_ERROR_FORMAT, "at %%%d, %s", subject ? subject->id : 0, complaint);
}

/* Neither a dump nor a verifier may leave a guard behind, or the plan would depend on them. */
static void run_pass(job *j, const pass *p, text *listing) {
    lowering *l = &j->lowering;
    p->run(l);
    l->symbols->records_guards = false;
    if (j->lowering.options.dump) p->print(listing, l);
    j->verified_pass = p->name;
    if (j->lowering.options.verifies) p->verify(l);
    j->verified_pass = NULL;
    l->symbols->records_guards = true;
}

static void hand_over(const job *j, const pass *p, bool is_graph, text *listing) {
    if (j->lowering.options.dump) j->lowering.options.dump(j->lowering.options.user, p->name, is_graph, listing);
    text_clear(listing);
}

static void run_once(job *j, const pass *passes, int count) {
    for (const pass *p = passes; p < passes + count; p++) {
        if (p->applies && !p->applies(&j->lowering)) continue;
        run_pass(j, p, &j->listing);
        hand_over(j, p, passes == graph_passes, &j->listing);
        arena_free(&j->lowering.short_arena);
    }
}

static void run_on_each_cluster(job *j) {
    lowering *l = &j->lowering;
    l->plan->steps = ARENA_NEW(&l->plan->arena, step, l->clusters.count);
    for (; l->plan->step_count < l->clusters.count; l->plan->step_count++) {
        l->step = ARENA_NEW(&l->short_arena, step_draft, 1);
        l->step->index = l->plan->step_count;
        l->step->cluster = l->clusters.items[l->step->index];
        for (int i = 0; i < COUNT_OF(step_passes); i++) run_pass(j, &step_passes[i], &j->step_listings[i]);
        arena_free(&l->short_arena);
    }
    for (int i = 0; i < COUNT_OF(step_passes); i++) hand_over(j, &step_passes[i], false, &j->step_listings[i]);
}

static void run_passes(void *state) {
    job *j = state;
    lowering *l = &j->lowering;
    plan *p = l->plan;
    symbols_copy(l->symbols, j->traced->symbols);
    l->symbols->records_guards = true;
    l->inspection_arena = &l->short_arena;
    l->inputs = l->options.inputs;
    l->graph = *j->traced;
    l->graph.symbols = l->symbols;

    run_once(j, graph_passes, COUNT_OF(graph_passes));
    run_once(j, program_passes, COUNT_OF(program_passes));
    run_on_each_cluster(j);
    run_once(j, memory_passes, COUNT_OF(memory_passes));

    p->graph = l->graph;
    p->nest_count = l->nests.count;
    p->nests = arena_copy(&p->arena, l->nests.items, sizeof(const nest *) * p->nest_count);
    p->note_count = l->notes.count;
    p->notes = arena_copy(&p->arena, l->notes.items, sizeof(plan_note) * p->note_count);
}

static plan *lower_graph(const graph *g, const target *t, lowering_options options, bool is_body, failure *f) {
    USE_DEFAULT_FLOAT_STATE;
    plan *p = memory_zeroed(sizeof *p);
    if (!p) return fail_memory(f), NULL;
    failure problem = {0};
    p->target = *t;
    p->arena.failure = p->symbols.failure = &problem;
    job j = {{&p->target, t->tuning, p, &p->symbols, .arena = {&problem}, .short_arena = {&problem}, .options = options,
              .is_body = is_body, .checks_hold_numbers = is_body},
             g};
    bool succeeded = attempt(&problem, run_passes, &j);
    arena_discard(&j.lowering.arena);
    arena_free(&j.lowering.short_arena);
    text_free(&j.listing);
    for (int i = 0; i < COUNT_OF(step_passes); i++) text_free(&j.step_listings[i]);
    p->arena.failure = p->symbols.failure = NULL;
    if (succeeded) return p;
    plan_destroy(p);
    if (j.verified_pass && problem.status != LZ_ERROR_MEMORY)
        fail(f, LZ_ERROR_FORMAT, "a fault in Lazuli's pass %s: %.400s", j.verified_pass, problem.message);
    else
        fail(f, problem.status, "%s", problem.message);
    return NULL;
}

plan *lower(const graph *g, const target *t, lowering_options options, failure *f) {
    return lower_graph(g, t, options, false, f);
}

static void dump_within_body(void *outer, const char *inner, bool is_graph, const text *contents) {
    const lowering_options *options = outer;
    char name[64];
    (void)snprintf(name, sizeof name, "body-%s", inner);
    options->dump(options->user, name, is_graph, contents);
}

/* It reports to `f` and does not escape, since the caller has a plan to destroy. */
static void adopt_guards(lowering *l, const symbols *from, extent *atom_map, failure *f) {
    l->symbols->failure = f;
    symbols_import_guards(l->symbols, from, 0, from->guard_count, atom_map);
    l->symbols->failure = l->arena.failure;
}

plan *lower_body(lowering *l, const graph *body, const tuning *t) {
    lowering_options options = l->options;
    if (options.dump) options.dump = dump_within_body, options.user = &l->options;
    options.inputs = (input_states){0}; /* a body numbers its inputs in its own way */
    target own = *l->target;
    own.tuning = t;
    failure problem = {0};
    arena scratch = {&problem};
    plan *p = lower_graph(body, &own, options, true, &problem);
    extent *atom_map = p ? ARENA_NEW(&scratch, extent, p->symbols.atom_count) : NULL;
    for (int i = 0; atom_map && i < p->symbols.atom_count; i++)
        atom_map[i] = i < l->symbols->atom_count ? l->symbols->atoms[i].self : UNMAPPED;
    if (atom_map) adopt_guards(l, &p->symbols, atom_map, &problem);
    arena_free(&scratch);
    if (!problem.status) return p;
    plan_destroy(p);
    return fail(l->arena.failure, problem.status, "%s", problem.message), NULL;
}

void plan_destroy(plan *p) {
    if (!p) return;
    for (int i = 0; i < p->control_count; i++)
        for (int side = 0; side < MAX_BODIES; side++) plan_destroy(p->controls[i].bodies[side].plan);
    arena_free(&p->arena);
    symbols_free(&p->symbols);
    memory_free(p);
}
