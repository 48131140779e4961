/* The kernel IR: one loop nest, which the C emitter, the interpreter and the OpenCL emitter all run.
 *
 * A nest is parallel loops around ordered loops, outermost first, and a list of instructions in
 * operand-first order. An instruction runs once for each combination of the loops that it depends on.
 * Reductions collapse all the ordered loops, and what uses them runs after those loops.
 *
 * Iterations of parallel loops touch different elements of anything that is stored, so they may run
 * in any order or interleaved. Ordered loops run in order. No load reads what a store of the same
 * iteration wrote, and an iteration's loads all see memory as it was before that iteration's stores.
 *
 * The bits of a result depend on the nest alone, and never on who runs it on a CPU:
 * - If the vector loop is not an ordered one, a reduction takes its elements one by one.
 * - If it is, it is the last loop. Its element i goes to partial result i % partials, and at the end
 *   the partials are folded by halves: p[j] = p[j] op p[j + half].
 * - With `cascades`, each float sum or dot moves its running value, or each partial, into a float64
 *   total and restarts from zero: after every CASCADE_STEPS of its own elements along the last loop,
 *   and when that loop ends. The totals are folded, and the result is rounded once.
 */
#ifndef KERNELS_LOOP_NEST_H
#define KERNELS_LOOP_NEST_H

#include "support/dtype.h"
#include "support/numbers.h"

enum {
    NEST_MAX_LOOPS = LZ_MAX_RANK,
    NEST_MAX_ACCESSES = 64,
    NEST_MAX_PARAMETERS = 64,
    NEST_MAX_PARTIALS = 64,
    NEST_MAX_PREFETCHES = 4,
    PREFETCH_ITERATIONS = 1024,
    CASCADE_STEPS = 128,
    NO_LOOP = -1,
    NO_INSTRUCTION = -1,
    NO_PARAMETER = -1,
};

/* Registers have these types. Narrower dtypes are widened by loads and narrowed by stores. */
typedef enum lane_type { LANE_BOOL, LANE_I32, LANE_I64, LANE_F32, LANE_F64 } lane_type;

static inline bool is_float_lane(lane_type type) {
    return type >= LANE_F32;
}

static inline int lane_bytes(lane_type type) {
    return type == LANE_I64 || type == LANE_F64 ? 8 : 4;
}

/* X(NAME, arity). Operands have the instruction's type unless a comment says otherwise. Integer
 * arithmetic wraps. A NaN result may be any NaN. */
#define NEST_OPS(X) \
    X(CONSTANT, 0)  /* `immediate` holds the bits of the type */ \
    X(PARAMETER, 0) /* I64: parameter `immediate` */ \
    X(INDEX, 0)     /* I32 or I64: the index of loop `immediate` */ \
    X(LOAD, 1)      /* from access `immediate`; the operand is an I64 element offset, or NO_INSTRUCTION */ \
    X(STORE, 2)     /* the same, and operand 1 is the value; 16-bit floats round to nearest even */ \
    X(CONVERT, 1)   /* as in C; from BOOL 0 or 1; never to BOOL; float to integer only when in range */ \
    X(BITCAST, 1)   /* between I32 and F32, or I64 and F64 */ \
    X(ROUND_F16, 1) /* F32: to the nearest float16 */ \
    X(ADD, 2) \
    X(SUB, 2) \
    X(MUL, 2) \
    X(DIV, 2) /* an integer divisor is never 0 or -1 */ \
    X(FMA, 3) \
    X(SQRT, 1) \
    X(FLOOR, 1) \
    X(CEIL, 1) \
    X(ROUND, 1) /* to nearest even */ \
    X(TRUNC, 1) \
    X(MAX, 2) /* a > b ? a : b */ \
    X(MIN, 2) /* a < b ? a : b */ \
    X(AND, 2) /* these three also take BOOL */ \
    X(OR, 2) \
    X(XOR, 2) \
    X(SHIFT_LEFT, 2) /* the count is always less than the width */ \
    X(SHIFT_RIGHT, 2) \
    X(SHIFT_RIGHT_UNSIGNED, 2) \
    X(EQ, 2) /* BOOL, of two operands of one other type */ \
    X(NE, 2) \
    X(LT, 2) \
    X(LE, 2) \
    X(SELECT, 3)  /* operand 0 is BOOL */ \
    X(CALL, 2)    /* math function `immediate`; operand 1 may be NO_INSTRUCTION */ \
    X(CALL_IF, 3) /* operand 0 ? math function `immediate` of operands 1 and 2 : operand 2; seldom true */ \
    X(SUM, 1)     /* reductions, never of BOOL */ \
    X(DOT, 2)     /* a sum by fused multiply-add, or by mul and add for integers */ \
    X(PRODUCT, 1) \
    X(GREATEST, 1) /* from the type's least value; a step is x != x ? x : MAX(x, running) */ \
    X(LEAST, 1) \
    X(SCAN, 1) /* the running sum, or reduction `immediate`, seen inside the ordered loops, of which none is the \
                  vector loop */

typedef enum nest_op {
#define X(NAME, arity) NEST_##NAME,
    NEST_OPS(X)
#undef X
} nest_op;

static inline bool is_reduction(nest_op op) {
    return op >= NEST_SUM && op <= NEST_LEAST;
}

/* Functions that are called, not expanded. X(NAME, name in C and OpenCL C, arity) */
#define MATH_FUNCTIONS(X) \
    X(EXP, exp, 1) \
    X(EXP2, exp2, 1) \
    X(EXPM1, expm1, 1) \
    X(LOG, log, 1) \
    X(LOG2, log2, 1) \
    X(LOG10, log10, 1) \
    X(LOG1P, log1p, 1) \
    X(SIN, sin, 1) \
    X(COS, cos, 1) \
    X(TAN, tan, 1) \
    X(ASIN, asin, 1) \
    X(ACOS, acos, 1) \
    X(ATAN, atan, 1) \
    X(SINH, sinh, 1) \
    X(COSH, cosh, 1) \
    X(TANH, tanh, 1) \
    X(ERF, erf, 1) \
    X(POW, pow, 2) \
    X(ATAN2, atan2, 2) \
    X(FMOD, fmod, 2) \
    X(HYPOT, hypot, 2) \
    X(RSQRT, rsqrt, 1)

typedef enum math_function {
#define X(NAME, name, arity) MATH_##NAME,
    MATH_FUNCTIONS(X)
#undef X
        MATH_COUNT
} math_function;

/* A constant, or a run-time parameter; `value` is then a typical one, and no part of the nest's identity. */
typedef struct nest_int {
    int64_t value;
    int32_t parameter;
} nest_int;

static inline nest_int fixed_int(int64_t value) {
    return (nest_int){value, NO_PARAMETER};
}

static inline bool is_fixed(nest_int x) {
    return x.parameter == NO_PARAMETER;
}

static inline bool is_exactly(nest_int x, int64_t value) {
    return is_fixed(x) && x.value == value;
}

static inline int64_t int_value(nest_int x, const int64_t *parameters) {
    return is_fixed(x) ? x.value : parameters[x.parameter];
}

/* Access i addresses pointer i plus `offset` plus each loop's index times its stride, in elements.
 * Its dtype is never complex: the two parts are two accesses. Nothing outside the addressed elements
 * may be written, and nothing outside the least and greatest addressed element may be read. */
typedef struct nest_access {
    lz_dtype dtype;
    int32_t pointer; /* the index of its pointer, which accesses may share */
    int64_t offset;
    nest_int strides[NEST_MAX_LOOPS];
    bool streams; /* a hint: its memory is unlikely to be in the core's own caches */
} nest_access;

typedef struct nest_instruction {
    uint8_t op;     /* a nest_op */
    uint8_t type;   /* a lane_type; for a store, the value's */
    bool is_after;  /* it is a reduction or uses one */
    axis_set loops; /* those that it depends on; a store's and a scan's include every one it runs in */
    int32_t operands[3];
    int64_t immediate;
} nest_instruction;

/* The reduction that an instruction applies, if it is one or a scan. */
static inline nest_op accumulation_of(const nest_instruction *x) {
    return x->op != NEST_SCAN ? x->op : x->immediate ? (nest_op)x->immediate : NEST_SUM;
}

static inline bool is_access(const nest_instruction *x) {
    return x->op == NEST_LOAD || x->op == NEST_STORE;
}

typedef struct nest {
    int loop_count, parallel_count;
    int vector_loop; /* the last parallel loop, the last loop, or NO_LOOP */
    int partials;    /* a power of two from 8 to NEST_MAX_PARTIALS, when the vector loop is ordered */
    bool cascades;
    nest_int sizes[NEST_MAX_LOOPS]; /* a parameter's may be 0 */
    int access_count, instruction_count, pointer_count, parameter_count;
    /* A hint. After its own pointers come those of memory that it may prefetch for later nests, at so many
     * bytes for every PREFETCH_ITERATIONS. */
    int prefetch_count, prefetch_rates[NEST_MAX_PREFETCHES];
    nest_access *accesses;
    nest_instruction *instructions;
} nest;

uint64_t nest_hash(const nest *n);
bool nest_equal(const nest *a, const nest *b);

uint64_t hash_instruction(uint64_t hash, const nest_instruction *in);
bool instructions_equal(const nest_instruction *a, const nest_instruction *b);
bool accesses_equal(const nest_access *a, const nest_access *b, int loop_count);

#endif
