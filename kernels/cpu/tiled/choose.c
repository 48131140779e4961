#include "kernels/cpu/machine.h"
#include "kernels/cpu/tiled/tiled.h"

#define KERNELS(floats, integers) \
    { multiply_floats_##floats, multiply_bytes_##integers, multiply_quantized_##integers }

const tiled_kernels *machine_tiled_kernels(void) {
    static const tiled_kernels by_isa[ISA_AVX512 + 1][2] = {
        [ISA_BASELINE] = {KERNELS(baseline, baseline)},
#ifdef __x86_64__
        [ISA_AVX2] = {KERNELS(avx2, avx2), KERNELS(avx2, avx2_vnni)},
        [ISA_AVX512] = {KERNELS(avx512, avx512), KERNELS(avx512, avx512_vnni)},
#endif
    };
    return &by_isa[this_machine()->isa][this_machine()->has_vnni];
}
