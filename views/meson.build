sources += files('derived.c', 'extent.c', 'map.c', 'spelling.c', 'symbols.c', 'view.c')
