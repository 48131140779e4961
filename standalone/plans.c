/* A plan as C: a function for each step, a table of the steps with their memory, and a function that places it.
 * A step's function names its memory by position, so equal layers share one. */
#include <inttypes.h>
#include <math.h>

#include "standalone/standalone.h"

#define PLACE_IN(a, list, item) \
    ({ \
        int at_ = 0; \
        while (at_ < (list).count && strcmp((list).items[at_], item) != 0) at_++; \
        if (at_ == (list).count) LIST_PUSH(a, list, item); \
        at_; \
    })

/* ---- Memory ---- */

constant *constant_at(const plan_printer *p, address a) {
    const region *r = &p->plan->regions[a.region];
    return r->kind == REGION_INPUT ? p->inputs[r->index].constant : NULL;
}

const char *arena_region(plan_printer *p, const char *bytes) {
    LIST_PUSH(&p->build->arena, p->arena_bytes, bytes);
    return spell(&p->build->arena, "{ARENA, %d}", p->arena_bytes.count - 1);
}

void need_call_scratch(plan_printer *p, const char *bytes) {
    PLACE_IN(&p->build->arena, p->call_scratch_bytes, bytes);
}

static const char *spell_region_bytes(plan_printer *p, const region *r) {
    const char *bytes = spell_largest(&p->scope, r->bytes);
    for (int i = 0; i < r->other_count; i++)
        bytes = spell(&p->build->arena, "larger(%s, %s)", bytes, spell_largest(&p->scope, r->other_bytes[i]));
    return bytes;
}

static const char *describe_region(plan_printer *p, int index) {
    arena *a = &p->build->arena;
    const region *r = &p->plan->regions[index];
    switch (r->kind) {
    case REGION_INPUT:
        if (p->inputs[r->index].constant)
            return region_of_copy(p->build, plain_copy_of(p->build, p->inputs[r->index].constant));
        return spell(a, "{GIVEN, %d}", p->inputs[r->index].given);
    case REGION_OUTPUT: return spell(a, "{GIVEN, %d}", p->first_output + r->index);
    case REGION_SCALARS: return "{SCALARS}";
    case REGION_ARENA: return arena_region(p, spell_region_bytes(p, r));
    default:
        LIST_PUSH(a, p->scratch_bytes, spell_region_bytes(p, r));
        return spell(a, "{SCRATCH, %d}", p->scratch_bytes.count); /* after the calls' own */
    }
}

const char *spell_region(step_printer *s, const char *where) {
    return spell(s->calls.a, "m[%d]", PLACE_IN(s->calls.a, s->regions, where));
}

const char *spell_pointer(step_printer *s, address a) {
    const char **where = &s->plan->regions[a.region];
    if (!*where) *where = describe_region(s->plan, a.region);
    const char *base = spell_region(s, *where);
    if (extent_is(a.offset, 0)) return base;
    const char *offset = spell_size(&s->scope, a.offset);
    return spell(s->calls.a, strpbrk(offset, "+-") ? "%s + (%s)" : "%s + %s", base, offset);
}

/* ---- Steps ---- */

static const char *spell_work(size_scope *scope, const plan *p, const step *s) {
    arena *a = &scope->build->arena;
    const char *work = spell_real_size(scope, s->work);
    if (s->component_axis != NO_AXIS)
        work = spell(a, "TOTAL_WORK(%s, %s)", spell_size(scope, s->axes[s->component_axis].size), work);
    return spell(a, "(%s) / %" PRId64 ".0", work, (int64_t)fmax(1, fmin(p->target.tuning->serial_work, 0x1p60)));
}

static void add_waker(plan_printer *p, const step *s) {
    const char *work = spell_work(&p->scope, p->plan, s);
    PLACE_IN(&p->build->arena, p->wakers, work);
}

const char *spell_shared_work(step_printer *s) {
    add_waker(s->plan, s->step);
    return spell_work(&s->scope, s->plan->plan, s->step);
}

static void fetch_sizes(step_printer *p, page *out) {
    const symbols *symbol_table = p->scope.symbols;
    for (int i = 0; i < symbol_table->atom_count; i++)
        p->plan->is_derived_used[i] |= p->scope.is_used[i] && is_derived(symbol_table->atoms[i].kind);
    declare_sizes(&p->scope, out, "b->sizes", NULL);
}

/* The blocks of a nested tensor's step are counted for its longest component, so the others have empty ones. */
static void declare_block(step_printer *p, const step *s, page *out) {
    page own = {out->a};
    if (s->component_axis != NO_AXIS) PUT(&own, "const int64_t c = b->starts[%d];", s->component_axis);
    for (int a = 0; a < s->axis_count; a++) {
        const step_axis *axis = &s->axes[a];
        if (p->scope.is_used[axis->start]) PUT(&own, "const int64_t s%d = b->starts[%d];", axis->start, a);
        if (is_ragged(p->scope.symbols, axis->size)) {
            PUT(&own, "const int64_t s%d = smaller(b->lengths[%d], %s - b->starts[%d]);", axis->length, a,
                spell_size(&p->scope, axis->size), a);
            PUT(&own, "if (s%d <= 0) return;", axis->length);
        } else if (p->scope.is_used[axis->length]) {
            PUT(&own, "const int64_t s%d = b->lengths[%d];", axis->length, a);
        }
        p->scope.is_used[axis->start] = p->scope.is_used[axis->length] = false;
    }
    fetch_sizes(p, out);
    put_page(out, &own);
    PUT(out, "char *const *m = b->memory;");
}

/* A lowering's granule suits any library's kernels. Our own lose little on any number of rows. */
static int64_t granule_of(const step_printer *p, const step_axis *axis) {
    if (p->step->component_axis != NO_AXIS) return 0;
    return p->has_wide_products ? smaller(axis->granule, 1) : axis->granule;
}

static void print_sharing(step_printer *p, const step *s, page *out) {
    p->scope = scope_for(p->plan->build, p->scope.symbols);
    const char *axes = "", *work = spell_shared_work(p);
    const char *kind = p->needs_fixed_blocks ? "FIXED_BLOCKS" : p->has_wide_products ? "WIDE_CALLS" : "ANY_BLOCKS";
    for (const step_axis *axis = s->axes; axis < s->axes + s->axis_count; axis++)
        axes = joined(out->a, axes, ", ",
                      spell(out->a, "{%s, %" PRId64 ", %" PRId64 "}", spell_largest(&p->scope, axis->size), axis->block,
                            granule_of(p, axis)));
    PUT(out, "static void step@(const block *b) {");
    fetch_sizes(p, out);
    PUT(out, "share_blocks(b, block@, %s, %s, %d, (step_axis[]){%s});", kind, work, s->axis_count, axes);
    PUT(out, "}");
}

typedef struct known_step {
    const char *code; /* with @ for its number */
    int number;
} known_step;

static bool steps_are_equal(const void *a, const void *b) {
    return !strcmp(((const known_step *)a)->code, ((const known_step *)b)->code);
}

static int number_of_step(model_build *b, const char *code) {
    known_step wanted = {code, b->step_count};
    void **place = table_place(&b->known_steps, &b->arena, hash_bytes(0, code, strlen(code)), &wanted, steps_are_equal);
    if (*place) return ((known_step *)*place)->number;
    *place = arena_copy(&b->arena, &wanted, sizeof wanted);
    for (const char *mark; (mark = strchr(code, '@')); code = mark + 1)
        text_add(&b->scratch, "%.*s%d", (int)(mark - code), code, wanted.number);
    text_add(&b->scratch, "%s\n", code);
    put_text(&b->plans_page, take_scratch(b));
    return b->step_count++;
}

static const char *label_of(const step *s) {
    for (int k = s->call_count - 1; k >= 0; k--)
        if (s->calls[k].origin->label) return s->calls[k].origin->label;
    return NULL;
}

/* A line of the table of steps. */
typedef struct step_entry {
    const char *start, *comment;
    const stored_copy *streamed, *ahead;
} step_entry;

static step_entry print_step(plan_printer *p, const step *s) {
    arena *a = &p->build->arena;
    step_printer own = {p, s, scope_for(p->build, &p->plan->symbols), {a}};
    for (const call *c = s->calls; c < s->calls + s->call_count; c++) print_call(&own, c);
    page code = {a};
    PUT(&code, "static void %s@(const block *b) {", s->axis_count ? "block" : "step");
    declare_block(&own, s, &code);
    put_page(&code, &own.calls);
    PUT(&code, "}");
    if (s->axis_count) print_sharing(&own, s, &code);
    if (!s->axis_count && own.has_wide_products) add_waker(p, s);

    const char *regions = "", *label = label_of(s);
    for (int i = 0; i < own.regions.count; i++) regions = joined(a, regions, ", ", own.regions.items[i]);
    int serial = number_of_step(p->build, page_text(&code));
    return (step_entry){spell(a, "step%d, REGIONS(%s)", serial, *regions ? regions : "{SCALARS}"),
                        label ? spell(a, " /* %s */", as_comment(a, label)) : "", own.streamed};
}

static void print_steps(plan_printer *p, page *steps) {
    step_entry *entries = ARENA_NEW(steps->a, step_entry, p->plan->step_count), *end = entries + p->plan->step_count;
    for (step_entry *e = entries; e < end; e++) *e = print_step(p, &p->plan->steps[e - entries]);
    for (int i = p->plan->step_count - 1; i > 0; i--)
        entries[i - 1].ahead = entries[i].streamed ? entries[i].streamed : entries[i].ahead;
    for (const step_entry *e = entries; e < end; e++)
        PUT(steps, "{%s%s},%s", e->start, e->ahead ? spell(steps->a, ", %zu, %zu", e->ahead->at, e->ahead->bytes) : "",
            e->comment);
    if (entries == end) PUT(steps, "{0},");
}

/* ---- The plan ---- */

static void print_list(page *out, const char *name, const char *first, const char *const *items, int count) {
    PUT(out, "const int64_t %s[] = {", name);
    if (first || !count) PUT(out, "%s,", first ? first : "0");
    for (int i = 0; i < count; i++) PUT(out, "%s,", items[i]);
    PUT(out, "};");
}

static void print_placing(plan_printer *p, const char *name) {
    page *out = &p->build->plans_page;
    const symbols *symbol_table = &p->plan->symbols;
    PUT(out, "static bool place_%s(frame *f) {", name);
    for (int i = 0; i < symbol_table->atom_count; i++)
        if (p->is_derived_used[i]) spell_size(&p->scope, symbol_table->atoms[i].self);
    declare_sizes(&p->scope, out, "f->sizes", "f->run");
    for (int i = 0; i < symbol_table->atom_count; i++)
        if (p->is_derived_used[i])
            PUT(out, "f->sizes[%d].%s = s%d;", i, symbol_table->atoms[i].kind == ATOM_PREFIX ? "values" : "value", i);
    for (int i = 0; i < p->wakers.count; i++) PUT(out, "f->run->wakes_threads |= %s >= 1;", p->wakers.items[i]);

    const char *for_calls = "";
    for (int i = 0; i < p->call_scratch_bytes.count; i++) {
        const char *bytes = p->call_scratch_bytes.items[i];
        for_calls = i ? spell(out->a, "larger(%s, %s)", for_calls, bytes) : bytes;
    }
    print_list(out, "arena_bytes", NULL, p->arena_bytes.items, p->arena_bytes.count);
    print_list(out, "scratch_bytes", *for_calls ? for_calls : "0", p->scratch_bytes.items, p->scratch_bytes.count);
    PUT(out, "if (!place_regions(f, %d, arena_bytes, %d, scratch_bytes)) return false;", p->arena_bytes.count,
        p->scratch_bytes.count + 1);
    for (int i = 0; i < p->bodies.count; i++) PUT(out, "if (!has_room_for(f, &%s)) return false;", p->bodies.items[i]);
    PUT(out, "return true;");
    PUT(out, "}");
}

const char *print_plan(plan_printer p) {
    model_build *b = p.build;
    arena *a = &b->arena;
    page steps = {a}, *out = &b->plans_page;
    p.scope = scope_for(b, &p.plan->symbols);
    p.regions = ARENA_NEW(a, const char *, p.plan->region_count);
    p.is_derived_used = ARENA_NEW(a, bool, p.plan->symbols.atom_count);
    print_steps(&p, &steps);

    const char *name = spell(a, "plan%d", b->plan_count++);
    print_placing(&p, name);
    PUT(out, "%s", "");
    PUT(out, "static const step steps_of_%s[] = {", name);
    put_page(out, &steps);
    PUT(out, "};");
    PUT(out, "static const plan %s = {place_%s, steps_of_%s, %d, %d, %d};\n", name, name, name, p.plan->step_count,
        p.free_size_count, p.plan->symbols.atom_count);
    return name;
}
