sources += files(
    'machine.c',
)
