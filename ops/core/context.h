/* What a context holds, and what the files of this folder share.
 *
 * Handles own storages, storages own nodes, nodes own their operands, and input nodes own buffers.
 * Functions that can fail leave their failure in the context, for an ending or `report` to take.
 */
#ifndef OPS_CORE_CONTEXT_H
#define OPS_CORE_CONTEXT_H

#include <pthread.h>

#include "ops/tensor.h"
#include "runtime/buffer.h"
#include "runtime/journal.h"
#include "support/intervals.h"

/* The traits of values that mean something only while their transform or trace is open. */
enum { TRAIT_TRANSIENT = TRAIT_LEVELS | TRAIT_PLACEHOLDER | TRAIT_BODY };

/* The trait of values that depend on memory which the caller may change between any two calls. */
enum { TRAIT_SHARED = TRAIT_PLACEHOLDER << 1 };

/* ---- Errors ---- */

typedef struct error_record {
    uint32_t serial;
    lz_status status;
    char message[FAILURE_MESSAGE_BYTES + 64];
} error_record;

/* An error tensor's slot is FIRST_ERROR_SLOT plus its status, and its generation is a record's serial. */
enum { FIRST_ERROR_SLOT = INT32_MAX - 64, REMEMBERED_ERRORS = 32, MAX_NOTICES = 32 };

/* Turns the held failure into the latest error, and returns its error tensor. */
lz_tensor error_take(lz_context *ctx, const char *name);

/* Makes an error tensor's error the held failure, unless there is one. Returns false. */
bool error_propagate(lz_context *ctx, lz_tensor error);

/* Leaves an op's error for the next sync point or lz_check_writes to report, unless one is waiting. */
void error_defer(lz_context *ctx, lz_tensor error);

/* Leaves an error that a sync found for the next sync point of `caller`, unless one is waiting there. */
void error_notify(lz_context *ctx, uint32_t caller, lz_tensor error);

/* The same for the caller's next lz_sync alone. */
void error_notify_sync(lz_context *ctx, uint32_t caller, const failure *cause);

/* These make the error that waits for a sync point, or for lz_sync, the held failure. True means there is none. */
bool error_raise_deferred(lz_context *ctx);
bool error_raise_for_sync(lz_context *ctx);

/* The ending of a call that returns a status. */
lz_status report(lz_context *ctx, const char *name);

/* The ending of one that returns the context's text, or NULL. */
const char *report_text(lz_context *ctx, const char *name);

/* ---- Traced nodes ---- */

typedef struct traced {
    uint32_t references;
    int32_t output; /* its place among a sync's outputs; good if that list agrees */
    uint8_t size_class;
    bool was_computed; /* a sync computed it without keeping it */
    bool is_poisoned;  /* it depends on a check that failed */
    uint8_t standing;  /* see recovery.h */
    uint32_t caller;   /* who made it */
    storage *holder;
    struct traced *next; /* in the fresh list, a free list or the list being released */
    union {
        buffer *buffer;    /* of an input; NULL for a placeholder */
        node *replacement; /* the operand of an input that has become a copy */
    };
    node node;
} traced;

static inline traced *traced_of(const node *n) {
    return (traced *)((char *)n - offsetof(traced, node));
}

enum { NODE_CLASS_WORDS = 4, NODE_CLASSES = (3 * LZ_MAX_RANK + MAX_OPERANDS) / NODE_CLASS_WORDS + 2 };

typedef struct node_heap {
    traced *fresh; /* made since the last ending, which drops the reference that this list holds */
    traced *unused[NODE_CLASSES];
    traced **all; /* in use or not */
    int count, capacity;
    int64_t made;            /* ever */
    int64_t pending;         /* those in use that hold no buffer */
    int64_t pending_outside; /* when the outermost transform or trace opened */
} node_heap;

void nodes_start(lz_context *ctx);
void nodes_drop_fresh(lz_context *ctx);

/* For a nested piece of work, whose endings must not drop the fresh nodes of the op under way. */
traced *nodes_begin_nested(lz_context *ctx);
void nodes_end_nested(lz_context *ctx, traced *outer_fresh);

void nodes_trim(lz_context *ctx);
void nodes_free(lz_context *ctx);

/* A new node that is always an OP_COPY. */
node *node_copy(lz_context *ctx, node *x);

/* A new input with memory of undefined content. */
node *node_with_memory(lz_context *ctx, int device_id, lz_dtype dtype, int rank, const extent *shape);
extent node_volume(lz_context *ctx, const node *n);
int64_t node_bytes(lz_context *ctx, const node *n);

/* These change a node in place, so that everything that refers to it follows. */
void node_become_input(lz_context *ctx, node *n, int device_id, buffer *b);
buffer *node_take_buffer(lz_context *ctx, node *input);
void node_become_copy(node *emptied_input, node *of);

/* Lists nodes in operand-first order, and sets their ids. */
typedef struct walk {
    node **nodes;
    struct walk_frame *stack;
    int count, capacity, stack_capacity;
    bool met_computed;
} walk;

static inline void walk_start(walk *w) {
    w->count = 0;
    w->met_computed = false;
}

static inline bool walk_has(const walk *w, const node *n) {
    return (uint32_t)n->id < (uint32_t)w->count && w->nodes[n->id] == n;
}

bool walk_from(lz_context *ctx, walk *w, node *root);

/* ---- Storages ---- */

struct storage {
    node *value;  /* NULL once it has become an error */
    node *memory; /* the input whose buffer it owns, or NULL; the same as `value` unless a write is pending */
    uint32_t references, kept_handles;
    uint64_t made_in, set_in; /* epochs */
    bool is_number, is_sync_root, was_computed;
    int argument;             /* its index among a call's argument storages or a trace's results; good if they agree */
    int trace_index;          /* while a program is traced: its place among the trace's inputs; good if they agree */
    storage *previous, *next; /* among the sync roots; `next` also links the unused */
    node **history;           /* the values that it had before each write that may yet fail */
    int history_count, history_capacity;
    lz_tensor error;
    bool is_immediate;
    storage *next_immediate;
    storage *outer_storage; /* for a transformed argument, while its function runs: the caller's storage */
};

/* A storage with one reference, for a node that no other storage holds. */
storage *storage_create(lz_context *ctx, node *value);
void storage_release(lz_context *ctx, storage *s);
void storages_free(lz_context *ctx);

/* `value` or a copy of it, such that a storage may hold it, and on `device_id` unless it has one. */
node *storage_claim(lz_context *ctx, node *value, int device_id);

bool storage_write(lz_context *ctx, storage *s, node *value);

/* Gives it a node that it may hold, without that counting as a write. */
void storage_set_value(lz_context *ctx, storage *s, node *value);

/* Follows the storage's buffer to another input node. */
void storage_move_memory(lz_context *ctx, storage *s, node *input);

/* Counts the buffer of an input that only pending work holds from now on. */
void count_pending_bytes(lz_context *ctx, const node *input);

/* Follows the storage's node having become an input. */
void storage_materialize(lz_context *ctx, storage *s);

/* Goes back to the last value that is not poisoned, or becomes `error` if there is none. */
bool storage_roll_back(lz_context *ctx, storage *s, lz_tensor error);

/* A sync root is a storage that every sync computes: a kept one, or one in memory with a pending write. This puts
 * `s` on their list, or takes it off. */
void storage_update_sync_root(lz_context *ctx, storage *s);

static inline bool is_pending(const storage *s) {
    return s->value->op != OP_INPUT;
}

static inline buffer *buffer_of(const storage *s) {
    return traced_of(s->memory)->buffer;
}

static inline bool is_lent(const storage *s) {
    return s->memory && !buffer_of(s)->allocation;
}

/* ---- Lent and shared memory: see loans.h ---- */

typedef struct loan_state {
    interval *addresses; /* of every loan */
    storage *immediate;  /* those that may have work which must be done before the op returns; some may have died */
    struct snapshot {
        const struct loan *loan;
        node *copy; /* with a reference */
    } * snapshots;  /* taken since the outermost transform opened */
    walk reads;
    storage **asked;
    int snapshot_count, snapshot_capacity, asked_capacity;
} loan_state;

/* Does the immediate work, and returns the op's result, or its error if that fails. */
lz_tensor finish_immediate(lz_context *ctx, lz_tensor result);

/* Only the writes. It ends the life of fresh nodes. */
bool finish_immediate_writes(lz_context *ctx);

/* Makes retained `values`, of which some may be NULL, independent of later changes to the lent memory that they read,
 * or only to that which is shared. It may sync, and ends the life of fresh nodes. */
bool snapshot_loans(lz_context *ctx, node *const *values, int count, bool only_shared);

bool is_valid_type(lz_context *ctx, lz_ints shape, lz_dtype dtype);

/* ---- Handles ---- */

typedef struct slot {
    uint32_t index, generation;
    uint32_t keeps;
    bool is_in_scope;
    int trace_index; /* as in a storage, but among the trace's captured handles */
    uint64_t made_in;
    storage *shared;   /* whose memory lz_share has handed out for as long as this lives; with a reference */
    struct slot *next; /* in its scope, or among the unused */
    tensor tensor;     /* its storage is NULL while it is unused */
} slot;

static inline slot *slot_of(const tensor *t) {
    return (slot *)((char *)t - offsetof(slot, tensor));
}

static inline lz_tensor handle_of(const slot *s) {
    return (lz_tensor){s->tensor.context, s->index, s->generation};
}

/* A plain handle in the innermost scope, with no view yet. It takes over a reference to `s`, even on a failure. */
slot *slot_create(lz_context *ctx, storage *s, lz_dtype dtype);

/* Gives `to` everything of `from` but its context and storage. */
void tensor_describe(tensor *to, const tensor *from);

/* A handle on all of a new storage that holds `value`, which must be fit to hold. */
slot *slot_for(lz_context *ctx, node *value);

void slot_set_storage(slot *s, storage *to);

/* Goes back to when there were this many scopes, and this was the newest handle in any. */
void scopes_unwind(lz_context *ctx, int scope_count, const slot *outer_handles);
void handles_free(lz_context *ctx);

typedef struct open_scope {
    uint64_t serial;
    slot *outer_handles;
} open_scope;

/* ---- Sync points ---- */

/* What one run of a sync works on. Its arrays are kept from one sync to the next. */
typedef struct sync_state {
    walk walk;
    plan_key key;
    graph_output *outputs; /* each holds a reference to its value */
    struct restoration {
        node *old, *value; /* the overwritten input, with a reference, and what it is to become */
    } * restorations;
    int *outside_uses;
    device_memory **inputs, **memory;
    number *scalars;
    int output_count, restoration_count;
    int output_capacity, restoration_capacity, use_capacity, input_capacity, memory_capacity, scalar_capacity;
} sync_state;

/* Computes `asked` and every sync root, but fails only for `asked`: see recovery.h. No asked storage may hold
 * a batched value or a placeholder. */
bool sync_storages(lz_context *ctx, storage *const *asked, int count, reason why);

/* Computes `asked`, and of the sync roots only those that it depends on. */
bool sync_alone(lz_context *ctx, storage *const *asked, int count, reason why);

/* The same in one run. If that fails, nothing has been computed or taken back. */
bool sync_all_or_nothing(lz_context *ctx, storage *const *asked, int count, reason why);

/* sync_storages as a public sync point does it: it also reports failed writes. */
bool sync_point(lz_context *ctx, storage *const *asked, int count, reason why);

/* A new storage, in memory, that holds what `value` does. It ends the life of fresh nodes. */
storage *sync_copy(lz_context *ctx, node *value, reason why);

/* The first element of an int64 storage that is in memory, clamped to what an extent can hold. */
bool storage_read_size(lz_context *ctx, const storage *s, int64_t *value);

/* Syncs because the budget is spent, or because LAZULI_EAGER is set, after an op gave `result`. */
lz_tensor sync_flush(lz_context *ctx, lz_tensor result);

bool sync_add_output(lz_context *ctx, node *value, node *overwrites);
bool sync_add_storage(lz_context *ctx, const storage *s);
graph sync_graph(lz_context *ctx);
void sync_forget(lz_context *ctx);
void sync_free(sync_state *s);

static inline bool is_output(const sync_state *s, const node *n) {
    return traced_of(n)->output < s->output_count && s->outputs[traced_of(n)->output].value == n;
}

/* Adds the outputs that pending nodes outside the sync call for. */
bool preserve_live_values(lz_context *ctx);

/* The node of `g` that failed in its run. */
node *failed_check(const graph *g, const index_fault *fault);

/* Holds the failure that a run's bad index means. Returns false. */
bool fail_bad_index(lz_context *ctx, const index_fault *fault, const node *check);

/* For a held LZ_ERROR_INTERRUPTED, once the work has been let go. Clears it if the watcher wants the work again. */
bool interruption_passes(lz_context *ctx);

/* ---- Contexts ---- */

typedef struct device_state {
    executor executor;
    buffer_pool pool;
    plan_cache cache;
} device_state;

enum { HOST = 1, MAX_DEVICES = 16 }; /* a `device_id` is a context's number for a device, from 1 */
enum { NODE_BUDGET = 1 << 14, BYTE_BUDGET = 1 << 28 };

/* Something of the caller's that refers to a context, and may outlive it. */
typedef struct dependent {
    void (*detach)(struct dependent *d); /* called as the context is destroyed, while its nodes are still there */
    struct dependent *next, **link;
} dependent;

void dependent_add(lz_context *ctx, dependent *d);

/* Returns whether it was still attached. */
bool dependent_remove(dependent *d);

enum { WATCH_ALIASES = 1, WATCH_ACCESSES = 2 };

typedef struct trace trace;
typedef struct run_state run_state;

/* What holds only while a program is traced, and is all zeros otherwise. The rest of the context stays as it was. */
typedef struct tracing_state {
    trace *trace;
    uint64_t epoch;  /* a handle from an earlier one is captured */
    int first_scope; /* the function cannot end those before it */
    int device;      /* the default device of the context that runs the program */
    error_record deferred_error;
} tracing_state;

/* See lookups.c. There are none outside traces and bodies. */
typedef struct lookup_list {
    struct lookup *items; /* each after its parent */
    int count, capacity;
} lookup_list;

void lookups_free(lz_context *ctx);

/* storage_write, under the rules for lookups. */
bool lookups_write(lz_context *ctx, storage *s, node *value);

struct lz_context {
    union {
        recorder head;
        struct {
            builder builder;
            symbols symbols;
            failure failure;
            int level_count;
            level levels[MAX_LEVELS];
        };
    };
    node_heap nodes;
    const char *label; /* given to new nodes */

    slot **slots;
    int slot_count, slot_capacity;
    slot *unused_slots, *scoped_handles;
    open_scope *scopes;
    int scope_count, scope_capacity;
    uint64_t scope_serial;
    storage *unused_storages, sync_roots; /* `sync_roots` heads a ring */
    buffer *returned_loans;               /* whose owners have yet to be told */

    /* A new epoch starts whenever a transform or a trace opens. */
    uint64_t epoch, level_epochs[MAX_LEVELS];
    uint32_t batched_levels, body_levels;
    struct invocation *innermost_call; /* of the transforms whose functions are running */
    unsigned watches;                  /* who must hear of each use of a tensor */
    tracing_state tracing;
    lookup_list lookups;
    int composite_depth;
    const char *composite_name;

    int64_t flush_at;      /* the number of pending nodes past which an op syncs */
    int64_t pending_bytes; /* that only pending nodes have come to hold since the last sync */
    int symbol_credit;     /* symbolic results that may be made before the symbols are swept */
    sync_state sync;
    loan_state loans;
    dependent *dependents;

    int device, device_count;
    device_state *devices[MAX_DEVICES + 1];
    jit_mode jit;
    bool is_eager;
    bool is_seeded; /* by the user */
    uint64_t seed, random_counter;
    counters counts;
    text text; /* the last that a call returned */
    struct label_store *labels;

    lz_program *programs;          /* those that trace here */
    pthread_rwlock_t program_lock; /* runs share it; tracing, and changing what a program captured, do not */
    run_state *run;
    pthread_t holder;                 /* of that lock, while `is_held_alone` */
    bool is_held_alone, is_abandoned; /* by a holder that a fork has left behind */
    lz_context *next_in_process, **link_in_process;
    watch watch;

    lz_tensor propagated_error; /* the earlier error that the held failure stands for, if any */
    uint32_t error_serial, latest_error;
    error_record errors[REMEMBERED_ERRORS], deferred_error;
    uint32_t caller;
    int notice_count;
    struct notice {
        uint32_t caller;
        bool waits_for_sync; /* only lz_sync reports it */
        error_record error;
    } notices[MAX_NOTICES];                 /* the oldest first */
    struct known_fault *faults;             /* of work that was set aside */
    struct failure bad_setting, bad_device; /* from the environment */
    journal journal;
};

_Static_assert(offsetof(lz_context, levels) == offsetof(recorder, levels), "a context starts as a recorder does");

/* The context's own copy of a label; NULL for NULL, and on a failure. */
const char *label_intern(lz_context *ctx, const char *label);
void labels_free(lz_context *ctx);

/* Starts and ends the program lock, and the care that the context gets at a fork. */
bool context_join_process(lz_context *ctx);
void context_leave_process(lz_context *ctx);

/* Gives it a seed that no other context or process has. */
void seed_from_system(lz_context *ctx);

/* The context's number for a device, or 0 on a failure. */
int device_number(lz_context *ctx, device *d);

static inline int default_device(const lz_context *ctx) {
    return ctx->tracing.trace ? ctx->tracing.device : ctx->device;
}

static inline int device_of(const lz_context *ctx, const node *n) {
    return n->device ? n->device : default_device(ctx);
}

/* Whether a sync may compute a node with these traits, as far as transforms go. If not, it reports why. */
bool is_readable(lz_context *ctx, uint32_t traits);

/* Whether the environment's settings were understood. If not, that becomes the held failure. */
bool settings_are_good(lz_context *ctx);

/* Work that must wait until no op is under way: telling lenders, and sweeping the symbols. */
void context_tidy(lz_context *ctx);

static inline void tidy_if_needed(lz_context *ctx) {
    if (UNLIKELY(ctx->returned_loans || ctx->symbol_credit < 0)) context_tidy(ctx);
}

/* The last step of an op that succeeded. */
static inline lz_tensor op_finish(lz_context *ctx, lz_tensor result) {
    nodes_drop_fresh(ctx);
    if (UNLIKELY(ctx->loans.immediate) && !ctx->composite_depth) result = finish_immediate(ctx, result);
    return UNLIKELY(ctx->nodes.pending > ctx->flush_at) ? sync_flush(ctx, result) : result;
}

/* ---- What the rest needs of transforms: see ops/transforms/aliases.c ---- */

void aliases_note_write(lz_context *ctx, const storage *written);

/* Brings `s` up to date with the writes to its aliases. */
bool aliases_prepare_use(lz_context *ctx, const storage *s);

/* ---- What the rest needs of compiled programs ---- */

/* Leaves tracing, whether or not the traced function returned. */
void tracing_end(lz_context *ctx);

/* The trace's proxy for a handle from before it. */
tensor *trace_capture(lz_context *ctx, slot *outside);

/* If `n` is a number argument, sets `value` and ties the trace to it. */
bool trace_pin_number(lz_context *ctx, const node *n, number *value);

/* See accesses.c. */
bool accesses_note_use(lz_context *ctx, storage *s);
bool accesses_note_write(lz_context *ctx, const storage *s, node *value);

bool trace_random_counters(lz_context *ctx, extent count, node **seed, node **first);
void trace_reseed(lz_context *ctx, uint64_t seed);

/* Empties the context's programs, which may be destroyed later. */
void programs_free(lz_context *ctx);
void run_state_free(run_state *r);

#endif
