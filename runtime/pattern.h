/* Patterns: graph keys in which some extents are variables. They come from anti-unification. */
#ifndef RUNTIME_PATTERN_H
#define RUNTIME_PATTERN_H

#include "runtime/plan_key.h"

/* One place in a key that holds any value from `least` up. Places in one class hold the same value,
 * and classes are numbered by first occurrence. */
typedef struct pattern_variable {
    int position, class, least;
} pattern_variable;

typedef enum generality { EXACT, ANY_STARTS, ANY_SIZES } generality;

/* `words` is the key that the pattern was made for. An exact pattern has no variables. */
typedef struct pattern {
    int64_t *words;
    pattern_variable *variables;
    int word_count, variable_count, class_count;
    generality generality;
} pattern;

/* Whether `key` fits. If so, each class's value follows the atoms in the key's bindings. */
bool pattern_matches(const pattern *p, plan_key *key);

/* The pattern for `key`, the key of `g`, given patterns of the same length that were made before. It
 * has a variable wherever those have shown that an extent varies, as far as `most` allows. `a` must have an escape. */
pattern pattern_generalize(arena *a, const plan_key *key, const graph *g, const pattern *const *earlier, int count,
                           generality most);

/* Of the key's structure, and of its sizes where the pattern has variables. */
uint64_t pattern_hash_sizes(const pattern *p, const plan_key *key);

/* Adds an atom for each class, holding its value in the pattern's own key, and returns them. */
extent *pattern_add_atoms(arena *a, const pattern *p, symbols *s);

/* Puts those atoms in place of the variable extents of `g`, a private graph with the pattern's key. */
void pattern_apply(arena *a, const pattern *p, const graph *g, extent *classes);

/* The first position at which `key` does not fit, apart from variables. */
int pattern_first_difference(const pattern *p, const plan_key *key);

#endif
