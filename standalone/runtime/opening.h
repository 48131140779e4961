#ifndef _DEFAULT_SOURCE
#define _DEFAULT_SOURCE
#endif

/* Each op rounds once, and integers wrap. */
#if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__
#error "-ffast-math and -Ofast would change this model's results; build it with -O2"
#endif
#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__ || __SIZEOF_POINTER__ != 8
#error "this model needs a little-endian 64-bit processor"
#endif
#ifdef __clang__
#pragma clang fp contract(off)
#pragma clang diagnostic ignored "-Wpass-failed"
#pragma clang diagnostic ignored "-Wpragma-clang-attribute"
#pragma clang diagnostic ignored "-Wtautological-compare"
#elif __GNUC__ < 12
#error "this model needs GCC 12 or later, or Clang"
#else
#pragma GCC optimize("fp-contract=off", "wrapv", "no-strict-aliasing", "no-trapping-math")
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wunused-but-set-variable"
#endif
#pragma GCC diagnostic ignored "-Wpedantic"
#pragma GCC diagnostic ignored "-Wmissing-braces"
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"
#pragma GCC diagnostic ignored "-Wparentheses"
#pragma GCC diagnostic ignored "-Wsign-compare"
#pragma GCC diagnostic ignored "-Wunknown-pragmas"
#pragma GCC diagnostic ignored "-Wunused-function"
#pragma GCC diagnostic ignored "-Wunused-local-typedefs"
#pragma GCC diagnostic ignored "-Wunused-parameter"
#pragma GCC diagnostic ignored "-Wunused-variable"

#include <errno.h>
#include <fcntl.h>
#include <fenv.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <sched.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#ifdef __linux__
#include <sys/auxv.h>
#endif
#endif
#ifdef _OPENMP
#include <omp.h>
#else
#define omp_get_max_threads() 1
#define omp_get_thread_num() 0
#endif

/* Which instruction sets get kernels. One that the compiler's own flags surpass needs none, so -march=native builds
 * fastest. -DSTANDALONE_MAX_ISA=1 leaves AVX-512 and VNNI out, and 0 also AVX2 and NEON's dot products. */
#ifndef STANDALONE_MAX_ISA
#define STANDALONE_MAX_ISA 2
#endif
#if defined(__AVX512VL__) && defined(__AVX512BW__) && defined(__AVX512DQ__) && STANDALONE_MAX_ISA >= 2
#define LEAST_ISA 2
#elif defined(__AVX2__) && defined(__FMA__) && STANDALONE_MAX_ISA >= 1
#define LEAST_ISA 1
#else
#define LEAST_ISA 0
#endif
#define BUILDS_baseline (LEAST_ISA == 0)
#ifdef __aarch64__
#define BUILDS_neon_dot (STANDALONE_MAX_ISA >= 1)
#define BASELINE_NAME "neon"
#ifndef __ARM_FEATURE_DOTPROD
/* The assembler must take dot products, beside all that the compiler may use on a processor without them. */
#define ALLOW_DOTS ".arch armv8.3-a+dotprod+fp16+crypto+sve\n\t"
#endif
#else
#define BASELINE_NAME "baseline"
#endif
#ifdef __x86_64__
#define BUILDS_avx2 (LEAST_ISA <= 1 && STANDALONE_MAX_ISA >= 1)
#define BUILDS_avx2_vnni (LEAST_ISA <= 1 && STANDALONE_MAX_ISA >= 2)
#define BUILDS_avx512 (STANDALONE_MAX_ISA >= 2)
#define BUILDS_avx512_vnni (STANDALONE_MAX_ISA >= 2)
#endif

#define PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define BEGIN_TARGET(features) PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define END_TARGET PRAGMA(clang attribute pop)
#else
#define BEGIN_TARGET(features) PRAGMA(GCC push_options) PRAGMA(GCC target(features))
#define END_TARGET PRAGMA(GCC pop_options)
#endif

/* Each copy of the product kernels has names of its own. */
#define OWN_NAME(name, part, isa) OWN_NAME_OF(name, part, isa)
#define OWN_NAME_OF(name, part, isa) name##part##_##isa
