sources += files(
    'machine.c',
)
subdir('interpreter')
