/* Rounded quotients, minima and maxima of extents, and what can be proved about the extents that have them. */
#include <stdlib.h>

#include "views/polynomial.h"

/* A proof replaces at most this many derived atoms by their bounds. */
enum { MAX_REPLACEMENTS = 6 };

static bool atom_is_never_negative(const symbols *s, int index) {
    const atom *a = &s->atoms[index];
    if (a->kind == ATOM_INTEGER) return false;
    if (a->kind == ATOM_MAXIMUM && extent_is_never_negative(s, a->other)) return true;
    return extent_is_never_negative(s, a->operand) &&
           (a->kind != ATOM_MINIMUM || extent_is_never_negative(s, a->other));
}

static bool terms_are_never_negative(const symbols *s, const monomial *terms, int count) {
    for (const monomial *m = terms; m < terms + count; m++) {
        if (m->coefficient < 0) return false;
        for (int f = 0; f < m->degree; f++)
            if (!atom_is_never_negative(s, m->atoms[f])) return false;
    }
    return true;
}

bool extent_is_never_negative(const symbols *s, extent e) {
    if (is_constant(e)) return constant_of(e) >= 0;
    return terms_are_never_negative(s, polynomial_of(s, e)->terms, polynomial_of(s, e)->term_count);
}

static void add_multiple(const symbols *s, term_sum *to, const monomial *factor, extent e) {
    term_sum terms;
    sum_start(s, e, &terms);
    for (int t = 0; t < terms.count; t++) sum_add_product(to, factor, &terms.terms[t]);
}

/* One factor of one term. */
typedef struct occurrence {
    int term, atom;
    monomial rest; /* the term without it */
} occurrence;

/* The latest atom that has bounds. Those that it is derived from come before it. */
static occurrence find_bounded_atom(const symbols *s, const term_sum *e) {
    occurrence found = {.atom = -1};
    for (int t = 0; t < e->count; t++)
        for (int f = 0; f < e->terms[t].degree; f++) {
            int index = e->terms[t].atoms[f];
            const atom *a = &s->atoms[index];
            bool has_bounds = a->kind == ATOM_QUOTIENT ? is_constant_in(a->other, 1, INT32_MAX) : a->kind > ATOM_PREFIX;
            if (!has_bounds || index <= found.atom) continue;
            found = (occurrence){t, index, e->terms[t]};
            int32_t *atoms = found.rest.atoms;
            memmove(atoms + f, atoms + f + 1, sizeof *atoms * (size_t)(found.rest.degree-- - f));
        }
    return found;
}

/* `scale` times the other terms of `e`, and this term with `bound` in place of its atom. */
static term_sum with_bound(const symbols *s, const term_sum *e, const occurrence *at, int64_t scale, extent bound) {
    term_sum replaced = {0};
    for (int t = 0; t < e->count; t++)
        if (t != at->term) sum_add_product(&replaced, &e->terms[t], &(monomial){scale});
    add_multiple(s, &replaced, &at->rest, bound);
    return replaced;
}

/* A sum of integers that is negative exactly when `e` is. */
static term_sum without_common_factor(const term_sum *e) {
    term_sum reduced = {0};
    int64_t factor = 0;
    for (int t = 0; t < e->count; t++)
        if (e->terms[t].degree) factor = llabs(common_divisor(factor, e->terms[t].coefficient));
    for (int t = 0; t < e->count; t++) {
        monomial m = e->terms[t];
        m.coefficient = divide_down(m.coefficient, larger(factor, 1));
        sum_add_product(&reduced, &m, &(monomial){1});
    }
    return reduced;
}

static bool prove(const symbols *s, const term_sum *e, int replacements_left) {
    if (e->overflowed) return false;
    if (terms_are_never_negative(s, e->terms, e->count)) return true;
    term_sum reduced = without_common_factor(e);
    occurrence at = find_bounded_atom(s, e = &reduced);
    if (at.atom < 0 || !replacements_left--) return false;
    for (int f = 0; f < at.rest.degree; f++)
        if (!atom_is_never_negative(s, at.rest.atoms[f])) return false;
    const atom *a = &s->atoms[at.atom];
    bool needs_lower_bound = at.rest.coefficient > 0;
    if (a->kind == ATOM_QUOTIENT) { /* a - d < d * floor(a / d) <= a, and an integer that is above -1 is not negative */
        int64_t divisor = constant_of(a->other);
        term_sum scaled = with_bound(s, e, &at, divisor, a->operand);
        if (needs_lower_bound) add_multiple(s, &scaled, &at.rest, extent_of(1 - divisor));
        add_multiple(s, &scaled, &(monomial){1}, extent_of(divisor - 1));
        return prove(s, &scaled, replacements_left);
    }
    bool needs_both = needs_lower_bound == (a->kind == ATOM_MINIMUM);
    term_sum first = with_bound(s, e, &at, 1, a->operand), second = with_bound(s, e, &at, 1, a->other);
    return prove(s, &first, replacements_left) == needs_both ? prove(s, &second, replacements_left) : !needs_both;
}

bool extents_are_surely_ordered(const symbols *s, extent a, extent b) {
    if (is_constant(a) && is_constant(b)) return constant_of(a) <= constant_of(b);
    term_sum difference;
    sum_start(s, b, &difference);
    add_multiple(s, &difference, &(monomial){-1}, a);
    return prove(s, &difference, MAX_REPLACEMENTS);
}

/* Takes out whole multiples and common factors, so that equal quotients share an atom however they were spelled. */
static extent quotient_by_constant(symbols *s, extent a, int64_t divisor) {
    term_sum terms;
    sum_start(s, a, &terms);
    extent whole = extent_of(0), rest = extent_of(0);
    int64_t factor = divisor;
    for (int t = 0; t < terms.count; t++)
        if (terms.terms[t].degree) factor = llabs(common_divisor(factor, terms.terms[t].coefficient));
    for (int t = 0; t < terms.count; t++) {
        monomial unit = terms.terms[t];
        int64_t times = unit.degree ? unit.coefficient / divisor : divide_down(unit.coefficient, divisor);
        int64_t left_over = (unit.coefficient - times * divisor) / factor;
        unit.coefficient = 1;
        extent atoms = intern_polynomial(s, &unit, 1);
        whole = extent_add(s, whole, extent_mul(s, atoms, times));
        rest = extent_add(s, rest, extent_mul(s, atoms, left_over));
    }
    if (is_constant(rest)) return whole;
    return extent_add(s, whole, derived_atom(s, ATOM_QUOTIENT, extent_of(divisor / factor), rest));
}

static extent quotient_of(symbols *s, extent a, extent divisor) {
    if (!is_constant(divisor)) return derived_atom(s, ATOM_QUOTIENT, divisor, a);
    if (constant_of(divisor) <= 0) return extent_of(0);
    return is_constant(a) ? extent_of(divide_down(constant_of(a), constant_of(divisor)))
                          : quotient_by_constant(s, a, constant_of(divisor));
}

extent derived_extent(symbols *s, atom_kind kind, extent operand, extent other) {
    if (is_ragged(s, operand) || is_ragged(s, other))
        return NO_EXTENT(fail(s->failure, LZ_ERROR_UNSUPPORTED, "floor, min and max take no ragged sizes"));
    if (kind == ATOM_QUOTIENT) return quotient_of(s, operand, other);
    if (extent_surely_at_most(s, operand, other)) return kind == ATOM_MINIMUM ? operand : other;
    if (extent_surely_at_most(s, other, operand)) return kind == ATOM_MINIMUM ? other : operand;
    return is_constant(operand) ? derived_atom(s, kind, operand, other) : derived_atom(s, kind, other, operand);
}

extent extent_floor_quotient(symbols *s, extent a, extent divisor) {
    extent exact;
    bool is_exact = extent_at_most(s, 1, divisor) && !is_constant(divisor) && extent_divide(s, a, divisor, &exact);
    return is_exact ? exact : derived_extent(s, ATOM_QUOTIENT, a, divisor);
}

extent extent_minimum(symbols *s, extent a, extent b) {
    return derived_extent(s, ATOM_MINIMUM, a, b);
}

extent extent_maximum(symbols *s, extent a, extent b) {
    return derived_extent(s, ATOM_MAXIMUM, a, b);
}

bool extent_mentions(const symbols *s, extent e, int index) {
    const polynomial *p = is_constant(e) ? NULL : polynomial_of(s, e);
    for (int t = 0; p && t < p->term_count; t++)
        for (int f = 0; f < p->terms[t].degree; f++) {
            const atom *a = &s->atoms[p->terms[t].atoms[f]];
            if (p->terms[t].atoms[f] == index || extent_mentions(s, a->operand, index) ||
                extent_mentions(s, a->other, index))
                return true;
        }
    return false;
}
