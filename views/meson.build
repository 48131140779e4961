sources += files('extent.c', 'map.c', 'symbols.c', 'view.c')
