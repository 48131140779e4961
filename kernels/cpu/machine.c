#include "kernels/cpu/machine.h"

#include <pthread.h>
#include <unistd.h>
#ifdef __x86_64__
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

enum { USUAL_L1_BYTES = 32 << 10, USUAL_L2_BYTES = 1 << 20 };

static cpu_isa supported_isa(void) {
#ifdef __x86_64__
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return ISA_BASELINE;
    bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
    return has_avx512 ? ISA_AVX512 : ISA_AVX2;
#else
    return ISA_BASELINE;
#endif
}

/* NEON is the baseline of aarch64, and its dot products are that baseline's VNNI. */
static bool supports_vnni(__attribute__((unused)) cpu_isa isa) {
#ifdef __x86_64__
    enum { FEATURES_LEAF = 7, AVX_VNNI = 1 << 4 }; /* older compilers have no name for it */
    unsigned eax, ebx, ecx, edx;
    if (isa == ISA_AVX512) return __builtin_cpu_supports("avx512vnni");
    return isa == ISA_AVX2 && __get_cpuid_count(FEATURES_LEAF, 1, &eax, &ebx, &ecx, &edx) && eax & AVX_VNNI;
#elif defined(__aarch64__) && defined(__linux__)
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#elif defined(__aarch64__) && defined(__APPLE__)
    return true;
#else
    return false;
#endif
}

static cpu_machine machine = {.l1_bytes = USUAL_L1_BYTES, .l2_bytes = USUAL_L2_BYTES};

static void examine_machine(void) {
    cpu_isa supported = supported_isa(), allowed = read_settings().max_isa;
    machine.isa = supported < allowed ? supported : allowed;
    machine.vector_bytes = 16 << machine.isa;
    machine.has_vnni = allowed == ISA_AVX512 && supports_vnni(machine.isa);
#ifdef __x86_64__
    machine.vector_registers = machine.isa == ISA_AVX512 ? 32 : 16;
    machine.divides_slowly = __builtin_cpu_is("intel");
#else
    machine.vector_registers = 32;
#endif
#ifdef _SC_LEVEL1_DCACHE_SIZE
    long l1_bytes = sysconf(_SC_LEVEL1_DCACHE_SIZE), l2_bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
    if (l1_bytes > 0) machine.l1_bytes = l1_bytes;
    if (l2_bytes > 0) machine.l2_bytes = l2_bytes;
#endif
}

const cpu_machine *this_machine(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, examine_machine);
    return &machine;
}
