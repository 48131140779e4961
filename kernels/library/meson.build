sources += files(
    'packed_layout.c',
    'routine.c',
    'sort.c',
)
if onednn.found()
    sources += files('onednn.c')
endif
if openblas.found()
    sources += files('blas.c', 'blas_gate.c')
endif
