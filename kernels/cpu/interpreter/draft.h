/* Bytecode while it is being made. */
#ifndef KERNELS_CPU_INTERPRETER_DRAFT_H
#define KERNELS_CPU_INTERPRETER_DRAFT_H

#include "kernels/cpu/interpreter/bytecode.h"
#include "support/memory.h"

typedef struct draft_command {
    command command;
    phase phase;
    int32_t expansions[SHAPE_COUNT]; /* one more than the command that holds it in each larger shape */
    int64_t bits;                    /* of a constant, or of what running values start from */
    float coefficients[MAX_DEGREE];
} draft_command;

typedef struct draft {
    arena *arena;
    const nest *nest;
    bytecode header;
    LIST(draft_command) commands; /* operands first; a command's id is its index */
} draft;

/* Sets the header's tiling and lists the commands, among which some may be unused. */
void draft_commands(draft *d);

static inline bool is_lanewise(const command *c) {
    return c->kind == COMMAND_POINTWISE || c->kind == COMMAND_POLYNOMIAL;
}

#endif
