/* Programs that stand alone: what a file or an IR text holds. A file has functions, and a function has a case for each
 * path that its sizes can lead it down. A case is a graph with its guards, its constants, and the roles of its leaves.
 * Running a function replays the case that fits into the trace, so it is an ordinary program. */
#ifndef FILES_PORTABLE_H
#define FILES_PORTABLE_H

#include "files/imported.h"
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

/* One case. */
typedef struct portable {
    owned_graph body;
    LIST(port) arguments, results;
    LIST(argument_access) accesses; /* none if their order is not known */
    LIST(measure) measures;         /* their guard counts mean nothing */
    lz_tensor *constants;           /* by node: a kept handle for each input that is not an argument */
    const char **size_names;        /* by atom; NULL for one that has none */
    int seed, counter, words;       /* the nodes that random draws start from, and an extent node that counts them */
    bool is_exact;                  /* it holds only for the declared values of its symbols */
    struct portable *next;          /* of its function */
} portable;

typedef struct portable_function {
    struct bundle *bundle;
    const char *name;
    const char **argument_names, **result_names;
    portable *cases;          /* all have as many arguments, and as many results */
    imported_model *imported; /* in place of cases */
    struct portable_function *next;
} portable_function;

/* All of one file. Each program that runs one of its functions holds a reference. */
typedef struct bundle {
    lz_context *context;
    arena arena;
    portable_function *functions;
    int references;
} bundle;

enum { MAX_FUNCTIONS = 256, MAX_CASES = 24 };

/* These add to the end of their lists, and give NULL on a failure. Arenas and symbols report to the context. */
bundle *bundle_create(lz_context *ctx);
void bundle_release(bundle *b);
portable_function *bundle_add_function(bundle *b, const char *name);
portable_function *bundle_find_function(const bundle *b, const char *name);
portable *function_add_case(portable_function *f);

/* Copies the first `count` of `names`, or as many as come before a NULL, and calls the rest by their indices. It
 * refuses a name that is empty or repeated. */
const char **bundle_copy_names(bundle *b, const char *what, const char *const *names, int count);

/* Traces the program as often as it takes to find its cases. */
bool function_export(portable_function *f, const lz_export *description);

/* The lz_callback for that tracing, whose `user` is the program's own lz_function. */
int call_and_copy(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *user);

/* Fills `p` from a variant of such a trace, whose call `ctx->run` describes. */
bool portable_export(lz_context *ctx, portable *p, const variant *v);

/* The lz_callback that records a portable_function. */
int portable_replay(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *function);

/* Why a call does not fit, as the held failure. `bound` has the context's extents for the case's atoms. */
typedef struct misfit {
    lz_context *context;
    const portable_function *function;
    const portable *portable;
    const extent *bound;
} misfit;

/* `dim` is the dimension at fault, or NO_AXIS. These return false. */
bool refuse_argument(const misfit *m, int index, const tensor *given, int dim);
bool refuse_guard(const misfit *m, const guard *g);

/* ---- The format, which docs/saved-programs.md describes ---- */

#define VERSION_KEY "lazuli.version"
#define GRAPH_KEY "lazuli.graph"
#define SIGNATURE_KEY "lazuli.signature"
enum { FORMAT_VERSION = 2 };

extern const char *const port_names[PORT_KINDS];

typedef struct short_name {
    char text[40];
} short_name;

/* A file's cases are numbered from 0, over all its functions. The first has the plain key. */
short_name key_of_case(const char *key, int ordinal);

/* That of the first node to use a constant. */
short_name name_of_constant(int ordinal, int id);

/* Holds the error that a public call has just reported. Returns false. */
bool take_back_error(lz_context *ctx);

#endif
