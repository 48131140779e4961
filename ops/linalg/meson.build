sources += files('factors.c', 'matrices.c', 'products.c', 'solves.c', 'spectra.c')
