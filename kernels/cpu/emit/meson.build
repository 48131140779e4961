sources += files(
    'access.c',
    'interchange.c',
    'loops.c',
    'prefetch.c',
    'prelude.c',
    'quotients.c',
    'reduce.c',
    'sequence.c',
    'shuffle.c',
    'unrolling.c',
    'values.c',
)
