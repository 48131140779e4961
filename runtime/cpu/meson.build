sources += files('device.c', 'executable.c', 'run.c', 'step.c')
