/* Each pass's verifier, on a form that is damaged just before it looks. The linker puts the wrappers here between
 * lower.c and the verifiers. */
#include "lowering/steps/steps.h"
#include "tests/unit/support/parsed.h"

#include <stdarg.h>
#include <stdio.h>

#include <cmocka.h>

/* A product that is a call, and then rows that stream through tiles. */
static const char program[] = "lazuli 1\n"
                              "%x: float32[2048, 512] = input\n"
                              "%w: float32[512, 512] = input\n"
                              "%h: float32[2048, 512] = contract %x[d0, d2], %w[d1, d2] -> [d0, d1]\n"
                              "%across: float32[512, 2048] = view %h[d1, d0]\n"
                              "%e: float32[512, 2048] = exp %across\n"
                              "%total: float32[512] = sum %e axes=[1]\n"
                              "%totals: float32[512, 2048] = view %total[d0]\n"
                              "%y: float32[512, 2048] = div %e, %totals\n"
                              "output %y\n";

typedef struct damage {
    const char *pass, *verifier;
    void (*apply)(lowering *l);
    const char *complaint;
} damage;

static const damage *current;

#define WRAP(name) \
    void __real_verify_##name(const lowering *l); \
    void __wrap_verify_##name(lowering *l); \
    void __wrap_verify_##name(lowering *l) { \
        if (current && !strcmp(current->verifier, #name)) current->apply(l); \
        __real_verify_##name(l); \
    }

/* NOLINTBEGIN(bugprone-reserved-identifier) */
WRAP(node_order)
WRAP(graph)
WRAP(products)
WRAP(uses)
WRAP(stages)
WRAP(schedule)
WRAP(layouts)
WRAP(clusters)
WRAP(merged)
WRAP(tiles)
WRAP(axes)
WRAP(reuse)
WRAP(blocks)
WRAP(loops)
WRAP(prefetches)
WRAP(calls)
WRAP(regions)
/* NOLINTEND(bugprone-reserved-identifier) */

static node *result(const lowering *l) {
    return l->graph.outputs->value;
}

static stage *last_of(stage_list stages) {
    return stages.items[stages.count - 1];
}

static allocation *stored_last(stage_list stages) {
    return allocation_of(last_of(stages)->store);
}

static void make_a_cycle(lowering *l) {
    result(l)->operands[0] = result(l);
}

static void misnumber_a_node(lowering *l) {
    result(l)->id--;
}

static void number_a_check_that_is_not_there(lowering *l) {
    LIST_PUSH(&l->arena, l->traced_checks, 0);
}

static void swap_the_last_nodes(lowering *l) {
    node **last = l->graph.nodes + l->graph.node_count - 1, *before = last[-1];
    last[-1] = *last;
    *last = before;
}

static void forget_the_records(lowering *l) {
    for (int i = 0; i < l->graph.node_count; i++) l->product_of[i] = NULL;
}

static void forget_a_use(lowering *l) {
    l->use_counts[result(l)->id] = 0;
}

static void drop_the_first_stage(lowering *l) {
    l->stages.items++;
    l->stages.count--;
}

static void drop_the_last_stage(lowering *l) {
    l->stages.count--;
}

static void reverse_the_stages(lowering *l) {
    LIST_REVERSE(l->stages);
}

static void interleave_an_output(lowering *l) {
    stored_last(l->stages)->image = (image_layout){512, extent_of(2048)};
}

static void reverse_the_clusters(lowering *l) {
    LIST_REVERSE(l->clusters);
    for (int i = 0; i < l->clusters.count; i++) LIST_REVERSE(l->clusters.items[i]->stages);
}

static void share_an_ordered_loop(lowering *l) {
    for (int i = 0; i < l->clusters.count; i++) {
        const cluster *c = l->clusters.items[i];
        stage *s = c->stages.items[0];
        if (c->shared && s->ordered) s->shared_loops[first_axis(c->shared)] = (int8_t)first_axis(s->ordered);
    }
}

static void drop_a_loop_from_its_nest(lowering *l) {
    last_of(l->step->cluster->stages)->place.loops = 0;
}

static void tile_what_the_step_leaves(lowering *l) {
    stored_last(l->step->cluster->stages)->is_tile = true;
}

static void drop_an_axis(lowering *l) {
    ((blocking *)l->step->whole)->axis_count--;
}

static void reuse_an_input(lowering *l) {
    stored_last(l->step->cluster->stages)->reuses = l->values[0]->allocation;
}

static void shift_a_store(lowering *l) {
    view_info *view = (view_info *)addresses_of(l->step->blocks, last_of(l->step->cluster->stages)->store);
    view->offset = extent_add(l->symbols, view->offset, 1);
}

static void lengthen_a_loop(lowering *l) {
    EACH_GROUP(g, l) g->loops.sizes[0] = extent_add(l->symbols, g->loops.sizes[0], 1);
}

static void prefetch_nothing(lowering *l) {
    l->step->groups->prefetch_count = 1;
    l->step->groups->prefetches->rate = 0;
}

static void point_nowhere(lowering *l) {
    l->plan->steps[l->step->index].calls->pointers->region = l->addressed.count + 1;
}

static void shrink_the_regions(lowering *l) {
    for (int i = 0; i < l->plan->region_count; i++)
        if (l->plan->regions[i].kind >= REGION_ARENA) l->plan->regions[i].bytes = extent_of(1);
}

static void put_the_inputs_in_one_region(lowering *l) {
    l->values[1]->allocation->region = l->values[0]->allocation->region;
}

static const damage damages[] = {
    {"order", "node_order", swap_the_last_nodes, "a node is not where it says"},
    {"order", "node_order", number_a_check_that_is_not_there, "a check is lost"},
    {"", "graph", make_a_cycle, "a node comes before its operand"},
    {"", "graph", misnumber_a_node, "a node is not where it says"},
    {"products", "products", forget_the_records, "a contraction has no record"},
    {"uses", "uses", forget_a_use, "nothing uses the node"},
    {"stages", "stages", drop_the_first_stage, "no earlier stage stores it"},
    {"schedule", "schedule", reverse_the_stages, "it is loaded when it is not there"},
    {"schedule", "schedule", drop_the_last_stage, "an output does not end in its place"},
    {"layouts", "layouts", interleave_an_output, "it cannot have its channels last"},
    {"clusters", "clusters", reverse_the_clusters, "it is loaded when it is not there"},
    {"clusters", "clusters", share_an_ordered_loop, "it lacks a parallel loop for a shared axis"},
    {"merge", "merged", drop_a_loop_from_its_nest, "its nest lacks one of its loops"},
    {"tiles", "tiles", tile_what_the_step_leaves, "a tile outlives its step"},
    {"axes", "axes", drop_an_axis, "a shared axis is in none of the step's"},
    {"reuse", "reuse", reuse_an_input, "only the arena's values take each other's place"},
    {"blocks", "blocks", shift_a_store, "a block reaches outside its allocation"},
    {"loops", "loops", lengthen_a_loop, "its loops do not cover its block"},
    {"prefetch", "prefetches", prefetch_nothing, "it has a prefetch that means nothing"},
    {"calls", "calls", point_nowhere, "a pointer is into no allocation"},
    {"regions", "regions", shrink_the_regions, "its region is too small"},
    {"regions", "regions", put_the_inputs_in_one_region, "it shares a region with a value that is still live"},
};

static failure lower_with(const damage *d, bool verifies) {
    const target cpu = {.uses_blocks = true,
                        .has_float64 = true,
                        .threads = 2,
                        .vector_bytes = 64,
                        .l1_bytes = 48 << 10,
                        .l2_bytes = 1 << 20,
                        .tuning = &default_tuning,
                        .products = cpu_products};
    parsed in;
    current = d;
    if (parse(&in, program, strlen(program)))
        plan_destroy(lower(&in.graph, &cpu, (lowering_options){.verifies = verifies}, &in.failure));
    discard(&in);
    return in.failure;
}

static void a_sound_form_passes(void **state) {
    (void)state;
    failure f = lower_with(NULL, true);
    assert_string_equal(f.message, "");
}

static void each_verifier_names_its_pass_and_the_damage(void **state) {
    (void)state;
    for (const damage *d = damages; d < damages + COUNT_OF(damages); d++) {
        failure f = lower_with(d, true);
        char start[64];
        (void)snprintf(start, sizeof start, "a fault in Lazuli's pass %s", d->pass);
        if (f.status != LZ_ERROR_FORMAT || !strstr(f.message, start) || !strstr(f.message, d->complaint))
            fail_msg("expected \"%s\" from %s, but got \"%s\"", d->complaint, d->verifier, f.message);
    }
}

static void no_verifier_runs_unless_asked(void **state) {
    (void)state;
    for (const damage *d = damages; d < damages + COUNT_OF(damages); d++)
        assert_int_equal(lower_with(d, false).status, LZ_OK);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sound_form_passes),
        cmocka_unit_test(each_verifier_names_its_pass_and_the_damage),
        cmocka_unit_test(no_verifier_runs_unless_asked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
