subdir('core')
subdir('distributed')
subdir('transforms')

sources += files(
    'arguments.c',
    'attention.c',
    'binary.c',
    'dlpack.c',
    'clamp.c',
    'einsum.c',
    'factories.c',
    'foreign.c',
    'formulas.c',
    'indexing.c',
    'joins.c',
    'layers.c',
    'nested.c',
    'products.c',
    'reductions.c',
    'reshape.c',
    'results.c',
    'slices.c',
    'unary.c',
    'views.c',
    'windows.c',
    'writes.c',
)
