#include "files/identify.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "support/numbers.h"

enum { HEAD_BYTES = 512, ZIP_NAME_LENGTH_OFFSET = 26, ZIP_NAME_OFFSET = 30 };

static const char download_again[] = "if it was downloaded, the download failed";
static const char unpickle[] = "loading it could run code, so open it in Python and save its tensors as safetensors";

const identity pytorch_checkpoint = {FILE_UNUSABLE, "a PyTorch checkpoint (a zip that holds a pickle)", unpickle};

/* A file's first bytes, with zeros after them. */
typedef struct head {
    size_t length;
    char bytes[HEAD_BYTES + 1];
} head;

/* The first that matches counts. */
#define BYTES(literal) (literal), sizeof(literal) - 1
static const struct {
    const char *start;
    size_t length;
    identity identity;
} signatures[] = {
    {BYTES("\x93NUMPY"), {FILE_NPY, "a .npy file", "use load_npy"}},
    {BYTES("GGUF"), {FILE_GGUF, "a GGUF file", "open it as an archive"}},
    {BYTES("PK\5\6"), {FILE_ZIP, "an empty zip archive"}},
    {BYTES("version https://git-lfs"), {FILE_UNUSABLE, "a Git LFS pointer", "fetch the file with `git lfs pull`"}},
    {BYTES("\x80\2\x8a\n\x6c\xfc\x9c\x46"), {FILE_UNUSABLE, "an old PyTorch checkpoint (a pickle)", unpickle}},
    {BYTES("\x80\2"), {FILE_UNUSABLE, "a Python pickle", unpickle}},
    {BYTES("\x80\3"), {FILE_UNUSABLE, "a Python pickle", unpickle}},
    {BYTES("\x80\4"), {FILE_UNUSABLE, "a Python pickle", unpickle}},
    {BYTES("\x80\5"), {FILE_UNUSABLE, "a Python pickle", unpickle}},
    {BYTES("(dp0\n"), {FILE_UNUSABLE, "a Python pickle", unpickle}},
    {BYTES("(lp0\n"), {FILE_UNUSABLE, "a Python pickle", unpickle}},
    {BYTES("}q\0"), {FILE_UNUSABLE, "a Python pickle", unpickle}},
    {BYTES("]q\0"), {FILE_UNUSABLE, "a Python pickle", unpickle}},
    {BYTES("cnumpy."), {FILE_UNUSABLE, "a Python pickle", unpickle}},
    {BYTES("ccollections\n"), {FILE_UNUSABLE, "a Python pickle", unpickle}},
    {BYTES("\x1f\x8b\x08"), {FILE_UNUSABLE, "compressed with gzip", "unpack it first"}},
    {BYTES("\x28\xb5\x2f\xfd"), {FILE_UNUSABLE, "compressed with zstd", "unpack it first"}},
    {BYTES("\x89HDF\r\n"), {FILE_UNUSABLE, "an HDF5 file"}},
    {BYTES("lmgg"), {FILE_UNUSABLE, "an old GGML file", "convert it to GGUF"}},
    {BYTES("tjgg"), {FILE_UNUSABLE, "an old GGML file", "convert it to GGUF"}},
    {BYTES("\xff\xfe"), {FILE_UNUSABLE, "UTF-16 text", "save it as UTF-8"}},
    {BYTES("\xfe\xff"), {FILE_UNUSABLE, "UTF-16 text", "save it as UTF-8"}},
    {BYTES("\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"), {FILE_UNUSABLE, "a file that starts with zeros", download_again}},
};

/* safetensors has no signature, and the length at its start could pass for one of the others. */
static bool is_safetensors(const head *h) {
    return h->length > 8 && little_endian(h->bytes, 4) && !little_endian(h->bytes + 4, 4) && h->bytes[8] &&
           strchr("{[ \t\r\n", h->bytes[8]);
}

/* ONNX has no signature either. A model starts with field 1, its version, and then one of fields 2 to 8. */
static bool is_onnx(const head *h) {
    return h->length > 3 && h->bytes[0] == 0x08 && h->bytes[1] > 0 && h->bytes[2] &&
           strchr("\x12\x1a\x22\x28\x32\x3a\x42", h->bytes[2]);
}

/* By the name of its first member. */
static identity identify_zip(const head *h) {
    char name[HEAD_BYTES] = {0};
    int64_t length = (int64_t)little_endian(h->bytes + ZIP_NAME_LENGTH_OFFSET, 2);
    memcpy(name, h->bytes + ZIP_NAME_OFFSET, (size_t)smaller(length, HEAD_BYTES - ZIP_NAME_OFFSET));
    const char *extension = strrchr(name, '.');
    if (strstr(name, "/data.pkl")) return pytorch_checkpoint;
    if (extension && !strcmp(extension, ".npy"))
        return (identity){FILE_ZIP, "an .npz file (a zip archive)", "open it as an archive"};
    return (identity){FILE_ZIP, "a zip archive", "unpack it first"};
}

size_t byte_order_mark_bytes(const char *text) {
    return strncmp(text, "\xef\xbb\xbf", 3) ? 0 : 3;
}

static bool is_text(const head *h) {
    if ((unsigned char)h->bytes[byte_order_mark_bytes(h->bytes)] > '~') return false;
    for (size_t i = 0; i < h->length; i++)
        if ((unsigned char)h->bytes[i] < ' ' && !(h->bytes[i] && strchr("\t\r\n", h->bytes[i]))) return false;
    return true;
}

static identity identify_text(const head *h) {
    const char *text = h->bytes + byte_order_mark_bytes(h->bytes);
    text += strspn(text, " \t\r\n");
    if (*text == '{') return (identity){FILE_JSON, "a JSON file"};
    if (*text == '<' && (strcasestr(text, "html") || !strncasecmp(text, "<head", 5)))
        return (identity){FILE_UNUSABLE, "an HTML page", download_again};
    if (!strncmp(text, "<?xml", 5)) return (identity){FILE_UNUSABLE, "an XML document", download_again};
    identity found = {FILE_TEXT};
    for (size_t i = 0; i < sizeof found.opening - 1 && text[i] >= ' ' && text[i] <= '~'; i++)
        found.opening[i] = text[i];
    return found;
}

identity identify(source *s, failure *f) {
    head h = {0};
    source_reaches(s, HEAD_BYTES, f);
    h.length = (size_t)smaller((int64_t)s->size, HEAD_BYTES);
    if (f->status || !source_read(s, 0, h.bytes, h.length, "its start", f)) return (identity){FILE_UNKNOWN};
    if (!h.length) return (identity){FILE_UNUSABLE, "empty", download_again};
    if (is_safetensors(&h)) return (identity){FILE_SAFETENSORS, "a safetensors file", "open it as an archive"};
    if (!memcmp(h.bytes, "PK\3\4", 4)) return identify_zip(&h);
    for (int i = 0; i < COUNT_OF(signatures); i++)
        if (h.length >= signatures[i].length && !memcmp(h.bytes, signatures[i].start, signatures[i].length))
            return signatures[i].identity;
    if (is_onnx(&h)) return (identity){FILE_ONNX, "an ONNX model", "load it as a program"};
    if (is_text(&h)) return identify_text(&h);
    return (identity){FILE_UNKNOWN, h.length <= 8 ? "cut short after a few bytes" : NULL};
}

bool refuse_file(const identity *found, const char *wanted, failure *f) {
    if (*found->opening)
        return fail(f, LZ_ERROR_FORMAT, "it is text that starts with '%s', not %s", found->opening, wanted);
    if (!found->description) return fail(f, LZ_ERROR_FORMAT, "it is not %s", wanted);
    return fail(f, LZ_ERROR_FORMAT, "it is %s, not %s%s%s", found->description, wanted, found->advice ? "; " : "",
                found->advice ? found->advice : "");
}
