/* An ONNX model as it is kept after loading: graphs of nodes over numbered values, some of which are constants.
 *
 * Local functions have been inlined, names are resolved, each node follows those that it reads, and none is unused.
 * The values of all the graphs are numbered together, so a subgraph reads an outer value as it reads its own. */
#ifndef ONNX_MODEL_H
#define ONNX_MODEL_H

#include "files/imported.h"
#include "onnx/values.h"
#include "support/memory.h"

/* docs/limits.md states these. A node counts for each call of its function, and each turn of an unrolled loop. */
enum { OLDEST_OPSET = 7, NEWEST_OPSET = 29, MAX_ONNX_NODES = 1 << 20, MAX_ONNX_DEPTH = 32 };
enum { MAX_NODE_ATTRIBUTES = 256 };

enum { FIRST_OPSET_OF_ONE_AXIS = 13 }; /* for softmax */

enum { NO_VALUE = -1, MAX_PREPARED = 5 };

typedef struct id_list {
    int *ids;
    int count;
} id_list;

/* By their numbers in the format. The oldest files state none. */
typedef enum attribute_kind {
    ATTRIBUTE_UNSTATED,
    ATTRIBUTE_FLOAT,
    ATTRIBUTE_INT,
    ATTRIBUTE_STRING,
    ATTRIBUTE_FLOATS = 6,
    ATTRIBUTE_INTS,
    ATTRIBUTE_STRINGS,
} attribute_kind;

/* Only the members of its own kind are set. */
typedef struct attribute {
    const char *name, *text;
    int64_t integer;
    double real;
    lz_ints integers;
    const float *reals;
    const char **texts;
    int real_count, text_count;
    int tensor; /* the id of a constant, or NO_VALUE */
    int kind;
    struct onnx_graph *graph;
} attribute;

typedef struct onnx_node {
    const struct onnx_operator *op; /* NULL if there is none, and the model is then refused */
    const char *name, *type;
    int opset; /* of the default domain */

    /* Every value that it reads itself: its inputs, then what was prepared for it, then its attributes' tensors. */
    id_list reads;
    int input_count;
    id_list outputs; /* NO_VALUE for one that nothing reads */
    attribute *attributes;
    int attribute_count;
    bool is_visited, is_placed; /* for order.c */
} onnx_node;

typedef struct onnx_graph {
    LIST(onnx_node *) nodes;
    id_list inputs, outputs;
    LIST(int) captures; /* the outer values that it or its subgraphs read */
} onnx_graph;

/* The declared type of an argument. */
typedef struct argument_type {
    lz_dtype dtype;
    int rank;                   /* or ANY_RANK */
    int64_t sizes[LZ_MAX_RANK]; /* ANY_SIZE where free */
    const char *size_names[LZ_MAX_RANK];
} argument_type;

enum { ANY_RANK = -1, ANY_SIZE = -1 };

typedef struct onnx_model {
    imported_model head;
    arena arena;
    onnx_graph *graph;
    argument_type *argument_types;
    int value_count;
    const onnx_value **constants; /* by id; each holds a keep on its tensor */
} onnx_model;

/* One pass over a model, to record it or to fold its constants. A failure escapes. */
typedef struct onnx_run {
    lz_context *context;
    const onnx_model *model;
    failure *failure;
    arena *arena;
    const onnx_value **values; /* by id; NULL for an optional that is empty */
    int node_count;            /* so far */
    bool is_loading;           /* so its tensors are constants, and can be read */
    bool is_speculating;       /* it is recording a branch that may not be taken, so it must compute nothing */
} onnx_run;

void count_node(onnx_run *r);
void run_node(onnx_run *r, const onnx_node *n);

/* The caller sets the graph's inputs in `values`, and finds its outputs there. */
void run_graph(onnx_run *r, const onnx_graph *g);

/* The members of imported_model. */
int record_model(lz_context *ctx, const lz_tensor *args, int count, lz_tensor *results, void *model);
lz_tensor example_argument(lz_context *ctx, const imported_model *model, int argument);

#endif
