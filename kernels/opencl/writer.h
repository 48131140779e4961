/* What the parts of the OpenCL emitter share. Instruction 5 is the variable v5, access 5 the pointer a5, and loop 5 has
 * the index i5. */
#ifndef KERNELS_OPENCL_WRITER_H
#define KERNELS_OPENCL_WRITER_H

#include "kernels/loop/spelling.h"
#include "kernels/opencl/source.h"

typedef struct writer {
    arena *a;
    kernel_form form;
    const nest *n; /* these two are NULL for a sort or a check */
    const schedule *s;
    int depth;
    LIST(const char *) lines;
} writer;

/* ---- source.c ---- */

/* A line that ends in a brace indents those that follow, until one starts with a brace. */
void write_line(writer *w, const char *line);
#define WRITE(w, ...) write_line((w), spell((w)->a, __VA_ARGS__))

/* Opens the kernel, and defines `record`, the parameters, `group` (its number within the record), `whole_group` (within
 * the launch) and, if each group has several parts, `part`. */
void begin_kernel(writer *w, const int group[GROUP_DIMENSIONS], int parts);
const char *end_kernel(writer *w);

static inline const char *index_type(const writer *w) {
    return w->form.is_wide ? "i64" : "i32";
}

/* ---- values.c ---- */

void write_pointers(writer *w);

/* A size or a stride, and the product of some loops' sizes, in the index type. */
const char *spell_index(const writer *w, nest_int x);
const char *spell_volume(const writer *w, axis_set loops);

/* Takes the next digit of `group`, in the base that covers `size` in runs of `run`, and names that run's start. */
void write_group_start(writer *w, const char *name, const char *size, int run);

/* One step of a reduction or a scan, on two values of its type. */
const char *spell_combination(const writer *w, const nest_instruction *x, const char *running, const char *next);
const char *spell_start(const writer *w, const nest_instruction *x);

/* Adds an element, or for a DOT a product, to the running value of instruction `id`. */
void write_accumulation(writer *w, int id);

/* A set of instructions, at first empty. */
bool *new_selection(const writer *w);

/* Writes the selected instructions and what they use, loads before stores. It takes reductions as already defined, and
 * a scan's running value to be in s5. */
void write_selection(writer *w, bool *selected);

/* Writes the stores that are outside the ordered loops. */
void write_epilogue(writer *w);

/* ---- loops.c and tiles.c ---- */

void write_loops(writer *w, int position);
void write_tiles(writer *w);

#define EACH_INSTRUCTION(w, id, x) \
    for (int id = 0; id < (w)->n->instruction_count; id++) \
        for (const nest_instruction *x = &(w)->n->instructions[id]; x; x = NULL)

#endif
