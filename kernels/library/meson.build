sources += files(
    'fft.c',
    'linalg.c',
    'packed_layout.c',
    'routine.c',
    'sort.c',
)
if onednn.found()
    sources += files('onednn.c')
endif
if openblas.found()
    sources += files('blas.c', 'blas_gate.c', 'lapack.c', 'lapack_calls.c')
else
    sources += files('no_lapack.c')
endif
