sources += files('dtype.c', 'failure.c', 'forks.c', 'intervals.c', 'memory.c', 'reasons.c', 'settings.c', 'table.c', 'text.c')
