/* Stopping a run between its steps, so that it has changed nothing.
 *
 * Until a step overwrites an input, stopping only throws work away. Before such a step, a run with much left to do
 * copies that input, if the copy is cheap beside the rest. Any other run goes on from there to its end.
 */
#ifndef RUNTIME_PROGRESS_H
#define RUNTIME_PROGRESS_H

#include "runtime/device.h"

typedef struct progress {
    device *device;
    const plan *plan;
    const binding *bindings;
    const run_arguments *arguments;
    bool can_stop;
    double work, work_left;
    struct saved_input *saved;
    size_t saved_bytes;
} progress;

/* Tells the watch if the run is long. */
progress progress_start(device *d, const plan *p, const binding *bindings, const run_arguments *a);

bool progress_consult(progress *p, const step *s, failure *f);

/* Call it before each step. If it fails, the inputs are as they were before the run. */
static inline bool progress_allows(progress *p, const step *s, failure *f) {
    return !p->can_stop || progress_consult(p, s, f);
}

void progress_free(progress *p);

#endif
