/* Kernels that give each loop's iterations to lanes: maps, reductions, scans and scatters. A work-item's `slot` numbers
 * it among the lanes of the parallel loops, and its `rank` among those of the ordered ones. */
#include "kernels/opencl/writer.h"

#define EACH_REDUCTION(w, id, x) EACH_INSTRUCTION(w, id, x) if (is_reduction(x->op))

static int rank_count(const writer *w) {
    return lanes_of(w->s, ordered_loops(w->n));
}

static int slot_count(const writer *w) {
    return lanes_of(w->s, ~ordered_loops(w->n));
}

/* The work-item's number among the lanes of these loops. */
static const char *spell_lane(const writer *w, axis_set loops) {
    const char *lane = NULL;
    for (int d = GROUP_DIMENSIONS - 1; d >= 0; d--) {
        if (w->s->group_loops[d] == NO_LOOP || !has_axis(loops, w->s->group_loops[d])) continue;
        const char *own = spell(w->a, "(i32)get_local_id(%d)", d);
        lane = lane ? spell(w->a, "(%s * %d + %s)", lane, w->s->group[d], own) : own;
    }
    return lane ? lane : "0";
}

static void write_parallel_index(writer *w, int loop) {
    nest_int size = w->n->sizes[loop];
    int lanes = lanes_of(w->s, axis_bit(loop));
    write_group_start(w, spell(w->a, "i%d", loop), spell_index(w, size), lanes);
    if (lanes == 1) return;
    WRITE(w, "i%d += %s;", loop, spell_lane(w, axis_bit(loop)));
    if (!is_fixed(size) || size.value % lanes) WRITE(w, "is_live &= i%d < %s;", loop, spell_index(w, size));
}

/* Neighbouring groups take neighbouring memory. */
static void write_parallel_indices(writer *w) {
    int contiguous = w->s->group_loops[0];
    if (contiguous != NO_LOOP && contiguous < w->n->parallel_count) write_parallel_index(w, contiguous);
    for (int loop = w->n->parallel_count - 1; loop >= 0; loop--)
        if (loop != contiguous) write_parallel_index(w, loop);
}

static bool is_cascaded(const writer *w, const nest_instruction *x) {
    return w->s->cascades && (x->op == NEST_SUM || x->op == NEST_DOT) && (x->type == LANE_F32 || x->type == LANE_F64);
}

static void write_body(writer *w) {
    bool *selected = new_selection(w);
    EACH_INSTRUCTION(w, id, x) {
        selected[id] |= x->op == NEST_STORE && runs_in_order(w->n, x);
        for (int k = 0; k < 2 && is_reduction(x->op); k++)
            if (x->operands[k] != NO_INSTRUCTION) selected[x->operands[k]] = true;
    }
    write_selection(w, selected);
    EACH_REDUCTION(w, id, x) write_accumulation(w, id);
}

static void write_ordered_loops(writer *w) {
    const nest *n = w->n;
    bool cascades = false;
    WRITE(w, "if (is_live) {");
    EACH_INSTRUCTION(w, id, x) {
        if (is_cascaded(w, x)) WRITE(w, "%s total%d = 0;", spell_type(x->type), id);
        cascades |= is_cascaded(w, x);
    }
    if (cascades) WRITE(w, "u32 steps = 0;");
    for (int loop = n->parallel_count; loop < n->loop_count; loop++) {
        int lanes = lanes_of(w->s, axis_bit(loop)), parts = loop == w->s->split_loop ? w->s->parts : 1;
        WRITE(w, "for (%s i%d = %s%s; i%d < %s; i%d += %d) {", index_type(w), loop,
              parts > 1 ? spell(w->a, "part * %d + ", lanes) : "", spell_lane(w, axis_bit(loop)), loop,
              spell_index(w, n->sizes[loop]), loop, lanes * parts);
    }
    write_body(w);
    if (cascades) {
        WRITE(w, "if (++steps %% %d == 0) {", CASCADE_STEPS);
        EACH_INSTRUCTION(w, id, x) if (is_cascaded(w, x)) WRITE(w, "total%d += v%d, v%d = 0;", id, id, id);
        WRITE(w, "}");
    }
    for (int loop = n->parallel_count; loop < n->loop_count; loop++) WRITE(w, "}");
    EACH_INSTRUCTION(w, id, x) if (is_cascaded(w, x)) WRITE(w, "v%d += total%d;", id, id);
    WRITE(w, "}");
}

/* Each lane sums a stretch of the loop, and then goes through it again from the total of the earlier ones. */
static void write_shared_scan(writer *w, int id) {
    const nest_instruction *x = &w->n->instructions[id];
    int loop = w->n->parallel_count, ranks = rank_count(w);
    const char *size = spell_index(w, w->n->sizes[loop]), *type = index_type(w), *running = spell(w->a, "s%d", id);
    const char *stretch = spell(w->a, "for (%s i%d = first; is_live && i%d < end; i%d++) {", type, loop, loop, loop);
    WRITE(w, "%s stretch = (%s + %d) / %d, first = rank * stretch, end = min(first + stretch, %s);", type, size,
          ranks - 1, ranks, size);
    write_line(w, stretch);
    bool *selected = new_selection(w);
    selected[id] = true;
    write_selection(w, selected);
    WRITE(w, "}");
    WRITE(w, "shared%d[slot][rank] = %s;", id, running);
    WRITE(w, "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);");
    WRITE(w, "%s = %s;", running, spell_start(w, x));
    WRITE(w, "for (i32 r = 0; r < rank; r++) %s = %s;", running,
          spell_combination(w, x, running, spell(w->a, "shared%d[slot][r]", id)));
    write_line(w, stretch);
    write_body(w);
    WRITE(w, "}");
}

/* Combines each reduction with `other`, in which an @ stands for its number. */
static void write_combinations(writer *w, const char *other) {
    int before = (int)strcspn(other, "@");
    EACH_REDUCTION(w, id, x) {
        WRITE(w, "%s other%d = %.*s%d%s;", spell_type(x->type), id, before, other, id, other + before + 1);
        WRITE(w, "v%d = %s;", id, spell_combination(w, x, spell(w->a, "v%d", id), spell(w->a, "other%d", id)));
    }
}

/* Every `step`th rank holds a result. The first of each `span` ranks gathers theirs. */
static void write_shared_fold(writer *w, int step, int span) {
    WRITE(w, "if (rank %% %d == 0) {", step);
    EACH_REDUCTION(w, id, x) WRITE(w, "shared%d[slot][rank] = v%d;", id, id);
    WRITE(w, "}");
    WRITE(w, "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);");
    WRITE(w, "for (i32 r = %d; rank %% %d == 0 && r < %d; r += %d) {", step, span, span, step);
    write_combinations(w, "shared@[slot][rank + r]");
    WRITE(w, "}");
}

/* Leaves the results with rank 0. */
static void write_fold(writer *w) {
    int ranks = rank_count(w);
    if (w->s->folds_by_subgroup) {
        WRITE(w, "for (u32 distance = %d; distance; distance /= 2) {", SUBGROUP / 2);
        write_combinations(w, "intel_sub_group_shuffle_xor(v@, distance)");
        WRITE(w, "}");
    } else if (ranks > 1) {
        write_shared_fold(w, 1, (int)smaller(ranks, SUBGROUP));
    }
    if (ranks > SUBGROUP) write_shared_fold(w, SUBGROUP, ranks);
}

/* Points `partial5` at this slot's result in this part, for each reduction. */
static void write_partial_pointers(writer *w) {
    int slots = slot_count(w), words = (int)(partial_bytes(w->s, w->n) / sizeof(int64_t)), earlier = 0;
    WRITE(w, "global i64 *partials = temporary + ((u64)whole_group * %d + part) * %d + slot;", w->s->parts, words);
    EACH_REDUCTION(w, id, x) {
        const char *type = spell_type(x->type);
        WRITE(w, "global %s *partial%d = (global %s *)(partials + %d);", type, id, type, slots * earlier++);
    }
}

static void write_gathering(writer *w) {
    WRITE(w, "for (i32 part = rank; is_live && part < %d; part += %d) {", w->s->parts, rank_count(w));
    write_partial_pointers(w);
    write_combinations(w, "*partial@");
    WRITE(w, "}");
}

void write_loops(writer *w, int position) {
    const schedule *s = w->s;
    bool leaves_partials = s->parts > 1 && position == 0, reduces = false;
    int ranks = rank_count(w), scan = NO_INSTRUCTION;
    begin_kernel(w, s->group, leaves_partials ? s->parts : 1);
    write_pointers(w);
    write_parallel_indices(w);
    if (ordered_loops(w->n))
        WRITE(w, "i32 slot = %s, rank = %s;", spell_lane(w, ~ordered_loops(w->n)), spell_lane(w, ordered_loops(w->n)));
    EACH_INSTRUCTION(w, id, x) {
        if (!is_reduction(x->op) && x->op != NEST_SCAN) continue;
        if (x->op == NEST_SCAN) scan = id;
        reduces |= x->op != NEST_SCAN;
        WRITE(w, "%s %c%d = %s;", spell_type(x->type), x->op == NEST_SCAN ? 's' : 'v', id, spell_start(w, x));
        if (ranks > (s->folds_by_subgroup ? SUBGROUP : 1))
            WRITE(w, "local %s shared%d[%d][%d];", spell_type(x->type), id, slot_count(w), ranks);
    }

    if (position == 1)
        write_gathering(w);
    else if (scan != NO_INSTRUCTION && ranks > 1)
        write_shared_scan(w, scan);
    else if (ordered_loops(w->n))
        write_ordered_loops(w);
    if (reduces) write_fold(w);

    WRITE(w, "if (is_live%s) {", ranks > 1 ? " && rank == 0" : "");
    if (leaves_partials) {
        write_partial_pointers(w);
        EACH_REDUCTION(w, id, x) WRITE(w, "*partial%d = v%d;", id, id);
    } else {
        write_epilogue(w);
    }
    WRITE(w, "}");
}
