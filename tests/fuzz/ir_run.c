/* Lowers and interprets any small graph that the parser accepts. Wherever rounding cannot matter, the
 * results must equal those of running one node at a time, which fuses nothing. The same goes for
 * running the graph's plan on other values of its symbols. */
#include <math.h>

#include "ir/control/control.h"
#include "runtime/device.h"
#include "tests/fuzz/graphs.h"

enum { LARGEST_EXACT_FLOAT = 16 };

typedef struct value {
    device_memory memory;
    bool is_exact; /* the same for any order of summation, with or without fused multiply-adds */
} value;

static device_memory memory_for(symbols *s, const node *n) {
    size_t bytes = (size_t)extent_hint(s, shape_volume(s, n->rank, shape_of(n))) * dtype_bytes(n->dtype);
    return (device_memory){memset(memory_aligned(bytes), 0x55, bytes), bytes};
}

static void release(device_memory *m) {
    device_memory_changed(m);
    memory_free(m->data);
}

/* Small whole numbers, which depend only on the node's place. */
static device_memory input_for(symbols *s, const node *n) {
    device_memory m = memory_for(s, n);
    lz_dtype part = real_dtype(n->dtype);
    unsigned dice = (unsigned)n->id;
    for (size_t at = 0; at < m.bytes; at += dtype_bytes(part)) {
        int64_t whole = part == LZ_BOOL ? roll(&dice, 2) : part == LZ_INT64 ? roll(&dice, 3) : roll(&dice, 6) - 2;
        void *element = (char *)m.data + at;
        if (part == LZ_FLOAT32)
            *(float *)element = (float)whole;
        else if (part == LZ_FLOAT64)
            *(double *)element = (double)whole;
        else
            memcpy(element, &(int64_t){is_half(part) ? 0x4000 + 128 * whole : whole}, dtype_bytes(part));
    }
    return m;
}

static bool is_plain_float(lz_dtype dtype) {
    return dtype == LZ_FLOAT32 || dtype == LZ_FLOAT64;
}

static double float_at(const device_memory *m, lz_dtype dtype, size_t byte) {
    const void *element = (const char *)m->data + byte;
    return dtype == LZ_FLOAT32 ? *(const float *)element : *(const double *)element;
}

static bool holds_small_integers(const device_memory *m, lz_dtype dtype) {
    if (!is_plain_float(dtype)) return kind_of(dtype) <= KIND_INTEGER;
    for (size_t at = 0; at < m->bytes; at += dtype_bytes(dtype)) {
        double x = float_at(m, dtype, at);
        if (x != trunc(x) || fabs(x) > LARGEST_EXACT_FLOAT) return false;
    }
    return true;
}

static bool is_exact(const node *n, const value *values) {
    bool has_small_operands = true;
    for (int k = 0; k < n->arity; k++) {
        const value *operand = &values[n->operands[k]->id];
        if (!operand->is_exact) return false;
        has_small_operands &= holds_small_integers(&operand->memory, n->operands[k]->dtype);
    }
    bool only_moves = n->op == OP_INPUT || n->op == OP_WHERE || (n->op >= OP_VIEW && n->op <= OP_SCATTER);
    return only_moves || kind_of(n->dtype) <= KIND_INTEGER ||
           (n->op != OP_PROD && has_small_operands && holds_small_integers(&values[n->id].memory, n->dtype));
}

static bool are_equal(const device_memory *a, const device_memory *b, lz_dtype dtype) {
    if (!is_plain_float(dtype)) return !memcmp(a->data, b->data, a->bytes);
    for (size_t at = 0; at < a->bytes; at += dtype_bytes(dtype))
        if (float_at(a, dtype, at) != float_at(b, dtype, at)) return false;
    return true;
}

/* Runs the plan of `lowered` on the symbols of `g`, which differ at most in their values. Returns false if the
 * graph is past a limit of lowering, fails the plan's guards or meets a bad index. */
static bool run(const graph *lowered, const graph *g, const target *t, device_memory **inputs,
                device_memory **outputs) {
    device *cpu = cpu_device();
    failure f = {0};
    plan *p = lower(lowered, t, (lowering_options){.verifies = true}, &f);
    REQUIRE(p || f.status == LZ_ERROR_LIMIT, "%s\n", f.message);
    if (!p) return false;
    number scalars[MOST_NODES];
    for (int i = 0, count = 0; i < g->node_count; i++)
        if (g->nodes[i]->op == OP_SCALAR) scalars[count++] = g->nodes[i]->value;
    counters counts = {0};
    run_arguments a = {inputs, outputs, scalars, g->symbols->bindings, g->symbols->atom_count, JIT_NEVER, &counts};
    executable *e = cpu->ops->prepare(cpu, p, &counts, &f);
    workspace *w = cpu->ops->workspace_create(cpu, &f);
    REQUIRE(e && w, "%s\n", f.message);
    run_result result = cpu->ops->run(e, w, &a, &(index_fault){0}, &f);
    REQUIRE(result == RUN_DONE || result == RUN_BAD_INDEX || (result == RUN_UNFIT && g != lowered), "result %d: %s\n",
            result, f.message);
    cpu->ops->workspace_destroy(w, &counts);
    cpu->ops->executable_destroy(e);
    plan_destroy(p);
    return result == RUN_DONE;
}

static void compute_alone(parsed *p, const target *t, const node *n, value *values) {
    value *result = &values[n->id];
    result->memory = n->op == OP_INPUT ? input_for(&p->symbols, n) : memory_for(&p->symbols, n);
    if (!has_type(n) || is_parameter(n) || n->op == OP_RESULT) return; /* bodies are only run */
    graph_builder b;
    graph_builder_start(&b, &p->arena, &p->symbols);
    node *operands[MAX_OPERANDS];
    device_memory *inputs[MAX_OPERANDS];
    for (int k = 0; k < n->arity; k++) {
        const node *x = n->operands[k];
        if (!values[x->id].is_exact) return;
        operands[k] = ir_input(&b.base, x->dtype, x->rank, shape_of(x));
        inputs[k] = &values[x->id].memory;
    }
    LIST_PUSH(&p->arena, b.outputs, (graph_output){ir_remake(&b.base, n, operands)});
    graph alone = graph_builder_graph(&b);
    if (n->op == OP_INPUT || run(&alone, &alone, t, inputs, (device_memory *[]){&result->memory}))
        result->is_exact = is_exact(n, values);
}

static void check_outputs(const graph *lowered, const graph *g, const target *t, const value *expected) {
    device_memory of_nodes[MOST_NODES] = {0}, fresh[MOST_NODES], *inputs[MOST_NODES], *outputs[MOST_NODES];
    for (int i = 0, count = 0; i < g->node_count; i++) {
        if (g->nodes[i]->op != OP_INPUT) continue;
        of_nodes[i] = input_for(g->symbols, g->nodes[i]);
        inputs[count++] = &of_nodes[i];
    }
    for (int i = 0; i < g->output_count; i++) {
        fresh[i] = memory_for(g->symbols, g->outputs[i].value);
        outputs[i] = g->outputs[i].overwrites ? &of_nodes[g->outputs[i].overwrites->id] : &fresh[i];
    }
    bool has_run = run(lowered, g, t, inputs, outputs);
    for (int i = 0; has_run && i < g->output_count; i++) {
        const node *n = g->outputs[i].value;
        REQUIRE(!expected[n->id].is_exact || are_equal(outputs[i], &expected[n->id].memory, n->dtype),
                "output %d is wrong\n", i);
    }
    for (int i = 0; i < g->node_count; i++) release(&of_nodes[i]);
    for (int i = 0; i < g->output_count; i++) release(&fresh[i]);
}

static void check_graph(const graph *lowered, parsed *p) {
    target t = cpu_device()->ops->describe(cpu_device());
    value values[MOST_NODES] = {0};
    for (int i = 0; i < p->graph.node_count; i++) compute_alone(p, &t, p->graph.nodes[i], values);
    check_outputs(lowered, &p->graph, &t, values);
    t.l1_bytes = 256, t.l2_bytes = 2048; /* so that even these graphs are cut into blocks */
    check_outputs(lowered, &p->graph, &t, values);
    for (int i = 0; i < p->graph.node_count; i++) release(&values[i].memory);
}

/* Changes digits after the `=` of lines that declare a symbol other than a count. Returns whether it did. */
static bool change_symbols(char *source, size_t size) {
    unsigned dice = 1;
    bool is_changed = false;
    for (char *at = source, *end = source + size; (at = memmem(at, (size_t)(end - at), "\nsymbol ", 8));) {
        at += 8;
        if (at == end || *at == 'n') continue;
        for (bool is_value = false; at < end && *at != '\n'; is_value |= *at++ == '=')
            if (is_value && *at >= '0' && *at <= '9' && roll(&dice, 4))
                *at = (char)('0' + roll(&dice, 10)), is_changed = true;
    }
    return is_changed;
}

static bool have_same_atoms(const symbols *a, const symbols *b) {
    for (int i = 0; i < a->atom_count && i < b->atom_count; i++)
        if (a->atoms[i].kind != b->atoms[i].kind) return false;
    return a->atom_count == b->atom_count;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    return mutate_graph(data, size, capacity, seed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    parsed p, other = {0};
    char *source = memcpy(malloc(size), data, size);
    if (parse(&p, source, size) && is_small_graph(&p.graph)) {
        check_graph(&p.graph, &p);
        if (change_symbols(source, size) && parse(&other, source, size) && is_small_graph(&other.graph) &&
            have_same_atoms(&p.symbols, &other.symbols))
            check_graph(&p.graph, &other);
    }
    discard(&p);
    discard(&other);
    free(source);
    return 0;
}
