/* Orders the stages, and decides which values share memory.
 *
 * Stages keep their nodes' order, except that one which could overwrite a value waits for the value's
 * other readers, and one which could overwrite an input also waits for every check. If nothing else can
 * run it stops waiting, and writes elsewhere.
 */
#include "lowering/lowering.h"

typedef LIST(stage *) stage_heap;

typedef struct scheduler {
    lowering *l;
    stage_heap ready, waiting;
    __typeof__(((lowering *)0)->stages) order;
    int checks_left, last_check;
    const node **next_updates; /* for each node, the update that is its only use */
} scheduler;

/* A check stands for itself before the stage that stores the same node. */
static bool precedes(const stage *a, const stage *b) {
    return a->node->id != b->node->id ? a->node->id < b->node->id : a->kind > b->kind;
}

static void heap_push(arena *a, stage_heap *heap, stage *s) {
    LIST_PUSH(a, *heap, s);
    int at = heap->count - 1;
    for (; at && precedes(s, heap->items[(at - 1) / 2]); at = (at - 1) / 2) heap->items[at] = heap->items[(at - 1) / 2];
    heap->items[at] = s;
}

static stage *heap_pop(stage_heap *heap) {
    stage *first = heap->items[0], *last = heap->items[--heap->count];
    int at = 0;
    for (int child; (child = 2 * at + 1) < heap->count; at = child) {
        child += child + 1 < heap->count && precedes(heap->items[child + 1], heap->items[child]);
        if (!precedes(heap->items[child], last)) break;
        heap->items[at] = heap->items[child];
    }
    heap->items[at] = last;
    return first;
}

static memory *new_memory(lowering *l, const node *n, int input) {
    return arena_copy(&l->arena, &(memory){n, input, .output = -1, .first_use = -1, .last_use = -1}, sizeof(memory));
}

static void row_major_addresses(lowering *l, const term *t, view_info *view) {
    extent strides[LZ_MAX_RANK];
    shape_strides(l->symbols, t->value->node->rank, shape_of(t->value->node), strides);
    map_addresses(l->symbols, t->map, strides, view);
}

/* Whether the stage still computes the same when `load` and its store are of one memory. */
static bool survives_overwriting(lowering *l, const stage *s, const term *load) {
    if (s->kind != STAGE_NEST) return false;
    if (same_shape(load->value->node, s->store->node) && maps_are_disjoint(l->symbols, load->map, s->store->map))
        return true;
    if (is_indirect(load) || is_indirect(s->store)) return false;
    view_info read, written;
    row_major_addresses(l, load, &read);
    row_major_addresses(l, s->store, &written);
    return extent_is(read.offset, written.offset) &&
           !memcmp(read.strides, written.strides, sizeof(extent) * s->loop_count);
}

static bool overlaps(lowering *l, const stage *s, const value *v) {
    for (int i = 0; i < s->loads.count; i++)
        if (s->loads.items[i]->value->origin == v && !survives_overwriting(l, s, s->loads.items[i])) return true;
    return false;
}

static int reads_of(const stage *s, const value *v) {
    int count = s->base == v;
    for (int i = 0; i < s->loads.count; i++) count += s->loads.items[i]->value->origin == v;
    return count;
}

/* The value whose memory the stage would like for its result, or NULL. */
static value *wanted_place(lowering *l, const stage *s) {
    if (!s->store) return NULL;
    const value *result = s->store->value;
    value *place = s->base ? s->base : result->destination ? l->values[result->destination->id] : NULL;
    if (!place || place->is_output || (place->memory->input >= 0 && place->memory->node != result->destination))
        return NULL;
    return overlaps(l, s, place) ? NULL : place;
}

static bool is_free_for(const scheduler *q, const stage *s, const value *place) {
    return place->unread == reads_of(s, place) && (place->memory->input < 0 || !q->checks_left);
}

static void append(scheduler *q, stage *s) {
    for (int i = 0; i < access_count(s); i++) {
        memory *m = memory_of(access_at(s, i));
        if (m->first_use < 0) m->first_use = q->order.count;
        m->last_use = q->order.count;
    }
    if (stage_can_fail(s)) q->last_check = q->order.count;
    LIST_PUSH(&q->l->arena, q->order, s);
}

/* Gives a write's new memory what the write, and those that alone follow it, leave untouched. */
static void fill_the_rest(scheduler *q, stage *s) {
    lowering *l = q->l;
    const node *n = s->node;
    box_list *rest = &(box_list){1};
    map_identity(&rest->boxes[0], n->rank, shape_of(n));
    for (const node *write = s->combiner == OP_COPY ? n : NULL; write && write->op == OP_UPDATE;
         write = q->next_updates[write->id]) {
        axis_map map;
        node_map(write, &map);
        /* Around a small part, one pass over the whole is quicker than several over the rest. */
        bool is_large = 8 * typical_volume(l, map.rank, map.sizes) >= typical_volume(l, n->rank, shape_of(n));
        if (!(is_large || q->next_updates[n->id]) || !boxes_remove(l->symbols, rest, &map)) break;
    }
    for (int i = 0; i < rest->count; i++)
        append(q, box_stage(l, n, s->store->value, s->base, s->base ? NULL : n->operands[0], &rest->boxes[i]));
}

static void release(scheduler *q, value *v) {
    v->unread--;
    if (!v->waiter || v->unread != reads_of(v->waiter, v)) return;
    heap_push(&q->l->arena, &q->ready, v->waiter);
    v->waiter = NULL;
}

static void run(scheduler *q, stage *s, value *place) {
    lowering *l = q->l;
    s->is_scheduled = true;
    value *result = s->store ? s->store->value : NULL;
    if (result && s->base && place && is_free_for(q, s, place)) {
        result->memory = place->memory;
        s->is_in_place = place->is_updated = true;
    } else if (result) {
        result->memory = new_memory(l, result->node, -1);
        if (s->base)
            note(l, overlaps(l, s, s->base) ? REASON_COPY_OVERLAP : REASON_COPY_OLD_VALUE, s->node, s->base->node);
        if (is_write(s->node)) fill_the_rest(q, s);
    }
    append(q, s);
    if (s->base) release(q, s->base);
    for (int i = 0; i < s->loads.count; i++) release(q, s->loads.items[i]->value->origin);
    for (int i = 0; result && i < result->readers.count; i++)
        if (!--result->readers.items[i]->blockers) heap_push(&l->arena, &q->ready, result->readers.items[i]);
    if (stage_can_fail(s) && !--q->checks_left)
        while (q->waiting.count) heap_push(&l->arena, &q->ready, heap_pop(&q->waiting));
}

static void order_stages(scheduler *q) {
    lowering *l = q->l;
    for (int i = 0; i < l->stages.count; i++) {
        q->checks_left += stage_can_fail(l->stages.items[i]);
        if (!l->stages.items[i]->blockers) heap_push(&l->arena, &q->ready, l->stages.items[i]);
    }
    while (q->ready.count || q->waiting.count) {
        bool may_wait = q->ready.count;
        stage *s = heap_pop(may_wait ? &q->ready : &q->waiting);
        if (s->is_scheduled) continue;
        value *place = wanted_place(l, s);
        if (may_wait && place && !is_free_for(q, s, place)) {
            place->waiter = s;
            heap_push(&l->arena, &q->waiting, s);
        } else {
            run(q, s, place);
        }
    }
}

/* Whether `m` can live in the memory of `input`, given when each is used. */
static bool fits_after(scheduler *q, const memory *m, const memory *input) {
    if (m->input >= 0 || m->output >= 0 || m->first_use <= q->last_check || m->first_use < input->last_use)
        return false;
    const stage *s = q->order.items[m->first_use];
    for (int i = 0; i < s->loads.count; i++)
        if (memory_of(s->loads.items[i]) == input && !survives_overwriting(q->l, s, s->loads.items[i])) return false;
    return true;
}

/* Moves `m` into `input`, for every value that uses it. */
static void move_into(scheduler *q, memory *m, memory *input) {
    for (int at = m->first_use; at <= m->last_use; at++) {
        stage *s = q->order.items[at];
        if (!s->store || memory_of(s->store) != m) continue;
        s->store->value->origin->memory = input;
        s->is_in_place |= at == m->first_use;
    }
}

/* The memory that an out-of-place update was copied from, or NULL. */
static memory *copied_from(const scheduler *q, const memory *m) {
    if (m->input >= 0 || m->node->op != OP_UPDATE) return NULL;
    const value *base = q->l->values[m->node->operands[0]->id];
    return base ? base->origin->memory : NULL;
}

/* Ends a result in the input that it overwrites. Updates that cannot be in place then go back and forth
 * between that memory and one other, which keeps them in cache. */
static void deliver(scheduler *q, value *result, value *input) {
    lowering *l = q->l;
    memory *m = result->memory, *home = input->memory;
    if (m == home || shape_is_empty(input->node->rank, shape_of(input->node))) return;
    if (!fits_after(q, m, home)) {
        axis_map whole;
        map_identity(&whole, input->node->rank, shape_of(input->node));
        note(l, REASON_COPY_RESULT, result->node, input->node);
        append(q, box_stage(l, result->node, input, result, NULL, &whole));
        return;
    }
    for (;;) {
        memory *other = copied_from(q, m), *earlier = other ? copied_from(q, other) : NULL;
        move_into(q, m, home);
        if (!earlier || earlier->last_use >= m->first_use || !fits_after(q, earlier, home)) return;
        m = earlier;
    }
}

/* A result's destination passes back along its chain of writes, up to a value that is itself a result. */
static void mark_destinations(lowering *l) {
    const graph_output *first = l->graph.outputs, *end = first + l->graph.output_count;
    for (const graph_output *o = first; o < end; o++)
        l->values[o->value->id]->origin->is_output = o->value != o->overwrites;
    for (const graph_output *o = first; o < end; o++) {
        value *v = l->values[o->value->id]->origin;
        while (o->overwrites && v && !v->destination) {
            v->destination = o->overwrites;
            v = is_write(v->node) ? l->values[v->node->operands[0]->id] : NULL;
            if (v) v = v->origin->is_output ? NULL : v->origin;
        }
    }
}

void schedule_stages(lowering *l) {
    scheduler q = {l, .last_check = -1, .next_updates = ARENA_NEW(&l->arena, const node *, l->graph.node_count)};
    for (int i = 0; i < l->graph.node_count; i++) {
        const node *n = l->graph.nodes[i];
        if (n->op == OP_UPDATE && l->use_counts[n->operands[0]->id] == 1 && n->operands[0] != n->operands[1])
            q.next_updates[n->operands[0]->id] = n;
        value *v = l->values[i];
        if (!v || v->origin != v) continue;
        v->unread = v->readers.count;
        if (n->op == OP_INPUT || shape_is_empty(n->rank, shape_of(n)))
            v->memory = new_memory(l, n, n->op == OP_INPUT ? l->ordinals[i] : -1);
        for (int k = 0; !v->memory && k < v->readers.count; k++) v->readers.items[k]->blockers++;
    }
    mark_destinations(l);
    order_stages(&q);
    const graph_output *outputs = l->graph.outputs;
    for (int i = 0; i < l->graph.output_count; i++)
        if (!outputs[i].overwrites) l->values[outputs[i].value->id]->origin->memory->output = i;
    for (int i = 0; i < l->graph.output_count; i++)
        if (outputs[i].overwrites)
            deliver(&q, l->values[outputs[i].value->id]->origin, l->values[outputs[i].overwrites->id]);
    l->stages = q.order;
}
