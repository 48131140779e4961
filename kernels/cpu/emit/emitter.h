/* What the parts of the C emitter share.
 *
 * One pass through a loop's body may cover several of its iterations, or several vectors of them. Each is a
 * *copy*. An instruction is written once for each combination of copies of the loops that it depends on, so
 * copies share whatever they have in common. */
#ifndef KERNELS_CPU_EMIT_EMITTER_H
#define KERNELS_CPU_EMIT_EMITTER_H

#include "kernels/cpu/emit/emit.h"
#include "kernels/loop/spelling.h"
#include "kernels/tuning.h"

enum {
    MAX_LANES = 16,
    LANES_VARY = 0,
    NO_ACCESS = -1,
};

/* How the instructions that follow the ordered loops cover the copies of `row_loop`. */
typedef enum epilogue_form {
    EPILOGUE_COPIED,
    EPILOGUE_ROLLED, /* in a loop, which keeps a long one from multiplying the code */
    EPILOGUE_ACROSS, /* as the lanes of a vector, when the vector loop is ordered */
} epilogue_form;

/* The choices that change speed and never bits. */
typedef struct unrolling {
    int lanes, lane_bytes;      /* only byte lanes, which are never shuffled, may pass MAX_LANES */
    int copies[NEST_MAX_LOOPS]; /* in a full pass */
    int row_loop;               /* a parallel loop with copies, besides the vector loop and perhaps the next */
    int transposed_loop;        /* its copies are contiguous in accesses that are strided along the vector loop */
    int aligned_access;         /* a short first vector aligns the rest of its rows; or NO_ACCESS */
    epilogue_form epilogue;
    bool interleaves_rows; /* for want of several vectors, to hide latency */
} unrolling;

/* The nest, or one that gives the same bits with its vector loop moved inside the ordered ones (interchange.c). */
const nest *interchanged(arena *a, const nest *n, const cpu_machine *machine);

unrolling choose_unrolling(arena *a, const nest *n, const cpu_machine *machine, const tuning *t);

typedef struct copy {
    uint8_t of[NEST_MAX_LOOPS];
} copy;

static inline bool is_first_copy(copy c) {
    return !memcmp(&c, &(copy){0}, sizeof c);
}

typedef struct emitter {
    const nest *n;
    const cpu_machine *machine;
    const tuning *tuning;
    arena *a;
    text *out;
    int depth, temporary_count;
    uint64_t local_pointers; /* those that point into local variables, which assembly would force out of registers */
    unrolling unrolled;
    bool *in_loops, *in_epilogue; /* where each instruction is written, which may be both */

    bool *has_reciprocal;

    /* The pass being written. */
    int vector_loop;
    int copies[NEST_MAX_LOOPS];
    int last_lanes; /* live in the last vector, as `rest` also tells; or LANES_VARY */
} emitter;

#define FUNCTION_HEAD "(char *const *pointers, const i64 *parameters, routine *const (*math)[2]) {"

/* The statements of the nest, which find `pointers`, `parameters` and `math` in scope (loops.c). */
void emit_nest(emitter *e);

/* ---- Facts about a nest ---- */

static inline bool accumulates(const nest_instruction *x) {
    return is_reduction(x->op) || x->op == NEST_SCAN;
}

static inline bool has_partials(const nest *n) {
    return n->vector_loop >= n->parallel_count;
}

/* The loops in which the instruction does its work. For a reduction they include the ordered ones. */
static inline axis_set working_loops(const nest *n, const nest_instruction *x) {
    return accumulates(x) ? x->loops | (first_axes(n->loop_count) & ~first_axes(n->parallel_count)) : x->loops;
}

static inline int innermost(axis_set loops) {
    return loops ? 31 - __builtin_clz(loops) : NO_LOOP;
}

static inline axis_set loop_bit(int loop) {
    return loop == NO_LOOP ? 0 : axis_bit(loop);
}

static inline bool stores_in_order(const nest *n) {
    for (int i = 0; i < n->instruction_count; i++)
        if (n->instructions[i].op == NEST_STORE && innermost(n->instructions[i].loops) >= n->parallel_count)
            return true;
    return false;
}

/* ---- Text and names (values.c) ---- */

/* A line that ends in a brace indents those that follow, until one starts with a brace. */
void emit_line(emitter *e, const char *content);
#define LINE(e, ...) emit_line((e), spell((e)->a, __VA_ARGS__))

/* Declares a variable that holds `value`, and returns its name. */
const char *emit_temporary(emitter *e, const char *type, const char *value);

/* Steps through the copies of `loops`, those of the innermost slowest. Returns false, at zero, after the last. */
bool next_copy(const emitter *e, copy *c, axis_set loops);

const char *copy_name(const emitter *e, const char *prefix, int id, axis_set loops, copy c);
const char *value_name(const emitter *e, int id, copy c);

/* A value as an operand, broadcast if it is a scalar and a vector is wanted. */
const char *value_as(const emitter *e, int id, copy c, bool as_vector);

const char *type_name(const emitter *e, lane_type type, bool as_vector);
void define_value(emitter *e, int id, copy c, const char *value);

static inline bool is_vector(const emitter *e, int id) {
    return e->n->instructions[id].loops & loop_bit(e->vector_loop);
}

static inline bool has_byte_lanes(const emitter *e) {
    return e->unrolled.lane_bytes == 1;
}

static inline int live_lanes(const emitter *e, copy c) {
    return c.of[e->vector_loop] == e->copies[e->vector_loop] - 1 ? e->last_lanes : e->unrolled.lanes;
}

/* `op` on the named operands, the first of which has type `from`. GREATEST and LEAST take two. */
const char *spell_operation(const emitter *e, nest_op op, lane_type type, lane_type from, bool as_vector,
                            const char *const *operands);

void emit_computation(emitter *e, int id, copy c);

/* ---- quotients.c ---- */

void choose_reciprocals(emitter *e);
void define_reciprocal(emitter *e, int id, copy c);

/* Returns false if the instruction is no division that uses a reciprocal. */
bool emit_quotient(emitter *e, int id, copy c);

/* ---- Moving lanes (shuffle.c) ---- */

/* Lane l is lane from[l] of `a` followed by `b`, or anything if that is negative. */
const char *spell_shuffle(const emitter *e, const char *a, const char *b, const int *from, int lanes);

/* The same out of any number of vectors. */
const char *emit_pick(emitter *e, const char *type, const char *const *sources, const int *from);

/* One of the two results of swapping the lanes of `a` that have `bit` with those of `b` that lack it. */
const char *spell_exchange(const emitter *e, const char *a, const char *b, int bit, bool is_second, int lanes);

/* Replaces `rows` vectors of `columns` live lanes by `columns` vectors of `rows` live lanes. */
void emit_transpose(emitter *e, const char *type, const char **vectors, int rows, int columns);

/* ---- Memory (access.c) ---- */

void emit_pointers(emitter *e);

/* Declares where the instruction's first copy is. */
void emit_address(emitter *e, int id);
void emit_load(emitter *e, int id, copy c);
void emit_store(emitter *e, int id, copy c);

/* The address of a copy's first lane, plus `elements`. */
const char *spell_address(emitter *e, int id, copy c, int64_t elements);

/* ---- prefetch.c ---- */

void emit_prefetches(emitter *e, int id, copy c);
void start_later_prefetches(emitter *e);

/* For one pass through the innermost loop. */
void prefetch_for_later(emitter *e);

/* ---- Reductions and scans (reduce.c) ---- */

void start_accumulators(emitter *e);
void emit_accumulation(emitter *e, int id, copy c);
void rotate_partials(emitter *e);
void flush_accumulators(emitter *e);

/* Defines the reductions' values; under EPILOGUE_ACROSS, it fills their lanes of `across` vectors. */
void finish_accumulators(emitter *e);

#endif
