/* Sequences and optionals. They exist only while a model is recorded, so a trace is tied to a sequence's length. */
#include "onnx/operators/tables.h"

static onnx_value *new_sequence(onnx_call *c, int64_t count) {
    for (int64_t i = 0; i < count; i += MAX_COMPUTED_ITEMS) count_node(c->run);
    onnx_value *sequence = CALL_NEW(c, onnx_value, 1);
    *sequence = (onnx_value){VALUE_SEQUENCE, .count = (int)count, .members = CALL_NEW(c, const onnx_value *, count)};
    return sequence;
}

static const onnx_value *sequence_input(onnx_call *c, int index) {
    EXPECT(c, input_value(c, index)->form == VALUE_SEQUENCE, "input %d must be a sequence", index);
    return input_value(c, index);
}

static lz_tensor sequence_construct(onnx_call *c) {
    onnx_value *sequence = new_sequence(c, c->node->input_count);
    for (int i = 0; i < sequence->count; i++) sequence->members[i] = input_value(c, i);
    return give_value(c, 0, sequence);
}

static lz_tensor sequence_length(onnx_call *c) {
    return give_value(c, 0, list_of_data(c, LZ_INT64, LZ_NO_INTS, &(int64_t){sequence_input(c, 0)->count}));
}

static int position_input(onnx_call *c, int index, int count, bool may_be_end) {
    int64_t position = int_input(c, index, count - !may_be_end);
    EXPECT(c, position >= -count && position < count + may_be_end, "its position is outside a sequence of %d", count);
    return (int)(position < 0 ? position + count : position);
}

static lz_tensor sequence_at(onnx_call *c) {
    const onnx_value *sequence = sequence_input(c, 0);
    return give_value(c, 0, sequence->members[position_input(c, 1, sequence->count, false)]);
}

static lz_tensor sequence_insert(onnx_call *c) {
    const onnx_value *old = sequence_input(c, 0);
    int position = position_input(c, 2, old->count, true);
    onnx_value *longer = new_sequence(c, old->count + 1);
    for (int i = 0; i < old->count; i++) longer->members[i + (i >= position)] = old->members[i];
    longer->members[position] = input_value(c, 1);
    return give_value(c, 0, longer);
}

static lz_tensor sequence_erase(onnx_call *c) {
    const onnx_value *old = sequence_input(c, 0);
    int position = position_input(c, 1, old->count, false);
    onnx_value *shorter = new_sequence(c, old->count - 1);
    for (int i = 0; i < shorter->count; i++) shorter->members[i] = old->members[i + (i >= position)];
    return give_value(c, 0, shorter);
}

static int64_t split_into(onnx_call *c, lz_tensor x, lz_extents sizes, lz_tensor *parts, int64_t capacity) {
    int64_t axis = int_attribute(c, "axis", 0), count;
    if (optional_value(c, 1) && value_rank(c, input_value(c, 1)))
        count = lz_split_with_sizes(x, sizes, axis, parts, capacity);
    else if (sizes.count || int_attribute(c, "keepdims", 1))
        count = lz_split(x, sizes.count ? sizes.values[0] : 1, axis, parts, capacity);
    else
        count = lz_unbind(x, axis, parts, capacity);
    if (count < 0) pass_error_on(c);
    return count;
}

static lz_tensor split_to_sequence(onnx_call *c) {
    lz_tensor x = input(c, 0);
    lz_extents sizes = sizes_input(c, 1, NULL);
    onnx_value *sequence = new_sequence(c, split_into(c, x, sizes, NULL, 0));
    lz_tensor *parts = CALL_NEW(c, lz_tensor, sequence->count);
    split_into(c, x, sizes, parts, sequence->count);
    for (int i = 0; i < sequence->count; i++) sequence->members[i] = tensor_value(c, parts[i]);
    return give_value(c, 0, sequence);
}

static lz_tensor concat_from_sequence(onnx_call *c) {
    const onnx_value *sequence = sequence_input(c, 0);
    EXPECT(c, sequence->count, "its sequence is empty");
    lz_tensor *parts = CALL_NEW(c, lz_tensor, sequence->count);
    for (int i = 0; i < sequence->count; i++) parts[i] = as_tensor(c, sequence->members[i]);
    return (int_attribute(c, "new_axis", 0) ? lz_stack : lz_cat)(parts, sequence->count,
                                                                 required_attribute(c, "axis")->integer);
}

static lz_tensor sequence_map(onnx_call *c) {
    const onnx_graph *body = required_attribute(c, "body")->graph;
    int length = sequence_input(c, 0)->count, count = c->node->outputs.count;
    EXPECT(c, body && body->inputs.count == c->node->input_count && body->outputs.count == count,
           "its body does not fit its inputs and outputs");
    onnx_value **results = CALL_NEW(c, onnx_value *, count);
    for (int k = 0; k < count; k++) give_value(c, k, results[k] = new_sequence(c, length));
    for (int i = 0; i < length; i++) {
        for (int k = 0; k < body->inputs.count; k++) {
            const onnx_value *v = input_value(c, k);
            EXPECT(c, v->form != VALUE_SEQUENCE || v->count == length, "its sequences differ in length");
            c->run->values[body->inputs.ids[k]] = v->form == VALUE_SEQUENCE ? v->members[i] : v;
        }
        run_graph(c->run, body);
        for (int k = 0; k < count; k++) results[k]->members[i] = c->run->values[body->outputs.ids[k]];
    }
    return LZ_NONE;
}

/* An optional is its element, or nothing. */
static lz_tensor optional(onnx_call *c) {
    return give_value(c, 0, optional_value(c, 0));
}

static lz_tensor optional_get_element(onnx_call *c) {
    return give_value(c, 0, input_value(c, 0));
}

static lz_tensor optional_has_element(onnx_call *c) {
    return give_value(c, 0, list_of_data(c, LZ_BOOL, LZ_NO_INTS, &(bool){optional_value(c, 0)}));
}

const onnx_operator sequence_operators[] = {
    {"SequenceEmpty", sequence_construct},
    {"SequenceConstruct", sequence_construct},
    {"SequenceLength", sequence_length},
    {"SequenceAt", sequence_at},
    {"SequenceInsert", sequence_insert},
    {"SequenceErase", sequence_erase},
    {"SplitToSequence", split_to_sequence},
    {"ConcatFromSequence", concat_from_sequence},
    {"SequenceMap", sequence_map},
    {"Optional", optional},
    {"OptionalGetElement", optional_get_element},
    {"OptionalHasElement", optional_has_element},
    {0},
};
