/* Ranks over any MPI 4 library with MPICH's binary interface, whose handles are plain constants. */
#include "ops/distributed/ranks.h"

#include <dlfcn.h>
#include <mpi.h>
#include <pthread.h>

#define FUNCTIONS(X) \
    X(Initialized) \
    X(Finalized) \
    X(Init_thread) \
    X(Finalize) \
    X(Query_thread) \
    X(Is_thread_main) \
    X(Comm_dup) \
    X(Comm_free) \
    X(Comm_set_errhandler) \
    X(Comm_rank) \
    X(Comm_size) \
    X(Error_string) \
    X(Allreduce_c) \
    X(Allgather_c) \
    X(Bcast_c)

/* MPI's own state belongs to the process, so this does too. */
static struct {
#define X(name) __typeof__(MPI_##name) *name;
    FUNCTIONS(X)
#undef X
    bool is_loaded, has_joined, started_it, is_forked;
    int rank, rank_count;
    MPI_Comm group; /* a copy of the world, so that our messages never meet the embedding process's */
} mpi;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void note_fork(void) {
    pthread_mutex_init(&lock, NULL);
    mpi.is_forked = true;
}

static bool load(failure *f) {
    void *library = dlopen("libmpi.so.12", RTLD_NOW | RTLD_GLOBAL);
    if (!library) library = dlopen("libmpich.so.12", RTLD_NOW | RTLD_GLOBAL); /* its name on Debian */
    if (!library) return fail(f, LZ_ERROR_DEVICE, "MPICH could not be loaded: %s", dlerror());
#define X(name) \
    if (!(mpi.name = (__typeof__(mpi.name))dlsym(library, "MPI_" #name))) \
        return fail(f, LZ_ERROR_DEVICE, "the MPI library has no MPI_%s", #name);
    FUNCTIONS(X)
#undef X
    pthread_atfork(NULL, NULL, note_fork);
    return mpi.is_loaded = true;
}

static bool succeeded(failure *f, int code) {
    if (code == MPI_SUCCESS) return true;
    char message[MPI_MAX_ERROR_STRING] = "";
    int length;
    mpi.Error_string(code, message, &length);
    return fail(f, LZ_ERROR_DEVICE, "MPI failed: %s", message);
}

static bool has_ended(void) {
    int is_finished = 0;
    return mpi.Finalized(&is_finished) == MPI_SUCCESS && is_finished;
}

/* MPI aborts the process, or corrupts its own state, on a call that breaks these rules. */
static bool may_call(failure *f) {
    if (mpi.is_forked) return fail(f, LZ_ERROR_DEVICE, "MPI cannot be used after a fork; start a new process instead");
    if (has_ended()) return fail(f, LZ_ERROR_ARGUMENT, "MPI has ended, and cannot start again");
    int is_started, level, is_main;
    if (!succeeded(f, mpi.Initialized(&is_started))) return false;
    if (!is_started) return true;
    if (!succeeded(f, mpi.Query_thread(&level)) || !succeeded(f, mpi.Is_thread_main(&is_main))) return false;
    return is_main || level >= MPI_THREAD_SERIALIZED ||
           fail(f, LZ_ERROR_UNSUPPORTED,
                "MPI's thread level is %s, so only the thread that started it may use it; start it with "
                "MPI_THREAD_SERIALIZED or MPI_THREAD_MULTIPLE",
                level == MPI_THREAD_SINGLE ? "MPI_THREAD_SINGLE" : "MPI_THREAD_FUNNELED");
}

static bool join(failure *f) {
    int is_started, provided;
    if ((!mpi.is_loaded && !load(f)) || !may_call(f) || !succeeded(f, mpi.Initialized(&is_started))) return false;
    if (mpi.has_joined) return true;
    if (!is_started && !(mpi.started_it = succeeded(f, mpi.Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &provided))))
        return false;
    return mpi.has_joined = succeeded(f, mpi.Comm_dup(MPI_COMM_WORLD, &mpi.group)) &&
                            succeeded(f, mpi.Comm_set_errhandler(mpi.group, MPI_ERRORS_RETURN)) &&
                            succeeded(f, mpi.Comm_rank(mpi.group, &mpi.rank)) &&
                            succeeded(f, mpi.Comm_size(mpi.group, &mpi.rank_count));
}

/* These two take the lock, which `unlocked` then gives back. */
static bool locked_as_member(failure *f) {
    pthread_mutex_lock(&lock);
    return mpi.has_joined || fail(f, LZ_ERROR_ARGUMENT, "this process has not joined the other ranks");
}

static bool locked(failure *f) {
    return locked_as_member(f) && may_call(f);
}

static bool unlocked(bool result) {
    pthread_mutex_unlock(&lock);
    return result;
}

bool ranks_join(failure *f) {
    pthread_mutex_lock(&lock);
    return unlocked(join(f));
}

/* Nothing is left to give back once the embedding process has ended MPI, and a forked child has nothing of its own. */
bool ranks_leave(failure *f) {
    if (!locked_as_member(f)) return unlocked(false);
    bool is_over = mpi.is_forked || has_ended();
    if (!is_over && !may_call(f)) return unlocked(false);
    mpi.has_joined = false;
    return unlocked(is_over ||
                    (succeeded(f, mpi.Comm_free(&mpi.group)) && (!mpi.started_it || succeeded(f, mpi.Finalize()))));
}

bool ranks_place(failure *f, int *rank, int *count) {
    if (!locked_as_member(f)) return unlocked(false);
    *rank = mpi.rank;
    *count = mpi.rank_count;
    return unlocked(true);
}

bool ranks_sum(failure *f, void *values, int64_t count, lz_dtype dtype) {
    MPI_Datatype type = dtype == LZ_FLOAT32 ? MPI_FLOAT : dtype == LZ_FLOAT64 ? MPI_DOUBLE : MPI_UINT64_T;
    return unlocked(locked(f) && succeeded(f, mpi.Allreduce_c(MPI_IN_PLACE, values, count, type, MPI_SUM, mpi.group)));
}

bool ranks_gather(failure *f, const void *own, void *all, int64_t bytes_each) {
    return unlocked(locked(f) &&
                    succeeded(f, mpi.Allgather_c(own, bytes_each, MPI_BYTE, all, bytes_each, MPI_BYTE, mpi.group)));
}

bool ranks_broadcast(failure *f, void *data, int64_t bytes, int root) {
    return unlocked(locked(f) && succeeded(f, mpi.Bcast_c(data, bytes, MPI_BYTE, root, mpi.group)));
}
