sources += files(
    'blas.c',
    'blas_gate.c',
    'onednn.c',
    'sort.c',
)
