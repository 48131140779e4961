/* Reading nodes' attributes, and graphs that live in an arena. */
#include "ir/build.h"

void node_map(const node *n, axis_map *map) {
    const node *window = n->op == OP_VIEW ? n : n->operands[1];
    const int64_t *steps = attributes_of(n), *starts = steps + window->rank;
    map->rank = window->rank;
    map->source_rank = n->operands[0]->rank;
    uint64_t sources = (uint64_t)starts[map->source_rank];
    for (int i = 0; i < map->rank; i++) {
        map->sizes[i] = shape_of(window)[i];
        map->steps[i] = extent_of(steps[i]);
        map->sources[i] = (int8_t)(steps[i] ? (int)(sources >> 4 * i & 15) : NO_AXIS);
    }
    for (int j = 0; j < map->source_rank; j++) map->starts[j] = extent_of(starts[j]);
}

int map_attributes(const axis_map *map, int64_t *attributes) {
    uint64_t sources = 0;
    int count = 0;
    for (int i = 0; i < map->rank; i++) {
        bool moves = map->sources[i] != NO_AXIS && !extent_is(map->sizes[i], 1) && !extent_is(map->steps[i], 0);
        attributes[count++] = moves ? map->steps[i].code : 0;
        if (moves) sources |= (uint64_t)map->sources[i] << 4 * i;
    }
    for (int j = 0; j < map->source_rank; j++) attributes[count++] = map->starts[j].code;
    attributes[count++] = (int64_t)sources;
    return count;
}

number node_constant(const node *n) {
    number value;
    memcpy(&value, attributes_of(n), sizeof value);
    return value;
}

void node_contraction(const node *n, contraction *c) {
    c->a = (axis_set)attributes_of(n)[0];
    c->b = (axis_set)attributes_of(n)[1];
    c->result = (axis_set)attributes_of(n)[2];
    c->rank = count_axes(c->a | c->b);
    const extent *a = shape_of(n->operands[0]), *b = shape_of(n->operands[1]), *result = shape_of(n);
    for (int i = 0; i < c->rank; i++) {
        c->sizes[i] = extent_of(0);
        if (has_axis(c->b, i)) c->sizes[i] = *b++;
        if (has_axis(c->a, i)) c->sizes[i] = common_size(*a++, c->sizes[i]);
        if (has_axis(c->result, i)) c->sizes[i] = *result++;
    }
}

static node *allocate_in_arena(builder *b, int arity, int int_count) {
    graph_builder *g = (graph_builder *)b;
    node *n = arena_allocate(g->arena, sizeof(node) + sizeof(int64_t) * int_count + sizeof(node *) * arity);
    n->operands = (node **)(n->ints + int_count);
    n->label = g->label;
    return n;
}

static node *append(builder *b, node *n) {
    graph_builder *g = (graph_builder *)b;
    if (g->nodes.count == MAX_GRAPH_NODES)
        fail(b->failure, LZ_ERROR_LIMIT, "a graph may have at most %d nodes", MAX_GRAPH_NODES);
    n->id = g->nodes.count;
    LIST_PUSH(g->arena, g->nodes, n);
    return n;
}

void graph_builder_start(graph_builder *g, arena *a, symbols *s) {
    *g = (graph_builder){.base = {s, a->failure, allocate_in_arena, append}, .arena = a};
}

graph graph_builder_graph(const graph_builder *g) {
    static graph_output none[1]; /* passes walk `outputs` by pointer, which NULL does not allow */
    return (graph){g->base.symbols, g->nodes.items, g->outputs.count ? g->outputs.items : none, g->nodes.count,
                   g->outputs.count};
}
