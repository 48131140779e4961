/* What the symbol table and its arithmetic share. */
#ifndef VIEWS_POLYNOMIAL_H
#define VIEWS_POLYNOMIAL_H

#include "views/extent.h"

/* A polynomial being built. Its terms are in order, so the last one leads. */
typedef struct term_sum {
    int count;
    bool overflowed;
    monomial terms[MAX_TERMS];
} term_sum;

void sum_start(const symbols *s, extent e, term_sum *to);
void sum_add_product(term_sum *to, const monomial *a, const monomial *b);

/* Whether its terms and their factors are all plainly not negative. */
bool extent_is_never_negative(const symbols *s, extent e);

/* The extent with these terms, which are in order, distinct and not zero. */
extent intern_polynomial(symbols *s, const monomial *terms, int count);

/* The derived atom with these parts, made if the table has none. `other` is the count of a total or a prefix. */
extent derived_atom(symbols *s, atom_kind kind, extent other, extent operand);

/* The same for a quotient, a minimum or a maximum, or something simpler that equals it. */
extent derived_extent(symbols *s, atom_kind kind, extent operand, extent other);

static inline int64_t divide_down(int64_t a, int64_t positive) {
    return a / positive - (a % positive < 0);
}

/* What arithmetic gives once it has reported a failure. */
#define NO_EXTENT(refusal) ((void)(refusal), extent_of(0))

static inline bool is_ragged_atom(const atom *a) {
    return a->kind == ATOM_RAGGED || a->kind == ATOM_PREFIX;
}

#endif
