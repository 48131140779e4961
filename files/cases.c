/* Finding the cases of a function that is to be saved.
 *
 * A trace holds for the sizes that pass its guards. The search moves one size at a time away from each trace's own, and
 * traces again wherever none holds. If the function fails there, it does not take such sizes, and those guards remain
 * as the program's requirements. So does any guard whose other side the search misses: a run is refused, never wrong.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "files/portable.h"
#include "ir/verify.h"
#include "ops/core/trace.h"

/* Every size up to the first is tried, and up to the second those where a guard changes its answer. */
enum { LAST_SMALL_SIZE = 64, LARGEST_SEARCHED_SIZE = 1 << 24, MAX_TRACES = 4 * MAX_CASES, NO_CULPRIT = -1 };

/* One trace, and so the sizes that pass its guards. */
typedef struct branch {
    variant *variant;
    bool is_refused;
    binding *bindings; /* room for evaluating its guards elsewhere */
    int64_t *tables;
} branch;

typedef struct search {
    lz_context *context;
    const lz_export *description;
    portable_function *function;
    arena arena;
    lz_tensor *examples;
    int *named_sizes; /* by argument and dimension: an index into `names`, or NOT_FREE */
    const char **names;
    int name_count, first_variable, first_named; /* the last two are atoms */
    int *variables;                              /* by argument: the atom of an integer, or NO_VARIABLE */
    branch branches[MAX_TRACES];
    int branch_count, case_count;
    bool moves_integers; /* which is a courtesy: what stands in the way then only ends the search */

    int culprit; /* the guard of the first trace whose op is to fail, with `charge` as its message */
    const char *charge;
    bool has_pinned;
} search;

/* ---- The names ---- */

static int *named_size(const search *s, int argument_index, int dim) {
    return &s->named_sizes[(ptrdiff_t)argument_index * LZ_MAX_RANK + dim];
}

static bool take_dynamic_size(search *s, const lz_dynamic_size *d, const char **name_of_size) {
    failure *f = &s->context->failure;
    if (d->argument < 0 || d->argument >= s->description->count || !d->name || !*d->name)
        return fail(f, LZ_ERROR_ARGUMENT, "a dynamic size needs a name, and the index of an argument");
    const tensor *t = op_argument(s->examples[d->argument]);
    if (t->is_nested)
        return fail(f, LZ_ERROR_ARGUMENT, "argument %d is nested, so its lengths are free already", d->argument);
    if (d->dim < -t->view.rank || d->dim >= t->view.rank)
        return fail(f, LZ_ERROR_INDEX, "argument %d has no dimension %" PRId64 " to be %.60s", d->argument, d->dim,
                    d->name);
    const char **name =
        &name_of_size[named_size(s, d->argument, (int)(d->dim < 0 ? d->dim + t->view.rank : d->dim)) - s->named_sizes];
    if (*name && strcmp(*name, d->name) != 0)
        return fail(f, LZ_ERROR_ARGUMENT, "dimension %" PRId64 " of argument %d has two names", d->dim, d->argument);
    return (*name = d->name);
}

/* Names are numbered as the arguments have them, which is how a trace numbers its free sizes. */
static bool take_names(search *s) {
    const lz_export *d = s->description;
    failure *f = &s->context->failure;
    if (d->dynamic_count < 0 || (d->dynamic_count && !d->dynamic))
        return fail(f, LZ_ERROR_ARGUMENT, "the dynamic sizes are not a list");
    int size_count = d->count * LZ_MAX_RANK;
    const char **name_of_size = ARENA_NEW(&s->arena, const char *, size_count);
    int64_t *values = ARENA_NEW(&s->arena, int64_t, d->dynamic_count);
    s->named_sizes = ARENA_NEW(&s->arena, int, size_count);
    s->names = ARENA_NEW(&s->arena, const char *, d->dynamic_count);
    for (int i = 0; !f->status && i < d->dynamic_count; i++) take_dynamic_size(s, &d->dynamic[i], name_of_size);
    for (int at = 0; !f->status && at < size_count; at++) {
        int *index = &s->named_sizes[at];
        *index = NOT_FREE;
        if (!name_of_size[at]) continue;
        int64_t value = lz_size(s->examples[at / LZ_MAX_RANK], at % LZ_MAX_RANK);
        for (*index = 0; *index < s->name_count && strcmp(s->names[*index], name_of_size[at]) != 0;) ++*index;
        if (*index == s->name_count) s->names[s->name_count] = name_of_size[at], values[s->name_count++] = value;
        if (values[*index] != value)
            fail(f, LZ_ERROR_ARGUMENT, "%.60s is %" PRId64 ", but dimension %d of argument %d is %" PRId64,
                 name_of_size[at], values[*index], at % LZ_MAX_RANK, at / LZ_MAX_RANK, value);
    }
    return !f->status;
}

/* ---- Tracing ---- */

/* The free size that `e` depends on, or NULL. */
static const char *size_in(const search *s, const trace *t, extent e) {
    const symbols *table = &t->owner->symbols;
    for (int i = s->first_named; i < t->atom_count; i++)
        if (extent_mentions(table, e, t->atoms[i])) return s->names[i - s->first_named];
    for (int i = 0; i < t->measure_count; i++)
        if (extent_mentions(table, e, extent_atom(table, t->measures[i].size))) return "a size that depends on data";
    return NULL;
}

/* Makes the op fail that ties the trace to one value. On a side path a small one is simply another case. */
static void watch_guard(symbols *table, const guard *g) {
    lz_context *ctx = (lz_context *)((char *)table - offsetof(lz_context, symbols));
    const trace *t = ctx->tracing.trace;
    search *s = t->options->user;
    const char *name = size_in(s, t, g->difference), *charge = "needs one value of";
    if (s->culprit != NO_CULPRIT) {
        const guard *wanted = &s->branches[0].variant->body.symbols.guards[s->culprit];
        if (table->guard_count != s->culprit || g->is_equality != wanted->is_equality || g->holds != wanted->holds)
            return;
        charge = s->charge;
    } else {
        const monomial *constant_term = polynomial_of(table, g->difference)->terms;
        bool is_small_value = constant_term->degree || llabs(constant_term->coefficient) <= LAST_SMALL_SIZE;
        if (!g->is_pin || (s->branch_count ? is_small_value : !name)) return;
    }
    s->has_pinned = name;
    fail(table->failure, LZ_ERROR_ARGUMENT, "it %s %.60s, which is to be dynamic%s%.200s", charge,
         name ? name : "an integer", ctx->label ? ", at " : "", ctx->label ? ctx->label : "");
}

static const int *classes_of_call(search *s) {
    const run_state *r = s->context->run;
    int *classes = ARENA_NEW(&s->arena, int, r->signature.word_count);
    for (int at = 0; classes && at < r->signature.word_count; at++) classes[at] = NOT_FREE;
    s->first_variable = r->signature.atom_count;
    s->first_named = s->first_variable + r->variable_count;
    for (int k = 0; classes && k < r->argument_count; k++) {
        const argument *a = &r->arguments[k];
        s->variables[k] =
            a->storage == NO_STORAGE && a->variable != NO_VARIABLE ? s->first_variable + a->variable : NO_VARIABLE;
        for (int i = 0; a->storage != NO_STORAGE && i < a->tensor->view.rank; i++)
            classes[size_word(a, i)] = *named_size(s, k, i);
    }
    return classes;
}

static variant *trace_on(search *s, const lz_tensor *args, trace_options options) {
    lz_context *ctx = s->context;
    int count = s->description->count;
    lz_program between_copies = {ctx, {call_and_copy, &s->description->program->function}, .logs_accesses = true};
    options.is_saved = true;
    options.on_guard = watch_guard;
    options.user = s;
    if (!describe_call(ctx, args, count, false) || !(options.classes = classes_of_call(s))) return NULL;
    variant *v = trace_variant(ctx, &between_copies, &options);
    if (!v || describe_call(ctx, args, count, false)) return v; /* the function was free to release their handles */
    variant_free(ctx, v);
    return NULL;
}

static bool add_case(search *s, const variant *v) {
    lz_context *ctx = s->context;
    portable *p = function_add_case(s->function);
    if (!p || !portable_export(ctx, p, v) || !ir_verify(&p->body.graph, &ctx->failure)) return false;
    for (int i = 0; i < s->name_count; i++) p->size_names[s->first_named + i] = s->names[i];
    s->case_count++;
    if (p->is_exact && (s->name_count || v->measure_count))
        return fail(&ctx->failure, LZ_ERROR_UNSUPPORTED,
                    "the function reads a nested tensor's sizes one by one, so none of its sizes can %s",
                    s->name_count ? "be dynamic" : "depend on data in a saved program");
    return p->results.count == s->function->cases->results.count ||
           fail(&ctx->failure, LZ_ERROR_ARGUMENT, "the number of the function's results depends on its sizes");
}

static bool add_branch(search *s, variant *v, bool is_refused) {
    const symbols *table = &v->body.symbols;
    s->branches[s->branch_count++] =
        (branch){v, is_refused, ARENA_NEW(&s->arena, binding, table->atom_count),
                 ARENA_NEW(&s->arena, int64_t, symbols_table_words(table, table->bindings) + 1)};
    return !s->context->failure.status && (is_refused || add_case(s, v));
}

/* Traces the first call again, so that the op which left that guard fails. */
static bool blame(search *s, int culprit, const char *charge) {
    s->culprit = culprit;
    s->charge = charge;
    variant *v = culprit == NO_CULPRIT ? NULL : trace_on(s, s->examples, (trace_options){0});
    if (v) variant_free(s->context, v);
    return fail(&s->context->failure, LZ_ERROR_ARGUMENT, "the function %s a dynamic size", charge);
}

/* ---- Other sizes ---- */

/* The sizes that a variant was traced on, but for one. */
typedef struct point {
    const variant *base;
    int atom;
    int64_t value;
} point;

static int free_atom_count(const variant *v) {
    return v->call_atom_count + v->measure_count;
}

static binding binding_at(point p, int index) {
    return index == p.atom ? (binding){p.value} : p.base->body.symbols.bindings[index];
}

static const binding *bind_branch(const branch *r, point p) {
    const symbols *table = &r->variant->body.symbols;
    int shared = (int)smaller(free_atom_count(r->variant), free_atom_count(p.base));
    for (int i = 0; i < table->atom_count; i++) r->bindings[i] = i < shared ? binding_at(p, i) : table->bindings[i];
    symbols_derive(table, r->bindings, r->tables);
    return r->bindings;
}

/* The first guard that the point fails, or NO_CULPRIT. */
static int failed_guard(const branch *r, point p) {
    const symbols *table = &r->variant->body.symbols;
    const binding *bindings = bind_branch(r, p);
    for (int i = 0; i < table->guard_count; i++)
        if (!guard_holds(table, bindings, &table->guards[i])) return i;
    return NO_CULPRIT;
}

/* Tensors that are never computed, and so take no memory. Returns false if they would be past a limit. */
static bool make_arguments(const search *s, point p, lz_tensor *args) {
    for (int k = 0; k < s->description->count; k++) {
        args[k] =
            s->variables[k] == NO_VARIABLE ? s->examples[k] : lz_int(s->context, binding_at(p, s->variables[k]).value);
        int64_t sizes[LZ_MAX_RANK];
        bool is_resized = false;
        for (int i = 0; i < lz_dim(args[k]); i++) {
            int name = *named_size(s, k, i);
            sizes[i] = name == NOT_FREE ? lz_size(args[k], i) : binding_at(p, s->first_named + name).value;
            is_resized |= name != NOT_FREE;
        }
        if (is_resized) args[k] = lz_new_zeros(args[k], (lz_ints){sizes, lz_dim(args[k])}, LZ_INFER);
        if (lz_check(args[k]) == LZ_ERROR_MEMORY) fail_memory(&s->context->failure);
        if (s->context->failure.status || lz_check(args[k])) return false;
    }
    return true;
}

static void trace_at(search *s, point p) {
    lz_context *ctx = s->context;
    lz_tensor *args = ARENA_NEW(&s->arena, lz_tensor, s->description->count);
    int64_t *guesses = ARENA_NEW(&s->arena, int64_t, p.base->measure_count + 1);
    if (ctx->failure.status || !make_arguments(s, p, args)) return;
    for (int i = 0; i < p.base->measure_count; i++) guesses[i] = binding_at(p, p.base->measures[i].atom).value;
    failure refusal = {0};
    variant *v = trace_on(
        s, args, (trace_options){.guesses = guesses, .guess_count = p.base->measure_count, .refusal = &refusal});
    if (v) add_branch(s, v, refusal.status);
    if (lz_clear_interrupt(ctx)) fail(&ctx->failure, LZ_ERROR_INTERRUPTED, "it was interrupted");
    if (refusal.status && s->has_pinned && !s->moves_integers)
        fail(&ctx->failure, refusal.status, "%s", refusal.message);
}

static void visit(search *s, point p) {
    if (s->context->failure.status || p.value < 0) return;
    for (int i = 0; i < s->branch_count; i++)
        if (failed_guard(&s->branches[i], p) == NO_CULPRIT) return;
    if (s->branch_count < MAX_TRACES && s->case_count < MAX_CASES)
        trace_at(s, p);
    else if (!s->moves_integers)
        blame(s, failed_guard(&s->branches[0], p), "takes another path for too many values of");
}

static bool is_negative_at(const branch *r, const guard *g, point p, int64_t value) {
    p.value = value;
    return extent_evaluate(&r->variant->body.symbols, bind_branch(r, p), g->difference, 0) < 0;
}

/* Visits the values on both sides of where the guard's difference changes its sign, if it does. */
static void visit_boundary(search *s, const branch *r, const guard *g, point p) {
    int64_t low = LAST_SMALL_SIZE, high = LARGEST_SEARCHED_SIZE;
    bool starts_negative = is_negative_at(r, g, p, low);
    if (starts_negative == is_negative_at(r, g, p, high)) return;
    while (high - low > 1) {
        int64_t middle = low + (high - low) / 2;
        *(is_negative_at(r, g, p, middle) == starts_negative ? &low : &high) = middle;
    }
    for (p.value = low - 1; p.value <= high + 1; p.value++) visit(s, p);
}

static bool is_pinned(const symbols *table, int index) {
    for (const guard *g = table->guards; g && g < table->guards + table->guard_count; g++)
        if (g->is_pin && extent_mentions(table, g->difference, index)) return true;
    return false;
}

static void search_around(search *s, const branch *r) {
    const symbols *table = &r->variant->body.symbols;
    if (r->variant->pins_atoms) return;
    for (point p = {r->variant, s->moves_integers ? s->first_variable : s->first_named};
         p.atom < free_atom_count(p.base); p.atom++) {
        bool is_integer = p.atom < s->first_named;
        if (is_integer && (table->atoms[p.atom].kind != ATOM_INTEGER || is_pinned(table, p.atom))) continue;
        for (p.value = LAST_SMALL_SIZE; p.value >= 0; p.value--) visit(s, p);
        for (const guard *g = table->guards; g && g < table->guards + table->guard_count; g++)
            if (!is_ragged(table, g->difference) && extent_mentions(table, g->difference, p.atom))
                visit_boundary(s, r, g, p);
    }
}

/* The equality that leaves the atom only a few values in a branch, or NO_CULPRIT. One that relates it to other sizes,
 * as `total == past + new` does, leaves it free. */
static int confining_guard(const branch *r, int index) {
    const symbols *table = &r->variant->body.symbols;
    for (int i = 0; i < table->guard_count; i++) {
        const guard *g = &table->guards[i];
        if (!g->is_equality || !g->holds || !extent_mentions(table, g->difference, index)) continue;
        const polynomial *terms = polynomial_of(table, g->difference);
        bool is_fixed_product = terms->term_count == 2 && !terms->terms[0].degree, is_free = false;
        for (int other = 0; other < free_atom_count(r->variant) && !is_fixed_product; other++)
            is_free |= other != index && extent_mentions(table, g->difference, other);
        point p = {r->variant, index, 2 * table->bindings[index].value + LAST_SMALL_SIZE};
        for (int64_t last = 2 * p.value; p.value < last && !is_free; p.value++)
            is_free = guard_holds(table, bind_branch(r, p), g);
        if (!is_free) return i;
    }
    return NO_CULPRIT;
}

static void check_sizes_are_free(search *s) {
    for (int index = s->first_named; index < s->first_named + s->name_count && !s->context->failure.status; index++) {
        bool is_free = false;
        for (const branch *r = s->branches; r < s->branches + s->branch_count; r++)
            is_free |= !r->is_refused && confining_guard(r, index) == NO_CULPRIT;
        if (!is_free) blame(s, confining_guard(s->branches, index), "needs one value of");
    }
}

static bool copy_examples(search *s) {
    lz_context *ctx = s->context;
    const lz_export *d = s->description;
    s->examples = ARENA_NEW(&s->arena, lz_tensor, d->count);
    s->variables = ARENA_NEW(&s->arena, int, d->count);
    for (int i = 0; i < d->count && !ctx->failure.status; i++) {
        const tensor *t = op_argument_in(ctx, d->args[i]);
        if (t)
            s->examples[i] =
                tensor_known_number(t, &(number){0}) ? d->args[i] : lz_clone(d->args[i], LZ_CONTIGUOUS_FORMAT);
        if (t) op_argument(s->examples[i]);
    }
    return !ctx->failure.status;
}

bool function_export(portable_function *f, const lz_export *description) {
    lz_context *ctx = f->bundle->context;
    search s = {ctx, description, f, {&ctx->failure}, .culprit = NO_CULPRIT};
    variant *first = copy_examples(&s) && take_names(&s) ? trace_on(&s, s.examples, (trace_options){0}) : NULL;
    if (first && add_branch(&s, first, false)) {
        f->argument_names = bundle_copy_names(f->bundle, "argument", description->argument_names, description->count);
        f->result_names = bundle_copy_names(f->bundle, "result", description->result_names, first->returned_count);
    }
    for (int i = 0; i < s.branch_count && !ctx->failure.status; i++) search_around(&s, &s.branches[i]);
    check_sizes_are_free(&s);
    s.moves_integers = true;
    for (int i = 0; i < s.branch_count && !ctx->failure.status; i++) search_around(&s, &s.branches[i]);
    for (int i = 0; i < s.branch_count; i++) variant_free(ctx, s.branches[i].variant);
    arena_free(&s.arena);
    return !ctx->failure.status;
}
