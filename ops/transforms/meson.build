sources += files(
    'aliases.c',
    'call.c',
    'derivatives.c',
    'fingerprint.c',
    'jacobians.c',
    'linearize.c',
    'vmap.c',
)
