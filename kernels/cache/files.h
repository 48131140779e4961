/* Whole files, for the compiler and the kernel cache. It takes nothing from the heap,
 * so a build in the background never shows among a run's allocations. */
#ifndef KERNELS_CACHE_FILES_H
#define KERNELS_CACHE_FILES_H

#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>

typedef struct span {
    const char *data;
    size_t size;
} span;

/* Whether this user owns the file and no other can write it. */
bool is_private(const struct stat *file);

/* A copy of a private, regular file, or an empty span. */
span read_private_file(int folder, const char *name);
void free_file(span contents);

/* These set errno when they fail. */
bool append_to_file(int file, span bytes);
bool write_new_file(int folder, const char *name, span contents);

/* Removes a folder and the files in it. */
void remove_folder(const char *path);

#endif
