sources += files('cache.c', 'files.c')
