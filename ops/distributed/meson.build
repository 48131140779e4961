# The build needs only MPI's header. The library is loaded when a program first asks for it.
mpi = dependency('mpich', version: '>=4', required: get_option('mpi'))
prebuilt += static_library(
    'ranks',
    mpi.found() ? 'mpi.c' : 'no_mpi.c',
    include_directories: internal_includes,
    dependencies: mpi.partial_dependency(compile_args: true, includes: true),
    gnu_symbol_visibility: 'hidden',
    pic: true,
)
sources += files('collectives.c')
