/* Running a program's function on proxies. */
#include "ops/core/trace.h"

static void drop_entry(lz_context *owner, traced_storage entry) {
    if (entry.inner) storage_release(owner, entry.inner);
    if (entry.outer) storage_release(owner, entry.outer);
    node_release(owner, entry.placeholder);
}

int trace_add_storage(trace *t, traced_storage entry) {
    if (t->owner->failure.status || !RESERVE(t->storages, t->storage_capacity, t->storage_count + 1)) {
        drop_entry(t->owner, entry);
        fail_memory(&t->owner->failure);
        return -1;
    }
    if (entry.inner) entry.inner->trace_index = t->storage_count;
    if (entry.outer) entry.outer->trace_index = t->storage_count;
    t->storages[t->storage_count] = entry;
    return t->storage_count++;
}

int trace_find_storage(const trace *t, const storage *s) {
    bool is_there = s->trace_index < t->storage_count &&
                    (t->storages[s->trace_index].inner == s || t->storages[s->trace_index].outer == s);
    return is_there ? s->trace_index : -1;
}

static node *placeholder(node *n, int device_id) {
    if (!n) return NULL;
    n->traits |= TRAIT_PLACEHOLDER;
    n->device = (uint8_t)device_id;
    node_retain(n);
    return n;
}

static int add_placeholder(trace *t, storage *outer, int device_id, lz_dtype dtype, int rank, const extent *shape) {
    node *input = placeholder(ir_input(&t->owner->builder, dtype, rank, shape), device_id);
    traced_storage entry = {storage_create(t->owner, input), outer, input};
    if (entry.inner) entry.inner->made_in = t->owner->tracing.epoch;
    if (outer) outer->references++;
    return trace_add_storage(t, entry);
}

/* It takes over a reference to `inner`. */
static proxy *add_proxy(trace *t, storage *inner, const tensor *description) {
    slot *s = slot_create(t->owner, inner, description->dtype);
    if (!s) return NULL;
    tensor_describe(&s->tensor, description);
    if (!RESERVE(t->proxies, t->proxy_capacity, t->proxy_count + 1)) {
        fail_memory(&t->owner->failure);
        return NULL;
    }
    t->proxies[t->proxy_count] = (proxy){.inner = lz_keep(handle_of(s)), .as_given = s->tensor};
    return &t->proxies[t->proxy_count++];
}

static proxy *add_view(trace *t, int entry, const tensor *description) {
    t->storages[entry].inner->references++;
    return add_proxy(t, t->storages[entry].inner, description);
}

static tensor *inner_tensor(const proxy *s) {
    return &s->inner.context->slots[s->inner.slot]->tensor;
}

bool is_redescribed(const proxy *s) {
    const tensor *now = inner_tensor(s);
    const view_info *a = &now->view, *b = &s->as_given.view;
    size_t bytes = sizeof(extent) * (size_t)a->rank;
    return now->storage != s->as_given.storage || a->rank != b->rank || !extent_is(a->offset, b->offset) ||
           memcmp(a->sizes, b->sizes, bytes) || memcmp(a->strides, b->strides, bytes);
}

static bool has_symbols(const tensor *t) {
    bool found = false;
    for (int i = 0; i < t->view.rank; i++) found |= !is_constant(t->view.sizes[i]);
    for (int i = 0; i < t->storage->value->rank; i++) found |= !is_constant(shape_of(t->storage->value)[i]);
    return found;
}

tensor *trace_capture(lz_context *ctx, slot *outside) {
    trace *t = ctx->tracing.trace;
    const tensor *real = &outside->tensor;
    number known;
    if (tensor_known_number(real, &known)) return &outside->tensor;
    lz_tensor handle = handle_of(outside);
    if (outside->trace_index < t->proxy_count &&
        !memcmp(&t->proxies[outside->trace_index].outer, &handle, sizeof handle))
        return op_argument(t->proxies[outside->trace_index].inner);

    const node *value = real->storage->value;
    int entry = trace_find_storage(t, real->storage);
    if (entry < 0)
        entry = add_placeholder(t, real->storage, device_of(ctx, value), value->dtype, value->rank, shape_of(value));
    proxy *s = entry < 0 ? NULL : add_view(t, entry, real);
    if (!s) return NULL;
    t->storages[entry].is_captured = true;
    s->outer = handle;
    outside->trace_index = t->proxy_count - 1;
    ctx->symbols.read_components |= has_symbols(real); /* its atoms may be an argument's only by chance */
    return inner_tensor(s);
}

bool trace_pin_number(lz_context *ctx, const node *n, number *value) {
    for (proxy *s = ctx->tracing.trace->proxies; s && s < ctx->tracing.trace->proxies + ctx->tracing.trace->proxy_count;
         s++)
        if (s->scalar == n) {
            *value = n->value;
            return s->is_pinned = true;
        }
    return false;
}

bool trace_random_counters(lz_context *ctx, extent count, node **seed, node **first) {
    trace *t = ctx->tracing.trace;
    builder *b = &ctx->builder;
    *first = ir_extent(b, 0, NULL, t->random_words);
    if (t->reseeds) {
        *seed = ir_scalar(b, LZ_INT64, 0, NULL, (number){.integer = (int64_t)t->new_seed});
    } else {
        if (!t->seed) t->seed = placeholder(ir_scalar(b, LZ_INT64, 0, NULL, (number){0}), 0);
        if (!t->first_counter) t->first_counter = placeholder(ir_scalar(b, LZ_INT64, 0, NULL, (number){0}), 0);
        *seed = t->seed;
        *first = ir_binary(b, OP_ADD, t->first_counter, *first);
    }
    t->random_words = extent_add(&ctx->symbols, t->random_words, count);
    return !ctx->failure.status;
}

void trace_reseed(lz_context *ctx, uint64_t seed) {
    ctx->tracing.trace->reseeds = true;
    ctx->tracing.trace->new_seed = seed;
    ctx->tracing.trace->random_words = extent_of(0);
}

bool drop_guards_of_copy(const tensor *source, int guard_count) {
    symbols *s = symbols_of(source);
    const trace *t = source->context->tracing.trace;
    bool are_dropped = s->avoids_guards && !t->guards_copies && s->guard_count > guard_count && !source->is_nested;
    if (are_dropped) s->guard_count = guard_count;
    return are_dropped;
}

void note_unguarded_copy(const tensor *source, lz_tensor copy) {
    trace *t = source->context->tracing.trace;
    if (lz_check(copy)) return;
    /* A transform's storages stand for others, so that a write to any may be one to these. */
    t->copies_in_transform |= source->context->level_count > 0;
    if (!RESERVE(t->unguarded, t->unguarded_capacity, t->unguarded_count + 2)) {
        t->writes_unguarded = true;
        return;
    }
    (t->unguarded[t->unguarded_count++] = source->storage)->references++;
    (t->unguarded[t->unguarded_count++] = op_argument(copy)->storage)->references++;
}

void note_write_near_copies(trace *t, const storage *written) {
    t->writes_unguarded |= t->copies_in_transform;
    for (int i = 0; i < t->unguarded_count; i++) t->writes_unguarded |= t->unguarded[i] == written;
}

/* Gives the owner an atom for each of the call's, and fills `map` for importing the caller's extents. */
static void add_atoms(trace *t, const lz_context *caller, extent *map) {
    symbols *s = &t->owner->symbols;
    const run_state *r = t->call;
    int shaped = r->signature.atom_count;
    for (int i = 0; i < shaped; i++) {
        int index = r->signature.atoms[i];
        atom a = caller->symbols.atoms[index];
        map[index] = caller == t->owner     ? a.self
                     : a.kind >= ATOM_COUNT ? atom_with_content(s, &caller->symbols, index)
                                            : extent_variable(s, a.kind, r->signature.bindings[i].value);
        t->atoms[i] = extent_atom(s, map[index]);
    }
    for (int i = 0; i < r->argument_count; i++) {
        const argument *a = &r->arguments[i];
        int variables[] = {a->variable, a->storage != NO_STORAGE && r->forms[a->storage].first_argument == i
                                            ? r->forms[a->storage].variable
                                            : NO_VARIABLE};
        atom_kind kind = a->storage == NO_STORAGE ? ATOM_INTEGER : ATOM_SIZE;
        for (int k = 0; k < COUNT_OF(variables); k++)
            if (variables[k] != NO_VARIABLE)
                t->atoms[shaped + variables[k]] = extent_atom(s, extent_variable(s, kind, r->variables[variables[k]]));
    }
    t->owner->symbol_credit -= 8 * t->atom_count;
}

static extent variable_of(const trace *t, int variable) {
    return t->owner->symbols.atoms[t->atoms[t->call->signature.atom_count + variable]].self;
}

static bool add_number(trace *t, const argument *a) {
    builder *b = &t->owner->builder;
    const node *given = a->tensor->storage->value;
    node *n = placeholder(a->variable == NO_VARIABLE ? ir_scalar(b, given->dtype, 0, NULL, given->value)
                                                     : ir_extent(b, 0, NULL, variable_of(t, a->variable)),
                          0);
    proxy *s = add_proxy(t, storage_create(t->owner, n), a->tensor);
    if (!s) {
        node_release(t->owner, n);
        return false;
    }
    s->scalar = n;
    return inner_tensor(s)->storage->is_number = true;
}

static view_info stored_shape(const trace *t, lz_context *caller, const argument *a, const view_info *view,
                              extent *map) {
    const argument_storage *form = &t->call->forms[a->storage];
    const node *value = a->tensor->storage->value;
    if (form->form == FORM_FLAT) return (view_info){.rank = 1, .sizes = {variable_of(t, form->variable)}};
    if (form->form == FORM_WHOLE) return *view;
    view_info shape = {.rank = value->rank};
    for (int i = 0; i < value->rank; i++)
        shape.sizes[i] = form->form == FORM_FIXED
                             ? extent_of(extent_hint(&caller->symbols, shape_of(value)[i]))
                             : extent_import(&t->owner->symbols, &caller->symbols, shape_of(value)[i], map);
    return shape;
}

static bool add_argument(trace *t, lz_context *caller, const argument *a, extent *map) {
    if (a->storage == NO_STORAGE) return add_number(t, a);
    symbols *s = &t->owner->symbols;
    tensor description = *a->tensor;
    view_import(s, &caller->symbols, &description.view, map);
    description.detached_levels = 0;
    if (a->variable != NO_VARIABLE) description.view.offset = variable_of(t, a->variable);
    bool is_first = a->storage == t->storage_count;
    view_info shape = is_first ? stored_shape(t, caller, a, &description.view, map) : (view_info){0};
    free_sizes_of(t, a, &description.view, &shape);
    if (is_first) {
        const node *value = a->tensor->storage->value;
        int device_id = device_number(t->owner, caller->devices[device_of(caller, value)]->executor.device);
        storage *outer = caller == t->owner ? a->tensor->storage : NULL;
        if (add_placeholder(t, outer, device_id, value->dtype, shape.rank, shape.sizes) < 0) return false;
    }
    return add_view(t, a->storage, &description);
}

static variant *record(trace *t, lz_context *caller, lz_function f, arena *scratch) {
    lz_context *owner = t->owner;
    int count = t->call->argument_count;
    t->atom_count = t->call->signature.atom_count + t->call->variable_count;
    int free_limit = t->options->classes ? t->call->signature.word_count : 0;
    t->atoms = ARENA_NEW(scratch, int, t->atom_count + free_limit);
    t->class_atoms = ARENA_NEW(scratch, extent, free_limit);
    t->open_words = ARENA_NEW(scratch, open_word, free_limit);
    t->results = ARENA_NEW(scratch, lz_tensor, LZ_MAX_RESULTS);
    lz_tensor *args = ARENA_NEW(scratch, lz_tensor, count);
    extent *map = empty_atom_map(scratch, &caller->symbols);
    if (owner->failure.status) return NULL;
    add_atoms(t, caller, map);
    owner->symbols.records_guards = true;
    owner->symbols.read_components = false;
    owner->symbols.avoids_guards = t->options->is_saved;
    owner->symbols.on_guard = t->options->on_guard;
    for (int i = 0; i < count; i++) {
        if (owner->failure.status || !add_argument(t, caller, &t->call->arguments[i], map)) return NULL;
        args[i] = t->proxies[i].inner;
    }
    owner->symbol_credit -= 8 * t->open_word_count;
    nodes_drop_fresh(owner);
    if (t->accesses.is_kept) owner->watches |= WATCH_ACCESSES;
    t->result_count = owner->failure.status ? -1 : call_function(owner, f, args, count, t->results);
    owner->watches &= ~WATCH_ACCESSES;
    owner->symbols.on_guard = NULL;
    if (t->result_count >= 0 && error_raise_deferred(owner)) return variant_of_trace(t);
    if (!t->options->refusal || owner->failure.status == LZ_ERROR_MEMORY) return NULL;
    *t->options->refusal = owner->failure;
    owner->failure.status = LZ_OK;
    owner->propagated_error = LZ_NONE;
    t->is_refused = true;
    return variant_of_trace(t);
}

static void trace_free(trace *t) {
    lz_context *owner = t->owner;
    for (int i = 0; i < t->proxy_count; i++) {
        node_release(owner, t->proxies[i].scalar);
        lz_release(t->proxies[i].inner);
    }
    for (int i = 0; i < t->storage_count; i++) drop_entry(owner, t->storages[i]);
    for (int i = 0; i < t->measure_count; i++) node_release(owner, t->measures[i].integer);
    for (int i = 0; i < t->unguarded_count; i++) storage_release(owner, t->unguarded[i]);
    memory_free(t->measures);
    memory_free(t->unguarded);
    lookups_free(owner);
    accesses_free(t);
    node_release(owner, t->seed);
    node_release(owner, t->first_counter);
    memory_free(t->proxies);
    memory_free(t->storages);
    sync_forget(owner);
    nodes_drop_fresh(owner);
}

static void tracing_begin(trace *t, int device_id) {
    lz_context *owner = t->owner;
    owner->tracing = (tracing_state){t, ++owner->epoch, owner->scope_count, device_id};
    owner->nodes.pending_outside = owner->nodes.pending;
}

void tracing_end(lz_context *ctx) {
    ctx->tracing = (tracing_state){0};
    ctx->symbols.records_guards = ctx->symbols.avoids_guards = false;
    ctx->symbols.on_guard = NULL;
    ctx->symbols.guard_count = 0;
}

/* Sets `*guards_copies` if the trace must be made again with that. */
static variant *trace_once(lz_context *ctx, lz_program *program, const trace_options *options, bool *guards_copies) {
    lz_context *owner = program->owner;
    int device_id = device_number(owner, ctx->devices[ctx->device]->executor.device);
    if (owner->tracing.trace || owner->level_count)
        fail(&owner->failure, LZ_ERROR_ARGUMENT, "the program must be traced, but its own context is in use");
    if (owner->failure.status) return NULL;
    trace t = {owner, ctx->run, options, .guards_copies = *guards_copies,
               .accesses.is_kept = program->logs_accesses && ctx->run->storage_count > 1};
    arena scratch = {.failure = &owner->failure};
    const slot *outer_handles = owner->scoped_handles;
    matmul_precision own_precision = owner->builder.precision;
    owner->builder.precision = ctx->builder.precision;
    tracing_begin(&t, device_id);
    variant *v = record(&t, ctx, program->function, &scratch);
    if (v) ctx->counts.traces++;
    *guards_copies = t.writes_unguarded;
    trace_free(&t);
    arena_free(&scratch);
    scopes_unwind(owner, owner->tracing.first_scope, outer_handles);
    tracing_end(owner);
    owner->builder.precision = own_precision;
    return v;
}

variant *trace_variant(lz_context *ctx, lz_program *program, const trace_options *options) {
    bool guards_copies = false;
    variant *v = trace_once(ctx, program, options, &guards_copies);
    if (!v || !guards_copies) return v;
    variant_free(program->owner, v);
    if (options->refusal) options->refusal->status = LZ_OK;
    return trace_once(ctx, program, options, &guards_copies);
}
