/* Reductions and scans. Each has an accumulator for every copy of its parallel loops, and for every vector of
 * partials. Where a float64 total would be wider than a register, it is held as two halves. */
#include "kernels/cpu/emit/emitter.h"

/* The accumulators of one instruction for one copy of the parallel loops. */
typedef struct bank {
    emitter *e;
    int id;
    const nest_instruction *x;
    copy c;
    int count; /* vectors of partials, or 1 */
    bool is_vector, has_totals;
    int halves; /* totals for each accumulator */
} bank;

static axis_set parallel_loops(const emitter *e, int id) {
    return e->n->instructions[id].loops & first_axes(e->n->parallel_count);
}

static bank bank_of(emitter *e, int id, copy c) {
    const nest *n = e->n;
    const nest_instruction *x = &n->instructions[id];
    bank b = {e, id, x, c, has_partials(n) ? e->unrolled.copies[n->vector_loop] : 1};
    b.is_vector = has_partials(n) || is_vector(e, id);
    b.has_totals = n->cascades && is_float_lane(x->type) && (x->op == NEST_SUM || x->op == NEST_DOT);
    b.halves = b.is_vector && e->unrolled.lanes * 8 > e->machine->vector_bytes ? 2 : 1;
    return b;
}

static const char *member(const bank *b, const char *prefix, int index) {
    const nest *n = b->e->n;
    axis_set loops = parallel_loops(b->e, b->id);
    copy c = b->c;
    if (has_partials(n)) {
        loops |= axis_bit(n->vector_loop);
        c.of[n->vector_loop] = (uint8_t)index;
    }
    return copy_name(b->e, prefix, b->id, loops, c);
}

static const char *accumulator(const bank *b, int index) {
    return member(b, "acc", index);
}

static const char *total(const bank *b, int index) {
    return member(b, b->halves == 1 ? "total" : index % 2 ? "high" : "low", index / b->halves);
}

static void for_each_bank(emitter *e, void (*visit)(const bank *)) {
    for (int id = 0; id < e->n->instruction_count; id++) {
        if (!accumulates(&e->n->instructions[id])) continue;
        copy c = {0};
        do {
            bank b = bank_of(e, id, c);
            visit(&b);
        } while (next_copy(e, &c, parallel_loops(e, id)));
    }
}

static const char *spell_start(const bank *b) {
    const char *start = spell_constant(b->e->a, b->x->type, starting_bits(accumulation_of(b->x), b->x->type));
    return b->is_vector ? spell(b->e->a, "splat_%s(%s)", spell_type(b->x->type), start) : start;
}

static const char *spell_combination(const bank *b, const char *so_far, const char *next) {
    nest_op reduction = accumulation_of(b->x);
    nest_op op = reduction == NEST_PRODUCT ? NEST_MUL : spell_op(reduction) ? reduction : NEST_ADD;
    return spell_operation(b->e, op, b->x->type, b->x->type, b->is_vector, (const char *[3]){so_far, next});
}

static void start_bank(const bank *b) {
    for (int i = 0; i < b->count; i++)
        LINE(b->e, "%s %s = %s;", type_name(b->e, b->x->type, b->is_vector), accumulator(b, i), spell_start(b));
    for (int i = 0; b->has_totals && i < b->count * b->halves; i++)
        LINE(b->e, b->is_vector ? "vtotal %s = {0};" : "f64 %s = 0;", total(b, i));
}

void start_accumulators(emitter *e) {
    for_each_bank(e, start_bank);
}

void emit_accumulation(emitter *e, int id, copy c) {
    bank b = bank_of(e, id, c);
    const char *name = accumulator(&b, has_partials(e->n) ? c.of[e->vector_loop] : 0), *next;
    const char *operand = value_as(e, b.x->operands[0], c, b.is_vector);
    if (b.x->op == NEST_DOT)
        next = spell_operation(e, NEST_FMA, b.x->type, b.x->type, b.is_vector,
                               (const char *[3]){operand, value_as(e, b.x->operands[1], c, b.is_vector), name});
    else
        next = spell_combination(&b, name, operand);
    if (has_partials(e->n) && live_lanes(e, c) != e->unrolled.lanes)
        next = spell(e->a, "vselect_%s(first_lanes(rest), %s, %s)", spell_type(b.x->type),
                     emit_temporary(e, type_name(e, b.x->type, true), next), name);
    LINE(e, "%s = %s;", name, next);
    if (b.x->op == NEST_SCAN) define_value(e, id, c, name);
}

static void rotate_bank(const bank *b) {
    const char *first = emit_temporary(b->e, type_name(b->e, b->x->type, true), accumulator(b, 0));
    for (int i = 0; i < b->count; i++)
        LINE(b->e, "%s = %s;", accumulator(b, i), i + 1 < b->count ? accumulator(b, i + 1) : first);
}

void rotate_partials(emitter *e) {
    for_each_bank(e, rotate_bank);
}

static const char *spell_lanes(const emitter *e, const char *a, const char *b, int first, int count) {
    int from[MAX_LANES];
    for (int l = 0; l < count; l++) from[l] = first + l;
    return spell_shuffle(e, a, b, from, count);
}

static void flush_bank(const bank *b) {
    if (!b->has_totals) return;
    emitter *e = b->e;
    int lanes = e->unrolled.lanes / b->halves;
    for (int i = 0; i < b->count * b->halves; i++) {
        const char *part = accumulator(b, i / b->halves);
        if (b->halves == 2) part = spell_lanes(e, part, part, i % 2 * lanes, lanes);
        LINE(e, b->is_vector ? "%s += __builtin_convertvector(%s, vtotal);" : "%s += %s;", total(b, i), part);
    }
    for (int i = 0; i < b->count; i++) LINE(e, "%s = %s;", accumulator(b, i), spell_start(b));
}

void flush_accumulators(emitter *e) {
    for_each_bank(e, flush_bank);
}

/* Folds a bank's partials, or their totals, down to one vector. */
static const char *fold_vectors(const bank *b) {
    const char *(*name)(const bank *, int) = b->has_totals ? total : accumulator;
    for (int half = b->count * (b->has_totals ? b->halves : 1) / 2; half; half /= 2)
        for (int i = 0; i < half; i++)
            LINE(b->e, "%s = %s;", name(b, i), spell_combination(b, name(b, i), name(b, i + half)));
    return name(b, 0);
}

/* Folds the lanes of several vectors at once: while two or more are left, each halving also packs two into
 * one. `padded` is a power of two, and row r ends in lane r * lanes / padded. */
static const char *fold_lanes(const bank *b, const char **vectors, int rows, int padded, int lanes) {
    emitter *e = b->e;
    const char *type = b->has_totals ? "vtotal" : type_name(e, b->x->type, true);
    for (int half = lanes / 2; half; half /= 2) {
        padded = (int)larger(padded / 2, 1);
        for (int row = 0; row < padded; row++) {
            const char *first = vectors[row], *lower = first, *upper;
            if (row + padded < rows) {
                lower = emit_temporary(e, type, spell_exchange(e, first, vectors[row + padded], half, false, lanes));
                upper = spell_exchange(e, first, vectors[row + padded], half, true, lanes);
            } else {
                int from[MAX_LANES];
                for (int l = 0; l < lanes; l++) from[l] = l ^ half;
                upper = spell_shuffle(e, first, first, from, lanes);
            }
            vectors[row] = emit_temporary(e, type, spell_combination(b, lower, emit_temporary(e, type, upper)));
        }
        rows = padded;
    }
    return vectors[0];
}

/* Sets the lanes from that of `row` onwards; later rows overwrite those that are not theirs. */
static void fill_across(const bank *b, int row, const char *vector) {
    int loop = b->e->unrolled.row_loop;
    LINE(b->e, "across%d = vselect_%s(first_lanes(i%d - first%d + %d), across%d, %s);", b->id, spell_type(b->x->type),
         loop, loop, row, b->id, vector);
}

static void finish_partials(const bank *b) {
    emitter *e = b->e;
    int loop = e->unrolled.row_loop, lanes = e->unrolled.lanes;
    bool has_rows = b->x->loops & loop_bit(loop), is_across = has_rows && e->unrolled.epilogue == EPILOGUE_ACROSS;
    const char *vectors[MAX_LANES], *type = spell_type(b->x->type);
    if (b->has_totals || !has_rows) {
        vectors[0] = fold_vectors(b);
        const char *folded = fold_lanes(b, vectors, 1, 1, b->has_totals ? lanes / b->halves : lanes);
        if (is_across)
            fill_across(b, b->c.of[loop], spell(e->a, "splat_%s(%s[0])", type, folded));
        else if (e->unrolled.epilogue == EPILOGUE_ACROSS)
            LINE(e, "across%d = %s[0];", b->id, folded);
        else
            define_value(e, b->id, b->c, spell(e->a, "%s[0]", folded));
        return;
    }
    if (b->c.of[loop] > 0) return;
    int rows = e->copies[loop], padded = 1, from[MAX_LANES];
    while (padded < rows) padded *= 2;
    bank row = *b;
    do vectors[row.c.of[loop]] = fold_vectors(&row);
    while (next_copy(e, &row.c, axis_bit(loop)));
    const char *folded = fold_lanes(b, vectors, rows, padded, lanes);
    for (int l = 0; l < lanes; l++) from[l] = l % padded * (lanes / padded);
    if (is_across) {
        fill_across(b, 0, spell_shuffle(e, folded, folded, from, lanes));
        return;
    }
    do define_value(e, b->id, row.c, spell(e->a, "%s[%d]", folded, from[row.c.of[loop]]));
    while (next_copy(e, &row.c, axis_bit(loop)));
}

static const char *spell_rounded_total(const bank *b) {
    emitter *e = b->e;
    if (!b->is_vector) return total(b, 0);
    if (b->halves == 1) return spell(e->a, "__builtin_convertvector(%s, v%s)", total(b, 0), spell_type(b->x->type));
    return spell_lanes(e, spell(e->a, "__builtin_convertvector(%s, vrounded)", total(b, 0)),
                       spell(e->a, "__builtin_convertvector(%s, vrounded)", total(b, 1)), 0, e->unrolled.lanes);
}

static void finish_bank(const bank *b) {
    if (b->x->op == NEST_SCAN) return;
    if (has_partials(b->e->n))
        finish_partials(b);
    else
        define_value(b->e, b->id, b->c, b->has_totals ? spell_rounded_total(b) : accumulator(b, 0));
}

void finish_accumulators(emitter *e) {
    for_each_bank(e, finish_bank);
}
