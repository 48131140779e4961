/* The interpreter's form of a nest.
 *
 * A run cuts the loops into chunks of up to three axes and runs a list of commands on each. A command's value is
 * a row-major array over its *shape*, the axes of the chunk that it varies along, so a row's scale is
 * computed once a row. A command is skipped while nothing in its *trigger* has changed, which hoists it out of
 * every loop that it does not depend on. Bools are held as 32-bit 0 and 1. */
#ifndef KERNELS_CPU_INTERPRETER_BYTECODE_H
#define KERNELS_CPU_INTERPRETER_BYTECODE_H

#include "kernels/cpu/interpreter.h"
#include "kernels/cpu/machine.h"

enum {
    CHUNK_AXES = 3,
    INNER_AXIS = CHUNK_AXES - 1,
    SHAPE_COUNT = 1 << CHUNK_AXES,
    GROUP = 16, /* pointwise commands work on whole groups of lanes, so registers are padded to them */
    MAX_DEGREE = 8,
    NO_COMMAND = -1,
    NO_ACCESS = -1,
};

/* A trigger has a bit for each loop that may move, one for each chunk axis that may change its size, and this. */
enum { RESIZE_SHIFT = NEST_MAX_LOOPS, FIRST_CHUNK = 1 << (RESIZE_SHIFT + CHUNK_AXES) };

/* Before the ordered loops, inside them, after them, and never. */
typedef enum phase { PHASE_BEFORE, PHASE_BODY, PHASE_AFTER, PHASE_CONSTANT } phase;

typedef enum command_kind {
    COMMAND_CONSTANT,
    COMMAND_LEAF,       /* a parameter or an index */
    COMMAND_POINTWISE,  /* instruction `op` */
    COMMAND_POLYNOMIAL, /* from operand 0, `immediate` times: multiply by operand 1 and add a coefficient */
    COMMAND_EXPAND,     /* operand 0 in a larger shape */
    COMMAND_LOAD,       /* operand 0 is the memory and 1 the offset */
    COMMAND_STORE,      /* the same, and operand 2 is the value, which is added to memory if `op` is NEST_ADD */
    COMMAND_AIM,        /* has command `immediate` write straight to the memory in operand 0, if it can */
    COMMAND_START,      /* a reduction's or scan's running values */
    COMMAND_ACCUMULATE, /* operands 0 and 1 into the running values in 2 */
    COMMAND_CASCADE,    /* running values in operand 0 into the totals in 1 */
    COMMAND_FINISH,     /* folds the running values or totals in operand 0 */
    COMMAND_SCAN,       /* of operand 0, with the running values in 1 */
} command_kind;

/* A command's value, or the current chunk of an access. */
typedef struct source {
    int32_t command;
    int16_t access;
    uint8_t shape;
} source;

typedef struct command command;
typedef struct frame frame;
typedef void command_handler(const command *c, frame *f);

struct command {
    command_handler *run;
    uint32_t trigger;
    int32_t id;
    source operands[3];
    uint8_t kind, op, shape;
    uint8_t type, operand_type;
    bool is_dense; /* its lanes must all be in its own register or, for an expansion, not one repeated group */
    int64_t immediate;
    size_t home; /* its register, from the start of the scratch */
    const void *constants;
};

struct bytecode {
    int loop_count, parallel_count;
    int chunk_loops[CHUNK_AXES]; /* or NO_LOOP */
    int ordered_axis;            /* the chunk's axis along the last ordered loop: 0, INNER_AXIS or NO_LOOP */
    int partials;                /* running values for each result */
    int capacity;                /* lanes in a register */
    int ordered_limit;           /* the most that a chunk may take of the last ordered loop */
    unsigned register_shapes;    /* a bit for each shape that some register holds */
    bool reduces;
    size_t scratch_bytes;
    const command *phases[PHASE_CONSTANT + 2]; /* where each starts, and where the last ends */
    const nest_access *accesses;
    const math_routines *math;
    nest_int sizes[NEST_MAX_LOOPS];
};

/* Where a command's value is now. `advance` is GROUP, or 0 if one group of equal lanes stands for all. */
typedef struct place {
    char *data;
    ptrdiff_t advance;
} place;

struct frame {
    const bytecode *code;
    char *const *pointers;
    const int64_t *parameters;
    place *places; /* by command id, at the start of the scratch */
    bool is_aimed; /* the last COMMAND_AIM succeeded, so its store has nothing to do */
    int chunk[CHUNK_AXES], counts[SHAPE_COUNT];
    int64_t sizes[NEST_MAX_LOOPS], indices[NEST_MAX_LOOPS];
};

/* Whether memory of this dtype is laid out as a register is. */
static inline bool is_lane_dtype(lz_dtype dtype) {
    return dtype_bytes(dtype) >= 4;
}

static inline int64_t resolved(const frame *f, nest_int x) {
    return int_value(x, f->parameters);
}

static inline char *home_of(const frame *f, const command *c) {
    return (char *)f->places + c->home;
}

/* The files that run commands are compiled once for each instruction set, which ends their names. */
#define DECLARE_FOR_ISA(isa) \
    command_handler *pointwise_handler_##isa(const command *c); \
    command_handler *move_handler_##isa(const command *c); \
    command_handler *reduction_handler_##isa(const command *c); \
    extern const math_routines math_routines_##isa;
DECLARE_FOR_ISA(baseline)
DECLARE_FOR_ISA(avx2)
DECLARE_FOR_ISA(avx512)

command_handler *handler_for(const command *c);

#endif
