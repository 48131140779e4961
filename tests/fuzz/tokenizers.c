/* An input is the vocabulary of the examples' WordPiece, the merges of their BPE, and the text that both encode.
 * The examples exit on text that is not UTF-8 and on a merge that the vocabulary lacks, so neither is given. */
#include <utf8proc.h>

#include "embed/wordpiece.h"
#include "generate/vocabulary.h"
#include "support/text.h"
#include "tests/fuzz/fuzz.h"

enum { MOST_TOKENS = 24, STAND_IN_END = 0x144 };

static void write_file(const char *name, const char *data, size_t size) {
    overwrite_file(path_in(scratch_folder(), name), data, size);
}

static void check_wordpiece(string input) {
    text file = {0};
    text_add(&file, "{\"max_seq_length\": %d}", MOST_TOKENS);
    write_file("sentence_bert_config.json", file.data, (size_t)file.length);
    text_clear(&file);
    text_add(&file, "%.*s\n[PAD]\n[UNK]\n[MASK]\n[CLS]\n[SEP]", (int)input.length, input.bytes);
    write_file("vocab.txt", file.data, (size_t)file.length);
    text_free(&file);

    wordpiece w = wordpiece_load(scratch_folder());
    int64_t tokens[MOST_TOKENS];
    int count = wordpiece_encode(&w, input, tokens);
    REQUIRE(count >= 2 && tokens[0] + 1 == tokens[count - 1], "[CLS] or [SEP] is missing\n");
    for (int i = 0; i < count; i++) REQUIRE(tokens[i] >= 0 && tokens[i] <= tokens[count - 1], "token %d is wrong\n", i);
    wordpiece_free(&w);
}

static void add_token(json_t *vocabulary, string spelling) {
    if (look_up(vocabulary, spelling) < 0)
        json_object_setn_new(vocabulary, spelling.bytes, spelling.length,
                             json_integer((json_int_t)json_object_size(vocabulary)));
}

static void write_bpe_vocabulary(void) {
    json_t *vocabulary = json_pack("{s:i}", "<|endoftext|>", 0);
    for (int32_t c = '!'; c < STAND_IN_END; c++) {
        uint8_t bytes[4];
        add_token(vocabulary, (string){(char *)bytes, (size_t)utf8proc_encode_char(c, bytes)});
    }
    text_file merges = read_lines(path_in(scratch_folder(), "merges.txt"));
    for (string *line = merges.lines; line < merges.lines + merges.count; line++) {
        char *gap = memchr(line->bytes, ' ', line->length);
        if (!gap) continue;
        memmove(gap, gap + 1, --line->length - (size_t)(gap - line->bytes));
        add_token(vocabulary, *line);
    }
    free_lines(merges);
    json_dump_file(vocabulary, path_in(scratch_folder(), "vocab.json"), 0);
    json_decref(vocabulary);
}

/* The tokens must spell the text. */
static void check_bpe(string input) {
    write_file("merges.txt", input.bytes, input.length);
    write_bpe_vocabulary();
    bpe b = read_gpt2_vocabulary(scratch_folder());
    token_list tokens = {0};
    bpe_encode(&b, input, false, &tokens);
    size_t length;
    char *spelled;
    FILE *out = open_memstream(&spelled, &length);
    for (int64_t i = 0; i < tokens.count; i++) bpe_print(&b, tokens.ids[i], out);
    fclose(out);
    REQUIRE(length == input.length && !memcmp(spelled, input.bytes, length), "they spell %s\n", spelled);
    free(spelled);
    free(tokens.ids);
    bpe_free(&b);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    static const char *const pieces[] = {
        "a", "ab", " ",  "\n",     "\r",     "\na b\n", "\nĠ a\n", "\n##b\n", "'ll", "7", "[MASK]", "<|endoftext|>",
        "É", "한", "中", "\u3000", "\uFEFF", "\u0301",  "😀"};
    return mutate_by_pieces(pieces, COUNT_OF(pieces), data, size, capacity, seed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    string input = {(const char *)data, size};
    if (!is_utf8(input) || memchr(data, 0, size)) return 0;
    check_wordpiece(input);
    check_bpe(input);
    return 0;
}
