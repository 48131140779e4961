/* Integer helpers, sets of axes, and hashing for tables that also compare their keys in full. */
#ifndef SUPPORT_NUMBERS_H
#define SUPPORT_NUMBERS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

static inline int64_t smaller(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t larger(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t divide_up(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

static inline int64_t round_up(int64_t a, int64_t multiple) {
    return divide_up(a, multiple) * multiple;
}

static inline int64_t common_divisor(int64_t a, int64_t b) {
    while (b) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

typedef uint32_t axis_set;

static inline axis_set axis_bit(int axis) {
    return 1U << axis;
}

static inline axis_set first_axes(int count) {
    return axis_bit(count) - 1;
}

static inline bool has_axis(axis_set axes, int axis) {
    return axes >> axis & 1;
}

static inline int count_axes(axis_set axes) {
    return __builtin_popcount(axes);
}

static inline uint64_t hash_word(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 29;
}

static inline uint64_t hash_bytes(uint64_t hash, const void *data, size_t count) {
    for (size_t at = 0; at < count; at += 8) {
        uint64_t word = 0;
        memcpy(&word, (const char *)data + at, count - at < 8 ? count - at : 8);
        hash = hash_word(hash, word);
    }
    return hash;
}

#endif
