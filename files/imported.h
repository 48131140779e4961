/* What loaded programs need of an importer, which lies in a folder of its own. */
#ifndef FILES_IMPORTED_H
#define FILES_IMPORTED_H

#include "lazuli.h"
#include "support/failure.h"

struct source;

/* A model of another format. It has no saved graph, but a function that records one for any arguments. */
typedef struct imported_model {
    lz_callback record; /* whose `user` is this */
    lz_tensor (*example)(lz_context *ctx, const struct imported_model *model, int argument);
    void (*destroy)(struct imported_model *model);
    const char **argument_names, **result_names;
    const lz_dynamic_size *dynamic;
    int argument_count, result_count, dynamic_count;
} imported_model;

/* `path` is NULL if the model lies in no folder. Returns NULL on a failure, which goes to `f`. */
imported_model *import_onnx(lz_context *ctx, struct source *s, const char *path, failure *f);

#endif
