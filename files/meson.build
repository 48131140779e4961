sources += files(
    'array.c',
    'npy.c',
    'safetensors.c',
    'sink.c',
    'source.c',
)
