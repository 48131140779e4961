/* A program that stands alone: a graph with its guards, its constants, and the roles of its leaves. It is what
 * a file or an IR text holds. Running one replays its graph into the trace, so it is an ordinary program. */
#ifndef FILES_PORTABLE_H
#define FILES_PORTABLE_H

#include "ops/core/program.h"

typedef enum port_kind {
    PORT_TENSOR,
    PORT_NESTED,
    PORT_NUMBER,       /* a scalar node, or an extent node for an integer */
    PORT_FIXED_NUMBER, /* one whose value the trace read */
    PORT_KINDS
} port_kind;

/* An argument, by its node, or a result, by its output. */
typedef struct port {
    port_kind kind;
    int index;
} port;

enum { NO_NODE_ID = -1 };

typedef struct portable {
    owned_graph body;
    LIST(port) arguments, results;
    LIST(argument_access) accesses; /* none if their order is not known */
    lz_tensor *constants;           /* by node: a kept handle for each input that is not an argument */
    int seed, counter, words;       /* the nodes that random draws start from, and an extent node that counts them */
    bool is_exact;                  /* it holds only for the declared values of its symbols */
} portable;

/* An empty one, whose arena and symbols report to the context. NULL on a failure. */
portable *portable_create(lz_context *ctx);
void portable_destroy(void *p);

/* Traces `program` on tensors like `args`. */
bool portable_export(portable *p, lz_program *program, const lz_tensor *args, int count);

/* The lz_callback that records one. */
int portable_replay(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *p);

#endif
