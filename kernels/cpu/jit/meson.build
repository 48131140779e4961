sources += files(
    'build.c',
    'compiler.c',
    'module.c',
    'queue.c',
    'table.c',
)
