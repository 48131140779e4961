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

static void print_loops(text *out, const plan *p, const call *c) {
    const nest *n = p->nests[c->nest];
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
    if (c->kind == CALL_NEST) return "loops";
    if (c->kind == CALL_FOREIGN) return foreign_of(c->origin)->name;
    if (c->kind == CALL_SORT || c->kind == CALL_CHECK) return c->kind == CALL_SORT ? "sort" : "check";
    return c->route == REASON_PRODUCT_BLAS_DTYPE || c->route == REASON_PRODUCT_BLAS_SHAPE ? "BLAS" : "oneDNN";
}

static void print_call(text *out, const plan *p, const call *c) {
    text_add(out, "    %%%d %s: ", c->origin->id, op_table[c->origin->op].name);
    switch (c->kind) {
    case CALL_NEST: print_loops(out, p, c); break;
    case CALL_PRODUCT: print_sizes(out, p, "product", c->parameters, PRODUCT_K + 1); break;
    case CALL_CONVOLUTION:
        print_sizes(out, p, "convolution",
                    (extent[]){extent_of(c->convolution.window[0]), extent_of(c->convolution.window[1])}, 2);
        break;
    case CALL_SORT: print_sizes(out, p, "sort", c->parameters, SORT_COUNT + 1); break;
    case CALL_FOREIGN: text_add(out, "%s", call_runner(c)); break;
    case CALL_CHECK: print_sizes(out, p, "check", c->parameters, CHECK_PARAMETERS); break;
    }
    if (c->kind == CALL_PRODUCT)
        text_add(out, " by %s%s", call_runner(c), c->route == REASON_PRODUCT_PACKED ? ", packed," : "");
    if (c->repeat_count) text_add(out, " repeated");
    for (int i = 0, shown = 0; i < c->pointer_count; i++) {
        int first = 0;
        while (c->pointers[first].region != c->pointers[i].region) first++;
        if (first < i) continue;
        text_add(out, shown++ ? ", " : " on ");
        print_region(out, p, c->pointers[i].region);
    }
    text_add(out, "\n");
}

void plan_print(text *out, const plan *p) {
    for (int i = 0; i < p->step_count; i++) {
        const step *s = &p->steps[i];
        text_add(out, "step %d", i);
        for (int a = 0; a < s->axis_count; a++) {
            text_add(out, a ? ", " : " over ");
            extent_print(out, &p->symbols, s->axes[a].size);
            if (a == s->component_axis)
                text_add(out, " components");
            else
                text_add(out, " in blocks of %" PRId64, s->axes[a].block);
        }
        text_add(out, "%s\n", s->in_place_writes ? " (in place)" : "");
        for (int k = 0; k < s->call_count; k++) print_call(out, p, &s->calls[k]);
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
    if (n->label) text_add(out, " (%s)", n->label);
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
}
