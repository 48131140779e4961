#include "kernels/cpu/machine.h"
#include "kernels/cpu/tiled/packed_floats.h"
#include "kernels/cpu/tiled/tiled.h"

#define KERNELS(floats, integers) \
    { multiply_floats_##floats, multiply_bytes_##integers, multiply_quantized_##integers }

const tiled_kernels *machine_tiled_kernels(void) {
    static const tiled_kernels by_isa[ISA_AVX512 + 1][2] = {
#ifdef __aarch64__
        [ISA_BASELINE] = {KERNELS(baseline, baseline), KERNELS(baseline, neon_dot)},
#else
        [ISA_BASELINE] = {KERNELS(baseline, baseline)},
#endif
#ifdef __x86_64__
        [ISA_AVX2] = {KERNELS(avx2, avx2), KERNELS(avx2, avx2_vnni)},
        [ISA_AVX512] = {KERNELS(avx512, avx512), KERNELS(avx512, avx512_vnni)},
#endif
    };
    return &by_isa[this_machine()->isa][this_machine()->has_vnni];
}

const packed_float_kernels *machine_packed_float_kernels(void) {
    static const packed_float_kernels by_isa[ISA_AVX512 + 1] = {
        [ISA_BASELINE] = {multiply_packed_floats_baseline, convolve_part_baseline},
#ifdef __x86_64__
        [ISA_AVX2] = {multiply_packed_floats_avx2, convolve_part_avx2},
        [ISA_AVX512] = {multiply_packed_floats_avx512, convolve_part_avx512},
#endif
    };
    return &by_isa[this_machine()->isa];
}
