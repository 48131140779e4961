/* The CPU time that Linux's control groups allow this process, as in a container. */
#ifndef KERNELS_CPU_CGROUPS_H
#define KERNELS_CPU_CGROUPS_H

/* The least quota of the process's groups and their parents, of either version, in CPUs and rounded up; or 0 if there
 * is none. `process` is its folder, such as "/proc/self". */
int cgroup_cpu_quota(const char *process);

#endif
