sources += files(
    'aliases.c',
    'call.c',
    'derivatives.c',
    'jacobians.c',
    'linearize.c',
    'vmap.c',
)
