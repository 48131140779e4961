#include "runtime/plan_key.h"

#include <stdlib.h>

void key_start(plan_key *key, const symbols *s) {
    key->symbols = s;
    key->word_count = key->numbered_count = key->atom_count = 0;
    key->hash = 0;
    key->failed = false;
}

void key_free(plan_key *key) {
    memory_free(key->words);
    memory_free(key->numbered);
    memory_free(key->numbers);
    memory_free(key->atoms);
    memory_free(key->bindings);
    *key = (plan_key){0};
}

static bool reserve_numbers(plan_key *key) {
    int cleared = key->number_capacity;
    if (!RESERVE(key->numbers, key->number_capacity, key->symbols->polynomial_count)) return false;
    for (int i = cleared; i < key->number_capacity; i++) key->numbers[i] = 0;
    return true;
}

static bool note_free_atom(plan_key *key, int index) {
    int count = key->atom_count + 1;
    if (!RESERVE(key->atoms, key->atom_capacity, count) || !RESERVE(key->bindings, key->binding_capacity, count))
        return false;
    key->atoms[key->atom_count] = index;
    key->bindings[key->atom_count++] = key->symbols->bindings[index];
    return true;
}

static int64_t word_of(plan_key *key, extent e) {
    return is_constant(e) ? e.code : key_symbolic_word(key, e);
}

/* Numbers the extents that the definition of `e` uses. This recurses only as deep as sums nest. */
static bool number_parts(plan_key *key, extent e) {
    const symbols *s = key->symbols;
    int index = extent_atom(s, e);
    if (index >= 0) {
        word_of(key, s->atoms[index].count);
        word_of(key, s->atoms[index].operand);
        return is_derived(s->atoms[index].kind) || note_free_atom(key, index);
    }
    const polynomial *p = polynomial_of(s, e);
    for (const monomial *m = p->terms; m < p->terms + p->term_count; m++)
        for (int f = 0; f < m->degree; f++) word_of(key, s->atoms[m->atoms[f]].self);
    return true;
}

int64_t key_symbolic_word(plan_key *key, extent e) {
    key->failed = key->failed || !reserve_numbers(key);
    if (key->failed) return 0;
    int *ordinal = &key->numbers[e.code - INT64_MIN];
    if (*ordinal >= key->numbered_count || !extent_is(key->numbered[*ordinal], e)) {
        key->failed |= !number_parts(key, e);
        key->failed |= !RESERVE(key->numbered, key->numbered_capacity, key->numbered_count + 1);
        if (key->failed) return 0;
        *ordinal = key->numbered_count;
        key->numbered[key->numbered_count++] = e;
    }
    return INT64_MIN + *ordinal;
}

static int compare_factors(const void *a, const void *b) {
    return *(const int32_t *)a - *(const int32_t *)b;
}

/* The table orders terms by its own atom indices, so they are sorted again by the key's. */
static void define_polynomial(plan_key *key, const polynomial *p) {
    monomial terms[MAX_TERMS];
    for (int t = 0; t < p->term_count; t++) {
        monomial *m = memcpy(&terms[t], &p->terms[t], sizeof *m);
        for (int f = 0; f < m->degree; f++)
            m->atoms[f] = (int32_t)(word_of(key, key->symbols->atoms[m->atoms[f]].self) - INT64_MIN);
        if (m->degree > 1) qsort(m->atoms, (size_t)m->degree, sizeof *m->atoms, compare_factors);
    }
    if (p->term_count > 1) qsort(terms, (size_t)p->term_count, sizeof *terms, compare_monomials);
    key_add(key, -p->term_count);
    for (const monomial *m = terms; m < terms + p->term_count; m++) {
        key_add(key, m->coefficient);
        key_add(key, m->degree);
        for (int f = 0; f < m->degree; f++) key_add(key, m->atoms[f]);
    }
}

bool key_finish(plan_key *key, failure *f) {
    const symbols *s = key->symbols;
    for (int i = 0; i < key->numbered_count; i++) {
        int index = extent_atom(s, key->numbered[i]);
        if (index < 0) {
            define_polynomial(key, polynomial_of(s, key->numbered[i]));
            continue;
        }
        key_add(key, s->atoms[index].kind);
        key_add_extent(key, s->atoms[index].count);
        key_add_extent(key, s->atoms[index].operand);
    }
    return !key->failed || fail_memory(f);
}

enum { END_OF_NODES = -1, LONGEST_NODE = 1 + MAX_OPERANDS + 2 * UINT8_MAX };

__attribute__((noinline)) static void number_extents(plan_key *key, const node *n, int64_t *ints) {
    for (int i = 0; i < n->extent_count; i++) ints[i] = word_of(key, extent_in(n, i));
}

/* This loop is most of what a cached sync costs. */
bool key_of_graph(plan_key *key, const graph *g, failure *f) {
    key_start(key, g->symbols);
    uint64_t hash = 0;
    int64_t *word = key->words, *limit = NULL;
    for (node *const *at = g->nodes, *const *end = at ? at + g->node_count : at; at != end; at++) {
        if (UNLIKELY((uintptr_t)word >= (uintptr_t)limit)) {
            int count = word ? (int)(word - key->words) : 0;
            if (!RESERVE(key->words, key->word_capacity, count + 2 * LONGEST_NODE)) return fail_memory(f);
            word = key->words + count;
            limit = key->words + key->word_capacity - LONGEST_NODE;
        }
        const node *n = *at;
        uint32_t head;
        memcpy(&head, n, sizeof head); /* op, dtype, rank and arity */
        size_t arity = n->arity, int_count = (size_t)n->rank + n->attribute_count;
        hash = hash * 9 + (uint64_t)(*word++ = head);
        for (node *const *operand = n->operands; arity--;) hash += (uint64_t)(*word++ = (*operand++)->id);
        int64_t signs = 0;
        for (size_t i = 0; i < int_count; i++) signs |= word[i] = n->ints[i];
        if (UNLIKELY(signs < 0)) number_extents(key, n, word);
        word += int_count;
    }
    key->word_count = word ? (int)(word - key->words) : 0;
    key_add(key, END_OF_NODES);
    key_add(key, g->output_count);
    for (const graph_output *o = g->outputs; o && o < g->outputs + g->output_count; o++) {
        key_add(key, o->value->id);
        key_add(key, o->overwrites ? o->overwrites->id : -1);
    }
    key->hash = hash_word(hash, (uint64_t)g->output_count);
    return key_finish(key, f);
}
