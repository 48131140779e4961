/* lz_jvp, lz_vjp and lz_grad. */
#include "ops/core/context.h"
#include "ops/transforms/linearize.h"

/* One propagation through a linearized function. */
typedef struct pass {
    build_scope work;
    const lz_pullback *function;
    node **seeds, **derivatives;
    node **tangent_storages; /* forward mode: what the storage of each given tangent held */
} pass;

/* Reads tangents or cotangents, of which LZ_NONE is zero, into p->seeds. */
static bool read_seeds(pass *p, const char *what, const lz_tensor *given, int count) {
    build_scope *w = &p->work;
    if (count && !given) return REFUSE(w, LZ_ERROR_ARGUMENT, "the list of %ss is NULL", what);
    p->seeds = ARENA_NEW(&w->arena, node *, count);
    w->held.items = ARENA_NEW(&w->arena, node *, 2 * count);
    if (!p->seeds || !w->held.items) return build_scope_failed(w);
    w->held.capacity = 2 * count; /* so that holding the seeds and their storages' values cannot fail */
    for (int i = 0; i < count; i++) {
        if (is_none(given[i])) continue;
        if (!(p->seeds[i] = tensor_read(op_argument_in(w->context, given[i])))) return build_scope_failed(w);
        build_scope_hold(w, p->seeds[i]);
    }
    return snapshot_loans(w->context, p->seeds, count, true) || build_scope_failed(w);
}

static bool seed_fits(build_scope *w, const char *what, int i, const node *seed, lz_dtype dtype, int rank,
                      const extent *shape) {
    if (!seed) return true;
    symbols *s = build_scope_builder(w)->symbols;
    bool fits = seed->rank == rank && kind_of(seed->dtype) <= kind_of(dtype);
    for (int axis = 0; fits && axis < rank; axis++) fits = extent_equal(s, shape_of(seed)[axis], shape[axis]);
    return fits || REFUSE(w, LZ_ERROR_ARGUMENT, "%s %d is %s%s, but its value is %s%s", what, i,
                          lz_dtype_name(seed->dtype), shape_describe(s, seed->rank, shape_of(seed)).text,
                          lz_dtype_name(dtype), shape_describe(s, rank, shape).text);
}

/* ---- Forward mode ---- */

/* A result that moves gets the tangent of its whole storage, so that the same view info serves for both. */
static void build_tangents(void *state) {
    pass *p = state;
    const invocation *c = &p->function->call;
    node **tangents = propagate(&p->work, p->function, p->seeds, false);
    p->derivatives = ARENA_NEW(&p->work.arena, node *, c->result_count);
    for (int i = 0; i < c->result_count; i++) {
        int entry = p->function->outputs[i];
        if (result_is_inside(c, i)) entry = c->results[i].storage;
        node *tangent = tangents[p->function->outputs[i]] ? tangents[entry] : NULL;
        p->derivatives[i] = hold_derivative(&p->work, tangent, value_at(p->function, entry));
    }
}

/* The tangent of a view of an argument is that view of the given tangent, as in PyTorch, if that is laid out like the
 * argument and the function wrote to neither. */
static bool view_of_tangent(const pass *p, const lz_tensor *tangents, tensor *t) {
    const invocation *c = &p->function->call;
    int index = viewed_argument(c, t);
    if (index < 0 || !p->tangent_storages[index] || t->detached_levels >> c->tape.level) return false;
    const argument *a = &c->arguments[index];
    const tensor *given = op_argument(tangents[index]);
    if (!given || a->is_changed || given->is_number || storage_value(given) != p->tangent_storages[index]) return false;
    const view_info *primal = &a->source.view;
    return extent_is(given->view.offset, primal->offset) &&
           !memcmp(given->view.strides, primal->strides, sizeof(extent) * (size_t)primal->rank) &&
           view_outside(a, given, t);
}

static lz_tensor tangent_result(pass *p, int i, const lz_tensor *tangents) {
    build_scope *w = &p->work;
    const invocation *c = &p->function->call;
    tensor description = c->results[i].description;
    layout compact = layout_of(&description);
    if (!result_is_inside(c, i)) return layout_result(w, &compact, p->derivatives[i]);
    if (view_of_tangent(p, tangents, &description)) return op_view(w->name, &description);
    lz_tensor tangent = op_result(w->context, w->name, p->derivatives[i], NULL);
    if (lz_check(tangent)) return tangent;
    description.storage = op_argument(tangent)->storage;
    description.detached_levels &= first_axes(c->tape.level);
    return op_redescribe(tangent, w->name, &description);
}

/* Tangents are read before the function runs, since it may write to them. */
static bool read_tangents(pass *p, const lz_tensor *args, const lz_tensor *tangents, int count) {
    if (count < 0 || (count && !args)) return REFUSE(&p->work, LZ_ERROR_ARGUMENT, "the list of arguments is invalid");
    if (!read_seeds(p, "tangent", tangents, count)) return false;
    if (!(p->tangent_storages = ARENA_NEW(&p->work.arena, node *, count))) return build_scope_failed(&p->work);
    for (int i = 0; i < count; i++) {
        const tensor *given = p->seeds[i] ? op_argument(tangents[i]) : NULL;
        if (given) p->tangent_storages[i] = build_scope_hold(&p->work, storage_value(given));
        const tensor *t = op_argument_in(p->work.context, args[i]);
        if (!t) return build_scope_failed(&p->work);
        if (kind_of(t->dtype) >= KIND_FLOAT &&
            !seed_fits(&p->work, "tangent", i, p->seeds[i], t->dtype, t->view.rank, t->view.sizes))
            return false;
    }
    return true;
}

int lz_jvp(lz_context *ctx, lz_function f, const lz_tensor *args, const lz_tensor *tangents, int count,
           lz_tensor *results, lz_tensor *result_tangents, int capacity) {
    if (!ctx) return -1;
    lz_pullback function = {0};
    pass p = {build_scope_begin(ctx, "jvp"), &function};
    int result_count =
        read_tangents(&p, args, tangents, count)
            ? linearize(&function, ctx, "jvp", f, args, count, results, results && result_tangents ? capacity : 0)
            : -1;
    bool is_well = result_count >= 0 && build_scope_run(&p.work, build_tangents, &p);
    for (int i = 0; is_well && i < result_count; i++)
        is_well = !lz_check(result_tangents[i] = tangent_result(&p, i, tangents));
    build_scope_end(&function.call.work);
    build_scope_end(&p.work);
    return is_well ? result_count : -1;
}

/* ---- Reverse mode ---- */

static void build_gradients(void *state) {
    pass *p = state;
    const lz_pullback *function = p->function;
    node **cotangents = propagate(&p->work, function, p->seeds, true);
    p->derivatives = ARENA_NEW(&p->work.arena, node *, function->call.count);
    for (int i = 0; i < function->call.count; i++) {
        int entry = function->inputs[i];
        p->derivatives[i] = hold_derivative(&p->work, cotangents[entry], value_at(function, entry));
    }
}

static bool give_gradients(pass *p, void (*build)(void *state), lz_tensor *gradients) {
    const invocation *c = &p->function->call;
    if (c->count && !gradients) return REFUSE(&p->work, LZ_ERROR_ARGUMENT, "the list of gradients is NULL");
    if (!build_scope_run(&p->work, build, p)) return false;
    for (int i = 0; i < c->count; i++)
        if (lz_check(gradients[i] = layout_result(&p->work, &c->arguments[i].layout, p->derivatives[i]))) return false;
    return true;
}

static void empty_pullback(dependent *d) {
    build_scope_end(&((lz_pullback *)d)->call.work);
}

int lz_vjp(lz_context *ctx, lz_function f, const lz_tensor *args, int count, lz_tensor *results, int capacity,
           lz_pullback **pullback) {
    if (!ctx) return -1;
    build_scope w = build_scope_begin(ctx, "vjp");
    if (!pullback) return REFUSE(&w, LZ_ERROR_ARGUMENT, "the place for the pullback is NULL") - 1;
    if (!(*pullback = memory_zeroed(sizeof **pullback))) return REFUSE(&w, LZ_ERROR_MEMORY, "out of memory") - 1;
    (*pullback)->dependent.detach = empty_pullback;
    dependent_add(ctx, &(*pullback)->dependent);
    int result_count = linearize(*pullback, ctx, "vjp", f, args, count, results, results ? capacity : 0);
    if (result_count >= 0) {
        const lz_pullback *made = *pullback;
        if (snapshot_loans(ctx, made->primals, made->call.tape.entries.count, false)) return result_count;
        build_scope_failed(&w);
    }
    lz_pullback_destroy(*pullback);
    *pullback = NULL;
    return -1;
}

lz_status lz_pull(lz_pullback *pullback, const lz_tensor *cotangents, lz_tensor *gradients) {
    if (!pullback || !pullback->dependent.link) return LZ_ERROR_ARGUMENT;
    lz_context *ctx = pullback->call.work.context;
    pass p = {build_scope_begin(ctx, "vjp"), pullback};
    bool is_well = read_seeds(&p, "cotangent", cotangents, pullback->call.result_count);
    for (int i = 0; is_well && i < pullback->call.result_count; i++) {
        const node *value = value_at(pullback, pullback->outputs[i]);
        is_well = seed_fits(&p.work, "cotangent", i, p.seeds[i], value->dtype, value->rank, shape_of(value));
    }
    is_well = is_well && give_gradients(&p, build_gradients, gradients);
    build_scope_end(&p.work);
    return is_well ? LZ_OK : lz_error_status(ctx);
}

void lz_pullback_destroy(lz_pullback *pullback) {
    if (pullback && dependent_remove(&pullback->dependent)) empty_pullback(&pullback->dependent);
    memory_free(pullback);
}

static void build_loss_gradients(void *state) {
    pass *p = state;
    builder *b = build_scope_builder(&p->work);
    int result_count = p->function->call.result_count;
    if (!result_count) fail(b->failure, LZ_ERROR_ARGUMENT, "the function has no result");
    const node *loss = value_at(p->function, p->function->outputs[0]);
    if (loss->rank || kind_of(loss->dtype) != KIND_FLOAT)
        fail(b->failure, LZ_ERROR_ARGUMENT, "the first result must be a floating-point scalar, not %s%s",
             lz_dtype_name(loss->dtype), shape_describe(b->symbols, loss->rank, shape_of(loss)).text);
    p->seeds = ARENA_NEW(&p->work.arena, node *, result_count);
    p->seeds[0] = ir_constant(b, widened(loss->dtype), 0, NULL, (number){.real = 1});
    build_gradients(p);
}

static int differentiate(lz_context *ctx, lz_function f, const lz_tensor *args, int count, lz_tensor *gradients,
                         lz_tensor *results, int capacity) {
    lz_pullback function = {0};
    pass p = {build_scope_begin(ctx, "grad"), &function};
    int result_count = linearize(&function, ctx, "grad", f, args, count, results, capacity);
    if (result_count >= 0 && !give_gradients(&p, build_loss_gradients, gradients)) result_count = -1;
    build_scope_end(&p.work);
    build_scope_end(&function.call.work);
    return result_count;
}

int lz_value_and_grad(lz_context *ctx, lz_function f, const lz_tensor *args, int count, lz_tensor *gradients,
                      lz_tensor *results, int capacity) {
    return ctx ? differentiate(ctx, f, args, count, gradients, results, results ? capacity : 0) : -1;
}

lz_status lz_grad(lz_context *ctx, lz_function f, const lz_tensor *args, int count, lz_tensor *gradients) {
    if (!ctx) return LZ_ERROR_ARGUMENT;
    return differentiate(ctx, f, args, count, gradients, NULL, LZ_MAX_RESULTS) < 0 ? lz_error_status(ctx) : LZ_OK;
}
