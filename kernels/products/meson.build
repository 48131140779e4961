# The CPU's ways to run a product. NAME.c defines NAME_implementation. Of equal offers, the earlier wins.
# A build leaves out those whose names start with that of a library that it lacks.
cpu_products = ['loops', 'onednn', 'blas', 'tiled', 'onednn_convolution', 'onednn_strips', 'packed_convolution']

rows = []
foreach name : cpu_products
    if (name.startswith('onednn') and not onednn.found()) or (name.startswith('blas') and not openblas.found())
        continue
    endif
    sources += files(name + '.c')
    rows += 'X(@0@_implementation)'.format(name)
endforeach

# A model that is built as C uses this in any case.
sources += files('packed_floats.c')
rows += onednn.found() ? [] : ['X(packed_floats_implementation)']
sources += files('choose.c', 'exactness.c', 'padding.c')
configure_file(output: 'cpu_products.h', configuration: {'CPU_PRODUCTS(X)': ' '.join(rows)})
