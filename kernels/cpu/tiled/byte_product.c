/* Exact products of matrices of bytes. The dot products want a signed A and an unsigned B, so the prologues flip the
 * top bit of whichever is not. For B, centring makes up for that. For A, 128 times B's column sums does. */
#include "kernels/cpu/tiled/byte_dots.h"
#include "kernels/cpu/tiled/transpose.h"

enum {
    CACHED_BLOCKS = (20 << 10) / sizeof(weight_block),     /* so that a strip stays in the first cache */
    MOST_BLOCKS = CACHED_BLOCKS < 40 ? CACHED_BLOCKS : 40, /* and their activations fit the scratch */
    MOST_ROWS = 96,
};

typedef struct scratch {
    weight_block strip[MOST_BLOCKS];
    activation_block ones[MOST_BLOCKS][TILE_ROWS];
    activation_block activations[MOST_ROWS * MOST_BLOCKS]; /* [tiles][blocks][TILE_ROWS] */
} scratch;

_Static_assert(sizeof(scratch) <= TILED_SCRATCH_BYTES, "the prologues' results must fit");

/* Some rows and depths of a product. */
typedef struct piece {
    const tiled_product *p;
    scratch *room;
    int64_t first_row, rows, first_depth, depth, blocks;
} piece;

/* ---- The prologue for A ---- */

/* `bytes` is a block, with zeros past the depth. */
static inline void fill_block(const piece *x, const int8_t *bytes, activation_block *to) {
    typedef int16_t half_block __attribute__((vector_size(16)));
    half_block sums = {0};
    EACH (half, 2) {
        half_block both;
        memcpy(&both, bytes + half * sizeof both, sizeof both);
        sums += (both >> 8) + ((both & 0xff) ^ TOP_BIT) - TOP_BIT;
    }
    memcpy(to->quads, bytes, PACKED_BLOCK);
    int32_t first_pairs = sums[0] + sums[2] + sums[4] + sums[6], second_pairs = sums[1] + sums[3] + sums[5] + sums[7];
    int32_t from_zero = is_centred_first(8) ? TOP_BIT * (first_pairs + second_pairs) : 0;
    to->starts[0] = x->p->b_dtype == LZ_INT8 ? centring_start(8, first_pairs, second_pairs) : from_zero;
}

static void fill_activations(const piece *x) {
    const gemm_shape *s = &x->p->shape;
    uint8_t flip = x->p->a_dtype == LZ_UINT8 ? TOP_BIT : 0;
    for (int64_t i = 0; i < round_up(x->rows, TILE_ROWS); i++) {
        const uint8_t *row = (const uint8_t *)x->p->a + (x->first_row + smaller(i, x->rows - 1)) * s->a_row;
        int8_t bytes[MOST_BLOCKS * PACKED_BLOCK];
        if (s->a_column == 1)
            for (int64_t k = 0; k < x->depth; k++) bytes[k] = (int8_t)(row[x->first_depth + k] ^ flip);
        else
            for (int64_t k = 0; k < x->depth; k++) bytes[k] = (int8_t)(row[(x->first_depth + k) * s->a_column] ^ flip);
        memset(bytes + x->depth, 0, (size_t)(x->blocks * PACKED_BLOCK - x->depth));
        activation_block *to = x->room->activations + i / TILE_ROWS * TILE_ROWS * x->blocks + i % TILE_ROWS;
        for (int64_t b = 0; b < x->blocks; b++) fill_block(x, bytes + b * PACKED_BLOCK, to + b * TILE_ROWS);
    }
}

static void fill_ones(const piece *x) {
    for (int64_t b = 0; b < x->blocks; b++) {
        int8_t bytes[PACKED_BLOCK] = {0};
        memset(bytes, 1, (size_t)smaller(PACKED_BLOCK, x->depth - b * PACKED_BLOCK));
        fill_block(x, bytes, x->room->ones[b]);
    }
}

/* ---- The prologue for B ---- */

static inline void set_quad(const piece *x, int64_t quad, int v, words bytes) {
    weight_block *block = &x->room->strip[quad / PACKED_QUADS];
    unsigned_words stored = (unsigned_words)(x->p->b_dtype == LZ_INT8 ? bytes ^ TOP_BITS : bytes);
    block->quads[0][quad % PACKED_QUADS][v] = (words)(BYTE_PLANES == 1 ? stored : stored & LOW_NIBBLES);
    if (BYTE_PLANES > 1) block->quads[BYTE_PLANES - 1][quad % PACKED_QUADS][v] = (words)(stored >> 4 & LOW_NIBBLES);
}

/* These two fill as many quads as they can by whole vectors, and return that number. */
static int64_t turn_columns(const piece *x, const uint8_t *b, int v) {
    int64_t quad = 0;
    for (; (quad + VECTOR_WORDS) * PACKED_QUAD <= x->depth; quad += VECTOR_WORDS) {
        words square[VECTOR_WORDS];
        EACH (i, VECTOR_WORDS) square[i] = load_words(b + i * x->p->shape.b_column + quad * PACKED_QUAD);
        transpose(square);
        EACH (i, VECTOR_WORDS) set_quad(x, quad + i, v, square[i]);
    }
    return quad;
}

static int64_t interleave_rows(const piece *x, const uint8_t *b, int v) {
    int64_t quad = 0;
    for (; (quad + 1) * PACKED_QUAD <= x->depth; quad++) {
        unsigned_words bytes = {0};
        EACH (k, PACKED_QUAD)
            bytes |= (unsigned_words)load_bytes(LZ_UINT8, b + (quad * PACKED_QUAD + k) * x->p->shape.b_row) << 8 * k;
        set_quad(x, quad, v, (words)bytes);
    }
    return quad;
}

/* What lies past the depth meets zeros in A, and the results past the last column are dropped. */
static void fill_strip(const piece *x, int64_t column) {
    const gemm_shape *s = &x->p->shape;
    for (int v = 0; v < TILE_VECTORS; v++) {
        int64_t first = smaller(column + v * VECTOR_WORDS, s->n), columns = smaller(VECTOR_WORDS, s->n - first);
        const uint8_t *b = (const uint8_t *)x->p->b + x->first_depth * s->b_row + (columns ? first * s->b_column : 0);
        int64_t quad = columns < VECTOR_WORDS ? 0 : s->b_column == 1 ? interleave_rows(x, b, v) : turn_columns(x, b, v);
        for (; quad < x->blocks * PACKED_QUADS; quad++) {
            uint8_t bytes[VECTOR_WORDS][PACKED_QUAD] = {0};
            for (int j = 0; j < columns; j++)
                for (int64_t k = quad * PACKED_QUAD; k < smaller((quad + 1) * PACKED_QUAD, x->depth); k++)
                    bytes[j][k % PACKED_QUAD] = b[k * s->b_row + j * s->b_column];
            set_quad(x, quad, v, load_words(bytes));
        }
    }
}

static upcoming strip_after(const piece *x, int64_t column) {
    const gemm_shape *s = &x->p->shape;
    uintptr_t next = (uintptr_t)x->p->b + (uintptr_t)(x->first_depth * s->b_row + (column + STRIP) * s->b_column);
    return s->b_column == 1 ? (upcoming){next, STRIP, s->b_row, x->depth}
                            : (upcoming){next, x->depth, s->b_column, STRIP};
}

/* ---- Multiplying ---- */

static inline words wrapping_sum(words x, words y) {
    return (words)((unsigned_words)x + (unsigned_words)y);
}

TEMPLATE void add_dots(words *sums, const piece *x, const activation_block *a, int rows, upcoming *next,
                       int64_t lines) {
    for (int64_t b = 0; b < x->blocks; b++, a += TILE_ROWS) {
        prefetch_lines(next, lines);
        EACH (index, pass_count(8, 1)) {
            const dot_pass pass = pass_of(8, index, rows, 1);
            words dots[TILE_ROWS * TILE_VECTORS];
            FORGET_LOADS(a);
            run_dot_pass(dots, a, &(weight_source){8, false, &x->room->strip[b]}, pass);
            EACH (r, rows)
                EACH (v, pass.vectors) {
                    words *sum = &sums[r * TILE_VECTORS + pass.first_vector + v];
                    *sum = wrapping_sum(*sum, dots[r * pass.vectors + v]);
                }
        }
    }
}

static void multiply_strip(const piece *x, int64_t column) {
    const gemm_shape *s = &x->p->shape;
    words column_sums[TILE_VECTORS] = {0};
    upcoming next = strip_after(x, column);
    if (x->p->a_dtype == LZ_UINT8) add_dots(column_sums, x, x->room->ones[0], 1, &next, 0);
    int64_t share = divide_up(lines_of(&next), divide_up(x->rows, TILE_ROWS) * x->blocks);
    for (int64_t row = 0; row < x->rows; row += TILE_ROWS) {
        tile_place at = {(int32_t *)x->p->c + (x->first_row + row) * s->c_row + column, s->c_row,
                         (int)smaller(TILE_ROWS, x->rows - row), 0, (int)smaller(STRIP, s->n - column)};
        words sums[TILE_ROWS * TILE_VECTORS] = {0};
        if (x->first_depth) load_tile(sums, at, TILE_ROWS, TILE_VECTORS);
        EACH (i, TILE_ROWS * TILE_VECTORS) sums[i] = wrapping_sum(sums[i], column_sums[i % TILE_VECTORS] * TOP_BIT);
        add_dots(sums, x, x->room->activations + row * x->blocks, TILE_ROWS, &next, share);
        store_tile(sums, at, TILE_ROWS, TILE_VECTORS);
    }
}

void FOR_ISA(multiply_bytes)(const tiled_product *p) {
    const gemm_shape *s = &p->shape;
    if (!s->k) clear_results(p);
    if (!s->m || !s->n || !s->k) return;
    piece x = {p, p->scratch};
    int64_t height = even_part(s->m, MOST_ROWS, TILE_ROWS);
    int64_t depth = even_part(divide_up(s->k, PACKED_BLOCK), MOST_BLOCKS, 1) * PACKED_BLOCK;
    for (x.first_row = 0; x.first_row < s->m; x.first_row += height)
        for (x.first_depth = 0; x.first_depth < s->k; x.first_depth += depth) {
            x.rows = smaller(height, s->m - x.first_row);
            x.depth = smaller(depth, s->k - x.first_depth);
            x.blocks = divide_up(x.depth, PACKED_BLOCK);
            fill_activations(&x);
            if (p->a_dtype == LZ_UINT8) fill_ones(&x);
            for (int64_t column = 0; column < s->n; column += STRIP) {
                fill_strip(&x, column);
                multiply_strip(&x, column);
            }
        }
}
