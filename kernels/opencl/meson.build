cc.has_header('CL/cl.h', required: true) # the headers alone: OpenCL itself is loaded at run time
sources += files(
    'api.c',
    'hardware.c',
    'indices.c',
    'interop.c',
    'loops.c',
    'products.c',
    'programs.c',
    'schedule.c',
    'source.c',
    'tiles.c',
    'values.c',
)
