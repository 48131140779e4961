sources += files('dtype.c', 'failure.c', 'memory.c', 'reasons.c', 'text.c')
