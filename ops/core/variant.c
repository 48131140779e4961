/* Turning a finished trace into a variant, which refers to none of the trace's nodes or symbols. */
#include "ops/core/trace.h"

typedef struct variant_builder {
    trace *trace;
    variant *variant;
    arena *scratch;
    const tensor **results; /* what was returned, and then the arguments that were redescribed */
    int *redescribed;
    storage **new_storages; /* the results' storages that were made in the trace */
    int new_storage_count;
    int *atoms; /* the trace's, and then its measures' */
    int atom_count;
    binding *atom_values;
    extent *unpinned_map; /* the variant's own atom map has constants for the free sizes that the trace pinned */
} variant_builder;

/* Lists the nodes of the accesses and the measures first, so that they stand in the order in which those happened. */
static bool walk_in_order(const trace *t) {
    lz_context *owner = t->owner;
    for (int access = 0, taken = 0; access < t->accesses.count || taken < t->measure_count;) {
        bool is_measure =
            taken < t->measure_count && (t->measures[taken].access_count <= access || access == t->accesses.count);
        if (!walk_from(owner, &owner->sync.walk,
                       is_measure ? t->measures[taken++].integer : t->accesses.items[access++].value))
            return false;
    }
    return true;
}

/* Everything that the function wrote is an output, in the order of the storage table. */
static bool add_outputs(variant_builder *m) {
    trace *t = m->trace;
    lz_context *owner = t->owner;
    for (const traced_storage *s = t->storages; s && s < t->storages + t->storage_count; s++) {
        if (!s->inner->value) return error_propagate(owner, s->inner->error);
        bool is_logged = t->accesses.is_kept && s < t->storages + t->call->storage_count;
        bool is_written = is_logged ? s->is_written : s->inner->value != s->placeholder;
        if (is_written && !sync_add_output(owner, s->inner->value, s->placeholder)) return false;
    }
    for (int i = 0; i < m->variant->result_count; i++) {
        storage *s = m->results[i]->storage;
        if (trace_find_storage(t, s) >= 0 || (s->argument < m->new_storage_count && m->new_storages[s->argument] == s))
            continue;
        m->new_storages[s->argument = m->new_storage_count++] = s;
        if (!sync_add_output(owner, is_pending(s) ? s->value : node_copy(owner, s->value), NULL)) return false;
    }
    return true;
}

/* Data made inside the function is captured too, as a copy that nothing else can write. */
static bool capture_constants(trace *t) {
    const walk *w = &t->owner->sync.walk;
    for (node **n = w->nodes; n && n < w->nodes + w->count; n++) {
        if ((*n)->op != OP_INPUT || (*n)->traits & TRAIT_PLACEHOLDER) continue;
        node_retain(*n);
        if (trace_add_storage(t, (traced_storage){NULL, storage_create(t->owner, node_copy(t->owner, *n)), *n, true}) <
            0)
            return false;
    }
    return true;
}

/* Whether a guard allows the atom only one value. */
static bool is_pinned(const symbols *s, int index) {
    for (const guard *g = s->guards; g && g < s->guards + s->guard_count; g++) {
        const polynomial *p = polynomial_of(s, g->difference);
        const monomial *last = &p->terms[p->term_count - 1];
        bool is_linear = p->term_count == 2 && !p->terms[0].degree && last->degree == 1;
        if (g->is_equality && g->holds && is_linear && last->atoms[0] == index) return true;
    }
    return s->read_components;
}

/* Plans are better for knowing them. */
static void fix_pinned_sizes(variant_builder *m) {
    const trace *t = m->trace;
    const symbols *s = &t->owner->symbols;
    variant *v = m->variant;
    m->unpinned_map = arena_copy(&v->body.arena, v->body.atom_map, sizeof(extent) * (size_t)s->atom_count);
    if (!t->open_word_count || t->options->is_saved) return;
    v->pins_free_sizes = true;
    for (int i = t->call->signature.atom_count + t->call->variable_count; i < t->atom_count; i++)
        if (is_pinned(s, t->atoms[i]))
            v->body.atom_map[t->atoms[i]] = extent_of(s->bindings[t->atoms[i]].value);
        else
            v->pins_free_sizes = false;
}

static void list_sizes(variant_builder *m) {
    const trace *t = m->trace;
    variant *v = m->variant;
    v->open_words = ARENA_NEW(&v->body.arena, open_word, v->open_word_count = t->open_word_count);
    for (int i = 0; i < t->open_word_count; i++)
        v->open_words[i] =
            (open_word){t->open_words[i].position,
                        extent_import(&v->body.symbols, &t->owner->symbols, t->open_words[i].value, m->unpinned_map)};
    if (t->open_word_count) v->tally = ARENA_NEW(&v->body.arena, size_tally, 1);
    v->measures = ARENA_NEW(&v->body.arena, measure, v->measure_count = t->measure_count);
    const symbols *from = &t->owner->symbols;
    for (int i = 0, imported = 0; i <= t->measure_count; i++) {
        int end = i < t->measure_count ? t->measures[i].guard_count : from->guard_count;
        symbols_import_guards(&v->body.symbols, from, imported, end, m->unpinned_map);
        imported = end;
        if (i < t->measure_count)
            v->measures[i] = (measure){t->measures[i].integer->id, t->atom_count + i, v->body.symbols.guard_count};
    }
}

static void copy_graph(variant_builder *m) {
    const trace *t = m->trace;
    lz_context *owner = t->owner;
    variant *v = m->variant;
    const run_state *r = t->call;
    binding *values = m->atom_values;
    for (int i = 0; i < m->atom_count; i++) {
        m->atoms[i] =
            i < t->atom_count ? t->atoms[i] : extent_atom(&owner->symbols, t->measures[i - t->atom_count].size);
        values[i] = owner->symbols.bindings[m->atoms[i]];
    }
    graph traced_graph = sync_graph(owner);
    owned_graph_start(&v->body, &owner->symbols, m->atoms, values, m->atom_count, &owner->failure);
    fix_pinned_sizes(m);
    owned_graph_copy(&v->body, &traced_graph);
    list_sizes(m);
    v->random_words = extent_import(&v->body.symbols, &owner->symbols, t->random_words, v->body.atom_map);
    v->reseeds = t->reseeds;
    v->seed = t->new_seed;
    v->signature = arena_copy(&v->body.arena, r->signature.words, sizeof(int64_t) * (size_t)r->signature.word_count);
    v->signature_length = r->signature.word_count;
    v->call_atom_count = t->atom_count;
}

static void list_sources(variant_builder *m) {
    const trace *t = m->trace;
    variant *v = m->variant;
    arena *a = &v->body.arena;
    const walk *w = &t->owner->sync.walk;
    int *sources = ARENA_NEW(a, int, w->count);
    for (int i = 0; i < w->count; i++) sources[i] = FROM_TRACE;
    for (int i = 0; i < t->storage_count; i++)
        if (walk_has(w, t->storages[i].placeholder)) sources[t->storages[i].placeholder->id] = i;
    if (t->seed && walk_has(w, t->seed)) sources[t->seed->id] = FROM_SEED;
    if (t->first_counter && walk_has(w, t->first_counter)) sources[t->first_counter->id] = FROM_COUNTER;
    v->pins = ARENA_NEW(a, variant_scalar, t->call->argument_count);
    for (int i = 0; i < t->call->argument_count; i++) {
        const proxy *s = &t->proxies[i];
        if (s->scalar && walk_has(w, s->scalar)) sources[s->scalar->id] = i;
        if (s->is_pinned) v->pins[v->pin_count++] = (variant_scalar){i, s->scalar->value};
    }
    LIST(int) inputs = {0};
    LIST(variant_scalar) scalars = {0};
    for (int i = 0; i < w->count; i++) {
        if (w->nodes[i]->op == OP_INPUT) LIST_PUSH(a, inputs, sources[i]);
        if (w->nodes[i]->op == OP_SCALAR) LIST_PUSH(a, scalars, (variant_scalar){sources[i], w->nodes[i]->value});
    }
    v->input_storages = inputs.items;
    v->input_count = inputs.count;
    v->scalars = scalars.items;
    v->scalar_count = scalars.count;
}

static void run_on_device_of(lz_context *owner, variant *v, const node *value) {
    device *d = owner->devices[device_of(owner, value)]->executor.device;
    if (v->device && v->device != d)
        fail(&owner->failure, LZ_ERROR_UNSUPPORTED, "a compiled program runs on one device");
    v->device = d;
}

static void list_results(variant_builder *m) {
    const trace *t = m->trace;
    lz_context *owner = t->owner;
    variant *v = m->variant;
    v->argument_storage_count = t->call->storage_count;
    v->storage_count = t->storage_count;
    v->output_storages = ARENA_NEW(&v->body.arena, int, owner->sync.output_count);
    for (int i = 0; i < owner->sync.output_count; i++) {
        const graph_output *o = &owner->sync.outputs[i];
        v->output_storages[i] = o->overwrites ? trace_find_storage(t, traced_of(o->value)->holder) : v->storage_count++;
        v->writes_captured |= o->overwrites && v->output_storages[i] >= v->argument_storage_count;
        run_on_device_of(owner, v, o->value);
    }
    for (int i = 0; i < t->measure_count; i++) run_on_device_of(owner, v, t->measures[i].integer);
    v->results = ARENA_NEW(&v->body.arena, variant_result, v->result_count);
    for (int i = 0; i < v->result_count; i++) {
        variant_result *result = &v->results[i];
        const storage *s = m->results[i]->storage;
        tensor_describe(&result->description, m->results[i]);
        result->description.detached_levels = 0;
        view_import(&v->body.symbols, &owner->symbols, &result->description.view, v->body.atom_map);
        result->storage = trace_find_storage(t, s);
        if (result->storage < 0) result->storage = t->storage_count + s->argument;
        result->argument = i < v->returned_count ? -1 : m->redescribed[i];
    }
}

static void list_captured_handles(const trace *t, variant *v) {
    v->captured_handle_count = t->proxy_count - t->call->argument_count;
    v->captured_handles = ARENA_NEW(&v->body.arena, lz_tensor, v->captured_handle_count);
    for (int i = 0; i < v->captured_handle_count; i++)
        v->captured_handles[i] = t->proxies[t->call->argument_count + i].outer;
}

static void list_accesses(const access_log *log, variant *v) {
    v->access_count = log->is_incomplete ? 0 : log->count;
    v->accesses = ARENA_NEW(&v->body.arena, argument_access, v->access_count);
    for (int i = 0; i < v->access_count; i++)
        v->accesses[i] = (argument_access){log->items[i].is_write, log->items[i].argument, log->items[i].value->id};
}

/* An atom from outside the call, or two of the call's that were one in the trace, may be related to
 * the others in ways that no guard says. */
static bool has_unguarded_atoms(const variant_builder *m) {
    const symbols *s = &m->variant->body.symbols;
    bool found = m->trace->owner->symbols.read_components;
    for (int i = 0; i < s->atom_count; i++)
        found |= i < m->atom_count ? !extent_is(m->unpinned_map[m->atoms[i]], s->atoms[i].self)
                                   : !is_derived(s->atoms[i].kind);
    return found;
}

static void fill_variant(void *state) {
    variant_builder *m = state;
    const trace *t = m->trace;
    variant *v = m->variant;
    copy_graph(m);
    list_sources(m);
    list_results(m);
    list_captured_handles(t, v);
    list_accesses(&t->accesses, v);
    v->pins_atoms = has_unguarded_atoms(m);
    if (!t->options->is_saved) variant_make_parts(v, m->scratch);
    v->captured = ARENA_NEW(&v->body.arena, storage *, t->storage_count);
    v->old_storage_count = t->storage_count;
    for (int i = 0; i < t->storage_count; i++)
        if (t->storages[i].is_captured) (v->captured[i] = t->storages[i].outer)->references++;
}

static bool gather_results(variant_builder *m, arena *scratch) {
    trace *t = m->trace;
    lz_context *owner = t->owner;
    variant *v = m->variant;
    int argument_count = t->call->argument_count, most = t->result_count + argument_count;
    m->results = ARENA_NEW(scratch, const tensor *, most);
    m->redescribed = ARENA_NEW(scratch, int, most);
    m->new_storages = ARENA_NEW(scratch, storage *, most);
    if (owner->failure.status) return false;
    for (; v->result_count < t->result_count; v->result_count++)
        if (!(m->results[v->result_count] = op_argument_in(owner, t->results[v->result_count]))) return false;
    v->returned_count = v->result_count;
    for (int i = 0; i < t->proxy_count; i++) {
        if (!is_redescribed(&t->proxies[i])) continue;
        if (i >= argument_count)
            return fail(&owner->failure, LZ_ERROR_UNSUPPORTED,
                        "a compiled program cannot change the shape of a tensor that it closes over");
        m->redescribed[v->result_count] = i;
        if (!(m->results[v->result_count++] = op_argument(t->proxies[i].inner))) return false;
    }
    return lookups_stay_inside(t, m->results, v->result_count);
}

variant *variant_of_trace(trace *t) {
    failure *f = &t->owner->failure;
    arena scratch = {.failure = f};
    variant_builder m = {t, memory_zeroed(sizeof(variant)), &scratch};
    m.atom_count = t->atom_count + t->measure_count;
    m.atoms = ARENA_NEW(&scratch, int, m.atom_count);
    m.atom_values = ARENA_NEW(&scratch, binding, m.atom_count);
    bool is_made = (m.variant || fail_memory(f)) && !f->status && (t->is_refused || gather_results(&m, &scratch)) &&
                   walk_in_order(t) && (t->is_refused || add_outputs(&m)) && capture_constants(t) &&
                   attempt(f, fill_variant, &m);
    arena_free(&scratch);
    if (is_made) return m.variant;
    if (m.variant) variant_free(t->owner, m.variant);
    return NULL;
}

void variant_drop_plans(variant *v) {
    for (variant_part *part = v->parts; part && part < v->parts + v->part_count; part++)
        while (part->plan_count) {
            cached_plan_release(part->plans[--part->plan_count].plan);
            memory_free(part->plans[part->plan_count].classes);
        }
    v->general_runs = (recurrence){0};
}

void variant_free(lz_context *owner, variant *v) {
    variant_drop_plans(v);
    for (int i = 0; i < v->old_storage_count; i++)
        if (v->captured[i]) storage_release(owner, v->captured[i]);
    for (int i = 0; i < v->part_count; i++) key_free(&v->parts[i].key);
    owned_graph_free(&v->body);
    memory_free(v);
}
