/* What the passes of loading share. import.c calls them in order, and a failure escapes from any. */
#ifndef ONNX_LOADER_H
#define ONNX_LOADER_H

#include "onnx/onnx.upb.h" /* first, since its parameters are named like our types */

#include "files/source.h"
#include "onnx/call.h"
#include "support/table.h"

/* What is known of a value while loading. */
typedef struct definition {
    onnx_node *producer;
    const onnx_Tensor *stored; /* a constant has one of these two */
    const onnx_SparseTensor *sparse;
    int uses;
    bool is_constant;
    bool is_live; /* for order.c */
} definition;

typedef struct external_file external_file;

typedef struct loader {
    onnx_run run; /* whose arena and values are the model's own */
    onnx_model *model;
    arena scratch;
    const onnx_Model *message;
    LIST(definition) definitions; /* by id */
    int opset;

    const char *path; /* NULL if the model lies in no folder */
    char *file;       /* its bytes, if they are the loader's own, and so can be given back once they are read */
    size_t file_bytes;
    external_file *files; /* that are open */

    table operators, functions, attribute_tensors, preparations;
    LIST(const char *) lacking; /* each once */
} loader;

#define REFUSE_MODEL(l, ...) fail((l)->run.failure, LZ_ERROR_FORMAT, __VA_ARGS__)

/* A terminated copy that lasts as long as the model. */
const char *kept_string(loader *l, upb_StringView view);
PRINTF_LIKE(2) const char *kept_format(loader *l, const char *format, ...);

static inline bool spells(upb_StringView view, const char *text) {
    return upb_StringView_IsEqual(view, upb_StringView_FromString(text));
}

/* For "%.*s". */
#define SHOWN(view) (int)smaller((int64_t)(view).size, 100), (view).size ? (view).data : ""

/* link.c: makes the model's graph of the message, and gives every value an id. */
void link_model(loader *l);

/* order.c: puts each node after those that it reads, drops the unused, and lists the graph's captures. Ids from
 * `first_id` on are its own, or its subgraphs'. */
void order_graph(loader *l, onnx_graph *g, int first_id);

/* ports.c: the names and types of the arguments and results. */
void describe_ports(loader *l, const onnx_Port *const *arguments);

/* lacks.c: counts each value's uses, and refuses the model if anything was noted or is now found to be lacking. */
void note_lack(loader *l, const char *what);
void survey_model(loader *l);

/* tensors.c: the value of a constant. */
const onnx_value *read_constant(loader *l, const definition *d);

/* external_data.c: the file that holds a tensor's elements, which start at `*offset`. */
source *external_source(loader *l, const onnx_Tensor *message, uint64_t bytes, uint64_t *offset);
void close_external_files(loader *l);

/* fold.c: reads the constants, and computes and removes the nodes that read nothing else. */
void fold_model(loader *l);
void release_constant(onnx_model *m, int id);

#endif
