/* Bytecode while it is being made. */
#ifndef KERNELS_CPU_INTERPRETER_DRAFT_H
#define KERNELS_CPU_INTERPRETER_DRAFT_H

#include "kernels/cpu/interpreter/bytecode.h"
#include "support/memory.h"

typedef struct draft_step {
    step step;
    phase phase;
    int32_t expansions[SHAPE_COUNT]; /* one more than the step that holds it in each larger shape */
    int64_t bits;                    /* of a constant, or of what running values start from */
    float coefficients[MAX_DEGREE];
} draft_step;

typedef struct draft {
    arena *arena;
    const nest *nest;
    bytecode header;
    LIST(draft_step) steps; /* operands first; a step's id is its index */
} draft;

/* Sets the header's tiling and lists the steps, among which some may be unused. */
void draft_steps(draft *d);

static inline bool is_lanewise(const step *s) {
    return s->kind == STEP_POINTWISE || s->kind == STEP_POLYNOMIAL;
}

#endif
