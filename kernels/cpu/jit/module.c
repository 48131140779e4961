#include "kernels/cpu/jit/module.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;

void pause_loading(void) {
    pthread_mutex_lock(&loading);
}

void resume_loading(void) {
    pthread_mutex_unlock(&loading);
}

static void *open_library(const char *path) {
    pause_loading();
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    resume_loading();
    return handle;
}

/* dlopen returns an earlier library of the same name, and descriptors are reused. So the name also spells the
 * file's inode, in components that lead nowhere. It avoids "self", which a debugger would take for itself. */
static void *load_descriptor(int file) {
    char process[24] = {0}, name[256];
    struct stat facts;
    if (fstat(file, &facts) != 0 || readlink("/proc/self", process, sizeof process - 1) < 0) return NULL;
    char *end = name + sprintf(name, "/proc/%s/fd/", process);
    for (uint64_t bits = facts.st_ino; bits; bits /= 2) end = stpcpy(end, bits % 2 ? "./" : "/");
    (void)sprintf(end, "%d", file);
    return open_library(name);
}

static void *load_from_memory(span shared_object) {
    int file = memfd_create("lazuli-kernels", MFD_CLOEXEC);
    if (file < 0) return NULL;
    void *handle = append_to_file(file, shared_object) ? load_descriptor(file) : NULL;
    close(file);
    return handle;
}

/* For systems without /proc, and those that forbid executable memory files. */
static void *load_from_folder(span shared_object, const compiler *cc, failure *f) {
    char folder[PATH_MAX], name[PATH_MAX + 16];
    if (!make_temporary_folder(folder, cc, f)) return NULL;
    (void)snprintf(name, sizeof name, "%s/nests.so", folder);
    void *handle = NULL;
    if (!write_new_file(AT_FDCWD, name, shared_object))
        fail(f, LZ_ERROR_FILE, "cannot write %s: %m", name);
    else if (!(handle = open_library(name)))
        fail(f, LZ_ERROR_DEVICE, "cannot load the code from the C compiler %s: %s", cc->path, dlerror());
    remove_folder(folder);
    return handle;
}

void *load_module(span shared_object, const compiler *cc, failure *f) {
    void *handle = load_from_memory(shared_object);
    return handle ? handle : load_from_folder(shared_object, cc, f);
}

void unload_module(void *handle) {
    pause_loading();
    dlclose(handle);
    resume_loading();
}

native_nest module_function(void *handle, int index) {
    char name[24];
    (void)snprintf(name, sizeof name, "nest%d", index);
    return (native_nest)dlsym(handle, name);
}
