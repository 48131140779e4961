/* A nest's function: its loops, their tails, and where each instruction goes. */
#include "kernels/cpu/emit/emitter.h"

enum { EPILOGUE = NEST_MAX_LOOPS }; /* a place for instructions, as each loop and NO_LOOP are */

/* An instruction goes in the innermost loop that it depends on. If only the epilogue needs it, it waits until
 * then, so as not to hold a register, unless the ordered loops might overwrite what it loads. */
static void place_instructions(emitter *e) {
    const nest *n = e->n;
    bool may_wait = n->parallel_count < n->loop_count && !stores_in_order(n);
    int first_waiting = e->unrolled.epilogue == EPILOGUE_COPIED ? n->parallel_count - 1 : e->unrolled.row_loop;
    e->in_loops = ARENA_NEW(e->a, bool, n->instruction_count);
    e->in_epilogue = ARENA_NEW(e->a, bool, n->instruction_count);
    for (int id = n->instruction_count - 1; id >= 0; id--) {
        const nest_instruction *x = &n->instructions[id];
        if (x->op == NEST_STORE) e->in_epilogue[id] = true;
        bool can_be_in_epilogue = x->is_after || (may_wait && innermost(x->loops) >= first_waiting);
        if (accumulates(x) || (e->in_epilogue[id] && !can_be_in_epilogue))
            e->in_loops[id] = true, e->in_epilogue[id] = false;
        for (int i = 0; i < 3; i++) {
            if (x->operands[i] == NO_INSTRUCTION) continue;
            e->in_loops[x->operands[i]] |= e->in_loops[id];
            e->in_epilogue[x->operands[i]] |= e->in_epilogue[id];
        }
    }
}

static bool is_placed_in(const emitter *e, int id, int place) {
    if (place == EPILOGUE) return e->in_epilogue[id];
    return e->in_loops[id] && innermost(working_loops(e->n, &e->n->instructions[id])) == place;
}

static void emit_instruction(emitter *e, int id, copy c) {
    const nest_instruction *x = &e->n->instructions[id];
    if (is_access(x) && is_first_copy(c)) emit_address(e, id);
    if (is_access(x)) emit_prefetches(e, id, c);
    if (x->op == NEST_LOAD)
        emit_load(e, id, c);
    else if (x->op == NEST_STORE)
        emit_store(e, id, c);
    else if (accumulates(x))
        emit_accumulation(e, id, c);
    else if (!emit_quotient(e, id, c))
        emit_computation(e, id, c);
    if (e->has_reciprocal[id] && !is_vector(e, id)) define_reciprocal(e, id, c);
}

/* Rows come one after another, which keeps few values live. Vectors are interleaved, which hides latency. */
static void emit_instructions(emitter *e, int place, bool stores) {
    const nest *n = e->n;
    axis_set open = first_axes(place == EPILOGUE ? n->parallel_count : place + 1);
    axis_set interleaved = open & loop_bit(e->vector_loop);
    if (!interleaved || (e->copies[e->vector_loop] == 1 && e->unrolled.interleaves_rows))
        interleaved |= open & loop_bit(e->unrolled.row_loop);
    copy c = {0};
    do {
        axis_set moved = 0;
        for (int loop = 0; loop < n->loop_count; loop++) moved |= c.of[loop] ? axis_bit(loop) : 0;
        for (int id = 0; id < n->instruction_count; id++) {
            axis_set loops = working_loops(n, &n->instructions[id]);
            if ((n->instructions[id].op == NEST_STORE) != stores || !is_placed_in(e, id, place) || moved & ~loops)
                continue;
            do emit_instruction(e, id, c);
            while (next_copy(e, &c, loops & interleaved));
        }
    } while (next_copy(e, &c, open & ~interleaved));
}

static void emit_epilogue(emitter *e) {
    emit_instructions(e, EPILOGUE, false);
    emit_instructions(e, EPILOGUE, true);
}

static void emit_rolled_epilogue(emitter *e) {
    int loop = e->unrolled.row_loop, rows = e->copies[loop];
    LIST(const char *) reads = {0};
    for (int id = 0; id < e->n->instruction_count; id++) {
        const nest_instruction *x = &e->n->instructions[id];
        if (!is_reduction(x->op) || !has_axis(x->loops, loop)) continue;
        const char *type = type_name(e, x->type, is_vector(e, id));
        copy c = {0};
        do {
            const char *list = "", *array = copy_name(e, "rows", id, x->loops, c);
            do list = spell(e->a, "%s%s, ", list, value_name(e, id, c));
            while (next_copy(e, &c, axis_bit(loop)));
            LINE(e, "%s %s[] = {%s};", type, array, list);
            LIST_PUSH(e->a, reads, spell(e->a, "%s %s = %s[row];", type, value_name(e, id, c), array));
        } while (next_copy(e, &c, x->loops & ~axis_bit(loop)));
    }
    LINE(e, "ROLLED for (i64 row = 0, first = i%d; row < %d; row++) {", loop, rows);
    LINE(e, "i64 i%d = first + row;", loop);
    for (int i = 0; i < reads.count; i++) emit_line(e, reads.items[i]);
    e->copies[loop] = 1;
    emit_epilogue(e);
    e->copies[loop] = rows;
    emit_line(e, "}");
}

static void start_across(emitter *e) {
    for (int id = 0; id < e->n->instruction_count; id++) {
        const nest_instruction *x = &e->n->instructions[id];
        if (is_reduction(x->op))
            LINE(e, "%s across%d = {0};", type_name(e, x->type, has_axis(x->loops, e->unrolled.row_loop)), id);
    }
}

static void set_last_lanes(emitter *e, int loop, int lanes, const char *end) {
    e->last_lanes = lanes;
    if (lanes == LANES_VARY)
        LINE(e, "i32 rest = SMALLER(%s - i%d, L);", end, loop);
    else if (lanes < e->unrolled.lanes)
        LINE(e, "i32 rest = %d;", lanes);
}

/* For this long, the row loop is the vector loop. */
static void emit_epilogue_across(emitter *e, const char *end) {
    int loop = e->unrolled.row_loop, lanes = e->unrolled.lanes;
    nest_int size = e->n->sizes[loop];
    bool is_uniform = is_fixed(size) && (size.value < lanes || size.value % lanes == 0);
    emit_line(e, "{");
    LINE(e, "i64 i%d = first%d;", loop, loop);
    e->vector_loop = loop;
    e->copies[loop] = 1;
    set_last_lanes(e, loop, is_uniform ? (int)smaller(size.value, lanes) : LANES_VARY, end);
    for (int id = 0; id < e->n->instruction_count; id++)
        if (is_reduction(e->n->instructions[id].op)) define_value(e, id, (copy){0}, spell(e->a, "across%d", id));
    emit_epilogue(e);
    e->vector_loop = e->n->vector_loop;
    emit_line(e, "}");
}

static void emit_loop(emitter *e, int loop);

static void emit_ordered_loops(emitter *e) {
    start_accumulators(e);
    emit_loop(e, e->n->parallel_count);
    finish_accumulators(e);
    if (e->unrolled.epilogue == EPILOGUE_ROLLED) {
        emit_rolled_epilogue(e);
    } else if (e->unrolled.epilogue == EPILOGUE_COPIED) {
        emit_line(e, "{");
        emit_epilogue(e);
        emit_line(e, "}");
    }
}

static void emit_body(emitter *e, int loop) {
    if (loop + 1 == e->n->loop_count) prefetch_for_later(e);
    emit_instructions(e, loop, false);
    if (loop + 1 < e->n->loop_count) {
        if (loop + 1 == e->n->parallel_count)
            emit_ordered_loops(e);
        else
            emit_loop(e, loop + 1);
    }
    emit_instructions(e, loop, true);
}

/* A braced statement, opened by `head`, that covers `count` iterations; or, given LANES_VARY, up to a vector of them.
 */
static void emit_pass(emitter *e, int loop, const char *head, int count, const char *end) {
    int lanes = loop == e->vector_loop ? e->unrolled.lanes : 1;
    LINE(e, "%s{", head);
    e->copies[loop] = count == LANES_VARY ? 1 : (int)divide_up(count, lanes);
    if (loop == e->vector_loop) set_last_lanes(e, loop, count == LANES_VARY ? count : (count - 1) % lanes + 1, end);
    emit_body(e, loop);
    LINE(e, "i%d += %s;", loop, count == LANES_VARY ? "rest" : spell(e->a, "%d", count));
    emit_line(e, "}");
}

static void emit_repeated_pass(emitter *e, int loop, int count, const char *end) {
    emit_pass(e, loop, spell(e->a, "ROLLED while (i%d + %d <= %s) ", loop, count, end), count, end);
}

static void emit_run_time_tail(emitter *e, int loop, const char *end) {
    int copies = e->unrolled.copies[loop];
    const char *if_any = spell(e->a, "if (i%d < %s) ", loop, end);
    if (loop != e->vector_loop) {
        if (loop == e->unrolled.row_loop && copies >= e->tuning->least_rows_for_paired_tail)
            emit_repeated_pass(e, loop, copies >= e->tuning->least_rows_for_fourfold_tail ? 4 : 2, end);
        if (copies > 1) emit_repeated_pass(e, loop, 1, end);
    } else if (copies == 1) {
        emit_pass(e, loop, if_any, LANES_VARY, end);
    } else if (!has_partials(e->n)) {
        emit_pass(e, loop, spell(e->a, "ROLLED while (i%d < %s) ", loop, end), LANES_VARY, end);
    } else {
        /* One copy of the body serves each vector of partials in turn. */
        LINE(e, "%s{", if_any);
        LINE(e, "ROLLED for (int turn = 0; turn < %d; turn++) {", copies);
        emit_pass(e, loop, if_any, LANES_VARY, end);
        rotate_partials(e);
        emit_line(e, "}");
        emit_line(e, "}");
    }
}

/* Some loops stop after each strip of iterations, to flush their sums or to run an epilogue across rows. */
static void emit_loop(emitter *e, int loop) {
    const nest *n = e->n;
    nest_int size = n->sizes[loop];
    bool is_across = loop == e->unrolled.row_loop && e->unrolled.epilogue == EPILOGUE_ACROSS;
    bool flushes = n->cascades && loop == n->loop_count - 1 && loop >= n->parallel_count;
    int strip = is_across ? e->unrolled.lanes : flushes ? CASCADE_STEPS * (has_partials(n) ? n->partials : 1) : 0;
    int step = e->unrolled.copies[loop] * (loop == e->vector_loop ? e->unrolled.lanes : 1);
    bool has_strips = strip && !(is_fixed(size) && size.value <= strip);
    const char *end = spell_int(e->a, size);

    LINE(e, "i64 i%d = 0;", loop);
    bool has_head = loop == e->vector_loop && e->unrolled.aligned_access != NO_ACCESS;
    if (has_head) {
        LINE(e, "i64 head = -(u64)a%d / sizeof *a%d %% L;", e->unrolled.aligned_access, e->unrolled.aligned_access);
        emit_pass(e, loop, "if (head) ", LANES_VARY, "head");
    }
    if (has_strips) {
        LINE(e, "ROLLED while (i%d < %s) {", loop, end);
        LINE(e, "i64 end%d = SMALLER(i%d + %d, %s);", loop, loop, strip, end);
        end = spell(e->a, "end%d", loop);
    }
    if (is_across) {
        LINE(e, "i64 first%d = i%d;", loop, loop);
        start_across(e);
    }
    if (!is_fixed(size) || size.value >= 2 * step || (has_strips && size.value >= step))
        emit_repeated_pass(e, loop, step, end);
    else if (size.value >= step)
        emit_pass(e, loop, "", step, end);
    if (!is_fixed(size) || has_head)
        emit_run_time_tail(e, loop, end);
    else if (size.value % step)
        emit_pass(e, loop, has_strips ? spell(e->a, "if (i%d < %s) ", loop, end) : "", (int)(size.value % step), end);
    if (flushes) flush_accumulators(e);
    if (is_across) emit_epilogue_across(e, end);
    if (has_strips) emit_line(e, "}");
}

static void emit_vector_types(emitter *e) {
    int lanes = e->unrolled.lanes, total_lanes = (int)smaller(lanes, e->machine->vector_bytes / 8);
    if (has_byte_lanes(e)) {
        LINE(e, "LANES(%d, vi8);", lanes);
        return;
    }
    LINE(e, "LANES(%d, %s);", lanes,
         e->machine->isa == ISA_AVX512 ? "u16"
         : e->unrolled.lane_bytes == 8 ? "vi64"
                                       : "vi32");
    if (e->n->cascades)
        LINE(e, "typedef f64 vtotal VECTOR(f64, %d); typedef f32 vrounded VECTOR(f32, %d);", total_lanes, total_lanes);
    const char *list = "0";
    for (int l = 1; l < lanes; l++) list = spell(e->a, "%s, %d", list, l);
    LINE(e, "const vi32 iota = {%s};", list);
}

void emit_nest(emitter *e) {
    const nest *n = e->n = interchanged(e->a, e->n, e->machine);
    e->vector_loop = n->vector_loop;
    e->unrolled = choose_unrolling(e->a, n, e->machine, e->tuning);
    place_instructions(e);
    choose_reciprocals(e);
    if (n->vector_loop != NO_LOOP) emit_vector_types(e);
    for (int i = 0; i < n->parameter_count; i++) LINE(e, "i64 p%d = parameters[%d];", i, i);
    for (int loop = 0; loop < n->parallel_count; loop++)
        if (!is_fixed(n->sizes[loop])) LINE(e, "if (p%d == 0) return;", n->sizes[loop].parameter);
    emit_pointers(e);
    start_later_prefetches(e);
    emit_body(e, NO_LOOP);
}

static void emit_whole(void *state) {
    emitter *e = state;
    emit_line(e, FUNCTION_HEAD);
    emit_nest(e);
    emit_line(e, "}");
}

void emit_function(text *out, const nest *n, const cpu_machine *machine) {
    failure f = {0};
    arena a = {.failure = &f};
    emitter e = {.n = n, .machine = machine, .tuning = &default_tuning, .a = &a, .out = out};
    if (!attempt(&f, emit_whole, &e)) out->failed = true;
    arena_free(&a);
}
