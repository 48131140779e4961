/* Names, and the instructions that only compute. */
#include "kernels/cpu/emit/emitter.h"

void emit_line(emitter *e, const char *content) {
    e->depth -= content[0] == '}';
    text_add(e->out, "%*s%s\n", 4 * e->depth, "", content);
    e->depth += content[strlen(content) - 1] == '{';
}

const char *emit_temporary(emitter *e, const char *type, const char *value) {
    const char *name = spell(e->a, "t%d", e->temporary_count++);
    LINE(e, "%s %s = %s;", type, name, value);
    return name;
}

bool next_copy(const emitter *e, copy *c, axis_set loops) {
    for (int loop = 0; loop < e->n->loop_count; loop++) {
        if (!has_axis(loops, loop)) continue;
        if (++c->of[loop] < e->copies[loop]) return true;
        c->of[loop] = 0;
    }
    return false;
}

const char *copy_name(const emitter *e, const char *prefix, int id, axis_set loops, copy c) {
    const char *name = spell(e->a, "%s%d", prefix, id);
    for (int loop = 0; loop < e->n->loop_count; loop++)
        if (has_axis(loops, loop) && e->unrolled.copies[loop] > 1) name = spell(e->a, "%s_%d", name, c.of[loop]);
    return name;
}

const char *value_name(const emitter *e, int id, copy c) {
    return copy_name(e, "v", id, e->n->instructions[id].loops, c);
}

const char *value_as(const emitter *e, int id, copy c, bool as_vector) {
    const char *name = value_name(e, id, c);
    if (!as_vector || is_vector(e, id)) return name;
    return spell(e->a, "splat_%s(%s)", has_byte_lanes(e) ? "flags" : spell_type(e->n->instructions[id].type), name);
}

const char *type_name(const emitter *e, lane_type type, bool as_vector) {
    return as_vector ? spell(e->a, "v%s", spell_type(type)) : type == LANE_BOOL ? "i32" : spell_type(type);
}

void define_value(emitter *e, int id, copy c, const char *value) {
    LINE(e, "%s %s = %s;", type_name(e, e->n->instructions[id].type, is_vector(e, id)), value_name(e, id, c), value);
}

static const char *spell_vector(const emitter *e, nest_op op, lane_type type, lane_type from,
                                const char *const *operands) {
    const char *name = spell_type(type), *x = operands[0], *y = operands[1], *z = operands[2];
    switch (op) {
    case NEST_CONVERT:
        if (from == LANE_BOOL) return spell(e->a, "vselect_%s(%s, splat_%s(1), splat_%s(0))", name, x, name, name);
        return spell(e->a, "__builtin_convertvector(%s, v%s)", x, name);
    case NEST_BITCAST: return spell(e->a, "(v%s)%s", name, x);
    case NEST_FMA:
        if (!is_float_lane(type)) return spell(e->a, "%s * %s + %s", x, y, z);
        if (e->machine->isa == ISA_BASELINE) return spell(e->a, "vfma_%s(%s, %s, %s)", name, x, y, z);
        return spell(e->a, "vfma%d_%s(%s, %s, %s)", 8 * e->unrolled.lanes * lane_bytes(type), name, x, y, z);
    case NEST_SHIFT_RIGHT_UNSIGNED: return spell(e->a, "(v%s)((vu%s)%s >> (vu%s)%s)", name, name + 1, x, name + 1, y);
    case NEST_SELECT: return spell(e->a, "vselect_%s(%s, %s, %s)", name, x, y, z);
    default:
        if (!spell_op(op)) return spell(e->a, "%s %s %s", x, spell_operator(op), y);
        if (y) return spell(e->a, "v%s_%s(%s, %s)", spell_op(op), spell_type(from), x, y);
        return spell(e->a, "v%s_%s(%s)", spell_op(op), name, x);
    }
}

const char *spell_operation(const emitter *e, nest_op op, lane_type type, lane_type from, bool as_vector,
                            const char *const *operands) {
    if (as_vector) return spell_vector(e, op, type, from, operands);
    bool may_overflow = op == NEST_ADD || op == NEST_SUB || op == NEST_MUL || op == NEST_FMA || op == NEST_SHIFT_LEFT;
    if (!may_overflow || (type != LANE_I32 && type != LANE_I64)) return spell_scalar(e->a, op, type, from, operands);

    /* Unsigned, so that it wraps without -fwrapv, which a model's C cannot ask Clang for. */
    const char *name = spell_type(type), *first = spell(e->a, "(u%s)%s", name + 1, operands[0]);
    return spell(e->a, "(%s)(%s)", name,
                 spell_scalar(e->a, op, type, from, (const char *[]){first, operands[1], operands[2]}));
}

static const char *spell_index(const emitter *e, const nest_instruction *x, copy c) {
    int loop = (int)x->immediate;
    if (loop != e->vector_loop) return spell(e->a, "i%d + %d", loop, c.of[loop]);
    const char *name = spell_type(x->type);
    return spell(e->a, "__builtin_convertvector(iota, v%s) + (%s)(i%d + %d)", name, name, loop,
                 c.of[loop] * e->unrolled.lanes);
}

static const char *spell_call(const emitter *e, const nest_instruction *x, bool as_vector, const char *first,
                              const char *second) {
    return spell(e->a, "CALL(%s, %s, math[%d][%d] /* %s */, %s, %s)", type_name(e, x->type, as_vector),
                 as_vector ? "L" : "1", (int)x->immediate, x->type == LANE_F64,
                 spell_math_function((math_function)x->immediate), first, second ? second : first);
}

static void emit_rare_call(emitter *e, int id, copy c, const char *const *operands) {
    const nest_instruction *x = &e->n->instructions[id];
    bool as_vector = is_vector(e, id);
    const char *name = value_name(e, id, c), *call = spell_call(e, x, as_vector, operands[1], operands[2]);
    define_value(e, id, c, operands[2]);
    if (as_vector)
        LINE(e, "if (RARELY(any_lane(%s))) %s = vselect_%s(%s, %s, %s);", operands[0], name, spell_type(x->type),
             operands[0], call, name);
    else
        LINE(e, "if (RARELY(%s)) %s = %s;", operands[0], name, call);
}

/* A scalar's negation or magnitude as a float op, which spares it a trip through an integer register; or NULL. */
static const char *spell_sign_change(const emitter *e, const nest_instruction *cast, copy c) {
    const nest_instruction *all = e->n->instructions, *masked = &all[cast->operands[0]];
    if (!is_float_lane(cast->type) || (masked->op != NEST_XOR && masked->op != NEST_AND)) return NULL;
    const nest_instruction *bits = &all[masked->operands[0]], *mask = &all[masked->operands[1]];
    int64_t sign = cast->type == LANE_F64 ? INT64_MIN : INT32_MIN;
    if (bits->op != NEST_BITCAST || mask->op != NEST_CONSTANT ||
        mask->immediate != (masked->op == NEST_XOR ? sign : ~sign))
        return NULL;
    const char *function = masked->op == NEST_XOR ? "-" : cast->type == LANE_F64 ? "__builtin_fabs" : "__builtin_fabsf";
    return spell(e->a, "%s(%s)", function, value_name(e, bits->operands[0], c));
}

void emit_computation(emitter *e, int id, copy c) {
    const nest_instruction *x = &e->n->instructions[id];
    bool as_vector = is_vector(e, id);
    const char *operands[3] = {0}, *value;
    for (int i = 0; i < 3; i++)
        if (x->operands[i] != NO_INSTRUCTION) operands[i] = value_as(e, x->operands[i], c, as_vector);

    /* A dead lane may hold any divisor, and dividing by zero traps. */
    bool divides_integers = x->op == NEST_DIV && !is_float_lane(x->type);
    if (divides_integers && is_vector(e, x->operands[1]) && as_vector && live_lanes(e, c) != e->unrolled.lanes)
        operands[1] = spell(e->a, "vselect_%s(first_lanes(rest), %s, splat_%s(1))", spell_type(x->type), operands[1],
                            spell_type(x->type));

    if (x->op == NEST_BITCAST && !as_vector && (value = spell_sign_change(e, x, c))) {
        define_value(e, id, c, value);
        return;
    }
    switch (x->op) {
    case NEST_CONSTANT: value = spell_constant(e->a, x->type, x->immediate); break;
    case NEST_PARAMETER: value = spell(e->a, "p%d", (int)x->immediate); break;
    case NEST_INDEX: value = spell_index(e, x, c); break;
    case NEST_CALL: value = spell_call(e, x, as_vector, operands[0], operands[1]); break;
    case NEST_CALL_IF: emit_rare_call(e, id, c, operands); return;
    default: value = spell_operation(e, x->op, x->type, e->n->instructions[x->operands[0]].type, as_vector, operands);
    }
    define_value(e, id, c, value);
}
