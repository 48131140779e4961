/* Reading IR text, which docs/ir.md describes. */
#ifndef IR_PARSE_H
#define IR_PARSE_H

#include "ir/build.h"

enum { MAX_IR_TEXT_BYTES = 1 << 30 };

/* Reads any `length` bytes into the empty `g`, whose arena and symbols share one failure. A graph that
 * it accepts passes ir_verify, and its free atoms are in the order of their declarations. A message
 * starts `file:line:column: `. The failure needs no escape. */
bool graph_parse(graph_builder *g, const char *file, const char *source, size_t length);

#endif
