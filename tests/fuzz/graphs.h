/* Graphs for the targets that take IR text. */
#ifndef TESTS_FUZZ_GRAPHS_H
#define TESTS_FUZZ_GRAPHS_H

#include "ir/print.h"
#include "tests/fuzz/fuzz.h"
#include "tests/unit/support/parsed.h"

/* Whether the graph is quick to run in the interpreter. */
bool is_small_graph(const graph *g);
enum { MOST_NODES = 64 };

size_t mutate_graph(uint8_t *data, size_t size, size_t capacity, unsigned seed);

#endif
