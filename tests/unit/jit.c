/* The table of kernels, the compiler and the disk cache, and their faults. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "kernels/cache/cache.h"
#include "kernels/cpu/jit/build.h"
#include "tests/unit/support/adder_nest.h"

#include <cmocka.h>

enum { PATIENCE_MILLISECONDS = 30000, CHILD_FAILED = 200 };

static char home[64], plugin[PATH_MAX];
static int next_addend = 1;

/* ---- System calls that can be made to fail ---- */

static int cache_write_error;
static bool lacks_memory_files;
static uid_t user_offset;

ssize_t pwrite(int file, const void *data, size_t size, off_t offset) {
    char link[32], target[PATH_MAX] = {0};
    (void)snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (cache_write_error && offset > 0 && readlink(link, target, sizeof target - 1) > 0 && strstr(target, "/cache/"))
        return errno = cache_write_error, -1;
    return syscall(SYS_pwrite64, file, data, size, offset);
}

int memfd_create(const char *name, unsigned flags) {
    return lacks_memory_files ? (errno = EACCES, -1) : (int)syscall(SYS_memfd_create, name, flags);
}

uid_t geteuid(void) {
    return (uid_t)syscall(SYS_geteuid) + user_offset;
}

/* ---- A home for each test, which is also the working folder ---- */

static void set_path(const char *variable, const char *name) {
    char path[128];
    (void)snprintf(path, sizeof path, "%s/%s", home, name);
    setenv(variable, path, 1);
}

static int make_home(void **state) {
    (void)state;
    strcpy(home, "/tmp/jit test;$x-XXXXXX");
    if (!mkdtemp(home) || chdir(home) || mkdir("tmp", 0700)) return -1;
    set_path("LAZULI_CACHE", "cache");
    set_path("TMPDIR", "tmp");
    unsetenv("LAZULI_CC");
    unsetenv("LAZULI_CC_TIMEOUT");
    unsetenv("LAZULI_CACHE_BYTES");
    next_addend += 1000;
    return 0;
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *walk) {
    (void)facts, (void)kind, (void)walk;
    return remove(path);
}

static int count_files(const char *pattern, char first[PATH_MAX]) {
    glob_t found;
    if (glob(pattern, 0, NULL, &found)) return 0;
    int count = (int)found.gl_pathc;
    if (first) strcpy(first, found.gl_pathv[0]);
    globfree(&found);
    return count;
}

/* Every test also shows that nothing is left lying around. */
static int remove_home(void **state) {
    (void)state;
    int litter = count_files("tmp/*", NULL) + count_files("cache/*.partial", NULL);
    return chdir("/") || nftw(home, remove_entry, 8, FTW_DEPTH | FTW_PHYS) || litter;
}

static void use_script_as_compiler(const char *script) {
    FILE *file = fopen("compiler", "w");
    assert_non_null(file);
    (void)fprintf(file, "#!/bin/sh\n%s\n", script);
    assert_int_equal(fclose(file), 0);
    assert_int_equal(chmod("compiler", 0700), 0);
    set_path("LAZULI_CC", "compiler");
}

static void use_hanging_compiler(void) {
    use_script_as_compiler("touch \"$TMPDIR/object\"; sleep 100 & echo $! > starting; mv starting child; wait");
}

#define WAIT_UNTIL(condition) \
    for (int waited = 0; waited < PATIENCE_MILLISECONDS && !(condition); waited++) usleep(1000)

static bool has_compiler_child_gone(void) {
    char path[64] = "/proc/", status[256] = {0};
    FILE *file = fopen("child", "r");
    assert_true(file && fgets(path + 6, 16, file));
    (void)fclose(file);
    strcpy(strchr(path, '\n'), "/stat");
    if (!(file = fopen(path, "r"))) return true;
    bool is_dead = !fgets(status, sizeof status, file) || strstr(status, ") Z");
    (void)fclose(file);
    return is_dead;
}

static int count_mappings(const char *name) {
    char line[PATH_MAX];
    int count = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps)) count += strstr(line, name) && strstr(line, " r-xp ");
    (void)fclose(maps);
    return count;
}

static bool adds(const loop_kernel *k, int addend) {
    static _Thread_local _Alignas(CACHE_LINE) char scratch[1 << 16];
    int32_t values[ADDER_SIZE] = {[ADDER_SIZE - 1] = 7};
    loop_kernel_run(k, true, (char *[]){(char *)values}, NULL, scratch);
    return values[0] == addend && values[ADDER_SIZE - 1] == addend + 7;
}

/* Builds and checks a range of this test's adders. Returns how many went to the compiler, or CHILD_FAILED. */
static int build_adders(int first, int count) {
    loop_kernel *kernels[2 * MAX_IDLE_KERNELS];
    failure f = {0};
    counters counts = {0};
    for (int i = 0; i < count; i++) kernels[i] = acquire_adder(next_addend + first + i, &f);
    bool is_right = loop_kernels_compile(kernels, count, true, &counts, &f);
    if (!is_right) print_error("%s\n", f.message);
    for (int i = 0; i < count; i++) {
        is_right = is_right && kernels[i]->native && adds(kernels[i], next_addend + first + i);
        loop_kernel_release(kernels[i]);
    }
    return is_right ? (int)counts.compiles : CHILD_FAILED;
}

static int exit_code_of(pid_t child) {
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    return WIFEXITED(status) ? WEXITSTATUS(status) : CHILD_FAILED;
}

static pid_t start_child(int first, int count) {
    pid_t child = fork();
    if (child == 0) _exit(build_adders(first, count));
    return child;
}

/* The same in a new process, which only the disk cache can help. */
static int build_in_child(int first, int count) {
    return exit_code_of(start_child(first, count));
}

static void assert_waiting_fails_with(const char *cause) {
    failure f = {0};
    loop_kernel *k = acquire_adder(next_addend, &f);
    assert_false(loop_kernels_compile(&k, 1, true, &(counters){0}, &f));
    assert_int_equal(f.status, LZ_ERROR_DEVICE);
    if (!strstr(f.message, cause)) fail_msg("'%s' does not say '%s'", f.message, cause);
    assert_null(k->native);
    assert_true(adds(k, next_addend));
    loop_kernel_release(k);
}

/* ---- The table ---- */

static void equal_nests_share_one_kernel(void **state) {
    (void)state;
    failure f = {0};
    loop_kernel *kernels[] = {acquire_adder(next_addend, &f), acquire_adder(next_addend, &f),
                              acquire_adder(next_addend + 1, &f)};
    assert_ptr_equal(kernels[0], kernels[1]);
    assert_ptr_not_equal(kernels[0], kernels[2]);
    counters counts = {0};
    assert_true(loop_kernels_compile(kernels, 3, true, &counts, &f));
    assert_int_equal(counts.compiles, 2);
    for (int i = 0; i < 3; i++) loop_kernel_release(kernels[i]);
    set_path("LAZULI_CC", "missing");
    assert_int_equal(build_adders(0, 2), 0);
}

static void code_is_unloaded_with_its_last_idle_kernel(void **state) {
    (void)state;
    loop_kernel *k = acquire_adder(next_addend, &(failure){0});
    assert_int_equal(build_adders(0, 1), 1);
    native_nest function = k->native;
    Dl_info library;
    assert_true(dladdr((void *)function, &library));
    loop_kernel_release(k);
    assert_int_equal(build_adders(1, MAX_IDLE_KERNELS), MAX_IDLE_KERNELS);
    assert_false(dladdr((void *)function, &library));
    assert_true(count_mappings("lazuli-kernels") <= MAX_UNITS);
}

static void a_background_build_arrives_without_allocating(void **state) {
    (void)state;
    failure f = {0};
    counters counts = {0};
    loop_kernel *k = acquire_adder(next_addend, &f);
    use_script_as_compiler("until [ -e go ]; do sleep 0.01; done; exec cc \"$@\"");
    assert_true(loop_kernels_compile(&k, 1, false, &counts, &f));
    assert_true(loop_kernels_compile(&k, 1, false, &counts, &f));
    assert_null(k->native);
    int64_t allocations = memory_allocation_count();
    assert_int_equal(mkdir("go", 0700), 0);
    WAIT_UNTIL(k->native && count_files("cache/*.kernel", NULL) && !count_files("cache/*.partial", NULL));
    assert_true(k->native && adds(k, next_addend));
    assert_int_equal(counts.compiles, 1);
    assert_int_equal(memory_allocation_count(), allocations);
    loop_kernel_release(k);
}

static void *build_on_thread(void *compiles) {
    *(int *)compiles = build_adders(0, 3);
    return NULL;
}

static void threads_build_each_kernel_once(void **state) {
    (void)state;
    pthread_t threads[8];
    int compiles[8], total = 0;
    for (int i = 0; i < 8; i++) assert_int_equal(pthread_create(&threads[i], NULL, build_on_thread, &compiles[i]), 0);
    for (int i = 0; i < 8; i++) pthread_join(threads[i], NULL), total += compiles[i];
    assert_int_equal(total, 3);
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    assert_int_equal(build_in_child(0, 1), 1);
    bool is_built = false;
    for (int failing = 1; !is_built; failing++) {
        failure f = {0};
        memory_fail_at(memory_allocation_count() + failing);
        loop_kernel *kernels[] = {acquire_adder(next_addend, &f), acquire_adder(next_addend + 1, &f)};
        is_built = kernels[0] && kernels[1] && loop_kernels_compile(kernels, 2, true, &(counters){0}, &f);
        memory_fail_at(0);
        assert_int_equal(f.status, is_built ? LZ_OK : LZ_ERROR_MEMORY);
        for (int i = 0; i < 2; i++) loop_kernel_release(kernels[i]);
    }
    assert_int_equal(build_adders(0, 2), 0);
}

/* ---- The compiler ---- */

static void a_missing_compiler_is_named(void **state) {
    (void)state;
    setenv("LAZULI_CC", "no-such-compiler; touch planted", 1);
    assert_waiting_fails_with("'no-such-compiler; touch planted' was not found");
    assert_int_equal(count_files("planted", NULL), 0);
}

static void a_failing_compiler_is_quoted(void **state) {
    (void)state;
    use_script_as_compiler("echo 'the disk is on fire' >&2; yes | head -c 200000; exit 1");
    assert_waiting_fails_with("failed: the disk is on fire");
}

static void output_that_is_not_code_is_refused(void **state) {
    (void)state;
    use_script_as_compiler("echo nonsense > \"$2\"");
    assert_waiting_fails_with("cannot load");
    use_script_as_compiler("echo 'int other;' > \"$3\"; exec cc \"$@\"");
    assert_waiting_fails_with("lacks a kernel");
    assert_int_equal(count_files("cache/*", NULL), 0);
}

static void a_hanging_compiler_is_stopped(void **state) {
    (void)state;
    use_hanging_compiler();
    setenv("LAZULI_CC_TIMEOUT", "1", 1);
    assert_waiting_fails_with("did not finish in 1 s");
    WAIT_UNTIL(has_compiler_child_gone());
    assert_true(has_compiler_child_gone());
}

static void a_background_failure_is_silent_and_not_repeated(void **state) {
    (void)state;
    failure f = {0};
    counters counts = {0};
    loop_kernel *k = acquire_adder(next_addend, &f);
    use_script_as_compiler("exit 1");
    assert_true(loop_kernels_compile(&k, 1, false, &counts, &f));
    assert_waiting_fails_with("failed");
    assert_true(loop_kernels_compile(&k, 1, false, &counts, &f));
    assert_int_equal(f.status, LZ_OK);
    assert_int_equal(counts.compiles, 1);
    unsetenv("LAZULI_CC");
    assert_int_equal(build_adders(0, 1), 1);
    loop_kernel_release(k);
}

static void the_hosts_signals_and_umask_do_not_matter(void **state) {
    (void)state;
    sigset_t blocked, before;
    sigemptyset(&blocked);
    sigaddset(&blocked, SIGTERM);
    sigprocmask(SIG_BLOCK, &blocked, &before);
    mode_t mask = umask(0);
    (void)signal(SIGCHLD, SIG_IGN);
    (void)signal(SIGHUP, SIG_IGN);
    use_script_as_compiler("sh -c 'kill -HUP $$' || sh -c 'kill -TERM $$' || exec cc \"$@\"");
    int compiles = build_adders(1, 1);
    use_script_as_compiler("echo broken; exit 1");
    assert_waiting_fails_with("failed: broken");
    assert_ptr_equal(signal(SIGCHLD, SIG_DFL), SIG_IGN);
    (void)signal(SIGHUP, SIG_DFL);
    umask(mask);
    sigprocmask(SIG_SETMASK, &before, NULL);
    assert_int_equal(compiles, 1);
}

static void a_limit_on_file_sizes_sends_no_signal(void **state) {
    (void)state;
    pid_t child = fork();
    if (child == 0) {
        failure f = {0};
        loop_kernel *k = acquire_adder(next_addend, &f);
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){100, 100});
        loop_kernels_compile(&k, 1, true, &(counters){0}, &f);
        _exit(f.status);
    }
    assert_int_equal(exit_code_of(child), LZ_ERROR_FILE);
}

static void assert_leaves_nothing_behind(void (*start)(void)) {
    use_hanging_compiler();
    (void)fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        start();
        WAIT_UNTIL(count_files("child", NULL));
        exit(0);
    }
    assert_int_equal(exit_code_of(child), 0);
    WAIT_UNTIL(has_compiler_child_gone());
    assert_true(has_compiler_child_gone());
}

static void start_two_builds(void) {
    for (int i = 0; i < 2; i++) {
        loop_kernel *k = acquire_adder(next_addend + i, &(failure){0});
        loop_kernels_compile(&k, 1, false, &(counters){0}, &(failure){0});
    }
}

static void exit_stops_the_compiler(void **state) {
    (void)state;
    assert_leaves_nothing_behind(start_two_builds);
}

static void start_in_plugin_and_unload(void) {
    void *library = dlopen(plugin, RTLD_NOW);
    if (!library) _exit(CHILD_FAILED);
    ((void (*)(void))dlsym(library, "start_compiling"))();
    WAIT_UNTIL(count_files("child", NULL));
    dlclose(library);
    usleep(50000);
}

static void the_library_may_be_closed_during_a_compile(void **state) {
    (void)state;
    assert_leaves_nothing_behind(start_in_plugin_and_unload);
}

static void a_child_builds_what_its_parent_was_building(void **state) {
    (void)state;
    failure f = {0};
    loop_kernel *k = acquire_adder(next_addend, &f);
    use_script_as_compiler("touch started; until [ -e go ]; do sleep 0.01; done; exec cc \"$@\"");
    assert_true(loop_kernels_compile(&k, 1, false, &(counters){0}, &f));
    WAIT_UNTIL(count_files("started", NULL));
    unsetenv("LAZULI_CC");
    int compiles = build_in_child(0, 1);
    assert_int_equal(mkdir("go", 0700), 0);
    assert_int_equal(compiles, 1);
    assert_int_equal(build_adders(0, 1), 0);
    WAIT_UNTIL(count_files("cache/*.kernel", NULL) == 2);
    loop_kernel_release(k);
}

/* ---- The disk cache ---- */

static void kernels_are_found_whatever_batch_built_them(void **state) {
    (void)state;
    assert_int_equal(build_in_child(0, 3), 3);
    assert_int_equal(build_in_child(1, 1), 0);
    assert_int_equal(build_in_child(2, 3), 2);
    assert_int_equal(build_in_child(0, 5), 0);
    use_script_as_compiler("exec cc \"$@\"");
    assert_int_equal(build_in_child(0, 1), 1);
    use_script_as_compiler("exec cc \"$@\" # upgraded");
    assert_int_equal(build_in_child(0, 1), 1);
}

static void the_default_folder_is_private(void **state) {
    (void)state;
    char entry[PATH_MAX];
    struct stat facts;
    unsetenv("LAZULI_CACHE");
    set_path("XDG_CACHE_HOME", "deep/xdg");
    assert_int_equal(build_in_child(0, 1), 1);
    assert_int_equal(count_files("deep/xdg/lazuli/*", entry), 1);
    assert_true(stat("deep/xdg/lazuli", &facts) == 0 && (facts.st_mode & 0777) == 0700);
    assert_true(stat(entry, &facts) == 0 && (facts.st_mode & 0777) == 0600);
}

static void what_others_could_write_is_not_loaded(void **state) {
    (void)state;
    char entry[PATH_MAX];
    assert_int_equal(build_in_child(0, 1), 1);
    assert_int_equal(count_files("cache/*", entry), 1);
    assert_int_equal(chmod(entry, 0620), 0);
    assert_int_equal(build_in_child(0, 1), 1);
    assert_int_equal(chmod("cache", 0777), 0);
    assert_int_equal(build_in_child(0, 2), 2);
    assert_int_equal(count_files("cache/*", NULL), 1);
    assert_int_equal(chmod("cache", 0700), 0);
    assert_int_equal(build_in_child(0, 1), 0);

    span own = read_private_file(AT_FDCWD, entry);
    user_offset = 1;
    span foreign = read_private_file(AT_FDCWD, entry);
    user_offset = 0;
    assert_true(own.data && !foreign.data);
    free_file(own);
}

static void damaged_entries_are_replaced(void **state) {
    (void)state;
    char entry[PATH_MAX], other[PATH_MAX];
    assert_int_equal(build_in_child(1, 1), 1);
    assert_int_equal(count_files("cache/*", other), 1);
    assert_int_equal(rename(other, "other"), 0);
    assert_int_equal(build_in_child(0, 1), 1);
    assert_int_equal(count_files("cache/*", entry), 1);
    for (int damage = 0; damage < 5; damage++) {
        int file = open(entry, O_RDWR);
        if (damage < 2) assert_int_equal(pwrite(file, "corrupt!", 8, damage ? 1500 : 8), 8);
        if (damage == 2 || damage == 3) assert_int_equal(ftruncate(file, damage == 2 ? 2000 : 0), 0);
        if (damage == 4) assert_int_equal(rename("other", entry), 0); /* as if two keys had one hash */
        close(file);
        assert_int_equal(build_in_child(0, 1), 1);
        assert_int_equal(build_in_child(0, 1), 0);
    }
}

static void an_unwritable_cache_does_not_stop_native_code(void **state) {
    (void)state;
    assert_int_equal(build_in_child(0, 1), 1);
    for (int i = 0; i < 2; i++) {
        cache_write_error = i ? EROFS : ENOSPC;
        int compiles = build_in_child(0, 2);
        cache_write_error = 0;
        assert_int_equal(compiles, 1);
        assert_int_equal(count_files("cache/*", NULL), 1);
    }
    setenv("LAZULI_CACHE", "/dev/null/cache", 1);
    assert_int_equal(build_in_child(0, 1), 1);
}

/* So a noexec mount makes no difference. */
static void no_file_is_mapped_as_code(void **state) {
    (void)state;
    assert_int_equal(build_in_child(0, 1), 1);
    assert_int_equal(build_adders(0, 2), 1);
    assert_int_equal(count_mappings(home), 0);
    lacks_memory_files = true;
    int compiles = build_adders(2, 1);
    lacks_memory_files = false;
    assert_int_equal(compiles, 1);
    assert_int_equal(count_mappings(home), 1);
}

static void processes_may_race(void **state) {
    (void)state;
    pid_t children[4];
    for (int i = 0; i < 4; i++) children[i] = start_child(i, 3);
    for (int i = 0; i < 4; i++) assert_true(exit_code_of(children[i]) <= 3);
    assert_int_equal(build_in_child(0, 6), 0);
    assert_int_equal(count_files("cache/*", NULL), 6);
}

static void the_least_recently_used_entries_make_room(void **state) {
    (void)state;
    char entry[PATH_MAX], limit[32];
    struct stat facts;
    assert_int_equal(build_in_child(0, 1), 1);
    assert_true(count_files("cache/*", entry) == 1 && stat(entry, &facts) == 0);
    (void)snprintf(limit, sizeof limit, "%ld", (long)facts.st_size * 7 / 2);
    setenv("LAZULI_CACHE_BYTES", limit, 1);
    assert_true(write_new_file(AT_FDCWD, "cache/notes.txt", (span){"mine", 4}));
    assert_true(write_new_file(AT_FDCWD, "cache/0123456789abcdef.partial", (span){"killed", 6}));
    for (int i = 1; i < 6; i++) {
        assert_int_equal(build_in_child(i, 1), 1);
        assert_int_equal(build_in_child(0, 1), 0);
        assert_true(count_files("cache/*.kernel", NULL) <= 3);
    }
    assert_int_equal(count_files("cache/notes.txt", NULL), 1);
}

static void the_size_limit_may_have_a_unit(void **state) {
    (void)state;
    static const struct {
        const char *text;
        int64_t bytes;
    } cases[] = {{"5000", 5000}, {"64k", 64 << 10}, {"500 MiB", 500 << 20}, {"1G", 1 << 30},
                 {"0", 0},       {"2mb", 2 << 20},  {"1.5G", 3 << 29},      {"1e30T", INT64_C(1) << 62}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        arena a = {&(failure){0}};
        setenv("LAZULI_CACHE_BYTES", cases[i].text, 1);
        assert_int_equal(find_disk_cache(&a).byte_limit, cases[i].bytes);
        arena_free(&a);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, make_home, remove_home)

int main(void) {
    if (readlink("/proc/self/exe", plugin, sizeof plugin - 32) < 0) return 1;
    strcpy(strrchr(plugin, '/'), "/libjit_plugin.so");
    const struct CMUnitTest tests[] = {
        TEST(exit_stops_the_compiler),
        TEST(the_library_may_be_closed_during_a_compile),
        TEST(equal_nests_share_one_kernel),
        TEST(code_is_unloaded_with_its_last_idle_kernel),
        TEST(threads_build_each_kernel_once),
        TEST(any_allocation_may_fail),
        TEST(a_missing_compiler_is_named),
        TEST(a_failing_compiler_is_quoted),
        TEST(output_that_is_not_code_is_refused),
        TEST(a_hanging_compiler_is_stopped),
        TEST(the_hosts_signals_and_umask_do_not_matter),
        TEST(a_limit_on_file_sizes_sends_no_signal),
        TEST(kernels_are_found_whatever_batch_built_them),
        TEST(the_default_folder_is_private),
        TEST(what_others_could_write_is_not_loaded),
        TEST(damaged_entries_are_replaced),
        TEST(an_unwritable_cache_does_not_stop_native_code),
        TEST(no_file_is_mapped_as_code),
        TEST(processes_may_race),
        TEST(the_least_recently_used_entries_make_room),
        TEST(the_size_limit_may_have_a_unit),
        TEST(a_background_build_arrives_without_allocating),
        TEST(a_background_failure_is_silent_and_not_repeated),
        TEST(a_child_builds_what_its_parent_was_building),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
