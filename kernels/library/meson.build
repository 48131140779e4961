sources += files(
    'blas.c',
    'blas_gate.c',
    'onednn.c',
    'packed_layout.c',
    'routine.c',
    'sort.c',
)
