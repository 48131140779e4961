/* Runs one pointwise op over arrays, by the nest builder and the interpreter. */
#ifndef TESTS_UNIT_SUPPORT_SINGLE_OP_H
#define TESTS_UNIT_SUPPORT_SINGLE_OP_H

#include "kernels/cpu/interpreter.h"
#include "kernels/loop/build.h"

static inline nest_access row_of(lz_dtype dtype, int pointer) {
    return (nest_access){.dtype = dtype, .pointer = pointer, .strides = {{1, NO_PARAMETER}, {0, NO_PARAMETER}}};
}

static inline void interpret(const nest *n, char *const *pointers) {
    bytecode *code = bytecode_create(n);
    void *scratch = memory_aligned(bytecode_scratch_bytes(code));
    bytecode_run(code, pointers, NULL, scratch);
    memory_free(scratch);
    memory_free(code);
}

static inline void run_op(ir_op op, lz_dtype to, void *result, lz_dtype from, const void *x, const void *y, int count) {
    arena a = {.failure = &(failure){0}};
    nest_builder *b = nest_begin(&a, &(nest){.loop_count = 1, .parallel_count = 1, .sizes = {{count, NO_PARAMETER}}});
    nest_access accesses[] = {row_of(to, 0), row_of(from, 1), row_of(from, 2)};
    element operands[] = {nest_load(b, &accesses[1], NO_ELEMENT), nest_load(b, &accesses[2], NO_ELEMENT)};
    nest_store(b, &accesses[0], NO_ELEMENT, nest_apply(b, op, to, operands));
    interpret(nest_end(b, &a, 3, 0), (char *[]){result, (char *)x, (char *)y});
    arena_free(&a);
}

#endif
