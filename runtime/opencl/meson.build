sources += files(
    'control.c',
    'device.c',
    'launches.c',
    'library_calls.c',
    'run.c',
)
