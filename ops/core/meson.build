sources += files(
    'context.c',
    'data.c',
    'dump.c',
    'errors.c',
    'handles.c',
    'nodes.c',
    'properties.c',
    'storage.c',
    'survivors.c',
    'sync.c',
    'tensor.c',
    'write.c',
)
