/* float32 rows times a B of float32 or narrower, which is read where it lies. */
#include "kernels/cpu/tiled/transpose.h"

enum {
    TILE_ROWS = 6,
    TILE_VECTORS = VECTOR_BYTES == 64 ? 4 : 2, /* the sums take three quarters of the registers */
    STRIP = TILE_VECTORS * VECTOR_WORDS,
    MOST_DEPTH = VECTOR_BYTES == 64 ? 192 : 384,
    PANEL = 64,                 /* adjacent columns are read in runs of so many, which are whole cache lines */
    MOST_ROWS = 32 * TILE_ROWS, /* their part of A stays in the second cache */
    DOT_ROWS = 4,
    MOST_DOT_ROWS = 12,
    PREFETCH_DEPTH = 8,                 /* a tile prefetches a few lines so often, since many at once would stall it */
    LEAST_DOT_DEPTH = 8 * VECTOR_WORDS, /* a shorter sum does not repay folding its lanes */
};

_Static_assert(sizeof(float) * PANEL * MOST_DEPTH <= TILED_SCRATCH_BYTES, "a panel must fit");

#define FOR_DTYPE(dtype, body, ...) \
    switch (dtype) { \
    case LZ_FLOAT16: body(LZ_FLOAT16, __VA_ARGS__); break; \
    case LZ_BFLOAT16: body(LZ_BFLOAT16, __VA_ARGS__); break; \
    case LZ_INT8: body(LZ_INT8, __VA_ARGS__); break; \
    case LZ_UINT8: body(LZ_UINT8, __VA_ARGS__); break; \
    default: body(LZ_FLOAT32, __VA_ARGS__); \
    }

/* ---- The prologue: a panel of B as strips of [depth][STRIP] floats, padded with zeros ---- */

typedef struct panel {
    const char *b;
    int64_t stride; /* in bytes, along whichever axis is not adjacent */
    int64_t depth, columns;
    floats *strips;
} panel;

static inline floats *strip_vector(const panel *p, int64_t k, int64_t column) {
    return p->strips + (column / STRIP * p->depth + k) * TILE_VECTORS + column % STRIP / VECTOR_WORDS;
}

TEMPLATE void widen_rows(lz_dtype dtype, panel p) {
    for (int64_t k = 0; k < p.depth; k++) {
        const char *row = p.b + k * p.stride;
        if (p.columns == PANEL) {
            EACH (v, PANEL / VECTOR_WORDS)
                *strip_vector(&p, k, v * VECTOR_WORDS) =
                    load_widened(dtype, row + v * VECTOR_WORDS * element_bytes(dtype));
            continue;
        }
        for (int64_t j = 0; j < p.columns; j += VECTOR_WORDS)
            *strip_vector(&p, k, j) = load_first(dtype, row + j * element_bytes(dtype), p.columns - j);
    }
}

/* A word of bfloat16 has two depths, so half as many squares are turned over. */
static inline int64_t turn_bfloat16_pairs(panel p, const char *const *columns, floats *to) {
    int64_t k = 0;
    for (; k + 2 * VECTOR_WORDS <= p.depth; k += 2 * VECTOR_WORDS) {
        words square[VECTOR_WORDS];
        EACH (i, VECTOR_WORDS) square[i] = load_words(columns[i] + 2 * k);
        transpose(square);
        EACH (i, VECTOR_WORDS) {
            to[(k + 2 * i) * TILE_VECTORS] = (floats)((unsigned_words)square[i] << 16);
            to[(k + 2 * i + 1) * TILE_VECTORS] = (floats)((unsigned_words)square[i] & 0xffff0000);
        }
    }
    return k;
}

/* Past the last column it repeats that one, whose results are dropped. */
TEMPLATE void widen_columns(lz_dtype dtype, panel p) {
    for (int64_t j = 0; j < p.columns; j += VECTOR_WORDS) {
        const char *columns[VECTOR_WORDS];
        EACH (i, VECTOR_WORDS) columns[i] = p.b + smaller(j + i, p.columns - 1) * p.stride;
        floats *to = strip_vector(&p, 0, j);
        int64_t k = dtype == LZ_BFLOAT16 ? turn_bfloat16_pairs(p, columns, to) : 0;
        for (; k + VECTOR_WORDS <= p.depth; k += VECTOR_WORDS) {
            words square[VECTOR_WORDS];
            EACH (i, VECTOR_WORDS) square[i] = (words)load_widened(dtype, columns[i] + k * element_bytes(dtype));
            transpose(square);
            EACH (i, VECTOR_WORDS) to[(k + i) * TILE_VECTORS] = (floats)square[i];
        }
        for (; k < p.depth; k++)
            for (int i = 0; i < VECTOR_WORDS; i++)
                to[k * TILE_VECTORS][i] = widened_element(dtype, columns[i] + k * element_bytes(dtype));
    }
}

static void fill_panel(lz_dtype dtype, bool has_adjacent_columns, panel p) {
    if (has_adjacent_columns) {
        FOR_DTYPE(dtype, widen_rows, p)
    } else {
        FOR_DTYPE(dtype, widen_columns, p)
    }
}

/* ---- Many rows: tiles of outer products ---- */

typedef struct tile {
    const float *a;
    int64_t a_row, a_column, depth;
    const floats *strip;
    tile_place place;
    bool accumulates;
    upcoming *next;
    int64_t lines; /* to prefetch each time */
} tile;

TEMPLATE void multiply_tile(int rows, int vectors, const tile *t) {
    words sums[TILE_ROWS * TILE_VECTORS] = {0};
    if (t->accumulates) load_tile(sums, t->place, rows, vectors);
    const float *a = t->a;
    const floats *b = t->strip;
    int64_t a_row = t->a_row, a_column = t->a_column;
    for (int64_t left = t->depth, run; left > 0; left -= run) {
        run = t->next->runs ? smaller(left, PREFETCH_DEPTH) : left;
        prefetch_lines(t->next, t->lines);
#pragma GCC unroll 2
        for (const floats *end = b + run * TILE_VECTORS; b < end; a += a_column, b += TILE_VECTORS) {
            floats columns[TILE_VECTORS];
            EACH (v, vectors) columns[v] = b[v];
            EACH (r, rows) {
                floats x = splat(a[r * a_row]);
                EACH (v, vectors)
                    sums[r * vectors + v] = (words)multiply_add(x, columns[v], (floats)sums[r * vectors + v]);
            }
        }
    }
    store_tile(sums, t->place, rows, vectors);
}

TEMPLATE void multiply_tile_of_width(int vectors, const tile *t) {
    WITH_CONSTANT(t->place.rows, TILE_ROWS, multiply_tile, vectors, t)
}

static void multiply_any_tile(const tile *t) {
    int vectors = (int)divide_up(t->place.end, VECTOR_WORDS);
    if (vectors == TILE_VECTORS)
        multiply_tile_of_width(TILE_VECTORS, t);
    else if (TILE_VECTORS > 2 && vectors == 3)
        multiply_tile_of_width(TILE_VECTORS - 1, t);
    else if (TILE_VECTORS > 2 && vectors == 2)
        multiply_tile_of_width(2, t);
    else
        multiply_tile_of_width(1, t);
}

/* Equal tiles, since a last one of few rows would wait for its own sums. */
static inline int rows_of_next_tile(int64_t left) {
    return (int)(left >= 2 * TILE_ROWS ? TILE_ROWS : left > TILE_ROWS ? left / 2 : left);
}

/* `t` is the panel's first tile. */
static void multiply_panel(tile t, int64_t rows, const panel *p, upcoming next) {
    int64_t tiles = divide_up(rows, TILE_ROWS) * divide_up(p->columns, STRIP);
    t.next = &next;
    t.lines = divide_up(lines_of(&next), tiles * divide_up(t.depth, PREFETCH_DEPTH));
    const tile first = t;
    for (int64_t j = 0; j < p->columns; j += STRIP) {
        t.strip = strip_vector(p, 0, j);
        t.place.end = (int)smaller(STRIP, p->columns - j);
        for (int64_t i = 0; i < rows; i += t.place.rows) {
            t.a = first.a + i * t.a_row;
            t.place.c = first.place.c + i * t.place.c_row + j;
            t.place.rows = rows_of_next_tile(rows - i);
            multiply_any_tile(&t);
        }
    }
}

static upcoming panel_after(const panel *p, bool has_adjacent_columns, int bytes) {
    if (has_adjacent_columns)
        return (upcoming){(uintptr_t)p->b + (uintptr_t)(p->columns * bytes), p->columns * bytes, p->stride, p->depth};
    return (upcoming){(uintptr_t)p->b + (uintptr_t)(p->columns * p->stride), p->depth * bytes, p->stride, p->columns};
}

static void multiply_by_tiles(const tiled_product *p) {
    const gemm_shape *s = &p->shape;
    int bytes = element_bytes(p->b_dtype);
    bool has_adjacent_columns = s->n > 1 ? s->b_column == 1 : s->b_row != 1;
    int64_t width = has_adjacent_columns ? PANEL : STRIP, height = even_part(s->m, MOST_ROWS, TILE_ROWS);
    int64_t depth = even_part(s->k, MOST_DEPTH, 2 * VECTOR_WORDS);
    for (int64_t i = 0; i < s->m; i += height)
        for (int64_t k = 0; k < s->k; k += depth)
            for (int64_t j = 0; j < s->n; j += width) {
                panel part = {(const char *)p->b + (k * s->b_row + j * s->b_column) * bytes,
                              (has_adjacent_columns ? s->b_row : s->b_column) * bytes, smaller(depth, s->k - k),
                              smaller(width, s->n - j), p->scratch};
                fill_panel(p->b_dtype, has_adjacent_columns, part);
                tile first = {(const float *)p->a + i * s->a_row + k * s->a_column,
                              s->a_row,
                              s->a_column,
                              part.depth,
                              .place = {(int32_t *)p->c + i * s->c_row + j, s->c_row},
                              .accumulates = k > 0};
                multiply_panel(first, smaller(height, s->m - i), &part,
                               panel_after(&part, has_adjacent_columns, bytes));
            }
}

/* ---- Few rows: dot products along the depth ---- */

enum { DOT_COLUMNS = VECTOR_BYTES == 64 ? 4 : 3 };

#define UPPER_HALF(i) (((i) + VECTOR_WORDS / 2) % VECTOR_WORDS)
#define NEXT_FOUR(i) ((i) ^ (VECTOR_WORDS > 4 ? 4 : 0))
#define NEXT_TWO(i) ((i) ^ 2)

static inline float sum_of_lanes(floats x) {
    if (VECTOR_WORDS > 8) x += SHUFFLED(x, x, UPPER_HALF);
    if (VECTOR_WORDS > 4) x += SHUFFLED(x, x, NEXT_FOUR);
    x += SHUFFLED(x, x, NEXT_TWO);
    return x[0] + x[1];
}

typedef struct dot_tile {
    const float *a;
    const char *b[DOT_COLUMNS];
    float *c;
    int64_t a_row, c_row, depth, columns, columns_apart;
    int64_t bytes_ahead; /* of each column, where the prefetches go */
} dot_tile;

TEMPLATE void add_dots(lz_dtype dtype, int rows, const dot_tile *t, int64_t k, int64_t count,
                       floats sums[DOT_ROWS][DOT_COLUMNS]) {
    floats columns[DOT_COLUMNS];
    EACH (j, DOT_COLUMNS) columns[j] = load_first(dtype, t->b[j] + k * element_bytes(dtype), count);
    EACH (r, rows) {
        floats x = load_first(LZ_FLOAT32, (const char *)(t->a + r * t->a_row + k), count);
        KEEP_IN_REGISTER(x);
        EACH (j, DOT_COLUMNS) sums[r][j] = multiply_add(x, columns[j], sums[r][j]);
    }
}

TEMPLATE void multiply_dot_tile(int rows, lz_dtype dtype, const dot_tile *given) {
    const dot_tile t = *given;
    const int line = CACHE_LINE / element_bytes(dtype);
    floats sums[DOT_ROWS][DOT_COLUMNS] = {0};
    int64_t k = 0;
    for (; k + line <= t.depth; k += line) {
        EACH (j, DOT_COLUMNS) prefetch_past(t.b[j] + k * element_bytes(dtype), t.bytes_ahead);
        EACH (v, line / VECTOR_WORDS) add_dots(dtype, rows, &t, k + v * VECTOR_WORDS, VECTOR_WORDS, sums);
    }
    for (; k < t.depth; k += VECTOR_WORDS) add_dots(dtype, rows, &t, k, t.depth - k, sums);
    EACH (r, rows)
        EACH (j, DOT_COLUMNS)
            if (j < t.columns) t.c[r * t.c_row + j * t.columns_apart] = sum_of_lanes(sums[r][j]);
}

TEMPLATE void multiply_dot_rows(lz_dtype dtype, int rows, const dot_tile *t) {
    WITH_CONSTANT(rows, DOT_ROWS, multiply_dot_tile, dtype, t)
}

/* A tile's columns are far apart, so that each goes on where it left off, and memory sees a few long streams. */
static void multiply_by_dots(const tiled_product *p) {
    enum { BYTES_AHEAD = 1024 };
    const gemm_shape *s = &p->shape;
    bool lacks_a_register = VECTOR_BYTES == 32 && p->b_dtype == LZ_BFLOAT16; /* widening takes one */
    int64_t stride = s->b_column * element_bytes(p->b_dtype), height = even_part(s->m, DOT_ROWS - lacks_a_register, 1);
    dot_tile t = {.a_row = s->a_row, .c_row = s->c_row, .depth = s->k, .columns_apart = divide_up(s->n, DOT_COLUMNS)};
    t.bytes_ahead =
        s->b_column > s->k ? stride * divide_up(BYTES_AHEAD, s->k * element_bytes(p->b_dtype)) : BYTES_AHEAD;
    for (int64_t j = 0; j < t.columns_apart; j++) {
        t.columns = DOT_COLUMNS;
        while (j + (t.columns - 1) * t.columns_apart >= s->n) t.columns--;
        EACH (i, DOT_COLUMNS) t.b[i] = (const char *)p->b + (j + smaller(i, t.columns - 1) * t.columns_apart) * stride;
        for (int64_t i = 0; i < s->m; i += height) {
            t.a = (const float *)p->a + i * s->a_row;
            t.c = (float *)p->c + i * s->c_row + j;
            FOR_DTYPE(p->b_dtype, multiply_dot_rows, (int)smaller(height, s->m - i), &t)
        }
    }
}

void FOR_ISA(multiply_floats)(const tiled_product *p) {
    const gemm_shape *s = &p->shape;
    if (!s->m || !s->n) return;
    bool has_adjacent_depths = s->a_column == 1 && s->b_row == 1;
    bool is_thin = s->m <= MOST_DOT_ROWS || s->n <= VECTOR_WORDS / 2;
    if (!s->k)
        clear_results(p);
    else if (has_adjacent_depths && is_thin && s->k >= LEAST_DOT_DEPTH)
        multiply_by_dots(p);
    else
        multiply_by_tiles(p);
}
