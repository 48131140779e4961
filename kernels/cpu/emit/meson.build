sources += files(
    'access.c',
    'blocking.c',
    'loops.c',
    'prelude.c',
    'reduce.c',
    'shuffle.c',
    'values.c',
)
