/* Graphs for the targets that take IR text. Linking graphs.c also brings a mutator that grows valid ones. */
#ifndef TESTS_FUZZ_GRAPHS_H
#define TESTS_FUZZ_GRAPHS_H

#include "ir/parse.h"
#include "ir/print.h"
#include "tests/fuzz/fuzz.h"

typedef struct parsed {
    failure failure;
    arena arena;
    symbols symbols;
    graph_builder builder;
    graph graph;
} parsed;

/* Call discard afterwards, whatever this returns. */
bool parse(parsed *p, const void *source, size_t length);
void discard(parsed *p);

/* Whether the node is quick to compute in the interpreter. */
bool is_affordable(const symbols *s, const node *n);

#endif
