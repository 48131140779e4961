sources += files('products.c')
if not has_opencl
    subdir_done()
endif

sources += files(
    'api.c',
    'hardware.c',
    'indices.c',
    'loops.c',
    'programs.c',
    'schedule.c',
    'source.c',
    'tiles.c',
    'values.c',
)
if onednn.found()
    sources += files('interop.c')
endif
