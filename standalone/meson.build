sources += files(
    'build.c',
    'calls.c',
    'functions.c',
    'header.c',
    'pages.c',
    'plans.c',
    'routes.c',
    'sizes.c',
    'sources.c',
    'weights.c',
)

# The library's own sources that a model's C is put together from. See embedded.h.
tiled = 'kernels/cpu/tiled/'
embedded_parts = {
    'opening': ['!standalone/runtime/opening.h'],
    'interface': ['!standalone/runtime/interface.h'],
    'runtime': [
        'kernels/cpu/machine.c',
        'kernels/cpu/cgroups.c',
        'runtime/cpu/team.c',
        'kernels/library/sort.c',
        'kernels/library/packed_layout.c',
        'kernels/products/padding.c',
        'standalone/runtime/calls.h',
        'standalone/runtime/arguments.h',
        'standalone/runtime/model.h',
    ],
    'floats': [tiled + 'few_rows.c', tiled + 'float_product.c'],
    'bytes': [tiled + 'byte_product.c'],
    'quantized': [tiled + 'quantized_product.c'],
    'packed_floats': [tiled + 'packed_floats.c', tiled + 'winograd.c', tiled + 'convolution.c'],
}
embedded_arguments = []
foreach name, members : embedded_parts
    embedded_arguments += name + '=' + ','.join(members)
endforeach
sources += custom_target(
    output: 'embedded.c',
    depfile: 'embedded.d',
    command: [find_program('python3'), files('embed.py'), meson.project_source_root(), '@OUTPUT@', '@DEPFILE@', embedded_arguments],
)
