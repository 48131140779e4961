/* Chooses the lanes, and how many copies of each loop a pass covers, by a rough model of an out-of-order core.
 * Sizes that are parameters count at a fixed guess, so that equal nests give equal code. */
#include "kernels/cpu/emit/emitter.h"

enum {
    LATENCY = 4, /* cycles, of a float operation */
    WINDOW = 96, /* operations among which the core finds independent work */
    GUESSED_SIZE = 100,
    MAX_COPIES = 16,
    SHORT_LOOP = 16,
    CODE_BUDGET = 384,        /* statements in one pass, unless a single copy needs more */
    CODE_PER_DOUBLING = 1500, /* statements whose compile time is worth halving the run time */
};

typedef struct model {
    const nest *n;
    const cpu_machine *machine;
    int body_size, epilogue_size; /* instructions */
    int chain;                    /* the longest run of dependent instructions in the innermost loop */
    bool is_ordered;
    axis_set *user_loops; /* for each instruction, those of its users in the innermost loop */
} model;

static bool is_in_body(const nest *n, const nest_instruction *x) {
    return innermost(working_loops(n, x)) == n->loop_count - 1;
}

static int64_t size_of(const nest *n, int loop) {
    return is_fixed(n->sizes[loop]) ? n->sizes[loop].value : GUESSED_SIZE;
}

static model measure(arena *a, const nest *n, const cpu_machine *machine) {
    model m = {n, machine, .is_ordered = n->parallel_count < n->loop_count};
    m.user_loops = ARENA_NEW(a, axis_set, n->instruction_count);
    int *chains = ARENA_NEW(a, int, n->instruction_count);
    for (int id = 0; id < n->instruction_count; id++) {
        const nest_instruction *x = &n->instructions[id];
        m.epilogue_size += x->is_after && !is_reduction(x->op);
        if (!is_in_body(n, x)) continue;
        m.body_size++;
        for (int i = 0; i < 3; i++) {
            if (x->operands[i] == NO_INSTRUCTION) continue;
            chains[id] = (int)larger(chains[id], chains[x->operands[i]]);
            m.user_loops[x->operands[i]] |= x->loops;
        }
        chains[id] += !is_access(x) && x->op != NEST_BITCAST;
        m.chain = (int)larger(m.chain, chains[id]);
    }
    return m;
}

static int widest_lane(const nest *n, axis_set loops, bool after) {
    int bytes = 4;
    for (int id = 0; id < n->instruction_count; id++) {
        const nest_instruction *x = &n->instructions[id];
        if (working_loops(n, x) & loops && !(after && innermost(x->loops) >= n->parallel_count))
            bytes = (int)larger(bytes, lane_bytes(x->type));
    }
    return bytes;
}

/* Whether every vector is of bools, and moves to or from long contiguous rows of them. */
static bool fits_byte_lanes(const model *m) {
    const nest *n = m->n;
    for (int id = 0; id < n->instruction_count; id++) {
        const nest_instruction *x = &n->instructions[id];
        if (!has_axis(x->loops, n->vector_loop)) continue;
        if (x->type != LANE_BOOL || (is_access(x) && !is_exactly(n->accesses[x->immediate].strides[n->vector_loop], 1)))
            return false;
    }
    return !m->is_ordered && size_of(n, n->vector_loop) >= m->machine->vector_bytes;
}

static void choose_lanes(const model *m, blocking *b) {
    const nest *n = m->n;
    if (fits_byte_lanes(m)) {
        b->lane_bytes = 1;
        b->lanes = m->machine->vector_bytes;
        return;
    }
    b->lane_bytes = widest_lane(n, axis_bit(n->vector_loop), false);
    b->lanes = (int)smaller(m->machine->vector_bytes / b->lane_bytes, MAX_LANES);
    if (has_partials(n)) {
        b->lanes = (int)smaller(b->lanes, n->partials);
        b->copies[n->vector_loop] = n->partials / b->lanes;
    } else {
        while (b->lanes > 4 && size_of(n, n->vector_loop) <= b->lanes / 2) b->lanes /= 2;
    }
}

/* Copies of the last ordered loop do all their loads before any store, so none may read what another wrote. */
static bool may_copy_ordered_loop(const nest *n) {
    int last = n->loop_count - 1;
    for (int id = 0; id < n->instruction_count; id++) {
        const nest_instruction *x = &n->instructions[id];
        if (x->op != NEST_STORE || !has_axis(x->loops, last)) continue;
        const nest_access *stored = &n->accesses[x->immediate];
        if (x->operands[0] != NO_INSTRUCTION || is_exactly(stored->strides[last], 0)) return false;
        for (int i = 0; i < n->access_count; i++)
            if (i != x->immediate && n->accesses[i].pointer == stored->pointer) return false;
    }
    return true;
}

static bool may_copy(const nest *n, int loop) {
    return loop != n->vector_loop &&
           (loop < n->parallel_count || (loop == n->loop_count - 1 && may_copy_ordered_loop(n)));
}

static bool is_scattered(const nest *n, const nest_instruction *x) {
    if (!is_access(x) || !(x->loops & loop_bit(n->vector_loop))) return false;
    nest_int stride = n->accesses[x->immediate].strides[n->vector_loop];
    return !is_fixed(stride) || stride.value > 1 || stride.value < -1;
}

static bool is_tiled(const nest *n, const nest_instruction *x, int loop) {
    return loop != NO_LOOP && is_scattered(n, x) && x->operands[0] == NO_INSTRUCTION &&
           is_exactly(n->accesses[x->immediate].strides[loop], 1);
}

static void choose_tile(const model *m, blocking *b) {
    const nest *n = m->n;
    int best = 0, vectors = has_partials(n) ? b->copies[n->vector_loop] : 1;
    for (int loop = 0; loop < n->loop_count; loop++) {
        int width = b->lanes, gain = 0;
        while (width > 1 && smaller(width, size_of(n, loop)) * vectors * m->body_size > 2 * CODE_BUDGET) width /= 2;
        width = (int)smaller(width, size_of(n, loop));
        for (int id = 0; width > 1 && id < n->instruction_count; id++)
            if (is_tiled(n, &n->instructions[id], loop)) gain += is_in_body(n, &n->instructions[id]) ? 16 : 1;
        /* An access outside the ordered loops is not worth tying the rows to. */
        if (gain <= best || (gain < 16 && m->is_ordered && size_of(n, n->loop_count - 1) > SHORT_LOOP) ||
            !may_copy(n, loop))
            continue;
        if (b->tile_loop != NO_LOOP) b->copies[b->tile_loop] = 1;
        best = gain;
        b->tile_loop = loop;
        b->copies[loop] = width;
    }
}

static bool has_parallel_tile(const nest *n, const blocking *b) {
    return b->tile_loop != NO_LOOP && b->tile_loop < n->parallel_count;
}

static bool may_go_across(const model *m, const blocking *b) {
    const nest *n = m->n;
    int loop = b->row_loop;
    return has_partials(n) && loop != NO_LOOP && loop == n->parallel_count - 1 && b->tile_loop == NO_LOOP &&
           size_of(n, loop) >= 4 && widest_lane(n, axis_bit(loop), true) <= b->lane_bytes && !stores_in_order(n);
}

/* ---- The cost of a choice ---- */

typedef struct demand {
    double operations, memory; /* in halves of a cycle */
    int instructions, statements, accumulators, held;
} demand;

static int copies_of(const nest *n, const int *copies, axis_set loops) {
    int count = 1;
    for (int loop = 0; loop < n->loop_count; loop++) count *= has_axis(loops, loop) ? copies[loop] : 1;
    return count;
}

static demand demand_of(const model *m, const blocking *b, const int *copies) {
    const nest *n = m->n;
    demand d = {0};
    for (int id = 0; id < n->instruction_count; id++) {
        const nest_instruction *x = &n->instructions[id];
        if (!is_in_body(n, x)) continue;
        axis_set loops = working_loops(n, x), vector = loops & loop_bit(n->vector_loop);
        int count = copies_of(n, copies, loops);
        d.instructions += count;
        d.statements += count;
        if (accumulates(x)) d.accumulators += copies_of(n, copies, (loops & first_axes(n->parallel_count)) | vector);
        /* What every row uses stays in a register for all of them. */
        bool is_shared = m->user_loops[id] & ~loops & loop_bit(b->row_loop) && copies[b->row_loop] > 1;
        if (is_shared && !is_tiled(n, x, b->tile_loop)) d.held += copies_of(n, copies, vector);
        if (is_tiled(n, x, b->tile_loop)) {
            int rounds = __builtin_ctz((unsigned)b->lanes);
            d.operations += 2 * rounds * count;
            d.statements += rounds * count;
            d.held += copies_of(n, copies, vector | axis_bit(b->tile_loop));
        } else if (is_scattered(n, x)) {
            d.operations += b->lanes * count;
            d.statements += b->lanes * count;
        } else if (is_access(x)) {
            d.memory += (vector ? 2 : 1) * count;
        } else {
            bool is_slow = x->op == NEST_DIV || x->op == NEST_SQRT;
            d.operations += (x->op == NEST_CALL ? 100 : is_slow ? 12 : x->op != NEST_BITCAST) * count;
        }
    }
    return d;
}

static double larger_real(double a, double b) {
    return a > b ? a : b;
}

/* Cycles for one pass through the innermost parallel loop, with all that it holds. */
static double pass_cycles(const model *m, const blocking *b, const int *copies) {
    const nest *n = m->n;
    demand d = demand_of(m, b, copies);
    double cycles = larger_real(larger_real(d.operations, d.memory) / 2, (d.statements + 3) / 4.0);
    cycles = larger_real(cycles, (double)(m->chain * LATENCY * smaller(d.statements, WINDOW)) / WINDOW);
    cycles += (d.memory + 4) / 16;
    if (!m->is_ordered) return cycles;

    int last = n->loop_count - 1;
    if (d.accumulators) cycles = larger_real(cycles, LATENCY * (has_partials(n) ? 1.25 : 1.25 * copies[last]));
    cycles *= (double)size_of(n, last) / (copies[last] * (has_partials(n) ? b->lanes : 1));
    for (int loop = n->parallel_count; loop < last; loop++) cycles *= (double)size_of(n, loop);
    if (has_partials(n) && !may_go_across(m, b))
        cycles += (2 + m->epilogue_size) * copies_of(n, copies, first_axes(n->parallel_count)) / 2.0;
    return cycles + (has_partials(n) ? 16 + 2 * d.accumulators : 4 + d.accumulators);
}

/* A parallel loop's full passes, then its tail. */
typedef struct passes {
    int copies[2];
    double count[2];
} passes;

static passes passes_of(const model *m, const blocking *b, int loop) {
    if (loop == NO_LOOP || loop >= m->n->parallel_count) return (passes){{0}, {1, 0}};
    int copies = b->copies[loop];
    int64_t units = divide_up(size_of(m->n, loop), loop == m->n->vector_loop ? b->lanes : 1), full = units / copies;
    if (is_fixed(m->n->sizes[loop]))
        return (passes){{copies, (int)(units % copies)}, {(double)full, units % copies > 0}};
    return (passes){{copies, 1}, {((double)units - (copies - 1) / 2.0) / copies, (copies - 1) / 2.0}};
}

/* A chain that is far longer than the core's window is slow unless copies of it are interleaved. */
static double code_allowance(const model *m) {
    return m->chain * LATENCY > 2 * WINDOW ? 2.5 : 1;
}

static double cost_of(const model *m, const blocking *b) {
    const nest *n = m->n;
    passes rows = passes_of(m, b, b->row_loop), vectors = passes_of(m, b, n->vector_loop);
    double cycles = 0, statements = 0;
    for (int i = 0; i < 4; i++) {
        int copies[NEST_MAX_LOOPS], row = i / 2, vector = i % 2;
        if (rows.count[row] <= 0 || vectors.count[vector] <= 0) continue;
        memcpy(copies, b->copies, sizeof copies);
        if (rows.copies[row]) copies[b->row_loop] = rows.copies[row];
        if (vectors.copies[vector]) copies[n->vector_loop] = vectors.copies[vector];
        cycles += rows.count[row] * vectors.count[vector] * pass_cycles(m, b, copies);
        demand d = demand_of(m, b, copies);
        statements += d.statements + d.accumulators * 2;
    }
    if (b->row_loop != NO_LOOP) cycles /= (double)larger(size_of(n, b->row_loop), 1);
    if (has_parallel_tile(n, b) && b->tile_loop != b->row_loop) cycles /= b->copies[b->tile_loop];
    return cycles * (1 + statements / (code_allowance(m) * CODE_PER_DOUBLING));
}

static bool interleaves_rows(const model *m, const blocking *b) {
    return m->chain > 2 && b->tile_loop == NO_LOOP;
}

static bool fits(const model *m, const blocking *b) {
    const nest *n = m->n;
    demand d = demand_of(m, b, b->copies);
    int vectors = n->vector_loop == NO_LOOP ? 1 : b->copies[n->vector_loop];
    int interleaved = vectors == 1 && interleaves_rows(m, b) ? d.instructions / m->body_size : vectors;
    int working = m->chain > 2 ? interleaved * (m->chain > 8 ? 5 : 3) : m->chain * (m->is_ordered ? 1 : vectors);
    return d.statements <= code_allowance(m) * CODE_BUDGET &&
           d.accumulators + d.held + working <= m->machine->vector_registers;
}

/* Where memory is the limit, more rows are only more streams for the hardware to follow. */
static int most_rows(const model *m, const blocking *b, int loop) {
    const nest *n = m->n;
    int64_t length = n->vector_loop == NO_LOOP ? 1 : size_of(n, n->vector_loop);
    if (!m->is_ordered && length > 2 * b->lanes) return size_of(n, loop) <= 4 ? 4 : 2;
    if (has_partials(n)) {
        if (length < 4 * b->lanes) return b->lanes;
        bool streams = length >= 8 * b->lanes && n->loop_count == n->parallel_count + 1 &&
                       size_of(n, loop) > m->machine->l1_bytes / 2 / b->lane_bytes / length;
        return (int)smaller(streams ? 4 : 8, b->lanes);
    }
    return MAX_COPIES;
}

static bool allows_rows(const model *m, const blocking *b, int loop, int rows) {
    const nest *n = m->n;
    if (rows > size_of(n, loop) || rows > most_rows(m, b, loop)) return false;
    if (has_partials(n) && rows & (rows - 1) && !is_exactly(n->sizes[loop], rows)) return false;
    for (int i = 0; i < n->access_count; i++) /* each row would take a general register */
        if (rows > 8 && !is_fixed(n->accesses[i].strides[loop])) return false;
    return true;
}

/* Replaces `best` by `b` with some number of vectors, if that is cheaper. */
static void try_vectors(const model *m, blocking b, blocking *best, double *least) {
    const nest *n = m->n;
    bool is_free = n->vector_loop != NO_LOOP && !has_partials(n);
    int most =
        !is_free ? 1 : (int)smaller(divide_up(size_of(n, n->vector_loop), b.lanes), m->is_ordered ? MAX_COPIES : 4);
    for (int vectors = 1; vectors <= most; vectors++) {
        if (is_free) b.copies[n->vector_loop] = vectors;
        if (!fits(m, &b)) return;
        double cost = cost_of(m, &b);
        if (cost < *least) *least = cost, *best = b;
    }
}

static void choose_copies(const model *m, blocking *best) {
    const nest *n = m->n;
    int last_row = n->parallel_count - 1 - (n->vector_loop == n->parallel_count - 1);
    best->row_loop = has_parallel_tile(n, best) ? best->tile_loop : last_row < 0 ? NO_LOOP : last_row;
    const blocking start = *best;
    double least = cost_of(m, best);
    try_vectors(m, start, best, &least);
    for (int loop = last_row; loop >= 0; loop--) {
        blocking b = start;
        b.row_loop = loop;
        for (int rows = 2; loop != start.tile_loop && rows <= MAX_COPIES; rows++) {
            b.copies[loop] = rows;
            if (allows_rows(m, &b, loop, rows)) try_vectors(m, b, best, &least);
        }
    }
}

static void unroll_short_loop(const model *m, blocking *b) {
    const nest *n = m->n;
    int last = n->loop_count - 1;
    if (!m->is_ordered || last == b->tile_loop || !is_fixed(n->sizes[last]) || size_of(n, last) > SHORT_LOOP ||
        !may_copy(n, last))
        return;
    if (demand_of(m, b, b->copies).statements * size_of(n, last) <= CODE_BUDGET / 2)
        b->copies[last] = (int)larger(size_of(n, last), 1);
}

static epilogue_form choose_epilogue(const model *m, const blocking *b) {
    const nest *n = m->n;
    int loop = b->row_loop;
    if (loop == NO_LOOP || !m->is_ordered || has_parallel_tile(n, b) || stores_in_order(n)) return EPILOGUE_COPIED;
    if (may_go_across(m, b)) return EPILOGUE_ACROSS;
    int copies = copies_of(n, b->copies, first_axes(n->parallel_count));
    return b->copies[loop] > 1 && m->epilogue_size > 6 && copies * m->epilogue_size > CODE_BUDGET / 4 ? EPILOGUE_ROLLED
                                                                                                      : EPILOGUE_COPIED;
}

static bool moves_in_step(const nest *n, const nest_access *a, int lanes) {
    for (int loop = 0; loop < n->vector_loop; loop++)
        if (!is_fixed(a->strides[loop]) || a->strides[loop].value % lanes) return false;
    return is_exactly(a->strides[n->vector_loop], 1) && dtype_bytes(a->dtype) * lanes == CACHE_LINE;
}

/* In rows that are cut out of wider, aligned ones, each vector is likely to straddle two cache lines. Where memory
 * is the limit, it pays to align those accesses that are most in need of it. */
static int choose_aligned_access(const model *m, const blocking *b) {
    const nest *n = m->n;
    int best = NO_ACCESS, most = 0;
    if (m->is_ordered || n->vector_loop < 1 || b->tile_loop != NO_LOOP || m->body_size > 2 * SHORT_LOOP ||
        !is_fixed(n->sizes[n->vector_loop]) || size_of(n, n->vector_loop) < 12 * b->lanes ||
        size_of(n, n->vector_loop) % b->lanes == 0)
        return best;
    for (int id = 0; id < n->instruction_count; id++) {
        const nest_instruction *x = &n->instructions[id];
        if (!is_access(x) || !has_axis(x->loops, n->vector_loop - 1)) continue;
        const nest_access *a = &n->accesses[x->immediate];
        int gain = x->op == NEST_STORE;
        for (int i = 0; i < n->access_count; i++)
            gain += n->accesses[i].pointer == a->pointer && (n->accesses[i].offset - a->offset) % b->lanes == 0;
        if (gain >= most && moves_in_step(n, a, b->lanes)) most = gain, best = (int)x->immediate;
    }
    return best;
}

blocking choose_blocking(arena *a, const nest *n, const cpu_machine *machine) {
    blocking b = {.lanes = 1, .row_loop = NO_LOOP, .tile_loop = NO_LOOP, .aligned_access = NO_ACCESS};
    for (int loop = 0; loop < NEST_MAX_LOOPS; loop++) b.copies[loop] = 1;
    if (n->loop_count == 0) return b;
    model m = measure(a, n, machine);
    if (n->vector_loop != NO_LOOP) {
        choose_lanes(&m, &b);
        choose_tile(&m, &b);
    }
    b.aligned_access = choose_aligned_access(&m, &b);
    if (b.aligned_access == NO_ACCESS)
        choose_copies(&m, &b);
    else
        b.copies[n->vector_loop] = 2;
    unroll_short_loop(&m, &b);
    b.epilogue = choose_epilogue(&m, &b);
    b.interleaves_rows = interleaves_rows(&m, &b);
    return b;
}
