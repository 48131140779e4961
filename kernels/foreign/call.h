/* Calling a foreign op's function, through libffi. */
#ifndef KERNELS_FOREIGN_CALL_H
#define KERNELS_FOREIGN_CALL_H

#include "kernels/library/routine.h"

/* Its sizes are one for each C parameter, of which those that are sizes are read. */
extern const routine foreign_routine;

#endif
