/* Fourier transforms of any length, in O(n log n).
 *
 * Short rows go through butterflies.h side by side, one in each lane. A long row is a matrix instead, whose columns
 * fill the lanes (Bailey's four steps). A length with a large prime factor becomes a convolution (Bluestein's), and a
 * real signal of even length is packed into a complex one of half that. A plan is cheap, so none is kept between calls.
 */
#include "kernels/cpu/across/butterflies.h"
#include "kernels/tuning.h"

/* ---- Plans ---- */

typedef struct wide_point {
    double re, im;
} wide_point;

/* Any root of unity of one order, as the product of an entry from each of two short tables. */
typedef struct roots {
    int shift;
    wide_point *coarse, *fine;
} roots;

struct fft_plan {
    fft_problem problem;
    real sign;
    bool is_packed;
    int64_t length, padded; /* of the complex transform, and of the convolution if it needs one */
    int width;              /* rows in the buffers, whose points lie side by side: LANES, or 1 for a long row */
    point *buffers[2];
    stockham passes, second_passes; /* a long row has both */
    roots twiddles, unpacking;
    reals *lane_twiddles, *columns[2];
    point *chirp, *filter;
};

/* Hands out a plan's memory, or only counts it. */
typedef struct planner {
    char *memory;
    size_t used;
    real sign;
} planner;

/* One more vector lets the last point be loaded as a whole one, and keeps buffers out of each other's cache sets. */
static void *take(planner *p, int64_t count, size_t size) {
    size_t start = p->used;
    p->used += (size_t)round_up(count * (int64_t)size, VECTOR_BYTES) + VECTOR_BYTES;
    return p->memory ? p->memory + start : NULL;
}

/* Whole quarter turns are taken off exactly. */
static wide_point exact_root(int64_t k, int64_t order, real sign) {
    int64_t quarters = (8 * k + order) / (2 * order);
    double angle = M_PI_2 * (double)(4 * k - quarters * order) / (double)order, c = cos(angle), s = sin(angle);
    wide_point turns[] = {{c, s}, {-s, c}, {-c, -s}, {s, -c}}, w = turns[quarters % 4];
    return (wide_point){w.re, sign * w.im};
}

static roots plan_roots(planner *p, int64_t order) {
    roots r = {(64 - __builtin_clzll((uint64_t)order)) / 2};
    int64_t fine = INT64_C(1) << r.shift, coarse = divide_up(order, fine);
    r.coarse = take(p, coarse, sizeof(wide_point));
    r.fine = take(p, fine, sizeof(wide_point));
    for (int64_t k = 0; p->memory && k < coarse; k++) r.coarse[k] = exact_root(k * fine, order, p->sign);
    for (int64_t k = 0; p->memory && k < fine; k++) r.fine[k] = exact_root(k, order, p->sign);
    return r;
}

static inline point root_at(const roots *r, int64_t k) {
    wide_point a = r->coarse[k >> r->shift], b = r->fine[k & ((INT64_C(1) << r->shift) - 1)];
    return (point){(real)(a.re * b.re - a.im * b.im), (real)(a.re * b.im + a.im * b.re)};
}

static stockham plan_stockham(planner *p, int64_t length) {
    roots r = plan_roots(p, length);
    stockham s = {length, p->sign, take(p, length, sizeof(point))};
    for (int64_t k = 0; p->memory && k < length; k++) s.roots[k] = root_at(&r, k);
    return s;
}

static bool has_small_factors(int64_t length) {
    while (length > 1 && radix_for(length)) length /= radix_for(length);
    return length == 1;
}

/* The least product of twos, threes and fives that is no less. */
static int64_t fast_length(int64_t least) {
    int64_t best = INT64_MAX;
    for (int64_t fives = 1; fives < 5 * least; fives *= 5)
        for (int64_t odd = fives; odd < 3 * least; odd *= 3) {
            int64_t length = odd;
            while (length < least) length *= 2;
            best = smaller(best, length);
        }
    return best;
}

static void plan_long_row(planner *p, fft_plan *f) {
    int64_t rows = (int64_t)sqrt((double)f->padded);
    while (f->padded % rows) rows--;
    f->passes = plan_stockham(p, rows);
    f->second_passes = plan_stockham(p, f->padded / rows);
    f->twiddles = plan_roots(p, f->padded);
    for (int i = 0; i < 2; i++) f->columns[i] = take(p, f->padded / rows, sizeof(reals));
    point *lanes = (point *)(f->lane_twiddles = take(p, rows, sizeof(reals)));
    for (int64_t k = 0; lanes && k < rows; k++)
        for (int lane = 0; lane < LANES; lane++) *lanes++ = root_at(&f->twiddles, k * lane);
}

/* ---- Moving rows in and out ---- */

/* Rows in the caller's memory. Spare lanes repeat the last one. */
typedef struct rows {
    real *starts[LANES];
    int64_t step, gap; /* in reals: between points, and from a real part to its imaginary one, or 0 if it has none */
} rows;

static rows rows_at(char *const *starts, int count, int64_t step, int64_t gap) {
    rows r = {.step = step, .gap = gap};
    for (int lane = 0; lane < LANES; lane++) r.starts[lane] = (real *)starts[smaller(lane, count - 1)];
    return r;
}

/* Up to LANES neighbours from `first` of `count` rows that start `spacing` points apart. */
static rows rows_within(point *x, int64_t first, int64_t count, int64_t spacing, int64_t step) {
    rows r = {.step = 2 * step, .gap = 1};
    for (int lane = 0; lane < LANES; lane++) r.starts[lane] = &x[smaller(first + lane, count - 1) * spacing].re;
    return r;
}

static bool are_adjacent(const rows *r) {
    for (ptrdiff_t lane = 1; lane < LANES; lane++)
        if (r->starts[lane] != r->starts[0] + 2 * lane) return false;
    return r->gap == 1;
}

TEMPLATE void exchange(void *inside, void *outside, size_t bytes, bool is_store) {
    memcpy(is_store ? outside : inside, is_store ? inside : outside, bytes);
}

TEMPLATE void move_points(point *x, int width, const rows *given, int64_t count, bool is_store) {
    rows r = *given;
    if (width == 1 && r.gap == 1 && r.step == 2) {
        exchange(x, r.starts[0], (size_t)count * sizeof(point), is_store);
    } else if (width == LANES && are_adjacent(&r)) {
        for (int64_t k = 0; k < count; k++) exchange(x + k * LANES, r.starts[0] + k * r.step, sizeof(reals), is_store);
    } else if (width == LANES && r.gap == 1) {
        for (int64_t k = 0; k < count; k++, x += LANES)
            UNROLLED for (int lane = 0; lane < LANES; lane++)
                exchange(x + lane, r.starts[lane] + k * r.step, sizeof(point), is_store);
    } else {
        for (int64_t k = 0; k < count; k++)
            for (int lane = 0; lane < width; lane++, x++) {
                real *at = r.starts[lane] + k * r.step;
                exchange(&x->re, at, sizeof(real), is_store);
                exchange(&x->im, r.gap ? at + r.gap : &(real){0}, sizeof(real), is_store);
            }
    }
}

static void load_points(void *x, int width, const rows *r, int64_t count) {
    move_points(x, width, r, count, false);
}

static void store_points(void *x, int width, const rows *r, int64_t count) {
    move_points(x, width, r, count, true);
}

/* Point k of each row in a buffer. With a width of 1, the other lanes mean nothing. */
static inline reals get(const point *x, int width, int64_t k) {
    if (width == LANES) return ((const reals *)x)[k];
    return (reals){x[k].re, x[k].im};
}

static inline void put(point *x, int width, int64_t k, reals v) {
    if (width == LANES)
        ((reals *)x)[k] = v;
    else
        x[k] = (point){v[0], v[1]};
}

static void drop_imaginary_part(point *x, int width, int64_t k) {
    for (int lane = 0; lane < width; lane++) x[k * width + lane].im = 0;
}

/* ---- Complex transforms. Each takes one of the plan's buffers, and returns the one that has the result. ---- */

static point *transform_long_row(const fft_plan *f, point *x, point *other) {
    int64_t height = f->passes.length, breadth = f->second_passes.length;
    for (int64_t j = 0; j < breadth; j += LANES) {
        rows from = rows_within(x, j, breadth, 1, breadth), to = rows_within(other, j, breadth, height, 1);
        load_points(f->columns[0], LANES, &from, height);
        reals *column = run_stockham(&f->passes, f->columns[0], f->columns[1]);
        for (int64_t k = 0; k < height; k++)
            column[k] = times_each(column[k], times(f->lane_twiddles[k], root_at(&f->twiddles, k * j)));
        for (int64_t lane = breadth - j; lane < LANES; lane++)
            to.starts[lane] = (real *)f->columns[column == f->columns[0]];
        store_points(column, LANES, &to, height);
    }
    for (int64_t k = 0; k < height; k += LANES) {
        rows from = rows_within(other, k, height, 1, height), to = rows_within(x, k, height, 1, height);
        load_points(f->columns[0], LANES, &from, breadth);
        store_points(run_stockham(&f->second_passes, f->columns[0], f->columns[1]), LANES, &to, breadth);
    }
    return x;
}

/* Of `padded` points. */
static point *transform_directly(const fft_plan *f, point *x) {
    point *other = f->buffers[x == f->buffers[0]];
    if (f->lane_twiddles) return transform_long_row(f, x, other);
    return (point *)run_stockham(&f->passes, (reals *)x, (reals *)other);
}

static void clear_padding(const fft_plan *f, point *x) {
    memset(x + f->length * f->width, 0, (size_t)((f->padded - f->length) * f->width) * sizeof(point));
}

/* The convolution's inverse transform is a forward one between two conjugations. */
static point *transform(const fft_plan *f, point *x) {
    if (!f->chirp) return transform_directly(f, x);
    int width = f->width;
    for (int64_t k = 0; k < f->length; k++) put(x, width, k, times(get(x, width, k), f->chirp[k]));
    clear_padding(f, x);
    x = transform_directly(f, x);
    for (int64_t k = 0; k < f->padded; k++) put(x, width, k, conjugated(times(get(x, width, k), f->filter[k])));
    x = transform_directly(f, x);
    for (int64_t k = 0; k < f->length; k++) put(x, width, k, times(conjugated(get(x, width, k)), f->chirp[k]));
    return x;
}

static void plan_convolution(planner *p, fft_plan *f) {
    roots r = plan_roots(p, 2 * f->length);
    f->chirp = take(p, f->length, sizeof(point));
    f->filter = take(p, f->padded, sizeof(point));
    if (!p->memory) return;
    point *x = f->buffers[0];
    clear_padding(f, x);
    for (int64_t k = 0, square = 0; k < f->length; square = (square + 2 * k++ + 1) % (2 * f->length)) {
        point c = f->chirp[k] = root_at(&r, square);
        reals tap = (reals){c.re, -c.im} / (real)f->padded;
        put(x, f->width, k, tap);
        put(x, f->width, k ? f->padded - k : 0, tap);
    }
    x = transform_directly(f, x);
    for (int64_t k = 0; k < f->padded; k++) f->filter[k] = x[k * f->width];
}

size_t FOR_ISA(plan_fft)(const fft_problem *problem, void *memory) {
    planner p = {memory, .sign = problem->kind == FFT_FORWARD || problem->kind == FFT_OF_REAL ? -1 : 1};
    fft_plan f = {*problem, p.sign, problem->kind >= FFT_OF_REAL && problem->length % 2 == 0};
    fft_plan *home = take(&p, 1, sizeof f);
    f.length = f.is_packed ? problem->length / 2 : problem->length;
    f.padded = has_small_factors(f.length) ? f.length : fast_length(2 * f.length - 1);
    bool is_long = f.padded > default_tuning.longest_fft_across_lanes;
    f.width = is_long ? 1 : LANES;
    for (int i = 0; i < 2; i++) f.buffers[i] = take(&p, (f.padded + 1) * f.width, sizeof(point));
    if (is_long)
        plan_long_row(&p, &f);
    else
        f.passes = plan_stockham(&p, f.padded);
    if (f.padded != f.length) plan_convolution(&p, &f);
    if (f.is_packed) f.unpacking = plan_roots(&p, problem->length);
    if (home) *home = f;
    return p.used;
}

/* ---- Real signals ---- */

/* Between the transform of the packed signal and the frequencies of the real one, either way. */
static void repack(const fft_plan *f, point *x, real scale) {
    int width = f->width;
    for (int64_t k = 0, mirror = f->length; k <= mirror; k++, mirror--) {
        reals own = get(x, width, k) * scale, mirrored = conjugated(get(x, width, mirror)) * scale;
        point w = root_at(&f->unpacking, k);
        reals odd = times(own - mirrored, (point){-f->sign * w.im, f->sign * w.re});
        put(x, width, k, own + mirrored + odd);
        put(x, width, mirror, conjugated(own + mirrored - odd));
    }
}

static point *spectrum_of_real(const fft_plan *f, point *x) {
    x = transform(f, x);
    if (f->is_packed) {
        put(x, f->width, f->length, get(x, f->width, 0));
        repack(f, x, 0.5F);
        drop_imaginary_part(x, f->width, f->length);
    }
    drop_imaginary_part(x, f->width, 0);
    return x;
}

static point *real_of_spectrum(const fft_plan *f, point *x) {
    drop_imaginary_part(x, f->width, 0);
    if (f->is_packed) {
        drop_imaginary_part(x, f->width, f->length);
        repack(f, x, 1);
    } else {
        for (int64_t k = 1; 2 * k < f->length; k++) put(x, f->width, f->length - k, conjugated(get(x, f->width, k)));
    }
    return transform(f, x);
}

/* Moves one side of a transform, which may be the real one. */
static void move_side(const fft_plan *f, point *x, char *const *starts, int count, bool is_store) {
    const fft_problem *p = &f->problem;
    int64_t stride = is_store ? p->to_stride : p->from_stride;
    bool is_real = p->kind == (is_store ? FFT_TO_REAL : FFT_OF_REAL),
         is_half_spectrum = !is_real && p->kind >= FFT_OF_REAL;
    rows r = !is_real       ? rows_at(starts, count, 2 * stride, 1)
             : f->is_packed ? rows_at(starts, count, 2 * stride, stride)
                            : rows_at(starts, count, stride, 0);
    (is_store ? store_points : load_points)(x, f->width, &r, is_half_spectrum ? p->length / 2 + 1 : f->length);
    bool repeats_one_number = is_real && f->is_packed && !stride;
    for (int64_t k = 0; repeats_one_number && k < f->length * f->width; k++) x[k].im = x[k].re;
}

void FOR_ISA(run_fft)(const fft_plan *f, char *const *from, char *const *to, int count) {
    fft_kind kind = f->problem.kind;
    for (int first = 0; first < count; first += f->width) {
        point *x = f->buffers[0];
        move_side(f, x, from + first, count - first, false);
        x = kind == FFT_OF_REAL   ? spectrum_of_real(f, x)
            : kind == FFT_TO_REAL ? real_of_spectrum(f, x)
                                  : transform(f, x);
        move_side(f, x, to + first, count - first, true);
    }
}
