/* Every explanation that Lazuli gives, but for those of products, which come with their offers; and every counter that
 * it keeps. */
#ifndef SUPPORT_REASONS_H
#define SUPPORT_REASONS_H

#include <stdint.h>

/* X(name, topic, sentence) */
#define REASONS(X) \
    X(NONE, "", "") \
    X(SYNC_ASKED, "sync", "sync or eval was called") \
    X(SYNC_READ, "sync", "a value was read") \
    X(SYNC_POSITION, "sync", "an op needed a tensor's value as a size or position") \
    X(SYNC_BUDGET, "sync", "pending work passed its budget") \
    X(SYNC_PROGRAM, "sync", "a compiled program ran, or needed its inputs") \
    X(SYNC_LOAN, "sync", "memory was lent or taken back") \
    X(SYNC_SHARED, "sync", "an op used memory that is shared with the caller") \
    X(SYNC_TRANSFER, "sync", "data moved between devices") \
    X(SYNC_COLLECTIVE, "sync", "ranks exchanged data") \
    X(SYNC_EAGER, "sync", "LAZULI_EAGER is set") \
    X(STORED_OUTPUT, "stored", "it is a result") \
    X(STORED_PRIMITIVE, "stored", "its op needs a loop or call of its own") \
    X(STORED_REUSED, "stored", "its elements are read more than once and cost too much to recompute") \
    X(STORED_FOR_CALL, "stored", "a library call, a body or an in-place write needs it in memory") \
    X(STORED_FOR_MERGE, "stored", "a reshape merges its axes") \
    X(STORED_LARGE_KERNEL, "stored", "its reader's kernel reached the size limit") \
    X(STORED_TO_FREE, "stored", "computing it later would keep larger values in memory until then") \
    X(UNFUSED_AXES, "not fused", "its reader needs elements from other blocks") \
    X(UNFUSED_PARALLELISM, "not fused", "the shared axes are too short to keep every thread busy") \
    X(UNFUSED_CACHE, "not fused", "one block's intermediates would not fit in cache") \
    X(UNFUSED_PRODUCT, "not fused", "the blocks would be a poor shape for a product") \
    X(UNFUSED_WHOLE_CALL, "not fused", "the call works on whole tensors") \
    X(UNFUSED_LARGE_STEP, "not fused", "the step reached the size limit") \
    X(UNFUSED_MEMORY, "not fused", "the larger values that it reads would have to stay in memory") \
    X(COPY_LAYOUT, "copy", "its reader needs it in another layout") \
    X(COPY_OVERLAP, "copy", "the write overlaps what it reads") \
    X(COPY_OLD_VALUE, "copy", "the old value is still needed after the write") \
    X(COPY_RESULT, "copy", "a result needs memory of its own")

typedef enum reason {
#define X(name, topic, sentence) REASON_##name,
    REASONS(X)
#undef X
} reason;

const char *reason_topic(reason r);
const char *reason_sentence(reason r);

#define COUNTERS(X) \
    X(syncs)            /* sync points that had work to do */ \
    X(traces)           /* times that a compiled program was traced */ \
    X(plans)            /* graphs lowered */ \
    X(plan_hits)        /* graphs found in the plan cache */ \
    X(plan_nanoseconds) /* spent lowering and setting up libraries */ \
    X(compiles)         /* kernels given to a compiler */ \
    X(kernels)          /* fused steps run */ \
    X(parallel_kernels) /* those that ran on several threads */ \
    X(iterations)       /* of scans and while loops */ \
    X(native_loops)     /* loop nests run as machine code */ \
    X(interpreted_loops) \
    X(vector_tails) /* loop nests run whose vector loop ends in a partial vector */ \
    X(blas_calls) \
    X(tiled_calls) \
    X(onednn_calls) \
    X(weights_packed) \
    X(packed_reuses) \
    X(weights_restored) /* originals unpacked again */ \
    X(copies)           /* loop nests run that only move data */ \
    X(in_place_writes) \
    X(bytes_written)  /* to memory, not counting a block's scratch */ \
    X(packed_bytes)   /* in the packed copies that are kept */ \
    X(replaced_bytes) /* of the originals that those stand in for */ \
    X(live_bytes) \
    X(peak_bytes)

typedef struct counters {
#define X(name) int64_t name;
    COUNTERS(X)
#undef X
} counters;

#endif
