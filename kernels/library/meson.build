sources += files(
    'blas.c',
    'convolution.c',
    'gemm.c',
    'onednn.c',
    'sort.c',
)
