/* Rows of floats, quantized a block at a time, times a packed weight. */
#include "kernels/cpu/tiled/byte_dots.h"
#include "kernels/cpu/tiled/transpose.h"

enum {
    MOST_DIRECT_ROWS = 2,
    STREAMS = 2, /* a core reads two streams from memory a sixth faster than one */
    BYTES_AHEAD = 1024,
    MOST_ROWS = 132,
    STRIP_PANELS = (STRIP + PACKED_PANEL - 1) / PACKED_PANEL,
    STRIP_BYTES = (VECTOR_BYTES == 64 ? 24 : 20) << 10, /* of the first cache */
};

/* ---- The prologue for A ---- */

enum { OCTETS = PACKED_BLOCK / 8 };

#if VECTOR_BYTES > 16
/* `sums` gets, for each half, the sums of the quads' first pairs and of their second ones. */
static inline void round_block(const float *x, float factor, int32_t *quads, int32_t sums[2][2]) {
    __m256i rounded[OCTETS];
    EACH (i, OCTETS) rounded[i] = _mm256_cvtps_epi32(_mm256_loadu_ps(x + 8 * i) * factor);
    __m256i bytes =
        _mm256_packs_epi16(_mm256_packs_epi32(rounded[0], rounded[1]), _mm256_packs_epi32(rounded[2], rounded[3]));
    bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
    _mm256_storeu_si256((void *)quads, bytes);
    __m256i by_pairs = _mm256_maddubs_epi16(_mm256_set1_epi8(1), bytes);
    by_pairs = _mm256_add_epi16(by_pairs, _mm256_shuffle_epi32(by_pairs, 0x4e));
    by_pairs = _mm256_add_epi16(by_pairs, _mm256_shuffle_epi32(by_pairs, 0xb1));
    int32_t halves[] = {_mm256_extract_epi32(by_pairs, 0), _mm256_extract_epi32(by_pairs, 4)};
    EACH (h, 2) sums[h][0] = (int16_t)halves[h], sums[h][1] = halves[h] >> 16;
}
#elif defined(__aarch64__)
static inline int16x8_t round_octet(const float *x, float factor) {
    int32x4_t low = vcvtnq_s32_f32(vld1q_f32(x) * factor), high = vcvtnq_s32_f32(vld1q_f32(x + 4) * factor);
    return vmovn_high_s32(vmovn_s32(low), high);
}

static inline void round_block(const float *x, float factor, int32_t *quads, int32_t sums[2][2]) {
    EACH (h, 2) {
        int8x16_t bytes =
            vmovn_high_s16(vmovn_s16(round_octet(x + 16 * h, factor)), round_octet(x + 16 * h + 8, factor));
        store_words(quads + 4 * h, (words)bytes);
        int16x8_t by_pairs = vpaddlq_s8(bytes);
        int32x4_t by_quads = vaddl_s16(vget_low_s16(by_pairs), vget_high_s16(by_pairs));
        vst1_s32(sums[h], vadd_s32(vget_low_s32(by_quads), vget_high_s32(by_quads)));
    }
}
#else
static inline void round_block(const float *x, float factor, int32_t *quads, int32_t sums[2][2]) {
    const float rounder = 0x1.8p23f; /* floats next to it are whole numbers */
    int8_t bytes[PACKED_BLOCK];
    for (int i = 0; i < PACKED_BLOCK; i++) bytes[i] = (int8_t)bits_of_f32(x[i] * factor + rounder);
    memcpy(quads, bytes, sizeof bytes);
    memset(sums, 0, sizeof(int32_t[2][2]));
    for (int i = 0; i < PACKED_BLOCK; i++) sums[2 * i / PACKED_BLOCK][i / 2 % 2] += bytes[i];
}
#endif

static inline words greater_words(words x, words y) {
#if VECTOR_BYTES == 64
    return (words)_mm512_max_epi32((__m512i)x, (__m512i)y);
#elif VECTOR_BYTES == 32
    return (words)_mm256_max_epi32((__m256i)x, (__m256i)y);
#else
    return (x & (x > y)) | (y & (x <= y));
#endif
}

/* Of a block for each lane. They are compared as integers, so that NaN is the greatest. */
static inline floats greatest_magnitudes(const float *const *blocks) {
    words most[VECTOR_WORDS];
    EACH (i, VECTOR_WORDS) {
        most[i] = load_words(blocks[i]) & INT32_MAX;
        EACH (v, PACKED_BLOCK / VECTOR_WORDS - 1)
            most[i] = greater_words(most[i], load_words(blocks[i] + (v + 1) * VECTOR_WORDS) & INT32_MAX);
    }
    transpose(most);
    EACH (i, VECTOR_WORDS - 1) most[0] = greater_words(most[0], most[i + 1]);
    return (floats)most[0];
}

/* The first `count` of a block for each lane. One that is not all finite gets a scale of NaN, which then reaches all of
 * its row's results. */
TEMPLATE void quantize_blocks(const float *const *blocks, int64_t count, int bits, int parts, activation_block *to) {
    floats greatest = greatest_magnitudes(blocks), ratios = (float)GREATEST_ACTIVATION / greatest;
    float factors[VECTOR_WORDS], scales[VECTOR_WORDS];
    store_words(factors, (words)ratios & (ratios <= __FLT_MAX__));
    store_words(scales, (words)(greatest / (float)GREATEST_ACTIVATION + greatest * 0));
    for (int i = 0; i < count; i++, to++) {
        int32_t sums[2][2];
        round_block(blocks[i], factors[i], to->quads, sums);
        if (parts == 1)
            EACH (pair, 2) sums[0][pair] += sums[1][pair];
        to->scale = scales[i];
        EACH (part, parts) {
            to->starts[part] = centring_start(bits, sums[part][0], sums[part][1]);
            to->scaled_sums[part] = scales[i] * (float)(sums[part][0] + sums[part][1]);
        }
    }
}

/* Some rows and blocks of a product. */
typedef struct piece {
    const tiled_quantized_product *p;
    int64_t first_row, rows, first_block, blocks;
    int tile_rows;
    activation_block *activations; /* [tiles][blocks][tile_rows], padded with zeros */
} piece;

static inline activation_block *tile_activations(const piece *x, int64_t row) {
    return x->activations + row * x->blocks;
}

TEMPLATE void quantize_rows(int bits, int parts, const piece *x) {
    static const float zeros[PACKED_BLOCK];
    const float *blocks[VECTOR_WORDS];
    activation_block *to = x->activations;
    int count = 0;
    for (int64_t first = 0; first < x->rows; first += x->tile_rows) {
        const float *tile = x->p->a + (x->first_row + first) * x->p->a_row + x->first_block * PACKED_BLOCK;
        for (int64_t b = 0; b < x->blocks; b++)
            for (int r = 0; r < x->tile_rows; r++) {
                blocks[count++] = first + r < x->rows ? tile + r * x->p->a_row + b * PACKED_BLOCK : zeros;
                bool is_last = first + x->tile_rows >= x->rows && b == x->blocks - 1 && r == x->tile_rows - 1;
                if (count < VECTOR_WORDS && !is_last) continue;
                for (int i = count; i < VECTOR_WORDS; i++) blocks[i] = zeros;
                quantize_blocks(blocks, count, bits, parts, to);
                to += count, count = 0;
            }
    }
}

/* ---- Walking down a strip of the weight ---- */

/* Where a walk is in each of the strip's panels. It moves by parts of blocks. */
typedef struct strip {
    const int32_t *words[STRIP_PANELS];
    const char *scales[STRIP_PANELS];
    int64_t parts_left; /* in this group */
} strip;

/* What the walks of a piece have in common. */
typedef struct walk {
    lz_dtype scale_dtype;
    bool has_offsets;
    float centre;        /* what a centred integer lacks, which is nothing if the weight is signed */
    intptr_t to_offsets; /* from the scales */
    int64_t parts_a_group, first_group, first_parts_left;
    int64_t group_bytes, panel_words;
    int64_t words_ahead, scales_ahead; /* in bytes, where the prefetches go */
} walk;

/* The prefetches go to the next strip. */
static inline walk walk_of(const piece *x, int parts) {
    const tiled_quantized_product *p = x->p;
    const packed_format *f = &p->format;
    walk w = {.scale_dtype = f->scale_dtype,
              .has_offsets = f->has_offsets,
              .centre = f->is_signed ? 0 : (float)(1 << (f->bits - 1)),
              .to_offsets = (intptr_t)p->offsets - (intptr_t)p->scales,
              .parts_a_group = f->blocks * parts / f->groups,
              .group_bytes = (int64_t)PACKED_PANEL * dtype_bytes(f->scale_dtype),
              .panel_words = f->blocks * f->bits * PACKED_PANEL};
    w.first_group = x->first_block * parts / w.parts_a_group;
    w.first_parts_left = w.parts_a_group - x->first_block * parts % w.parts_a_group;
    w.words_ahead = STRIP_PANELS * w.panel_words * (int64_t)sizeof(int32_t);
    w.scales_ahead = STRIP_PANELS * f->groups * w.group_bytes;
    return w;
}

/* Past the last panel it repeats that one, whose results are dropped. */
TEMPLATE strip strip_at(const piece *x, const walk *w, int64_t column) {
    const tiled_quantized_product *p = x->p;
    strip s = {.parts_left = w->first_parts_left};
    int64_t lane = STRIP % PACKED_PANEL ? column % PACKED_PANEL : 0;
    EACH (i, STRIP_PANELS) {
        int64_t panel = smaller(column / PACKED_PANEL + i, p->format.panels - 1);
        s.words[i] = p->words + panel * w->panel_words + x->first_block * p->format.bits * PACKED_PANEL + lane;
        s.scales[i] = p->scales + (panel * p->format.groups + w->first_group) * w->group_bytes +
                      lane * dtype_bytes(w->scale_dtype);
    }
    return s;
}

/* A vector's panel in its strip, and its first lane there. */
static inline int panel_of(int vector) {
    return vector * VECTOR_WORDS / PACKED_PANEL;
}

static inline int lane_of(int vector) {
    return vector * VECTOR_WORDS % PACKED_PANEL;
}

TEMPLATE void prefetch_block(const strip *s, const walk *w, int bits) {
    EACH (i, STRIP_PANELS)
        EACH (line, bits) prefetch_past(s->words[i] + line * PACKED_PANEL, w->words_ahead);
}

TEMPLATE weight_source next_block(strip *s, int bits) {
    weight_source source = {bits, true};
    EACH (v, TILE_VECTORS) source.packed[v] = s->words[panel_of(v)] + lane_of(v);
    EACH (i, STRIP_PANELS) s->words[i] += bits * PACKED_PANEL;
    return source;
}

/* What the centred integers of one part of a block are multiplied by, and what is added to them then. */
typedef struct part_factors {
    floats scales[TILE_VECTORS], addends[TILE_VECTORS];
} part_factors;

TEMPLATE void load_group(lz_dtype dtype, floats *to, const strip *s, intptr_t distance, int64_t bytes_ahead) {
    EACH (v, TILE_VECTORS) {
        const char *first = (const char *)((intptr_t)s->scales[panel_of(v)] + distance);
        if (!lane_of(v)) prefetch_past(first, bytes_ahead);
        to[v] = load_widened(dtype, first + lane_of(v) * dtype_bytes(dtype));
    }
}

TEMPLATE void load_any_group(floats *to, const strip *s, const walk *w, intptr_t distance) {
    if (LIKELY(w->scale_dtype == LZ_FLOAT16))
        load_group(LZ_FLOAT16, to, s, distance, w->scales_ahead);
    else if (w->scale_dtype == LZ_FLOAT32)
        load_group(LZ_FLOAT32, to, s, distance, w->scales_ahead);
    else
        load_group(LZ_BFLOAT16, to, s, distance, w->scales_ahead);
}

TEMPLATE part_factors next_factors(strip *s, const walk *w, bool has_addend) {
    part_factors f = {0};
    load_any_group(f.scales, s, w, 0);
    if (has_addend && w->has_offsets) load_any_group(f.addends, s, w, w->to_offsets);
    if (has_addend)
        EACH (v, TILE_VECTORS) f.addends[v] = multiply_add(splat(w->centre), f.scales[v], f.addends[v]);
    if (--s->parts_left) return f;
    s->parts_left = w->parts_a_group;
    EACH (i, STRIP_PANELS) s->scales[i] += w->group_bytes;
    return f;
}

/* ---- Multiplying ---- */

TEMPLATE void add_part(words *sums, const activation_block *a, int rows, const weight_source *w, int part, int parts,
                       const part_factors *f, bool has_addend) {
    EACH (plane, planes_of(w->bits)) {
        const dot_pass pass = pass_of(w->bits, part * planes_of(w->bits) + plane, rows, parts);
        words dots[TILE_ROWS * TILE_VECTORS];
        if (plane) FORGET_LOADS(a);
        run_dot_pass(dots, a, w, pass);
        EACH (r, rows)
            EACH (j, pass.vectors) {
                int v = pass.first_vector + j, i = r * TILE_VECTORS + v;
                floats sum =
                    multiply_add(to_floats(dots[r * pass.vectors + j]), f->scales[v] * a[r].scale, (floats)sums[i]);
                sums[i] = (words)(has_addend ? multiply_add(f->addends[v], splat(a[r].scaled_sums[part]), sum) : sum);
            }
    }
}

static inline tile_place place_of(const piece *x, int64_t row, int64_t column) {
    const tiled_quantized_product *p = x->p;
    int64_t first = larger(column, p->first_column);
    return (tile_place){(int32_t *)p->c + (x->first_row + row) * p->c_row + first - p->first_column, p->c_row,
                        (int)smaller(x->tile_rows, x->rows - row), (int)(first - column),
                        (int)smaller(STRIP, p->first_column + p->n - column)};
}

/* ---- Few rows: straight from memory ---- */

TEMPLATE void multiply_strips(int streams, int rows, int bits, int parts, bool has_addend, const piece *x,
                              const walk *given, int64_t column, int64_t apart) {
    const walk w = *given;
    strip strips[STREAMS];
    words sums[STREAMS][MOST_DIRECT_ROWS * TILE_VECTORS];
    EACH (i, streams) {
        strips[i] = strip_at(x, &w, column + i * apart);
        EACH (j, rows * TILE_VECTORS) sums[i][j] = (words){0};
        if (x->first_block) load_tile(sums[i], place_of(x, 0, column + i * apart), rows, TILE_VECTORS);
    }
    for (const activation_block *a = x->activations, *end = a + rows * x->blocks; a < end; a += rows)
        EACH (i, streams) {
            prefetch_block(&strips[i], &w, bits);
            weight_source source = next_block(&strips[i], bits);
            FORGET_LOADS(a);
            EACH (part, parts) {
                part_factors f = next_factors(&strips[i], &w, has_addend);
                add_part(sums[i], a, rows, &source, part, parts, &f, has_addend);
            }
        }
    EACH (i, streams) store_tile(sums[i], place_of(x, 0, column + i * apart), rows, TILE_VECTORS);
}

TEMPLATE void multiply_directly(int rows, int bits, int parts, bool has_addend, const piece *x, int64_t first,
                                int64_t end) {
    walk w = walk_of(x, parts);
    w.words_ahead = BYTES_AHEAD;
    w.scales_ahead = BYTES_AHEAD / 4;
    const int streams = rows == 1 ? STREAMS : 1; /* two rows wait for the arithmetic instead */
    int64_t apart = round_up(divide_up(end - first, streams), STRIP);
    for (int64_t column = first; column < first + apart; column += STRIP) /* an odd strip out is its own partner */
        multiply_strips(streams, rows, bits, parts, has_addend, x, &w, column, column + apart < end ? apart : 0);
}

/* ---- Many rows: from a strip that is unpacked once ---- */

/* Only as many planes as the weight has are kept, so that the strip is dense. */
typedef struct unpacked_strip {
    char *weights;
    part_factors *factors; /* [blocks][parts] */
} unpacked_strip;

TEMPLATE int64_t block_bytes(int bits) {
    return (int64_t)sizeof(weight_block) / BYTE_PLANES * planes_of(bits);
}

TEMPLATE void unpack_strip(int bits, int parts, bool has_addend, int64_t blocks, strip s, walk w, unpacked_strip to) {
    for (int64_t b = 0; b < blocks; b++) {
        weight_source source = next_block(&s, bits);
        weight_block *block = (weight_block *)(to.weights + b * block_bytes(bits));
        EACH (v, TILE_VECTORS) {
            words quads[BYTE_PLANES][PACKED_QUADS];
            EACH (plane, planes_of(bits))
                EACH (q, PACKED_QUADS) quads[plane][q] = quad_of(&source, plane, q, v);
            EACH (plane, planes_of(bits))
                EACH (q, PACKED_QUADS) block->quads[plane][q][v] = quads[plane][q];
        }
        EACH (part, parts) to.factors[b * parts + part] = next_factors(&s, &w, has_addend);
    }
}

/* The first tile prefetches the next strip as it goes. */
TEMPLATE void multiply_tile(int rows, int bits, int parts, bool has_addend, const piece *x, strip s, const walk *w,
                            unpacked_strip from, int64_t row, int64_t column) {
    const activation_block *a = tile_activations(x, row);
    words sums[TILE_ROWS * TILE_VECTORS];
    EACH (i, rows * TILE_VECTORS) sums[i] = (words){0};
    if (x->first_block) load_tile(sums, place_of(x, row, column), rows, TILE_VECTORS);
    for (int64_t b = x->blocks; b > 0; b--, a += TILE_ROWS, from.weights += block_bytes(bits)) {
        if (!row) prefetch_block(&s, w, bits), next_block(&s, bits);
        weight_source source = {bits, false, (const weight_block *)from.weights};
        EACH (part, parts) add_part(sums, a, rows, &source, part, parts, from.factors++, has_addend);
    }
    store_tile(sums, place_of(x, row, column), rows, TILE_VECTORS);
}

TEMPLATE void multiply_by_tiles(int bits, int parts, bool has_addend, const piece *x, int64_t first, int64_t end) {
    const walk w = walk_of(x, parts);
    unpacked_strip unpacked = {x->p->scratch};
    unpacked.factors = (part_factors *)(unpacked.weights + x->blocks * block_bytes(bits));
    for (int64_t column = first; column < end; column += STRIP) {
        const strip s = strip_at(x, &w, column);
        unpack_strip(bits, parts, has_addend, x->blocks, s, w, unpacked);
        int64_t row = 0;
        /* Half a tile ends too soon to fetch the next strip of bytes. */
        for (; x->rows - row > TILE_ROWS / 2 || (bits == 8 && !row); row += TILE_ROWS)
            multiply_tile(TILE_ROWS, bits, parts, has_addend, x, s, &w, unpacked, row, column);
        if (row < x->rows) multiply_tile(TILE_ROWS / 2, bits, parts, has_addend, x, s, &w, unpacked, row, column);
    }
}

/* ---- One function for each format ---- */

TEMPLATE void multiply_piece(int bits, int parts, bool has_addend, const piece *x) {
    int64_t first = x->p->first_column / STRIP * STRIP, end = x->p->first_column + x->p->n;
    if (x->tile_rows == 1)
        multiply_directly(1, bits, parts, has_addend, x, first, end);
    else if (x->tile_rows == MOST_DIRECT_ROWS)
        multiply_directly(MOST_DIRECT_ROWS, bits, parts, has_addend, x, first, end);
    else
        multiply_by_tiles(bits, parts, has_addend, x, first, end);
}

/* Six bits go by halves whatever their groups, since a whole block's sum would not fit 16 bits. */
static inline int parts_of(const packed_format *f) {
    return has_half_block_groups(f) || f->bits == 6 ? 2 : 1;
}

/* A model that is built as C says which forms it has, and no code is made for the others. */
#ifdef WANTS_FORM
#define IS_WANTED(bits, parts, has_addend) \
    (WANTS_FORM(bits, (parts) == 2, has_addend) || ((bits) == 6 && WANTS_FORM(bits, false, has_addend)))
#else
#define IS_WANTED(bits, parts, has_addend) true
#endif

TEMPLATE void multiply_piece_of(int bits, int parts, const piece *x) {
    bool has_addend = x->p->format.has_offsets || !x->p->format.is_signed;
    if (IS_WANTED(bits, parts, true) || IS_WANTED(bits, parts, false)) quantize_rows(bits, parts, x);
    if (has_addend && IS_WANTED(bits, parts, true)) multiply_piece(bits, parts, true, x);
    if (!has_addend && IS_WANTED(bits, parts, false)) multiply_piece(bits, parts, false, x);
}

#define FORMATS(X) \
    X(4, 1) \
    X(4, 2) \
    X(5, 1) \
    X(5, 2) \
    X(6, 2) \
    X(8, 1) \
    X(8, 2)

#define X(bits, parts) \
    static __attribute__((noinline)) void FOR_ISA(multiply_piece_##bits##_##parts)(const piece *x) { \
        multiply_piece_of(bits, parts, x); \
    }
FORMATS(X)
#undef X

static void (*const piece_multipliers[9][3])(const piece *x) = {
#define X(bits, parts) [bits][parts] = FOR_ISA(multiply_piece_##bits##_##parts),
    FORMATS(X)
#undef X
};

void FOR_ISA(multiply_quantized)(const tiled_quantized_product *p) {
    enum { ROOM = (TILED_SCRATCH_BYTES - STRIP_BYTES) / sizeof(activation_block) };
    const packed_format *f = &p->format;
    if (!p->m || !p->n) return;
    bool is_direct = p->m <= MOST_DIRECT_ROWS;
    piece x = {p, .tile_rows = is_direct ? (int)p->m : TILE_ROWS,
               .activations = (void *)((char *)p->scratch + STRIP_BYTES)};
    int64_t height = even_part(p->m, MOST_ROWS, x.tile_rows);
    int64_t cached_blocks = STRIP_BYTES / (block_bytes(f->bits) + parts_of(f) * (int64_t)sizeof(part_factors));
    int64_t depth = even_part(f->blocks, smaller(ROOM / height, is_direct ? ROOM : cached_blocks), 1);
    for (x.first_row = 0; x.first_row < p->m; x.first_row += height)
        for (x.first_block = 0; x.first_block < f->blocks; x.first_block += depth) {
            x.rows = smaller(height, p->m - x.first_row);
            x.blocks = smaller(depth, f->blocks - x.first_block);
            piece_multipliers[f->bits][parts_of(f)](&x);
        }
}
