/* Special functions. They are polynomials of their own, so they fuse and run on every device. */
#ifndef LAZULI_SPECIAL_H
#define LAZULI_SPECIAL_H

#include "types.h"

/* Python: function, method, in_place, special */
LZ_API lz_tensor lz_erfc(lz_tensor t);
LZ_API lz_tensor lz_erfinv(lz_tensor t);
LZ_API lz_tensor lz_digamma(lz_tensor t);
LZ_API lz_tensor lz_i0(lz_tensor t);

/* Python: function, method, in_place */
LZ_API lz_tensor lz_lgamma(lz_tensor t);
LZ_API lz_tensor lz_mvlgamma(lz_tensor t, int64_t p);

/* These loop until every element has converged. They have a derivative only in `other`. */
/* Python: function, method, in_place */
LZ_API lz_tensor lz_igamma(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_igammac(lz_tensor t, lz_tensor other);

/* `n` is from 0 to 100. */
/* Python: function, special */
LZ_API lz_tensor lz_polygamma(int64_t n, lz_tensor t);

/* Python: special */
LZ_API lz_tensor lz_special_erfcx(lz_tensor t);
LZ_API lz_tensor lz_special_ndtr(lz_tensor t);
LZ_API lz_tensor lz_special_log_ndtr(lz_tensor t);
LZ_API lz_tensor lz_special_ndtri(lz_tensor t);
LZ_API lz_tensor lz_special_i0e(lz_tensor t);
LZ_API lz_tensor lz_special_i1(lz_tensor t);
LZ_API lz_tensor lz_special_i1e(lz_tensor t);
LZ_API lz_tensor lz_special_entr(lz_tensor t);
LZ_API lz_tensor lz_special_zeta(lz_tensor t, lz_tensor other);
LZ_API lz_tensor lz_special_xlog1py(lz_tensor t, lz_tensor other);

#endif
