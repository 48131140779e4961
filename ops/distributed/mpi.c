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
    bool is_loaded, has_joined, started_it;
    MPI_Comm group; /* a copy of the world, so that our messages never meet the host's */
} mpi;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static bool load(failure *f) {
    void *library = dlopen("libmpi.so.12", RTLD_NOW | RTLD_GLOBAL);
    if (!library) library = dlopen("libmpich.so.12", RTLD_NOW | RTLD_GLOBAL); /* its name on Debian */
    if (!library) return fail(f, LZ_ERROR_DEVICE, "MPICH could not be loaded: %s", dlerror());
#define X(name) \
    if (!(mpi.name = (__typeof__(mpi.name))dlsym(library, "MPI_" #name))) \
        return fail(f, LZ_ERROR_DEVICE, "the MPI library has no MPI_%s", #name);
    FUNCTIONS(X)
#undef X
    return mpi.is_loaded = true;
}

static bool succeeded(failure *f, int code) {
    if (code == MPI_SUCCESS) return true;
    char message[MPI_MAX_ERROR_STRING] = "";
    int length;
    mpi.Error_string(code, message, &length);
    return fail(f, LZ_ERROR_DEVICE, "MPI failed: %s", message);
}

static bool join(failure *f) {
    int is_started, is_finished, provided;
    if ((!mpi.is_loaded && !load(f)) || !succeeded(f, mpi.Initialized(&is_started)) ||
        !succeeded(f, mpi.Finalized(&is_finished)))
        return false;
    if (is_finished) return fail(f, LZ_ERROR_ARGUMENT, "MPI cannot start again once it has ended");
    if (!is_started && !(mpi.started_it = succeeded(f, mpi.Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &provided))))
        return false;
    return mpi.has_joined = succeeded(f, mpi.Comm_dup(MPI_COMM_WORLD, &mpi.group)) &&
                            succeeded(f, mpi.Comm_set_errhandler(mpi.group, MPI_ERRORS_RETURN));
}

/* Takes the lock, which `unlocked` then gives back. */
static bool locked(failure *f) {
    pthread_mutex_lock(&lock);
    return mpi.has_joined || fail(f, LZ_ERROR_ARGUMENT, "this process has not joined the other ranks");
}

static bool unlocked(bool result) {
    pthread_mutex_unlock(&lock);
    return result;
}

bool ranks_join(failure *f) {
    pthread_mutex_lock(&lock);
    return unlocked(mpi.has_joined || join(f));
}

bool ranks_leave(failure *f) {
    bool is_well =
        locked(f) && succeeded(f, mpi.Comm_free(&mpi.group)) && (!mpi.started_it || succeeded(f, mpi.Finalize()));
    mpi.has_joined = false;
    return unlocked(is_well);
}

bool ranks_place(failure *f, int *rank, int *count) {
    return unlocked(locked(f) && succeeded(f, mpi.Comm_rank(mpi.group, rank)) &&
                    succeeded(f, mpi.Comm_size(mpi.group, count)));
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
