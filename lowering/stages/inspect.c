/* The dump and verifier of the stages pass. */
#include "lowering/stages/walk.h"

void print_stage_name(text *out, const stage *s) {
    text_add(out, "%%%d %s", s->node->id, op_table[s->node->op].name);
}

void print_stage_loops(text *out, const lowering *l, const stage *s, const extent *sizes) {
    text_add(out, "[");
    for (int i = 0; i < s->loop_count; i++) {
        text_add(out, "%s%s", i ? ", " : "", has_axis(s->ordered, i) ? "ordered " : "");
        extent_print(out, l->symbols, sizes[i]);
    }
    text_add(out, "]");
}

/* Such as "1 + 2*d0". Loop i is di, and an index from data is `data`. */
static void print_index(text *out, const lowering *l, const expr *e, int axis) {
    const axis_map *map = e->map;
    bool is_empty = extent_is(map->starts[axis], 0);
    if (!is_empty) extent_print(out, l->symbols, map->starts[axis]);
    for (int i = 0; i < map->rank; i++) {
        if (map->sources[i] != axis) continue;
        text_add(out, "%s", is_empty ? "" : " + ");
        is_empty = false;
        if (!extent_is(map->steps[i], 1)) {
            extent_print(out, l->symbols, map->steps[i]);
            text_add(out, "*");
        }
        if (i < e->stage->loop_count)
            text_add(out, "d%d", i);
        else
            text_add(out, "data");
    }
    if (is_empty) text_add(out, "0");
}

static void print_access(text *out, const lowering *l, const expr *e) {
    text_add(out, " %%%d[", e->node->id);
    for (int axis = 0; axis < e->map->source_rank; axis++) {
        text_add(out, "%s", axis ? ", " : "");
        print_index(out, l, e, axis);
    }
    text_add(out, "]");
}

void print_stages(text *out, const lowering *l) {
    for (int k = 0; k < l->stages.count; k++) {
        const stage *s = l->stages.items[k];
        print_stage_name(out, s);
        text_add(out, " over ");
        print_stage_loops(out, l, s, s->sizes);
        for (int i = 0; i < s->loads.count; i++) {
            text_add(out, "%s", i ? "" : "\n    loads");
            print_access(out, l, s->loads.items[i]);
        }
        for (int i = s->exprs.count - 1, shown = 0; i >= 0; i--) {
            const expr *e = s->exprs.items[i];
            if (e->value || e->node->op == OP_VIEW) continue;
            text_add(out, "%s %%%d %s", shown++ ? "," : "\n    computes", e->node->id, op_table[e->node->op].name);
        }
        for (int i = 0; i < store_count(s); i++) {
            text_add(out, "%s", i ? "" : "\n    stores");
            print_access(out, l, store_at(s, i));
        }
        text_add(out, "\n");
    }
}

static void verify_expr(const lowering *l, const stage *s, int position) {
    const expr *e = expr_at(s, position);
    require(l, e->stage == s && e->position == position, s->node, "an expr is not where it says");
    require(l, e->map->rank >= s->loop_count && e->map->rank <= s->loop_count + s->indirections.count, e->node,
            "a map does not start from its stage's loops");
    require(l, e->map->source_rank == e->node->rank, e->node, "a map does not end at its node's axes");
    require(l, e->value || s->kind == STAGE_NEST, e->node, "a call's operand is not in memory");
    require(l, e->value || e->node->op != OP_INPUT, e->node, "an input is not loaded");
    for (int k = 0; !e->value && k < e->node->arity; k++)
        require(l, e->operands[k] && e->operands[k]->stage == s, e->node, "a computed node lacks an operand");
}

void verify_stages(const lowering *l) {
    bool *is_stored = ARENA_NEW(l->inspection_arena, bool, l->graph.node_count);
    for (int k = 0; k < l->stages.count; k++) {
        const stage *s = l->stages.items[k];
        for (int i = 0; i < s->loop_count; i++) require(l, !extent_is(s->sizes[i], 1), s->node, "a loop has size 1");
        for (int i = 0; i < expr_count(s); i++) verify_expr(l, s, i);
        for (int i = 0; i < s->loads.count; i++) {
            const node *loaded = s->loads.items[i]->value->root->node;
            bool needs_no_stage = loaded->op == OP_INPUT || shape_is_empty(loaded->rank, shape_of(loaded));
            require(l, needs_no_stage || is_stored[loaded->id], loaded, "it is loaded, but no earlier stage stores it");
        }
        for (int i = 0; i < store_count(s); i++)
            require(l, !is_stored[store_at(s, i)->node->id], s->node, "two stages store it");
        for (int i = 0; i < store_count(s); i++) is_stored[store_at(s, i)->node->id] = true;
    }
}
