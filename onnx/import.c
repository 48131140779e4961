/* Loading an ONNX model: decode, link, survey and fold. */
#include <stdarg.h>
#include <stdio.h>

#include "onnx/loader.h"
#include "support/float_state.h"

/* Protobuf's own limit on a file. A message can be far larger decoded than stored, so that has a limit too. */
enum { MAX_FILE_BYTES = INT32_MAX, DECODED_ALLOWANCE = 1 << 28, DECODED_GROWTH = 8, MESSAGES_A_GRAPH = 3 };

const char *kept_string(loader *l, upb_StringView view) {
    char *copy = ARENA_NEW(&l->model->arena, char, view.size + 1);
    if (view.size) memcpy(copy, view.data, view.size);
    return copy;
}

const char *kept_format(loader *l, const char *format, ...) {
    char spelled[FAILURE_MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(spelled, sizeof spelled, format, arguments);
    va_end(arguments);
    return kept_string(l, upb_StringView_FromString(spelled));
}

typedef struct budget {
    upb_alloc allocator;
    size_t bytes_left;
    bool is_spent;
} budget;

static void *allocate_within(upb_alloc *allocator, void *block, size_t old_bytes, size_t bytes, size_t *given) {
    budget *b = (budget *)allocator;
    (void)old_bytes;
    if (!bytes) return memory_free(block), NULL;
    if ((b->is_spent |= bytes > b->bytes_left)) return NULL;
    b->bytes_left -= bytes;
    if (given) *given = bytes;
    return memory_resize(block, bytes);
}

typedef struct importing {
    loader loader;
    source *source;
    budget budget;
    upb_Arena *messages;
} importing;

static const char *read_file(loader *l, source *s) {
    failure *f = l->run.failure;
    if (source_reaches(s, (uint64_t)MAX_FILE_BYTES + 1, f))
        fail(f, LZ_ERROR_LIMIT, "an ONNX file must be under 2 GiB; save its tensors as external data");
    if (s->data) return s->data;
    l->file_bytes = s->size;
    if (!(l->file = memory_allocate(s->size + 1))) fail_memory(f);
    source_read(s, 0, l->file, s->size, "the model", f);
    return l->file;
}

/* Names and elements are not copied, but point into the file's bytes. */
static void decode(importing *job) {
    loader *l = &job->loader;
    failure *f = l->run.failure;
    const char *data = read_file(l, job->source);
    size_t bytes = job->source->size;
    job->budget = (budget){{allocate_within}, DECODED_ALLOWANCE + DECODED_GROWTH * bytes};
    job->messages = upb_Arena_Init(NULL, 0, &job->budget.allocator);
    onnx_Model *message = job->messages ? onnx_Model_new(job->messages) : NULL;
    if (!message) fail_memory(f);
    int options =
        kUpb_DecodeOption_AliasString | (int)upb_DecodeOptions_MaxDepth(MESSAGES_A_GRAPH * MAX_ONNX_DEPTH + 8);
    upb_DecodeStatus status =
        upb_Decode(data, bytes, UPB_UPCAST(message), &onnx__Model_msg_init, NULL, options, job->messages);
    if (job->budget.is_spent) fail(f, LZ_ERROR_LIMIT, "decoded, it is over %d times as large", DECODED_GROWTH);
    if (status == kUpb_DecodeStatus_OutOfMemory) fail_memory(f);
    if (status == kUpb_DecodeStatus_MaxDepthExceeded)
        fail(f, LZ_ERROR_LIMIT, "its graphs may be at most %d deep", MAX_ONNX_DEPTH);
    if (status) REFUSE_MODEL(l, "it starts as an ONNX model does, but is cut short or damaged");
    if (!onnx_Model_has_graph(message)) REFUSE_MODEL(l, "it is not an ONNX model, or is cut short: it has no graph");
    l->message = message;
}

static void import_model(void *state) {
    importing *job = state;
    decode(job);
    link_model(&job->loader);
    survey_model(&job->loader);
    fold_model(&job->loader);
}

static void destroy_model(imported_model *head) {
    onnx_model *m = (onnx_model *)head;
    for (int id = 0; m->constants && id < m->value_count; id++) release_constant(m, id);
    arena_free(&m->arena);
    memory_free(m);
}

imported_model *import_onnx(lz_context *ctx, source *s, const char *path, failure *f) {
    USE_DEFAULT_FLOAT_STATE;
    failure cause = {0};
    onnx_model *m = memory_allocate(sizeof *m);
    if (!m) return fail_memory(f), NULL;
    *m = (onnx_model){{record_model, example_argument, destroy_model}, {&cause}};
    importing job = {{{ctx, m, &cause, &m->arena, .is_loading = true}, m, {&cause}, .path = path}, s};
    const char *label = lz_label(ctx, NULL);
    char *outer_label = label ? arena_copy(&job.loader.scratch, label, strlen(label) + 1) : NULL;
    bool is_imported = attempt(&cause, import_model, &job);
    lz_label(ctx, outer_label);
    close_external_files(&job.loader);
    if (job.messages) upb_Arena_Free(job.messages);
    memory_free(job.loader.file);
    arena_discard(&job.loader.scratch);
    m->arena.failure = NULL;
    if (is_imported) return &m->head;
    destroy_model(&m->head);
    bool is_bad_node =
        cause.status == LZ_ERROR_ARGUMENT || cause.status == LZ_ERROR_INDEX || cause.status == LZ_ERROR_DIVISION;
    fail(f, is_bad_node ? LZ_ERROR_FORMAT : cause.status, "%s", cause.message);
    return NULL;
}
