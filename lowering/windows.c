/* Recognises a contraction that slides a window over its source, for a library's convolution. */
#include "lowering/lowering.h"

enum { FEW_INPUTS = 4, FEW_OUTPUTS = 8 };

/* If `n` is a zero border around another node's last `spatial` axes, notes the border and returns that node. */
static node *without_padding(node *n, int spatial, convolution_spec *spec) {
    if (n->op != OP_UPDATE || n->operands[0]->op != OP_CONSTANT || attributes_of(n->operands[0])[0]) return n;
    axis_map map;
    node_map(n, &map);
    if (map.rank != n->rank) return n;
    for (int i = 0; i < map.rank; i++) {
        if (!extent_is(map.sizes[i], 1) && (map.sources[i] != i || !extent_is(map.steps[i], 1))) return n;
        if (!is_constant(map.starts[i]) || !is_constant(map.sizes[i])) return n;
        if (i < map.rank - spatial && !extent_is(map.sizes[i], shape_of(n)[i])) return n;
    }
    for (int d = 2 - spatial; d < 2; d++) {
        spec->padding[d] = constant_of(map.starts[map.rank - 2 + d]);
        spec->source[d] = constant_of(map.sizes[map.rank - 2 + d]);
    }
    return n->operands[1];
}

/* The contraction's axes must be [batch..., groups..., outputs..., positions, input, window]. */
static bool match_factors(const lowering *l, const contraction *c, const node *windows, axis_set own,
                          convolution_match *match) {
    int spatial = c->rank - count_axes(c->result) - 1, input = count_axes(c->result), position = input - spatial;
    if (windows->op != OP_VIEW || spatial < 1 || spatial > 2 || position < 0 || c->result != first_axes(input))
        return false;
    node *source = windows->operands[0];
    if (source->rank < spatial) return false;
    for (int i = 0; i < windows->extent_count; i++)
        if (!is_constant(extent_in(windows, i))) return false;
    for (int i = 0; i < source->rank; i++)
        if (!is_constant(shape_of(source)[i])) return false;
    axis_map spread, own_map, map;
    extent strides[LZ_MAX_RANK];
    view_info view;
    map_broadcast(&spread, c->rank, c->sizes, own);
    node_map(windows, &own_map);
    map_compose(l->symbols, &spread, &own_map, &map);
    shape_strides(l->symbols, source->rank, shape_of(source), strides);
    map_addresses(l->symbols, &map, strides, &view);

    axis_set shared = c->a & c->b;
    convolution_spec spec = {1, 1, constant_of(c->sizes[input]), 1, {1, 1}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};
    int64_t expected = 1;
    for (int d = 1; d >= 2 - spatial; d--) {
        int out = input - 2 + d, window = c->rank - 2 + d, source_axis = source->rank - 2 + d;
        if (!has_axis(own & ~shared, out) || !extent_is(map.starts[source_axis], 0)) return false;
        if ((constant_of(c->sizes[out]) > 1 && map.sources[out] != source_axis) ||
            (constant_of(c->sizes[window]) > 1 && map.sources[window] != source_axis) ||
            constant_of(map.steps[out]) < 0 || constant_of(map.steps[window]) < 0)
            return false;
        spec.source[d] = constant_of(shape_of(source)[source_axis]);
        spec.result[d] = constant_of(c->sizes[out]);
        spec.window[d] = constant_of(c->sizes[window]);
        spec.stride[d] = constant_of(c->sizes[out]) > 1 ? constant_of(map.steps[out]) : spec.source[d];
        spec.dilation[d] = larger(constant_of(map.steps[window]), 1);
        expected *= spec.source[d];
    }
    if (spec.inputs > 1 && !extent_is(view.strides[input], expected)) return false;
    expected *= spec.inputs;
    for (int i = position - 1, latest_kind = 0; i >= 0; i--) {
        int kind = !has_axis(own, i) ? 0 : has_axis(shared, i) ? 1 : 2;
        if (extent_is(c->sizes[i], 1)) continue;
        if (!is_constant(c->sizes[i]) || kind < latest_kind || (kind && !extent_is(view.strides[i], expected)))
            return false;
        *(kind == 0 ? &spec.outputs : kind == 1 ? &spec.groups : &spec.batch) *= constant_of(c->sizes[i]);
        if (kind) expected *= constant_of(c->sizes[i]);
        latest_kind = kind;
    }
    if (!extent_is(view.offset, 0) || spec.window[0] * spec.window[1] == 1) return false;
    match->source = without_padding(source, spatial, &spec);
    match->spec = spec;
    return l->target->convolves(&spec);
}

bool match_convolution(const lowering *l, const node *n, convolution_match *match) {
    if (n->operands[0]->dtype != LZ_FLOAT32 || !l->target->convolves) return false;
    contraction c;
    node_contraction(n, &c);
    for (int side = 0; side < 2; side++) {
        match->weights = n->operands[1 - side];
        if (match_factors(l, &c, n->operands[side], side ? c.b : c.a, match)) return true;
    }
    return false;
}

bool slides_best_in_loops(const lowering *l, const convolution_spec *s) {
    bool is_thin = s->groups > 1 ? s->inputs == 1 && s->outputs <= FEW_OUTPUTS
                                 : s->outputs <= FEW_OUTPUTS || (s->inputs <= FEW_INPUTS && s->stride[1] == 1);
    int lanes = l->target->vector_bytes / (int)sizeof(float);
    return l->target->blocks_steps && is_thin && s->stride[1] <= 2 && 3 * s->result[1] >= 2 * lanes;
}
