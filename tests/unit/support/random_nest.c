#include "tests/unit/support/random_nest.h"

#include <math.h>
#include <stdlib.h>

#include "kernels/loop/float_bits.h"

enum { MOST_VALUES = 64, MOST_ITERATIONS = 12000, TABLE_ROWS = 8 };

typedef struct generator {
    uint64_t state;
    random_nest result;
    nest loops;
    nest_builder *b;
    lz_dtype usual_dtype;
    int pointer_count, parameter_count, value_count;
    element values[MOST_VALUES];
} generator;

static int below(generator *g, int bound) {
    g->state += UINT64_C(0x9e3779b97f4a7c15);
    return (int)(hash_word(hash_word(0, g->state), 1) % (uint64_t)bound);
}

static bool one_in(generator *g, int odds) {
    return below(g, odds) == 0;
}

static nest_int maybe_parameter(generator *g, int64_t value, int odds) {
    if (!one_in(g, odds)) return (nest_int){value, NO_PARAMETER};
    g->result.parameters[g->parameter_count] = value;
    return (nest_int){value, g->parameter_count++};
}

static lz_dtype some_dtype(generator *g) {
    return one_in(g, 4) ? (lz_dtype)below(g, DTYPE_COUNT) : g->usual_dtype;
}

static element cast(generator *g, element x, lz_dtype dtype) {
    return nest_apply(g->b, OP_CAST, dtype, &x);
}

/* Mostly a recent one, so that chains grow long. */
static element some_value(generator *g) {
    return g->values[g->value_count - 1 - below(g, one_in(g, 3) ? g->value_count : (int)smaller(g->value_count, 2))];
}

static void choose_loops(generator *g, bool may_vectorize_ordered) {
    static const int sizes[] = {1, 2, 3, 5, 7, 12, 16, 17, 32, 48, 65, 130, 256, 300, 1100, 2500, 9000};
    nest *n = &g->loops;
    n->loop_count = below(g, 5);
    n->parallel_count = one_in(g, 3) ? n->loop_count : below(g, n->loop_count + 1);
    for (int i = 0, first = below(g, 4), room = MOST_ITERATIONS; i < n->loop_count; i++) {
        int size = sizes[below(g, COUNT_OF(sizes))], loop = (first + i) % n->loop_count;
        if (size > room) size = 1 + below(g, room);
        room /= size;
        n->sizes[loop] = one_in(g, 40) ? maybe_parameter(g, 0, 1) : maybe_parameter(g, size, 3);
    }
    bool is_ordered = may_vectorize_ordered && n->parallel_count < n->loop_count && one_in(g, 2);
    n->vector_loop = is_ordered ? n->loop_count - 1 : one_in(g, 5) ? NO_LOOP : n->parallel_count - 1;
    n->partials = is_ordered ? 8 << below(g, 4) : 0;
    n->cascades = one_in(g, 2);
}

/* A new pointer's elements, laid out over `loops` with no overlap, `copies` times. `span` gets the size of one. */
static nest_access new_access(generator *g, lz_dtype dtype, axis_set loops, int copies, int64_t *span) {
    nest_access a = {.dtype = dtype, .pointer = g->pointer_count++, .streams = g->result.seed % 2};
    int count = g->loops.loop_count, turn = one_in(g, 2) ? 0 : below(g, 4);
    bool is_plain = !one_in(g, 3);
    int64_t stride = is_plain ? 1 : 1 + below(g, 3), extent = 1;
    for (int i = count - 1; i >= 0; i--) {
        int loop = (i + turn) % count;
        int64_t size = larger(g->loops.sizes[loop].value, 1), step = has_axis(loops, loop) ? stride : 0;
        bool is_reversed = !is_plain && one_in(g, 6);
        a.strides[loop] = (nest_int){is_reversed ? -step : step, NO_PARAMETER};
        if (step && kind_of(dtype) != KIND_COMPLEX) a.strides[loop] = maybe_parameter(g, a.strides[loop].value, 8);
        if (is_reversed) a.offset += step * (size - 1);
        extent += step * (size - 1);
        if (step) stride = extent + (is_plain ? 0 : below(g, 3));
    }
    g->result.dtypes[a.pointer] = dtype;
    g->result.extents[a.pointer] = extent * copies;
    if (span) *span = extent;
    return a;
}

/* The offset of one of TABLE_ROWS copies. */
static element some_offset(generator *g, int64_t span) {
    element row[] = {cast(g, some_value(g), LZ_INT64), nest_integer(g->b, (nest_int){TABLE_ROWS - 1, NO_PARAMETER})};
    element scaled[] = {nest_apply(g->b, OP_AND, LZ_INT64, row), nest_integer(g->b, maybe_parameter(g, span, 2))};
    return nest_apply(g->b, OP_MUL, LZ_INT64, scaled);
}

static element some_load(generator *g, axis_set allowed) {
    axis_set loops = one_in(g, 2) ? allowed : allowed & (axis_set)below(g, 16);
    bool gathers = g->value_count && one_in(g, 5);
    int64_t span;
    nest_access a = new_access(g, some_dtype(g), loops, gathers ? TABLE_ROWS : 1, &span);
    return nest_load(g->b, &a, gathers ? some_offset(g, span) : NO_ELEMENT);
}

static element some_leaf(generator *g, axis_set allowed) {
    lz_dtype dtype = some_dtype(g);
    int loop = below(g, 6), value = below(g, 9) - 3;
    if (has_axis(allowed, loop)) return nest_index(g->b, one_in(g, 2) ? LZ_INT32 : LZ_INT64, loop);
    if (one_in(g, 4)) return nest_integer(g->b, maybe_parameter(g, value, 1));
    return nest_constant(g->b, dtype,
                         kind_of(dtype) < KIND_FLOAT ? (number){.integer = value} : (number){.real = value * 0.75, 1});
}

/* Complex functions are left out: they copy signs from NaNs, whose bits a nest does not fix. */
static bool is_usable(ir_op op, lz_dtype dtype) {
    if (!is_pointwise(op) || !(op_table[op].kinds >> kind_of(dtype) & 1)) return false;
    if (kind_of(dtype) == KIND_COMPLEX) return op_table[op].cost < 16;
    return op == OP_RANDOM    ? dtype == LZ_INT64
           : op == OP_COMPLEX ? !is_half(dtype)
                              : op != OP_POW || (dtype != LZ_INT64 && dtype != LZ_UINT64);
}

static element some_operation(generator *g) {
    lz_dtype dtype = one_in(g, 2) ? some_value(g).dtype : g->usual_dtype;
    element operands[3];
    for (int k = 0; k < 3; k++) operands[k] = cast(g, some_value(g), dtype);
    ir_op op = one_in(g, 3) ? OP_ADD : OP_INPUT;
    while (!is_usable(op, dtype)) op = (ir_op)below(g, OP_COUNT);
    if (op == OP_WHERE) operands[0] = cast(g, operands[0], LZ_BOOL);
    if (op == OP_REAL || op == OP_IMAG || op == OP_ABS) dtype = real_dtype(dtype);
    if (op == OP_COMPLEX) dtype = complex_dtype(dtype);
    if (op == OP_BITCAST) {
        static const lz_dtype floats[] = {LZ_FLOAT16, LZ_BFLOAT16, LZ_FLOAT32, LZ_FLOAT64};
        dtype = floats[below(g, COUNT_OF(floats))]; /* never from a float, since a NaN may have any bits */
        operands[0] = cast(g, operands[0], unsigned_dtype(dtype_bytes(dtype)));
    }
    if (op == OP_CAST) dtype = (lz_dtype)below(g, DTYPE_COUNT);
    return nest_apply(g->b, op, op_table[op].class == CLASS_COMPARE ? LZ_BOOL : dtype, operands);
}

static void push(generator *g, element x) {
    g->values[g->value_count++] = x;
}

static void compute(generator *g, axis_set allowed) {
    for (int i = 1 + below(g, 3); i > 0; i--) push(g, some_load(g, allowed));
    for (int i = one_in(g, 4) ? 0 : below(g, 8); i > 0; i--) {
        if (one_in(g, 4)) push(g, some_leaf(g, allowed));
        push(g, some_operation(g));
    }
}

static void store(generator *g, axis_set loops, element x) {
    nest_access a = new_access(g, x.dtype, loops, 1, NULL);
    if (one_in(g, 4)) {
        element old = nest_load(g->b, &a, NO_ELEMENT);
        x = nest_apply(g->b, OP_ADD, x.dtype, (element[]){old, x});
        push(g, old);
    }
    nest_store(g->b, &a, NO_ELEMENT, x);
}

static void scatter(generator *g) {
    int64_t span;
    element x = some_value(g);
    nest_access a = new_access(g, x.dtype, first_axes(g->loops.parallel_count), TABLE_ROWS, &span);
    element offset = some_offset(g, span);
    ir_op op = one_in(g, 4) ? OP_MUL : OP_ADD;
    if (!one_in(g, 3)) x = nest_apply(g->b, op, x.dtype, (element[]){nest_load(g->b, &a, offset), x});
    nest_store(g->b, &a, offset, x);
}

static element some_reduction(generator *g) {
    static const ir_op ops[] = {OP_SUM, OP_SUM, OP_PROD, OP_AMAX, OP_AMIN};
    element x = some_value(g);
    ir_op op = ops[below(g, COUNT_OF(ops))];
    if (one_in(g, 2) && op_table[op].kinds >> kind_of(x.dtype) & 1) return nest_reduce(g->b, op, x);
    return nest_dot(g->b, x, cast(g, some_value(g), x.dtype));
}

random_nest make_random_nest(arena *a, uint64_t seed) {
    generator state = {.state = hash_word(1, seed), .result.seed = seed}, *g = &state;
    bool is_sequential = one_in(g, 4);
    g->usual_dtype = one_in(g, 2) ? LZ_FLOAT32 : (lz_dtype)below(g, DTYPE_COUNT);
    choose_loops(g, !is_sequential);
    g->b = nest_begin(a, &g->loops);
    axis_set all = first_axes(g->loops.loop_count), parallel = first_axes(g->loops.parallel_count);
    compute(g, all);
    if (all != parallel && is_sequential) {
        if (one_in(g, 2))
            scatter(g);
        else
            store(g, all, nest_reduce(g->b, OP_CUMSUM, some_value(g)));
    } else if (all != parallel) {
        if (one_in(g, 3)) store(g, all, some_value(g));
        element first = some_reduction(g), second = one_in(g, 3) ? some_reduction(g) : first;
        g->value_count = 0;
        push(g, second);
        push(g, first);
        store(g, parallel, first);
        if (one_in(g, 2)) compute(g, parallel);
    }
    if (all == parallel || !is_sequential)
        for (int i = 1 + one_in(g, 3); i > 0; i--) store(g, parallel, some_value(g));
    g->result.nest = nest_end(g->b, a, g->pointer_count, g->parameter_count);
    return g->result;
}

void fill_random(const random_nest *r, int pointer, void *data) {
    static const double edges[] = {0, -0.0, 1, -1, INFINITY, -INFINITY, NAN, 1e-40, 3e38, -70000, 0.5};
    generator g = {.state = hash_word(r->seed, (uint64_t)pointer)};
    lz_dtype part = real_dtype(r->dtypes[pointer]);
    int edge_odds = one_in(&g, 3) ? 30 : 1 << 30;
    for (int64_t i = 0; i < r->extents[pointer] * dtype_bytes(r->dtypes[pointer]) / dtype_bytes(part); i++) {
        bool is_edge = one_in(&g, edge_odds);
        double x = is_edge ? edges[below(&g, COUNT_OF(edges))] : below(&g, 1 << 30) * 0x1p-27 - 4;
        int64_t integer = is_edge ? (int64_t)g.state : below(&g, 19) - 9;
        switch (part) {
        case LZ_BOOL: ((uint8_t *)data)[i] = integer & 1; break;
        case LZ_UINT8:
        case LZ_INT8: ((uint8_t *)data)[i] = (uint8_t)integer; break;
        case LZ_UINT16:
        case LZ_INT16: ((int16_t *)data)[i] = (int16_t)integer; break;
        case LZ_UINT32:
        case LZ_INT32: ((int32_t *)data)[i] = (int32_t)integer; break;
        case LZ_UINT64:
        case LZ_INT64: ((int64_t *)data)[i] = integer; break;
        case LZ_FLOAT16: ((uint16_t *)data)[i] = f16_of_f32((float)x); break;
        case LZ_BFLOAT16: ((uint16_t *)data)[i] = bf16_of_f32((float)x); break;
        case LZ_FLOAT32: ((float *)data)[i] = (float)x; break;
        default: ((double *)data)[i] = x;
        }
    }
}
