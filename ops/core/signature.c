/* Which variant of a program a call fits. */
#include "ops/core/program.h"

/* describe_call has made room. */
static void add_word(plan_key *key, int64_t word) {
    key->words[key->word_count++] = word;
}

static inline int64_t word_for(plan_key *key, extent e) {
    return LIKELY(is_constant(e)) ? e.code : key_symbolic_word(key, e);
}

__attribute__((always_inline)) static inline void add_extent_words(plan_key *key, const extent *extents, int count) {
    int64_t *words = key->words + key->word_count;
    key->word_count += count;
    for (ptrdiff_t i = 0; i < count; i++) words[i] = word_for(key, extents[i]);
}

static int add_variable(run_state *r, int64_t value) {
    r->variables[r->variable_count] = value;
    return r->variable_count++;
}

static bool is_argument_storage(const run_state *r, const storage *s) {
    return s->argument < r->storage_count && r->storages[s->argument] == s;
}

static storage_form form_of(symbols *s, const tensor *t, extent volume, bool frees_offsets) {
    if (UNLIKELY(!extent_is(t->view.offset, 0)) && frees_offsets) return FORM_FLAT;
    if (LIKELY(is_constant(volume) && !t->is_nested)) {
        bool is_fixed = true;
        for (int i = 0; i < t->view.rank; i++) is_fixed &= is_constant(t->view.sizes[i]);
        if (LIKELY(is_fixed)) return FORM_FIXED;
    }
    if (!extent_is(t->view.offset, 0) || t->dtype != t->storage->value->dtype) return FORM_FLAT;
    extent elements = shape_volume(s, t->view.rank, t->view.sizes);
    if (extent_equal(s, elements, volume) && view_is_contiguous(s, &t->view)) return FORM_WHOLE;
    return extent_is(elements, volume) ? FORM_SHAPED : FORM_FLAT;
}

static void describe_storage(lz_context *ctx, const tensor *t, int first_argument) {
    run_state *r = ctx->run;
    plan_key *key = &r->signature;
    const node *value = t->storage->value;
    extent volume = node_volume(ctx, value);
    argument_storage *form = &r->forms[r->storage_count];
    *form = (argument_storage){form_of(&ctx->symbols, t, volume, r->frees_offsets), first_argument, NO_VARIABLE};
    t->storage->argument = r->storage_count;
    r->storages[r->storage_count++] = t->storage;

    add_word(key, (int64_t)(intptr_t)ctx->devices[device_of(ctx, value)]->executor.device);
    add_word(key, form->form | value->dtype << 8 | (form->form == FORM_SHAPED ? value->rank << 16 : 0));
    if (form->form == FORM_FIXED) add_word(key, constant_of(volume));
    if (form->form == FORM_FLAT) form->variable = add_variable(r, extent_hint(&ctx->symbols, volume));
    if (form->form == FORM_SHAPED) add_extent_words(key, shape_of(value), value->rank);
}

static void describe_argument(lz_context *ctx, tensor *t, int index) {
    run_state *r = ctx->run;
    plan_key *key = &r->signature;
    argument *a = &r->arguments[index];
    *a = (argument){t, NO_STORAGE, NO_VARIABLE, key->word_count};
    number known;
    if (t->is_number && tensor_known_number(t, &known)) {
        add_word(key, -1 - t->dtype);
        if (t->dtype == LZ_INT64) a->variable = add_variable(r, known.integer);
        return;
    }
    bool is_new = !is_argument_storage(r, t->storage);
    a->storage = is_new ? r->storage_count : t->storage->argument;
    add_word(key, (int64_t)a->storage << 32 | t->dtype << 16 | t->view.rank << 8 | t->is_number << 3 |
                      t->is_nested << 2 | t->is_conjugated << 1 | t->is_negated);
    add_extent_words(key, t->view.sizes, t->view.rank);
    add_extent_words(key, t->view.strides, t->view.rank);
    if (is_new) describe_storage(ctx, t, index);
    if (r->forms[a->storage].form == FORM_FLAT && is_constant(t->view.offset))
        a->variable = add_variable(r, constant_of(t->view.offset));
    add_word(key, word_for(key, a->variable == NO_VARIABLE ? t->view.offset : (extent){-1}));
}

bool describe_call(lz_context *ctx, const lz_tensor *args, int count, bool frees_offsets) {
    if (!ctx->run && !(ctx->run = memory_zeroed(sizeof *ctx->run))) return fail_memory(&ctx->failure);
    run_state *r = ctx->run;
    if (!RESERVE(r->arguments, r->argument_capacity, count) || !RESERVE(r->forms, r->form_capacity, count) ||
        !RESERVE(r->storages, r->storage_capacity, count) || !RESERVE(r->variables, r->variable_capacity, 2 * count))
        return fail_memory(&ctx->failure);
    r->frees_offsets = frees_offsets;
    r->argument_count = count;
    r->storage_count = r->variable_count = 0;
    plan_key *key = &r->signature;
    key_start(key, &ctx->symbols);
    key_add(key, count);
    key_add(key, (int64_t)(intptr_t)ctx->devices[default_device(ctx)]->executor.device);
    key_add(key, ctx->builder.precision);
    for (int i = 0; i < count; i++) {
        tensor *t = op_argument_in(ctx, args[i]);
        if (!t) return false;
        if (!RESERVE(key->words, key->word_capacity, key->word_count + 3 * LZ_MAX_RANK + 8))
            return fail_memory(&ctx->failure);
        describe_argument(ctx, t, i);
    }
    return key_finish(key, &ctx->failure) && !ctx->failure.status;
}

static bool atoms_are_as_traced(const variant *v, const binding *bindings) {
    const symbols *s = &v->body.symbols;
    for (int i = 0; i < v->call_atom_count; i++) {
        size_t bytes = sizeof(int64_t) * (size_t)extent_hint(s, s->atoms[i].count);
        if (s->atoms[i].kind != ATOM_RAGGED ? bindings[i].value != s->bindings[i].value
                                            : bytes && memcmp(bindings[i].values, s->bindings[i].values, bytes))
            return false;
    }
    return true;
}

bool run_guards_hold(lz_context *ctx, const variant *v, int first, int end) {
    run_state *r = ctx->run;
    const symbols *s = &v->body.symbols;
    if (s->atom_count > v->call_atom_count) {
        int64_t words = symbols_table_words(s, r->bindings);
        if (!RESERVE(r->tables, r->table_capacity, (int)smaller(words, INT32_MAX))) return fail_memory(&ctx->failure);
        symbols_derive(s, r->bindings, r->tables);
    }
    for (int i = first; i < end; i++)
        if (!guard_holds(s, r->bindings, &s->guards[i])) return false;
    return true;
}

static bool bind_atoms(lz_context *ctx, const variant *v) {
    run_state *r = ctx->run;
    const symbols *s = &v->body.symbols;
    if (!RESERVE(r->bindings, r->binding_capacity, s->atom_count)) return fail_memory(&ctx->failure);
    int shaped = r->signature.atom_count;
    for (int i = 0; i < s->atom_count; i++)
        r->bindings[i] = i < shaped                       ? r->signature.bindings[i]
                         : i < shaped + r->variable_count ? (binding){r->variables[i - shaped]}
                                                          : s->bindings[i];
    if (v->open_word_count && !bind_free_sizes(r, v, r->bindings)) return false;
    if (v->pins_atoms) return atoms_are_as_traced(v, r->bindings);
    return run_guards_hold(ctx, v, 0, v->measure_count ? v->measures[0].guard_count : s->guard_count);
}

bool variant_fits(lz_context *ctx, const lz_program *program, const variant *v) {
    run_state *r = ctx->run;
    const plan_key *key = &r->signature;
    if (v->is_outdated || v->signature_length != key->word_count ||
        (memcmp(v->signature, key->words, sizeof *key->words * (size_t)key->word_count) &&
         !(v->open_word_count && open_signature_fits(r, v))))
        return false;
    for (int i = 0; i < v->pin_count; i++)
        if (!numbers_are_identical(v->pins[i].value, r->arguments[v->pins[i].source].tensor->storage->value->value))
            return false;
    if (v->body.symbols.atom_count && !bind_atoms(ctx, v)) return false;
    if (!RESERVE(r->storages, r->storage_capacity, v->storage_count)) return fail_memory(&ctx->failure);
    for (int i = 0; i < v->argument_storage_count; i++)
        if (v->captured[i] && v->captured[i] != r->storages[i]) return false;
    for (int i = v->argument_storage_count; i < v->old_storage_count; i++) {
        if (ctx == program->owner && is_argument_storage(r, v->captured[i])) return false;
        r->storages[i] = v->captured[i];
    }
    return true;
}

extent atom_with_content(symbols *to, const symbols *from, int index) {
    const atom *a = &from->atoms[index];
    binding b = from->bindings[index];
    if (a->kind == ATOM_RAGGED) return extent_ragged(to, b.values, extent_hint(from, a->count));
    return a->kind == ATOM_COUNT ? extent_count(to, b.value) : extent_of(b.value);
}

void view_import(symbols *to, const symbols *from, view_info *view, extent *atom_map) {
    view->offset = extent_import(to, from, view->offset, atom_map);
    for (int i = 0; i < view->rank; i++) {
        view->sizes[i] = extent_import(to, from, view->sizes[i], atom_map);
        view->strides[i] = extent_import(to, from, view->strides[i], atom_map);
    }
}
