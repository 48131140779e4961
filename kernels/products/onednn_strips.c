/* float32 convolutions of images of any size, by two oneDNN primitives of fixed sizes.
 *
 * Making a primitive takes longer than most convolutions do, so none may depend on the images' sizes. The rows of all
 * the results are therefore taken end to end, with a gap after each in which the window crosses the padding. A stretch
 * of that line is a strip, and is the result of an image that is as high as the window. Each thread gathers such images
 * with their channels last, convolves them while they are in its cache, and puts the results where they belong. */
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
    size_t result_offset, scratchpad_offset, thread_bytes; /* in a thread's scratch, which starts with the source */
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

static dnnl_status_t create_strip(onednn_primitive *p, const convolution_spec *s, int64_t length) {
    convolution_spec strip = strip_spec(s, length);
    int threads = threads_limit(1);
    dnnl_status_t status = onednn_create_convolution(p, onednn_cpu(), &strip, LZ_FLOAT32, ONEDNN_PLAIN_IMAGES);
    threads_restore(threads);
    return status;
}

/* oneDNN's kernels keep byte offsets in 32 bits. */
static bool is_in_range(const convolution_spec *s) {
    double channels = (double)s->groups * (double)s->inputs, most = INT32_MAX / sizeof(float);
    double width =
        (double)s->stride[1] * LONGEST_SHORT * SHORTS_IN_LONG + (double)s->window[1] * (double)s->dilation[1];
    double weights = channels * (double)s->outputs * (double)s->window[0] * (double)s->window[1];
    return weights > 0 && weights < most && s->stride[1] > 0 && channels * (double)s->window[0] * width < most;
}

static product_offer offer(const product_spec *spec, const target *t) {
    const convolution_spec *c = &spec->convolution;
    if (!spec->is_convolution || !spec->rows_vary || spec->dtype != LZ_FLOAT32 || spec->weights_are_bfloat16 ||
        !is_in_range(c) || create_strip(NULL, c, short_length(c) * SHORTS_IN_LONG) != dnnl_success)
        return DECLINED;
    return (product_offer){"it slides a window over images of any size, so it goes to oneDNN's convolution in strips",
                           t->tuning->onednn_call_cost + multiply_adds(spec)};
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
        status = onednn_create_reorder(&c->packer, onednn_cpu(), plain, chosen);
        k->packed_layout = onednn_describe_packing(plain, chosen);
    }
    dnnl_memory_desc_destroy(plain);
    return status;
}

/* Short strips serve only if they read the same packed weights. */
static void add_short_strip(strips *c, const convolution_spec *spec) {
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
    dnnl_status_t status = create_strip(&c->primitives[LONG_STRIP], spec, c->lengths[LONG_STRIP]);
    if (status == dnnl_success) status = create_packer(k, spec);
    if (!onednn_check(status, "prepare a convolution", f)) {
        release(k);
        return false;
    }
    add_short_strip(c, spec);
    c->result_offset = aligned_bytes(longest, ONEDNN_SOURCE);
    c->scratchpad_offset = c->result_offset + aligned_bytes(longest, ONEDNN_RESULT);
    c->thread_bytes = c->scratchpad_offset + aligned_bytes(longest, ONEDNN_SCRATCH) +
                      aligned_bytes(&c->primitives[SHORT_STRIP], ONEDNN_SCRATCH);
    k->scratch_bytes = c->thread_bytes * (size_t)c->threads + onednn_bytes(&c->packer, ONEDNN_SCRATCH);
    k->packed_bytes = onednn_bytes(&c->packer, ONEDNN_RESULT);
    k->packed_key = hash_word(onednn_layout_hash(longest->layouts[ONEDNN_WEIGHTS]), false); /* as for whole images */
    return true;
}

/* ---- Copying pixels ---- */

typedef float quad __attribute__((vector_size(4 * sizeof(float)), aligned(sizeof(float)), may_alias));

static void transpose_quads(float *to, int64_t to_row, const float *from, int64_t from_row) {
    quad a = *(const quad *)from, b = *(const quad *)(from + from_row);
    quad c = *(const quad *)(from + 2 * from_row), d = *(const quad *)(from + 3 * from_row);
    quad ab_low = {a[0], b[0], a[1], b[1]}, ab_high = {a[2], b[2], a[3], b[3]};
    quad cd_low = {c[0], d[0], c[1], d[1]}, cd_high = {c[2], d[2], c[3], d[3]};
    *(quad *)to = (quad){ab_low[0], ab_low[1], cd_low[0], cd_low[1]};
    *(quad *)(to + to_row) = (quad){ab_low[2], ab_low[3], cd_low[2], cd_low[3]};
    *(quad *)(to + 2 * to_row) = (quad){ab_high[0], ab_high[1], cd_high[0], cd_high[1]};
    *(quad *)(to + 3 * to_row) = (quad){ab_high[2], ab_high[3], cd_high[2], cd_high[3]};
}

/* `from` has the rows and the columns. The last block of four overlaps the one before it. */
static void transpose(float *to, int64_t to_row, const float *from, int64_t from_row, int64_t rows, int64_t columns) {
    bool has_blocks = rows >= 4 && columns >= 4;
    for (int64_t row = 0; row < rows; row += has_blocks ? 4 : 1)
        for (int64_t column = 0; column < columns; column += has_blocks ? 4 : 1) {
            int64_t i = smaller(row, rows - 4), j = smaller(column, columns - 4);
            if (has_blocks)
                transpose_quads(to + j * to_row + i, to_row, from + i * from_row + j, from_row);
            else
                to[column * to_row + row] = from[row * from_row + column];
        }
}

/* One call's images, and the line of their results' rows. */
typedef struct line {
    convolution_spec spec; /* with the call's own sizes */
    const product_operands *operands;
    int64_t pitch; /* a row of results and its gap */
    int64_t rows;
} line;

/* A row's last windows may read the zeros before the next row as their own padding. */
static int64_t pitch_of(const convolution_spec *s) {
    int64_t reach = reach_of(s, s->result[1]), pixels_end = smaller(s->padding[1] + s->source[1], reach);
    return larger(s->result[1], divide_up(larger(reach - s->padding[1], pixels_end), s->stride[1]));
}

/* Copies `count` pixels, from pixel `first` of an image on, and puts their channels last. */
static void read_pixels(const line *l, float *to, int64_t image, int64_t first, int64_t count) {
    const convolution_spec *s = &l->spec;
    int64_t channels = s->groups * s->inputs, pixels = s->source[0] * s->source[1];
    const float *from = (const float *)l->operands->a + image * channels * pixels;
    if (s->source_is_interleaved)
        memcpy(to, from + first * channels, sizeof *to * (size_t)(count * channels));
    else
        transpose(to, channels, from + first, pixels, channels, count);
}

static void write_pixels(const line *l, const float *from, int64_t image, int64_t first, int64_t count) {
    const convolution_spec *s = &l->spec;
    int64_t channels = s->groups * s->outputs, pixels = s->result[0] * s->result[1];
    float *to = (float *)l->operands->c + image * channels * pixels;
    if (s->result_is_interleaved)
        memcpy(to + first * channels, from, sizeof *to * (size_t)(count * channels));
    else
        transpose(to + first, pixels, from, channels, count, channels);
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
            read_pixels(l, to, row / s->result[0], y * s->source[1] + x, count);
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

static void scatter_strip(const line *l, const float *from, int64_t start, int64_t end) {
    const convolution_spec *s = &l->spec;
    for (int64_t row = start / l->pitch; row * l->pitch < end; row++) {
        int64_t origin = row * l->pitch, first = larger(start - origin, 0), last = smaller(end - origin, s->result[1]);
        if (first < last)
            write_pixels(l, from + (origin + first - start) * s->groups * s->outputs, row / s->result[0],
                         row % s->result[0] * s->result[1] + first, last - first);
    }
}

/* ---- Running ---- */

static bool convolve_stretch(const strips *c, const line *l, char *scratch, int64_t start, int64_t end) {
    dnnl_stream_t stream = NULL;
    onednn_arguments arguments[STRIP_KINDS] = {0};
    bool has_short = c->primitives[SHORT_STRIP].handle;
    dnnl_status_t status = dnnl_stream_create(&stream, onednn_cpu(), dnnl_stream_in_order);
    for (int kind = 0; kind <= has_short && status == dnnl_success; kind++)
        status = onednn_cpu_arguments(&arguments[kind], &c->primitives[kind]);
    const void *pointers[ONEDNN_ROLES] = {scratch, l->operands->b, scratch + c->result_offset,
                                          scratch + c->scratchpad_offset};
    while (start < end && status == dnnl_success) {
        int kind =
            has_short && end - start <= c->lengths[LONG_STRIP] - c->lengths[SHORT_STRIP] ? SHORT_STRIP : LONG_STRIP;
        gather_strip(l, (float *)scratch, start * l->spec.stride[1], reach_of(&l->spec, c->lengths[kind]));
        status = onednn_cpu_run(&c->primitives[kind], stream, &arguments[kind], pointers);
        scatter_strip(l, pointers[ONEDNN_RESULT], start, smaller(start + c->lengths[kind], end));
        start += c->lengths[kind];
    }
    for (int kind = 0; kind < STRIP_KINDS; kind++) onednn_arguments_destroy(&arguments[kind]);
    if (stream) dnnl_stream_destroy(stream);
    return status == dnnl_success;
}

static bool run(const product_kernel *k, void *worker, const product_operands *o) {
    (void)worker;
    const strips *c = k->state;
    line l = {k->spec.convolution, o};
    for (int axis = 0; axis < 2; axis++) {
        l.spec.source[axis] = o->images[IMAGES_SOURCE + axis];
        l.spec.result[axis] = o->images[IMAGES_RESULT + axis];
    }
    l.rows = o->images[IMAGES_BATCH] * l.spec.result[0];
    if (!l.rows || !l.spec.result[1]) return true;
    l.pitch = pitch_of(&l.spec);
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
    return is_done;
}

static bool pack(const product_kernel *k, void *worker, const void *weights, void *packed, int64_t panel,
                 void *scratch) {
    (void)worker, (void)panel;
    const strips *c = k->state;
    dnnl_stream_t stream = NULL;
    onednn_arguments arguments = {0};
    int threads = threads_limit(c->threads);
    dnnl_status_t status = dnnl_stream_create(&stream, onednn_cpu(), dnnl_stream_in_order);
    if (status == dnnl_success) status = onednn_cpu_arguments(&arguments, &c->packer);
    if (status == dnnl_success)
        status = onednn_cpu_run(&c->packer, stream, &arguments,
                                (const void *[ONEDNN_ROLES]){weights, NULL, packed, scratch});
    onednn_arguments_destroy(&arguments);
    if (stream) dnnl_stream_destroy(stream);
    threads_restore(threads);
    return status == dnnl_success;
}

const product_implementation onednn_strips_implementation = {
    .name = "oneDNN",
    .colour = ONEDNN_COLOUR,
    .offer = offer,
    .prepare = prepare,
    .release = release,
    .pack = pack,
    .run = run,
    .count_call = onednn_count_call,
};
