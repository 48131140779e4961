/* Changing bytes seldom gives a well-typed graph, so half of the mutations append random valid nodes. */
#include "tests/fuzz/graphs.h"

#include "ir/control/control.h"
#include "ir/foreign.h"
#include "ir/fourier.h"
#include "ir/linalg.h"
#include "ir/packed.h"
#include "ir/verify.h"

enum { MOST_ELEMENTS = 1 << 13, MOST_PRODUCTS = 1 << 16, MOST_COMPONENTS = 64, MOST_AXES = 6, MOST_STEPS = 8 };

/* An empty axis does not shorten the loops around it. */
static double iterations(const symbols *s, int rank, const extent *sizes) {
    double count = 1;
    for (int i = 0; i < rank; i++) count *= (double)larger(extent_hint(s, sizes[i]), 1);
    return count;
}

static bool is_affordable(const symbols *s, const node *n) {
    contraction c = {0};
    if (n->op == OP_SCAN) return extent_hint(s, extent_attribute(n, 0)) <= MOST_STEPS;
    if (n->op == OP_CONTRACT) node_contraction(n, &c);
    return iterations(s, n->rank, shape_of(n)) <= MOST_ELEMENTS && iterations(s, c.rank, c.sizes) <= MOST_PRODUCTS;
}

/* Whether the loop has the form that count_down gives it, which ends. */
static bool counts_its_steps(const node *loop) {
    const node *body = loop->operands[loop->arity - 1], *goes_on = member_at(body, (int)attributes_of(loop)[0]);
    const node *left = goes_on->op == OP_CAST ? goes_on->operands[0] : goes_on;
    if (left->op != OP_SHIFT_RIGHT || left->dtype != LZ_UINT8 || left->operands[1]->op != OP_CONSTANT) return false;
    const node *before = left->operands[0];
    return node_constant(left->operands[1]).integer == 2 && before->op == OP_CARRIED &&
           member_at(body, parameter_index(before)) == left;
}

bool is_small_graph(const graph *g) {
    const symbols *s = g->symbols;
    for (int i = 0; i < s->atom_count; i++)
        if (s->atoms[i].kind == ATOM_COUNT && s->bindings[i].value > MOST_COMPONENTS) return false;
    for (int i = 0; i < g->node_count; i++)
        if (!is_affordable(s, g->nodes[i]) || (g->nodes[i]->op == OP_WHILE && !counts_its_steps(g->nodes[i])))
            return false;
    int loops = 0;
    for (int i = 0; i < g->node_count; i++) loops += is_loop(g->nodes[i]->op);
    return loops <= 3 && g->node_count <= MOST_NODES && g->output_count <= MOST_NODES;
}

/* ---- Foreign ops: one on scalars, and one on buffers that can fail ---- */

static float difference(float a, float b) {
    return a - b;
}

static int32_t reverse(const float *in, float *out, int64_t n) {
    for (int64_t i = 0; i < n; i++) out[i] = in[n - 1 - i];
    return n == 5;
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc, (void)argv;
    const lz_foreign ops[] = {{"difference", "float32(float32, float32)", (void (*)(void))difference, true},
                              {"reverse", "int32(float32[n], out float32[n], int64 n)", (void (*)(void))reverse}};
    lz_context *ctx = interpreting_context();
    for (int i = 0; i < COUNT_OF(ops); i++) REQUIRE(lz_foreign_register(ctx, &ops[i]), "%s\n", lz_error(ctx));
    lz_context_destroy(ctx);
    return 0;
}

/* ---- Random parts ---- */

typedef struct grower {
    graph_builder *graph;
    builder *b;
    symbols *s;
    unsigned dice;
    int depth, first_of_body; /* while it makes a body: how many it is in, and the first node that it may use */
} grower;

#define ROLL(bound) ((int)roll(&g->dice, bound))

static lz_dtype any_dtype(grower *g) {
    return ROLL(2) ? LZ_FLOAT32 : ROLL(2) ? LZ_INT32 : ROLL(DTYPE_COUNT);
}

static extent any_size(grower *g) {
    int64_t size = ROLL(4) ? 1 + ROLL(6) : ROLL(70);
    switch (ROLL(32)) {
    case 0: return extent_floor_divide(g->s, extent_variable(g->s, ATOM_SIZE, 2 * size + ROLL(2)), 2);
    case 1: return extent_minimum(g->s, extent_variable(g->s, ATOM_SIZE, size + ROLL(2)), extent_of(size));
    case 2: return extent_maximum(g->s, extent_variable(g->s, ATOM_INTEGER, size - ROLL(2)), extent_of(size));
    default: return ROLL(8) ? extent_of(size) : extent_variable(g->s, ATOM_SIZE, size);
    }
}

static node *any_input(grower *g);

/* A body has its own nodes, and the rest have theirs. */
static bool is_in_reach(const grower *g, const node *n) {
    return has_type(n) && (g->depth ? n->id >= g->first_of_body : !(n->traits & TRAIT_BODY));
}

static node *recent_node(grower *g) {
    int count = g->graph->nodes.count;
    for (int at = ROLL(3) ? count - 1 : ROLL(count); at >= 0; at--)
        if (is_in_reach(g, g->graph->nodes.items[at])) return g->graph->nodes.items[at];
    return any_input(g);
}

static node *any_input(grower *g) {
    extent shape[MOST_AXES];
    int rank = ROLL(5);
    for (int i = 0; i < rank; i++) shape[i] = any_size(g);
    if (rank >= 2 && !ROLL(4)) {
        int64_t lengths[] = {ROLL(9), ROLL(3), ROLL(20), ROLL(5)};
        shape[0] = extent_variable(g->s, ATOM_COUNT, ROLL(COUNT_OF(lengths) + 1));
        shape[1 + ROLL(rank - 1)] = extent_ragged_variable(g->s, shape[0], lengths);
    }
    return ir_input(g->b, any_dtype(g), rank, shape);
}

static node *value_of_type(grower *g, lz_dtype dtype, int rank, const extent *shape) {
    for (int tries = 0; tries < 6; tries++) {
        node *n = g->graph->nodes.items[ROLL(g->graph->nodes.count)];
        if (is_in_reach(g, n) && n->rank == rank && !memcmp(shape_of(n), shape, sizeof *shape * rank))
            return ir_cast(g->b, n, dtype);
    }
    number value = kind_of(dtype) >= KIND_FLOAT ? (number){.real = ROLL(3)} : (number){.integer = ROLL(2)};
    switch (ROLL(8)) {
    case 0: return ir_constant(g->b, dtype, rank, shape, value);
    case 1: return ir_scalar(g->b, dtype, rank, shape, value);
    case 2: return ir_cast(g->b, ir_iota(g->b, LZ_INT64, rank, shape, ROLL(rank)), dtype);
    case 3:
    case 4: {
        axis_set kept = (axis_set)ROLL(1 << rank);
        extent sizes[LZ_MAX_RANK];
        int count = 0;
        for (int i = 0; i < rank; i++)
            if (has_axis(kept, i)) sizes[count++] = shape[i];
        return ir_broadcast(g->b, value_of_type(g, dtype, count, sizes), rank, shape, kept);
    }
    default: return ir_input(g->b, dtype, rank, shape);
    }
}

static node *shaped_like(grower *g, const node *x, lz_dtype dtype) {
    return value_of_type(g, dtype, x->rank, shape_of(x));
}

static void add_axis(grower *g, axis_map *map, int source, extent size, extent step) {
    if (map->rank == MOST_AXES) return;
    int last = map->rank++, place = ROLL(4) ? last : ROLL(map->rank);
    map->sizes[last] = map->sizes[place], map->steps[last] = map->steps[place];
    map->sources[last] = map->sources[place];
    map->sizes[place] = size, map->steps[place] = step, map->sources[place] = (int8_t)source;
}

/* Keeps, flips, selects, slices, splits or slides a window over each axis. */
static axis_map any_map(grower *g, const node *x) {
    axis_map map = {.source_rank = x->rank};
    for (int j = 0; j < x->rank; j++) {
        extent size = shape_of(x)[j];
        int start = ROLL(extent_hint(g->s, size)), rest = (int)extent_hint(g->s, size) - start, step = 1 + ROLL(3);
        switch (ROLL(10)) {
        case 0:
            map.starts[j] = extent_sub(g->s, size, 1);
            add_axis(g, &map, j, size, extent_of(-1));
            break;
        case 1: map.starts[j] = ROLL(2) ? extent_of(start) : extent_variable(g->s, ATOM_INTEGER, start); break;
        case 2:
        case 3:
            map.starts[j] = extent_of(start);
            add_axis(g, &map, j, extent_of(divide_up(1 + ROLL(rest), step)), extent_of(step));
            break;
        case 4:
            add_axis(g, &map, j, extent_of(start / step + 1), extent_of(step));
            add_axis(g, &map, j, extent_of(smaller(rest, 1 + ROLL(4))), extent_of(1));
            break;
        default: add_axis(g, &map, j, size, extent_of(1));
        }
    }
    if (!ROLL(6)) add_axis(g, &map, NO_AXIS, any_size(g), extent_of(0));
    return map;
}

/* ---- Random nodes. One that breaks a rule escapes. ---- */

static void add_pointwise(grower *g, node *x) {
    static const ir_op common[] = {OP_ADD, OP_SUB, OP_MUL, OP_MAX, OP_NEG};
    ir_op op = ROLL(2) ? common[ROLL(COUNT_OF(common))] : (ir_op)(OP_COPY + ROLL(OP_LE + 1 - OP_COPY));
    if (op == OP_BITCAST && kind_of(x->dtype) == KIND_FLOAT) op = OP_COPY; /* a NaN may have any bits */
    if (op == OP_WHERE) {
        node *condition = shaped_like(g, x, LZ_BOOL);
        ir_where(g->b, condition, x, shaped_like(g, x, x->dtype));
    } else if (op == OP_BITCAST && kind_of(x->dtype) == KIND_INTEGER && dtype_bytes(x->dtype) > 1) {
        ir_bitcast(g->b, x,
                   dtype_bytes(x->dtype) == 2   ? LZ_FLOAT16
                   : dtype_bytes(x->dtype) == 4 ? LZ_FLOAT32
                                                : LZ_FLOAT64);
    } else if (op_table[op].arity == 2) {
        ir_binary(g->b, op, x, shaped_like(g, x, x->dtype));
    } else {
        ir_unary(g->b, op, x);
    }
}

static void add_contraction(grower *g, node *x) {
    axis_set a = 0, b = 0, result = 0;
    extent sizes[LZ_MAX_RANK];
    int rank = 0, extra = ROLL(x->rank + 2);
    for (int axis = 0, own = 0; own < x->rank || axis == extra; axis++) {
        int role = axis == extra ? 2 : ROLL(3);
        extent size = axis == extra ? any_size(g) : shape_of(x)[own++];
        if (axis != extra) a |= axis_bit(axis);
        if (role != 0) b |= axis_bit(axis), sizes[rank++] = size;
        if (role != 1) result |= axis_bit(axis);
    }
    ir_contract(g->b, x, a, value_of_type(g, x->dtype, rank, sizes), b, result);
}

/* The rows are `x`, repeated along a new depth or not. Its first axis may be a batch of weights. */
static void add_quantized_product(grower *g, node *x) {
    static const lz_dtype scale_dtypes[] = {LZ_FLOAT32, LZ_FLOAT16, LZ_BFLOAT16};
    int blocks = 1 + ROLL(2), batch = x->rank && !ROLL(4);
    extent sizes[LZ_MAX_RANK];
    memcpy(sizes, shape_of(x), sizeof *sizes * x->rank);
    sizes[x->rank] = extent_of(blocks * PACKED_BLOCK);
    node *rows = ROLL(2) ? value_of_type(g, LZ_FLOAT32, x->rank + 1, sizes)
                         : ir_broadcast(g->b, ir_cast(g->b, x, LZ_FLOAT32), x->rank + 1, sizes, first_axes(x->rank));

    extent panels = extent_of(1 + ROLL(3)), lanes = extent_of(PACKED_PANEL);
    extent words[] = {sizes[0], panels, extent_of(blocks), extent_of(PACKED_LOW_BITS + ROLL(5)), lanes};
    extent scales[] = {sizes[0], panels, extent_of(1 << ROLL(3)), lanes};
    lz_dtype dtype = scale_dtypes[ROLL(COUNT_OF(scale_dtypes))];
    packed_weight w = {.is_signed = ROLL(2)};
    w.words = value_of_type(g, LZ_INT32, 4 + batch, words + !batch);
    w.scales = value_of_type(g, dtype, 3 + batch, scales + !batch);
    w.offsets = ROLL(2) ? shaped_like(g, w.scales, dtype) : NULL;
    ir_quantized_product(g->b, rows, &w);
}

static void add_indexing(grower *g, node *x, int axis) {
    extent shape[LZ_MAX_RANK];
    memcpy(shape, shape_of(x), sizeof *shape * x->rank);
    shape[axis] = any_size(g);
    node *index = value_of_type(g, LZ_INT64, x->rank, shape);
    if (x->rank && !ROLL(4)) index = ir_check(g->b, index, shape_of(x)[axis], axis);
    if (ROLL(2))
        ir_gather(g->b, x, index, axis);
    else
        ir_scatter(g->b, (ir_op)(OP_SCATTER + ROLL(5)), x, index, shaped_like(g, index, x->dtype), axis);
}

static void add_fft(grower *g, node *x, int axis) {
    fft_kind kind = (fft_kind)ROLL(FFT_KIND_COUNT);
    extent size = shape_of(x)[axis],
           length = kind == FFT_TO_REAL ? extent_sub(g->s, extent_mul(g->s, size, 2), 1 + ROLL(2)) : size;
    if (!is_ragged(g->s, size))
        ir_fft(g->b, ir_cast(g->b, x, kind == FFT_OF_REAL ? LZ_FLOAT32 : LZ_COMPLEX64), axis, kind, length);
}

/* The matrices are `x`, or squares that repeat its rows. */
static void add_linalg(grower *g, node *x) {
    linalg_method method = (linalg_method)ROLL(METHOD_COUNT);
    value_type square = type_of_node(x);
    square.shape[x->rank] = square.shape[x->rank - 1];
    node *a = ir_cast(g->b, x, method == METHOD_ROW_ORDER ? LZ_INT32 : ROLL(2) ? LZ_FLOAT32 : LZ_COMPLEX64);
    if (x->rank < MOST_AXES && ROLL(2)) a = ir_broadcast(g->b, a, x->rank + 1, square.shape, first_axes(x->rank));
    node *made = ir_linalg(g->b, method, (node *[]){a, shaped_like(g, a, a->dtype), a});
    ir_result(g->b, made, ROLL(method_table[method].result_count));
}

static void add_foreign(grower *g, node *x) {
    node *operands[] = {ir_cast(g->b, x, LZ_FLOAT32), shaped_like(g, x, LZ_FLOAT32)};
    ir_foreign(g->b, lz_foreign_find(x->rank && ROLL(2) ? "reverse" : "difference"), operands);
}

/* What a program's number arguments and the state of its random draws are made of. */
static void add_number(grower *g, node *x) {
    extent value = ROLL(3) ? extent_variable(g->s, ATOM_INTEGER, ROLL(9)) : any_size(g);
    node *n = ROLL(2) ? ir_extent(g->b, 0, shape_of(x), value)
                      : ir_scalar(g->b, LZ_INT64, 0, shape_of(x), (number){.integer = ROLL(9)});
    ir_binary(g->b, OP_ADD, x, ir_broadcast(g->b, ir_cast(g->b, n, x->dtype), x->rank, shape_of(x), 0));
}

static void add_requirement(grower *g, extent size) {
    extent other = any_size(g);
    g->s->records_guards = true;
    ROLL(2) ? extent_equal(g->s, size, other) : extent_at_most(g->s, other, size);
    g->s->records_guards = false;
}

static void add_node(grower *g);

/* Random nodes on the parameters, and then one of them that has the type of `like`. */
static node *body_output(grower *g, const node *like) {
    for (int turns = ROLL(3); turns >= 0; turns--) add_node(g);
    return ir_binary(g->b, OP_ADD, shaped_like(g, like, like->dtype), shaped_like(g, like, like->dtype));
}

static void count_down(grower *g, control *c) {
    node *first = ir_constant(g->b, LZ_UINT8, 0, NULL, (number){.integer = ROLL(256)});
    node *before = append_argument(g->b, c, CARRIED, first);
    node *left = ir_binary(g->b, OP_SHIFT_RIGHT, before, ir_constant_like(g->b, before, 2));
    c->outputs[0].items[parameter_index(before)] = left;
    c->condition = parameter_index(append_argument(g->b, c, CARRIED, ir_cast(g->b, first, LZ_BOOL)));
    c->outputs[0].items[c->condition] = ir_cast(g->b, left, LZ_BOOL);
}

static void add_control(grower *g, node *x) {
    control c = {(ir_op)(OP_CHECKPOINT + ROLL(4)), g->graph->arena, .is_reversed = ROLL(2)};
    node *flag = value_of_type(g, LZ_BOOL, 0, shape_of(x)), *other = recent_node(g);
    c.length = other->rank ? shape_of(other)[0] : extent_of(ROLL(4));
    c.is_reversed &= c.op == OP_SCAN;
    grower outer = *g;
    g->depth++;
    g->first_of_body = g->graph->nodes.count;
    append_argument(g->b, &c, CAPTURED, flag);
    append_argument(g->b, &c, c.op == OP_SCAN && other->rank ? SLICED : CAPTURED, other);
    append_argument(g->b, &c, is_loop(c.op) ? CARRIED : CAPTURED, x);
    if (is_loop(c.op)) c.outputs[0].items[0] = body_output(g, x);
    if (c.op == OP_WHILE)
        count_down(g, &c);
    else
        append_output(&c, (node *[]){body_output(g, x), c.op == OP_COND ? body_output(g, x) : NULL});
    g->depth = outer.depth;
    g->first_of_body = outer.first_of_body;
    node *made = ir_control(g->b, &c);
    if (g->depth) g->first_of_body = made->id; /* past the inner body's nodes */
    ir_result(g->b, made, c.op == OP_SCAN ? ROLL(2) : 0);
}

static void add_node(grower *g) {
    node *x = g->graph->nodes.count && ROLL(20) ? recent_node(g) : any_input(g);
    if (x->rank > MOST_AXES || !is_affordable(g->s, x)) return;
    int axis = ROLL(x->rank), kind = ROLL(20);
    axis_set axes = (axis_set)ROLL(1 << x->rank);
    if (kind < 3) {
        axis_map map = any_map(g, x);
        kind ? ir_view(g->b, x, &map) : ir_update(g->b, x, &map, value_of_type(g, x->dtype, map.rank, map.sizes));
    } else if (kind < 5) {
        node *reduced = ir_reduce(g->b, (ir_op)(OP_SUM + ROLL(4)), x, axes);
        if (kind == 3) ir_broadcast(g->b, reduced, x->rank, shape_of(x), first_axes(x->rank) & ~axes);
    } else if (kind < 7) {
        add_contraction(g, x);
    } else if (kind == 7) {
        ir_merge(g->b, x, axes >> 1);
    } else if (kind == 8) {
        ir_cast(g->b, x, any_dtype(g));
    } else if (kind == 9 && x->rank) {
        add_indexing(g, x, axis);
    } else if (kind == 10 && x->rank) {
        ROLL(2) ? ir_scan(g->b, (ir_op)(OP_CUMSUM + ROLL(4)), x, axis)
                : ir_argsort(g->b, x, axis, ROLL(2) ? extent_of(1) : shape_of(x)[axis], ROLL(2));
    } else if (kind == 18 && x->rank) {
        ROLL(2) ? add_fft(g, x, axis) : add_linalg(g, x);
    } else if (kind == 11) {
        add_foreign(g, x);
    } else if (kind == 12) {
        add_number(g, x);
    } else if (kind == 13 && x->rank) {
        add_requirement(g, shape_of(x)[axis]);
    } else if (kind == 19 && x->rank < MOST_AXES) {
        add_quantized_product(g, x);
    } else if (kind == 14 && g->depth < 2) {
        add_control(g, x);
    } else {
        add_pointwise(g, x);
    }
}

static void add_verified_node(void *state) {
    grower *g = state;
    int first = g->graph->nodes.count;
    g->depth = 0;
    add_node(g);
    for (int i = first; i < g->graph->nodes.count; i++) {
        verify_node(g->s, g->graph->nodes.items[i]);
        if (!is_affordable(g->s, g->graph->nodes.items[i])) fail(g->b->failure, LZ_ERROR_LIMIT, "too large");
    }
}

static void choose_outputs(void *state) {
    grower *g = state;
    int count = g->graph->nodes.count;
    node **nodes = g->graph->nodes.items;
    bool *is_overwritten = ARENA_NEW(g->graph->arena, bool, count);
    for (int i = count - 1; i >= 0; i--) {
        if ((i < count - 1 && ROLL(8)) || !has_type(nodes[i]) || nodes[i]->traits & TRAIT_BODY) continue;
        node *target = nodes[ROLL(count)];
        if (ROLL(2))
            for (target = nodes[i]; target->arity;) target = target->operands[0];
        bool fits = target->op == OP_INPUT && !is_overwritten[target->id] && target->dtype == nodes[i]->dtype &&
                    extent_is(shape_volume(g->s, target->rank, shape_of(target)),
                              shape_volume(g->s, nodes[i]->rank, shape_of(nodes[i])));
        is_overwritten[target->id] |= fits;
        LIST_PUSH(g->graph->arena, g->graph->outputs, (graph_output){nodes[i], fits ? target : NULL});
    }
}

static void grow(parsed *p, unsigned seed) {
    grower *g = &(grower){&p->builder, &p->builder.base, &p->symbols, seed};
    int *count = &p->builder.nodes.count;
    if (*count >= MOST_NODES / 2 || !ROLL(4)) *count = ROLL(*count);
    for (int turns = 1 + ROLL(12); turns > 0; turns--) {
        int before = *count;
        if (!attempt(&p->failure, add_verified_node, g)) *count = before;
        p->failure.status = LZ_OK;
    }
    p->builder.outputs.count = 0;
    attempt(&p->failure, choose_outputs, g);
    p->graph = graph_builder_graph(&p->builder);
}

size_t mutate_graph(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    if (roll(&seed, 2)) return LLVMFuzzerMutate(data, size, capacity);
    parsed p;
    if (!parse(&p, data, size) || !roll(&seed, 8)) {
        discard(&p);
        parse(&p, "lazuli 1", strlen("lazuli 1"));
    }
    grow(&p, seed);
    text out = {0};
    (roll(&seed, 2) ? graph_print : graph_print_guarded)(&out, &p.graph);
    if ((size_t)out.length <= capacity) memcpy(data, out.data, size = (size_t)out.length);
    text_free(&out);
    discard(&p);
    return size;
}
