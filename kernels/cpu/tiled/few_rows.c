/* A few float32 rows times a B that goes straight from memory to registers. */
#include "kernels/cpu/tiled/transpose.h"

/* ---- Adjacent depths: dot products ---- */

enum {
    DOT_ROWS = 4,
    DOT_COLUMNS = VECTOR_BYTES == 64 ? 4 : 3,
    MOST_DOT_ROWS = 12,
    DOT_RUN_BYTES = 4096,               /* of each column's stream, which further rows then find in the first cache */
    LEAST_DOT_DEPTH = 4 * VECTOR_WORDS, /* a shorter sum does not repay folding its lanes */
};

#define UPPER_HALF(i) (((i) + VECTOR_WORDS / 2) % VECTOR_WORDS)
#define NEXT_FOUR(i) ((i) ^ (VECTOR_WORDS > 4 ? 4 : 0))

static inline floats zipped_sum(floats x, floats y) {
    return SHUFFLED(x, y, ZIP_LOW) + SHUFFLED(x, y, ZIP_HIGH);
}

/* The first four lanes get the sums of the lanes of four vectors. */
static inline floats sums_of_lanes(const floats *four) {
    floats x = zipped_sum(zipped_sum(four[0], four[2]), zipped_sum(four[1], four[3]));
    if (VECTOR_WORDS > 8) x += SHUFFLED(x, x, UPPER_HALF);
    if (VECTOR_WORDS > 4) x += SHUFFLED(x, x, NEXT_FOUR);
    return x;
}

/* A run of tiles, each one column on from the last. */
typedef struct dot_tile {
    const float *a;
    const char *b[DOT_COLUMNS];
    float *c;
    int64_t a_row, c_row, depth, columns, columns_apart;
    int64_t count, b_stride;
    int64_t bytes_ahead; /* of each column, where the prefetches go */
} dot_tile;

TEMPLATE void add_dots(lz_dtype dtype, int rows, const dot_tile *t, int64_t k, int64_t count,
                       floats sums[DOT_ROWS][4]) {
    floats columns[DOT_COLUMNS];
    EACH (j, DOT_COLUMNS) columns[j] = load_first(dtype, t->b[j] + k * dtype_bytes(dtype), count);
    EACH (r, rows) {
        floats x = load_first(LZ_FLOAT32, (const char *)(t->a + r * t->a_row + k), count);
        KEEP_IN_REGISTER(x);
        EACH (j, DOT_COLUMNS) sums[r][j] = multiply_add(x, columns[j], sums[r][j]);
    }
}

TEMPLATE void multiply_dot_tiles(int rows, lz_dtype dtype, const dot_tile *first) {
    const int line = CACHE_LINE / dtype_bytes(dtype);
    for (dot_tile t = *first; t.count > 0; t.count--, t.c++) {
        floats sums[DOT_ROWS][4] = {0};
        int64_t k = 0;
        for (; k + line <= t.depth; k += line) {
            EACH (j, DOT_COLUMNS) prefetch_past(t.b[j] + k * dtype_bytes(dtype), t.bytes_ahead);
            EACH (v, line / VECTOR_WORDS) add_dots(dtype, rows, &t, k + v * VECTOR_WORDS, VECTOR_WORDS, sums);
        }
        for (; UNLIKELY(k < t.depth); k += VECTOR_WORDS) add_dots(dtype, rows, &t, k, t.depth - k, sums);
        EACH (r, rows) {
            floats results = sums_of_lanes(sums[r]);
            EACH (j, DOT_COLUMNS)
                if (j < t.columns) t.c[r * t.c_row + j * t.columns_apart] = results[j];
        }
        EACH (j, DOT_COLUMNS) t.b[j] += t.b_stride;
    }
}

TEMPLATE void multiply_dot_rows(lz_dtype dtype, int rows, const dot_tile *t) {
    WITH_CONSTANT(rows, DOT_ROWS, multiply_dot_tiles, dtype, t)
}

/* A tile's columns are far apart, so that each goes on where it left off, and memory sees a few long streams. */
static void multiply_by_dots(const tiled_product *p) {
    enum { BYTES_AHEAD = 1024 };
    const gemm_shape *s = &p->shape;
    bool lacks_a_register = VECTOR_BYTES == 32 && p->b_dtype == LZ_BFLOAT16; /* widening takes one */
    int64_t stride = s->b_column * dtype_bytes(p->b_dtype), height = even_part(s->m, DOT_ROWS - lacks_a_register, 1);
    dot_tile t = {.a_row = s->a_row, .c_row = s->c_row, .depth = s->k, .columns_apart = divide_up(s->n, DOT_COLUMNS)};
    t.bytes_ahead = s->b_column > s->k ? stride * divide_up(BYTES_AHEAD, s->k * dtype_bytes(p->b_dtype)) : BYTES_AHEAD;
    t.b_stride = stride;
    for (int64_t j = 0; j < t.columns_apart; j += t.count) {
        t.columns = DOT_COLUMNS;
        while (j + (t.columns - 1) * t.columns_apart >= s->n) t.columns--;
        t.count = smaller(t.columns_apart, s->n - (t.columns - 1) * t.columns_apart) - j;
        if (s->m > height) t.count = smaller(t.count, divide_up(DOT_RUN_BYTES, s->k * dtype_bytes(p->b_dtype)));
        EACH (i, DOT_COLUMNS) t.b[i] = (const char *)p->b + (j + smaller(i, t.columns - 1) * t.columns_apart) * stride;
        for (int64_t i = 0; i < s->m; i += height) {
            t.a = (const float *)p->a + i * s->a_row;
            t.c = (float *)p->c + i * s->c_row + j;
            FOR_DTYPE(p->b_dtype, multiply_dot_rows, (int)smaller(height, s->m - i), &t)
        }
    }
}

/* ---- Adjacent columns: weighted sums of B's rows ---- */

enum {
    MOST_SUMMED_ROWS = 4,
    WIDEST_SUM = VECTOR_BYTES == 64 ? 4 : 8, /* in vectors */
    SUMMED_DEPTH = 8,                        /* so many of B's rows are streams that memory keeps up with */
    SUMMED_BYTES_AHEAD = 2048,
};

TEMPLATE int summed_vectors(int rows) {
    return VECTOR_BYTES == 64 || rows == 1 ? WIDEST_SUM : rows == 2 ? WIDEST_SUM / 2 : WIDEST_SUM / 4;
}

/* Adds rows `first` to `first + depth` of B, for its first `columns`. */
TEMPLATE void add_rows(int rows, lz_dtype dtype, const tiled_product *p, int64_t first, int64_t depth, int64_t columns,
                       int64_t bytes_ahead) {
    const gemm_shape s = p->shape;
    const int vectors = summed_vectors(rows), bytes = dtype_bytes(dtype), width = vectors * VECTOR_WORDS;
    for (int64_t j = 0; j < columns; j += width) {
        const tile_place at = {(int32_t *)p->c + j, s.c_row, rows, 0, width};
        words sums[MOST_TILE_VECTORS];
        EACH (i, rows * vectors) sums[i] = (words){0};
        if (first) load_tile(sums, at, rows, vectors);
        const float *a = (const float *)p->a + first * s.a_column;
        const char *b = (const char *)p->b + (first * s.b_row + j) * bytes;
        for (int64_t k = 0; k < depth; k++, a += s.a_column, b += s.b_row * bytes) {
            floats row[WIDEST_SUM];
            EACH (line, (width * bytes + CACHE_LINE - 1) / CACHE_LINE)
                prefetch_past(b + line * CACHE_LINE, bytes_ahead);
            EACH (v, vectors) row[v] = load_widened(dtype, b + v * VECTOR_WORDS * bytes);
            EACH (r, rows) {
                floats x = splat(a[r * s.a_row]);
                EACH (v, vectors) sums[r * vectors + v] = (words)multiply_add(x, row[v], (floats)sums[r * vectors + v]);
            }
        }
        store_tile(sums, at, rows, vectors);
    }
}

/* Long rows go a few at a time, with the prefetches further along each. Short ones go many at a time, with the
 * prefetches in those that come next. */
TEMPLATE void sum_rows(int rows, lz_dtype dtype, const tiled_product *p, int64_t columns) {
    const gemm_shape *s = &p->shape;
    int64_t row_bytes = columns * dtype_bytes(dtype), stride = s->b_row * dtype_bytes(dtype);
    int64_t depth = larger(SUMMED_DEPTH, 2 * SUMMED_BYTES_AHEAD / row_bytes);
    int64_t bytes_ahead = row_bytes > 4 * SUMMED_BYTES_AHEAD ? SUMMED_BYTES_AHEAD / 4 : depth * stride;
    for (int64_t k = 0; k < s->k; k += depth)
        add_rows(rows, dtype, p, k, smaller(depth, s->k - k), columns, bytes_ahead);
}

TEMPLATE void sum_any_rows(lz_dtype dtype, const tiled_product *p,
                           int64_t columns){WITH_CONSTANT(p->shape.m, MOST_SUMMED_ROWS, sum_rows, dtype, p, columns)}

int64_t FOR_ISA(multiply_few_rows)(const tiled_product *p) {
    const gemm_shape *s = &p->shape;
    bool has_adjacent_depths = s->a_column == 1 && s->b_row == 1;
    bool is_thin = s->m <= MOST_DOT_ROWS || s->n <= VECTOR_WORDS / 2;
    if (has_adjacent_depths && is_thin && s->k >= LEAST_DOT_DEPTH) {
        multiply_by_dots(p);
        return s->n;
    }
    if (s->b_column != 1 || s->m > MOST_SUMMED_ROWS) return 0;
    int64_t columns = s->n - s->n % (summed_vectors((int)s->m) * VECTOR_WORDS);
    if (columns) FOR_DTYPE(p->b_dtype, sum_any_rows, p, columns)
    return columns;
}
