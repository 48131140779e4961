/* The simplest nest that is different for each integer. */
#ifndef TESTS_UNIT_SUPPORT_ADDER_NEST_H
#define TESTS_UNIT_SUPPORT_ADDER_NEST_H

#include "kernels/cpu/loop_kernel.h"

enum { ADDER_SIZE = 8 };

/* A kernel that adds `addend` to ADDER_SIZE int32 elements in place. */
static inline loop_kernel *acquire_adder(int addend, failure *f) {
    enum { NONE = NO_INSTRUCTION };
    nest_access access = {.dtype = LZ_INT32};
    nest_instruction instructions[] = {
        {NEST_CONSTANT, LANE_I32, false, 0, {NONE, NONE, NONE}, addend},
        {NEST_LOAD, LANE_I32, false, 1, {NONE, NONE, NONE}, 0},
        {NEST_ADD, LANE_I32, false, 1, {0, 1, NONE}, 0},
        {NEST_STORE, LANE_I32, false, 1, {NONE, 2, NONE}, 0},
    };
    nest n = {.loop_count = 1,
              .parallel_count = 1,
              .access_count = 1,
              .pointer_count = 1,
              .accesses = &access,
              .instruction_count = COUNT_OF(instructions),
              .instructions = instructions};
    n.sizes[0] = (nest_int){ADDER_SIZE, NO_PARAMETER};
    access.strides[0] = (nest_int){1, NO_PARAMETER};
    return loop_kernel_acquire(&n, f);
}

#endif
