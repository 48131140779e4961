sources += files(
    'build.c',
    'complex.c',
    'fold.c',
    'functions.c',
    'halves.c',
    'instructions.c',
    'integers.c',
    'nest.c',
    'spelling.c',
)
