/* Reads a Llama from a GGUF file or from a folder of transformers'. The two differ mostly in their names. */
#include <err.h>
#include <inttypes.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "llama.h"

enum { NAME_BYTES = 128, BLOCK = 32, NO_LAYER = -1 };

typedef struct naming {
    /* Settings */
    const char *width, *mlp_width, *heads, *key_heads, *head_width, *layer_count, *context, *epsilon;
    /* Modules, and those of a layer, which follow `layer` and its number */
    const char *words, *output, *final_norm, *layer;
    const char *attention_norm, *query, *key, *value, *mix, *mlp_norm, *gate, *up, *down;
} naming;

static const naming gguf_names = {
    .width = "llama.embedding_length",
    .mlp_width = "llama.feed_forward_length",
    .heads = "llama.attention.head_count",
    .key_heads = "llama.attention.head_count_kv",
    .head_width = "llama.attention.key_length",
    .layer_count = "llama.block_count",
    .context = "llama.context_length",
    .epsilon = "llama.attention.layer_norm_rms_epsilon",
    .words = "token_embd",
    .output = "output",
    .final_norm = "output_norm",
    .layer = "blk",
    .attention_norm = "attn_norm",
    .query = "attn_q",
    .key = "attn_k",
    .value = "attn_v",
    .mix = "attn_output",
    .mlp_norm = "ffn_norm",
    .gate = "ffn_gate",
    .up = "ffn_up",
    .down = "ffn_down",
};

static const naming transformers_names = {
    .width = "hidden_size",
    .mlp_width = "intermediate_size",
    .heads = "num_attention_heads",
    .key_heads = "num_key_value_heads",
    .head_width = "head_dim",
    .layer_count = "num_hidden_layers",
    .context = "max_position_embeddings",
    .epsilon = "rms_norm_eps",
    .words = "model.embed_tokens",
    .output = "lm_head",
    .final_norm = "model.norm",
    .layer = "model.layers",
    .attention_norm = "input_layernorm",
    .query = "self_attn.q_proj",
    .key = "self_attn.k_proj",
    .value = "self_attn.v_proj",
    .mix = "self_attn.o_proj",
    .mlp_norm = "post_attention_layernorm",
    .gate = "mlp.gate_proj",
    .up = "mlp.up_proj",
    .down = "mlp.down_proj",
};

typedef struct source {
    lz_context *context;
    const naming *names;
    json_t *settings;
    load_options options;
    lz_archive **parts; /* of a split model, or just one */
    int part_count;
} source;

/* ---- Tensors ---- */

typedef struct entry {
    char name[NAME_BYTES];
    lz_archive *archive; /* NULL if the model lacks it */
} entry;

static entry find(const source *from, int layer, const char *module, const char *parameter) {
    entry e = {0};
    if (layer == NO_LAYER)
        snprintf(e.name, sizeof e.name, "%s.%s", module, parameter);
    else
        snprintf(e.name, sizeof e.name, "%s.%d.%s.%s", from->names->layer, layer, module, parameter);
    for (int i = 0; i < from->part_count; i++)
        if (lz_archive_type(from->parts[i], e.name)) e.archive = from->parts[i];
    return e;
}

static entry find_weight(const source *from, int layer, const char *module) {
    entry e = find(from, layer, module, "weight");
    if (!e.archive) errx(EXIT_FAILURE, "the model lacks the tensor '%s'", e.name);
    return e;
}

/* A size of -1 fits any. */
static void require_shape(const entry *e, lz_tensor t, lz_ints shape) {
    if (lz_check(t) != LZ_OK) errx(EXIT_FAILURE, "'%s': %s", e->name, lz_error(t.context));
    if (lz_dim(t) != shape.count) errx(EXIT_FAILURE, "'%s' has %d dimensions, not %d", e->name, lz_dim(t), shape.count);
    for (int i = 0; i < shape.count; i++)
        if (shape.values[i] >= 0 && lz_size(t, i) != shape.values[i])
            errx(EXIT_FAILURE, "dimension %d of '%s' is %" PRId64 ", and the model's settings make it %" PRId64, i,
                 e->name, lz_size(t, i), shape.values[i]);
}

static lz_tensor computed(lz_scope scope, lz_tensor t) {
    require(scope.context, lz_eval(t) == LZ_OK);
    return lz_scope_return(scope, t);
}

static lz_tensor load_vector(const source *from, entry e, int64_t length) {
    if (!e.archive) return LZ_NONE;
    lz_scope scope = lz_scope_begin(from->context);
    lz_tensor t = lz_archive_tensor(e.archive, e.name);
    require_shape(&e, t, LZ_INTS(length));
    return computed(scope, lz_to(t, LZ_FLOAT32));
}

static bool is_stored_in_blocks(const entry *e) {
    const char *type = lz_archive_type(e->archive, e->name);
    bool is_float = type[0] == 'F' || strcmp(type, "BF16") == 0;
    return !is_float && lz_archive_format_of(e->archive) == LZ_ARCHIVE_GGUF;
}

/* The vocabulary's matrices lose the most in few bits, so they always get eight. */
static const char *type_to_quantize_to(const source *from, int layer, int64_t columns) {
    if (!from->options.quantized_type || columns % BLOCK) return NULL;
    return layer == NO_LAYER ? "Q8_0" : from->options.quantized_type;
}

/* The K types' scales are products that float16 holds only to three digits, which is far finer than their integers. */
static lz_packed_weight packed(lz_scope scope, lz_tensor blocks, const char *type) {
    lz_quantized parts = lz_unpack_blocks(blocks, type);
    parts.scales = lz_to(parts.scales, LZ_FLOAT16);
    if (parts.offsets.context) parts.offsets = lz_to(parts.offsets, LZ_FLOAT16);
    lz_packed_weight weight = lz_pack_weight(parts);
    require(scope.context, lz_check(weight.words) == LZ_OK);
    lz_keep(weight.words);
    lz_keep(weight.scales);
    if (weight.offsets.context) lz_keep(weight.offsets);
    lz_scope_end(scope);
    require(scope.context, lz_sync(scope.context) == LZ_OK);
    return weight;
}

static matrix load_matrix(const source *from, int layer, const char *module, int64_t rows, int64_t columns) {
    entry e = find_weight(from, layer, module);
    matrix m = {.bias = load_vector(from, find(from, layer, module, "bias"), rows)};
    lz_scope scope = lz_scope_begin(from->context);
    bool is_in_blocks = is_stored_in_blocks(&e);
    const char *type = is_in_blocks ? lz_archive_type(e.archive, e.name) : type_to_quantize_to(from, layer, columns);
    lz_tensor stored = (is_in_blocks ? lz_archive_bytes : lz_archive_tensor)(e.archive, e.name);
    require_shape(&e, is_in_blocks ? lz_dequantize_blocks(stored, type) : stored, LZ_INTS(rows, columns));
    m.row_count = lz_size(stored, 0);
    m.is_quantized = type;
    if (type)
        m.packed = packed(scope, is_in_blocks ? stored : lz_quantize_blocks(stored, type), type);
    else
        m.floats = computed(scope, stored);
    /* A model in bfloat16 was made to be multiplied in it. */
    if (!type && lz_dtype_of(m.floats) == LZ_BFLOAT16) lz_set_float32_matmul_precision(from->context, "medium");
    return m;
}

/* ---- The model ---- */

static llama_layer load_layer(const source *from, const llama *m, int context, int i) {
    const naming *names = from->names;
    int64_t queries = (int64_t)m->heads * m->head_width, keys = (int64_t)m->key_heads * m->head_width;
    int64_t mlp_width = setting_count(from->settings, names->mlp_width);
    llama_layer layer = {
        .attention_norm = load_vector(from, find_weight(from, i, names->attention_norm), m->width),
        .query = load_matrix(from, i, names->query, queries, m->width),
        .key = load_matrix(from, i, names->key, keys, m->width),
        .value = load_matrix(from, i, names->value, keys, m->width),
        .mix = load_matrix(from, i, names->mix, m->width, queries),
        .mlp_norm = load_vector(from, find_weight(from, i, names->mlp_norm), m->width),
        .gate = load_matrix(from, i, names->gate, mlp_width, m->width),
        .up = load_matrix(from, i, names->up, mlp_width, m->width),
        .down = load_matrix(from, i, names->down, m->width, mlp_width),
    };
    layer.keys = new_cache(from->context, m->key_heads, context, m->head_width, LZ_FLOAT16);
    layer.values = new_cache(from->context, m->key_heads, context, m->head_width, LZ_FLOAT16);
    return layer;
}

/* Everything but the rotations. */
static model load(const source *from, bool is_tied) {
    const naming *names = from->names;
    json_t *settings = from->settings;
    int context = context_size(from->options, setting_count(settings, names->context));
    int layer_count = setting_count(settings, names->layer_count);
    find_weight(from, layer_count - 1, names->attention_norm); /* before setting memory aside for that many */
    llama *m = allocate(1, sizeof *m + (size_t)layer_count * sizeof *m->layers);
    m->layer_count = layer_count;
    m->width = setting_count(settings, names->width);
    m->heads = setting_count(settings, names->heads);
    m->key_heads = setting_count_or(settings, names->key_heads, m->heads);
    m->head_width = setting_count_or(settings, names->head_width, m->width / m->heads);
    m->epsilon = setting_real(settings, names->epsilon);
    if (m->heads % m->key_heads)
        errx(EXIT_FAILURE, "the model's %d heads of keys do not divide its %d of queries", m->key_heads, m->heads);
    if (!m->head_width || m->head_width % 2) errx(EXIT_FAILURE, "heads of width %d are not pairs", m->head_width);

    m->words = m->output = load_matrix(from, NO_LAYER, names->words, -1, m->width);
    if (!is_tied) m->output = load_matrix(from, NO_LAYER, names->output, m->words.row_count, m->width);
    m->final_norm = load_vector(from, find_weight(from, NO_LAYER, names->final_norm), m->width);
    for (int i = 0; i < layer_count; i++) m->layers[i] = load_layer(from, m, context, i);
    return (model){context, llama_logits, m};
}

/* For the first `rotated` elements of a head, in float64. */
static lz_tensor plain_frequencies(lz_context *ctx, double base, int rotated) {
    lz_tensor exponents = lz_arange(lz_int(ctx, 0), lz_int(ctx, rotated), lz_int(ctx, 2), LZ_FLOAT64);
    return lz_pow(lz_float(ctx, base), lz_mul_scalar(exponents, -1.0 / rotated));
}

static _Noreturn void refuse_rope_scaling(const char *type) {
    errx(EXIT_FAILURE, "the model scales its rotations by '%s', which this example lacks", type);
}

/* ---- GGUF ---- */

static lz_tensor gguf_frequencies(const source *from, int head_width) {
    json_t *settings = from->settings;
    int rotated = setting_count_or(settings, "llama.rope.dimension_count", head_width);
    if (rotated % 2 || rotated > head_width)
        errx(EXIT_FAILURE, "the model cannot rotate %d elements of heads of width %d", rotated, head_width);
    const char *scaling = setting_text(settings, "llama.rope.scaling.type", "linear");
    double stretch = 1;
    if (strcmp(scaling, "linear") == 0)
        stretch = setting_real_or(settings, "llama.rope.scaling.factor",
                                  setting_real_or(settings, "llama.rope.scale_linear", 1));
    else if (strcmp(scaling, "none") != 0)
        refuse_rope_scaling(scaling);

    lz_scope scope = lz_scope_begin(from->context);
    lz_tensor t = plain_frequencies(from->context, setting_real_or(settings, "llama.rope.freq_base", 10000), rotated);
    entry divisors = find(from, NO_LAYER, "rope_freqs", "weight");
    if (divisors.archive) t = lz_div(t, load_vector(from, divisors, rotated / 2));
    t = lz_pad(lz_mul_scalar(t, 1 / stretch), LZ_INTS(0, (head_width - rotated) / 2), LZ_PAD_CONSTANT, LZ_NONE);
    return computed(scope, lz_to(t, LZ_FLOAT32));
}

/* The parts of a split model are NAME-00001-of-00003.gguf and so on. */
static lz_archive *open_part(const source *from, int index) {
    char ending[NAME_BYTES], path[PATH_MAX];
    const char *first = from->options.path;
    int stem = (int)strlen(first) - snprintf(ending, sizeof ending, "-00001-of-%05d.gguf", from->part_count);
    if (stem < 0 || strcmp(first + stem, ending) != 0)
        errx(EXIT_FAILURE, "%s is part of a split model, so its name must end in %s", first, ending);
    snprintf(path, sizeof path, "%.*s-%05d-of-%05d.gguf", stem, first, index + 1, from->part_count);
    lz_archive *part = lz_archive_open(from->context, path);
    require(from->context, part);
    return part;
}

model llama_from_gguf(lz_context *ctx, lz_archive *file, json_t *settings, load_options options) {
    if (json_number_value(json_object_get(settings, "llama.expert_count")) > 0)
        errx(EXIT_FAILURE, "the model is a mixture of experts, which this example lacks");
    bool is_split = json_number_value(json_object_get(settings, "split.count")) > 1;
    source from = {ctx, &gguf_names, settings, options, NULL, is_split ? setting_count(settings, "split.count") : 1};
    from.parts = allocate((size_t)from.part_count, sizeof(lz_archive *));
    for (int i = 0; i < from.part_count; i++) from.parts[i] = i ? open_part(&from, i) : file;

    model loaded = load(&from, !find(&from, NO_LAYER, gguf_names.output, "weight").archive);
    llama *m = loaded.weights;
    m->frequencies = gguf_frequencies(&from, m->head_width);
    m->pairs_are_adjacent = true;
    for (int i = 1; i < from.part_count; i++) lz_archive_close(from.parts[i]);
    free(from.parts);
    return loaded;
}

/* ---- transformers ---- */

/* Llama 3.1 slows the pairs that turned few times within its first context, keeps the fast ones, and blends between. */
static lz_tensor stretched_as_llama3(lz_tensor frequencies, json_t *rope) {
    lz_context *ctx = frequencies.context;
    double few = setting_real(rope, "low_freq_factor"), many = setting_real(rope, "high_freq_factor");
    lz_tensor turns = lz_mul_scalar(frequencies, setting_real(rope, "original_max_position_embeddings") / (2 * M_PI));
    lz_tensor kept =
        lz_clamp(lz_mul_scalar(lz_add_scalar(turns, -few), 1 / (many - few)), lz_int(ctx, 0), lz_int(ctx, 1));
    lz_tensor slowed = lz_mul_scalar(frequencies, 1 / setting_real(rope, "factor"));
    return lz_add(slowed, lz_mul(kept, lz_sub(frequencies, slowed)));
}

static lz_tensor folder_frequencies(lz_context *ctx, json_t *settings, int head_width) {
    json_t *rope = json_object_get(settings, "rope_parameters"); /* since transformers 5 */
    if (!json_is_object(rope)) rope = json_object_get(settings, "rope_scaling");
    const char *scaling = setting_text(rope, "rope_type", setting_text(rope, "type", "default"));
    double base = setting_real_or(rope, "rope_theta", setting_real_or(settings, "rope_theta", 10000));
    lz_scope scope = lz_scope_begin(ctx);
    lz_tensor t = plain_frequencies(ctx, base, head_width);
    if (strcmp(scaling, "linear") == 0)
        t = lz_mul_scalar(t, 1 / setting_real(rope, "factor"));
    else if (strcmp(scaling, "llama3") == 0)
        t = stretched_as_llama3(t, rope);
    else if (strcmp(scaling, "default") != 0)
        refuse_rope_scaling(scaling);
    return computed(scope, lz_to(t, LZ_FLOAT32));
}

model llama_from_folder(lz_context *ctx, json_t *settings, load_options options) {
    require_setting(settings, "hidden_act", "silu");
    lz_archive *archive = lz_archive_open(ctx, options.path);
    require(ctx, archive);
    source from = {ctx, &transformers_names, settings, options, &archive, 1};
    model loaded = load(&from, json_is_true(json_object_get(settings, "tie_word_embeddings")));
    llama *m = loaded.weights;
    m->frequencies = folder_frequencies(ctx, settings, m->head_width);
    lz_archive_close(archive);
    return loaded;
}
