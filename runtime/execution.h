/* The one way to lower a graph and the one way to run a plan. */
#ifndef RUNTIME_EXECUTION_H
#define RUNTIME_EXECUTION_H

#include "ir/build.h"
#include "runtime/device.h"

/* A graph with its own memory and symbols. It must not move once started. */
typedef struct owned_graph {
    arena arena;
    symbols symbols;
    graph graph;
    extent *atom_map; /* from the table that it was copied from; see extent_import */
} owned_graph;

/* Starts `to` with one atom for each of `atoms` of `from`, in order, holding `values`. A count must
 * come before its ragged atoms. This and owned_graph_copy need an escape on `f`. */
void owned_graph_start(owned_graph *to, const symbols *from, const int *atoms, const binding *values, int count,
                       failure *f);
void owned_graph_copy(owned_graph *to, const graph *from);
void owned_graph_free(owned_graph *g);

/* An atom map for extent_import in which nothing is mapped yet. */
extent *empty_atom_map(arena *a, const symbols *from);

/* One device as one context uses it. */
typedef struct executor {
    device *device;
    workspace *workspace; /* made by the first run */
    counters *counts;
    struct journal *journal;
    watch *watch; /* or NULL */
} executor;

/* `inputs` are those of the first run, or NULL. */
plan *executor_lower(const executor *e, const graph *g, device_memory *const *inputs, failure *f);

/* `why` is one of the sync reasons. */
struct cached_plan;
run_result executor_run(executor *e, struct cached_plan *p, run_arguments *a, reason why, index_fault *fault,
                        failure *f);

void executor_free(executor *e);

#endif
