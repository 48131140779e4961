/* The tiled product. Whatever computes a factor runs as its tile is loaded into local memory, so views, casts and a
 * convolution's windows cost no pass of their own. The results go back through local memory, so that one copy of the
 * epilogue serves them all and its stores are contiguous. */
#include "kernels/opencl/writer.h"

#define EACH_DOT(w, id, x) EACH_INSTRUCTION(w, id, x) if (x->op == NEST_DOT)

static const char barrier[] = "barrier(CLK_LOCAL_MEM_FENCE);";

/* Integers are multiplied unsigned, so that they wrap. */
static const char *element_type(lane_type type) {
    return type == LANE_F32 ? "float" : type == LANE_F64 ? "double" : type == LANE_I32 ? "uint" : "ulong";
}

static bool *factors_on(const writer *w, int side) {
    bool *selected = new_selection(w);
    EACH_DOT(w, id, x) selected[factor_of(w->n, &w->s->tiles, x, side)] = true;
    return selected;
}

static const char *const side_names[] = {"left", "right"};

/* The padding keeps a factor's columns in different banks. */
static void write_local_memory(writer *w) {
    const tiling *t = &w->s->tiles;
    WRITE(w, "local union {");
    WRITE(w, "struct {");
    for (int side = 1; side >= 0; side--) {
        const bool *factors = factors_on(w, side);
        EACH_INSTRUCTION(w, id, x) {
            if (!factors[id]) continue;
            WRITE(w, "%s %s%d[%d][%d];", element_type(x->type), side_names[side], id, t->depth,
                  side ? t->column_count + t->width : t->row_count + 1);
        }
    }
    WRITE(w, "} in;");
    WRITE(w, "struct {");
    EACH_DOT(w, id, x) WRITE(w, "%s sum%d[%d][%d];", element_type(x->type), id, t->row_count, t->column_count);
    WRITE(w, "} out;");
    WRITE(w, "} tile __attribute__((aligned(64)));");
}

/* Defines the indices of `loops` from their joint index. */
static void write_indices(writer *w, axis_set loops, const char *joint) {
    for (int loop = w->n->loop_count - 1; loop >= 0; loop--) {
        if (!has_axis(loops, loop)) continue;
        const char *size = spell_index(w, w->n->sizes[loop]);
        bool is_outermost = !(loops & first_axes(loop));
        WRITE(w, "%s i%d = %s;", index_type(w), loop, is_outermost ? joint : spell(w->a, "%s %% %s", joint, size));
        joint = spell(w->a, "%s / %s", joint, size);
    }
}

/* Opens a loop in which the group's work-items share out a tile, with `inner` changing fastest. */
static void begin_sharing(writer *w, const char *outer, int outer_count, const char *inner, int inner_count) {
    int items = w->s->group[0] * w->s->group[1];
    if (w->s->tiles.is_for_cpu) { /* each takes whole rows */
        WRITE(w, "for (i32 %s = item; %s < %d; %s += %d) for (i32 %s = 0; %s < %d; %s++) {", outer, outer, outer_count,
              outer, items, inner, inner, inner_count, inner);
        return;
    }
    WRITE(w, "for (u32 at = item; at < %d; at += %d) {", outer_count * inner_count, items);
    WRITE(w, "i32 %s = at / %d, %s = at %% %d;", outer, inner_count, inner, inner_count);
}

static void write_tile_load(writer *w, int side) {
    const tiling *t = &w->s->tiles;
    const char *start = side ? "first_column" : "first_row", *size = side ? "n" : "m", *name = side_names[side];
    int count = side ? t->column_count : t->row_count;
    const bool *factors = factors_on(w, side);
    if (t->loads_along_depth[side])
        begin_sharing(w, "e", count, "d", t->depth);
    else
        begin_sharing(w, "d", t->depth, "e", count);
    EACH_INSTRUCTION(w, id, x) if (factors[id]) WRITE(w, "%s factor%d = 0;", element_type(x->type), id);
    WRITE(w, "if (%s + e < %s && first_step + d < k) {", start, size);
    write_indices(w, side ? t->columns : t->rows, spell(w->a, "(%s + e)", start));
    write_indices(w, ordered_loops(w->n), "(first_step + d)");
    write_selection(w, factors_on(w, side));
    EACH_INSTRUCTION(w, id, x) if (factors[id]) WRITE(w, "factor%d = v%d;", id, id);
    WRITE(w, "}");
    EACH_INSTRUCTION(w, id, x) if (factors[id]) WRITE(w, "tile.in.%s%d[d][e] = factor%d;", name, id, id);
    WRITE(w, "}");
}

/* Work-items below the last row skip this. That also keeps PoCL from running the loop in lockstep across the group,
 * with the sums in memory. */
static void write_multiplication(writer *w) {
    const tiling *t = &w->s->tiles;
    const bool *right = factors_on(w, 1);
    WRITE(w, "for (i32 d = 0; d < %d && first_row + row < m; d++) {", t->depth);
    EACH_INSTRUCTION(w, id, x) {
        const char *vector = spell(w->a, "%s%d", element_type(x->type), t->width);
        if (right[id]) WRITE(w, "%s right%d = vload%d(0, &tile.in.right%d[d][column]);", vector, id, t->width, id);
    }
    for (int row = 0; row < t->item_rows; row++) {
        EACH_DOT(w, id, x) {
            const char *sum = spell(w->a, "sum%d_%d", id, row),
                       *second = spell(w->a, "right%d", factor_of(w->n, t, x, 1));
            const char *first = spell(w->a, "(%s%d)tile.in.left%d[d][row + %d]", element_type(x->type), t->width,
                                      factor_of(w->n, t, x, 0), row);
            if (x->type == LANE_F32 || x->type == LANE_F64)
                WRITE(w, "%s = fma(%s, %s, %s);", sum, first, second, sum);
            else
                WRITE(w, "%s += %s * %s;", sum, first, second);
        }
    }
    WRITE(w, "}");
}

static void write_results(writer *w) {
    const tiling *t = &w->s->tiles;
    for (int row = 0; row < t->item_rows; row++) EACH_DOT(w, id, x)
    WRITE(w, "vstore%d(sum%d_%d, 0, &tile.out.sum%d[row + %d][column]);", t->width, id, row, id, row);
    write_line(w, barrier);
    begin_sharing(w, "r", t->row_count, "c", t->column_count);
    WRITE(w, "if (is_live && first_row + r < m && first_column + c < n) {");
    write_indices(w, t->rows, "(first_row + r)");
    write_indices(w, t->columns, "(first_column + c)");
    EACH_DOT(w, id, x) WRITE(w, "%s v%d = tile.out.sum%d[r][c];", spell_type(x->type), id, id);
    write_epilogue(w);
    WRITE(w, "}");
    WRITE(w, "}");
}

void write_tiles(writer *w) {
    const tiling *t = &w->s->tiles;
    begin_kernel(w, w->s->group, 1);
    write_pointers(w);
    write_local_memory(w);
    WRITE(w, "%s m = %s, n = %s, k = %s;", index_type(w), spell_volume(w, t->rows), spell_volume(w, t->columns),
          spell_volume(w, ordered_loops(w->n)));
    write_group_start(w, "first_column", "n", t->column_count);
    write_group_start(w, "first_row", "m", t->row_count);
    for (int loop = w->n->parallel_count - 1; loop >= 0; loop--)
        if (!has_axis(t->rows | t->columns, loop))
            write_group_start(w, spell(w->a, "i%d", loop), spell_index(w, w->n->sizes[loop]), 1);
    WRITE(w, "i32 item = get_local_id(1) * %d + get_local_id(0);", w->s->group[0]);
    WRITE(w, "i32 row = get_local_id(1) * %d, column = get_local_id(0) * %d;", t->item_rows, t->width);
    for (int row = 0; row < t->item_rows; row++)
        EACH_DOT(w, id, x) WRITE(w, "%s%d sum%d_%d = 0;", element_type(x->type), t->width, id, row);

    WRITE(w, "for (%s first_step = 0; first_step < k; first_step += %d) {", index_type(w), t->depth);
    write_tile_load(w, 0);
    write_tile_load(w, 1);
    write_line(w, barrier);
    write_multiplication(w);
    write_line(w, barrier);
    WRITE(w, "}");
    write_results(w);
}
