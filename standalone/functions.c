/* A function as C. Each of its cases binds its sizes from the call, checks them, and runs the first plan that holds. */
#include <inttypes.h>
#include <math.h>

#include "standalone/standalone.h"

typedef struct case_printer {
    model_build *build;
    const built_function *function;
    built_case *of;
    size_scope scope;
    page body; /* of one phase */
} case_printer;

static const node *argument_node(const case_printer *p, int index) {
    return p->of->portable->body.graph.nodes[p->of->portable->arguments.items[index].index];
}

static const node *result_node(const case_printer *p, int index) {
    return p->of->portable->body.graph.outputs[p->of->portable->results.items[index].index].value;
}

static extent volume_of_node(const case_printer *p, const node *n) {
    extent shape[LZ_MAX_RANK];
    for (int i = 0; i < n->rank; i++) shape[i] = among_conditions(p->of, shape_of(n)[i]);
    return shape_volume(&p->of->conditions.symbols, n->rank, shape);
}

/* A scope is for a table that has stopped growing, so this comes first. */
static void import_extents(const case_printer *p) {
    const portable *source = p->of->portable;
    for (int k = 0; k < source->arguments.count; k++) {
        const node *n = argument_node(p, k);
        volume_of_node(p, n);
        if (n->op == OP_EXTENT) among_conditions(p->of, extent_attribute(n, 0));
    }
    for (int k = 0; k < source->results.count; k++) volume_of_node(p, result_node(p, k));
    if (source->words != NO_NODE_ID)
        among_conditions(p->of, extent_attribute(source->body.graph.nodes[source->words], 0));
}

/* ---- Numbers ---- */

static const char *spell_double(arena *a, double x) {
    if (!isfinite(x)) return isnan(x) ? "NAN" : x < 0 ? "-INFINITY" : "INFINITY";
    return spell_constant(a, LANE_F64, (number){.real = x}.integer);
}

static const char *spell_saved_number(arena *a, const node *n) {
    if (kind_of(n->dtype) < KIND_FLOAT)
        return spell(a, "{.integer = (int64_t)0x%" PRIx64 "U}", (uint64_t)n->value.integer);
    return spell(a, "{.real = %s, .imag = %s}", spell_double(a, n->value.real), spell_double(a, n->value.imag));
}

static const char *spell_given_number(const case_printer *p, int index) {
    const char *name = p->function->members[index].name;
    dtype_kind kind = kind_of(argument_node(p, index)->dtype);
    if (kind == KIND_COMPLEX) return spell(p->body.a, "{.real = call->%s[0], .imag = call->%s[1]}", name, name);
    return spell(p->body.a, "{.%s = call->%s}", kind == KIND_FLOAT ? "real" : "integer", name);
}

static const char *spell_scalar_leaf(const case_printer *p, const node *n) {
    const portable *source = p->of->portable;
    if (n->id == source->seed) return "{.integer = (int64_t)r->model->seed}";
    if (n->id == source->counter) return "{.integer = (int64_t)r->model->random_counter}";
    for (int k = 0; k < source->arguments.count; k++)
        if (argument_node(p, k) == n) return spell_given_number(p, k);
    return spell_saved_number(p->body.a, n);
}

/* ---- Arguments ---- */

static void print_binding(case_printer *p, page *out) {
    const built_case *c = p->of;
    const symbols *symbol_table = &c->conditions.symbols;
    const char **names = names_of_sizes(p->build, p->function, c);
    page checks = {out->a};
    PUT(out, "binding sizes[] = {");
    for (int i = 0; i < c->sizes.count; i++) {
        const free_size *size = &c->sizes.items[i];
        const char *name = size->argument < 0 ? NULL : p->function->members[size->argument].name, *value;
        if (!name) {
            value = spell(out->a, "%" PRId64, size->argument == SIZE_IS_FIXED ? symbol_table->bindings[i].value : 0);
        } else if (size->dim == NO_AXIS) {
            value = spell(out->a, "call->%s", name);
        } else if (symbol_table->atoms[i].kind == ATOM_RAGGED) {
            value = spell(out->a, ".values = call->%s.lengths%d", name, size->dim);
            PUT(&checks, "if (!has_lengths(r, \"%s\", %d, sizes[%d].value, sizes[%d].values)) return false;", name,
                size->dim, extent_atom(symbol_table, symbol_table->atoms[i].count), i);
        } else {
            value = spell(out->a, "call->%s.shape[%d]", name, size->dim);
            PUT(&checks, "if (!is_size(r, \"%s\", %d, sizes[%d].value)) return false;", name, size->dim, i);
        }
        PUT(out, "{%s}, /* s%d is %s */", value, i, names[i]);
    }
    if (!c->sizes.count) PUT(out, "{0},");
    PUT(out, "};");
    put_page(out, &checks);
}

static bool gives_a_size(const built_case *c, int argument_index, int dim) {
    for (int i = 0; i < c->sizes.count; i++)
        if (c->sizes.items[i].argument == argument_index && c->sizes.items[i].dim == dim) return true;
    return false;
}

static void check_dimension(case_printer *p, int index, int dim) {
    const char *name = p->function->members[index].name;
    extent size = among_conditions(p->of, shape_of(argument_node(p, index))[dim]);
    if (!is_constant(size))
        extent_describe(&p->build->scratch, p->scope.symbols, size, names_of_sizes(p->build, p->function, p->of));
    const char *formula = take_scratch(p->build), *wanted = spell_size(&p->scope, size);
    if (!is_ragged(p->scope.symbols, size)) {
        PUT(&p->body, "if (!has_size(r, \"%s\", %d, call->%s.shape[%d], %s, \"%s\")) return false;", name, dim, name,
            dim, wanted, formula);
        return;
    }
    const char *count = spell_size(&p->scope, polynomial_of(p->scope.symbols, size)->count);
    const char *lengths = spell(p->body.a, "call->%s.lengths%d", name, dim);
    PUT(&p->body, "if (!has_lengths(r, \"%s\", %d, %s, %s)) return false;", name, dim, count, lengths);
    PUT(&p->body, "if (!EVERY(%s, has_size(r, \"%s\", %d, %s[c], %s, \"%s\"))) return false;", count, name, dim,
        lengths, wanted, formula);
}

static void check_argument(case_printer *p, int index) {
    const node *n = argument_node(p, index);
    const char *name = p->function->members[index].name;
    for (int dim = 0; dim < n->rank; dim++)
        if (!gives_a_size(p->of, index, dim)) check_dimension(p, index, dim);
    const char *saved = NULL;
    if (n->op == OP_EXTENT && !gives_a_size(p->of, index, NO_AXIS))
        saved =
            spell(p->body.a, "{.integer = %s}", spell_size(&p->scope, among_conditions(p->of, extent_attribute(n, 0))));
    else if (n->op == OP_SCALAR && p->of->portable->arguments.items[index].kind == PORT_FIXED_NUMBER)
        saved = spell_saved_number(p->body.a, n);
    if (saved)
        PUT(&p->body, "if (!is_as_saved(r, \"%s\", (number)%s, (number)%s)) return false;", name,
            spell_given_number(p, index), saved);
}

/* ---- Phases ---- */

/* Says that the case does not fit, with the values of the sizes that `e` mentions, or of all if it is 0. */
static void print_misfit(case_printer *p, const char *condition, int passed, const char *complaint, extent e) {
    arena *a = p->body.a;
    const symbols *symbol_table = p->scope.symbols;
    const char **names = names_of_sizes(p->build, p->function, p->of), *values = "", *formats = "";
    for (int i = 0; i < p->of->sizes.count; i++) {
        if (symbol_table->atoms[i].kind == ATOM_RAGGED || (!is_constant(e) && !extent_mentions(symbol_table, e, i)))
            continue;
        formats = joined(a, formats, ", and ", spell(a, "%s is %%lld", names[i]));
        values = spell(a, "%s, (long long)sizes[%d].value", values, i);
    }
    PUT(&p->body, "if (!(%s))", condition);
    PUT(&p->body, "    return does_not_fit(r, %d, \"%s%s%s\"%s);", passed, complaint,
        !*formats        ? ""
        : is_constant(e) ? " where "
                         : ", but ",
        formats, values);
}

static void print_conditions(case_printer *p, const phase *ph) {
    arena *a = p->body.a;
    int passed = ph > p->of->phases ? ph[-1].requirements.count : 0;
    for (; passed < ph->requirements.count; passed++) {
        const guard *g = &ph->requirements.items[passed];
        const char *condition = spell_guards(&p->scope, g, 1);
        text_add(&p->build->scratch, "it requires ");
        guard_describe(&p->build->scratch, p->scope.symbols, g, names_of_sizes(p->build, p->function, p->of));
        print_misfit(p, condition, passed, take_scratch(p->build), g->difference);
    }
    PUT(&p->body, "bool is_well_formed = false;");
    for (const guard_list *proof = ph->proofs.items; proof && proof < ph->proofs.items + ph->proofs.count; proof++)
        PUT(&p->body, "is_well_formed = is_well_formed || (%s);", spell_guards(&p->scope, proof->items, proof->count));
    print_misfit(p, "is_well_formed", passed, "it is not defined", extent_of(0));

    PUT(&p->body, "const plan *chosen = NULL;");
    for (const route *way = ph->routes.items; way && way < ph->routes.items + ph->routes.count; way++) {
        const char *name = print_plan((plan_printer){
            p->build, way->plan, ph->inputs.items, p->function->argument_count - ph->first_result, p->of->sizes.count});
        const char *holds =
            way->guards.count ? spell(a, " && %s", spell_guards(&p->scope, way->guards.items, way->guards.count)) : "";
        PUT(&p->body, "if (!chosen%s) chosen = &%s;", holds, name);
    }
    print_misfit(p, "chosen", passed, "no plan was built", extent_of(0));
}

static void print_result_shape(case_printer *p, int index) {
    const node *n = result_node(p, index);
    const char *name = p->function->members[p->function->argument_count + index].name;
    PUT(&p->body, "call->%s.count = (size_t)(%s), call->%s.rank = %d;", name,
        spell_size(&p->scope, volume_of_node(p, n)), name, n->rank);
    for (int dim = 0; dim < n->rank; dim++) {
        extent size = among_conditions(p->of, shape_of(n)[dim]);
        PUT(&p->body, "call->%s.shape[%d] = %s;", name, dim,
            is_ragged(p->scope.symbols, size) ? "-1" : spell_size(&p->scope, size));
    }
}

static void print_port(case_printer *p, int index) {
    const member *m = &p->function->members[index];
    bool is_result = index >= p->function->argument_count;
    const node *n = is_result ? result_node(p, index - p->function->argument_count) : argument_node(p, index);
    if (m->kind == PORT_NUMBER)
        PUT(&p->body, "{\"%s\"},", m->name);
    else
        PUT(&p->body, "{\"%s\", call->%s.data, %s, %d, %d, %s, %s},", m->name, m->name,
            spell_size(&p->scope, volume_of_node(p, n)), dtype_bytes(n->dtype), dtype_bytes(real_dtype(n->dtype)),
            m->is_written ? "true" : "false", is_result ? spell(p->body.a, "call->%s.capacity", m->name) : "SIZE_MAX");
}

static void print_run(case_printer *p, const phase *ph) {
    const built_function *f = p->function;
    const portable *source = p->of->portable;
    page *out = &p->body;
    int measured = 0, port_count = f->argument_count + (ph->measure ? 1 : f->result_count);
    while (ph->measure && p->of->sizes.items[measured].atom != ph->measure->atom) measured++;
    for (int i = 0; !ph->measure && i < f->result_count; i++) print_result_shape(p, i);
    PUT(out, "const number scalars[] = {");
    for (int i = 0; i < ph->scalars.count; i++) PUT(out, "%s,", spell_scalar_leaf(p, ph->scalars.items[i]));
    if (!ph->scalars.count) PUT(out, "{0},");
    PUT(out, "};");
    PUT(out, "const call_port ports[] = {");
    for (int i = 0; i < (ph->measure ? f->argument_count : port_count); i++) print_port(p, i);
    if (ph->measure) PUT(out, "{\"a size\", &sizes[%d].value, 1, 8, 8, true, 1},", measured);
    if (!port_count) PUT(out, "{0},");
    PUT(out, "};");
    PUT(out, "if (!call_plan(r, chosen, sizes, scalars, ports, %d, %s)) return false;", port_count,
        ph->measure ? "true" : "false");
    if (ph->measure && p->scope.symbols->atoms[measured].kind == ATOM_SIZE)
        PUT(out, "if (!is_measured_size(r, sizes[%d].value)) return false;", measured);
    if (!ph->measure && source->words != NO_NODE_ID)
        PUT(out, "if (!r->is_preparing) r->model->random_counter += (uint64_t)(%s);",
            spell_size(&p->scope,
                       among_conditions(p->of, extent_attribute(source->body.graph.nodes[source->words], 0))));
}

static void print_case(case_printer *p, page *out, int ordinal) {
    import_extents(p);
    PUT(out, "static bool case%d_of_%s(invocation *r, %s *call) {", ordinal, p->function->name, p->function->type);
    print_binding(p, out);
    for (const phase *ph = p->of->phases; ph < p->of->phases + p->of->phase_count; ph++) {
        p->scope = scope_for(p->build, &p->of->conditions.symbols);
        p->body = (page){out->a};
        for (int k = 0; ph == p->of->phases && k < p->function->argument_count; k++) check_argument(p, k);
        print_conditions(p, ph);
        print_run(p, ph);
        if (ph->measure) PUT(out, "{");
        declare_sizes(&p->scope, out, "sizes", "r");
        put_page(out, &p->body);
        if (ph->measure) PUT(out, "}");
    }
    PUT(out, "return true;");
    PUT(out, "}\n");
}

void print_function(model_build *b, page *out, const built_function *f) {
    for (int i = 0; i < f->cases.count; i++) print_case(&(case_printer){b, f, f->cases.items[i]}, out, i);
    PUT(out, "static bool cases_of_%s(invocation *r, void *call) {", f->name);
    for (int i = 0; i < f->cases.count; i++)
        PUT(out, "if (!r->status && case%d_of_%s(r, call)) return true;", i, f->name);
    PUT(out, "return false;");
    PUT(out, "}\n");
    for (int prepares = 1; prepares >= 0; prepares--) {
        PUT(out, "%s_status %s(%s_model *model, %s *call) {", b->name, prepares ? f->prepare : f->run, b->name,
            f->type);
        PUT(out, "return enter_function(model, cases_of_%s, call, %s);", f->name, prepares ? "true" : "false");
        PUT(out, "}\n");
    }
}
