#include "kernels/cpu/thread_count.h"

#include "kernels/cpu/cgroups.h"
#include "support/numbers.h"
#include "support/settings.h"

int default_thread_limit;
static bool are_forbidden;

/* OpenMP counts the cores that the process may run on. Threads past a quota would only be throttled, while the others
 * spin waiting for them. */
void threads_find_limit(void) {
    default_thread_limit = setting("OMP_NUM_THREADS") ? 0 : cgroup_cpu_quota("/proc/self");
}

void threads_forbid(void) {
    are_forbidden = true;
    default_thread_limit = 1;
    omp_set_num_threads(1);
}

int thread_count(int chosen) {
    if (chosen && !are_forbidden) return chosen;
    return (int)smaller(omp_get_max_threads(), default_thread_limit ? default_thread_limit : INT32_MAX);
}
