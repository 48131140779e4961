executable(
    'lazuli',
    'main.c',
    'selftest.c',
    'tensors.c',
    dependencies: [lazuli_dep, cc.find_library('m')],
    install: true,
    install_rpath: '$ORIGIN/..' / get_option('libdir'),
)
