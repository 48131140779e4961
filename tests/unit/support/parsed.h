/* A graph read from IR text, with all that it needs. */
#ifndef TESTS_UNIT_SUPPORT_PARSED_H
#define TESTS_UNIT_SUPPORT_PARSED_H

#include "ir/parse.h"

typedef struct parsed {
    failure failure;
    arena arena;
    symbols symbols;
    graph_builder builder;
    graph graph;
} parsed;

/* Call discard afterwards, whatever this returns. */
static inline bool parse(parsed *p, const void *source, size_t length) {
    *p = (parsed){.arena = {.failure = &p->failure}, .symbols = {.failure = &p->failure}};
    graph_builder_start(&p->builder, &p->arena, &p->symbols);
    bool is_valid = graph_parse(&p->builder, "test.lz", source, length);
    p->graph = graph_builder_graph(&p->builder);
    return is_valid;
}

static inline void discard(parsed *p) {
    arena_free(&p->arena);
    symbols_free(&p->symbols);
}

#endif
