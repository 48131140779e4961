/* Quotas, read from folders that are laid out as Linux lays out its own. */
#include "kernels/cpu/cgroups.h"
#include "kernels/cpu/thread_count.h"

#include <ftw.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include <cmocka.h>

static char folder[32];

static int make_folder(void **state) {
    (void)state;
    (void)snprintf(folder, sizeof folder, "/tmp/lazuli-cgroups-XXXXXX");
    return !mkdtemp(folder);
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts, (void)kind, (void)place;
    return remove(path);
}

static int remove_folder(void **state) {
    (void)state;
    return nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

/* Each @ in the text stands for the folder. */
static void put(const char *name, const char *text) {
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    for (char *slash = path + strlen(folder); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = 0;
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    for (; *text; text++) (void)(*text == '@' ? fputs(folder, file) : fputc(*text, file));
    assert_int_equal(fclose(file), 0);
}

static void a_container_of_version_2_sees_its_own_group_as_the_root(void **state) {
    (void)state;
    put("cgroup", "0::/\n");
    put("mountinfo", "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
                     "30 20 0:26 / @/my\\040groups ro,nosuid shared:4 - cgroup2 cgroup rw,nsdelegate\n");
    const struct {
        const char *text;
        int cpus;
    } cases[] = {
        {"max 100000\n", 0}, {"200000 100000\n", 2},        {"250000 100000\n", 3}, {"1000 100000\n", 1}, {"", 0},
        {"5 0\n", 0},        {"9223372036854775807 1\n", 0}};
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        put("my groups/cpu.max", cases[i].text);
        assert_int_equal(cgroup_cpu_quota(folder), cases[i].cpus);
    }
}

static void the_least_quota_of_a_group_and_its_parents_holds(void **state) {
    (void)state;
    put("cgroup", "0::/pods/pod:7/app\n");
    put("mountinfo", "30 20 0:26 / @/groups rw - cgroup2 cgroup2 rw\n");
    put("cpu.max", "100000 100000\n"); /* above the mount, so it is no group */
    put("groups/pods/cpu.max", "1600000 100000\n");
    put("groups/pods/pod:7/cpu.max", "200000 50000\n");
    put("groups/pods/pod:7/app/cpu.max", "max 100000\n");
    put("groups/pods/other/cpu.max", "100000 100000\n");
    assert_int_equal(cgroup_cpu_quota(folder), 4);
}

static void a_container_of_version_1_has_only_its_own_part_mounted(void **state) {
    (void)state;
    put("cgroup", "5:cpuset:/elsewhere\n4:cpuacct,cpu:/docker/abc\n0::/\n");
    put("mountinfo", "31 20 0:27 /elsewhere @/cpuset ro - cgroup cgroup rw,cpuset\n"
                     "32 20 0:28 /docker/ab @/other ro - cgroup cgroup rw,cpu,cpuacct\n"
                     "33 20 0:28 /docker/abc @/cpu,cpuacct ro master:9 - cgroup cgroup rw,cpu,cpuacct\n"
                     "34 20 0:29 / @/unified rw - cgroup2 cgroup2 rw\n");
    put("other/cpu.cfs_quota_us", "100000\n");
    put("other/cpu.cfs_period_us", "100000\n");
    put("cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    put("cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
    assert_int_equal(cgroup_cpu_quota(folder), 0);
    put("cpu,cpuacct/cpu.cfs_quota_us", "600000\n");
    assert_int_equal(cgroup_cpu_quota(folder), 6);
}

static void missing_or_cut_files_mean_no_quota(void **state) {
    (void)state;
    assert_int_equal(cgroup_cpu_quota(folder), 0);
    put("mountinfo", " - cgroup\n1 - cgroup2\n30 20 0:26 / @ rw - cgroup2 cgroup2 rw");
    put("cpu.max", "100000 100000\n");
    assert_int_equal(cgroup_cpu_quota(folder), 0);
    put("cgroup", "0\n0:\n");
    assert_int_equal(cgroup_cpu_quota(folder), 0);
}

static void a_quota_caps_the_default_and_not_a_chosen_count(void **state) {
    (void)state;
    omp_set_num_threads(8);
    default_thread_limit = 3;
    for (int chosen = 0; chosen <= 5; chosen += 5) {
        USE_THREADS(chosen);
        assert_int_equal(omp_get_max_threads(), chosen ? 5 : 3);
    }
    assert_int_equal(omp_get_max_threads(), 8);
    omp_set_num_threads(2);
    assert_int_equal(thread_count(0), 2);
    threads_forbid();
    assert_int_equal(thread_count(5), 1);
}

int main(void) {
#define TEST(name) cmocka_unit_test_setup_teardown(name, make_folder, remove_folder)
    const struct CMUnitTest tests[] = {
        TEST(a_container_of_version_2_sees_its_own_group_as_the_root),
        TEST(the_least_quota_of_a_group_and_its_parents_holds),
        TEST(a_container_of_version_1_has_only_its_own_part_mounted),
        TEST(missing_or_cut_files_mean_no_quota),
        cmocka_unit_test(a_quota_caps_the_default_and_not_a_chosen_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
