/* float32 rows times a packed copy, which needs no prologue: tiles read it from the second cache as it lies. */
#include "kernels/cpu/tiled/packed_floats.h"

#include "kernels/cpu/tiled/floats.h"

enum {
    STRIP_VECTORS = VECTOR_BYTES == 32 ? 2 : 4, /* the sums take three quarters of the registers */
    STRIP_COLUMNS = STRIP_VECTORS * VECTOR_WORDS,
    STRIP_STREAMS = STRIP_COLUMNS / FLOAT_PANEL,
    SLAB_DEPTH = 512, /* so much of a strip stays near while the rows go by, and the next slab arrives */
    MOST_SLAB_RUNS = 32,
};

/* Some depths of a strip, and the parts of a row of A that they meet. */
typedef struct slab {
    const float *b;
    int64_t panel_floats, a_column, first, depth;
    int run_count;
    depth_run runs[MOST_SLAB_RUNS];
} slab;

typedef struct packed_tile {
    const float *rows[FLOAT_TILE_ROWS];
    tile_place place;
    uintptr_t fetched; /* it prefetches here, and so many bytes further for each depth */
    int64_t fetch_step;
} packed_tile;

TEMPLATE void multiply_packed_tile(int rows, int vectors, const slab *s, const packed_tile *t) {
    words sums[FLOAT_TILE_ROWS * STRIP_VECTORS];
    EACH (i, rows * vectors) sums[i] = (words){0};
    if (s->first) load_tile(sums, t->place, rows, vectors);
    const float *a[FLOAT_TILE_ROWS], *b = s->b;
    EACH (r, rows) a[r] = t->rows[r];
    const int64_t panel_floats = s->panel_floats, a_column = s->a_column, fetch_step = t->fetch_step;
    uintptr_t fetched = t->fetched;
    for (const depth_run *run = s->runs; run < s->runs + s->run_count; run++) {
        int64_t at = run->offset;
        const float *end = b + run->length * FLOAT_PANEL;
        do {
            __builtin_prefetch((const void *)fetched, 0, 2);
            floats columns[STRIP_VECTORS];
            EACH (v, vectors) {
                const int column = v * VECTOR_WORDS;
                columns[v] = (floats)load_words(b + column / FLOAT_PANEL * panel_floats + column % FLOAT_PANEL);
                KEEP_IN_REGISTER(columns[v]);
            }
            EACH (r, rows) {
                floats x = splat(a[r][at]);
                EACH (v, vectors)
                    sums[r * vectors + v] = (words)multiply_add(x, columns[v], (floats)sums[r * vectors + v]);
            }
            at += a_column, fetched += (uintptr_t)fetch_step;
        } while ((b += FLOAT_PANEL) < end);
    }
    store_tile(sums, t->place, rows, vectors);
}

TEMPLATE void multiply_packed_tile_of(int panels, const slab *s, const packed_tile *t) {
    WITH_CONSTANT(t->place.rows, FLOAT_TILE_ROWS, multiply_packed_tile, panels * FLOAT_PANEL / VECTOR_WORDS, s, t)
}

static void multiply_any_packed_tile(const slab *s, const packed_tile *t) {
    WITH_CONSTANT(divide_up(t->place.end, FLOAT_PANEL), STRIP_STREAMS, multiply_packed_tile_of, s, t)
}

/* Tiles are equal, since a last one of few rows would wait for its own sums. Each prefetches its share of the slab at
 * `next`: a part of one panel. */
static void multiply_slab(const packed_rows *r, const slab *s, tile_place first, uintptr_t next) {
    const gemm_shape *shape = &r->product.shape;
    int64_t tiles = divide_up(shape->m, FLOAT_TILE_ROWS), height = shape->m / tiles, taller = shape->m % tiles;
    packed_tile t = {.place = first, .fetch_step = divide_up(CACHE_LINE, larger(tiles / STRIP_STREAMS, 1))};
    for (int64_t tile = 0, row = 0; tile < tiles; tile++, row += t.place.rows) {
        t.place.rows = (int)(height + (tile < taller));
        t.place.c = first.c + row * first.c_row;
        for (int i = 0; i < t.place.rows; i++)
            t.rows[i] = r->product.a + (r->row_starts ? r->row_starts[row + i] : (row + i) * shape->a_row);
        int64_t panel_start = tile % STRIP_STREAMS * s->panel_floats * (int64_t)sizeof(float);
        t.fetched = next + (uintptr_t)(panel_start + tile / STRIP_STREAMS * s->depth * t.fetch_step);
        multiply_any_packed_tile(s, &t);
    }
}

/* Takes the depths from the slab's first on. */
static void list_runs(const packed_rows *r, int64_t most_depth, slab *s) {
    int64_t total = r->product.shape.k, length = total / (r->outer * r->inner);
    int64_t end = smaller(s->first + most_depth, total);
    s->depth = s->run_count = 0;
    for (int64_t k = s->first; k < end && s->run_count < MOST_SLAB_RUNS; k = s->first + s->depth) {
        int64_t run = k / length, within = k % length;
        int64_t offset = run / r->inner * r->outer_step + run % r->inner * r->inner_step + within * s->a_column;
        s->runs[s->run_count] = (depth_run){offset, smaller(length - within, end - k)};
        s->depth += s->runs[s->run_count++].length;
    }
}

void FOR_ISA(multiply_packed_rows)(const packed_rows *r) {
    const packed_float_product *p = &r->product;
    int64_t end = p->first_column + p->shape.n, most_depth = even_part(p->shape.k, SLAB_DEPTH, 1);
    slab s;
    s.panel_floats = p->shape.k * FLOAT_PANEL, s.a_column = p->shape.a_column;
    for (int64_t column = p->first_column / FLOAT_PANEL * FLOAT_PANEL; column < end; column += STRIP_COLUMNS) {
        const float *strip = p->packed + column * p->shape.k;
        int64_t first = larger(column, p->first_column);
        tile_place place = {(int32_t *)p->c + first - p->first_column, p->shape.c_row, 0, (int)(first - column),
                            (int)smaller(STRIP_COLUMNS, end - column)};
        for (s.first = 0; s.first < p->shape.k; s.first += s.depth) {
            s.b = strip + s.first * FLOAT_PANEL;
            list_runs(r, most_depth, &s);
            bool is_last = s.first + s.depth == p->shape.k;
            int64_t next = is_last ? STRIP_COLUMNS * p->shape.k : (s.first + s.depth) * FLOAT_PANEL;
            multiply_slab(r, &s, place, (uintptr_t)strip + (uintptr_t)next * sizeof(float));
        }
    }
}

void FOR_ISA(multiply_packed_floats)(const packed_float_product *p) {
    if (!p->shape.m || !p->shape.n) return;
    if (p->shape.k)
        FOR_ISA(multiply_packed_rows)(&(packed_rows){*p, NULL, 1, 1});
    else
        clear_results(&(tiled_product){p->shape, .c = p->c});
}
