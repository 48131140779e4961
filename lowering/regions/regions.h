/* Memory planning. */
#ifndef LOWERING_REGIONS_REGIONS_H
#define LOWERING_REGIONS_REGIONS_H

#include "lowering/steps/steps.h"

void assign_regions(lowering *l);
void print_regions(text *out, const lowering *l);
void verify_regions(const lowering *l);

extent allocation_bytes(const lowering *l, const allocation *a);

#endif
