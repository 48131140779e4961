/* Arithmetic on extents, and questions about them. */
#include "views/polynomial.h"

static bool in_range(int64_t value) {
    return value >= SMALLEST_CONSTANT && value <= -SMALLEST_CONSTANT;
}

int compare_monomials(const void *first, const void *second) {
    const monomial *a = first, *b = second;
    if (a->degree != b->degree) return a->degree - b->degree;
    for (int f = 0; f < a->degree; f++)
        if (a->atoms[f] != b->atoms[f]) return a->atoms[f] - b->atoms[f];
    return 0;
}

static void add_term(term_sum *to, const monomial *m) {
    int at = 0;
    while (at < to->count && compare_monomials(&to->terms[at], m) < 0) at++;
    monomial *place = &to->terms[at];
    if (at < to->count && compare_monomials(place, m) == 0) {
        to->overflowed |= __builtin_add_overflow(place->coefficient, m->coefficient, &place->coefficient) ||
                          !in_range(place->coefficient);
        if (!place->coefficient) memmove(place, place + 1, sizeof *m * (--to->count - at));
    } else if (to->count == MAX_TERMS) {
        to->overflowed = true;
    } else if (m->coefficient) {
        memmove(place + 1, place, sizeof *m * (to->count++ - at));
        *place = *m;
    }
}

void sum_add_product(term_sum *to, const monomial *a, const monomial *b) {
    monomial m = {.degree = a->degree + b->degree};
    if (m.degree > MAX_FACTORS || __builtin_mul_overflow(a->coefficient, b->coefficient, &m.coefficient) ||
        !in_range(m.coefficient)) {
        to->overflowed = true;
        return;
    }
    for (int i = 0, j = 0, f = 0; f < m.degree; f++)
        m.atoms[f] = j == b->degree || (i < a->degree && a->atoms[i] <= b->atoms[j]) ? a->atoms[i++] : b->atoms[j++];
    add_term(to, &m);
}

void sum_start(const symbols *s, extent e, term_sum *to) {
    to->overflowed = false;
    if (is_constant(e)) {
        to->count = !extent_is(e, 0);
        to->terms[0] = (monomial){.coefficient = constant_of(e)};
    } else {
        to->count = polynomial_of(s, e)->term_count;
        memcpy(to->terms, polynomial_of(s, e)->terms, sizeof(monomial) * to->count);
    }
}

static extent collapse(symbols *s, const term_sum *from) {
    if (from->overflowed) return NO_EXTENT(fail(s->failure, LZ_ERROR_LIMIT, "a size, stride or offset is too large"));
    return intern_polynomial(s, from->terms, from->count);
}

extent symbolic_add(symbols *s, extent a, extent b) {
    if (extent_is(a, 0) || extent_is(b, 0)) return !extent_is(a, 0) ? a : b;
    term_sum x, y;
    sum_start(s, a, &x);
    sum_start(s, b, &y);
    for (int j = 0; j < y.count; j++) add_term(&x, &y.terms[j]);
    return collapse(s, &x);
}

extent symbolic_mul(symbols *s, extent a, extent b) {
    if (extent_is(a, 1) || extent_is(b, 1)) return extent_is(a, 1) ? b : a;
    term_sum x, y, product;
    sum_start(s, a, &x);
    sum_start(s, b, &y);
    sum_start(s, extent_of(0), &product);
    for (int i = 0; i < x.count; i++)
        for (int j = 0; j < y.count; j++) sum_add_product(&product, &x.terms[i], &y.terms[j]);
    return collapse(s, &product);
}

/* Sets `q` to a / b and returns true if b's atoms are all in a and the coefficient is not zero. */
static bool divide_term(const monomial *a, const monomial *b, monomial *q) {
    *q = (monomial){.coefficient = a->coefficient / b->coefficient};
    int j = 0;
    for (int i = 0; i < a->degree; i++)
        if (j < b->degree && a->atoms[i] == b->atoms[j])
            j++;
        else
            q->atoms[q->degree++] = a->atoms[i];
    return j == b->degree && q->coefficient;
}

extent extent_quotient(symbols *s, extent a, extent b, extent *remainder) {
    if (extent_is(b, 0) || (is_constant(a) && is_constant(b))) {
        *remainder = b.code ? extent_of(a.code % b.code) : a;
        return extent_of(b.code ? a.code / b.code : 0);
    }
    term_sum rest, divisor, quotient;
    sum_start(s, a, &rest);
    sum_start(s, b, &divisor);
    sum_start(s, extent_of(0), &quotient);
    for (int i = rest.count - 1, rounds = 0; i >= 0 && rounds < MAX_TERMS; i--) {
        monomial q;
        if (!divide_term(&rest.terms[i], &divisor.terms[divisor.count - 1], &q)) continue;
        add_term(&quotient, &q);
        q.coefficient = -q.coefficient;
        for (int j = 0; j < divisor.count; j++) sum_add_product(&rest, &q, &divisor.terms[j]);
        i = rest.count;
        rounds++;
    }
    *remainder = collapse(s, &rest);
    return collapse(s, &quotient);
}

bool extent_divide(symbols *s, extent a, extent b, extent *quotient) {
    extent remainder;
    *quotient = extent_quotient(s, a, b, &remainder);
    return !extent_is(b, 0) && extent_is(remainder, 0);
}

/* Sums are linear, so only the ragged factors of each term need an atom. */
static extent summed(symbols *s, atom_kind kind, extent count, extent e) {
    if (is_ragged(s, e)) count = polynomial_of(s, e)->count;
    term_sum terms;
    sum_start(s, e, &terms);
    extent result = extent_of(0);
    for (const monomial *m = terms.terms; m < terms.terms + terms.count; m++) {
        monomial ragged = {.coefficient = 1}, uniform = {.coefficient = m->coefficient};
        for (int f = 0; f < m->degree; f++) {
            monomial *part = is_ragged_atom(&s->atoms[m->atoms[f]]) ? &ragged : &uniform;
            part->atoms[part->degree++] = m->atoms[f];
        }
        extent operand = intern_polynomial(s, &ragged, 1);
        extent factor = kind == ATOM_TOTAL && extent_is(operand, 1) ? count : derived_atom(s, kind, count, operand);
        result = extent_add(s, result, extent_mul(s, factor, intern_polynomial(s, &uniform, 1)));
    }
    return result;
}

extent extent_total(symbols *s, extent count, extent e) {
    return summed(s, ATOM_TOTAL, count, e);
}

extent extent_prefix(symbols *s, extent count, extent e) {
    return summed(s, ATOM_PREFIX, count, e);
}

extent extent_span(symbols *s, extent size, extent inner) {
    bool is_component_axis = is_ragged(s, inner) && extent_is(polynomial_of(s, inner)->count, size);
    return is_component_axis ? extent_total(s, size, inner) : extent_mul(s, size, inner);
}

static bool holds_for(const symbols *s, const binding *bindings, extent difference, bool is_equality) {
    for (int64_t c = 0, count = extent_components(s, bindings, difference); c < count; c++) {
        int64_t value = extent_evaluate(s, bindings, difference, c);
        if (is_equality ? value != 0 : value < 0) return false;
    }
    return true;
}

/* Whether the answer to a question is the same for all values. */
static bool is_settled(const symbols *s, extent difference, bool is_equality, bool holds) {
    if (is_ragged(s, difference) || (is_equality && holds)) return false;
    return extent_surely_at_most(s, difference, -1) || extent_surely_at_most(s, is_equality, difference);
}

static void add_guard(symbols *s, guard g) {
    for (int i = s->guard_count - 1; i >= 0; i--)
        if (extent_is(s->guards[i].difference, g.difference) && s->guards[i].is_equality == g.is_equality) return;
    if (is_settled(s, g.difference, g.is_equality, g.holds)) return;
    if (s->on_guard) s->on_guard(s, &g);
    if (RESERVE(s->guards, s->guard_capacity, s->guard_count + 1))
        s->guards[s->guard_count++] = g;
    else
        fail_memory(s->failure);
}

bool symbolic_holds(symbols *s, extent difference, bool is_equality) {
    if (!is_equality && extent_is_never_negative(s, difference)) return true;
    bool holds = holds_for(s, s->bindings, difference, is_equality);
    if (s->records_guards && !is_constant(difference)) add_guard(s, (guard){difference, is_equality, holds});
    return holds;
}

bool guard_holds(const symbols *s, const binding *bindings, const guard *g) {
    return holds_for(s, bindings, g->difference, g->is_equality) == g->holds;
}

bool symbols_guards_hold(const symbols *s, const binding *bindings) {
    for (const guard *g = s->guards; g && g < s->guards + s->guard_count; g++)
        if (!guard_holds(s, bindings, g)) return false;
    return true;
}

int64_t extent_pin(symbols *s, extent e) {
    int64_t value = extent_hint(s, e);
    if (is_ragged(s, e) || !in_range(value))
        s->read_components = true;
    else if (s->records_guards && !is_constant(e))
        add_guard(s, (guard){extent_sub(s, e, value), .is_equality = true, .holds = true, .is_pin = true});
    return value;
}

int64_t extent_at(symbols *s, extent e, int64_t component) {
    if (!is_ragged(s, e)) return extent_pin(s, e);
    s->read_components = true;
    return extent_evaluate(s, s->bindings, e, component);
}

/* Applies `combine` to two extents in each component, where no polynomial gives the answer. */
static extent combine_each(symbols *s, extent a, extent b, int64_t (*combine)(int64_t, int64_t)) {
    if (!is_ragged(s, a) && !is_ragged(s, b)) return extent_of(combine(extent_pin(s, a), extent_pin(s, b)));
    int64_t count = extent_components(s, s->bindings, is_ragged(s, a) ? a : b);
    int64_t *values = memory_allocate(sizeof *values * (size_t)(count + 1));
    if (!values) return NO_EXTENT(fail_memory(s->failure));
    for (int64_t c = 0; c < count; c++) values[c] = combine(extent_at(s, a, c), extent_at(s, b, c));
    extent result = extent_ragged(s, values, count);
    memory_free(values);
    return result;
}

extent extent_least(symbols *s, extent a, extent b) {
    return extent_at_most(s, a, b) ? a : extent_at_most(s, b, a) ? b : combine_each(s, a, b, smaller);
}

extent extent_greatest(symbols *s, extent a, extent b) {
    return extent_at_most(s, b, a) ? a : extent_at_most(s, a, b) ? b : combine_each(s, a, b, larger);
}

extent extent_floor_divide(symbols *s, extent a, int64_t divisor) {
    if (!is_ragged(s, a)) return extent_floor_quotient(s, a, extent_of(divisor));
    extent rest, quotient = extent_quotient(s, a, extent_of(divisor), &rest);
    return is_constant(rest) ? extent_sub(s, quotient, constant_of(rest) < 0)
                             : combine_each(s, a, extent_of(divisor), divide_down);
}

static extent import_atom(symbols *to, const symbols *from, int index, extent *atom_map) {
    if (!extent_is(atom_map[index], UNMAPPED)) return atom_map[index];
    atom a = from->atoms[index];
    extent count = extent_import(to, from, a.count, atom_map), operand = extent_import(to, from, a.operand, atom_map);
    if (a.kind == ATOM_TOTAL || a.kind == ATOM_PREFIX) return atom_map[index] = summed(to, a.kind, count, operand);
    if (is_derived(a.kind)) return atom_map[index] = derived_extent(to, a.kind, operand, count);
    if (a.kind == ATOM_RAGGED) return atom_map[index] = extent_ragged_variable(to, count, from->bindings[index].values);
    return atom_map[index] = extent_variable(to, a.kind, from->bindings[index].value);
}

extent extent_import(symbols *to, const symbols *from, extent e, extent *atom_map) {
    if (is_constant(e)) return e;
    const polynomial p = *polynomial_of(from, e);
    extent result = extent_of(0);
    for (const monomial *m = p.terms; m < p.terms + p.term_count; m++) {
        extent term = extent_of(m->coefficient);
        for (int f = 0; f < m->degree; f++) term = extent_mul(to, term, import_atom(to, from, m->atoms[f], atom_map));
        result = extent_add(to, result, term);
    }
    return result;
}

void symbols_import_guards(symbols *to, const symbols *from, int first, int end, extent *atom_map) {
    for (int i = first; i < end; i++) {
        guard g = from->guards[i];
        g.difference = extent_import(to, from, g.difference, atom_map);
        if (!is_constant(g.difference)) add_guard(to, g);
    }
}
