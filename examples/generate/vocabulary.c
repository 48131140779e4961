#include "vocabulary.h"

#include <err.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "words.h"

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* An absent token is -1. */
static int64_t token_in(const bpe *b, json_t *number) {
    int64_t id = json_is_integer(number) ? json_integer_value(number) : -1;
    return id >= 0 && id < b->count ? id : -1;
}

static void mark_ending(bpe *b, int64_t id) {
    if (id >= 0) b->tokens[id].ends_text = true;
}

/* ---- GGUF ---- */

typedef struct pre_tokenizer {
    const char *name;
    void (*skip_word)(string *text);
    bool is_llama3; /* which prefers whole words, and adds its beginning unless the file says otherwise */
} pre_tokenizer;

static const pre_tokenizer pre_tokenizers[] = {
    {"gpt-2", skip_gpt2_word},
    {"phi-2", skip_gpt2_word},
    {"olmo", skip_gpt2_word},
    {"smollm", skip_smollm_word},
    {"starcoder", skip_smollm_word},
    {"refact", skip_smollm_word},
    {"llama-bpe", skip_llama3_word, true},
    {"llama3", skip_llama3_word, true},
    {"llama-v3", skip_llama3_word, true},
    {"falcon3", skip_llama3_word, true},
    {"dbrx", skip_llama3_word},
    {"smaug-bpe", skip_llama3_word},
    {"qwen2", skip_qwen2_word},
};

static const pre_tokenizer *pre_tokenizer_named(const char *name) {
    for (size_t i = 0; i < COUNT_OF(pre_tokenizers); i++)
        if (strcmp(pre_tokenizers[i].name, name) == 0) return &pre_tokenizers[i];
    errx(EXIT_FAILURE, "the model's 'tokenizer.ggml.pre' is %s; this example has gpt-2, smollm, llama-bpe and qwen2",
         name);
}

static lz_value array_of(const lz_archive *file, const char *key, lz_value_kind kind) {
    lz_value array = lz_archive_value(file, key);
    if (array.kind != LZ_VALUE_ARRAY || (array.length && array.items[0].kind != kind))
        errx(EXIT_FAILURE, "the model's '%s' is missing or of the wrong type", key);
    return array;
}

static string string_in(lz_value value) {
    return (string){value.string, value.length};
}

static token_kind gguf_kind(lz_value types, size_t id) {
    enum { UNKNOWN = 2, CONTROL = 3, USER_DEFINED = 4, UNUSED = 5 };
    switch (id < types.length ? types.items[id].integer : 0) {
    case UNKNOWN:
    case CONTROL:
    case UNUSED: return TOKEN_CONTROL;
    case USER_DEFINED: return TOKEN_ADDED;
    default: return TOKEN_MERGED;
    }
}

bpe read_gguf_vocabulary(const lz_archive *file, json_t *settings) {
    const char *family = setting_text(settings, "tokenizer.ggml.model", "missing");
    if (strcmp(family, "gpt2") != 0)
        errx(EXIT_FAILURE, "the model's 'tokenizer.ggml.model' is %s; this example needs byte-level BPE (gpt2)",
             family);
    const pre_tokenizer *pre = pre_tokenizer_named(setting_text(settings, "tokenizer.ggml.pre", "missing"));
    lz_value tokens = array_of(file, "tokenizer.ggml.tokens", LZ_VALUE_STRING), types = {0};
    lz_value merges = array_of(file, "tokenizer.ggml.merges", LZ_VALUE_STRING);
    if (lz_archive_value(file, "tokenizer.ggml.token_type").kind != LZ_VALUE_NONE)
        types = array_of(file, "tokenizer.ggml.token_type", LZ_VALUE_INT);

    bpe b = bpe_create((int64_t)tokens.length);
    for (size_t i = 0; i < tokens.length; i++)
        bpe_add_token(&b, (int64_t)i, string_in(tokens.items[i]), gguf_kind(types, i));
    for (size_t i = 0; i < merges.length; i++) bpe_add_merge(&b, string_in(merges.items[i]));
    b.skip_word = pre->skip_word;
    b.prefers_whole_words = pre->is_llama3;

    json_t *adds_beginning = json_object_get(settings, "tokenizer.ggml.add_bos_token");
    b.adds_beginning = adds_beginning ? json_is_true(adds_beginning) : pre->is_llama3;
    b.beginning = token_in(&b, json_object_get(settings, "tokenizer.ggml.bos_token_id"));
    mark_ending(&b, token_in(&b, json_object_get(settings, "tokenizer.ggml.eos_token_id")));
    mark_ending(&b, token_in(&b, json_object_get(settings, "tokenizer.ggml.eot_token_id")));
    mark_ending(&b, token_in(&b, json_object_get(settings, "tokenizer.ggml.eom_token_id")));
    /* Files often name only one of the tokens that their model ends with. */
    static const char *const endings[] = {"<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<|eom_id|>"};
    for (size_t i = 0; i < COUNT_OF(endings); i++) mark_ending(&b, bpe_control(&b, endings[i]));
    const char *template = setting_text(settings, "tokenizer.chat_template", NULL);
    if (template) b.chat_template = copy_of(string_of(template));
    return b;
}

/* ---- Folders ---- */

static void add_merged_tokens(bpe *b, json_t *vocabulary) {
    const char *key;
    size_t length;
    json_t *id;
    json_object_keylen_foreach(vocabulary, key, length, id) {
        bpe_add_token(b, token_in(b, id), (string){key, length}, TOKEN_MERGED);
    }
}

bpe read_gpt2_vocabulary(const char *folder) {
    string end_of_text = string_of("<|endoftext|>");
    json_t *vocabulary = read_json(folder, "vocab.json");
    bpe b = bpe_create((int64_t)json_object_size(vocabulary));
    add_merged_tokens(&b, vocabulary);
    json_decref(vocabulary);
    b.skip_word = skip_gpt2_word;
    b.beginning = table_get(&b.ids, end_of_text);
    if (b.beginning < 0) errx(EXIT_FAILURE, "the vocabulary lacks %s", end_of_text.bytes);
    bpe_add_token(&b, b.beginning, end_of_text, TOKEN_CONTROL);
    mark_ending(&b, b.beginning);

    text_file merges = read_lines(path_in(folder, "merges.txt"));
    for (size_t i = 0; i < merges.count; i++) bpe_add_merge(&b, merges.lines[i]);
    free_lines(merges);
    return b;
}

static bool has_type(json_t *stage, const char *type) {
    return strcmp(setting_text(stage, "type", ""), type) == 0;
}

#define LLAMA3_PATTERN(digits) \
    "(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|" digits \
    "| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

/* Knows a ByteLevel stage, alone or after one other. */
static void choose_words(bpe *b, json_t *pre) {
    json_t *stages = json_object_get(pre, "pretokenizers");
    size_t count = stages ? json_array_size(stages) : 1;
    json_t *first = json_array_get(stages, 0), *bytes = stages ? json_array_get(stages, count - 1) : pre;
    const char *pattern = setting_text(json_object_get(first, "pattern"), "Regex", "");
    bool splits_as_gpt2 = !json_is_false(json_object_get(bytes, "use_regex"));
    bool parts_digits = has_type(first, "Digits") && json_is_true(json_object_get(first, "individual_digits"));
    if (count == 1 && splits_as_gpt2) b->skip_word = skip_gpt2_word;
    if (count == 2 && splits_as_gpt2 && parts_digits) b->skip_word = skip_smollm_word;
    if (count == 2 && !splits_as_gpt2 && !strcmp(pattern, LLAMA3_PATTERN("\\p{N}{1,3}")))
        b->skip_word = skip_llama3_word;
    if (count == 2 && !splits_as_gpt2 && !strcmp(pattern, LLAMA3_PATTERN("\\p{N}"))) b->skip_word = skip_qwen2_word;
    if (!b->skip_word || !has_type(bytes, "ByteLevel") || json_is_true(json_object_get(bytes, "add_prefix_space")))
        errx(EXIT_FAILURE, "tokenizer.json: its pre_tokenizer is not GPT-2's, SmolLM's, Llama 3's or Qwen2's");
}

/* The token that a post-processor puts before a text, or -1. */
static int64_t leading_token(const bpe *b, json_t *processor) {
    json_t *stages = json_object_get(processor, "processors");
    for (size_t i = 0; i < json_array_size(stages); i++)
        if (has_type(json_array_get(stages, i), "TemplateProcessing")) processor = json_array_get(stages, i);
    json_t *first = json_object_get(json_array_get(json_object_get(processor, "single"), 0), "SpecialToken");
    return first ? bpe_control(b, setting_text(first, "id", "")) : -1;
}

/* A merge is "left right", or a list of the two. */
static void add_merge(bpe *b, json_t *merge) {
    const char *left, *right;
    bool is_list = json_unpack(merge, "[ss]", &left, &right) == 0;
    json_t *pair = is_list ? json_sprintf("%s %s", left, right) : json_incref(merge);
    if (!json_is_string(pair)) errx(EXIT_FAILURE, "tokenizer.json: a merge is not a pair of tokens");
    bpe_add_merge(b, string_of(json_string_value(pair)));
    json_decref(pair);
}

static void mark_endings(bpe *b, json_t *settings) {
    json_t *endings = json_object_get(settings, "eos_token_id");
    mark_ending(b, token_in(b, endings));
    for (size_t i = 0; i < json_array_size(endings); i++) mark_ending(b, token_in(b, json_array_get(endings, i)));
}

static bool has_file(const char *folder, const char *name) {
    return access(path_in(folder, name), F_OK) == 0;
}

static char *read_chat_template(const char *folder) {
    if (has_file(folder, "chat_template.jinja")) return (char *)read_file(path_in(folder, "chat_template.jinja")).bytes;
    json_t *settings = has_file(folder, "tokenizer_config.json") ? read_json(folder, "tokenizer_config.json") : NULL;
    const char *template = setting_text(settings, "chat_template", NULL);
    char *copy = template ? copy_of(string_of(template)) : NULL;
    json_decref(settings);
    return copy;
}

bpe read_tokenizer_json(const char *folder, json_t *settings) {
    json_t *file = read_json(folder, "tokenizer.json"), *encoding = json_object_get(file, "model"), *item;
    json_t *vocabulary = json_object_get(encoding, "vocab"), *added = json_object_get(file, "added_tokens");
    if (!has_type(encoding, "BPE") || json_is_object(json_object_get(file, "normalizer")))
        errx(EXIT_FAILURE, "tokenizer.json: this example needs byte-level BPE with no normalizer");
    bpe b = bpe_create((int64_t)(json_object_size(vocabulary) + json_array_size(added)));
    choose_words(&b, json_object_get(file, "pre_tokenizer"));
    b.prefers_whole_words = json_is_true(json_object_get(encoding, "ignore_merges"));
    add_merged_tokens(&b, vocabulary);
    size_t i;
    json_array_foreach(added, i, item) {
        token_kind kind = json_is_true(json_object_get(item, "special")) ? TOKEN_CONTROL : TOKEN_ADDED;
        bpe_add_token(&b, token_in(&b, json_object_get(item, "id")), string_of(setting_text(item, "content", "")),
                      kind);
    }
    while (b.count && !b.tokens[b.count - 1].spelling.bytes) b.count--; /* added tokens may also be in `vocabulary` */
    json_array_foreach(json_object_get(encoding, "merges"), i, item) {
        add_merge(&b, item);
    }
    b.beginning = leading_token(&b, json_object_get(file, "post_processor"));
    b.adds_beginning = b.beginning >= 0;
    if (!b.adds_beginning) b.beginning = token_in(&b, json_object_get(settings, "bos_token_id"));
    json_decref(file);

    json_t *generation =
        has_file(folder, "generation_config.json") ? read_json(folder, "generation_config.json") : NULL;
    mark_endings(&b, settings);
    mark_endings(&b, generation);
    json_decref(generation);
    b.chat_template = read_chat_template(folder);
    return b;
}
