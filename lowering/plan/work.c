/* What a plan's run costs, on any device. */
#include "lowering/plan.h"

bool plan_bind(plan_bindings *b, const plan *p, const binding *given, int count) {
    const symbols *s = &p->symbols;
    if (!RESERVE(b->atoms, b->atom_capacity, s->atom_count)) return false;
    for (int i = 0; i < s->atom_count; i++) b->atoms[i] = i < count ? given[i] : (binding){0};
    int words = (int)smaller(symbols_table_words(s, b->atoms) + 1, INT32_MAX);
    if (!RESERVE(b->tables, b->table_capacity, words)) return false;
    symbols_derive(s, b->atoms, b->tables);
    return true;
}

void plan_bindings_free(plan_bindings *b) {
    memory_free(b->atoms);
    memory_free(b->tables);
    *b = (plan_bindings){0};
}

size_t routine_scratch_bytes(const symbols *s, const binding *atoms, const call *c) {
    if (!c->routine->routine->scratch_bytes) return 0;
    int64_t sizes[MOST_ROUTINE_SIZES];
    for (int i = 0; i < c->routine->size_count; i++) sizes[i] = extent_largest(s, atoms, c->parameters[i]);
    return c->routine->routine->scratch_bytes(sizes);
}

bool streams_a_weight(const plan *p, const step *s, const call *c) {
    if (c->kind != CALL_PRODUCT || s->axis_count != 1) return false;
    const product_spec *spec = &c->product->spec;
    bool has_whole_columns = c->product->offer.packs_b || spec->is_quantized || spec->shape.b_row == 1;
    return has_whole_columns && !spec->is_convolution && spec->batch == 1 && spec->shape.n < spec->total_n &&
           p->regions[c->pointers[1].region].kind == REGION_INPUT;
}

const step *numbered_step(const plan *p, int index, const plan **owner) {
    for (const control_record *c = p->controls; index >= p->step_count; c++)
        for (const body_record *body = c->bodies; body < c->bodies + body_count(c->op); body++)
            if (index < first_step_of(p, body) + all_step_count(body->plan))
                return numbered_step(body->plan, index - first_step_of(p, body), owner);
    *owner = p;
    return &p->steps[index];
}

double step_total(const plan *p, const step *s, extent each, const binding *atoms) {
    int64_t components =
        s->component_axis == NO_AXIS ? 1 : extent_evaluate(&p->symbols, atoms, s->axes[s->component_axis].size, 0);
    double total = 0;
    for (int64_t c = 0; c < components; c++) total += (double)extent_evaluate(&p->symbols, atoms, each, c);
    return total;
}

double plan_work(const plan *p, const binding *atoms) {
    double work = 0;
    for (const step *s = p->steps; s < p->steps + p->step_count; s++) work += step_total(p, s, s->work, atoms);
    return work;
}
