#include "tests/unit/support/nest_reference.h"

#include <math.h>
#include <stdlib.h>

#include "kernels/cpu/interpreter.h"
#include "kernels/loop/float_bits.h"

/* Floats of both widths are held as doubles, and bools and integers as int64. */
typedef union lane {
    int64_t i;
    double f;
} lane;

typedef struct running {
    lane partials[NEST_MAX_PARTIALS];
    double totals[NEST_MAX_PARTIALS];
} running;

typedef struct evaluator {
    const nest *n;
    char *const *pointers;
    const int64_t *parameters;
    int64_t indices[NEST_MAX_LOOPS];
    int partials;
    lane *values;
    running *states;
} evaluator;

static int64_t value_of(const evaluator *e, nest_int x) {
    return x.parameter == NO_PARAMETER ? x.value : e->parameters[x.parameter];
}

static lane integer(lane_type type, uint64_t x) {
    return (lane){.i = type == LANE_I32 ? (int32_t)x : (int64_t)x};
}

static lane real(lane_type type, double x) {
    return (lane){.f = type == LANE_F32 ? (float)x : x};
}

static lane of_bits(lane_type type, uint64_t bits) {
    if (type < LANE_F32) return integer(type, bits);
    return (lane){.f = type == LANE_F32 ? f32_of_bits((uint32_t)bits) : f64_of_bits(bits)};
}

static lane read_element(lz_dtype dtype, const void *at) {
    switch (dtype) {
    case LZ_BOOL: return (lane){.i = *(const uint8_t *)at != 0};
    case LZ_UINT8: return (lane){.i = *(const uint8_t *)at};
    case LZ_UINT16: return (lane){.i = *(const uint16_t *)at};
    case LZ_INT8: return (lane){.i = *(const int8_t *)at};
    case LZ_INT16: return (lane){.i = *(const int16_t *)at};
    case LZ_UINT32:
    case LZ_INT32: return (lane){.i = *(const int32_t *)at};
    case LZ_UINT64:
    case LZ_INT64: return (lane){.i = *(const int64_t *)at};
    case LZ_FLOAT16: return (lane){.f = f32_of_f16(*(const uint16_t *)at)};
    case LZ_BFLOAT16: return (lane){.f = f32_of_bf16(*(const uint16_t *)at)};
    case LZ_FLOAT32: return (lane){.f = *(const float *)at};
    default: return (lane){.f = *(const double *)at};
    }
}

static void write_element(lz_dtype dtype, void *at, lane x) {
    if (dtype == LZ_FLOAT16) x.i = f16_of_f32((float)x.f);
    if (dtype == LZ_BFLOAT16) x.i = bf16_of_f32((float)x.f);
    if (dtype == LZ_FLOAT32) x.i = bits_of_f32((float)x.f);
    switch (dtype_bytes(dtype)) {
    case 1: *(uint8_t *)at = (uint8_t)x.i; break;
    case 2: *(uint16_t *)at = (uint16_t)x.i; break;
    case 4: memcpy(at, &(uint32_t){(uint32_t)x.i}, 4); break;
    default: memcpy(at, &x, 8);
    }
}

int64_t first_difference(lz_dtype dtype, const void *a, const void *b, int64_t count) {
    lz_dtype part = real_dtype(dtype);
    int64_t bytes = dtype_bytes(part);
    for (int64_t at = 0; at < count * dtype_bytes(dtype); at += bytes) {
        const char *x = (const char *)a + at, *y = (const char *)b + at;
        bool are_nans = kind_of(part) == KIND_FLOAT && isnan(read_element(part, x).f) && isnan(read_element(part, y).f);
        if (!are_nans && memcmp(x, y, (size_t)bytes)) return at / dtype_bytes(dtype);
    }
    return -1;
}

static char *address_of(const evaluator *e, const nest_instruction *in) {
    const nest_access *a = &e->n->accesses[in->immediate];
    int64_t offset = a->offset + (in->operands[0] == NO_INSTRUCTION ? 0 : e->values[in->operands[0]].i);
    for (int loop = 0; loop < e->n->loop_count; loop++) offset += e->indices[loop] * value_of(e, a->strides[loop]);
    return e->pointers[a->pointer] + offset * dtype_bytes(a->dtype);
}

static lane called(const nest_instruction *in, lane x, lane y) {
    math_routine routine = (*machine_math_routines())[in->immediate][in->type == LANE_F64];
    float narrow[] = {(float)x.f, (float)y.f, 0};
    double wide[] = {x.f, y.f, 0};
    if (in->type == LANE_F64)
        routine(wide + 2, wide, wide + 1, 1);
    else
        routine(narrow + 2, narrow, narrow + 1, 1);
    return (lane){.f = in->type == LANE_F64 ? wide[2] : narrow[2]};
}

static lane on_floats(nest_op op, lane_type type, double x, double y, double z) {
    switch (op) {
    case NEST_ROUND_F16: return real(type, f32_of_f16(f16_of_f32((float)x)));
    case NEST_ADD: return real(type, x + y);
    case NEST_SUB: return real(type, x - y);
    case NEST_MUL: return real(type, x * y);
    case NEST_DIV: return real(type, x / y);
    case NEST_FMA: return real(type, type == LANE_F32 ? fmaf((float)x, (float)y, (float)z) : fma(x, y, z));
    case NEST_SQRT: return real(type, sqrt(x));
    case NEST_FLOOR: return real(type, floor(x));
    case NEST_CEIL: return real(type, ceil(x));
    case NEST_ROUND: return real(type, nearbyint(x));
    case NEST_TRUNC: return real(type, trunc(x));
    case NEST_MAX: return real(type, x > y ? x : y);
    case NEST_MIN: return real(type, x < y ? x : y);
    case NEST_EQ: return (lane){.i = x == y};
    case NEST_NE: return (lane){.i = x != y};
    case NEST_LT: return (lane){.i = x < y};
    default: return (lane){.i = x <= y};
    }
}

static lane on_integers(nest_op op, lane_type type, int64_t x, int64_t y, int64_t z) {
    uint64_t u = type == LANE_I32 ? (uint32_t)x : (uint64_t)x, v = (uint64_t)y;
    switch (op) {
    case NEST_ADD: return integer(type, u + v);
    case NEST_SUB: return integer(type, u - v);
    case NEST_MUL: return integer(type, u * v);
    case NEST_FMA: return integer(type, u * v + (uint64_t)z);
    case NEST_DIV: return (lane){.i = x / y};
    case NEST_MAX: return (lane){.i = larger(x, y)};
    case NEST_MIN: return (lane){.i = smaller(x, y)};
    case NEST_AND: return integer(type, u & v);
    case NEST_OR: return integer(type, u | v);
    case NEST_XOR: return integer(type, u ^ v);
    case NEST_SHIFT_LEFT: return integer(type, u << y);
    case NEST_SHIFT_RIGHT: return (lane){.i = x >> y};
    case NEST_SHIFT_RIGHT_UNSIGNED: return integer(type, u >> y);
    case NEST_EQ: return (lane){.i = x == y};
    case NEST_NE: return (lane){.i = x != y};
    case NEST_LT: return (lane){.i = x < y};
    default: return (lane){.i = x <= y};
    }
}

static lane arithmetic(nest_op op, lane_type type, lane x, lane y, lane z) {
    return type >= LANE_F32 ? on_floats(op, type, x.f, y.f, z.f) : on_integers(op, type, x.i, y.i, z.i);
}

static lane converted(lane x, lane_type from, lane_type to) {
    if (from >= LANE_F32) return to >= LANE_F32 ? real(to, x.f) : integer(to, (uint64_t)(int64_t)x.f);
    return to == LANE_F32 ? real(to, (float)x.i) : to == LANE_F64 ? real(to, (double)x.i) : integer(to, (uint64_t)x.i);
}

static lane combined(nest_op op, lane_type type, lane so_far, lane x) {
    if (op == NEST_PRODUCT) return arithmetic(NEST_MUL, type, so_far, x, x);
    if (op != NEST_GREATEST && op != NEST_LEAST) return arithmetic(NEST_ADD, type, so_far, x, x);
    return type >= LANE_F32 && isnan(x.f) ? x
                                          : arithmetic(op == NEST_GREATEST ? NEST_MAX : NEST_MIN, type, x, so_far, x);
}

static lane identity(nest_op op, lane_type type) {
    if (op != NEST_GREATEST && op != NEST_LEAST) return converted((lane){.i = op == NEST_PRODUCT}, LANE_I64, type);
    if (type >= LANE_F32) return real(type, op == NEST_LEAST ? INFINITY : -INFINITY);
    int64_t greatest = type == LANE_I32 ? INT32_MAX : INT64_MAX;
    return (lane){.i = op == NEST_LEAST ? greatest : ~greatest};
}

static bool cascades(const evaluator *e, const nest_instruction *in) {
    return e->n->cascades && in->type >= LANE_F32 && (in->op == NEST_SUM || in->op == NEST_DOT);
}

static void accumulate(const evaluator *e, const nest_instruction *in, running *r) {
    int last = e->n->loop_count - 1;
    int64_t index = e->indices[last], k = index % e->partials;
    lane x = e->values[in->operands[0]], *partial = &r->partials[k];
    *partial = in->op == NEST_DOT ? arithmetic(NEST_FMA, in->type, x, e->values[in->operands[1]], *partial)
                                  : combined(in->op, in->type, *partial, x);
    bool is_last = index + e->partials >= value_of(e, e->n->sizes[last]);
    if (!cascades(e, in) || (!is_last && (index / e->partials + 1) % CASCADE_STEPS)) return;
    r->totals[k] += partial->f;
    partial->f = 0;
}

static lane folded(const evaluator *e, const nest_instruction *in, running *r) {
    for (int half = e->partials / 2; half; half /= 2)
        for (int j = 0; j < half; j++) {
            r->totals[j] += r->totals[j + half];
            r->partials[j] = combined(in->op, in->type, r->partials[j], r->partials[j + half]);
        }
    return cascades(e, in) ? real(in->type, r->totals[0]) : r->partials[0];
}

static lane evaluate(const evaluator *e, const nest_instruction *in, running *r) {
    lane x[3] = {{0}};
    for (int k = 0; k < 3; k++)
        if (in->operands[k] != NO_INSTRUCTION) x[k] = e->values[in->operands[k]];
    lane_type from = in->operands[0] == NO_INSTRUCTION ? in->type : e->n->instructions[in->operands[0]].type;
    switch (in->op) {
    case NEST_CONSTANT: return of_bits(in->type, (uint64_t)in->immediate);
    case NEST_PARAMETER: return (lane){.i = e->parameters[in->immediate]};
    case NEST_INDEX: return integer(in->type, (uint64_t)e->indices[in->immediate]);
    case NEST_LOAD: return read_element(e->n->accesses[in->immediate].dtype, address_of(e, in));
    case NEST_STORE: write_element(e->n->accesses[in->immediate].dtype, address_of(e, in), x[1]); return x[1];
    case NEST_CONVERT: return converted(x[0], from, in->type);
    case NEST_BITCAST: return of_bits(in->type, from == LANE_F32 ? bits_of_f32((float)x[0].f) : (uint64_t)x[0].i);
    case NEST_SELECT: return x[0].i ? x[1] : x[2];
    case NEST_CALL: return called(in, x[0], x[1]);
    case NEST_CALL_IF: return x[0].i ? called(in, x[1], x[2]) : x[2];
    case NEST_SCAN: return r->partials[0] = combined(accumulation_of(in), in->type, r->partials[0], x[0]);
    default: return is_reduction(in->op) ? folded(e, in, r) : arithmetic(in->op, from, x[0], x[1], x[2]);
    }
}

typedef enum position { BEFORE, INSIDE, AFTER } position;

static void run_instructions(evaluator *e, position where) {
    for (int i = 0; i < e->n->instruction_count; i++) {
        const nest_instruction *in = &e->n->instructions[i];
        running *r = &e->states[i];
        position own = in->loops >> e->n->parallel_count      ? INSIDE
                       : in->is_after || in->op == NEST_STORE ? AFTER
                                                              : BEFORE;
        for (int k = 0; where == BEFORE && in->op >= NEST_SUM && k < e->partials; k++)
            r->partials[k] = identity(in->op, in->type), r->totals[k] = 0;
        if (where == INSIDE && is_reduction(in->op)) accumulate(e, in, r);
        if (where == own) e->values[i] = evaluate(e, in, r);
    }
}

static bool is_empty(const evaluator *e, int first, int end) {
    for (int loop = first; loop < end; loop++)
        if (value_of(e, e->n->sizes[loop]) == 0) return true;
    return false;
}

static bool advance(evaluator *e, int first, int end) {
    for (int loop = end - 1; loop >= first; loop--) {
        if (++e->indices[loop] < value_of(e, e->n->sizes[loop])) return true;
        e->indices[loop] = 0;
    }
    return false;
}

void reference_run(const nest *n, char *const *pointers, const int64_t *parameters) {
    evaluator e = {n, pointers, parameters, .partials = n->vector_loop >= n->parallel_count ? n->partials : 1};
    e.values = calloc((size_t)n->instruction_count + 1, sizeof *e.values);
    e.states = calloc((size_t)n->instruction_count + 1, sizeof *e.states);
    for (bool more = !is_empty(&e, 0, n->parallel_count); more; more = advance(&e, 0, n->parallel_count)) {
        run_instructions(&e, BEFORE);
        for (bool inside = !is_empty(&e, n->parallel_count, n->loop_count); inside;
             inside = advance(&e, n->parallel_count, n->loop_count))
            run_instructions(&e, INSIDE);
        run_instructions(&e, AFTER);
    }
    free(e.values);
    free(e.states);
}
