/* Plans as text, and the reasons behind them. */
#include <inttypes.h>

#include "ir/print.h"
#include "lowering/plan.h"

static void print_region(text *out, const plan *p, int index) {
    static const char *const kinds[] = {"input", "output", "scalars", "arena", "scratch"};
    const region *r = &p->regions[index];
    text_add(out, "%s", kinds[r->kind]);
    if (r->kind != REGION_SCALARS) text_add(out, "%d", r->kind <= REGION_OUTPUT ? r->index : index);
}

static void print_loops(text *out, const plan *p, const nest *n, const call *c) {
    text_add(out, "%s %d [", c->is_copy ? "copy" : "nest", c->nest);
    for (int k = 0; k < n->loop_count; k++) {
        text_add(out, "%s%s%s", k ? ", " : "", k >= n->parallel_count ? "ordered " : "",
                 k == n->vector_loop ? "vector " : "");
        extent_print(out, &p->symbols, call_extent(c, n->sizes[k]));
    }
    text_add(out, "]");
}

static void print_sizes(text *out, const plan *p, const char *name, const extent *sizes, int count) {
    text_add(out, "%s [", name);
    for (int i = 0; i < count; i++) {
        text_add(out, "%s", i ? ", " : "");
        extent_print(out, &p->symbols, sizes[i]);
    }
    text_add(out, "]");
}

const char *call_runner(const call *c) {
    switch (c->kind) {
    case CALL_NEST: return "loops";
    case CALL_PRODUCT: return c->product->offer.implementation->name;
    case CALL_ROUTINE: return c->routine->name;
    case CALL_CONTROL: return op_table[c->control->op].name;
    default: return "check";
    }
}

static void print_product(text *out, const plan *p, const call *c) {
    if (c->product->spec.is_convolution) {
        extent window[2];
        extents_of(2, c->product->spec.convolution.window, window);
        print_sizes(out, p, "convolution", window, 2);
    } else {
        print_sizes(out, p, "product", c->parameters, PRODUCT_K + 1);
    }
    text_add(out, " by %s%s%s", call_runner(c), c->product->offer.packs_b ? ", packed" : "",
             c->product->bias ? ", with a bias" : "");
}

void control_print(text *out, const plan *p, const control_record *c) {
    text_add(out, "%s", op_table[c->op].name);
    if (c->op == OP_SCAN) {
        text_add(out, " of ");
        extent_print(out, &p->symbols, c->length);
        text_add(out, " steps%s", c->is_reversed ? " backwards" : "");
    }
    text_add(out, " with");
    if (is_loop(c->op)) text_add(out, " %d carried,", c->argument_counts[CARRIED]);
    if (c->op == OP_SCAN) text_add(out, " %d sliced,", c->argument_counts[SLICED]);
    text_add(out, " %d captured", c->argument_counts[CAPTURED]);
    if (c->blocks_part) text_add(out, ", block by block");
}

void call_print(text *out, const plan *p, const nest *const *nests, const call *c) {
    text_add(out, "%%%d %s: ", c->origin->id, op_table[c->origin->op].name);
    switch (c->kind) {
    case CALL_NEST: print_loops(out, p, nests[c->nest], c); break;
    case CALL_PRODUCT: print_product(out, p, c); break;
    case CALL_ROUTINE:
        if (c->routine->axis == NO_AXIS)
            text_add(out, "%s", call_runner(c));
        else
            print_sizes(out, p, call_runner(c), c->parameters, c->routine->size_count);
        break;
    case CALL_CONTROL: control_print(out, p, c->control); break;
    case CALL_CHECK: print_sizes(out, p, "check", c->parameters, CHECK_PARAMETERS); break;
    }
    if (c->repeat_count) text_add(out, " repeated");
}

static void print_regions_of(text *out, const plan *p, const call *c) {
    if (c->kind == CALL_PRODUCT && (c->product->offer.packs_b || c->product->bias)) text_add(out, ",");
    for (int i = 0, shown = 0; i < c->pointer_count; i++) {
        int first = 0;
        while (c->pointers[first].region != c->pointers[i].region) first++;
        if (first < i) continue;
        text_add(out, shown++ ? ", " : " on ");
        print_region(out, p, c->pointers[i].region);
    }
}

void step_print_heading(text *out, const plan *p, const step *s) {
    text_add(out, "step %d", (int)(s - p->steps));
    for (int a = 0; a < s->axis_count; a++) {
        text_add(out, a ? ", " : " over ");
        extent_print(out, &p->symbols, s->axes[a].size);
        if (a == s->component_axis)
            text_add(out, " components");
        else
            text_add(out, " in blocks of %" PRId64, s->axes[a].block);
    }
    if (s->in_place_writes) text_add(out, " (in place)");
}

const char *body_name(const control_record *c, int side) {
    return c->op != OP_COND ? "body" : side ? "if false" : "if true";
}

/* What `print` says of each body, indented beneath its name. */
static void print_bodies(text *out, const control_record *c, const char *margin,
                         void (*print)(text *out, const plan *p)) {
    for (int side = 0; side < body_count(c->op); side++) {
        text inner = {0};
        print(&inner, c->bodies[side].plan);
        text_add(out, "%s%s:\n", margin, body_name(c, side));
        for (int start = 0, end = 0; !inner.failed && end < inner.length; end++) {
            if (inner.data[end] != '\n') continue;
            text_add(out, "%s    %.*s\n", margin, end - start, inner.data + start);
            start = end + 1;
        }
        out->failed |= inner.failed;
        text_free(&inner);
    }
}

void plan_print(text *out, const plan *p) {
    for (const step *s = p->steps; s < p->steps + p->step_count; s++) {
        step_print_heading(out, p, s);
        for (const call *c = s->calls; c < s->calls + s->call_count; c++) {
            text_add(out, "\n    ");
            call_print(out, p, p->nests, c);
            print_regions_of(out, p, c);
        }
        text_add(out, "\n");
        if (s->calls->kind == CALL_CONTROL) print_bodies(out, s->calls->control, "    ", plan_print);
    }
    for (int i = 0; i < p->region_count; i++) {
        if (p->regions[i].kind < REGION_ARENA) continue;
        print_region(out, p, i);
        text_add(out, ": ");
        extent_print(out, &p->symbols, p->regions[i].bytes);
        text_add(out, " bytes\n");
    }
}

static void print_subject(text *out, const plan *p, const node *n) {
    text_add(out, "%%%d %s ", n->id, op_table[n->op].name);
    node_print_type(out, &p->symbols, n);
    label_print(out, n->label);
}

void plan_explain(text *out, const plan *p) {
    for (const plan_note *n = p->notes; n < p->notes + p->note_count; n++) {
        text_add(out, "%s: ", reason_topic(n->reason));
        print_subject(out, p, n->subject);
        if (n->other) {
            text_add(out, " and ");
            print_subject(out, p, n->other);
        }
        text_add(out, ": %s\n", reason_sentence(n->reason));
    }
    for (const product_record *record = p->products; record < p->products + p->product_count; record++) {
        text_add(out, "product: ");
        print_subject(out, p, record->node);
        text_add(out, ": %s\n", record->offer.explanation);
    }
    for (const control_record *c = p->controls; c && c < p->controls + p->control_count; c++) {
        text_add(out, "%s ", op_table[c->op].name);
        print_bodies(out, c, "", plan_explain);
    }
}
