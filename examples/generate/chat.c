/* Talks with an instruction-tuned model. The caches keep the conversation, so a turn computes only its own tokens. */
#include <err.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "options.h"

static const char usage[] =
    "usage: chat [OPTIONS]\n"
    "Answers each line of standard input, until that ends (Ctrl-D).\n\n"
    "  --model PATH      a GGUF file of a Llama, or a folder with one\n"
    "  --system TEXT     the system message (default: the model's own); empty for none\n"
    "  --tokens N        the most tokens in an answer (default: 1024)\n"
    "  --temperature T   0 takes the likeliest token (default: 0.2, with --top-k 50 and --top-p 0.9)\n" SHARED_USAGE;

/* ---- How a message is written ---- */

/* `opening` role `role_ending` `before` text `closing` `after`, of which `before` and `after` are ordinary text. */
typedef struct format {
    const char *opening, *role_ending, *before, *closing, *after;
} format;

static const format formats[] = {
    {"<|im_start|>", NULL, "\n", "<|im_end|>", "\n"},                       /* ChatML */
    {"<|start_header_id|>", "<|end_header_id|>", "\n\n", "<|eot_id|>", ""}, /* Llama 3 */
};

/* A template is a program in Jinja. It is recognized by its control tokens, and not run. */
static const format *format_of(const bpe *b) {
    for (const format *f = formats; f < formats + sizeof formats / sizeof *formats; f++) {
        bool has_controls = bpe_control(b, f->opening) >= 0 && bpe_control(b, f->closing) >= 0 &&
                            (!f->role_ending || bpe_control(b, f->role_ending) >= 0);
        if (has_controls && (!b->chat_template || strstr(b->chat_template, f->opening))) return f;
    }
    errx(EXIT_FAILURE, "the model's chat format is neither ChatML nor Llama 3's; try `generate`");
}

/* A system message that a ChatML template spells out whole, or an empty one. */
static string default_system_message(const bpe *b) {
    for (const char *at = b->chat_template; at && (at = strstr(at, "<|im_start|>")); at++) {
        string rest = string_of(at);
        if (!take_prefix(&rest, "<|im_start|>system") || !(take_prefix(&rest, "\n") || take_prefix(&rest, "\\n")))
            continue;
        size_t length = strcspn(rest.bytes, "<{'\"\\");
        string message = {rest.bytes, length}, after = string_of(rest.bytes + length);
        if (take_prefix(&after, "<|im_end|>")) return message;
    }
    return string_of("");
}

typedef struct conversation {
    decoder *decoder;
    const format *format;
    token_list tokens;
    token_list turn_starts; /* the position of each of the user's messages */
    int64_t fed;            /* how many tokens the caches hold */
} conversation;

static void add_control(conversation *c, const char *spelling) {
    push_token(&c->tokens, bpe_control(&c->decoder->tokenizer, spelling));
}

/* Encodes the parts as one text, in which nothing is a control token. So a message cannot end its own turn. */
static void add_text(conversation *c, const char *role, const char *gap, string text) {
    char *joined = allocate(strlen(role) + strlen(gap) + text.length + 1, 1);
    char *end = mempcpy(stpcpy(stpcpy(joined, role), gap), text.bytes, text.length);
    bpe_encode(&c->decoder->tokenizer, (string){joined, (size_t)(end - joined)}, false, &c->tokens);
    free(joined);
}

static void open_message(conversation *c, const char *role, string text) {
    const format *f = c->format;
    add_control(c, f->opening);
    if (f->role_ending) {
        add_text(c, role, "", string_of(""));
        add_control(c, f->role_ending);
    }
    add_text(c, f->role_ending ? "" : role, f->before, text);
}

static void close_message(conversation *c) {
    add_control(c, c->format->closing);
    add_text(c, "", "", string_of(c->format->after));
}

/* ---- Turns ---- */

static int64_t room_left(const conversation *c) {
    return c->decoder->model.context - c->tokens.count;
}

/* What followed the turn moves to earlier positions, so it has to be fed again. */
static void forget_oldest_turn(conversation *c) {
    int64_t *starts = c->turn_starts.ids, *ids = c->tokens.ids, first = starts[0], length = starts[1] - first;
    c->tokens.count -= length;
    memmove(ids + first, ids + first + length, (size_t)(c->tokens.count - first) * sizeof *ids);
    c->turn_starts.count--;
    for (int64_t i = 0; i < c->turn_starts.count; i++) starts[i] = starts[i + 1] - length;
    if (c->fed > first) c->fed = first;
}

/* Returns false, and leaves the conversation as it was, if the message cannot fit. */
static bool ask(conversation *c, string message, int answer_tokens) {
    int64_t start = c->tokens.count, context = c->decoder->model.context;
    push_token(&c->turn_starts, start);
    open_message(c, "user", message);
    close_message(c);
    open_message(c, "assistant", string_of(""));
    int64_t needed = c->turn_starts.ids[0] + c->tokens.count - start;
    if (needed >= context) {
        warnx("the message needs %" PRId64 " tokens, and leaves none of the context's %" PRId64, needed, context);
        c->tokens.count = start;
        c->turn_starts.count--;
        return false;
    }
    /* Making room for more than this answer spares the next turns from feeding everything again. */
    if (room_left(c) < (answer_tokens < context / 4 ? answer_tokens : context / 4) || room_left(c) < 1)
        while (c->turn_starts.count > 1 && room_left(c) < context / 2) forget_oldest_turn(c);
    return true;
}

/* Returns how many tokens it drew. */
static int answer(conversation *c, const shared_options *o) {
    const bpe *tokenizer = &c->decoder->tokenizer;
    int drawn = 0;
    while (drawn < o->tokens && room_left(c) > 0) {
        int64_t id = extend(c->decoder, o->sampling, &c->tokens, &c->fed);
        drawn++;
        if (bpe_ends_text(tokenizer, id) || id == bpe_control(tokenizer, c->format->closing)) {
            c->tokens.count--;
            break;
        }
        print_token(o, c->decoder, id);
    }
    close_message(c);
    putchar('\n');
    flush_output();
    return drawn;
}

static conversation begin(decoder *d, const char *system) {
    const bpe *tokenizer = &d->tokenizer;
    conversation c = {d, format_of(tokenizer)};
    if (tokenizer->adds_beginning && tokenizer->beginning >= 0) push_token(&c.tokens, tokenizer->beginning);
    string message = system ? string_of(system) : default_system_message(tokenizer);
    if (!is_utf8(message)) errx(EXIT_FAILURE, "the system message is not UTF-8");
    if (message.length) {
        open_message(&c, "system", message);
        close_message(&c);
    }
    if (room_left(&c) < 1) errx(EXIT_FAILURE, "the system message fills the context's %d tokens", d->model.context);
    return c;
}

/* Reads the next line that is not empty, without its ending. */
static bool read_message(char **line, size_t *capacity, string *message) {
    bool is_terminal = isatty(STDIN_FILENO);
    for (*message = string_of(""); !message->length;) {
        if (is_terminal) fputs("> ", stderr);
        ssize_t length = getline(line, capacity, stdin);
        if (length < 0 && ferror(stdin)) err(EXIT_FAILURE, "standard input");
        if (length < 0 && is_terminal) fputc('\n', stderr);
        if (length < 0) return false;
        while (length && ((*line)[length - 1] == '\n' || (*line)[length - 1] == '\r')) length--;
        *message = (string){*line, (size_t)length};
    }
    return true;
}

int main(int argc, char **argv) {
    static const struct option names[] = {SHARED_OPTIONS, {"system", required_argument, NULL, 'S'}, {0}};
    shared_options o = {SHARED_DEFAULTS, .tokens = 1024, .sampling = {.temperature = 0.2, .top_k = 50, .top_p = 0.9}};
    const char *system = NULL;
    for (int name; (name = getopt_long(argc, argv, "", names, NULL)) != -1;) {
        if (name == 'S')
            system = optarg;
        else
            take_shared_option(&o, name, usage);
    }
    if (!o.load.path || optind != argc) exit_with_usage(usage, false);

    conversation c = begin(open_decoder(&o), system);
    int status = EXIT_SUCCESS;
    char *line = NULL;
    size_t capacity = 0;
    for (string message; read_message(&line, &capacity, &message);) {
        double start = seconds_now();
        if (!is_utf8(message)) warnx("the message is not UTF-8");
        if (!is_utf8(message) || !ask(&c, message, o.tokens)) {
            status = EXIT_FAILURE;
            continue;
        }
        int drawn = answer(&c, &o);
        if (o.prints_statistics) print_statistics(c.decoder->context, (size_t)drawn, seconds_now() - start);
    }
    free(line);
    free(c.tokens.ids);
    free(c.turn_starts.ids);
    decoder_close(c.decoder);
    return status;
}
