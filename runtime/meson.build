subdir('cpu')
subdir('opencl')

sources += files(
    'buffer.c',
    'device.c',
    'execution.c',
    'pattern.c',
    'plan_cache.c',
    'plan_key.c',
)
