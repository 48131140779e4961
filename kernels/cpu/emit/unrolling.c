/* Chooses a nest's lanes, and how many copies of each loop a pass covers, by a rough model of an out-of-order core.
 *
 * The lanes come first, and then the loop to transpose, if any. Then every number of rows and vectors that fits the
 * registers is priced, and the cheapest wins. Sizes that are parameters count at a fixed guess, so that equal nests
 * give equal code. */
#include <math.h>

#include "kernels/cpu/emit/emitter.h"

typedef struct model {
    const nest *n;
    const cpu_machine *machine;
    const tuning *t;
    int body_size, epilogue_size; /* instructions */
    int chain;                    /* the longest run of dependent instructions in the innermost loop */
    bool is_ordered;
    axis_set *consumer_loops; /* for each instruction, those of its consumers in the innermost loop */
} model;

static bool is_in_body(const nest *n, const nest_instruction *x) {
    return innermost(working_loops(n, x)) == n->loop_count - 1;
}

static int64_t size_of(const model *m, int loop) {
    return is_fixed(m->n->sizes[loop]) ? m->n->sizes[loop].value : m->t->guessed_loop_size;
}

static nest_int access_stride(const nest *n, const nest_instruction *access, int loop) {
    return n->accesses[access->immediate].strides[loop];
}

static model measure(arena *a, const nest *n, const cpu_machine *machine, const tuning *t) {
    model m = {n, machine, t, .is_ordered = n->parallel_count < n->loop_count};
    m.consumer_loops = ARENA_NEW(a, axis_set, n->instruction_count);
    int *chains = ARENA_NEW(a, int, n->instruction_count);
    for (int id = 0; id < n->instruction_count; id++) {
        const nest_instruction *x = &n->instructions[id];
        m.epilogue_size += x->is_after && !is_reduction(x->op);
        if (!is_in_body(n, x)) continue;
        m.body_size++;
        for (int i = 0; i < COUNT_OF(x->operands); i++) {
            if (x->operands[i] == NO_INSTRUCTION) continue;
            chains[id] = (int)larger(chains[id], chains[x->operands[i]]);
            m.consumer_loops[x->operands[i]] |= x->loops;
        }
        chains[id] += !is_access(x) && x->op != NEST_BITCAST;
        m.chain = (int)larger(m.chain, chains[id]);
    }
    return m;
}

/* ---- Lanes ---- */

/* In bytes, among the instructions that work in one of `loops`. */
static int widest_lane(const nest *n, axis_set loops, bool skips_ordered) {
    int bytes = sizeof(float);
    for (int id = 0; id < n->instruction_count; id++) {
        const nest_instruction *x = &n->instructions[id];
        if (skips_ordered && innermost(x->loops) >= n->parallel_count) continue;
        if (working_loops(n, x) & loops) bytes = (int)larger(bytes, lane_bytes(x->type));
    }
    return bytes;
}

/* Whether every vector is of bools, and moves to or from long contiguous rows of them. */
static bool fits_byte_lanes(const model *m) {
    const nest *n = m->n;
    for (int id = 0; id < n->instruction_count; id++) {
        const nest_instruction *x = &n->instructions[id];
        if (!has_axis(x->loops, n->vector_loop)) continue;
        bool is_strided = is_access(x) && !is_exactly(access_stride(n, x, n->vector_loop), 1);
        if (x->type != LANE_BOOL || is_strided) return false;
    }
    return !m->is_ordered && size_of(m, n->vector_loop) >= m->machine->vector_bytes;
}

static void choose_lanes(const model *m, unrolling *u) {
    enum { LEAST_LANES = 4 }; /* of floats, they fill the narrowest register */
    const nest *n = m->n;
    if (fits_byte_lanes(m)) {
        u->lane_bytes = 1;
        u->lanes = m->machine->vector_bytes;
        return;
    }
    u->lane_bytes = widest_lane(n, axis_bit(n->vector_loop), false);
    u->lanes = (int)smaller(m->machine->vector_bytes / u->lane_bytes, MAX_LANES);
    if (has_partials(n)) {
        u->lanes = (int)smaller(u->lanes, n->partials);
        u->copies[n->vector_loop] = n->partials / u->lanes;
    } else {
        while (u->lanes > LEAST_LANES && size_of(m, n->vector_loop) <= u->lanes / 2) u->lanes /= 2;
    }
}

/* ---- What may be unrolled ---- */

static bool shares_its_pointer(const nest *n, int access) {
    for (int other = 0; other < n->access_count; other++)
        if (other != access && n->accesses[other].pointer == n->accesses[access].pointer) return true;
    return false;
}

/* Copies of the last ordered loop do all their loads before any store, so none may read what another wrote. */
static bool may_unroll_ordered_loop(const nest *n) {
    int last = n->loop_count - 1;
    for (int id = 0; id < n->instruction_count; id++) {
        const nest_instruction *x = &n->instructions[id];
        if (x->op != NEST_STORE || !has_axis(x->loops, last)) continue;
        bool may_collide = x->operands[0] != NO_INSTRUCTION || is_exactly(access_stride(n, x, last), 0);
        if (may_collide || shares_its_pointer(n, (int)x->immediate)) return false;
    }
    return true;
}

static bool may_unroll(const nest *n, int loop) {
    if (loop == n->vector_loop) return false;
    return loop < n->parallel_count || (loop == n->loop_count - 1 && may_unroll_ordered_loop(n));
}

/* ---- Transposing ---- */

/* Whether it is an access whose lanes are not adjacent. */
static bool is_scattered(const nest *n, const nest_instruction *x) {
    if (!is_access(x) || !(x->loops & loop_bit(n->vector_loop))) return false;
    nest_int stride = access_stride(n, x, n->vector_loop);
    return !is_fixed(stride) || stride.value > 1 || stride.value < -1;
}

/* Whether its copies along `loop` are adjacent instead, so that it can move whole vectors and transpose them. */
static bool is_transposed(const nest *n, const nest_instruction *x, int loop) {
    return loop != NO_LOOP && is_scattered(n, x) && x->operands[0] == NO_INSTRUCTION &&
           is_exactly(access_stride(n, x, loop), 1);
}

/* As many copies as there are lanes, unless the loop is shorter or the code would be too long. */
static int transposed_copies(const model *m, const unrolling *u, int loop) {
    int vectors = has_partials(m->n) ? u->copies[m->n->vector_loop] : 1, copies = u->lanes;
    int64_t size = size_of(m, loop), statements_a_copy = (int64_t)vectors * m->body_size;
    while (copies > 1 && smaller(copies, size) * statements_a_copy > m->t->most_transposing_statements) copies /= 2;
    return (int)smaller(copies, size);
}

/* The accesses that would no longer go a lane at a time. Those in the innermost loop count for more. */
static int transposing_gain(const model *m, int loop) {
    const nest *n = m->n;
    int gain = 0;
    for (const nest_instruction *x = n->instructions; x < n->instructions + n->instruction_count; x++)
        if (is_transposed(n, x, loop)) gain += is_in_body(n, x) ? m->t->innermost_access_weight : 1;
    /* An access outside long ordered loops is not worth tying the rows to. */
    bool has_long_ordered_loop = m->is_ordered && size_of(m, n->loop_count - 1) > m->t->short_loop_size;
    return has_long_ordered_loop && gain < m->t->innermost_access_weight ? 0 : gain;
}

static void choose_transposed_loop(const model *m, unrolling *u) {
    int best_gain = 0;
    for (int loop = 0; loop < m->n->loop_count; loop++) {
        int gain = transposing_gain(m, loop);
        if (gain <= best_gain || transposed_copies(m, u, loop) <= 1 || !may_unroll(m->n, loop)) continue;
        best_gain = gain;
        u->transposed_loop = loop;
    }
    if (best_gain) u->copies[u->transposed_loop] = transposed_copies(m, u, u->transposed_loop);
}

static bool transposes_parallel_loop(const nest *n, const unrolling *u) {
    return u->transposed_loop != NO_LOOP && u->transposed_loop < n->parallel_count;
}

/* Whether the results of adjacent rows can be gathered into one vector, for the epilogue to run on. */
static bool may_go_across(const model *m, const unrolling *u) {
    const nest *n = m->n;
    int rows = u->row_loop;
    bool has_adjacent_rows = rows != NO_LOOP && rows == n->parallel_count - 1 && u->transposed_loop == NO_LOOP;
    if (!has_partials(n) || !has_adjacent_rows || stores_in_order(n)) return false;
    return size_of(m, rows) >= m->t->least_rows_across && widest_lane(n, axis_bit(rows), true) <= u->lane_bytes;
}

/* ---- What one pass through the innermost loop takes ---- */

typedef struct demand {
    double arithmetic, memory; /* in issue slots */
    int instructions;          /* of the nest, counting each copy */
    int statements;            /* of C */
    int accumulators, held;    /* vector registers: of running results, and of values that wait for their consumers */
} demand;

static int copies_of(const nest *n, const int *copies, axis_set loops) {
    int count = 1;
    for (int loop = 0; loop < n->loop_count; loop++) count *= has_axis(loops, loop) ? copies[loop] : 1;
    return count;
}

static int arithmetic_slots(const tuning *t, nest_op op) {
    switch (op) {
    case NEST_BITCAST: return 0;
    case NEST_CALL: return t->math_call_slots;
    case NEST_DIV:
    case NEST_SQRT: return t->division_slots;
    default: return 1;
    }
}

static void add_demand(const model *m, const unrolling *u, const int *copies, int id, demand *d) {
    const nest *n = m->n;
    const nest_instruction *x = &n->instructions[id];
    axis_set loops = working_loops(n, x), vector = loops & loop_bit(n->vector_loop);
    int count = copies_of(n, copies, loops);
    d->instructions += count;
    d->statements += count;
    if (accumulates(x)) d->accumulators += copies_of(n, copies, (loops & first_axes(n->parallel_count)) | vector);
    if (is_transposed(n, x, u->transposed_loop)) {
        int shuffles = __builtin_ctz((unsigned)u->lanes) * count;
        d->arithmetic += m->t->shuffle_slots * shuffles;
        d->statements += shuffles;
        d->held += copies_of(n, copies, vector | axis_bit(u->transposed_loop));
        return;
    }
    bool is_shared_by_rows = m->consumer_loops[id] & ~loops & loop_bit(u->row_loop) && copies[u->row_loop] > 1;
    if (is_shared_by_rows) d->held += copies_of(n, copies, vector);
    if (is_scattered(n, x)) {
        d->arithmetic += u->lanes * count;
        d->statements += u->lanes * count;
    } else if (is_access(x)) {
        d->memory += (vector ? m->t->vector_access_slots : 1) * count;
    } else {
        d->arithmetic += arithmetic_slots(m->t, x->op) * count;
    }
}

static demand demand_of(const model *m, const unrolling *u, const int *copies) {
    demand d = {0};
    for (int id = 0; id < m->n->instruction_count; id++)
        if (is_in_body(m->n, &m->n->instructions[id])) add_demand(m, u, copies, id, &d);
    return d;
}

/* It lasts as long as the tightest of three limits allows, and a little longer for each access. */
static double innermost_cycles(const model *m, demand d) {
    const tuning *t = m->t;
    double executing = fmax(d.arithmetic, d.memory) / t->slots_a_cycle;
    double decoding = (d.statements + t->loop_statements) / t->statements_a_cycle;
    int64_t statements_in_window = smaller(d.statements, t->reorder_window);
    double waiting = (double)(statements_in_window * m->chain * t->float_latency) / t->reorder_window;
    return fmax(fmax(executing, decoding), waiting) + (d.memory * t->stall_a_memory_slot + t->stall_a_pass);
}

/* ---- The cost of a choice ---- */

/* Starting the accumulators before the ordered loops, and finishing them after. */
static double accumulator_cycles(const model *m, demand d) {
    if (has_partials(m->n)) return m->t->partials_setup_cycles + m->t->cycles_a_partial * d.accumulators;
    return m->t->accumulator_setup_cycles + d.accumulators;
}

/* One pass through the innermost parallel loop, with the ordered loops that it holds. */
static double pass_cycles(const model *m, const unrolling *u, const int *copies) {
    const nest *n = m->n;
    const tuning *t = m->t;
    demand d = demand_of(m, u, copies);
    double cycles = innermost_cycles(m, d);
    if (!m->is_ordered) return cycles;

    int last = n->loop_count - 1, additions_in_a_row = has_partials(n) ? 1 : copies[last];
    if (d.accumulators) cycles = fmax(cycles, t->accumulation_cycles * additions_in_a_row);
    cycles *= (double)size_of(m, last) / (copies[last] * (has_partials(n) ? u->lanes : 1));
    for (int loop = n->parallel_count; loop < last; loop++) cycles *= (double)size_of(m, loop);
    if (has_partials(n) && !may_go_across(m, u)) { /* each row has an epilogue of its own, on scalars */
        int rows = copies_of(n, copies, first_axes(n->parallel_count));
        cycles += (t->row_result_slots + m->epilogue_size) * rows / t->slots_a_cycle;
    }
    return cycles + accumulator_cycles(m, d);
}

/* So many passes that each cover so many copies. With no copies, the loop is absent or ordered. */
typedef struct passes {
    int copies;
    double count;
} passes;

enum { FULL, TAIL, PASS_KINDS };

/* The tail of a loop whose size is a parameter goes one copy at a time, and on average is half a pass. */
static passes passes_of(const model *m, const unrolling *u, int loop, int kind) {
    if (loop == NO_LOOP || loop >= m->n->parallel_count) return (passes){0, kind == FULL};
    int copies = u->copies[loop];
    int64_t all = divide_up(size_of(m, loop), loop == m->n->vector_loop ? u->lanes : 1);
    if (is_fixed(m->n->sizes[loop])) {
        int64_t full_passes = all / copies, rest = all % copies;
        return kind == FULL ? (passes){copies, (double)full_passes} : (passes){(int)rest, rest > 0};
    }
    double rest = (copies - 1) / 2.0;
    return kind == FULL ? (passes){copies, ((double)all - rest) / copies} : (passes){1, rest};
}

/* A chain that is far longer than the core's window is slow unless copies of it are interleaved. */
static double code_allowance(const model *m) {
    return m->chain > m->t->overlong_chain ? m->t->overlong_chain_allowance : 1;
}

/* The cycles for one row, with a surcharge for the time that the code takes to compile. */
static double cost_of(const model *m, const unrolling *u) {
    const nest *n = m->n;
    double cycles = 0, statements = 0;
    for (int row_kind = FULL; row_kind < PASS_KINDS; row_kind++)
        for (int vector_kind = FULL; vector_kind < PASS_KINDS; vector_kind++) {
            passes rows = passes_of(m, u, u->row_loop, row_kind);
            passes vectors = passes_of(m, u, n->vector_loop, vector_kind);
            if (rows.count <= 0 || vectors.count <= 0) continue;
            int copies[NEST_MAX_LOOPS];
            memcpy(copies, u->copies, sizeof copies);
            if (rows.copies) copies[u->row_loop] = rows.copies;
            if (vectors.copies) copies[n->vector_loop] = vectors.copies;
            cycles += rows.count * vectors.count * pass_cycles(m, u, copies);
            demand d = demand_of(m, u, copies);
            statements += d.statements + 2 * d.accumulators; /* each is started, and finished */
        }
    if (u->row_loop != NO_LOOP) cycles /= (double)larger(size_of(m, u->row_loop), 1);
    bool covers_further_rows = transposes_parallel_loop(n, u) && u->transposed_loop != u->row_loop;
    if (covers_further_rows) cycles /= u->copies[u->transposed_loop];
    return cycles * (1 + statements / (code_allowance(m) * m->t->statements_worth_a_doubling));
}

/* ---- What fits ---- */

static bool interleaves_rows(const model *m, const unrolling *u) {
    return m->chain > m->t->trivial_chain && u->transposed_loop == NO_LOOP;
}

/* For values that live only within their chain. */
static int working_registers(const model *m, const unrolling *u, demand d) {
    const tuning *t = m->t;
    int vectors = m->n->vector_loop == NO_LOOP ? 1 : u->copies[m->n->vector_loop];
    if (m->chain <= t->trivial_chain) return m->chain * (m->is_ordered ? 1 : vectors);
    int chains_at_once = vectors == 1 && interleaves_rows(m, u) ? d.instructions / m->body_size : vectors;
    return chains_at_once * (m->chain > t->long_chain ? t->long_chain_registers : t->chain_registers);
}

static bool fits(const model *m, const unrolling *u) {
    demand d = demand_of(m, u, u->copies);
    return d.statements <= code_allowance(m) * m->t->most_pass_statements &&
           d.accumulators + d.held + working_registers(m, u, d) <= m->machine->vector_registers;
}

/* Rows that are each reduced to one result. Short ones fill a vector with their results. */
static int most_reduced_rows(const model *m, const unrolling *u, int loop) {
    const nest *n = m->n;
    const tuning *t = m->t;
    int64_t length = size_of(m, n->vector_loop), vectors = length / u->lanes;
    if (vectors < t->short_reduced_row_vectors) return u->lanes;
    bool has_long_rows = vectors >= t->long_row_vectors && n->loop_count == n->parallel_count + 1;
    int64_t cached_rows = (int64_t)(t->cached_rows_share * (double)m->machine->l1_bytes) / u->lane_bytes / length;
    if (!has_long_rows || size_of(m, loop) <= cached_rows) return (int)smaller(t->most_reduced_rows, u->lanes);
    bool is_one_stream = is_fixed(n->sizes[n->vector_loop]) && vectors >= t->lone_row_vectors &&
                         m->body_size <= t->lone_row_instructions;
    for (int i = 0; i < n->access_count; i++) is_one_stream &= !n->accesses[i].streams;
    return is_one_stream ? 1 : (int)smaller(t->most_streamed_reduced_rows, u->lanes);
}

/* Where memory is the limit, more rows are only more streams for the hardware to follow. */
static int most_rows(const model *m, const unrolling *u, int loop) {
    const nest *n = m->n;
    const tuning *t = m->t;
    if (has_partials(n)) return most_reduced_rows(m, u, loop);
    int64_t length = n->vector_loop == NO_LOOP ? 1 : size_of(m, n->vector_loop);
    bool streams = !m->is_ordered && length > t->short_row_vectors * u->lanes;
    if (!streams) return t->most_copies;
    return (int)(size_of(m, loop) <= t->longest_jammed_loop ? t->longest_jammed_loop : t->most_pointwise_rows);
}

static bool has_fixed_strides(const nest *n, int loop) {
    for (int i = 0; i < n->access_count; i++)
        if (!is_fixed(n->accesses[i].strides[loop])) return false;
    return true;
}

static bool allows_rows(const model *m, const unrolling *u, int loop, int rows) {
    const nest *n = m->n;
    if (rows > size_of(m, loop) || rows > most_rows(m, u, loop)) return false;
    bool fills_vectors_evenly = !(rows & (rows - 1)) || is_exactly(n->sizes[loop], rows);
    if (has_partials(n) && !fills_vectors_evenly) return false;
    return rows <= m->t->most_addressed_rows || has_fixed_strides(n, loop);
}

/* ---- The search ---- */

typedef struct priced {
    unrolling unrolling;
    double cost;
} priced;

/* Replaces `best` by `u` with some number of vectors, if that is cheaper. Partial results have fixed that number. */
static void try_vectors(const model *m, unrolling u, priced *best) {
    const nest *n = m->n;
    bool is_free = n->vector_loop != NO_LOOP && !has_partials(n);
    int64_t most = m->is_ordered ? m->t->most_copies : m->t->most_pointwise_vectors;
    most = is_free ? smaller(most, divide_up(size_of(m, n->vector_loop), u.lanes)) : 1;
    for (int vectors = 1; vectors <= most; vectors++) {
        if (is_free) u.copies[n->vector_loop] = vectors;
        if (!fits(m, &u)) return;
        double cost = cost_of(m, &u);
        if (cost < best->cost) *best = (priced){u, cost};
    }
}

static unrolling with_cheapest_copies(const model *m, unrolling start) {
    const nest *n = m->n;
    int last_row = n->parallel_count - 1 - (n->vector_loop == n->parallel_count - 1);
    if (last_row >= 0) start.row_loop = last_row;
    if (transposes_parallel_loop(n, &start)) start.row_loop = start.transposed_loop;
    priced best = {start, cost_of(m, &start)};
    try_vectors(m, start, &best);
    for (int loop = last_row; loop >= 0; loop--) {
        if (loop == start.transposed_loop) continue;
        unrolling u = start;
        u.row_loop = loop;
        for (int rows = 2; rows <= m->t->most_copies; rows++) {
            u.copies[loop] = rows;
            if (allows_rows(m, &u, loop, rows)) try_vectors(m, u, &best);
        }
    }
    return best.unrolling;
}

/* ---- Aligning ---- */

/* Whether its vectors are whole cache lines, and every row starts at the same place in one. */
static bool rows_start_alike(const nest *n, const nest_access *a, int lanes) {
    for (int loop = 0; loop < n->vector_loop; loop++)
        if (!is_fixed(a->strides[loop]) || a->strides[loop].value % lanes) return false;
    return is_exactly(a->strides[n->vector_loop], 1) && dtype_bytes(a->dtype) * lanes == CACHE_LINE;
}

/* In rows that are cut out of wider, aligned ones, each vector is likely to straddle two cache lines. That matters
 * where memory is the limit. */
static bool repays_aligning(const model *m, const unrolling *u) {
    const nest *n = m->n;
    bool is_plain_rows = !m->is_ordered && n->vector_loop > 0 && u->transposed_loop == NO_LOOP;
    if (!is_plain_rows || !is_fixed(n->sizes[n->vector_loop])) return false;
    int64_t length = size_of(m, n->vector_loop);
    bool is_long = length >= m->t->least_aligned_row_vectors * u->lanes, is_cut_out = length % u->lanes != 0;
    return is_long && is_cut_out && m->body_size <= m->t->memory_bound_instructions;
}

/* The accesses that aligning this one would align. A store counts twice. */
static int aligning_gain(const nest *n, const nest_instruction *access, int lanes) {
    const nest_access *a = &n->accesses[access->immediate];
    int gain = access->op == NEST_STORE;
    for (const nest_access *other = n->accesses; other < n->accesses + n->access_count; other++)
        gain += other->pointer == a->pointer && (other->offset - a->offset) % lanes == 0;
    return gain;
}

static int choose_aligned_access(const model *m, const unrolling *u) {
    const nest *n = m->n;
    if (!repays_aligning(m, u)) return NO_ACCESS;
    int best = NO_ACCESS, best_gain = 0;
    for (const nest_instruction *x = n->instructions; x < n->instructions + n->instruction_count; x++) {
        bool moves_with_rows = is_access(x) && has_axis(x->loops, n->vector_loop - 1);
        if (!moves_with_rows || !rows_start_alike(n, &n->accesses[x->immediate], u->lanes)) continue;
        int gain = aligning_gain(n, x, u->lanes);
        if (gain >= best_gain) best_gain = gain, best = (int)x->immediate;
    }
    return best;
}

/* ---- Finishing ---- */

static bool unrolls_last_loop_whole(const model *m, const unrolling *u) {
    const nest *n = m->n;
    int last = n->loop_count - 1;
    bool is_short = is_fixed(n->sizes[last]) && size_of(m, last) <= m->t->short_loop_size;
    if (!m->is_ordered || !is_short || last == u->transposed_loop || !may_unroll(n, last)) return false;
    return demand_of(m, u, u->copies).statements * size_of(m, last) <= m->t->most_short_loop_statements;
}

static epilogue_form choose_epilogue(const model *m, const unrolling *u) {
    const nest *n = m->n;
    bool has_choice = u->row_loop != NO_LOOP && m->is_ordered && !transposes_parallel_loop(n, u) && !stores_in_order(n);
    if (!has_choice) return EPILOGUE_COPIED;
    if (may_go_across(m, u)) return EPILOGUE_ACROSS;
    int statements = copies_of(n, u->copies, first_axes(n->parallel_count)) * m->epilogue_size;
    bool is_long = m->epilogue_size > m->t->short_epilogue && statements > m->t->most_epilogue_statements;
    return u->copies[u->row_loop] > 1 && is_long ? EPILOGUE_ROLLED : EPILOGUE_COPIED;
}

unrolling choose_unrolling(arena *a, const nest *n, const cpu_machine *machine, const tuning *t) {
    unrolling u = {.lanes = 1, .row_loop = NO_LOOP, .transposed_loop = NO_LOOP, .aligned_access = NO_ACCESS};
    for (int loop = 0; loop < NEST_MAX_LOOPS; loop++) u.copies[loop] = 1;
    if (n->loop_count == 0) return u;
    model m = measure(a, n, machine, t);
    if (n->vector_loop != NO_LOOP) {
        choose_lanes(&m, &u);
        choose_transposed_loop(&m, &u);
    }
    u.aligned_access = choose_aligned_access(&m, &u);
    if (u.aligned_access == NO_ACCESS)
        u = with_cheapest_copies(&m, u);
    else
        u.copies[n->vector_loop] = t->aligned_pass_vectors;
    int last = n->loop_count - 1;
    if (unrolls_last_loop_whole(&m, &u)) u.copies[last] = (int)larger(size_of(&m, last), 1);
    u.epilogue = choose_epilogue(&m, &u);
    u.interleaves_rows = interleaves_rows(&m, &u);
    return u;
}
