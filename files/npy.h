/* The part of the .npy reader that .npz shares. */
#ifndef FILES_NPY_H
#define FILES_NPY_H

#include "files/array.h"
#include "lazuli.h"

bool npy_read_header(source *s, stored_array *a, failure *f);

#endif
