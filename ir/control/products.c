/* A product of a scan's slice and a weight is the same as one product of all the slices, which is far faster. Done as
 * the scan is made, that also serves its derivatives. */
#include "ir/contractions.h"
#include "ir/control/transforms.h"
#include "ir/writes.h"

/* The whole product may be so many times the size of the sliced argument, as for the four gates of an LSTM. */
enum { LARGEST_GROWTH = 4 };

static const node *beneath_view(const node *n) {
    return n->op == OP_VIEW ? n->operands[0] : n;
}

/* A slice of a constant or of a broadcast takes no memory, and its product would. */
static bool takes_memory(const symbols *s, const node *x) {
    if (x->op == OP_VIEW)
        return typical_elements(s, x) <= typical_elements(s, x->operands[0]) && takes_memory(s, x->operands[0]);
    return x->arity || x->op == OP_INPUT || is_parameter(x);
}

static bool is_worth_lifting(const symbols *s, const control *c, const node *n) {
    if (n->op != OP_CONTRACT || !is_dense(s, n)) return false;
    const node *x = beneath_view(n->operands[0]), *y = beneath_view(n->operands[1]);
    const node *slice = x->op == OP_SLICED ? x : y, *weight = x->op == OP_SLICED ? y : x;
    contraction axes;
    node_contraction(n, &axes);
    return slice->op == OP_SLICED && weight->op == OP_CAPTURED && axes.rank < LZ_MAX_RANK &&
           typical_elements(s, n) <= LARGEST_GROWTH * typical_elements(s, slice) &&
           takes_memory(s, c->arguments[SLICED].items[parameter_index(slice)]);
}

/* A sliced parameter with the steps as its batch has the type of its argument. */
static node *for_all_steps(builder *b, const control *c, node *n) {
    control one = {OP_CHECKPOINT, c->arena, {c->arguments[CAPTURED], {0}, c->arguments[SLICED]}};
    append_output(&one, &n);
    marks sliced = no_marks(&one);
    memset(sliced.arguments[SLICED], true, (size_t)one.arguments[SLICED].count);
    tape body = body_tape(&one);
    spread_marks(&body, &one, &sliced, false);
    one.outputs[0].items[0] = tape_vmap(b, &body, &(extent){c->length.code})[tape_find(&body, n)];
    return inline_body(b, &one, 0, NULL)[0];
}

/* A scan that carries nothing is there to do its work in pieces. */
void lift_products(builder *b, control *c) {
    if (!carried_count(c)) return;
    tape body = body_tape(c);
    node **values = tape_values(&body, c->arena);
    for (int i = 0; i < body.entries.count; i++) {
        node *n = body.entries.items[i].node;
        if (is_worth_lifting(b->symbols, c, n)) values[i] = append_argument(b, c, SLICED, for_all_steps(b, c, n));
    }
    replace_in_bodies(b, c, &body, values);
}
