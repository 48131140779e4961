sources += files(
    'call.c',
    'derivatives.c',
    'jacobians.c',
    'linearize.c',
    'vmap.c',
)
