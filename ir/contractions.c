#include "ir/contractions.h"

axis_set places_in(axis_set own, axis_set axes) {
    axis_set places = 0;
    for (int i = 0; i < LZ_MAX_RANK; i++)
        if (has_axis(own & axes, i)) places |= axis_bit(place_in(own, i));
    return places;
}

void order_by_groups(const axis_set *groups, int group_count, int rank, int *order) {
    for (int g = 0; g < group_count; g++)
        for (int i = 0; i < rank; i++)
            if (has_axis(groups[g], i)) *order++ = i;
}

double typical_elements(const symbols *s, const node *n) {
    double count = 1;
    for (int i = 0; i < n->rank; i++) count *= (double)extent_hint(s, shape_of(n)[i]);
    return count;
}

node *ir_contract_in_order(builder *b, const contraction *c, node *x, node *y, const int *order) {
    node *factors[] = {x, y};
    axis_set old_axes[] = {c->a, c->b, c->result}, new_axes[3] = {0};
    for (int k = 0; k < 3; k++) {
        int own_order[LZ_MAX_RANK] = {0};
        for (int i = 0; i < c->rank; i++) {
            if (!has_axis(old_axes[k], order[i])) continue;
            own_order[count_axes(new_axes[k])] = place_in(old_axes[k], order[i]);
            new_axes[k] |= axis_bit(i);
        }
        if (k < 2) factors[k] = ir_permute(b, factors[k], own_order);
    }
    return ir_contract(b, factors[0], new_axes[0], factors[1], new_axes[1], new_axes[2]);
}
