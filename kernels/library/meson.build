sources += files(
    'blas.c',
    'blas_gate.c',
    'convolution.c',
    'gemm.c',
    'onednn.c',
    'sort.c',
)
