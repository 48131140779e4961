#include "kernels/cpu/across/across.h"
#include "kernels/cpu/machine.h"

#define KERNELS(build) \
    { solve_small_##build, plan_fft_##build, run_fft_##build }

const across_kernels *machine_across_kernels(lz_dtype dtype) {
    static const across_kernels by_isa[ISA_AVX512 + 1][2] = {
        [ISA_BASELINE] = {KERNELS(baseline_32), KERNELS(baseline_64)},
#ifdef __x86_64__
        [ISA_AVX2] = {KERNELS(avx2_32), KERNELS(avx2_64)},
        [ISA_AVX512] = {KERNELS(avx512_32), KERNELS(avx512_64)},
#endif
    };
    return &by_isa[this_machine()->isa][real_dtype(dtype) == LZ_FLOAT64];
}
