/* Opening a model, and the way into each of its functions. */
#include "kernels/cpu/cgroups.h"
#include "kernels/cpu/thread_count.h"
#include "standalone/runtime/plans.h"
#include "standalone/runtime/weights_file.h"
#include "support/float_state.h"
#include "support/settings.h"

/* A tensor that the program writes, and where its first value is in the weights. Others start as zeros. */
typedef struct initial_state {
    size_t at, from, bytes;
} initial_state;

typedef struct model_layout {
    uint64_t fingerprint, checksum;
    size_t file_bytes, state_bytes;
    const initial_state *states;
    int state_count;
} model_layout;

static const model_layout this_layout;

/* By instruction set, and by whether that has dot products of bytes. Those that were not built have no name. */
static const kernel_set kernel_sets[ISA_AVX512 + 1][2];

static const kernel_set *choose_kernels(void) {
    for (int isa = (int)supported_isa(); isa >= 0; isa--) {
        const kernel_set *sets = kernel_sets[isa];
        if (sets[true].name && supports_vnni((cpu_isa)isa)) return &sets[true];
        if (sets[false].name) return &sets[false];
    }
    return NULL;
}

/* ---- Memory ---- */

static void unmap(mapping *m) {
    if (m->data) munmap(m->data, m->bytes);
    *m = (mapping){0};
}

/* Zeros, which take no memory until they are written. On a failure `m` stays as it was. */
static bool map_zeros(invocation *r, mapping *m, size_t bytes) {
    void *data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) return refuse(r, STANDALONE_ERROR_MEMORY, "out of memory: %zu bytes were needed", bytes);
    unmap(m);
    *m = (mapping){data, bytes};
    return true;
}

/* With some to spare, so that sizes which vary soon stop growing it. */
static bool grow_memory(invocation *r) {
    size_t wanted = (size_t)round_up(r->used_bytes + r->used_bytes / 8, 16 * PAGE);
    r->status = STANDALONE_OK;
    if (!map_zeros(r, &r->model->memory, wanted)) return false;
#ifdef MADV_HUGEPAGE
    madvise(r->model->memory.data, wanted, MADV_HUGEPAGE);
#endif
    return true;
}

static void copy_initial_states(standalone_model *m) {
    for (int i = 0; i < this_layout.state_count; i++) {
        initial_state s = this_layout.states[i];
        memcpy(m->state.data + s.at, m->weights + s.from, s.bytes);
    }
}

/* ---- The weights ---- */

static bool map_file(invocation *r, const char *path) {
    struct stat about;
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    bool is_open = file >= 0 && !fstat(file, &about), has_bytes = is_open && S_ISREG(about.st_mode) && about.st_size;
    void *data = has_bytes ? mmap(NULL, (size_t)about.st_size, PROT_READ, MAP_PRIVATE, file, 0) : MAP_FAILED;
    if (data == MAP_FAILED)
        refuse(r, STANDALONE_ERROR_WEIGHTS, "%s: %s", path,
               is_open && !has_bytes ? "it is not a weights file" : strerror(errno));
    else
        r->model->file = (mapping){data, (size_t)about.st_size};
    if (file >= 0) close(file);
    return !r->status;
}

/* This also starts the threads, and brings the pages in. */
static uint64_t checksum_of_weights(const standalone_model *m) {
    uint64_t sum = 0;
    int64_t bytes = (int64_t)(this_layout.file_bytes - sizeof sum), pieces = divide_up(bytes, CHECKSUM_PIECE);
#pragma omp parallel for num_threads(m->members.size) reduction(+ : sum)
    for (int64_t i = 0; i < pieces; i++)
        sum +=
            checksum_of_piece(m->weights + i * CHECKSUM_PIECE, smaller(CHECKSUM_PIECE, bytes - i * CHECKSUM_PIECE), i);
    return sum;
}

static const char *fault_of_weights(const standalone_model *m, size_t bytes) {
    static const char foreign[] = "it is from another build; use the one beside this C";
    weights_header header;
    uint64_t stored;
    if ((uintptr_t)m->weights % CACHE_LINE) return "they are not aligned to 64 bytes";
    if (!m->weights || bytes < sizeof header) return "it is not a weights file";
    memcpy(&header, m->weights, sizeof header);
    if (memcmp(header.magic, WEIGHTS_MAGIC, sizeof header.magic) != 0) return "it is not a weights file";
    if (header.fingerprint != this_layout.fingerprint) return foreign;
    if (bytes < this_layout.file_bytes) return "it is cut short";
    if (bytes > this_layout.file_bytes) return "it has bytes past its end";
    memcpy(&stored, m->weights + bytes - sizeof stored, sizeof stored);
    if (checksum_of_weights(m) != stored) return "it is damaged: its checksum is wrong";
    return stored == this_layout.checksum ? NULL : foreign; /* models of one shape can have the same plans */
}

static bool take_weights(invocation *r, const char *name, const void *weights, size_t bytes) {
    standalone_model *m = r->model;
    m->weights = weights;
    const char *fault = fault_of_weights(m, bytes);
    if (fault) return refuse(r, STANDALONE_ERROR_WEIGHTS, "%s: %s", name, fault);
    if (this_layout.state_bytes && !map_zeros(r, &m->state, this_layout.state_bytes)) return false;
#ifdef MADV_NOHUGEPAGE
    if (m->state.data) madvise(m->state.data, m->state.bytes, MADV_NOHUGEPAGE); /* a cache may stay mostly empty */
#endif
    copy_initial_states(m);
    return true;
}

/* ---- The interface ---- */

static bool create_model(invocation *r, standalone_model **model, int threads) {
    standalone_model *m = r->model = *model = calloc(1, sizeof *m);
    if (!m) r->status = STANDALONE_ERROR_MEMORY;
    if (!m) return false;
    if (threads < 0 || threads > MOST_CHOSEN_THREADS)
        return refuse(r, STANDALONE_ERROR_ARGUMENT, "there can be 0 to %d threads, not %d", MOST_CHOSEN_THREADS,
                      threads);
#ifndef _OPENMP
    threads = 1;
#endif
    const char *asked = getenv("OMP_NUM_THREADS");
    int quota = threads || (asked && *asked) ? 0 : cgroup_cpu_quota("/proc/self");
    m->members.size = threads ? threads : (int)smaller(omp_get_max_threads(), quota ? quota : MOST_CHOSEN_THREADS);
    if (!(m->members.shares = aligned_alloc(CACHE_LINE, sizeof *m->members.shares * (size_t)m->members.size)))
        return refuse(r, STANDALONE_ERROR_MEMORY, "out of memory");
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    m->seed = hash_word(hash_word((uint64_t)now.tv_sec, (uint64_t)now.tv_nsec), (uint64_t)getpid());
    m->kernels = choose_kernels();
    return m->kernels || refuse(r, STANDALONE_ERROR_ARGUMENT, "it was compiled for a newer processor than this one");
}

standalone_status standalone_open(standalone_model **model, const char *weights_path, int threads) {
    invocation r = {0};
    if (!model) return STANDALONE_ERROR_ARGUMENT;
    if (create_model(&r, model, threads) && !weights_path) refuse(&r, STANDALONE_ERROR_ARGUMENT, "the path is NULL");
    if (!r.status && map_file(&r, weights_path))
        take_weights(&r, weights_path, r.model->file.data, r.model->file.bytes);
    return r.model ? r.model->opening_status = r.status : r.status;
}

standalone_status standalone_open_bytes(standalone_model **model, const void *weights, size_t bytes, int threads) {
    invocation r = {0};
    if (!model) return STANDALONE_ERROR_ARGUMENT;
    if (create_model(&r, model, threads)) take_weights(&r, "the weights", weights, bytes);
    return r.model ? r.model->opening_status = r.status : r.status;
}

void standalone_close(standalone_model *model) {
    if (!model) return;
    unmap(&model->file);
    unmap(&model->state);
    unmap(&model->memory);
    free(model->members.shares);
    free(model);
}

const char *standalone_error(const standalone_model *model) {
    return model ? model->message : "there is no model";
}

const char *standalone_instruction_set(const standalone_model *model) {
    return model && model->kernels ? model->kernels->name : "";
}

void standalone_reset(standalone_model *model) {
    if (!model || !model->state.data) return;
#ifdef __linux__
    if (madvise(model->state.data, model->state.bytes, MADV_DONTNEED) != 0) /* which leaves zeros */
#endif
        memset(model->state.data, 0, model->state.bytes);
    copy_initial_states(model);
}

void standalone_seed(standalone_model *model, uint64_t seed) {
    if (model) model->seed = seed, model->random_counter = 0;
}

/* `cases` returns whether one of them ran. Preparing tries again with more memory until one has enough. */
static standalone_status enter_function(standalone_model *m, bool (*cases)(invocation *r, void *call), void *call,
                                        bool is_preparing) {
    USE_DEFAULT_FLOAT_STATE;
    if (!m || m->opening_status) return m ? m->opening_status : STANDALONE_ERROR_ARGUMENT;
    if (atomic_exchange_explicit(&m->is_busy, true, memory_order_acquire)) return STANDALONE_ERROR_BUSY;
    invocation r = {m, is_preparing};
    if (!call) refuse(&r, STANDALONE_ERROR_ARGUMENT, "the call is NULL");
    while (!r.status && !cases(&r, call)) {
        if (!r.status) r.status = STANDALONE_ERROR_ARGUMENT; /* none fits, and the nearest has said why */
        if (r.status == STANDALONE_ERROR_MEMORY && is_preparing && grow_memory(&r)) r.used_bytes = r.most_passed = 0;
    }
    if (!r.status) m->message[0] = 0;
    atomic_store_explicit(&m->is_busy, false, memory_order_release);
    return r.status;
}
