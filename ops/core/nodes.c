/* Traced nodes: counted references, from free lists by size. */
#include "ops/core/loans.h"
#include "support/poison.h"

enum { SPARE_NODES = 4 * NODE_BUDGET };

static size_t body_bytes(int size_class) {
    return sizeof(node) + sizeof(int64_t) * NODE_CLASS_WORDS * (size_t)size_class;
}

static bool refuse_more_nodes(lz_context *ctx) {
    return fail(&ctx->failure, LZ_ERROR_LIMIT, "a graph may have at most %d nodes", MAX_GRAPH_NODES);
}

__attribute__((noinline)) static traced *grow_heap(lz_context *ctx, int size_class) {
    node_heap *heap = &ctx->nodes;
    traced *t = NULL;
    if ((ctx->tracing.trace || ctx->level_count) && heap->pending - heap->pending_outside >= MAX_GRAPH_NODES)
        return refuse_more_nodes(ctx), NULL;
    if (RESERVE(heap->all, heap->capacity, heap->count + 1))
        t = memory_zeroed(offsetof(traced, node) + body_bytes(size_class));
    if (!t) {
        fail_memory(&ctx->failure);
        return NULL;
    }
    t->size_class = (uint8_t)size_class;
    return heap->all[heap->count++] = t;
}

static node *allocate(builder *b, int arity, int int_count) {
    lz_context *ctx = (lz_context *)b;
    unsigned size_class = (unsigned)(arity + int_count + NODE_CLASS_WORDS - 1) / NODE_CLASS_WORDS;
    traced *t = ctx->nodes.unused[size_class];
    if (LIKELY(t))
        ctx->nodes.unused[size_class] = t->next;
    else if (!(t = grow_heap(ctx, (int)size_class)))
        return NULL;
    UNPOISON(&t->node, body_bytes((int)size_class));
    t->node.operands = (node **)(t->node.ints + int_count);
    t->node.label = ctx->label;
    return &t->node;
}

static node *finish(builder *b, node *n) {
    node_heap *heap = &((lz_context *)b)->nodes;
    traced *t = traced_of(n);
    t->references = 1;
    t->was_computed = t->is_poisoned = false;
    t->standing = 0;
    t->caller = ((lz_context *)b)->caller;
    t->buffer = NULL;
    t->next = heap->fresh;
    heap->fresh = t;
    heap->pending++;
    n->sequence = ++heap->made;
    for (int i = 0; i < n->arity; i++) traced_of(n->operands[i])->references++;
    return n;
}

void nodes_start(lz_context *ctx) {
    ctx->builder = (builder){&ctx->symbols, &ctx->failure, allocate, finish};
}

/* A lender's callback may call the library, so it waits until no op is under way. */
static void drop_buffer(lz_context *ctx, int device_id, buffer *b) {
    if (!b->memory.is_lent) {
        buffer_release(&ctx->devices[device_id]->pool, b);
        return;
    }
    loan_forget(ctx, b);
    b->next_in_class = ctx->returned_loans;
    ctx->returned_loans = b;
}

static void destroy(lz_context *ctx, traced *t) {
    node_heap *heap = &ctx->nodes;
    for (t->next = NULL; t;) {
        traced *rest = t->next;
        node *n = &t->node;
        for (int i = 0; i < n->arity; i++) {
            traced *operand = traced_of(n->operands[i]);
            if (--operand->references) continue;
            operand->next = rest;
            rest = operand;
        }
        if (n->op == OP_INPUT && t->buffer)
            drop_buffer(ctx, n->device, t->buffer);
        else
            heap->pending--;
        POISON(n, body_bytes(t->size_class));
        t->next = heap->unused[t->size_class];
        heap->unused[t->size_class] = t;
        t = rest;
    }
}

void node_retain(node *n) {
    if (n) traced_of(n)->references++;
}

void node_release(lz_context *ctx, node *n) {
    if (n && !--traced_of(n)->references) destroy(ctx, traced_of(n));
}

void nodes_drop_fresh(lz_context *ctx) {
    for (traced *t; (t = ctx->nodes.fresh);) {
        ctx->nodes.fresh = t->next;
        if (UNLIKELY(!--t->references)) destroy(ctx, t);
    }
}

traced *nodes_begin_nested(lz_context *ctx) {
    traced *outer_fresh = ctx->nodes.fresh;
    ctx->nodes.fresh = NULL;
    return outer_fresh;
}

void nodes_end_nested(lz_context *ctx, traced *outer_fresh) {
    nodes_drop_fresh(ctx);
    ctx->nodes.fresh = outer_fresh;
}

static void free_block(traced *t) {
    UNPOISON(&t->node, body_bytes(t->size_class));
    memory_free(t);
}

/* Gives back what one very large trace left behind. */
void nodes_trim(lz_context *ctx) {
    node_heap *heap = &ctx->nodes;
    if (LIKELY(heap->count < SPARE_NODES + 2 * (heap->pending + ctx->slot_count))) return;
    int kept = 0;
    for (int i = 0; i < heap->count; i++)
        if (heap->all[i]->references)
            heap->all[kept++] = heap->all[i];
        else
            free_block(heap->all[i]);
    heap->count = kept;
    memset(heap->unused, 0, sizeof heap->unused);
}

void nodes_free(lz_context *ctx) {
    for (int i = 0; i < ctx->nodes.count; i++) {
        traced *t = ctx->nodes.all[i];
        if (t->references && t->node.op == OP_INPUT && t->buffer) drop_buffer(ctx, t->node.device, t->buffer);
        free_block(t);
    }
    memory_free(ctx->nodes.all);
    ctx->nodes = (node_heap){0};
}

node *node_copy(lz_context *ctx, node *x) {
    return ir_unary(&ctx->builder, OP_COPY, x);
}

extent node_volume(lz_context *ctx, const node *n) {
    int64_t volume = 1;
    for (ptrdiff_t i = 0; i < n->rank; i++)
        if (UNLIKELY(n->ints[i] < 0 || __builtin_mul_overflow(volume, n->ints[i], &volume)))
            return shape_volume(&ctx->symbols, n->rank, shape_of(n));
    return extent_of(volume);
}

int64_t node_bytes(lz_context *ctx, const node *n) {
    int64_t volume = extent_hint(&ctx->symbols, node_volume(ctx, n));
    if (UNLIKELY(volume > LZ_MAX_ELEMENTS))
        return fail(&ctx->failure, LZ_ERROR_LIMIT, "a tensor may have at most 2^48 elements");
    return volume * dtype_bytes(n->dtype);
}

node *node_with_memory(lz_context *ctx, int device_id, lz_dtype dtype, int rank, const extent *shape) {
    node *n = ir_input(&ctx->builder, dtype, rank, shape);
    size_t bytes = n ? (size_t)node_bytes(ctx, n) : 0;
    buffer *b = ctx->failure.status ? NULL : buffer_acquire(&ctx->devices[device_id]->pool, bytes, &ctx->failure);
    if (!b) return NULL;
    node_become_input(ctx, n, device_id, b);
    return n;
}

void node_become_input(lz_context *ctx, node *n, int device_id, buffer *b) {
    for (int i = 0; i < n->arity; i++) node_release(ctx, n->operands[i]);
    n->op = OP_INPUT;
    n->arity = n->attribute_count = 0;
    n->extent_count = n->rank;
    n->device = (uint8_t)device_id;
    n->traits = 0;
    traced_of(n)->was_computed = false;
    traced_of(n)->buffer = b;
    if (UNLIKELY(b->loan)) loan_attach(b->loan, n);
    ctx->nodes.pending--;
}

buffer *node_take_buffer(lz_context *ctx, node *input) {
    buffer *b = traced_of(input)->buffer;
    traced_of(input)->buffer = NULL;
    ctx->nodes.pending++;
    return b;
}

void node_become_copy(node *emptied_input, node *of) {
    node_retain(of);
    traced_of(emptied_input)->replacement = of;
    emptied_input->op = OP_COPY;
    emptied_input->arity = 1;
    emptied_input->operands = &traced_of(emptied_input)->replacement;
}

struct walk_frame {
    node *node;
    node **next_operand, **end;
};

/* The stack is never deeper than the number of nodes, so it is grown for all of them at once. */
bool walk_from(lz_context *ctx, walk *w, node *root) {
    if (walk_has(w, root)) return true;
    if (!RESERVE(w->nodes, w->capacity, ctx->nodes.count) || !RESERVE(w->stack, w->stack_capacity, ctx->nodes.count))
        return fail_memory(&ctx->failure);
    node **nodes = w->nodes;
    struct walk_frame *bottom = w->stack, *top = bottom, at = {root, root->operands, root->operands + root->arity};
    uint32_t count = (uint32_t)w->count;
    bool met_computed = w->met_computed;
    for (;;) {
        while (at.next_operand < at.end) {
            node *next = *at.next_operand++;
            if ((uint32_t)next->id < count && nodes[(uint32_t)next->id] == next) continue;
            *top++ = at;
            at = (struct walk_frame){next, next->operands, next->operands + next->arity};
        }
        met_computed |= traced_of(at.node)->was_computed;
        at.node->id = (int32_t)count;
        nodes[count++] = at.node;
        if (top == bottom) break;
        at = *--top;
    }
    w->count = (int)count;
    w->met_computed = met_computed;
    return count <= MAX_GRAPH_NODES || refuse_more_nodes(ctx);
}
