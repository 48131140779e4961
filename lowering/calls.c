/* Turns each cluster into a step: its axes, its calls and its costs. */
#include "lowering/lowering.h"

enum { LEAST_ROWS_FOR_PACKING = 768 };

typedef struct call_maker {
    lowering *l;
    const stage *stage;
    int term_count, parameter_count, repeat_count;
    const term *terms[MAX_OPERANDS + 1];
    extent parameters[MOST_CALL_PARAMETERS];
} call_maker;

static call_maker start_call(lowering *l, const stage *s, int parameter_count) {
    call_maker m = {l, s, .parameter_count = parameter_count};
    for (int k = 0; k < MAX_OPERANDS && s->operands[k]; k++) m.terms[m.term_count++] = s->operands[k];
    if (s->store) m.terms[m.term_count++] = s->store;
    return m;
}

/* The call repeats over these loops of its stage. */
static void repeat_over(call_maker *m, axis_set loops) {
    for (int i = 0; i < m->stage->loop_count; i++) {
        if (!has_axis(loops, i) || extent_is(m->stage->block_sizes[i], 1)) continue;
        m->repeat_count++;
        m->parameters[m->parameter_count++] = m->stage->block_sizes[i];
        for (const term **t = m->terms; t < m->terms + m->term_count; t++)
            m->parameters[m->parameter_count++] =
                extent_mul(m->l->symbols, (*t)->flat->strides[i], dtype_bytes((*t)->node->dtype));
    }
}

static call finish_call(call_maker *m, call_kind kind) {
    arena *home = &m->l->plan->arena;
    call c = {kind,
              m->term_count,
              m->parameter_count,
              m->repeat_count,
              ARENA_NEW(home, address, m->term_count),
              arena_copy(home, m->parameters, sizeof(extent) * m->parameter_count)};
    for (int k = 0; k < m->term_count; k++)
        c.pointers[k] = address_in(m->l, memory_of(m->terms[k]), m->terms[k]->flat->offset);
    return c;
}

/* The stride of the last of these loops, or 1 if there is none. */
static extent stride_along(const term *t, axis_set loops) {
    return loops ? t->flat->strides[31 - __builtin_clz(loops)] : extent_of(1);
}

/* The cluster's axis whose blocks give this size, or NO_AXIS. */
static int axis_with_length(const lowering *l, const cluster *c, extent size) {
    for (int a = 0; a < c->axis_count; a++)
        if (!is_constant(size) && extent_is(l->block_lengths[a], size)) return a;
    return NO_AXIS;
}

/* Whether a packed copy of it may still be good on the next run. */
static bool is_unwritten_input(const term *t) {
    return memory_of(t)->input >= 0 && !memory_of(t)->is_written;
}

/* With many blocks of rows, one copy of a crowded factor costs less than a copy in each call. */
static bool repays_packing_each_run(const lowering *l, const cluster *c, const stage *s, const gemm_spec *spec) {
    for (int k = 0; k < c->stages.count; k++) /* the copy is made before the step */
        if (c->stages.items[k]->store && memory_of(c->stages.items[k]->store) == memory_of(s->operands[1]))
            return false;
    return gemm_is_crowded(spec) && volume_along(l, s, product_axes_of(s->node).rows) >= LEAST_ROWS_FOR_PACKING;
}

/* Fills in which blocks a product will meet, and whether they can share a packed second factor. */
static void describe_blocks(lowering *l, const cluster *c, const stage *s, axis_set columns, call *out) {
    gemm_spec *spec = &out->product;
    extent *p = out->parameters;
    int row_axis = axis_with_length(l, c, p[PRODUCT_M]), column_axis = NO_AXIS;
    if (row_axis != NO_AXIS) spec->shape.m = c->axes[row_axis].block;
    if (row_axis != NO_AXIS && is_constant(c->axes[row_axis].size))
        spec->last_m = constant_of(c->axes[row_axis].size) % spec->shape.m;
    else
        spec->rows_vary = !is_constant(p[PRODUCT_M]);

    const term *b = s->operands[1];
    extent b_start = b->flat->offset;
    for (int a = 0; a < c->axis_count; a++)
        if (c->axes[a].block > 1 && columns == axis_bit(s->shared_loops[31 - __builtin_clz(c->axes[a].parts)]))
            column_axis = a;
    spec->total_n = spec->shape.n;
    if (column_axis != NO_AXIS && is_constant(c->axes[column_axis].size)) {
        spec->shape.n = c->axes[column_axis].block;
        spec->total_n = constant_of(c->axes[column_axis].size);
        p[PRODUCT_FIRST_COLUMN] = l->block_starts[column_axis];
        b_start = extent_sub(l->symbols, b_start, extent_mul(l->symbols, p[PRODUCT_FIRST_COLUMN], p[PRODUCT_B_COLUMN]));
    } else {
        spec->varies = !is_constant(p[PRODUCT_N]);
    }
    for (int i = PRODUCT_K; i <= PRODUCT_C_ROW; i++) spec->varies |= !is_constant(p[i]);
    out->may_keep_b = is_unwritten_input(b);
    spec->may_pack =
        (out->may_keep_b || repays_packing_each_run(l, c, s, spec)) && !spec->varies && is_constant(b_start);
    for (int r = 0; r < out->repeat_count; r++) spec->may_pack &= extent_is(p[PRODUCT_PARAMETERS + 4 * r + 2], 0);
    if (spec->may_pack) out->whole_b = address_in(l, memory_of(b), b_start);
}

static call product_call(lowering *l, const cluster *c, const stage *s) {
    call_maker m = start_call(l, s, PRODUCT_PARAMETERS);
    const term *a = s->operands[0], *b = s->operands[1];
    product_axes axes = product_axes_of(s->node);
    axis_set rows = last_run(l->symbols, axes.rows, s->block_sizes, (const view_info *[]){a->flat, s->store->flat}, 2);
    axis_set columns =
        last_run(l->symbols, axes.columns, s->block_sizes, (const view_info *[]){b->flat, s->store->flat}, 2);
    extent *p = m.parameters;
    /* Where blocks have cut the unit-stride axis down to one element, what is left cannot stand in for it. */
    if (!extent_is(stride_along(a, rows), 1) && !extent_is(stride_along(a, axes.summed), 1)) rows = 0;
    if (!extent_is(stride_along(s->store, columns), 1) ||
        (!extent_is(stride_along(b, columns), 1) && !extent_is(stride_along(b, axes.summed), 1)))
        columns = 0;
    p[PRODUCT_M] = block_volume(l, s, rows);
    p[PRODUCT_N] = block_volume(l, s, columns);
    p[PRODUCT_K] = block_volume(l, s, axes.summed);
    p[PRODUCT_A_ROW] = stride_along(a, rows);
    p[PRODUCT_A_COLUMN] = stride_along(a, axes.summed);
    p[PRODUCT_B_ROW] = stride_along(b, axes.summed);
    p[PRODUCT_B_COLUMN] = stride_along(b, columns);
    p[PRODUCT_C_ROW] = stride_along(s->store, rows);
    repeat_over(&m, ~(rows | columns | axes.summed));
    call out = finish_call(&m, CALL_PRODUCT);
    int64_t usual[PRODUCT_PARAMETERS];
    for (int i = 0; i < PRODUCT_PARAMETERS; i++) usual[i] = typical(l, p[i]);
    out.product = (gemm_spec){a->node->dtype, product_shape(usual)};
    describe_blocks(l, c, s, columns, &out);
    return out;
}

static call sort_call(lowering *l, const stage *s) {
    call_maker m = start_call(l, s, SORT_PARAMETERS);
    m.parameters[SORT_LENGTH] = block_volume(l, s, s->ordered);
    m.parameters[SORT_COUNT] = shape_of(s->node)[attributes_of(s->node)[0]];
    m.parameters[SORT_VALUE_STRIDE] = stride_along(s->operands[0], s->ordered);
    m.parameters[SORT_INDEX_STRIDE] = stride_along(s->store, s->ordered);
    repeat_over(&m, ~s->ordered);
    return finish_call(&m, CALL_SORT);
}

/* The indices are row-major, and so is each block of them. */
static call check_call(lowering *l, const stage *s) {
    call_maker m = start_call(l, s, CHECK_PARAMETERS);
    m.parameters[CHECK_LENGTH] = block_volume(l, s, ~0U);
    m.parameters[CHECK_BOUND] = extent_attribute(s->node, 0);
    call c = finish_call(&m, CALL_CHECK);
    c.check = l->ordinals[s->node->id];
    return c;
}

static call foreign_call(lowering *l, const stage *s) {
    call_maker m = start_call(l, s, foreign_of(s->node)->parameter_count);
    foreign_sizes(l->symbols, s->node, m.parameters);
    repeat_over(&m, ~0U);
    call c = finish_call(&m, CALL_FOREIGN);
    c.check = l->ordinals[s->node->id];
    return c;
}

static call convolution_call(lowering *l, const stage *s) {
    call_maker m = start_call(l, s, 0);
    call c = finish_call(&m, CALL_CONVOLUTION);
    c.convolution = *s->convolution;
    c.convolution.source_is_interleaved = memory_of(s->operands[0])->image.channels;
    c.convolution.result_is_interleaved = memory_of(s->store)->image.channels;
    c.convolution.may_keep_weights = is_unwritten_input(s->operands[1]);
    return c;
}

/* A sum of products is a contraction if one of its factors is used again for several results. */
static reason route_of(const lowering *l, const stage *s, const call *c) {
    if (s->kind == STAGE_CONVOLUTION) return REASON_PRODUCT_CONVOLUTION;
    if (s->kind == STAGE_PRODUCT) return l->target->routes ? l->target->routes(&c->product) : REASON_PRODUCT_ONEDNN;
    const node *summand = s->combiner == OP_SUM ? s->node->operands[0] : NULL;
    if (!summand || summand->op != OP_MUL ||
        (summand->operands[0]->op != OP_VIEW && summand->operands[1]->op != OP_VIEW))
        return REASON_NONE;
    if (!l->target->blocks_steps) return REASON_PRODUCT_DEVICE;
    return kind_of(summand->dtype) == KIND_INTEGER ? REASON_PRODUCT_INTEGER : REASON_PRODUCT_SMALL;
}

/* Makes the call that starts with the cluster's stage `first`, and returns how many stages it takes. */
static int make_call(lowering *l, const cluster *c, int first, bool is_host, call *out) {
    stage *const *stages = c->stages.items + first;
    const stage *s = stages[0];
    int count = nest_length(stages, c->stages.count - first);
    if (s->kind == STAGE_NEST) {
        nest_frame frame = choose_loops(l, stages, count);
        guest_list guests = is_host ? find_guests(l, c, first) : (guest_list){0};
        *out = build_nest_call(l, stages, count, &frame, &guests);
    } else {
        *out = s->kind == STAGE_PRODUCT   ? product_call(l, c, s)
               : s->kind == STAGE_SORT    ? sort_call(l, s)
               : s->kind == STAGE_CHECK   ? check_call(l, s)
               : s->kind == STAGE_FOREIGN ? foreign_call(l, s)
                                          : convolution_call(l, s);
    }
    out->result_count = count;
    out->results = ARENA_NEW(&l->plan->arena, const node *, count);
    for (int k = 0; k < count; k++) {
        out->origin = out->results[k] = stages[k]->node;
        reason route = route_of(l, stages[k], out);
        if (route) note(l, out->route = route, out->origin, NULL);
    }
    return count;
}

/* The number of iterations of these loops: in one component if `in_component`, else in all. */
static extent iterations(lowering *l, const stage *s, axis_set loops, bool in_component) {
    extent count = extent_of(1);
    for (int i = 0; i < s->loop_count; i++)
        if (has_axis(loops, i) && i != s->component_loop) count = extent_mul(l->symbols, count, s->sizes[i]);
    return s->component_loop == NO_AXIS || in_component ? count
                                                        : extent_total(l->symbols, s->sizes[s->component_loop], count);
}

static void add_costs(lowering *l, const stage *s, step *out) {
    symbols *y = l->symbols;
    extent count = iterations(l, s, ~0U, out->component_axis != NO_AXIS);
    if (out->component_axis != NO_AXIS && s->component_loop == NO_AXIS)
        count = extent_quotient(y, count, out->axes[out->component_axis].size, &(extent){0});
    if (s->kind == STAGE_CONVOLUTION) {
        contraction c;
        node_contraction(s->node, &c);
        count = shape_volume(y, c.rank, c.sizes);
    }
    int operations = s->kind == STAGE_PRODUCT || s->kind == STAGE_CONVOLUTION ? 2 : s->combiner != OP_COPY;
    for (int i = 0; i < s->terms.count; i++)
        operations += !s->terms.items[i]->value && is_pointwise(s->terms.items[i]->node->op);
    out->work = extent_add(y, out->work, extent_mul(y, count, s->cost));
    out->flops = extent_add(y, out->flops, extent_mul(y, count, operations));
    for (int i = 0; i < access_count(s); i++) {
        const term *t = access_at(s, i);
        if (memory_of(t)->is_tile || !(memory_of(t)->id || memory_of(t)->heir_of)) continue;
        axis_set moving = is_indirect(t) ? first_axes(s->loop_count) : moving_loops(t);
        extent elements = s->kind == STAGE_CONVOLUTION ? shape_volume(y, t->node->rank, shape_of(t->node))
                          : moving                     ? iterations(l, s, moving, false)
                                                       : extent_of(1);
        extent *total = t == s->store ? &out->bytes_written : &out->bytes_read;
        *total = extent_add(y, *total, extent_mul(y, elements, dtype_bytes(t->node->dtype)));
    }
    out->in_place_writes += s->is_in_place && memory_of(s->store)->input >= 0;
}

static void add_axes(lowering *l, const cluster *c, step *out) {
    out->axes = ARENA_NEW(&l->plan->arena, step_axis, c->axis_count);
    out->component_axis = NO_AXIS;
    for (int a = 0; a < c->axis_count; a++) {
        if (!c->axes[a].block) continue;
        if (c->axes[a].is_component) out->component_axis = out->axis_count;
        out->axes[out->axis_count++] =
            (step_axis){c->axes[a].size, c->axes[a].block, extent_atom(l->symbols, l->block_starts[a]),
                        extent_atom(l->symbols, l->block_lengths[a])};
    }
}

void build_steps(lowering *l) {
    plan *p = l->plan;
    p->step_count = l->clusters.count;
    p->steps = ARENA_NEW(&p->arena, step, p->step_count);
    for (int index = 0; index < p->step_count; index++) {
        cluster *c = l->clusters.items[p->step_count - 1 - index];
        step *out = &p->steps[index];
        if (l->target->blocks_steps) gather_mergeable(c->stages.items, c->stages.count);
        merge_nests(l, c->stages.items, c->stages.count, c->shared);
        choose_blocks(l, c);
        int host = find_host(l, c);

        add_axes(l, c, out);
        out->calls = ARENA_NEW(&p->arena, call, c->stages.count);
        for (int first = 0; first < c->stages.count; out->call_count++)
            first += make_call(l, c, first, first == host, &out->calls[out->call_count]);
        for (int k = 0; k < c->stages.count; k++) add_costs(l, c->stages.items[k], out);
        arena_free(&l->step_arena);
    }
}
