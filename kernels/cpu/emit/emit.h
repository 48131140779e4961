/* Nests as C with vector extensions. After a failed allocation `out` is left `failed`. */
#ifndef KERNELS_CPU_EMIT_EMIT_H
#define KERNELS_CPU_EMIT_EMIT_H

#include "kernels/cpu/machine.h"
#include "kernels/loop/nest.h"
#include "support/text.h"

/* The nest's function without its name: the parameters of a native_nest, and a body. */
void emit_function(text *out, const nest *n, const cpu_machine *machine);

/* A translation unit that defines these functions as nest0, nest1 and so on. */
void emit_unit(text *out, const char *const *functions, int count, cpu_isa isa);

/* Or a part of one, which follows the opening and leaves no macro behind. Its functions are static, and their names end
 * with `suffix`. So one unit can have a section for each instruction set. */
void emit_opening(text *out);
void emit_section(text *out, const char *const *functions, int count, cpu_isa isa, const char *suffix);

#endif
