/* Makes the plan's step: its axes, a call for each group, and its costs. */
#include "lowering/products/products.h"

address address_in(lowering *l, allocation *a, extent element) {
    if (a->reuses) a = a->reuses;
    if (!a->provisional_region) {
        LIST_PUSH(&l->arena, l->addressed, a);
        a->provisional_region = l->addressed.count;
    }
    return (address){a->provisional_region, extent_mul(l->symbols, element, dtype_bytes(a->node->dtype))};
}

/* ---- Calls that are not nests ---- */

call_maker start_call(lowering *l, const stage *s, int parameter_count) {
    call_maker m = {l, s, .parameter_count = parameter_count};
    for (int k = 0; k < MAX_OPERANDS && s->operands[k]; k++) m.accesses[m.pointer_count++] = s->operands[k];
    for (int k = 0; k < store_count(s); k++) m.accesses[m.pointer_count++] = store_at(s, k);
    return m;
}

void repeat_over(call_maker *m, axis_set loops) {
    const blocking *b = m->l->step->blocks;
    for (int i = 0; i < m->stage->loop_count; i++) {
        if (!has_axis(loops, i) || extent_is(block_sizes(b, m->stage)[i], 1)) continue;
        m->repeat_count++;
        m->parameters[m->parameter_count++] = block_sizes(b, m->stage)[i];
        for (const expr **e = m->accesses; e < m->accesses + m->pointer_count; e++)
            m->parameters[m->parameter_count++] =
                extent_mul(m->l->symbols, stride_along(b, *e, i), dtype_bytes((*e)->node->dtype));
    }
}

call finish_call(call_maker *m, call_kind kind) {
    lowering *l = m->l;
    call c = {kind, m->pointer_count, m->parameter_count, m->repeat_count};
    c.pointers = ARENA_NEW(&l->plan->arena, address, m->pointer_count);
    c.parameters = arena_copy(&l->plan->arena, m->parameters, sizeof(extent) * m->parameter_count);
    for (int k = 0; k < m->pointer_count; k++)
        c.pointers[k] =
            address_in(l, allocation_of(m->accesses[k]), addresses_of(l->step->blocks, m->accesses[k])->offset);
    return c;
}

static call routine_call(lowering *l, const stage *s) {
    call_maker m = start_call(l, s, s->routine->size_count);
    memcpy(m.parameters, s->routine->sizes, sizeof(extent) * m.parameter_count);
    for (int k = 0; s->routine->axis != NO_AXIS && k < m.pointer_count; k++)
        m.parameters[m.parameter_count++] = innermost_stride(l->step->blocks, m.accesses[k], s->ordered);
    repeat_over(&m, ~s->ordered);
    call c = finish_call(&m, CALL_ROUTINE);
    c.routine = s->routine;
    c.check = l->ordinals[s->node->id];
    return c;
}

/* The indices are row-major, and so is each block of them. */
static call check_call(lowering *l, const stage *s) {
    call_maker m = start_call(l, s, CHECK_PARAMETERS);
    m.parameters[CHECK_LENGTH] = block_volume(l, l->step->blocks, s, ALL_AXES);
    m.parameters[CHECK_BOUND] = extent_attribute(s->node, 0);
    call c = finish_call(&m, CALL_CHECK);
    c.check = l->ordinals[s->node->id];
    return c;
}

static call *fallback_for(lowering *l, const group *g, const call *refusable) {
    call c = {CALL_NEST, refusable->pointer_count, .pointers = refusable->pointers};
    if (g->stages[0]->kind == STAGE_CONVOLUTION) {
        c.pointers = arena_copy(&l->plan->arena, c.pointers, sizeof(address) * c.pointer_count);
        c.nest = add_nest(l, convolution_nest(&l->short_arena, &refusable->product->spec.convolution));
    } else {
        c = nest_call(l, g);
    }
    c.origin = refusable->origin;
    return arena_copy(&l->plan->arena, &c, sizeof c);
}

static call call_of_kind(lowering *l, const group *g) {
    const stage *s = g->stages[0];
    switch (s->kind) {
    case STAGE_NEST: return nest_call(l, g);
    case STAGE_ROUTINE: return routine_call(l, s);
    case STAGE_CHECK: return check_call(l, s);
    case STAGE_CONTROL: return control_call(l, s);
    default: return product_call(l, s);
    }
}

static call make_call(lowering *l, const group *g) {
    call c = call_of_kind(l, g);
    c.result_count = g->count;
    c.results = ARENA_NEW(&l->plan->arena, const node *, g->count);
    for (int k = 0; k < g->count; k++) c.origin = c.results[k] = g->stages[k]->node;
    if (c.kind == CALL_PRODUCT && c.product->offer.implementation->may_refuse) c.fallback = fallback_for(l, g, &c);
    return c;
}

/* ---- Costs ---- */

/* The iterations of these loops in one component, or in all if the stage has none. */
static extent iterations_in_component(const lowering *l, const stage *s, axis_set loops) {
    iteration_space space = iterations_of(s);
    extent count = extent_of(1);
    for (int i = 0; i < space.rank; i++)
        if (has_axis(loops, i) && i != s->component_loop) count = extent_mul(l->symbols, count, space.sizes[i]);
    return count;
}

static extent elements_touched(const lowering *l, const expr *access) {
    const stage *s = access->stage;
    if (s->kind == STAGE_CONVOLUTION) return shape_volume(l->symbols, access->node->rank, shape_of(access->node));
    axis_set moving = is_indirect(access) ? all_loops(s) : moving_loops(access);
    extent count = iterations_in_component(l, s, moving);
    return moving && s->component_loop != NO_AXIS ? extent_total(l->symbols, s->sizes[s->component_loop], count)
                                                  : count;
}

/* As a step counts them: for each component if it has an axis for those, and otherwise in all. */
static extent iterations_in_step(const lowering *l, const stage *s, const step *out) {
    extent count = iterations_in_component(l, s, ALL_AXES), rest;
    bool step_is_ragged = out->component_axis != NO_AXIS, stage_is_ragged = s->component_loop != NO_AXIS;
    if (step_is_ragged == stage_is_ragged) return count;
    return step_is_ragged ? extent_quotient(l->symbols, count, out->axes[out->component_axis].size, &rest)
                          : extent_total(l->symbols, s->sizes[s->component_loop], count);
}

static int flops_an_iteration(const stage *s) {
    int flops = s->product ? 2 : s->combiner != OP_COPY;
    for (int i = 0; i < s->exprs.count; i++)
        flops += !s->exprs.items[i]->value && is_pointwise(s->exprs.items[i]->node->op);
    return flops;
}

static void add_costs(const lowering *l, const stage *s, step *out) {
    symbols *y = l->symbols;
    if (s->kind == STAGE_CONTROL) { /* its bodies count the rest as they run */
        out->work = control_work(l, s->control);
        return;
    }
    extent count = iterations_in_step(l, s, out);
    out->work = extent_add(y, out->work, extent_mul(y, count, s->iteration_work));
    if (s->kind == STAGE_NEST) out->nest_work = extent_add(y, out->nest_work, extent_mul(y, count, s->iteration_work));
    out->flops = extent_add(y, out->flops, extent_mul(y, count, flops_an_iteration(s)));
    for (int i = 0; i < access_count(s); i++) {
        const expr *access = access_at(s, i);
        const allocation *a = allocation_of(access);
        bool stays_in_registers = !a->provisional_region && !a->reuses;
        if (a->is_tile || stays_in_registers) continue;
        extent *total = is_store(access) ? &out->bytes_written : &out->bytes_read;
        *total = extent_add(y, *total, extent_mul(y, elements_touched(l, access), dtype_bytes(access->node->dtype)));
    }
    out->in_place_writes += s->is_in_place && is_input(allocation_of(s->store));
}

/* ---- The step ---- */

static void add_axes(const lowering *l, step *out) {
    const blocking *b = l->step->blocks;
    out->axes = ARENA_NEW(&l->plan->arena, step_axis, b->axis_count);
    out->component_axis = NO_AXIS;
    for (int a = 0; a < b->axis_count; a++) {
        if (!b->axes[a].block) continue;
        if (b->axes[a].is_component) out->component_axis = out->axis_count;
        out->axes[out->axis_count++] =
            (step_axis){b->axes[a].size, b->axes[a].block, extent_atom(l->symbols, l->block_starts[a]),
                        extent_atom(l->symbols, l->block_lengths[a]), b->axes[a].granule};
    }
}

void make_calls(lowering *l) {
    const cluster *c = l->step->cluster;
    step *out = &l->plan->steps[l->step->index];
    add_axes(l, out);
    out->calls = ARENA_NEW(&l->plan->arena, call, l->step->group_count);
    EACH_GROUP(g, l) out->calls[out->call_count++] = make_call(l, g);
    for (int k = 0; k < c->stages.count; k++) add_costs(l, c->stages.items[k], out);
}
