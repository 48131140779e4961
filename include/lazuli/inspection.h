/* Inspection. */
#ifndef LAZULI_INSPECTION_H
#define LAZULI_INSPECTION_H

#include "functions.h"

typedef enum lz_stage {
    LZ_STAGE_GRAPH,     /* IR text as traced */
    LZ_STAGE_OPTIMIZED, /* IR text after the graph passes */
    LZ_STAGE_PLAN,      /* steps, calls and memory */
    LZ_STAGE_KERNELS,   /* generated source */
    LZ_STAGE_EXPLAIN,   /* the reasons behind the plan */
    LZ_STAGE_DOT,       /* the plan's graph, for Graphviz */
} lz_stage;

/* One stage of the work that computing `tensors` would do; nothing runs. The text is valid until the
 * next call on `ctx` that returns text. Returns NULL on failure. */
LZ_API const char *lz_dump(lz_context *ctx, const lz_tensor *tensors, int count, lz_stage stage);

/* The same for what a program would do on `args`. */
LZ_API const char *lz_program_dump(lz_program *program, const lz_tensor *args, int count, lz_stage stage);

/* Labels the nodes of later ops in dumps, profiles and index errors; NULL stops that. Returns the previous label.
 * That copy stays good while a node has it, and otherwise until 1,024 new labels have followed it. */
LZ_API const char *lz_label(lz_context *ctx, const char *label);
#define LZ_HERE(ctx) lz_label((ctx), __FILE__ ":" LZ_QUOTE(__LINE__))
#define LZ_QUOTE(macro) LZ_QUOTE_TEXT(macro)
#define LZ_QUOTE_TEXT(text) #text

/* Labels the value that `t` now views, and returns `t`. */
LZ_API lz_tensor lz_name(lz_tensor t, const char *name);

/* The latest runs in words: what caused each, and how a graph that needed a new plan differed from the nearest. */
LZ_API const char *lz_sync_log(lz_context *ctx);

/* Why the C compiler failed, once hot code has spent 40 ms in the interpreter for want of it; else NULL. */
LZ_API const char *lz_compiler_problem(lz_context *ctx);

typedef enum lz_profile_format {
    LZ_PROFILE_TABLE, /* each step's time, GFLOP/s and GB/s */
    LZ_PROFILE_TRACE, /* Chrome's JSON, for Perfetto */
    LZ_PROFILE_DOT,   /* the picture of the costliest plan, with times */
} lz_profile_format;

/* Starting forgets the last profile. A report covers the runs so far, and is text like lz_dump's. */
LZ_API void lz_profile_start(lz_context *ctx);
LZ_API void lz_profile_stop(lz_context *ctx);
LZ_API const char *lz_profile_report(lz_context *ctx, lz_profile_format format);

/* The seed in use, for repeating a run with lz_manual_seed. */
LZ_API uint64_t lz_initial_seed(lz_context *ctx);

/* Counters, by name. All but live_bytes, packed_bytes and replaced_bytes only grow. Returns -1 for an unknown name. */
LZ_API int64_t lz_counter(lz_context *ctx, const char *name);
LZ_API const char *lz_counter_name(int index); /* NULL past the last */

#endif
