sources += files(
    'aliases.c',
    'body.c',
    'call.c',
    'chunks.c',
    'control.c',
    'derivatives.c',
    'fingerprint.c',
    'jacobians.c',
    'linearize.c',
    'vmap.c',
)
