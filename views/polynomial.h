/* What the symbol table and its arithmetic share. */
#ifndef VIEWS_POLYNOMIAL_H
#define VIEWS_POLYNOMIAL_H

#include "views/extent.h"

/* The extent with these terms, which are in order, distinct and not zero. */
extent intern_polynomial(symbols *s, const monomial *terms, int count);

/* The total or prefix atom of `operand`, made if the table has none. */
extent derived_atom(symbols *s, atom_kind kind, extent count, extent operand);

/* What arithmetic gives once it has reported a failure. */
#define NO_EXTENT(refusal) ((void)(refusal), extent_of(0))

static inline bool is_ragged_atom(const atom *a) {
    return a->kind == ATOM_RAGGED || a->kind == ATOM_PREFIX;
}

#endif
