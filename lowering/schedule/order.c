/* Orders the stages, and decides which values share an allocation.
 *
 * Stages keep their nodes' order, except that one which could overwrite a value waits for the value's
 * other consumers, and one which could overwrite an input also waits for every check. If nothing else can
 * run it stops waiting, and writes elsewhere.
 */
#include "lowering/schedule/schedule.h"

typedef struct value_state {
    const node *destination; /* the input that it, or a later update of it, is to overwrite */
    const node *next_update; /* the update that is its only use */
    bool is_output;
    int unread;    /* reads by stages that are not yet scheduled */
    stage *waiter; /* a stage that would overwrite it once the others have read it */
} value_state;

typedef struct stage_state {
    int blockers; /* reads of values that are not yet written */
    bool is_scheduled;
} stage_state;

/* Places in the new order. */
typedef struct lifetime {
    int first, last;
} lifetime;

typedef struct scheduler {
    lowering *l;
    value_state *values;       /* by node */
    stage_state *stages;       /* by place in the old order, which `turn` holds until the end */
    LIST(lifetime) lifetimes;  /* by allocation */
    stage_list ready, waiting; /* heaps */
    stage_list order;
    int checks_left, last_check;
} scheduler;

enum { NEVER = -1 };

static value_state *state_of(const scheduler *q, const value *v) {
    return &q->values[v->node->id];
}

static lifetime *lifetime_of(const scheduler *q, const allocation *a) {
    return &q->lifetimes.items[a->number];
}

static value *root_of(const lowering *l, const node *n) {
    return l->values[n->id] ? l->values[n->id]->root : NULL;
}

bool stages_conflict(const stage *a, const stage *b) {
    for (int i = 0; i < access_count(a); i++)
        for (int j = 0; j < access_count(b); j++)
            if (accesses_conflict(access_at(a, i), access_at(b, j))) return true;
    return false;
}

/* ---- Heaps of stages, the earliest first ---- */

static void heap_push(scheduler *q, stage_list *heap, stage *s) {
    LIST_PUSH(&q->l->short_arena, *heap, s);
    int at = heap->count - 1;
    for (; at && s->turn < heap->items[(at - 1) / 2]->turn; at = (at - 1) / 2)
        heap->items[at] = heap->items[(at - 1) / 2];
    heap->items[at] = s;
}

static stage *heap_pop(stage_list *heap) {
    stage *first = heap->items[0], *last = heap->items[--heap->count];
    int at = 0;
    for (int child; (child = 2 * at + 1) < heap->count; at = child) {
        child += child + 1 < heap->count && heap->items[child + 1]->turn < heap->items[child]->turn;
        if (heap->items[child]->turn >= last->turn) break;
        heap->items[at] = heap->items[child];
    }
    heap->items[at] = last;
    return first;
}

/* ---- Writing in place ---- */

static view_info row_major_addresses(const lowering *l, const expr *access) {
    extent strides[LZ_MAX_RANK];
    view_info view;
    shape_strides(l->symbols, access->value->node->rank, shape_of(access->value->node), strides);
    map_addresses(l->symbols, access->map, strides, &view);
    return view;
}

/* Whether the stage still computes the same when `load` and its store are of one allocation. */
static bool survives_overwriting(const lowering *l, const stage *s, const expr *load) {
    if (s->kind != STAGE_NEST) return false;
    if (same_shape(load->value->node, s->store->node) && maps_are_disjoint(l->symbols, load->map, s->store->map))
        return true;
    if (is_indirect(load) || is_indirect(s->store)) return false;
    view_info read = row_major_addresses(l, load), written = row_major_addresses(l, s->store);
    return extent_is(read.offset, written.offset) &&
           !memcmp(read.strides, written.strides, sizeof(extent) * s->loop_count);
}

static bool overlaps(const lowering *l, const stage *s, const value *v) {
    for (int i = 0; i < s->loads.count; i++)
        if (s->loads.items[i]->value->root == v && !survives_overwriting(l, s, s->loads.items[i])) return true;
    return false;
}

static int reads_of(const stage *s, const value *v) {
    int count = s->base == v;
    for (int i = 0; i < s->loads.count; i++) count += s->loads.items[i]->value->root == v;
    return count;
}

/* The value whose allocation the stage would like for its result, or NULL. */
static value *value_to_overwrite(const scheduler *q, const stage *s) {
    if (!s->store || stage_can_fail(s)) return NULL;
    const node *destination = state_of(q, s->store->value)->destination;
    value *old = s->base ? s->base : destination ? q->l->values[destination->id] : NULL;
    if (!old || state_of(q, old)->is_output) return NULL;
    bool is_another_input = is_input(old->allocation) && old->allocation->node != destination;
    return is_another_input || overlaps(q->l, s, old) ? NULL : old;
}

static bool may_overwrite_now(const scheduler *q, const stage *s, const value *old) {
    return state_of(q, old)->unread == reads_of(s, old) && (!is_input(old->allocation) || !q->checks_left);
}

/* ---- Ordering ---- */

static allocation *new_allocation(scheduler *q, const node *n) {
    lowering *l = q->l;
    LIST_PUSH(&l->short_arena, q->lifetimes, (lifetime){NEVER, NEVER});
    allocation a = {n, l->allocation_count++, n->op == OP_INPUT ? l->ordinals[n->id] : NOT_AN_ARGUMENT,
                    NOT_AN_ARGUMENT};
    return arena_copy(&l->arena, &a, sizeof a);
}

static void append(scheduler *q, stage *s) {
    for (int i = 0; i < access_count(s); i++) {
        lifetime *life = lifetime_of(q, allocation_of(access_at(s, i)));
        if (life->first == NEVER) life->first = q->order.count;
        life->last = q->order.count;
    }
    if (stage_can_fail(s)) q->last_check = q->order.count;
    LIST_PUSH(&q->l->arena, q->order, s);
}

/* Gives a write's new allocation what the write, and those that alone follow it, leave untouched. */
static void fill_the_rest(scheduler *q, const stage *s) {
    lowering *l = q->l;
    const node *n = s->node;
    box_list *rest = &(box_list){1};
    map_identity(&rest->boxes[0], n->rank, shape_of(n));
    bool starts_a_chain = q->values[n->id].next_update;
    for (const node *write = s->combiner == OP_COPY ? n : NULL; write && write->op == OP_UPDATE;
         write = q->values[write->id].next_update) {
        axis_map map;
        node_map(write, &map);
        bool is_large =
            typical_volume(l, map.rank, map.sizes, ALL_AXES) >= l->tuning->large_write_share * node_volume_hint(l, n);
        if (!(is_large || starts_a_chain) || !boxes_remove(l->symbols, rest, &map)) break;
    }
    for (int i = 0; i < rest->count; i++)
        append(q, box_stage(l, n, s->store->value, s->base, s->base ? NULL : n->operands[0], &rest->boxes[i]));
}

static void allocate_result(scheduler *q, stage *s, value *old) {
    lowering *l = q->l;
    value *result = s->store->value;
    if (s->base && old && may_overwrite_now(q, s, old)) {
        result->allocation = old->allocation;
        s->is_in_place = old->is_updated = true;
        return;
    }
    result->allocation = new_allocation(q, result->node);
    if (s->base) note(l, overlaps(l, s, s->base) ? REASON_COPY_OVERLAP : REASON_COPY_OLD_VALUE, s->node, s->base->node);
    if (is_write(s->node)) fill_the_rest(q, s);
}

static void note_read(scheduler *q, const value *v) {
    value_state *state = state_of(q, v);
    state->unread--;
    if (!state->waiter || state->unread != reads_of(state->waiter, v)) return;
    heap_push(q, &q->ready, state->waiter);
    state->waiter = NULL;
}

static void wake_consumers(scheduler *q, const value *v) {
    for (int i = 0; i < v->consumers.count; i++)
        if (!--q->stages[v->consumers.items[i]->turn].blockers) heap_push(q, &q->ready, v->consumers.items[i]);
}

static void schedule(scheduler *q, stage *s, value *old) {
    q->stages[s->turn].is_scheduled = true;
    if (s->store) allocate_result(q, s, old);
    for (int k = 1; k < store_count(s); k++)
        store_at(s, k)->value->allocation = new_allocation(q, store_at(s, k)->node);
    append(q, s);
    if (s->base) note_read(q, s->base);
    for (int i = 0; i < s->loads.count; i++) note_read(q, s->loads.items[i]->value->root);
    for (int k = 0; k < store_count(s); k++)
        if (!is_there_from_the_start(store_at(s, k)->node)) wake_consumers(q, store_at(s, k)->value);
    if (stage_can_fail(s) && !--q->checks_left)
        while (q->waiting.count) heap_push(q, &q->ready, heap_pop(&q->waiting));
}

static void order_stages(scheduler *q) {
    const stage_list *stages = &q->l->stages;
    for (int i = 0; i < stages->count; i++) {
        q->checks_left += stage_can_fail(stages->items[i]);
        if (!q->stages[i].blockers) heap_push(q, &q->ready, stages->items[i]);
    }
    while (q->ready.count || q->waiting.count) {
        bool may_wait = q->ready.count;
        stage *s = heap_pop(may_wait ? &q->ready : &q->waiting);
        if (q->stages[s->turn].is_scheduled) continue;
        value *old = value_to_overwrite(q, s);
        if (may_wait && old && !may_overwrite_now(q, s, old)) {
            state_of(q, old)->waiter = s;
            heap_push(q, &q->waiting, s);
        } else {
            schedule(q, s, old);
        }
    }
}

/* ---- Results that overwrite inputs ---- */

/* Whether `a` can live in `input`, given when each is used. */
static bool fits_after(const scheduler *q, const allocation *a, const allocation *input) {
    int first = lifetime_of(q, a)->first;
    if (is_argument(a) || first <= q->last_check || first < lifetime_of(q, input)->last) return false;
    const stage *s = q->order.items[first];
    for (int i = 0; i < s->loads.count; i++)
        if (allocation_of(s->loads.items[i]) == input && !survives_overwriting(q->l, s, s->loads.items[i]))
            return false;
    return true;
}

/* Moves `a` into `input`, for every value that uses it. */
static void move_into(scheduler *q, const allocation *a, allocation *input) {
    lifetime life = *lifetime_of(q, a);
    for (int at = life.first; at <= life.last; at++) {
        stage *s = q->order.items[at];
        for (int k = 0; k < store_count(s); k++) {
            if (allocation_of(store_at(s, k)) != a) continue;
            store_at(s, k)->value->root->allocation = input;
            s->is_in_place |= at == life.first;
        }
    }
}

/* The allocation that an out-of-place update was copied from, or NULL. */
static const allocation *copied_from(const scheduler *q, const allocation *a) {
    const value *base = a->node->op == OP_UPDATE ? root_of(q->l, a->node->operands[0]) : NULL;
    return base ? base->allocation : NULL;
}

/* Ends a result in the input that it overwrites. Updates that cannot be in place then go back and forth
 * between that allocation and one other, which keeps them in cache. */
static void deliver(scheduler *q, value *result, value *input) {
    lowering *l = q->l;
    const allocation *a = result->allocation;
    if (a == input->allocation || shape_is_empty(input->node->rank, shape_of(input->node))) return;
    if (!fits_after(q, a, input->allocation)) {
        axis_map whole;
        map_identity(&whole, input->node->rank, shape_of(input->node));
        note(l, REASON_COPY_RESULT, result->node, input->node);
        append(q, box_stage(l, result->node, input, result, NULL, &whole));
        return;
    }
    for (;;) {
        const allocation *other = copied_from(q, a), *earlier = other ? copied_from(q, other) : NULL;
        move_into(q, a, input->allocation);
        if (!earlier || lifetime_of(q, earlier)->last >= lifetime_of(q, a)->first ||
            !fits_after(q, earlier, input->allocation))
            return;
        a = earlier;
    }
}

/* A result's destination passes back along its chain of writes, up to a value that is itself a result. */
static void mark_destinations(scheduler *q) {
    const lowering *l = q->l;
    const graph_output *first = l->graph.outputs, *end = first + l->graph.output_count;
    for (const graph_output *o = first; o < end; o++)
        state_of(q, root_of(l, o->value))->is_output = o->value != o->overwrites;
    for (const graph_output *o = first; o < end; o++) {
        const value *v = o->overwrites ? root_of(l, o->value) : NULL;
        while (v && !state_of(q, v)->destination) {
            state_of(q, v)->destination = o->overwrites;
            v = is_write(v->node) ? root_of(l, v->node->operands[0]) : NULL;
            if (v && state_of(q, v)->is_output) break;
        }
    }
}

static void start_values(scheduler *q) {
    const lowering *l = q->l;
    for (int i = 0; i < l->graph.node_count; i++) {
        const node *n = l->graph.nodes[i];
        if (n->op == OP_UPDATE && l->use_counts[n->operands[0]->id] == 1 && n->operands[0] != n->operands[1])
            q->values[n->operands[0]->id].next_update = n;
        value *v = l->values[i];
        if (!v || v->root != v) continue;
        q->values[i].unread = v->consumers.count;
        if (is_there_from_the_start(n)) v->allocation = new_allocation(q, n);
        for (int k = 0; !v->allocation && k < v->consumers.count; k++)
            q->stages[v->consumers.items[k]->turn].blockers++;
    }
}

static void number_turns(const stage_list *stages) {
    for (int i = 0; i < stages->count; i++) stages->items[i]->turn = i;
}

void schedule_stages(lowering *l) {
    scheduler q = {l, ARENA_NEW(&l->short_arena, value_state, l->graph.node_count),
                   ARENA_NEW(&l->short_arena, stage_state, l->stages.count), .last_check = NEVER};
    number_turns(&l->stages);
    start_values(&q);
    mark_destinations(&q);
    order_stages(&q);
    const graph_output *outputs = l->graph.outputs;
    for (int i = 0; i < l->graph.output_count; i++)
        if (!outputs[i].overwrites) root_of(l, outputs[i].value)->allocation->output = i;
    for (int i = 0; i < l->graph.output_count; i++)
        if (outputs[i].overwrites) deliver(&q, root_of(l, outputs[i].value), l->values[outputs[i].overwrites->id]);
    l->stages = q.order;
    number_turns(&l->stages);
}
