/* Keys: flat lists of words that are equal exactly when what they describe is.
 *
 * A constant extent stands for itself. Any other is numbered by its first occurrence and defined at
 * the end of the key, so a key depends neither on its symbol table nor on what the atoms hold.
 */
#ifndef RUNTIME_PLAN_KEY_H
#define RUNTIME_PLAN_KEY_H

#include "ir/graph.h"

/* Start one as {0}. It keeps its memory from one use to the next. */
typedef struct plan_key {
    const symbols *symbols;
    int64_t *words;
    uint64_t hash; /* of what its maker chose; for a graph, of ops and edges but not of extents */
    extent *numbered;
    int *numbers;      /* by polynomial; an entry is good if `numbered` agrees with it */
    int *atoms;        /* the free atoms, by first occurrence; a count comes before its ragged atoms */
    binding *bindings; /* what those hold, followed by whatever the plan cache binds */
    int word_count, numbered_count, atom_count;
    int word_capacity, numbered_capacity, number_capacity, atom_capacity, binding_capacity;
    bool failed; /* an allocation did; key_finish reports it */
} plan_key;

void key_start(plan_key *key, const symbols *s);
bool key_finish(plan_key *key, failure *f);
void key_free(plan_key *key);

/* The word for an extent that is not a constant. */
int64_t key_symbolic_word(plan_key *key, extent e);

static inline void key_add(plan_key *key, int64_t word) {
    if (RESERVE(key->words, key->word_capacity, key->word_count + 1))
        key->words[key->word_count++] = word;
    else
        key->failed = true;
}

static inline void key_add_extent(plan_key *key, extent e) {
    key_add(key, LIKELY(is_constant(e)) ? e.code : key_symbolic_word(key, e));
}

/* Starts, fills and finishes the key of a whole graph. It begins with each node's words in turn. */
bool key_of_graph(plan_key *key, const graph *g, failure *f);

/* A node's words are its op and type, its operands and then its ints. */
static inline int key_words_before_ints(const node *n) {
    return 1 + n->arity;
}

static inline int key_words_of(const node *n) {
    return key_words_before_ints(n) + n->rank + n->attribute_count;
}

#endif
