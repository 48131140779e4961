sources += files(
    'access.c',
    'blocking.c',
    'interchange.c',
    'loops.c',
    'prefetch.c',
    'prelude.c',
    'quotients.c',
    'reduce.c',
    'shuffle.c',
    'values.c',
)
