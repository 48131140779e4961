/* Collecting a level's nodes, and rebuilding them without its markers. */
#include "ir/tape.h"

#include "ir/control/control.h"

static int *slot_of(const tape *t, const node *n) {
    for (uint64_t at = hash_word(0, (uintptr_t)n);; at++) {
        int *slot = &t->slots[at & (uint64_t)(t->slot_count - 1)];
        if (!*slot || t->entries.items[*slot - 1].node == n) return slot;
    }
}

static void make_room(tape *t) {
    if (t->entries.count == MAX_GRAPH_NODES)
        fail(t->arena->failure, LZ_ERROR_LIMIT, "a transformed function may have at most %d nodes", MAX_GRAPH_NODES);
    if (2 * t->entries.count < t->slot_count) return;
    t->slot_count = t->slot_count ? 4 * t->slot_count : 256;
    t->slots = ARENA_NEW(t->arena, int, t->slot_count);
    for (int i = 0; i < t->entries.count; i++) *slot_of(t, t->entries.items[i].node) = i + 1;
}

int tape_find(const tape *t, const node *n) {
    return t->slots ? *slot_of(t, n) - 1 : NO_ENTRY;
}

static bool is_anywhere(const tape *t, const node *n) {
    (void)t, (void)n;
    return true;
}

tape tape_of_scope(arena *a) {
    return (tape){a, .is_inside = is_anywhere};
}

static int linked_arity(const tape *t, const node *n) {
    return t->enters_bodies ? n->arity : scope_arity(n);
}

/* Sets the entry's operands, or returns the first one that the tape lacks. */
static node *link_operands(const tape *t, tape_entry *entry) {
    for (int i = 0; entry->is_inside && i < linked_arity(t, entry->node); i++) {
        entry->operands[i] = *slot_of(t, entry->node->operands[i]) - 1;
        if (entry->operands[i] < 0) return entry->node->operands[i];
    }
    return NULL;
}

int tape_add(tape *t, node *root) {
    LIST(node *) path = {0};
    make_room(t);
    if (!*slot_of(t, root)) LIST_PUSH(t->arena, path, root);
    while (path.count) {
        node *n = path.items[path.count - 1];
        tape_entry entry = {n, t->is_inside ? t->is_inside(t, n) : n->traits >> t->level & 1};
        if (entry.is_inside && !t->is_inside && n->op == OP_MARKER && attributes_of(n)[0] != t->level)
            fail(t->arena->failure, LZ_ERROR_ARGUMENT, "a value was used after it left its transform");
        node *missing = link_operands(t, &entry);
        if (missing) {
            LIST_PUSH(t->arena, path, missing);
            continue;
        }
        if (n->op == OP_RESULT && entry.is_inside) {
            int *first = &t->entries.items[entry.operands[0]].next_result;
            entry.next_result = *first;
            *first = t->entries.count;
        }
        LIST_PUSH(t->arena, t->entries, entry);
        *slot_of(t, n) = t->entries.count;
        t->latest = larger(t->latest, n->sequence);
        make_room(t);
        path.count--;
    }
    return *slot_of(t, root) - 1;
}

bool tape_operands(const tape *t, int entry, node *const *values, node **operands) {
    const tape_entry *e = &t->entries.items[entry];
    bool has_changed = false;
    for (int k = 0; k < e->node->arity; k++) {
        operands[k] = k < linked_arity(t, e->node) ? values[e->operands[k]] : e->node->operands[k];
        has_changed |= operands[k] != e->node->operands[k];
    }
    return has_changed;
}

node **tape_values(const tape *t, arena *a) {
    return ARENA_NEW(a, node *, t->entries.count);
}

enum { DEEPEST_RULE = 64 }; /* bounds the recursion; nodes that it misses only keep a worse place */

static void backdate(const tape *t, node *n, int64_t sequence, int depth) {
    if (!n || n->sequence <= t->latest || depth == DEEPEST_RULE) return;
    n->sequence = sequence;
    for (int k = 0; k < n->arity; k++) backdate(t, n->operands[k], sequence, depth + 1);
}

void tape_backdate(const tape *t, node *const *values) {
    for (int i = 0; i < t->entries.count; i++) backdate(t, values[i], t->entries.items[i].node->sequence, 0);
}

/* A surrogate is kept only while an outer transform may still need it. */
static bool leaves_no_node(const node *n, node *const *operands) {
    return n->op == OP_MARKER ||
           (n->op == OP_SURROGATE && !((operands[0]->traits | operands[1]->traits) & (TRAIT_LEVELS | TRAIT_BODY)));
}

node **tape_replay(builder *b, const tape *t) {
    node **values = tape_values(t, t->arena);
    for (int i = 0; i < t->entries.count; i++) {
        const tape_entry *e = &t->entries.items[i];
        node *operands[MAX_OPERANDS] = {0};
        if (e->is_inside) tape_operands(t, i, values, operands);
        if (!e->is_inside)
            values[i] = e->node;
        else
            values[i] = leaves_no_node(e->node, operands) ? operands[0] : ir_remake(b, e->node, operands);
    }
    tape_backdate(t, values);
    return values;
}
