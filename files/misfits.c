/* Saying in words why a call does not fit a portable program. */
#include <inttypes.h>

#include "files/portable.h"

static const node *node_of(const misfit *m, int index) {
    return m->portable->body.graph.nodes[m->portable->arguments.items[index].index];
}

static bool refuse_with(const misfit *m, text *message) {
    if (message->failed) fail_memory(&m->context->failure);
    if (!message->failed) fail(&m->context->failure, LZ_ERROR_ARGUMENT, "%.500s", message->data);
    text_free(message);
    return false;
}

/* Where the atom gets its value, such as "dimension 1 of argument ids". */
static void describe_source(text *out, const misfit *m, int index) {
    const symbols *s = &m->portable->body.symbols;
    for (int k = 0; k < m->portable->arguments.count; k++) {
        const node *n = node_of(m, k);
        for (int i = 0; i < n->rank + (n->op == OP_EXTENT); i++) {
            if (extent_atom(s, extent_in(n, i)) != index) continue;
            if (i < n->rank) text_add(out, "dimension %d of ", i);
            text_add(out, "argument %.60s", m->function->argument_names[k]);
            return;
        }
    }
    bool is_measured = false;
    for (int i = 0; i < m->portable->measures.count; i++) is_measured |= m->portable->measures.items[i].atom == index;
    text_add(out, is_measured ? "a size that depends on the data" : "which no argument sets");
}

/* Such as "tokens, dimension 1 of argument ids, is 600", for each free atom of `e`. */
static void describe_atoms(text *out, const misfit *m, const char *lead, extent e) {
    const symbols *s = &m->portable->body.symbols, *own = &m->context->symbols;
    for (int i = 0; i < s->atom_count; i++) {
        if (is_derived(s->atoms[i].kind) || extent_is(m->bound[i], UNMAPPED) || !extent_mentions(s, e, i)) continue;
        text_add(out, "%s", lead);
        extent_describe(out, s, s->atoms[i].self, m->portable->size_names);
        text_add(out, " (");
        describe_source(out, m, i);
        text_add(out, ") is %s%" PRId64, is_ragged(own, m->bound[i]) ? "up to " : "", extent_hint(own, m->bound[i]));
        lead = ", and ";
    }
}

bool refuse_argument(const misfit *m, int index, const tensor *given, int dim) {
    const symbols *s = &m->portable->body.symbols;
    const node *n = node_of(m, index);
    port_kind kind = m->portable->arguments.items[index].kind;
    text message = {0};
    text_add(&message, "argument %d must be %s%s[", index,
             kind >= PORT_NUMBER   ? "a number that fits "
             : kind == PORT_NESTED ? "nested "
                                   : "",
             lz_dtype_name(n->dtype));
    for (int i = 0; i < n->rank; i++) {
        text_add(&message, "%s", i ? ", " : "");
        extent_describe(&message, s, shape_of(n)[i], m->portable->size_names);
    }
    text_add(&message, "], but is %s%s%s", given->is_nested ? "nested " : "", lz_dtype_name(given->dtype),
             shape_describe(symbols_of(given), given->view.rank, given->view.sizes).text);
    if (dim == NO_AXIS) return refuse_with(m, &message);
    text_add(&message, ": dimension %d of argument %.60s must be ", dim, m->function->argument_names[index]);
    extent_describe(&message, s, shape_of(n)[dim], m->portable->size_names);
    describe_atoms(&message, m, ", and ", shape_of(n)[dim]);
    return refuse_with(m, &message);
}

bool refuse_guard(const misfit *m, const guard *g) {
    text message = {0};
    text_add(&message, "the program does not hold for these sizes: it requires ");
    guard_describe(&message, &m->portable->body.symbols, g, m->portable->size_names);
    describe_atoms(&message, m, ", but ", g->difference);
    return refuse_with(m, &message);
}
