/* Extents and guards as text. */
#include <inttypes.h>
#include <stdlib.h>

#include "views/polynomial.h"

static void print_atom(text *out, const symbols *s, int index, const char *const *names) {
    static const char *const functions[] = {"total", "prefix", "floor", "min", "max"};
    const atom *a = &s->atoms[index];
    if (names && names[index]) {
        text_add(out, "%s", names[index]);
    } else if (!is_derived(a->kind)) {
        text_add(out, "%c%d", "?isnr"[a->kind], index);
    } else {
        bool is_sum = a->kind <= ATOM_PREFIX;
        text_add(out, "%s(", functions[a->kind - ATOM_TOTAL]);
        extent_describe(out, s, is_sum ? a->count : a->operand, names);
        text_add(out, ",");
        extent_describe(out, s, is_sum ? a->operand : a->other, names);
        text_add(out, ")");
    }
}

static void print_terms(text *out, const symbols *s, const term_sum *e, const char *const *names) {
    if (!e->count) text_add(out, "0");
    for (int t = e->count - 1; t >= 0; t--) {
        const monomial *m = &e->terms[t];
        int64_t magnitude = m->coefficient < 0 ? -m->coefficient : m->coefficient;
        bool shows_coefficient = magnitude != 1 || !m->degree;
        text_add(out, "%s", m->coefficient < 0 ? "-" : t < e->count - 1 ? "+" : "");
        if (shows_coefficient) text_add(out, "%" PRId64, magnitude);
        for (int f = 0; f < m->degree; f++) {
            if (f || shows_coefficient) text_add(out, "*");
            print_atom(out, s, m->atoms[f], names);
        }
    }
}

void extent_describe(text *out, const symbols *s, extent e, const char *const *names) {
    term_sum terms;
    sum_start(s, e, &terms);
    print_terms(out, s, &terms, names);
}

void extent_print(text *out, const symbols *s, extent e) {
    extent_describe(out, s, e, NULL);
}

/* The terms that have the leading one's sign go to the left, and the constant and the others to the right. */
void guard_describe(text *out, const symbols *s, const guard *g, const char *const *names) {
    term_sum all, sides[2] = {0};
    sum_start(s, g->difference, &all);
    bool is_negated = all.count && all.terms[all.count - 1].coefficient < 0;
    int64_t factor = 0;
    for (int t = 0; t < all.count; t++) factor = llabs(common_divisor(factor, all.terms[t].coefficient));
    for (int t = 0; t < all.count; t++) {
        monomial m = all.terms[t];
        m.coefficient /= is_negated ? -factor : factor;
        bool goes_right = !m.degree || m.coefficient < 0;
        if (goes_right) m.coefficient = -m.coefficient;
        sides[goes_right].terms[sides[goes_right].count++] = m;
    }
    const char *order = g->holds ? (is_negated ? "<=" : ">=") : (is_negated ? ">" : "<");
    print_terms(out, s, &sides[0], names);
    text_add(out, " %s ", !g->is_equality ? order : g->holds ? "==" : "!=");
    print_terms(out, s, &sides[1], names);
}
