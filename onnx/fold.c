/* Work on constants alone is done once, at loading. A constant is read when it is first needed, and released after its
 * last use, so a weight and what is made of it are not both held for long. */
#include "onnx/loader.h"

/* A result that is so much larger than its inputs, such as a mask, is cheaper to compute where it is used. */
enum { SMALL_RESULT_BYTES = 1 << 16, MOST_GROWTH = 4 };

void release_constant(onnx_model *m, int id) {
    if (m->constants[id] && m->constants[id]->form == VALUE_TENSOR) lz_release(m->constants[id]->tensor);
    m->constants[id] = NULL;
}

static int64_t bytes_of(const onnx_value *v) {
    return v && v->form == VALUE_TENSOR ? lz_numel(v->tensor) * dtype_bytes(v->dtype) : 0;
}

/* The value as the model keeps it: listed, or a tensor that has been computed. */
static const onnx_value *settled(onnx_call *c, const onnx_value *v) {
    if (!v || is_listed(v)) return v;
    int64_t sizes[LZ_MAX_RANK], data[MAX_ITEMS];
    lz_ints shape = {sizes, lz_dim(v->tensor)};
    for (int i = 0; i < shape.count; i++) sizes[i] = lz_size(v->tensor, i);
    bool is_small = suits_a_list(v->dtype, shape);
    if (is_small ? lz_read(v->tensor, data, (size_t)bytes_of(v)) : lz_eval(v->tensor)) pass_error_on(c);
    onnx_value *kept = is_small ? list_of_data(c, v->dtype, shape, data) : tensor_value(c, v->tensor);
    kept->narrow = v->narrow;
    return kept;
}

static void set_constant(loader *l, int id, const onnx_value *v) {
    if (v && v->form == VALUE_TENSOR) lz_keep(v->tensor);
    l->run.values[id] = l->model->constants[id] = v;
    l->definitions.items[id].is_constant = true;
}

/* Returns whether they are all constants. */
static bool read_constants(loader *l, id_list list) {
    bool are_constants = true;
    for (int i = 0; i < list.count; i++) {
        const definition *d = list.ids[i] == NO_VALUE ? NULL : &l->definitions.items[list.ids[i]];
        if (d && !d->is_constant && (d->stored || d->sparse)) {
            lz_scope scope = lz_scope_begin(l->run.context);
            set_constant(l, list.ids[i], settled(&(onnx_call){l->run.context, &l->run}, read_constant(l, d)));
            lz_scope_end(scope);
        }
        are_constants &= !d || d->is_constant;
    }
    return are_constants;
}

static int64_t total_bytes(const loader *l, id_list list) {
    int64_t bytes = 0;
    for (int i = 0; i < list.count; i++)
        if (list.ids[i] != NO_VALUE) bytes = smaller(bytes + bytes_of(l->run.values[list.ids[i]]), INT64_MAX / 16);
    return bytes;
}

/* A product reads a quantized matrix as it is, so that stays. */
static bool is_worth_keeping(const loader *l, const onnx_node *n) {
    for (int i = 0; i < n->outputs.count; i++) {
        const onnx_value *v = n->outputs.ids[i] == NO_VALUE ? NULL : l->run.values[n->outputs.ids[i]];
        if (v && v->form == VALUE_SEQUENCE) return false;
        if (v && v->form == VALUE_TENSOR && v->quantized && lz_dim(v->tensor) == 2) return false;
    }
    return total_bytes(l, n->outputs) <= SMALL_RESULT_BYTES + MOST_GROWTH * total_bytes(l, n->reads);
}

typedef struct folding {
    loader *loader;
    const onnx_node *node;
    bool is_folded;
} folding;

static void compute_node(void *state) {
    folding *job = state;
    loader *l = job->loader;
    const onnx_node *n = job->node;
    run_node(&l->run, n);
    if (!is_worth_keeping(l, n)) return;
    for (const int *id = n->outputs.ids; id < n->outputs.ids + n->outputs.count; id++)
        if (*id != NO_VALUE) l->run.values[*id] = settled(&(onnx_call){l->run.context, &l->run, n}, l->run.values[*id]);
    for (const int *id = n->outputs.ids; id < n->outputs.ids + n->outputs.count; id++)
        if (*id != NO_VALUE) set_constant(l, *id, l->run.values[*id]);
    job->is_folded = true;
}

/* A failure is left held, for the caller to judge. */
static bool fold_node(loader *l, const onnx_node *n) {
    folding job = {l, n};
    failure *f = l->run.failure;
    lz_scope scope = lz_scope_begin(l->run.context);
    attempt(f, compute_node, &job);
    lz_scope_end(scope);
    return job.is_folded;
}

/* ---- Layers that share a weight also share what is prepared from it ---- */

static uint64_t hash_of_reads(const onnx_node *n) {
    return hash_bytes((uintptr_t)n->op, n->reads.ids, sizeof *n->reads.ids * (size_t)n->reads.count);
}

static bool do_same_work(const void *first, const void *second) {
    const onnx_node *a = first, *b = second;
    return a->op == b->op && a->reads.count == b->reads.count &&
           !memcmp(a->reads.ids, b->reads.ids, sizeof *a->reads.ids * (size_t)a->reads.count);
}

static bool repeats_earlier_node(loader *l, const onnx_node *n) {
    if (n->attribute_count || n->outputs.count != MAX_PREPARED) return false;
    void **place = table_place(&l->preparations, &l->scratch, hash_of_reads(n), n, do_same_work);
    const onnx_node *earlier = *place;
    *place = (void *)n;
    for (int i = 0; earlier && i < MAX_PREPARED; i++) {
        int id = earlier->outputs.ids[i];
        if (id == NO_VALUE || n->outputs.ids[i] == NO_VALUE) return false;
        if (!l->definitions.items[id].is_constant || !l->definitions.items[id].uses) return false;
    }
    for (int i = 0; earlier && i < MAX_PREPARED; i++)
        set_constant(l, n->outputs.ids[i], l->model->constants[earlier->outputs.ids[i]]);
    return earlier;
}

/* ---- Graphs ---- */

static void fold_graph(loader *l, onnx_graph *g) {
    failure *f = l->run.failure;
    int kept = 0;
    for (int i = 0; i < g->nodes.count; i++) {
        onnx_node *n = g->nodes.items[i];
        bool can_fold = read_constants(l, n->reads) && !n->op->is_never_folded;
        for (int k = 0; k < n->attribute_count; k++)
            if (n->attributes[k].graph) fold_graph(l, n->attributes[k].graph), can_fold = false;
        bool is_folded = can_fold && (repeats_earlier_node(l, n) || fold_node(l, n));
        bool may_never_run = g != l->model->graph && f->status != LZ_ERROR_MEMORY && f->status != LZ_ERROR_INTERRUPTED;
        if (may_never_run) f->status = LZ_OK;
        if (f->status) longjmp(*f->escape, 1);
        if (!is_folded) g->nodes.items[kept++] = n;
        for (const int *id = n->reads.ids; is_folded && id < n->reads.ids + n->reads.count; id++)
            if (*id != NO_VALUE && !--l->definitions.items[*id].uses) release_constant(l->model, *id);
    }
    g->nodes.count = kept;
    read_constants(l, g->outputs);
}

void fold_model(loader *l) {
    onnx_model *m = l->model;
    m->value_count = l->definitions.count;
    m->constants = ARENA_NEW(&m->arena, const onnx_value *, m->value_count + 1);
    l->run.values = ARENA_NEW(&l->scratch, const onnx_value *, m->value_count + 1);
    fold_graph(l, m->graph);
}
