/* Turns merged stages into a nest and the call that runs it. */
#include "kernels/loop/build.h"
#include "lowering/lowering.h"

typedef struct nest_maker {
    lowering *l;
    stage *const *stages;
    const nest_frame *frame;
    nest_builder *builder;
    LIST(element) elements;
    int pointer_count, parameter_count;
    address pointers[NEST_MAX_ACCESSES];
    extent parameters[NEST_MAX_PARAMETERS];
} nest_maker;

static nest_int as_nest_int(nest_maker *m, extent e) {
    if (is_constant(e)) return fixed_int(constant_of(e));
    int index = 0;
    while (index < m->parameter_count && !extent_is(m->parameters[index], e)) index++;
    if (index == NEST_MAX_PARAMETERS) fail(m->l->arena.failure, LZ_ERROR_LIMIT, "a kernel has too many run-time sizes");
    if (index == m->parameter_count) m->parameters[m->parameter_count++] = e;
    return (nest_int){typical(m->l, e), index};
}

/* Accesses of one memory at constant distances share a pointer. Scalars never do, so that a nest does
 * not depend on where its scalars stand among a graph's. */
static void point_at(nest_maker *m, nest_access *access, address place) {
    for (int i = 0; place.region != SCALARS_REGION && i < m->pointer_count; i++) {
        extent distance = extent_sub(m->l->symbols, place.offset, m->pointers[i].offset);
        if (m->pointers[i].region != place.region || !is_constant(distance)) continue;
        access->pointer = i;
        access->offset = constant_of(distance) / dtype_bytes(access->dtype);
        return;
    }
    if (m->pointer_count == NEST_MAX_ACCESSES)
        fail(m->l->arena.failure, LZ_ERROR_LIMIT, "a kernel has too many operands");
    access->pointer = m->pointer_count;
    m->pointers[m->pointer_count++] = place;
}

static nest_access access_of(nest_maker *m, const term *t) {
    nest_access access = {t->node->dtype, .streams = streams(m->l, t)};
    point_at(m, &access, address_in(m->l, memory_of(t), t->flat->offset));
    for (int k = 0; k < m->frame->count; k++) {
        extent stride = stride_in(t, m->frame->origins[k]);
        bool counts_parts = !is_constant(stride) && kind_of(access.dtype) == KIND_COMPLEX;
        access.strides[k] = as_nest_int(m, counts_parts ? extent_mul(m->l->symbols, stride, 2) : stride);
    }
    return access;
}

static element apply(nest_maker *m, ir_op op, element x, element y) {
    return nest_apply(m->builder, op, x.dtype, (element[]){x, y});
}

static element cast(nest_maker *m, element x, lz_dtype dtype) {
    return x.dtype == dtype ? x : nest_apply(m->builder, OP_CAST, dtype, &x);
}

static element integer(nest_maker *m, extent e, lz_dtype dtype) {
    return cast(m, nest_integer(m->builder, as_nest_int(m, e)), dtype);
}

/* sum + index * stride, where `sum` may be NO_ELEMENT. */
static element add_scaled(nest_maker *m, element sum, element index, extent stride) {
    if (!extent_is(stride, 1)) index = apply(m, OP_MUL, index, integer(m, stride, index.dtype));
    return sum.real == NO_INSTRUCTION ? index : apply(m, OP_ADD, sum, index);
}

static element evaluate(nest_maker *m, term *t);

/* What the indices that come from data add to an address. They are clamped, so no access is wild. */
static element indirect_offset(nest_maker *m, const term *t) {
    element offset = NO_ELEMENT;
    for (int i = t->stage->loop_count; i < t->flat->rank; i++) {
        if (extent_is(t->flat->strides[i], 0)) continue;
        indirection by = t->stage->indirections.items[i - t->stage->loop_count];
        element index =
            apply(m, OP_MIN, evaluate(m, by.index), integer(m, extent_sub(m->l->symbols, by.bound, 1), LZ_INT64));
        offset =
            add_scaled(m, offset, apply(m, OP_MAX, index, integer(m, extent_of(0), LZ_INT64)), t->flat->strides[i]);
    }
    return offset;
}

static element evaluate_iota(nest_maker *m, const term *t) {
    lz_dtype dtype = t->node->dtype;
    element sum = indirect_offset(m, t);
    if (sum.real != NO_INSTRUCTION) sum = cast(m, sum, dtype);
    if (!extent_is(t->flat->offset, 0)) sum = add_scaled(m, sum, integer(m, t->flat->offset, dtype), extent_of(1));
    for (int k = 0; k < m->frame->count; k++) {
        extent stride = stride_in(t, m->frame->origins[k]);
        if (!extent_is(stride, 0)) sum = add_scaled(m, sum, nest_index(m->builder, dtype, k), stride);
    }
    return sum.real == NO_INSTRUCTION ? integer(m, extent_of(0), dtype) : sum;
}

static element evaluate_scalar(nest_maker *m, const node *n) {
    nest_access access = {number_dtype(kind_of(n->dtype))};
    if (!m->l->target->has_float64 && access.dtype != LZ_INT64)
        access.dtype = access.dtype == LZ_FLOAT64 ? LZ_FLOAT32 : LZ_COMPLEX64;
    for (int k = 0; k < m->frame->count; k++) access.strides[k] = as_nest_int(m, extent_of(0));
    point_at(m, &access, (address){SCALARS_REGION, extent_of((int64_t)sizeof(number) * m->l->ordinals[n->id])});
    return cast(m, nest_load(m->builder, &access, NO_ELEMENT), n->dtype);
}

static element evaluate_load(nest_maker *m, const term *t) {
    const stage *writer = forwarding_stage(m->stages, t);
    if (writer) return m->elements.items[writer->store->built - 1];
    nest_access access = access_of(m, t);
    return nest_load(m->builder, &access, indirect_offset(m, t));
}

static element evaluate_anew(nest_maker *m, term *t) {
    const node *n = t->node;
    if (t->value) return evaluate_load(m, t);
    switch (n->op) {
    case OP_SCALAR: return evaluate_scalar(m, n);
    case OP_CONSTANT: return nest_constant(m->builder, n->dtype, node_constant(n));
    case OP_EXTENT: return integer(m, extent_attribute(n, 0), LZ_INT64);
    case OP_IOTA: return evaluate_iota(m, t);
    case OP_COPY:
    case OP_VIEW:
    case OP_GATHER:
    case OP_CHECK: return evaluate(m, t->operands[0]);
    default: {
        element operands[3];
        for (int k = 0; k < n->arity; k++) operands[k] = evaluate(m, t->operands[k]);
        return nest_apply(m->builder, n->op, n->dtype, operands);
    }
    }
}

static element remember(nest_maker *m, term *t, element e) {
    LIST_PUSH(&m->l->step_arena, m->elements, e);
    t->built = m->elements.count;
    return e;
}

/* The depth is bounded by the limit on a stage's terms. */
static element evaluate(nest_maker *m, term *t) {
    return t->built ? m->elements.items[t->built - 1] : remember(m, t, evaluate_anew(m, t));
}

/* Whether every load of the stage's result takes it from a register. */
static bool stays_in_registers(const nest_maker *m, const stage *s, int count) {
    const memory *home = memory_of(s->store);
    int forwarded = 0;
    for (int k = 0; k < count; k++)
        for (int i = 0; i < m->stages[k]->loads.count; i++)
            forwarded += forwarding_stage(m->stages, m->stages[k]->loads.items[i]) == s;
    return home->input < 0 && home->output < 0 && forwarded == home->load_count;
}

static void build_stage(nest_maker *m, stage *s, int count) {
    term *root = s->operands[0];
    while (!root->value && root->node->op == OP_VIEW) root = root->operands[0];
    element result;
    if (s->combiner == OP_SUM && !root->value && root->node->op == OP_MUL) {
        element x = evaluate(m, root->operands[0]);
        result = nest_dot(m->builder, x, evaluate(m, root->operands[1]));
    } else {
        result = evaluate(m, root);
        if (reduces(s) || s->combiner == OP_CUMSUM) result = nest_reduce(m->builder, s->combiner, result);
    }
    remember(m, s->store, result);
    if (stays_in_registers(m, s, count)) return;
    nest_access access = access_of(m, s->store);
    element offset = indirect_offset(m, s->store);
    if (s->combiner == OP_SCATTER_ADD) {
        if (offset.real == NO_INSTRUCTION) offset = integer(m, extent_of(0), LZ_INT64);
        result = apply(m, OP_ADD, nest_load(m->builder, &access, offset), result);
    }
    nest_store(m->builder, &access, offset, result);
}

/* Enough partial results to hide the latency of one row's chain, and a second level for long sums. */
static void choose_summation(const lowering *l, const nest_frame *f, int lanes, nest *n) {
    double steps = typical_volume(l, f->count - f->parallel_count, f->sizes + f->parallel_count);
    bool is_open_ended = false;
    for (int k = f->parallel_count; k < f->count; k++) is_open_ended |= !is_constant(f->sizes[k]);
    if (f->vector_loop >= f->parallel_count) {
        int64_t length = typical(l, f->sizes[f->vector_loop]);
        bool has_rows = typical_volume(l, f->parallel_count, f->sizes) >= 4;
        n->partials = (int)smaller(larger(lanes, 8) * (length >= (has_rows ? 32 : 8) * lanes ? (has_rows ? 2 : 4) : 1),
                                   NEST_MAX_PARTIALS);
        steps /= n->partials;
    }
    n->cascades =
        l->target->has_float64 && f->count > f->parallel_count && (is_open_ended || steps > 4 * CASCADE_STEPS);
}

typedef struct numbered_nest {
    const nest *nest;
    int number;
} numbered_nest;

static bool nests_equal(const void *a, const void *b) {
    return nest_equal(((const numbered_nest *)a)->nest, ((const numbered_nest *)b)->nest);
}

static int number_nest(lowering *l, nest *n) {
    numbered_nest key = {n, l->nests.count};
    void **place = table_place(&l->known_nests, &l->arena, nest_hash(n), &key, nests_equal);
    if (*place) return ((numbered_nest *)*place)->number;
    arena *home = &l->plan->arena;
    nest *kept = arena_copy(home, n, sizeof *n);
    kept->accesses = arena_copy(home, n->accesses, sizeof *n->accesses * n->access_count);
    kept->instructions = arena_copy(home, n->instructions, sizeof *n->instructions * n->instruction_count);
    key.nest = kept;
    *place = arena_copy(&l->arena, &key, sizeof key);
    LIST_PUSH(&l->arena, l->nests, kept);
    return key.number;
}

static bool only_moves(const stage *s) {
    const term *t = s->operands[0];
    while (!t->value && (t->node->op == OP_VIEW || t->node->op == OP_COPY)) t = t->operands[0];
    return t->value && s->combiner == OP_COPY;
}

call build_nest_call(lowering *l, stage *const *stages, int count, const nest_frame *frame, const guest_list *guests) {
    nest_maker m = {l, stages, frame};
    nest loops = {frame->count, frame->parallel_count, frame->vector_loop};
    for (int k = 0; k < frame->count; k++) loops.sizes[k] = as_nest_int(&m, frame->sizes[k]);
    choose_summation(l, frame, lanes_for(l, stages, count), &loops);
    m.builder = nest_begin(&l->step_arena, &loops);
    call c = {CALL_NEST, .is_copy = true};
    for (int k = 0; k < count; k++) {
        build_stage(&m, stages[k], count);
        c.is_copy &= only_moves(stages[k]);
    }
    nest *n = nest_end(m.builder, &l->step_arena, m.pointer_count, m.parameter_count);
    for (; n->guest_count < guests->count && m.pointer_count < NEST_MAX_ACCESSES; n->guest_count++) {
        n->guest_rates[n->guest_count] = guests->rates[n->guest_count];
        m.pointers[m.pointer_count++] = guests->starts[n->guest_count];
    }
    c.nest = number_nest(l, n);

    c.pointer_count = m.pointer_count;
    c.pointers = arena_copy(&l->plan->arena, m.pointers, sizeof(address) * m.pointer_count);
    c.parameter_count = m.parameter_count;
    c.parameters = arena_copy(&l->plan->arena, m.parameters, sizeof(extent) * m.parameter_count);
    return c;
}
