/* Loads ONNX models. An input that starts as one does is only loaded, since a small model can ask for any amount of
 * work. Any other is a recipe for a model of a few nodes on small tensors, which is run too. */
#include "onnx/onnx.upb.h"

#include <ctype.h>

#include "onnx/operators/tables.h"
#include "tests/fuzz/formats.h"

enum { FIRST_BYTE = 0x08, MOST_VALUES = 24, MOST_RECIPE_NODES = 4, LONGEST_SIZE = 4 };

typedef struct recipe {
    const uint8_t *next, *end;
    upb_Arena *memory;
    int value_count;
} recipe;

static int take(recipe *r, int bound) {
    return r->next < r->end ? *r->next++ % bound : 0;
}

#define TAKE_FROM(r, array) (array)[take(r, COUNT_OF(array))]
#define VIEW(text) upb_StringView_FromString(text)

static int64_t take_integer(recipe *r) {
    static const int64_t integers[] = {1, 0, 2, 3, -1, 4, 1, 2, 0, 7, -2, 16, -9, INT64_MAX, INT64_MIN, INT32_MAX};
    return TAKE_FROM(r, integers);
}

static float take_real(recipe *r) {
    static const float reals[] = {1, 0, 2, 0.5f, -1, 1e-5f, 3, NAN, INFINITY};
    return TAKE_FROM(r, reals);
}

static upb_StringView name_of_value(int index) {
    return (upb_StringView){&"abcdefghijklmnopqrstuvwxyz"[index], 1};
}

static upb_StringView take_value(recipe *r) {
    int index = take(r, r->value_count + 1);
    return index == r->value_count ? VIEW("") : name_of_value(r->value_count - 1 - index);
}

static int take_element_type(recipe *r) {
    return take(r, 4) ? (take(r, 2) ? 7 : ONNX_FLOAT) : take(r, 28);
}

static void fill_tensor(recipe *r, onnx_Tensor *t) {
    int type = take_element_type(r), count = 1;
    onnx_Tensor_set_element_type(t, type);
    for (int rank = take(r, type == 7 ? 3 : 5), size; rank > 0; rank--, count *= size)
        onnx_Tensor_add_sizes(t, size = (1 + take(r, 5)) % 5, r->memory);
    for (int i = 0; i < count; i++) {
        onnx_Tensor_add_floats(t, i < 4 ? take_real(r) : (float)i, r->memory);
        onnx_Tensor_add_int64s(t, i < 8 ? take_integer(r) : 1, r->memory);
        onnx_Tensor_add_int32s(t, i, r->memory);
    }
}

static void add_argument(recipe *r, onnx_Graph *g) {
    onnx_Port *port = onnx_Graph_add_inputs(g, r->memory);
    onnx_Port_set_name(port, name_of_value(r->value_count++));
    onnx_TensorType *type = onnx_Type_mutable_tensor(onnx_Port_mutable_type(port, r->memory), r->memory);
    onnx_TensorType_set_element_type(type, take_element_type(r));
    onnx_Shape *shape = onnx_TensorType_mutable_shape(type, r->memory);
    for (int rank = take(r, 5); rank > 0; rank--)
        onnx_Dimension_set_size(onnx_Shape_add_dimensions(shape, r->memory), 1 + take(r, 4));
}

static void fill_graph(recipe *r, onnx_Graph *g, int depth);

static void add_attribute(recipe *r, onnx_Node *n, int depth) {
    /* clang-format off */
    static const char *const names[] = {
        "axis", "axes", "keepdims", "to", "value", "perm", "kernel_shape", "strides", "pads", "dilations", "group",
        "auto_pad", "ceil_mode", "mode", "output_shape", "output_padding", "num_heads", "kv_num_heads", "q_num_heads",
        "block_size", "blocksize", "bits", "K", "N", "size", "num_groups", "shape", "direction", "equation", "reduction",
        "batch_dims", "num_scan_inputs", "body", "then_branch", "else_branch", "radix", "group_size", "format", "scales",
        "ngram_counts", "ngram_indexes", "pool_int64s", "max_gram_length", "is_causal", "antialias", "activation", "k",
        "transB", "alpha", "start", "end", "split", "dilation", "pooled_shape", "sampling_ratio", "qkv_hidden_sizes"};
    static const char *const texts[] = {"", "linear", "cubic", "SAME_UPPER", "reflect", "wrap", "max", "mean", "LEFT",
        "bidirectional", "ij,jk", "...i", "gguf:q4_0", "Relu", "TFIDF"};
    /* clang-format on */
    onnx_Attribute *a = onnx_Node_add_attributes(n, r->memory);
    const char *name = TAKE_FROM(r, names);
    onnx_Attribute_set_name(a, VIEW(name));
    if (!strcmp(name, "value")) fill_tensor(r, onnx_Attribute_mutable_tensor(a, r->memory));
    if (depth < 2 && (!strcmp(name, "body") || strstr(name, "branch")))
        fill_graph(r, onnx_Attribute_mutable_graph(a, r->memory), depth + 1);
    onnx_Attribute_set_integer(a, take_integer(r));
    onnx_Attribute_set_real(a, take_real(r));
    onnx_Attribute_set_text(a, VIEW(TAKE_FROM(r, texts)));
    for (int count = take(r, 5); count > 0; count--) onnx_Attribute_add_integers(a, take_integer(r), r->memory);
}

static const char *take_operator(recipe *r) {
#define X(topic) topic##_operators,
    static const onnx_operator *const tables[] = { OPERATOR_TABLES(X) };
#undef X
    const onnx_operator *rows = TAKE_FROM(r, tables);
    int count = 0;
    while (rows[count].name) count++;
    return rows[take(r, count)].name;
}

/* A loop's count is the first constant, so that it ends. */
static void add_node(recipe *r, onnx_Graph *g, int depth) {
    onnx_Node *n = onnx_Graph_add_nodes(g, r->memory);
    const char *name = take_operator(r);
    onnx_Node_set_op(n, VIEW(name));
    if (!strcmp(name, "Loop")) onnx_Node_add_inputs(n, name_of_value(0), r->memory);
    for (int count = (1 + take(r, 10)) % 10; count > 0; count--) onnx_Node_add_inputs(n, take_value(r), r->memory);
    for (int count = take(r, 5); count > 0; count--) add_attribute(r, n, depth);
    for (int count = 1 + take(r, 3); count > 0 && r->value_count < MOST_VALUES; count--)
        onnx_Node_add_outputs(n, name_of_value(r->value_count++), r->memory);
}

static void fill_graph(recipe *r, onnx_Graph *g, int depth) {
    int outer_count = r->value_count;
    for (int count = 1 + take(r, 5); count > 0 && r->value_count < MOST_VALUES; count--) {
        if (take(r, 2)) {
            add_argument(r, g);
            continue;
        }
        onnx_Tensor *t = onnx_Graph_add_initializers(g, r->memory);
        onnx_Tensor_set_name(t, name_of_value(r->value_count++));
        fill_tensor(r, t);
    }
    for (int count = 1 + take(r, MOST_RECIPE_NODES); count > 0; count--) add_node(r, g, depth);
    for (int i = take(r, 3); i >= 0 && i < r->value_count; i--)
        onnx_Port_set_name(onnx_Graph_add_outputs(g, r->memory), name_of_value(r->value_count - 1 - i));
    r->value_count = outer_count;
}

/* Its bytes are in `memory`. */
static upb_StringView model_of_recipe(const uint8_t *data, size_t size, upb_Arena *memory) {
    recipe r = {data, data + size, memory, .value_count = 1};
    onnx_Model *m = onnx_Model_new(memory);
    onnx_Model_set_ir_version(m, 10);
    onnx_Opset_set_version(onnx_Model_add_opsets(m, memory), NEWEST_OPSET - take(&r, 21));
    onnx_Graph *g = onnx_Model_mutable_graph(m, memory);
    onnx_Tensor *turns = onnx_Graph_add_initializers(g, memory);
    onnx_Tensor_set_name(turns, name_of_value(0));
    onnx_Tensor_set_element_type(turns, 7);
    onnx_Tensor_add_int64s(turns, 3, memory);
    fill_graph(&r, g, 0);
    upb_StringView bytes;
    bytes.data = onnx_Model_serialize(m, memory, &bytes.size);
    return bytes;
}

/* Now and then a recipe becomes its model, whose bytes then change. Short recipes start again from noise. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    enum { RECIPE_BYTES = 160 };
    if (capacity >= RECIPE_BYTES && (size < 8 || !roll(&seed, 4))) {
        for (size = 0; size < RECIPE_BYTES; size++) data[size] = (uint8_t)(roll(&seed, 2) ? roll(&seed, 256) : 0);
        return size;
    }
    if (!size || *data == FIRST_BYTE || roll(&seed, 8)) return mutate_in_place(data, size, capacity, &seed);
    upb_Arena *memory = upb_Arena_New();
    upb_StringView model = model_of_recipe(data, size, memory);
    if (model.size <= capacity) memcpy(data, model.data, size = model.size);
    upb_Arena_Free(memory);
    return size;
}

/* Whether no shape in the graph's text has a long size. */
static bool is_small(const char *listing) {
    int digits = 0;
    for (bool is_in_shape = false; *listing && digits < LONGEST_SIZE; listing++) {
        is_in_shape = *listing == '[' || (is_in_shape && *listing != ']');
        digits = is_in_shape && isdigit((unsigned char)*listing) ? digits + 1 : 0;
    }
    return digits < LONGEST_SIZE;
}

static void run_on_examples(lz_context *ctx, lz_program *program) {
    lz_tensor args[MOST_VALUES], results[LZ_MAX_RESULTS];
    int count = lz_program_examples(program, args, MOST_VALUES);
    REQUIRE(count >= 0 && count <= MOST_VALUES, "%s\n", lz_error(ctx));
    const char *listing = lz_program_dump(program, args, count, LZ_STAGE_GRAPH);
    int result_count = listing && is_small(listing) ? lz_run(ctx, program, args, count, results, LZ_MAX_RESULTS) : 0;
    for (int i = 0; i < result_count; i++) REQUIRE(!lz_eval(results[i]), "%s\n", lz_error(ctx));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    lz_context *ctx = interpreting_context();
    upb_Arena *memory = upb_Arena_New();
    bool is_recipe = !size || *data != FIRST_BYTE;
    upb_StringView model = is_recipe ? model_of_recipe(data, size, memory) : (upb_StringView){(const char *)data, size};
    lz_program *program = lz_program_load_bytes(ctx, model.data, model.size, "fuzz.onnx");
    upb_Arena_Free(memory);
    if (!program) check_refusal(ctx);
    if (program && is_recipe) run_on_examples(ctx, program);
    lz_program_destroy(program);
    lz_context_destroy(ctx);
    return 0;
}
