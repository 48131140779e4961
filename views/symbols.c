/* The symbol table: atoms, interned polynomials and their values. */
#include "views/polynomial.h"

enum { NO_ENTRY = -1 };

void symbols_free(symbols *s) {
    for (int i = 0; i < s->atom_count; i++) memory_free((void *)s->bindings[i].values);
    for (int i = 0; i < s->polynomial_count; i++) memory_free(s->polynomials[i].terms);
    memory_free(s->atoms);
    memory_free(s->bindings);
    memory_free(s->polynomials);
    memory_free(s->buckets);
    memory_free(s->guards);
    *s = (symbols){.failure = s->failure};
}

static int *bucket_of(const symbols *s, const monomial *terms, int count) {
    return &s->buckets[hash_bytes(0, terms, sizeof *terms * count) & (s->bucket_count - 1)];
}

static void link_buckets(symbols *s) {
    for (int i = 0; i < s->bucket_count; i++) s->buckets[i] = NO_ENTRY;
    for (int i = 0; i < s->polynomial_count; i++) {
        polynomial *p = &s->polynomials[i];
        if (!p->terms) continue;
        int *bucket = bucket_of(s, p->terms, p->term_count);
        p->next_in_bucket = *bucket;
        *bucket = i;
    }
}

static bool reserve_polynomials(symbols *s, int count) {
    if (!RESERVE(s->polynomials, s->polynomial_capacity, count)) return false;
    if (count <= s->bucket_count) return true;
    int bucket_count = 32;
    while (bucket_count < 2 * count) bucket_count *= 2;
    int *buckets = memory_resize(s->buckets, sizeof *buckets * bucket_count);
    if (!buckets) return false;
    s->buckets = buckets;
    s->bucket_count = bucket_count;
    link_buckets(s);
    return true;
}

static void *duplicate(const void *data, size_t bytes) {
    void *copy = memory_allocate(bytes);
    return copy && bytes ? memcpy(copy, data, bytes) : copy;
}

extent intern_polynomial(symbols *s, const monomial *terms, int count) {
    if (count == 0) return extent_of(0);
    if (count == 1 && terms->degree == 0) return extent_of(terms->coefficient);
    size_t bytes = sizeof *terms * count;
    for (int i = s->buckets ? *bucket_of(s, terms, count) : NO_ENTRY; i != NO_ENTRY;
         i = s->polynomials[i].next_in_bucket)
        if (s->polynomials[i].term_count == count && !memcmp(s->polynomials[i].terms, terms, bytes))
            return (extent){INT64_MIN + i};

    while (s->first_unused < s->polynomial_count && s->polynomials[s->first_unused].terms) s->first_unused++;
    int index = s->first_unused;
    polynomial p = {.term_count = count};
    for (int t = 0; t < count; t++)
        for (int f = 0; f < terms[t].degree; f++) {
            const atom *a = &s->atoms[terms[t].atoms[f]];
            if (!is_ragged_atom(a)) continue;
            if (!extent_is(p.count, 0) && !extent_is(p.count, a->count))
                return NO_EXTENT(
                    fail(s->failure, LZ_ERROR_ARGUMENT, "the ragged sizes have different numbers of components"));
            p.count = a->count;
        }
    p.terms = reserve_polynomials(s, index + 1) ? duplicate(terms, bytes) : NULL;
    if (!p.terms) return NO_EXTENT(fail_memory(s->failure));
    int *bucket = bucket_of(s, terms, count);
    p.next_in_bucket = *bucket;
    *bucket = index;
    s->polynomials[index] = p;
    if (index == s->polynomial_count) s->polynomial_count++;
    return (extent){INT64_MIN + index};
}

static bool reserve_atoms(symbols *s, int count) {
    return RESERVE(s->atoms, s->atom_capacity, count) && RESERVE(s->bindings, s->binding_capacity, count);
}

/* Fills in what a derived atom holds. A prefix needs a `table`. */
static void derive(const symbols *s, binding *bindings, int index, int64_t *table) {
    const atom *a = &s->atoms[index];
    if (a->kind > ATOM_PREFIX) {
        int64_t x = extent_evaluate(s, bindings, a->operand, 0), y = extent_evaluate(s, bindings, a->other, 0);
        int64_t extreme = a->kind == ATOM_MINIMUM ? smaller(x, y) : larger(x, y);
        bindings[index] = (binding){a->kind != ATOM_QUOTIENT ? extreme : y > 0 ? divide_down(x, y) : 0};
        return;
    }
    uint64_t sum = 0;
    for (int64_t c = 0, count = extent_evaluate(s, bindings, a->count, 0); c < count; c++) {
        if (table) table[c] = (int64_t)sum;
        sum += (uint64_t)extent_evaluate(s, bindings, a->operand, c);
    }
    bindings[index] = (binding){(int64_t)sum, table};
}

/* Returns the new atom's index, with room for its values if it is ragged; or NO_ENTRY on a failure. */
static int add_atom(symbols *s, atom a) {
    int index = 0;
    while (index < s->atom_count && s->atoms[index].kind != ATOM_UNUSED) index++;
    bool has_room = reserve_atoms(s, index + 1);
    binding b = {0};
    if (has_room && is_ragged_atom(&a))
        has_room = (b.values = memory_allocate(sizeof(int64_t) * (size_t)extent_hint(s, a.count)));
    if (!has_room) {
        fail_memory(s->failure);
        return NO_ENTRY;
    }
    s->atoms[index] = a;
    s->bindings[index] = b;
    if (index == s->atom_count) s->atom_count++;
    s->atoms[index].self = intern_polynomial(s, &(monomial){1, 1, {index}}, 1);
    if (!extent_is(s->atoms[index].self, 0)) return index;
    memory_free((void *)b.values);
    s->atoms[index] = (atom){0};
    s->bindings[index] = (binding){0};
    return NO_ENTRY;
}

extent extent_variable(symbols *s, atom_kind kind, int64_t value) {
    int index = add_atom(s, (atom){.kind = kind});
    if (index == NO_ENTRY) return extent_of(0);
    s->bindings[index].value = value;
    return s->atoms[index].self;
}

extent extent_ragged_variable(symbols *s, extent count, const int64_t *values) {
    int index = is_constant(count) ? NO_ENTRY : add_atom(s, (atom){.kind = ATOM_RAGGED, .count = count});
    if (index == NO_ENTRY) return extent_of(0);
    for (int64_t c = 0, n = extent_hint(s, count); c < n; c++) ((int64_t *)s->bindings[index].values)[c] = values[c];
    return s->atoms[index].self;
}

extent extent_count(symbols *s, int64_t count) {
    s->read_components = true; /* the atom found may have this content only by chance */
    for (int i = s->atom_count - 1; i >= 0; i--)
        if (s->atoms[i].kind == ATOM_COUNT && s->bindings[i].value == count) return s->atoms[i].self;
    return extent_variable(s, ATOM_COUNT, count);
}

extent extent_ragged(symbols *s, const int64_t *values, int64_t count) {
    extent count_atom = extent_count(s, count);
    for (int i = s->atom_count - 1; i >= 0; i--)
        if (s->atoms[i].kind == ATOM_RAGGED && extent_is(s->atoms[i].count, count_atom) &&
            (!count || !memcmp(s->bindings[i].values, values, sizeof *values * (size_t)count)))
            return s->atoms[i].self;
    return extent_ragged_variable(s, count_atom, values);
}

extent derived_atom(symbols *s, atom_kind kind, extent other, extent operand) {
    for (int i = s->atom_count - 1; i >= 0; i--)
        if (s->atoms[i].kind == kind && extent_is(s->atoms[i].other, other) && extent_is(s->atoms[i].operand, operand))
            return s->atoms[i].self;
    int index = add_atom(s, (atom){.kind = kind, .other = other, .operand = operand});
    if (index == NO_ENTRY) return extent_of(0);
    derive(s, s->bindings, index, (int64_t *)s->bindings[index].values);
    return s->atoms[index].self;
}

int extent_atom(const symbols *s, extent e) {
    if (is_constant(e)) return -1;
    const monomial *first = polynomial_of(s, e)->terms;
    return first->degree == 1 && extent_is(s->atoms[first->atoms[0]].self, e) ? first->atoms[0] : -1;
}

void symbols_copy(symbols *to, const symbols *from) {
    if (!from->atom_count) return;
    bool is_whole = reserve_atoms(to, from->atom_count) && reserve_polynomials(to, from->polynomial_count);
    for (int i = 0; is_whole && i < from->atom_count; i++, to->atom_count++) {
        to->atoms[i] = from->atoms[i];
        to->bindings[i] = from->bindings[i];
        if (!from->bindings[i].values) continue;
        size_t bytes = sizeof(int64_t) * (size_t)extent_hint(from, from->atoms[i].count);
        is_whole = (to->bindings[i].values = duplicate(from->bindings[i].values, bytes));
    }
    for (int i = 0; is_whole && i < from->polynomial_count; i++, to->polynomial_count++) {
        polynomial *p = &to->polynomials[i];
        *p = from->polynomials[i];
        if (p->terms) is_whole = (p->terms = duplicate(p->terms, sizeof *p->terms * p->term_count));
    }
    if (is_whole)
        link_buckets(to);
    else
        fail_memory(to->failure);
}

/* Saturates, so that a size past every limit cannot wrap around into one that looks fine. */
static int64_t saturated(bool overflowed, bool is_negative, int64_t result) {
    return !overflowed ? result : is_negative ? SMALLEST_CONSTANT : -SMALLEST_CONSTANT;
}

int64_t symbolic_evaluate(const symbols *s, const binding *bindings, extent e, int64_t component) {
    const polynomial *p = polynomial_of(s, e);
    int64_t sum = 0;
    for (const monomial *m = p->terms; m < p->terms + p->term_count; m++) {
        int64_t term = m->coefficient, result;
        for (int f = 0; f < m->degree; f++) {
            const binding *b = &bindings[m->atoms[f]];
            int64_t factor = is_ragged_atom(&s->atoms[m->atoms[f]]) ? b->values[component] : b->value;
            bool overflowed = __builtin_mul_overflow(term, factor, &result);
            term = saturated(overflowed, (term < 0) != (factor < 0), result);
        }
        bool overflowed = __builtin_add_overflow(sum, term, &result);
        sum = saturated(overflowed, term < 0, result);
    }
    return sum;
}

int64_t extent_components(const symbols *s, const binding *bindings, extent e) {
    return is_ragged(s, e) ? extent_evaluate(s, bindings, polynomial_of(s, e)->count, 0) : 1;
}

int64_t extent_largest(const symbols *s, const binding *bindings, extent e) {
    int64_t count = extent_components(s, bindings, e), largest = count ? INT64_MIN : 0;
    for (int64_t c = 0; c < count; c++) largest = larger(largest, extent_evaluate(s, bindings, e, c));
    return largest;
}

int64_t symbols_table_words(const symbols *s, const binding *bindings) {
    int64_t words = 0;
    for (int i = 0; i < s->atom_count; i++)
        if (s->atoms[i].kind == ATOM_PREFIX) words += extent_evaluate(s, bindings, s->atoms[i].count, 0);
    return words;
}

void symbols_derive(const symbols *s, binding *bindings, int64_t *tables) {
    for (int i = 0; i < s->atom_count; i++) {
        if (!is_derived(s->atoms[i].kind)) continue;
        bool has_table = s->atoms[i].kind == ATOM_PREFIX && tables;
        derive(s, bindings, i, has_table ? tables : NULL);
        if (has_table) tables += extent_evaluate(s, bindings, s->atoms[i].count, 0);
    }
}

void symbols_mark(symbols *s, extent e) {
    if (is_constant(e) || polynomial_of(s, e)->marked) return;
    polynomial *p = &s->polynomials[e.code - INT64_MIN];
    p->marked = true;
    for (const monomial *m = p->terms; m < p->terms + p->term_count; m++)
        for (int f = 0; f < m->degree; f++) {
            atom *a = &s->atoms[m->atoms[f]];
            a->marked = true;
            symbols_mark(s, a->self);
            symbols_mark(s, a->count);
            symbols_mark(s, a->operand);
        }
}

void symbols_sweep(symbols *s) {
    for (int i = 0; i < s->guard_count; i++) symbols_mark(s, s->guards[i].difference);
    for (int i = 0; i < s->atom_count; i++) {
        if (!s->atoms[i].marked) {
            memory_free((void *)s->bindings[i].values);
            s->atoms[i] = (atom){0};
            s->bindings[i] = (binding){0};
        }
        s->atoms[i].marked = false;
    }
    for (int i = 0; i < s->polynomial_count; i++) {
        polynomial *p = &s->polynomials[i];
        if (!p->marked) {
            memory_free(p->terms);
            *p = (polynomial){0};
        }
        p->marked = false;
    }
    while (s->atom_count && s->atoms[s->atom_count - 1].kind == ATOM_UNUSED) s->atom_count--;
    while (s->polynomial_count && !s->polynomials[s->polynomial_count - 1].terms) s->polynomial_count--;
    s->first_unused = 0;
    link_buckets(s);
}
