/* What this CPU offers, after LAZULI_MAX_ISA. */
#ifndef KERNELS_CPU_MACHINE_H
#define KERNELS_CPU_MACHINE_H

#include "support/settings.h"

typedef struct cpu_machine {
    cpu_isa isa;
    bool has_vnni; /* dot products of bytes, on its widest vectors */
    int vector_bytes, vector_registers;
    int64_t l1_bytes, l2_bytes; /* of one core */
    bool divides_slowly;        /* a vector division takes as long as twenty multiplications */
} cpu_machine;

const cpu_machine *this_machine(void);

#endif
