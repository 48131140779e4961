/* Turns a nest's instructions into commands. */
#include <math.h>

#include "kernels/cpu/interpreter/draft.h"
#include "kernels/loop/float_bits.h"

#define NO_SOURCE ((source){NO_COMMAND, NO_ACCESS, 0})

typedef struct translator {
    draft *draft;
    const nest *nest;
    int32_t *results; /* each instruction's command */
    int32_t *uses;
} translator;

static draft_command *command_at(const translator *t, int32_t id) {
    return &t->draft->commands.items[id];
}

static unsigned shape_of_loops(const translator *t, axis_set loops) {
    unsigned shape = 0;
    for (int axis = 0; axis < CHUNK_AXES; axis++) {
        int loop = t->draft->header.chunk_loops[axis];
        if (loop != NO_LOOP && has_axis(loops, loop)) shape |= axis_bit(axis);
    }
    return shape;
}

static lane_type held_as(uint8_t type) {
    return type == LANE_BOOL ? LANE_I32 : (lane_type)type;
}

static command command_over(const translator *t, command_kind kind, const nest_instruction *in, axis_set loops) {
    return (command){.kind = kind,
                     .op = in->op,
                     .type = held_as(in->type),
                     .operand_type = held_as(in->type),
                     .trigger = loops,
                     .shape = shape_of_loops(t, loops),
                     .immediate = in->immediate,
                     .operands = {NO_SOURCE, NO_SOURCE, NO_SOURCE}};
}

/* A command runs whenever an operand does, and in the earliest phase that it can from `earliest` on. */
static int32_t add_command(translator *t, command c, phase earliest) {
    const bytecode *header = &t->draft->header;
    phase p = earliest;
    c.trigger |= FIRST_CHUNK | (uint32_t)c.shape << RESIZE_SHIFT;
    for (int k = 0; k < 3; k++) {
        if (c.operands[k].command == NO_COMMAND) continue;
        const draft_command *operand = command_at(t, c.operands[k].command);
        c.trigger |= operand->command.trigger;
        if (operand->phase == PHASE_AFTER) p = PHASE_AFTER;
    }
    bool spans_ordered = header->ordered_axis != NO_LOOP && has_axis(c.shape, header->ordered_axis);
    if (spans_ordered || (c.trigger & first_axes(header->loop_count)) >> header->parallel_count) p = PHASE_BODY;
    c.id = t->draft->commands.count;
    LIST_PUSH(t->draft->arena, t->draft->commands, (draft_command){.command = c, .phase = p});
    return c.id;
}

static source source_at(const translator *t, int32_t id) {
    return (source){id, NO_ACCESS, command_at(t, id)->command.shape};
}

static source result_of(const translator *t, int32_t instruction) {
    return instruction == NO_INSTRUCTION ? NO_SOURCE : source_at(t, t->results[instruction]);
}

static source in_shape(translator *t, source from, unsigned shape, bool is_dense) {
    if (from.command == NO_COMMAND || from.shape == shape) return from;
    if (command_at(t, from.command)->command.kind == COMMAND_CONSTANT && !is_dense) return from;
    if (!command_at(t, from.command)->expansions[shape]) {
        command c = {.kind = COMMAND_EXPAND,
                     .type = command_at(t, from.command)->command.type,
                     .shape = shape,
                     .operands = {from, NO_SOURCE, NO_SOURCE}};
        int32_t id = add_command(t, c, PHASE_BEFORE);
        command_at(t, from.command)->expansions[shape] = id + 1;
    }
    int32_t id = command_at(t, from.command)->expansions[shape] - 1;
    command_at(t, id)->command.is_dense |= is_dense;
    return source_at(t, id);
}

static unsigned shape_with_operands(const translator *t, const nest_instruction *in) {
    unsigned shape = shape_of_loops(t, in->loops);
    for (int k = 0; k < 3; k++) shape |= result_of(t, in->operands[k]).shape;
    return shape;
}

static bool is_horner_step(const translator *t, const nest_instruction *in) {
    return in->op == NEST_FMA && in->type == LANE_F32 && t->nest->instructions[in->operands[2]].op == NEST_CONSTANT;
}

/* Joins `in` to the multiply-adds by the same variable that lead to it, if there are any. */
static int32_t translate_polynomial(translator *t, const nest_instruction *in) {
    for (int side = 0; side < 2; side++) {
        int32_t variable = in->operands[side], first = in->operands[!side];
        float reversed[MAX_DEGREE];
        int degree = 0;
        for (const nest_instruction *link = in;; link = &t->nest->instructions[first]) {
            reversed[degree++] = f32_of_bits((uint32_t)t->nest->instructions[link->operands[2]].immediate);
            first = link->operands[link->operands[0] == variable];
            const nest_instruction *next = &t->nest->instructions[first];
            if (degree == MAX_DEGREE || t->uses[first] > 1 || !is_horner_step(t, next)) break;
            if (next->operands[0] != variable && next->operands[1] != variable) break;
        }
        if (degree == 1) continue;
        command c = command_over(t, COMMAND_POLYNOMIAL, in, in->loops);
        c.shape = shape_with_operands(t, in);
        c.immediate = degree;
        c.operands[0] = in_shape(t, result_of(t, first), c.shape, false);
        c.operands[1] = in_shape(t, result_of(t, variable), c.shape, false);
        int32_t id = add_command(t, c, PHASE_BEFORE);
        for (int i = 0; i < degree; i++) command_at(t, id)->coefficients[i] = reversed[degree - 1 - i];
        return id;
    }
    return NO_COMMAND;
}

static int32_t translate_pointwise(translator *t, const nest_instruction *in) {
    command c = command_over(t, COMMAND_POINTWISE, in, in->loops);
    c.operand_type = held_as(t->nest->instructions[in->operands[0]].type);
    if (in->op == NEST_BITCAST || (in->op == NEST_CONVERT && c.type == c.operand_type))
        return t->results[in->operands[0]];
    int32_t polynomial = is_horner_step(t, in) ? translate_polynomial(t, in) : NO_COMMAND;
    if (polynomial != NO_COMMAND) return polynomial;
    c.shape = shape_with_operands(t, in);
    for (int k = 0; k < 3; k++)
        c.operands[k] =
            in_shape(t, result_of(t, in->operands[k]), c.shape, in->op == NEST_CALL || in->op == NEST_CALL_IF);
    return add_command(t, c, PHASE_BEFORE);
}

static bool may_use_in_place(const translator *t, const nest_instruction *in) {
    return in->operands[0] == NO_INSTRUCTION && is_lane_dtype(t->nest->accesses[in->immediate].dtype);
}

static int32_t translate_load(translator *t, const nest_instruction *in) {
    command c = command_over(t, COMMAND_LOAD, in, in->loops);
    c.shape = shape_with_operands(t, in);
    c.is_dense = !may_use_in_place(t, in);
    c.operands[0] = (source){NO_COMMAND, (int16_t)in->immediate, c.shape};
    c.operands[1] = result_of(t, in->operands[0]);
    return add_command(t, c, PHASE_BEFORE);
}

static int64_t identity_bits(nest_op op, lane_type type) {
    double real = op == NEST_PRODUCT ? 1 : op == NEST_GREATEST ? -INFINITY : op == NEST_LEAST ? INFINITY : 0;
    if (type >= LANE_F32) return type == LANE_F32 ? bits_of_f32((float)real) : (int64_t)bits_of_f64(real);
    int64_t greatest = type == LANE_I32 ? INT32_MAX : INT64_MAX;
    return op == NEST_GREATEST ? ~greatest : op == NEST_LEAST ? greatest : op == NEST_PRODUCT;
}

static source running_values(translator *t, const nest_instruction *in, lane_type type) {
    command c = command_over(t, COMMAND_START, in, first_axes(t->nest->parallel_count));
    c.type = type;
    int32_t id = add_command(t, c, PHASE_BEFORE);
    command_at(t, id)->bits = identity_bits(accumulation_of(in), type);
    return source_at(t, id);
}

/* A reduction reads a load where it lies, if its rows are contiguous or constant. */
static source swept(translator *t, int32_t instruction, bool must_vary) {
    const nest_instruction *in = &t->nest->instructions[instruction];
    int inner = t->draft->header.chunk_loops[INNER_AXIS];
    source from = result_of(t, instruction);
    bool varies = has_axis(from.shape, INNER_AXIS);
    if (!varies && must_vary) return in_shape(t, from, from.shape | axis_bit(INNER_AXIS), true);
    if (in->op != NEST_LOAD || !may_use_in_place(t, in)) return from;
    nest_int stride = t->nest->accesses[in->immediate].strides[inner];
    bool is_contiguous = is_exactly(stride, 1);
    return !varies || is_contiguous ? (source){NO_COMMAND, (int16_t)in->immediate, from.shape} : from;
}

static int32_t translate_reduction(translator *t, const nest_instruction *in) {
    axis_set all = first_axes(t->nest->loop_count), parallel = first_axes(t->nest->parallel_count);
    source running = running_values(t, in, in->type);
    command c = command_over(t, COMMAND_ACCUMULATE, in, all), finish = command_over(t, COMMAND_FINISH, in, parallel);
    bool swaps = in->op == NEST_DOT && !has_axis(result_of(t, in->operands[0]).shape, INNER_AXIS);
    c.operands[0] = swept(t, in->operands[swaps], true);
    if (in->op == NEST_DOT) c.operands[1] = swept(t, in->operands[!swaps], false);
    c.operands[2] = finish.operands[0] = running;
    add_command(t, c, PHASE_BODY);
    t->draft->header.reduces = true;

    if (t->nest->cascades && in->type >= LANE_F32 && (in->op == NEST_SUM || in->op == NEST_DOT)) {
        command cascade = command_over(t, COMMAND_CASCADE, in, all);
        cascade.shape = running.shape;
        cascade.operands[0] = running;
        cascade.operands[1] = finish.operands[0] = running_values(t, in, LANE_F64);
        finish.operand_type = LANE_F64;
        add_command(t, cascade, PHASE_BODY);
        bytecode *header = &t->draft->header;
        header->ordered_limit = (int)smaller(header->ordered_limit, (int64_t)CASCADE_STEPS * header->partials);
    }
    return add_command(t, finish, PHASE_AFTER);
}

static int32_t translate_scan(translator *t, const nest_instruction *in) {
    command c = command_over(t, COMMAND_SCAN, in, first_axes(t->nest->loop_count));
    c.op = accumulation_of(in);
    c.operands[0] = in_shape(t, result_of(t, in->operands[0]), c.shape, true);
    c.operands[1] = running_values(t, in, in->type);
    return add_command(t, c, PHASE_BODY);
}

static int32_t translate(translator *t, const nest_instruction *in) {
    switch (in->op) {
    case NEST_CONSTANT: {
        int32_t id = add_command(t, command_over(t, COMMAND_CONSTANT, in, 0), PHASE_CONSTANT);
        command_at(t, id)->bits = in->immediate;
        return id;
    }
    case NEST_PARAMETER:
    case NEST_INDEX: return add_command(t, command_over(t, COMMAND_LEAF, in, in->loops), PHASE_BEFORE);
    case NEST_LOAD: return translate_load(t, in);
    case NEST_SCAN: return translate_scan(t, in);
    default: return is_reduction(in->op) ? translate_reduction(t, in) : translate_pointwise(t, in);
    }
}

/* ---- Stores ---- */

static bool is_ordered(const translator *t, const nest_instruction *in) {
    return in->loops >> t->nest->parallel_count;
}

/* If `store` writes back a load of the same element plus something, that load. */
static int32_t load_added_to(const translator *t, const nest_instruction *store) {
    const nest_instruction *sum = &t->nest->instructions[store->operands[1]];
    if (store->operands[0] == NO_INSTRUCTION || sum->op != NEST_ADD || t->uses[store->operands[1]] > 1 ||
        !is_lane_dtype(t->nest->accesses[store->immediate].dtype))
        return NO_INSTRUCTION;
    for (int k = 0; k < 2; k++) {
        const nest_instruction *load = &t->nest->instructions[sum->operands[k]];
        if (load->op == NEST_LOAD && load->immediate == store->immediate && load->operands[0] == store->operands[0] &&
            t->uses[sum->operands[k]] == 1)
            return sum->operands[k];
    }
    return NO_INSTRUCTION;
}

/* Whether one ordered iteration may meet what another stores, so that a chunk must hold only one. */
static bool carries_dependence(const translator *t, const nest_instruction *store) {
    const nest *n = t->nest;
    const nest_access *stored = &n->accesses[store->immediate];
    nest_int stride = stored->strides[n->loop_count - 1];
    bool moves = store->operands[0] == NO_INSTRUCTION && (!is_exactly(stride, 0));
    int32_t added_to = load_added_to(t, store);
    for (int32_t i = 0; i < n->instruction_count; i++) {
        const nest_instruction *other = &n->instructions[i];
        if ((other->op != NEST_LOAD && other->op != NEST_STORE) || other == store || i == added_to) continue;
        if (n->accesses[other->immediate].pointer != stored->pointer) continue;
        if (!moves || other->operands[0] != NO_INSTRUCTION) return true;
    }
    return false;
}

static void translate_store(translator *t, const nest_instruction *in, bool is_first) {
    command c = command_over(t, COMMAND_STORE, in, in->loops);
    int32_t value = in->operands[1], added_to = load_added_to(t, in);
    if (added_to != NO_INSTRUCTION) {
        const nest_instruction *sum = &t->nest->instructions[value];
        value = sum->operands[sum->operands[0] == added_to];
        c.op = NEST_ADD;
    }
    c.immediate = 0;
    c.operands[0] = (source){NO_COMMAND, (int16_t)in->immediate, c.shape};
    c.operands[1] = result_of(t, in->operands[0]);
    c.operands[2] = result_of(t, value);
    /* An earlier store may change memory under a load that is used where it lies. */
    for (int k = 1; k < 3 && !is_first; k++)
        if (c.operands[k].command != NO_COMMAND && command_at(t, c.operands[k].command)->command.kind == COMMAND_LOAD)
            command_at(t, c.operands[k].command)->command.is_dense = true;
    if (is_ordered(t, in) && t->draft->header.partials == 1 && carries_dependence(t, in))
        t->draft->header.ordered_limit = 1;
    bool has_ordered_loops = t->nest->loop_count > t->nest->parallel_count;
    add_command(t, c, has_ordered_loops ? PHASE_AFTER : PHASE_BEFORE);
}

/* The chunk takes the last parallel loops, and the last ordered one: innermost unless lanes run across it. */
static void choose_chunk_loops(const nest *n, bytecode *header) {
    bool has_ordered_loops = n->loop_count > n->parallel_count, is_vector_ordered = n->vector_loop >= n->parallel_count;
    header->ordered_axis = !has_ordered_loops                               ? NO_LOOP
                           : is_vector_ordered || n->vector_loop == NO_LOOP ? INNER_AXIS
                                                                            : 0;
    header->partials = is_vector_ordered ? n->partials : 1;
    header->ordered_limit = INT32_MAX;
    for (int axis = INNER_AXIS, loop = n->parallel_count - 1; axis >= 0; axis--)
        header->chunk_loops[axis] = axis == header->ordered_axis ? n->loop_count - 1 : loop >= 0 ? loop-- : NO_LOOP;
}

void draft_commands(draft *d) {
    const nest *n = d->nest;
    translator t = {d, n, ARENA_NEW(d->arena, int32_t, n->instruction_count),
                    ARENA_NEW(d->arena, int32_t, n->instruction_count)};
    choose_chunk_loops(n, &d->header);
    for (int i = 0; i < n->instruction_count; i++)
        for (int k = 0; k < 3; k++)
            if (n->instructions[i].operands[k] != NO_INSTRUCTION) t.uses[n->instructions[i].operands[k]]++;
    for (int i = 0; i < n->instruction_count; i++)
        if (n->instructions[i].op != NEST_STORE) t.results[i] = translate(&t, &n->instructions[i]);
    for (int i = 0, stores = 0; i < n->instruction_count; i++)
        if (n->instructions[i].op == NEST_STORE) translate_store(&t, &n->instructions[i], stores++ == 0);
}
