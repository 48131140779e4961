/* The dumps and verifiers of the schedule and layouts passes. */
#include <inttypes.h>

#include "lowering/schedule/schedule.h"

void print_allocation(text *out, const allocation *a) {
    if (is_input(a))
        text_add(out, "input%d", a->input);
    else if (is_argument(a))
        text_add(out, "output%d", a->output);
    else
        text_add(out, "a%d", a->number);
}

void print_schedule(text *out, const lowering *l) {
    for (int k = 0; k < l->stages.count; k++) {
        const stage *s = l->stages.items[k];
        print_stage_name(out, s);
        for (int i = 0; i < access_count(s); i++) {
            text_add(out, "%s", access_at(s, i) == s->store ? " -> " : i ? ", " : ": ");
            print_allocation(out, allocation_of(access_at(s, i)));
        }
        text_add(out, "%s\n", s->is_in_place ? " (in place)" : "");
    }
}

/* A stage that stores an input's own value is a result's last copy, and leaves there what it loaded. */
static const value *value_left_by(const stage *s, const expr *store) {
    const value *stored = store->value->root;
    return stored->node->op == OP_INPUT ? s->loads.items[0]->value->root : stored;
}

static void verify_outputs(const lowering *l, const value *const *held) {
    for (int i = 0; i < l->graph.output_count; i++) {
        const graph_output *o = &l->graph.outputs[i];
        const value *result = l->values[o->value->id]->root;
        const allocation *a = o->overwrites ? l->values[o->overwrites->id]->allocation : result->allocation;
        if (o->value == o->overwrites || shape_is_empty(o->value->rank, shape_of(o->value))) continue;
        require(l, held[a->number] == result && (o->overwrites || a->output == i), o->value,
                "an output does not end in its place");
    }
}

void verify_order(const lowering *l, stage *const *stages) {
    const value **held = ARENA_NEW(l->inspection_arena, const value *, l->allocation_count); /* NULL until written */
    bool has_written_an_input = false;
    for (int place = 0; place < l->stages.count; place++) {
        const stage *s = stages[place];
        require(l, !stage_can_fail(s) || !has_written_an_input, s->node, "a check comes after a write to an input");
        for (int i = 0; i < s->loads.count; i++) {
            const value *v = s->loads.items[i]->value->root, *found = held[v->allocation->number];
            require(l, found ? found == v : is_there_from_the_start(v->node), v->node,
                    "it is loaded when it is not there");
        }
        for (int k = 0; k < store_count(s); k++) {
            held[allocation_of(store_at(s, k))->number] = value_left_by(s, store_at(s, k));
            has_written_an_input |= is_input(allocation_of(store_at(s, k)));
        }
    }
    verify_outputs(l, held);
}

void verify_schedule(const lowering *l) {
    verify_order(l, l->stages.items);
}

void print_layouts(text *out, const lowering *l) {
    for (int k = 0; k < l->stages.count; k++) {
        const stage *s = l->stages.items[k];
        const allocation *a = s->store ? allocation_of(s->store) : NULL;
        if (!a || !a->image.channels) continue;
        print_stage_name(out, s);
        text_add(out, " stores %" PRId64 " channels last, for each of ", a->image.channels);
        extent_print(out, l->symbols, a->image.pixels);
        text_add(out, " pixels\n");
    }
}

void verify_layouts(const lowering *l) {
    for (int k = 0; k < l->stages.count; k++)
        for (int i = 0; i < access_count(l->stages.items[k]); i++) {
            const expr *access = access_at(l->stages.items[k], i);
            const allocation *a = allocation_of(access);
            require(l, !a->image.channels || (!is_argument(a) && suits_image(l, access)), access->node,
                    "it cannot have its channels last");
        }
}
