sources += files(
    'assemble.c',
    'run.c',
    'translate.c',
)

# No result changes without trapping math, which lets selects and rounding be vectorized. A register holds
# one type after another, so aliasing is not strict. Structs that SLP copies as vectors stall store forwarding.
step_flags = ['-fopenmp-simd', '-fno-trapping-math', '-fno-strict-aliasing', '-fno-tree-slp-vectorize']
foreach isa, flags : isa_flags
    prebuilt += static_library(
        'steps_' + isa,
        files('math_routines.c', 'moves.c', 'pointwise.c', 'reductions.c'),
        c_args: step_flags + flags + ['-DISA_NAME=' + isa],
        override_options: get_option('optimization') == '2' ? ['optimization=3'] : [],
        include_directories: internal_includes,
        dependencies: dependency('sleef'),
        gnu_symbol_visibility: 'hidden',
        pic: true,
    )
endforeach
