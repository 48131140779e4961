/* A library that holds its own copy of the JIT, for the test that unloads one during a compile. */
#include "tests/unit/support/adder_nest.h"

__attribute__((visibility("default"))) void start_compiling(void) {
    failure f = {0};
    loop_kernel *k = acquire_adder(1, &f);
    loop_kernels_compile(&k, 1, false, &(counters){0}, &f);
}
