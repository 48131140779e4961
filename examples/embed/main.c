/* Embeds each line of a text file. Lines of any length share a batch as one nested tensor, with no padding. */
#include <err.h>
#include <getopt.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "bert.h"
#include "wordpiece.h"

enum { BATCH_TOKENS = 2048, QUERIES_AT_ONCE = 256, CHARACTERS_SHOWN = 100 };

static const char usage[] =
    "usage: embed [OPTIONS] FILE\n"
    "Embeds each line of a UTF-8 file (- for standard input) and prints its nearest neighbours.\n\n"
    "  --model DIR     a folder with all-MiniLM-L6-v2 or a model like it\n"
    "  --neighbours N  how many to print for each line (default: 3)\n"
    "  --vectors       print each line's vector instead\n"
    "  --save FILE     also save the model as a program, for lazuli run\n"
    "  --stats         print the time taken and Lazuli's counters on standard error\n";

typedef struct options {
    const char *model, *path, *saved;
    int neighbours;
    bool prints_vectors, prints_statistics;
} options;

static options parse_options(int argc, char **argv) {
    static const struct option names[] = {
        {"model", required_argument, NULL, 'm'},
        {"neighbours", required_argument, NULL, 'n'},
        {"vectors", no_argument, NULL, 'v'},
        {"stats", no_argument, NULL, 's'},
        {"help", no_argument, NULL, 'h'},
        {"save", required_argument, NULL, 'p'},
        {0},
    };
    options o = {.neighbours = 3};
    for (int name; (name = getopt_long(argc, argv, "", names, NULL)) != -1;) {
        switch (name) {
        case 'm': o.model = optarg; break;
        case 'n': o.neighbours = parse_count("--neighbours", optarg, 1); break;
        case 'p': o.saved = optarg; break;
        case 'v': o.prints_vectors = true; break;
        case 's': o.prints_statistics = true; break;
        default: exit_with_usage(usage, name == 'h');
        }
    }
    if (!o.model || optind != argc - 1) exit_with_usage(usage, false);
    o.path = argv[optind];
    return o;
}

/* ---- Embedding ---- */

typedef struct batch {
    int64_t *tokens, *positions;
    int64_t offsets[BATCH_TOKENS + 1];
    int count;
} batch;

static void fill_batch(batch *b, const wordpiece *tokenizer, const string *lines, size_t available) {
    for (b->count = 0; (size_t)b->count < available && b->offsets[b->count] < BATCH_TOKENS; b->count++) {
        int64_t start = b->offsets[b->count];
        int length = wordpiece_encode(tokenizer, lines[b->count], b->tokens + start);
        for (int i = 0; i < length; i++) b->positions[start + i] = i;
        b->offsets[b->count + 1] = start + length;
    }
}

static lz_tensor nested(lz_context *ctx, const batch *b, const int64_t *values) {
    lz_tensor packed = lz_from_data(ctx, values, LZ_INTS(b->offsets[b->count]), LZ_INT64);
    return lz_nested_from_offsets(packed, b->offsets, b->count);
}

static void show_progress(size_t done, size_t total) {
    if (!isatty(STDERR_FILENO)) return;
    fputs("\r\033[K", stderr);
    if (done < total) fprintf(stderr, "embedded %zu of %zu lines", done, total);
}

/* One program serves every batch, whatever the number of lines and their lengths. */
static float *embed(lz_context *ctx, bert *model, const wordpiece *tokenizer, const string *lines, size_t count) {
    lz_program *program = lz_compile(ctx, bert_function(model));
    require(ctx, program);
    size_t width = (size_t)model->width, capacity = BATCH_TOKENS + (size_t)tokenizer->max_tokens;
    float *vectors = allocate(count * width, sizeof(float));
    batch b = {.tokens = allocate(capacity, sizeof(int64_t)), .positions = allocate(capacity, sizeof(int64_t))};

    for (size_t done = 0; done < count; done += (size_t)b.count) {
        show_progress(done, count);
        fill_batch(&b, tokenizer, lines + done, count - done);
        lz_scope scope = lz_scope_begin(ctx);
        lz_tensor args[] = {nested(ctx, &b, b.tokens), nested(ctx, &b, b.positions)}, result;
        require(ctx, lz_run(ctx, program, args, 2, &result, 1) == 1);
        require(ctx, lz_read(result, vectors + done * width, (size_t)b.count * width * sizeof(float)) == LZ_OK);
        lz_scope_end(scope);
    }
    show_progress(count, count);
    free(b.tokens);
    free(b.positions);
    lz_program_destroy(program);
    return vectors;
}

/* Its arguments are the tokens and their positions. The lengths here are only an example. */
static void save(lz_context *ctx, bert *model, const char *path) {
    const int64_t offsets[] = {0, 12, 32, 48};
    lz_tensor tokens = lz_nested_from_offsets(lz_zeros(ctx, LZ_INTS(48), LZ_INT64), offsets, 3);
    lz_program *program = lz_compile(ctx, bert_function(model));
    require(ctx, program && lz_program_save(program, (lz_tensor[]){tokens, tokens}, 2, path) == LZ_OK);
    lz_program_destroy(program);
}

/* ---- Output ---- */

static void print_vectors(const float *vectors, size_t count, size_t width) {
    for (size_t i = 0; i < count * width; i++) printf("%.9g%c", vectors[i], (i + 1) % width ? ' ' : '\n');
}

/* Shortened, and with no control character that could drive a terminal. */
static void print_line(string line) {
    for (int shown = 0; line.length && shown < CHARACTERS_SHOWN; shown++) {
        const char *start = line.bytes;
        int32_t c = take_character(&line);
        if (c < ' ' || (c >= 0x7F && c < 0xA0))
            putchar(' ');
        else
            fwrite(start, 1, (size_t)(line.bytes - start), stdout);
    }
    puts(line.length ? "..." : "");
}

static void print_neighbours(lz_context *ctx, lz_tensor vectors, const string *lines, int64_t wanted) {
    int64_t count = lz_size(vectors, 0), k = wanted < count ? wanted : count - 1;
    float *scores = allocate((size_t)(QUERIES_AT_ONCE * k), sizeof(float));
    int64_t *nearest = allocate((size_t)(QUERIES_AT_ONCE * k), sizeof(int64_t));

    for (int64_t first = 0; first < count; first += QUERIES_AT_ONCE) {
        lz_scope scope = lz_scope_begin(ctx);
        lz_tensor queries = lz_slice(vectors, 0, first, first + QUERIES_AT_ONCE, 1);
        lz_tensor similarity = lz_linear(queries, vectors, LZ_NONE);
        lz_fill_(lz_diagonal(similarity, first, 0, 1), lz_float(ctx, -INFINITY)); /* no line is its own neighbour */
        lz_pair best = lz_topk(similarity, k, 1, true);
        int64_t rows = lz_size(queries, 0);
        lz_keep(best.indices); /* so that one sync computes both */
        require(ctx, lz_read(best.values, scores, (size_t)(rows * k) * sizeof(float)) == LZ_OK &&
                         lz_read(best.indices, nearest, (size_t)(rows * k) * sizeof(int64_t)) == LZ_OK);
        lz_release(best.indices);
        lz_scope_end(scope);

        for (int64_t row = 0; row < rows; row++) {
            print_line(lines[first + row]);
            for (int64_t at = row * k; at < (row + 1) * k; at++) {
                printf("  %6.3f  ", scores[at]);
                print_line(lines[nearest[at]]);
            }
        }
    }
    free(scores);
    free(nearest);
}

static bool is_blank(string line) {
    while (line.length)
        if (!is_space(take_character(&line))) return false;
    return true;
}

static void drop_blank_lines(text_file *file) {
    size_t kept = 0;
    for (size_t i = 0; i < file->count; i++)
        if (!is_blank(file->lines[i])) file->lines[kept++] = file->lines[i];
    file->count = kept;
}

int main(int argc, char **argv) {
    options o = parse_options(argc, argv);
    text_file file = read_lines(o.path);
    if (!o.prints_vectors) drop_blank_lines(&file);
    if (!o.prints_vectors && file.count < 2)
        errx(EXIT_FAILURE, "%s: neighbours need at least two lines of text", o.path);

    lz_context *ctx = create_context();
    bert model = bert_load(ctx, o.model);
    wordpiece tokenizer = wordpiece_load(o.model);

    if (o.saved) save(ctx, &model, o.saved);

    double start = seconds_now();
    float *vectors = embed(ctx, &model, &tokenizer, file.lines, file.count);
    if (o.prints_statistics) print_statistics(ctx, file.count, seconds_now() - start);

    if (o.prints_vectors) {
        print_vectors(vectors, file.count, (size_t)model.width);
    } else {
        lz_tensor all = lz_from_data(ctx, vectors, LZ_INTS((int64_t)file.count, model.width), LZ_FLOAT32);
        print_neighbours(ctx, all, file.lines, o.neighbours);
    }
    flush_output();

    free(vectors);
    wordpiece_free(&tokenizer);
    bert_free(&model);
    lz_context_destroy(ctx);
    free_lines(file);
    return EXIT_SUCCESS;
}
