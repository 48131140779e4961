/* Refusing a model that cannot run, before any weight is read, with one list of all that it lacks. */
#include <stdio.h>

#include "onnx/loader.h"

/* A message has room for the first, and past the second the list is no longer counted. */
enum { LIST_BYTES = 420, MAX_LACKS = 1000 };

void note_lack(loader *l, const char *what) {
    if (l->lacking.count == MAX_LACKS) return;
    for (int i = 0; i < l->lacking.count; i++)
        if (!strcmp(l->lacking.items[i], what)) return;
    LIST_PUSH(&l->scratch, l->lacking, what);
}

static void count_uses(loader *l, id_list reads) {
    for (int i = 0; i < reads.count; i++) {
        definition *d = reads.ids[i] == NO_VALUE ? NULL : &l->definitions.items[reads.ids[i]];
        if (!d || d->uses++) continue;
        const onnx_Tensor *stored = d->sparse ? onnx_SparseTensor_values(d->sparse) : d->stored;
        const element_type *type = stored ? element_type_numbered(onnx_Tensor_element_type(stored)) : NULL;
        if (type && type->dtype == LZ_INFER) note_lack(l, kept_format(l, "tensors of %s", type->name));
    }
}

static void survey_graph(loader *l, const onnx_graph *g) {
    for (int i = 0; i < g->nodes.count; i++) {
        const onnx_node *n = g->nodes.items[i];
        const char *part = n->op && n->op->lacks ? n->op->lacks(&(onnx_call){l->run.context, &l->run, n}) : NULL;
        if (!n->op) note_lack(l, n->type);
        if (part) note_lack(l, kept_format(l, "%s with %.60s", n->type, part));
        count_uses(l, n->reads);
        for (int k = 0; k < n->attribute_count; k++)
            if (n->attributes[k].graph) survey_graph(l, n->attributes[k].graph);
    }
    count_uses(l, g->outputs);
}

void survey_model(loader *l) {
    survey_graph(l, l->model->graph);
    if (!l->lacking.count) return;
    char list[LIST_BYTES];
    int shown = 0;
    for (size_t length = 0; shown < l->lacking.count && length + strlen(l->lacking.items[shown]) + 3 < sizeof list;
         shown++)
        length +=
            (size_t)snprintf(list + length, sizeof list - length, "%s%s", shown ? ", " : "", l->lacking.items[shown]);
    const char *rest = shown < l->lacking.count ? kept_format(l, ", and %d more", l->lacking.count - shown) : "";
    fail(l->run.failure, LZ_ERROR_UNSUPPORTED, "the model needs what Lazuli lacks: %s%s", list, rest);
}
