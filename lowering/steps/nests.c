/* Turns a group of stages into a nest and the call that runs it. */
#include "kernels/loop/build.h"
#include "lowering/steps/steps.h"

typedef struct nest_maker {
    lowering *l;
    const blocking *blocks;
    const group *group;
    nest_builder *builder;
    element
        *elements[MOST_CLUSTER_STAGES]; /* for each expr of each stage, by their positions; NO_ELEMENT until built */
    nest_arguments arguments;
} nest_maker;

static element *element_of(const nest_maker *m, const expr *e) {
    return &m->elements[e->stage->position][e->position];
}

static extent stride_in_loop(const nest_maker *m, const expr *e, int loop) {
    return stride_in_nest(m->blocks, e, m->group->loops.origins[loop]);
}

static nest_int as_nest_int(nest_maker *m, extent size) {
    if (is_constant(size)) return fixed_int(constant_of(size));
    int index = 0;
    while (index < m->arguments.parameter_count && !extent_is(m->arguments.parameters[index], size)) index++;
    if (index == NEST_MAX_PARAMETERS) fail(m->l->arena.failure, LZ_ERROR_LIMIT, "a kernel has too many run-time sizes");
    if (index == m->arguments.parameter_count) m->arguments.parameters[m->arguments.parameter_count++] = size;
    return (nest_int){typical_in_block(m->l, m->blocks, size), index};
}

/* Accesses of one allocation at constant distances share a pointer. Scalars never do, so that a nest does
 * not depend on where its scalars stand among a graph's. */
static void point_at(nest_maker *m, nest_access *access, address place) {
    for (int i = 0; place.region != SCALARS_REGION && i < m->arguments.pointer_count; i++) {
        extent distance = extent_sub(m->l->symbols, place.offset, m->arguments.pointers[i].offset);
        if (m->arguments.pointers[i].region != place.region || !is_constant(distance)) continue;
        access->pointer = i;
        access->offset = constant_of(distance) / dtype_bytes(access->dtype);
        return;
    }
    if (m->arguments.pointer_count == NEST_MAX_ACCESSES)
        fail(m->l->arena.failure, LZ_ERROR_LIMIT, "a kernel has too many operands");
    access->pointer = m->arguments.pointer_count;
    m->arguments.pointers[m->arguments.pointer_count++] = place;
}

static nest_access access_of(nest_maker *m, const expr *e) {
    nest_access access = {e->node->dtype, .streams = streams(m->l, e)};
    point_at(m, &access, address_in(m->l, allocation_of(e), addresses_of(m->blocks, e)->offset));
    for (int k = 0; k < m->group->loops.count; k++) {
        extent stride = stride_in_loop(m, e, k);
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

static element integer(nest_maker *m, extent size, lz_dtype dtype) {
    return cast(m, nest_integer(m->builder, as_nest_int(m, size)), dtype);
}

/* sum + index * stride, where `sum` may be NO_ELEMENT. */
static element add_scaled(nest_maker *m, element sum, element index, extent stride) {
    if (!extent_is(stride, 1)) index = apply(m, OP_MUL, index, integer(m, stride, index.dtype));
    return sum.real == NO_INSTRUCTION ? index : apply(m, OP_ADD, sum, index);
}

static element evaluate(nest_maker *m, const expr *e);

/* What the indices that come from data add to an address. They are clamped, so no access is wild. */
static element indirect_offset(nest_maker *m, const expr *e) {
    element offset = NO_ELEMENT;
    for (int i = e->stage->loop_count; i < addresses_of(m->blocks, e)->rank; i++) {
        if (extent_is(addresses_of(m->blocks, e)->strides[i], 0)) continue;
        indirection by = e->stage->indirections.items[i - e->stage->loop_count];
        element index =
            apply(m, OP_MIN, evaluate(m, by.index), integer(m, extent_sub(m->l->symbols, by.bound, 1), LZ_INT64));
        offset = add_scaled(m, offset, apply(m, OP_MAX, index, integer(m, extent_of(0), LZ_INT64)),
                            addresses_of(m->blocks, e)->strides[i]);
    }
    return offset;
}

static element evaluate_iota(nest_maker *m, const expr *e) {
    lz_dtype dtype = e->node->dtype;
    element sum = indirect_offset(m, e);
    if (sum.real != NO_INSTRUCTION) sum = cast(m, sum, dtype);
    if (!extent_is(addresses_of(m->blocks, e)->offset, 0))
        sum = add_scaled(m, sum, integer(m, addresses_of(m->blocks, e)->offset, dtype), extent_of(1));
    for (int k = 0; k < m->group->loops.count; k++) {
        extent stride = stride_in_loop(m, e, k);
        if (!extent_is(stride, 0)) sum = add_scaled(m, sum, nest_index(m->builder, dtype, k), stride);
    }
    return sum.real == NO_INSTRUCTION ? integer(m, extent_of(0), dtype) : sum;
}

static element evaluate_scalar(nest_maker *m, const node *n) {
    nest_access access = {number_dtype(kind_of(n->dtype))};
    if (!m->l->target->has_float64 && access.dtype != LZ_INT64)
        access.dtype = access.dtype == LZ_FLOAT64 ? LZ_FLOAT32 : LZ_COMPLEX64;
    for (int k = 0; k < m->group->loops.count; k++) access.strides[k] = as_nest_int(m, extent_of(0));
    point_at(m, &access, (address){SCALARS_REGION, extent_of((int64_t)sizeof(number) * m->l->ordinals[n->id])});
    return cast(m, nest_load(m->builder, &access, NO_ELEMENT), n->dtype);
}

static element evaluate_load(nest_maker *m, const expr *e) {
    const stage *writer = forwarding_stage(m->group, e);
    if (writer) return *element_of(m, writer->store);
    nest_access access = access_of(m, e);
    return nest_load(m->builder, &access, indirect_offset(m, e));
}

static element evaluate_anew(nest_maker *m, const expr *e) {
    const node *n = e->node;
    if (e->value) return evaluate_load(m, e);
    switch (n->op) {
    case OP_SCALAR: return evaluate_scalar(m, n);
    case OP_CONSTANT: return nest_constant(m->builder, n->dtype, node_constant(n));
    case OP_EXTENT: return integer(m, extent_attribute(n, 0), LZ_INT64);
    case OP_IOTA: return evaluate_iota(m, e);
    case OP_COPY:
    case OP_VIEW:
    case OP_GATHER:
    case OP_CHECK: return evaluate(m, e->operands[0]);
    default: {
        element operands[3];
        for (int k = 0; k < n->arity; k++) operands[k] = evaluate(m, e->operands[k]);
        return nest_apply(m->builder, n->op, n->dtype, operands);
    }
    }
}

/* The depth is bounded by the limit on a stage's exprs. */
static element evaluate(nest_maker *m, const expr *e) {
    if (element_of(m, e)->real == NO_INSTRUCTION) *element_of(m, e) = evaluate_anew(m, e);
    return *element_of(m, e);
}

static element evaluate_dot(nest_maker *m, expr *const *factors) {
    element x = evaluate(m, factors[0]);
    return nest_dot(m->builder, x, evaluate(m, factors[1]));
}

static element evaluate_stage(nest_maker *m, const stage *s) {
    if (s->product) {
        element sum = evaluate_dot(m, s->operands);
        return s->product->bias ? apply(m, OP_ADD, sum, evaluate(m, s->operands[2])) : sum;
    }
    const expr *root = s->operands[0];
    while (!root->value && root->node->op == OP_VIEW) root = root->operands[0];
    if (s->combiner == OP_SUM && !root->value && root->node->op == OP_MUL) return evaluate_dot(m, root->operands);
    element each = evaluate(m, root);
    return reduces(s) || is_scan_op(s->combiner) ? nest_reduce(m->builder, s->combiner, each) : each;
}

/* Whether every load of the stage's result takes it from a register. */
static bool stays_in_registers(const group *g, const stage *s) {
    const allocation *a = allocation_of(s->store);
    int forwarded = 0;
    for (int k = 0; k < g->count; k++)
        for (int i = 0; i < g->stages[k]->loads.count; i++)
            forwarded += forwarding_stage(g, g->stages[k]->loads.items[i]) == s;
    return !is_argument(a) && forwarded == a->load_count;
}

static void build_stage(nest_maker *m, const stage *s) {
    m->elements[s->position] = ARENA_NEW(&m->l->short_arena, element, expr_count(s));
    for (int i = 0; i < expr_count(s); i++) m->elements[s->position][i] = NO_ELEMENT;
    element result = *element_of(m, s->store) = evaluate_stage(m, s);
    if (stays_in_registers(m->group, s)) return;
    nest_access access = access_of(m, s->store);
    element offset = indirect_offset(m, s->store);
    if (scatter_combiner(s->combiner) != OP_COPY) {
        if (offset.real == NO_INSTRUCTION) offset = integer(m, extent_of(0), LZ_INT64);
        result = apply(m, scatter_combiner(s->combiner), nest_load(m->builder, &access, offset), result);
    }
    nest_store(m->builder, &access, offset, result);
}

/* ---- Summation ---- */

static double typical_iterations(const nest_maker *m, int first, int end) {
    double count = 1;
    for (int k = first; k < end; k++) count *= (double)typical_in_block(m->l, m->blocks, m->group->loops.sizes[k]);
    return count;
}

/* A long row needs several vectors of partial results, to hide the latency of one. Rows that run side by side hide it
 * too, so they need fewer, and only when they are longer still. */
static int count_partials(const nest_maker *m) {
    enum { LEAST_PARTIALS = 8 };
    const tuning *t = m->l->tuning;
    const loop_order *o = &m->group->loops;
    int lanes = lanes_for(m->l, m->group);
    bool has_rows = typical_iterations(m, 0, o->parallel_count) >= (double)t->interleaved_rows;
    int64_t long_row = t->long_row_vectors * lanes * (has_rows ? t->interleaved_rows : 1);
    bool is_long = typical_in_block(m->l, m->blocks, o->sizes[o->vector_loop]) >= long_row;
    int vectors = !is_long ? 1 : has_rows ? t->partial_vectors_among_rows : t->partial_vectors;
    return (int)smaller(larger(lanes, LEAST_PARTIALS) * vectors, NEST_MAX_PARTIALS);
}

/* A sum that is or may become long gets a second level, so that its error stays small. */
static bool needs_cascade(const nest_maker *m, int partials) {
    enum { LONGEST_PLAIN_SUM = 4 * CASCADE_STEPS };
    const loop_order *o = &m->group->loops;
    bool may_grow = false;
    for (int k = o->parallel_count; k < o->count; k++) may_grow |= !is_constant(o->sizes[k]);
    double steps = typical_iterations(m, o->parallel_count, o->count) / (double)larger(partials, 1);
    return m->l->target->has_float64 && (may_grow || steps > LONGEST_PLAIN_SUM);
}

/* ---- The call ---- */

typedef struct numbered_nest {
    const nest *nest;
    int number;
} numbered_nest;

static bool nests_equal(const void *a, const void *b) {
    return nest_equal(((const numbered_nest *)a)->nest, ((const numbered_nest *)b)->nest);
}

int find_nest(const lowering *l, const nest *n) {
    const numbered_nest *found = table_find(&l->known_nests, nest_hash(n), &(numbered_nest){n}, nests_equal);
    return found ? found->number : NO_NEST;
}

nest *copy_nest(arena *a, const nest *n) {
    nest *copy = arena_copy(a, n, sizeof *n);
    copy->accesses = arena_copy(a, n->accesses, sizeof *n->accesses * n->access_count);
    copy->instructions = arena_copy(a, n->instructions, sizeof *n->instructions * n->instruction_count);
    return copy;
}

int add_nest(lowering *l, const nest *n) {
    numbered_nest key = {n, l->nests.count};
    void **place = table_place(&l->known_nests, &l->arena, nest_hash(n), &key, nests_equal);
    if (*place) return ((numbered_nest *)*place)->number;
    key.nest = copy_nest(&l->plan->arena, n);
    *place = arena_copy(&l->arena, &key, sizeof key);
    LIST_PUSH(&l->arena, l->nests, key.nest);
    return key.number;
}

static bool only_moves(const stage *s) {
    const expr *e = s->operands[0];
    while (!e->value && (e->node->op == OP_VIEW || e->node->op == OP_COPY)) e = e->operands[0];
    return e->value && s->combiner == OP_COPY;
}

static void add_prefetches(nest_maker *m, nest *n) {
    for (; n->prefetch_count < m->group->prefetch_count && m->arguments.pointer_count < NEST_MAX_ACCESSES;
         n->prefetch_count++) {
        const prefetch *p = &m->group->prefetches[n->prefetch_count];
        n->prefetch_rates[n->prefetch_count] = p->rate;
        m->arguments.pointers[m->arguments.pointer_count++] = address_in(m->l, p->allocation, p->start);
    }
}

call nest_call(lowering *l, const group *g) {
    nest_maker m = {l, l->step->blocks, g};
    nest loops = {g->loops.count, g->loops.parallel_count, g->loops.vector_loop};
    for (int k = 0; k < loops.loop_count; k++) loops.sizes[k] = as_nest_int(&m, g->loops.sizes[k]);
    if (loops.vector_loop >= loops.parallel_count) loops.partials = count_partials(&m);
    loops.cascades = needs_cascade(&m, loops.partials);
    m.builder = nest_begin(&l->short_arena, &loops);
    call c = {CALL_NEST, .is_copy = is_nest(g)};
    for (int k = 0; k < g->count; k++) {
        build_stage(&m, g->stages[k]);
        c.is_copy &= only_moves(g->stages[k]);
    }
    nest *n = nest_end(m.builder, &l->short_arena, m.arguments.pointer_count, m.arguments.parameter_count);
    add_prefetches(&m, n);
    c.nest = add_to_family(l, n, &m.arguments);
    c.pointer_count = m.arguments.pointer_count;
    c.pointers = arena_copy(&l->plan->arena, m.arguments.pointers, sizeof(address) * m.arguments.pointer_count);
    c.parameter_count = m.arguments.parameter_count;
    c.parameters = arena_copy(&l->plan->arena, m.arguments.parameters, sizeof(extent) * m.arguments.parameter_count);
    return c;
}
