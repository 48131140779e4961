/* Loads and runs programs. An input is IR text; if it ends in a comment that starts with `{`, that is the
 * signature, and the two are first packed as a saved program with its float32 inputs as constants. A signature that
 * names its function is that of two cases. */
#include <jansson.h>

#include "tests/fuzz/formats.h"
#include "tests/fuzz/graphs.h"

static bool is_number(const node *n) {
    return (n->op == OP_SCALAR || n->op == OP_EXTENT) && !n->rank;
}

static const char *any_kind(const graph *g, const node *n, unsigned *dice) {
    if (is_number(n)) return roll(dice, 2) ? "number" : "fixed number";
    return shape_component_axis(g->symbols, n->rank, shape_of(n)) == NO_AXIS ? "tensor" : "nested";
}

/* Some int64 number made by `op`, other than `taken`, or -1. */
static int any_integer(const graph *g, ir_op op, int taken, unsigned *dice) {
    for (int i = 0; i < g->node_count; i++) {
        const node *n = g->nodes[i];
        if (n->op == op && !n->rank && n->dtype == LZ_INT64 && i != taken && roll(dice, 2)) return i;
    }
    return -1;
}

static void add_signature(text *out, const graph *g, unsigned *dice) {
    int seed = any_integer(g, OP_SCALAR, -1, dice), counter = any_integer(g, OP_SCALAR, seed, dice);
    int words = any_integer(g, OP_EXTENT, -1, dice);
    text_add(out, "#{\"arguments\":[");
    for (int i = 0, count = 0; i < g->node_count; i++) {
        const node *n = g->nodes[i];
        if (n->op == OP_INPUT ? n->dtype != LZ_FLOAT32 || roll(dice, 2)
                              : is_number(n) && i != seed && i != counter && i != words)
            text_add(out, "%s{\"kind\":\"%s\",\"node\":%d}", count++ ? "," : "", any_kind(g, n, dice), i);
    }
    text_add(out, "],\"results\":[");
    for (int i = 0; i < g->output_count; i++)
        text_add(out, "%s{\"kind\":\"%s\",\"output\":%d}", i ? "," : "", any_kind(g, g->outputs[i].value, dice), i);
    text_add(out, "],\"random\":[%d,%d,%d],\"exact\":%s", seed, counter, words, roll(dice, 2) ? "true" : "false");
    int symbol = g->symbols->atom_count ? (int)roll(dice, g->symbols->atom_count) : -1;
    int measured = any_integer(g, OP_CONSTANT, -1, dice);
    if (symbol >= 0) text_add(out, ",\"sizes\":[[%d,\"n\"]]", symbol);
    if (symbol >= 0 && measured >= 0) text_add(out, ",\"measures\":[[%d,%d]]", symbol, measured);
    text_add(out, roll(dice, 2) ? ",\"function\":\"f\"}" : "}");
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    size = mutate_graph(data, size, capacity, seed);
    parsed p;
    text signature = {0};
    if (parse(&p, data, size) && !memmem(data, size, "#{", 2) && roll(&seed, 4)) {
        add_signature(&signature, &p.graph, &seed);
        if (size + signature.length <= capacity) {
            memcpy(data + size, signature.data, (size_t)signature.length);
            size += signature.length;
        }
    }
    text_free(&signature);
    discard(&p);
    return size;
}

/* The same case again, on the first one's constants. */
static void add_second_case(json_t *metadata, const graph *g) {
    json_t *signature = json_loads(json_string_value(json_object_get(metadata, "lazuli.signature")), 0, NULL);
    if (json_object_get(signature, "function")) {
        json_t *shared = json_array();
        for (int i = 0; i < g->node_count; i++)
            json_array_append_new(shared, json_pack("[io]", i, json_sprintf("%%%d", i)));
        json_object_set_new(signature, "shared", shared);
        char *second = json_dumps(signature, 0);
        json_object_set_new(metadata, "lazuli.version", json_string("2"));
        json_object_set_new(metadata, "lazuli.signature.1", json_string(second));
        json_object_set(metadata, "lazuli.graph.1", json_object_get(metadata, "lazuli.graph"));
        free(second);
    }
    json_decref(signature);
}

/* A graph is small only for as long as what it measures is no larger than what it declares. */
static bool measures_are_small(const graph *g, const char *signature_text, size_t length) {
    json_t *signature = json_loadb(signature_text, length, 0, NULL), *measures = json_object_get(signature, "measures");
    bool are_small = true;
    for (size_t i = 0; i < json_array_size(measures); i++) {
        int symbol = 0, id = 0;
        json_unpack(json_array_get(measures, i), "[ii]", &symbol, &id);
        int64_t value = g->nodes[id]->op == OP_CONSTANT ? node_constant(g->nodes[id]).integer : INT64_MAX;
        are_small &= value >= -1 && value <= g->symbols->bindings[symbol].value + 1;
    }
    json_decref(signature);
    return are_small;
}

/* Text that is not UTF-8 drops out of the header. */
static lz_program *load_packed(lz_context *ctx, const graph *g, const char *source, size_t size, const char *mark) {
    json_t *header = json_pack("{s:{s:s, s:o*, s:o*}}", "__metadata__", "lazuli.version", "1", "lazuli.graph",
                               json_stringn(source, (size_t)(mark - source)), "lazuli.signature",
                               json_stringn(mark + 1, (size_t)(source + size - mark - 1)));
    add_second_case(json_object_get(header, "__metadata__"), g);
    json_int_t data_bytes = 0;
    for (int i = 0; i < g->node_count; i++) {
        const node *n = g->nodes[i];
        if (n->op != OP_INPUT || n->dtype != LZ_FLOAT32) continue;
        json_int_t count = extent_hint(g->symbols, shape_volume(g->symbols, n->rank, shape_of(n)));
        char name[16];
        snprintf(name, sizeof name, "%%%d", i);
        json_object_set_new(header, name,
                            json_pack("{s:s, s:[I], s:[II]}", "dtype", "F32", "shape", count, "data_offsets",
                                      data_bytes, data_bytes + 4 * count));
        data_bytes += 4 * count;
    }
    uint64_t length = json_dumpb(header, NULL, 0, 0), bytes = sizeof length + length + (uint64_t)data_bytes;
    char *file = memcpy(calloc(1, bytes), &length, sizeof length);
    json_dumpb(header, file + sizeof length, length, 0);
    lz_program *program = lz_program_load_bytes(ctx, file, bytes, "fuzz");
    free(file);
    json_decref(header);
    return program;
}

static void run_on_examples(lz_context *ctx, lz_program *program) {
    lz_tensor args[MOST_NODES], results[LZ_MAX_RESULTS];
    int count = lz_program_examples(program, args, MOST_NODES);
    REQUIRE(count >= 0 && count <= MOST_NODES, "%s\n", lz_error(ctx));
    for (int run = 0; run < 2; run++) {
        int result_count = lz_run(ctx, program, args, count, results, LZ_MAX_RESULTS);
        REQUIRE(result_count >= 0 || lz_error_status(ctx) != LZ_ERROR_MEMORY, "%s\n", lz_error(ctx));
        for (int i = 0; i < result_count; i++) REQUIRE(!lz_eval(results[i]), "%s\n", lz_error(ctx));
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    lz_context *ctx = interpreting_context();
    parsed p;
    bool is_small = parse(&p, data, size) && is_small_graph(&p.graph);
    const char *mark = is_small ? memmem(data, size, "#{", 2) : NULL;
    lz_program *program = mark ? load_packed(ctx, &p.graph, (const char *)data, size, mark)
                               : lz_program_load_bytes(ctx, data, size, "fuzz");
    if (!program) check_refusal(ctx);
    if (program && mark)
        is_small = measures_are_small(&p.graph, mark + 1, (size_t)((const char *)data + size - mark - 1));
    if (program && is_small) run_on_examples(ctx, program);
    lz_program_destroy(program);
    discard(&p);
    lz_context_destroy(ctx);
    return 0;
}
