sources += files(
    'device.c',
    'launches.c',
    'library_calls.c',
    'run.c',
)
