/* Recurrent layers, each a scan over time. */
#include "onnx/operators/pointwise.h"
#include "onnx/operators/quantization.h"
#include "onnx/operators/tables.h"

enum {
    INPUT,
    WEIGHT,
    RECURRENT_WEIGHT,
    BIAS,
    LENGTHS,
    FIRST_HIDDEN,
    FIRST_CELL,
    PEEPHOLES,
    WEIGHT_SCALE,
    RECURRENT_SCALE = 10
};
enum { MOST_STATES = 2, MOST_ACTIVATIONS = 3 };

/* A weight that is [inputs, outputs], as floats or as integers and their scale. */
typedef struct projection {
    lz_tensor matrix, scale;
    integer_weight integers;
} projection;

/* One direction of a layer. */
typedef struct direction {
    const struct cell *cell;
    projection recurrent;
    lz_tensor recurrent_bias, peepholes, lengths; /* each may be LZ_NONE */
    activation activations[MOST_ACTIVATIONS];
    int64_t width;
} direction;

typedef struct cell {
    /* Replaces the states, from the projected input of one step. */
    void (*step)(onnx_call *c, const direction *d, lz_tensor x, lz_tensor *states);
    int gate_count, state_count;
    const char *activations[MOST_ACTIVATIONS + 1];
} cell;

static lz_tensor projected(onnx_call *c, lz_tensor x, const projection *p) {
    return is_given(p->scale) ? dynamic_product(c, x, p->integers, p->scale) : lz_matmul(x, p->matrix);
}

static lz_tensor gates_at(const direction *d, lz_tensor all, int first, int count) {
    return is_given(all) ? lz_narrow(all, -1, first * d->width, count * d->width) : all;
}

static lz_tensor gated(onnx_call *c, const direction *d, int function, lz_tensor x) {
    double bound = real_attribute(c, "clip", 0);
    return activated(d->activations[function],
                     bound > 0 ? lz_clamp(x, real_number(c, -bound), real_number(c, bound)) : x);
}

static lz_tensor all_gates(onnx_call *c, const direction *d, lz_tensor x, lz_tensor hidden) {
    return lz_add(x, plus_optional(projected(c, hidden, &d->recurrent), d->recurrent_bias));
}

static void plain_step(onnx_call *c, const direction *d, lz_tensor x, lz_tensor *states) {
    states[0] = gated(c, d, 0, all_gates(c, d, x, states[0]));
}

/* Its gates are the update, the reset and the candidate. */
static void gru_step(onnx_call *c, const direction *d, lz_tensor x, lz_tensor *states) {
    lz_tensor hidden = states[0], weight = d->recurrent.matrix;
    bool resets_late = int_attribute(c, "linear_before_reset", 0);
    int early = resets_late ? 3 : 2;
    lz_tensor from_hidden =
        plus_optional(lz_matmul(hidden, gates_at(d, weight, 0, early)), gates_at(d, d->recurrent_bias, 0, early));
    lz_tensor both = gated(c, d, 0, lz_add(gates_at(d, x, 0, 2), gates_at(d, from_hidden, 0, 2))),
              reset = gates_at(d, both, 1, 1);
    lz_tensor remembered = resets_late ? lz_mul(reset, gates_at(d, from_hidden, 2, 1))
                                       : plus_optional(lz_matmul(lz_mul(reset, hidden), gates_at(d, weight, 2, 1)),
                                                       gates_at(d, d->recurrent_bias, 2, 1));
    states[0] = lz_lerp(gated(c, d, 1, lz_add(gates_at(d, x, 2, 1), remembered)), hidden, gates_at(d, both, 0, 1));
}

static lz_tensor peeping_gate(onnx_call *c, const direction *d, lz_tensor gates, int index, lz_tensor memory) {
    lz_tensor own = gates_at(d, gates, index, 1);
    return gated(c, d, 0,
                 is_given(d->peepholes) ? lz_add(own, lz_mul(gates_at(d, d->peepholes, index, 1), memory)) : own);
}

static void lstm_step(onnx_call *c, const direction *d, lz_tensor x, lz_tensor *states) {
    enum { INPUT_GATE, OUTPUT_GATE, FORGET_GATE, CANDIDATE };
    lz_tensor gates = all_gates(c, d, x, states[0]), admits = peeping_gate(c, d, gates, INPUT_GATE, states[1]);
    lz_tensor keeps = int_attribute(c, "input_forget", 0) ? lz_sub(int_number(c, 1), admits)
                                                          : peeping_gate(c, d, gates, FORGET_GATE, states[1]);
    states[1] = lz_add(lz_mul(keeps, states[1]), lz_mul(admits, gated(c, d, 1, gates_at(d, gates, CANDIDATE, 1))));
    states[0] = lz_mul(peeping_gate(c, d, gates, OUTPUT_GATE, states[1]), activated(d->activations[2], states[1]));
}

/* It is given the states, the input and the time. An example past its length keeps its states, and gives 0. */
static int take_step(onnx_call *c, const lz_tensor *args, lz_tensor *results, const void *state) {
    const direction *d = state;
    int count = d->cell->state_count;
    memcpy(results, args, sizeof *args * (size_t)count);
    d->cell->step(c, d, args[count], results);
    results[count] = checked(c, results[0]);
    if (!is_given(d->lengths)) return count + 1;
    lz_tensor is_within = lz_unsqueeze(lz_lt(args[count + 1], d->lengths), 1);
    for (int i = 0; i <= count; i++)
        results[i] = checked(c, lz_where(is_within, results[i], i < count ? args[i] : int_number(c, 0)));
    return count + 1;
}

static lz_tensor of_direction(onnx_call *c, int index, int way) {
    return optional_value(c, index) ? lz_select(input(c, index), 0, way) : LZ_NONE;
}

static projection projection_of(onnx_call *c, int index, int scale_index, int way) {
    lz_tensor matrix = checked(c, of_direction(c, index, way)), scale = of_direction(c, scale_index, way);
    if (!is_given(scale)) return (projection){lz_transpose(matrix, 0, 1)};
    return (projection){matrix, scale, integer_weight_of(c, matrix, of_direction(c, scale_index + 1, way))};
}

static double next_parameter(const attribute *list, int *taken, double otherwise) {
    return list && *taken < list->real_count ? list->reals[(*taken)++] : otherwise;
}

/* The lists of parameters have entries only for the functions that take one. */
static void choose_activations(onnx_call *c, direction *d, int way) {
    const attribute *names = attribute_of_kind(c, "activations", ATTRIBUTE_STRINGS);
    int each = 0, alphas = 0, betas = 0;
    while (d->cell->activations[each]) each++;
    for (int i = 0; i < (way + 1) * each; i++) {
        activation *a = &d->activations[i % each];
        *a = activation_named(c, names && i < names->text_count ? names->texts[i] : d->cell->activations[i % each]);
        if (a->parameter_count > 0)
            a->alpha = next_parameter(attribute_of_kind(c, "activation_alpha", ATTRIBUTE_FLOATS), &alphas, a->alpha);
        if (a->parameter_count > 1)
            a->beta = next_parameter(attribute_of_kind(c, "activation_beta", ATTRIBUTE_FLOATS), &betas, a->beta);
    }
}

static lz_tensor time_first(onnx_call *c, lz_tensor t) {
    return int_attribute(c, "layout", 0) ? lz_transpose(t, 0, 1) : t;
}

/* Fills the last states, and then the hidden state at every step. */
static void scan_direction(onnx_call *c, const cell *kind, int way, bool is_reversed, lz_tensor *results) {
    direction d = {kind, projection_of(c, RECURRENT_WEIGHT, RECURRENT_SCALE, way),
                   .peepholes = of_direction(c, PEEPHOLES, way), .lengths = optional_input(c, LENGTHS)};
    d.width = fixed_size(c, d.recurrent.matrix, 0);
    choose_activations(c, &d, way);
    lz_tensor x = time_first(c, input(c, INPUT)), bias = of_direction(c, BIAS, way), args[MOST_STATES + 2];
    projection weight = projection_of(c, WEIGHT, WEIGHT_SCALE, way);
    d.recurrent_bias = gates_at(&d, bias, kind->gate_count, kind->gate_count);
    int count = kind->state_count;
    for (int i = 0; i < count; i++)
        args[i] = optional_value(c, FIRST_HIDDEN + i) ? lz_select(time_first(c, input(c, FIRST_HIDDEN + i)), 0, way)
                                                      : lz_new_zeros(x, LZ_INTS(size_along(x, 1), d.width), LZ_INFER);
    args[count] = plus_optional(projected(c, x, &weight), gates_at(&d, bias, 0, kind->gate_count));
    args[count + 1] = count_up_to(c, lz_size_of(x, 0));
    call_body body = {c, take_step, &d};
    check_body(c, lz_scan(c->context, function_of_body(&body), (lz_scan_options){count, is_reversed}, args, count + 2,
                          results, count + 1));
}

static lz_tensor recurrent_layer(onnx_call *c, const cell *kind) {
    enum { FORWARD, REVERSE, BOTH };
    int mode = CHOICE(c, "direction", FORWARD, "forward", "reverse", "bidirectional"), ways = mode == BOTH ? 2 : 1;
    lz_tensor results[2][MOST_STATES + 1] = {0};
    for (int way = 0; way < ways; way++) scan_direction(c, kind, way, way || mode == REVERSE, results[way]);
    int count = kind->state_count;
    for (int i = 0; i < count; i++) {
        lz_tensor last = lz_stack((lz_tensor[]){results[0][i], results[1][i]}, ways, 0);
        give_tensor(c, 1 + i, lz_to(time_first(c, last), input_value(c, INPUT)->dtype));
    }
    lz_tensor all = lz_stack((lz_tensor[]){results[0][count], results[1][count]}, ways, 2);
    return lz_transpose(all, int_attribute(c, "layout", 0) ? 0 : 2, 1);
}

static lz_tensor rnn(onnx_call *c) {
    return recurrent_layer(c, &(cell){plain_step, 1, 1, {"Tanh"}});
}

static lz_tensor gru(onnx_call *c) {
    return recurrent_layer(c, &(cell){gru_step, 3, 1, {"Sigmoid", "Tanh"}});
}

static lz_tensor lstm(onnx_call *c) {
    return recurrent_layer(c, &(cell){lstm_step, 4, 2, {"Sigmoid", "Tanh", "Tanh"}});
}

/* ---- Linear attention ---- */

enum { MEMORY, QUERIES, KEYS, VALUES, DECAYS, RATES, LINEAR_ARGUMENTS };

typedef struct update_rule {
    bool decays, corrects;
} update_rule;

/* The memory is [batch, heads, key width, value width], and a head may serve several queries. */
static int remember(onnx_call *c, const lz_tensor *args, lz_tensor *results, const void *state) {
    const update_rule *rule = state;
    lz_tensor key = lz_unsqueeze(args[KEYS], -1), value = args[VALUES];
    lz_tensor memory = rule->decays ? lz_mul(args[MEMORY], lz_unsqueeze(lz_exp(args[DECAYS]), -1)) : args[MEMORY];
    if (rule->corrects) value = lz_mul(args[RATES], lz_sub(value, lz_sum(lz_mul(memory, key), LZ_INTS(-2), false)));
    results[0] = results[2] = lz_add(memory, lz_mul(key, lz_unsqueeze(value, -2)));
    results[1] = checked(c, lz_matmul(args[QUERIES], results[0]));
    return 3;
}

/* As [time, batch, heads, width], with each of its `own` heads repeated to make so many. */
static lz_tensor steps_of(onnx_call *c, lz_tensor x, int64_t own, int64_t heads) {
    x = lz_unflatten(lz_transpose(lz_to(x, LZ_FLOAT32), 0, 1), 2, LZ_INTS(own, fixed_size(c, x, 2) / own));
    return own >= heads ? x : lz_repeat_interleave(x, int_number(c, heads / own), 2, LZ_UNSET);
}

static lz_tensor linear_attention(onnx_call *c) {
    int mode = CHOICE(c, "update_rule", 3, "linear", "gated", "delta", "gated_delta");
    update_rule rule = {mode & 1, mode & 2};
    int64_t key_heads = count_attribute(c, "kv_num_heads", 0);
    int64_t heads = int_attribute(c, "v_num_heads", 0) ? count_attribute(c, "v_num_heads", 0) : key_heads;
    lz_tensor args[LINEAR_ARGUMENTS], results[3];
    args[QUERIES] =
        lz_unflatten(steps_of(c, input(c, 0), count_attribute(c, "q_num_heads", 0), heads), 2, LZ_INTS(heads, -1));
    args[KEYS] = steps_of(c, input(c, 1), key_heads, heads);
    args[VALUES] = args[DECAYS] = args[RATES] = steps_of(c, input(c, 2), heads, heads);
    if (rule.decays) args[DECAYS] = steps_of(c, input(c, 4), heads, heads);
    if (rule.corrects) args[RATES] = steps_of(c, input(c, 5), larger(fixed_size(c, input(c, 5), 2), 1), 1);
    int64_t width = fixed_size(c, args[KEYS], 3);
    lz_extents shape = LZ_INTS(size_along(args[KEYS], 1), heads, width, size_along(args[VALUES], 3));
    args[MEMORY] = optional_value(c, 3) ? lz_to(input(c, 3), LZ_FLOAT32) : lz_zeros(c->context, shape, LZ_FLOAT32);
    call_body body = {c, remember, &rule};
    check_body(c,
               lz_scan(c->context, function_of_body(&body), (lz_scan_options){1}, args, LINEAR_ARGUMENTS, results, 3));
    lz_dtype state_dtype = input_value(c, optional_value(c, 3) ? 3 : 0)->dtype;
    give_tensor(c, 1, lz_to(results[0], state_dtype));
    give_tensor(c, 2, lz_to(lz_transpose(results[2], 0, 1), state_dtype));
    double scale = real_attribute(c, "scale", 0);
    return lz_mul_scalar(lz_flatten(lz_transpose(results[1], 0, 1), 2, -1),
                         scale != 0 ? scale : 1 / sqrt((double)width));
}

const onnx_operator recurrent_operators[] = {
    {"RNN", rnn, .is_widened = true},         {"GRU", gru, .is_widened = true},
    {"LSTM", lstm, .is_widened = true},       {"LinearAttention", linear_attention, .is_widened = true},
    {MICROSOFT("DynamicQuantizeLSTM"), lstm}, {0},
};
