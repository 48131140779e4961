sources += files('control.c', 'device.c', 'executable.c', 'huge_pages.c', 'packs.c', 'run.c', 'sequences.c', 'step.c', 'team.c')
