/* Where a loop would wait for the divider, it multiplies by the reciprocal of a divisor that does not change, and
 * corrects that by the remainder. Short of underflow and overflow the quotient is then correctly rounded (Brisebarre,
 * Muller and Raina, 2004), and a vector that comes near either is divided after all. */
#include "kernels/cpu/emit/emitter.h"

static bool has_steady_divisor(const nest *n, const nest_instruction *x) {
    bool divides_float_vectors = x->op == NEST_DIV && is_float_lane(x->type) && x->loops & loop_bit(n->vector_loop);
    if (!divides_float_vectors || x->is_after) return false;
    return innermost(x->loops) == n->loop_count - 1 &&
           innermost(n->instructions[x->operands[1]].loops) < n->vector_loop;
}

void choose_reciprocals(emitter *e) {
    const nest *n = e->n;
    int room = 0;
    for (const nest_instruction *x = n->instructions; x < n->instructions + n->instruction_count; x++)
        room +=
            e->tuning->instructions_a_division * has_steady_divisor(n, x) - (innermost(x->loops) == n->loop_count - 1);
    e->has_reciprocal = ARENA_NEW(e->a, bool, n->instruction_count);
    bool waits_for_divider = room > 0 && e->machine->isa == ISA_AVX512 && e->machine->divides_slowly;
    for (const nest_instruction *x = n->instructions; x < n->instructions + n->instruction_count; x++)
        if (waits_for_divider && has_steady_divisor(n, x)) e->has_reciprocal[x->operands[1]] = true;
}

/* A negative divisor would lose the sign of a zero. NaN sends every vector to the divider. */
void define_reciprocal(emitter *e, int id, copy c) {
    const char *divisor = value_name(e, id, c);
    LINE(e, "%s over_%s = %s >= 0x1p-30f && %s <= 0x1p30f ? 1 / %s : __builtin_nanf(\"\");",
         spell_type(e->n->instructions[id].type), divisor, divisor, divisor, divisor);
}

bool emit_quotient(emitter *e, int id, copy c) {
    const nest_instruction *x = &e->n->instructions[id];
    if (!has_steady_divisor(e->n, x) || !e->has_reciprocal[x->operands[1]]) return false;
    const char *type = spell_type(x->type), *vector = type_name(e, x->type, true), *name = value_name(e, id, c);
    const char *dividend = value_as(e, x->operands[0], c, true), *divisor = value_as(e, x->operands[1], c, true);
    const char *over = spell(e->a, "splat_%s(over_%s)", type, value_name(e, x->operands[1], c));
    const char *near = emit_temporary(e, vector, spell(e->a, "%s * %s", dividend, over));
    const char *excess =
        emit_temporary(e, vector,
                       spell_operation(e, NEST_FMA, x->type, x->type, true,
                                       (const char *[3]){near, divisor, spell(e->a, "-%s", dividend)}));
    define_value(e, id, c,
                 spell_operation(e, NEST_FMA, x->type, x->type, true,
                                 (const char *[3]){spell(e->a, "-%s", excess), over, near}));
    LINE(e, "if (RARELY(is_doubtful_%s(%s, %s, %s - %s))) %s = %s / %s;", type, name, dividend, over, over, name,
         dividend, divisor);
    return true;
}
