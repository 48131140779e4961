/* Runs the system's C compiler. No failure that is passed here may have an escape, unless a comment says so. */
#ifndef KERNELS_CPU_JIT_COMPILER_H
#define KERNELS_CPU_JIT_COMPILER_H

#include <limits.h>
#include <stdatomic.h>
#include <sys/types.h>

#include "kernels/cache/files.h"
#include "kernels/cpu/machine.h"
#include "support/memory.h"

/* All that comes from the environment, which only the host's own threads may read safely. */
typedef struct compiler {
    const char *path;
    const char *identity; /* differs whenever the same source might give other code */
    const char *temporary_folder;
    cpu_isa isa;
    int64_t timeout_seconds;
    char **environment;
    int variable_count;
} compiler;

/* Finds LAZULI_CC, or else cc. The arena's failure must have an escape. */
compiler find_compiler(arena *a, cpu_isa isa);

/* One run of it, in a private folder and a process group of its own. */
typedef struct compilation {
    pid_t process;
    int messages; /* a pipe from its output */
    char folder[PATH_MAX];
} compilation;

/* After a success, the caller must finish the compilation and then discard it. */
bool start_compilation(compilation *c, const compiler *cc, span source, failure *f);

/* Waits for the shared object, to be freed with free_file. Stops the compiler at its timeout, or once `cancel` is set.
 */
span finish_compilation(compilation *c, const compiler *cc, const atomic_bool *cancel, failure *f);
void discard_compilation(compilation *c);

/* Makes an empty private folder, whose name it writes into `path`. */
bool make_temporary_folder(char path[PATH_MAX], const compiler *cc, failure *f);

#endif
