sources += files(
    'array.c',
    'export.c',
    'npy.c',
    'programs.c',
    'replay.c',
    'safetensors.c',
    'sink.c',
    'source.c',
)
