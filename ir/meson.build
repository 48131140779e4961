sources += files(
    'build.c',
    'graph.c',
    'ops.c',
    'rules.c',
    'print.c',
)
