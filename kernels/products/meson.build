# The CPU's ways to run a product. NAME.c defines NAME_implementation. Of equal offers, the earlier wins.
cpu_products = ['loops', 'onednn', 'blas', 'tiled', 'onednn_convolution', 'onednn_strips']

rows = []
foreach name : cpu_products
    sources += files(name + '.c')
    rows += 'X(@0@_implementation)'.format(name)
endforeach
sources += files('choose.c', 'exactness.c')
configure_file(output: 'cpu_products.h', configuration: {'CPU_PRODUCTS(X)': ' '.join(rows)})
