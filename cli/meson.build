executable(
    'lazuli',
    'main.c',
    'selftest.c',
    'tensors.c',
    dependencies: [lazuli_dep, libm],
    install: true,
    install_rpath: '$ORIGIN/..' / get_option('libdir'),
)
