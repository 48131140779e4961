/* A derivative's control node starts with the arguments and outputs of the primal one, and adds its own. */
#include "lowering/control/control.h"

enum { MOST_CANDIDATES = 8 }; /* bounds a search, so that lowering stays linear */

static bool starts_with(const node_list *longer, int from, const node_list *shorter, int first, int count) {
    if (from + count > longer->count) return false;
    return !count || !memcmp(longer->items + from, shorter->items + first, sizeof(node *) * count);
}

static bool does_all_of(const control *whole, const control *part) {
    if (whole->op != part->op || !extent_is(whole->length, part->length) || whole->is_reversed != part->is_reversed ||
        whole->condition != part->condition)
        return false;
    for (int kind = 0; kind < ARGUMENT_KINDS; kind++)
        if (!starts_with(&whole->arguments[kind], 0, &part->arguments[kind], 0, part->arguments[kind].count))
            return false;
    int carried = carried_count(part), stacked = result_count(part) - carried;
    for (int side = 0; side < body_count(part->op); side++)
        if (!starts_with(&whole->outputs[side], 0, &part->outputs[side], 0, carried) ||
            !starts_with(&whole->outputs[side], carried_count(whole), &part->outputs[side], carried, stacked))
            return false;
    return true;
}

/* Only a further argument can make `whole` wait for `part`. */
static bool waits_for(lowering *l, const control *whole, const control *part, const node *part_node) {
    tape before = tape_of_scope(&l->short_arena);
    EACH_ARGUMENT(kind, i, whole) {
        if (i >= part->arguments[kind].count) tape_add(&before, whole->arguments[kind].items[i]);
    }
    return tape_find(&before, part_node) != NO_ENTRY;
}

/* Returns whether it did. */
static bool hand_over(lowering *l, const tape *scope, int from, int to) {
    node *part_node = scope->entries.items[from].node, *whole_node = scope->entries.items[to].node;
    control part = control_of(&l->short_arena, part_node), whole = control_of(&l->short_arena, whole_node);
    if (!does_all_of(&whole, &part) || waits_for(l, &whole, &part, part_node)) return false;
    EACH_RESULT(r, scope, from) {
        node *result = scope->entries.items[r].node;
        result->operands[0] = whole_node;
        if (result_index(result) >= carried_count(&part))
            result->ints[result->rank] += carried_count(&whole) - carried_count(&part);
    }
    return true;
}

static const node *first_argument(const node *n) {
    for (int kind = 0; kind < scope_arity(n); kind++)
        if (n->operands[kind]->arity) return n->operands[kind]->operands[0];
    return n;
}

/* A node that has taken another's results is not offered to a third, since its tape does not list them. */
void join_twins(lowering *l) {
    tape scope = outermost_scope(l);
    int *latest = ARENA_NEW(&l->short_arena, int, l->graph.node_count); /* by first argument: an entry plus one */
    int *earlier = ARENA_NEW(&l->short_arena, int, scope.entries.count);
    bool *is_settled = ARENA_NEW(&l->short_arena, bool, scope.entries.count);
    for (int i = 0; i < scope.entries.count; i++) {
        const node *n = scope.entries.items[i].node;
        if (!is_control(n->op)) continue;
        int *head = &latest[first_argument(n)->id];
        for (int other = *head - 1, tries = 0; other >= 0 && tries < MOST_CANDIDATES && !is_settled[i]; tries++) {
            if (!is_settled[other] && (hand_over(l, &scope, other, i) || hand_over(l, &scope, i, other)))
                is_settled[i] = is_settled[other] = true;
            other = earlier[other] - 1;
        }
        earlier[i] = *head;
        *head = i + 1;
    }
}
