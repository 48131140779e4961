/* Printing a program as C that needs nothing else: one more consumer of plans, beside the executors.
 *
 * routes.c lowers each case of each function, as often as it takes to cover its sizes. plans.c and calls.c print the
 * plans, functions.c prints what checks a call and chooses among them, and sources.c adds the nests and whatever the
 * rest mentions of runtime/ and of the product kernels. Any failure escapes to lz_program_build. */
#ifndef STANDALONE_STANDALONE_H
#define STANDALONE_STANDALONE_H

#include "files/portable.h"
#include "files/sink.h"
#include "kernels/loop/spelling.h"
#include "lowering/plan.h"
#include "support/table.h"

/* ---- Pages of C (pages.c) ---- */

typedef struct page {
    arena *a;
    LIST(const char *) lines;
    int depth;
} page;

/* A line that ends in a brace indents those that follow, until one starts with a brace. */
void put_line(page *p, const char *line);
#define PUT(p, ...) put_line((p), spell((p)->a, __VA_ARGS__))

/* Adds whole lines as they are. */
void put_text(page *p, const char *lines);
void put_page(page *p, const page *inner);
const char *page_text(const page *p);

/* `list` with one more item, after a separator unless it was empty. */
const char *joined(arena *a, const char *list, const char *separator, const char *item);

/* A set of identifiers. */
typedef struct word_set {
    table words;
} word_set;

void add_words(arena *a, word_set *set, const char *code);
bool has_any_word(const word_set *set, const char *words);

/* Users' text as a lower-case identifier, which `taken` did not have and now has. One that would start with a digit
 * starts with `kind`. */
const char *unique_identifier(arena *a, word_set *taken, const char *kind, const char *name);
const char *in_capitals(arena *a, const char *name);

/* Users' text as it may stand in a comment. */
const char *as_comment(arena *a, const char *words);

/* ---- What is built ---- */

/* A tensor that the program closes over. */
typedef struct constant {
    lz_tensor tensor;
    const storage *storage;
    size_t bytes;
    bool is_state; /* some function writes it */
    struct stored_copy *copies;
} constant;

/* A constant as it lies, or packed for the products that read it. */
typedef struct stored_copy {
    struct stored_copy *next; /* of its constant */
    constant *constant;
    const product_kernel *kernel; /* that packs it, or NULL */
    size_t source_offset, bytes;
    size_t at;       /* in the file; or 0 for state that starts as zeros */
    size_t state_at; /* if it is state */
} stored_copy;

/* A constant, or if that is NULL, the memory with this index that the plan is given. */
typedef struct input_source {
    constant *constant;
    int given;
} input_source;

typedef LIST(guard) guard_list;

typedef struct route {
    guard_list guards;
    const plan *plan;
    bool is_requested; /* it is for some of the options' sizes alone */
} route;

/* A case runs in phases: one that measures each size that depends on data, and a last one for the results. */
typedef struct phase {
    const measure *measure;  /* NULL in the last */
    guard_list requirements; /* the case's own guards that can be checked by now, the earlier phases' first */
    LIST(guard_list) proofs; /* where all of one hold, the graph is well formed */
    LIST(route) routes;
    LIST(input_source) inputs;
    LIST(const node *) scalars;
    int first_result; /* among its plans' outputs */
} phase;

/* Where a free size gets its value. */
enum { SIZE_IS_FIXED = -1, SIZE_IS_MEASURED = -2 };

typedef struct free_size {
    int atom;     /* in the case's own table */
    int argument; /* or one of the above */
    int dim;      /* NO_AXIS for an integer */
} free_size;

/* Its free sizes are the first atoms of all its tables of symbols, and of its plans'. */
typedef struct built_case {
    const portable *portable;
    LIST(free_size) sizes;
    owned_graph conditions; /* no nodes, but the symbols of all its guards */
    phase *phases;
    int phase_count;
} built_case;

/* An argument or a result, as a member of its function's struct. */
typedef struct member {
    const char *name;
    const node *node; /* in the first case */
    port_kind kind;
    int rank; /* the greatest in any case */
    bool is_written;
} member;

typedef struct built_function {
    const portable_function *source;
    const char *name;                 /* as an identifier */
    const char *type, *run, *prepare; /* the names of its struct and of its two C functions */
    member *members;                  /* the arguments, and then the results */
    int argument_count, result_count;
    LIST(built_case *) cases;
} built_function;

typedef struct model_build {
    lz_context *context;
    failure failure;
    arena arena;
    text scratch;
    const char *name, *file_name; /* the first is an identifier */
    target target;
    const char *const *requested_sizes;
    const portable **size_takers; /* for each of those, the latest case that took them */
    LIST(built_function *) functions;
    LIST(plan *) plans;

    /* weights.c */
    table constants;
    LIST(stored_copy *) copies;
    size_t file_bytes, state_bytes;
    char *plain, *packed; /* one tensor's bytes, while they are being written */

    /* plans.c and calls.c */
    page plans_page;
    table known_nests, known_steps;
    LIST(const nest *) nests;
    int step_count, plan_count;
    uint32_t narrow_dtypes; /* a bit for each that multiply_floats reads */
    LIST(packed_format) formats;
} model_build;

/* What `scratch` holds, which is then cleared. */
const char *take_scratch(model_build *b);

/* ---- Sizes as C (sizes.c) ---- */

/* Atom N is the variable sN, or sN[c] if it is ragged. A scope notes which ones a function uses. */
typedef struct size_scope {
    model_build *build;
    const symbols *symbols;
    const char **names, **real_names;
    bool *is_used;
} size_scope;

size_scope scope_for(model_build *b, const symbols *s);
const char *spell_size(size_scope *s, extent e);
const char *spell_sizes(size_scope *s, const extent *sizes, int count);

/* As a double, which cannot overflow. */
const char *spell_real_size(size_scope *s, extent e);

/* The largest over the components, if it is ragged. */
const char *spell_largest(size_scope *s, extent e);

/* Whether all of them hold. */
const char *spell_guards(size_scope *s, const guard *guards, int count);

/* Declares the atoms that were used, from the array of bindings `from`. With `run`, which is how the code names its
 * invocation, it computes the derived ones instead, and returns false if there is no memory for that. */
void declare_sizes(size_scope *s, page *out, const char *from, const char *run);

/* ---- routes.c ---- */

void find_routes(model_build *b, built_case *c);

/* ---- weights.c ---- */

constant *constant_for(model_build *b, lz_tensor tensor);

/* These put the copy in the file if it is not there yet. The second is of what starts at `offset` in the constant. */
const stored_copy *plain_copy_of(model_build *b, constant *c);
const stored_copy *packed_copy_of(model_build *b, constant *c, int64_t offset, const product_kernel *k);

/* As a table of steps has it. */
const char *region_of_copy(model_build *b, const stored_copy *copy);

/* Adds the state's first values to the file, writes it, and returns its checksum. */
uint64_t write_weights(model_build *b, sink *to, uint64_t fingerprint);

/* Prints `this_layout`, which describes the file that was written. */
void print_layout(model_build *b, page *out, uint64_t fingerprint, uint64_t checksum);

/* ---- plans.c and calls.c ---- */

typedef struct plan_printer {
    model_build *build;
    const plan *plan;
    const input_source *inputs;
    int first_output; /* output N is the given memory N after this */
    int free_size_count;
    size_scope scope;      /* of the function that places it */
    const char **regions;  /* as the table of steps has them, once they are used */
    bool *is_derived_used; /* by atom: whether a step needs what the plan derives */
    LIST(const char *) arena_bytes, scratch_bytes, call_scratch_bytes, bodies, wakers;
} plan_printer;

typedef struct step_printer {
    plan_printer *plan;
    const step *step;
    size_scope scope;
    page calls;
    LIST(const char *) regions;
    bool has_wide_products, needs_fixed_blocks; /* see step_kind in runtime/plans.h */
    const stored_copy *streamed;                /* the weight whose columns its threads share out, if any */
} step_printer;

/* Prints the plan and its bodies, and returns its name. */
const char *print_plan(plan_printer p);

/* A pointer into one of the step's regions, which it adds if need be. */
const char *spell_region(step_printer *s, const char *where);
const char *spell_pointer(step_printer *s, address a);

/* NULL if the address is in no constant. */
constant *constant_at(const plan_printer *p, address a);

/* A new region of the plan's arena. */
const char *arena_region(plan_printer *p, const char *bytes);
void need_call_scratch(plan_printer *p, const char *bytes);

/* A step's work, in what repays waking a thread. The plan then gathers its threads whenever that is enough. */
const char *spell_shared_work(step_printer *s);

void print_call(step_printer *s, const call *c);

/* ---- functions.c, header.c and sources.c ---- */

void describe_members(model_build *b, built_function *f);
const char *print_header(model_build *b);

/* The names that a case's sizes have in messages and comments, by the atoms of its conditions. */
const char **names_of_sizes(model_build *b, const built_function *f, const built_case *c);

/* An extent of the case's graph, among its conditions. */
extent among_conditions(built_case *c, extent e);

void print_function(model_build *b, page *out, const built_function *f);

/* Embedded text, with the model's name in its identifiers. */
const char *with_model_name(model_build *b, const char *code);

/* Refuses a name of the interface that the rest of the C has. */
void check_interface_names(model_build *b);

/* The whole file, around the code that is particular to the model. */
const char *print_source(model_build *b, const char *own_code);

/* Both files start with this. */
#define GENERATED_MARK "/* Generated by Lazuli"

#endif
