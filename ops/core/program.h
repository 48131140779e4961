/* Compiled programs. A program is a list of variants, each a trace and the arguments that it fits.
 *
 * A variant names storages by their place in one table: the arguments' storages by first occurrence,
 * then those that it captured, and then the new ones that hold its results, and last those that pass
 * between its parts. Its atoms are those of the
 * arguments' own extents, the call's variables, its free sizes, its measures, and then the derived ones.
 */
#ifndef OPS_CORE_PROGRAM_H
#define OPS_CORE_PROGRAM_H

#include "ops/core/context.h"

enum { MAX_VARIANTS = 64, EXACT_VARIANTS = 4, MAX_VARIANT_PLANS = 16, MAX_ARGUMENTS = 1 << 16 };

/* How much a variant assumes about an argument's storage. */
typedef enum storage_form {
    FORM_FIXED,  /* its volume */
    FORM_WHOLE,  /* that it is just the contiguous argument */
    FORM_SHAPED, /* its symbolic shape */
    FORM_FLAT,   /* nothing: its volume and its views' offsets are variables */
} storage_form;

typedef struct argument {
    tensor *tensor;
    int storage;    /* in the table, or NO_STORAGE for a number */
    int variable;   /* the atom for its integer or its offset, or NO_VARIABLE */
    int first_word; /* in the signature; its sizes and then its strides follow that one */
} argument;

enum { NO_STORAGE = -1, NO_VARIABLE = -1 };

typedef struct argument_storage {
    storage_form form;
    int first_argument, variable;
} argument_storage;

/* One call of a program. Its arrays are kept from one call to the next. */
struct run_state {
    plan_key signature; /* the atoms of a call are the signature's and then its `variables` */
    argument *arguments;
    argument_storage *forms;
    storage **storages;
    int64_t *variables, *tables;
    binding *bindings, *plan_bindings;
    extent *atom_map; /* from the variant's symbols to the context's */
    device_memory **memory;
    number *scalars;
    node **nodes;
    bool frees_offsets; /* a view that starts inside its storage gets FORM_FLAT */
    int argument_count, storage_count, variable_count;
    int argument_capacity, form_capacity, storage_capacity, variable_capacity, table_capacity, binding_capacity;
    int plan_binding_capacity, map_capacity, memory_capacity, scalar_capacity, node_capacity;
};

/* Where a scalar's value comes from: the argument with this index, or one of these. */
enum { FROM_TRACE = -1, FROM_SEED = -2, FROM_COUNTER = -3 };

typedef struct variant_scalar {
    int source;
    number value;
} variant_scalar;

typedef struct variant_result {
    tensor description; /* in the variant's symbols, with no context or storage */
    int storage;
    int argument; /* which argument's handle takes this description; -1 for what the function returned */
} variant_result;

/* A read or write of all of an argument, whose value is this node. See accesses.c. */
typedef struct argument_access {
    bool is_write;
    int argument, node;
} argument_access;

/* A word of a signature that may hold any size from 2 up, if that is what the extent comes to. */
typedef struct open_word {
    int position;
    extent value;
} open_word;

/* A size that depends on data: a run computes the node, and gives its value to the atom. */
typedef struct measure {
    int node, atom;
    int guard_count; /* those that must hold before the node is computed */
    int storage;     /* where a run finds the value */
} measure;

/* The runs of a variant with free sizes, for the few sets of sizes that it has lately had. Many threads count them. */
typedef struct size_tally {
    _Atomic uint64_t hashes[RECENT_SIZES];
    recurrence runs[RECENT_SIZES];
    _Atomic unsigned next;
} size_tally;

typedef struct variant_plan {
    cached_plan *plan;
    binding *classes; /* the sizes that a generalised plan has in this variant */
} variant_plan;

/* What one plan of a variant runs: all of its graph, or what lies between two measures. See parts.c. */
typedef struct variant_part {
    graph graph;
    const int *input_storages, *output_storages;
    const variant_scalar *scalars;
    int input_count, scalar_count;
    plan_key key;
    int plan_count;
    variant_plan plans[MAX_VARIANT_PLANS];
} variant_part;

typedef struct variant {
    struct variant *next;
    owned_graph body; /* its symbols start with a call's atoms and hold the guards; its arena holds these arrays */
    device *device;

    const int64_t *signature;
    int signature_length, call_atom_count; /* the second counts its free sizes too */
    open_word *open_words;                 /* by position */
    measure *measures;
    int open_word_count, measure_count;
    bool pins_free_sizes; /* all of them */
    size_tally *tally;    /* if it has free sizes */
    bool pins_atoms;      /* the trace looked at more than its guards say */
    variant_scalar *pins; /* number arguments whose values it read */
    int pin_count;

    /* For an argument's storage: the one it must be because the function also closes over it, or NULL. */
    storage **captured;
    int argument_storage_count, old_storage_count, storage_count;
    int *input_storages, *output_storages;
    variant_scalar *scalars;
    variant_result *results;
    int input_count, scalar_count, result_count, returned_count;
    bool writes_captured;
    lz_tensor *captured_handles;
    int captured_handle_count;
    bool is_outdated;          /* one of those has been given another shape or storage since */
    argument_access *accesses; /* if the program logs them, and their order is known */
    int access_count;

    extent random_words;
    bool reseeds;
    uint64_t seed;

    bool is_exact;
    recurrence general_runs; /* once its sizes have settled, it becomes exact */
    variant_part *parts;     /* one for each measure and then the last; none if it is only to be saved */
    int part_count;
} variant;

struct lz_program {
    lz_context *owner; /* NULL once that has been destroyed */
    lz_function function;
    lz_program *next;
    variant *variants;                    /* the newest first */
    variant *general_variants;            /* the same, for those with free sizes */
    int exact_traces_due, pinning_streak; /* a function that pins its free sizes is offered them ever more rarely */
    _Atomic int trace_count;              /* up to EXACT_VARIANTS */
    void (*release)(void *user);          /* if the program owns what its function uses */
    bool logs_accesses;
};

/* Call it before a handle's shape or storage changes in place, so that traces that close over it are made again. */
void outdate_traces_of(const tensor *t);

/* Fills `ctx->run` from the arguments. */
bool describe_call(lz_context *ctx, const lz_tensor *args, int count, bool frees_offsets);

/* Whether the call fits, as far as can be told before its measures. If so, the run's bindings and storage table are
 * those for `v`. */
bool variant_fits(lz_context *ctx, const lz_program *program, const variant *v);

/* The extent of `to` for a free atom of `from`: the same if it is a ragged size or a count. */
extent atom_with_content(symbols *to, const symbols *from, int index);

/* Applies extent_import to every extent of a view. */
void view_import(symbols *to, const symbols *from, view_info *view, extent *atom_map);

enum { NOT_FREE = -1 };

typedef struct trace_options {
    /* For each word of the signature: NOT_FREE, or the class of those that share a free size. NULL for none. */
    const int *classes;

    /* The rest is for saving, where every argument is all of its own row-major memory. */
    bool is_saved;
    void (*on_guard)(symbols *s, const guard *g);
    void *user;
    /* If not NULL, the arguments' values mean nothing, and these stand for the first measures. */
    const int64_t *guesses;
    int guess_count;
    /* If not NULL, the function's failure goes here, and the variant has only the guards that led to it. */
    failure *refusal;
} trace_options;

/* Traces the call that `ctx->run` describes. A failure is left in the program's owner. */
variant *trace_variant(lz_context *ctx, lz_program *program, const trace_options *options);
void variant_free(lz_context *owner, variant *v);
void variant_drop_plans(variant *v);

/* It needs an escape on the arena's failure. */
void variant_make_parts(variant *v, arena *scratch);

/* Whether `args` is a list that a program could take. */
bool check_arguments(lz_context *ctx, const lz_tensor *args, int count);

/* A variant for the caller to look at and free, which the program does not keep. */
variant *trace_alone(lz_program *program, const lz_tensor *args, int count);

/* ---- Free sizes: see free_sizes.c ---- */

static inline int size_word(const argument *a, int dim) {
    return a->first_word + 1 + dim;
}

/* The classes for tracing the call that `r` describes, from the sizes that have varied. NULL if none has. */
const int *choose_free_sizes(arena *a, const run_state *r, const lz_program *program);

/* Whether the call's signature is that of `v` but for open words. If so, they give the free sizes in `bindings`. */
bool open_signature_fits(const run_state *r, const variant *v);
bool bind_free_sizes(const run_state *r, const variant *v, binding *bindings);

/* The count of runs for the free sizes in `bindings`. */
recurrence *runs_on_sizes(const variant *v, const binding *bindings);

/* Whether the guards from `first` up to `end` hold, once the derived atoms of the run's bindings are up to date. */
bool run_guards_hold(lz_context *ctx, const variant *v, int first, int end);

/* Holds the failure, and returns false. */
bool refuse_negative_count(lz_context *ctx);

typedef enum outcome {
    RAN,
    FAILED,
    NEEDS_EXCLUSION,
    NEEDS_OTHER_VARIANT, /* a measure has failed its guards, and nothing has changed */
    NEEDS_PLAIN_CALL, /* it writes to a loan that overlaps another of its storages, which the trace took to be apart */
} outcome;

/* Without `is_exclusive` it changes nothing that other threads see, or else says that it must. */
outcome variant_run(lz_context *ctx, lz_program *program, variant *v, bool is_exclusive, lz_tensor *results);

/* Moves a failure held by the program's owner to the context that runs it. Returns false. */
bool take_failure_from(lz_context *ctx, lz_context *owner);

#endif
