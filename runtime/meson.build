subdir('cpu')

sources += files(
    'device.c',
)
