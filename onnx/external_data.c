/* The files beside a model that hold its large tensors. A model can name no file outside its folder. */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "onnx/loader.h"

/* Only the latest is open, since some models have a file for each tensor. */
struct external_file {
    const char *location;
    source source;
};

static size_t folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (size_t)(slash + 1 - path) : 0;
}

/* A download cache links the model and its data to one other folder, so that counts as the model's too. */
static bool lies_with_model(const char *model, const char *real_path) {
    char folder[PATH_MAX], real[PATH_MAX];
    (void)snprintf(folder, sizeof folder, "%.*s.", (int)folder_length(model), model);
    size_t length = realpath(folder, real) ? strlen(real) : 0;
    if (length && !strncmp(real_path, real, length) && (length == 1 || real_path[length] == '/')) return true;
    length = realpath(model, real) ? folder_length(real) : 0;
    return length && length == folder_length(real_path) && !strncmp(real_path, real, length);
}

static void open_external(loader *l, const char *location) {
    failure *f = l->run.failure, cause = {0};
    if (!l->path) fail(f, LZ_ERROR_UNSUPPORTED, "it has external data, so it must be loaded from its folder");
    if (!stays_in_folder(location)) REFUSE_MODEL(l, "its data '%.100s' is not inside its folder", location);
    char path[PATH_MAX], real_path[PATH_MAX];
    if (snprintf(path, sizeof path, "%.*s%s", (int)folder_length(l->path), l->path, location) >= PATH_MAX)
        fail(f, LZ_ERROR_FILE, "the path of its data '%.100s' is too long", location);
    struct stat status;
    if (!realpath(path, real_path) || stat(real_path, &status))
        fail(f, LZ_ERROR_FILE, "cannot read its data '%.100s': %m", location);
    if (!lies_with_model(l->path, real_path)) REFUSE_MODEL(l, "its data '%.100s' links out of its folder", location);
    if (!S_ISREG(status.st_mode)) REFUSE_MODEL(l, "its data '%.100s' is not a file", location);
    close_external_files(l);
    l->files = ARENA_NEW(&l->scratch, external_file, 1);
    l->files->location = location;
    if (!source_open(&l->files->source, real_path, &cause))
        fail(f, cause.status, "its data '%.100s': %.300s", location, cause.message);
}

static uint64_t parse_count(loader *l, const char *key, const char *digits) {
    char *end;
    errno = 0;
    long long count = strtoll(digits, &end, 10);
    if (errno || !*digits || *end || count < 0)
        REFUSE_MODEL(l, "the %s of external data cannot be '%.40s'", key, digits);
    return (uint64_t)count;
}

source *external_source(loader *l, const onnx_Tensor *message, uint64_t bytes, uint64_t *offset) {
    size_t count;
    const onnx_Setting *const *settings = onnx_Tensor_external(message, &count);
    const char *location = "";
    uint64_t length = 0;
    *offset = 0;
    for (size_t i = 0; i < count; i++) {
        upb_StringView key = onnx_Setting_key(settings[i]);
        const char *text = kept_string(l, onnx_Setting_value(settings[i]));
        if (spells(key, "location")) location = text;
        if (spells(key, "offset")) *offset = parse_count(l, "offset", text);
        if (spells(key, "length")) length = parse_count(l, "length", text);
    }
    if (length && length != bytes)
        REFUSE_MODEL(l, "tensor %.*s needs %" PRIu64 " bytes, but has %" PRIu64, SHOWN(onnx_Tensor_name(message)),
                     bytes, length);
    if (!l->files || strcmp(l->files->location, location) != 0) open_external(l, location);
    if (*offset + bytes > l->files->source.size)
        REFUSE_MODEL(l, "its data '%.100s' is cut short: it has %" PRIu64 " bytes, and tensor %.*s needs %" PRIu64,
                     location, l->files->source.size, SHOWN(onnx_Tensor_name(message)), *offset + bytes);
    return &l->files->source;
}

void close_external_files(loader *l) {
    if (l->files) source_close(&l->files->source);
    l->files = NULL;
}
