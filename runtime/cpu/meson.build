sources += files('control.c', 'device.c', 'executable.c', 'packs.c', 'run.c', 'sequences.c', 'step.c', 'team.c')
