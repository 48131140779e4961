sources += files('dtype.c', 'failure.c', 'memory.c', 'reasons.c', 'table.c', 'text.c')
