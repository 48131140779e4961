#include "kernels/cpu/jit/compiler.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "kernels/loop/spelling.h"
#include "support/settings.h"

enum { POLL_MILLISECONDS = 10, MAX_ARGUMENTS = 40, NAME_ROOM = 32 };

/* clang-format off */
static const char *const common_flags[] = {
    "-std=gnu11", "-ffp-contract=off", "-fwrapv", "-fno-strict-aliasing", "-fno-math-errno", "-fno-trapping-math",
    "-fno-stack-protector", "-fno-asynchronous-unwind-tables", "-w", "-pipe", "-fPIC", "-shared", "-nostdlib", NULL,
};

/* The emitter has done the optimizing, so this runs as fast as -O2 and compiles a quarter sooner. Only the
 * baseline relies on the vectorizer, and on a library for functions such as fmaf. */
#define TUNED "-O1", "-fexpensive-optimizations", "-fcaller-saves", "-falign-loops", "-mfma", "-mf16c"
static const char *const isa_flags[][12] = {
    [ISA_BASELINE] = {"-O2", "-lm", "-lc"},
    [ISA_AVX2] = {TUNED, "-mavx2"},
    [ISA_AVX512] = {TUNED, "-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq"},
};
/* clang-format on */

static bool is_program(const char *path, struct stat *facts) {
    return stat(path, facts) == 0 && S_ISREG(facts->st_mode) && access(path, X_OK) == 0;
}

static const char *search_path(arena *a, const char *name, struct stat *facts) {
    if (strchr(name, '/')) return is_program(name, facts) ? spell(a, "%s", name) : NULL;
    const char *folders = setting("PATH") ? setting("PATH") : "/usr/bin:/bin";
    while (*folders) {
        int length = (int)strcspn(folders, ":");
        const char *path = spell(a, "%.*s/%s", length, folders, name);
        if (*folders == '/' && is_program(path, facts)) return path;
        folders += length + (folders[length] == ':');
    }
    return NULL;
}

/* A preloaded library is meant for the host, and messages are wanted in plain ASCII. */
static void copy_environment(arena *a, compiler *cc) {
    int count = 0;
    while (environ && environ[count]) count++;
    cc->environment = ARENA_NEW(a, char *, count + 3);
    for (int i = 0; i < count; i++)
        if (strncmp(environ[i], "LD_PRELOAD=", 11) && strncmp(environ[i], "TMPDIR=", 7) &&
            strncmp(environ[i], "LC_ALL=", 7))
            cc->environment[cc->variable_count++] = arena_copy(a, environ[i], strlen(environ[i]) + 1);
    cc->environment[cc->variable_count++] = "LC_ALL=C";
}

compiler find_compiler(arena *a, cpu_isa isa) {
    const char *name = setting("LAZULI_CC") ? setting("LAZULI_CC") : "cc";
    struct stat facts = {0};
    compiler cc = {.path = search_path(a, name, &facts), .isa = isa};
    if (!cc.path)
        fail(a->failure, LZ_ERROR_DEVICE,
             "the C compiler '%s' was not found; set LAZULI_CC to one, or LAZULI_JIT to never", name);
    cc.identity = spell(a, "lazuli " LAZULI_VERSION "\n%s, %lld bytes, modified at %lld.%09ld\n", cc.path,
                        (long long)facts.st_size, (long long)facts.st_mtim.tv_sec, facts.st_mtim.tv_nsec);
    for (const char *const *flag = common_flags; *flag; flag++) cc.identity = spell(a, "%s%s ", cc.identity, *flag);
    for (const char *const *flag = isa_flags[isa]; *flag; flag++) cc.identity = spell(a, "%s%s ", cc.identity, *flag);
    cc.temporary_folder = spell(a, "%s", setting("TMPDIR") ? setting("TMPDIR") : "/tmp");
    cc.timeout_seconds = read_settings().compiler_timeout_seconds;
    copy_environment(a, &cc);
    return cc;
}

/* Without the sticky bit, anyone who can write the parent could put a folder of their own in place of ours. */
static bool keeps_folders_private(const char *parent) {
    struct stat facts;
    if (*parent != '/' || stat(parent, &facts) != 0 || (facts.st_uid != geteuid() && facts.st_uid != 0)) return false;
    return facts.st_mode & S_ISVTX || !(facts.st_mode & (S_IWGRP | S_IWOTH));
}

bool make_temporary_folder(char path[PATH_MAX], const compiler *cc, failure *f) {
    const char *parents[] = {cc->temporary_folder, "/tmp", "/var/tmp", "/dev/shm"};
    for (int i = 0; i < COUNT_OF(parents); i++)
        if (keeps_folders_private(parents[i]) && snprintf(path, PATH_MAX, "%s/lazuli-XXXXXX", parents[i]) < PATH_MAX &&
            mkdtemp(path))
            return true;
    return fail(f, LZ_ERROR_FILE, "cannot make a private folder for the C compiler in %s; set TMPDIR", parents[0]);
}

typedef struct path {
    char text[PATH_MAX + NAME_ROOM];
} path;

static path joined(const char *first, const char *second) {
    path p;
    (void)snprintf(p.text, sizeof p.text, "%s%s", first, second);
    return p;
}

static int spawn_with(compilation *c, const compiler *cc, const posix_spawn_file_actions_t *actions) {
    path source = joined(c->folder, "/nests.c"), output = joined(c->folder, "/nests.so");
    path temporary = joined("TMPDIR=", c->folder);
    const char *arguments[MAX_ARGUMENTS] = {cc->path, "-o", output.text, source.text};
    int count = 4;
    for (const char *const *flag = common_flags; *flag; flag++) arguments[count++] = *flag;
    for (const char *const *flag = isa_flags[cc->isa]; *flag; flag++) arguments[count++] = *flag;

    posix_spawnattr_t attributes;
    sigset_t all, none;
    sigfillset(&all);
    sigemptyset(&none);
    int error = posix_spawnattr_init(&attributes);
    if (error) return error;
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setsigmask(&attributes, &none);
    cc->environment[cc->variable_count] = temporary.text;
    error = posix_spawn(&c->process, cc->path, actions, &attributes, (char *const *)arguments, cc->environment);
    cc->environment[cc->variable_count] = NULL;
    posix_spawnattr_destroy(&attributes);
    return error;
}

/* Returns an errno value. */
static int spawn(compilation *c, const compiler *cc) {
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0) return errno;
    posix_spawn_file_actions_t actions;
    int error = posix_spawn_file_actions_init(&actions);
    if (!error) {
        error = posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
        if (!error) error = posix_spawn_file_actions_adddup2(&actions, ends[1], STDERR_FILENO);
        if (!error) error = posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
        if (!error) error = spawn_with(c, cc, &actions);
        posix_spawn_file_actions_destroy(&actions);
    }
    close(ends[1]);
    if (error) close(ends[0]);
    c->messages = ends[0];
    return error;
}

bool start_compilation(compilation *c, const compiler *cc, span source, failure *f) {
    if (!make_temporary_folder(c->folder, cc, f)) return false;
    if (!write_new_file(AT_FDCWD, joined(c->folder, "/nests.c").text, source))
        fail(f, LZ_ERROR_FILE, "cannot write a kernel's source in %s: %m", c->folder);
    else if ((errno = spawn(c, cc)))
        fail(f, LZ_ERROR_DEVICE, "cannot start the C compiler %s: %m", cc->path);
    else
        return true;
    remove_folder(c->folder);
    return false;
}

static int64_t milliseconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

typedef struct transcript {
    char text[FAILURE_MESSAGE_BYTES / 2];
    size_t length;
    bool has_ended;
} transcript;

/* Waits a little for output, of which it keeps the start. A process is about to go once its output has ended. */
static void listen_to(const compilation *c, transcript *t) {
    if (t->has_ended) {
        nanosleep(&(struct timespec){.tv_nsec = 200000}, NULL);
        return;
    }
    if (poll(&(struct pollfd){c->messages, POLLIN}, 1, POLL_MILLISECONDS) <= 0) return;
    char bytes[4096];
    ssize_t count = read(c->messages, bytes, sizeof bytes);
    t->has_ended = count == 0;
    for (ssize_t i = 0; i < count && t->length + 1 < sizeof t->text; i++)
        t->text[t->length++] = bytes[i] >= ' ' && bytes[i] <= '~' ? bytes[i] : ' ';
}

span finish_compilation(compilation *c, const compiler *cc, const atomic_bool *cancel, failure *f) {
    int64_t deadline = milliseconds_now() + cc->timeout_seconds * 1000;
    transcript said = {0};
    int status = 0; /* stays so if the host ignores SIGCHLD or reaps the process, and the output alone then tells */
    while (waitpid(c->process, &status, WNOHANG) == 0) {
        if (*cancel || milliseconds_now() > deadline) {
            kill(-c->process, SIGKILL);
            while (waitpid(c->process, &status, 0) < 0 && errno == EINTR) continue;
            /* The end of the output shows that the rest of the group has gone too, and will write no more files. */
            for (int i = 0; i < 20 && !said.has_ended; i++) listen_to(c, &said);
            if (*cancel)
                fail(f, LZ_ERROR_DEVICE, "the process is exiting");
            else
                fail(f, LZ_ERROR_DEVICE, "the C compiler %s did not finish in %d s; see LAZULI_CC_TIMEOUT", cc->path,
                     (int)cc->timeout_seconds);
            return (span){0};
        }
        listen_to(c, &said);
    }
    path output = joined(c->folder, "/nests.so");
    chmod(output.text, 0600); /* whatever the host's umask */
    span code = status == 0 ? read_private_file(AT_FDCWD, output.text) : (span){0};
    if (code.data) return code;
    listen_to(c, &said);
    fail(f, LZ_ERROR_DEVICE, "the C compiler %s failed: %s", cc->path, said.length ? said.text : "it gave no message");
    return code;
}

void discard_compilation(compilation *c) {
    close(c->messages);
    remove_folder(c->folder);
}
