/* If, Loop and Scan.
 *
 * Each becomes a branch or a loop of the program where it can. ONNX allows more: branches that give different shapes,
 * and carries that grow or are sequences. For those, a run stops to read the condition, and the trace has just the
 * branch or the turns that were taken. */
#include "onnx/operators/tables.h"

static const onnx_graph *graph_attribute(onnx_call *c, const char *name, int input_count, int least_outputs) {
    const onnx_graph *g = required_attribute(c, name)->graph;
    EXPECT(c,
           g && g->inputs.count == input_count && g->outputs.count >= least_outputs &&
               g->outputs.count <= LZ_MAX_RESULTS - 2,
           "its %s does not fit its inputs and outputs", name);
    return g;
}

static void set_input(onnx_call *c, const onnx_graph *g, int index, const onnx_value *v) {
    c->run->values[g->inputs.ids[index]] = v;
}

static const onnx_value *output_of(onnx_call *c, const onnx_graph *g, int index) {
    return c->run->values[g->outputs.ids[index]];
}

static lz_tensor output_tensor(onnx_call *c, const onnx_graph *g, int index) {
    return checked(c, as_tensor(c, output_of(c, g, index)));
}

static void run_subgraph(onnx_call *c, const onnx_graph *g) {
    run_graph(c->run, g);
    lz_label(c->context, c->node->name);
}

static bool is_true(onnx_call *c, const onnx_value *condition) {
    const onnx_value *list = as_list(c, condition);
    EXPECT(c, list->count == 1, "its condition must have one element");
    return pinned_integer(c, list->items[0]);
}

typedef struct trial {
    onnx_call *call;
    void (*record)(onnx_call *c);
} trial;

static void record_trial(void *state) {
    const trial *t = state;
    t->record(t->call);
}

/* Whether `record` could do it. If not, nothing is left of the failure, unless any other way would meet it too. */
static bool succeeds(onnx_call *c, void (*record)(onnx_call *c)) {
    failure *f = c->run->failure;
    bool was_speculating = c->run->is_speculating;
    c->run->is_speculating = true;
    bool has_succeeded = attempt(f, record_trial, &(trial){c, record});
    c->run->is_speculating = was_speculating;
    if (f->status == LZ_ERROR_MEMORY || f->status == LZ_ERROR_INTERRUPTED || c->run->node_count > MAX_ONNX_NODES)
        pass_error_on(c);
    f->status = LZ_OK;
    return has_succeeded;
}

/* ---- If ---- */

static const onnx_graph *branch_for(onnx_call *c, bool condition) {
    return graph_attribute(c, condition ? "then_branch" : "else_branch", 0, c->node->outputs.count);
}

static int record_branch(onnx_call *c, const lz_tensor *args, lz_tensor *results, const void *branch) {
    (void)args;
    run_subgraph(c, branch);
    for (int i = 0; i < c->node->outputs.count; i++) results[i] = output_tensor(c, branch, i);
    return c->node->outputs.count;
}

static void record_both_branches(onnx_call *c) {
    int count = c->node->outputs.count;
    lz_tensor *results = CALL_NEW(c, lz_tensor, count);
    call_body yes = {c, record_branch, branch_for(c, true)}, no = {c, record_branch, branch_for(c, false)};
    check_body(c, lz_cond(input(c, 0), function_of_body(&yes), function_of_body(&no), NULL, 0, results, count));
    for (int i = 0; i < count; i++) give_tensor(c, i, results[i]);
}

static lz_tensor branch(onnx_call *c) {
    if (!is_listed(input_value(c, 0)) && succeeds(c, record_both_branches)) return LZ_NONE;
    const onnx_graph *taken = branch_for(c, is_true(c, input_value(c, 0)));
    run_subgraph(c, taken);
    for (int i = 0; i < c->node->outputs.count; i++) give_value(c, i, output_of(c, taken, i));
    return LZ_NONE;
}

/* ---- Loop. Its body takes the turn, the condition and the carries. It gives the last two, and then what is stacked.
 * ---- */

enum { MOST_TURNS, CONDITION, FIRST_CARRY };

static int carry_count(onnx_call *c) {
    return (int)larger(c->node->input_count - FIRST_CARRY, 0);
}

static const onnx_graph *loop_body(onnx_call *c) {
    return graph_attribute(c, "body", FIRST_CARRY + carry_count(c),
                           1 + (int)larger(carry_count(c), c->node->outputs.count));
}

static const onnx_value *listed_scalar(onnx_call *c, lz_dtype dtype, int64_t integer) {
    onnx_value *list = new_list(c, dtype, LZ_NO_INTS);
    list->items[0].integer = integer;
    return list;
}

/* Whether the loop has no condition, or one that starts true and that the body only passes on or sets true. */
static bool only_counts(onnx_call *c, const onnx_graph *body) {
    const onnx_value *first = optional_value(c, CONDITION);
    if (!first || !is_known(first) || !is_true(c, first)) return !first;
    int id = body->outputs.ids[0];
    for (int i = body->nodes.count - 1; i >= 0; i--) {
        const onnx_node *n = body->nodes.items[i];
        bool copies = !strcmp(n->type, "Identity") || !strcmp(n->type, "Cast");
        if (copies && n->outputs.ids[0] == id && n->input_count && n->reads.ids[0] != NO_VALUE) id = n->reads.ids[0];
    }
    const onnx_value *constant = c->run->model->constants[id];
    const onnx_value *outer = id == c->node->reads.ids[CONDITION] ? first : constant;
    return id == body->inputs.ids[CONDITION] || (is_known(outer) && is_true(c, outer));
}

static void run_turn(onnx_call *c, const onnx_graph *body, lz_tensor turn, const lz_tensor *carries,
                     lz_tensor *results) {
    set_input(c, body, 0, tensor_value(c, turn));
    set_input(c, body, CONDITION, listed_scalar(c, LZ_BOOL, true));
    for (int i = 0; i < carry_count(c); i++) set_input(c, body, FIRST_CARRY + i, tensor_value(c, carries[i]));
    run_subgraph(c, body);
    for (int i = 1; i < body->outputs.count; i++) results[i - 1] = output_tensor(c, body, i);
}

/* The carries, and room for two more. */
static lz_tensor *first_carries(onnx_call *c) {
    lz_tensor *carries = CALL_NEW(c, lz_tensor, carry_count(c) + 2);
    for (int i = 0; i < carry_count(c); i++) carries[i] = input(c, FIRST_CARRY + i);
    return carries;
}

static int record_counted_turn(onnx_call *c, const lz_tensor *args, lz_tensor *results, const void *state) {
    const onnx_graph *body = state;
    run_turn(c, body, args[carry_count(c)], args, results);
    return body->outputs.count - 1;
}

static void record_scan_of(onnx_call *c, item turns) {
    const onnx_graph *body = loop_body(c);
    int count = carry_count(c);
    lz_tensor *args = first_carries(c), *results = CALL_NEW(c, lz_tensor, body->outputs.count);
    args[count] = count_up_to(c, lz_maximum(number_of_item(c, turns, LZ_INT64), int_number(c, 0)));
    call_body turn = {c, record_counted_turn, body};
    check_body(c, lz_scan(c->context, function_of_body(&turn), (lz_scan_options){count}, args, count + 1, results,
                          body->outputs.count));
    for (int i = 0; i < c->node->outputs.count; i++) give_tensor(c, i, results[i]);
}

static void record_counted_loop(onnx_call *c) {
    const onnx_value *turns = input_value(c, MOST_TURNS);
    EXPECT(c, turns->count == 1, "its count must be one integer");
    record_scan_of(c, turns->items[0]);
}

/* A while loop carries the turn and the condition after the others. */
static int record_condition(onnx_call *c, const lz_tensor *args, lz_tensor *results, const void *state) {
    (void)state;
    lz_tensor turn = args[carry_count(c)], goes_on = args[carry_count(c) + 1], most = optional_input(c, MOST_TURNS);
    results[0] =
        checked(c, is_given(most) ? lz_logical_and(goes_on, lz_lt(turn, lz_reshape(most, LZ_NO_INTS))) : goes_on);
    return 1;
}

static int record_open_turn(onnx_call *c, const lz_tensor *args, lz_tensor *results, const void *state) {
    const onnx_graph *body = state;
    int count = carry_count(c);
    run_turn(c, body, args[count], args, results);
    results[count] = lz_add(args[count], int_number(c, 1));
    results[count + 1] =
        optional_value(c, CONDITION) ? lz_reshape(output_tensor(c, body, 0), LZ_NO_INTS) : args[count + 1];
    return count + 2;
}

/* What is stacked needs the number of turns first, so the loop then runs twice: to count them, and as a scan. */
static void record_open_loop(onnx_call *c) {
    int count = carry_count(c);
    lz_tensor *first = first_carries(c), *last = CALL_NEW(c, lz_tensor, count + 2);
    first[count] = lz_zeros(c->context, LZ_NO_INTS, LZ_INT64);
    first[count + 1] = optional_value(c, CONDITION) ? lz_reshape(input(c, CONDITION), LZ_NO_INTS)
                                                    : lz_ones(c->context, LZ_NO_INTS, LZ_BOOL);
    call_body condition = {c, record_condition}, turn = {c, record_open_turn, loop_body(c)};
    check_body(
        c, lz_while_loop(c->context, function_of_body(&condition), function_of_body(&turn), first, count + 2, last));
    bool stacks = false;
    for (int i = count; i < c->node->outputs.count; i++) stacks |= wants_output(c, i);
    if (stacks) record_scan_of(c, item_of_number(c, last[count]));
    for (int i = 0; !stacks && i < count; i++) give_tensor(c, i, last[i]);
}

typedef LIST(lz_tensor) tensor_list;

static void unroll_loop(onnx_call *c) {
    const onnx_graph *body = loop_body(c);
    int count = carry_count(c), result_count = body->outputs.count - 1;
    const onnx_value **carries = CALL_NEW(c, const onnx_value *, count), *goes_on = optional_value(c, CONDITION);
    tensor_list *stacks = CALL_NEW(c, tensor_list, result_count);
    for (int i = 0; i < count; i++) carries[i] = optional_value(c, FIRST_CARRY + i);
    for (int64_t turn = 0, most = int_input(c, MOST_TURNS, INT64_MAX); turn < most && (!goes_on || is_true(c, goes_on));
         turn++) {
        count_node(c->run);
        set_input(c, body, 0, listed_scalar(c, LZ_INT64, turn));
        set_input(c, body, CONDITION, listed_scalar(c, LZ_BOOL, true));
        for (int i = 0; i < count; i++) set_input(c, body, FIRST_CARRY + i, carries[i]);
        run_subgraph(c, body);
        if (goes_on) goes_on = output_of(c, body, 0);
        for (int i = 0; i < count; i++) carries[i] = output_of(c, body, 1 + i);
        for (int i = count; i < result_count; i++) LIST_PUSH(c->run->arena, stacks[i], output_tensor(c, body, 1 + i));
    }
    for (int i = 0; i < count; i++) give_value(c, i, carries[i]);
    for (int i = count; i < result_count; i++) {
        EXPECT(c, stacks[i].count || !wants_output(c, i), "it takes no turn, so the shape of output %d is not known",
               i);
        if (stacks[i].count) give_tensor(c, i, lz_stack(stacks[i].items, stacks[i].count, 0));
    }
}

static lz_tensor loop(onnx_call *c) {
    EXPECT(c, optional_value(c, MOST_TURNS) || optional_value(c, CONDITION), "it never ends");
    bool is_counted = is_listed(optional_value(c, MOST_TURNS)) && only_counts(c, loop_body(c));
    if (!succeeds(c, is_counted ? record_counted_loop : record_open_loop)) unroll_loop(c);
    return LZ_NONE;
}

/* ---- Scan ---- */

static int record_step(onnx_call *c, const lz_tensor *args, lz_tensor *results, const void *state) {
    const onnx_graph *body = state;
    for (int i = 0; i < body->inputs.count; i++) set_input(c, body, i, tensor_value(c, args[i]));
    run_subgraph(c, body);
    for (int i = 0; i < body->outputs.count; i++) results[i] = output_tensor(c, body, i);
    return body->outputs.count;
}

static int64_t setting_at(onnx_call *c, const char *name, int index) {
    lz_ints settings = ints_attribute(c, name);
    return index < settings.count ? settings.values[index] : 0;
}

static lz_tensor scan(onnx_call *c) {
    int count = c->node->input_count, carried = count - (int)count_attribute(c, "num_scan_inputs", 0);
    EXPECT(c, carried >= 0, "it has fewer inputs than it scans");
    const onnx_graph *body = graph_attribute(c, "body", count, c->node->outputs.count);
    lz_tensor *args = CALL_NEW(c, lz_tensor, count), *results = CALL_NEW(c, lz_tensor, body->outputs.count);
    for (int i = 0; i < count; i++) {
        args[i] = input(c, i);
        if (i >= carried)
            args[i] = lz_movedim(args[i], LZ_INTS(setting_at(c, "scan_input_axes", i - carried)), LZ_INTS(0));
        if (i >= carried && setting_at(c, "scan_input_directions", i - carried)) args[i] = lz_flip(args[i], LZ_INTS(0));
    }
    call_body step = {c, record_step, body};
    check_body(c, lz_scan(c->context, function_of_body(&step), (lz_scan_options){carried}, args, count, results,
                          body->outputs.count));
    for (int i = 0; i < c->node->outputs.count; i++) {
        if (i >= carried && setting_at(c, "scan_output_directions", i - carried))
            results[i] = lz_flip(results[i], LZ_INTS(0));
        if (i >= carried)
            results[i] = lz_movedim(results[i], LZ_INTS(0), LZ_INTS(setting_at(c, "scan_output_axes", i - carried)));
        give_tensor(c, i, results[i]);
    }
    return LZ_NONE;
}

static const char *scan_lacks(onnx_call *c) {
    return c->node->opset < 9 ? "the batches of opset 8" : NULL;
}

const onnx_operator control_operators[] = {
    {"If", branch},
    {"Loop", loop},
    {"Scan", scan, .lacks = scan_lacks},
    {0},
};
