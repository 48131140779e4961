sources += files(
    'machine.c',
)
subdir('interpreter')
subdir('emit')
subdir('jit')
