/* A nest's ordered loops are its innermost, so a scatter of rows would walk down columns. With nothing to accumulate,
 * the vector loop may as well go inside them: each column still takes its elements in order, and rows stream. */
#include "kernels/cpu/emit/emitter.h"

static bool streams_rows(const nest *n, const cpu_machine *machine) {
    if (n->vector_loop == NO_LOOP || has_partials(n) || n->parallel_count == n->loop_count) return false;
    nest_int length = n->sizes[n->vector_loop];
    if (is_fixed(length) && length.value < machine->vector_bytes) return false;
    axis_set ordered = first_axes(n->loop_count) & ~first_axes(n->parallel_count);
    for (int id = 0; id < n->instruction_count; id++) {
        const nest_instruction *x = &n->instructions[id];
        if (accumulates(x)) return false;
        if (!is_access(x) || (x->op == NEST_LOAD && !has_axis(x->loops, n->vector_loop))) continue;
        nest_int stride = n->accesses[x->immediate].strides[n->vector_loop];
        bool is_near = is_fixed(stride) && stride.value >= -1 && stride.value <= default_tuning.longest_shuffled_stride;
        if (!is_near || (ordered | axis_bit(n->vector_loop)) & ~x->loops) return false;
    }
    return true;
}

static void move_last(nest_int *of_loops, int loop, int count) {
    nest_int moved = of_loops[loop];
    memmove(of_loops + loop, of_loops + loop + 1, sizeof moved * (size_t)(count - 1 - loop));
    of_loops[count - 1] = moved;
}

const nest *interchanged(arena *a, const nest *n, const cpu_machine *machine) {
    if (!streams_rows(n, machine)) return n;
    int loop = n->vector_loop, last = n->loop_count - 1;
    nest *moved = arena_copy(a, n, sizeof *n);
    moved->accesses = arena_copy(a, n->accesses, sizeof *n->accesses * (size_t)n->access_count);
    moved->instructions = arena_copy(a, n->instructions, sizeof *n->instructions * (size_t)n->instruction_count);
    moved->parallel_count--;
    moved->vector_loop = last;
    moved->partials = MAX_LANES;
    moved->cascades = false;
    move_last(moved->sizes, loop, n->loop_count);
    for (int i = 0; i < n->access_count; i++) move_last(moved->accesses[i].strides, loop, n->loop_count);
    for (nest_instruction *x = moved->instructions; x < moved->instructions + n->instruction_count; x++) {
        x->loops = (axis_set)((x->loops & first_axes(loop)) | x->loops >> (loop + 1) << loop |
                              (has_axis(x->loops, loop) ? axis_bit(last) : 0));
        if (x->op == NEST_INDEX && x->immediate >= loop) x->immediate = x->immediate == loop ? last : x->immediate - 1;
    }
    return moved;
}
