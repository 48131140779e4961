/* The dumps of the step passes. A step that a pass left alone has no line. */
#include <inttypes.h>

#include "lowering/steps/steps.h"

static void start_line(text *out, const lowering *l) {
    text_add(out, "step %d: ", l->step->index);
}

static void print_group_name(text *out, const lowering *l, const group *g) {
    start_line(out, l);
    print_stage_name(out, g->stages[g->count - 1]);
}

static void print_extents(text *out, const lowering *l, const extent *extents, int count) {
    text_add(out, "[");
    for (int i = 0; i < count; i++) {
        text_add(out, "%s", i ? ", " : "");
        extent_print(out, l->symbols, extents[i]);
    }
    text_add(out, "]");
}

void print_merged(text *out, const lowering *l) {
    EACH_GROUP(g, l) {
        start_line(out, l);
        for (int k = 0; k < g->count; k++) {
            text_add(out, "%s", !k ? "" : g->stages[k]->place.is_epilogue ? ", then " : ", ");
            print_stage_name(out, g->stages[k]);
        }
        text_add(out, "\n");
    }
}

void print_tiles(text *out, const lowering *l) {
    const cluster *c = l->step->cluster;
    for (int k = 0; k < c->stages.count; k++) {
        const stage *s = c->stages.items[k];
        if (!s->store || !is_tile(s->store)) continue;
        start_line(out, l);
        print_stage_name(out, s);
        text_add(out, " is in the tile ");
        print_allocation(out, allocation_of(s->store));
        text_add(out, "\n");
    }
}

static void print_step_axes(text *out, const lowering *l, const blocking *b) {
    start_line(out, l);
    text_add(out, "%s", !b->axis_count ? "no axes" : b->axis_count == 1 ? "an axis of " : "axes of ");
    for (const blocked_axis *axis = b->axes; axis < b->axes + b->axis_count; axis++) {
        text_add(out, "%s", axis == b->axes ? "" : ", ");
        extent_print(out, l->symbols, axis->size);
        if (axis->is_component) text_add(out, " components");
        if (axis->block) {
            text_add(out, " in blocks of %" PRId64 " that start at ", axis->block);
            extent_print(out, l->symbols, l->block_starts[axis - b->axes]);
        }
        if (b == l->step->whole && count_axes(axis->parts) > 1) text_add(out, " (joins %d)", count_axes(axis->parts));
    }
    text_add(out, "%s\n", b->transposes_tiles ? ", with transposed tiles" : "");
}

void print_axes(text *out, const lowering *l) {
    print_step_axes(out, l, l->step->whole);
}

void print_reuse(text *out, const lowering *l) {
    const cluster *c = l->step->cluster;
    for (int k = 0; k < c->stages.count; k++) {
        const allocation *a = c->stages.items[k]->store ? allocation_of(c->stages.items[k]->store) : NULL;
        if (!a || !a->reuses || a->node != c->stages.items[k]->node) continue;
        start_line(out, l);
        print_allocation(out, a);
        text_add(out, " takes the place of ");
        print_allocation(out, a->reuses);
        text_add(out, "\n");
    }
}

void print_blocks(text *out, const lowering *l) {
    const blocking *b = l->step->blocks;
    print_step_axes(out, l, b);
    for (int k = 0; k < l->step->cluster->stages.count; k++) {
        const stage *s = l->step->cluster->stages.items[k];
        text_add(out, "    ");
        print_stage_name(out, s);
        text_add(out, " over ");
        print_stage_loops(out, l, s, block_sizes(b, s));
        if (s->store) {
            text_add(out, " stores at ");
            extent_print(out, l->symbols, addresses_of(b, s->store)->offset);
            text_add(out, " with strides ");
            print_extents(out, l, addresses_of(b, s->store)->strides, s->loop_count);
        }
        text_add(out, "\n");
    }
}

void print_loops(text *out, const lowering *l) {
    EACH_GROUP(g, l) {
        if (!is_nest(g)) continue;
        print_group_name(out, l, g);
        text_add(out, " over [");
        for (int i = 0; i < g->loops.count; i++) {
            text_add(out, "%s%s%s", i ? ", " : "", i >= g->loops.parallel_count ? "ordered " : "",
                     i == g->loops.vector_loop ? "vector " : "");
            extent_print(out, l->symbols, g->loops.sizes[i]);
        }
        text_add(out, "]\n");
    }
}

void print_prefetches(text *out, const lowering *l) {
    EACH_GROUP(g, l) {
        for (const prefetch *p = g->prefetches; p < g->prefetches + g->prefetch_count; p++) {
            print_group_name(out, l, g);
            text_add(out, " prefetches ");
            print_allocation(out, p->allocation);
            text_add(out, ", %d bytes in %d iterations\n", p->rate, PREFETCH_ITERATIONS);
        }
    }
}

void print_calls(text *out, const lowering *l) {
    const step *s = &l->plan->steps[l->step->index];
    step_print_heading(out, l->plan, s);
    text_add(out, ": work ");
    extent_print(out, l->symbols, s->work);
    text_add(out, "\n");
    for (const call *c = s->calls; c < s->calls + s->call_count; c++) {
        text_add(out, "    ");
        call_print(out, l->plan, l->nests.items, c);
        text_add(out, "\n");
    }
}
