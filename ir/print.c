#include "ir/print.h"

#include <inttypes.h>
#include <math.h>

#include "ir/build.h"
#include "ir/foreign.h"
#include "ir/fourier.h"
#include "ir/linalg.h"
#include "ir/requirements.h"
#include "ir/syntax.h"
#include "ir/tuples.h"
#include "support/float_state.h"

typedef struct printer {
    text *out;
    const symbols *from;
    symbols *renumbered; /* the table whose names are printed; NULL for those of `from` */
    extent *atom_map;
} printer;

static void print_extent(printer *p, extent e) {
    if (p->renumbered)
        extent_print(p->out, p->renumbered, extent_import(p->renumbered, p->from, e, p->atom_map));
    else
        extent_print(p->out, p->from, e);
}

/* The fewest digits that read back as `value`. */
static void print_real(text *out, double value) {
    USE_DEFAULT_FLOAT_STATE;
    if (isnan(value)) {
        uint64_t bits;
        memcpy(&bits, &value, sizeof bits);
        text_add(out, "%snan", signbit(value) ? "-" : "");
        if ((bits & NAN_FRACTION_MASK) != NAN_USUAL_FRACTION)
            text_add(out, "(0x%" PRIx64 ")", bits & NAN_FRACTION_MASK);
        return;
    }
    for (int start = out->length, digits = 15; digits <= 17; digits++) {
        out->length = start;
        text_add_real(out, value, digits);
        if (out->failed || text_to_real(out->data + start, NULL) == value) return;
    }
}

static void print_number(text *out, lz_dtype dtype, number value) {
    switch (kind_of(dtype)) {
    case KIND_BOOL: text_add(out, value.integer ? "true" : "false"); break;
    case KIND_INTEGER: text_add(out, dtype == LZ_UINT64 ? "%" PRIu64 : "%" PRId64, value.integer); break;
    case KIND_FLOAT: print_real(out, value.real); break;
    case KIND_COMPLEX:
        text_add(out, "(");
        print_real(out, value.real);
        text_add(out, ", ");
        print_real(out, value.imag);
        text_add(out, ")");
        break;
    }
}

static void print_axes(text *out, const char *prefix, axis_set axes) {
    text_add(out, "[");
    for (axis_set rest = axes; rest; rest &= rest - 1)
        text_add(out, "%s%s%d", rest == axes ? "" : ", ", prefix, __builtin_ctz(rest));
    text_add(out, "]");
}

static void print_type(printer *p, const node *n) {
    if (!has_type(n)) return;
    text_add(p->out, "%s[", lz_dtype_name(n->dtype));
    for (int axis = 0; axis < n->rank; axis++) {
        if (axis) text_add(p->out, ", ");
        print_extent(p, shape_of(n)[axis]);
    }
    text_add(p->out, "]");
}

/* One term of a source index, such as ` - 2*d1`. */
static void print_step(printer *p, extent step, int axis, bool is_first) {
    bool is_negative = is_constant(step) && constant_of(step) < 0;
    text_add(p->out, is_first ? (is_negative ? "-" : "") : (is_negative ? " - " : " + "));
    if (is_negative) step = extent_of(-constant_of(step));
    if (!extent_is(step, 1)) {
        bool is_compound = !is_constant(step) && extent_atom(p->from, step) < 0;
        if (is_compound) text_add(p->out, "(");
        print_extent(p, step);
        text_add(p->out, is_compound ? ")*" : "*");
    }
    text_add(p->out, "d%d", axis);
}

static void print_map(printer *p, const node *n) {
    axis_map map;
    node_map(n, &map);
    text_add(p->out, "[");
    for (int source = 0; source < map.source_rank; source++) {
        if (source) text_add(p->out, ", ");
        bool is_first = extent_is(map.starts[source], 0);
        if (!is_first) print_extent(p, map.starts[source]);
        for (int axis = 0; axis < map.rank; axis++) {
            if (map.sources[axis] != source || extent_is(map.sizes[axis], 1)) continue;
            print_step(p, map.steps[axis], axis, is_first);
            is_first = false;
        }
        if (is_first) text_add(p->out, "0");
    }
    text_add(p->out, "]");
}

static void print_operands(printer *p, const node *n) {
    contraction c = {0};
    if (n->op == OP_CONTRACT) node_contraction(n, &c);
    for (int i = 0; i < n->arity; i++) {
        text_add(p->out, "%s %%%d", i ? "," : "", n->operands[i]->id);
        if (i == 0 && (n->op == OP_VIEW || n->op == OP_UPDATE)) print_map(p, n);
        if (n->op == OP_CONTRACT) print_axes(p->out, "d", i ? c.b : c.a);
    }
    if (n->op == OP_CONTRACT) {
        text_add(p->out, " -> ");
        print_axes(p->out, "d", c.result);
        if (precision_of(n) != PRECISION_HIGHEST) text_add(p->out, " precision=%s", precision_name(precision_of(n)));
    }
}

static void print_subject(text *out, int64_t subject) {
    if (subject == CHECK_DIVISOR)
        text_add(out, "divisor");
    else if (requirement_of_subject(subject))
        text_add(out, "%s", requirement_of_subject(subject)->word);
    else
        text_add(out, "%" PRId64, subject);
}

static void print_fields(printer *p, const node *n) {
    const int64_t *value = attributes_of(n);
    for (const field *f = fields_of(n->op); f->name; f++, value++) {
        if (f->kind == FIELD_SUBJECT && *value == CHECK_INDEX) continue;
        text_add(p->out, " %s=", f->name);
        switch (f->kind) {
        case FIELD_INTEGER: text_add(p->out, "%" PRId64, *value); break;
        case FIELD_FLAG: print_number(p->out, LZ_BOOL, (number){.integer = *value}); break;
        case FIELD_AXES: print_axes(p->out, "", (axis_set)*value); break;
        case FIELD_SUBJECT: print_subject(p->out, *value); break;
        case FIELD_FOREIGN: text_add(p->out, "%s", foreign_of(n)->name); break;
        case FIELD_METHOD: text_add(p->out, "%s", method_word(*value)); break;
        case FIELD_FFT_KIND: text_add(p->out, "%s", fft_word(*value)); break;
        case FIELD_EXTENT: print_extent(p, extent_of(*value)); break;
        }
    }
}

void label_print(text *out, const char *label) {
    if (!label) return;
    text_add(out, " (");
    for (const unsigned char *c = (const unsigned char *)label; *c; c++) text_add(out, *c < ' ' ? "\\x%02x" : "%c", *c);
    text_add(out, ")");
}

static void print_quoted_label(text *out, const char *label) {
    text_add(out, " @ \"");
    for (const unsigned char *c = (const unsigned char *)label; *c; c++) {
        if (*c < ' ' || *c > '~')
            text_add(out, "\\x%02x", *c);
        else
            text_add(out, "%s%c", *c == '"' || *c == '\\' ? "\\" : "", *c);
    }
    text_add(out, "\"");
}

static void print_node(printer *p, const node *n) {
    text_add(p->out, "%%%d%s", n->id, has_type(n) ? ": " : "");
    print_type(p, n);
    text_add(p->out, " = %s", op_table[n->op].name);
    print_operands(p, n);
    if (n->op == OP_SCALAR || n->op == OP_CONSTANT) {
        text_add(p->out, " ");
        print_number(p->out, n->dtype, n->op == OP_SCALAR ? n->value : node_constant(n));
    }
    print_fields(p, n);
    if (n->label) print_quoted_label(p->out, n->label);
}

void node_print_type(text *out, const symbols *s, const node *n) {
    print_type(&(printer){out, s}, n);
}

/* Derived atoms are declared too, since their order decides the order of a polynomial's terms. */
static void print_symbols(text *out, const symbols *s) {
    for (int i = 0; i < s->atom_count; i++) {
        const atom *a = &s->atoms[i];
        text_add(out, is_derived(a->kind) ? "derived " : "symbol ");
        extent_print(out, s, a->self);
        if (a->kind == ATOM_RAGGED) {
            text_add(out, "[");
            extent_print(out, s, a->count);
            text_add(out, "] = [");
            for (int64_t c = 0, count = extent_hint(s, a->count); c < count; c++)
                text_add(out, "%s%" PRId64, c ? ", " : "", s->bindings[i].values[c]);
            text_add(out, "]");
        } else if (!is_derived(a->kind)) {
            text_add(out, " = %" PRId64, s->bindings[i].value);
        }
        text_add(out, "\n");
    }
}

/* Fills p->renumbered with the atoms that `g` uses: the free ones, then the derived. */
static void renumber(printer *p, const graph *g, extent *used) {
    const symbols *from = g->symbols;
    for (int i = 0; i < from->atom_count; i++) used[i] = p->atom_map[i] = UNMAPPED;
    symbols scratch = {.failure = p->renumbered->failure};
    for (int i = 0; i < g->node_count; i++)
        for (int j = 0; j < g->nodes[i]->extent_count; j++)
            extent_import(&scratch, from, extent_in(g->nodes[i], j), used);
    symbols_free(&scratch);
    for (int derived = 0; derived < 2; derived++)
        for (int i = 0; i < from->atom_count; i++)
            if (!extent_is(used[i], UNMAPPED) && is_derived(from->atoms[i].kind) == derived)
                extent_import(p->renumbered, from, from->atoms[i].self, p->atom_map);
}

void guard_print(text *out, const symbols *s, const guard *g) {
    if (!g->holds) text_add(out, "not ");
    extent_print(out, s, g->difference);
    text_add(out, g->is_equality ? " == 0" : " >= 0");
}

static void print_graph(printer *p, const graph *g) {
    text_add(p->out, IR_TEXT_MAGIC " %d\n", IR_TEXT_VERSION);
    print_symbols(p->out, p->renumbered ? p->renumbered : p->from);
    for (int i = 0; !p->renumbered && i < p->from->guard_count; i++) {
        text_add(p->out, "require ");
        guard_print(p->out, p->from, &p->from->guards[i]);
        text_add(p->out, "\n");
    }
    for (int i = 0; i < g->node_count; i++) {
        print_node(p, g->nodes[i]);
        text_add(p->out, "\n");
    }
    for (int i = 0; i < g->output_count; i++) {
        text_add(p->out, "output %%%d", g->outputs[i].value->id);
        if (g->outputs[i].overwrites) text_add(p->out, " overwrites %%%d", g->outputs[i].overwrites->id);
        text_add(p->out, "\n");
    }
}

void graph_print_guarded(text *out, const graph *g) {
    print_graph(&(printer){out, g->symbols}, g);
}

void graph_print(text *out, const graph *g) {
    failure f = {0};
    symbols renumbered = {.failure = &f};
    size_t atom_count = (size_t)g->symbols->atom_count;
    extent *maps = memory_allocate(sizeof(extent) * (2 * atom_count + 1));
    printer p = {out, g->symbols, &renumbered, maps};
    if (maps) renumber(&p, g, maps + atom_count);
    if (maps && f.status == LZ_OK) print_graph(&p, g);
    if (!maps || f.status != LZ_OK) out->failed = true;
    symbols_free(&renumbered);
    memory_free(maps);
}
