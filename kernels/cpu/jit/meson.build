sources += files(
    'build.c',
    'cache.c',
    'compiler.c',
    'files.c',
    'module.c',
    'queue.c',
    'table.c',
)
