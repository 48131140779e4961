/* A model's arguments and results. */
#include "onnx/loader.h"

/* An example's free size is 1 where it comes first, as a batch does, and otherwise fit for most models. */
enum { EXAMPLE_SIZE = 32, MAX_MODEL_ARGUMENTS = 1 << 16 };

/* NULL if it is left out or is no tensor. An optional one is taken to be there. */
static const onnx_TensorType *tensor_type_of(loader *l, const onnx_Port *port) {
    const onnx_Type *type = onnx_Port_type(port);
    while (type && onnx_Type_has_maybe(type)) type = onnx_OptionalType_type(onnx_Type_maybe(type));
    if (!type) return NULL;
    if (onnx_Type_has_sequence(type)) note_lack(l, "a sequence as an argument or a result");
    if (onnx_Type_has_map(type)) note_lack(l, "a map as an argument or a result");
    if (onnx_Type_has_sparse_tensor(type)) note_lack(l, "a sparse argument or result");
    const onnx_TensorType *tensor = onnx_Type_tensor(type);
    int code = tensor ? onnx_TensorType_element_type(tensor) : 0;
    const element_type *element = element_type_numbered(code);
    if (code && (element->dtype == LZ_INFER || is_narrow(element)))
        note_lack(l, kept_format(l, "%s as an argument or a result", element->name));
    return code ? tensor : NULL;
}

/* Some exporters write a free size as -1 or 0, or call every one "?". */
static void describe_shape(loader *l, const onnx_Shape *shape, const char *name, argument_type *type) {
    size_t rank;
    const onnx_Dimension *const *dimensions = onnx_Shape_dimensions(shape, &rank);
    if (rank > LZ_MAX_RANK)
        fail(l->run.failure, LZ_ERROR_LIMIT, "argument %.100s has more than %d dimensions", name, LZ_MAX_RANK);
    type->rank = (int)rank;
    for (int i = 0; i < type->rank; i++) {
        int64_t size = onnx_Dimension_size(dimensions[i]);
        upb_StringView own = onnx_Dimension_name(dimensions[i]);
        type->sizes[i] = size > 0 ? size : ANY_SIZE;
        if (size > 0) continue;
        bool is_named = own.size && *own.data && !spells(own, "?");
        type->size_names[i] = is_named ? kept_string(l, own) : kept_format(l, "%.200s.%d", name, i);
    }
}

static void describe_arguments(loader *l, const onnx_Port *const *ports) {
    onnx_model *m = l->model;
    int count = m->head.argument_count = m->graph->inputs.count;
    if (count > MAX_MODEL_ARGUMENTS)
        fail(l->run.failure, LZ_ERROR_LIMIT, "a program may have at most %d arguments", MAX_MODEL_ARGUMENTS);
    m->head.argument_names = ARENA_NEW(&m->arena, const char *, count + 1);
    m->argument_types = ARENA_NEW(&m->arena, argument_type, count);
    LIST(lz_dynamic_size) dynamic = {0};
    for (int k = 0; k < count; k++) {
        const char *name = m->head.argument_names[k] = kept_string(l, onnx_Port_name(ports[k]));
        const onnx_TensorType *declared = tensor_type_of(l, ports[k]);
        if (!declared && !l->lacking.count) REFUSE_MODEL(l, "argument %.100s has no type", name);
        if (!declared) continue;
        argument_type *type = &m->argument_types[k];
        *type = (argument_type){element_type_numbered(onnx_TensorType_element_type(declared))->dtype, ANY_RANK};
        if (onnx_TensorType_has_shape(declared)) describe_shape(l, onnx_TensorType_shape(declared), name, type);
        for (int i = 0; i < type->rank; i++)
            if (type->size_names[i]) LIST_PUSH(&m->arena, dynamic, (lz_dynamic_size){k, i, type->size_names[i]});
    }
    m->head.dynamic = dynamic.items;
    m->head.dynamic_count = dynamic.count;
}

/* A graph may give one value twice, but a program's results have a name each. */
static const char *result_name(loader *l, const onnx_Port *const *ports, int index) {
    upb_StringView name = onnx_Port_name(ports[index]);
    for (int i = 0; i < index; i++)
        if (upb_StringView_IsEqual(name, onnx_Port_name(ports[i])))
            return kept_format(l, "%.*s.%d", SHOWN(name), index);
    return kept_string(l, name);
}

void describe_ports(loader *l, const onnx_Port *const *arguments) {
    describe_arguments(l, arguments);
    imported_model *head = &l->model->head;
    size_t count;
    const onnx_Port *const *results = onnx_Graph_outputs(onnx_Model_graph(l->message), &count);
    if (count > LZ_MAX_RESULTS)
        fail(l->run.failure, LZ_ERROR_LIMIT, "a program may have at most %d results", LZ_MAX_RESULTS);
    head->result_count = (int)count;
    head->result_names = ARENA_NEW(&l->model->arena, const char *, count + 1);
    for (int i = 0; i < head->result_count; i++) {
        head->result_names[i] = result_name(l, results, i);
        tensor_type_of(l, results[i]);
    }
}

static int64_t example_size(const imported_model *head, const char *name) {
    for (int i = 0; i < head->dynamic_count; i++)
        if (!strcmp(head->dynamic[i].name, name)) return head->dynamic[i].dim ? EXAMPLE_SIZE : 1;
    return 1;
}

lz_tensor example_argument(lz_context *ctx, const imported_model *model, int argument) {
    const argument_type *type = &((const onnx_model *)model)->argument_types[argument];
    int64_t sizes[LZ_MAX_RANK];
    for (int i = 0; i < type->rank; i++)
        sizes[i] = type->size_names[i] ? example_size(model, type->size_names[i]) : type->sizes[i];
    return lz_zeros(ctx, (lz_ints){sizes, type->rank == ANY_RANK ? 0 : type->rank}, type->dtype);
}
