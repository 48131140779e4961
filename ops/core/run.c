/* Running a variant that fits: straight on the storages' memory, or else by replaying its graph. */
#include "ir/replay.h"
#include "ops/core/loans.h"
#include "ops/core/program.h"

static lz_context *owner_of(lz_context *ctx, const lz_program *program, const variant *v, int entry) {
    return entry < v->argument_storage_count ? ctx : program->owner;
}

/* Brings the inputs into memory. Like any sync point, a run also computes the sync roots. */
static outcome prepare_inputs(lz_context *ctx, lz_program *program, const variant *v, bool is_exclusive) {
    run_state *r = ctx->run;
    lz_context *owner = program->owner;
    int own = ctx == owner ? v->old_storage_count : v->argument_storage_count;
    bool own_wait = ctx->sync_roots.next != &ctx->sync_roots, others_wait = false;
    for (int i = 0; i < v->input_count; i++) {
        const storage *s = r->storages[v->input_storages[i]];
        if (UNLIKELY(s->value != s->memory || !s->value))
            *(v->input_storages[i] < own ? &own_wait : &others_wait) = true;
    }
    if (ctx != owner && !is_exclusive && (others_wait || v->writes_captured)) return NEEDS_EXCLUSION;
    if (own_wait && !sync_storages(ctx, r->storages, own, REASON_SYNC_PROGRAM)) return FAILED;
    if (others_wait && !sync_storages(owner, r->storages + own, v->old_storage_count - own, REASON_SYNC_PROGRAM)) {
        take_failure_from(ctx, owner);
        return FAILED;
    }
    if (own_wait || others_wait) {
        nodes_drop_fresh(ctx);
        if (others_wait) nodes_drop_fresh(owner);
    }
    return RAN;
}

/* A storage in memory accounts for two references to its node. */
static bool has_pending_readers(const storage *s) {
    return traced_of(s->memory)->references > 2;
}

static bool overwrites_what_is_needed(const run_state *r, const variant *v) {
    for (int i = 0; i < v->body.graph.output_count; i++)
        if (v->output_storages[i] < v->old_storage_count && has_pending_readers(r->storages[v->output_storages[i]]))
            return true;
    return false;
}

/* Rewriting a storage with its own value makes the sync give its readers the old memory. */
static bool copy_for_readers(lz_context *ctx, const lz_program *program, const variant *v) {
    for (int i = 0; i < v->body.graph.output_count && v->output_storages[i] < v->old_storage_count; i++) {
        lz_context *owner = owner_of(ctx, program, v, v->output_storages[i]);
        storage *s = ctx->run->storages[v->output_storages[i]];
        if (!has_pending_readers(s)) continue;
        node *same = node_copy(owner, s->memory);
        bool is_parted = same && storage_write(owner, s, same) && sync_storages(owner, &s, 1, REASON_SYNC_PROGRAM);
        nodes_drop_fresh(owner);
        if (!is_parted) return take_failure_from(ctx, owner);
    }
    return true;
}

/* ---- Writing to loans ---- */

static bool overlaps_another_entry(const run_state *r, const variant *v, int entry) {
    for (int i = 0; i < v->old_storage_count; i++)
        if (i != entry && storages_overlap(r->storages[i], r->storages[entry])) return true;
    return false;
}

/* Does for each written loan what an op that wrote to it would. Outputs that overwrite come first. */
static outcome prepare_loans(lz_context *ctx, const lz_program *program, const variant *v) {
    for (int i = 0; i < v->body.graph.output_count && v->output_storages[i] < v->old_storage_count; i++) {
        int entry = v->output_storages[i];
        storage *s = ctx->run->storages[entry];
        if (LIKELY(!loan_of(s))) continue;
        lz_context *owner = owner_of(ctx, program, v, entry);
        bool is_ready = loan_make_writable(owner, s);
        nodes_drop_fresh(owner);
        const loan *l = is_ready ? loan_of(s) : NULL;
        if (l && (ctx != program->owner || loan_overlaps_another(owner, l)) &&
            overlaps_another_entry(ctx->run, v, entry))
            return NEEDS_PLAIN_CALL;
        if (is_ready && (!l || loan_snapshot_overlapping(owner, l))) continue;
        take_failure_from(ctx, owner);
        return FAILED;
    }
    return RAN;
}

/* ---- Sizes and scalars ---- */

/* Integers become constants again, and ragged sizes become the caller's. */
static bool map_atoms_back(lz_context *ctx, const variant *v) {
    run_state *r = ctx->run;
    const symbols *s = &v->body.symbols;
    if (!RESERVE(r->atom_map, r->map_capacity, s->atom_count)) return fail_memory(&ctx->failure);
    for (int i = 0; i < s->atom_count; i++)
        r->atom_map[i] = i < r->signature.atom_count    ? ctx->symbols.atoms[r->signature.atoms[i]].self
                         : i < v->call_atom_count       ? extent_of(r->bindings[i].value)
                         : is_derived(s->atoms[i].kind) ? UNMAPPED
                                                        : atom_with_content(&ctx->symbols, s, i);
    ctx->symbol_credit -= r->signature.atom_count > 0;
    return !ctx->failure.status;
}

static bool gather_scalars(lz_context *ctx, const variant_part *part) {
    run_state *r = ctx->run;
    if (!RESERVE(r->scalars, r->scalar_capacity, part->scalar_count)) return fail_memory(&ctx->failure);
    for (int i = 0; i < part->scalar_count; i++) {
        int source = part->scalars[i].source;
        r->scalars[i] = source == FROM_TRACE ? part->scalars[i].value
                        : source >= 0
                            ? r->arguments[source].tensor->storage->value->value
                            : (number){.integer = (int64_t)(source == FROM_SEED ? ctx->seed : ctx->random_counter)};
    }
    return true;
}

/* From the variant's graph to the context that runs it. */
typedef struct variant_replay {
    graph_replay base;
    lz_context *context;
    const variant *variant;
} variant_replay;

static variant_replay replay_of(lz_context *ctx, const variant *v) {
    return (variant_replay){{&v->body.graph, &ctx->builder, ctx->run->atom_map, ctx->run->nodes}, ctx, v};
}

/* ---- Running on memory ---- */

static variant_part *last_part(const variant *v) {
    return &v->parts[v->measure_count];
}

static bool allocate_outputs(lz_context *ctx, const variant *v, const variant_part *part, int device_id) {
    run_state *r = ctx->run;
    const graph *g = &part->graph;
    if (!RESERVE(r->memory, r->memory_capacity, part->input_count + g->output_count)) return fail_memory(&ctx->failure);
    variant_replay into_context = replay_of(ctx, v);
    for (int i = 0; i < part->input_count; i++) r->memory[i] = &buffer_of(r->storages[part->input_storages[i]])->memory;
    for (int i = 0; i < g->output_count; i++) {
        r->memory[part->input_count + i] = NULL;
        if (g->outputs[i].overwrites) continue;
        const node *like = g->outputs[i].value;
        extent shape[LZ_MAX_RANK];
        replay_shape(&into_context.base, like, shape);
        storage *s = storage_create(ctx, node_with_memory(ctx, device_id, like->dtype, like->rank, shape));
        if (!(r->storages[part->output_storages[i]] = s)) return false;
        r->memory[part->input_count + i] = &buffer_of(s)->memory;
    }
    return true;
}

static run_result try_plan(lz_context *ctx, variant *v, const variant_part *part, const variant_plan *p, executor *e) {
    run_state *r = ctx->run;
    int own = part->key.atom_count, count = own + p->plan->pattern.class_count;
    if (!RESERVE(r->plan_bindings, r->plan_binding_capacity, count)) {
        fail_memory(&ctx->failure);
        return RUN_FAILED;
    }
    for (int i = 0; i < count; i++)
        r->plan_bindings[i] = i < own ? r->bindings[part->key.atoms[i]] : p->classes[i - own];
    run_arguments a = {r->memory, r->memory + part->input_count, r->scalars, r->plan_bindings, count, ctx->jit};
    index_fault fault;
    run_result result = executor_run(e, p->plan, &a, REASON_SYNC_PROGRAM, &fault, &ctx->failure);
    bool ends_the_run = result == RUN_DONE && part == last_part(v);
    if (UNLIKELY(v->tally) && ends_the_run)
        count_general_run(runs_on_sizes(v, r->bindings), p->plan->plan, &a);
    else if (ends_the_run && p->plan->pattern.generality == ANY_SIZES)
        count_general_run(&v->general_runs, p->plan->plan, &a);
    if (result == RUN_BAD_INDEX) fail_bad_index(ctx, &fault, failed_check(&part->graph, &fault));
    return result;
}

/* Takes over from the part's key the sizes that the cache has bound. */
static const variant_plan *adopt_plan(variant_part *part, cached_plan *p, failure *f) {
    size_t bytes = sizeof(binding) * (size_t)p->pattern.class_count;
    binding *classes = memory_allocate(bytes);
    if (!classes) {
        fail_memory(f);
        return NULL;
    }
    if (bytes) memcpy(classes, part->key.bindings + part->key.atom_count, bytes);
    if (part->plan_count == MAX_VARIANT_PLANS) {
        cached_plan_release(part->plans[0].plan);
        memory_free(part->plans[0].classes);
        memmove(part->plans, part->plans + 1, sizeof *part->plans * (size_t)--part->plan_count);
    }
    cached_plan_retain(p);
    part->plans[part->plan_count] = (variant_plan){p, classes};
    return &part->plans[part->plan_count++];
}

static run_result run_new_plan(lz_context *ctx, variant *v, variant_part *part, device_state *d) {
    for (int i = 0; i < part->key.atom_count; i++) part->key.bindings[i] = ctx->run->bindings[part->key.atoms[i]];
    for (cached_plan *p = NULL; (p = plan_cache_find(&d->cache, &part->key, p));) {
        if (v->is_exact && p->pattern.class_count) continue;
        variant_plan found = {p, p->pattern.class_count ? part->key.bindings + part->key.atom_count : NULL};
        run_result result = try_plan(ctx, v, part, &found, &d->executor);
        if (result == RUN_UNFIT) continue;
        failure ignored = {0}; /* the work is done, and the next run can look again */
        adopt_plan(part, p, &ignored);
        ctx->counts.plan_hits++;
        return result;
    }
    cached_plan *p = plan_cache_add(&d->cache, &part->key, &part->graph, ctx->run->memory, &d->executor,
                                    v->is_exact ? EXACT : ANY_SIZES, &ctx->failure);
    const variant_plan *adopted = p ? adopt_plan(part, p, &ctx->failure) : NULL;
    run_result result = adopted ? try_plan(ctx, v, part, adopted, &d->executor) : RUN_FAILED;
    return result == RUN_UNFIT ? fail_unfit(&ctx->failure) : result;
}

static outcome run_on_memory(lz_context *ctx, variant *v, variant_part *part, int device_id, bool is_exclusive) {
    run_result result = RUN_UNFIT;
    for (int i = 0; i < part->plan_count && result == RUN_UNFIT; i++)
        result = try_plan(ctx, v, part, &part->plans[i], &ctx->devices[device_id]->executor);
    if (result == RUN_UNFIT && !is_exclusive) return NEEDS_EXCLUSION;
    if (result == RUN_UNFIT) result = run_new_plan(ctx, v, part, ctx->devices[device_id]);
    ctx->counts.syncs++;
    return result == RUN_DONE ? RAN : FAILED;
}

static outcome take_measure(lz_context *ctx, variant *v, int index, int device_id, bool is_exclusive) {
    run_state *r = ctx->run;
    const symbols *s = &v->body.symbols;
    const measure *m = &v->measures[index];
    variant_part *part = &v->parts[index];
    if (!gather_scalars(ctx, part) || !allocate_outputs(ctx, v, part, device_id)) return FAILED;
    outcome o = part->graph.output_count ? run_on_memory(ctx, v, part, device_id, is_exclusive) : RAN;
    int64_t value;
    if (o != RAN || !storage_read_size(ctx, r->storages[m->storage], &value)) return o == RAN ? FAILED : o;
    if (s->atoms[m->atom].kind == ATOM_SIZE && value < 0) return refuse_negative_count(ctx), FAILED;
    r->bindings[m->atom].value = value;
    r->atom_map[m->atom] = extent_of(value);
    int end = index + 1 < v->measure_count ? m[1].guard_count : s->guard_count;
    if (!(v->pins_atoms && value != s->bindings[m->atom].value) && run_guards_hold(ctx, v, m->guard_count, end))
        return RAN;
    return ctx->failure.status ? FAILED : NEEDS_OTHER_VARIANT;
}

/* Runs all parts but the last, and makes that one's outputs. */
static outcome prepare_last_part(lz_context *ctx, variant *v, int device_id, bool is_exclusive) {
    if (UNLIKELY(sizes_have_settled(&v->general_runs))) {
        if (!is_exclusive) return NEEDS_EXCLUSION;
        variant_drop_plans(v);
        v->is_exact = true;
    }
    for (int index = 0; index < v->measure_count; index++) {
        outcome o = take_measure(ctx, v, index, device_id, is_exclusive);
        if (o != RAN) return o;
    }
    return gather_scalars(ctx, last_part(v)) && allocate_outputs(ctx, v, last_part(v), device_id) ? RAN : FAILED;
}

/* ---- Replaying ---- */

static node *with_values_of_run(graph_replay *replay, const node *n, int ordinal) {
    const variant *v = ((variant_replay *)replay)->variant;
    const run_state *r = ((variant_replay *)replay)->context->run;
    builder *b = replay->builder;
    extent shape[LZ_MAX_RANK];
    replay_shape(replay, n, shape);
    if (n->op == OP_INPUT) return ir_reshape(b, r->storages[v->input_storages[ordinal]]->value, n->rank, shape);
    if (n->op == OP_SCALAR) return ir_scalar(b, n->dtype, n->rank, shape, r->scalars[ordinal]);
    if (n->op != OP_EXTENT || is_ragged(&v->body.symbols, extent_attribute(n, 0))) return replay_copy(replay, n);
    number value = {.integer = extent_evaluate(&v->body.symbols, r->bindings, extent_attribute(n, 0), 0)};
    return ir_scalar(b, n->dtype, n->rank, shape, value);
}

/* Records the graph as pending work and makes the new storages. It leaves the outputs behind the nodes. */
__attribute__((noinline)) static outcome replay(lz_context *ctx, const variant *v, int device_id) {
    run_state *r = ctx->run;
    const graph *g = &v->body.graph;
    if (!RESERVE(r->nodes, r->node_capacity, g->node_count + g->output_count))
        return fail_memory(&ctx->failure), FAILED;
    variant_replay into_context = replay_of(ctx, v);
    into_context.base.substitute = with_values_of_run;
    if (!gather_scalars(ctx, v->parts) || !replay_nodes(&into_context.base, g->node_count)) return FAILED;
    for (int i = 0; i < g->output_count; i++) {
        node *value = r->nodes[g->node_count + i] = storage_claim(ctx, r->nodes[g->outputs[i].value->id], device_id);
        if (!value || (!g->outputs[i].overwrites && !(r->storages[v->output_storages[i]] = storage_create(ctx, value))))
            return FAILED;
    }
    return RAN;
}

static outcome sync_replay(lz_context *ctx, const variant *v) {
    run_state *r = ctx->run;
    const graph *g = &v->body.graph;
    for (int i = 0; i < g->output_count && g->outputs[i].overwrites; i++)
        storage_write(ctx, r->storages[v->output_storages[i]], r->nodes[g->node_count + i]);
    nodes_drop_fresh(ctx);
    if (sync_all_or_nothing(ctx, r->storages, v->storage_count, REASON_SYNC_PROGRAM)) return RAN;
    for (int i = 0; i < g->output_count && g->outputs[i].overwrites; i++) {
        storage *s = r->storages[v->output_storages[i]];
        if (is_pending(s)) storage_roll_back(ctx, s, LZ_NONE);
    }
    return FAILED;
}

/* ---- Results ---- */

/* Made before anything is written, so that nothing can fail afterwards. */
static bool make_handles(lz_context *ctx, const variant *v) {
    run_state *r = ctx->run;
    for (const variant_result *result = v->results + v->result_count; result-- != v->results;) {
        r->storages[result->storage]->references++;
        slot *s = slot_create(ctx, r->storages[result->storage], result->description.dtype);
        if (!s) return false;
        tensor_describe(&s->tensor, &result->description);
        if (v->body.symbols.atom_count) view_import(&ctx->symbols, &v->body.symbols, &s->tensor.view, r->atom_map);
    }
    return !ctx->failure.status;
}

/* The handles are the scope's newest, the first result on top. */
static void return_results(lz_context *ctx, const variant *v, lz_tensor *results) {
    slot *s = ctx->scoped_handles;
    for (int i = 0; i < v->result_count; i++, s = s->next) {
        if (i < v->returned_count) {
            results[i] = handle_of(s);
            continue;
        }
        tensor *argument_tensor = ctx->run->arguments[v->results[i].argument].tensor;
        outdate_traces_of(argument_tensor);
        tensor_describe(argument_tensor, &s->tensor);
        slot_set_storage(slot_of(argument_tensor), s->tensor.storage);
    }
    if (v->reseeds) lz_manual_seed(ctx, v->seed);
    ctx->random_counter += (uint64_t)extent_evaluate(&v->body.symbols, ctx->run->bindings, v->random_words, 0);
}

static bool returns_captured(const variant *v) {
    for (int i = 0; i < v->result_count; i++)
        if (v->results[i].storage >= v->argument_storage_count && v->results[i].storage < v->old_storage_count)
            return true;
    return false;
}

outcome variant_run(lz_context *ctx, lz_program *program, variant *v, bool is_exclusive, lz_tensor *results) {
    run_state *r = ctx->run;
    bool is_all_ours = ctx == program->owner || v->old_storage_count == v->argument_storage_count;
    if (!is_all_ours && returns_captured(v)) {
        fail(&ctx->failure, LZ_ERROR_ARGUMENT,
             "the program returns a view of a tensor that it closes over, which belongs to another context; clone it");
        return FAILED;
    }
    outcome o = prepare_inputs(ctx, program, v, is_exclusive);
    if (o == RAN) o = prepare_loans(ctx, program, v);
    if (o == NEEDS_PLAIN_CALL && !is_all_ours) {
        fail(&ctx->failure, LZ_ERROR_UNSUPPORTED,
             "the program writes to memory that is lent twice, so only its own context can run it");
        return FAILED;
    }
    if (o != RAN) return o;
    bool has_work = v->body.graph.output_count, has_readers = overwrites_what_is_needed(r, v);
    bool replays = has_readers && is_all_ours && !v->measure_count;
    if (has_readers && !replays && !copy_for_readers(ctx, program, v)) return FAILED;
    int device_id = v->device ? device_number(ctx, v->device) : HOST;
    if (!device_id || (v->body.symbols.atom_count && !map_atoms_back(ctx, v))) return FAILED;

    slot *outer_handles = ctx->scoped_handles;
    for (int i = v->old_storage_count; i < v->storage_count; i++) r->storages[i] = NULL;
    o = replays ? replay(ctx, v, device_id) : prepare_last_part(ctx, v, device_id, is_exclusive);
    if (o == RAN && !make_handles(ctx, v)) o = FAILED;
    if (o == RAN && has_work)
        o = replays ? sync_replay(ctx, v) : run_on_memory(ctx, v, last_part(v), device_id, is_exclusive);
    if (o == RAN)
        return_results(ctx, v, results);
    else
        scopes_unwind(ctx, ctx->scope_count, outer_handles);
    for (int i = v->old_storage_count; i < v->storage_count; i++)
        if (r->storages[i]) storage_release(ctx, r->storages[i]);
    nodes_drop_fresh(ctx);
    return o;
}
