sources += files('device.c', 'executable.c', 'packs.c', 'run.c', 'step.c')
