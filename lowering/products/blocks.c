/* A product that is a call: the blocks that it asks for, and its call once it has them.
 *
 * The columns are cut into panels. A thread keeps one panel of the second factor in its cache while blocks of rows go
 * by. The depth is never cut. */
#include "lowering/products/rewrite.h"

double factor_bytes(const lowering *l, const stage *s) {
    const product_axes *axes = &s->product->axes;
    return volume_along(l, s, axes->columns | axes->depth) * b_element_bytes(&s->product->spec);
}

static bool factor_is_past_cache(const lowering *l, const stage *s) {
    return factor_bytes(l, s) > (double)l->target->l2_bytes;
}

/* Whether `producer` is a nest that makes the second factor out of far fewer bytes, as dequantizing does. */
static bool is_prologue(const lowering *l, const stage *producer, const stage *s) {
    if (producer->kind != STAGE_NEST || allocation_of(producer->store) != allocation_of(s->operands[1])) return false;
    double source_bytes = 0;
    for (int i = 0; i < producer->loads.count; i++) {
        const expr *load = producer->loads.items[i];
        source_bytes += volume_along(l, producer, moving_loops(load)) * dtype_bytes(load->node->dtype);
    }
    return l->tuning->least_prologue_expansion * source_bytes <= factor_bytes(l, s);
}

bool product_suits_step(const lowering *l, const stage *s, axis_set loops, bool has_ragged_neighbour,
                        stage *const *stages, int count) {
    const product_axes *axes = &s->product->axes;
    if (axes->batch & ~loops) return false; /* a block would go through every second factor */
    if (factor_bytes(l, s) <= l->tuning->cached_factor_bytes) return true;

    /* With few rows, each of a batch of factors streams past them once, however the step is cut. */
    if (axes->batch && volume_along(l, s, axes->rows) <= l->tuning->most_streamed_rows) return true;

    /* A block then makes one panel, and takes all the rows past it. */
    for (int i = 0; i < count && axes->columns & loops && !has_ragged_neighbour; i++)
        if (is_prologue(l, stages[i], s)) return true;

    /* Each block reads a large factor again, so it must bring enough rows, or read only a panel. Rows of different
     * components can share a block only if nothing else in the step is ragged. */
    bool cannot_gather_rows = has_ragged_neighbour || (axes->rows && !(axes->rows & loops));
    if (!axes->batch && cannot_gather_rows) return false;
    if (axes->columns & loops) return true;
    int64_t least_rows = factor_is_past_cache(l, s) ? l->tuning->streaming_block_rows : l->tuning->least_rows_a_thread;
    return volume_along(l, s, axes->rows | axes->batch) >= (double)least_rows * l->target->threads;
}

/* ---- Its demands ---- */

static bool wants_large_blocks(const lowering *l, const stage *s) {
    return s->product->offer.blocks_itself &&
           factor_bytes(l, s) > share_of_l2(l->target, l->tuning->large_factor_share);
}

/* Short blocks of rows go by without pushing a narrow panel of a large factor out of the cache. That means more
 * calls, though, and each copies a transposed factor that is not packed. */
static bool wants_narrow_panels(const lowering *l, const blocking *whole, const stage *s) {
    const expr *a = s->operands[0], *b = s->operands[1];
    int depth = s->loop_count - 1;
    bool is_copied_by_each_call = !is_input(allocation_of(b)) && extent_is(stride_along(whole, b, depth), 1);
    return factor_is_past_cache(l, s) && extent_is(stride_along(whole, a, depth), 1) && !is_copied_by_each_call;
}

static int64_t least_rows(const lowering *l, const stage *s) {
    if (wants_large_blocks(l, s)) return l->tuning->self_blocking_rows;
    bool streams_factor = !s->product->axes.batch && factor_is_past_cache(l, s);
    return streams_factor ? l->tuning->streaming_block_rows : l->tuning->least_block_rows;
}

static int64_t panel_columns(const lowering *l, const blocking *whole, const stage *s) {
    const tuning *t = l->tuning;
    if (!s->product->axes.rows) return t->vector_panel_columns;
    if (wants_large_blocks(l, s)) return t->self_blocking_columns;
    double column_bytes = volume_along(l, s, s->product->axes.depth) * dtype_bytes(s->node->dtype);
    double room = share_of_l2(l->target, wants_narrow_panels(l, whole, s) ? t->narrow_panel_share : t->resident_share);
    return larger((int64_t)(room / column_bytes) / t->panel_granule, t->least_panel_granules) * t->panel_granule;
}

void demand_for_product(const lowering *l, const blocking *whole, const stage *s, int loop, axis_demand *demand) {
    if (loop == last_axis(s->product->axes.rows)) {
        demand->least = larger(demand->least, least_rows(l, s));
        demand->granule = larger(demand->granule, l->tuning->register_granule);
        demand->shares_a_stream |=
            s->product->spec.widens && volume_along(l, s, s->product->axes.rows) <= l->tuning->most_streamed_rows;
    } else if (loop == last_axis(s->product->axes.columns)) {
        int64_t columns = panel_columns(l, whole, s);
        if (demand->is_panel) columns = smaller(columns, demand->least);
        int64_t strip = larger(demand->strip, weight_strip(l, s->operands[1]));
        *demand = (axis_demand){columns, l->tuning->panel_granule, .is_panel = true, strip};
    }
}

int64_t most_rows_a_panel(const lowering *l, const blocking *whole, const stage *s) {
    return wants_narrow_panels(l, whole, s) ? l->tuning->streaming_block_rows : l->tuning->most_block_rows;
}

/* ---- Its call ---- */

/* The loops that one call covers. It repeats over the others. */
typedef struct call_loops {
    axis_set rows, columns, depth;
} call_loops;

static bool is_adjacent(const blocking *b, const expr *e, axis_set loops) {
    return extent_is(innermost_stride(b, e, loops), 1);
}

static call_loops choose_call_loops(const lowering *l, const blocking *blocks, const stage *s) {
    const product_axes *axes = &s->product->axes;
    const expr *a = s->operands[0], *b = s->operands[1];
    const extent *sizes = block_sizes(blocks, s);
    const view_info *result = addresses_of(blocks, s->store);
    call_loops loops = {last_run(l, axes->rows, sizes, addresses_of(blocks, a), result),
                        last_run(l, axes->columns, sizes, addresses_of(blocks, b), result), axes->depth};
    /* Where blocks have cut the unit-stride axis down to one element, what is left cannot stand in for it. */
    bool a_is_readable = is_adjacent(blocks, a, loops.rows) || is_adjacent(blocks, a, loops.depth);
    bool b_is_readable =
        s->product->spec.is_quantized || is_adjacent(blocks, b, loops.columns) || is_adjacent(blocks, b, loops.depth);
    if (!a_is_readable) loops.rows = 0;
    if (!b_is_readable || !is_adjacent(blocks, s->store, loops.columns)) loops.columns = 0;
    return loops;
}

static void set_shape(const lowering *l, const blocking *blocks, const stage *s, call_loops loops, extent *p) {
    p[PRODUCT_M] = block_volume(l, blocks, s, loops.rows);
    p[PRODUCT_N] = block_volume(l, blocks, s, loops.columns);
    p[PRODUCT_K] = block_volume(l, blocks, s, loops.depth);
    p[PRODUCT_A_ROW] = innermost_stride(blocks, s->operands[0], loops.rows);
    p[PRODUCT_A_COLUMN] = innermost_stride(blocks, s->operands[0], loops.depth);
    p[PRODUCT_B_ROW] = innermost_stride(blocks, s->operands[1], loops.depth);
    p[PRODUCT_B_COLUMN] = innermost_stride(blocks, s->operands[1], loops.columns);
    p[PRODUCT_C_ROW] = innermost_stride(blocks, s->store, loops.rows);
}

/* Rows that are an uneven block of a constant axis come in just two heights. */
static void describe_rows(const lowering *l, const blocking *blocks, extent rows, product_spec *spec) {
    spec->rows_vary = !is_constant(rows);
    for (int a = 0; a < blocks->axis_count && spec->rows_vary; a++) {
        const blocked_axis *axis = &blocks->axes[a];
        if (!extent_is(rows, l->block_lengths[a])) continue;
        spec->shape.m = axis->block;
        spec->rows_vary = !is_constant(axis->size);
        if (!spec->rows_vary) spec->last_m = constant_of(axis->size) % axis->block;
    }
}

/* The step's axis that cuts a constant number of columns into panels, or NO_AXIS. */
static int panel_axis(const blocking *blocks, const stage *s, axis_set columns) {
    for (int a = 0; a < blocks->axis_count; a++) {
        const blocked_axis *axis = &blocks->axes[a];
        if (axis->block > 1 && is_constant(axis->size) && columns == axis_bit(loop_for(s, axis))) return a;
    }
    return NO_AXIS;
}

/* Where a block starts along the one loop of its columns. */
static extent first_column(const lowering *l, const stage *s) {
    const blocking *blocks = l->step->blocks;
    for (int a = 0; a < blocks->axis_count; a++)
        if (blocks->axes[a].block && role_of(s, loop_for(s, &blocks->axes[a])) == ROLE_COLUMNS)
            return l->block_starts[a];
    return extent_of(0);
}

static bool is_written_in(const cluster *c, const allocation *a) {
    for (int k = 0; k < c->stages.count; k++)
        if (c->stages.items[k]->store && allocation_of(c->stages.items[k]->store) == a) return true;
    return false;
}

static bool repeats_move_b(const call *c) {
    for (int r = 0; r < c->repeat_count; r++)
        if (!extent_is(c->parameters[repeat_parameter(c, r) + 2], 0)) return true;
    return false;
}

static void describe_block(lowering *l, const stage *s, call_loops loops, call *c) {
    const blocking *blocks = l->step->blocks;
    const expr *b = s->operands[1];
    product_spec *spec = &s->product->spec;
    extent *p = c->parameters, b_start = addresses_of(blocks, b)->offset;
    int64_t usual[PRODUCT_PARAMETERS];
    for (int i = 0; i < PRODUCT_PARAMETERS; i++) usual[i] = typical_in_block(l, blocks, p[i]);
    spec->shape = product_shape(usual);
    spec->total_n = usual[PRODUCT_N];
    spec->depth_varies = !is_constant(p[PRODUCT_K]);
    for (int i = PRODUCT_A_ROW; i <= PRODUCT_C_ROW; i++) spec->strides_vary |= !is_constant(p[i]);
    describe_rows(l, blocks, p[PRODUCT_M], spec);

    int panels = panel_axis(blocks, s, loops.columns);
    spec->columns_vary = panels == NO_AXIS && !is_constant(p[PRODUCT_N]);
    if (panels != NO_AXIS) {
        spec->shape.n = blocks->axes[panels].block;
        spec->total_n = constant_of(blocks->axes[panels].size);
        p[PRODUCT_FIRST_COLUMN] = l->block_starts[panels];
        b_start = extent_sub(l->symbols, b_start, extent_mul(l->symbols, p[PRODUCT_FIRST_COLUMN], p[PRODUCT_B_COLUMN]));
    }
    if (spec->is_quantized) {
        p[PRODUCT_FIRST_COLUMN] = first_column(l, s);
        return;
    }
    spec->b_is_constant = is_unwritten_input(b);
    spec->b_is_lent = is_lent_weight(l, b);
    spec->b_is_shared = !varies_beyond_rows(spec) && is_constant(b_start) && !repeats_move_b(c) &&
                        (spec->b_is_constant || !is_written_in(l->step->cluster, allocation_of(b)));
    spec->b_is_packed = s->product->offer.packs_b && spec->b_is_shared && spec->b_is_constant;
    if (spec->b_is_shared) c->whole_b = address_in(l, allocation_of(b), b_start);
}

static call matrix_call(lowering *l, const stage *s) {
    call_maker m = start_call(l, s, PRODUCT_PARAMETERS);
    call_loops loops = choose_call_loops(l, l->step->blocks, s);
    set_shape(l, l->step->blocks, s, loops, m.parameters);
    repeat_over(&m, ~(loops.rows | loops.columns | loops.depth));
    call c = finish_call(&m, CALL_PRODUCT);
    describe_block(l, s, loops, &c);
    s->product->offer = choose_product(&s->product->spec, l->target, AS_CALL);
    if (!s->product->offer.implementation)
        fail(l->arena.failure, LZ_ERROR_UNSUPPORTED, "no implementation takes the blocks of a product");
    return c;
}

static call convolution_call(lowering *l, const stage *s) {
    product_spec *spec = &s->product->spec;
    call_maker m = start_call(l, s, spec->rows_vary ? IMAGES_PARAMETERS : 0);
    memcpy(m.parameters, s->product->images, sizeof s->product->images);
    call c = finish_call(&m, CALL_PRODUCT);
    spec->convolution.source_is_interleaved = allocation_of(s->operands[0])->image.channels;
    spec->convolution.result_is_interleaved = allocation_of(convolution_results(s))->image.channels;
    spec->b_is_constant = !spec->gives_weights && is_unwritten_input(s->operands[1]);
    spec->b_is_shared = true;
    s->product->offer = choose_product(spec, l->target, AS_CALL); /* now that the layouts are known */
    c.whole_b = c.pointers[1];
    return c;
}

call product_call(lowering *l, const stage *s) {
    call c = s->kind == STAGE_CONVOLUTION ? convolution_call(l, s) : matrix_call(l, s);
    c.product = s->product;
    return c;
}
