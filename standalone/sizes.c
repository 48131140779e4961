/* Extents and guards as C expressions. */
#include <stdlib.h>

#include "standalone/standalone.h"
#include "views/polynomial.h"

size_scope scope_for(model_build *b, const symbols *s) {
    arena *a = &b->arena;
    return (size_scope){b, s, ARENA_NEW(a, const char *, s->atom_count), ARENA_NEW(a, const char *, s->atom_count),
                        ARENA_NEW(a, bool, s->atom_count)};
}

static void use_atoms(size_scope *s, extent e) {
    if (is_constant(e)) return;
    const polynomial *p = polynomial_of(s->symbols, e);
    for (const monomial *m = p->terms; m < p->terms + p->term_count; m++)
        for (const int32_t *index = m->atoms; index < m->atoms + m->degree; index++) {
            if (s->is_used[*index]) continue;
            s->is_used[*index] = true;
            const char *name =
                spell(&s->build->arena, "s%d%s", *index, is_ragged_atom(&s->symbols->atoms[*index]) ? "[c]" : "");
            s->names[*index] = name;
            s->real_names[*index] = spell(&s->build->arena, "(double)%s", name);
        }
}

static const char *spell_with(size_scope *s, extent e, const char *const *names) {
    use_atoms(s, e);
    extent_describe(&s->build->scratch, s->symbols, e, names);
    return take_scratch(s->build);
}

const char *spell_size(size_scope *s, extent e) {
    return spell_with(s, e, s->names);
}

const char *spell_real_size(size_scope *s, extent e) {
    return spell_with(s, e, s->real_names);
}

const char *spell_sizes(size_scope *s, const extent *sizes, int count) {
    const char *list = "";
    for (int i = 0; i < count; i++) list = joined(&s->build->arena, list, ", ", spell_size(s, sizes[i]));
    return list;
}

static const char *spell_count(size_scope *s, extent ragged) {
    return spell_size(s, polynomial_of(s->symbols, ragged)->count);
}

const char *spell_largest(size_scope *s, extent e) {
    if (!is_ragged(s->symbols, e)) return spell_size(s, e);
    return spell(&s->build->arena, "LARGEST(%s, %s)", spell_count(s, e), spell_size(s, e));
}

/* Such a guard keeps the others' arithmetic from overflowing, so its own is in doubles. */
static bool is_limit(const symbols *s, const guard *g) {
    const monomial *first = polynomial_of(s, g->difference)->terms;
    return !g->is_equality && !first->degree && llabs(first->coefficient) >= LZ_MAX_ELEMENTS / 2;
}

static const char *spell_guard(size_scope *s, guard g) {
    bool varies = is_ragged(s->symbols, g.difference), holds = g.holds;
    g.holds |= varies;
    use_atoms(s, g.difference);
    guard_describe(&s->build->scratch, s->symbols, &g, is_limit(s->symbols, &g) ? s->real_names : s->names);
    const char *condition = take_scratch(s->build);
    if (!varies) return condition;
    return spell(&s->build->arena, "%sEVERY(%s, %s)", holds ? "" : "!", spell_count(s, g.difference), condition);
}

const char *spell_guards(size_scope *s, const guard *guards, int count) {
    const char *all = "";
    for (int limits = 1; limits >= 0; limits--)
        for (int i = 0; i < count; i++)
            if (is_limit(s->symbols, &guards[i]) == limits)
                all = joined(&s->build->arena, all, " && ", spell_guard(s, guards[i]));
    return *all ? all : "true";
}

static void derive_atom(size_scope *s, page *out, int index, const char *run) {
    static const char *const functions[] = {
        [ATOM_QUOTIENT] = "floor_quotient", [ATOM_MINIMUM] = "smaller", [ATOM_MAXIMUM] = "larger"};
    const atom *a = &s->symbols->atoms[index];
    const char *operand = spell_size(s, a->operand), *other = spell_size(s, a->other);
    if (a->kind == ATOM_PREFIX) {
        PUT(out, "const int64_t *s%d = PREFIXES(%s, %s, %s);", index, run, other, operand);
        PUT(out, "if (!s%d) return false;", index);
    } else if (a->kind == ATOM_TOTAL) {
        PUT(out, "const int64_t s%d = TOTAL(%s, %s);", index, other, operand);
    } else {
        PUT(out, "const int64_t s%d = %s(%s, %s);", index, functions[a->kind], operand, other);
    }
}

void declare_sizes(size_scope *s, page *out, const char *from, const char *run) {
    const atom *atoms = s->symbols->atoms;
    for (int i = s->symbols->atom_count - 1; run && i >= 0; i--)
        if (s->is_used[i] && is_derived(atoms[i].kind)) use_atoms(s, atoms[i].operand), use_atoms(s, atoms[i].other);
    for (int i = 0; i < s->symbols->atom_count; i++) {
        if (!s->is_used[i]) continue;
        if (run && is_derived(atoms[i].kind))
            derive_atom(s, out, i, run);
        else if (is_ragged_atom(&atoms[i]))
            PUT(out, "const int64_t *s%d = %s[%d].values;", i, from, i);
        else
            PUT(out, "const int64_t s%d = %s[%d].value;", i, from, i);
    }
}
