sources += files(
    'build.c',
    'complex.c',
    'fold.c',
    'functions.c',
    'instructions.c',
    'integers.c',
    'nest.c',
    'spelling.c',
)
