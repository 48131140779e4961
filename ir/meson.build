sources += files(
    'print.c',
)
