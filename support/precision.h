/* How far a float32 matrix product may round its factors: not at all, to TF32, or to bfloat16. Its sums stay float32.
 */
#ifndef SUPPORT_PRECISION_H
#define SUPPORT_PRECISION_H

typedef enum matmul_precision { PRECISION_HIGHEST, PRECISION_HIGH, PRECISION_MEDIUM, PRECISION_COUNT } matmul_precision;

static inline const char *precision_name(matmul_precision precision) {
    return precision == PRECISION_HIGHEST ? "highest" : precision == PRECISION_HIGH ? "high" : "medium";
}

#endif
