sources += files('control.c', 'device.c', 'executable.c', 'huge_pages.c', 'packs.c', 'run.c', 'step.c', 'team.c')
