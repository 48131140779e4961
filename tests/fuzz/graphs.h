/* Graphs for the targets that take IR text. */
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

/* Whether the graph is quick to run in the interpreter. */
bool is_small_graph(const graph *g);
enum { MOST_NODES = 64 };

size_t mutate_graph(uint8_t *data, size_t size, size_t capacity, unsigned seed);

#endif
