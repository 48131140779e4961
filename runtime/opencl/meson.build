if not has_opencl
    sources += files('no_opencl.c')
    subdir_done()
endif

sources += files(
    'control.c',
    'device.c',
    'launches.c',
    onednn.found() ? 'library_calls.c' : 'no_library_calls.c',
    'run.c',
)
