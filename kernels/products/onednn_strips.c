/* float32 convolutions of images of any size, by two oneDNN primitives of fixed sizes.
 *
 * Making a primitive takes longer than most convolutions do, so none may depend on the images' sizes. The rows of all
 * the results are therefore taken end to end, with a gap after each in which the window crosses the padding. A stretch
 * of that line is a strip, and is the result of an image that is as high as the window. Each thread gathers such images
 * with their channels last, convolves them while they are in its cache, and puts the results where they belong.
 * For the gradient of the weights it gathers the results' gradients instead, and adds up what the strips give. */
#include "kernels/cpu/tiled/transpose.h"
#include "kernels/library/onednn.h"
#include "kernels/library/threads.h"
#include "kernels/products/product.h"
#include "support/float_state.h"

enum { LONG_STRIP, SHORT_STRIP, STRIP_KINDS };

/* A long strip repays the call and stays in the second-level cache, and short ones leave little unused at the end. Both
 * are whole numbers of oneDNN's register tiles. */
enum { STRIP_BYTES = 512 << 10, SHORTS_IN_LONG = 8, TILE_PIXELS = 12, LONGEST_SHORT = 20 * TILE_PIXELS };

typedef struct strips {
    int threads;
    int64_t lengths[STRIP_KINDS];
    onednn_primitive primitives[STRIP_KINDS], packer;
    size_t weight_count; /* in oneDNN's layout */
    size_t result_offset, weights_offset, total_offset, scratchpad_offset,
        thread_bytes; /* in a thread's scratch, which starts with the source */
} strips;

/* ---- Preparing ---- */

/* How many pixels of a row this many results read. */
static int64_t reach_of(const convolution_spec *s, int64_t results) {
    return (results - 1) * s->stride[1] + (s->window[1] - 1) * s->dilation[1] + 1;
}

static convolution_spec strip_spec(const convolution_spec *s, int64_t length) {
    return (convolution_spec){.batch = 1,
                              .groups = s->groups,
                              .inputs = s->inputs,
                              .outputs = s->outputs,
                              .source = {s->window[0], reach_of(s, length)},
                              .window = {s->window[0], s->window[1]},
                              .result = {1, length},
                              .stride = {1, s->stride[1]},
                              .dilation = {1, s->dilation[1]},
                              .source_is_interleaved = true,
                              .result_is_interleaved = true};
}

static int64_t short_length(const convolution_spec *s) {
    int64_t pixel_bytes = (int64_t)sizeof(float) * s->groups * (s->inputs * s->window[0] * s->stride[1] + s->outputs);
    int64_t fitting = STRIP_BYTES / (pixel_bytes * SHORTS_IN_LONG) / TILE_PIXELS * TILE_PIXELS;
    return smaller(larger(fitting, 2 * (int64_t)TILE_PIXELS), LONGEST_SHORT);
}

static dnnl_status_t create_strip(onednn_primitive *p, const product_spec *spec, int64_t length) {
    convolution_spec strip = strip_spec(&spec->convolution, length);
    int threads = threads_limit(1);
    dnnl_status_t status = spec->gives_weights
                               ? onednn_create_weight_gradient(p, onednn_cpu(), &strip, ONEDNN_PLAIN_IMAGES)
                               : onednn_create_convolution(p, onednn_cpu(), &strip, LZ_FLOAT32, ONEDNN_PLAIN_IMAGES);
    threads_restore(threads);
    return status;
}

static bool is_in_range(const convolution_spec *s) {
    convolution_spec longest = strip_spec(s, (int64_t)LONGEST_SHORT * SHORTS_IN_LONG);
    return s->stride[1] > 0 && onednn_convolution_is_in_range(&longest);
}

static product_offer offer(const product_spec *spec, const target *t) {
    const convolution_spec *c = &spec->convolution;
    if (!spec->is_convolution || !spec->rows_vary || spec->dtype != LZ_FLOAT32 || spec->weights_are_bfloat16 ||
        !is_in_range(c) || create_strip(NULL, spec, short_length(c) * SHORTS_IN_LONG) != dnnl_success)
        return DECLINED;
    double weights = (double)spec->shape.n * (double)spec->shape.k;
    bool streams_weights = weights * sizeof(float) > t->tuning->cached_factor_bytes;
    return (product_offer){"it slides a window over images of any size, so it goes to oneDNN's convolution in strips",
                           t->tuning->onednn_call_cost + multiply_adds(spec) +
                               streams_weights * t->tuning->strip_weight_cost * weights};
}

static void release(product_kernel *k) {
    strips *c = k->state;
    for (int kind = 0; kind < STRIP_KINDS; kind++) onednn_destroy(&c->primitives[kind]);
    onednn_destroy(&c->packer);
    memory_free(c);
}

static dnnl_status_t create_packer(product_kernel *k, const convolution_spec *spec) {
    strips *c = k->state;
    dnnl_memory_desc_t plain = NULL;
    const_dnnl_memory_desc_t chosen = c->primitives[LONG_STRIP].layouts[ONEDNN_WEIGHTS];
    dnnl_status_t status = onednn_convolution_layout(&plain, spec, LZ_FLOAT32, ONEDNN_WEIGHTS);
    if (status == dnnl_success && !dnnl_memory_desc_equal(plain, chosen)) {
        status = k->spec.gives_weights ? onednn_create_reorder(&c->packer, onednn_cpu(), chosen, plain)
                                       : onednn_create_reorder(&c->packer, onednn_cpu(), plain, chosen);
        k->packed_layout = onednn_describe_packing(plain, chosen);
    }
    dnnl_memory_desc_destroy(plain);
    return status;
}

/* Short strips serve only if they read the same packed weights. */
static void add_short_strip(strips *c, const product_spec *spec) {
    onednn_primitive *p = &c->primitives[SHORT_STRIP];
    if (create_strip(p, spec, c->lengths[SHORT_STRIP]) != dnnl_success ||
        !dnnl_memory_desc_equal(p->layouts[ONEDNN_WEIGHTS], c->primitives[LONG_STRIP].layouts[ONEDNN_WEIGHTS]))
        onednn_destroy(p);
}

static size_t aligned_bytes(const onednn_primitive *p, onednn_role role) {
    return (size_t)round_up((int64_t)onednn_bytes(p, role), PAGE);
}

static bool prepare(product_kernel *k, failure *f) {
    const convolution_spec *spec = &k->spec.convolution;
    strips *c = k->state = memory_allocate(sizeof *c);
    if (!c) return fail_memory(f);
    *c = (strips){omp_get_max_threads(), {short_length(spec) * SHORTS_IN_LONG, short_length(spec)}};
    const onednn_primitive *longest = &c->primitives[LONG_STRIP];
    dnnl_status_t status = create_strip(&c->primitives[LONG_STRIP], &k->spec, c->lengths[LONG_STRIP]);
    if (status == dnnl_success) status = create_packer(k, spec);
    if (!onednn_check(status, "prepare a convolution", f)) {
        release(k);
        return false;
    }
    add_short_strip(c, &k->spec);
    c->result_offset = aligned_bytes(longest, ONEDNN_SOURCE);
    size_t weight_bytes = k->spec.gives_weights ? aligned_bytes(longest, ONEDNN_WEIGHTS) : 0;
    c->weight_count = onednn_bytes(longest, ONEDNN_WEIGHTS) / sizeof(float);
    c->weights_offset = c->result_offset + aligned_bytes(longest, ONEDNN_RESULT);
    c->total_offset = c->weights_offset + weight_bytes;
    c->scratchpad_offset = c->total_offset + weight_bytes;
    c->thread_bytes = c->scratchpad_offset + aligned_bytes(longest, ONEDNN_SCRATCH) +
                      aligned_bytes(&c->primitives[SHORT_STRIP], ONEDNN_SCRATCH);
    k->scratch_bytes = c->thread_bytes * (size_t)c->threads + onednn_bytes(&c->packer, ONEDNN_SCRATCH);
    k->packed_bytes = k->spec.gives_weights ? 0 : onednn_bytes(&c->packer, ONEDNN_RESULT);
    k->packed_key = hash_word(onednn_layout_hash(longest->layouts[ONEDNN_WEIGHTS]), false); /* as for whole images */
    return true;
}

/* ---- Copying pixels ---- */

static void transpose_square(float *to, int64_t to_row, const float *from, int64_t from_row) {
    words square[VECTOR_WORDS];
    EACH (i, VECTOR_WORDS) memcpy(&square[i], from + i * from_row, sizeof square[i]);
    transpose(square);
    EACH (i, VECTOR_WORDS) memcpy(to + i * to_row, &square[i], sizeof square[i]);
}

/* `from` has the rows and the columns. The last square overlaps the one before it. */
static void transpose_matrix(float *to, int64_t to_row, const float *from, int64_t from_row, int64_t rows,
                             int64_t columns) {
    int64_t side = rows >= VECTOR_WORDS && columns >= VECTOR_WORDS ? VECTOR_WORDS : 1;
    for (int64_t row = 0; row < rows; row += side)
        for (int64_t column = 0; column < columns; column += side) {
            int64_t i = smaller(row, rows - side), j = smaller(column, columns - side);
            if (side > 1)
                transpose_square(to + j * to_row + i, to_row, from + i * from_row + j, from_row);
            else
                to[j * to_row + i] = from[i * from_row + j];
        }
}

/* A batch of images in memory. */
typedef struct images {
    float *data;
    int64_t channels, pixels;
    bool is_interleaved;
} images;

/* Copies `count` pixels, from pixel `first` of an image on, and puts their channels last. */
static void read_pixels(const images *all, float *to, int64_t image, int64_t first, int64_t count) {
    const float *from = all->data + image * all->channels * all->pixels;
    if (all->is_interleaved)
        memcpy(to, from + first * all->channels, sizeof *to * (size_t)(count * all->channels));
    else
        transpose_matrix(to, all->channels, from + first, all->pixels, all->channels, count);
}

static void write_pixels(const images *all, float *from, int64_t image, int64_t first, int64_t count) {
    float *to = all->data + image * all->channels * all->pixels;
    if (all->is_interleaved)
        memcpy(to + first * all->channels, from, sizeof *to * (size_t)(count * all->channels));
    else
        transpose_matrix(to + first, all->pixels, from, all->channels, count, all->channels);
}

/* One call's images, and the line of their results' rows. */
typedef struct line {
    convolution_spec spec; /* with the call's own sizes */
    images source, result;
    const void *weights; /* NULL if they are what is wanted */
    int64_t pitch;       /* a row of results and its gap */
    int64_t rows;
} line;

/* A row's last windows may read the zeros before the next row as their own padding. */
static int64_t pitch_of(const convolution_spec *s) {
    int64_t reach = reach_of(s, s->result[1]), pixels_end = smaller(s->padding[1] + s->source[1], reach);
    return larger(s->result[1], divide_up(larger(reach - s->padding[1], pixels_end), s->stride[1]));
}

/* The `width` pixels, from `start` on, of the line that row `tap` of the window reads. */
static void gather_line(const line *l, float *to, int64_t tap, int64_t start, int64_t width) {
    const convolution_spec *s = &l->spec;
    int64_t channels = s->groups * s->inputs, span = l->pitch * s->stride[1];
    for (int64_t at = start, count; at < start + width; at += count, to += count * channels) {
        int64_t row = at / span, x = at % span - s->padding[1];
        int64_t y = row % s->result[0] * s->stride[0] + tap * s->dilation[0] - s->padding[0];
        bool has_pixels = row < l->rows && y >= 0 && y < s->source[0] && x < s->source[1];
        count = smaller(span - at % span, start + width - at);
        if (has_pixels) count = smaller(count, x < 0 ? -x : s->source[1] - x);
        if (has_pixels && x >= 0)
            read_pixels(&l->source, to, row / s->result[0], y * s->source[1] + x, count);
        else
            memset(to, 0, sizeof *to * (size_t)(count * channels));
    }
}

/* A window's next row mostly reads what this one reads for the next row of results. That is a plain copy, so a source
 * whose channels come first is transposed about once. */
static void gather_strip(const line *l, float *to, int64_t start, int64_t width) {
    const convolution_spec *s = &l->spec;
    int64_t channels = s->groups * s->inputs, span = l->pitch * s->stride[1];
    bool follows = !s->source_is_interleaved && s->stride[0] == s->dilation[0];
    gather_line(l, to, 0, start, width);
    for (int64_t tap = 1; tap < s->window[0]; tap++)
        for (int64_t at = 0, count; at < width; at += count) {
            float *own = to + (tap * width + at) * channels;
            count = smaller(span - (start + at) % span, width - at);
            if (follows && at + span + count <= width && ((start + at) / span + 1) % s->result[0])
                memcpy(own, own + (span - width) * channels, sizeof *to * (size_t)(count * channels));
            else
                gather_line(l, own, tap, start + at, count);
        }
}

/* Moves the results that lie in a strip out of it, or their gradients into it. */
static void move_results(const line *l, float *strip, int64_t start, int64_t end) {
    const convolution_spec *s = &l->spec;
    for (int64_t row = start / l->pitch; row * l->pitch < end; row++) {
        int64_t origin = row * l->pitch, first = larger(start - origin, 0), last = smaller(end - origin, s->result[1]);
        if (first < last)
            (l->weights ? write_pixels
                        : read_pixels)(&l->result, strip + (origin + first - start) * s->groups * s->outputs,
                                       row / s->result[0], row % s->result[0] * s->result[1] + first, last - first);
    }
}

/* ---- Running ---- */

static void add_weights(const strips *c, char *total, const char *part) {
    SIMD for (size_t i = 0; i < c->weight_count; i++)((float *)total)[i] += ((const float *)part)[i];
}

static bool convolve_stretch(const strips *c, const line *l, char *scratch, int64_t start, int64_t end) {
    dnnl_stream_t stream = NULL;
    onednn_arguments arguments[STRIP_KINDS] = {0};
    bool has_short = c->primitives[SHORT_STRIP].handle;
    dnnl_status_t status = dnnl_stream_create(&stream, onednn_cpu(), dnnl_stream_in_order);
    for (int kind = 0; kind <= has_short && status == dnnl_success; kind++)
        status = onednn_cpu_arguments(&arguments[kind], &c->primitives[kind]);
    float *results = (float *)(scratch + c->result_offset);
    const void *pointers[ONEDNN_ROLES] = {scratch, l->weights, results, scratch + c->scratchpad_offset};
    for (int64_t at = start, length; at < end && status == dnnl_success; at += length) {
        int kind = has_short && end - at <= c->lengths[LONG_STRIP] - c->lengths[SHORT_STRIP] ? SHORT_STRIP : LONG_STRIP;
        length = c->lengths[kind];
        gather_strip(l, (float *)scratch, at * l->spec.stride[1], reach_of(&l->spec, length));
        if (!l->weights) {
            memset(results, 0, sizeof *results * (size_t)(length * l->result.channels));
            move_results(l, results, at, smaller(at + length, end));
            pointers[ONEDNN_WEIGHTS] = scratch + (at == start ? c->total_offset : c->weights_offset);
        }
        status = onednn_cpu_run(&c->primitives[kind], stream, &arguments[kind], pointers);
        if (l->weights)
            move_results(l, results, at, smaller(at + length, end));
        else if (at != start)
            add_weights(c, scratch + c->total_offset, scratch + c->weights_offset);
    }
    for (int kind = 0; kind < STRIP_KINDS; kind++) onednn_arguments_destroy(&arguments[kind]);
    if (stream) dnnl_stream_destroy(stream);
    return status == dnnl_success;
}

/* Between the weights' own layout and oneDNN's. */
static bool reorder_weights(const strips *c, const void *from, void *to, void *scratchpad) {
    if (!c->packer.handle) memcpy(to, from, sizeof(float) * c->weight_count);
    return onednn_cpu_run_once(&c->packer, c->threads, (const void *[ONEDNN_ROLES]){from, NULL, to, scratchpad}) ==
           dnnl_success;
}

static bool total_weights(const strips *c, char *scratch, int shares, void *weights) {
    char *total = scratch + c->total_offset;
    if (!shares) memset(total, 0, sizeof(float) * c->weight_count);
    for (int share = 1; share < shares; share++) add_weights(c, total, total + c->thread_bytes * (size_t)share);
    return reorder_weights(c, total, weights, scratch + c->thread_bytes * (size_t)c->threads);
}

static line line_of(const product_spec *spec, const product_operands *o) {
    line l = {spec->convolution, .weights = spec->gives_weights ? NULL : o->b};
    convolution_spec *s = &l.spec;
    s->batch = o->images[IMAGES_BATCH];
    for (int axis = 0; axis < 2; axis++) {
        s->source[axis] = o->images[IMAGES_SOURCE + axis];
        s->result[axis] = o->images[IMAGES_RESULT + axis];
    }
    l.source = (images){(float *)o->a, s->groups * s->inputs, s->source[0] * s->source[1], s->source_is_interleaved};
    l.result = (images){spec->gives_weights ? (float *)o->b : o->c, s->groups * s->outputs, s->result[0] * s->result[1],
                        s->result_is_interleaved};
    l.rows = s->result[1] ? s->batch * s->result[0] : 0;
    l.pitch = pitch_of(s);
    return l;
}

static bool run(const product_kernel *k, void *worker, const product_operands *o) {
    (void)worker;
    const strips *c = k->state;
    line l = line_of(&k->spec, o);
    int64_t length = l.rows * l.pitch, unit = c->lengths[SHORT_STRIP], units = divide_up(length, unit);
    int shares = (int)smaller(smaller(c->threads, omp_get_max_threads()), units);
    bool is_done = true;
#pragma omp parallel for if (shares > 1) schedule(static, 1) reduction(&& : is_done)
    for (int share = 0; share < shares; share++) {
        USE_DEFAULT_FLOAT_STATE;
        int threads = threads_limit_to_caller();
        is_done =
            convolve_stretch(c, &l, (char *)o->scratch + c->thread_bytes * (size_t)share, units * share / shares * unit,
                             smaller(units * (share + 1) / shares * unit, length)) &&
            is_done;
        threads_restore(threads);
    }
    if (k->spec.gives_weights) return is_done && total_weights(c, o->scratch, shares, o->c);
    return is_done && (!shares || mend_border(k, &l.spec, o));
}

static bool pack(const product_kernel *k, void *worker, const void *weights, void *packed, int64_t panel,
                 void *scratch) {
    (void)worker, (void)panel;
    return reorder_weights(k->state, weights, packed, scratch);
}

const product_implementation onednn_strips_implementation = {
    .name = "oneDNN",
    .colour = ONEDNN_COLOUR,
    .offer = offer,
    .gives_weights = true,
    .prepare = prepare,
    .release = release,
    .pack = pack,
    .run = run,
    .count_call = onednn_count_call,
};
