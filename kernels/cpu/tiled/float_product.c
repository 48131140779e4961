/* float32 rows times a B of float32 or narrower, which is read where it lies. */
#include "kernels/cpu/tiled/transpose.h"

enum {
    TILE_ROWS = 6,
    TILE_VECTORS = VECTOR_BYTES == 64 ? 4 : 2, /* the sums take three quarters of the registers */
    STRIP = TILE_VECTORS * VECTOR_WORDS,
    MOST_DEPTH = VECTOR_BYTES == 64 ? 192 : 384,
    PANEL = 64,                 /* adjacent columns are read in runs of so many, which are whole cache lines */
    MOST_ROWS = 32 * TILE_ROWS, /* their part of A stays in the second cache */
    PREFETCH_DEPTH = 8,         /* a tile prefetches a few lines so often, since many at once would stall it */
};

_Static_assert(sizeof(float) * PANEL * MOST_DEPTH <= TILED_SCRATCH_BYTES, "a panel must fit");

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
                    load_widened(dtype, row + v * VECTOR_WORDS * dtype_bytes(dtype));
            continue;
        }
        for (int64_t j = 0; j < p.columns; j += VECTOR_WORDS)
            *strip_vector(&p, k, j) = load_first(dtype, row + j * dtype_bytes(dtype), p.columns - j);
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
            EACH (i, VECTOR_WORDS) square[i] = (words)load_widened(dtype, columns[i] + k * dtype_bytes(dtype));
            transpose(square);
            EACH (i, VECTOR_WORDS) to[(k + i) * TILE_VECTORS] = (floats)square[i];
        }
        for (; k < p.depth; k++)
            for (int i = 0; i < VECTOR_WORDS; i++)
                to[k * TILE_VECTORS][i] = widened_element(dtype, columns[i] + k * dtype_bytes(dtype));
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

/* The one beside it, or if it is the last, the first of the next depths. */
static upcoming panel_after(const panel *p, const gemm_shape *s, int64_t column, bool has_adjacent_columns, int bytes) {
    int64_t distance =
        column + p->columns < s->n ? p->columns * s->b_column : p->depth * s->b_row - column * s->b_column;
    uintptr_t start = (uintptr_t)p->b + (uintptr_t)(distance * bytes);
    if (has_adjacent_columns) return (upcoming){start, p->columns * bytes, p->stride, p->depth};
    return (upcoming){start, p->depth * bytes, p->stride, p->columns};
}

static void multiply_by_tiles(const tiled_product *p) {
    const gemm_shape *s = &p->shape;
    int bytes = dtype_bytes(p->b_dtype);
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
                               panel_after(&part, s, j, has_adjacent_columns, bytes));
            }
}

void FOR_ISA(multiply_floats)(const tiled_product *p) {
    if (!p->shape.m || !p->shape.n) return;
    if (!p->shape.k) {
        clear_results(p);
        return;
    }
    tiled_product rest = *p;
    int64_t done = FOR_ISA(multiply_few_rows)(p);
    if (done == p->shape.n) return;
    rest.shape.n -= done;
    rest.b = (const char *)p->b + done * p->shape.b_column * dtype_bytes(p->b_dtype);
    rest.c = (float *)p->c + done;
    multiply_by_tiles(&rest);
}
