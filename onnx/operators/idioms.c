#include "onnx/operators/idioms.h"

typedef enum idiom_stage {
    SCALED,        /* first * scale */
    ROOT,          /* sqrt(first) */
    SCORES,        /* first @ second * scale + bias */
    PROBABILITIES, /* their softmax along the last axis */
    UNDEFINED,     /* where those are NaN, as in a row with nothing visible */
} idiom_stage;

typedef struct idiom {
    idiom_stage stage;
    lz_tensor first, second, bias;
    double scale;
} idiom;

/* Added to a score, a number below this leaves nothing of it. */
static const double absorbing = -1e30;

static const idiom *idiom_at(onnx_call *c, int index, idiom_stage stage) {
    const onnx_value *v = optional_value(c, index);
    return v && v->form == VALUE_TENSOR && v->idiom && v->idiom->stage == stage ? v->idiom : NULL;
}

static void note(onnx_call *c, onnx_value *result, idiom i) {
    result->idiom = arena_copy(c->run->arena, &i, sizeof i);
}

/* The input's one number if it is known and adds no dimension to the result's other operand, and otherwise NaN. */
static double number_beside(onnx_call *c, int index, int other) {
    const onnx_value *v = optional_value(c, index), *beside = optional_value(c, other);
    bool is_number = is_known(v) && v->count == 1 && kind_of(v->dtype) == KIND_FLOAT && beside &&
                     beside->form == VALUE_TENSOR && beside->dtype == v->dtype && v->rank <= lz_dim(beside->tensor);
    return is_number ? v->items[0].real : NAN;
}

/* ---- Scaling ---- */

/* A modest factor may be applied later or earlier without overflowing. */
static void follow_scaling(onnx_call *c, onnx_value *result, int index, double factor) {
    if (!(fabs(factor) > 0x1p-16 && fabs(factor) < 0x1p16)) return;
    const idiom *scores = idiom_at(c, index, SCORES);
    if (scores && !is_given(scores->bias))
        note(c, result, (idiom){SCORES, scores->first, scores->second, .scale = scores->scale * factor});
    else
        note(c, result, (idiom){SCALED, input(c, index), .scale = factor});
}

void follow_mul(onnx_call *c, onnx_value *result) {
    for (int i = 0; i < 2 && c->node->input_count == 2; i++) follow_scaling(c, result, i, number_beside(c, 1 - i, i));
}

void follow_sqrt(onnx_call *c, onnx_value *result) {
    note(c, result, (idiom){ROOT, input(c, 0)});
}

/* A norm divides a whole row by one root. */
void follow_div(onnx_call *c, onnx_value *result) {
    if (c->node->input_count != 2) return;
    follow_scaling(c, result, 0, 1 / number_beside(c, 1, 0));
    const idiom *root = idiom_at(c, 1, ROOT);
    if (root && result->dtype == LZ_FLOAT32 && lz_dim(root->first) && size_along(root->first, -1) == 1)
        result->tensor = checked(c, lz_mul(input(c, 0), lz_rsqrt(root->first)));
}

/* GELU divides by the root of 2. */
void follow_erf(onnx_call *c, onnx_value *result) {
    const idiom *scaled = idiom_at(c, 0, SCALED);
    if (scaled) result->tensor = checked(c, lz_erf(lz_mul_scalar(scaled->first, scaled->scale)));
}

/* ---- Attention ---- */

static void note_bias(onnx_call *c, onnx_value *result, idiom scores, lz_tensor bias) {
    scores.bias = plus_optional(bias, scores.bias);
    note(c, result, scores);
}

void follow_add(onnx_call *c, onnx_value *result) {
    for (int i = 0; i < 2 && c->node->input_count == 2; i++)
        if (idiom_at(c, i, SCORES) && !idiom_at(c, 1 - i, SCORES))
            note_bias(c, result, *idiom_at(c, i, SCORES), input(c, 1 - i));
}

void follow_softmax(onnx_call *c, onnx_value *result) {
    const idiom *scores = idiom_at(c, 0, SCORES);
    int64_t axis = int_attribute(c, "axis", c->node->opset < FIRST_OPSET_OF_ONE_AXIS ? 1 : -1);
    if (!scores || (axis != -1 && axis != lz_dim(result->tensor) - 1)) return;
    note(c, result, (idiom){PROBABILITIES, scores->first, scores->second, scores->bias, scores->scale});
}

void follow_is_nan(onnx_call *c, onnx_value *result) {
    if (idiom_at(c, 0, PROBABILITIES)) note(c, result, (idiom){UNDEFINED, input(c, 0)});
}

/* It masks scores, or gives 0 for a row with nothing visible, as the whole op does. */
void follow_where(onnx_call *c, onnx_value *result) {
    const idiom *undefined = idiom_at(c, 0, UNDEFINED), *probabilities = idiom_at(c, 2, PROBABILITIES);
    if (undefined && probabilities && number_beside(c, 1, 2) == 0 && lz_shares_storage(undefined->first, input(c, 2)))
        result->idiom = probabilities;
    for (int kept = 1; kept <= 2; kept++) {
        const idiom *scores = idiom_at(c, kept, SCORES);
        if (!scores || is_given(scores->bias) || !(number_beside(c, 3 - kept, kept) < absorbing)) continue;
        lz_tensor fill = input(c, 3 - kept), zero = int_number(c, 0);
        note_bias(c, result, *scores, lz_where(input(c, 0), kept == 1 ? zero : fill, kept == 1 ? fill : zero));
    }
}

static idiom as_scaled(onnx_call *c, int index) {
    const idiom *scaled = idiom_at(c, index, SCALED);
    return scaled ? *scaled : (idiom){SCALED, input(c, index), .scale = 1};
}

/* The whole op refuses a bias that is larger than the scores, and the spelled form then stays. */
void follow_mat_mul(onnx_call *c, onnx_value *result) {
    const onnx_value *a = input_value(c, 0), *b = input_value(c, 1);
    if (kind_of(result->dtype) != KIND_FLOAT || value_rank(c, a) < 3 || value_rank(c, b) < 3) return;
    const idiom *p = idiom_at(c, 0, PROBABILITIES);
    if (p) {
        lz_tensor keys = lz_transpose(p->second, -2, -1);
        lz_tensor whole = lz_scaled_dot_product_attention(p->first, keys, input(c, 1), p->bias, false, p->scale);
        if (lz_check(whole) == LZ_ERROR_MEMORY) pass_error_on(c);
        if (!lz_check(whole)) result->tensor = whole;
        return;
    }
    idiom queries = as_scaled(c, 0), keys = as_scaled(c, 1);
    note(c, result, (idiom){SCORES, queries.first, keys.first, .scale = queries.scale * keys.scale});
}
