tools = [dependency('openmp'), libm]
executable('overhead', 'overhead.c', dependencies: [lazuli_dep, tools])
if not openblas.found()
    subdir_done()
endif
executable(
    'machine',
    'machine.c',
    c_args: cc.get_supported_arguments('-march=native', '-ffp-contract=fast'),
    dependencies: [openblas, tools],
)
