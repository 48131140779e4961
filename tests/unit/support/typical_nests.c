#include "tests/unit/support/typical_nests.h"

#include <stdlib.h>

struct typical_body {
    nest_builder *b;
    const typical_nest *t;
};

static nest_access access_of(const typical_nest *t, int pointer) {
    nest_access access = {.dtype = t->dtype, .pointer = pointer};
    for (int loop = 0; loop < TYPICAL_LOOPS && t->sizes[loop]; loop++) {
        int64_t stride = t->strides[pointer][loop];
        access.strides[loop] = (nest_int){stride, NO_PARAMETER};
        if (stride < 0) access.offset -= stride * (t->sizes[loop] - 1);
    }
    return access;
}

int64_t typical_extent(const typical_nest *t, int pointer) {
    int64_t extent = 1;
    for (int loop = 0; loop < TYPICAL_LOOPS && t->sizes[loop]; loop++)
        extent += llabs(t->strides[pointer][loop]) * (t->sizes[loop] - 1);
    return extent;
}

static element cast(typical_body *p, element x, lz_dtype dtype) {
    return x.dtype == dtype ? x : nest_apply(p->b, OP_CAST, dtype, &x);
}

static element load(typical_body *p, int pointer) {
    nest_access access = access_of(p->t, pointer);
    return cast(p, nest_load(p->b, &access, NO_ELEMENT), widened(p->t->dtype));
}

static void store_to(typical_body *p, int pointer, element x) {
    nest_access access = access_of(p->t, pointer);
    nest_store(p->b, &access, NO_ELEMENT, cast(p, x, p->t->dtype));
}

static element unary(typical_body *p, ir_op op, element x) {
    return nest_apply(p->b, op, x.dtype, &x);
}

static element binary(typical_body *p, ir_op op, element x, element y) {
    return nest_apply(p->b, op, x.dtype, (element[]){x, y});
}

static element with(typical_body *p, ir_op op, element x, double y) {
    return binary(p, op, x, nest_constant(p->b, x.dtype, (number){.real = y}));
}

static element gelu(typical_body *p, element x) {
    return binary(p, OP_MUL, with(p, OP_MUL, x, 0.5), with(p, OP_ADD, unary(p, OP_ERF, with(p, OP_MUL, x, 0.7071)), 1));
}

static element dot(typical_body *p) {
    return nest_dot(p->b, load(p, 1), load(p, 2));
}

static void copy(typical_body *p) {
    store_to(p, 0, load(p, 1));
}

static void add_in_place(typical_body *p) {
    store_to(p, 0, binary(p, OP_ADD, load(p, 0), load(p, 1)));
}

static void divide(typical_body *p) {
    store_to(p, 0, binary(p, OP_DIV, load(p, 1), load(p, 2)));
}

static void biased_gelu(typical_body *p) {
    store_to(p, 0, gelu(p, binary(p, OP_ADD, load(p, 1), load(p, 2))));
}

static void product(typical_body *p) {
    store_to(p, 0, dot(p));
}

static void scaled_product(typical_body *p) {
    store_to(p, 0, binary(p, OP_ADD, with(p, OP_MUL, dot(p), 2), with(p, OP_MUL, load(p, 3), 0.5)));
}

static void dense_layer(typical_body *p) {
    store_to(p, 0, unary(p, OP_TANH, binary(p, OP_ADD, dot(p), load(p, 3))));
}

static void sum(typical_body *p) {
    store_to(p, 0, nest_reduce(p->b, OP_SUM, load(p, 1)));
}

static void range(typical_body *p) {
    store_to(p, 0, binary(p, OP_SUB, nest_reduce(p->b, OP_AMAX, load(p, 1)), nest_reduce(p->b, OP_AMIN, load(p, 2))));
}

static void exponentials(typical_body *p) {
    element x = unary(p, OP_EXP, binary(p, OP_SUB, load(p, 1), load(p, 2)));
    store_to(p, 0, x);
    store_to(p, 3, nest_reduce(p->b, OP_SUM, x));
}

static void running_sum(typical_body *p) {
    store_to(p, 0, nest_reduce(p->b, OP_CUMSUM, load(p, 1)));
}

static element load_coordinate(typical_body *p, int pointer, int axis) {
    nest_access access = access_of(p->t, pointer);
    access.offset = axis;
    access.strides[0].value = 0;
    return nest_load(p->b, &access, NO_ELEMENT);
}

static void attraction(typical_body *p) {
    element square = nest_constant(p->b, p->t->dtype, (number){.real = 0.01});
    for (int axis = 0; axis < 3; axis++) {
        element side = binary(p, OP_SUB, load_coordinate(p, 1, axis), load_coordinate(p, 2, axis));
        square = binary(p, OP_ADD, square, binary(p, OP_MUL, side, side));
    }
    element gap = binary(p, OP_SUB, load(p, 1), load(p, 2)), inverse = unary(p, OP_RSQRT, square);
    element cube = binary(p, OP_MUL, binary(p, OP_MUL, inverse, inverse), inverse);
    store_to(p, 0, nest_dot(p->b, gap, binary(p, OP_MUL, cube, load(p, 3))));
}

static void rare_calls(typical_body *p) {
    element x = load(p, 1), huge = with(p, OP_MUL, x, 1e6), zero_or_more = with(p, OP_MAX, x, 0);
    element inverse = with(p, OP_MIN, unary(p, OP_RSQRT, zero_or_more), 9);
    store_to(p, 0, binary(p, OP_ADD, binary(p, OP_ATAN2, unary(p, OP_SIN, huge), x), inverse));
}

static void roundings(typical_body *p) {
    element x = with(p, OP_MUL, load(p, 1), 4), total = unary(p, OP_SQRT, unary(p, OP_ABS, x));
    for (ir_op op = OP_FLOOR; op <= OP_TRUNC; op++)
        total = binary(p, OP_ADD, with(p, OP_MUL, total, 3), unary(p, op, x));
    store_to(p, 0, binary(p, OP_ADD, total, cast(p, cast(p, cast(p, total, LZ_FLOAT16), LZ_INT16), x.dtype)));
}

static void indirection(typical_body *p) {
    element index = cast(p, nest_index(p->b, LZ_INT32, 0), LZ_INT64);
    element last = nest_constant(p->b, LZ_INT64, (number){.integer = p->t->sizes[0] - 1});
    nest_access flat[2] = {access_of(p->t, 0), access_of(p->t, 1)};
    flat[0].strides[0].value = flat[1].strides[0].value = 0;
    element is_first = nest_apply(p->b, OP_LT, LZ_BOOL, (element[]){load(p, 2), load(p, 3)});
    element from = nest_apply(p->b, OP_WHERE, LZ_INT64, (element[]){is_first, index, last});
    nest_store(p->b, &flat[0], binary(p, OP_SUB, last, index), nest_load(p->b, &flat[1], from));
}

static void logic(typical_body *p) {
    store_to(p, 0, binary(p, OP_XOR, unary(p, OP_NOT, load(p, 0)), binary(p, OP_AND, load(p, 1), load(p, 2))));
}

static void remainders(typical_body *p) {
    element x = load(p, 1), y = load(p, 2), is_small = nest_apply(p->b, OP_LT, LZ_BOOL, (element[]){x, y});
    element dividend = nest_apply(p->b, OP_WHERE, x.dtype, (element[]){is_small, with(p, OP_MUL, x, 1e20), x});
    store_to(p, 0, binary(p, OP_REM, dividend, y));
}

/* Pairs of rows land on the same row, where each is scaled by its column's number, so their order shows. */
static void scattered_rows(typical_body *p) {
    int loop = p->t->parallel_count;
    element row = nest_index(p->b, LZ_INT64, loop), x = cast(p, nest_index(p->b, LZ_INT32, loop - 1), p->t->dtype);
    nest_access to = access_of(p->t, 0);
    element even = binary(p, OP_AND, row, nest_constant(p->b, LZ_INT64, (number){.integer = -2}));
    element offset = binary(p, OP_MUL, even, nest_integer(p->b, to.strides[loop]));
    to.strides[loop].value = 0;
    nest_store(p->b, &to, offset, binary(p, OP_ADD, binary(p, OP_MUL, nest_load(p->b, &to, offset), x), load(p, 1)));
}

/* clang-format off */
const typical_nest typical_nests[] = {
    {"gelu", biased_gelu, LZ_FLOAT32, {8, 768}, 2, {{768, 1}, {768, 1}, {0, 1}}},
    {"short gelu rows", biased_gelu, LZ_FLOAT32, {101, 10}, 2, {{10, 1}, {10, 1}, {0, 1}}},
    {"unaligned rows", add_in_place, LZ_FLOAT32, {7, 510}, 2, {{512, 1}, {528, 1}}},
    {"run-time rows", add_in_place, LZ_BFLOAT16, {7, 93}, 2, {{100, 1}, {93, 1}}, .run_time_sizes = 3},
    {"division", divide, LZ_INT32, {21}, 1, {{1}, {1}, {1}}},
    {"rare calls", rare_calls, LZ_FLOAT32, {23}, 1, {{1}, {1}}},
    {"scalar calls", rare_calls, LZ_FLOAT32, {9, 2}, 2, {{2, 1}, {1, 0}}},
    {"roundings", roundings, LZ_FLOAT32, {13}, 1, {{1}, {1}}},
    {"scalar roundings", roundings, LZ_FLOAT64, {9, 2}, 2, {{2, 1}, {1, 0}}},
    {"indirection", indirection, LZ_FLOAT32, {29}, 1, {{1}, {1}, {1}, {1}}},
    {"narrow indirection", indirection, LZ_INT8, {29}, 1, {{1}, {1}, {1}, {1}}},
    {"remainders", remainders, LZ_FLOAT32, {45}, 1, {{1}, {1}, {1}}},
    {"logic", logic, LZ_BOOL, {3, 333}, 2, {{333, 1}, {340, 1}, {1, 0}}},
    {"run-time logic", logic, LZ_BOOL, {300}, 1, {{1}, {1}, {1}}, .run_time_sizes = 1},
    {"scattered rows", scattered_rows, LZ_FLOAT32, {2, 75, 5}, 2, {{750, 2, 150}, {375, 1, 75}}},
    {"run-time scattered rows", scattered_rows, LZ_FLOAT64, {70, 5}, 1, {{1, 70}, {1, 70}}, .run_time_sizes = 3},
    {"reversed load", copy, LZ_INT16, {45}, 1, {{1}, {-1}}},
    {"reversed store", add_in_place, LZ_FLOAT64, {45}, 1, {{-1}, {1}}},
    {"every other", add_in_place, LZ_FLOAT32, {301}, 1, {{2}, {7}}},
    {"every third", add_in_place, LZ_UINT8, {35}, 1, {{3}, {4}}},
    {"to planes", copy, LZ_UINT8, {14, 3, 16, 16}, 4, {{768, 256, 16, 1}, {48, 1, 672, 3}}},
    {"from planes", copy, LZ_FLOAT16, {3, 333}, 2, {{1, 3}, {333, 1}}},
    {"transposed load", copy, LZ_FLOAT32, {64, 64}, 2, {{64, 1}, {1, 64}}},
    {"transposed store", add_in_place, LZ_INT64, {13, 27}, 2, {{1, 15}, {27, 1}}},
    {"run-time transpose", copy, LZ_BOOL, {37, 21}, 2, {{21, 1}, {1, 37}}, .run_time_sizes = 3},
    {"product", product, LZ_FLOAT32, {48, 64, 64}, 2, {{64, 1}, {64, 0, 1}, {0, 1, 64}}},
    {"odd product", dense_layer, LZ_FLOAT32, {37, 37, 32}, 2, {{37, 1}, {32, 0, 1}, {0, 1, 37}, {0, 1}}},
    {"run-time product", product, LZ_FLOAT32, {59, 32, 128}, 2, {{32, 1}, {128, 0, 1}, {0, 1, 32}}, .run_time_sizes = 1},
    {"short run-time sums", product, LZ_FLOAT32, {16, 32, 40}, 2, {{32, 1}, {40, 0, 1}, {0, 1, 32}}, 0, true, 4},
    {"long run-time sums", product, LZ_FLOAT32, {2, 19, 300}, 2, {{19, 1}, {300, 0, 1}, {0, 1, 19}}, 0, true, 4},
    {"tiny product", product, LZ_FLOAT64, {6, 6, 6}, 2, {{6, 1}, {6, 0, 1}, {0, 1, 6}}},
    {"tiny transposed product", product, LZ_FLOAT64, {6, 6, 6}, 2, {{6, 1}, {6, 0, 1}, {0, 6, 1}}},
    {"batched products", scaled_product, LZ_FLOAT32, {16, 12, 12, 12}, 3,
     {{144, 12, 1}, {144, 12, 0, 1}, {144, 0, 12, 1}, {144, 12, 1}}},
    {"transposed product", product, LZ_FLOAT32, {24, 32, 133}, 2, {{32, 1}, {133, 0, 1}, {0, 133, 1}}, .cascades = true},
    {"vector by matrix", product, LZ_FLOAT32, {256, 700}, 1, {{1}, {0, 1}, {1, 300}}, .cascades = true},
    {"weighted values", product, LZ_FLOAT32, {64, 101}, 1, {{1}, {0, 1}, {1, 64}}},
    {"dense layer", dense_layer, LZ_FLOAT32, {128, 64}, 1, {{1}, {0, 1}, {64, 1}, {1}}, 16},
    {"wide dense layer", dense_layer, LZ_FLOAT32, {43, 128}, 1, {{1}, {0, 1}, {128, 1}, {1}}, 64},
    {"scores", product, LZ_FLOAT32, {2, 77, 64}, 2, {{77, 1}, {64, 0, 1}, {0, 64, 1}}, 16, .run_time_sizes = 2},
    {"weighted coordinates", product, LZ_FLOAT32, {9, 3, 500}, 2, {{3, 1}, {500, 0, 1}, {0, 1, 3}}, 16},
    {"shared outer rows", dense_layer, LZ_FLOAT32, {11, 2, 70}, 2, {{2, 1}, {0, 140, 2}, {70, 0, 1}, {1}}, 16},
    {"integer scores", product, LZ_INT64, {7, 19}, 1, {{1}, {0, 1}, {19, 1}}, 8},
    {"last layer", dense_layer, LZ_FLOAT32, {12, 128}, 1, {{1}, {0, 1}, {128, 1}, {1}}, 16},
    {"long sums", sum, LZ_FLOAT32, {5, 4500}, 1, {{1}, {4500, 1}}, 32, true, 3},
    {"column sums", sum, LZ_FLOAT32, {5, 40}, 1, {{1}, {1, 5}}, 8},
    {"ranges", range, LZ_FLOAT32, {32, 128}, 1, {{1}, {128, 1}, {128, 1}}, 32},
    {"shared minimum", range, LZ_FLOAT64, {11, 3, 21}, 1, {{1}, {63, 21, 1}, {0, 21, 1}}, 16, .run_time_sizes = 4},
    {"softmax", exponentials, LZ_FLOAT32, {32, 128}, 1, {{128, 1}, {128, 1}, {1}, {1}}, 64},
    {"running sums", running_sum, LZ_FLOAT32, {100, 7}, 1, {{7, 1}, {7, 1}}},
    {"attraction", attraction, LZ_FLOAT32, {3, 128, 100}, 2, {{1, 3}, {1, 3}, {1, 0, 3}, {0, 0, 1}}},
};
/* clang-format on */

const int typical_nest_count = COUNT_OF(typical_nests);

nest *build_typical_nest(arena *a, const typical_nest *t) {
    nest loops = {.parallel_count = t->parallel_count, .partials = t->partials, .cascades = t->cascades};
    for (int i = 0; i < TYPICAL_LOOPS && t->sizes[i]; i++)
        loops.sizes[loops.loop_count++] = (nest_int){t->sizes[i], has_axis(t->run_time_sizes, i) ? i : NO_PARAMETER};
    loops.vector_loop = (t->partials ? loops.loop_count : loops.parallel_count) - 1;
    typical_body p = {nest_begin(a, &loops), t};
    t->body(&p);
    return nest_end(p.b, a, TYPICAL_POINTERS, t->run_time_sizes ? TYPICAL_LOOPS : 0);
}
