/* A stable sort with NaN greatest, done on integers.
 *
 * Each value has a 64-bit key in the wanted order, and a 32-bit coarse key that never contradicts it and is
 * exact for narrow dtypes. What is sorted is words: a digit of a key above an index. They are all different,
 * so any method is stable. Runs of equal coarse keys are then sorted again by the digits of their full keys.
 * When few indices are wanted, a threshold first discards nearly all the others.
 */
#include "kernels/library/sort.h"

#include "kernels/tuning.h"
#include "support/dtype.h"
#include "support/numbers.h"

enum {
    RANKED = 8, /* runs of this many words are sorted by counting, and then merged */
    RADIX_BITS = 11,
    COUNTER_BYTES = (3 << RADIX_BITS) * sizeof(int64_t),
    LANES = 16, /* keys that the selection looks at together */
};

typedef struct sorter {
    const sort_row *row;
    const void *values;
    int index_bits;
    int64_t *counters;
} sorter;

/* Keys */

/* Maps sign and magnitude to two's complement, so that the zeros are equal, and every NaN to one value. */
static inline int32_t float_key(int32_t sign, int32_t magnitude, int32_t infinity) {
    return magnitude > infinity ? INT32_MAX : (magnitude ^ sign) - sign;
}

static inline int32_t float32_key(int32_t bits) {
    return float_key(bits >> 31, bits & INT32_MAX, 0x7f800000);
}

static inline int32_t float16_key(int16_t bits) {
    return float_key(bits >> 15, bits & INT16_MAX, 0x7c00);
}

static inline int32_t bfloat16_key(int16_t bits) {
    return float_key(bits >> 15, bits & INT16_MAX, 0x7f80);
}

static inline int32_t float64_coarse_key(int64_t bits) {
    int32_t high = (int32_t)(bits >> 32);
    return float_key(high >> 31, (high & INT32_MAX) | ((int32_t)bits != 0), 0x7ff00000);
}

static inline int32_t int64_coarse_key(int64_t value) {
    return (int32_t)smaller(larger(value, INT32_MIN), INT32_MAX);
}

static inline int32_t uint32_key(int32_t bits) {
    return bits ^ INT32_MIN;
}

static inline int32_t uint64_coarse_key(uint64_t value) {
    return value < INT32_MAX ? (int32_t)value : INT32_MAX;
}

static void coarse_keys(const sort_row *row, const void *values, int64_t length, int32_t *restrict keys) {
    int64_t stride = row->value_stride;
    int32_t flip = row->descending ? -1 : 0;
#define CONVERT(type, key) \
    if (stride == 1) { \
        _Pragma("omp simd") for (int64_t i = 0; i < length; i++) keys[i] = key(((const type *)values)[i]) ^ flip; \
    } else { \
        for (int64_t i = 0; i < length; i++) keys[i] = key(((const type *)values)[i * stride]) ^ flip; \
    } \
    break
    switch (row->dtype) {
    case LZ_BOOL:
    case LZ_UINT8: CONVERT(uint8_t, (int32_t));
    case LZ_UINT16: CONVERT(uint16_t, (int32_t));
    case LZ_UINT32: CONVERT(int32_t, uint32_key);
    case LZ_UINT64: CONVERT(uint64_t, uint64_coarse_key);
    case LZ_INT8: CONVERT(int8_t, (int32_t));
    case LZ_INT16: CONVERT(int16_t, (int32_t));
    case LZ_INT32: CONVERT(int32_t, (int32_t));
    case LZ_INT64: CONVERT(int64_t, int64_coarse_key);
    case LZ_FLOAT16: CONVERT(int16_t, float16_key);
    case LZ_BFLOAT16: CONVERT(int16_t, bfloat16_key);
    case LZ_FLOAT32: CONVERT(int32_t, float32_key);
    default: CONVERT(int64_t, float64_coarse_key);
    }
#undef CONVERT
}

static uint64_t unsigned_key(int64_t key) {
    return (uint64_t)key ^ UINT64_C(1) << 63;
}

static uint64_t widened_key(int32_t coarse) {
    return unsigned_key(coarse * (INT64_C(1) << 32));
}

static uint64_t full_key(const sorter *s, int64_t index) {
    const sort_row *row = s->row;
    const void *value = (const char *)s->values + index * row->value_stride * dtype_bytes(row->dtype);
    if (dtype_bytes(row->dtype) < 8) {
        int32_t coarse;
        coarse_keys(row, value, 1, &coarse);
        return widened_key(coarse);
    }
    int64_t key = *(const int64_t *)value, magnitude = key & INT64_MAX;
    if (row->dtype == LZ_UINT64) key ^= INT64_MIN;
    if (row->dtype == LZ_FLOAT64)
        key = magnitude > INT64_C(0x7ff0000000000000) ? INT64_MAX : key < 0 ? -magnitude : magnitude;
    return unsigned_key(row->descending ? ~key : key);
}

static uint64_t word_of(const sorter *s, uint64_t key, int64_t index) {
    return key >> s->index_bits << s->index_bits | (uint64_t)index;
}

static int64_t index_of(const sorter *s, uint64_t word) {
    return (int64_t)(word & ((UINT64_C(1) << s->index_bits) - 1));
}

/* Sorting words */

static inline void rank_run(const uint64_t *from, int64_t count, uint64_t *to) {
    for (int64_t i = 0; i < count; i++) {
        int64_t rank = 0;
#pragma GCC unroll 8
        for (int64_t j = 0; j < count; j++) rank += from[j] < from[i];
        to[rank] = from[i];
    }
}

static void merge_runs(const uint64_t *from, int64_t middle, int64_t end, uint64_t *to) {
    int64_t left = 0, right = middle;
    while (left < middle && right < end) {
        uint64_t a = from[left], b = from[right];
        *to++ = a < b ? a : b;
        left += a < b;
        right += a >= b;
    }
    while (left < middle) *to++ = from[left++];
    while (right < end) *to++ = from[right++];
}

/* These two return which of the arrays holds the result. */
static uint64_t *merge_sort(uint64_t *words, uint64_t *spare, int64_t count) {
    int64_t at = 0;
    for (; at + RANKED <= count; at += RANKED) rank_run(words + at, RANKED, spare + at);
    rank_run(words + at, count - at, spare + at);
    uint64_t *from = spare, *to = words;
    for (int64_t run = RANKED; run < count; run *= 2) {
        for (at = 0; at < count; at += 2 * run)
            merge_runs(from + at, smaller(run, count - at), smaller(2 * run, count - at), to + at);
        uint64_t *merged = to;
        to = from, from = merged;
    }
    return from;
}

/* The words come in order of index, so only the top 32 bits need passes. Inlining makes `bits` a constant. */
__attribute__((always_inline)) static inline uint64_t *radix_sort(const sorter *s, uint64_t *from, uint64_t *to,
                                                                  int64_t count, int bits) {
    int passes = (int)divide_up(32, bits);
    uint64_t mask = (UINT64_C(1) << bits) - 1;
    memset(s->counters, 0, (sizeof *s->counters << bits) * (size_t)passes);
    int64_t *restrict counters = s->counters;
    for (int64_t i = 0; i < count; i++) {
        uint64_t digit = from[i] >> 32;
#pragma GCC unroll 4
        for (int pass = 0; pass < passes; pass++) counters[(pass << bits) + (digit >> pass * bits & mask)]++;
    }
    for (int shift = 32; shift < 64; shift += bits, counters += mask + 1) {
        if (counters[from[0] >> shift & mask] == count) continue;
        for (int64_t bucket = 0, start = 0; bucket <= (int64_t)mask; bucket++) {
            int64_t size = counters[bucket];
            counters[bucket] = start;
            start += size;
        }
        for (int64_t i = 0; i < count; i++) to[counters[from[i] >> shift & mask]++] = from[i];
        uint64_t *sorted = to;
        to = from, from = sorted;
    }
    return from;
}

static void sort_words(const sorter *s, uint64_t *words, uint64_t *spare, int64_t count) {
    bool merges = count <= default_tuning.longest_merge_sort || s->index_bits > 32;
    const uint64_t *sorted = merges ? merge_sort(words, spare, count)
                             : count < default_tuning.least_wide_radix_sort
                                 ? radix_sort(s, words, spare, count, 8)
                                 : radix_sort(s, words, spare, count, RADIX_BITS);
    if (sorted != words) memcpy(words, sorted, (size_t)count * sizeof *words);
}

/* Sorts each run of equal digits that starts among the first `wanted` words by the highest bits in which its
 * full keys differ. Each level of recursion uses up a digit's worth of the 64 bits. */
static void break_ties(const sorter *s, uint64_t *words, uint64_t *spare, int64_t count, int64_t wanted) {
    for (int64_t start = 0, end; start < smaller(count, wanted); start = end) {
        for (end = start + 1; end < count && (words[end] ^ words[start]) >> s->index_bits == 0;) end++;
        if (end == start + 1) continue;
        uint64_t differing = 0;
        for (int64_t i = start; i < end; i++) {
            spare[i] = full_key(s, index_of(s, words[i]));
            differing |= spare[i] ^ spare[start];
        }
        if (!differing) continue;
        for (int64_t i = start; i < end; i++)
            words[i] = word_of(s, spare[i] << __builtin_clzll(differing), index_of(s, words[i]));
        sort_words(s, words + start, spare + start, end - start);
        break_ties(s, words + start, spare + start, end - start, wanted - start);
    }
}

/* Selection */

static int64_t group_count(const sort_row *row) {
    return round_up(row->count + row->count / 2, LANES);
}

/* A key that at least `count` keys do not exceed, and few more: deal the keys into groups, and take the
 * count-th smallest of the groups' minima. */
static int32_t threshold_of(const sorter *s, const int32_t *keys, int32_t *restrict minima, uint64_t *words) {
    int64_t length = s->row->length, groups = group_count(s->row);
    memcpy(minima, keys, (size_t)groups * sizeof *keys);
    for (int64_t at = groups; at < length; at += groups) {
        int64_t count = smaller(groups, length - at);
#pragma omp simd
        for (int64_t g = 0; g < count; g++) minima[g] = keys[at + g] < minima[g] ? keys[at + g] : minima[g];
    }
    for (int64_t g = 0; g < groups; g++) words[g] = widened_key(minima[g]) | (uint64_t)(uint32_t)g;
    sort_words(s, words, words + groups, groups);
    return (int32_t)((int64_t)(words[s->row->count - 1] >> 32) + INT32_MIN);
}

typedef int32_t key_vector __attribute__((vector_size(16), aligned(4), may_alias));

static bool all_exceed(const int32_t *keys, int32_t threshold) {
    const key_vector *v = (const key_vector *)keys;
    key_vector above = (v[0] > threshold) & (v[1] > threshold) & (v[2] > threshold) & (v[3] > threshold);
    uint64_t halves[2];
    memcpy(halves, &above, sizeof halves);
    return (halves[0] & halves[1]) == UINT64_MAX;
}

static int64_t collect_words(const sorter *s, const int32_t *keys, int32_t threshold, uint64_t *words) {
    int64_t length = s->row->length, count = 0;
    for (int64_t at = 0; at < length; at += LANES) {
        if (at + LANES <= length && all_exceed(keys + at, threshold)) continue;
        for (int64_t i = at; i < smaller(at + LANES, length); i++) {
            words[count] = word_of(s, widened_key(keys[i]), i);
            count += keys[i] <= threshold;
        }
    }
    return count;
}

size_t sort_scratch_bytes(int64_t length) {
    if ((uint64_t)length > SIZE_MAX / 32) return SIZE_MAX / 2;
    return 2 * (size_t)length * sizeof(uint64_t) + (length > default_tuning.longest_merge_sort ? COUNTER_BYTES : 0);
}

void sort_run(const sort_row *row, const void *values, int64_t *indices, void *scratch) {
    int64_t length = row->length;
    if (row->count == 0 || length == 0) return;
    uint64_t *words = scratch, *spare = words + length;
    sorter s = {row, values, 64 - __builtin_clzll((uint64_t)(length - 1) | UINT32_MAX), (int64_t *)(spare + length)};

    int32_t *keys = (int32_t *)spare;
    coarse_keys(row, values, length, keys);
    bool selects = 2 * group_count(row) <= length && group_count(row) <= UINT32_MAX;
    int64_t count = collect_words(&s, keys, selects ? threshold_of(&s, keys, keys + length, words) : INT32_MAX, words);
    sort_words(&s, words, spare, count);
    if (dtype_bytes(row->dtype) == 8 || s.index_bits > 32) break_ties(&s, words, spare, count, row->count);
    for (int64_t i = 0; i < row->count; i++) indices[i * row->index_stride] = index_of(&s, words[i]);
}
